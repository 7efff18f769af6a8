from __future__ import annotations

import asyncio
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar

from pydantic import Field

from wmbench.models.client import ModelClient
from wmbench.models.hardware import pick_device, pick_dtype, require_memory
from wmbench.models.trace import Completion
from wmbench.plugins.attack import Attack, AttackContext
from wmbench.text import halves, sentences

CHECKPOINT = "kalpeshk2011/dipper-paraphraser-xxl"
TOKENIZER = "google/t5-v1_1-xxl"
PARAMETERS = 11_100_000_000
PAPER_SETTINGS = {(60, 0): "dipper-1", (60, 40): "dipper-2"}

Diversity = Annotated[int, Field(ge=0, le=100, multiple_of=20)]


class SentenceParaphraser(Attack):
    """Rewrites a few sentences at a time with an encoder-decoder."""

    headline: ClassVar[tuple[str, ...]] = ("rewriter",)

    rewriter: str
    sentences: int = Field(default=1, ge=1)
    """How many sentences are rewritten at a time."""
    top_p: float = Field(default=0.75, gt=0, le=1)
    """The rewriter's nucleus."""
    max_tokens: int = Field(default=120, ge=1)
    """The cap on each reply."""
    max_input: int = Field(default=1024, ge=64)
    """The most tokens that it is shown. A window longer than half of this is split."""

    def windows(self, text: str, model: ModelClient) -> list[str]:
        def fitting(window: str) -> list[str]:
            if len(model.tokenizer.encode(window)) <= self.max_input // 2:
                return [window.strip()]
            return [piece for half in halves(window) for piece in fitting(half)]

        pieces = sentences(" ".join(text.split()))
        starts = range(0, len(pieces), self.sentences)
        return [w for at in starts for w in fitting("".join(pieces[at : at + self.sentences]))]

    async def paraphrase(self, model: ModelClient, message: str, seed: int) -> Completion:
        return await model.chat(message, top_p=self.top_p, max_tokens=self.max_tokens, seed=seed)

    def join(self, replies: Sequence[Completion], ctx: AttackContext) -> str:
        ctx.output_from(replies)
        ctx.record(raw=[str(reply) for reply in replies])
        if not all(reply.strip() for reply in replies):  # part of the text is gone
            ctx.flag("empty")
        return " ".join(reply.strip() for reply in replies)


class DIPPER(SentenceParaphraser):
    """An 11B paraphraser with codes for wording and order (Krishna et al. 2023)."""

    headline = ("rewriter", "lexical", "order")

    rewriter: str = CHECKPOINT
    """A model that was trained on DIPPER's codes. For any other, use `dipper-standin`."""
    lexical: Diversity = 60
    """How far the wording changes: 0, 20, ..., 100."""
    order: Diversity = 0
    """How far the order changes. BIRA's DIPPER-1 has 0, and its DIPPER-2 has 40."""
    max_input: int = Field(default=1024, ge=64)
    """The most tokens that it is shown. Earlier rewritten text is dropped to fit."""

    @property
    def label(self) -> str:
        if not self._is_original:
            return f"{self.name}({self.rewriter})"
        return PAPER_SETTINGS.get((self.lexical, self.order), self.name)

    @property
    def _is_original(self) -> bool:
        return self.rewriter.partition("@")[0].lower() == CHECKPOINT

    @property
    def _model(self) -> str:
        return f"{self.rewriter}+{TOKENIZER}" if self._is_original else self.rewriter

    def workload(self) -> Mapping[str, float]:
        return {self._model: 4}

    def check_machine(self, device: str, dtype: str) -> None:
        if self._is_original:  # its size is known, so this needs no download
            placed = pick_device(device)
            advice = "the attack dipper-standin runs a small model in its place"
            require_memory(CHECKPOINT, PARAMETERS, pick_dtype(dtype, None, placed), placed, advice)

    async def apply(self, text: str, ctx: AttackContext) -> str:
        model = ctx.model(self._model)
        replies: list[Completion] = []
        for number, window in enumerate(self.windows(text, model)):
            message = self._message(" ".join(replies).split(), window, model)
            replies.append(await self.paraphrase(model, message, ctx.seed(number)))
        return self.join(replies, ctx)

    def _message(self, earlier: list[str], window: str, model: ModelClient) -> str:
        codes = f"lexical = {100 - self.lexical}, order = {100 - self.order}"  # of similarity

        def without(dropped: int) -> str:
            return " ".join([codes, *earlier[dropped:], "<sent>", window, "</sent>"])

        def fits(dropped: int) -> bool:
            return len(model.tokenizer.encode_prompt(without(dropped))) <= self.max_input

        return without(0 if fits(0) else bisect_left(range(len(earlier)), True, key=fits))


class DipperStandIn(SentenceParaphraser):
    """A small model in DIPPER's place. It knows no codes, so it gets a plain instruction."""

    rewriter: str = "google/flan-t5-base"
    """The model that stands in."""
    message: str = Field(
        default="Write a different sentence with the same meaning as this one: {text}",
        pattern=r"\{text\}",
    )
    """The instruction."""
    max_input: int = Field(default=512, ge=64)
    """The most tokens that it is shown. A window longer than half of this is split."""

    @property
    def label(self) -> str:
        return f"{self.name}({self.rewriter})"

    def workload(self) -> Mapping[str, float]:
        return {self.rewriter: 1.3}

    async def apply(self, text: str, ctx: AttackContext) -> str:
        model = ctx.model(self.rewriter)
        requests = (
            self.paraphrase(model, self.message.replace("{text}", window), ctx.seed(number))
            for number, window in enumerate(self.windows(text, model))
        )
        return self.join(await asyncio.gather(*requests), ctx)
