"""One metric's check and its per-sample values."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

from wmbench.errors import describe
from wmbench.plugins.base import resolved
from wmbench.plugins.metric import Metric, MetricContext, Pair, Undefined, reason_for
from wmbench.records import Check, Sample
from wmbench.runner.jobs import each, guarded


async def measure_all(
    metric: Metric, samples: Sequence[Sample], generated: Collection[str], ctx: MetricContext
) -> Check | None:
    """Add the metric's values to the samples. `generated` names the cells that write new texts."""
    check = await _checked(metric, ctx)
    scored = [sample for sample in samples if sample.score is not None and metric.is_per_sample]
    await each(_measure, [(metric, check, s, s.cell in generated, ctx) for s in scored])
    return check


async def _checked(metric: Metric, ctx: MetricContext) -> Check | None:
    async def check() -> Check | None:
        return await resolved(metric.check(ctx))

    found = await guarded(check())
    if isinstance(found, Exception):
        return Check(valid=False, summary=f"its check failed: {describe(found)}")
    return found


async def _measure(
    metric: Metric, check: Check | None, sample: Sample, generated: bool, ctx: MetricContext
) -> None:
    async def values() -> Mapping[str, float]:
        if check and not check.valid:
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

    found = await guarded(values())
    if isinstance(found, Exception):
        sample.metrics[metric.column], sample.reasons[metric.column] = None, reason_for(found)
    else:
        sample.metrics |= found
