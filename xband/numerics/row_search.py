"""Binary searches in many sorted rows."""

import numpy as np

from xband.numerics.jit import kernel
from xband.protocols import Floats, Ints


@kernel
def search_rows(table: Floats, rows: Ints, points: Floats, inclusive: bool) -> Ints:
    """How many entries of each cell's row of ``table`` lie below (or at) each of its (k or 1, m) points."""
    found = np.empty((len(rows), points.shape[1]), np.int64)
    for cell, row in enumerate(rows):
        entries, own = table[row], points[cell % len(points)]
        for j, point in enumerate(own):
            low, size = 0, len(entries)
            while size > 1:
                half = size // 2
                entry = entries[low + half]
                low += half * ((entry < point) | (inclusive & (entry == point)))
                size -= half
            found[cell, j] = low + ((entries[low] < point) | (inclusive & (entries[low] == point)))
    return found


@kernel
def run_ends(table: Floats) -> Ints:
    """For each entry of sorted rows, the position of the last one that equals it."""
    ends = np.empty(table.shape, np.int64)
    for row in range(len(table)):
        end = table.shape[1] - 1
        for j in range(end, -1, -1):
            end = end if table[row, j] == table[row, end] else j
            ends[row, j] = end
    return ends
