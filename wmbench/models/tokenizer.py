"""Text to ids and back. Text always stays text: it never turns into a control token."""

from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from itertools import accumulate, pairwise, takewhile
from typing import Any

from wmbench.digests import digest

Ids = tuple[int, ...]
_AS_TEXT = {"add_special_tokens": False, "split_special_tokens": True}


class Tokenizer:
    def __init__(self, backend: Any) -> None:
        self.backend = backend
        # Every scheme and key scores the same negatives.
        self.encode = lru_cache(maxsize=2048)(self._encode)
        self.piece = cache(self._piece)
        self.spell = cache(self._spell)

    @cached_property
    def size(self) -> int:
        return len(self.backend)

    @cached_property
    def vocabulary_digest(self) -> str:
        """Equal for two tokenizers whose ids mean the same."""
        return digest(self.backend.get_vocab())

    def agrees_with(self, other: "Tokenizer") -> bool:
        return other is self or other.vocabulary_digest == self.vocabulary_digest

    @cached_property
    def special_ids(self) -> frozenset[int]:
        added = self.backend.added_tokens_decoder
        return frozenset(self.backend.all_special_ids) | {i for i in added if added[i].special}

    @cached_property
    def special_texts(self) -> list[str]:
        return self.backend.convert_ids_to_tokens(sorted(self.special_ids))

    def _encode(self, text: str) -> Ids:
        return self._ids(text, **_AS_TEXT)

    def ends(self, text: str) -> list[int]:
        """Where each token of `encode(text)` ends, in characters. The last ends with the text.

        A character that is split over tokens belongs to the one that finishes it.
        """
        if not self.encode(text):
            return []
        if getattr(self.backend, "is_fast", False):
            inner = [min(end, start) for (_, end), (start, _) in pairwise(self.spans(text))]
        else:
            inner = self._ends_by_decoding(text)
        return [*accumulate(inner, max), len(text)]

    def _ends_by_decoding(self, text: str) -> list[int]:
        ids, body = self.encode(text), text.lstrip()  # decoding may add or drop a leading space
        if self.decode(ids).strip() != body.rstrip():
            raise ValueError("the tokenizer gives no offsets, and its tokens do not spell the text")
        spelt = (self.decode(ids[:count]).lstrip() for count in range(1, len(ids)))
        agreed = (sum(takewhile(bool, map(str.__eq__, body, part))) for part in spelt)
        return [len(text) - len(body) + count for count in agreed]

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The characters of each token of `encode`. Tokens that split a character all hold it."""
        encoded = self.backend(text, verbose=False, return_offsets_mapping=True, **_AS_TEXT)
        return encoded["offset_mapping"]

    def encode_prompt(self, text: str) -> Ids:
        """With the start or end tokens that the model expects around its input."""
        return self._ids(text, add_special_tokens=True, split_special_tokens=True)

    def encode_chat(self, user: str, system: str | None = None) -> Ids:
        """One turn in the model's chat template; plain text if it has none."""
        merged = f"{system}\n\n{user}" if system else user
        if not self.backend.chat_template:
            return self.encode_prompt(merged)
        if system and not self._takes_system_message:
            user, system = merged, None
        markup: dict[str, Any] = {"add_special_tokens": False, "split_special_tokens": False}
        if self._ids(user, **markup) == self.encode(user):
            return self._ids(self._render(user, system), **markup)
        # The text spells a control token, so encode it apart from the template around it.
        before, _, after = self._render("\0", system).partition("\0")
        return self._ids(before, **markup) + self.encode(user) + self._ids(after, **markup)

    def decode(self, ids: Sequence[int]) -> str:
        return self.backend.decode(list(ids), clean_up_tokenization_spaces=False)

    def decode_continuation(self, ids: Sequence[int]) -> str:
        """Keeps the leading space that SentencePiece drops at the start of a text."""
        return self.decode([*self._anchor, *ids]).removeprefix(self._anchor_text)

    def _piece(self, token: int) -> str:
        return self.decode_continuation([token])

    def _spell(self, piece: str) -> Ids:
        """The ids of a piece from inside a text, without the space that SentencePiece adds."""
        lead = self._encode("\n")
        ids = self._encode(f"\n{piece}")
        return ids[len(lead) :] if ids[: len(lead)] == lead else self._encode(piece)

    @cached_property
    def _anchor(self) -> Ids:
        return self.encode("a")

    @cached_property
    def _anchor_text(self) -> str:
        return self.decode(self._anchor)

    @cached_property
    def _takes_system_message(self) -> bool:
        from jinja2 import TemplateError

        try:
            return "\0" in self._render("user", "\0")
        except TemplateError:
            return False

    def _render(self, user: str, system: str | None) -> str:
        turns = [("system", system), ("user", user)] if system else [("user", user)]
        return self.backend.apply_chat_template(
            [{"role": role, "content": content} for role, content in turns],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
            date_string="26 Jul 2024",  # some templates print today's date, which would vary runs
        )

    def _ids(self, text: str, **options: Any) -> Ids:
        encoded = self.backend(text, verbose=False, return_attention_mask=False, **options)
        return tuple(encoded["input_ids"])
