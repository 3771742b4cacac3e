"""The block length that each series asks for."""

import xarray as xr

from xband.api.schemes import lengths_of
from xband.labels.provenance import provenance
from xband.labels.source import LabelledSource
from xband.labels.variables import Data, Dims
from xband.schemes.blocks import check_kind


def block_length(data: Data, *, dim: Dims = "time", kind: str = "circular") -> xr.DataArray:
    """The block length that best estimates the variance of each series' mean.

    Parameters
    ----------
    data
        Series with gaps or without. A trend or a seasonal cycle reads as persistence, so pass anomalies or
        residuals. ``block_length="auto"`` in a scheme does that by itself.
    dim
        The sample dimension. Values that share a time step are averaged.
    kind
        "circular", "moving" or "stationary".

    Returns
    -------
    xarray.DataArray
        Lengths in time steps, not rounded: from 1 to min(3 sqrt(n), n / 3). NaN for a series that is
        constant, has an infinite value, or has fewer than three values. The variables of a Dataset lie
        along ``series``.

    Raises
    ------
    ValueError, TypeError
        If an argument cannot be used.

    References
    ----------
    Politis and White (2004), Econometric Reviews 23, as corrected by Patton, Politis and White (2009),
    Econometric Reviews 28.

    Examples
    --------
    >>> noise = xr.DataArray(np.random.default_rng(0).normal(size=500), dims="time")
    >>> bool(xb.block_length(noise.rolling(time=10).mean()) > 10)
    True
    """
    check_kind(kind)
    source = LabelledSource(data, dim)
    panel, layout = source.unpack()
    attrs = {"long_name": f"length of {kind} blocks along {source.axis.name}", "units": "1"}
    lengths = layout.variable(
        lengths_of(panel, None, source.axis.slots, kind), attrs=attrs | provenance(kind=kind)
    )
    return layout.dataset({"block_length": lengths})["block_length"].drop_vars("units", errors="ignore")
