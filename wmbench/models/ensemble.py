"""Providers that continue a prompt together, each token coming from one of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations, groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from wmbench.errors import InputError
from wmbench.lazy import np
from wmbench.models.cache import Arrays
from wmbench.models.calls import Generate, Mix, vocabularies_of
from wmbench.models.model import Model
from wmbench.models.rules import Rule
from wmbench.models.settings import Sampling
from wmbench.models.tokenizer import Ids, Tokenizer
from wmbench.models.trace import CallLog, Completion, Trace

if TYPE_CHECKING:
    from wmbench.models.session import Session


class Member(NamedTuple):
    model: Model
    rule: Rule | None = None
    """None is unwatermarked."""


class Ensemble:
    def __init__(
        self,
        session: Session,
        members: Sequence[Member],
        ruler: Model,
        encoder: Callable[[str, Tokenizer], Ids] = lambda text, own: own.encode_prompt(text),
    ) -> None:
        """Length is counted in the tokens of `ruler`. `encoder` may add a chat template."""
        self._session, self._encoder = session, encoder
        self.models = tuple(dict.fromkeys([ruler, *(member.model for member in members)]))
        self.rules = tuple(member.rule for member in members)
        self.owners = tuple(self.models.index(member.model) for member in members)

    def check(self) -> None:
        """Refuse what cannot work, from the configurations and tokenizers alone."""
        if len(self.models) > 1:
            if seq2seq := [model for model in self.models if model.config.is_encoder_decoder]:
                raise InputError(
                    f"'{seq2seq[0].name}' is not a causal model, so it cannot be mixed"
                )
            vocabularies_of(self.models)
        marked = [(self.models[o], r) for o, r in zip(self.owners, self.rules, strict=True) if r]
        for (one, rule), (other, its_rule) in combinations(marked, 2):
            if rule.secret == its_rule.secret and not one.tokenizer.agrees_with(other.tokenizer):
                raise InputError(
                    f"'{one.name}' and '{other.name}' cannot share a watermark: their tokenizers "
                    "differ, so one key gives them unrelated green lists; choose models with one "
                    "tokenizer, or independent keys"
                )

    def encode(self, prompt: str, tokens: int, what: str = "the prompt") -> list[Ids]:
        prompts = [self._encoder(prompt, model.tokenizer) for model in self.models]
        for model, ids in zip(self.models, prompts, strict=True):
            if not ids:
                raise InputError(f"{what} is empty")
            model.check_fits(len(ids), tokens, what)
        return prompts

    async def write(
        self,
        prompt: str,
        *,
        tokens: int,
        sampling: Sampling,
        seed: int,
        until: Sequence[str] | None = None,
        block: int | None = None,
        log: CallLog | None = None,
    ) -> Completion:
        """Exactly `tokens` more tokens of `prompt`, without the prompt.

        With `until`, the text may end sooner: at an end token, or before one of those strings.
        With `block`, a provider writes that many tokens at a turn, and nothing is routed.
        """
        prompts = self.encode(prompt, tokens)
        settings: dict[str, Any] = {"max_tokens": tokens, "sampling": sampling, "seed": seed}
        settings |= {"fixed_length": until is None, "until": tuple(filter(None, until or ()))}
        settings |= {"rules": self.rules, "block": block, "traced": log is not None}
        ruler, *others = self.models
        call: Generate
        if others:
            further = tuple(zip(others, prompts[1:], strict=True))
            call = Mix(ruler, prompts[0], others=further, owners=self.owners, **settings)
        else:
            call = Generate(ruler, prompts[0], **settings)
        found = await self._session.call(call)
        text = ruler.tokenizer.decode_continuation(found["tokens"].tolist())
        ends = [text.find(stop) for stop in call.until if stop in text]
        completion = call.completion(text[: min(ends, default=None)], found)
        if others:
            self._describe_mixing(completion, found)
        if log is not None:
            log.note(found, completion)
        return completion

    def _describe_mixing(self, completion: Completion, found: Arrays) -> None:
        providers, (routed, discarded) = found["providers"], found["spans"].tolist()
        completion.mixing = {
            "provider_tokens": np.bincount(providers, minlength=len(self.owners)).tolist(),
            "routed_share": routed / max(1, len(providers)),
            "discarded_spans": discarded,
        }
        if "widths" in found:
            whole = Trace.unpack(self.models[0].tokenizer, found | {"tokens": found["drawn"]})
            runs = groupby(enumerate(providers), lambda step: self.owners[step[1]])
            completion.traces = [
                whole.part([step for step, _ in run], self.models[owner].tokenizer)
                for owner, run in runs
            ]
