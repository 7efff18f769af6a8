"""Results as Markdown, LaTeX and CSV. Names and errors are text, and stay text in each."""

import csv
import io
import re
from collections.abc import Callable, Sequence

from tabulate import tabulate

from wmbench.records import Run
from wmbench.report import summary
from wmbench.report.columns import BY_FIGURE, Column, present, sections

PAPER_FIGURES = ("asr_gated", "asr", "tpr@1%", "auroc", "similarity", "bound_p90")
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
_LATEX |= {"[": "{[}", "]": "{]}", "*": "{*}"}


def markdown(run: Run) -> str:
    blocks = ["# wmbench leaderboard", _markdown(summary.caption(run.manifest))]
    blocks += [f"> **Warning:** {_markdown(warning)}" for warning in summary.warnings(run)]
    blocks.append(f"{summary.GUIDE} Brackets hold 95% intervals.")
    for title, columns in sections(run.cells).items():
        blocks += [f"## {title}", _table(run, columns, _markdown, "pipe")]
    figures = [column.figure for columns in sections(run.cells).values() for column in columns]
    notes = [*summary.footnotes(run), *(f"{c.cell}: {c.reason}." for c in run.cells if c.reason)]
    notes += [f"No {', '.join(names)}: {why}." for why, names in summary.gaps(run, figures).items()]
    if notes:
        blocks += ["## Notes", "\n".join(f"- {_markdown(note)}" for note in notes)]
    return "\n\n".join(blocks) + "\n"


def latex(run: Run) -> str:
    columns = present([BY_FIGURE[figure] for figure in PAPER_FIGURES], run.cells)
    notes = [summary.caption(run.manifest), "Brackets hold 95% intervals."]
    notes += [*summary.footnotes(run), *summary.warnings(run)]
    return (
        "% Needs \\usepackage{booktabs,graphicx}\n\\begin{table*}\n\\centering\n"
        f"\\caption{{{_latex(' '.join(notes))}}}\n\\resizebox{{\\textwidth}}{{!}}{{%\n"
        f"{_booktabs(_table(run, columns, _latex, 'latex_raw'))}}}\n\\end{{table*}}\n"
    )


def comma_separated(runs: Sequence[Run]) -> str:
    """A line for each figure of each cell, at full precision."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(
        ["run", "cell", "watermark", "attack", "metric", "value", "low", "high", "n", "reason"]
    )
    for run in runs:
        for cell in run.cells:
            names = [str(run.path), cell.cell, cell.watermark, cell.attack]
            rows = [
                [*names, m, e.value, e.low, e.high, e.n, e.reason] for m, e in cell.metrics.items()
            ]
            for row in rows or [[*names, None, None, None, None, 0, cell.reason]]:
                writer.writerow(map(_spreadsheet, row))
    return output.getvalue()


def _table(run: Run, columns: Sequence[Column], escape: Callable[[str], str], style: str) -> str:
    headings = ["Watermark", "Attack", "n", *(column.heading for column in columns)]
    rows = [
        [
            escape(watermark),
            escape(row.attack),
            str(row.result.n),
            *(c.full(row.result) for c in columns),
        ]
        for watermark, own in summary.ranked(run).items()
        for row in own
    ]
    return tabulate(rows, [escape(heading) for heading in headings], style, disable_numparse=True)


def _booktabs(table: str) -> str:
    # tabulate's own booktabs style would escape the cells a second time.
    for rule in ("toprule", "midrule", "bottomrule"):
        table = table.replace("\\hline", f"\\{rule}", 1)
    return table


def _markdown(text: str) -> str:
    # At the start of a list item, "#", "-", "+" and "1." would open a block of their own.
    markup = r"[\\`*_\[\]<>|&$~]|^[#+-]"
    escaped = re.sub(markup, r"\\\g<0>", summary.one_line(text))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)


def _latex(text: str) -> str:
    # A row that opened with "*" or "[" would be read as part of the line break before it.
    markup = r"[\\~^<>|\[\]&%$#_{}]|^\*"
    return re.sub(markup, lambda m: _LATEX.get(m[0], f"\\{m[0]}"), summary.one_line(text))


def _spreadsheet(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = summary.one_line(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
