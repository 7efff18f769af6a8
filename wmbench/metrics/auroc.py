from __future__ import annotations

from collections.abc import Mapping

from wmbench.lazy import np
from wmbench.plugins.intervals import Z95, Numbers
from wmbench.plugins.metric import Cell, Metric
from wmbench.records import Estimate


class AUROC(Metric):
    """The chance that an attacked text outscores a held-out negative."""

    def summarise(self, cell: Cell) -> Mapping[str, Estimate]:
        return {"auroc": auroc(cell.scores, cell.negative_scores("held_out"))}


def auroc(positives: Numbers, negatives: Numbers) -> Estimate:
    """With a score interval (Newcombe 2006), which keeps its width when the classes separate."""
    from sklearn.metrics import roc_auc_score

    n, m = len(positives), len(negatives)
    if not (n and m):
        return Estimate(reason="it needs both samples and held-out negatives")
    area = float(roc_auc_score(np.arange(n + m) < n, np.concatenate([positives, negatives])))
    truth = np.linspace(0, 1, 10_001)
    shape = (1 - truth) / (2 - truth) + truth / (1 + truth)
    variance = truth * (1 - truth) * (1 + ((n + m) / 2 - 1) * shape) / (n * m)
    plausible = [area, *truth[(area - truth) ** 2 <= Z95**2 * variance]]
    return Estimate(value=area, low=min(plausible), high=max(plausible), n=n)
