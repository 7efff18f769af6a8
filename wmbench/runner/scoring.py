"""Scores the negatives under every detector."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product

from wmbench.digests import digest
from wmbench.lazy import np
from wmbench.metrics.prefixes import prefixes_of
from wmbench.models.session import Session
from wmbench.plugins.marker import Marker
from wmbench.records import Negative, Prefixes
from wmbench.runner.jobs import each, guarded


async def score_negatives(
    negatives: Sequence[Negative], markers: Mapping[str, Marker], session: Session
) -> None:
    """A detector's scores are cached together: they are most of a repeated run's work."""
    texts = digest([negative.text for negative in negatives])
    keys = {label: digest("negatives", m.detector_identity, texts) for label, m in markers.items()}
    stored = {label: session.cache.get(key) for label, key in keys.items()}
    missing = [label for label in markers if stored[label] is None]

    async def score(negative: Negative, label: str) -> float | None:
        """NaN if the text is too short, and None if the detector failed."""
        found = await guarded(markers[label].detect(negative.text))
        if isinstance(found, Exception):
            return None
        return found.score if found.scored_tokens else np.nan

    scored = await each(score, product(negatives, missing))
    for place, label in enumerate(missing):
        own = scored[place :: len(missing)]
        stored[label] = arrays = {"scores": np.array(own, dtype=float)}
        if None not in own:  # a failure is tried again next time
            session.cache.put({keys[label]: arrays})
    for label, found in stored.items():
        assert found is not None
        for negative, value in zip(negatives, found["scores"].tolist(), strict=True):
            negative.scores[label] = None if np.isnan(value) else value


async def score_prefixes(
    negatives: Sequence[Negative], markers: Mapping[str, Marker], lengths: Sequence[int]
) -> None:
    async def score(negative: Negative, label: str) -> Prefixes | Exception:
        return await guarded(prefixes_of({label: markers[label]}, negative.text, lengths))

    pairs = [(n, label) for n, label in product(negatives, markers) if n.scores[label] is not None]
    for (negative, _), found in zip(pairs, await each(score, pairs), strict=True):
        if isinstance(found, Prefixes):
            negative.prefixes = negative.prefixes or found
            negative.prefixes.scores |= found.scores
