"""What a figure shows, as plain data: it can be checked and compared without being drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wmbench.records import Estimate
from wmbench.report.tokens import Token

REFERENCE = -1
"""The look of a series that others are compared with."""
LOOKS = 7
"""How many other series one page can tell apart."""


class Axis(NamedTuple):
    label: str = ""
    limits: tuple[float, float] | None = None
    """Left out, they fit the data."""
    per_cent: bool = False
    ticks: tuple[float, ...] = ()
    """The only values that occur. Series are then shifted apart, so that none hides another."""
    rows: tuple[str, ...] = ()
    """Names for 0, 1, 2 and so on, from the top."""
    shared: bool = True
    """Whether all panels with this axis have one scale."""
    log: bool = False
    """Whether it is logarithmic where the values span a decade."""


def rate(label: str) -> Axis:
    return Axis(f"{label}, %", (0, 1), per_cent=True)


def exactly(value: float) -> Estimate:
    return Estimate(value=value, low=value, high=value)


class Point(NamedTuple):
    x: Estimate
    y: Estimate
    weak: bool = False
    """Most of its cell's outputs fail the quality gate."""
    label: str = ""

    @property
    def defined(self) -> bool:
        return self.x.value is not None and self.y.value is not None


class Series(NamedTuple):
    label: str
    look: int
    points: Sequence[Point]
    joined: bool = False
    distribution: Sequence[float] = ()
    """Values whose cumulative share is drawn as steps."""


class Panel(NamedTuple):
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]

    @property
    def points(self) -> list[Point]:
        return [point for series in self.series for point in series.points if point.defined]


class Passage(NamedTuple):
    heading: str
    tokens: Sequence[Token]


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    groups: Sequence[Sequence[Panel]] = ()
    """Each begins a new line of panels."""
    passages: Sequence[Passage] = ()
    notes: Sequence[str] = ()
    """Printed in the figure, which may travel without its caption."""

    @property
    def empty(self) -> bool:
        return not self.passages and not any(p.points for group in self.groups for p in group)

    @property
    def description(self) -> str:
        """For those who cannot see it."""
        if self.passages:
            return f"{self.title}. " + " ".join(f"{p.heading}." for p in self.passages)
        panels = [panel for group in self.groups for panel in group if panel.points]
        parts = {
            "Shown": [
                " against ".join(filter(None, (panel.y.label, panel.x.label))) for panel in panels
            ],
            "Panels": [panel.title for panel in panels],
            "Rows": [row for panel in panels for row in panel.y.rows],
            "Series": [series.label for panel in panels for series in panel.series],
        }
        listed = {name: "; ".join(filter(None, dict.fromkeys(own))) for name, own in parts.items()}
        return " ".join([f"{self.title}.", *(f"{k}: {v}." for k, v in listed.items() if v)])
