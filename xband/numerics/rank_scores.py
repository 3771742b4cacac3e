"""The passes over the rows of k quantile regressions that NumPy would make in many steps."""

import math

import numpy as np

from xband.numerics.arrays import Bools, Floats
from xband.numerics.elementary import exp, log
from xband.numerics.jit import kernel, summing_kernel

TIED = 1e-9  # a residual this small, against the spread of the values, is rounding error
LEAST_RESIDUAL = 0.05  # of the usual one: it stands for smaller ones, whose logarithm has no floor


@kernel
def centre_and_spread(ordered: Floats, quantile: float, centre: Floats, spread: Floats) -> None:
    """Of (k, n) sorted values: their quantile, and the range between the middles of those on each side of it.

    Neither ties nor an outlier can spoil that.
    """
    for i in range(len(ordered)):
        own, count, below, above = ordered[i], 0, 0, 0
        for t in range(len(own)):
            count += own[t] == own[t]
        centre[i] = middle = own[int(quantile * count)] if count else 0.0
        for t in range(len(own)):
            below, above = below + (own[t] < middle), above + (own[t] > middle)
        low, high = own[below // 2], own[count - 1 - above // 2]
        spread[i] = high - low if high > low else 1.0


@summing_kernel
def log_sizes(fitted: Floats, y: Floats, weights: Floats, spread: Floats) -> Bools:
    """Turn (k, n) fitted values into the logarithms of the residuals' sizes, and say which rows are tied."""
    k, n = y.shape
    tied = np.empty((k, n), np.bool_)
    for i in range(k):
        total = count = 0.0
        for t in range(n):
            used = weights[i, t] > 0
            fitted[i, t] = size = abs(y[i, t] - fitted[i, t]) * used / spread[i]
            total, count, tied[i, t] = total + min(size, 1.0), count + used, used & (size <= TIED)
        for t in range(n):
            fitted[i, t] = log(max(LEAST_RESIDUAL, fitted[i, t] * (count / total))) * (weights[i, t] > 0)
    return tied


@summing_kernel
def weigh_by_density(logarithms: Floats, weights: Floats) -> None:
    """Turn the (k, n) logarithms of the noise's scale into the weights over that scale."""
    for i in range(len(weights)):
        for t in range(weights.shape[1]):
            logarithms[i, t] = weights[i, t] * exp(-logarithms[i, t] * (weights[i, t] > 0))


@summing_kernel
def weigh_scores(factors: Floats, weights: Floats) -> Floats:
    """Weigh the (k, n) factors, with NaN in the gaps. Gives their (2, k) sums of squares and of sizes."""
    sums = np.empty((2, len(weights)))
    for i in range(len(weights)):
        squares = sizes = 0.0
        for t in range(weights.shape[1]):
            product = factors[i, t] * weights[i, t]
            squares, sizes = squares + product * product, sizes + abs(product)
            factors[i, t] = product if weights[i, t] > 0 else np.nan
        sums[0, i], sums[1, i] = squares, sizes
    return sums


@summing_kernel
def share_ties(scores: Floats, tied: Bools, weights: Floats) -> None:
    """Rows on the fitted line share their scores, as tied ranks do, and the whole keeps its variance.

    Gaps become NaN.
    """
    k, n = scores.shape
    for i in range(k):
        total = count = before = others = 0.0
        for t in range(n):
            score, share = scores[i, t], 1.0 if tied[i, t] else 0.0
            total, count = total + share * score, count + share
            before, others = before + score * score, others + (1 - share) * score * score
        mean = total / count if abs(total) > TIED**0.5 * count else 0.0
        after = others + count * mean * mean
        factor = math.sqrt(before / after) if after > 0 else 0.0
        for t in range(n):
            score = scores[i, t]
            scores[i, t] = (mean if tied[i, t] else score) * factor if weights[i, t] > 0 else np.nan
