"""``.xband`` on DataArray and Dataset: each method is the function of its name, less the first argument."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import xarray as xr

from xband import scores
from xband.api.align import align_time
from xband.api.bands import bands
from xband.api.block_length import block_length
from xband.api.bootstrap import bootstrap
from xband.api.bootstrap_samples import bootstrap_samples
from xband.api.distribution_bands import cdf_bands, quantile_bands, tuning_bands
from xband.api.fit import fit
from xband.api.influence_bands import influence_bands
from xband.api.interval import interval, interval_error
from xband.api.jackknife import jackknife
from xband.api.predict import predict
from xband.api.significance import exceedance, fdr, field_significance
from xband.api.transform import transform
from xband.plot import plot

P = ParamSpec("P")
R = TypeVar("R")


def _method(function: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate["_Bound", P], R]:
    @functools.wraps(function, assigned=("__name__", "__doc__", "__annotations__"))
    def method(self: "_Bound", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return function(self._data, *args, **kwargs)

    return method


class _Bound:
    def __init__(self, data: xr.DataArray | xr.Dataset) -> None:
        self._data = data


class ScoresAccessor(_Bound):
    """The functions of ``xband.scores`` as methods of a prediction."""

    coverage = _method(scores.coverage)
    crps = _method(scores.crps)
    interval_score = _method(scores.interval_score)
    log_score = _method(scores.log_score)
    pit = _method(scores.pit)
    wis = _method(scores.wis)


@xr.register_dataarray_accessor("xband")
@xr.register_dataset_accessor("xband")
class XbandAccessor(_Bound):
    """The functions of xband as methods."""

    @property
    def scores(self) -> ScoresAccessor:
        return ScoresAccessor(self._data)

    align_time = _method(align_time)
    bands = _method(bands)
    block_length = _method(block_length)
    bootstrap = _method(bootstrap)
    bootstrap_samples = _method(bootstrap_samples)
    cdf_bands = _method(cdf_bands)
    exceedance = _method(exceedance)
    fdr = _method(fdr)
    field_significance = _method(field_significance)
    fit = _method(fit)
    influence_bands = _method(influence_bands)
    interval = _method(interval)
    interval_error = _method(interval_error)
    jackknife = _method(jackknife)
    plot = _method(plot)
    predict = _method(predict)
    quantile_bands = _method(quantile_bands)
    transform = _method(transform)
    tuning_bands = _method(tuning_bands)
