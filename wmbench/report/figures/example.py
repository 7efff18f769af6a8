from wmbench.records import Run
from wmbench.records.schema import CONTROL
from wmbench.report.figures.chart import Chart, Passage
from wmbench.report.figures.sweeps import biased
from wmbench.report.tokens import sides

TITLE = "A source and its rewrite"


def chart(run: Run) -> Chart:
    """The first that can be shown, of BIRA if it ran: never one picked for its outcome."""
    preferred = biased(run)
    rewrites = [c for c in run.manifest.cells if c.attack != CONTROL and c.access != "providers"]
    for cell in sorted(rewrites, key=lambda cell: cell.attack not in preferred):
        for sample in run.samples:
            if sample.cell != cell.cell or sample.score is None or sample.attack_failed:
                continue
            source, text = sides(sample)
            if source.coloured and text.coloured:
                return Chart(
                    TITLE,
                    f"Sample {sample.sample} of {cell.cell}, as the detector sees it. It is the "
                    "first with colours, and was not chosen for its outcome.",
                    passages=[
                        Passage(f"Watermarked by {cell.watermark}: {source.facts}", source.tokens),
                        Passage(f"After {cell.attack}: {text.facts}", text.tokens),
                    ],
                )
    return Chart(TITLE, "It needs a scheme with green and red tokens, and a rewrite.")
