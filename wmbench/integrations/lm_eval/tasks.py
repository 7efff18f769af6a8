"""Finds and loads the tasks that the user names. A task's code runs only after its checks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from lm_eval.tasks import TaskManager
from lm_eval.tasks._yaml_loader import load_yaml

from wmbench.errors import InputError, describe
from wmbench.integrations.lm_eval.questions import NEVER_SAMPLES

GENERATIVE = "generate_until"
VARIANTS = ("_generative", "_gen", "_generate_until", "_chat", "_cot")
Config = Mapping[str, Any]


def load_tasks(names: Sequence[str], unsafe_code: bool) -> dict[str, dict[str, Any]]:
    """lm-eval's `tasks` and `groups`, by name."""
    found = {name: _find(name) for name in names}
    for name, (manager, _, config) in found.items():
        _check(name, config, manager, unsafe_code)
    loaded: dict[str, dict[str, Any]] = {"tasks": {}, "groups": {}}
    for name, (manager, spec, _) in found.items():
        try:
            own = manager.load(spec)
        except ImportError as error:
            cause = describe(error.__cause__ or error)
            raise InputError(f"the code of the task '{name}' fails to import: {cause}") from error
        except Exception as error:
            raise InputError(
                f"cannot load the task '{name}' or its data set: {describe(error):.300}; "
                "a task file can name local data in dataset_kwargs.data_files"
            ) from error
        for kind, known in loaded.items():
            if twice := known.keys() & own[kind].keys():
                raise InputError(f"two of the tasks are called '{min(twice)}'")
            known |= own[kind]
    return loaded


@cache
def _builtin() -> TaskManager:
    """Indexing reads thousands of files, so a task file does without it where it can."""
    return TaskManager()


def _find(name: str) -> tuple[TaskManager, str, Config]:
    path = Path(name).expanduser()
    if path.suffix not in (".yaml", ".yml") and len(path.parts) < 2:
        manager = _builtin()
        known = {known.lower(): known for known in manager.all_tasks}
        own = name if name in manager.task_index else known.get(name.lower())
        if own is None:
            nearest = get_close_matches(name.lower(), known, n=1)
            hint = f"did you mean '{known[nearest[0]]}'?" if nearest else "see `lm-eval ls tasks`"
            raise InputError(f"unknown lm-eval task {name!r}; {hint}")
        return manager, own, {"task": [own]}
    if not path.is_file():
        raise InputError(f"there is no task file '{name}'")
    try:
        config = load_yaml(path, resolve_func=False)
    except Exception as error:
        raise InputError(f"cannot read the task file '{name}': {describe(error):.300}") from error
    if isinstance(config.get("task"), str) and "group" not in config:
        return TaskManager(include_defaults=False), str(path.resolve()), config
    if not isinstance(group := config.get("group"), str):
        raise InputError(f"'{name}' is not an lm-eval task: it needs `task: NAME`")
    # lm-eval finds a group's members only by name. Indexing the folder runs none of its code.
    manager = TaskManager(include_path=path.parent, include_defaults=False)
    if any(leaf.keys() <= {"task"} for leaf in _leaves(config, manager)):
        manager = TaskManager(include_path=path.parent)
    entry = manager.task_index.get(group)
    if not (entry and entry.yaml_path and path.samefile(entry.yaml_path)):
        raise InputError(f"'{name}' must end in .yaml, and be its folder's only '{group}'")
    return manager, group, config


def _leaves(config: Config, manager: TaskManager, above: tuple[str, ...] = ()) -> Iterator[Config]:
    """The configuration of each task that loading `config` would build."""
    if not isinstance(members := config.get("task"), list):
        yield config
        return
    for member in members:
        own = member if isinstance(member, Mapping) else {"task": member}
        name = str(own.get("group") or own.get("task"))
        if name in above:
            raise InputError(f"the group '{name}' contains itself")
        if entry := manager.task_index.get(name):
            overrides = {key: value for key, value in own.items() if key != "task"}
            own = (entry.cfg or {"task": sorted(entry.tags)}) | overrides
        yield from _leaves(own, manager, (*above, name) if entry and entry.cfg else above)


def _check(name: str, config: Config, manager: TaskManager, unsafe_code: bool) -> None:
    for leaf in _leaves(config, manager):
        own = leaf.get("task")
        if not _generates(leaf):
            kind = str(leaf["output_type"]).replace("_", " ")
            raise InputError(
                f"'{name}' is scored by likelihood ({kind}): {NEVER_SAMPLES}; "
                + _advice(name, manager)
            )
        if leaf.get("doc_to_image") or leaf.get("doc_to_audio"):
            raise InputError(f"'{own}' needs images or sound, and wmbench's models read only text")
        if leaf.get("unsafe_code") and not unsafe_code:
            raise InputError(
                f"'{own}' runs code that the model writes; allow it with --confirm-run-unsafe-code"
            )


def _generates(leaf: Config) -> bool:
    return leaf.get("output_type", GENERATIVE) in (GENERATIVE, None)


def _advice(name: str, manager: TaskManager) -> str:
    for variant in (name.lower() + suffix for suffix in VARIANTS):
        known = variant in manager.task_index
        if known and all(map(_generates, _leaves({"task": [variant]}, manager))):
            return f"use its generative variant '{variant}'"
    return f"choose a task whose output_type is {GENERATIVE}"
