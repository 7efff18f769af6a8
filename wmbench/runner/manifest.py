"""Describes a run, and keeps it from overwriting a different one."""

from __future__ import annotations

import re
from importlib.metadata import PackageNotFoundError, version
from itertools import count
from pathlib import Path
from typing import Any

from wmbench.digests import code_digest, digest
from wmbench.errors import InputError
from wmbench.models.api.model import ApiModel, served_revision
from wmbench.models.api.names import is_api_name
from wmbench.models.hub import locate
from wmbench.models.session import Session
from wmbench.plugins.base import Plugin
from wmbench.records import Manifest, PluginSpec
from wmbench.records.run import read_document
from wmbench.runner.pipeline import Pipeline
from wmbench.runner.plan import Plan

PACKAGES = (
    "wmbench",
    "torch",
    "transformers",
    "sentence-transformers",
    "numpy",
    "scipy",
    "scikit-learn",
    "sacrebleu",
)
RUN_FILES = (
    "samples.jsonl",
    "negatives.jsonl",
    "results.json",
    "timings.json",
    "leaderboard.md",
    "report.html",
    "figures",
)


def fingerprints(plan: Plan, session: Session) -> list[str]:
    def plugin(used: Plugin) -> Any:
        models = [session.handle(name).identity for name in used.workload()]
        return used.model_dump(mode="json"), code_digest(type(used)), models

    settings = plan.task.model_dump(
        mode="json", include={"tokens", "seed", "sampling", "negatives"}
    )
    shared = digest(settings, session.model("generator").identity, _data_digest(plan))
    cells = [
        (*(plan.detectors[label].scheme for label in cell.detectors), plan.attacks[cell.attack])
        for cell in plan.cells
    ]
    parts = [*cells, *((metric,) for metric in plan.metrics.values())]
    return [digest(shared, [plugin(used) for used in part]) for part in parts]


def choose_folder(out: Path | None, plan: Plan, session: Session, prints: list[str]) -> Path:
    """A folder may be written again by the same run, or by one that only adds to it."""
    if out is not None:
        if obstacle := _obstacle(out, plan, session, prints):
            raise InputError(f"'{out}' {obstacle}")
        return out
    name = re.sub(r"[^\w-]+", "-", plan.task.name)
    stem = f"{name}-{digest(sorted(prints), plan.task.samples)[:8]}"
    folders = (Path("runs") / (f"{stem}-{n}" if n > 1 else stem) for n in count(1))
    return next(folder for folder in folders if not _obstacle(folder, plan, session, prints))


def _obstacle(folder: Path, plan: Plan, session: Session, prints: list[str]) -> str | None:
    if not (folder / "manifest.json").exists():
        taken = [name for name in RUN_FILES if (folder / name).exists()]
        return f"already has a {taken[0]} that is no run's; choose another --out" if taken else None
    old = read_document(folder / "manifest.json", Manifest)
    if (
        set(old.fingerprints) <= set(prints)
        and old.task["samples"] <= plan.task.samples
        # A fingerprint covers only the models that a plugin declares.
        and all(_revision(session, name) == was["revision"] for name, was in old.models.items())
    ):
        return None
    return (
        "holds a different run; choose another --out (finished model calls are reused) or delete it"
    )


def _revision(session: Session, role: str) -> str | None:
    name = session.resolve(role)
    if name in session.models:
        return session.models[name].checkpoint.revision
    try:
        if is_api_name(name):
            return served_revision(name)
        return locate(name).revision
    except InputError:
        return None


def describe_run(pipeline: Pipeline, prints: list[str]) -> Manifest:
    plan, session = pipeline.plan, pipeline.session
    return Manifest(
        task=plan.task.model_dump(mode="json"),
        models={role: _described(session, role) for role in sorted(session.asked_for)},
        data={
            "source": plan.task.prompts,
            "digest": _data_digest(plan),
            "passages": len(plan.passages),
            "human_negatives": len(pipeline.human),
            "generated_negatives": len(pipeline.negative_prompts),
        },
        watermarks={
            label: _spec(
                marker.watermark,
                weights=marker.ctx.weight_digests,
                details={"model": marker.ctx.generator},
            )
            for label, marker in pipeline.markers.items()
        },
        attacks={
            label: _spec(attack, details=pipeline.preparations[label])
            for label, attack in pipeline.attacks.items()
        },
        metrics={label: _spec(metric) for label, metric in plan.metrics.items()},
        cells=plan.cells,
        left_out=plan.left_out,
        checks=pipeline.checks,
        probes=pipeline.probes,
        versions={package: _version(package) for package in PACKAGES},
        fingerprints=prints,
    )


def _described(session: Session, role: str) -> dict[str, Any]:
    model = session.handle(role)
    return model.describe(role) if isinstance(model, ApiModel) else model.describe()


def _spec(plugin: Plugin, **more: Any) -> PluginSpec:
    return PluginSpec(
        name=plugin.name,
        parameters=plugin.model_dump(mode="json"),
        code=code_digest(type(plugin)),
        headline=list(plugin.headline),
        **more,
    )


def _data_digest(plan: Plan) -> str:
    return digest([(passage.prompt, passage.continuation) for passage in plan.passages])


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"
