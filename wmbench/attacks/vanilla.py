from __future__ import annotations

from functools import partial
from typing import Any

from pydantic import Field

from wmbench.attacks.rewriting import Part, Rewriting
from wmbench.models.trace import Completion
from wmbench.plugins.attack import AttackContext

INSTRUCTION = (
    "You rewrite text in new words and new sentence structure. Keep its meaning, tone, layout, "
    "names and numbers. Add nothing and drop nothing. Output only the new text."
)


class Vanilla(Rewriting):
    """Ask a language model for one paraphrase."""

    instruction: str = Field(default=INSTRUCTION, min_length=1)
    """The system message."""
    message: str = Field(default="Paraphrase this text:\n\n{text}", pattern=r"\{text\}")
    """The user's message. A small model that is given the bare text answers it instead."""
    temperature: float = Field(default=0.7, ge=0)
    """The rewriter's sampling temperature."""
    top_p: float = Field(default=0.95, gt=0, le=1)
    """The rewriter's nucleus."""

    @property
    def wording(self) -> str:
        """All that the rewriter is told beside the text."""
        return f"{self.instruction}\n{self.message}"

    async def apply(self, text: str, ctx: AttackContext) -> str:
        return await self.rewrite_windows(text, ctx, self.wording, partial(self.paraphrase, ctx))

    async def paraphrase(
        self, ctx: AttackContext, part: Part, attempt: int = 0, **steering: Any
    ) -> Completion:
        model = ctx.model(self.rewriter)
        whole = self.window == "whole"
        return await model.chat(
            self.message.replace("{text}", part.text),
            system=self.instruction,
            temperature=self.temperature,
            top_p=self.top_p,
            max_tokens=self.max_tokens if whole else self.proportionate_cap(part.text, model),
            seed=ctx.seed(part.number, attempt),
            **steering,
        )
