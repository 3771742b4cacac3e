"""Sums over series in which most rows hold one value, and likelihood limits for counts of events.

Series are (n, k) with NaN in their gaps, and weights are (n, 1 or k).
"""

import math

import numpy as np

from xband.numerics.arrays import Floats
from xband.numerics.columns import count_and_range
from xband.numerics.jit import kernel


def majorities(y: Floats) -> Floats:
    """(3, k): the least value, the greatest, and one that half of the rows share, or NaN.

    The candidates are the least, and the winner of Boyer and Moore's vote. That needs more than half, since
    at exactly half the winner depends on the order of the rows and their gaps.
    """
    count, least, greatest = count_and_range(y)
    leader, votes, at_least = _vote(y, least)
    half = np.maximum(count / 2, 2)
    atom = np.where(at_least >= half, least, np.where((votes >= half) & (2 * votes > count), leader, np.nan))
    return np.array([least, greatest, atom])


@kernel
def _vote(y: Floats, least: Floats) -> tuple[Floats, Floats, Floats]:
    """The winner, how many rows hold it, and how many hold the least value."""
    k = y.shape[1]
    leader, lead, votes, at_least = np.zeros(k), np.zeros(k), np.zeros(k), np.zeros(k)
    for t in range(len(y)):
        row = y[t]
        for j in range(k):
            value, ahead, held = row[j], lead[j], leader[j]
            held = value if ahead == 0 else held
            leader[j], lead[j] = held, ahead + (1.0 if value == held else -1.0 if value == value else 0.0)
    for t in range(len(y)):
        row = y[t]
        for j in range(k):
            value = row[j]
            votes[j] += value == leader[j]
            at_least[j] += value == least[j]
    return leader, votes, at_least


@kernel
def event_sums(y: Floats, weights: Floats, atom: Floats) -> Floats:
    """The (7, k) fields of ``statistics.events.Events``, for departures from the (k,) ``atom``."""
    sums, step = np.zeros((7, y.shape[1])), int(weights.shape[1] > 1)
    for t in range(len(y)):
        for j in range(y.shape[1]):
            w, size = weights[t, j * step], abs(y[t, j] - atom[j])
            if not (w > 0 and size >= 0):
                continue
            sums[0, j] += w
            sums[1, j] += w * w
            if size == 0:
                continue
            sums[2, j] += w
            sums[3, j] += w * w
            sums[4, j] += w * size
            sums[5, j] += w * size * size
            sums[6, j] += abs(size - np.rint(size)) > 1e-6 * size
    return sums


@kernel
def permutation_sums(weights: Floats, residuals: Floats, slope: Floats) -> Floats:
    """(7, k): the rows, then powers 2 to 4 of the weights, and of ``residuals + slope * weights``."""
    sums, step = np.zeros((7, residuals.shape[1])), int(weights.shape[1] > 1)
    for t in range(len(residuals)):
        for j in range(residuals.shape[1]):
            w = weights[t, j * step]
            r = residuals[t, j] + slope[j] * w
            if r == r:
                sums[0, j] += 1
                sums[1, j] += w * w
                sums[2, j] += w * w * w
                sums[3, j] += w * w * w * w
                sums[4, j] += r * r
                sums[5, j] += r * r * r
                sums[6, j] += r * r * r * r
    return sums


@kernel
def log_odds_rises(successes: Floats, failures: Floats, roots: Floats) -> Floats:
    """(roots, m): how far each binomial's log odds must rise for its deviance to have these rising roots."""
    rises = np.full((len(roots), len(successes)), np.inf)
    for i in range(len(successes)):
        a, b = successes[i], failures[i]
        if not (a > 0 and b > 0):
            continue
        p, q = a / (a + b), b / (a + b)
        x, root, slope = 0.0, 0.0, math.sqrt(a * q)
        for j in range(len(roots)):
            for _ in range(60):
                # The root is nearly linear in x, so Newton's method needs few steps.
                step = (roots[j] - root) / slope
                x = max(x + (min(step, x + 4) if p < 0.5 else step), x / 4)
                if abs(roots[j] - root) < 1e-5:
                    break
                if p < 0.5 and x < 500:
                    grown = math.expm1(x)
                    half, score = (a + b) * math.log1p(p * grown) - a * x, a * q * grown / (1 + p * grown)
                else:
                    shrunk = math.expm1(-x)
                    half, score = (a + b) * math.log1p(q * shrunk) + b * x, -a * q * shrunk / (1 + q * shrunk)
                root = math.sqrt(2 * half)
                slope = score / root
            rises[j, i], root = x, roots[j]
    return rises
