"""The median of the slopes between all pairs of rows.

The slope of a pair is below s exactly when ``y - s t`` puts the pair out of time order. So a merge sort
counts the slopes below s, and those between two values are the swaps that lead from one order to the other.
Rows come sorted by time and then by value, so that a pair with one stamp is never out of order.
"""

import numpy as np

from xband.numerics.jit import kernel, summing_kernel
from xband.protocols import Floats, Ints

TILE = 128
PAIRS_PER_ROW = 2  # a bracket is listed once it holds no more pairs than this
MOST_PAIRS = 2**17  # nor than this in all


@kernel
def _sorted_by(keys: Floats, weights: Floats) -> tuple[Ints, float, int]:
    """The stable order of the keys, and the weight and number of the pairs that it swaps."""
    n = len(keys)
    order, merged, before = np.arange(n), np.arange(n), np.zeros(n + 1)
    weight, count, width = 0.0, 0, 1
    while width < n:
        for i in range(n):
            before[i + 1] = before[i] + weights[order[i]]
        for start in range(0, n, 2 * width):
            middle, stop = min(start + width, n), min(start + 2 * width, n)
            left, right = start, middle
            for at in range(start, stop):
                a, b = order[min(left, middle - 1)], order[min(right, stop - 1)]
                swap = (right < stop) & ((left == middle) | (keys[b] < keys[a]))
                merged[at] = b if swap else a
                weight += swap * weights[b] * (before[middle] - before[left])
                count += swap * (middle - left)
                left, right = left + 1 - swap, right + swap
        order, merged, width = merged, order, 2 * width
    return order, weight, count


@kernel
def _tilted(t: Floats, y: Floats, slope: float) -> Floats:
    keys = np.empty(len(t))
    for i in range(len(t)):
        keys[i] = y[i] - slope * t[i]
    return keys


@kernel
def weight_below(t: Floats, y: Floats, weights: Floats, slope: float) -> float:
    return _sorted_by(_tilted(t, y, slope), weights)[1]


@kernel
def slopes_around(
    t: Floats, y: Floats, weights: Floats, target: float, guess: float, step: float
) -> tuple[float, Floats, Floats]:
    """A few slopes among which the weight from below reaches ``target``.

    Returns the weight of all smaller slopes, and these slopes with their weights, in no order.
    """
    n = len(t)
    few = min(PAIRS_PER_ROW * n, MOST_PAIRS)
    low, high, low_weight, high_weight, low_count, high_count = -np.inf, np.inf, 0.0, 0.0, 0, 0
    order, slope, resolution = np.arange(n), guess, 1e-13 * step
    for trial in range(400):
        tried, weight, count = _sorted_by(_tilted(t, y, slope), weights)
        if weight < target:
            low, low_weight, low_count, order = slope, weight, count, tried
        else:
            high, high_weight, high_count = slope, weight, count
        if high - low == np.inf:
            slope += step if weight < target else -step
            step *= 4
        elif high_count - low_count <= few or high - low <= max(resolution, 1e-15 * abs(slope)):
            break
        else:
            # Aim just past the target, towards the farther end; halve now and then, in case of ties.
            share = (target - low_weight) / (high_weight - low_weight)
            margin = min(0.25, 0.4 * few / (high_count - low_count))
            share = 0.5 if trial % 3 == 2 and trial > 4 else share + (margin if share < 0.5 else -margin)
            slope = low + share * (high - low)

    keys, found = _tilted(t, y, high), 0
    slopes, masses = np.empty((2, 2 * few))
    for i in range(1, n):
        row, at = order[i], i
        while at and found < len(slopes):
            other = order[at - 1]
            if keys[other] < keys[row] or (keys[other] == keys[row] and other < row):
                break
            if t[row] != t[other]:
                slopes[found] = (y[row] - y[other]) / (t[row] - t[other])
                masses[found] = weights[row] * weights[other]
                found += 1
            order[at], at = other, at - 1
        order[at] = row
    if found == len(slopes):  # more than fit, so all are tied
        masses[0], found = high_weight - low_weight, 1
    return low_weight, slopes[:found], masses[:found]


@summing_kernel
def walk_pairs(first: Ints, second: Ints, slopes: Floats, weights: Floats, halves: Floats) -> Floats:
    """The medians of pairs sorted by slope, under (n, b) row weights whose pairs sum to twice ``halves``."""
    medians = np.empty(len(halves))
    for start in range(0, len(halves), TILE):
        size = min(TILE, len(halves) - start)
        tile, (left, short, reached) = np.empty((len(weights), size)), np.zeros((3, size))
        for b in range(size):
            left[b] = halves[start + b]
            for row in range(len(weights)):
                tile[row, b] = weights[row, start + b]
        for pair in range(len(slopes)):
            one, two = first[pair], second[pair]
            for b in range(size):
                rest = left[b] - tile[one, b] * tile[two, b]
                short[b] += 1.0 if rest > 0 else 0.0
                reached[b] += 1.0 if rest >= 0 else 0.0
                left[b] = rest
            if pair % 256 == 255 and reached.max() <= pair:
                break
        for b in range(size):
            inside = reached[b] < len(slopes) and halves[start + b] > 0
            medians[start + b] = (slopes[int(short[b])] + slopes[int(reached[b])]) / 2 if inside else np.nan
    return medians
