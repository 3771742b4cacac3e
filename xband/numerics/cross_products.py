"""Cross-products of a few long columns, a shape on which BLAS is slow."""

import numpy as np

from xband.numerics.jit import summing_kernel
from xband.protocols import Floats

_ROWS = 256


@summing_kernel
def narrow_cross_products(values: Floats, centre: Floats, scale: Floats) -> Floats:
    """(k, k) cross-products of the columns of ``(values - centre) * scale``."""
    n, k = values.shape
    columns, products = np.empty((k, _ROWS)), np.zeros((k, k))
    for top in range(0, n, _ROWS):
        part = values[top : top + _ROWS]
        for a in range(k):
            middle, factor = centre[a], scale[a]
            for i in range(len(part)):
                columns[a, i] = (part[i, a] - middle) * factor
            for b in range(a + 1):
                total = 0.0
                for i in range(len(part)):
                    total += columns[a, i] * columns[b, i]
                products[a, b] += total
                products[b, a] = products[a, b]
    return products
