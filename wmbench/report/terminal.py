"""The table at the end of a run, for 80 columns. The files hold every interval."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple
from unicodedata import east_asian_width

from wmbench.records import CellResult, Run
from wmbench.report import captions, published, summary
from wmbench.report.columns import BY_FIGURE, Column, Table, plugin_columns, present

WIDTH = 80
GATED = BY_FIGURE["asr_gated"]
NAME_WIDTH = 10
COMPACT = [
    Column("asr", "raw\nASR%", "%"),
    Column("tpr@1%", "TPR%\n@1%", "%"),
    Column("auroc", "\nAUROC"),
    Column("scored_tokens", "tokens\nscored", ".0f"),
    Column("similarity", "\nsim."),
    Column("nli", "\nNLI"),
    Column("judge", "\njudge", ".1f"),
    Column("perplexity", "\nPPL", ".0f"),
    Column("bound_p90", "bound\np90"),
    Column("tokens_to_detect", "tokens to\ndetect", ".0f"),
    Column("writing", "\nwriting", ".1f"),
    Column("mixture_gap", "\ngap", ".3f"),
]
COST = [Column("calls", "model\ncalls", ".0f"), Column("seconds", "\nseconds", ".3g")]
PROBE = [
    Column("water_probe_sim", "Water-Probe similarity: a test of the service, not of a text"),
    Column("water_probe_sim_unmarked", "Water-Probe similarity without the watermarks"),
]


def render(run: Run) -> str:
    figures = ["asr_gated", "asr", "tpr@1%", "tokens_to_detect"]
    notes = [f"No {', '.join(names)}: {why}." for why, names in summary.gaps(run, figures).items()]
    if any(_count(cell) != str(cell.n) for cell in run.cells):
        notes.append("Where n is a/b, gated ASR is of the a texts detected before the attack.")
    paper = published.table(run)
    paragraphs = [
        [summary.GUIDE],
        list(dict.fromkeys([*summary.footnotes(run), *(paper.notes if paper else ()), *notes])),
        [f"Warning: {warning}" for warning in summary.warnings(run)],
    ]
    blocks = [
        wrap(captions.caption(run)),
        *_leaderboard(run),
        *(_other_metric(run, c) for c in [*present(PROBE, run.cells), *plugin_columns(run.cells)]),
        *(_side_table(paper) if paper else ()),
        *("\n".join(wrap(line, "  " * (len(lines) > 1)) for line in lines) for lines in paragraphs),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def wrap(text: str, indent: str = "") -> str:
    # A wide character gets a filler for its second column, which a line break may cut off.
    line = summary.printable(text)
    filled = "".join(c + "\0" * (east_asian_width(c) in "WF") for c in line)
    width = WIDTH - (filled != line)
    wrapped = textwrap.fill(filled, width, subsequent_indent=indent, break_on_hyphens=False)
    return wrapped.replace("\0", "")


class _Field(NamedTuple):
    heading: list[str]
    write: Callable[[CellResult], str]
    width: int


def _leaderboard(run: Run) -> list[str]:
    """One table; figures too wide for it go on in another."""
    writers = [(["gated ASR%", "[95% CI]"], _gated)] * len(present([GATED], run.cells))
    writers.append((["", "n"], _count))
    cells = summary.timed_cells(run)
    columns = present(COMPACT, cells) + COST * bool(present(COST[1:], cells))
    fields = [
        _Field(heading, write, max(map(len, [*heading, *map(write, cells)])))
        for heading, write in [
            *writers,
            *((c.heading.split("\n"), c.value) for c in columns),
        ]
    ]
    groups = summary.ranked(run)
    names = [f" {row.attack}" for rows in groups.values() for row in rows]
    name_width = max(map(len, ["attack", *filter(_fits_column, names)]))
    tables: list[list[_Field]] = [[]]
    for field in fields:
        if name_width + sum(1 + f.width for f in [*tables[-1], field]) > WIDTH:
            tables.append([])
        tables[-1].append(field)
    return [_table(groups, name_width, own, own is tables[0]) for own in tables]


def _table(
    groups: dict[str, list[summary.Row]], name_width: int, fields: Sequence[_Field], first: bool
) -> str:
    roomy = name_width + sum(2 + field.width for field in fields) <= WIDTH
    widths = [field.width + 1 + roomy for field in fields]

    def aligned(name: str, cells: Sequence[str]) -> str:
        return (name.ljust(name_width) + "".join(map(str.rjust, cells, widths))).rstrip()

    lines = [aligned(n, [f.heading[i] for f in fields]) for i, n in enumerate(("", "attack"))]
    lines.append("-" * (name_width + sum(widths)))
    for watermark, rows in groups.items():
        lines.append(wrap(watermark + (_clean_rates(rows[0].result) if first else ""), "    "))
        for row in rows:
            cell, name = row.result, f" {row.attack}"
            if cell.reason:
                lines.append(wrap(f"{name}: does not apply; {cell.reason}", "    "))
                continue
            if not _fits_column(name):  # on a line of its own, to keep the columns
                lines.append(wrap(name, "    "))
                name = ""
            lines.append(aligned(name, [field.write(cell) for field in fields]))
    return "\n".join(lines)


def _fits_column(name: str) -> bool:
    return len(name) <= NAME_WIDTH and name.isascii() and name.isprintable()


def _gated(cell: CellResult) -> str:
    return f"{GATED.value(cell)} {GATED.interval(cell).replace(' ', ''):<8}"


def _count(cell: CellResult) -> str:
    """Gated ASR may have a smaller denominator than the figures beside it."""
    gated = GATED.estimate(cell)
    return str(cell.n) if gated.value is None or gated.n == cell.n else f"{gated.n}/{cell.n}"


def _clean_rates(control: CellResult) -> str:
    parts = []
    for figure, name in (("clean_tpr", "clean TPR"), ("fpr@1%", "measured FPR")):
        column = BY_FIGURE[figure]
        if (found := column.estimate(control)).value is not None:
            parts.append(
                f"{name} {column.value(control)}% ({round(found.value * found.n)}/{found.n})"
            )
    return f": {', '.join(parts)}" if parts else ""


def _side_table(table: Table) -> Iterator[str]:
    """Names take a line of their own, and a value's interval and n go under it."""
    yield wrap(f"{table.title}. {table.caption}")
    values = [
        [[own.replace(", ", ",").split() for own in row[2:]] for row in g] for g in table.groups
    ]
    words = [word for group in values for row in group for own in row for word in own]
    headings = [summary.one_line(heading) for heading in table.headings[2:]]
    width = 1 + max(map(len, [*words, *filter(_fits_column, headings)]), default=0)
    step = (WIDTH - 4) // width
    for start in range(0, len(headings), step):
        own = dict(enumerate(headings[start : start + step], start=start + 1))
        long = {place: heading for place, heading in own.items() if not _fits_column(heading)}
        lines = [wrap(f"({place}) {heading}", "    ") for place, heading in long.items()]
        shown = [f"({place})" if place in long else heading for place, heading in own.items()]
        lines.append("    " + "".join(heading.rjust(width) for heading in shown))
        for group, cells in zip(table.groups, values, strict=True):
            lines.append("-" * (4 + width * len(own)))
            for row, parts in zip(group, cells, strict=True):
                lines.append(wrap(f"{row[0]}: {row[1]}", "    "))
                for line in zip_longest(*parts[start : start + step], fillvalue=""):
                    lines.append(("    " + "".join(part.rjust(width) for part in line)).rstrip())
        yield "\n".join(lines)


def _other_metric(run: Run, column: Column) -> str:
    cells = [cell for cell in run.cells if not cell.reason]
    width = max((len(column.full(cell)) for cell in cells), default=0)
    lines = [wrap(column.heading)]
    for cell in cells:
        figure, name = f" {column.full(cell):<{width}}  ", summary.one_line(cell.cell)
        fits = name.isascii() and len(figure + name) <= WIDTH
        lines.append(figure + name if fits else f"{wrap(f' {name}', '    ')}\n{figure.rstrip()}")
    return "\n".join(lines)
