"""The resampled data themselves."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from xband import engine
from xband.api.schemes import bind_scheme, sample_dims
from xband.inference.band import check_replicates
from xband.labels.layout import check_free
from xband.labels.provenance import provenance
from xband.labels.source import LabelledSource
from xband.labels.variables import Dims, plain
from xband.protocols import Block, Field, Fields, Ints, Seed
from xband.schemes.bound import Drawing
from xband.schemes.specs import SchemeLike
from xband.schemes.streams import resolve_seed

D = TypeVar("D", xr.DataArray, xr.Dataset)
_ROW = "xband row"


def bootstrap_samples(
    data: D, scheme: SchemeLike, *, dim: Dims = "time", replicates: int = 2000, seed: Seed = None
) -> D:
    """The resampled data, always lazy, for xarray's own methods.

    The same scheme and seed give the rows that :func:`bootstrap` draws, which is far faster where it serves.

    Parameters
    ----------
    data, dim, replicates, seed
        As for :func:`bootstrap`.
    scheme
        A :class:`BlockBootstrap`, a :class:`ClusterBootstrap`, or a mapping from dimension to those.

    Returns
    -------
    xarray.DataArray or xarray.Dataset
        Floats, with the new dimension ``replicate``. Coordinates travel with their rows: the labels of
        "time" become ``drawn_time``, and "time" is left without an index. With absent or repeated stamps, or
        unequal clusters, resamples are padded with NaN to one length; pooled dimensions then become
        ``sample``.

    Raises
    ------
    ValueError, TypeError
        If an argument cannot be used, or the scheme draws no rows.

    Examples
    --------
    >>> y = xr.DataArray(np.arange(11.0), dims="time")
    >>> xb.bootstrap_samples(y, xb.BlockBootstrap(3), replicates=50, seed=0).max("time").shape
    (50,)
    """
    replicates, seed = check_replicates(replicates), resolve_seed(seed)
    source = LabelledSource(data, sample_dims(dim, scheme))
    if scheme is None:
        raise ValueError("scheme=None draws estimates, not data. Name a scheme, such as BlockBootstrap().")
    named = bind_scheme(scheme, source, None, seed)
    assert isinstance(named.scheme, Drawing)
    dims: tuple[Hashable, ...] = source.sample_dims
    units = named.scheme.units
    sizes: dict[Hashable, int] = {d: data.sizes[d] for d in dims}
    if np.ptp(units.sizes):
        sizes = {dims[0] if len(dims) == 1 else "sample": units.count * int(units.sizes.max())}
    check_free(["replicate", *set(sizes) - set(dims), *(f"drawn_{d}" for d in dims)], data.sizes, data.coords)
    taker = _Taker(named.scheme, tuple(sizes.values()))

    def resampled(array: xr.DataArray) -> xr.Variable:
        whole = xr.DataArray(plain(array.variable))
        whole = whole.expand_dims({d: data.sizes[d] for d in dims if d not in array.dims})
        whole = whole.assign_coords({d: data[d].variable for d in dims if d in data.coords})
        panel, layout = LabelledSource(whole if whole.chunks else whole.chunk(), dims).unpack()
        outputs = {"rows": Field(taker.shape)}
        each = 16 * math.prod(taker.shape)
        taken = engine.map_replicates(
            taker,
            panel,
            outputs,
            replicates=replicates,
            cell_bytes=each,
            draw_bytes=each,
            replicate_bytes=each,
        )
        variable = layout.variable(taken["rows"], ["replicate", *sizes], array.attrs)
        return variable.transpose("replicate", *(d for d in array.dims if d in variable.dims), ...)

    def travelling(coord: xr.DataArray) -> xr.Variable:
        numbers = xr.DataArray(np.arange(coord.size).reshape(coord.shape), dims=coord.dims)
        labels = plain(coord.variable)
        if not isinstance(labels.dtype, np.dtype) or labels.dtype.kind == "U":
            labels = xr.Variable(labels.dims, labels.data.astype(object))
        labels = labels.stack({_ROW: coord.dims})
        labels = labels.pad({_ROW: (0, 1)}) if np.ptp(units.sizes) else labels  # the label of no row
        lazily: dict[str, Any] = {
            "dask": "parallelized",
            "output_dtypes": [labels.dtype],
            "keep_attrs": False,
        }
        if not labels.chunks:
            return xr.apply_ufunc(partial(_labels_at, labels=labels.values), resampled(numbers), **lazily)
        # Variable.chunk would compute lazy text, to see whether it holds dates.
        whole = labels.copy(data=labels.data.rechunk(-1))
        return xr.apply_ufunc(_labels_at, resampled(numbers), whole, input_core_dims=[[], [_ROW]], **lazily)

    moving = [name for name, coord in data.coords.items() if set(coord.dims) & set(dims)]
    coords: dict[Hashable, Any] = {f"drawn_{n}" if n in dims else n: travelling(data[n]) for n in moving}
    fixed = data.coords.to_dataset().drop_vars(moving).coords
    attrs = provenance(**named.attrs, replicates=replicates, seed=seed)
    if isinstance(data, xr.DataArray):
        samples = xr.DataArray(resampled(data), fixed, name=data.name)
        return samples.assign_coords(coords).assign_attrs({**data.attrs, **attrs})
    moved = {name: resampled(data[name]) for name in source.variables}
    kept = {name: v.variable for name, v in data.data_vars.items() if not set(v.dims) & set(dims)}
    arguments = set(data.data_vars) - set(moved) - set(kept)
    along = {
        n: travelling(data[n]) for n in data.data_vars if n in arguments and set(data[n].dims) <= set(dims)
    }
    return xr.Dataset(moved | along | kept, fixed, attrs).assign_coords(coords)


@dataclass(frozen=True, eq=False)
class _Taker:
    scheme: Drawing
    shape: tuple[int, ...]

    def rows(self, replicates: range) -> Ints:
        units = self.scheme.units
        table, drawn = units.table(), self.scheme.drawn(replicates)
        # Equal units swap places row for row, which keeps the shape of the data.
        return table[drawn] if np.ptp(units.sizes) else table[drawn[:, units.codes], units.ranks]

    def __call__(self, block: Block, replicates: range) -> Fields:
        rows = self.rows(replicates)
        taken = block.read()[0][rows]
        taken[rows < 0] = np.nan
        return {"rows": taken.reshape(len(replicates), *self.shape, -1)}


def _labels_at(numbers: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return labels.ravel()[np.nan_to_num(numbers, nan=-1).astype(np.intp)]
