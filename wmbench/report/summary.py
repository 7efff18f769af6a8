"""The words around the tables: the order of rows, the caption, the guide and the warnings."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from wmbench.records import CellResult, CellSpec, Estimate, Manifest, PluginSpec, Run
from wmbench.records.schema import CONTROL

MIN_TO_RANK = 30
MIN_FOR_ONE_PERCENT = 299

GUIDE = (
    "Gated ASR is the share of detected texts that an attack got past a detector set to 1% FPR "
    "without ruining them: higher means a stronger attack, or a weaker watermark. Raw ASR uses the "
    "scheme's own threshold and ignores quality. The bound is a per-sample Hoeffding diagnostic "
    "for detection at that threshold; lower favours the attack."
)


class Row(NamedTuple):
    spec: CellSpec
    result: CellResult

    @property
    def attack(self) -> str:
        marks = "*" * (self.spec.access == "providers") + "!" * ("weak_attack" in self.result.notes)
        return self.spec.attack + marks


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
    for spec, result in zip(run.manifest.cells, run.cells, strict=True):
        groups[spec.watermark].append(Row(spec, result))
    return {watermark: sorted(rows, key=place) for watermark, rows in groups.items()}


def caption(manifest: Manifest) -> str:
    task, data = manifest.task, manifest.data
    roles = [r for r in ("generator", "rewriter", "judge") if r in manifest.models]
    models = ", ".join(f"{role} {manifest.models[role]['id']}" for role in roles)
    kinds = {"human": data["human_negatives"], "unwatermarked": data["generated_negatives"]}
    negatives = " and ".join(f"{count} {kind}" for kind, count in kinds.items() if count)
    plugins = {**manifest.watermarks, **manifest.attacks, **manifest.metrics}
    settings = [f"{label}: {_headline(spec)}" for label, spec in plugins.items() if spec.headline]
    prompts = "the built-in corpus" if data["source"] == "builtin" else data["source"]
    parts = [
        f"Task {task['name']}: {task['samples']} samples of {task['tokens']} tokens, from {prompts}",
        f"Models: {models}",
        *(["Settings: " + "; ".join(settings)] if settings else []),
        f"Negatives: {negatives}, of which {task['negatives']['held_out']} are held out",
    ]
    return ". ".join(parts) + "."


def _headline(spec: PluginSpec) -> str:
    values = [(name, spec.parameters[name]) for name in spec.headline]
    return ", ".join(
        f"{name} {v:g}" if isinstance(v, float) else f"{name} {v}" for name, v in values
    )


def footnotes(run: Run) -> Iterator[str]:
    if any(spec.access == "providers" for spec in run.manifest.cells):
        yield (
            "* writes a new text with access to several providers. That is another threat model, "
            "gated by perplexity, so it is not ranked against rewrites."
        )
    if any("weak_attack" in cell.notes for cell in run.cells):
        yield "! most outputs fail the quality gate: too weak an attack to judge the watermark by."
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
    for check in run.manifest.checks.values():
        if check.valid:
            yield f"Check passed: {check.summary}."


def warnings(run: Run) -> Iterator[str]:
    manifest = run.manifest
    yield from _sample_size(run)
    if (held_out := manifest.task["negatives"]["held_out"]) < MIN_FOR_ONE_PERCENT:
        yield (
            f"The 1% FPR is nominal: confirming it takes {MIN_FOR_ONE_PERCENT} held-out negatives, "
            f"and this run has {held_out}."
        )
    for label, rows in ranked(run).items():
        if "unmarked" in rows[0].result.notes:
            yield f"{label}: its unattacked texts show no watermark, so no attack is credited."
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
    yield from _failures(run)


def _sample_size(run: Run) -> Iterator[str]:
    gated = [cell.metrics.get("asr_gated", Estimate()) for cell in run.cells]
    sizes = [e.n for e in gated if e.n] or [cell.n for cell in run.cells if cell.n]
    if sizes and min(sizes) < MIN_TO_RANK:
        span = f"{min(sizes)} to {max(sizes)}" if min(sizes) < max(sizes) else f"{min(sizes)}"
        yield (
            f"n = {span} is too small to rank by: where intervals overlap, the order may be chance. "
            f"Raise --samples until n is {MIN_TO_RANK} or more."
        )


def _failures(run: Run) -> Iterator[str]:
    causes, broken = defaultdict(list), {}
    for cell in run.cells:
        for cause, samples in cell.errors.items():
            shown = ", ".join(map(str, samples[:3])) + (", ..." if len(samples) > 3 else "")
            causes[cause].append(f"{len(samples)} in {cell.cell} (sample {shown})")
        for name, estimate in cell.metrics.items():
            if "error: " in (estimate.reason or ""):
                broken[name] = estimate.reason
    for cause, places in list(causes.items())[:5]:
        more = f" and in {len(places) - 3} more cells" if len(places) > 3 else ""
        yield f"Failed: {', '.join(places[:3])}{more}. {cause[:300]}"
    if len(causes) > 5:
        yield f"{sum(c.failed for c in run.cells)} samples failed in all; results.json lists them."
    for name, reason in broken.items():
        yield f"{name} could not be measured; {reason}"


def gaps(run: Run, figures: list[str]) -> dict[str, list[str]]:
    """Why figures are null: each reason, with the figures that it explains."""
    reasons: dict[str, dict[str, None]] = defaultdict(dict)
    for cell in run.cells:
        for name in figures:
            if reason := cell.metrics.get(name, Estimate()).reason:
                reasons[reason][name] = None
    return {reason: list(names) for reason, names in reasons.items()}
