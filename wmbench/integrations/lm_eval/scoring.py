"""Each row's answers and lm-eval's values for them, as the figures of each task and group."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

from lm_eval.api.metrics import aggregate_subtask_metrics
from lm_eval.api.metrics import mean as task_mean
from pydantic_core import to_jsonable_python

from wmbench.integrations.lm_eval.answering import Answer
from wmbench.integrations.lm_eval.estimates import Baselines, means, resampled
from wmbench.integrations.lm_eval.records import (
    Detectability,
    Figure,
    RowResult,
    StoredAnswer,
    TaskResult,
)
from wmbench.integrations.lm_eval.rows import PLAIN, Row
from wmbench.integrations.lm_eval.suite import Suite
from wmbench.lazy import np
from wmbench.plugins.intervals import proportion
from wmbench.plugins.marker import Detection
from wmbench.records.run import as_plain_data


@dataclass
class Scored:
    row: Row
    answers: Sequence[Answer]
    detections: Mapping[str, Sequence[Detection]]
    """By watermark, one for each answer."""
    results: Mapping[str, Any]
    """lm-eval's."""

    @cached_property
    def values(self) -> dict[str, dict[str, dict[int, Any]]]:
        """By task, `metric,filter` and document."""
        found: dict[str, dict[str, dict[int, Any]]] = {}
        for task, samples in self.results["samples"].items():
            own = found[task] = {}
            for sample in samples:
                for metric in sample["metrics"]:
                    key = f"{metric},{sample['filter']}"
                    own.setdefault(key, {})[sample["doc_id"]] = sample[metric]
        return found

    def stored(self) -> Iterator[StoredAnswer]:
        for index, (asked, text, truncated, *_) in enumerate(self.answers):
            values = self.values[str(asked.task)].items()
            metrics = {key: own[asked.doc] for key, own in values if asked.doc in own}
            yield StoredAnswer(
                row=self.row.label,
                **{name: getattr(asked, name) for name in ("task", "doc", "repeat", "seed")},
                prompt=asked.prompt,
                text=text,
                truncated=truncated,
                metrics=_plain_data(metrics),
                detection={name: _plain_data(own[index]) for name, own in self.detections.items()},
            )


def task_results(suite: Suite, rows: Mapping[str, Scored]) -> list[TaskResult]:
    groups = {name: group for name, group in suite.groups.items() if group.has_aggregation}
    members = {name: [t.task_name for t in group.get_all_tasks()] for name, group in groups.items()}
    results: list[TaskResult] = []
    covered: set[str] = set()
    for name in [*sorted(groups, key=lambda name: -len(members[name])), *suite.tasks]:
        tasks = members.get(name, [name])
        if found := _Unit(suite, rows, name, tasks).result(shown=not covered.issuperset(tasks)):
            results.append(found)
            covered.update(tasks)
    return results


class _Unit:
    """A task, or a group of them."""

    def __init__(self, suite: Suite, rows: Mapping[str, Scored], name: str, tasks: list[str]):
        self.suite, self.rows, self.name, self.tasks = suite, rows, name, tasks
        self.baselines: Baselines = {
            label: list(filter(None, (PLAIN, own.row.baseline)))
            for label, own in rows.items()
            if label != PLAIN
        }
        questions = [answer.question for answer in rows[PLAIN].answers]
        self.asked = {i: q for i, q in enumerate(questions) if q.task in tasks}
        # A document's repeats are not independent, so only its first answer counts.
        self.firsts = [index for index, question in self.asked.items() if question.repeat == 0]

    def result(self, shown: bool) -> TaskResult | None:
        """None for a group whose tasks lack its metrics."""
        reported = [own.results["results"].get(self.name, {}) for own in self.rows.values()]
        keys = dict.fromkeys(k for own in reported for k in own if "," in k and "_stderr," not in k)
        if not keys and self.name in self.suite.groups:
            return None
        metrics = {key: self._metric(key) for key in keys}
        detection = {name: self._detection(name) for name in self.rows[PLAIN].detections}
        rows, plain = {}, self.rows[PLAIN].answers
        for label, own in self.rows.items():
            answers = [own.answers[index] for index in self.asked]
            rows[label] = RowResult(
                metrics={key: figures[label] for key, figures in metrics.items()},
                detection={
                    name: found[label] for name, found in detection.items() if label in found
                },
                changed=proportion([own.answers[i].text != plain[i].text for i in self.firsts]),
                truncated=sum(answer.truncated for answer in answers),
                empty=sum(not answer.text.strip() for answer in answers),
                calls=sum(answer.calls for answer in answers),
                seconds=sum(answer.seconds for answer in answers),
            )
        return TaskResult(
            task=self.name,
            members=self.tasks if self.name in self.suite.groups else [],
            shown=shown,
            documents=len(self.firsts),
            available=sum(self.suite.sizes[task] for task in self.tasks),
            shots=sorted({self.suite.tasks[task].config.num_fewshot for task in self.tasks}),
            tokens=sorted({question.tokens for question in self.asked.values()}),
            rows=rows,
        )

    def _metric(self, key: str) -> dict[str, Figure]:
        metric = key.rpartition(",")[0]
        values = {
            label: {task: own.values[task][key] for task in self.tasks if key in own.values[task]}
            for label, own in self.rows.items()
        }
        reported = {
            label: own.results["results"][self.name].get(key) for label, own in self.rows.items()
        }
        figures = {label: Figure(reason="the metric is not a number") for label in self.rows}
        values = {label: own for label, own in values.items() if _is_number(reported[label])}
        pooled = {
            label: {(task, doc): value for task in own for doc, value in own[task].items()}
            for label, own in values.items()
        }
        if self._is_mean(metric) and all(
            all(map(_is_number, own.values())) and _agree(task_mean(own.values()), reported[label])
            for label, own in pooled.items()
        ):
            return figures | means(pooled, self.baselines, shares=True)  # type: ignore[arg-type]
        for label, own in values.items():
            parts = [list(part.values()) for part in own.values()]
            figures |= resampled({label: parts}, self._aggregate(metric, list(own)))
            if not _agree(figures[label].value, reported[label]):  # only lm-eval's figure is shown
                figures[label] = Figure(value=reported[label], n=figures[label].n)
        return figures

    def _function(self, task: str, metric: str) -> Any:
        return self.suite.tasks[task].aggregation().get(metric, task_mean)

    def _is_mean(self, metric: str) -> bool:
        return all(self._function(task, metric) in (task_mean, np.mean) for task in self.tasks)

    def _aggregate(self, metric: str, tasks: Sequence[str]) -> Any:
        group = self.suite.groups.get(self.name)
        rules = (
            [rule for rule in group.aggregate_metric_list if rule.metric == metric] if group else []
        )
        by_size = all(rule.weight_by_size for rule in rules)

        def aggregate(parts: Sequence[Sequence[Any]]) -> float:
            own = [self._function(t, metric)(part) for t, part in zip(tasks, parts, strict=True)]
            return float(aggregate_subtask_metrics(own, list(map(len, parts)), by_size))

        return aggregate

    def _detection(self, watermark: str) -> dict[str, Detectability]:
        found = {
            label: {index: own.detections[watermark][index] for index in self.firsts}
            for label, own in self.rows.items()
            if watermark in own.detections
        }
        scores = {
            label: {index: d.score for index, d in own.items() if d.scored_tokens}
            for label, own in found.items()
        }
        figures = means(scores, self.baselines, shares=False)  # type: ignore[arg-type]
        return {
            label: Detectability(
                score=figures[label],
                detected=proportion([d.detected for d in own.values()]),
                scored_tokens=float(np.mean([d.scored_tokens for d in own.values()])),
            )
            for label, own in found.items()
        }


def _is_number(value: Any) -> bool:
    return isinstance(value, Real | np.bool_) and math.isfinite(value)


def _agree(ours: float | None, theirs: float) -> bool:
    return ours is not None and math.isclose(ours, theirs, rel_tol=1e-6, abs_tol=1e-9)


def _plain_data(value: Any) -> Any:
    return to_jsonable_python(value, fallback=as_plain_data, inf_nan_mode="null")
