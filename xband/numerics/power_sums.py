"""Sums over the rows of a slab of curves, each about its own origin."""

import numpy as np

from xband.numerics.jit import kernel
from xband.protocols import Floats, Ints

_VECTOR_LENGTH = 128


@kernel
def _power_sums(values: Floats, origin: Floats) -> Floats:
    k = len(origin)
    first, second, third = np.zeros(k), np.zeros(k), np.zeros(k)
    for i in range(len(values)):
        for j in range(k):
            value = values[i, j] - origin[j]
            first[j] += value
            second[j] += value * value
            third[j] += value * value * value
    return np.stack((first, second, third))


def power_sums(values: Floats, origin: Floats) -> Floats:
    """(3, k) sums of the first three powers of ``values - origin``."""
    n, k = values.shape
    # Short rows would not fill a vector, so several are laid end to end.
    fold = _VECTOR_LENGTH // k
    if fold < 2 or n < 1024:
        return _power_sums(values, origin)
    cut = n - n % fold
    folded = _power_sums(values[:cut].reshape(-1, fold * k), np.tile(origin, fold))
    return folded.reshape(3, fold, k).sum(axis=1) + _power_sums(values[cut:], origin)


@kernel
def add_by_group(values: Floats, origin: Floats, factors: Floats, groups: Ints, out: Floats) -> None:
    """Add each row of ``values - origin``, times its factor, to its group's row of ``out``."""
    for i in range(len(values)):
        target, factor = out[groups[i]], factors[i]
        for j in range(len(origin)):
            target[j] += (values[i, j] - origin[j]) * factor
