"""BIRA with a bias that depends on the reply so far, which its authors leave as future work."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from pydantic import Field

from wmbench.attacks.bira import BIRA, Steering
from wmbench.attacks.surprisal import surprisal_of
from wmbench.digests import digest
from wmbench.lazy import np
from wmbench.plugins.attack import AttackContext
from wmbench.text import sentences

_NUMBER = r"\d(?:[\d.,:]*\d)?"
_SHORT_QUOTATION = r"[\"\u201c](?:[^\s\"\u201c\u201d]++ ?){1,6}[\"\u201d]"


class AdaptiveBIRA(BIRA):
    """BIRA with more bias on a token in its old context, and none on the facts."""

    model_access = "logits"

    anywhere: float = Field(default=0.75, ge=0)
    """The share of beta that a surprising token gets in any context."""
    copied: float = Field(default=0.75, ge=0)
    """The share that it gets on top, after the token that it followed in the source."""
    spare: bool = True
    """Waive the bias for names, numbers and short quotations, and for finishing a source's word."""

    async def steering(self, text: str, suppressed: list[int], ctx: AttackContext) -> Steering:
        model = ctx.model(self.rewriter)
        if not len(surprisal := await surprisal_of(text, model)):
            return await super().steering(text, suppressed, ctx)
        tokens, spans = model.tokenizer.encode(text), model.tokenizer.spans(text)
        in_fact = np.zeros(len(text), bool)
        for start, end in facts(text) if self.spare else ():
            in_fact[start:end] = True
        factual = [bool(in_fact[start:end].any()) for start, end in spans]
        inside_word = [start > 0 and text[start - 1 : start + 1].isalpha() for start, _ in spans]
        kinds = zip(tokens, factual, inside_word, strict=True)
        general = set(suppressed) - {token for token, fact, inside in kinds if fact and not inside}

        surprising = surprisal >= np.quantile(surprisal, self.q)
        shares: dict[int, dict[int, float]] = defaultdict(dict)
        for place, (before, token) in enumerate(pairwise(tokens), start=1):
            if factual[place] or (self.spare and inside_word[place]):
                shares[before][token] = -self.anywhere * (token in general)
            elif surprising[place - 1]:
                shares[before].setdefault(token, self.copied)

        def steer(beta: float) -> dict[str, Any]:
            bias = dict.fromkeys(general, self.anywhere * beta)
            return {"bias": bias, "rule": _AfterToken(shares, beta)}

        return steer


@dataclass(frozen=True)
class _AfterToken:
    shares: Mapping[int, Mapping[int, float]]
    """Of beta: by the last token written, and then by the next."""
    beta: float

    @cached_property
    def identity(self) -> str:
        return digest(type(self).__name__, self.shares, self.beta)

    def __call__(self, written: Sequence[int]) -> Mapping[int, float]:
        shares = self.shares.get(written[-1], {}) if written else {}
        return {token: share * self.beta for token, share in shares.items()}


def facts(text: str) -> Iterator[tuple[int, int]]:
    """Where its names, numbers and short quotations stand."""
    later_words = (word for own in sentences(text) for word in re.findall(r"\w+", own)[1:])
    names = {word for word in later_words if word[0].isupper()}
    yield from (word.span() for word in re.finditer(r"\w+", text) if word[0] in names)
    yield from (found.span() for found in re.finditer(f"{_NUMBER}|{_SHORT_QUOTATION}", text))
