"""The models to compare: plain, watermarked and mixed, from the cells that `run` would have."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from wmbench.attacks.mixture import Mixture
from wmbench.errors import InputError
from wmbench.plugins import registry
from wmbench.plugins.attack import Attack
from wmbench.plugins.watermark import Watermark
from wmbench.records.schema import CONTROL
from wmbench.runner.plan import Plan, make_plan
from wmbench.runner.settings import Settings, parse_settings, variants
from wmbench.runner.task import DEFAULT_TASK, SECTIONS

PLAIN = "plain"
Assignments = Mapping[str, Any] | Iterable[str]


class Row(NamedTuple):
    label: str = PLAIN
    attack: Attack | None = None
    models: tuple[str, ...] = ("generator",)
    """Each provider's."""
    schemes: Mapping[str, Watermark] = {}
    """By detector's label. Empty if the row is unwatermarked."""
    detectors: tuple[str, ...] = ()
    """Each provider's."""
    baseline: str | None = None
    """For a mixture of several models: the row of that mixture without watermarks."""


def settings_of(given: Assignments) -> Settings:
    return parse_settings([given] if isinstance(given, str) else given)


def plan_for(watermarks: Any, attacks: Any, settings: Settings, **given: Any) -> Plan:
    if sections := [name for name in SECTIONS if name in settings]:
        raise InputError(f"the {sections[0]}.* settings do not apply here")
    flat = {f"{name}.{key}": own[key] for name, own in settings.items() for key in own}
    chosen = {"watermarks": watermarks, "attacks": _without_all(attacks), "metrics": []}
    plan = make_plan(DEFAULT_TASK, chosen, flat, **given)
    for label, attack in plan.attacks.items():
        if label != CONTROL:
            _require_mixture(attack)
    return plan


def rows_of(plan: Plan) -> tuple[list[Row], dict[str, str]]:
    """The rows, unwatermarked ones first, and why each of the other cells is left out."""
    unmarked, marked, left_out = {PLAIN: Row()}, [], {}
    for cell in plan.cells:
        attack = None if cell.attack == CONTROL else plan.attacks[cell.attack]
        label = cell.cell if attack else cell.watermark
        if not plan.watermarks[cell.watermark].is_token_level:
            left_out[label] = f"{cell.watermark} writes a fixed length, so it cannot end an answer"
        elif cell.reason:
            left_out[label] = cell.reason
        else:
            base = _unmarked(attack, cell.attack)
            baseline = base.label if len(set(base.models)) > 1 else None
            if baseline:
                unmarked[baseline] = base
            schemes = {name: plan.detectors[name].scheme for name in cell.detectors}
            marked.append(Row(label, attack, base.models, schemes, tuple(cell.detectors), baseline))
    if not marked:
        raise InputError(next(iter(left_out.values())))
    return [*unmarked.values(), *marked], left_out


def single_row(
    watermark: Watermark | str | None, attack: Attack | str | None, settings: Settings
) -> Row:
    if watermark is None:
        attacks = variants(Attack, [attack or CONTROL], {}, settings)  # type: ignore[type-abstract]
        if stray := settings.keys() - {chosen.name for chosen in attacks.values()}:
            raise InputError(f"'{min(stray)}' is given a setting, but is not part of this model")
        rows = [
            Row() if label == CONTROL else _unmarked(_require_mixture(chosen), label)
            for label, chosen in attacks.items()
        ]
    else:
        plan = plan_for([watermark], [attack or CONTROL], settings)
        every, left_out = rows_of(plan)
        if left_out:
            raise InputError(next(iter(left_out.values())))
        mixed = len(plan.attacks) > 1
        rows = [row for row in every if row.schemes and bool(row.attack) == mixed]
    if len(rows) > 1:
        raise InputError("one model takes one value for each setting; wmbench.quality() sweeps")
    return rows[0]


def _unmarked(attack: Attack | None, label: str) -> Row:
    if attack is None:
        return Row()
    return Row(f"{PLAIN}/{label}", attack, tuple(provider.model for provider in attack.lineup))


def _mixtures() -> list[str]:
    installed, _ = registry.load_all(Attack)  # type: ignore[type-abstract]
    return [name for name, kind in installed.items() if _mixes(kind)]


def _mixes(kind: type[Attack]) -> bool:
    """A preparation belongs to a run: it may query that run's prompts and models."""
    return issubclass(kind, Mixture) and kind.prepare is Attack.prepare


def _require_mixture(attack: Attack) -> Attack:
    if not _mixes(type(attack)):
        raise InputError(
            f"{attack.name} does not answer a prompt by mixing providers; "
            f"choose from: {', '.join(_mixtures())}"
        )
    return attack


def _without_all(attacks: Any) -> Any:
    """Here `all` is every mixture."""
    items = attacks.split(",") if isinstance(attacks, str) else attacks
    if not isinstance(items, Sequence):
        return items
    groups = (_mixtures() if str(item).strip().lower() == "all" else [item] for item in items)
    return [item for group in groups for item in group]
