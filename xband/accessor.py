"""``.xband`` on DataArray and Dataset: each method is the function of its name, less the first argument."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import xarray as xr

from xband.api.bands import bands

P = ParamSpec("P")
R = TypeVar("R")


def _method(function: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate["XbandAccessor", P], R]:
    @functools.wraps(function, assigned=("__name__", "__doc__", "__annotations__"))
    def method(self: "XbandAccessor", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return function(self._data, *args, **kwargs)

    return method


@xr.register_dataarray_accessor("xband")
@xr.register_dataset_accessor("xband")
class XbandAccessor:
    """The functions of xband as methods."""

    def __init__(self, data: xr.DataArray | xr.Dataset) -> None:
        self._data = data

    bands = _method(bands)
