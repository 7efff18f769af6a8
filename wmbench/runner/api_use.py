"""What a plan asks of models behind an API: whether they can give it, and about how much it is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wmbench.models.api.errors import needs_local
from wmbench.models.api.names import is_api_name
from wmbench.models.session import Session
from wmbench.plugins.attack import Attack
from wmbench.plugins.base import Plugin
from wmbench.runner.plan import Plan
from wmbench.runner.task import Task

INSTRUCTION_TOKENS = 70
RATING_TOKENS = 2


class Use(NamedTuple):
    model: str
    plugin: Plugin
    cells: int


@dataclass
class Usage:
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0


def api_uses(plan: Plan, session: Session) -> list[Use]:
    """Raises `InputError` for a use that needs logits."""
    if is_api_name(plan.task.model):
        raise needs_local(plan.task.model, "the generator")
    cells = [cell for cell in plan.cells if cell.reason is None]
    rewritten = sum(cell.access != "providers" for cell in cells)
    plugins: list[tuple[Plugin, int]] = [(scheme, 0) for scheme in plan.watermarks.values()]
    plugins += [(a, sum(c.attack == label for c in cells)) for label, a in plan.attacks.items()]
    plugins += [(metric, rewritten) for metric in plan.metrics.values()]
    uses = [
        Use(name, plugin, count)
        for plugin, count in plugins
        for name in map(session.resolve, plugin.workload())
        if is_api_name(name)
    ]
    for use in uses:
        if use.plugin.model_access == "logits":
            raise needs_local(use.model, use.plugin.name)
    return uses


def try_servers(uses: Sequence[Use], session: Session) -> None:
    """A wrong key, model or tokenizer is reported now, not after all texts have been generated."""
    for name in dict.fromkeys(use.model for use in uses):
        bias = any(use.model == name and use.plugin.model_access == "bias" for use in uses)
        session.exchange.check(session.api_model(name), bias)


def expected_usage(uses: Sequence[Use], task: Task) -> dict[str, Usage]:
    """At one call a text: an attack sends one text and gets one, and a metric sends two."""
    found: dict[str, Usage] = {}
    for name, plugin, cells in uses:
        usage, calls = found.setdefault(name, Usage()), cells * task.samples
        rewrites = isinstance(plugin, Attack)
        usage.calls += calls
        usage.prompt_tokens += calls * (INSTRUCTION_TOKENS + task.tokens * (1 if rewrites else 2))
        usage.completion_tokens += calls * (task.tokens if rewrites else RATING_TOKENS)
    return found
