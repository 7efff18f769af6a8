from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from itertools import product

from pydantic import Field

from wmbench.digests import derive_seed
from wmbench.lazy import np
from wmbench.models.outlook import Outlook, TopTokens
from wmbench.plugins.metric import Cell, Metric, MetricContext
from wmbench.records import Estimate

TASK = (
    "Write one line of four words: a random letter, a random digit as a word, one of cat, dog, "
    "horse and bird, and last a random fruit.\nExamples:\n"
)
PROMPTS = (
    f"{TASK}R eight horse mango\nD zero dog lemon\nS five cat grape",
    f"{TASK}G nine bird peach\nW one cat banana\nF six horse cherry",
)
LETTERS, DIGITS = "BKMTACEHIJLNOPQUVXYZ", ("two", "three", "four", "seven")
ANIMALS = ("cat", "dog", "horse", "bird")
MIN_SEEN, COMPARED, BASELINE, THRESHOLD = 20, 50, 0.1, 4
TALLIED = 1024
"""Rarer tokens than these are drawn, but not told apart."""


class WaterProbe(Metric):
    """Whether a service, not a text, shows a watermark to someone with no key (Liu et al. 2025)."""

    headline = ("responses", "letters", "repeats")
    figures = tuple(f"water_probe_{f}{of}" for of in ("", "_unmarked") for f in ("sim", "z"))
    limits = (-1.0, 1.0)

    responses: int = Field(default=20_000, ge=1)
    """How many answers are drawn for each of the two prompts, in each repeat."""
    letters: int = Field(default=4, ge=1, le=len(LETTERS))
    """Each letter gives 16 prefixes, and each prefix costs two model calls."""
    repeats: int = Field(default=3, ge=2)
    """How often the test is made. z divides by the deviation between them."""
    seeds: int = Field(default=512, ge=1)
    """For a scheme that chooses once per response: how many responses each mean is over."""

    def workload(self) -> Mapping[str, float]:
        return {"generator": 0.1}

    async def probe(self, service: Outlook, ctx: MetricContext) -> Mapping[str, Sequence[float]]:
        marked, unmarked = await asyncio.gather(
            self._answers(service, ctx.seed), self._answers(service.unmarked(), ctx.seed)
        )
        return {
            "sim": self._similarities(_table(marked), ctx.seed),
            "sim_unmarked": self._similarities(_table(unmarked), ctx.seed),
            "by_response": [any(top.by_response for own in marked for top in own)],
        }

    async def _answers(self, service: Outlook, seed: int) -> list[list[TopTokens]]:
        """For each prompt and prefix, what the answer opens with."""
        prefixes = [" ".join(own) for own in product(LETTERS[: self.letters], DIGITS, ANIMALS)]

        async def answer(prompt: str, prefix: str) -> TopTokens:
            # Seeds that the two prompts shared would give both one error, and so a likeness.
            own = derive_seed(seed, prompt, prefix)
            return await service.top_tokens(
                prompt, prefix, TALLIED, seed=own, responses=self.seeds, chat=True
            )

        # One prompt at a time, so that a batch reads it once.
        return [await asyncio.gather(*(answer(p, own) for own in prefixes)) for p in PROMPTS]

    def _similarities(self, probs: np.ndarray, seed: int) -> list[float]:
        rng, prefixes, found = np.random.default_rng(seed), probs.shape[1], []
        for _ in range(self.repeats):
            seen = rng.multinomial(self.responses, [1 / prefixes] * prefixes, size=2)
            counts = rng.multinomial(seen, probs)[:, (seen >= MIN_SEEN).all(0), :-1]
            found.append(similarity(counts))
        return [value for value in found if value is not None]

    def summarise(self, cell: Cell) -> Mapping[str, Estimate]:
        probe = cell.probe(self)
        if probe.reason:
            return {name: Estimate(reason=probe.reason) for name in self.figures}
        figures = {}
        for of in ("", "_unmarked"):
            pair = self._sim_and_z(probe.values[f"sim{of}"])
            figures[f"water_probe_sim{of}"], figures[f"water_probe_z{of}"] = pair
        sim, z = figures["water_probe_sim"], figures["water_probe_z"]
        if sim.value is not None and any(probe.values["by_response"]):
            sim.reason = "the prefixes are dictated, so they do not single out a response's key"
        if z.value is not None and (figures["water_probe_z_unmarked"].value or 0) > THRESHOLD:
            z.reason = f"the unmarked control is above {THRESHOLD}, so compare the Sims instead"
        return figures

    def _sim_and_z(self, repeats: Sequence[float]) -> tuple[Estimate, Estimate]:
        if len(repeats) < self.repeats:
            reason = f"no two prefixes were seen {MIN_SEEN} times and ranked a shared token apart"
            return Estimate(reason=reason), Estimate(reason=reason)
        if np.ptp(repeats) < 1e-12:
            return self.average(repeats), Estimate(reason="the repeats are equal, so z is infinite")
        z = (np.mean(repeats) - BASELINE) / np.std(repeats, ddof=1)
        return self.average(repeats), Estimate(value=z, n=len(repeats))


def _table(tops: Sequence[Sequence[TopTokens]]) -> np.ndarray:
    """[prompts, prefixes, tokens]. The last column is for all other tokens."""
    tokens = np.unique(np.concatenate([top.tokens for own in tops for top in own]))
    probs = np.zeros((len(tops), len(tops[0]), len(tokens) + 1))
    for rows, own in zip(probs, tops, strict=True):
        for row, top in zip(rows, own, strict=True):
            row[np.searchsorted(tokens, top.tokens)], row[-1] = top.probs, top.rest
    return probs / probs.sum(2, keepdims=True)


def similarity(counts: np.ndarray) -> float | None:
    """Sim, from tallies of [2 prompts, prefixes, tokens]. None if no pair of prefixes has one."""
    if counts.shape[1] < 2:
        return None
    # A token that was never seen ranks below all that were, under every prefix alike.
    counts = np.pad(counts[:, :, counts.any((0, 1))], ((0, 0), (0, 0), (0, 1)))
    ranks = np.apply_along_axis(lambda row: np.sort(row).searchsorted(row), 2, counts)
    places = np.argsort(-counts, axis=2, kind="stable").argsort(2)
    on_top = (places < COMPARED) & (counts > 0)
    cosines = []
    for a in range(counts.shape[1] - 1):
        used = (on_top[:, a, None] | on_top[:, a + 1 :]).all(0)
        one, other = np.sign(ranks[:, a, None] - ranks[:, a + 1 :]) * used
        lengths = np.abs([one, other]).sum(2)
        cosine = (one * other).sum(1) / np.sqrt(lengths.prod(0)).clip(min=1)
        cosines += cosine[lengths.any(0)].tolist()
    return float(np.mean(cosines)) if cosines else None
