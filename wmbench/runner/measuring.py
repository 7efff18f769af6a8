"""One metric's check, its per-sample values and its probes."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from wmbench.errors import describe
from wmbench.plugins.base import resolved
from wmbench.plugins.metric import NO_SERVICE, Metric, MetricContext, Pair, Undefined, reason_for
from wmbench.records import Check, Probe, Sample
from wmbench.runner.jobs import each, guarded
from wmbench.runner.service import Providers


async def measure_all(
    metric: Metric,
    samples: Sequence[Sample],
    generated: Collection[str],
    ctx: MetricContext,
    providers: Mapping[str, Providers],
) -> Check | None:
    """Add the metric's values to the samples. `generated` names the cells that write new texts."""
    check = await _checked(metric, ctx)
    scored = [sample for sample in samples if sample.score is not None and metric.is_per_sample]
    jobs = [(metric, check, s, s.cell in generated, providers[s.cell], ctx) for s in scored]
    await each(_measure, jobs)
    return check


async def probe_all(
    metric: Metric,
    check: Check | None,
    samples: Sequence[Sample],
    ctx: MetricContext,
    providers: Mapping[str, Providers],
) -> dict[str, Probe]:
    """By cell. A cell is a service if the same providers wrote all its texts."""

    async def probed(cell: str) -> Probe:
        _require_valid(check)
        worked = [s for s in samples if s.cell == cell and s.text and not s.attack_failed]
        if not worked:
            raise Undefined("no samples")
        if not (own := worked[0].providers) or any(s.providers != own for s in worked):
            raise Undefined(NO_SERVICE)
        found = await resolved(metric.probe(providers[cell].outlook(own), ctx))
        return Probe(values={name: list(map(float, values)) for name, values in found.items()})

    async def probe(cell: str) -> Probe:
        found = await guarded(probed(cell))
        return Probe(reason=reason_for(found)) if isinstance(found, Exception) else found

    cells = list(providers) if metric.probes_services else []
    return dict(zip(cells, await each(probe, [(cell,) for cell in cells]), strict=True))


def _require_valid(check: Check | None) -> None:
    if check and not check.valid:
        raise Undefined(check.summary)


async def _checked(metric: Metric, ctx: MetricContext) -> Check | None:
    async def check() -> Check | None:
        return await resolved(metric.check(ctx))

    found = await guarded(check())
    if isinstance(found, Exception):
        return Check(valid=False, summary=f"its check failed: {describe(found)}")
    return found


async def _measure(
    metric: Metric,
    check: Check | None,
    sample: Sample,
    generated: bool,
    providers: Providers,
    ctx: MetricContext,
) -> None:
    async def values() -> Mapping[str, float]:
        _require_valid(check)
        if sample.attack_failed:
            raise Undefined("the attack failed")
        texts = (sample.source or "", sample.text or "", sample.plain or "")
        service = partial(providers.outlook, sample.providers) if sample.providers else None
        value = await resolved(metric.measure(Pair(sample.prompt, *texts, generated, service), ctx))
        if value is None:
            raise Undefined("the metric gave no value")
        named = value if isinstance(value, Mapping) else {metric.column: value}
        if not all(map(math.isfinite, named.values())):
            raise Undefined("the value is not finite")
        return {name: float(number) for name, number in named.items()}

    found = await guarded(values())
    if isinstance(found, Exception):
        sample.metrics[metric.column], sample.reasons[metric.column] = None, reason_for(found)
    else:
        sample.metrics |= found
