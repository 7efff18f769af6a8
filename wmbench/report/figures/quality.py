from wmbench.records import Run
from wmbench.report.figures.chart import Axis, Chart
from wmbench.report.figures.panels import attack_rows

MEASURES = {
    "similarity": Axis("Similarity", (0, 1)),
    "nli": Axis("NLI, weaker direction", (0, 1)),
    "judge": Axis("Judge", (1, 5)),
    "self_bleu": Axis("Self-BLEU", (0, 1)),
    "perplexity": Axis("Median perplexity", log=True),
}


def chart(run: Run) -> Chart:
    return Chart(
        "Quality by attack",
        "What each attack leaves of the text. Similarity, NLI and the judge are higher where the "
        "meaning is kept; a low Self-BLEU means reworded, not faithful; loops have low perplexity.",
        [attack_rows(run, axis, {figure: ""}) for figure, axis in MEASURES.items()],
    )
