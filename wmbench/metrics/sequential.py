"""A detector that looks again as a text grows, under one false-positive rate for all its looks."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

from wmbench.lazy import np
from wmbench.metrics.prefixes import Paths
from wmbench.metrics.thresholds import calibrated_rate, threshold_at
from wmbench.plugins.intervals import quantile
from wmbench.plugins.metric import Undefined
from wmbench.records import Estimate


class Scale:
    """Puts every look in standard deviations of the calibration negatives at that look.

    Raw scores cannot share a threshold across lengths. A mean, such as SIR's, is often 1 on a
    negative's first tokens, so nothing could exceed the negatives' maximum.
    """

    def __init__(self, calibration: Paths) -> None:
        scores = calibration.scores
        scored = ~np.isnan(scores)
        count = scored.sum(1, keepdims=True)
        with np.errstate(divide="ignore", invalid="ignore"):
            self._mean = np.nansum(scores, 1, keepdims=True) / count
            gaps = scores - self._mean
            squares = np.nansum(gaps**2, 1, keepdims=True)
            # Each negative is measured against the others, as a new text is. Against itself too,
            # it would look less extreme, and the threshold would be too low.
            stretch = count / (count - 1)
            rest = squares - stretch * gaps**2
            alone = (rest <= 1e-9 * squares).any(1, keepdims=True)
            usable = (count > 2) & (2 * count >= scores.shape[1]) & ~alone
            self._spread = np.where(usable, np.sqrt(squares / (count - 1)), np.nan)
            own = np.where(usable, stretch * gaps / np.sqrt(rest / (count - 2)), np.nan)
        self.calibration = _at_fresh_looks(own, calibration)
        self.usable = usable.any((1, 2))
        """For each detector: whether its negatives vary at any look."""

    def __call__(self, paths: Paths) -> np.ndarray:
        """[detectors, texts, looks]: -inf where a look can flag nothing."""
        return _at_fresh_looks((paths.scores - self._mean) / self._spread, paths)


def _at_fresh_looks(scores: np.ndarray, paths: Paths) -> np.ndarray:
    return np.where(paths.fresh & ~np.isnan(scores), scores, -np.inf)


def first_crossings(scores: np.ndarray, lengths: np.ndarray, threshold: float) -> np.ndarray:
    """For each text, the first length whose score is above the threshold; infinite if none is."""
    return np.where(scores > threshold, lengths, np.inf).min(1)


def censored_median(
    crossings: Callable[[float], np.ndarray], peaks: np.ndarray, fpr: float, tokens: int
) -> Estimate:
    """The length by which half of the texts have crossed. Its upper end may be out of reach."""
    found = np.sort(crossings(threshold_at(peaks, fpr)))
    if (n := len(found)) == 0:
        raise Undefined("no samples")
    if (crossed := int(np.isfinite(found).sum())) < n / 2:
        return Estimate(n=n, reason=f"not reached: {crossed} of {n} texts cross in {tokens} tokens")

    @cache
    def share_by(length: int) -> Estimate:
        return calibrated_rate(lambda t: crossings(t) <= length, peaks, fpr)

    # The lengths at which the share that has crossed could be a half, allowing for the threshold's
    # luck; and no less than the exact interval between order statistics.
    lengths, beyond = range(1, tokens + 1), tokens + 1
    low = 1 + bisect_left(lengths, True, key=lambda length: (share_by(length).high or 0) >= 0.5)
    high = 1 + bisect_left(lengths, True, key=lambda length: (share_by(length).low or 0) > 0.5)
    exact = quantile(found.clip(max=beyond), 0.5, (1, beyond))
    assert exact.low is not None
    assert exact.high is not None
    top = max(high, exact.high)
    return Estimate(
        value=found[(n - 1) // 2], low=min(low, exact.low), high=top if top < beyond else None, n=n
    )
