from __future__ import annotations

import asyncio
from collections.abc import Mapping

from pydantic import Field

from wmbench.digests import derive_seed
from wmbench.lazy import np
from wmbench.plugins.metric import Cell, Metric, MetricContext, Pair
from wmbench.records import Estimate


class MixtureGap(Metric):
    """How far the providers' mean next-token distribution lies from the unwatermarked one."""

    headline = ("contexts",)
    figures = ("mixture_gap", "mixture_tv")
    limits = (0.0, 1.0)

    contexts: int = Field(default=4, ge=1)
    """How many evenly spaced places in each text are measured."""

    def workload(self) -> Mapping[str, float]:
        return {"generator": self.contexts / 2}

    async def measure(self, pair: Pair, ctx: MetricContext) -> Mapping[str, float]:
        service = pair.require_service()
        ends = [0, *ctx.model("generator").tokenizer.ends(pair.text)]
        middles = (np.arange(self.contexts) + 0.5) / self.contexts
        places = sorted({ends[int(middle * (len(ends) - 1))] for middle in middles})
        # One response, as a detector meets it: a mean over responses would hide a key drawn anew.
        seed = derive_seed(ctx.seed, pair.prompt)
        gaps = await asyncio.gather(
            *(service.gap(pair.prompt, pair.text[:end], seed=seed) for end in places)
        )
        return dict(zip(self.figures, np.mean(gaps, axis=0).tolist(), strict=True))

    def summarise(self, cell: Cell) -> Mapping[str, Estimate]:
        missing = Estimate(reason=cell.why_missing(self.column))
        values = {name: cell.values(name) for name in self.figures}
        return {name: self.average(own) if own else missing for name, own in values.items()}
