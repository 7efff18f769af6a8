"""The cells of a run. Names and parameters are all checked here, before any model is touched."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

from wmbench.data.passages import Passage, load_passages
from wmbench.errors import InputError, unknown
from wmbench.plugins import registry
from wmbench.plugins.attack import Attack
from wmbench.plugins.base import Plugin
from wmbench.plugins.metric import Metric
from wmbench.plugins.watermark import Watermark
from wmbench.records import CellSpec
from wmbench.records.schema import CONTROL
from wmbench.runner.settings import Kind, Settings, parse_settings, variants
from wmbench.runner.task import SECTIONS, Task, load_task

BASES: tuple[type[Any], ...] = (Watermark, Attack, Metric)


@dataclass(frozen=True)
class Plan:
    task: Task
    passages: list[Passage]
    watermarks: dict[str, Watermark]
    """By label."""
    detectors: dict[str, Watermark]
    """The watermarks, and each further provider's copy under its own key."""
    attacks: dict[str, Attack]
    metrics: dict[str, Metric]
    cells: list[CellSpec]

    @property
    def prompts(self) -> list[Passage]:
        return self.passages[: self.task.samples]

    @property
    def models(self) -> list[str]:
        """By role or id: those that the plugins declare."""
        plugins = [*self.watermarks.values(), *self.attacks.values(), *self.metrics.values()]
        return ["generator", *(name for plugin in plugins for name in plugin.workload())]


def make_plan(
    source: str | PathLike[str],
    chosen: Mapping[str, Any],
    assignments: Iterable[str] | Mapping[str, Any],
    **given: Any,
) -> Plan:
    """`chosen` holds the watermarks, attacks and metrics. Whatever is None comes from the task."""
    settings = parse_settings([assignments] if isinstance(assignments, str) else assignments)
    overrides = {
        k: fspath(v) if isinstance(v, PathLike) else v for k, v in given.items() if v is not None
    }
    sections = {name: settings[name] for name in SECTIONS if name in settings}
    settings = {name: values for name, values in settings.items() if name not in SECTIONS}
    task = load_task(fspath(source), {**overrides, **sections})
    defaults = {registry.normalise(name): values for name, values in task.set.items()}

    def listed(base: type[Kind], kind: str) -> list[str | Kind]:
        items = getattr(task, kind) if chosen.get(kind) is None else chosen[kind]
        items = (
            items.split(",")
            if isinstance(items, str)
            else [items]
            if isinstance(items, Plugin)
            else items
        )
        return [each for item in items for each in _expanded(base, item)]

    watermarks = variants(BASES[0], listed(BASES[0], "watermarks"), defaults, settings)
    attacks = variants(BASES[1], [CONTROL, *listed(BASES[1], "attacks")], defaults, settings)
    metrics = _metrics(listed(BASES[2], "metrics"), defaults, settings)
    if not watermarks:
        raise InputError("no watermark was chosen; see `wmbench list watermarks`")
    used = {plugin.name for group in (watermarks, attacks, metrics) for plugin in group.values()}
    _check_targets(defaults, settings, used)

    passages = load_passages(task.prompts)
    if "samples" not in overrides and "prompts" in overrides:
        task = task.model_copy(update={"samples": min(task.samples, len(passages))})
    if task.samples > len(passages):
        raise InputError(
            f"{task.samples} samples were asked for, but '{task.prompts}' has {len(passages)} prompts"
        )

    detectors, cells = dict(watermarks), []
    for label, scheme in watermarks.items():
        for attack_label, attack in attacks.items():
            reason = _obstacle(scheme, attack)
            others = {
                f"{label}#{index + 1}": scheme.model_copy(
                    update={"key": (scheme.key + index) % 2**64}
                )
                for index in range(1, 1 if reason else attack.provider_count)
            }
            detectors |= others
            cells.append(
                CellSpec(
                    cell=f"{label}/{attack_label}",
                    watermark=label,
                    attack=attack_label,
                    access=attack.access,
                    detectors=[label, *others],
                    reason=reason,
                )
            )
    merged = {name: defaults.get(name, {}) | settings.get(name, {}) for name in sorted(used)}
    resolved: dict[str, Any] = {"set": {name: own for name, own in merged.items() if own}}
    for kind, group in (("watermarks", watermarks), ("attacks", attacks), ("metrics", metrics)):
        resolved[kind] = list(dict.fromkeys(plugin.name for plugin in group.values()))
    return Plan(
        task.model_copy(update=resolved), passages, watermarks, detectors, attacks, metrics, cells
    )


def _expanded(base: type[Kind], item: str | Kind) -> list[str | Kind]:
    if not isinstance(item, str):
        return [item]
    name = registry.normalise(item)
    return [*registry.names(base)] if name == "all" else [item.strip()] if name else []


def _metrics(
    chosen: list[str | Metric], defaults: Settings, settings: Settings
) -> dict[str, Metric]:
    owners = [_owner(item) if isinstance(item, str) else item for item in chosen]
    metrics = variants(BASES[2], owners, defaults, settings)
    while missing := [n for m in metrics.values() for n in m.needs if n not in metrics]:
        _refuse_sweeps(metrics)
        metrics |= variants(BASES[2], missing, defaults, settings)
    _refuse_sweeps(metrics)
    return metrics


def _refuse_sweeps(metrics: Mapping[str, Metric]) -> None:
    if swept := [metric.name for label, metric in metrics.items() if label != metric.name]:
        raise InputError(f"a metric takes one value for each parameter, but {swept[0]} has several")


def _owner(name: str) -> str:
    """`asr_gated` and `tpr@1%` name the metrics that report them."""
    installed = registry.names(Metric)
    if registry.normalise(name) not in installed:
        for candidate, metric in registry.load_all(BASES[2])[0].items():
            if name.lower().replace("-", "_") in metric.figures:
                return candidate
    return name


def _check_targets(defaults: Settings, settings: Settings, used: set[str]) -> None:
    known = used.union(*map(registry.names, BASES))
    for name in [*defaults, *settings]:
        if name not in known:
            raise unknown("plugin", name, [*known, *SECTIONS])
        if name in settings and name not in used:
            raise InputError(f"'{name}' is given a setting, but is not part of this run")


def _obstacle(scheme: Watermark, attack: Attack) -> str | None:
    if attack.access == "providers" and not scheme.is_token_level:
        return f"{scheme.name} has no next-token distribution for {attack.name} to use"
    return None
