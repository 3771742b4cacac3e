"""Small-sample corrections for units of unequal influence.

A fit leans towards its heaviest rows and clusters, so their residuals understate the noise (MacKinnon and
White 1985), and a variance that rests on few of them has few degrees of freedom (Bell and McCaffrey 2002).
"""

import numpy as np

from xband.inference.multiplier.curves import group_sums
from xband.protocols import Bools, Floats, Ints

# The correlation within clusters that the degrees of freedom allow for. An estimate of it would be lowest
# just when the standard error is too small.
WORKING_CORRELATION = 0.3
# A unit that is fitted exactly has no residual to scale up.
MOST_LEVERAGE = 0.99
# More estimands than this are taken to lean on separate rows, as the means of groups do.
MOST_JOINT_ESTIMANDS = 32


def unit_sums(values: Floats, clusters: Ints | None) -> Floats:
    """From (n, ...) to (J, ...)."""
    if clusters is None:
        return values
    flat = np.ascontiguousarray(values, np.float64).reshape(len(values), -1)
    return group_sums(flat.__getitem__, clusters, np.zeros(flat.shape[1])).reshape(-1, *values.shape[1:])


def working_variances(squares: Floats, sizes: Floats) -> Floats:
    """Each unit's part in the variance, from its sums of squared and of absolute weights."""
    return (1 - WORKING_CORRELATION) * squares + WORKING_CORRELATION * sizes**2


def effective_dof(variances: Floats, leverage: Floats) -> Floats:
    """Satterthwaite's, along the first axis: J - 1 for J equal units, and Welch's for two groups."""
    return np.maximum(variances.sum(axis=0) ** 2 / (variances**2 / (1 - leverage)).sum(axis=0), 1.0)


def leverages(weights: Floats, used: Bools, terms: int, clusters: Ints | None) -> Floats:
    """(J, e, m): the share of each unit's variance that the fit absorbs, from (n, e, m) weights.

    The weights of the estimands, with a constant, span the part of the design that matters. The other
    fitted terms, such as a seasonal cycle, are spread evenly over the ``used`` (n, m) rows.
    """
    squares = unit_sums(weights**2, clusters)
    if weights.shape[1] > MOST_JOINT_ESTIMANDS:
        absorbed, rank = squares / squares.sum(axis=0), np.ones(1)
    else:
        basis = _orthonormal([*weights.transpose(1, 0, 2), *([used] if terms > weights.shape[1] else [])])
        rank = np.sum([direction.any(axis=0) for direction in basis], axis=0)
        absorbed = sum(unit_sums(weights * direction[:, None], clusters) ** 2 for direction in basis)
        absorbed = absorbed / np.where(squares > 0, squares, 1.0)
    spread = terms / used.sum(axis=0) - rank / np.count_nonzero(weights, axis=0)
    return np.minimum(absorbed + np.maximum(spread, 0), MOST_LEVERAGE)


def _orthonormal(vectors: list[Floats]) -> list[Floats]:
    """Gram-Schmidt on each column of (n, m) arrays. A direction that adds nothing is zero."""
    basis: list[Floats] = []
    for vector in vectors:
        rest = vector.astype(np.float64)
        before = np.linalg.norm(rest, axis=0)
        for direction in basis:
            rest -= direction * np.einsum("nm,nm->m", direction, rest)
        after = np.linalg.norm(rest, axis=0)
        basis.append(rest * np.where(after > 1e-7 * before, 1 / after, 0.0))
    return basis
