"""The per-sample detection bound of Hwang, Park and Ok (2026), and two tighter forms.

The evaluator holds the key. It colours the candidates that the attack's model had at each step,
which gives p_n, the chance of a green token there. docs/bound.md says what the values mean.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import TYPE_CHECKING

from wmbench.lazy import np, special
from wmbench.records import Bound

if TYPE_CHECKING:
    from wmbench.models.tokenizer import Ids, Tokenizer
    from wmbench.models.trace import Completion, Trace
    from wmbench.plugins.marker import Marker


def tail_bounds(n: float, p_bar: float, p_tau: float) -> dict[str, float]:
    if p_bar >= p_tau:
        return {"paper": 1.0, "azuma": 1.0, "kl": 1.0}
    gap = p_tau - p_bar
    divergence = special.rel_entr(p_tau, p_bar) + special.rel_entr(1 - p_tau, 1 - p_bar)
    exponents = {"paper": gap**2 / 2, "azuma": 2 * gap**2, "kl": max(divergence, 2 * gap**2)}
    return {form: math.exp(-n * exponent) for form, exponent in exponents.items()}


def undefined(reason: str) -> Bound:
    return Bound(status="undefined", reason=reason)


async def detection_bound(
    marker: Marker, text: str, replies: Sequence[Completion], retried: bool
) -> Bound:
    scheme, tokenizer = marker.watermark, marker.ctx.tokenizer
    if scheme.mean_threshold(1) is None:
        return undefined("the detector does not count green tokens")
    traces = [trace for reply in replies for trace in reply.traces]
    if not replies or not all(reply.traces for reply in replies):
        return undefined("the attack has no sampling distribution that can be seen")

    steps = _align(tokenizer.encode(text), traces, tokenizer)
    evidence = await scheme.evidence(steps.candidates, marker.ctx)
    counts = evidence.counted()
    scored = counts[:, 0]
    weights = np.ones(scored.sum()) if evidence.weights is None else evidence.weights[scored]
    if not weights.any():
        return undefined("the text has no scored tokens")
    n = float(weights.sum() ** 2 / (weights**2).sum())
    if (p_tau := scheme.mean_threshold(n) or 0.0) >= 1:
        return undefined("too short to detect")

    # Given that the step counts. Whatever the trace does not show is taken to be green.
    mass, unseen = (steps.probs * counts)[scored], steps.unseen[scored]
    p_n = ((mass * evidence.values[scored]).sum(1) + unseen) / (mass.sum(1) + unseen)
    p_bar = float(np.average(p_n, weights=weights))

    caveats = {
        "the writer's tokenizer is not the detector's": steps.translated,
        "the text is joined from several replies": len(replies) > 1,
        "the text does not encode to the sampled tokens": not steps.identical,
        "tokens are weighted": evidence.weights is not None,
        "the text was chosen among attempts": retried,
    }
    reason = "; ".join(caveat for caveat, applies in caveats.items() if applies)
    return Bound(
        status="approximate" if reason else "exact",
        reason=reason or None,
        n=n,
        p_bar=p_bar,
        p_tau=p_tau,
        unmatched_steps=int((~steps.matched[scored]).sum()),
        unmatched_mass=float(steps.split_mass[scored].mean()),
        **tail_bounds(n, p_bar, p_tau),
    )


@dataclass(frozen=True)
class _Steps:
    """The traces, by position in the detector's encoding of the text."""

    candidates: np.ndarray
    """Column 0 is the text itself, which has probability only where it was certain."""
    probs: np.ndarray
    unseen: np.ndarray
    matched: np.ndarray
    split_mass: np.ndarray
    """Probability on candidates that are not one token to the detector."""
    translated: bool
    identical: bool


def _align(tokens: Ids, traces: Sequence[Trace], detector: Tokenizer) -> _Steps:
    sampled: list[int] = []
    origins: dict[int, tuple[Trace, int]] = {}
    foreign = {id(t) for t in traces if not t.tokenizer.agrees_with(detector)}
    for trace in traces:
        for step, token in enumerate(trace.tokens):
            pieces = (
                detector.spell(trace.tokenizer.piece(token)) if id(trace) in foreign else [token]
            )
            if pieces:
                origins[len(sampled)] = trace, step
            sampled += pieces

    shape = (len(tokens), 1 + max(trace.probs.shape[1] for trace in traces))
    candidates, probs = np.zeros(shape, np.int64), np.zeros(shape)
    candidates[:, 0] = tokens
    matched, split_mass = np.zeros(len(tokens), bool), np.zeros(len(tokens))
    for start, origin, size in SequenceMatcher(None, tokens, sampled, False).get_matching_blocks():
        for position, place in zip(
            range(start, start + size), range(origin, origin + size), strict=True
        ):
            matched[position] = True
            if place not in origins:  # a later piece of a token that was already drawn
                probs[position, 0] = 1
                continue
            trace, step = origins[place]
            own = trace.probs[step] > 0
            ids, chances = trace.candidates[step, own], trace.probs[step, own]
            if id(trace) in foreign:  # a candidate's first piece would be the detector's next token
                spelt = [detector.spell(trace.tokenizer.piece(token)) for token in ids.tolist()]
                split_mass[position] = chances @ [len(pieces) != 1 for pieces in spelt]
                ids, chances = [(*p, 0)[0] for p in spelt], chances * [bool(p) for p in spelt]
            candidates[position, 1 : 1 + len(ids)], probs[position, 1 : 1 + len(ids)] = ids, chances
    unseen = np.maximum(1 - probs.sum(1), 1e-300)
    identical = tuple(sampled) == tokens
    return _Steps(candidates, probs, unseen, matched, split_mass, bool(foreign), identical)
