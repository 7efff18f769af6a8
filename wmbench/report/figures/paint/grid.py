"""Panels in lines, under a legend, on as many pages as they need."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from matplotlib.figure import Figure

from wmbench.report.figures.chart import LOOKS, REFERENCE, Chart, Panel
from wmbench.report.figures.paint import marks
from wmbench.report.figures.paint.legend import Legend
from wmbench.report.figures.paint.scales import Scale, scale
from wmbench.report.figures.paint.sheet import Sheet, note_lines, text_width, wrapped
from wmbench.report.figures.paint.style import (
    COLUMN_WIDTH,
    LINE,
    MARGIN,
    MUTED,
    PAGE_HEIGHT,
    PAGE_WIDTH,
    SMALL,
)

WIDEST_LABEL = 170.0
WIDEST_PANEL = 190.0
BELOW = 17.0
"""Room for tick labels, and the gap to the next line of panels."""


def pages(chart: Chart) -> Iterator[Figure]:
    groups = [group for group in chart.groups if any(panel.points for panel in group)]
    looks = {series.look for group in groups for panel in group for series in panel.series}
    for batch in sorted({look // LOOKS for look in looks - {REFERENCE}}) or [0]:
        own = [[_only(batch, panel) for panel in group] for group in groups]
        yield from _Grid(own, chart.notes).pages()


def _only(batch: int, panel: Panel) -> Panel:
    kept = [s for s in panel.series if s.look == REFERENCE or s.look // LOOKS == batch]
    return panel._replace(series=kept)


class _Grid:
    def __init__(self, groups: list[list[Panel]], notes: Sequence[str]) -> None:
        self.panels = [panel for group in groups for panel in group]
        if all(len(group) == 1 for group in groups):
            groups = [self.panels]
        first = self.panels[0]
        self.rows = [wrapped(row, WIDEST_LABEL) for row in first.y.rows]
        if self.rows:
            label_lines = max(map(len, self.rows))
            self.row = max(LINE * label_lines + 2, marks.ROW_SHIFT * len(first.series) + 5)
            self.left = MARGIN + 4 + max(text_width(line) for row in self.rows for line in row)
            self.gap = self.right = 8 + max(map(_count_width, self.panels))
            titles = max(text_width(panel.title, weight="bold") for panel in self.panels)
            narrowest = min(90.0, max(44.0, titles)) if len(groups[0]) > len(groups) else 44.0
        else:
            self.gap, self.left, self.right = 36.0, MARGIN + 32, MARGIN + 6
            labelled = any(point.label for panel in self.panels for point in panel.points)
            narrowest = 120.0 if labelled else 84.0
        room = PAGE_WIDTH - self.left - self.right + self.gap
        most = max(map(len, groups))
        lines = math.ceil(most / max(1, room // (narrowest + self.gap)))
        columns = math.ceil(most / lines)
        self.panel_width = min(WIDEST_PANEL, room / columns - self.gap)
        self.panel_height = (
            self.row * len(self.rows) if self.rows else min(130.0, 0.85 * self.panel_width)
        )
        used = self.left + columns * (self.panel_width + self.gap) - self.gap + self.right
        self.width = max(COLUMN_WIDTH, used)
        self.bands = [g[i : i + columns] for g in groups for i in range(0, len(g), columns)]
        self.legend = Legend([s for panel in self.panels for s in panel.series], self.width)
        self.notes = note_lines([" ".join(self._keys()), *notes], self.width)

    def pages(self) -> Iterator[Figure]:
        around = 2 * MARGIN + self.legend.height + LINE * len(self.notes)
        pages: list[list[list[Panel]]] = [[]]
        for band in self.bands:
            if pages[-1] and around + sum(map(self._height, [*pages[-1], band])) > PAGE_HEIGHT:
                pages.append([])
            pages[-1].append(band)
        for bands in pages:
            sheet = Sheet(self.width, around + sum(map(self._height, bands)))
            self.legend.draw(sheet)
            top = MARGIN + self.legend.height
            for band in bands:
                self._draw(sheet, band, top)
                top += self._height(band)
            sheet.footnote(self.notes)
            yield sheet.figure

    def _keys(self) -> Iterator[str]:
        points = [point for panel in self.panels for point in panel.points]
        yield "Bars are 95% intervals."
        if any(None in (e.low, e.high) for point in points for e in (point.x, point.y)):
            yield "A dotted bar has no known end."
        if any(point.weak for point in points):
            yield "Hollow: most outputs fail the quality gate."
        if self.rows and any(map(_count_width, self.panels)):
            yield "Where n differs, it is beside each row."
        if any(panel.x.ticks and len(panel.series) > 1 for panel in self.panels):
            yield "Lines are shifted sideways to stay apart."

    def _title(self, panel: Panel) -> list[str]:
        return wrapped(panel.title, self.panel_width + self.gap - 4, weight="bold")

    def _x_labels(self, band: list[Panel]) -> Iterator[tuple[float, list[str]]]:
        """One under each run of panels that share it: its centre and its lines."""
        step = self.panel_width + self.gap
        for label, own in groupby(range(len(band)), lambda column: band[column].x.label):
            columns = list(own)
            centre = self.left + (columns[0] + columns[-1]) / 2 * step + self.panel_width / 2
            edges = 2 * (min(centre, self.width - centre) - MARGIN)
            yield centre, wrapped(label, min(edges, len(columns) * step - 4))

    def _above(self, band: list[Panel]) -> float:
        return LINE * (max(len(self._title(panel)) for panel in band) + 1) + 2

    def _height(self, band: list[Panel]) -> float:
        labels = max(len(lines) for _, lines in self._x_labels(band))
        return self._above(band) + self.panel_height + BELOW + LINE * labels

    def _draw(self, sheet: Sheet, band: list[Panel], top: float) -> None:
        y = top + self._above(band)
        for column, panel in enumerate(band):
            x = self.left + column * (self.panel_width + self.gap)
            title, sizes = self._title(panel), marks.counts(panel.points)
            sheet.write(x, y - LINE * (len(title) + 1) - 2, title, weight="bold")
            size = f"n = {marks.span(sizes)}" if sizes else "not defined"
            sheet.write(x, y - LINE - 2, [size], size=SMALL, color=MUTED)
            axes = sheet.axes(x, y, self.panel_width, self.panel_height)
            axes.set_label(panel.title)
            marks.draw(axes, panel, self._scale(panel, "x"), self._scale(panel, "y"))
            if panel.y.label and (column == 0 or band[column - 1].y != panel.y):
                middle = y + self.panel_height / 2 - LINE
                sheet.write(x - 27, middle, [panel.y.label], rotation=90, ha="center", va="center")
        for index, lines in enumerate(self.rows):
            middle = y + (index + 0.5) * self.row
            sheet.write(self.left - 4, middle - LINE * len(lines) / 2, lines, ha="right")
        for centre, lines in self._x_labels(band):
            sheet.write(centre, y + self.panel_height + 11, lines, ha="center")

    def _scale(self, panel: Panel, name: str) -> Scale:
        axis = getattr(panel, name)
        alike = [p for p in self.panels if getattr(p, name) == axis] if axis.shared else [panel]
        estimates = [getattr(point, name) for own in alike for point in own.points]
        return scale(axis, estimates, self.panel_width if name == "x" else self.panel_height * 1.5)


def _count_width(panel: Panel) -> float:
    """The room that its rows need for their own n."""
    if len(marks.counts(panel.points)) < 2:
        return 0.0
    rows = ([p for p in panel.points if p.y.value == row] for row in range(len(panel.y.rows)))
    return max(text_width(marks.span(n), SMALL - 1) for n in map(marks.counts, rows) if n)
