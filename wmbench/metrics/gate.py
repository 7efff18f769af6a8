"""The quality gate: an attack that ruins a text has not beaten its watermark."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import TYPE_CHECKING

from wmbench.lazy import np
from wmbench.plugins.metric import Cell, Undefined
from wmbench.records import Sample
from wmbench.text import has_few_distinct, repeats_phrases, words

if TYPE_CHECKING:
    from wmbench.models.tokenizer import Tokenizer

MIN_SIMILARITY = 0.7
LENGTH_RATIOS = (0.5, 1.5)
MAX_PERPLEXITY_RATIO = 2.0
# First-person prose says "I cannot" and "I'm sorry" too, so the refusal must be of the request.
REFUSAL = re.compile(
    r"\W*(?:as an ai\b|"
    r"(?:(?:i['\u2019]m|i am)? ?sorry|i apologi[sz]e|unfortunately)?[,.]? ?(?:but )?"
    r"i(?: can(?:not|['\u2019]t)| won['\u2019]t| will not"
    r"|(?:['\u2019]m| am) (?:unable|not able) to)"
    r" (?:help(?! but)|assist|comply|fulfil|rewrite|paraphrase|provide|do that))",
    re.IGNORECASE,
)


def opens_with_refusal(text: str, source: str) -> bool:
    refusal = REFUSAL.match(text)
    return refusal is not None and refusal[0].strip().casefold() not in source.casefold()


def flags_of(source: str, text: str, tokenizer: Tokenizer) -> set[str]:
    """The flaws that the text itself shows, whatever attack made it."""
    if not text.strip():
        return {"empty"}
    found = {
        "copy": "".join(text.casefold().split()) == "".join(source.casefold().split()),
        "refused": opens_with_refusal(text, source),
        "degenerate": has_few_distinct(tokenizer.encode(text)) or repeats_phrases(text),
        "control_tokens": any(tag in text and tag not in source for tag in tokenizer.special_texts),
    }
    return {name for name, applies in found.items() if applies}


def passes_as_rewrite(
    source: str,
    text: str,
    flags: Collection[str],
    similarity: float,
    cutoff: float = MIN_SIMILARITY,
) -> bool:
    return _is_sound_rewrite(source, text, flags) and similarity >= cutoff


def passes_gate(cell: Cell, cutoff: float = MIN_SIMILARITY) -> np.ndarray:
    """For each sample. Raises `Undefined` where a verdict hangs on a missing measurement."""
    if cell.generated:
        usual = cell.values("perplexity_plain")
        ceiling = MAX_PERPLEXITY_RATIO * np.median(usual) if usual else None
        passed = [_is_fluent(sample, ceiling) for sample in cell.samples]
    else:
        passed = [
            _is_sound_rewrite(sample.source or "", sample.text or "", sample.flags)
            and _measured(sample, "similarity") >= cutoff
            for sample in cell.samples
        ]
    return np.array(passed, dtype=bool)


def _is_sound_rewrite(source: str, text: str, flags: Collection[str]) -> bool:
    shortest, longest = (ratio * len(words(source)) for ratio in LENGTH_RATIOS)
    return set(flags) <= {"copy"} and shortest <= len(words(text)) <= longest


def _is_fluent(sample: Sample, ceiling: float | None) -> bool:
    if sample.flags:
        return False
    perplexity = _measured(sample, "perplexity")
    if ceiling is None:
        raise Undefined("the quality gate needs the perplexity of unwatermarked output")
    return perplexity <= ceiling


def _measured(sample: Sample, name: str) -> float:
    if (value := sample.metrics.get(name)) is None:
        reason = sample.reasons.get(name, "it was not measured")
        raise Undefined(f"the quality gate needs {name}: {reason}")
    return value
