"""De-Mark's arithmetic. `odds[i, j]` is the log of the odds that a provider picks i over j."""

from __future__ import annotations

from collections.abc import Iterable

from wmbench.lazy import np

PLAUSIBLE_BIAS = (0.2, 10.0)
VOTE_MARGIN = 0.1


def estimate_bias(rounds: Iterable[np.ndarray]) -> float | None:
    """The mean odds of a clearly green word over a clearly red one. None if there is no sign."""
    low, high = PLAUSIBLE_BIAS
    found: list[float] = []
    for odds in rounds:
        votes = (np.sign(odds) * ((low < abs(odds)) & (abs(odds) < high))).sum(1)
        margin = VOTE_MARGIN * len(odds)
        found += odds[votes > margin][:, votes < -margin].ravel().tolist()
    return float(np.mean(found)) if found and np.mean(found) > 0 else None


def guess_green(odds: np.ndarray, bias: float) -> np.ndarray:
    """Odds near the bias count most: those far from it are more likely the model's own taste."""
    ratio = abs(odds) / bias
    weights = np.sign(odds) * np.where(ratio > 1, 1 / np.maximum(ratio, 1), ratio)
    return weights @ abs(weights.sum(1)) > 0
