"""One text that several models write together, and the rules for handing it between them.

The models share only bytes. Under WASH's routing (Wu et al. 2026), a token that not all of them
have opens a span, which its model finishes up to the end of the word. Under blocks, as in ToBlend,
one provider writes a fixed number of tokens and the others take the text as it comes.
"""

from __future__ import annotations

import codecs
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from wmbench.models.vocabulary import Vocabulary

MAX_SPAN = 32
MAX_DISCARDS = 8
_APOSTROPHES = "'\u2019"


class Drawn(NamedTuple):
    token: int
    provider: int
    trace: Any = None


class Draft:
    def __init__(
        self,
        models: int,
        owners: Sequence[int],
        vocabularies: Sequence[Vocabulary] | None,
        block: int | None = None,
    ) -> None:
        """`owners` is each provider's model. Models with one tokenizer need no `vocabularies`."""
        self.owners, self.block = owners, block
        self.vocabularies = vocabularies or []
        self.ids: list[list[int]] = [[] for _ in range(models)]
        """The text so far, in each model's own tokens."""
        self.span: list[Drawn] = []
        self.committed: list[Drawn] = []
        self.routed = self.discarded = self.discards_in_a_row = 0
        self.stopped = False

    def next_provider(self, uniform: float) -> int:
        allowed: Sequence[int] = range(len(self.owners))
        if self.span and self.block:
            allowed = [self.span[0].provider]
        elif self.span:
            allowed = [p for p in allowed if self.owners[p] == self._writer]
        return allowed[int(uniform * len(allowed))]

    def response(self, model: int) -> list[int]:
        """Asked only of the next provider's model, which is the open span's."""
        return self.ids[model] + [drawn.token for drawn in self.span]

    def add(self, drawn: Drawn) -> None:
        self.span.append(drawn)
        if not self.vocabularies:
            if len(self.span) >= (self.block or 1):
                self._commit(len(self.span))
            return
        pieces = self._pieces()
        if (text := _decoded(b"".join(pieces))) is None:
            self._discard()
        elif self.block:
            if len(pieces) >= self.block and text.encode() == b"".join(pieces):
                self._commit(len(pieces))
        elif len(pieces) == 1 and self._is_common(pieces[0], text):
            self._commit(1)
        elif count := _word_end(pieces, text):
            self.routed += self._commit(count)
        if len(self.span) >= max(MAX_SPAN, (self.block or 0) + 3):
            self.close_span()

    def close_span(self) -> None:
        """At a cap or a stop: keep the span, less the tokens of an unfinished character."""
        count = whole_characters(self._pieces()) if self.vocabularies else len(self.span)
        if count:
            self.routed += self._commit(count) * (self.block is None)
        elif self.span:
            self._discard()

    @property
    def _writer(self) -> int:
        return self.owners[self.span[0].provider]

    def _pieces(self) -> list[bytes]:
        return [self.vocabularies[self._writer].pieces[drawn.token] for drawn in self.span]

    def _is_common(self, piece: bytes, text: str) -> bool:
        # Tokenizers cut numbers differently, so a number is always one model's work. So is the
        # bare space that some write before it, which to others means that no word follows.
        whole = text.encode() == piece and not text[-1:].isdigit() and not text.endswith(" ")
        return whole and all(piece in vocabulary.ids for vocabulary in self.vocabularies)

    def _commit(self, count: int) -> int:
        """Tokens past `count` were only a look ahead. Returns how many were committed."""
        kept = self.span[:count]
        tokens = [drawn.token for drawn in kept]
        changes = [self._change(model, tokens) for model in range(len(self.ids))]
        if None in changes:  # a model has no token for one of these bytes
            self._discard()
            return 0
        for ids, change in zip(self.ids, changes, strict=True):
            assert change is not None
            ids[change[0] :] = change[1]
        self.committed += kept
        self.span, self.discards_in_a_row = [], 0
        return count

    def _change(self, model: int, tokens: list[int]) -> tuple[int, Sequence[int]] | None:
        """From where this model's ids are replaced, and by what."""
        ids = self.ids[model]
        if model == self._writer or not self.vocabularies:
            return len(ids), tokens
        own, start = self.vocabularies[model], len(ids)
        text = self.vocabularies[self._writer].bytes_of(tokens)
        if len(tokens) == 1 and not self.block and self._is_common(text, text.decode()):
            return start, [own.ids[text]]
        if self.block and not text[:1].isspace():  # it reads a word that a block cut as one word
            recent = range(start - 1, max(-1, start - MAX_SPAN), -1)
            start = next((at for at in recent if own.pieces[ids[at]][:1].isspace()), start)
        spelt = own.spell(own.bytes_of(ids[start:]) + text)
        return None if spelt is None else (start, spelt)

    def _discard(self) -> None:
        self.span = []
        self.discarded += 1
        self.discards_in_a_row += 1


def whole_characters(pieces: Sequence[bytes]) -> int:
    """How many of these leading pieces end with a finished character."""
    finished = len((_decoded(b"".join(pieces)) or "").encode())
    count, size = len(pieces), sum(map(len, pieces))
    while count and (size > finished or _is_inside_character(pieces, count)):
        count -= 1
        size -= len(pieces[count])
    return count


def _is_inside_character(pieces: Sequence[bytes], place: int) -> bool:
    return place < len(pieces) and b"\x80" <= pieces[place][:1] < b"\xc0"


def _decoded(text: bytes) -> str | None:
    """Its finished characters; None if no more bytes could make it valid."""
    try:
        return codecs.utf_8_decode(text, "strict", False)[0]
    except UnicodeDecodeError:
        return None


def _word_end(pieces: Sequence[bytes], text: str) -> int:
    """How many pieces the first word takes; 0 if that is not known yet."""
    for count in range(1, len(pieces)):
        if not _is_inside_character(pieces, count):
            word = b"".join(pieces[:count]).decode()
            if _is_boundary(word[-1:], text[len(word) :]):
                return count
    return 0


def _is_boundary(before: str, after: str) -> bool:
    if not after or not (after[0].isspace() or unicodedata.category(after[0])[0] == "P"):
        return False
    if after[0] in ".," and before.isdigit():
        return len(after) > 1 and not after[1].isdigit()
    if after[0] in _APOSTROPHES and before.isalpha():
        return len(after) > 1 and not after[1].isalpha()
    return True
