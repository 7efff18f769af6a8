"""The report formats by name, and those that every run's folder holds."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from wmbench.errors import unknown
from wmbench.records import Run
from wmbench.records.run import write_file
from wmbench.report import page, tables, terminal
from wmbench.report.figures.folder import write_figures

_ONE_BY_ONE = {"text": terminal.render, "md": tables.markdown, "latex": tables.latex}
_TOGETHER = {"csv": tables.comma_separated, "html": page.html}


def render(runs: Sequence[Run], format: str) -> str:
    name = format.lower()
    if name in _ONE_BY_ONE:
        return "\n".join(map(_ONE_BY_ONE[name], runs))
    if name in _TOGETHER:
        return _TOGETHER[name](runs)
    raise unknown("format", format, [*_ONE_BY_ONE, *_TOGETHER])


def write_reports(run: Run, cache: Path | None = None) -> None:
    write_file(run.path / "leaderboard.md", [render([run], "md")])
    write_file(run.path / "report.html", [page.html([run], partial(write_figures, cache=cache))])
