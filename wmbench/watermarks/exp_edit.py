from __future__ import annotations

from typing import TYPE_CHECKING

from wmbench.lazy import np
from wmbench.watermarks import keyed
from wmbench.watermarks.exp import gumbel_choice
from wmbench.watermarks.key_sequence import KeySequence

if TYPE_CHECKING:
    from torch import Tensor


class EXPEdit(KeySequence):
    """EXP along a cycle of key rows, detected by edit distance (Kuditipudi et al. 2024)."""

    lowest_cost = -12.0

    threshold: float = 4.0
    """In deviations of the null. MarkLLM's p < 0.2 is 0.8, and flags a fifth of all texts."""

    def choose(self, probs: Tensor, tokens: Tensor, row: Tensor) -> Tensor:
        return gumbel_choice(probs, keyed.seeds(self.key, row, keyed.Stream.KEY_ROWS), tokens)

    def costs(self, keys: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        seeds = keyed.step(keyed.roots(keys, keyed.Stream.KEY_ROWS), np.arange(self.rows))
        # Inverting a hash's bits turns u into 1 - u.
        return np.log(keyed.uniform(~keyed.hashes(seeds, tokens)), dtype=np.float32)
