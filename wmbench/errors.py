"""Errors that a user can act on, each one line long."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

Settings = TypeVar("Settings", bound=BaseModel)


class InputError(ValueError):
    """Something the user gave is wrong. The command line exits with status 2."""


class RunError(RuntimeError):
    """The run cannot go on, through no fault of its input or of one sample."""


def unknown(what: str, name: str, valid: Iterable[str]) -> InputError:
    names = sorted(valid)
    nearest = get_close_matches(name.lower(), names, n=1, cutoff=0.4)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from: {', '.join(names)}"
    return InputError(f"unknown {what} {name!r}; {hint if names else 'there are none'}")


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def validated(schema: type[Settings], values: dict[str, Any], owner: str) -> Settings:
    """Build `schema` from a user's values, or say in one line what is wrong with them."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
    path = []
    for part in first["loc"]:
        if part not in schema.model_fields:
            if first["type"] == "extra_forbidden":
                raise unknown(f"{owner} parameter", str(part), schema.model_fields)
            break
        path.append(str(part))
        annotation = schema.model_fields[str(part)].annotation
        for option in (annotation, *get_args(annotation)):
            if isinstance(option, type) and issubclass(option, BaseModel):
                schema = option  # type: ignore[assignment]
    where = ".".join([owner, *path])
    if first["type"] == "missing":
        raise InputError(f"{where} is required")
    problem = first["msg"].removeprefix("Value error, ")
    given = f" (got {first['input']!r:.60})" if path else ""
    raise InputError(f"{where}: {problem[0].lower()}{problem[1:]}{given}")
