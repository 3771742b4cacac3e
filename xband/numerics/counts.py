"""Counts of rows drawn with replacement."""

import numpy as np

from xband.numerics.counter_rng import unit, word
from xband.numerics.jit import kernel
from xband.protocols import Floats, Ints


@kernel
def spread_counts(key: np.uint64, first_replicate: int, totals: Ints, size: int) -> Floats:
    """(b, size) counts, when each replicate draws its total uniformly from ``size`` rows."""
    counts = np.zeros((len(totals), size))
    drawn = np.empty(totals.max(), np.uint32)
    for b in range(len(totals)):
        replicate_key = word(key, first_replicate + b)
        for i in range(totals[b]):
            drawn[i] = unit(word(replicate_key, i)) * size
        for i in range(totals[b]):
            counts[b, drawn[i]] += 1.0
    return counts
