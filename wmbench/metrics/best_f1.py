from __future__ import annotations

from collections.abc import Mapping

from wmbench.lazy import np
from wmbench.plugins.intervals import Numbers, wilson
from wmbench.plugins.metric import Cell, Metric
from wmbench.records import Estimate


class BestF1(Metric):
    """The best F1 over all thresholds: as counted, and as if the classes were balanced."""

    figures = ("best_f1", "best_f1_balanced")

    def summarise(self, cell: Cell) -> Mapping[str, Estimate]:
        negatives = cell.negative_scores("held_out")
        return {
            "best_f1": best_f1(cell.scores, negatives),
            "best_f1_balanced": best_f1(cell.scores, negatives, balanced=True),
        }


def best_f1(positives: Numbers, negatives: Numbers, balanced: bool = False) -> Estimate:
    """The interval is the best F1 with both rates at their worst and best Wilson limits."""
    from sklearn.metrics import roc_curve

    n, m = len(positives), len(negatives)
    if not (n and m):
        return Estimate(reason="it needs both samples and held-out negatives")
    labels, scores = np.arange(n + m) < n, np.concatenate([positives, negatives])
    fpr, tpr, _ = roc_curve(labels, scores, drop_intermediate=False)

    def best(true: np.ndarray, false: np.ndarray) -> float:
        odds = 1 if balanced else m / n
        # Accepting everything needs no estimate: both rates are then 1.
        return max(float(np.max(2 * true / (1 + true + odds * false))), 2 / (2 + odds))

    (tpr_low, tpr_high), (fpr_low, fpr_high) = wilson(tpr, n), wilson(fpr, m)
    return Estimate(
        value=best(tpr, fpr), low=best(tpr_low, fpr_high), high=best(tpr_high, fpr_low), n=n
    )
