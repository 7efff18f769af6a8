from __future__ import annotations

import asyncio
from collections.abc import Mapping

from wmbench.plugins.intervals import proportion
from wmbench.plugins.metric import Cell, Metric, MetricContext, Pair
from wmbench.records import Check, Estimate

ENTAILMENT = "entailment"


class NLI(Metric):
    """The probability that source and rewrite entail each other: each way, and the lower."""

    headline = ("model",)
    figures = ("nli_forward", "nli_backward", "nli_truncated")
    limits = (0.0, 1.0)

    model: str = "facebook/bart-large-mnli"
    """A classifier of text pairs whose configuration names an `entailment` label."""

    def workload(self) -> Mapping[str, float]:
        return {self.model: 4}

    def check(self, ctx: MetricContext) -> Check | None:
        if ENTAILMENT in (labels := ctx.model(self.model).labels):
            return None
        summary = f"{self.model} has no {ENTAILMENT} label, only {', '.join(labels[:5])}"
        return Check(valid=False, summary=summary)

    async def measure(self, pair: Pair, ctx: MetricContext) -> Mapping[str, float]:
        pair.require_rewrite()
        model, source, text = ctx.model(self.model), pair.source.strip(), pair.text.strip()
        both = await asyncio.gather(model.classify(source, text), model.classify(text, source))
        forward, backward = (found.probs[ENTAILMENT] for found in both)
        return {
            "nli": min(forward, backward),
            "nli_forward": forward,
            "nli_backward": backward,
            "nli_truncated": any(found.truncated for found in both),
        }

    def summarise(self, cell: Cell) -> Mapping[str, Estimate]:
        figures = dict(super().summarise(cell))
        if cut := cell.values("nli_truncated"):
            figures["nli_truncated"] = proportion(cut)
        return figures
