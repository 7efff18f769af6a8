from __future__ import annotations

import asyncio
from collections.abc import Mapping

from wmbench.lazy import np
from wmbench.models.client import ModelClient
from wmbench.plugins.metric import Metric, MetricContext, Pair

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class Similarity(Metric):
    """The cosine between the sentence embeddings of source and rewrite."""

    limits = (-1.0, 1.0)

    model: str = ENCODER
    """The sentence encoder. The quality gate's cut-off of 0.7 suits the default."""

    def workload(self) -> Mapping[str, float]:
        return {self.model: 2}

    async def measure(self, pair: Pair, ctx: MetricContext) -> float:
        pair.require_rewrite()
        return await cosine(ctx.model(self.model), pair.source, pair.text)


async def cosine(encoder: ModelClient, source: str, text: str) -> float:
    a, b = await asyncio.gather(encoder.embed(source), encoder.embed(text))
    return float(np.clip(a @ b, -1, 1))  # min() would turn NaN into a perfect score
