"""Ranks that tied values share."""

import numpy as np

from xband.protocols import Floats


def midranks(values: Floats, tolerance: float = 0.0) -> Floats:
    """Along the last axis: how many values lie below each, plus half of those that equal it."""
    order, n = np.argsort(values), values.shape[-1]
    steps = np.diff(np.take_along_axis(values, order, -1), prepend=-np.inf, append=np.inf) > tolerance
    below = np.maximum.accumulate(np.where(steps[..., :-1], np.arange(n), 0), -1)
    below -= np.maximum.accumulate(np.where(steps[..., :0:-1], np.arange(n), 0), -1)[..., ::-1]
    ranks = np.empty(values.shape)
    np.put_along_axis(ranks, order, below, -1)
    ranks += n
    ranks /= 2
    return ranks
