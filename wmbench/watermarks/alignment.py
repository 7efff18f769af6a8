"""The edit schemes' dynamic programme, compiled. Import it only to compute: numba loads slowly.

With gain = 2*gap - cost, the edit distance of i tokens to k rows is (i + k)*gap - M[i, k], where

    M[i, k] = max(M[i-1, k], M[i, k-1], M[i-1, k-1] + gain),    M[i, 0] = M[0, k] = 0
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 64
"""Shifts that are aligned at once."""


def best_gains(gains: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """[keys, tokens]: for each prefix, the largest M[i, i] over the shifts of the key's cycle.

    `gains` is uint8 [keys, distinct tokens, rows], and `tokens` index it. Sums have 16 bits, which
    is enough for 257 tokens.
    """
    rows = gains.shape[2]
    shifts = -(-rows // LANES) * LANES  # any beyond `rows` repeat earlier ones
    unrolled = np.tile(gains, -(-(shifts + len(tokens)) // rows))
    return _diagonals(np.ascontiguousarray(unrolled), tokens, shifts)


def _compiled(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    try:
        return numba.njit(nogil=True, cache=True)(function)
    except RuntimeError:  # there is no folder that it may write to
        return numba.njit(nogil=True)(function)


@intrinsic
def _next_row(_: Any, row: Any, gains: Any, width: Any) -> Any:
    """Turn M[i-1] into M[i] in place. `row` is [width, LANES]; cell k of lane s gains `gains[k+s]`.

    This is written in vectors because numba's own loops keep each cell's neighbours in memory,
    which is several times slower. LLVM fits the vectors to any processor.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, terms = (ir.VectorType(ir.IntType(bits), LANES) for bits in (16, 8))
        cells, addends = (
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip(signature.args[:2], arguments[:2], strict=True)
        )
        cells = builder.bitcast(cells, sums.as_pointer())
        left, diagonal = (cgutils.alloca_once_value(builder, sums(None)) for _ in range(2))

        def larger(a: Any, b: Any) -> Any:
            return builder.select(builder.icmp_unsigned(">", a, b), a, b)

        with cgutils.for_range(builder, arguments[2]) as loop:
            cell = builder.gep(cells, [loop.index])
            addend = builder.bitcast(builder.gep(addends, [loop.index]), terms.as_pointer())
            gain = builder.zext(builder.load(addend, align=1), sums)
            above = builder.load(cell, align=2)
            matched = builder.add(builder.load(diagonal), gain)
            best = larger(larger(above, matched), builder.load(left))
            builder.store(best, cell, align=2)
            builder.store(best, left)
            builder.store(above, diagonal)
        return context.get_dummy_value()

    return numba.void(row, gains, width), emit


@_compiled
def _diagonals(gains: np.ndarray, tokens: np.ndarray, shifts: int) -> np.ndarray:
    best = np.zeros((len(gains), len(tokens)), np.uint16)
    row = np.empty((len(tokens), LANES), np.uint16)
    for key in range(len(gains)):
        for first in range(0, shifts, LANES):
            row[:] = 0
            for i, token in enumerate(tokens):
                _next_row(row, gains[key, token, first:], len(tokens))  # type: ignore[call-arg]
                top = best[key, i]
                for lane in range(LANES):
                    top = max(top, row[i, lane])
                best[key, i] = top
    return best
