"""Thresholds that hold a false-positive rate."""

from __future__ import annotations

import math

from wmbench.lazy import np
from wmbench.plugins.intervals import Numbers
from wmbench.plugins.metric import Undefined


def threshold_at(negatives: Numbers, fpr: float) -> float:
    """A new negative lies strictly above this with probability at most `fpr`, despite ties."""
    rank = math.floor(fpr * (len(negatives) + 1) + 1e-9)
    if rank == 0:
        needed = math.ceil(1 / fpr - 1e-9) - 1
        raise Undefined(
            f"{percent(fpr)} FPR needs {needed} calibration negatives, not {len(negatives)}"
        )
    return float(np.sort(negatives)[-min(rank, len(negatives))])


def percent(rate: float) -> str:
    return f"{rate * 100:g}%"
