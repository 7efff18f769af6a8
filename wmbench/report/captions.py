"""What a table must say of its run, and of its rows' marks, to be read on its own."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from wmbench.records import Manifest, PluginSpec, Run

ROLES = ("generator", "rewriter", "judge")
PROVIDERS = (
    "* writes a new text with access to several providers. That is another threat model, "
    "gated by perplexity, so it is not ranked against rewrites."
)
WEAK = "! most outputs fail the quality gate: too weak an attack to judge the watermark by."


def caption(run: Run) -> str:
    manifest, task, source = run.manifest, run.manifest.task, run.manifest.data["source"]
    settings = "; ".join(
        part
        for plugins in (manifest.watermarks, manifest.attacks, manifest.metrics)
        for part in _settings(manifest, plugins)
    )
    parts = [
        f"Task {task['name']}: {task['samples']} samples of {task['tokens']} tokens, "
        f"from {'the built-in corpus' if source == 'builtin' else source}",
        f"Models: {_models(manifest)}",
        *([f"Settings: {settings}"] if settings else []),
        f"Negatives: {_negatives(run)}",
    ]
    return ". ".join(parts) + "."


def marks(run: Run) -> Iterator[str]:
    if any(spec.access == "providers" for spec in run.manifest.cells):
        yield PROVIDERS
    if any("weak_attack" in cell.notes for cell in run.cells):
        yield WEAK
    yield from dict.fromkeys(stand_ins(run.manifest).values())


def stand_ins(manifest: Manifest) -> dict[str, str]:
    """A note for each attack that runs in another's place, by its label."""
    real = {spec.name: spec.name.removesuffix("-standin") for spec in manifest.attacks.values()}
    real |= {other: name for name, other in manifest.task.get("stand_ins", {}).items()}
    return {
        label: f"{spec.name} is a stand-in, not the real attack: its figures are not those of "
        f"{real[spec.name]}."
        for label, spec in manifest.attacks.items()
        if real[spec.name] != spec.name
    }


def rewriter(manifest: Manifest, spec: PluginSpec) -> str | None:
    """The id of the model that an attack rewrote with."""
    name = spec.parameters.get("rewriter")
    role = "rewriter" if name == "default" else name
    return None if role is None else manifest.models.get(str(role), {}).get("id", str(name))


def setting(value: Any) -> str:
    if isinstance(value, list):
        return " and ".join(map(setting, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _headline(manifest: Manifest, spec: PluginSpec) -> dict[str, str]:
    values = {name: setting(spec.parameters[name]) for name in spec.headline}
    values = {name: value for name, value in values.items() if value}
    if spec.parameters.get("rewriter", "default") != "default":
        values["rewriter"] = str(rewriter(manifest, spec))
    return values


def _models(manifest: Manifest) -> str:
    ids = {name: model["id"] for name, model in manifest.models.items()}
    roles = {role: ids[role] for role in ROLES if role in ids}
    specs = [*manifest.watermarks.values(), *manifest.attacks.values(), *manifest.metrics.values()]
    named = {*roles.values(), *(v for spec in specs for v in _headline(manifest, spec).values())}
    others = ", ".join(dict.fromkeys(own for own in ids.values() if own not in named))
    return ", ".join(map(" ".join, roles.items())) + (f"; also {others}" if others else "")


def _settings(manifest: Manifest, plugins: Mapping[str, PluginSpec]) -> Iterator[str]:
    """A sweep's rows share one entry. Only what their labels do not tell is given row by row."""
    kinds: dict[str, dict[str, dict[str, str]]] = defaultdict(dict)
    for label, spec in plugins.items():
        kinds[re.split("[(#@]", label)[0]][label] = _headline(manifest, spec)
    for kind, rows in kinds.items():
        shared, own = [], defaultdict(list)
        for name in dict.fromkeys(name for values in rows.values() for name in values):
            values = {label: row[name] for label, row in rows.items() if name in row}
            distinct = list(dict.fromkeys(values.values()))
            told = all(f"{name}={value}" in label for label, value in values.items())
            if len(values) == len(rows) and (len(distinct) == 1 or told):
                shared.append(f"{name} {' / '.join(distinct)}")
            else:
                for label, value in values.items():
                    own[label].append(f"{name} {value}")
        for label, parts in [(kind, shared), *own.items()]:
            if parts:
                yield f"{label}: {', '.join(parts)}"


def _negatives(run: Run) -> str:
    # A generated negative that failed, or repeats another, has no text and was never scored.
    used = [negative for negative in run.negatives if negative.text]
    kinds = " and ".join(f"{n} {kind}" for kind, n in Counter(own.kind for own in used).items())
    held_out = sum(negative.split == "held_out" for negative in used)
    return f"{kinds}, of which {held_out} are held out" if used else "none"
