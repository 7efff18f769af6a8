"""report.html: one file that needs no server and no network."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from wmbench.records import Run, Sample
from wmbench.report import captions, comparisons, published, summary, tokens
from wmbench.report.columns import sections
from wmbench.report.figures.catalogue import Gallery, gallery_of

EXAMPLES = 3
"""Samples shown for each cell: the first ones, not chosen ones."""


def _drawn_afresh(run: Run) -> Gallery:
    gallery = gallery_of(run)
    gallery.draw("svg")
    return gallery


def html(runs: Sequence[Run], figures: Callable[[Run], Gallery] = _drawn_afresh) -> str:
    templates = Environment(
        loader=PackageLoader("wmbench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    views = [_view(run, figures(run)) for run in runs]
    return templates.get_template("report.html").render(
        runs=views, guide=summary.GUIDE, tokens=tokens, published=published.PUBLISHED
    )


def _view(run: Run, gallery: Gallery) -> dict[str, Any]:
    examples: dict[str, list[Sample]] = defaultdict(list)
    for sample in run.samples:
        if sample.sample < EXAMPLES and sample.attack != summary.CONTROL:
            examples[sample.cell].append(sample)
    return {
        "name": run.path.resolve().name,
        "caption": captions.caption(run),
        "warnings": [*summary.warnings(run), *gallery.problems],
        "marks": list(captions.marks(run)),
        "footnotes": list(summary.footnotes(run)),
        "sections": sections(summary.timed_cells(run)),
        "groups": summary.ranked(run),
        "side_tables": list(filter(None, [published.table(run), *comparisons.tables(run)])),
        "figures": [
            (name, chart, [b64encode(page).decode() for page in pages])
            for name, chart in gallery.charts.items()
            if (pages := gallery.pages(name))
        ],
        "examples": examples,
    }
