from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pydantic import Field

from wmbench.lazy import np, special, torch
from wmbench.models.rules import Step
from wmbench.plugins.watermark import Score
from wmbench.watermarks import keyed
from wmbench.watermarks.distortion_free import DistortionFree

if TYPE_CHECKING:
    from torch import Tensor


class EXP(DistortionFree):
    """Let keyed randomness pick each token, by the Gumbel trick (Aaronson 2022)."""

    threshold: float = 4.0
    """On -log10 of the p-value, which is the score."""
    context: int = Field(default=4, ge=0, le=64)
    """How many earlier tokens seed each step."""

    def marked(self, probs: Tensor, step: Step) -> Tensor:
        return gumbel_choice(probs, keyed.seeds(self.key, step.context(self.context)), step.tokens)

    def values(self, hashed: np.ndarray) -> np.ndarray:
        return -np.log1p(-keyed.uniform(hashed))

    def total(self, values: np.ndarray, weights: np.ndarray | None) -> Score:
        # The tail of Gamma(n, 1) is a Poisson sum, which log space keeps exact however small.
        total, below = values.sum(), np.arange(len(values))
        terms = below * math.log(total) - special.gammaln(below + 1) - total
        log_p = min(0.0, float(np.logaddexp.reduce(terms)))
        return Score(abs(log_p) / math.log(10), math.exp(log_p), len(values))


def gumbel_choice(probs: Tensor, seed: Tensor, tokens: Tensor) -> Tensor:
    """All of each row's probability, on the token that its seed picks."""
    # The largest p / -ln(u) is the largest u^(1/p), without its underflow.
    waits = keyed.over_candidates(seed, tokens, _waiting_time)
    return torch.zeros_like(probs).scatter_(1, (probs / waits).argmax(1, keepdim=True), 1.0)


def _waiting_time(hashed: Tensor) -> Tensor:
    return keyed.uniform(hashed).log_().float().neg_()
