"""From a run's cells to panels: one for each watermark, with attacks as rows or as lines."""

from collections.abc import Callable, Mapping, Sequence

from wmbench.records import CellResult, Estimate, Run
from wmbench.records.schema import CONTROL
from wmbench.report.figures.chart import LOOKS, REFERENCE, Axis, Panel, Point, Series, exactly
from wmbench.report.summary import cells_by_watermark

Cells = Mapping[str, CellResult]
"""One watermark's, by the attack's label."""
SCORE = Axis("Mean detector score", shared=False)  # each scheme has its own scale


def estimate(cell: CellResult, figure: str) -> Estimate:
    return cell.metrics.get(figure, Estimate())


def point(cell: CellResult, x: str | float, y: str | float, label: str = "") -> Point:
    """Each coordinate is a number, or the name of one of the cell's figures."""
    across, up = (estimate(cell, c) if isinstance(c, str) else exactly(c) for c in (x, y))
    return Point(across, up, "weak_attack" in cell.notes, label)


def attacks(run: Run, control: bool = True) -> dict[str, str]:
    """Each label as it is shown. The control is first, and the other threat model last."""
    providers = {spec.attack: spec.access == "providers" for spec in run.manifest.cells}
    labels = sorted(providers, key=lambda label: (label != CONTROL, providers[label]))
    return {a: a + "*" * providers[a] for a in labels if control or a != CONTROL}


def by_watermark(
    run: Run, x: Axis, y: Axis, series: Callable[[Cells], list[Series]]
) -> list[Panel]:
    def title(watermark: str, cells: Cells) -> str:
        return watermark + " (no mark found)" * any("unmarked" in c.notes for c in cells.values())

    return [Panel(title(w, own), x, y, series(own)) for w, own in cells_by_watermark(run).items()]


def attack_rows(run: Run, x: Axis, figures: Mapping[str, str], control: bool = True) -> list[Panel]:
    """A row for each attack. `figures` holds each series' label by its figure."""
    if not attacks(run, control=False):
        return []
    shown = attacks(run, control)

    def series(cells: Cells) -> list[Series]:
        return [
            Series(label, look, [point(cells[a], figure, row) for row, a in enumerate(shown)])
            for look, (figure, label) in enumerate(figures.items())
        ]

    return by_watermark(run, x, Axis(rows=tuple(shown.values())), series)


def attack_lines(
    run: Run,
    x: Axis,
    y: Axis,
    points: Callable[[CellResult], Sequence[Point]],
    control: bool = True,
    distribution: Callable[[CellResult], Sequence[float]] = lambda cell: (),
) -> list[Panel]:
    """A line for each attack that has a point under some watermark."""
    groups = cells_by_watermark(run).values()
    shown = {
        attack: label
        for attack, label in attacks(run, control).items()
        if any(p.defined for cells in groups for p in points(cells[attack]))
    }
    # An attack keeps its look from figure to figure, as long as there are looks for all.
    order = list(attacks(run, control=False))
    order = order if len(order) <= LOOKS else [attack for attack in order if attack in shown]
    looks = {CONTROL: REFERENCE} | {attack: look for look, attack in enumerate(order)}

    def series(cells: Cells) -> list[Series]:
        return [
            Series(label, looks[a], points(cells[a]), True, distribution(cells[a]))
            for a, label in shown.items()
        ]

    return by_watermark(run, x, y, series)
