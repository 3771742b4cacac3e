"""Which cells a family's prior is learnt from."""

import numpy as np

from xband.inference.screening import screen
from xband.protocols import Floats, Ints, Status

LEARNING_CELLS = 512
GOLDEN = (np.sqrt(5) - 1) / 2


def learning_cells(values: Floats, families: int) -> Ints:
    """(families, at most LEARNING_CELLS) cell numbers, -1 for none, spread evenly over the usable cells.

    Cells that are unusable, or that copy another, do not affect the choice.
    """
    from xband.numerics.columns import fingerprints

    cells = values.shape[-1]
    members = cells // families
    hashes = (
        fingerprints(values.reshape(-1, cells).view(np.uint64)) + np.arange(cells, dtype=np.uint64) // members
    )
    original = np.zeros(cells, bool)
    original[np.unique(hashes, return_index=True)[1]] = True
    usable = (original & (screen(values).status == Status.OK)).reshape(families, members)
    priority = np.where(usable, np.cumsum(usable, axis=1) * GOLDEN % 1, np.inf)
    most = min(LEARNING_CELLS, members)
    places = np.sort(np.argpartition(priority, most - 1, axis=1)[:, :most], axis=1)
    numbers = places + members * np.arange(families)[:, None]
    return np.where(usable.flat[numbers], numbers, -1)
