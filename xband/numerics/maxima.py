"""The largest draw in each family."""

import numpy as np

from xband.numerics.jit import kernel
from xband.protocols import Floats


@kernel
def family_maxima(draws: Floats, factors: Floats, absolute: bool, families: int) -> Floats:
    """(families, b) maxima of (b, k) ``draws * factors``, or of their sizes. NaN is passed over."""
    members = len(factors) // families
    maxima = np.empty((families, len(draws)))
    # Running maxima side by side vectorise, where a single one would not.
    width = min(members, 64)
    best = np.empty(width)
    for b in range(len(draws)):
        for family in range(families):
            best[:] = -np.inf
            for start in range(family * members, (family + 1) * members, width):
                stop = min(start + width, (family + 1) * members)
                own_draws, own_factors = draws[b, start:stop], factors[start:stop]
                for j in range(len(own_draws)):
                    value = own_draws[j] * own_factors[j]
                    value = abs(value) if absolute else value
                    best[j] = value if value > best[j] else best[j]
            top = -np.inf
            for value in best:
                top = value if value > top else top
            maxima[family, b] = top
    return maxima
