"""Generate, attack, detect, measure. Each step handles one sample; the session batches them."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from itertools import islice, product
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python

from wmbench.digests import derive_seed
from wmbench.errors import RunError, describe
from wmbench.metrics.bound import detection_bound, undefined
from wmbench.metrics.gate import flags_of
from wmbench.models.client import CallLog, ModelClient
from wmbench.models.session import Session
from wmbench.models.trace import Completion
from wmbench.plugins.attack import Attack, AttackContext
from wmbench.plugins.base import resolved
from wmbench.plugins.marker import Detection, Marker
from wmbench.plugins.metric import Metric, MetricContext, Pair, Undefined
from wmbench.plugins.watermark import Watermark
from wmbench.records import CellSpec, Check, Negative, Sample
from wmbench.runner.negatives import as_records, choose_negatives
from wmbench.runner.plan import Plan
from wmbench.runner.progress import Monitor, Stage

Result = TypeVar("Result")
IN_FLIGHT = 512
"""Enough to fill batches. More would hold every sample's trace in memory at once."""


class Pipeline:
    def __init__(self, plan: Plan, session: Session, monitor: Monitor) -> None:
        self.plan, self.task, self.session, self.monitor = plan, plan.task, session, monitor
        self.generator = session.model("generator")
        self.human, self.negative_prompts = choose_negatives(
            self.task, plan.passages, self.generator.tokenizer
        )
        for passage in [*plan.prompts, *self.negative_prompts]:
            length = len(self.generator.tokenizer.encode_prompt(passage.prompt))
            self.generator.check_fits(length, self.task.tokens, f"the prompt in {passage.place},")
        self.markers: dict[str, Marker] = {}
        self.attacks: dict[str, Attack] = {}
        self.preparations: dict[str, dict[str, Any]] = {}
        self.checks: dict[str, Check] = {}
        self.negatives: list[Negative] = []
        self.samples: list[Sample] = []

    async def run(self) -> None:
        indices = range(self.task.samples)
        cells = [cell for cell in self.plan.cells if cell.reason is None]

        self.monitor.begin(Stage.PREPARE)
        for label, scheme in self.plan.detectors.items():
            if type(scheme).prepare is not Watermark.prepare:
                self.monitor.note(label)
            self.markers[label] = await Marker.prepare(scheme, self.session)
        for label, attack in self.plan.attacks.items():
            if type(attack).prepare is not Attack.prepare:
                self.monitor.note(label)
            ctx = self._context(attack, [], "preparation")
            self.attacks[label] = await resolved(attack.prepare(ctx))
            self.preparations[label] = ctx.details

        self.monitor.begin(Stage.GENERATE)
        jobs = list(product(self.plan.watermarks, indices))
        plain_jobs = [(p.prompt, "sample", i) for i, p in enumerate(self.plan.prompts)]
        plain_jobs += [(p.prompt, "negative", i) for i, p in enumerate(self.negative_prompts)]
        written, plain = await asyncio.gather(
            _each(self._source, jobs), _each(self._plain, plain_jobs)
        )
        sources = dict(zip(jobs, written, strict=True))

        self.monitor.begin(Stage.NEGATIVES)
        self.negatives = as_records(self.task.negatives, self.human, plain[len(indices) :])
        await _each(self._score_negative, product(self.negatives, self.markers))

        self.monitor.begin(Stage.ATTACK)
        cells_by_attack = sorted(cells, key=lambda cell: list(self.attacks).index(cell.attack))
        work = [(c, i, sources[c.watermark, i], plain[i]) for c in cells_by_attack for i in indices]
        order = {cell.cell: place for place, cell in enumerate(cells)}
        self.samples = sorted(await _each(self._sample, work), key=lambda s: order[s.cell])

        self.monitor.begin(Stage.MEASURE)
        generated = {cell.cell for cell in cells if cell.access == "providers"}
        metric_ctx = MetricContext(self.session, [n.text for n in self.negatives if n.text])
        for name, metric in self.plan.metrics.items():
            if metric.workload():
                self.session.release_models(keep=metric.workload())
            self.monitor.note(name)
            if check := await _checked(metric, metric_ctx):
                self.checks[name] = check
            scored = [s for s in self.samples if s.score is not None and metric.is_per_sample]
            await _each(
                self._measure, [(metric, s, s.cell in generated, metric_ctx) for s in scored]
            )

    async def _plain(self, prompt: str, purpose: str, index: int) -> str | Exception:
        seed = derive_seed(self.task.seed, purpose, index)
        text = await _guarded(self._serve(prompt, [], seed, None))
        return text if isinstance(text, Exception) else str(text)

    async def _source(self, label: str, index: int) -> tuple[str, Detection] | Exception:
        async def write() -> tuple[str, Detection]:
            text = await self.markers[label].write(
                self.plan.prompts[index].prompt,
                tokens=self.task.tokens,
                sampling=self.task.sampling,
                seed=derive_seed(self.task.seed, "sample", index),  # the plain text's seed too
            )
            found = await self.markers[label].detect(text)
            if found.scored_tokens == 0:
                raise ValueError("the watermarked text is too short to score")
            return text, found

        return await _guarded(write())

    async def _serve(
        self, prompt: str, markers: Sequence[Marker], seed: int, log: CallLog | None
    ) -> Completion:
        if markers and not markers[0].watermark.is_token_level:  # as a rule it would mark nothing
            written = markers[0].write(
                prompt, tokens=self.task.tokens, sampling=self.task.sampling, seed=seed
            )
            return Completion(await written)
        client = ModelClient(self.session, self.generator, seed, log)
        return await client.complete(
            prompt, tokens=self.task.tokens, sampling=self.task.sampling, rules=markers
        )

    async def _score_negative(self, negative: Negative, label: str) -> None:
        negative.scores[label] = None  # set now, so that the keys' order does not depend on waits
        found = await _detected(self.markers[label], negative.text)
        if isinstance(found, Detection) and found.scored_tokens:
            negative.scores[label] = found.score

    def _context(
        self, attack: Attack, markers: Sequence[Marker], sample: int | str
    ) -> AttackContext:
        async def service(
            prompt: str, providers: Sequence[int], seed: int, log: CallLog | None
        ) -> Completion:
            if providers and not markers:
                raise RunError(
                    f"{attack.name} queries a provider in prepare(), which serves every watermark "
                    "of the run; query it in apply(), where equal calls are made once"
                )
            if missing := [index for index in providers if not 0 <= index < len(markers)]:
                raise ValueError(f"no provider {missing[0]}: provider_count is {len(markers)}")
            return await self._serve(prompt, [markers[index] for index in providers], seed, log)

        seed = derive_seed(self.task.seed, sample, attack.name)
        return AttackContext(self.session, seed, attack.access, service)

    async def _sample(
        self,
        cell: CellSpec,
        index: int,
        source: tuple[str, Detection] | Exception,
        plain: str | Exception,
    ) -> Sample:
        attack, markers = self.attacks[cell.attack], [self.markers[d] for d in cell.detectors]
        record = Sample(
            cell=cell.cell,
            watermark=markers[0].watermark.name,
            attack=attack.name,
            sample=index,
            prompt=self.plan.prompts[index].prompt,
        )
        if isinstance(plain, Exception):
            record.error = f"source: {describe(plain)}"
            return record
        record.plain = plain
        if isinstance(source, Exception):
            record.error = f"source: {describe(source)}"
            return record
        record.source, found = source
        record.source_score = found.score

        ctx = self._context(attack, markers, index)
        generates = attack.access == "providers"
        text = await _guarded(_attacked(attack, record.prompt if generates else record.source, ctx))
        record.details = ctx.details | {"calls": ctx.log.calls}
        if isinstance(text, Exception):
            record.error, record.flags = f"attack: {describe(text)}", ["error"]
        else:
            record.text = text
            flags = ctx.all_flags() | flags_of(record.source, text, self.generator.tokenizer)
            record.flags = sorted(flags)

        if record.text is not None and not record.attack_failed:
            detections = await asyncio.gather(*(_detected(m, record.text) for m in markers))
            if errors := [d for d in detections if isinstance(d, Exception)]:
                record.error = f"detector: {describe(errors[0])}"
                return record
            scores = [d for d in detections if isinstance(d, Detection)]
            if scores[0].scored_tokens == 0:
                record.flags.append("too_short")
            else:
                found = scores[0]
                record.details |= to_jsonable_python(found.details, fallback=_as_plain_data)
                if generates:
                    record.details["provider_scores"] = [d.score for d in scores]
                bound = await _guarded(
                    detection_bound(markers[0], record.text, ctx.kept, ctx.retried)
                )
                record.bound = undefined(describe(bound)) if isinstance(bound, Exception) else bound

        # An attack that failed leaves the attacker with the source, and so with its score.
        record.score, record.p_value = found.score, found.p_value
        record.scored_tokens = found.scored_tokens
        record.detected = found.detected or (generates and record.attack_failed)
        return record

    async def _measure(
        self, metric: Metric, sample: Sample, generated: bool, ctx: MetricContext
    ) -> None:
        async def values() -> Mapping[str, float]:
            if (check := self.checks.get(metric.name)) and not check.valid:
                raise Undefined(check.summary)
            if sample.attack_failed:
                raise Undefined("the attack failed")
            texts = (sample.source or "", sample.text or "", sample.plain or "")
            value = await resolved(metric.measure(Pair(sample.prompt, *texts, generated), ctx))
            if value is None:
                raise Undefined("the metric gave no value")
            named = value if isinstance(value, Mapping) else {metric.column: value}
            if not all(map(math.isfinite, named.values())):
                raise Undefined("the value is not finite")
            return {name: float(number) for name, number in named.items()}

        found = await _guarded(values())
        if isinstance(found, Exception):
            reason = str(found) if isinstance(found, Undefined) else f"error: {describe(found)}"
            sample.metrics[metric.column], sample.reasons[metric.column] = None, reason
        else:
            sample.metrics |= found


def _as_plain_data(value: Any) -> Any:
    """A detector's details may hold arrays; found only at writing, they would cost the run."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


async def _detected(marker: Marker, text: str) -> Detection | Exception:
    return await _guarded(marker.detect(text))


async def _attacked(attack: Attack, given: str, ctx: AttackContext) -> str:
    text = await resolved(attack.apply(given, ctx))
    if not isinstance(text, str):
        raise TypeError(f"apply() must return text, not {type(text).__name__}")
    text.encode()  # half a surrogate pair could be neither tokenised nor stored
    ctx.finish(text)
    return str(text)


async def _checked(metric: Metric, ctx: MetricContext) -> Check | None:
    async def check() -> Check | None:
        return await resolved(metric.check(ctx))

    found = await _guarded(check())
    if isinstance(found, Exception):
        return Check(valid=False, summary=f"its check failed: {describe(found)}")
    return found


async def _guarded(work: Awaitable[Result]) -> Result | Exception:
    """One sample's fault is that sample's result; it does not end the run."""
    try:
        return await work
    except RunError:
        raise
    except Exception as error:
        return error


async def _each(
    work: Callable[..., Awaitable[Result]], jobs: Iterable[tuple[Any, ...]]
) -> list[Result]:
    results: list[Result] = []
    pending = iter(jobs)
    while chunk := list(islice(pending, IN_FLIGHT)):
        results += await asyncio.gather(*(work(*job) for job in chunk))
    return results
