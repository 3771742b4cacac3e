"""The kernels of ``optimise``: normal equations, bounded steps and damping.

Those that take a search work on some ``rows`` of it, and each row is a fit.
"""

import math

import numpy as np

from xband.numerics.arrays import Bools, Floats, Ints
from xband.numerics.jit import kernel, summing_kernel
from xband.numerics.optimise import COLD, ROUNDING_GAIN, STEP_TOLERANCE, WARM, Outcome, Quadratic, Search
from xband.numerics.symmetric import solve


def forward_points(
    points: Floats, known: Floats, reach: Floats, shares: Floats, lower: Floats, upper: Floats
) -> tuple[Floats, Floats]:
    """The arguments of forward differences, as (p + known, 1 + p, m), and their (m, p) steps.

    Rounding errs as a parameter's size over the step, and truncation as the step over its reach. So a step is
    the geometric mean of the two, times its fit's entry of the (1 or m,) ``shares``.
    """
    (m, p), own, shares = points.shape, points.T, shares[None]
    size = np.maximum(np.abs(own), reach.T)
    steps = shares * np.sqrt(size * np.maximum(reach.T, shares * size))
    steps = np.minimum(steps, (upper - lower)[:, None] / 2)
    moved = np.where(own + steps > upper[:, None], own - steps, own + steps)
    arguments = np.empty((p + known.shape[1], 1 + p, m))
    arguments[:p], arguments[p:] = own[:, None], known.T[:, None]
    arguments[range(p), range(1, p + 1)] = moved
    return arguments, np.subtract(moved.T, points, order="C")


@summing_kernel
def normal_equations(
    curves: Floats, steps: Floats, y: Floats, weights: Floats, rows: Ints, less_curve: bool, reach: Floats
) -> tuple[Floats, Floats, Floats]:
    """r'Wr, J'Wr and J'WJ. The first is NaN unless the others are finite.

    ``curves`` is (1 + p, m, n): the model, and then the model with each parameter moved by its (m, p) step.
    The m fits are these ``rows`` of ``y`` and ``weights``. The residuals r are y, or y less the curve.
    ``reach`` is cut to the change of each parameter that moves the curve by its own size, or the residuals'.
    """
    (m, p), n = steps.shape, curves.shape[2]
    squares, score, hessian = np.empty(m), np.empty((m, p)), np.empty((m, p, p))
    jacobian, weighted = np.empty((p, n)), np.empty(n)
    for i in range(m):
        row, total, height, check = rows[i], 0.0, 0.0, 0.0
        for t in range(n):
            weight, value, target = weights[row, t], curves[0, i, t], y[row, t]
            value = value if weight > 0 else 0.0  # the model may be undefined where nothing was observed
            residual = target - value if less_curve else target
            weighted[t] = weight * residual
            total += weight * residual * residual
            height += weight * value * value
        size = max(height, total)
        for a in range(p):
            per_step, own, curvature = 1.0 / steps[i, a], 0.0, 0.0
            for t in range(n):
                weight, derivative = weights[row, t], (curves[a + 1, i, t] - curves[0, i, t]) * per_step
                derivative = derivative if weight > 0 else 0.0
                jacobian[a, t] = derivative
                own += weighted[t] * derivative
                curvature += weight * derivative * derivative
            score[i, a], hessian[i, a, a] = own, curvature
            check += own + curvature
            if 0 < size < curvature * reach[i, a] ** 2 < math.inf:
                reach[i, a] = math.sqrt(size / curvature)
            for b in range(a):
                product = 0.0
                for t in range(n):
                    product += weights[row, t] * jacobian[a, t] * jacobian[b, t]
                hessian[i, a, b] = hessian[i, b, a] = product
        squares[i] = total if math.isfinite(check) else np.nan
    return squares, score, hessian


@kernel
def _set_steps(
    score: Floats,
    hessian: Floats,
    damping: Floats,
    metric: Floats,
    point: Floats,
    lower: Floats,
    upper: Floats,
    rows: Ints,
    steps: Floats,
    gains: Floats,
) -> None:
    """``bounded_steps`` for some rows, from ``point`` and within (1 or m, p) bounds."""
    p = score.shape[1]
    system, x, free = np.empty((p, p)), np.empty(p), np.empty(p, np.bool_)
    below, above, step = np.empty(p), np.empty(p), np.empty(p)
    for j in range(len(rows)):
        i, bounds = rows[j], min(rows[j], len(lower) - 1)
        for a in range(p):
            low, high, pull = lower[bounds, a] - point[i, a], upper[bounds, a] - point[i, a], score[i, a]
            below[a], above[a], step[a] = low, high, 0.0
            free[a] = not ((pull < 0) & (low >= 0) | (pull > 0) & (high <= 0))
        for _ in range(p):
            for a in range(p):
                pull = score[i, a]
                for b in range(p):
                    system[a, b] = entry = hessian[i, a, b]
                    pull -= 0.0 if free[b] else entry * step[b]
                x[a], system[a, a] = pull, abs(system[a, a]) + damping[i] * metric[i, a] if free[a] else 0.0
            solve(system, x, False)
            first, share, pinned = -1, 1.0, 0.0
            for a in range(p):
                step[a] = wanted = x[a] if free[a] else step[a]
                inside = min(max(wanted, below[a]), above[a])
                if inside / wanted < share:
                    first, share, pinned = a, inside / wanted, inside
            if first < 0:
                break
            # Pin the parameter that meets its bound first, and let the others adjust.
            step[first], free[first] = pinned, False
        gain = 0.0
        for a in range(p):
            steps[i, a] = own = step[a]
            gain += score[i, a] * own
            for b in range(p):
                gain -= 0.5 * own * hessian[i, a, b] * step[b]
        gains[i] = gain


def bounded_steps(score: Floats, hessian: Floats, below: Floats, above: Floats) -> Floats:
    """(m, p) steps in [below, above] towards ``hessian step = score``."""
    (m, p), steps = score.shape, np.empty(score.shape)
    score, hessian, below, above = (np.array(each, order="C") for each in (score, hessian, below, above))
    none = np.zeros((m, p))
    _set_steps(score, hessian, np.zeros(m), none, none, below, above, np.arange(m), steps, np.empty(m))
    return steps


def propose(search: Search, here: Quadratic, rows: Ints) -> None:
    """Set the damped Newton steps, and their gains: the falls in ``step' hessian step / 2 - score' step``."""
    damped, bounds = (search.damping, search.metric), (search.lower[None], search.upper[None])
    _set_steps(here.score, here.hessian, *damped, search.point, *bounds, rows, search.step, search.gain)


def release(search: Search, here: Quadratic, rows: Ints) -> Ints:
    """Drop the damping where it may be all that makes a step small, and return those rows."""
    rows = rows[(search.gain <= ROUNDING_GAIN * here.scale)[rows]]
    if len(rows):
        curvature = here.curvature.take(rows, axis=0)
        damped = search.damping[rows, None] * search.metric.take(rows, axis=0) > WARM * curvature
        kept = damped.any(axis=1) & (search.growth[rows] == 2) & (search.releases[rows] > 0)
        rows = rows[kept]
        search.releases[rows] -= 1
        search.damping[rows], search.metric[rows] = WARM / 10, curvature[kept]
    return rows


NOT_FINITE, MODEL_RAISED = int(Outcome.NOT_FINITE), int(Outcome.MODEL_RAISED)
# A leap that leaves a parameter less than this share of its curvature lands on a plateau, and cannot return.
STRANDED = 1e-5


@kernel
def unfinished(
    search: Search, here: Quadratic, rows: Ints, tolerance: float, foresee: bool
) -> tuple[Ints, Floats, Floats]:
    """Mark the fits that stop here. Return the other rows, the points that they try next, and their reach.

    With ``foresee``, a fit also stops if its gains shrink so fast that the next would meet the tolerance.
    """
    p, going, count = len(search.lower), np.empty(len(rows), np.int64), 0
    points, reach = np.empty((len(rows), p)), np.empty((len(rows), p))
    for j in range(len(rows)):
        i = rows[j]
        gain, last_gain, scale = abs(search.gain[i]), search.last_gain[i], here.scale[i]
        small = gain <= ROUNDING_GAIN * scale
        near = foresee & small & (gain < last_gain) & (gain / last_gain * gain <= tolerance * scale)
        # A step that damping keeps short says nothing of the distance to the minimum.
        settled = near | (gain <= tolerance * scale) & (small | (search.damping[i] < COLD))
        still = True
        for a in range(p):
            point, step, own_reach = search.point[i, a], search.step[i, a], here.reach[i, a]
            still &= abs(step) <= STEP_TOLERANCE * min(abs(point), own_reach)
            points[count, a] = min(max(point + step, search.lower[a]), search.upper[a])
            reach[count, a] = own_reach
        search.settled[i], search.stopped[i], going[count] = settled, settled | still, i
        count += not (settled | still)
    return going[:count], points[:count], reach[:count]


@kernel
def judge(search: Search, here: Quadratic, rows: Ints, points: Floats, there: Quadratic) -> Bools:
    """Move to the points that lower the loss, say which, and adjust the damping by Nielsen's rule."""
    p, moved = len(search.lower), np.zeros(len(rows), np.bool_)
    for j in range(len(rows)):
        i, loss = rows[j], there.loss[j]
        fall, finite, gain, stranded = here.loss[i] - loss, math.isfinite(loss), search.gain[i], False
        for a in range(p):
            stranded |= abs(there.hessian[j, a, a]) < STRANDED * abs(here.hessian[i, a, a])
        lower = finite & (fall > 0) & (gain > 0)
        if not lower or (stranded and loss != 0):
            growth = search.growth[i]
            search.damping[i] = max(search.damping[i], COLD / 10) * growth
            search.growth[i], search.last_gain[i] = 2 * growth, 0.0
            search.obstacle[i] = MODEL_RAISED if there.raised[j] else 0 if finite else NOT_FINITE
            continue
        search.damping[i] *= max(0.1, 1 - (2 * min(fall / gain, 1.0) - 1) ** 3)
        moved[j], search.growth[i], search.last_gain[i] = True, 2.0, gain
        here.loss[i], here.scale[i] = loss, there.scale[j]
        for a in range(p):
            search.point[i, a] = points[j, a]
            search.metric[i, a] = max(search.metric[i, a] / 2, abs(there.hessian[j, a, a]))
            here.score[i, a], here.reach[i, a] = there.score[j, a], there.reach[j, a]
            for b in range(p):
                here.hessian[i, a, b] = there.hessian[j, a, b]
    return moved
