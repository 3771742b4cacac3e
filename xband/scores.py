"""Scores of a prediction on held-out observations.

Each takes the result of ``predict`` (or any Dataset with ``draws`` along ``replicate``) and the observations:
a DataArray, or a Dataset whose variables are the series. They are matched by label, and scored where both
have one. Scores are per observation, NaN where it is missing, and lazy if an input is. Failed draws are
left out.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xband.engine import is_lazy
from xband.labels.provenance import provenance
from xband.labels.time import is_dates, stamps
from xband.labels.variables import Data, check_data, check_numbers
from xband.protocols import Floats, Seed
from xband.schemes.streams import Stream, resolve_seed
from xband.statistics.models import scoring
from xband.statistics.models.observation import FAMILIES
from xband.validation import check_level

__all__ = ["coverage", "crps", "interval_score", "log_score", "pit", "wis"]

_DIAGNOSTICS = ("not_converged", "negative_values", "series_block_length")
HUB_LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)


def coverage(prediction: xr.Dataset, observed: Data, *, level: float = 0.9) -> xr.DataArray:
    """1 where the central interval holds the observation and 0 where not; the mean should be ``level``.

    Examples
    --------
    >>> p = xr.Dataset({"draws": ("replicate", np.arange(101.0))})
    >>> xb.scores.coverage(p, xr.DataArray([3.0, 50.0], dims="case")).values
    array([0., 1.])
    """
    score = partial(scoring.coverage, level=check_level(level))
    return _scored("coverage", score, *_paired(prediction, observed), units="1", level=level)


def interval_score(prediction: xr.Dataset, observed: Data, *, level: float = 0.9) -> xr.DataArray:
    """The central interval's width, plus ``2 / (1 - level)`` times the distance by which it misses.

    References
    ----------
    Gneiting, T. and Raftery, A. E. (2007). Strictly proper scoring rules, prediction, and estimation. Journal
    of the American Statistical Association 102, 359-378.

    Examples
    --------
    >>> p = xr.Dataset({"draws": ("replicate", np.arange(101.0))})
    >>> xb.scores.interval_score(p, xr.DataArray(80.0), level=0.5).item()
    70.0
    """
    score = partial(scoring.interval_score, level=check_level(level))
    return _scored("interval_score", score, *_paired(prediction, observed), level=level)


def wis(prediction: xr.Dataset, observed: Data, *, levels: Sequence[float] = HUB_LEVELS) -> xr.DataArray:
    """The weighted interval score, over the median and the central intervals at ``levels``.

    The default levels are the eleven of the influenza and COVID-19 forecast hubs.

    References
    ----------
    Bracher, J., Ray, E. L., Gneiting, T. and Reich, N. G. (2021). Evaluating epidemic forecasts in an
    interval format. PLOS Computational Biology 17, e1008618.

    Examples
    --------
    >>> p = xr.Dataset({"draws": ("replicate", np.arange(101.0))})
    >>> round(xb.scores.wis(p, xr.DataArray(80.0), levels=[0.5]).item(), 2)
    21.67
    """
    checked = [check_level(level) for level in np.atleast_1d(levels).tolist()]
    return _scored(
        "wis", partial(scoring.wis, levels=checked), *_paired(prediction, observed), levels=checked
    )


def crps(prediction: xr.Dataset, observed: Data) -> xr.DataArray:
    """The continuous ranked probability score of the draws: ``mean|x - y| - mean|x - x'| / 2``.

    Examples
    --------
    >>> p = xr.Dataset({"draws": ("replicate", [1.0, 4.0, 2.0, 8.0])})
    >>> xb.scores.crps(p, xr.DataArray(3.0)).item()
    0.8125
    """
    return _scored("crps", scoring.crps, *_paired(prediction, observed))


def pit(prediction: xr.Dataset, observed: Data, *, seed: Seed = None) -> xr.DataArray:
    """The share of the draws below each observation, which is uniform if the prediction is calibrated.

    Draws equal to the observation count by a random share, seeded by ``seed``, so this holds for counts too.

    Examples
    --------
    >>> p = xr.Dataset({"draws": ("replicate", [1.0, 4.0, 2.0, 8.0])})
    >>> xb.scores.pit(p, xr.DataArray(3.0)).item()
    0.5
    """
    draws, y = _paired(prediction, observed)
    seed, sizes = resolve_seed(seed), {**y.sizes, **draws.sizes}
    dims = sorted(set(sizes) - {"replicate"}, key=str)
    shape = [sizes[dim] for dim in dims]
    uniform = xr.DataArray(Stream(seed, "pit").uniform(range(1), math.prod(shape)).reshape(shape), dims=dims)
    return _scored("pit", scoring.pit, draws, y, uniform, units="1", seed=seed)


def log_score(prediction: xr.Dataset, observed: Data) -> xr.DataArray:
    """Minus the logarithm of the predictive density, the observation model's averaged over the draws.

    Raises
    ------
    ValueError
        If the prediction was not made with an observation model as its ``noise``.

    Examples
    --------
    >>> flat = xb.Model(lambda t, rate: rate + 0 * t, {"rate": 1}, observation=xb.Poisson())
    >>> f = xb.fit(xr.DataArray([1, 3, 2, 2], dims="time"), flat)
    >>> p = xb.predict(f, flat, at=[4], noise="observation")
    >>> xb.scores.log_score(p, xr.DataArray([0], {"time": [4]})).round(3).values
    array([2.])
    """
    draws, y = _paired(prediction, observed)
    if not {"expected", "noise_model"} <= set(draws.coords):
        raise ValueError(
            "The log score needs an observation model. Give the Model one, and pass what predict(..., "
            "noise='observation') returns; or use crps, which needs only draws."
        )
    total = None
    for family in np.unique(draws["noise_model"].values):
        noise = [draws[f"noise_{field.name}"].reset_coords(drop=True) for field in fields(FAMILIES[family])]
        noise = [
            each if "replicate" in each.dims else each.expand_dims(replicate=draws.sizes["replicate"])
            for each in noise
        ]
        expected = draws.copy(data=draws["expected"].transpose(*draws.dims).data).where(draws.notnull())
        score = _scored(
            "log_score", partial(scoring.log_score, family=family), expected, y, *noise, units="1"
        )
        total = score if total is None else score.where(draws["noise_model"].variable == family, total)
    assert total is not None
    return total


def _paired(prediction: xr.Dataset, observed: Data) -> tuple[xr.DataArray, xr.DataArray]:
    """The draws, NaN where they failed, and the observations, at the labels that they share."""
    if not isinstance(prediction, xr.Dataset) or "replicate" not in getattr(
        prediction.get("draws"), "dims", ()
    ):
        raise TypeError("prediction must be a Dataset with draws along 'replicate', as predict returns.")
    check_data(observed, "observed")
    draws = prediction["draws"]
    if "failed" in prediction.coords and set(prediction["failed"].dims) <= set(draws.dims):
        draws = draws.where(~prediction["failed"].variable.astype(bool)).assign_attrs(draws.attrs)
    names = np.atleast_1d(draws["series"].values).tolist() if "series" in draws.coords else []
    if isinstance(observed, xr.Dataset):
        shared = [name for name in names if name in observed.data_vars] if names else list(observed.data_vars)
        if not shared or (not names and len(shared) > 1):
            raise ValueError(
                f"observed has the variables {list(observed.data_vars)}, and the prediction has the series "
                f"{names}. Select or rename the variable to score."
            )
        observed = observed[shared].to_dataarray("series") if "series" in draws.dims else observed[shared[0]]
    elif "series" in draws.dims and "series" not in observed.dims:
        name = observed["series"].item() if "series" in observed.coords else observed.name
        if name not in names:
            raise ValueError(
                f"observed is named {name!r}; to be scored it must be one of the series {names}."
            )
        draws = draws.sel(series=name)
    check_numbers(observed, "observed")
    observed = observed.reset_coords(drop=True)
    for dim in (dim for dim in draws.dims if dim in observed.dims):
        draws, observed = _at_shared_labels(draws, observed, dim)
    if lone := [d for d in draws.dims if d not in observed.dims and d == prediction.attrs.get("dim")]:
        raise ValueError(
            f"observed must run along {lone[0]!r}. Select with a list, as in .sel({lone[0]}=[...])."
        )
    return draws, observed


def _at_shared_labels(
    draws: xr.DataArray, observed: xr.DataArray, dim: Any
) -> tuple[xr.DataArray, xr.DataArray]:
    if dim not in draws.indexes or dim not in observed.indexes:
        if draws.sizes[dim] != observed.sizes[dim]:
            raise ValueError(
                f"observed and the prediction differ in size along {dim!r}. Give both a coordinate."
            )
        return draws, observed
    have, want = stamps(draws, dim), stamps(observed, dim)
    observed = observed.drop_vars(dim)
    comparable = getattr(have, "calendar", None) == getattr(want, "calendar", None)
    if comparable and have.equals(want):
        return draws, observed
    distinct = np.flatnonzero(~have.duplicated())
    found = have[distinct].get_indexer(want) if comparable else np.full(len(want), -1)
    if not (found >= 0).any():
        hint = " If the stamps differ only within a period, use xband.align_time." if is_dates(want) else ""
        raise ValueError(
            f"observed shares no label with the prediction along {dim!r}: it has {want[0]}, and the "
            f"prediction {have[0]}. Predict at=observed[{dim!r}].{hint}"
        )
    return draws.isel({dim: distinct[found[found >= 0]]}), observed.isel({dim: found >= 0})


def _scored(
    name: str,
    score: Callable[..., Floats],
    draws: xr.DataArray,
    *others: xr.DataArray,
    units: str | None = None,
    **facts: Any,
) -> xr.DataArray:
    arrays = [
        a.chunk(replicate=-1) if is_lazy(a.data) and "replicate" in a.dims else a for a in (draws, *others)
    ]
    scored = xr.apply_ufunc(
        partial(_quietly, score),
        *(array.astype(np.float64, copy=False).variable for array in arrays),
        input_core_dims=[["replicate"] if "replicate" in array.dims else [] for array in arrays],
        dask="parallelized",
        dask_gufunc_kwargs={"allow_rechunk": True},
        output_dtypes=[np.float64],
    )
    coords = {
        key: coordinate.variable
        for array in (others[0], draws)
        for key, coordinate in array.coords.items()
        if "replicate" not in coordinate.dims
        and not str(key).startswith("noise_")
        and key not in _DIAGNOSTICS
    }
    units = units or draws.attrs.get("units")
    scored.attrs = {
        "long_name": name.replace("_", " "),
        **({"units": units} if units else {}),
        **provenance(**facts),
    }
    return xr.DataArray(scored, coords, name=name)


def _quietly(score: Callable[..., Floats], *arrays: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return score(*map(np.asarray, arrays))
