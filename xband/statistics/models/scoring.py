"""Scores of draws along the last axis against one observation each. NaN draws are left out."""

from collections.abc import Sequence

import numpy as np
import scipy

from xband.protocols import Floats
from xband.statistics.models.observation import FAMILIES, Binomial


def quantiles(draws: Floats, probabilities: Sequence[float] | Floats) -> Floats:
    """(probabilities, ...) by linear interpolation, which an infinite neighbour does not turn into NaN."""
    ordered = np.sort(draws, axis=-1)
    last = np.maximum(np.count_nonzero(ordered == ordered, axis=-1) - 1, 0)[..., None]
    ranks = last * np.asarray(probabilities)
    share = ranks % 1
    below, above = (np.take_along_axis(ordered, f(ranks).astype(np.int64), -1) for f in (np.floor, np.ceil))
    between = np.where(np.isinf(below), below, below + share * (above - below))
    return np.moveaxis(np.where(below == above, below, between), -1, 0)


def _blank(score: Floats, *needed: Floats) -> Floats:
    return np.where(
        np.logical_or.reduce([np.isnan(each) for each in np.broadcast_arrays(*needed)]), np.nan, score
    )


def _interval_score(lower: Floats, upper: Floats, y: Floats, alpha: float) -> Floats:
    return upper - lower + 2 / alpha * (np.maximum(lower - y, 0) + np.maximum(y - upper, 0))


def coverage(draws: Floats, y: Floats, *, level: float) -> Floats:
    lower, upper = quantiles(draws, [(1 - level) / 2, (1 + level) / 2])
    return _blank((lower <= y) & (y <= upper), lower, y)


def interval_score(draws: Floats, y: Floats, *, level: float) -> Floats:
    lower, upper = quantiles(draws, [(1 - level) / 2, (1 + level) / 2])
    return _interval_score(lower, upper, y, 1 - level)


def wis(draws: Floats, y: Floats, *, levels: Sequence[float]) -> Floats:
    alphas = 1 - np.array(levels)
    median, *ends = quantiles(draws, [0.5, *alphas / 2, *1 - alphas / 2])
    total = np.abs(y - median) / 2
    for alpha, lower, upper in zip(alphas, ends, ends[len(alphas) :], strict=False):
        total = total + alpha / 2 * _interval_score(lower, upper, y, alpha)
    return total / (len(alphas) + 0.5)


def crps(draws: Floats, y: Floats) -> Floats:
    """As a sum of pinball losses of the sorted draws, none of them negative, so that nothing cancels."""
    errors = np.sort(draws, axis=-1) - y[..., None]
    known = errors == errors
    count = np.count_nonzero(known, axis=-1)
    shares = (np.arange(draws.shape[-1]) + 0.5) / count[..., None]
    return 2 * np.where(known, errors * ((errors > 0) - shares), 0.0).sum(axis=-1) / count


def pit(draws: Floats, y: Floats, uniform: Floats) -> Floats:
    below, tied = (np.count_nonzero(compare(draws, y[..., None]), axis=-1) for compare in (np.less, np.equal))
    return _blank((below + uniform * tied) / np.count_nonzero(draws == draws, axis=-1), y)


def log_score(expected: Floats, y: Floats, *noise: Floats, family: str) -> Floats:
    """``noise`` holds the family's parameters, each with a last axis of draws."""
    kind = FAMILIES[family]
    model = kind(1.0) if kind is Binomial else kind()  # type: ignore[call-arg]
    curve = expected / np.maximum(noise[0], 1) if kind is Binomial else expected
    known = np.broadcast_to(expected == expected, np.broadcast_shapes(expected.shape, y[..., None].shape))
    densities = np.where(known, model.log_density(y[..., None], curve, *noise), -np.inf)
    return _blank(np.log(np.count_nonzero(known, axis=-1)) - scipy.special.logsumexp(densities, axis=-1), y)
