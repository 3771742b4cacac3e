"""The optimiser: Levenberg-Marquardt within bounds, for m problems of p parameters at once.

Each problem has its own damping and stops on its own, so its result does not depend on the rest of its batch.
The arithmetic is in the kernels of ``marquardt``, which update a ``Search`` in place.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from xband.numerics.arrays import Bools, Floats, Ints

# A fit ends when its next step promises less than this share of the loss: 1e-4 standard errors, for 50 rows.
GAIN_TOLERANCE = 1e-10
# A step that fails although it promises less than this has met the rounding error of the loss.
ROUNDING_GAIN = 1e-7
STEP_TOLERANCE = 1e-11
COLD, WARM = 3e-3, 1e-7  # the first damping, from a guess and from a fit to similar data


class Outcome(IntEnum):
    """How one fit of a model ended. Saved results hold these numbers, so they never change."""

    CONVERGED = 0
    NOT_CONVERGED = 1  # no single minimum was reached, and the fit is kept; every later outcome is a failure
    TOO_FEW_VALUES = 2
    NOT_FINITE = 3
    MODEL_RAISED = 4


class Quadratic(NamedTuple):
    """The loss near some points, to second order."""

    loss: Floats  # (m,); NaN unless its derivatives are finite
    scale: Floats  # (m,) the size against which a fall in the loss counts as small
    score: Floats  # (m, p) minus the gradient; J'Wr for least squares
    hessian: Floats  # (m, p, p), or Gauss and Newton's J'WJ
    reach: Floats  # (m, p) how far a parameter moves before the problem looks different; it sizes differences
    raised: Bools  # (m,) the user's function raised an exception

    @property
    def curvature(self) -> Floats:
        """(m, p), along each parameter."""
        return np.abs(self.hessian.diagonal(axis1=1, axis2=2))


class Search(NamedTuple):
    point: Floats  # (m, p)
    lower: Floats  # (p,)
    upper: Floats
    metric: Floats  # (m, p) what damping charges for a step
    damping: Floats  # (m,)
    growth: Floats  # (m,) the factor by which a failed step raises the damping; 2 unless the last one failed
    releases: Ints  # (m,) how often the damping may yet be dropped to test for a minimum
    step: Floats  # (m, p) the one that is proposed
    gain: Floats  # (m,) the fall in the loss that it promises
    last_gain: Floats  # (m,) what the step before it promised, or zero if that one failed
    obstacle: Ints  # (m,) why the last step that failed did so: an ``Outcome``, or zero
    stopped: Bools  # (m,) ended by itself, not at the iteration limit
    settled: Bools  # (m,) stopped with a last step that is too short to need checking

    @classmethod
    def starting(
        cls, point: Floats, lower: Floats, upper: Floats, metric: Floats, damping: float
    ) -> "Search":
        m = len(point)
        return cls(
            point=np.array(point, order="C"),
            lower=lower,
            upper=upper,
            metric=np.array(metric, order="C"),
            damping=np.full(m, damping),
            growth=np.full(m, 2.0),
            releases=np.full(m, 2),
            step=np.zeros(point.shape),
            gain=np.zeros(m),
            last_gain=np.zeros(m),
            obstacle=np.zeros(m, np.int8),
            stopped=np.zeros(m, np.bool_),
            settled=np.zeros(m, np.bool_),
        )


class Objective(ABC):
    """The losses of some problems, which ``fits`` number."""

    lower: Floats  # (p,) bounds of the parameters
    upper: Floats

    @abstractmethod
    def quadratic(self, fits: Ints, points: Floats, reach: Floats) -> Quadratic:
        """At (m, p) points. ``reach`` is what was found nearby."""

    def propose(self, search: Search, here: Quadratic, fits: Ints) -> None:
        """Set the steps within the bounds, and the falls in the loss that they promise."""
        from xband.numerics.marquardt import propose

        propose(search, here, fits)

    def accept(self, fits: Ints, moved: Bools) -> None:  # noqa: B027
        """Hear which of the points of the last ``quadratic`` were moved to."""

    def at_guess(self, points: Floats, reach: Floats) -> Quadratic:
        """For all problems, with differences taken again where the ``reach`` that was guessed is far off."""
        fits = np.arange(len(points))
        here, moved = self.quadratic(fits, points, reach), np.ones(len(fits), bool)
        self.accept(fits, moved)
        for _ in range(4):
            if not (off := (np.abs(np.log10(here.reach[fits] / reach)) > 2).any(axis=1)).any():
                break
            fits, reach = fits[off], here.reach[fits[off]]
            for whole, part in zip(here, self.quadratic(fits, points[fits], reach), strict=True):
                whole[fits] = part
            self.accept(fits, moved[fits])
        return here


class Minimum(NamedTuple):
    point: Floats  # (m, p)
    loss: Floats  # (m,)
    outcomes: Ints  # (m,)
    evaluated: Floats  # (m, p) the point before the last step, which is taken on trust


def minimise(
    objective: Objective,
    start: Floats,
    here: Quadratic,
    *,
    cold_metric: Floats | None = None,
    most_steps: int = 200,
    tolerance: float = GAIN_TOLERANCE,
) -> Minimum:
    """From (m, p) starts, at which the loss is ``here``. That follows the search, in place.

    Starts are taken to be near their minima, unless they come with the metric that damps the first step.
    """
    from xband.numerics import marquardt

    warm = cold_metric is None
    metric = here.curvature if cold_metric is None else cold_metric
    search = Search.starting(start, objective.lower, objective.upper, metric, WARM if warm else COLD)
    failures = np.where(here.raised, Outcome.MODEL_RAISED, Outcome.NOT_FINITE * ~np.isfinite(here.loss))
    fits = np.flatnonzero(failures == 0)
    for iteration in range(most_steps + 1):
        objective.propose(search, here, fits)
        if len(released := marquardt.release(search, here, fits)):
            objective.propose(search, here, released)
        fits, points, reach = marquardt.unfinished(search, here, fits, tolerance, warm)
        if not len(fits) or iteration == most_steps:
            break
        there = objective.quadratic(fits, points, reach)
        objective.accept(fits, marquardt.judge(search, here, fits, points, there))

    # Tell a minimum from a flat spot, the iteration limit, and a place from which no step succeeds.
    converged = search.stopped & (here.curvature > 0).all(axis=1)
    outcomes = np.maximum(failures, ~converged).astype(np.int8)
    # The last step is too short to need checking, and gains a digit or two.
    last = converged & search.settled
    point = np.clip(search.point + np.where(last[:, None], search.step, 0.0), search.lower, search.upper)
    loss = here.loss - np.where(last, search.gain, 0.0)
    if len(stuck := np.flatnonzero(search.stopped & (search.damping > 1))):
        search.damping[stuck] = COLD
        objective.propose(search, here, stuck)
        stuck = stuck[search.gain[stuck] > max(ROUNDING_GAIN, tolerance) * here.scale[stuck]]
        unmoved = (search.point[stuck] == start[stuck]).all(axis=1)
        outcomes[stuck] = np.maximum(search.obstacle[stuck], unmoved | ~converged[stuck])
    return Minimum(point, loss, outcomes, search.point)


@functools.cache
def _stencil(p: int) -> tuple[Ints, Ints, Floats]:
    """The pairs of parameters; and no move, then one along each axis and each pair, then those reversed."""
    axes, (first, second) = np.eye(p), np.nonzero(np.tri(p, k=-1))
    moves = np.vstack([axes, axes[first] + axes[second]])
    return first, second, np.vstack([np.zeros(p), moves, -moves])


def derivatives(
    function: Callable[[Floats], Floats], points: Floats, steps: Floats, lower: Floats, upper: Floats
) -> tuple[Floats, Floats, Floats]:
    """Values, gradients and Hessians by central differences, which stay within the bounds.

    ``function`` maps (s, m, p) points to (s, m) values.
    """
    p = points.shape[1]
    steps = np.minimum(steps, (upper - lower) / 2)
    centres = np.clip(points, lower + steps, upper - steps)
    steps = (centres + steps) - centres
    first, second, moves = _stencil(p)
    # The parameters lie apart in memory, since the function reads them one by one.
    around = np.multiply(moves.T[:, :, None], steps.T[:, None], order="C")
    around += centres.T[:, None]
    around = around.transpose(1, 2, 0)
    if inside := (centres == points).all():
        values = function(around)
    else:
        values = function(np.concatenate([around, points[None]]))
    up, down = (values[1 : len(moves)] - values[0]).reshape(2, len(moves) // 2, -1)
    bends, hessian = up + down, np.empty((p, p, len(points)))
    hessian[range(p), range(p)] = bends[:p]
    hessian[first, second] = hessian[second, first] = (bends[p:] - bends[first] - bends[second]) / 2
    hessian = np.divide(hessian.T, steps[:, :, None] * steps[:, None], order="C")
    gradient = np.divide((up - down)[:p].T, 2 * steps, order="C")
    if inside:
        return values[0], gradient, hessian
    return values[-1], gradient + np.einsum("mab,mb->ma", hessian, points - centres), hessian


def gram(columns: Floats) -> Floats:
    """(m, p, p), from (m, p, n)."""
    return np.einsum("man,mbn->mab", columns, columns, order="C")


def collinear(grams: Floats, inflation: float) -> Bools:
    """(m,): whether some column's variance inflation factor exceeds ``inflation``."""
    sizes = np.sqrt(np.einsum("mpp->mp", grams))
    correlations = np.nan_to_num(grams / sizes[:, :, None] / sizes[:, None], posinf=0, neginf=0)
    # The ridge keeps the matrix regular, and a dependent column still has a far larger factor.
    factors = np.einsum("mpp->mp", np.linalg.inv(correlations + np.eye(grams.shape[1]) / inflation**2))
    return np.asarray((np.abs(factors) > inflation).any(axis=1) & np.isfinite(sizes).all(axis=1))


def orthogonalising(columns: Floats, bounded: Bools, accuracy: Floats | float) -> Floats:
    """(m, p, p) bases in whose coordinates the (m, p, n) columns of a Jacobian are orthogonal.

    Such a shear undoes a distant origin of a predictor, as in a polynomial in the calendar year. The (p,)
    ``bounded`` parameters stay coordinates, so that their bounds stay a box. Columns that are dependent to
    within their relative ``accuracy`` are left as they are.
    """
    (m, p, n), order = columns.shape, np.argsort(bounded, kind="stable")
    bases = np.tile(np.eye(p), (m, 1, 1))
    if n >= p:
        triangle = np.asarray(np.linalg.qr(np.nan_to_num(columns[:, order]).mT, "r"))
        pivots = triangle.diagonal(axis1=1, axis2=2)
        separable = (np.abs(pivots) > accuracy * np.linalg.norm(triangle, axis=1)).all(axis=1)
        sheared = separable[:, None, None] & ~bounded[order, None]
        bases[:, order[:, None], order] = np.linalg.inv(
            np.where(sheared, triangle / pivots[..., None], bases)
        )
    return bases


def estimable(grams: Floats, inverses: Floats, gradients: Floats) -> Bools:
    """(m, e): which (m, e, p) gradients lie in the span of (m, p, p) Gram matrices, given their inverses."""
    sizes = np.sqrt(np.einsum("mpp->mp", grams))[:, None]
    left = np.abs(gradients - gradients @ inverses @ grams)
    within = left <= 1e-3 * sizes * np.where(sizes > 0, np.abs(gradients) / sizes, 0.0).max(axis=2)[..., None]
    return np.asarray((within | (np.diagonal(inverses, axis1=1, axis2=2)[:, None] != 0)).all(axis=2))
