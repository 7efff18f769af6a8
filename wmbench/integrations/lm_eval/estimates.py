"""Intervals for lm-eval's figures, which come with a standard error at most."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from wmbench.integrations.lm_eval.records import Figure
from wmbench.lazy import np
from wmbench.plugins.intervals import UNBOUNDED, Z95, mean, proportion
from wmbench.records import Estimate

RESAMPLES = 200
Values = Mapping[Hashable, Any]
"""By document."""
Baselines = Mapping[str, Sequence[str]]
"""By row: the rows that it is compared with."""


def means(values: Mapping[str, Values], baselines: Baselines, shares: bool) -> dict[str, Figure]:
    """For each row. With `shares`, values that all lie in [0, 1] are taken to be bound by it."""
    seen = {float(value) for own in values.values() for value in own.values()}
    bounded = shares and all(0 <= value <= 1 for value in seen)
    figures = {}
    for row, own in values.items():
        numbers = list(map(float, own.values()))
        if bounded and set(numbers) <= {0, 1}:
            level = proportion(numbers)
        else:
            level = _unless_collapsed(mean(numbers, (0, 1) if bounded else UNBOUNDED))
        others = [other for other in baselines.get(row, ()) if other in values]
        differences = {other: _paired(own, values[other], bounded) for other in others}
        figures[row] = Figure(**level.model_dump(), differences=differences)
    return figures


def _paired(own: Values, other: Values, bounded: bool) -> Estimate:
    steps = [float(own[doc]) - float(other[doc]) for doc in own if doc in other]
    if not (bounded and steps):
        return _unless_collapsed(mean(steps))
    # Bonett and Price's interval: one more gain and one more loss keep its width where few differ.
    value, padded = float(np.mean(steps)), np.array([*steps, 1, -1])
    centre, radius = padded.mean(), Z95 * padded.std() / math.sqrt(len(padded))
    low, high = max(-1, min(value, centre - radius)), min(1, max(value, centre + radius))
    return Estimate(value=value, low=low, high=high, n=len(steps))


def resampled(
    parts: Mapping[str, Sequence[Sequence[Any]]],
    aggregate: Callable[[Sequence[Sequence[Any]]], float],
) -> dict[str, Figure]:
    """For a figure that is no mean, such as BLEU. `parts` holds each row's values, task by task."""
    figures = {}
    for row, own in parts.items():
        random = np.random.default_rng(0)
        n = sum(map(len, own))
        if not math.isfinite(value := aggregate(own)):
            figures[row] = Figure(n=n, reason=f"the metric is {value}")
            continue
        drawn = (
            [[part[i] for i in random.integers(len(part), size=len(part))] for part in own]
            for _ in range(RESAMPLES)
        )
        try:
            ends = np.quantile([aggregate(draw) for draw in drawn], [0.025, 0.975]).tolist()
        except Exception:  # a task's own aggregation may refuse a document twice
            ends = [math.nan]
        if all(map(math.isfinite, ends)):
            found = Estimate(value=value, low=min(value, ends[0]), high=max(value, ends[1]), n=n)
        else:
            found = Estimate(value=value, n=n)
        figures[row] = Figure(**_unless_collapsed(found).model_dump())
    return figures


def _unless_collapsed(found: Estimate) -> Estimate:
    """Values that happen to be all equal do not make the figure certain."""
    if found.low is None or found.high is None or math.isclose(found.low, found.high):
        return found.model_copy(update={"low": None, "high": None})
    return found
