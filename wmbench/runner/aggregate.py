"""Results, as a pure function of the manifest, the samples and the negatives."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from wmbench.lazy import np, special
from wmbench.metrics.comparison import compare
from wmbench.metrics.guesses import guess_figures
from wmbench.plugins.intervals import mean, proportion, quantile
from wmbench.plugins.metric import Cell, Metric, reason_for
from wmbench.records import CellResult, Estimate, Manifest, Negative, Results, Sample
from wmbench.records.schema import CONTROL

MARK_SIGNIFICANCE = 0.05
BOUND_FIGURES = {"paper": "bound_p90", "azuma": "bound_azuma_p90", "kl": "bound_kl_p90"}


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
        Cell(
            spec,
            [sample for sample in by_cell[spec.cell] if sample.score is not None],
            negatives,
            marked=True,
            tokens=manifest.task["tokens"],
            probes=manifest.probes.get(spec.cell, {}),
        )
        for spec in manifest.cells
    ]
    marked = {c.spec.watermark: _shows_mark(c) for c in cells if c.spec.attack == CONTROL}
    cells = [replace(cell, marked=marked[cell.spec.watermark]) for cell in cells]
    # Longer names last: `perplexity` must not replace the figure of a `perplexity-large`.
    metrics = sorted(metrics, key=lambda metric: (len(metric.column), metric.column))
    results = [_result(cell, by_cell[cell.spec.cell], manifest, metrics) for cell in cells]
    comparisons, pooled = compare(cells, metrics)
    for result in results:
        result.comparisons = comparisons.get(result.cell, [])
    return Results(cells=results, pooled=pooled)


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
        caveats=Counter(caveat for sample in recorded for caveat in sample.caveats),
        reason=spec.reason,
    )
    if spec.reason:
        return result
    result.metrics = _core_figures(cell, scheme.parameters["threshold"])
    for metric in metrics:
        result.metrics |= _figures(metric, cell)
    if not cell.marked:
        result.notes.append("unmarked")
    passed = result.metrics.get("gate_pass", Estimate()).value
    if spec.attack != CONTROL and passed is not None and passed < 0.5:
        result.notes.append("weak_attack")
    return result


def _figures(metric: Metric, cell: Cell) -> dict[str, Estimate]:
    try:
        found = {name: Estimate.model_validate(e) for name, e in metric.summarise(cell).items()}
    except Exception as error:  # one metric's fault must not cost the run's records
        return {metric.column: Estimate(reason=reason_for(error))}
    # The samples that a metric cannot measure are rarely a random few, so its figures say so.
    worked = [sample for sample in cell.samples if not sample.attack_failed]
    if missing := sum(metric.column in sample.reasons for sample in worked):
        caveat = f"{missing} of {len(worked)} samples left out: {cell.why_missing(metric.column)}"
        for name, estimate in found.items():
            if estimate.value is not None and estimate.reason is None:
                found[name] = estimate.model_copy(update={"reason": caveat})
    return found


def _core_figures(cell: Cell, threshold: float) -> dict[str, Estimate]:
    """What no rate should be read without, whichever metrics were chosen."""
    figures = {
        "score": mean([sample.score or 0 for sample in cell.samples]),
        "scored_tokens": mean([sample.scored_tokens or 0 for sample in cell.samples], (0, np.inf)),
        "calls": mean([sample.details.get("calls", 0) for sample in cell.samples], (0, np.inf)),
        "fpr": proportion(cell.negative_scores("held_out") > threshold),
    }
    return figures | _bound_figures(cell) | guess_figures(cell)


def _bound_figures(cell: Cell) -> dict[str, Estimate]:
    tried = [s.bound for s in cell.samples if not s.attack_failed]
    defined = [bound for bound in tried if bound.status != "undefined"]
    causes = Counter(bound.reason for bound in tried if bound.status == "undefined").most_common(1)
    if not defined:
        no_text = "the attack produced no text to score" if cell.samples else "no samples"
        reason = causes[0][0] if causes else no_text
        return {name: Estimate(reason=reason) for name in BOUND_FIGURES.values()}
    caveats = []
    if approximate := sum(bound.status == "approximate" for bound in defined):
        caveats.append(f"approximate in {approximate} of {len(defined)} samples")
    if causes:
        left_out = len(tried) - len(defined)
        caveats.append(f"{left_out} of {len(tried)} samples left out: {causes[0][0]}")
    caveat = {"reason": "; ".join(caveats) or None}
    return {
        name: quantile([getattr(b, form) for b in defined], 0.9, (0, 1)).model_copy(update=caveat)
        for form, name in BOUND_FIGURES.items()
    }
