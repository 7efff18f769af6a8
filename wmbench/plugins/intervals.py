"""Figures with 95% intervals that keep their width at small n, where a bootstrap collapses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from wmbench.lazy import np, special
from wmbench.records import Estimate

Z95 = 1.959963984540054
UNBOUNDED = (-math.inf, math.inf)
Numbers: TypeAlias = "Sequence[float] | np.ndarray"


def wilson(share: np.ndarray | float, n: int) -> tuple[np.ndarray, np.ndarray]:
    centre = share + Z95**2 / (2 * n)
    radius = Z95 * np.sqrt(share * (1 - share) / n + Z95**2 / (4 * n**2))
    scale = 1 + Z95**2 / n
    low, high = (centre - radius) / scale, (centre + radius) / scale
    return np.where(share == 0, 0.0, low), np.where(share == 1, 1.0, high)


def proportion(outcomes: Numbers, if_empty: str = "no samples") -> Estimate:
    """The share of true outcomes, with Wilson's interval."""
    if (n := len(outcomes)) == 0:
        return Estimate(reason=if_empty)
    share = int(np.count_nonzero(outcomes)) / n
    low, high = wilson(share, n)
    return Estimate(value=share, low=float(low), high=float(high), n=n)


def mean(values: Numbers, limits: tuple[float, float] = UNBOUNDED) -> Estimate:
    """With Student's t interval."""
    if (n := len(values)) == 0:
        return Estimate(reason="no samples")
    value = float(np.mean(values))
    radius = special.stdtrit(n - 1, 0.975) * np.std(values, ddof=1) / n**0.5 if n > 1 else math.inf
    return _within(limits, value, value - radius, value + radius, n)


def quantile(values: Numbers, level: float, limits: tuple[float, float] = UNBOUNDED) -> Estimate:
    """With the interval between order statistics; an end that n cannot reach is at its limit."""
    if (n := len(values)) == 0:
        return Estimate(reason="no samples")
    ordered = np.concatenate([[-math.inf], np.sort(values), [math.inf]])
    at_most = special.bdtr(np.arange(n + 1), n, level)  # P(at most k values lie below the truth)
    low = ordered[np.searchsorted(at_most, 0.025, side="right")]
    high = ordered[np.searchsorted(at_most, 0.975) + 1]
    return _within(limits, float(np.quantile(values, level)), low, high, n)


def _within(limits: tuple[float, float], value: float, low: float, high: float, n: int) -> Estimate:
    low, high = max(low, min(limits[0], value)), min(high, max(limits[1], value))
    ends = [float(end) if math.isfinite(end) else None for end in (low, high)]
    return Estimate(value=value, low=ends[0], high=ends[1], n=n)
