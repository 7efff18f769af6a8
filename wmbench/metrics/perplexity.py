from __future__ import annotations

import asyncio
import math
from collections.abc import Mapping, Sequence

from wmbench.models.api.errors import needs_local
from wmbench.models.client import ModelClient
from wmbench.plugins.intervals import quantile
from wmbench.plugins.metric import Metric, MetricContext, Pair, Undefined
from wmbench.records import Check, Estimate


class Perplexity(Metric):
    """Median perplexity given the prompt, its ratio to the source's, and unwatermarked text's."""

    headline = ("model",)
    limits = (0.0, math.inf)

    model: str = "distilbert/distilgpt2"
    """The oracle. It must be neither the generator nor the rewriter."""

    def workload(self) -> Mapping[str, float]:
        return {self.model: 1.3}

    def check(self, ctx: MetricContext) -> Check | None:
        if not ctx.wrote_the_texts(self.model):
            return None
        advice = "choose another with --set perplexity.model=ID"
        return Check(valid=False, summary=f"{self.model} would be scoring its own texts; {advice}")

    async def measure(self, pair: Pair, ctx: MetricContext) -> Mapping[str, float]:
        # A rewrite that drops the space after the prompt would be charged for a run-on word.
        gap = pair.source.removesuffix(pair.source.lstrip())
        attacked = pair.text if pair.generated else gap + pair.text.lstrip()
        oracle, texts = ctx.model(self.model), (attacked, pair.source, pair.plain)
        text, source, plain = await asyncio.gather(
            *(perplexity(oracle, pair.prompt, t) for t in texts)
        )
        return {"perplexity": text, "perplexity_ratio": text / source, "perplexity_plain": plain}

    def average(self, values: Sequence[float]) -> Estimate:
        return quantile(values, 0.5, self.limits)


async def perplexity(oracle: ModelClient, prompt: str, text: str) -> float:
    if oracle.is_remote:  # its surprisal is another model's
        raise needs_local(oracle.name, "perplexity")
    tokenizer = oracle.tokenizer
    # In its place after the prompt: on its own, SentencePiece would put a space before it.
    before, joined = tokenizer.encode(prompt), tokenizer.encode(prompt + text)
    scored = joined[len(before) :] if joined[: len(before)] == before else tokenizer.encode(text)
    if not scored:
        raise Undefined("the text has no tokens")
    surprisal = await oracle.surprisal(tokenizer.encode_prompt(prompt) + scored)
    return math.exp(surprisal[-len(scored) :].mean())
