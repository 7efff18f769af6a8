"""The cells of a run. Names and parameters are all checked here, before any model is touched."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike, fspath
from typing import Any

from wmbench.data.passage import Passage
from wmbench.data.passages import load_passages
from wmbench.errors import InputError, unknown
from wmbench.plugins import registry
from wmbench.plugins.attack import Attack
from wmbench.plugins.base import Plugin
from wmbench.plugins.metric import Metric
from wmbench.plugins.watermark import Watermark
from wmbench.records import CellSpec
from wmbench.records.schema import CONTROL
from wmbench.runner.cells import Detector, make_cells
from wmbench.runner.settings import Kind, Settings, parse_settings, variants
from wmbench.runner.task import SECTIONS, Entry, Task, load_task

BASES: tuple[type[Any], ...] = (Watermark, Attack, Metric)


@dataclass(frozen=True)
class Plan:
    task: Task
    passages: Sequence[Passage]
    watermarks: dict[str, Watermark]
    """By label."""
    detectors: dict[str, Detector]
    """The watermarks, and each further provider's."""
    attacks: dict[str, Attack]
    metrics: dict[str, Metric]
    cells: list[CellSpec]
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def prompts(self) -> Sequence[Passage]:
        return self.passages[: self.task.samples]

    @property
    def plugins(self) -> list[Plugin]:
        schemes = [detector.scheme for detector in self.detectors.values()]
        return [*schemes, *self.attacks.values(), *self.metrics.values()]

    @property
    def models(self) -> list[str]:
        """By role or id: those that the plugins declare."""
        providers = [detector.model for detector in self.detectors.values()]
        return [*providers, *(name for plugin in self.plugins for name in plugin.workload())]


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
    defaults = task.set
    with_own_parameters: set[str] = set()

    def listed(base: type[Kind], kind: str) -> list[str | Kind]:
        items = getattr(task, kind) if chosen.get(kind) is None else chosen[kind]
        found = [each for item in _as_list(items) for each in _expanded(base, item)]
        with_own_parameters.update(item.name for item in found if isinstance(item, base))
        return found

    watermarks = variants(BASES[0], listed(BASES[0], "watermarks"), defaults, settings)
    chosen_attacks = [_or_stand_in(item, task, settings) for item in listed(BASES[1], "attacks")]
    attacks = variants(BASES[1], [CONTROL, *chosen_attacks], defaults, settings)
    metrics = _metrics(listed(BASES[2], "metrics"), defaults, settings)
    if not watermarks:
        raise InputError("no watermark was chosen; see `wmbench list watermarks`")
    further = {p.scheme for attack in attacks.values() for p in attack.lineup if p.scheme}
    schemes = {name: _provider_scheme(name, defaults, settings) for name in sorted(further)}
    used = {p.name for group in (watermarks, attacks, metrics, schemes) for p in group.values()}
    _check_targets(defaults, settings, used)

    passages = load_passages(task.prompts)
    if "samples" not in overrides and "prompts" in overrides:
        task = task.model_copy(update={"samples": min(task.samples, len(passages))})
    if task.samples > len(passages):
        raise InputError(
            f"{task.samples} samples need as many prompts; '{task.prompts}' has {len(passages)}"
        )

    detectors, cells = make_cells(watermarks, attacks, schemes)
    groups: dict[str, Mapping[str, Plugin]] = {
        "watermarks": watermarks,
        "attacks": attacks,
        "metrics": metrics,
    }
    stand_ins = {real: None if real in used else other for real, other in task.stand_ins.items()}
    # What the user names is required, whatever the task says.
    optional = [
        name
        for name in task.optional
        if any(
            chosen.get(k) is None and name in {p.name for p in groups[k].values()} for k in groups
        )
    ]
    resolved = _as_task(groups, with_own_parameters)
    for scheme in schemes.values():
        resolved["set"].setdefault(scheme.name, scheme.model_dump(mode="json", exclude_unset=True))
    task = task.model_copy(update=resolved | {"stand_ins": stand_ins, "optional": optional})
    return Plan(task, passages, watermarks, detectors, attacks, metrics, cells)


def _provider_scheme(name: str, defaults: Settings, settings: Settings) -> Watermark:
    scheme, *swept = variants(BASES[0], [name], defaults, settings).values()
    if swept:
        raise InputError(f"{name} is another provider's scheme, so its parameters cannot be swept")
    return scheme


def _or_stand_in(item: str | Attack, task: Task, settings: Settings) -> str | Attack:
    """Whoever gives the real attack a parameter means the real attack."""
    if not isinstance(item, str) or (name := registry.normalise(item)) in settings:
        return item
    return task.stand_ins.get(name) or item


def _as_task(
    groups: Mapping[str, Mapping[str, Plugin]],
    with_own_parameters: set[str],
) -> dict[str, Any]:
    """The task's lists and settings from which these same plugins would be made again."""
    resolved: dict[str, Any] = {"set": {}}
    for kind, group in groups.items():
        entries: list[Entry] = []
        for plugin in group.values():
            name = plugin.name
            values = plugin.model_dump(mode="json", exclude_unset=True, by_alias=True)
            if name in with_own_parameters:  # they need not form a grid, as sweeps do
                entries.append({name: values})
                continue
            if name not in entries:
                entries.append(name)
            for parameter, value in values.items():
                swept = resolved["set"].setdefault(name, {}).setdefault(parameter, [])
                if value not in swept:
                    swept.append(value)
        resolved[kind] = entries
    for own in resolved["set"].values():
        own |= {f: v[0] for f, v in own.items() if len(v) == 1 and not isinstance(v[0], list)}
    return resolved


def _as_list(items: Any) -> list[Any]:
    if isinstance(items, str):
        return list(items.split(","))
    is_single = isinstance(items, Plugin | Mapping) or not isinstance(items, Iterable)
    return [items] if is_single else list(items)


def _expanded(base: type[Kind], item: str | Kind | Mapping[str, Any]) -> list[str | Kind]:
    if isinstance(item, Mapping):
        return [registry.create(base, name, parameters) for name, parameters in item.items()]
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
