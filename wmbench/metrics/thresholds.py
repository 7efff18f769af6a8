"""Thresholds that hold a false-positive rate."""

from __future__ import annotations

import math
from collections.abc import Callable

from wmbench.lazy import np, special
from wmbench.plugins.intervals import Numbers, proportion
from wmbench.plugins.metric import Undefined
from wmbench.records import Estimate

NEGLIGIBLE = 1e-5


def threshold_at(negatives: Numbers, fpr: float) -> float:
    """A new negative lies strictly above this with probability at most `fpr`, despite ties."""
    return float(np.sort(negatives)[-rank_at(len(negatives), fpr)])


def calibrated_rate(
    outcomes: Callable[[float], np.ndarray], negatives: Numbers, fpr: float
) -> Estimate:
    """The share of true `outcomes(threshold)`, with an interval that covers the threshold's luck.

    At 1% of 100 negatives the threshold is their maximum, so one odd text can move every rate.
    The interval mixes Wilson's over the thresholds that resampled negatives would give; where
    they all give the same outcomes, it is Wilson's.
    """
    found = proportion(outcomes(threshold_at(negatives, fpr)))
    if found.low is None or found.high is None:
        return found
    count, rank = len(negatives), rank_at(len(negatives), fpr)
    # An order statistic of a resample has a beta law, so nothing need be drawn.
    chances = np.diff(special.betainc(count + 1 - rank, rank, np.linspace(0, 1, count + 1)))
    cases = [
        (chance, own.mean(), len(own))
        for threshold, chance in zip(np.sort(negatives), chances, strict=True)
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


def rank_at(count: int, fpr: float) -> int:
    """The threshold's place among `count` negatives in falling order, from 1."""
    rank = math.floor(fpr * (count + 1) + 1e-9)
    if rank == 0:
        needed = math.ceil(1 / fpr - 1e-9) - 1
        raise Undefined(f"{percent(fpr)} FPR needs {needed} calibration negatives, not {count}")
    return min(rank, count)


def percent(rate: float) -> str:
    return f"{rate * 100:g}%"
