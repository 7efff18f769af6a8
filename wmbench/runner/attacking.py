"""One sample under one attack: its output, flags, detection, bound and tokens."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic_core import to_jsonable_python

from wmbench.errors import describe
from wmbench.metrics.bound import detection_bound, undefined
from wmbench.metrics.colours import colours_of
from wmbench.metrics.gate import flags_of
from wmbench.metrics.guesses import check_guesses
from wmbench.metrics.prefixes import prefixes_of
from wmbench.plugins.attack import Attack, AttackContext
from wmbench.plugins.base import resolved
from wmbench.plugins.marker import Detection, Marker
from wmbench.plugins.metric import reason_for
from wmbench.records import Colours, Prefixes, Sample
from wmbench.records.run import as_plain_data
from wmbench.runner.jobs import guarded


@dataclass(frozen=True)
class CloseUp:
    """A text token by token. What cannot be worked out never costs its sample."""

    colours: Colours | None
    prefixes: Prefixes | Exception | None

    @classmethod
    async def of(cls, text: str, markers: Mapping[str, Marker], lengths: Sequence[int]) -> CloseUp:
        """Colours are the first marker's. Prefixes are scored only if there are `lengths`."""
        colours = await guarded(colours_of(next(iter(markers.values())), text))
        prefixes = await guarded(prefixes_of(markers, text, lengths)) if lengths else None
        return cls(None if isinstance(colours, Exception) else colours, prefixes)


async def add_close_up(
    record: Sample, source: CloseUp, markers: Mapping[str, Marker], lengths: Sequence[int]
) -> None:
    """Of the text whose score `record` has: the source, if the attack failed."""
    own = source
    if record.text and not record.attack_failed:
        if record.text != record.source or len(markers) > 1:
            own = await CloseUp.of(record.text, markers, lengths)
        record.text_colours = own.colours
    if isinstance(own.prefixes, Exception):
        record.reasons["prefixes"] = reason_for(own.prefixes)
    else:
        record.prefixes = own.prefixes


async def attack_and_detect(
    record: Sample, found: Detection, attack: Attack, ctx: AttackContext, markers: Sequence[Marker]
) -> None:
    """Fill in `record`, which holds the source. `found` is the source's detection."""
    assert record.source is not None
    generates = attack.access == "providers"
    text = await guarded(_attacked(attack, record.prompt if generates else record.source, ctx))
    record.details = ctx.details | {"calls": ctx.log.calls}
    record.caveats = ctx.caveats
    if ctx.guesses is not None:
        checked = await guarded(check_guesses(markers[0], ctx.guesses))
        if isinstance(checked, Exception):
            record.reasons["guesses"] = reason_for(checked)
        else:
            record.guesses = checked
    if isinstance(text, Exception):
        record.error, record.flags = f"attack: {describe(text)}", ["error"]
    else:
        record.text = text
        record.providers = ctx.answers.get((record.prompt, text)) if generates else None
        flags = ctx.all_flags() | flags_of(record.source, text, markers[0].ctx.tokenizer)
        record.flags = sorted(flags)

    if record.text is not None and not record.attack_failed:
        detections = await asyncio.gather(*(_detected(m, record.text) for m in markers))
        if errors := [d for d in detections if isinstance(d, Exception)]:
            record.error = f"detector: {describe(errors[0])}"
            return
        scores = [d for d in detections if isinstance(d, Detection)]
        if scores[0].scored_tokens == 0:
            record.flags.append("too_short")
        else:
            found = scores[0]
            record.details |= to_jsonable_python(found.details, fallback=as_plain_data)
            if generates:
                record.details["provider_scores"] = [d.score for d in scores]
            bound = await guarded(detection_bound(markers[0], record.text, ctx.kept, ctx.retried))
            record.bound = undefined(describe(bound)) if isinstance(bound, Exception) else bound

    # An attack that failed leaves the attacker with the source, and so with its score.
    record.score, record.p_value = found.score, found.p_value
    record.scored_tokens = found.scored_tokens
    record.detected = found.detected or (generates and record.attack_failed)


async def _detected(marker: Marker, text: str) -> Detection | Exception:
    # Started here, not by the caller: a task cancelled before it runs must leave no coroutine.
    return await guarded(marker.detect(text))


async def _attacked(attack: Attack, given: str, ctx: AttackContext) -> str:
    text = await resolved(attack.apply(given, ctx))
    if not isinstance(text, str):
        raise TypeError(f"apply() must return text, not {type(text).__name__}")
    text.encode()  # half a surrogate pair could be neither tokenised nor stored
    ctx.finish(text)
    return str(text)
