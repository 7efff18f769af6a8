"""What is drawn inside one panel."""

import math
from collections.abc import Iterator
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation, Transform

from wmbench.records import Estimate
from wmbench.report.figures.chart import Panel, Point, Series
from wmbench.report.figures.paint.scales import Scale
from wmbench.report.figures.paint.style import FAINT, MUTED, SMALL, look

ROW_SHIFT = 4.2
LINE_SHIFT = 1.8
WIDEST_SHIFT = 0.04
"""Of a panel's width, from its first line to its last."""


def draw(axes: Axes, panel: Panel, x: Scale, y: Scale) -> None:
    for axis, set_scale, own in (
        (axes.xaxis, axes.set_xscale, x),
        (axes.yaxis, axes.set_yscale, y),
    ):
        if own.log:
            set_scale("log")
            axes.minorticks_off()
        axis.set_ticks(list(own.ticks), list(own.ticks.values()))
    axes.set(xlim=x.limits, ylim=y.limits)
    axes.grid(axis="x" if panel.y.rows else "y")
    width = axes.bbox.width * 72 / axes.figure.dpi
    apart = min(LINE_SHIFT, WIDEST_SHIFT * width / max(1, len(panel.series) - 1))
    for index, series in enumerate(panel.series):
        place = index - (len(panel.series) - 1) / 2
        across = place * apart * bool(panel.x.ticks)
        up = -place * ROW_SHIFT * bool(panel.y.rows)
        shift = ScaledTranslation(across / 72, up / 72, axes.figure.dpi_scale_trans)
        _series(axes, series, axes.transData + shift, x, y, above=index % 2 == 0)
    if panel.y.rows:
        _rows(axes, panel)


def counts(points: list[Point]) -> list[int]:
    return sorted({estimate.n for point in points for estimate in (point.x, point.y) if estimate.n})


def span(sizes: list[int]) -> str:
    return "\N{EN DASH}".join(dict.fromkeys(map(str, (sizes[0], sizes[-1]))))


def _series(
    axes: Axes, series: Series, transform: Transform, x: Scale, y: Scale, above: bool
) -> None:
    style = look(series.look)

    def line(points: list[tuple[float, float]], role: str, **own: Any) -> None:
        if points:
            xs, ys = zip(*points, strict=True)
            axes.add_line(Line2D(xs, ys, transform=transform, label=role, **(style | own)))

    if values := series.distribution:
        steps = [(value, rank / len(values)) for rank, value in enumerate(values, start=1)]
        line([(values[0], 0), *steps], "distribution", marker="", drawstyle="steps-post")
    elif series.joined:  # an undefined point leaves a gap
        line([_place(point) for point in series.points], "line", marker="")
    defined = [point for point in series.points if point.defined]
    for weak in (False, True):
        places = [_place(point) for point in defined if point.weak == weak]
        fill = "white" if weak else style["color"]
        line(places, "points", linestyle="", markerfacecolor=fill, zorder=3)
    if bars := [bar for point in defined for bar in _bars(point, x, y)]:
        intervals = LineCollection(
            [ends for ends, _ in bars],
            linestyles=["-" if known else (0, (1, 1.5)) for _, known in bars],
            colors=style["color"],
            linewidths=0.6 if series.joined else 0.8,
            alpha=0.45 if series.joined else 1,
            transform=transform,
            zorder=1.8,
        )
        axes.add_collection(intervals, autolim=False)
    for point in defined:
        if point.label:
            axes.annotate(
                point.label,
                _place(point),
                (2.5, 2.5 if above else -7),
                textcoords="offset points",
                size=SMALL - 1,
            )


def _place(point: Point) -> tuple[float, float]:
    if point.x.value is None or point.y.value is None:
        return math.nan, math.nan
    return point.x.value, point.y.value


def _bars(point: Point, x: Scale, y: Scale) -> Iterator[tuple[list[tuple[float, float]], bool]]:
    """From the point to each end of its intervals, and whether that end is known."""

    def ends(estimate: Estimate, own: Scale) -> Iterator[tuple[float, bool]]:
        for end, edge in zip((estimate.low, estimate.high), own.limits, strict=True):
            if end != estimate.value:
                yield (edge if end is None else end), end is not None

    at = _place(point)
    yield from (([at, (end, at[1])], known) for end, known in ends(point.x, x))
    yield from (([at, (at[0], end)], known) for end, known in ends(point.y, y))


def _rows(axes: Axes, panel: Panel) -> None:
    axes.spines["left"].set_visible(False)
    style: dict[str, Any] = {"size": SMALL - 1, "color": MUTED, "va": "center_baseline"}
    style["transform"] = axes.get_yaxis_transform()
    for row in range(len(panel.y.rows)):
        if row % 2 == 0:
            axes.axhspan(row - 0.5, row + 0.5, color=FAINT, alpha=0.35, linewidth=0, zorder=0)
        own = [point for point in panel.points if point.y.value == row]
        if not own:
            axes.text(0.5, row, "n/a", ha="center", **style)
        elif len(counts(panel.points)) > 1 and counts(own):
            axes.text(1.02, row, span(counts(own)), **style)
