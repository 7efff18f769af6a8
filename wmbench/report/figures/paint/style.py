"""The one style of all figures. Lengths are in points."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style

from wmbench.report.figures.chart import LOOKS, REFERENCE

PAGE_WIDTH, PAGE_HEIGHT = 496.0, 640.0
"""The text block of a two-column paper, less room for a caption."""
COLUMN_WIDTH = 236.0
MARGIN = 4.0
SIZE, SMALL = 7.5, 6.5
LINE = 9.5
INK, MUTED, FAINT = "#1c2430", "#5a6676", "#dde1e7"

# Okabe and Ito's colours, with a marker and dashes each for print in grey.
_LOOKS = [
    ("#0072b2", "o", "-"),
    ("#d55e00", "s", (0, (4, 1.5))),
    ("#009e73", "^", (0, (1, 1))),
    ("#000000", "D", (0, (5, 1.2, 1, 1.2))),
    ("#cc79a7", "v", (0, (2, 2))),
    ("#e69f00", "P", (0, (8, 2))),
    ("#56b4e9", "p", (0, (3, 1, 1, 1, 1, 1))),
]
_REFERENCE = ("#777777", ">", "-")

_SETTINGS: dict[Any, Any] = {
    "font.family": "DejaVu Sans",  # it ships with matplotlib, so every machine draws alike
    "font.size": SIZE,
    "text.color": INK,
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "wmbench",
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "grid.linewidth": 0.4,
    "lines.linewidth": 0.9,
    "lines.markersize": 3.6,
    "lines.markeredgewidth": 0.7,
    "lines.scale_dashes": False,
    **{
        f"{axis}tick.{name}": value
        for axis in "xy"
        for name, value in {
            "labelsize": SMALL,
            "color": MUTED,
            "labelcolor": INK,
            "major.size": 2,
            "major.width": 0.5,
            "major.pad": 1.5,
        }.items()
    },
}


def look(index: int) -> dict[str, Any]:
    own = _REFERENCE if index == REFERENCE else _LOOKS[index % LOOKS]
    return dict(zip(("color", "marker", "linestyle"), own, strict=True))


@contextmanager
def styled() -> Iterator[None]:
    """The caller's own settings neither reach the figures nor change."""
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+|Matplotlib currently does not support")
        yield
