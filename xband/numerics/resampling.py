"""Drawing blocks of positions, and turning what was drawn into rows, counts or sums."""

import numpy as np

from xband.numerics.counter_rng import unit, word
from xband.numerics.jit import kernel
from xband.protocols import Bools, Floats, Ints

PANEL = 96  # cells whose block sums stay in the cache together


@kernel
def fill_blocks(
    key: np.uint64,
    first_replicate: int,
    slots: int,
    starts: int,
    size: int,
    restart: float,
    out: Ints,
    opens: Bools,
) -> None:
    """Blocks of ``size`` from one of ``starts`` slots; with a ``restart`` probability, geometric ones."""
    for b in range(out.shape[0]):
        replicate_key = word(key, first_replicate + b)
        left = at = 0
        for i in range(out.shape[1]):
            opens[b, i] = left == 0
            if left == 0:
                at = int(unit(word(replicate_key, 2 * i)) * starts)
                left = size
                if restart > 0:
                    left = 1 + int(np.log(unit(word(replicate_key, 2 * i + 1))) / np.log1p(-restart))
            out[b, i] = at
            at = at + 1 if at + 1 < slots else 0
            left -= 1


@kernel
def count_drawn(drawn: Ints, total: int) -> Floats:
    """How often each of ``total`` items is in each row of ``drawn``. Negative entries are skipped."""
    counts = np.zeros((len(drawn), total))
    for b in range(len(drawn)):
        for item in drawn[b]:
            if item >= 0:
                counts[b, item] += 1.0
    return counts


@kernel
def fill_rows(drawn: Ints, edges: Ints, members: Ints, out: Ints) -> None:
    """The members of each drawn unit, one unit after another."""
    for b in range(len(drawn)):
        at = 0
        for item in drawn[b]:
            if item >= 0:
                for member in range(edges[item], edges[item + 1]):
                    out[b, at] = members[member]
                    at += 1


@kernel
def block_totals(values: Floats, starts: Ints, size: int) -> Floats:
    """(b, k) sums of n rows of (n, k) values, in wrapping blocks of ``size`` from (b, blocks) starts."""
    n, k = values.shape
    whole, rest = divmod(n, size)
    totals = np.empty((len(starts), k))
    prefix, sums = np.zeros((n + size + 1, min(k, PANEL))), np.empty((n, min(k, PANEL)))
    for first in range(0, k, PANEL):
        width = min(PANEL, k - first)
        for t in range(n + size):
            row, before, after = values[t % n, first:], prefix[t], prefix[t + 1]
            for j in range(width):
                after[j] = before[j] + row[j]
        for t in range(n):
            for j in range(width):
                sums[t, j] = prefix[t + size, j] - prefix[t, j]
        for b in range(len(starts)):
            at, total = starts[b], totals[b, first:]
            before, after = prefix[at[-1]], prefix[at[-1] + rest]
            for j in range(width):
                total[j] = after[j] - before[j]
            # Eight blocks at a time, so that the total is seldom stored.
            for i in range(0, whole - 7, 8):
                s0, s1, s2, s3 = sums[at[i]], sums[at[i + 1]], sums[at[i + 2]], sums[at[i + 3]]
                s4, s5, s6, s7 = sums[at[i + 4]], sums[at[i + 5]], sums[at[i + 6]], sums[at[i + 7]]
                for j in range(width):
                    total[j] += (s0[j] + s1[j] + (s2[j] + s3[j])) + (s4[j] + s5[j] + (s6[j] + s7[j]))
            for i in range(whole - whole % 8, whole):
                s0 = sums[at[i]]
                for j in range(width):
                    total[j] += s0[j]
    return totals
