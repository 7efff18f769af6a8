"""Asks every row the same questions, has lm-eval score them, and stores the comparison."""

from __future__ import annotations

import json
import re
import sys
import time
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from wmbench.digests import code_digest, digest
from wmbench.errors import InputError, RunError
from wmbench.integrations.lm_eval.answering import Answer, Answerer
from wmbench.integrations.lm_eval.model import RowLM
from wmbench.integrations.lm_eval.questions import Decoding, Question, questions_of
from wmbench.integrations.lm_eval.records import ANSWERS, RESULTS, Comparison
from wmbench.integrations.lm_eval.rows import rows_of
from wmbench.integrations.lm_eval.scoring import Scored, task_results
from wmbench.integrations.lm_eval.suite import Suite, quietly
from wmbench.models.session import Observer, Session
from wmbench.plugins.marker import Detection
from wmbench.records.run import make_folder, read_document, write_file
from wmbench.report.display import LOG_EVERY, duration
from wmbench.report.terminal import wrap
from wmbench.runner.jobs import each
from wmbench.runner.plan import Plan

PACKAGES = ("wmbench", "lm-eval", "datasets", "torch", "transformers")


def compare(
    plan: Plan,
    suite: Suite,
    session: Session,
    decoding: Decoding,
    chat: bool,
    out: Path | None,
    progress: bool,
) -> tuple[Comparison, Path]:
    rows, left_out = rows_of(plan)
    models = {row.label: RowLM(row, session, decoding) for row in rows}
    answerers = [model.answerer for model in models.values()]
    questions = questions_of(suite.requests, decoding)
    for answerer in answerers:
        answerer.check(questions)
    described = {label: model.get_model_info()["wmbench"] for label, model in models.items()}
    code = [code_digest(type(plugin)) for plugin in plan.plugins]
    fingerprint = digest(
        described, code, [(q.task, q.prompt, q.until, q.tokens) for q in questions]
    )
    folder = _folder(out, next(iter(suite.groups or suite.tasks)), fingerprint)

    session.observer = log = _Progress(session, len(questions), len(rows), progress)
    session.run(_answer_together(answerers, questions))
    calls = session.computed, session.reused
    session.observer = Observer()
    scored = {}
    for label, model in models.items():
        results = suite.score(model)  # its answers now come from the cache
        if [answer.question for answer in model.answers] != questions:
            raise RunError("the tasks' prompts change from one pass to the next; seed their code")
        row = model.answerer.row
        watermarks = row.detectors[:1] or [name for name in plan.watermarks if name in models]
        found = {w: session.run(_detect(models[w].answerer, model.answers)) for w in watermarks}
        scored[label] = Scored(row, model.answers, found, results)
    with quietly():
        tasks = task_results(suite, scored)

    comparison = Comparison(
        fingerprint=fingerprint,
        settings=decoding.model_dump(mode="json") | {"chat": chat, "headlines": _headlines(plan)},
        rows=described,
        versions={package: version(package) for package in PACKAGES},
        left_out=left_out,
        warnings=suite.warnings,
        tasks=tasks,
    )
    _store(folder, comparison, scored)
    log.finish(*calls)
    return comparison, folder


async def _answer_together(answerers: Sequence[Answerer], questions: Sequence[Question]) -> None:
    """In one batch the rows read a prompt once, which for short answers is most of the work."""
    for answerer in answerers:
        await answerer.prepare()
    await each(Answerer.answer, ((own, question) for question in questions for own in answerers))


async def _detect(marked: Answerer, answers: Sequence[Answer]) -> list[Detection]:
    return await each(marked.markers[0].detect, ((answer.text,) for answer in answers))


def _headlines(plan: Plan) -> dict[str, str]:
    """What the caption says of each plugin: its main parameters, and those that were given."""
    found = {}
    for label, plugin in {**plan.watermarks, **plan.attacks}.items():
        names = {*plugin.headline, *plugin.model_fields_set}
        values = plugin.model_dump(mode="json", include=names)
        if shown := [f"{name}={_text(value)}" for name, value in values.items() if value != []]:
            found[label] = ", ".join(shown)
    return found


def _text(value: Any) -> str:
    return ";".join(map(str, value)) if isinstance(value, list) else str(value)


def _folder(out: Path | None, task: str, fingerprint: str) -> Path:
    name = re.sub(r"[^\w-]+", "-", task)
    folder = out or Path("runs") / f"quality-{name}-{fingerprint[:8]}"
    if (folder / RESULTS).exists():
        if read_document(folder / RESULTS, Comparison).fingerprint != fingerprint:
            raise InputError(
                f"'{folder}' holds a different comparison; choose another --out "
                "(finished model calls are reused) or delete it"
            )
    elif (folder / ANSWERS).exists():
        raise InputError(f"'{folder}' already has an {ANSWERS}; choose another --out")
    make_folder(folder)
    return folder


def _store(folder: Path, comparison: Comparison, scored: Mapping[str, Scored]) -> None:
    answers = (answer for own in scored.values() for answer in own.stored())
    write_file(folder / ANSWERS, (json.dumps(answer.model_dump()) + "\n" for answer in answers))
    write_file(folder / RESULTS, [comparison.model_dump_json(indent=1), "\n"])


class _Progress(Observer):
    def __init__(self, session: Session, questions: int, rows: int, shown: bool) -> None:
        self._session, self._total, self._shown = session, questions * rows, shown
        self._began = self._said_at = time.monotonic()
        self._say(f"Asking {questions} questions of {rows} rows.")

    def worked(self, model: Any, tokens: int, cached: bool) -> None:
        if time.monotonic() - self._said_at >= LOG_EVERY:
            done = self._session.computed + self._session.reused
            self._say(f"{done} model calls done, for {self._total} answers.")

    def finish(self, computed: int, reused: int) -> None:
        spent = duration(time.monotonic() - self._began, rough=False)
        self._say(f"Done in {spent}: {computed} model calls run, {reused} from the cache.")

    def _say(self, text: str) -> None:
        self._said_at = time.monotonic()
        if self._shown:
            print(wrap(text), file=sys.stderr)
