from wmbench.records import Run
from wmbench.report.figures.chart import Axis, Chart, Panel, rate
from wmbench.report.figures.panels import attack_lines, point


def chart(run: Run) -> Chart:
    return Chart(
        "TPR against length",
        "Detection from the first tokens of each text, with a threshold calibrated at each length. "
        "For a mixture: by its first provider, and by the highest of all providers' scores.",
        [
            _panels(run, "tpr@1%:", "TPR at 1% FPR"),
            _panels(run, "tpr_any@1%:", "TPR at 1% FPR, any provider"),
        ],
        notes=["A text that ends before a length is scored whole."],
    )


def _panels(run: Run, prefix: str, label: str) -> list[Panel]:
    names = {name for cell in run.cells for name in cell.metrics if name.startswith(prefix)}
    figures = dict(sorted((int(name.removeprefix(prefix)), name) for name in names))
    if not figures:
        return []
    return attack_lines(
        run,
        Axis("Length in tokens", ticks=tuple(figures)),
        rate(label),
        lambda cell: [point(cell, length, figure) for length, figure in figures.items()],
    )
