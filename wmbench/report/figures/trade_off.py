from wmbench.records import Run
from wmbench.report.captions import setting
from wmbench.report.figures.chart import REFERENCE, Axis, Chart, Series, rate
from wmbench.report.figures.panels import SCORE, Cells, by_watermark, point
from wmbench.report.figures.sweeps import biased, families

TITLE = "Evasion against fidelity"
SIMILARITY = Axis("Similarity to the source")


def chart(run: Run) -> Chart:
    specs = biased(run)
    for along, beside in (("beta", "q"), ("q", "beta")):
        lines = families(specs, but=along, naming=[beside])
        if any(len(labels) > 1 for labels in lines.values()):
            break
    else:
        return Chart(TITLE, "It needs a sweep over beta or q.")
    values = {label: spec.parameters[along] for label, spec in specs.items()}
    # With another window or rewriter, Vanilla is not what beta 0 would give.
    references = [
        label
        for label, spec in run.manifest.attacks.items()
        if spec.name == "vanilla"
        and any(spec.parameters.items() <= own.parameters.items() for own in specs.values())
    ]

    def series(cells: Cells, figure: str) -> list[Series]:
        found = [
            Series(f"{a} (beta 0)", REFERENCE, [point(cells[a], "similarity", figure)])
            for a in references
            if len(references) == 1
        ]
        for look, (name, labels) in enumerate(lines.items()):
            ordered = sorted(labels, key=values.__getitem__)
            points = [point(cells[a], "similarity", figure, setting(values[a])) for a in ordered]
            found.append(Series(name, look, points, joined=True))
        return found

    evasion = rate("Calibrated ASR")
    return Chart(
        TITLE,
        "Further right keeps more of the meaning; a higher ASR or a lower score evades more. ASR "
        "is at 1% FPR and is not gated, since the gate uses similarity.",
        [
            by_watermark(run, SIMILARITY, evasion, lambda cells: series(cells, "asr_calibrated")),
            by_watermark(run, SIMILARITY, SCORE, lambda cells: series(cells, "score")),
        ],
        notes=[f"The numbers beside the points are {along}."],
    )
