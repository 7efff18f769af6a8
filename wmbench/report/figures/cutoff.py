from wmbench.metrics.asr import OTHER_CUTOFFS
from wmbench.metrics.gate import MIN_SIMILARITY
from wmbench.records import CellResult, Run
from wmbench.report.figures.chart import Axis, Chart, Point, rate
from wmbench.report.figures.panels import attack_lines, point

FIGURES = {cutoff: f"asr_gated@{cutoff}" for cutoff in OTHER_CUTOFFS}
FIGURES = dict(sorted((FIGURES | {MIN_SIMILARITY: "asr_gated"}).items()))


def chart(run: Run) -> Chart:
    axis = Axis("Similarity cut-off of the quality gate", ticks=tuple(FIGURES))
    return Chart(
        "Gated ASR over the similarity cut-off",
        f"How much the ranking hangs on the gate. The tables use {MIN_SIMILARITY}. Attacks that "
        "write a new text are gated by perplexity, and are not shown.",
        [attack_lines(run, axis, rate("Gated ASR"), _points, control=False)],
    )


def _points(cell: CellResult) -> list[Point]:
    if not cell.metrics.keys() >= set(FIGURES.values()):
        return []
    return [point(cell, cutoff, figure) for cutoff, figure in FIGURES.items()]
