"""Confidence bands for a CDF, for its quantiles and for tuning curves."""

import math
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xband import engine
from xband.api import distribution_setup as setup
from xband.api.distribution_setup import UNBOUNDED, Dependence
from xband.inference.band import check_side
from xband.inference.distribution import tasks
from xband.inference.distribution.calibration import Method
from xband.inference.distribution.sample import Support
from xband.inference.distribution.steps import Steps
from xband.inference.distribution.tuning import Kind
from xband.labels.band_result import status_attrs
from xband.labels.layout import check_free
from xband.labels.points import Points
from xband.labels.variables import Data, Dims, Over, dim_names
from xband.protocols import Array, Field, Fields, Side

_CURVES = ("estimate", "lower", "upper")
_OPPOSITE: dict[Side, Side] = {"two-sided": "two-sided", "lower": "upper", "upper": "lower"}
_NOTES = {
    "sample_size": {"long_name": "number of valid values", "units": "1"},
    "effective_size": {"long_name": "number of independent values that the band assumes", "units": "1"},
    "conservative": {"long_name": "the values have ties, so the band covers at least its level"},
}
_OWN_DIMS = {"cdf": ("value", "rank"), "quantile": ("quantile",), "tuning": ("n",)}


def cdf_bands(
    data: Data,
    at: ArrayLike | xr.DataArray | None = None,
    *,
    dim: Dims | None = None,
    level: float = 0.95,
    method: Method = "ld_highest_density",
    support: Support = UNBOUNDED,
    over: Over = (),
    dependence: Dependence = None,
    side: Side = "two-sided",
) -> xr.Dataset:
    """The empirical CDF of each series, with a band that holds at all values at once.

    On independent, continuous values the band covers with probability ``level`` exactly, whatever their
    distribution and number. Nothing is simulated, so there is no seed.

    Parameters
    ----------
    data
        The values. NaN is left out, so series may differ in length. Dask input gives a lazy result.
    at
        Where to read the band: a number, an array, or a DataArray, which may differ by series. By default,
        at every step: along ``rank``, with the coordinate ``value`` holding the lower end of the support and
        then each series' sorted values.
    dim
        The sample dimension, or a tuple of them to pool. By default "run", or the only dimension.
    level
        The probability that the whole band holds.
    method
        "ld_highest_density" or "ld_equal_tailed" give every order statistic an interval of one local level,
        and are tight in the tails. "ks" has constant width. "dkw" is its conservative closed form.
    support
        The least and greatest value that could occur.
    over
        Dimensions along which the bands hold jointly; ``...`` is all of them. The series share the chance of
        a miss equally (Bonferroni), which is valid however they depend on each other.
    dependence
        "serial" widens the band to the effective number of values; "independent" does not. By default it is
        serial if ``dim`` is time-like.
    side
        "lower" gives only a lower limit and "upper" only an upper one. The other is left open.

    Returns
    -------
    xarray.Dataset
        ``estimate``, ``lower`` and ``upper``. For each series also ``sample_size``, ``effective_size``,
        ``status``, and ``conservative``, which is true where ties make the band cover more than it says.

    Raises
    ------
    ValueError
        If an argument is not understood, or a value lies outside ``support``.

    References
    ----------
    Learned-Miller and DeStefano (2008), A probabilistic upper bound on differential entropy.

    Examples
    --------
    >>> scores = xr.DataArray([0.1, 0.8, 0.5, 0.4, 0.6], dims="run")
    >>> band = xb.cdf_bands(scores, at=0.5, level=0.8)
    >>> [round(band[name].item(), 2) for name in ("lower", "estimate", "upper")]
    [0.15, 0.6, 0.97]
    """
    call = _Call("cdf", data, dim, level, method, support, over, dependence, side)
    layout, name = call.layout, f"CDF of {call.layout.long_name}"
    if at is not None:
        return call.at(Points.of(at, "at", "value", layout, layout.units), call.bands.of_cdf, name, "1")
    check_free(["rank", "value"], layout.sizes, layout.coords)
    steps = call.panel.rows + 1
    fields = call.run(call.bands.of_whole_cdf, call.panel, (steps,), "value")
    value = layout.variable(fields["value"], ["rank"], call.value_attrs)
    return call.result(fields, ("rank",), {"rank": np.arange(steps), "value": value}, name, "1")


def quantile_bands(
    data: Data,
    q: ArrayLike | xr.DataArray,
    *,
    dim: Dims | None = None,
    level: float = 0.95,
    method: Method = "ld_highest_density",
    support: Support = UNBOUNDED,
    over: Over = (),
    dependence: Dependence = None,
    side: Side = "two-sided",
) -> xr.Dataset:
    """Quantiles of each series, with limits that hold for all quantiles at once.

    This is the band of `cdf_bands`, read sideways. Where the sample is too small to bound a quantile, the
    limit is the end of the support.

    Parameters
    ----------
    data, dim, level, method, support, over, dependence
        As in `cdf_bands`.
    q
        Probabilities: a number, an array or a DataArray.
    side
        "lower" gives only lower limits of the quantiles, and "upper" only upper ones.

    Returns
    -------
    xarray.Dataset
        The variables of `cdf_bands`, in the data's units, along ``quantile``.

    Raises
    ------
    ValueError
        If ``q`` is not between 0 and 1, and as `cdf_bands` does.

    Examples
    --------
    >>> band = xb.quantile_bands(xr.DataArray(np.arange(1, 101), dims="run"), [0.5, 0.99])
    >>> band.lower.values, band.estimate.values, band.upper.values
    (array([35., 94.]), array([50., 99.]), array([66., inf]))
    """
    call = _Call("quantile", data, dim, level, method, support, over, dependence, side)
    task = partial(call.bands.of_values, reading=Steps.ppf)
    layout = call.layout
    return call.at(setup.probabilities(q, layout), task, f"quantile of {layout.long_name}", layout.units)


def tuning_bands(
    data: Data,
    n: ArrayLike | xr.DataArray,
    *,
    dim: Dims | None = None,
    kind: Kind = "quantile",
    q: float = 0.5,
    minimize: bool = False,
    level: float = 0.95,
    method: Method = "ld_highest_density",
    support: Support = UNBOUNDED,
    over: Over = (),
    dependence: Dependence = None,
    side: Side = "two-sided",
) -> xr.Dataset:
    """The best score that ``n`` rounds of random search reach, with a band that holds for all n at once.

    Parameters
    ----------
    data, dim, level, method, support, over, dependence
        As in `cdf_bands`. Bands of the average curve are infinite unless ``support`` is finite.
    n, kind, q, minimize
        As in `EmpiricalDistribution.tuning_curve`. "naive", "v" and "u" estimate the average curve, and
        get its band.
    side
        "lower" gives only a lower limit of the curve, and "upper" only an upper one.

    Returns
    -------
    xarray.Dataset
        The variables of `cdf_bands`, in the data's units, along ``n``.

    Raises
    ------
    ValueError
        If ``n`` is not positive, or not whole for a kind that needs it, and as `cdf_bands` does.

    References
    ----------
    Lourie, Cho and He (2024), Show your work with confidence: confidence bands for tuning curves.

    Examples
    --------
    >>> scores = xr.DataArray([0.1, 0.8, 0.5, 0.4, 0.6], dims="run")
    >>> band = xb.tuning_bands(scores, [1, 2, 3], level=0.8, support=(0, 1))
    >>> band.lower.values, band.estimate.values, band.upper.values
    (array([0.1, 0.4, 0.4]), array([0.5, 0.6, 0.6]), array([0.8, 1. , 1. ]))
    """
    call = _Call("tuning", data, dim, level, method, support, over, dependence, side)
    curve, points = setup.tuning_question(n, kind, q, minimize, call.layout)
    call.facts |= {"curve": kind, "q": curve.q if kind == "quantile" else None, "minimize": curve.minimize}
    task = partial(call.bands.of_values, reading=curve)
    return call.at(points, task, setup.tuning_name(curve, call.layout.long_name), call.layout.units)


class _Call:
    """What the three functions have in common."""

    def __init__(
        self,
        kind: str,
        data: Data,
        dim: Dims | None,
        level: float,
        method: Method,
        support: Support,
        over: Over,
        dependence: Dependence,
        side: Side,
    ) -> None:
        source, side, support = setup.source_of(data, dim), check_side(side), setup.check_support(support)
        if over is not ...:  # a band always holds along its own dimension, so naming that is harmless
            over = tuple(d for d in dim_names(over) if d in data.dims or d not in _OWN_DIMS[kind])
        self.panel, self.layout, confidence = setup.band_panel(
            source,
            level=level,
            method=method,
            side=side if kind == "cdf" else _OPPOSITE[side],
            over=over,
            dependence=dependence,
        )
        self.bands, self.coordinate = tasks.Bands(support, confidence), _OWN_DIMS[kind][0]
        self.value_attrs = {"long_name": self.layout.long_name, "units": self.layout.units}
        self.facts: dict[str, Any] = {
            "kind": kind,
            "level": confidence.level,
            "method": method,
            "side": side,
            "over": self.layout.over,
            "dependence": "serial" if confidence.serial else "independent",
            "support_lower": support[0],
            "support_upper": support[1],
        }

    def run(
        self, task: Callable[..., Fields], panel: engine.Panel, shape: tuple[int, ...], *more: str
    ) -> Mapping[str, Array]:
        outputs = dict.fromkeys((*_CURVES, *more), Field(shape)) | tasks.BAND_NOTES
        return engine.map_cells(
            task, panel, outputs, cell_bytes=tasks.cell_bytes(panel.rows, math.prod(shape))
        )

    def at(self, points: Points, task: Callable[..., Fields], name: str, units: str | None) -> xr.Dataset:
        panel, shared = points.attach(self.panel, self.layout)
        fields = self.run(partial(task, points=shared), panel, points.shape)
        coords = dict(points.coords)
        if points.variable.ndim == 1 or self.coordinate not in points.dims:
            attrs = self.value_attrs if self.coordinate == "value" else {}
            known = {key: value for key, value in attrs.items() if value is not None}
            coords[self.coordinate] = xr.Variable(points.variable.dims, points.variable.data, known)
        return self.result(fields, points.dims, coords, name, units)

    def result(
        self,
        fields: Mapping[str, Array],
        dims: tuple[Hashable, ...],
        coords: Mapping[Any, Any],
        name: str,
        units: str | None,
    ) -> xr.Dataset:
        described = {
            "estimate": {"long_name": name, "ancillary_variables": "lower upper status"},
            **{end: {"long_name": f"{end} limit of the simultaneous band"} for end in _CURVES[1:]},
        }
        label = self.layout.variable
        variables = {
            key: label(fields[key], dims, attrs | {"units": units}) for key, attrs in described.items()
        }
        for key, attrs in {**_NOTES, "status": status_attrs()}.items():
            variables[key] = label(fields[key], (), attrs)
        return self.layout.dataset(variables, coords, **self.facts)
