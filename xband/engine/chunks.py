"""Rechunking that does not hold the whole input in memory."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import dask.array as da
import numpy as np

from xband import options
from xband.engine.grid import Grid, joined_axes, slab_bytes
from xband.engine.panel import Panel, is_lazy
from xband.engine.reread import reread
from xband.engine.spill import Slab, Spilled
from xband.protocols import Array

# An input of up to this many blocks is kept in memory, rather than read twice or regrouped on disk.
HELD_BLOCKS = 8


def on_grid(panel: Panel, grid: Grid, after: Sequence[Array] = ()) -> Panel:
    """All arrays with whole series in each chunk, for tasks that must wait for the arrays ``after``."""
    whole_axes = [axis for axis, size in enumerate(grid) if size == panel.shape[axis]]
    # A lazy constant may come from an earlier pass over the channels.
    after = [*after, *filter(is_lazy, panel.constants.values())]

    def rechunk(array: Array, lead: int) -> Array:
        sizes = (*array.shape[:lead], *grid)
        if not is_lazy(array):
            return _from_memory(np.asarray(array), sizes)
        if array.nbytes > HELD_BLOCKS * options.current().block_bytes:
            joined = [a for a in joined_axes(array, len(grid), whole_axes) if array.numblocks[a] > 1]
            if joined and any(new < old for new, old in zip(sizes, array.chunksize, strict=True)):
                return _through_disk(array, sizes, joined)
            if after and not any(array is other for other in after):
                array = reread(array, after)
        return array.rechunk(sizes, method="tasks")

    return panel.map_arrays(rechunk)


def _from_memory(array: Array, sizes: Sequence[int]) -> Array:
    """What was broadcast enters the graph at its own size."""
    compact = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
    lazy = da.from_array(compact, tuple(sizes), name=False)
    return lazy if compact.shape == array.shape else da.broadcast_to(lazy, array.shape, chunks=tuple(sizes))


def _through_disk(array: Array, sizes: Sequence[int], joined: Sequence[int]) -> Array:
    """Every new chunk needs a piece of every old one, so the pieces wait on disk. The input is read once."""
    merged = {}
    room = slab_bytes(array) // 2 // (math.prod(array.chunksize) * array.dtype.itemsize)
    for axis in joined:
        if (count := min(room, array.numblocks[axis])) > 1:
            merged[axis], room = count * array.chunksize[axis], room // count
    free = {axis: size for axis, size in enumerate(sizes) if axis not in joined}
    pieces = array.rechunk(merged, method="tasks").rechunk(free, method="tasks")

    meta = np.empty((0,) * array.ndim, array.dtype)
    old = tuple(range(array.ndim))
    new = tuple(axis + array.ndim if axis in joined else axis for axis in old)
    edges = {axis: [0, *itertools.accumulate(pieces.chunks[axis])] for axis in joined}
    return da.blockwise(
        partial(Slab, edges=edges),
        new,
        da.blockwise(Spilled, old, pieces, old, token="xband-spill", meta=meta),
        old,
        token="xband-slab",
        new_axes={new[axis]: array.shape[axis] for axis in joined},
        meta=meta,
    )
