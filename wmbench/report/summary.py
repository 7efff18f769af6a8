"""The words around the tables: the order of rows, the guide, the footnotes and the warnings."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from wmbench.records import CellResult, CellSpec, Estimate, Run
from wmbench.records.schema import CONTROL
from wmbench.report import captions
from wmbench.report.columns import not_reached

MIN_TO_RANK = 30
MIN_FOR_ONE_PERCENT = 299

GUIDE = (
    "Gated ASR is the share of detected texts that an attack got past a detector set to 1% FPR "
    "without ruining them: higher means a stronger attack, or a weaker watermark. Raw ASR uses the "
    "scheme's own threshold and ignores quality. The bound is a per-sample Hoeffding diagnostic "
    "for detection at that threshold; lower favours the attack."
)


def printable(text: str) -> str:
    """Without line breaks, terminal escapes or direction marks: errors may quote a model."""
    return "".join(c if c.isprintable() else " " for c in text)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


class Row(NamedTuple):
    spec: CellSpec
    result: CellResult

    @property
    def attack(self) -> str:
        marks = "*" * (self.spec.access == "providers") + "!" * ("weak_attack" in self.result.notes)
        return self.spec.attack + marks


def timed_cells(run: Run) -> list[CellResult]:
    """With a sample's `seconds` as one more figure, where provider attacks are compared.

    Their cost differs a thousandfold. Other reports leave time out, so that they repeat exactly.
    """
    cells = zip(run.manifest.cells, run.cells, strict=True)
    if len({cell.attack for spec, cell in cells if spec.access == "providers"}) < 2:
        return run.cells

    def timed(cell: CellResult) -> CellResult:
        seconds = Estimate(value=run.seconds.get(cell.cell), n=cell.n)
        return cell.model_copy(update={"metrics": cell.metrics | {"seconds": seconds}})

    return [cell if cell.reason else timed(cell) for cell in run.cells]


def ranked(run: Run) -> dict[str, list[Row]]:
    """By watermark: the control, then each threat model's attacks by falling gated ASR."""

    def place(row: Row) -> tuple[bool, bool, float]:
        value = row.result.metrics.get("asr_gated", Estimate()).value
        return (
            row.spec.attack != CONTROL,
            row.spec.access == "providers",
            1 if value is None else -value,
        )

    groups = defaultdict(list)
    for spec, result in zip(run.manifest.cells, timed_cells(run), strict=True):
        groups[spec.watermark].append(Row(spec, result))
    return {watermark: sorted(rows, key=place) for watermark, rows in groups.items()}


def cells_by_watermark(run: Run) -> dict[str, dict[str, CellResult]]:
    """By the labels of the watermark and then of the attack, in the run's own order."""
    groups: dict[str, dict[str, CellResult]] = defaultdict(dict)
    for spec, result in zip(run.manifest.cells, run.cells, strict=True):
        groups[spec.watermark][spec.attack] = result
    return dict(groups)


def footnotes(run: Run) -> Iterator[str]:
    yield from captions.marks(run)
    flags: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for spec, cell in zip(run.manifest.cells, run.cells, strict=True):
        for flag, count in cell.flags.items():
            if (spec.attack, flag) != (CONTROL, "copy"):
                flags[spec.attack][flag] += count
    counts = [
        f"{a}: " + ", ".join(f"{n} {flag}" for flag, n in own.items()) for a, own in flags.items()
    ]
    if counts:
        yield f"Flags: {'; '.join(counts)}."
    yield from approximate_bounds(run)
    for check in run.manifest.checks.values():
        if check.valid:
            yield f"Check passed: {check.summary}."


def approximate_bounds(run: Run) -> Iterator[str]:
    """It names cells, or their attack or watermark where that holds for all of its cells."""
    cells = [
        (spec, (bound.reason or "").startswith("approximate"))
        for spec, cell in zip(run.manifest.cells, run.cells, strict=True)
        if (bound := cell.metrics.get("bound_p90", Estimate())).value is not None
    ]
    exact = {name for spec, rough in cells if not rough for name in (spec.attack, spec.watermark)}
    names = dict.fromkeys(
        next(name for name in (spec.attack, spec.watermark, spec.cell) if name not in exact)
        for spec, rough in cells
        if rough
    )
    if names:
        which = "every attack" if len(names) > 3 and not exact else ", ".join(names)
        yield f"The bound is approximate for {which}; samples.jsonl says why."


def warnings(run: Run) -> Iterator[str]:
    manifest = run.manifest
    yield from _sample_size(run)
    yield from _false_positives(run)
    for label, rows in ranked(run).items():
        if "unmarked" in rows[0].result.notes:
            yield f"{label}: its unattacked texts show no watermark, so no attack is credited."
    for reason in dict.fromkeys(manifest.left_out.values()):
        parts = [part for part, own in manifest.left_out.items() if own == reason]
        yield f"{', '.join(parts)} left out: {reason}."
    for name, check in manifest.checks.items():
        if not check.valid:
            yield f"{name} is invalid and left out: {check.summary}."
    for label, spec in manifest.attacks.items():
        if "warning" in spec.details:
            yield f"{label}: {spec.details['warning']}."
    if (
        len({s.parameters["window"] for s in manifest.attacks.values() if "window" in s.headline})
        > 1
    ):
        yield "The attacks use different windows, so their rows differ in more than the attack."
    yield from _caveats(run)
    yield from _failures(run)
    yield from _left_out(run)


def _false_positives(run: Run) -> Iterator[str]:
    held_out = run.manifest.task["negatives"]["held_out"]
    measured = {
        label: rows[0].result.metrics.get("fpr", Estimate()) for label, rows in ranked(run).items()
    }
    if (fewest := min((fpr.n for fpr in measured.values()), default=0)) < MIN_FOR_ONE_PERCENT:
        yield (
            f"The 1% FPR is nominal: confirming it takes {MIN_FOR_ONE_PERCENT} held-out negatives, "
            f"and this run has {fewest}."
        )
    for label, fpr in measured.items():
        if fpr.n < held_out:
            yield f"{label} could not score {held_out - fpr.n} of {held_out} held-out negatives."
        if fpr.value is not None and (fpr.low or 0) > 0.01:
            yield (
                f"{label} flags {round(fpr.value * fpr.n)} of {fpr.n} unmarked texts at its own "
                "threshold under this key, so its raw ASR is too low to compare."
            )


def _sample_size(run: Run) -> Iterator[str]:
    gated = [cell.metrics.get("asr_gated", Estimate()) for cell in run.cells]
    sizes = [e.n for e in gated if e.n] or [cell.n for cell in run.cells if cell.n]
    if sizes and min(sizes) < MIN_TO_RANK:
        span = f"{min(sizes)} to {max(sizes)}" if min(sizes) < max(sizes) else f"{min(sizes)}"
        yield (
            f"n = {span} is too small to rank by: where intervals overlap, the order may be "
            f"chance. Raise --samples until n is {MIN_TO_RANK} or more."
        )


def _caveats(run: Run) -> Iterator[str]:
    """What held an attack back, and what a test of a service cannot show."""
    places: dict[str, list[str]] = defaultdict(list)
    for cell in run.cells:
        for caveat, count in cell.caveats.items():
            places[caveat].append(f"{count} in {cell.cell}")
        probe = cell.metrics.get("water_probe_sim", Estimate())
        if probe.value is not None and probe.reason:
            places[f"Water-Probe: {probe.reason}"].append(cell.cell)
    for caveat, own in places.items():
        more = f" and {len(own) - 3} more cells" if len(own) > 3 else ""
        yield f"{caveat[:300].rstrip('.')} ({', '.join(own[:3])}{more})."


def _failures(run: Run) -> Iterator[str]:
    causes = defaultdict(list)
    broken: dict[str, dict[str, None]] = defaultdict(dict)
    for cell in run.cells:
        for cause, samples in cell.errors.items():
            shown = ", ".join(map(str, samples[:3])) + (", ..." if len(samples) > 3 else "")
            causes[cause].append(f"{len(samples)} in {cell.cell} (sample {shown})")
        for name, estimate in cell.metrics.items():
            if estimate.value is None and "error: " in (estimate.reason or ""):
                broken[estimate.reason or ""][name] = None
    for cause, places in list(causes.items())[:5]:
        more = f" and in {len(places) - 3} more cells" if len(places) > 3 else ""
        yield f"Failed: {', '.join(places[:3])}{more}. {cause[:300]}"
    if len(causes) > 5:
        yield f"{sum(c.failed for c in run.cells)} samples failed in all; results.json lists them."
    for reason, names in broken.items():
        yield f"{', '.join(names)} could not be measured; {reason[:300]}"


def _left_out(run: Run) -> Iterator[str]:
    """Figures that rest on only some of the samples that they should."""
    places: dict[tuple[str, str], list[str]] = defaultdict(list)
    for cell in run.cells:
        first_with_caveat: dict[str, str] = {}  # a metric's figures share one
        for name, estimate in cell.metrics.items():
            if estimate.value is not None and estimate.reason:
                first_with_caveat.setdefault(estimate.reason, name)
        for caveat, name in first_with_caveat.items():
            if found := re.search(r"(\d+ of \d+) samples left out: (.*)", caveat, re.DOTALL):
                places[name, found[2]].append(f"{found[1]} samples in {cell.cell}")
    for (name, cause), own in places.items():
        more = f" and some in {len(own) - 3} more cells" if len(own) > 3 else ""
        yield f"{name} leaves out {', '.join(own[:3])}{more}; {cause[:300]}"


def gaps(run: Run, figures: list[str]) -> dict[str, list[str]]:
    """Why figures are null: each reason, with the figures that it explains."""
    reasons: dict[str, dict[str, None]] = defaultdict(dict)
    for cell in run.cells:
        for name in figures:
            estimate = cell.metrics.get(name, Estimate())
            if estimate.value is None and estimate.reason and not not_reached(estimate):
                reasons[estimate.reason][name] = None
    return {reason: list(names) for reason, names in reasons.items()}
