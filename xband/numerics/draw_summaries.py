"""Summaries of each column of (b, k) draws. They walk along rows, so that columns fill the vector lanes."""

from typing import Any

import numpy as np
from numba.core import cgutils

from xband.numerics.arrays import Floats, Ints
from xband.numerics.jit import kernel, llvm_for

PANEL = 256  # columns whose tails are gathered together
WORD = 64  # draws that one word of bits marks
TIE = 1e-9  # of a step: discrete draws this near to a limit lie on it, however they were rounded


@llvm_for(lambda bits: (int(bits) & -int(bits)).bit_length() - 1)
def trailing_zeros(typing: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, _, args: builder.cttz(args[0], cgutils.false_bit)


@kernel
def moments(draws: Floats) -> tuple[Ints, Floats, Floats, Floats, Floats]:
    """The count, mean, standard deviation, least and greatest of the draws that are not NaN."""
    k = draws.shape[1]
    count, total, squares, origin = np.zeros(k), np.zeros(k), np.zeros(k), np.zeros(k)
    least, greatest = np.full(k, np.inf), np.full(k, -np.inf)
    # Sums of distances from one of the draws do not cancel.
    for j in range(k):
        for b in range(len(draws)):
            if np.isfinite(draws[b, j]):
                origin[j] = draws[b, j]
                break
    for b in range(len(draws)):
        row = draws[b]
        for j in range(k):
            known, distance = row[j] == row[j], row[j] - origin[j]
            distance = distance if known else 0.0
            count[j] += 1.0 if known else 0.0
            total[j] += distance
            squares[j] += distance * distance
        for j in range(k):
            least[j] = row[j] if row[j] < least[j] else least[j]
            greatest[j] = row[j] if row[j] > greatest[j] else greatest[j]
    deviation = np.empty(k)
    for j in range(k):
        centred = max(squares[j] - total[j] ** 2 / count[j], 0.0) if squares[j] < np.inf else np.inf
        deviation[j] = np.sqrt(centred / (count[j] - 1)) if count[j] > 1 else np.nan
        origin[j] += total[j] / count[j]
    return count.astype(np.int64), origin, deviation, least, greatest


@kernel
def neighbours(draws: Floats, value: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """How many draws lie under each column's value and over it, and the nearest of each kind."""
    k = draws.shape[1]
    under, over, lower, upper = np.zeros(k), np.zeros(k), np.full(k, -np.inf), np.full(k, np.inf)
    for b in range(len(draws)):
        row = draws[b]
        for j in range(k):
            x = row[j]
            under[j] += 1.0 if x < value[j] else 0.0
            over[j] += 1.0 if x > value[j] else 0.0
            lower[j] = x if (x < value[j]) & (x > lower[j]) else lower[j]
            upper[j] = x if (x > value[j]) & (x < upper[j]) else upper[j]
    return under, over, lower, upper


@kernel
def _mark_outside(draws: Floats, top: int, first: int, low: Floats, high: Floats) -> Ints:
    """For a panel of columns from ``first``: bit i is set if draw ``top + i`` lies outside the two bounds.

    Marking vectorises, and leaves only the few marked draws to be visited one by one.
    """
    marks, lower, upper = np.zeros(min(PANEL, len(low) - first), np.uint64), low[first:], high[first:]
    for i in range(min(WORD, len(draws) - top)):
        row = draws[top + i, first:]
        for j in range(len(marks)):
            marks[j] |= np.uint64((row[j] < lower[j]) | (row[j] > upper[j])) << np.uint64(i)
    return marks


@kernel
def log_excesses(draws: Floats, limits: Floats, steps: Floats) -> tuple[Floats, Floats]:
    """How many finite draws lie beyond each of (2, k) limits, and the sum of their log(1 + steps beyond)."""
    counts, totals = np.zeros(limits.shape), np.zeros(limits.shape)
    for first in range(0, draws.shape[1], PANEL):
        for top in range(0, len(draws), WORD):
            for j, bits in enumerate(_mark_outside(draws, top, first, limits[0], limits[1]), first):
                while bits:
                    draw = draws[top + np.int64(trailing_zeros(bits)), j]
                    bits &= bits - np.uint64(1)
                    side = int(draw > limits[1, j])
                    beyond = abs(draw - limits[side, j]) / steps[side, j]
                    if TIE < beyond < np.inf:
                        counts[side, j] += 1
                        totals[side, j] += np.log1p(beyond)
    return counts, totals


@kernel
def largest_scores(
    draws: Floats, limits: Floats, rates: Floats, totals: Floats, factors: Floats, out: Floats
) -> None:
    """Raise (b, 1 or e, families) to the largest score of (b, e, k) draws against (2, e, k) limits.

    A draw x steps inside a limit scores -x. One x steps beyond it scores log(1 + x) over the relative index
    of the tail: its factor times the total of those logarithms over the other draws, and at least 1.
    """
    count, estimands, k = draws.shape
    members = k // out.shape[2]
    excess = np.empty(k)
    for b in range(count):
        for e in range(estimands):
            row, lower, upper, down, up = draws[b, e], limits[0, e], limits[1, e], rates[0, e], rates[1, e]
            for j in range(k):
                low, high = (lower[j] - row[j]) * down[j], (row[j] - upper[j]) * up[j]
                excess[j] = low if (low > high) | (high != high) else high
            for family in range(out.shape[2]):
                largest = out[b, e % out.shape[1], family]
                for j in range(family * members, (family + 1) * members):
                    score = excess[j]
                    if score > largest:  # no score is above its excess, so most draws need no logarithm
                        if score > 0:
                            score, side = np.log1p(score), int(row[j] > upper[j])
                            index = (totals[side, e, j] - score) * factors[side, e, j]
                            score /= index if index > 1 else 1.0
                        largest = max(largest, score)
                out[b, e % out.shape[1], family] = largest


@kernel
def gather_tails(draws: Floats, low: Floats, high: Floats, room: int) -> tuple[Floats, Ints]:
    """Up to (k, room) draws under ``low`` or over ``high``, padded with infinity, and how many are held."""
    k = draws.shape[1]
    found, counts = np.full((k, room), np.inf), np.zeros(k, np.int64)
    for first in range(0, k, PANEL):
        for top in range(0, len(draws), WORD):
            for j, bits in enumerate(_mark_outside(draws, top, first, low, high), first):
                held = counts[j]
                while bits and held < room:
                    found[j, held] = draws[top + np.int64(trailing_zeros(bits)), j]
                    bits &= bits - np.uint64(1)
                    held += 1
                counts[j] = held
    return found, counts


# Running maxima side by side vectorise, where a single one would not.
_WIDTH = 64
_REPLICATES_AT_ONCE = 16  # fill whole cache lines of the result


@kernel
def _fill_large(draws: Floats, factors: Floats, absolute: bool, maxima: Floats) -> None:
    members, best = len(factors) // len(maxima), np.empty(_WIDTH)
    for b in range(len(draws)):
        for family in range(len(maxima)):
            best[:] = -np.inf
            for start in range(family * members, (family + 1) * members, _WIDTH):
                stop = min(start + _WIDTH, (family + 1) * members)
                own_draws, own_factors = draws[b, start:stop], factors[start:stop]
                for j in range(len(own_draws)):
                    best[j] = _higher(best[j], own_draws[j] * own_factors[j], absolute)
            top = -np.inf
            for j in range(_WIDTH):
                top = _higher(top, best[j], False)
            maxima[family, b] = top


@kernel
def _fill_small(draws: Floats, factors: Floats, absolute: bool, maxima: Floats) -> None:
    members = len(factors) // len(maxima)
    for first in range(0, len(draws), _REPLICATES_AT_ONCE):
        for family in range(len(maxima)):
            best = maxima[family, first : first + _REPLICATES_AT_ONCE]
            best[:] = -np.inf
            for j in range(family * members, (family + 1) * members):
                for b in range(len(best)):
                    best[b] = _higher(best[b], draws[first + b, j] * factors[j], absolute)


@kernel
def _higher(best: float, value: float, absolute: bool) -> float:
    value = abs(value) if absolute else value
    return value if value > best else best


def family_maxima(draws: Floats, factors: Floats, absolute: bool, families: int) -> Floats:
    """(families, b) maxima of (b, k) ``draws * factors``, or of their sizes. NaN is passed over."""
    maxima = np.empty((families, len(draws)))
    (_fill_large if len(factors) >= _WIDTH * families else _fill_small)(draws, factors, absolute, maxima)
    return maxima
