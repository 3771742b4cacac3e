"""Sums of the rows that each replicate picks from a table.

numba does not keep a vector in a register across a lookup, so that one loop is written as LLVM vector code.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from xband.numerics.arrays import Floats, Ints
from xband.numerics.jit import kernel, llvm_for, summing_kernel

LANES = 16  # cells that are summed together
PANEL = 64  # cells whose weights and table stay in the cache together
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


def _plain_sum_rows(out: Floats, table: Floats, width: int, picks: Ints, start: int, stop: int) -> None:
    out[:LANES] = table[width * picks.flat[start:stop][:, None] + np.arange(LANES)].sum(axis=0)


@llvm_for(_plain_sum_rows)
def _sum_rows(typing: Any, out: Any, table: Any, width: Any, picks: Any, start: Any, stop: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def pointer(argument: int, index: Any) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, args[argument])
            return builder.gep(array.data, [index])

        def vector(argument: int, index: Any) -> Any:
            return builder.bitcast(pointer(argument, index), _VECTOR.as_pointer())

        width, start, stop = args[2], args[4], args[5]
        total = cgutils.alloca_once_value(builder, _VECTOR(None))
        with cgutils.for_range(builder, stop, start) as loop:
            row = vector(1, builder.mul(builder.load(pointer(3, loop.index)), width))
            builder.store(builder.fadd(builder.load(total), builder.load(row, align=8, typ=_VECTOR)), total)
        builder.store(builder.load(total), vector(0, start.type(0)), align=8)
        return context.get_dummy_value()

    return numba.void(out, table, numba.int64, picks, numba.int64, numba.int64), generate


@kernel
def block_totals(values: Floats, starts: Ints, size: int, edges: Ints) -> Floats:
    """(b, g, k) sums of (n, k) values over resamples of n rows, each in g parts.

    A resample is wrapping blocks of ``size`` from a row of the contiguous int64 ``starts``; the last block
    may be cut short. Part i holds the blocks from ``edges[i]`` to ``edges[i + 1]``.
    """
    (n, k), (count, blocks) = values.shape, starts.shape
    whole, rest = divmod(n, size)
    width = min(k, LANES)
    totals, lanes = np.empty((count, len(edges) - 1, k)), np.empty(LANES)
    cut_short = np.empty((count if rest else 0, width))
    # Rows start on cache lines, and a narrow last row can be read as a whole vector.
    buffer = np.zeros((n + size + 1) * width + 2 * LANES)
    table = buffer[-np.int64(buffer.ctypes.data) % 64 // 8 :]
    # The table holds running sums at first, and then their differences, which are the blocks' sums.
    running, ahead = table[: (n + size + 1) * width].reshape(-1, width), size * width
    for first in range(0, k, LANES):
        used, running[0] = min(LANES, k - first), 0.0
        for t in range(n + size):
            row, before, after = values[t if t < n else t - n, first:], running[t], running[t + 1]
            for j in range(used):
                after[j] = before[j] + row[j]
        for b in range(len(cut_short)):
            own, before, after = cut_short[b], running[starts[b, -1]], running[starts[b, -1] + rest]
            for j in range(used):
                own[j] = after[j] - before[j]
        for top in range(0, n * width, ahead):  # pieces that do not overlap what they read are vectorised
            for i in range(np.uint64(top), np.uint64(min(top + ahead, n * width))):
                table[i] = table[i + np.uint64(ahead)] - table[i]
        for b in range(count):
            for part in range(len(edges) - 1):
                total = totals[b, part, first:]
                low, high = b * blocks + edges[part], b * blocks + min(edges[part + 1], whole)
                if used == LANES:
                    _sum_rows(total, table, width, starts, low, high)
                else:
                    _sum_rows(lanes, table, width, starts, low, high)
                    for j in range(used):
                        total[j] = lanes[j]
        for b in range(len(cut_short)):
            total, own = totals[b, -1, first:], cut_short[b]
            for j in range(used):
                total[j] += own[j]
    return totals


@summing_kernel
def weighted_picks(table: Floats, picks: Ints, weights: Floats) -> Floats:
    """(b, k) sums over t of ``weights[t] * table[picks[b, t]]``, for (rows, k) and (n, k) arrays."""
    n, k = weights.shape
    totals = np.zeros((len(picks), k))
    for first in range(0, k, PANEL):
        rows, own = table[:, first : first + PANEL].copy(), weights[:, first : first + PANEL].copy()
        for b in range(len(picks)):
            at, total = picks[b], totals[b, first : first + PANEL]
            # Four rows at a time, so that the total is seldom stored.
            for t in range(0, n - 3, 4):
                r0, r1, r2, r3 = rows[at[t]], rows[at[t + 1]], rows[at[t + 2]], rows[at[t + 3]]
                w0, w1, w2, w3 = own[t], own[t + 1], own[t + 2], own[t + 3]
                for j in range(len(total)):
                    total[j] += w0[j] * r0[j] + w1[j] * r1[j] + w2[j] * r2[j] + w3[j] * r3[j]
            for t in range(n - n % 4, n):
                for j in range(len(total)):
                    total[j] += own[t, j] * rows[at[t], j]
    return totals


@kernel
def count_negative(centre: Floats, table: Floats, picks: Ints, factors: Floats) -> Ints:
    """(b, k) counts over t of ``centre[t] + factors[b, t] * table[picks[b, t]] < 0``."""
    n, k = centre.shape
    counts = np.zeros((len(picks), k), np.int64)
    for first in range(0, k, PANEL):
        rows, floors = table[:, first : first + PANEL].copy(), -centre[:, first : first + PANEL]
        for b in range(len(picks)):
            count = counts[b, first : first + PANEL]
            for t in range(n):
                row, floor, factor = rows[picks[b, t]], floors[t], factors[b, t]
                for j in range(len(count)):
                    count[j] += factor * row[j] < floor[j]
    return counts
