"""The keyed hash: SplitMix64 over (key, context, token). It is not cryptographic.

Values are int64 and wrap. Only operators are used, so one code serves numpy arrays in detectors
and torch tensors on any device in generation.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

from wmbench.lazy import np, torch

if TYPE_CHECKING:
    from torch import Tensor

    from wmbench.models.rules import Step

Integers: TypeAlias = Any
"""A numpy array or a torch tensor of int64."""


class Stream(IntEnum):
    CONTEXT = 0
    KEY_ROWS = 1
    TOKEN_ORDER = 2
    QUANTILES = 3
    TRAINING = 4
    TOKEN_MAP = 5
    RESPONSE = 7
    NULL_KEYS = 8
    BAG = 16
    """And those after it: one for each of Water-Bag's keys."""


def signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


GOLDEN = signed(0x9E3779B97F4A7C15)
SIGN_BIT = -(2**63)
_ROUNDS = ((30, signed(0xBF58476D1CE4E5B9)), (27, signed(0x94D049BB133111EB)))
_CACHED_ELEMENTS = 2**17


def shift_right(x: Integers, bits: int) -> Integers:
    """A logical shift; `>>` on int64 copies the sign."""
    shifted = x >> bits
    shifted &= (1 << (64 - bits)) - 1
    return shifted


def _mix(x: Integers) -> Integers:
    """Overwrites `x`."""
    for bits, multiplier in _ROUNDS:
        x ^= shift_right(x, bits)
        x *= multiplier
    x ^= shift_right(x, 31)
    return x


def step(state: Integers | int, value: Integers) -> Integers:
    return _mix(state + (value + 1) * GOLDEN)


def roots(keys: np.ndarray, stream: int) -> np.ndarray:
    return step(step(0, keys), np.array([int(stream)]))


@lru_cache(maxsize=1024)
def root(key: int, stream: int = Stream.CONTEXT) -> int:
    return int(roots(np.array([signed(key)]), stream)[0])


def seeds(key: int, contexts: Integers, stream: int = Stream.CONTEXT) -> Integers:
    """[rows, width] -> [rows, 1]"""
    return fold(contexts[:, :0].sum(1)[:, None] + root(key, stream), contexts)


def fold(state: Integers, contexts: Integers) -> Integers:
    """`seeds`, from a root for each row."""
    for column in range(contexts.shape[1]):
        state = step(state, contexts[:, column : column + 1])
    return state


def hashes(seed: Integers, tokens: Integers) -> Integers:
    return step(_mix(seed ^ GOLDEN), tokens)


def rank(hashed: Integers) -> Integers:
    """Numbers that compare as the unsigned hashes do."""
    return hashed ^ SIGN_BIT


def is_below(hashed: Integers, share: float) -> Integers:
    """`uniform(hashed) < share`, without leaving the integers."""
    return rank(hashed) < min(math.ceil(share * 2**52 - 0.5) * 2**12 + SIGN_BIT, 2**63 - 1)


def uniform(hashed: Integers) -> Any:
    """float64, strictly between 0 and 1."""
    top = shift_right(hashed, 12)
    return ((top if isinstance(top, np.ndarray) else top.double()) + 0.5) / 2**52


def text_contexts(tokens: np.ndarray, width: int) -> np.ndarray:
    """[positions, width]: the tokens before each position of a text; -1 before its start."""
    padded = np.concatenate([np.full(width, -1), tokens])
    return padded[np.arange(len(tokens))[:, None] + np.arange(width)]


def over_step(key: int, width: int, at: Step, then: Callable[[Tensor], Tensor]) -> Tensor:
    """`then(hash)` for each candidate of a decoding step."""
    seed, tokens = seeds(key, at.context(width)), at.tokens
    if width == 0 and tokens.stride(0) == 0:
        return then(hashes(seed[:1], tokens[:1])).expand_as(tokens)
    return over_candidates(seed, tokens, then)


def over_candidates(seed: Tensor, tokens: Tensor, then: Callable[[Tensor], Tensor]) -> Tensor:
    """`then(hashes(seed, tokens))`, for a seed of [rows, 1]."""
    if tokens.stride(0) != 0:
        return then(hashes(seed, tokens))
    # Every row has the whole vocabulary. A few rows at a time stay in the processor's cache.
    rows = max(1, _CACHED_ELEMENTS // tokens.shape[1]) if tokens.is_cpu else len(seed)
    offsets = (tokens[:1] + 1) * GOLDEN
    return torch.cat([then(_mix(part + offsets)) for part in _mix(seed ^ GOLDEN).split(rows)])


def per_response(key: int, at: Step, count: int) -> Tensor:
    """[rows, 1]: one of `count` choices, the same at every step of a response.

    It depends on the key, because the providers of a mixture share a row's seed.
    """
    return shift_right(seeds(key, at.seeds[:, None], Stream.RESPONSE), 1) % count
