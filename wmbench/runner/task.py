"""A task: the models, data and settings of a run, from a YAML file and the flags over it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field

from wmbench.data.bundled import tasks_folder
from wmbench.data.passages import BUILTIN
from wmbench.errors import InputError, describe, unknown, validated
from wmbench.models.api.settings import ApiSettings
from wmbench.models.settings import Sampling
from wmbench.plugins.registry import normalise
from wmbench.records.schema import Published

DEFAULT_TASK = "quick"
SECTIONS = ("sampling", "negatives", "api")
"""Groups of the task's own settings, which `--set` reaches as it does a plugin's."""
Entry = str | dict[str, dict[str, Any]]
"""A plugin's name, or one row with parameters of its own: `{kgw: {key: 1, delta: 4}}`."""


class Negatives(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["human", "unwatermarked"] = "human"
    calibration: int = Field(default=100, ge=1)
    held_out: int = Field(default=100, ge=1)


class Task(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    name: str
    version: int = 1
    description: str = ""
    model: str
    rewriter: str
    judge: str
    prompts: str = BUILTIN
    samples: int = Field(ge=1)
    tokens: int = Field(ge=1)
    seed: int = 0
    sampling: Sampling = Sampling()
    negatives: Negatives = Negatives()
    api: ApiSettings = ApiSettings()
    watermarks: list[Entry]
    attacks: list[Entry]
    metrics: list[Entry]
    set: dict[str, dict[str, Any]] = {}
    stand_ins: dict[str, str | None] = {}
    """By attack: the one that runs in its place, under its own name."""
    optional: list[str] = []
    """Attacks and metrics that are left out, with a warning, where their models cannot run."""
    published: Published | None = None
    device: str = "auto"
    dtype: str = "auto"


def builtin_tasks() -> dict[str, Path]:
    return {path.stem: path for path in sorted(tasks_folder().glob("*.yaml"))}


def load_task(source: str | Path, overrides: Mapping[str, Any] | None = None) -> Task:
    return validated(Task, _merged(_read(str(source)), overrides or {}), "task")


def _read(source: str) -> dict[str, Any]:
    """A task's values over those of the built-in task that it names as its `base`."""
    builtin = builtin_tasks()
    path = builtin.get(source.lower(), Path(source).expanduser())
    if not path.is_file():
        if path.suffix:
            raise InputError(f"there is no task file '{source}'")
        raise unknown("task", source, builtin)
    try:
        values = yaml.load(path.read_bytes(), _StrictLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {describe(error)}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold settings, such as `samples: 32`")
    for name in ("description", "set", *SECTIONS):
        if values.get(name) is None:  # all that stood under it may be commented out
            values.pop(name, None)
    for name in ("watermarks", "attacks", "metrics"):
        if isinstance(values.get(name), str):
            values[name] = values[name].split(",")
    if isinstance(settings := values.get("set"), dict):
        # `BIRA` must add to the base task's settings for `bira`, not replace them.
        values["set"] = {normalise(str(name)): own for name, own in settings.items()}
        if len(values["set"]) < len(settings):
            raise InputError(f"{path} names one plugin twice under `set`")
        if misplaced := [name for name in SECTIONS if name in values["set"]]:
            raise InputError(f"{path}: `{misplaced[0]}` belongs at the top level, not under `set`")
    prompts = values.get("prompts")
    if isinstance(prompts, str) and (path.parent / prompts).is_file():
        values["prompts"] = str(path.parent / prompts)
    if path == builtin[DEFAULT_TASK]:
        return values
    if (base := str(values.pop("base", DEFAULT_TASK)).lower()) not in builtin:
        raise unknown("base task", base, builtin)
    return _merged(_read(base), {"name": path.stem, "version": 1, "description": ""} | values)


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merged(base[key], value) if nested else value
    return merged


class _StrictLoader(yaml.SafeLoader):
    """PyYAML would let the second of two equal keys replace the first without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} sets '{key.value}' again")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)
