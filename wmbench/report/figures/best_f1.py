from wmbench.records import Run
from wmbench.report.figures.chart import Axis, Chart
from wmbench.report.figures.panels import attack_rows


def chart(run: Run) -> Chart:
    axis = Axis("Best F1, classes balanced (never below 2/3)", (0.6, 1))
    return Chart(
        "Best F1",
        "The detector's best F1 over all thresholds, against held-out negatives, with the classes "
        "weighted equally. Lower means a stronger attack; 2/3 is what flagging every text gives.",
        [attack_rows(run, axis, {"best_f1_balanced": ""})],
    )
