"""How well an attack guessed the green list. Only the evaluator, who has the key, can tell."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING

from wmbench.lazy import np
from wmbench.models.tokenizer import Ids
from wmbench.plugins.intervals import mean
from wmbench.plugins.metric import Cell
from wmbench.records import Estimate, Guesses

if TYPE_CHECKING:
    from wmbench.plugins.marker import Marker


async def check_guesses(marker: Marker, guessed: Mapping[tuple[Ids, int], bool]) -> Guesses:
    by_context = defaultdict(list)
    for context, token in guessed:
        by_context[context].append(token)
    counts: Counter[tuple[bool, bool]] = Counter()
    for context, tokens in by_context.items():
        candidates = np.array([*([earlier] * len(tokens) for earlier in context), tokens])
        evidence = await marker.watermark.evidence(candidates, marker.ctx)
        if evidence.scorable[-1]:
            truth = (evidence.values[-1] > 0.5).tolist()
            counts.update(zip((guessed[context, token] for token in tokens), truth, strict=True))
    return Guesses(
        true_green=counts[True, True],
        false_green=counts[True, False],
        true_red=counts[False, False],
        false_red=counts[False, True],
    )


def guess_figures(cell: Cell) -> dict[str, Estimate]:
    """Means over samples. Likely tokens are mostly green, so chance precision is `green_share`."""
    made = [sample.guesses for sample in cell.samples if sample.guesses]
    if not made:
        return {}
    right, wrong, missed, red = np.array(
        [(g.true_green, g.false_green, g.false_red, g.true_red) for g in made]
    ).T
    everything = right + wrong + missed + red

    def share(part: np.ndarray, whole: np.ndarray, if_none: str) -> Estimate:
        if not whole.any():
            return Estimate(reason=if_none if everything.any() else "the attack guessed no colours")
        return mean(part[whole > 0] / whole[whole > 0], (0, 1))

    return {
        "green_precision": share(right, right + wrong, "the attack called no token green"),
        "green_recall": share(right, right + missed, "no token that the attack coloured is green"),
        "green_share": share(right + missed, everything, ""),
    }
