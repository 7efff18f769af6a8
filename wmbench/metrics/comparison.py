"""Which attacks are compared, on each watermark and over all of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations

from wmbench.lazy import np
from wmbench.metrics.bootstrap import Bootstrap, Refits, Tally
from wmbench.plugins.metric import Cell, Metric, Rate, reason_for
from wmbench.records import Comparison, Estimate, PooledComparison
from wmbench.records.schema import CONTROL


@dataclass(frozen=True)
class _Match:
    later: Cell
    earlier: Cell
    figure: str
    outcome: Tally | str
    """Or why there is none."""

    @property
    def unpaired(self) -> int:
        later, earlier = ({s.sample for s in cell.samples} for cell in (self.later, self.earlier))
        return len(later ^ earlier)


def compare(
    cells: Sequence[Cell], metrics: Sequence[Metric]
) -> tuple[dict[str, list[Comparison]], list[PooledComparison]]:
    """Each cell against the earlier ones of its watermark and access; and the same pairs pooled."""
    rivals = defaultdict(list)
    for cell in cells:
        if cell.spec.attack != CONTROL and cell.spec.reason is None:
            rivals[cell.spec.watermark, cell.spec.access].append(cell)
    groups = [group for group in rivals.values() if len(group) > 1]
    if not groups:
        return {}, []
    prompts = 1 + max((sample.sample for cell in cells for sample in cell.samples), default=-1)
    draws = Bootstrap(prompts, len(cells[0].negative_rows("calibration")))

    by_cell, by_attacks = defaultdict(list), defaultdict(list)
    for match in (m for group in groups for m in _matches(group, metrics, draws)):
        later, earlier = match.later.spec, match.earlier.spec
        difference = _difference([match], draws)
        by_cell[later.cell].append(
            Comparison(against=earlier.cell, figure=match.figure, difference=difference)
        )
        by_attacks[later.attack, earlier.attack, match.figure].append(match)
    pooled = [
        PooledComparison(
            attack=attack,
            against=against,
            figure=figure,
            difference=_difference(matches, draws),
            watermarks=[m.later.spec.watermark for m in matches if isinstance(m.outcome, Tally)],
        )
        for (attack, against, figure), matches in by_attacks.items()
    ]
    return by_cell, pooled


def _matches(
    group: Sequence[Cell], metrics: Sequence[Metric], draws: Bootstrap
) -> Iterator[_Match]:
    rates = [_rates(cell, metrics) for cell in group]
    refits = cache(partial(Refits, draws, group[0].negative_rows("calibration")))

    @cache
    def outcomes(place: int, figure: str) -> np.ndarray:
        rate = rates[place][figure]
        thresholds, prompts = refits(rate.fpr).thresholds, [s.sample for s in group[place].samples]
        found = np.full((len(thresholds), draws.prompts.shape[1]), np.nan)
        for row, t in zip(found, thresholds, strict=True):
            success = rate.success(t)
            row[prompts] = np.where(rate.among(t), success, np.nan)
        return found

    for earlier, later in combinations(range(len(group)), 2):
        for figure in sorted(rates[later].keys() & rates[earlier].keys()):
            outcome: Tally | str
            try:
                sides = outcomes(later, figure), outcomes(earlier, figure)
                tally = refits(rates[later][figure].fpr).tally(*sides)
                outcome = tally if tally.paired.any() else "no prompt counts in both cells"
            except Exception as error:  # one metric's fault must not cost the run's records
                outcome = reason_for(error)
            yield _Match(group[later], group[earlier], figure, outcome)


def _rates(cell: Cell, metrics: Sequence[Metric]) -> dict[str, Rate]:
    rates: dict[str, Rate] = {}
    for metric in metrics:
        with suppress(Exception):  # it then offers nothing to compare
            rates |= metric.comparable(cell)
    return rates


def _difference(matches: Sequence[_Match], draws: Bootstrap) -> Estimate:
    tallies = {place: m.outcome for place, m in enumerate(matches) if isinstance(m.outcome, Tally)}
    if not tallies:
        return Estimate(reason=str(matches[0].outcome))
    found = draws.difference(list(tallies.values()))
    if unpaired := sum(matches[place].unpaired for place in tallies):
        found.reason = f"{unpaired} samples left out: only one of the two cells has their score"
    return found
