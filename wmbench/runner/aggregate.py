"""Results, as a pure function of the manifest, the samples and the negatives."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from wmbench.errors import describe
from wmbench.lazy import np, special
from wmbench.plugins.intervals import mean, proportion, quantile
from wmbench.plugins.metric import Cell, Metric, Undefined
from wmbench.records import CellResult, Estimate, Manifest, Negative, Results, Sample
from wmbench.records.schema import CONTROL

MARK_SIGNIFICANCE = 0.05


def aggregate(
    manifest: Manifest,
    samples: Sequence[Sample],
    negatives: Sequence[Negative],
    metrics: Iterable[Metric],
) -> Results:
    by_cell = defaultdict(list)
    for sample in samples:
        by_cell[sample.cell].append(sample)
    cells = [
        Cell(spec, [s for s in by_cell[spec.cell] if s.score is not None], negatives, marked=True)
        for spec in manifest.cells
    ]
    marked = {c.spec.watermark: _shows_mark(c) for c in cells if c.spec.attack == CONTROL}
    metrics = list(metrics)
    return Results(
        cells=[
            _result(
                replace(c, marked=marked[c.spec.watermark]), by_cell[c.spec.cell], manifest, metrics
            )
            for c in cells
        ]
    )


def _shows_mark(control: Cell) -> bool:
    """Whether the scheme changed the texts, and they outscore the negatives (Mann-Whitney)."""
    if not control.samples:
        return True  # the errors say more than a guess would
    if np.mean([sample.source == sample.plain for sample in control.samples]) > 0.5:
        return False
    negatives = np.sort(
        np.concatenate([control.negative_scores(s) for s in ("calibration", "held_out")])
    )
    n, m = len(control.samples), len(negatives)
    if m == 0:
        return True
    wins = (
        sum(
            np.searchsorted(negatives, control.source_scores, side).sum()
            for side in ("left", "right")
        )
        / 2
    )
    z = (wins - n * m / 2) / np.sqrt(n * m * (n + m + 1) / 12)
    return bool(wins == n * m or special.ndtr(-z) < MARK_SIGNIFICANCE)


def _result(
    cell: Cell, recorded: Sequence[Sample], manifest: Manifest, metrics: Sequence[Metric]
) -> CellResult:
    spec, scheme = cell.spec, manifest.watermarks[cell.spec.watermark]
    errors = defaultdict(list)
    for sample in recorded:
        if sample.error:
            errors[sample.error].append(sample.sample)
    result = CellResult(
        cell=spec.cell,
        watermark=scheme.name,
        attack=manifest.attacks[spec.attack].name,
        n=len(cell.samples),
        failed=sum(map(len, errors.values())),
        metrics={},
        flags=Counter(sorted(flag for sample in recorded for flag in sample.flags)),
        errors=errors,
        reason=spec.reason,
    )
    if spec.reason:
        return result
    result.metrics = _core_figures(cell, scheme.parameters["threshold"])
    for metric in metrics:
        try:
            result.metrics |= metric.summarise(cell)
        except Exception as error:  # one metric's fault must not cost the run's records
            reason = str(error) if isinstance(error, Undefined) else f"error: {describe(error)}"
            result.metrics[metric.column] = Estimate(reason=reason)
    if not cell.marked:
        result.notes.append("unmarked")
    passed = result.metrics.get("gate_pass", Estimate()).value
    if spec.attack != CONTROL and passed is not None and passed < 0.5:
        result.notes.append("weak_attack")
    return result


def _core_figures(cell: Cell, threshold: float) -> dict[str, Estimate]:
    """What no rate should be read without, whichever metrics were chosen."""
    figures = {
        "score": mean([sample.score or 0 for sample in cell.samples]),
        "scored_tokens": mean([sample.scored_tokens or 0 for sample in cell.samples], (0, np.inf)),
        "fpr": proportion(cell.negative_scores("held_out") > threshold),
    }
    bounds = [sample.bound for sample in cell.samples if sample.bound.status != "undefined"]
    reasons = Counter(sample.bound.reason for sample in cell.samples).most_common(1)
    for form, name in (
        ("paper", "bound_p90"),
        ("azuma", "bound_azuma_p90"),
        ("kl", "bound_kl_p90"),
    ):
        values = [getattr(bound, form) for bound in bounds]
        missing = Estimate(reason=reasons[0][0] if reasons else "no samples")
        figures[name] = quantile(values, 0.9, (0, 1)) if values else missing
    return figures
