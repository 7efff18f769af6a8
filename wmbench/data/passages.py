"""Reads prompts, each with its human continuation if it has one."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from wmbench.data.bundled import corpus_file
from wmbench.data.c4 import C4Passages
from wmbench.data.passage import Passage
from wmbench.errors import InputError

BUILTIN = "builtin"
C4 = "c4"
MAX_CHARACTERS = 1_000_000


def load_passages(source: str) -> Sequence[Passage]:
    if source == C4:
        return C4Passages()
    return read_file(corpus_file("passages") if source == BUILTIN else Path(source).expanduser())


@cache
def reserve() -> tuple[Passage, ...]:
    """Passages that no task reports on: for training keys and calibrating attacks."""
    return tuple(read_file(corpus_file("reserve")))


def read_file(path: Path) -> list[Passage]:
    passages = [_passage(row, f"{path}, line {number}") for number, row in _json_lines(path)]
    if not passages:
        raise InputError(f"{path} holds no prompts")
    return passages


def _json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise InputError(f"cannot read the prompts file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except json.JSONDecodeError as error:
                raise InputError(
                    f"{path}, line {number}, is not JSON ({error.msg}); prompts are read as "
                    'JSON Lines, one {"prompt": "..."} a line'
                ) from error


def _passage(row: Any, place: str) -> Passage:
    if not isinstance(row, Mapping):
        raise InputError(f'{place}: expected one object, such as {{"prompt": "..."}}')
    prompt, continuation = _field(row, "prompt", place), _field(row, "natural_text", place)
    if prompt is None:
        raise InputError(f"{place}: 'prompt' is missing or empty; its fields: {', '.join(row)}")
    return Passage(prompt, continuation, place)


def _field(row: Mapping[str, Any], name: str, place: str) -> str | None:
    keys = [key for key in row if re.sub(r"[\s_-]", "", key.lower()) == name.replace("_", "")]
    if len(keys) > 1:
        raise InputError(f"{place}: both {keys[0]!r} and {keys[1]!r} could be the {name}")
    value = row[keys[0]] if keys else None
    if value is None:
        return None
    if not isinstance(value, str):
        raise InputError(f"{place}: '{name}' must be text, not {type(value).__name__}")
    if len(value) > MAX_CHARACTERS:
        raise InputError(f"{place}: '{name}' is over the limit of {MAX_CHARACTERS:,} characters")
    if re.search("[\ud800-\udfff]", value):
        raise InputError(f"{place}: '{name}' holds half of a Unicode surrogate pair")
    return value if value.strip() else None
