"""What a server answered, reduced to what is used and cached."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from pydantic import AliasPath, BaseModel, Field, ValidationError

from wmbench.lazy import np

if TYPE_CHECKING:
    from wmbench.models.cache import Arrays

# Servers also say "abort" or "error" under status 200, beside a part of the text.
_FINISHED = {None, "stop", "eos", "eos_token", "end_turn", "stop_sequence"}
_THINKING = re.compile(r"\A\s*<think>.*?(?:</think>\s*|\Z)", re.DOTALL)


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Body(BaseModel):
    """The openai client does not validate a reply."""

    message: _Message = Field(validation_alias=AliasPath("choices", 0, "message"))
    finish: str | None = Field(None, validation_alias=AliasPath("choices", 0, "finish_reason"))
    model: str | None = None
    read: int | None = Field(None, validation_alias=AliasPath("usage", "prompt_tokens"))
    written: int | None = Field(None, validation_alias=AliasPath("usage", "completion_tokens"))


class Reply(BaseModel):
    text: str
    """Empty if it was refused, so that no part of it can pass for a rewrite."""
    truncated: bool
    refused: bool
    served_as: str | None
    prompt_tokens: int | None
    completion_tokens: int | None

    @classmethod
    def parse(cls, content: bytes, redact: Callable[[str], str]) -> Self | None:
        """None unless it is a finished chat completion."""
        try:
            body = _Body.model_validate_json(content)
        except ValidationError:
            return None
        refused = bool(body.message.refusal) or body.finish == "content_filter"
        if not (refused or body.finish == "length" or body.finish in _FINISHED):
            return None
        # Unmarked reasoning before a rewrite would dilute the watermark.
        text = "" if refused else _THINKING.sub("", body.message.content or "")
        return cls(
            text=redact(text),
            truncated=body.finish == "length",
            refused=refused,
            served_as=body.model and redact(body.model),
            prompt_tokens=body.read,
            completion_tokens=body.written,
        )

    def pack(self) -> Arrays:
        return {"json": np.frombuffer(self.model_dump_json().encode(), np.uint8)}

    @classmethod
    def unpack(cls, stored: Arrays) -> Self:
        return cls.model_validate_json(stored["json"].tobytes())
