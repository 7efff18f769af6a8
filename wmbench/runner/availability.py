"""Whether this machine can run a plan's models, found out before any weights are downloaded."""

from __future__ import annotations

from dataclasses import replace

from wmbench.errors import InputError
from wmbench.models.api.names import is_api_name
from wmbench.models.hub import locate
from wmbench.models.model import Model
from wmbench.models.session import Session
from wmbench.plugins.base import Plugin
from wmbench.runner.plan import Plan


def model_names(plan: Plan, session: Session) -> list[str]:
    names = [session.resolve(name) for name in plan.models]
    if any(map(is_api_name, names)):
        names.append(session.resolve(plan.task.api.auxiliary))
    return list(dict.fromkeys(names))


def require_models(plan: Plan, session: Session) -> None:
    for plugin in plan.plugins:
        plugin.check_machine(plan.task.device, plan.task.dtype)
    local = [name for name in model_names(plan, session) if not is_api_name(name)]
    for name in local:  # all first: a missing one is reported before torch is imported
        locate(name)
    for name in local:
        Model(name, device=plan.task.device, dtype=plan.task.dtype).check_memory()


def without_unavailable(plan: Plan, session: Session) -> Plan:
    """Leave out the task's optional parts that cannot run here, keeping the reason for each."""
    parts: dict[str, Plugin] = {**plan.attacks, **plan.metrics}
    optional = {label: p for label, p in parts.items() if p.name in plan.task.optional}
    left_out = {
        label: reason for label, p in optional.items() if (reason := obstacle(p, plan, session))
    }
    return replace(
        plan,
        attacks={label: a for label, a in plan.attacks.items() if label not in left_out},
        metrics={label: m for label, m in plan.metrics.items() if label not in left_out},
        cells=[cell for cell in plan.cells if cell.attack not in left_out],
        left_out=left_out,
    )


def obstacle(plugin: Plugin, plan: Plan, session: Session) -> str | None:
    try:
        plugin.check_machine(plan.task.device, plan.task.dtype)
        for name in map(session.resolve, plugin.workload()):
            if not is_api_name(name):
                Model(name, device=plan.task.device, dtype=plan.task.dtype).check_memory()
    except InputError as error:
        return str(error)
    return None
