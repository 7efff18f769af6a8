"""Thresholds that hold a false-positive rate."""

from __future__ import annotations

import math
from collections.abc import Callable

from wmbench.lazy import np, special
from wmbench.plugins.intervals import Numbers, proportion
from wmbench.plugins.metric import Undefined
from wmbench.records import Estimate

NEGLIGIBLE = 1e-5
TAIL_POINTS = 16


def threshold_at(negatives: Numbers, fpr: float) -> float:
    """A new negative lies strictly above this with probability at most `fpr`, despite ties."""
    return float(np.sort(negatives)[-rank_at(len(negatives), fpr)])


def calibrated_rate(
    outcomes: Callable[[float], np.ndarray], negatives: Numbers, fpr: float
) -> Estimate:
    """The share of true `outcomes(threshold)`, with an interval that covers the threshold's luck.

    At 1% of 100 negatives the threshold is their maximum, so one odd text can move every rate.
    The interval mixes Wilson's over the places where the true threshold may lie; where
    they all give the same outcomes, it is Wilson's.
    """
    found = proportion(outcomes(threshold_at(negatives, fpr)))
    if found.low is None or found.high is None:
        return found
    cases = [
        (chance, own.mean(), len(own))
        for threshold, chance in zip(*_plausible_thresholds(negatives, fpr), strict=True)
        if chance > NEGLIGIBLE and len(own := outcomes(threshold))
    ]
    weights, shares, sizes = np.array(cases).T

    def limit(level: float) -> float:
        low, high = 0.0, 1.0
        for _ in range(40):
            rate = (low + high) / 2
            z = (rate - shares) / np.sqrt(rate * (1 - rate) / sizes)
            below = np.average(special.ndtr(z), weights=weights) < level
            low, high = (rate, high) if below else (low, rate)
        if low == 0 or high == 1:  # some threshold gives no success at all, or no failure
            return float(high == 1)
        return high if level < 0.5 else low  # inward, so that rounding never widens Wilson's

    low, high = min(found.low, limit(0.025)), max(found.high, limit(0.975))
    return found.model_copy(update={"low": low, "high": high})


def _plausible_thresholds(negatives: Numbers, fpr: float) -> tuple[np.ndarray, np.ndarray]:
    """Values of the threshold whose rate is truly `fpr`, each with its chance."""
    falling, count = np.sort(negatives)[::-1], len(negatives)
    # The number of negatives above it is binomial. A gap's chance goes to its two ends.
    none_above, *gaps = np.diff(special.bdtr(np.arange(count + 1), count, fpr), prepend=0)
    chances = np.convolve(gaps, [0.5, 0.5])[:count]
    # With none above it, the highest negative's own rate exceeds `fpr` by an exponential amount.
    excess = -np.log1p(-(np.arange(TAIL_POINTS) + 0.5) / TAIL_POINTS) / count
    # That happens when the top scores lie close, which also shrinks their scale. Doubled, it
    # gives 95% coverage in simulations of normal and exponential nulls.
    beyond = falling[0] + 2 * tail_scale(falling) * np.log1p(excess / fpr)
    spread = np.full(TAIL_POINTS, none_above / TAIL_POINTS)
    return np.concatenate([beyond, falling]), np.concatenate([spread, chances])


def tail_scale(falling: np.ndarray) -> float:
    """Of an exponential tail through the top tenth of the scores, to reach past the highest."""
    top = falling[np.isfinite(falling)][: 2 + len(falling) // 10]
    return float((top - top[-1:]).sum() / max(len(top) - 1, 1))


def rank_at(count: int, fpr: float) -> int:
    """The threshold's place among `count` negatives in falling order, from 1."""
    rank = math.floor(fpr * (count + 1) + 1e-9)
    if rank == 0:
        needed = math.ceil(1 / fpr - 1e-9) - 1
        raise Undefined(f"{percent(fpr)} FPR needs {needed} calibration negatives, not {count}")
    return min(rank, count)


def percent(rate: float) -> str:
    return f"{rate * 100:g}%"
