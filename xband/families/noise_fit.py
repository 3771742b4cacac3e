"""The noise parameters that best explain the scatter about given curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xband.core import Floats, Ints
from xband.families.continuous import Family, Normal
from xband.numerics.threads import slices

MOST_STEPS = 60
TOLERANCE = 1e-5  # on the last Newton step in the logarithm, whose own error is about its square
STEP = 1e-4  # of the differences in the logarithm that give the information
SLAB = 2**15  # observations of a fit at a time, so that a density's temporaries are small


def slabs(observations: int) -> list[slice]:
    return slices(observations, SLAB)


def free_positions(family: Family) -> list[int]:
    return [i for i, value in enumerate(family.parameters.values()) if value is None]


def fit_noise(family: Family, y: Floats, mu: Floats, weights: Floats, given: Sequence[Any]) -> list[Any]:
    """``given``, with an (m, 1) maximum-likelihood value in place of each None."""
    from xband.numerics.marquardt import bounded_steps

    free = free_positions(family)
    if not free:
        return list(given)
    shares = weights / weights.sum(axis=1, keepdims=True)
    names, guesses = list(family.parameters), family.guess(y, mu, shares)
    low, high = np.log([family.limits[names[i]] for i in free]).T
    logs = np.clip(np.log(np.maximum(np.concatenate([guesses[i] for i in free], axis=1), 0)), low, high)

    def filled(rows: Ints | slice) -> list[Any]:
        fitted = dict(zip(free, np.exp(logs[rows]).T[:, :, None], strict=True))
        return [fitted.get(i, value) for i, value in enumerate(given)]

    # A normal model's guess is already the maximum.
    active = np.flatnonzero(np.isfinite(logs).all(axis=1) & (not isinstance(family, Normal)))
    for _ in range(MOST_STEPS):
        if not len(active):
            break
        rows = slice(None) if len(active) == len(y) else active
        scores, information = scores_and_information(family, y[rows], mu[rows], shares[rows], filled(rows))
        gradient = np.einsum("mqn,mn->mq", scores, shares[rows], order="C")
        below, above = np.maximum(low - logs[active], -1.5), np.minimum(high - logs[active], 1.5)
        step = bounded_steps(gradient, information, below, above)
        logs[active] += step
        active = active[np.abs(step).max(axis=1) > TOLERANCE]
    return filled(slice(None))


def scores_and_information(
    family: Family, y: Floats, mu: Floats, weights: Floats, noise: Sequence[Any]
) -> tuple[Floats, Floats]:
    """(m, q, n) scores by the logarithms of the fitted noise parameters, and their (m, q, q) information."""
    free = free_positions(family)

    def scores_at(values: Sequence[Any], at: slice) -> Floats:
        every = family.noise_scores(y[:, at], mu[:, at], *values)
        return np.where(weights[:, None, at] > 0, np.stack([every[i] for i in free], axis=1), 0.0)

    scores, falls = np.empty((len(y), len(free), y.shape[1])), np.zeros((len(y), len(free), len(free)))
    for at in slabs(y.shape[1]):
        scores[..., at] = scores_at(noise, at)
        for row, moved in enumerate(free):
            values = [value * np.exp(STEP) if i == moved else value for i, value in enumerate(noise)]
            falls[:, row] += np.einsum("mqn,mn->mq", scores[..., at] - scores_at(values, at), weights[:, at])
    observed = np.nan_to_num(falls + falls.transpose(0, 2, 1)) / (2 * STEP)
    # Away from a maximum the observed information points the wrong way; the scores' own spread never does.
    concave = (observed[:, 0, 0] > 0) & (np.linalg.det(observed) > 0)
    spread = np.einsum("man,mbn,mn->mab", scores, scores, weights)
    return scores, np.ascontiguousarray(np.where(concave[:, None, None], observed, spread))
