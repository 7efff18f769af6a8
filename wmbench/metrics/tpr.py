from __future__ import annotations

from collections.abc import Mapping

from wmbench.lazy import np
from wmbench.metrics.thresholds import calibrated_rate, percent, threshold_at
from wmbench.plugins.intervals import proportion
from wmbench.plugins.metric import Cell, Metric, Undefined
from wmbench.records import Estimate

RATES = (0.01, 0.05, 0.10)


class TPR(Metric):
    """Detection at 1, 5 and 10% FPR, with the FPR measured on held-out negatives."""

    figures = tuple(f"{name}@{percent(rate)}" for name in ("tpr", "fpr") for rate in RATES)

    def summarise(self, cell: Cell) -> Mapping[str, Estimate]:
        found = _rates(cell, cell.scores, every_provider=False)
        if len(cell.spec.detectors) > 1:
            best = [max(s.details.get("provider_scores", [-np.inf])) for s in cell.samples]
            found |= _rates(cell, np.maximum(cell.scores, best), every_provider=True)
        return found


def _rates(cell: Cell, scores: np.ndarray, every_provider: bool) -> dict[str, Estimate]:
    calibration = cell.negative_scores("calibration", every_provider)
    held_out = cell.negative_scores("held_out", every_provider)
    found = {}
    for rate in RATES:
        tpr, fpr = (f"{name}{'_any' * every_provider}@{percent(rate)}" for name in ("tpr", "fpr"))
        try:
            found[tpr] = calibrated_rate(lambda t: scores > t, calibration, rate)
            # This one is a measurement of the very threshold that was fitted.
            found[fpr] = proportion(held_out > threshold_at(calibration, rate))
        except Undefined as reason:
            found |= {name: Estimate(reason=str(reason)) for name in (tpr, fpr)}
    return found
