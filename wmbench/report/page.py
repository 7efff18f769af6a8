"""report.html: one file that needs no server and no network."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from wmbench.records import Run, Sample
from wmbench.report import summary
from wmbench.report.columns import sections

EXAMPLES = 3
"""Samples shown for each cell: the first ones, not chosen ones."""


def html(runs: Sequence[Run]) -> str:
    templates = Environment(
        loader=PackageLoader("wmbench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("report.html").render(runs=map(_view, runs), guide=summary.GUIDE)


def _view(run: Run) -> dict[str, Any]:
    examples: dict[str, list[Sample]] = defaultdict(list)
    for sample in run.samples:
        if sample.sample < EXAMPLES and sample.attack != summary.CONTROL:
            examples[sample.cell].append(sample)
    return {
        "name": run.path.resolve().name,
        "caption": summary.caption(run.manifest),
        "warnings": list(summary.warnings(run)),
        "footnotes": list(summary.footnotes(run)),
        "sections": sections(run.cells),
        "groups": summary.ranked(run),
        "examples": examples,
    }
