from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import Field

from wmbench.lazy import np, special
from wmbench.plugins.watermark import Evidence, Score, WatermarkContext
from wmbench.watermarks.kgw import KGW

if TYPE_CHECKING:
    from torch import Tensor


class EWD(KGW):
    """KGW, detected with more weight where the model had more choice (Lu et al. 2024)."""

    context: int = Field(default=1, ge=1, le=64)
    """How many earlier tokens seed each step."""

    def workload(self) -> Mapping[str, float]:
        return {"generator": 1}

    async def evidence(self, candidates: np.ndarray, ctx: WatermarkContext) -> Evidence:
        evidence = await super().evidence(candidates, ctx)
        if not evidence.scorable.any():
            return evidence
        boost = (1 - self.gamma) * math.expm1(self.delta)
        modulus = boost / (1 + self.gamma * math.expm1(self.delta))
        entropy = await ctx.model().read(candidates[:, 0].tolist(), spike_entropy, modulus)
        weights = np.concatenate([[0.0], entropy])  # nothing predicts the first token
        raw = replace(evidence, weights=weights)
        return replace(evidence, weights=self.weights_up_to(raw, len(weights)))

    def weights_up_to(self, evidence: Evidence, length: int) -> np.ndarray:
        assert evidence.weights is not None
        weights = evidence.weights[:length]
        return weights - weights[evidence.scorable[:length]].min()

    def total(self, values: np.ndarray, weights: np.ndarray | None) -> Score:
        assert weights is not None
        variance = self.gamma * (1 - self.gamma) * (weights**2).sum()
        if variance == 0:
            return Score(0.0, 1.0, len(values))
        z = (weights * (values - self.gamma)).sum() / math.sqrt(variance)
        return Score(z, special.ndtr(-z), len(values))


def spike_entropy(log_probs: Tensor, tokens: Tensor, modulus: float) -> Tensor:
    probs = log_probs.exp()
    return probs.div_(probs.mul(modulus).add_(1)).sum(1)
