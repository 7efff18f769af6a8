from wmbench.records import Run
from wmbench.report.figures.chart import Axis, Chart, Series, rate
from wmbench.report.figures.panels import SCORE, Cells, by_watermark, point
from wmbench.report.figures.sweeps import biased, families

SELECTIONS = {"surprisal": "guided by surprisal", "random": "random"}


def chart(run: Run) -> Chart:
    specs = biased(run)
    pairs = {}
    for name, labels in families(specs, but="selection", naming=("beta", "q")).items():
        own = {specs[label].parameters.get("selection"): label for label in labels}
        if own.keys() >= SELECTIONS.keys():
            pairs[name] = own

    def series(cells: Cells, figure: str) -> list[Series]:
        return [
            Series(
                label,
                look,
                [point(cells[own[kind]], figure, row) for row, own in enumerate(pairs.values())],
            )
            for look, (kind, label) in enumerate(SELECTIONS.items())
        ]

    rows = Axis(rows=tuple(pairs))
    return Chart(
        "Guided against random selection",
        "The bias falls on the source's most surprising tokens, or on as many drawn at random; "
        "all else in a row is equal. Guidance helps where ASR is higher and the score is lower.",
        [
            by_watermark(run, rate("Gated ASR"), rows, lambda cells: series(cells, "asr_gated")),
            by_watermark(run, SCORE, rows, lambda cells: series(cells, "score")),
        ],
    )
