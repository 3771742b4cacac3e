"""Rechunking that does not hold the whole input in memory."""

import math
from collections.abc import Sequence

import dask.array as da
import numpy as np
from dask.graph_manipulation import bind, clone

from xband.engine.panel import Panel, cut, is_lazy
from xband.protocols import Array

# The most input that a graph keeps in memory rather than read it again.
SLAB_BYTES = 128 * 2**20


def after(panel: Panel, arrays: Sequence[Array]) -> Panel:
    """The panel, read afresh once ``arrays`` are done: chunks of a first pass would otherwise be kept."""

    def reread(array: Array, lead: int) -> Array:
        return bind(array, arrays) if is_lazy(array) and array.nbytes > SLAB_BYTES else array

    return panel.map_arrays(reread) if arrays else panel


def whole_series(panel: Panel, whole_axes: Sequence[int] = ()) -> Panel:
    """All arrays on one grid of chunks, with the rows and the cell axes ``whole_axes`` in one piece."""
    arrays = [*panel.channels, *panel.constants.values()]
    guide = next(array for array in arrays if is_lazy(array))
    chunks = list(guide.chunks[guide.ndim - len(panel.shape) :])
    for axis in whole_axes:
        chunks[axis] = (panel.shape[axis],)
    if guide.numblocks != (1,) * (guide.ndim - len(chunks)) + tuple(map(len, chunks)):
        free = [axis for axis in range(len(chunks)) if axis not in whole_axes]
        chunks = _slabs(chunks, SLAB_BYTES // (panel.rows * guide.dtype.itemsize), free)
    return panel.map_arrays(lambda array, lead: _rechunk(array, lead, chunks))


def _slabs(chunks: list[tuple[int, ...]], cells: int, axes: Sequence[int]) -> list[tuple[int, ...]]:
    """Split chunks further, until none holds more than ``cells`` cells."""
    tile = cut([max(sizes) for sizes in chunks], max(cells, 1), axes)[-1]
    return [
        tuple(p.stop - p.start for size in sizes for (p,) in cut([size], widest.stop - widest.start, [0]))
        for sizes, widest in zip(chunks, tile, strict=True)
    ]


def _rechunk(array: Array, lead: int, chunks: list[tuple[int, ...]]) -> Array:
    target = (*[(size,) for size in array.shape[:lead]], *chunks)
    if not is_lazy(array):
        return da.from_array(np.asarray(array), target, name=False)
    is_split = any(len(new) > len(old) for new, old in zip(target, array.chunks, strict=True))
    if not is_split or math.prod(array.numblocks[:lead]) == 1:
        return array.rechunk(target, method="tasks")

    # Every slab needs a part of every chunk of rows, so each reads its own copy of the input.
    def gather(index: tuple[slice, ...]) -> Array:
        if len(index) == array.ndim:
            return clone(array)[index].rechunk(-1, method="tasks")
        edges = np.cumsum([0, *target[len(index)]]).tolist()
        return da.concatenate([gather((*index, s)) for s in map(slice, edges, edges[1:])], len(index))

    return gather((slice(None),) * lead)
