"""Drawing blocks of positions, and turning drawn units into rows or counts."""

import numpy as np

from xband.numerics.counter_rng import unit, word
from xband.numerics.jit import kernel
from xband.protocols import Bools, Floats, Ints


@kernel
def fill_blocks(
    key: np.uint64,
    first_replicate: int,
    slots: int,
    starts: int,
    size: int,
    restart: float,
    out: Ints,
    opens: Bools,
) -> None:
    """Blocks of ``size`` from one of ``starts`` slots; with a ``restart`` probability, geometric ones."""
    for b in range(out.shape[0]):
        replicate_key = word(key, first_replicate + b)
        left = at = 0
        for i in range(out.shape[1]):
            opens[b, i] = left == 0
            if left == 0:
                at = int(unit(word(replicate_key, 2 * i)) * starts)
                left = size
                if restart > 0:
                    left = 1 + int(np.log(unit(word(replicate_key, 2 * i + 1))) / np.log1p(-restart))
            out[b, i] = at
            at = at + 1 if at + 1 < slots else 0
            left -= 1


@kernel
def count_drawn(drawn: Ints, total: int) -> Floats:
    """How often each of ``total`` items is in each row of ``drawn``. Negative entries are skipped."""
    counts = np.zeros((len(drawn), total))
    for b in range(len(drawn)):
        for item in drawn[b]:
            if item >= 0:
                counts[b, item] += 1.0
    return counts


@kernel
def fill_rows(drawn: Ints, edges: Ints, members: Ints, out: Ints) -> None:
    """The members of each drawn unit, one unit after another."""
    for b in range(len(drawn)):
        at = 0
        for item in drawn[b]:
            if item >= 0:
                for member in range(edges[item], edges[item + 1]):
                    out[b, at] = members[member]
                    at += 1
