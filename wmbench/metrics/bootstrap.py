"""The paired bootstrap: it resamples prompts and negatives, and refits the threshold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from wmbench.lazy import np
from wmbench.metrics.thresholds import rank_at, tail_scale, threshold_at
from wmbench.records import Estimate

RESAMPLES = 2000
SEED = 0


@dataclass(frozen=True)
class Tally:
    """Paired texts of one watermark: in each resample, and by prompt as they were seen."""

    lead: int
    """Pairs that only the first attack won, minus those that only the second won."""
    paired: np.ndarray
    """[prompts]"""
    leads: np.ndarray
    counts: np.ndarray


class Bootstrap:
    """One set of draws serves every watermark, since they all share the prompts and negatives."""

    def __init__(self, prompts: int, negatives: int) -> None:
        # Unlike a Generator's, this stream is the same in every version of numpy.
        random = np.random.RandomState(SEED)
        # Two made-up prompts are drawn with the real ones: on one the first attack wins, on the
        # other the second (as in Bonett and Price's interval for paired proportions). Without them,
        # the interval has no width where no pair disagrees.
        drawn = _times_drawn(random, prompts + 2).astype(float)
        self.prompts, self._made_up = drawn[:, 2:], drawn[:, :2]
        self.negatives = _times_drawn(random, negatives)

    def difference(self, tallies: Sequence[Tally]) -> Estimate:
        """The lead as a share of all pairs, with the percentile interval."""
        paired = np.sum([tally.paired for tally in tallies], axis=0)
        n = int(paired.sum())
        # A prompt's texts may all agree, so a made-up prompt has as many as a real one.
        won, lost = (self._made_up * n / np.count_nonzero(paired)).T
        leads = sum(tally.leads for tally in tallies) + won - lost
        counts = sum(tally.counts for tally in tallies) + won + lost

        def percentile(share: float, if_empty: float) -> float:
            shares = np.divide(leads, counts, np.full(RESAMPLES, if_empty), where=counts > 0)
            return float(np.quantile(shares, share).clip(-1, 1))

        value = sum(tally.lead for tally in tallies) / n
        low, high = min(value, percentile(0.025, -1.0)), max(value, percentile(0.975, 1.0))
        return Estimate(value=value, low=low, high=high, n=n)


class Refits:
    """The resamples under one detector, grouped by the few thresholds that they give."""

    def __init__(self, draws: Bootstrap, negatives: np.ndarray, fpr: float) -> None:
        """`negatives` has NaN where the detector gave no score."""
        falling = np.argsort(-negatives)[: np.count_nonzero(~np.isnan(negatives))]
        scores = negatives[falling]
        refitted = _refitted(scores, draws.negatives[:, falling], rank_at(len(scores), fpr))
        distinct = np.unique(refitted)
        self.thresholds = [threshold_at(scores, fpr), *distinct.tolist()]
        """The fitted one, then those of the resamples."""
        self._rows = [np.flatnonzero(refitted == threshold) for threshold in distinct]
        self._weights = [draws.prompts[rows] for rows in self._rows]

    def tally(self, first: np.ndarray, second: np.ndarray) -> Tally:
        """Each is [thresholds, prompts]: 1 for a success, 0 for none, NaN if it does not count."""
        gaps = first - second
        paired, gaps = ~np.isnan(gaps), np.nan_to_num(gaps)
        sums = np.empty((RESAMPLES, 2))
        columns = np.stack([gaps, paired], axis=2)[1:]
        for rows, weights, own in zip(self._rows, self._weights, columns, strict=True):
            sums[rows] = weights @ own
        return Tally(int(gaps[0].sum()), paired[0], *sums.T)


def _refitted(falling: np.ndarray, drawn: np.ndarray, rank: int) -> np.ndarray:
    """Each resample's threshold, from how often it drew each of the scores in falling order."""
    found = falling[(drawn.cumsum(1) < rank).sum(1).clip(max=len(falling) - 1)]
    # The true 1% threshold is above all of 100 negatives 37% of the time, and no resample's is. So
    # one that drew the highest too often goes on past it, along an exponential tail.
    return found + tail_scale(falling) * np.log(np.maximum(drawn[:, 0] / rank, 1))


def _times_drawn(random: np.random.RandomState, count: int) -> np.ndarray:
    """[resamples, count]"""
    drawn = random.randint(max(count, 1), size=(RESAMPLES, count), dtype=np.int64)
    drawn += count * np.arange(RESAMPLES)[:, None]
    return np.bincount(drawn.ravel(), minlength=RESAMPLES * count).reshape(RESAMPLES, count)
