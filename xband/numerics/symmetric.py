import numpy as np

from xband.numerics.arrays import Floats
from xband.numerics.jit import kernel

# A column is redundant when the others explain all but this share of it.
REDUNDANT = 1e-10
# Threshold pivoting: columns are swept in order, but one waits while its pivot is this far below the best.
PIVOT_THRESHOLD = 0.1
# ``REDUNDANT`` for a Newton step, which need not be accurate, since later steps correct it.
REDUNDANT_IN_STEP = 1e-13


def invert(grams: Floats) -> Floats:
    """Generalised inverses of (m, p, p) Gram matrices, by sweeping. A redundant column gets zeros.

    A small pivot taken early would magnify rounding until it decided the rank, and rounding depends on how
    the sums were split into blocks.
    """
    inverses = np.array(grams, np.float64, order="C")
    _sweep(inverses)
    return inverses


@kernel
def _sweep(grams: Floats) -> None:
    p = grams.shape[1]
    scale = np.empty(p)  # one over the diagonal; 0 once a column is swept
    for m in range(len(grams)):
        a = grams[m]
        for j in range(p):
            scale[j] = 1 / a[j, j] if 0 < a[j, j] < np.inf else np.nan
        for _ in range(p):
            best = 0.0
            for j in range(p):
                best = max(best, a[j, j] * scale[j])
            if best <= REDUNDANT:
                break
            j = 0
            while not a[j, j] * scale[j] >= PIVOT_THRESHOLD * best:
                j += 1
            pivot, a[j, j], scale[j] = a[j, j], 1.0, 0.0
            for col in range(p):
                a[j, col] /= pivot
            for row in range(p):
                if row != j:
                    factor = a[row, j]
                    a[row, j] = 0.0
                    for col in range(p):
                        a[row, col] -= factor * a[j, col]
        for j in range(p):
            for other in range(p if scale[j] != 0 else 0):
                a[j, other] = a[other, j] = 0.0


@kernel
def solve(a: Floats, x: Floats, is_gram: bool) -> float:
    """Turn the right-hand side ``x`` into the solution, and return the product of the two.

    The lower triangle of ``a`` becomes its LDL factors, with a pivot of zero for a redundant column. A
    negative pivot is rounding in a Gram matrix. In a Hessian its sign is dropped, so the step leads downhill.
    """
    p, product = len(x), 0.0
    for j in range(p):
        pivot = a[j, j]
        for m in range(j):
            entry = a[j, m]
            for c in range(m):
                entry -= a[j, c] * a[m, c] * a[c, c]
            a[j, m] = entry / a[m, m] if a[m, m] > 0 else 0.0
            pivot -= a[j, m] * entry
            x[j] -= a[j, m] * x[m]
        pivot = pivot if is_gram else abs(pivot)
        a[j, j] = pivot if a[j, j] != 0 and pivot > REDUNDANT_IN_STEP * abs(a[j, j]) else 0.0
    for j in range(p - 1, -1, -1):
        scaled = x[j] / a[j, j] if a[j, j] > 0 else 0.0
        product += scaled * x[j]
        for m in range(j + 1, p):
            scaled -= a[m, j] * x[m]
        x[j] = scaled
    return product


@kernel
def solve_each(grams: Floats, x: Floats, products: Floats) -> None:
    """``solve`` for (m, p, p) Gram matrices and (m, p) right-hand sides."""
    for i in range(len(x)):
        products[i] = solve(grams[i], x[i], True)
