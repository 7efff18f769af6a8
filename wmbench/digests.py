"""Stable fingerprints of settings and source code: cache keys, seeds and run identities."""

import hashlib
import inspect
import json
import sys
from functools import cache
from types import CodeType, ModuleType
from typing import Any


def digest(*content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def derive_seed(*content: Any) -> int:
    """A 52-bit seed: small enough that every JSON reader keeps it exact."""
    return int(digest(*content)[:13], 16)


@cache
def code_digest(owner: Any) -> str:
    """Changes when a class's or function's code does.

    It covers the file that defines it, those of its base classes, and the files beside them that
    they import from. Code with no file, as in a notebook, is covered by its bytecode.
    """
    parts: set[str] = set()
    for item in owner.__mro__ if inspect.isclass(owner) else [owner]:
        if item.__module__.startswith(("builtins", "abc", "pydantic", "wmbench.plugins")):
            continue
        module = sys.modules.get(item.__module__)
        if module is None or not getattr(module, "__file__", None):
            members = vars(item).values() if inspect.isclass(item) else [item]
            functions = [getattr(member, "fget", member) for member in members]
            parts |= {_bytecode(f.__code__) for f in functions if inspect.isfunction(f)}
            continue
        imported = {inspect.getmodule(value) for value in vars(module).values()}
        siblings = {m for m in imported if m and module.__package__ == m.__package__ != ""}
        parts |= {_source(m) for m in {module, *siblings} if getattr(m, "__file__", None)}
        parts.add(item.__qualname__)
    return digest(sorted(parts))


def _source(module: ModuleType) -> str:
    with open(str(module.__file__), "rb") as file:  # noqa: PTH123
        return hashlib.file_digest(file, "sha256").hexdigest()


def _bytecode(code: CodeType) -> str:
    constants = [_bytecode(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    return digest(code.co_code.hex(), code.co_names, constants)
