"""Independent multipliers with mean 0 and variance 1."""

import math

import numpy as np

from xband.protocols import Floats
from xband.schemes.streams import Stream
from xband.validation import check_choice

KINDS = ("rademacher", "mammen", "webb", "normal")

MAMMEN_LOW, MAMMEN_HIGH = (1 - math.sqrt(5)) / 2, (1 + math.sqrt(5)) / 2
MAMMEN_HIGH_PROBABILITY = (5 - math.sqrt(5)) / 10
WEBB_POINTS = np.sqrt([1.5, 1.0, 0.5, 0.5, 1.0, 1.5]) * [-1, -1, -1, 1, 1, 1]


def multipliers(kind: str, stream: Stream, replicates: range, count: int) -> Floats:
    """(b, count) multipliers. Each depends only on the stream, its replicate and its position."""
    check_choice("multipliers", kind, KINDS)
    if kind == "rademacher":
        return stream.signs(replicates, count)
    if kind == "normal":
        return stream.normal(replicates, count)
    uniform = stream.uniform(replicates, count)
    if kind == "mammen":
        return np.where(uniform < MAMMEN_HIGH_PROBABILITY, MAMMEN_HIGH, MAMMEN_LOW)
    return WEBB_POINTS[(6 * uniform).astype(np.intp)]
