from wmbench.records import Run
from wmbench.report.figures.chart import Chart, rate
from wmbench.report.figures.panels import attack_rows


def chart(run: Run) -> Chart:
    figures = {f"tpr@{fpr}%": f"at {fpr}% FPR" for fpr in (1, 5, 10)}
    return Chart(
        "TPR at fixed FPR",
        "The share of texts detected at thresholds calibrated on negatives. Lower means a stronger "
        "attack, whatever it did to the text.",
        [attack_rows(run, rate("TPR"), figures)],
    )
