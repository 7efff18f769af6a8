"""Figures of mixtures against N, the number of providers."""

from wmbench.records import Run
from wmbench.report.figures.chart import Axis, Chart, Panel, Series, rate
from wmbench.report.figures.panels import SCORE, Cells, by_watermark, point
from wmbench.report.figures.sweeps import mixtures


def chart(run: Run) -> Chart:
    return Chart(
        "Detection against the number of providers",
        "The first provider's score and its detection at 5% FPR; and detection by the highest of "
        "all providers' scores, under a threshold calibrated for that.",
        [
            _panels(run, SCORE, "score"),
            _panels(run, rate("TPR at 5% FPR, first provider"), "tpr@5%"),
            _panels(run, rate("TPR at 5% FPR, any provider"), "tpr_any@5%", alone="tpr@5%"),
        ],
        notes=[f"Texts of {run.manifest.task['tokens']} tokens. Longer ones are detected more."],
    )


def gap(run: Run) -> Chart:
    return Chart(
        "The gap to the unwatermarked distribution",
        "The largest difference, over tokens, between the providers' mean next-token probability "
        "and that of the same models without watermarks.",
        [_panels(run, Axis("Largest gap in probability"), "mixture_gap")],
    )


def length(run: Run) -> Chart:
    return Chart(
        "Tokens to detect against the number of providers",
        "The median length at which a mixed text is caught, at 1% FPR over all lengths.",
        [
            _panels(run, Axis("Tokens, first provider", log=True), "tokens_to_detect"),
            _panels(
                run,
                Axis("Tokens, any provider", log=True),
                "tokens_to_detect_any",
                "tokens_to_detect",
            ),
        ],
        notes=[f"A missing point: under half are caught in {run.manifest.task['tokens']} tokens."],
    )


def _panels(run: Run, y: Axis, figure: str, alone: str | None = None) -> list[Panel]:
    """`alone` is the figure that stands for it where a cell has one provider."""
    lines = mixtures(run)
    counts = tuple(sorted({count for line in lines.values() for count in line}))
    if len(counts) < 2:
        return []

    def series(cells: Cells) -> list[Series]:
        return [
            Series(
                label,
                look,
                [point(cells[a], n, (n == 1 and alone) or figure) for n, a in line.items()],
                joined=True,
            )
            for look, (label, line) in enumerate(lines.items())
        ]

    return by_watermark(run, Axis("Providers", ticks=counts), y, series)
