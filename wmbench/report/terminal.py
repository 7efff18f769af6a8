"""The table at the end of a run, for 80 columns. The files hold every interval."""

import re
import textwrap

from tabulate import tabulate

from wmbench.records import CellResult, Run
from wmbench.report import summary
from wmbench.report.columns import BY_FIGURE, Column, plugin_columns, present

WIDTH = 80
GATED = BY_FIGURE["asr_gated"]
NAME_WIDTH = 10
COMPACT = [
    Column("asr", "raw\nASR%", "%"),
    Column("tpr@1%", "TPR%\n@1%", "%"),
    Column("auroc", "\nAUROC"),
    Column("scored_tokens", "tokens\nscored", ".0f"),
    Column("similarity", "\nsim."),
    Column("judge", "\njudge", ".1f"),
    Column("perplexity", "\nPPL", ".0f"),
    Column("bound_p90", "bound\np90"),
]


def render(run: Run) -> str:
    figures = ["asr_gated", "asr", "tpr@1%"]
    notes = [f"No {', '.join(names)}: {why}." for why, names in summary.gaps(run, figures).items()]
    paragraphs = [
        [summary.GUIDE],
        [*summary.footnotes(run), *notes],
        [f"Warning: {warning}" for warning in summary.warnings(run)],
    ]
    blocks = [
        wrap(summary.caption(run.manifest)),
        _leaderboard(run),
        *(_other_metric(run, column) for column in plugin_columns(run.cells)),
        *("\n".join(wrap(line, "  " * (len(lines) > 1)) for line in lines) for lines in paragraphs),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def wrap(text: str, indent: str = "") -> str:
    printable = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)  # an error may quote a model's text
    return textwrap.fill(printable, WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def _leaderboard(run: Run) -> str:
    columns = present(COMPACT, run.cells)
    heads = [["", "attack"], ["gated ASR%", "[95% CI]"], ["", "n"]]
    heads += [column.heading.split("\n") for column in columns]
    body: list[str | list[str]] = []
    for watermark, rows in summary.ranked(run).items():
        body.append(wrap(f"{watermark}{_clean_rates(rows[0].result)}", "    "))
        for row in rows:
            cell, name = row.result, f" {row.attack}"
            if cell.reason:
                body.append(wrap(f"{name}: does not apply; {cell.reason}", "    "))
                continue
            if len(name) > NAME_WIDTH:  # on a line of its own, to keep the columns
                body.append(wrap(name, "    "))
                name = ""
            gated = f"{GATED.value(cell)} {GATED.interval(cell).replace(' ', ''):<8}"
            count = GATED.estimate(cell).n if GATED.estimate(cell).value is not None else cell.n
            body.append([name, gated, str(count), *(column.value(cell) for column in columns)])

    table = [*map(list, zip(*heads, strict=True)), *body]
    grid = [line for line in table if isinstance(line, list)]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    gap = " " * (2 if sum(widths) + 2 * (len(widths) - 1) <= WIDTH else 1)

    def aligned(cells: list[str]) -> str:
        rest = (cell.rjust(width) for cell, width in zip(cells[1:], widths[1:], strict=True))
        return gap.join([cells[0].ljust(widths[0]), *rest]).rstrip()

    lines = [line if isinstance(line, str) else aligned(line) for line in table]
    lines.insert(2, "-" * (sum(widths) + len(gap) * (len(widths) - 1)))
    return "\n".join(lines)


def _clean_rates(control: CellResult) -> str:
    parts = []
    for figure, name in (("clean_tpr", "clean TPR"), ("fpr@1%", "measured FPR")):
        column = BY_FIGURE[figure]
        if (found := column.estimate(control)).value is not None:
            parts.append(
                f"{name} {column.value(control)}% ({round(found.value * found.n)}/{found.n})"
            )
    return f": {', '.join(parts)}" if parts else ""


def _other_metric(run: Run, column: Column) -> str:
    rows = [[cell.cell, column.full(cell)] for cell in run.cells if not cell.reason]
    return tabulate(rows, ["cell", column.heading], disable_numparse=True, maxcolwidths=38)
