"""Newton's method for generalised linear models with their canonical links."""

import numpy as np

from xband.numerics.jit import summing_kernel
from xband.protocols import Floats, Ints

GAUSSIAN, POISSON, BINOMIAL = range(3)
MOST_STEPS = 60
# Stop one step after the linear predictor's mean square change, weighted by information, falls below this.
TOLERANCE = 1e-8

# The design: (q, n) columns of its own, and then s more that the (n,) codes look up in a (u, s) table.
Columns = tuple[Floats, Floats, Ints]


@summing_kernel
def _evaluate(
    family: int, design: Columns, y: Floats, size: Floats, weights: Floats, beta: Floats, work: Floats
) -> float:
    """The log likelihood. ``work`` gets each row's weighted residual and weighted variance."""
    own, table, codes = design
    linear, total, levels = work[0], 0.0, np.zeros(len(table))
    for code in range(len(table)):
        for j in range(table.shape[1]):
            levels[code] += beta[len(own) + j] * table[code, j]
    for i in range(len(y)):
        linear[i] = levels[codes[i]]
    for j in range(len(own)):
        for i in range(len(y)):
            linear[i] += beta[j] * own[j, i]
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
def _derivatives(design: Columns, work: Floats, information: Floats, score: Floats) -> None:
    """Fill the score and the lower triangle of the information. Rows that share a code are summed first."""
    own, table, codes = design
    (q, n), s = own.shape, table.shape[1]
    for j in range(q):
        total = 0.0
        for i in range(n):
            total += own[j, i] * work[0, i]
        score[j] = total
        for m in range(j + 1):
            total = 0.0
            for i in range(n):
                total += own[j, i] * own[m, i] * work[1, i]
            information[j, m] = total
    if not s:
        return
    sums = np.zeros((len(table), q + 2))
    for i in range(n):
        code = codes[i]
        for m in range(q):
            sums[code, m] += own[m, i] * work[1, i]
        sums[code, q] += work[0, i]
        sums[code, q + 1] += work[1, i]
    score[q:], information[q:] = 0.0, 0.0
    for code in range(len(table)):
        for j in range(s):
            value = table[code, j]
            score[q + j] += value * sums[code, q]
            for m in range(q):
                information[q + j, m] += value * sums[code, m]
            for m in range(j + 1):
                information[q + j, q + m] += value * sums[code, q + 1] * table[code, m]


@summing_kernel
def _newton_step(design: Columns, work: Floats, factor: Floats, step: Floats) -> float:
    """Fill ``step``, by an LDL factorisation that skips redundant columns. Returns step' H step."""
    p = len(step)
    _derivatives(design, work, factor, step)
    for j in range(p):
        score = step[j]
        for m in range(j + 1):
            whole = entry = factor[j, m]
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
def fit_cells(
    family: int, design: Columns, y: Floats, size: Floats, weights: Floats, start: Floats
) -> tuple[Floats, Floats, Floats]:
    """Fit ``y`` of mean ``size * inverse_link(beta @ design)`` under weights, from ``start``.

    Each of the four has one row, or b.

    Returns the (b, p) coefficients, NaN if a fit failed; the last steps, which stay large along directions
    in which the likelihood rises for ever; and the pivots, zero for columns that the rows do not tell apart.
    """
    p, n, count = start.shape[1], y.shape[1], max(len(y), len(weights))
    fits, steps, pivots = np.zeros((3, count, p))
    work, factor = np.empty((2, n)), np.empty((p, p))
    for b in range(count):
        beta, step = fits[b], steps[b]
        values, sizes, weight = y[b % len(y)], size[b % len(size)], weights[b % len(weights)]
        for j in range(p):
            beta[j] = start[b % len(start), j]
        if not np.isfinite(beta[0]):
            beta[:], pivots[b] = np.nan, np.nan
            continue
        likelihood = _evaluate(family, design, values, sizes, weight, beta, work)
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
                likelihood = _evaluate(family, design, values, sizes, weight, beta, work)
                if likelihood >= before - 1e-11 * abs(before):
                    break
                for j in range(p):
                    step[j] /= 2
                    beta[j] -= step[j]
        for j in range(p):
            pivots[b, j] = factor[j, j]
            beta[j] = beta[j] if calm == 2 else np.nan
    return fits, steps, pivots
