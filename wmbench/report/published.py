"""A paper's table beside the measured one, in the paper's order: neither is ranked by the other."""

from collections.abc import Iterator

from wmbench.records import CellResult, Run
from wmbench.records.schema import CONTROL, Published
from wmbench.report import captions
from wmbench.report.columns import BY_FIGURE, MISSING, Column, Table
from wmbench.report.summary import cells_by_watermark

PUBLISHED, MEASURED = "Published", "Measured"


def paper_of(run: Run) -> Published | None:
    given = run.manifest.task.get("published")
    return Published.model_validate(given) if given else None


def table(run: Run) -> Table | None:
    if (paper := paper_of(run)) is None:
        return None
    manifest, cells = run.manifest, cells_by_watermark(run)
    known = BY_FIGURE.get(paper.figure)
    name = known.heading.rstrip("%, ") if known else paper.figure
    column = Column(paper.figure, name, "%")
    # A swept watermark gets columns of its own, since it is not known which the paper ran.
    watermarks = {
        label: None
        for row in paper.rows
        for scheme in row.values
        for label in (scheme, *(own for own in cells if manifest.watermarks[own].name == scheme))
    }

    groups: dict[str, list[list[str]]] = {row.attack: [] for row in paper.rows}
    for attack, access in {cell.attack: cell.access for cell in manifest.cells}.items():
        stem = attack if attack in groups else attack.partition("(")[0]  # without swept values
        if stem in groups or (attack != CONTROL and access == "text"):
            model = captions.rewriter(manifest, manifest.attacks[attack])
            label = attack + "*" * (access == "providers")
            label += f", {model}" if model and model not in attack else ""
            own = [
                _measured(column, cells[w][attack]) if w in cells else MISSING for w in watermarks
            ]
            groups.setdefault(stem, []).append([MEASURED, label, *own])
    for row in paper.rows:
        values = [str(row.values.get(watermark, MISSING)) for watermark in watermarks]
        groups[row.attack].append([PUBLISHED, row.label, *values])

    return Table(
        f"Published beside measured: {name} %",
        f"{PUBLISHED} rows are from {paper.source} ({paper.setting}), and were not measured here. "
        f"{MEASURED} rows are this run's, with 95% intervals; with other models or settings, they "
        f"are no replication. {captions.caption(run)}",
        ["Origin", "Attack and rewriter", *watermarks],
        list(groups.values()),
        list(_notes(run, paper, [label for label in watermarks if label in cells])),
    )


def _measured(column: Column, cell: CellResult) -> str:
    if (found := column.estimate(cell)).value is None:
        return MISSING
    weak = "!" * ("weak_attack" in cell.notes)
    return f"{column.value(cell)}{weak} {column.interval(cell)} n={found.n}"


def _notes(run: Run, paper: Published, watermarks: list[str]) -> Iterator[str]:
    yield from captions.marks(run)
    schemes = run.manifest.watermarks
    once = [w for w in watermarks if schemes[w].parameters.get("count_repeats") is False]
    if once and paper.figure == "asr":
        yield (
            f"count_repeats is off for {', '.join(once)}, so a repeated token counts once. Raw ASR "
            "does not compare with that of a paper that counts every one."
        )
