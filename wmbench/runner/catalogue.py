"""Descriptions of the installed plugins and the built-in tasks."""

import inspect
from typing import Any

from pydantic_core import to_jsonable_python

from wmbench.plugins import registry
from wmbench.plugins.base import Plugin
from wmbench.runner.plan import BASES
from wmbench.runner.task import builtin_tasks, load_task

TASK_FIELDS = ("model", "rewriter", "judge", "prompts", "samples", "tokens", "attacks")


def catalogue(kind: str) -> tuple[list[dict[str, Any]], list[str]]:
    """The entries of one kind, and what is wrong with any that fail to load."""
    if kind == "tasks":
        return [_task(name) for name in builtin_tasks()], []
    plugins, broken = registry.load_all(next(base for base in BASES if f"{base.kind}s" == kind))
    return [_plugin(name, plugin) for name, plugin in plugins.items()], list(broken.values())


def _plugin(name: str, plugin: type[Plugin]) -> dict[str, Any]:
    parameters = {
        field: {
            "default": None
            if info.is_required()
            else to_jsonable_python(info.get_default(call_default_factory=True)),
            "required": info.is_required(),
            "description": " ".join((info.description or "").split()),
        }
        for field, info in plugin.model_fields.items()
    }
    summary = inspect.cleandoc(plugin.__doc__ or "").partition("\n\n")[0]
    return {
        "name": name,
        "description": " ".join(summary.split()) or name,
        "parameters": parameters,
    }


def _task(name: str) -> dict[str, Any]:
    task = load_task(name)
    parameters = {
        field: {"default": getattr(task, field), "required": False, "description": ""}
        for field in TASK_FIELDS
    }
    return {"name": name, "description": task.description, "parameters": parameters}
