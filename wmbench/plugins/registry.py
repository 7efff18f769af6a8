"""Finds plugins through entry points. The built-in ones have no other way in."""

import re
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

from wmbench.errors import InputError, describe, unknown, validated
from wmbench.plugins.base import Plugin

Kind = TypeVar("Kind", bound=Plugin)
ALIASES = "wmbench.aliases"


def normalise(name: str) -> str:
    """The name that records use: in lower case, with hyphens, and no alias."""
    return _aliases().get(_spelling(name), _spelling(name))


def _spelling(name: str) -> str:
    return name.strip().lower().replace("_", "-")


@cache
def _aliases() -> dict[str, str]:
    """Entry points such as `aar = "exp"`. An alias never hides a plugin of that name."""
    points = entry_points()
    groups = [group for group in points.groups if group.startswith("wmbench.") and group != ALIASES]
    taken = {_spelling(name) for group in groups for name in points.select(group=group).names}
    given = {_spelling(p.name): _spelling(p.value) for p in points.select(group=ALIASES)}
    return {alias: name for alias, name in given.items() if alias not in taken}


@cache
def _installed(kind: str) -> dict[str, list[EntryPoint]]:
    found: dict[str, list[EntryPoint]] = {}
    for point in entry_points(group=f"wmbench.{kind}s"):
        found.setdefault(_spelling(point.name), []).append(point)
    return dict(sorted(found.items()))


def names(base: type[Plugin]) -> list[str]:
    return list(_installed(base.kind))


def load(base: type[Kind], name: str) -> type[Kind]:
    points = _installed(base.kind).get(normalise(name))
    if not points:
        raise unknown(base.kind, name, names(base))
    packages = " and ".join(point.dist.name if point.dist else point.module for point in points)
    if len(points) > 1:
        raise InputError(f"the {base.kind} '{name}' is defined by both {packages}; uninstall one")
    try:
        plugin = points[0].load()
    except Exception as error:
        cause = describe(error)
        raise InputError(
            f"the {base.kind} '{name}' of {packages} fails to load: {cause}"
        ) from error
    if not (isinstance(plugin, type) and issubclass(plugin, base)):
        raise InputError(f"'{name}' of {packages} is not a subclass of wmbench.{base.__name__}")
    return plugin


def create(base: type[Kind], name: str, parameters: dict[str, Any]) -> Kind:
    return validated(load(base, name), parameters, normalise(name))


def name_of(plugin: type[Plugin]) -> str:
    """Its entry point's name; for a class that has none, its own name with hyphens."""
    for name, points in _installed(plugin.kind).items():
        for point in points:
            # A package may offer, at its top, a class that one of its modules defines.
            inside = f"{plugin.__module__}.".startswith(f"{point.module}.")
            if inside and point.attr == plugin.__qualname__:
                return name
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", plugin.__name__).lower()


def load_all(base: type[Kind]) -> tuple[dict[str, type[Kind]], dict[str, str]]:
    """The plugins that load, and what is wrong with each of the others."""
    loaded, broken = {}, {}
    for name in names(base):
        try:
            loaded[name] = load(base, name)
        except InputError as error:
            broken[name] = str(error)
    return loaded, broken
