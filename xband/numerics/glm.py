"""Newton's method for generalised linear models with their canonical links."""

import numpy as np

from xband.numerics.jit import summing_kernel
from xband.protocols import Floats

GAUSSIAN, POISSON, BINOMIAL = range(3)
MOST_STEPS = 60
# Stop one step after the linear predictor's mean square change, weighted by information, falls below this.
TOLERANCE = 1e-8


@summing_kernel
def _evaluate(
    family: int, design: Floats, y: Floats, size: Floats, weights: Floats, beta: Floats, work: Floats
) -> float:
    """The log likelihood. ``work`` gets each row's weighted residual and weighted variance."""
    linear, total = work[0], 0.0
    linear[:] = 0.0
    for j in range(len(beta)):
        for i in range(len(y)):
            linear[i] += beta[j] * design[j, i]
    for i in range(len(y)):
        eta, weight = linear[i], weights[i]
        if weight * size[i] == 0:
            work[0, i] = work[1, i] = 0.0
            continue
        if family == POISSON:
            mean = variance = cumulant = np.exp(eta)
        elif family == BINOMIAL:
            odds = np.exp(-abs(eta))
            mean = (1.0 if eta > 0 else odds) / (1 + odds)
            variance, cumulant = odds / (1 + odds) ** 2, max(eta, 0.0) + np.log1p(odds)
        else:
            mean, variance, cumulant = eta, 1.0, eta * eta / 2
        total += weight * (y[i] * eta - size[i] * cumulant)
        work[0, i], work[1, i] = weight * (y[i] - size[i] * mean), weight * size[i] * variance
    return total


@summing_kernel
def _newton_step(design: Floats, work: Floats, factor: Floats, step: Floats) -> float:
    """Fill ``step``, by an LDL factorisation that skips redundant columns. Returns step' H step."""
    p, n = design.shape
    for j in range(p):
        score = 0.0
        for i in range(n):
            score += design[j, i] * work[0, i]
        for m in range(j + 1):
            entry = 0.0
            for i in range(n):
                entry += design[j, i] * design[m, i] * work[1, i]
            whole = entry
            for c in range(m):
                entry -= factor[j, c] * factor[m, c] * factor[c, c]
            if m == j:
                factor[j, j] = entry if entry > 1e-13 * whole else 0.0
            else:
                factor[j, m] = entry / factor[m, m] if factor[m, m] > 0 else 0.0
                score -= factor[j, m] * step[m]
        step[j] = score
    decrement = 0.0
    for j in range(p - 1, -1, -1):
        scaled = step[j] / factor[j, j] if factor[j, j] > 0 else 0.0
        decrement += scaled * step[j]
        for m in range(j + 1, p):
            scaled -= factor[m, j] * step[m]
        step[j] = scaled
    return decrement


@summing_kernel
def fit_cell(
    family: int, design: Floats, y: Floats, size: Floats, weights: Floats, start: Floats
) -> tuple[Floats, Floats, Floats]:
    """Fit ``y`` of mean ``size * inverse_link(beta @ design)`` under each row of the (b, n) weights.

    Returns the (b, p) coefficients, NaN if a fit failed; the last steps, which stay large along directions
    in which the likelihood rises for ever; and the pivots, zero for columns that the rows do not tell apart.
    """
    p, n = design.shape
    fits, steps, pivots = np.empty((3, len(weights), p))
    work, factor = np.empty((2, n)), np.empty((p, p))
    for b in range(len(weights)):
        beta, step = fits[b], steps[b]
        for j in range(p):
            beta[j] = start[j]
        likelihood = _evaluate(family, design, y, size, weights[b], beta, work)
        information, calm = work[1].sum(), 0
        for _ in range(MOST_STEPS):
            decrement = _newton_step(design, work, factor, step)
            calm += family == GAUSSIAN or decrement <= TOLERANCE * information
            for j in range(p):
                beta[j] += step[j]
            if calm == 2:
                break
            before = likelihood
            for _ in range(MOST_STEPS):
                likelihood = _evaluate(family, design, y, size, weights[b], beta, work)
                if likelihood >= before - 1e-11 * abs(before):
                    break
                for j in range(p):
                    step[j] /= 2
                    beta[j] -= step[j]
        for j in range(p):
            pivots[b, j] = factor[j, j]
            beta[j] = beta[j] if calm == 2 else np.nan
    return fits, steps, pivots
