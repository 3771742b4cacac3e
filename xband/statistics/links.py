"""The scales on which statistics have symmetric errors."""

import numpy as np

from xband.protocols import Floats, Link

# Just inside 1, so that a perfect correlation stays finite on Fisher's scale.
_ALMOST_ONE = 1 - 2.0**-53


def _fisher(correlation: Floats) -> Floats:
    return np.arctanh(np.clip(correlation, -_ALMOST_ONE, _ALMOST_ONE))


LOG = Link(np.log, np.exp)
FISHER = Link(_fisher, np.tanh)
