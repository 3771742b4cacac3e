"""Summaries of each column of (b, k) draws. They walk along rows, so that columns fill the vector lanes."""

import numpy as np

from xband.numerics.jit import kernel
from xband.protocols import Floats, Ints

PANEL = 256  # columns whose tails are gathered together


@kernel
def moments(draws: Floats) -> tuple[Ints, Floats, Floats]:
    """The count, mean and standard deviation of the draws that are not NaN."""
    k = draws.shape[1]
    count, total, squares, origin = np.zeros(k), np.zeros(k), np.zeros(k), np.zeros(k)
    # Sums of distances from one of the draws do not cancel.
    for j in range(k):
        for b in range(len(draws)):
            if np.isfinite(draws[b, j]):
                origin[j] = draws[b, j]
                break
    for row in draws:
        for j in range(k):
            known = row[j] == row[j]
            distance = row[j] - origin[j] if known else 0.0
            count[j] += 1.0 if known else 0.0
            total[j] += distance
            squares[j] += distance * distance
    deviation = np.empty(k)
    for j in range(k):
        spread = max(squares[j] - total[j] ** 2 / count[j], 0.0) if squares[j] < np.inf else np.inf
        deviation[j] = np.sqrt(spread / (count[j] - 1)) if count[j] > 1 else np.nan
        origin[j] += total[j] / count[j]
    return count.astype(np.int64), origin, deviation


@kernel
def neighbours(draws: Floats, value: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """How many draws lie under each column's value and over it, and the nearest of each kind."""
    k = draws.shape[1]
    under, over, lower, upper = np.zeros(k), np.zeros(k), np.full(k, -np.inf), np.full(k, np.inf)
    for row in draws:
        for j in range(k):
            x = row[j]
            under[j] += 1.0 if x < value[j] else 0.0
            over[j] += 1.0 if x > value[j] else 0.0
            lower[j] = x if (x < value[j]) & (x > lower[j]) else lower[j]
            upper[j] = x if (x > value[j]) & (x < upper[j]) else upper[j]
    return under, over, lower, upper


@kernel
def log_excesses(draws: Floats, limits: Floats, steps: Floats) -> tuple[Floats, Floats]:
    """How many finite draws lie beyond each of (2, k) limits, and the sum of their log(1 + steps beyond)."""
    counts, totals = np.zeros(limits.shape), np.zeros(limits.shape)
    for row in draws:
        for j in range(len(row)):
            if ((row[j] < limits[0, j]) | (row[j] > limits[1, j])) and np.isfinite(row[j]):
                side = int(row[j] > limits[1, j])
                counts[side, j] += 1
                totals[side, j] += np.log1p(abs(row[j] - limits[side, j]) / steps[side, j])
    return counts, totals


@kernel
def largest_scores(
    draws: Floats, limits: Floats, rates: Floats, totals: Floats, factors: Floats, out: Floats
) -> None:
    """Raise (b, 1 or e, families) to the largest score of (b, e, k) draws against (2, e, k) limits.

    A draw x steps inside a limit scores -x. One x steps beyond it scores log(1 + x) over the heaviness of
    the tail: its factor times the total of those logarithms over the other draws, and at least 1.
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
                            heaviness = (totals[side, e, j] - score) * factors[side, e, j]
                            score /= heaviness if heaviness > 1 else 1.0
                        largest = max(largest, score)
                out[b, e % out.shape[1], family] = largest


@kernel
def gather_tails(draws: Floats, low: Floats, high: Floats, room: int) -> tuple[Floats, Ints]:
    """(k, room) draws under ``low`` or over ``high``, padded with infinity, and how many there are."""
    k = draws.shape[1]
    found, counts = np.full((k, room), np.inf), np.zeros(k, np.int64)
    for first in range(0, k, PANEL):
        lower, upper, filled, kept = low[first:], high[first:], counts[first:], found[first:]
        for b in range(len(draws)):
            row = draws[b, first:]
            # Every draw is stored and only some are counted, which spares an unpredictable branch.
            for j in range(min(PANEL, k - first)):
                x, at = row[j], filled[j]
                kept[j, at] = x
                filled[j] = at + ((x < lower[j]) | (x > upper[j])) * (at < room - 1)
    for j in range(k):
        found[j, counts[j]] = np.inf
    return found, counts
