"""Quantiles of sorted cells under many sets of row weights."""

import numpy as np

from xband.numerics.jit import summing_kernel
from xband.protocols import Floats, Ints

# Replicates that walk together: enough to fill the vector lanes, few enough for their weights to stay cached.
TILE = 128


@summing_kernel
def walk_weights(
    ordered: Floats, order: Ints, counts: Ints, weights: Floats, totals: Floats, q: float, out: Floats
) -> None:
    """Write the (b, k) quantiles of (k, n) sorted values, whose gaps come last, under (b, n) weights.

    Lay the rows end to end in order, each as long as its weight. The quantile is the mean value over the
    stretch of length one that starts at ``q (total - 1)``, which for whole weights is linear interpolation.
    """
    cells, n = ordered.shape
    from_top = q > 0.5
    for first in range(0, len(weights), TILE):
        size = min(TILE, len(weights) - first)
        by_row = np.empty((n, size))
        for b in range(size):
            for row in range(n):
                by_row[row, b] = weights[first + b, row]
        left, summed = np.empty(size), np.empty(size)
        for k in range(cells):
            count, total = counts[k], totals[k % len(totals), first : first + size]
            for b in range(size):
                span = max(total[b] - 1, 0.0)
                left[b] = 1 + (span - q * span if from_top else q * span)
                summed[b] = 0.0
            # Summing distances from a central value keeps ties with it exact.
            centre = ordered[k, int(q * max(count - 1, 0))]
            for step in range(count):
                rank = count - 1 - step if from_top else step
                row, value = order[k, rank], ordered[k, rank] - centre
                for b in range(size):
                    before = left[b]
                    after = before - by_row[row, b]
                    summed[b] += value * (_unit(before) - _unit(after))
                    left[b] = after
                if step % 8 == 7 and _all_arrived(left):
                    break
            for b in range(size):
                out[first + b, k] = centre + summed[b] / (total[b] if total[b] < 1 else 1.0)


@summing_kernel
def _unit(x: float) -> float:
    x = x if x > 0.0 else 0.0
    return x if x < 1.0 else 1.0


@summing_kernel
def _all_arrived(left: Floats) -> bool:
    walking = 0
    for b in range(len(left)):
        walking += left[b] > 0
    return walking == 0
