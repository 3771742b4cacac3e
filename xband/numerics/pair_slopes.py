"""Order statistics of the slopes between pairs of rows in the same season, and Kendall's scores.

The slope of a pair is below s exactly when ``y - s t`` puts the pair out of time order. So a merge sort
counts the slopes below s, and those between two values are the swaps that lead from one order to the other.
Rows come sorted by season, time and then value, so that a pair with one stamp is never out of order. Season g
holds the rows from ``edges[g]`` to ``edges[g + 1]``. Of (k, n) series, cells may share one row of ``t`` and
of ``edges``. Empty ``weights`` count every row once.
"""

import numpy as np

from xband.numerics.arrays import Bools, Floats, Ints
from xband.numerics.jit import kernel, summing_kernel

TILE = 128
PER_BIN = 16  # listed slopes, on average
PAIRS_PER_ROW = 2  # a bracket is listed once it holds no more pairs than this
MOST_PAIRS = 2**17  # nor than this in all


@kernel
def _sorted_by(t: Floats, y: Floats, edges: Ints, weights: Floats, slope: float) -> tuple[Ints, float, int]:
    """The stable order of ``y - slope * t``, and the weight and number of the pairs that it swaps."""
    n, weighted, longest = edges[-1], len(weights) > 0, 0
    for g in range(len(edges) - 1):
        longest = max(longest, edges[g + 1] - edges[g])
    # A spare place lets the merge read past the end of its right half without a branch.
    keys, merged_keys = np.zeros(n + 1), np.zeros(n + 1)
    order, merged = np.zeros(n + 1, np.int32), np.zeros(n + 1, np.int32)
    for i in range(n):
        keys[i], order[i] = y[i] - slope * t[i], i
    before = np.zeros(len(weights) + 1)
    weight, count, width = 0.0, 0, 1
    while width < longest:
        for i in range(len(weights)):
            before[i + 1] = before[i] + weights[order[i]]
        season = stop = 0
        while stop < n:
            while edges[season] <= stop:
                season += 1
            start = stop
            middle, stop = min(start + width, edges[season]), min(start + 2 * width, edges[season])
            left, right = start, middle
            for at in range(start, stop):
                later = keys[np.uint64(right)] < keys[np.uint64(left)]
                swap = (right < stop) & ((left == middle) | later)
                taken = np.uint64(left + swap * (right - left))
                merged_keys[np.uint64(at)], merged[np.uint64(at)] = keys[taken], order[taken]
                count += swap * (middle - left)
                if weighted:
                    weight += swap * weights[order[taken]] * (before[middle] - before[left])
                left, right = left + 1 - swap, right + swap
        keys, merged_keys, order, merged, width = merged_keys, keys, merged, order, 2 * width
    return order[:n], weight if weighted else count, count


@kernel
def _slopes_around(
    t: Floats, y: Floats, edges: Ints, weights: Floats, target: float, guess: float, step: float
) -> tuple[float, Floats, Floats]:
    """A few slopes among which the weight from below reaches ``target``.

    Returns the weight of all smaller slopes, and these slopes with their weights, in no order.
    """
    n = edges[-1]
    few = min(PAIRS_PER_ROW * n, MOST_PAIRS)
    low, high, low_weight, high_weight, low_count, high_count = -np.inf, np.inf, 0.0, 0.0, 0, 0
    order, slope, resolution = np.arange(n, dtype=np.int32), guess, 1e-13 * step
    for trial in range(400):
        tried, weight, count = _sorted_by(t, y, edges, weights, slope)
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

    keys, slopes, masses, found, season = np.empty(n), np.empty(2 * few), np.empty(2 * few), 0, 0
    for i in range(n):
        keys[i] = y[i] - high * t[i]
    for i in range(1, n):
        while edges[season + 1] <= i:
            season += 1
        row, at = order[i], i
        while at > edges[season] and found < len(slopes):
            other = order[at - 1]
            if keys[other] < keys[row] or (keys[other] == keys[row] and other < row):
                break
            if t[row] != t[other]:
                slopes[found] = (y[row] - y[other]) / (t[row] - t[other])
                masses[found] = weights[row] * weights[other] if len(weights) else 1.0
                found += 1
            order[at], at = other, at - 1
        order[at] = row
    if found == len(slopes):  # more than fit, so all are tied
        masses[0], found = high_weight - low_weight, 1
    return low_weight, slopes[:found], masses[:found]


@kernel
def _pair_weight(t: Floats, edges: Ints, weights: Floats) -> float:
    """Of all the pairs with distinct stamps."""
    total = 0.0
    for g in range(len(edges) - 1):
        earlier = own = 0.0
        for i in range(edges[g], edges[g + 1]):
            if t[i] != t[i - 1]:
                earlier, own = earlier + own, 0.0
            weight = weights[i] if len(weights) else 1.0
            total, own = total + weight * earlier, own + weight
    return total


@kernel
def _reaching(slopes: Floats, masses: Floats, target: float) -> float:
    """The least slope at which the mass from below reaches ``target``, or else the greatest."""
    low, high = np.inf, -np.inf
    for i in range(len(slopes)):
        low, high = min(low, slopes[i]), max(high, slopes[i])
    while low < high:
        middle = (low + high) / 2 if (low + high) / 2 < high else low
        mass, under, over = 0.0, low, high
        for i in range(len(slopes)):
            is_under = slopes[i] <= middle
            mass += masses[i] if is_under else 0.0
            under = max(under, slopes[i] if is_under else low)
            over = min(over, high if is_under else slopes[i])
        low, high = (low, under) if mass >= target else (over, high)
    return low


@kernel
def median_slope(t: Floats, y: Floats, edges: Ints, weights: Floats, guess: float, step: float) -> float:
    """Under positive weights. The search starts from ``guess``, with ``step`` about its error."""
    half = _pair_weight(t, edges, weights) / 2
    if not (half > 0 and np.isfinite(guess + step)):
        return np.nan
    # The two middle slopes: they differ only if exactly half the weight lies below some value.
    total, below, slopes, masses = 0.0, -np.inf, np.empty(0), np.empty(0)
    for target in half * (1 - 1e-14), half * (1 + 1e-14):
        reached = below
        for mass in masses:
            reached += mass
        if reached < target:
            below, slopes, masses = _slopes_around(t, y, edges, weights, target, guess, step)
        total += _reaching(slopes, masses, target - below) if len(slopes) else guess
    return total / 2


def slopes_below(t: Floats, y: Floats, edges: Ints, slope: float) -> int:
    return _sorted_by(t, y, edges, np.empty(0), slope)[2]


@kernel
def falling_pairs(y: Floats, edges: Ints, listed: Bools) -> Floats:
    """How many slopes are negative in each cell that has few enough to go through."""
    counts = np.zeros(len(y))
    for i in range(len(y)):
        own, count = edges[i % len(edges)], 0
        for g in range((len(own) - 1) * listed[i]):
            for first in range(own[g], own[g + 1]):
                value, later = y[i, first], y[i, first + 1 : own[g + 1]]
                for j in range(len(later)):
                    count += later[j] < value
        counts[i] = count
    return counts


@kernel
def slope_near(
    t: Floats, y: Floats, edges: Ints, rank: float, start: float, start_rank: float, gap: float
) -> tuple[float, float]:
    """A slope whose rank lies most of the way from that of ``start`` to ``rank``; and that rank.

    ``gap`` is about the distance between neighbouring slopes.
    """
    sign, distance = (1.0 if rank > start_rank else -1.0), 0.85 * abs(rank - start_rank)
    near, near_count, far, far_count, offset = 0.0, 0.0, np.inf, np.inf, gap * distance
    for trial in range(200):
        count = sign * (_sorted_by(t, y, edges, np.empty(0), start + sign * offset)[2] - 0.5 - start_rank)
        if abs(count - distance) <= 0.25 * distance:
            return start + sign * offset, start_rank + sign * count
        if count < distance:
            near, near_count = offset, count
        else:
            far, far_count = offset, count
        if far == np.inf:
            offset *= min(distance / max(count, 1.0), 4.0) * 1.05**trial
        elif far - near <= 0.005 * far:  # tied slopes hold the rank
            break
        else:
            offset = near + (far - near) * (
                (distance - near_count) / (far_count - near_count) if trial < 3 else 0.5
            )
    return start + sign * far, start_rank + sign * distance


@kernel
def _list_slopes(t: Floats, y: Floats, edges: Ints, out: Floats) -> None:
    filled = 0
    for g in range(len(edges) - 1):
        later, stop = edges[g], edges[g + 1]
        for first in range(edges[g], stop):
            time, value = t[first], y[first]
            while later < stop and t[later] <= time:
                later += 1
            times, values, slopes = t[later:stop], y[later:stop], out[filled:]
            for j in range(len(times)):
                slopes[j] = (values[j] - value) / (times[j] - time)
            filled += len(times)


@kernel
def listed_slopes(t: Floats, y: Floats, edges: Ints, pairs: Ints, most: int, ranks: Ints) -> Floats:
    """The slopes of (m, k) ranks from 0; NaN in cells of no ``pairs``. No cell has more than ``most``.

    They are counted into bins, and only the bins that hold a rank are searched: much faster than a sort.
    """
    found, holders, ones = np.full(ranks.shape, np.nan), np.empty(len(ranks), np.int64), np.full(most, 1.0)
    slopes, kept, bins = np.empty(most), np.empty(most + 1), np.empty(most, np.uint32)
    for i in range(len(pairs)):
        count, half = pairs[i], pairs[i] // (2 * PER_BIN) + 1
        if not count:
            continue
        _list_slopes(t[i % len(t)], y[i], edges[i % len(edges)], slopes)
        # Any rising map will do. One about the quartiles of a few slopes fills the bins evenly.
        for j in range(16):
            kept[j] = slopes[j * count // 16]
        low, high = _reaching(kept[:16], ones, 4.0), _reaching(kept[:16], ones, 12.0)
        centre, per_unit, width = (low + high) / 2, 1 / (high - low) if high > low else 1.0, np.float32(half)
        for j in range(count):
            offset = np.float32((slopes[j] - centre) * per_unit)
            inward = max(np.float32(0), width / (np.float32(1) + abs(offset)))
            bins[j] = np.int32(inward if offset < 0 else width + width - inward)
        # Bin b holds the ranks from starts[b]. If one is wanted, its next slope is kept at places[b], from 1.
        starts, places, held = np.zeros(2 * half + 2, np.uint32), np.zeros(2 * half + 1, np.uint32), 0
        for j in range(count):
            starts[bins[j] + np.uint64(1)] += 1
        for b in range(1, len(starts)):
            starts[b] += starts[b - 1]
        for j in range(len(ranks)):
            held = held if starts[held] <= ranks[j, i] else 0
            while starts[held + 1] <= ranks[j, i]:
                held += 1
            holders[j], places[held] = held, starts[held] + 1
        for j in range(count):
            place = places[bins[j]]
            if place:
                kept[place], places[bins[j]] = slopes[j], place + 1
        for j in range(len(ranks)):
            first, last = starts[holders[j]] + 1, starts[holders[j] + 1] + 1
            found[j, i] = _reaching(kept[first:last], ones, ranks[j, i] + 2.0 - first)
    return found


@kernel
def kendall_scores(values: Floats, order: Ints, edges: Ints, tolerance: Floats) -> tuple[Floats, Floats]:
    """How many values of its season lie below each, less how many above. ``order`` sorts each whole row.

    Also (2, k, seasons) sums: of how many values differ from each, and of the squared scores.
    """
    scores, sums = np.zeros(values.shape), np.zeros((2, len(values), edges.shape[1] - 1))
    season = np.empty(values.shape[1], np.int64)
    for i in range(len(values)):
        row, places, own = values[i], order[i], edges[i % len(edges)]
        for g in range(len(own) - 1):
            for at in range(own[g], own[g + 1]):
                season[at] = g
        below, through, first = np.zeros(len(own), np.int64), np.zeros(len(own), np.int64), 0
        for last in range(own[-1]):
            through[season[places[last]]] += 1
            if last + 1 == own[-1] or row[places[last + 1]] - row[places[last]] > tolerance[i]:
                for at in range(first, last + 1):
                    g = season[places[at]]
                    above = own[g + 1] - own[g] - through[g]
                    scores[i, places[at]] = score = float(below[g] - above)
                    sums[0, i, g] += below[g] + above
                    sums[1, i, g] += score * score
                for at in range(first, last + 1):
                    below[season[places[at]]] = through[season[places[at]]]
                first = last + 1
    return scores, sums


@summing_kernel
def walk_pairs(t: Floats, edges: Ints, first: Ints, second: Ints, slopes: Floats, weights: Floats) -> Floats:
    """The medians of pairs sorted by slope, under (b, n) row weights."""
    halves, medians = np.empty(len(weights)), np.empty(len(weights))
    for start in range(0, len(halves), TILE):
        size = min(TILE, len(halves) - start)
        tile, left, short, reached = np.empty((len(t), size)), np.empty(size), np.zeros(size), np.zeros(size)
        for b in range(size):
            left[b] = halves[start + b] = _pair_weight(t, edges, weights[start + b]) / 2
            for row in range(len(t)):
                tile[row, b] = weights[start + b, row]
        for pair in range(len(slopes)):
            one, two = first[pair], second[pair]
            for b in range(size):
                rest = left[b] - tile[one, b] * tile[two, b]
                short[b] += 1.0 if rest > 0 else 0.0
                reached[b] += 1.0 if rest >= 0 else 0.0
                left[b] = rest
            walking = pair % 256 < 255
            for b in range(0 if walking else size):
                walking |= reached[b] > pair
            if not walking:
                break
        for b in range(size):
            inside = reached[b] < len(slopes) and halves[start + b] > 0
            medians[start + b] = (slopes[int(short[b])] + slopes[int(reached[b])]) / 2 if inside else np.nan
    return medians
