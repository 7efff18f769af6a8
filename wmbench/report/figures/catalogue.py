"""The figures of a run, drawn. One that fails costs only itself."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from wmbench.errors import describe
from wmbench.records import Run
from wmbench.report import captions
from wmbench.report.figures import (
    best_f1,
    bounds,
    cutoff,
    example,
    length,
    providers,
    quality,
    selection,
    tpr,
    trade_off,
)
from wmbench.report.figures.chart import Chart
from wmbench.report.figures.sweeps import mixtures

FIGURES: dict[str, Callable[[Run], Chart]] = {
    "best_f1": best_f1.chart,
    "tpr": tpr.chart,
    "length": length.chart,
    "quality": quality.chart,
    "cutoff": cutoff.chart,
    "bounds": bounds.chart,
    "selection": selection.chart,
    "trade_off": trade_off.chart,
    "providers": providers.chart,
    "providers_length": providers.length,
    "mixture_gap": providers.gap,
    "example": example.chart,
}


def file_name(name: str, page: int, suffix: str) -> str:
    return f"{name}{f'-{page + 1}' if page else ''}.{suffix}"


@dataclass
class Gallery:
    charts: dict[str, Chart] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def draw(self, *suffixes: str) -> None:
        for name, chart in self.charts.items():
            with self.guarded(f"The figure {name} could not be drawn"):
                from wmbench.report.figures.paint import paint

                for page, formats in enumerate(paint(chart, suffixes)):
                    self.files |= {file_name(name, page, s): data for s, data in formats.items()}

    def pages(self, name: str) -> list[bytes]:
        """As SVG."""
        names = (file_name(name, page, "svg") for page in range(len(self.files)))
        return [self.files[own] for own in names if own in self.files]

    @contextmanager
    def guarded(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.problems.append(f"{what}: {describe(error)[:300]}")
            logging.getLogger("wmbench").warning("%s", self.problems[-1])


def gallery_of(run: Run) -> Gallery:
    """The charts that apply to the run, not yet drawn."""
    gallery = Gallery()
    for name, figure in FIGURES.items():
        with gallery.guarded(f"The figure {name} could not be drawn"):
            if not (chart := figure(run)).empty:
                gallery.charts[name] = replace(chart, notes=[*chart.notes, *_marks(run, chart)])
    return gallery


def _marks(run: Run, chart: Chart) -> Iterator[str]:
    shown = chart.description
    mixed = [f"{c.attack}*" for c in run.manifest.cells if c.access == "providers"]
    if any(label in shown for label in [*mixed, *mixtures(run)]):
        yield captions.PROVIDERS
    for label, note in captions.stand_ins(run.manifest).items():
        if label in shown:
            yield note
