"""Results as Markdown, LaTeX and CSV. Names and errors are text, and stay text in each."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence

from tabulate import tabulate

from wmbench.records import Run
from wmbench.report import captions, comparisons, published, summary
from wmbench.report.columns import BY_FIGURE, Column, Table, present, sections

PAPER_FIGURES = ("asr_gated", "asr", "tpr@1%", "auroc", "similarity", "bound_p90")
CSV_FIELDS = ["run", "cell", "watermark", "attack", "metric", "value", "low", "high", "n", "reason"]
CSV_FIELDS += ["origin", "rewriter", "caption"]
_FIGURE = re.compile(r"[-+\d.,?!\[\] en=]*")
"""A value with its interval and n, which needs no escaping in a cell."""
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
_LATEX |= {"[": "{[}", "]": "{]}", "*": "{*}"}


def markdown(run: Run) -> str:
    blocks = ["# wmbench leaderboard", _markdown(captions.caption(run))]
    blocks += [f"> **Warning:** {_markdown(warning)}" for warning in summary.warnings(run)]
    blocks.append(f"{summary.GUIDE} Brackets hold 95% intervals.")
    main = [
        _main(run, title, columns) for title, columns in sections(summary.timed_cells(run)).items()
    ]
    for table in filter(
        None, [*main[:1], published.table(run), *comparisons.tables(run), *main[1:]]
    ):
        blocks += [f"## {_markdown(table.title)}", _body(table, _markdown, "pipe")]
        blocks += map(_markdown, [table.caption, *table.notes])
    figures = [column.figure for columns in sections(run.cells).values() for column in columns]
    notes = [*summary.footnotes(run), *(f"{c.cell}: {c.reason}." for c in run.cells if c.reason)]
    notes += [f"No {', '.join(names)}: {why}." for why, names in summary.gaps(run, figures).items()]
    if notes:
        blocks += ["## Notes", "\n".join(f"- {_markdown(note)}" for note in notes)]
    return "\n\n".join(blocks) + "\n"


def latex(run: Run) -> str:
    columns = present([BY_FIGURE[figure] for figure in PAPER_FIGURES], run.cells)
    main = _main(run, "", columns)._replace(notes=[*summary.footnotes(run), *summary.warnings(run)])
    floats = map(_float, filter(None, [main, published.table(run)]))
    return "% Needs \\usepackage{booktabs,graphicx}\n" + "\n".join(floats)


def comma_separated(runs: Sequence[Run]) -> str:
    """A line for each figure of each cell, at full precision."""
    output = io.StringIO()
    writer = csv.DictWriter(output, CSV_FIELDS, lineterminator="\n")
    writer.writeheader()
    for run in runs:
        for row in [*_measured_lines(run), *_published_lines(run)]:
            fields = {"run": str(run.path), **row}
            writer.writerow({name: _spreadsheet(value) for name, value in fields.items()})
    return output.getvalue()


def _measured_lines(run: Run) -> Iterator[dict[str, object]]:
    caption, stand_ins = captions.caption(run), captions.stand_ins(run.manifest)
    for spec, cell in zip(run.manifest.cells, summary.timed_cells(run), strict=True):
        shared = {
            **cell.model_dump(include={"cell", "watermark", "attack"}),
            "origin": "measured",
            "rewriter": captions.rewriter(run.manifest, run.manifest.attacks[spec.attack]),
            "caption": f"{stand_ins.get(spec.attack, '')} {caption}",
        }
        for name, estimate in cell.metrics.items():
            yield {**shared, "metric": name, **estimate.model_dump()}
        if not cell.metrics:
            yield {**shared, "n": 0, "reason": cell.reason}


def _published_lines(run: Run) -> Iterator[dict[str, object]]:
    """Under a metric of their own, so that no pivot or mean mixes them with measured values."""
    if paper := published.paper_of(run):
        for row in paper.rows:
            for watermark, value in row.values.items():
                yield {
                    "watermark": watermark,
                    "attack": row.label,
                    "metric": f"published_{paper.figure}",
                    "value": round(value / 100, 12),
                    "origin": "published",
                    "caption": f"{paper.source}. {paper.setting}.",
                }


def _main(run: Run, title: str, columns: Sequence[Column]) -> Table:
    groups = [
        [
            [watermark, row.attack, str(row.result.n), *(c.full(row.result) for c in columns)]
            for row in own
        ]
        for watermark, own in summary.ranked(run).items()
    ]
    return Table(
        title,
        f"{captions.caption(run)} Brackets hold 95% intervals.",
        ["Watermark", "Attack", "n", *(column.heading for column in columns)],
        groups,
        list(captions.marks(run)),
    )


def _body(table: Table, escape: Callable[[str], str], style: str) -> str:
    def escaped(cell: str) -> str:
        return cell if _FIGURE.fullmatch(cell) else escape(cell)

    rows = [[*map(escape, row[:2]), *map(escaped, row[2:])] for row in table.rows]
    return tabulate(rows, list(map(escape, table.headings)), style, disable_numparse=True)


def _float(table: Table) -> str:
    words = [table.title and f"{table.title}.", table.caption, *table.notes]
    return (
        "\\begin{table*}\n\\centering\n"
        f"\\caption{{{_latex(' '.join(words))}}}\n\\resizebox{{\\textwidth}}{{!}}{{%\n"
        f"{_booktabs(_body(table, _latex, 'latex_raw'))}}}\n\\end{{table*}}\n"
    )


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
