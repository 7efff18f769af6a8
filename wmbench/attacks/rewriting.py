"""What attacks that rewrite with a language model share: windows, replies and their flaws."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from itertools import accumulate
from typing import ClassVar, Literal, NamedTuple, Self

from pydantic import Field

from wmbench.attacks.rewriters import Window, window_for
from wmbench.metrics.gate import opens_with_refusal
from wmbench.models.client import ModelClient
from wmbench.models.trace import Completion
from wmbench.plugins.attack import Attack, AttackContext
from wmbench.text import halves, ngrams, plain_words, sentence_runs

WINDOW_WORDS = 15
ECHO_WORDS = 8
_REWRITE = r"(?:rewrit|paraphras|rephras|reword|revis)\w*"
PREAMBLE = re.compile(
    r"\s*(?:(?:sure|certainly|of course|okay)\b[,.!]?\s*)?\**(?:"
    rf"(?:here|below)(?:['\u2019]s| is| are)\b[^\n:.]{{0,60}}?(?:{_REWRITE}|version)[^\n:.]{{0,80}}"
    rf"|(?:the )?{_REWRITE}(?: text| version| sentence)?(?: is)?"
    r"):\**\s*",
    re.IGNORECASE,
)


class Part(NamedTuple):
    """One window of a source, without the whitespace around it."""

    text: str
    number: int
    start: int


class Rewriting(Attack):
    headline: ClassVar[tuple[str, ...]] = ("window",)
    context_per_token: ClassVar[float] = 2.5
    """The room that each token of a window takes, in a request and a longer reply."""

    rewriter: str = "default"
    """The model that rewrites; by default, the run's."""
    window: Window | Literal["auto"] = "auto"
    """Rewrite the `whole` text, or runs of `sentences`; `auto` is what suits the rewriter."""
    max_tokens: int = Field(default=1500, ge=1)
    """The cap on a reply. For a run of sentences, also twice its length plus 24 tokens."""

    def workload(self) -> Mapping[str, float]:
        return {self.rewriter: 2.4}

    async def prepare(self, ctx: AttackContext) -> Self:
        if self.window != "auto":
            return self
        return self.model_copy(update={"window": window_for(ctx.model(self.rewriter))})

    async def rewrite_windows(
        self,
        text: str,
        ctx: AttackContext,
        instructions: str,
        rewrite: Callable[[Part], Awaitable[Completion]],
    ) -> str:
        """Apply `rewrite` to each window, and join the replies with the source's own spacing."""
        if not text.strip():
            return text
        model = ctx.model(self.rewriter)
        runs = sentence_runs(text, WINDOW_WORDS) if self.window == "sentences" else [text]
        spare = len(model.tokenizer.encode_chat("", instructions))
        windows = [part for run in runs for part in self._fitting(run, model, spare)]
        ends = accumulate(map(len, windows))
        replies = await asyncio.gather(
            *(
                rewrite(Part(window.strip(), number, end - len(window.lstrip())))
                for number, (window, end) in enumerate(zip(windows, ends, strict=True))
            )
        )
        ctx.output_from(replies)
        ctx.record(raw=[str(reply) for reply in replies])

        instruction_runs = set(ngrams(plain_words(instructions), ECHO_WORDS))
        parts = []
        for window, reply in zip(windows, replies, strict=True):
            body = strip_preamble(reply, window)
            if opens_with_refusal(body, window):
                ctx.flag("refused")
            if not body:  # part of the text is gone, however well the rest went
                ctx.flag("empty")
            if not instruction_runs.isdisjoint(ngrams(plain_words(body), ECHO_WORDS)):
                ctx.flag("echo")
            before, _, after = window.partition(window.strip())
            parts.append(before + body + after)
        return "".join(parts)

    def proportionate_cap(self, window: str, model: ModelClient) -> int:
        return min(self.max_tokens, 2 * len(model.tokenizer.encode(window)) + 24)

    def _fitting(self, window: str, model: ModelClient, spare: int) -> list[str]:
        """Split a window until the context has room for it. Nothing is dropped."""
        needed = spare + self.context_per_token * len(model.tokenizer.encode(window))
        if model.context_length is None or needed <= model.context_length:
            return [window]
        parts = halves(window)
        if spare >= model.context_length or not all(part.strip() for part in parts):
            return [window]  # the model call then says what does not fit
        return [piece for part in parts for piece in self._fitting(part, model, spare)]


def strip_preamble(reply: str, source: str) -> str:
    """Drop an opening such as "Here is the rewritten text:", unless the source opens so too."""
    preamble = None if PREAMBLE.match(source) else PREAMBLE.match(reply)
    return reply[preamble.end() if preamble else 0 :].strip()
