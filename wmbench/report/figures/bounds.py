from collections import defaultdict

from wmbench.records import Run
from wmbench.report.figures.chart import Axis, Chart, rate
from wmbench.report.figures.panels import attack_lines, point
from wmbench.report.summary import approximate_bounds


def chart(run: Run) -> Chart:
    bounds = defaultdict(list)
    for sample in run.samples:
        if sample.score is not None and not sample.attack_failed and sample.bound.paper is not None:
            bounds[sample.cell].append(sample.bound.paper)
    panels = attack_lines(
        run,
        Axis("Per-sample bound on detection (the paper's form)", (0, 1)),
        rate("Samples at or below"),
        lambda cell: [point(cell, "bound_p90", 0.9)],
        distribution=lambda cell: sorted(bounds[cell.cell]),
    )
    return Chart(
        "The distribution of per-sample bounds",
        "Each line is the cumulative distribution of one attack's bounds; further left favours the "
        "attack. A bound is a diagnostic, not a guarantee. Samples without one are left out.",
        [panels],
        notes=[
            "Markers are 90th percentiles, interpolated between samples.",
            *approximate_bounds(run),
        ],
    )
