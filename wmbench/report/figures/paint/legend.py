"""A legend whose height is known before it is drawn, and which shows every label as it is."""

from collections.abc import Sequence

from matplotlib.lines import Line2D

from wmbench.report.figures.chart import Series
from wmbench.report.figures.paint.sheet import Sheet, text_width, wrapped
from wmbench.report.figures.paint.style import LINE, MARGIN, look

HANDLE = 22.0
SPACE = 10.0


class Legend:
    def __init__(self, series: Sequence[Series], width: float) -> None:
        self.entries: list[tuple[float, float, Series, list[str]]] = []
        drawn = {s.label: s for s in series if s.label and any(p.defined for p in s.points)}
        x, y, bottom = MARGIN, MARGIN, MARGIN
        for own in sorted(drawn.values(), key=lambda own: own.look):
            lines = wrapped(own.label, width - 2 * MARGIN - HANDLE - 3)
            needed = HANDLE + 3 + max(map(text_width, lines))
            if x > MARGIN and x + needed > width - MARGIN:
                x, y = MARGIN, bottom
            self.entries.append((x, y, own, lines))
            x, bottom = x + needed + SPACE, max(bottom, y + LINE * len(lines))
        self.height = bottom - MARGIN + 5 * bool(drawn)

    def draw(self, sheet: Sheet) -> None:
        for x, y, series, lines in self.entries:
            style = look(series.look)
            if not series.joined:
                style["linestyle"] = "-"
            xs, ys = [x, x + HANDLE / 2, x + HANDLE], [y + LINE / 2] * 3
            handle = Line2D(xs, ys, markevery=[1], transform=sheet.transform, **style)
            sheet.figure.add_artist(handle)
            sheet.write(x + HANDLE + 3, y, lines)
