"""Small-sample corrections for units of unequal influence.

A fit leans towards its heaviest rows and clusters, so their residuals understate the noise (MacKinnon and
White 1985), and a variance that rests on few of them has few degrees of freedom (Bell and McCaffrey 2002).
"""

from dataclasses import dataclass

import numpy as np

from xband.inference.multiplier.curves import group_sums
from xband.protocols import Bools, Floats, Ints

# The correlation within clusters that the degrees of freedom allow for. An estimate of it would be lowest
# just when the standard error is too small.
WORKING_CORRELATION = 0.3
# A unit that is fitted exactly has no residual to scale up.
MOST_LEVERAGE = 0.99
# More estimands than this are taken one at a time, like the points of a smooth curve.
MOST_JOINT_ESTIMANDS = 32


def unit_sums(values: Floats, clusters: Ints | None) -> Floats:
    """From (n, m) to (J, m)."""
    if clusters is None:
        return values
    return group_sums(np.ascontiguousarray(values).__getitem__, clusters, np.zeros(values.shape[1]))


def working_variances(squares: Floats, sizes: Floats) -> Floats:
    """Each unit's part in the variance, from its sums of squared and of absolute weights."""
    return (1 - WORKING_CORRELATION) * squares + WORKING_CORRELATION * sizes**2


def effective_dof(variances: Floats, leverage: Floats) -> Floats:
    """Satterthwaite's, along the first axis: J - 1 for J equal units, and Welch's for two groups."""
    return np.maximum(variances.sum(axis=0) ** 2 / (variances**2 / (1 - leverage)).sum(axis=0), 1.0)


@dataclass(frozen=True, eq=False)
class Design:
    """The part of a fit that the weights of its estimands reveal.

    With a constant, they span the directions that matter. The other fitted terms, such as a seasonal cycle,
    are taken as spread evenly over the rows.
    """

    basis: list[Floats] | None  # orthonormal (n, m) directions; None if each estimand stands alone
    spread: Floats  # (m,) each row's leverage from the other terms

    @classmethod
    def of(cls, weights: Floats, used: Bools, terms: int) -> "Design":
        """From (e, n, m) weights and the (n, m) rows in use."""
        apart = len(weights) > 1 and np.count_nonzero(weights, axis=0).max() <= 1
        if apart or len(weights) > MOST_JOINT_ESTIMANDS:
            return cls(None, max(terms - len(weights), 0) / used.sum(axis=0))
        basis = _orthonormal([*weights, *([used] if terms > len(weights) else [])])
        rank = np.sum([direction.any(axis=0) for direction in basis], axis=0)
        return cls(basis, np.maximum(terms - rank, 0) / used.sum(axis=0))

    def leverage(self, weights: Floats, clusters: Ints | None) -> Floats:
        """(J, m): the share of each unit's variance that the fit absorbs, for one estimand's weights."""
        basis = self.basis or _orthonormal([weights])
        if clusters is None:
            absorbed = sum(direction**2 for direction in basis)
        else:
            squares = unit_sums(weights**2, clusters)
            absorbed = sum(unit_sums(weights * direction, clusters) ** 2 for direction in basis)
            absorbed = absorbed / np.where(squares > 0, squares, 1.0)
        return np.minimum(absorbed + self.spread, MOST_LEVERAGE)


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
