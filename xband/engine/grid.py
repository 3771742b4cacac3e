"""Choosing the chunks that a lazy panel is worked in."""

import math
from collections.abc import Sequence

from xband import options
from xband.engine.panel import Panel, is_lazy
from xband.protocols import Array

Grid = tuple[int, ...]  # the cells of a chunk along each axis; only the last chunk may have fewer

# Regrouping takes a task for each pair of an input chunk and a slab, so past this many the slabs grow.
MOST_SLABS = 256


def slab_bytes(array: Array) -> int:
    """The size of a chunk that is put together from many."""
    return max(2 * options.current().block_bytes, array.nbytes // MOST_SLABS)


def choose_grid(panel: Panel, whole_axes: Sequence[int] = ()) -> Grid:
    """The input's chunks, with rows and ``whole_axes`` in one piece: split if vast, and merged if tiny.

    The grid is regular, as Zarr needs it to be.
    """
    shape, count = panel.shape, len(panel.shape)
    arrays = [a for a in panel.channels if is_lazy(a)] or [a for a in panel.constants.values() if is_lazy(a)]
    sizes = list(arrays[0].chunksize[arrays[0].ndim - count :])
    free = [axis for axis in range(count) if axis not in whole_axes]
    for axis in whole_axes:
        sizes[axis] = shape[axis]

    series_bytes = panel.rows * arrays[0].dtype.itemsize
    if any(_is_joined(array, count, whole_axes) for array in arrays):
        most = max(1, slab_bytes(arrays[0]) // series_bytes)
        for axis in free:
            room = max(1, most // (math.prod(sizes) // sizes[axis]))
            sizes[axis] = _evenly(sizes[axis], room)

    settings = options.current()
    least = min(settings.block_bytes // 4 // series_bytes, panel.cells // (2 * settings.threads))
    for axis in reversed(free):
        chunks = -(-shape[axis] // sizes[axis])
        merged = _evenly(chunks, max(1, least // math.prod(sizes)))
        sizes[axis] = min(shape[axis], sizes[axis] * merged)
    return tuple(sizes)


def _is_joined(array: Array, cell_axes: int, whole_axes: Sequence[int]) -> bool:
    """Whether the array has several chunks along an axis that every new chunk holds whole."""
    lead = array.ndim - cell_axes
    return any(array.numblocks[axis] > 1 for axis in (*range(lead), *(lead + axis for axis in whole_axes)))


def _evenly(total: int, most: int) -> int:
    """The size, up to ``most``, of the fewest and most equal pieces of ``total``."""
    return -(-total // -(-total // most))
