"""Generate, attack, detect, measure. Each step handles one sample; the session batches them."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from itertools import product
from typing import Any, NamedTuple

from wmbench.digests import derive_seed
from wmbench.errors import describe
from wmbench.models.session import Session
from wmbench.plugins.attack import Attack, AttackContext
from wmbench.plugins.base import resolved
from wmbench.plugins.marker import Detection, Marker
from wmbench.plugins.metric import MetricContext
from wmbench.plugins.watermark import Watermark
from wmbench.records import CellSpec, Check, Negative, Probe, Sample
from wmbench.records.schema import CONTROL, Timings
from wmbench.runner.attacking import CloseUp, add_close_up, attack_and_detect
from wmbench.runner.jobs import each, guarded
from wmbench.runner.measuring import measure_all, probe_all
from wmbench.runner.negatives import as_records, choose_negatives
from wmbench.runner.plan import Plan
from wmbench.runner.progress import Monitor, Stage
from wmbench.runner.scoring import score_negatives, score_prefixes
from wmbench.runner.service import Providers


class Source(NamedTuple):
    """A watermarked text, which all the cells of its watermark share."""

    text: str
    found: Detection
    close_up: CloseUp


class Pipeline:
    def __init__(self, plan: Plan, session: Session, monitor: Monitor) -> None:
        self.plan, self.task, self.session, self.monitor = plan, plan.task, session, monitor
        self.generator = session.model("generator")
        self.human, self.negative_prompts = choose_negatives(
            self.task, plan.passages, self.generator.tokenizer
        )
        self.markers = {
            label: Marker(scheme, session, model)
            for label, (scheme, model) in plan.detectors.items()
        }
        self._check_providers()
        wanted = (metric.prefix_lengths(self.task.tokens) for metric in plan.metrics.values())
        self.prefix_lengths = sorted(set[int]().union(*wanted))
        self.attacks: dict[str, Attack] = {}
        self.preparations: dict[str, dict[str, Any]] = {}
        self.checks: dict[str, Check] = {}
        self.probes: dict[str, dict[str, Probe]] = {}
        self.negatives: list[Negative] = []
        self.samples: list[Sample] = []
        self._seconds: dict[str, list[float]] = defaultdict(list)

    def _check_providers(self) -> None:
        checked = set()
        for cell in self.plan.cells:
            ensemble = self._providers(cell).ensemble(range(len(cell.detectors)))
            ensemble.check()
            if ensemble.models not in checked:
                checked.add(ensemble.models)
                negatives = self.negative_prompts if len(ensemble.models) == 1 else []
                for passage in [*self.plan.prompts, *negatives]:
                    what = f"the prompt in {passage.place},"
                    ensemble.encode(passage.prompt, self.task.tokens, what=what)

    def timings(self) -> Timings:
        measured = self._seconds.items()
        return Timings(seconds={cell: sum(own) / len(own) for cell, own in sorted(measured)})

    async def run(self) -> None:
        indices = range(self.task.samples)
        cells = [cell for cell in self.plan.cells if cell.reason is None]

        self.monitor.begin(Stage.PREPARE)
        for label, marker in self.markers.items():
            if type(marker.watermark).prepare is not Watermark.prepare:
                self.monitor.note(label)
            await marker.prepared()
        for label, attack in self.plan.attacks.items():
            if type(attack).prepare is not Attack.prepare:
                self.monitor.note(label)
            ctx = self._context(attack, None, "preparation")
            self.attacks[label] = await resolved(attack.prepare(ctx))
            self.preparations[label] = ctx.details

        self.monitor.begin(Stage.GENERATE)
        jobs = list(product(self.plan.watermarks, indices))
        plain_jobs = [(p.prompt, "sample", i) for i, p in enumerate(self.plan.prompts)]
        plain_jobs += [(p.prompt, "negative", i) for i, p in enumerate(self.negative_prompts)]
        written, plain = await asyncio.gather(
            each(self._source, jobs), each(self._plain, plain_jobs)
        )
        sources = dict(zip(jobs, written, strict=True))

        self.monitor.begin(Stage.NEGATIVES)
        self.negatives = as_records(self.task.negatives, self.human, plain[len(indices) :])
        await score_negatives(self.negatives, self.markers, self.session)
        if self.prefix_lengths:
            await score_prefixes(self.negatives, self.markers, self.prefix_lengths)

        self.monitor.begin(Stage.ATTACK)
        cells_by_attack = sorted(cells, key=lambda cell: list(self.attacks).index(cell.attack))
        work = [(c, i, sources[c.watermark, i], plain[i]) for c in cells_by_attack for i in indices]
        order = {cell.cell: place for place, cell in enumerate(cells)}
        self.samples = sorted(await each(self._sample, work), key=lambda s: order[s.cell])

        self.monitor.begin(Stage.MEASURE)
        generated = {cell.cell for cell in cells if cell.access == "providers"}
        providers = {cell.cell: self._providers(cell) for cell in cells}
        unmarked = [negative.text for negative in self.negatives if negative.text]
        measuring = MetricContext(self.session, unmarked, derive_seed(self.task.seed, "metrics"))
        for name, metric in self.plan.metrics.items():
            if metric.workload():
                self.session.release_models(keep=metric.workload())
            self.monitor.note(name)
            if check := await measure_all(metric, self.samples, generated, measuring, providers):
                self.checks[name] = check
            probes = await probe_all(metric, check, self.samples, measuring, providers)
            for cell, probe in probes.items():
                self.probes.setdefault(cell, {})[name] = probe

    async def _plain(self, prompt: str, purpose: str, index: int) -> str | Exception:
        seed = derive_seed(self.task.seed, purpose, index)
        text = await guarded(self._providers(None).write(prompt, [], seed))
        return text if isinstance(text, Exception) else str(text)

    async def _source(self, label: str, index: int) -> Source | Exception:
        async def write() -> Source:
            text = await self.markers[label].write(
                self.plan.prompts[index].prompt,
                tokens=self.task.tokens,
                sampling=self.task.sampling,
                seed=derive_seed(self.task.seed, "sample", index),  # the plain text's seed too
            )
            found = await self.markers[label].detect(text)
            if found.scored_tokens == 0:
                raise ValueError("the watermarked text is too short to score")
            own = {label: self.markers[label]}
            return Source(text, found, await CloseUp.of(text, own, self.prefix_lengths))

        return await guarded(write())

    def _providers(self, cell: CellSpec | None) -> Providers:
        markers = [self.markers[label] for label in cell.detectors] if cell else []
        return Providers(self.session, self.task, markers)

    def _context(self, attack: Attack, cell: CellSpec | None, sample: int | str) -> AttackContext:
        seed = derive_seed(self.task.seed, sample, attack.name)
        return AttackContext(self.session, seed, attack.access, self._providers(cell))

    async def _sample(
        self,
        cell: CellSpec,
        index: int,
        source: Source | Exception,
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
        # A mixture is gated against its own models' unmarked output, so the samples take turns.
        if markers[turn := index % len(markers)].ctx.generator != "generator":
            seed = derive_seed(self.task.seed, "sample", index)
            plain = await guarded(self._providers(cell).write_unmarked(record.prompt, turn, seed))
        if isinstance(plain, Exception):
            record.error = f"source: {describe(plain)}"
            return record
        record.plain = str(plain)
        if isinstance(source, Exception):
            record.error = f"source: {describe(source)}"
            return record
        record.source, record.source_score = source.text, source.found.score
        record.source_colours = source.close_up.colours

        ctx = self._context(attack, cell, index)
        await attack_and_detect(record, source.found, attack, ctx, markers)
        if cell.attack == CONTROL:
            record.providers = [0]
        if not any(reply.remote for reply in ctx.log.completions):  # a server's time is unknown
            self._seconds[cell.cell].append(ctx.log.seconds)
        if record.score is not None:
            by_label = dict(zip(cell.detectors, markers, strict=True))
            await add_close_up(record, source.close_up, by_label, self.prefix_lengths)
        return record
