"""The Python function behind `wmbench quality`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from wmbench.errors import InputError, unknown, validated
from wmbench.integrations.lm_eval.model import Location, session_for
from wmbench.integrations.lm_eval.questions import Decoding
from wmbench.integrations.lm_eval.records import Comparison, RowResult
from wmbench.integrations.lm_eval.rows import Assignments, plan_for, settings_of
from wmbench.integrations.lm_eval.table import render
from wmbench.models.settings import Sampling
from wmbench.plugins.attack import Attack
from wmbench.plugins.watermark import Watermark
from wmbench.runner.availability import require_models

PAPER_SAMPLING = {"temperature": 1.0, "top_k": 10}


@dataclass(frozen=True, repr=False)
class Quality:
    """A comparison and its folder. It prints as its table."""

    records: Comparison
    path: Path

    def row(self, name: str, task: str | None = None) -> RowResult:
        """A row such as "plain", "kgw" or "kgw/wash". `task` is needed if there are several."""
        tasks = {own.task: own for own in self.records.tasks if task or own.shown}
        if task is None and len(tasks) > 1:
            raise InputError(f"name one of the tasks: {', '.join(tasks)}")
        if (task := task or next(iter(tasks))) not in tasks:
            raise unknown("task", task, tasks)
        if name not in tasks[task].rows:
            raise unknown("row", name, tasks[task].rows)
        return tasks[task].rows[name]

    def __repr__(self) -> str:
        return render(self.records)


def quality(
    tasks: Location | Sequence[Location],
    *,
    model: Location | None = None,
    watermarks: str | Sequence[str | Watermark] = "kgw",
    attacks: str | Sequence[str | Attack] = "wash",
    set: Assignments = (),
    samples: int | None = None,
    shots: int | None = None,
    tokens: int | None = None,
    chat: bool = False,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int = 0,
    out: Location | None = None,
    cache: Location | None = None,
    device: str | None = None,
    dtype: str | None = None,
    confirm_run_unsafe_code: bool = False,
    progress: bool = True,
) -> Quality:
    """Score a plain, a watermarked and a mixed model on lm-eval tasks, by name or YAML file.

    Sampling is at temperature 1 with top-k 10 unless given, whatever the tasks ask for.
    """
    names = _names(tasks)
    for name, value, least in (("samples", samples, 1), ("shots", shots, 0)):
        if value is not None and not (isinstance(value, int) and value >= least):
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    settings = settings_of(set)
    flags = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    sampling = _sampling(flags, settings.pop("sampling", {}))
    decoding = validated(
        Decoding, {"seed": seed, "tokens": tokens, "sampling": sampling}, "quality"
    )
    plan = plan_for(watermarks, attacks, settings, model=model, device=device, dtype=dtype)

    # These take seconds to import, so a wrong option is reported first.
    from wmbench.integrations.lm_eval.comparing import compare
    from wmbench.integrations.lm_eval.suite import Suite

    suite = Suite(names, samples, shots, chat, confirm_run_unsafe_code)
    folder = None if out is None else Path(out).expanduser()
    with closing(session_for(plan.task.model, cache, True, device, dtype)) as session:
        require_models(plan, session)
        return Quality(*compare(plan, suite, session, decoding, chat, folder, progress))


def _names(tasks: Location | Sequence[Location]) -> list[str]:
    given = [fspath(task) for task in ([tasks] if isinstance(tasks, str | PathLike) else tasks)]
    parts = (part.strip() for n in given for part in ([n] if Path(n).is_file() else n.split(",")))
    if not (names := list(filter(None, parts))):
        raise InputError("name at least one lm-eval task, such as gsm8k")
    return names


def _sampling(flags: dict[str, Any], settings: dict[str, Any]) -> Sampling:
    given = {name: value for name, value in flags.items() if value is not None}
    if twice := given.keys() & settings.keys():
        raise InputError(f"sampling.{min(twice)} is set twice")
    sampling = validated(Sampling, PAPER_SAMPLING | given | settings, "sampling")
    if sampling.kept == 1:
        raise InputError(
            "greedy decoding hides most watermarks; keep the temperature above 0 and top-k above 1"
        )
    return sampling
