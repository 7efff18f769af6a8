"""Paired differences between attacks: a row for each pair, and a column for each watermark."""

from collections import defaultdict
from collections.abc import Iterator

from wmbench.records import Estimate, Run
from wmbench.report import captions
from wmbench.report.columns import BY_FIGURE, MISSING, Column, Table

POOLED = None


def tables(run: Run) -> Iterator[Table]:
    specs = {spec.cell: spec for spec in run.manifest.cells}
    watermarks = list(dict.fromkeys(spec.watermark for spec in specs.values()))
    marked = {s.attack: s.attack + "*" * (s.access == "providers") for s in specs.values()}
    found: dict[str, dict[tuple[str, str], dict[str | None, str]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    reasons: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))

    def enter(figure: str, pair: tuple[str, str], place: str | None, entry: Estimate) -> None:
        found[figure][pair][place] = _written(_column(figure), entry)
        if entry.reason:
            reasons[figure][entry.reason].append(f"{' - '.join(pair)} ({place or 'pooled'})")

    for cell in run.cells:
        spec = specs[cell.cell]
        for own in cell.comparisons:
            pair = (spec.attack, specs[own.against].attack)
            enter(own.figure, pair, spec.watermark, own.difference)
    for pooled in run.pooled if len(watermarks) > 1 else ():
        pair = (pooled.attack, pooled.against)
        enter(pooled.figure, pair, POOLED, pooled.difference)
        if 0 < len(pooled.watermarks) < len(watermarks):
            found[pooled.figure][pair][POOLED] += f", on {', '.join(pooled.watermarks)} only"

    for figure, pairs in found.items():
        column = _column(figure)
        places = [p for p in (POOLED, *watermarks) if any(p in row for row in pairs.values())]
        yield Table(
            f"Paired differences: {column.heading.rstrip('%, ')}",
            "The attack's figure minus the other's, on the same prompts"
            f"{', in percentage points' * (column.style == '%')}. An interval that holds 0 leaves "
            "the order open. Intervals are 95% each, with no allowance for the number of pairs. "
            f"{captions.caption(run)}",
            ["Attack", "Minus", *(place or "Pooled" for place in places)],
            [
                [[*map(marked.__getitem__, pair), *(row.get(p, MISSING) for p in places)]]
                for pair, row in pairs.items()
            ],
            [
                *(note for note in captions.marks(run) if note != captions.WEAK),
                *(
                    f"{', '.join(own[:3])}{f' and {len(own) - 3} more' * (len(own) > 3)}: {why}."
                    for why, own in reasons[figure].items()
                ),
            ],
        )


def _column(figure: str) -> Column:
    return BY_FIGURE.get(figure, Column(figure, figure, ".4g"))


def _written(column: Column, difference: Estimate) -> str:
    def signed(value: float | None) -> str:
        if not value:
            return column.number(None if value is None else 0)
        return ("+" if value > 0 else "-") + column.number(abs(value))

    if difference.value is None:
        return MISSING
    interval = f"[{signed(difference.low)}, {signed(difference.high)}]"
    return f"{signed(difference.value)} {interval} n={difference.n}"
