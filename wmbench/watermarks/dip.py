from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from wmbench.lazy import np, torch
from wmbench.models.rules import Step
from wmbench.plugins.watermark import Score
from wmbench.watermarks import keyed
from wmbench.watermarks.counting import binomial_score, share_at_z
from wmbench.watermarks.distortion_free import DistortionFree

if TYPE_CHECKING:
    from torch import Tensor

BUCKET_BITS = 10


class DIP(DistortionFree):
    """Shuffle the tokens by key; move mass from the first to the last (Wu et al. 2024)."""

    key: int = Field(default=42, ge=0, lt=2**64)
    """The secret of a real deployment; here it is public and recorded."""
    threshold: float = 3.026
    """On z. MarkLLM's score is half of z, so this is its 1.513."""
    context: int = Field(default=5, ge=0, le=64)
    """How many earlier tokens seed each step."""
    alpha: float = Field(default=0.45, ge=0, le=0.5)
    """The share of probability that is moved."""

    def marked(self, probs: Tensor, step: Step) -> Tensor:
        ranks = keyed.over_step(self.key, self.context, step, keyed.rank)
        levels = (self.alpha, 1 - self.alpha)
        if probs.shape[1] <= 2**BUCKET_BITS:
            return _mass_above(probs, ranks, levels)
        return _mass_above_by_buckets(probs, ranks, levels)

    def values(self, hashed: np.ndarray) -> np.ndarray:
        return ~keyed.is_below(hashed, 0.5)

    def total(self, values: np.ndarray, weights: np.ndarray | None) -> Score:
        return binomial_score(values, 0.5)

    def mean_threshold(self, n: float) -> float:
        return share_at_z(self.threshold, 0.5, n)


def _mass_above(probs: Tensor, ranks: Tensor, levels: tuple[float | Tensor, ...]) -> Tensor:
    """With tokens stacked in rank order, each one's mass above a level, summed over the levels."""
    order = ranks.argsort(1)
    stacked = probs.gather(1, order)
    tops = stacked.cumsum(1)
    above = torch.stack([(tops - level).clamp_(min=0).minimum(stacked) for level in levels]).sum(0)
    return torch.empty_like(probs).scatter_(1, order, above)


def _mass_above_by_buckets(probs: Tensor, ranks: Tensor, levels: tuple[float, ...]) -> Tensor:
    """The same, sorting only the bucket of tokens that each level passes through."""
    count = 2**BUCKET_BITS
    buckets = (ranks >> (64 - BUCKET_BITS)).add_(count // 2)
    masses = probs.new_zeros(len(probs), count).scatter_add_(1, buckets, probs)
    tops = masses.cumsum(1)
    crossings = [(tops <= level).sum(1, keepdim=True).clamp_(max=count - 1) for level in levels]
    every = torch.arange(count, device=probs.device)
    whole = torch.stack([every > crossed for crossed in crossings]).sum(0).to(probs.dtype)
    result = whole.gather(1, buckets).mul_(probs)
    for level, crossed in zip(levels, crossings, strict=True):
        row, token = (buckets == crossed).nonzero(as_tuple=True)
        place = torch.arange(len(row), device=row.device) - torch.searchsorted(row, row)
        shape = (len(probs), int(place.max()) + 1 if len(row) else 1)
        members = [
            x.new_zeros(shape).index_put_((row, place), x[row, token]) for x in (probs, ranks)
        ]
        part = _mass_above(members[0], members[1], (level - (tops - masses).gather(1, crossed),))
        result[row, token] += part[row, place]
    return result
