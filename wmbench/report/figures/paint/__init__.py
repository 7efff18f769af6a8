"""From a chart to files, with matplotlib."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure

from wmbench.report.figures.chart import Chart
from wmbench.report.figures.paint import grid, passages
from wmbench.report.figures.paint.style import styled

# No dates, so that a figure's bytes depend on nothing but what it shows.
_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def paint(chart: Chart, suffixes: Sequence[str]) -> list[dict[str, bytes]]:
    """Each page, by format."""
    with styled():
        return [{suffix: _saved(page, suffix) for suffix in suffixes} for page in pages(chart)]


def pages(chart: Chart) -> list[Figure]:
    return [passages.page(chart)] if chart.passages else list(grid.pages(chart))


def _saved(figure: Figure, suffix: str) -> bytes:
    output = io.BytesIO()
    figure.savefig(output, format=suffix, metadata=_METADATA.get(suffix))
    return output.getvalue()
