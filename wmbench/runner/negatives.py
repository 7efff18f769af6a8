"""Chooses the unmarked texts on which thresholds are set and false positives are counted."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle, islice
from typing import TYPE_CHECKING, Literal

from wmbench.data.passage import Passage
from wmbench.records import Negative
from wmbench.runner.task import Negatives, Task

if TYPE_CHECKING:
    from wmbench.models.tokenizer import Tokenizer

MIN_LENGTH = 0.9
"""A human text must have this share of the samples' length: scores depend on length."""


def choose_negatives(
    task: Task, passages: Sequence[Passage], tokenizer: Tokenizer
) -> tuple[list[str], list[Passage]]:
    """Human texts, and the prompts whose unwatermarked output makes up the number.

    Both come from the end of the data, so they do not change with the sample count.
    """
    wanted = task.negatives.calibration + task.negatives.held_out
    human: dict[str, None] = {}  # a text that the data repeats must not land in both splits
    for passage in reversed(passages) if task.negatives.kind == "human" else ():
        if len(human) == wanted:
            break
        ids = tokenizer.encode((passage.continuation or "")[: 32 * task.tokens])
        if len(ids) >= MIN_LENGTH * task.tokens:
            human[tokenizer.decode(ids[: task.tokens])] = None
    return list(human), list(islice(cycle(reversed(passages)), wanted - len(human)))


def as_records(
    counts: Negatives, human: Sequence[str], generated: Sequence[str | Exception]
) -> list[Negative]:
    """The splits take turns, so that they are alike even if the data is sorted or of both kinds.

    A text that failed, or that repeats another as under greedy decoding, is left empty. It then has
    no score and is in no denominator.
    """
    total = counts.calibration + counts.held_out
    records, seen = [], set()
    for index, made in enumerate([*human, *generated]):
        text = made if isinstance(made, str) and made not in seen else ""
        seen.add(text)
        kind: Literal["human", "unwatermarked"] = "human" if index < len(human) else "unwatermarked"
        calibrates = (index + 1) * counts.calibration // total > index * counts.calibration // total
        split: Literal["calibration", "held_out"] = "calibration" if calibrates else "held_out"
        records.append(Negative(id=index, kind=kind, split=split, text=text))
    return records
