from wmbench.records import Run
from wmbench.report.figures.chart import Axis, Chart, rate
from wmbench.report.figures.panels import attack_lines, point

AT_LENGTH = "tpr@1%:"


def chart(run: Run) -> Chart:
    names = {name for cell in run.cells for name in cell.metrics if name.startswith(AT_LENGTH)}
    figures = dict(sorted((int(name.removeprefix(AT_LENGTH)), name) for name in names))
    panels = attack_lines(
        run,
        Axis("Length in tokens", ticks=tuple(figures)),
        rate("TPR at 1% FPR"),
        lambda cell: [point(cell, length, figure) for length, figure in figures.items()],
    )
    return Chart(
        "TPR against length",
        "Detection from the first tokens of each text, with a threshold calibrated at each length.",
        [panels],
        notes=["A text that ends before a length is scored whole."],
    )
