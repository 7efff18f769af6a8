"""Stable fingerprints of settings and source code: cache keys, seeds and run identities."""

import ast
import hashlib
import inspect
import json
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

_FRAMEWORK = ("builtins.", "abc.", "typing.", "pydantic.", "wmbench.plugins.")
_CONSTANTS = (bool, int, float, str, bytes, tuple)


def digest(*content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def derive_seed(*content: Any) -> int:
    """A 52-bit seed: small enough that every JSON reader keeps it exact."""
    return int(digest(*content)[:13], 16)


def code_digest(owner: Any) -> str:
    """Changes when a class's or function's code does.

    It covers the file that defines it, those of its base classes, and the files of the same package
    that they import. Code with no file, as in a notebook, is covered by its bytecode, with the
    functions and constants that it names.
    """
    parts: set[str] = set()
    for item in owner.__mro__ if inspect.isclass(owner) else [owner]:
        if f"{item.__module__}.".startswith(_FRAMEWORK):
            continue
        file = getattr(sys.modules.get(item.__module__), "__file__", None)
        if file and Path(file).is_file():
            parts |= {item.__qualname__, *_sources(item)}
        else:
            parts.update(_live_code(item, set()))
    return digest(sorted(parts))


@cache  # by object: a file that is edited but not imported again still runs as it was
def _sources(item: Any) -> frozenset[str]:
    module = sys.modules[item.__module__]
    first = Path(str(module.__file__))
    package = module.__package__.split(".") if module.__package__ else []
    root = first.parents[min(len(package), len(first.parents) - 1)]
    # A built-in scheme's texts must outlast a change to the reports, so it stops at its own folder.
    scope = first.parent if package[:1] == ["wmbench"] else root.joinpath(*package[:1])
    found, pending = {}, [first]
    while pending:
        if (path := pending.pop()) in found:
            continue
        source = path.read_bytes()
        found[path] = hashlib.sha256(source).hexdigest()
        for stem in _imported(source, path, root) if path.suffix == ".py" else ():
            files = (stem.parent / f"{stem.name}.py", stem / "__init__.py")
            near = (f for f in files if (f.is_relative_to(scope) if package else f.parent == scope))
            pending += filter(Path.is_file, near)
    return frozenset(found.values())


def _imported(source: bytes, path: Path, root: Path) -> Iterator[Path]:
    """Where each module that a file imports would lie, without its suffix."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # it is being edited, or is imported only on another platform
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (root.joinpath(*alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = path.parents[node.level - 1] if node.level else root
            parent = start.joinpath(*(node.module or "").split("."))
            yield from (parent, *(parent / alias.name for alias in node.names))


def _live_code(item: Any, seen: set[int]) -> Iterator[str]:
    if id(item) in seen:
        return
    seen.add(id(item))
    if inspect.isclass(item):
        for name, member in vars(item).items():
            if isinstance(member, _CONSTANTS) and not name.startswith("__"):
                yield f"{name}={member!r}"
            function = getattr(member, "fget", None) or getattr(member, "__wrapped__", member)
            if inspect.isfunction(function):
                yield from _live_code(function, seen)
        return
    codes = list(_nested(item.__code__))
    for code in codes:
        constants = [repr(c) for c in code.co_consts if not isinstance(c, CodeType)]
        yield digest(code.co_qualname, code.co_code.hex(), code.co_names, constants)
    yield repr([value for value in item.__defaults__ or () if isinstance(value, _CONSTANTS)])
    for name in {name for code in codes for name in code.co_names}:
        value = item.__globals__.get(name)
        value = getattr(value, "__wrapped__", value)
        if isinstance(value, _CONSTANTS):
            yield f"{name}={value!r}"
        elif (inspect.isfunction(value) or inspect.isclass(value)) and (
            value.__module__ == item.__module__
        ):
            yield from _live_code(value, seen)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
