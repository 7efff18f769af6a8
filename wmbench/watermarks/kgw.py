from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from wmbench.lazy import np, torch
from wmbench.models.rules import Step
from wmbench.plugins.watermark import Score, WatermarkContext
from wmbench.watermarks import keyed
from wmbench.watermarks.counting import ContextHashed, binomial_score, share_at_z

if TYPE_CHECKING:
    from torch import Tensor


class KGW(ContextHashed):
    """Favour a green list that the previous token seeds (Kirchenbauer et al. 2023)."""

    gamma: float = Field(default=0.5, gt=0, lt=1)
    """The share of tokens that are green."""
    delta: float = Field(default=2.0, ge=0)
    """What is added to green tokens' logits."""

    @property
    def max_bias(self) -> float | None:
        # A subclass with a rule of its own may need every logit.
        return self.delta if type(self).bias is KGW.bias else None

    def values(self, hashed: keyed.Integers) -> keyed.Integers:
        return keyed.is_below(hashed, self.gamma)

    def bias(self, logits: Tensor, step: Step, ctx: WatermarkContext) -> Tensor:
        green = keyed.over_step(self.key, self.context, step, self.values)
        # torch converts bytes to floats much faster than it does booleans.
        boost = green.view(torch.uint8).to(logits.dtype)
        return boost.mul_(self.delta * step.has_context(self.context)).add_(logits)

    def total(self, values: np.ndarray, weights: np.ndarray | None) -> Score:
        return binomial_score(values, self.gamma)

    def mean_threshold(self, n: float) -> float:
        return share_at_z(self.threshold, self.gamma, n)
