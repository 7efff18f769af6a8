"""The server's token ids, for `logit_bias`. Text crosses between tokenizers; ids do not."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from wmbench.models.tokenizer import Tokenizer

STRONGEST = 100.0


class Vocabulary:
    def __init__(
        self,
        spell: Callable[[str], Sequence[int]],
        piece: Callable[[int], str],
        size: int,
        digest: str | None = None,
    ) -> None:
        self._spell, self._digest = spell, digest
        # From the end: related tokenizers agree on their first ids.
        words = ((token, piece(token)) for token in reversed(range(size)))
        self.rare_word = next((w for w in words if re.fullmatch(r" ?[a-z]{5,}", w[1])), None)
        """A token and its text, to test a server with."""

    @classmethod
    def of_tokenizer(cls, tokenizer: Tokenizer) -> Self:
        def spell(piece: str) -> list[int]:
            return [token for token in tokenizer.spell(piece) if token not in tokenizer.special_ids]

        return cls(spell, tokenizer.piece, tokenizer.size, tokenizer.vocabulary_digest)

    @classmethod
    def of_tiktoken(cls, encoding: Any) -> Self:
        def piece(token: int) -> str:
            try:
                return encoding.decode([token])
            except KeyError:  # some ids are unused
                return ""

        return cls(encoding.encode_ordinary, piece, encoding.n_vocab)

    def translate(self, bias: Mapping[int, float], source: Tokenizer) -> dict[int, float]:
        """In the same order. An id that several tokens share is biased once, as the first is."""
        translated: dict[int, float] = {}
        for token, value in bias.items():
            for own in self._ids(int(token), source):
                translated.setdefault(own, max(-STRONGEST, min(STRONGEST, float(value))))
        return translated

    def _ids(self, token: int, source: Tokenizer) -> Sequence[int]:
        if self._digest == source.vocabulary_digest:
            return [token]
        piece = source.piece(token)
        return [] if "\ufffd" in piece else self._spell(piece)  # part of a character has no text
