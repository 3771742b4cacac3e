"""The normal equations of many small fits, and their steps within bounds. Each row is a fit of its own."""

import numpy as np

from xband.numerics.jit import kernel, summing_kernel
from xband.protocols import Floats

# A parameter is left where it is when the others explain all but this share of its effect.
REDUNDANT = 1e-13


@summing_kernel
def normal_equations(
    curves: Floats, steps: Floats, residuals: Floats, weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """J'Wr, J'WJ and the curve's own weighted sum of squares.

    ``curves`` is (1 + p, m, n): the model, and then the model with each parameter moved by its (m, p) step.
    """
    (m, p), n = steps.shape, curves.shape[2]
    gradient, hessian, size = np.empty((m, p)), np.empty((m, p, p)), np.empty(m)
    slopes = np.empty((p, n))
    for i in range(m):
        curve, w, r = curves[0, i], weights[i], residuals[i]
        total = 0.0
        for t in range(n):
            total += w[t] * curve[t] * curve[t] if w[t] > 0 else 0.0
        size[i] = total
        for a in range(p):
            moved, slope, per_step = curves[a + 1, i], slopes[a], 1.0 / steps[i, a]
            total = 0.0
            for t in range(n):
                slope[t] = (moved[t] - curve[t]) * per_step if w[t] > 0 else 0.0
                total += w[t] * r[t] * slope[t]
            gradient[i, a] = total
            for b in range(a + 1):
                other = slopes[b]
                total = 0.0
                for t in range(n):
                    total += w[t] * slope[t] * other[t]
                hessian[i, a, b] = hessian[i, b, a] = total
    return gradient, hessian, size


@kernel
def bounded_steps(
    gradient: Floats, hessian: Floats, ridge: Floats, below: Floats, above: Floats
) -> tuple[Floats, Floats]:
    """Steps in [below, above] towards ``(hessian + diag(ridge)) step = gradient``, and the gain they promise.

    The gain is the fall in ``step' hessian step / 2 - gradient' step``.
    """
    m, p = gradient.shape
    steps, gains = np.zeros((m, p)), np.zeros(m)
    system, free = np.empty((p, p + 1)), np.empty(p, np.bool_)
    for i in range(m):
        g, h, step = gradient[i], hessian[i], steps[i]
        for a in range(p):
            free[a] = not ((g[a] < 0 and below[i, a] >= 0) or (g[a] > 0 and above[i, a] <= 0))
        for _ in range(p):
            _solve_free(g, h, ridge[i], free, step, system)
            first, share = -1, 1.0
            for a in range(p):
                inside = min(max(step[a], below[i, a]), above[i, a])
                if inside != step[a] and inside / step[a] < share:
                    first, share = a, inside / step[a]
            if first < 0:
                break
            # Pin the parameter that meets its bound first, and let the others adjust.
            step[first], free[first] = min(max(step[first], below[i, first]), above[i, first]), False
        for a in range(p):
            gains[i] += g[a] * step[a]
            for b in range(p):
                gains[i] -= 0.5 * step[a] * h[a, b] * step[b]
    return steps, gains


@kernel
def _solve_free(g: Floats, h: Floats, ridge: Floats, free: Floats, step: Floats, system: Floats) -> None:
    """Overwrite the free entries of ``step``, by Gauss-Jordan elimination."""
    p = len(g)
    for a in range(p):
        system[a, p] = g[a]
        for b in range(p):
            system[a, b] = h[a, b] if free[b] else 0.0
            system[a, p] -= 0.0 if free[b] else h[a, b] * step[b]
        system[a, a] += ridge[a]
    for a in range(p):
        pivot = system[a, a]
        usable = free[a] and pivot > REDUNDANT * h[a, a] and pivot > 0
        for b in range(p + 1):
            system[a, b] = system[a, b] / pivot if usable else 0.0
        for row in range(p):
            factor = system[row, a]
            if row != a:
                for b in range(p + 1):
                    system[row, b] -= factor * system[a, b]
    for a in range(p):
        if free[a]:
            step[a] = system[a, p]
