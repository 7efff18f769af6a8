import json
import sys
import textwrap
from typing import Annotated, Any

import typer

KINDS = ("watermarks", "attacks", "metrics", "tasks")


def list_plugins(
    kind: Annotated[str | None, typer.Argument(help=f"One of: {', '.join(KINDS)}.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List what is installed, with parameters and defaults."""
    from wmbench.errors import unknown
    from wmbench.runner.catalogue import catalogue

    if kind is not None and kind.lower() not in KINDS:
        raise unknown("kind", kind, KINDS)
    found = {}
    for name in [kind.lower()] if kind else KINDS:
        found[name], problems = catalogue(name)
        for problem in problems:
            print(f"wmbench: {problem}", file=sys.stderr)
    if as_json:
        print(json.dumps(found[kind.lower()] if kind else found, indent=1))
    elif kind:
        print("\n\n".join(map(_in_full, found[kind.lower()])))
    else:
        for name, entries in found.items():
            print(f"{name.capitalize()}\n" + "\n".join(map(_in_brief, entries)) + "\n")
        print("`wmbench list watermarks`, and so on, explains each parameter.")


def _in_brief(entry: dict[str, Any]) -> str:
    defaults = ", ".join(_default(name, p) for name, p in entry["parameters"].items())
    lines = [
        _wrap(f"  {entry['name']:<12} ", entry["description"], 15),
        _wrap(" " * 15, defaults, 15),
    ]
    return "\n".join(filter(None, lines))


def _in_full(entry: dict[str, Any]) -> str:
    lines = [_wrap(f"{entry['name']}: ", entry["description"], 4)]
    for name, parameter in entry["parameters"].items():
        lines.append(_wrap("", f"  {_default(name, parameter):<23} {parameter['description']}", 26))
    return "\n".join(lines)


def _default(name: str, parameter: dict[str, Any]) -> str:
    value = parameter["default"]
    text = (
        "(required)"
        if parameter["required"]
        else value
        if isinstance(value, str)
        else json.dumps(value)
    )
    return f"{name}={text if len(text) <= 48 else text[:20] + '...'}"


def _wrap(lead: str, text: str, indent: int) -> str:
    return textwrap.fill(
        text, 80, initial_indent=lead, subsequent_indent=" " * indent, break_on_hyphens=False
    )
