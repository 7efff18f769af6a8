"""Tokens as raw bytes, the one form in which text can pass between tokenizers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache, lru_cache

from wmbench.errors import InputError
from wmbench.models.tokenizer import Ids, Tokenizer

PROBE = "A naïve 東京 🙂,\n3,141.59"
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


class Vocabulary:
    """For byte-level BPE, and for SentencePiece with byte fallback."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.pieces = _pieces(tokenizer)
        """By id. A control token has none."""
        self.ids: dict[bytes, int] = {}
        names = tokenizer.backend.convert_ids_to_tokens(list(self.pieces))
        for (token, piece), name in zip(self.pieces.items(), names, strict=True):
            if piece not in self.ids or not _BYTE_TOKEN.fullmatch(name):
                self.ids[piece] = token
        self._longest = max(map(len, self.ids))

    def bytes_of(self, ids: Sequence[int]) -> bytes:
        return b"".join(self.pieces.get(token, b"") for token in ids)

    def spell(self, text: bytes) -> Ids | None:
        """Ids for exactly these bytes, from inside a text; None if there are none."""
        ids = self.tokenizer.spell(text.decode())
        if all(token in self.pieces for token in ids) and self.bytes_of(ids) == text:
            return ids
        found = []  # the tokenizer normalised the text, or put a space before it
        while text:
            heads = (text[:size] for size in range(min(self._longest, len(text)), 0, -1))
            if (head := next((head for head in heads if head in self.ids), None)) is None:
                return None
            found.append(self.ids[head])
            text = text[len(head) :]
        return tuple(found)


@lru_cache(maxsize=16)
def vocabulary_of(tokenizer: Tokenizer) -> Vocabulary:
    vocabulary = Vocabulary(tokenizer)
    if vocabulary.bytes_of(tokenizer.encode(PROBE)).strip() != PROBE.encode():
        raise InputError(
            f"'{tokenizer.backend.name_or_path}' cannot be mixed with another tokenizer: its "
            "tokens do not spell every text byte for byte"
        )
    return vocabulary


def _pieces(tokenizer: Tokenizer) -> dict[int, bytes]:
    backend = tokenizer.backend
    decoder = backend.backend_tokenizer.decoder if getattr(backend, "is_fast", False) else None
    byte_level = decoder is not None and b'"ByteLevel"' in decoder.__getstate__()

    def piece(name: str, token: int) -> bytes:
        if token in added:
            return name.encode()
        if byte_level:
            return bytes(_alphabet()[letter] for letter in name if letter in _alphabet())
        if found := _BYTE_TOKEN.fullmatch(name):
            return bytes.fromhex(found[1])
        return name.replace("\u2581", " ").encode()

    added = set(backend.added_tokens_decoder) if byte_level else ()
    ordinary = sorted((t, n) for n, t in backend.get_vocab().items())
    return {t: piece(name, t) for t, name in ordinary if t not in tokenizer.special_ids}


@cache
def _alphabet() -> dict[str, int]:
    """Byte-level BPE writes a printable byte as itself, and the others from U+0100 on."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(256) if byte not in printable]
    return {chr(b): b for b in printable} | {chr(0x100 + i): b for i, b in enumerate(others)}
