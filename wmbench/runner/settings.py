"""`--set NAME.PARAM=VALUE`, and the plugin instances that settings and sweeps make."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any, TypeVar

from wmbench.errors import InputError, validated
from wmbench.plugins import registry
from wmbench.plugins.base import Plugin

Kind = TypeVar("Kind", bound=Plugin)
Settings = dict[str, dict[str, Any]]
"""By plugin, then parameter. A list is a sweep."""


def parse_settings(given: Iterable[str] | Mapping[str, Any]) -> Settings:
    """From "bira.beta=-2,-4", or {"bira.beta": [-2, -4]}."""
    settings: Settings = {}
    for target, value in given.items() if isinstance(given, Mapping) else map(_assignment, given):
        name, _, parameter = target.strip().partition(".")
        if not (name and parameter):
            raise InputError(f"a setting is NAME.PARAM, such as bira.beta, not {target!r}")
        own = settings.setdefault(registry.normalise(name), {})
        if (parameter := parameter.lower().replace("-", "_")) in own:
            raise InputError(f"{target} is set twice; for a sweep, write {target}=A,B")
        own[parameter] = value
    return settings


def _assignment(text: str) -> tuple[str, Any]:
    target, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes NAME.PARAM=VALUE, such as bira.beta=-2, not {text!r}")
    # In a sentence, a comma is followed by a space and a word.
    values = [part.strip() for part in re.split(r",(?!\s+[^\W\d])", value)]
    parsed = [None if part.lower() in ("none", "null") else part for part in values]
    return target, parsed if len(parsed) > 1 else parsed[0]


def variants(
    base: type[Kind], chosen: Sequence[str | Kind], defaults: Settings, settings: Settings
) -> dict[str, Kind]:
    """An instance for each plugin and each combination of its swept values, by label."""
    found: list[Kind] = []
    for item in chosen:
        if isinstance(item, str):
            kind, name, own = registry.load(base, item), registry.normalise(item), {}
        elif isinstance(item, base):
            kind, name = type(item), item.name
            own = {field: getattr(item, field) for field in item.model_fields_set}
        else:
            raise InputError(f"{base.kind}s are given by name or as instances, not as {item!r}")
        options = _sweeps(defaults.get(name, {})) | {field: [own[field]] for field in own}
        options |= _sweeps(settings.get(name, {}))
        if empty := [field for field in options if not options[field]]:
            raise InputError(f"{name}.{empty[0]} is an empty list; give at least one value")
        for values in product(*options.values()):
            plugin = validated(kind, dict(zip(options, values, strict=True)), name)
            if not any(type(p) is kind and p.model_dump() == plugin.model_dump() for p in found):
                found.append(plugin)
    labelled = {_label(plugin, found): plugin for plugin in found}
    if len(labelled) < len(found):
        raise InputError(f"two different {base.kind}s have the same name; rename one's class")
    return labelled


def _sweeps(values: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {field: value if isinstance(value, list) else [value] for field, value in values.items()}


def _label(plugin: Plugin, others: Sequence[Plugin]) -> str:
    """Its name, with the parameters that tell it from its namesakes."""
    namesakes = [
        o.model_dump() for o in others if type(o) is type(plugin) and o.label == plugin.label
    ]
    swept = [
        f"{field}={str(value).removesuffix('.0') if isinstance(value, float) else value}"
        for field, value in plugin.model_dump().items()
        if any(other[field] != value for other in namesakes)
    ]
    return f"{plugin.label}({','.join(swept)})" if swept else plugin.label
