"""Ranks among sorted values."""

import numpy as np

from xband.numerics.jit import kernel
from xband.protocols import Floats, Ints


@kernel
def count_at_least(sorted_values: Floats, observed: Floats) -> Ints:
    """How many of its family's (1 or e, families, b) values are at least each of (e, k) observed ones."""
    groups, families, count = sorted_values.shape
    members = observed.shape[1] // families
    counts = np.empty(observed.shape, np.int64)
    for e in range(observed.shape[0]):
        for k in range(observed.shape[1]):
            counts[e, k] = count - np.searchsorted(sorted_values[e % groups, k // members], observed[e, k])
    return counts
