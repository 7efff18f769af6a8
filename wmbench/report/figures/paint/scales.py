"""An axis's limits and ticks."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.ticker import MaxNLocator

from wmbench.records import Estimate
from wmbench.report.figures.chart import Axis

TICK_ROOM = 24.0
PADDING = 0.075


class Scale(NamedTuple):
    limits: tuple[float, float]
    ticks: dict[float, str]
    log: bool = False


def scale(axis: Axis, estimates: Sequence[Estimate], length: float) -> Scale:
    if axis.rows:
        return Scale((len(axis.rows) - 0.5, -0.5), {})
    values = [e.value for e in estimates if e.value is not None]
    ends = [end for e in estimates for end in (e.low, e.high) if end is not None]
    # Fixed limits give way to a value outside them, which would otherwise vanish.
    extent = [*values, *(axis.limits or axis.ticks or ends)] or [0, 1]
    low, high = min(extent), max(extent)
    most = max(2, min(5, int(length / TICK_ROOM)))
    if axis.log and 0 < 10 * low < high:
        return _logarithmic(low, high, most)
    pad = (high - low or max(abs(low), 1)) * PADDING
    if axis.ticks:
        ticks = _spaced(axis.ticks, (high - low) * 0.65 * TICK_ROOM / length)
    elif most == 2 and (low, high) == axis.limits:
        ticks = [low, (low + high) / 2, high]
    else:
        ticks = _round_numbers(*((low, high) if high > low else (low - pad, high + pad)), most)
    factor = 100 if axis.per_cent else 1
    return Scale((low - pad, high + pad), {t: f"{round(t * factor, 12) + 0:g}" for t in ticks})


def _round_numbers(low: float, high: float, most: int) -> list[float]:
    """At least two, or the axis would have no scale."""
    slack = (high - low) * PADDING / 2
    for steps in range(most, most + 6):
        found = MaxNLocator(steps, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high)
        if len(ticks := [float(t) for t in found if low - slack <= t <= high + slack]) > 1:
            break
    return ticks


def _spaced(ticks: Sequence[float], gap: float) -> list[float]:
    kept: list[float] = []
    for tick in reversed(ticks):
        if not kept or kept[-1] - tick >= gap:
            kept.append(tick)
    return kept[::-1]


def _logarithmic(low: float, high: float, most: int) -> Scale:
    pad = (high / low) ** PADDING
    powers = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    for multiples in ((1, 3), (1,)):
        ticks = [
            t for p in powers for m in multiples if low / pad <= (t := m * 10.0**p) <= high * pad
        ]
        if len(ticks) <= most + 1:
            break
    ticks = ticks[:: math.ceil(len(ticks) / (most + 1))]
    return Scale((low / pad, high * pad), {tick: f"{tick:g}" for tick in ticks}, log=True)
