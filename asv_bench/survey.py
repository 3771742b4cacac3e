"""Time every public function, through every interface, on simulated inputs of awkward shapes.

    python -m asv_bench.survey
    python -m asv_bench.survey --inputs tiny long --interfaces function dask --calls "bands|Trend"
    python -m asv_bench.survey --growth

Prints a Markdown table for each input: the function's milliseconds on a DataArray, then each other interface
as a multiple of that. The inputs "longest" and "widest" run only when named. ``--growth`` prints instead
what ten times the rows, cells or replicates cost.
"""

import argparse
import inspect
import re
import time
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import dask
import numpy as np
import xarray as xr

import xband
from asv_bench.studies.calls import CALLS, REPLICATES, calls_with
from xband.accessor import ScoresAccessor, XbandAccessor

# rows, cells, spacing of the stamps, share of values missing
INPUTS = {
    "tiny": (100, 10, "YS", 0.0),
    "usual": (480, 2000, "MS", 0.0),
    "gappy": (480, 2000, "MS", 0.2),
    "long": (20_000, 10, "D", 0.0),
    "longest": (1_000_000, 2, "h", 0.0),
    "wide": (40, 20_000, "YS", 0.0),
    "widest": (40, 1_000_000, "YS", 0.0),
}
USUAL_INPUTS = ["tiny", "usual", "gappy", "long", "wide"]
# Each large enough that fixed costs do not hide the growth, and then ten times as large.
GROWTH = {
    "rows": ((1000, 40, "D", 0.0), (10_000, 40, "D", 0.0)),
    "cells": ((60, 500, "YS", 0.0), (60, 5000, "YS", 0.0)),
    "replicates": ((60, 500, "YS", 0.0),) * 2,
}


class Accessors:
    """The library, with each function that has an accessor method reached through that."""

    def __init__(self, module: Any = xband, accessor: Any = XbandAccessor) -> None:
        self._module, self._accessor = module, accessor

    def __getattr__(self, name: str) -> Any:
        if name == "scores":
            return Accessors(xband.scores, ScoresAccessor)
        if hasattr(self._accessor, name):
            return lambda data, *args, **kwargs: getattr(self._accessor(data), name)(*args, **kwargs)
        return getattr(self._module, name)


class Tables:
    """The library, called on the long table of an array whose labels the calls take their arguments from."""

    def __init__(self, data: xr.DataArray) -> None:
        self._data, self._table = data, data.to_dataframe().reset_index()

    def __getattr__(self, name: str) -> Any:
        function = getattr(xband, name)
        if not inspect.isfunction(function) or "by" not in inspect.signature(function).parameters:
            return function

        def on_table(data: Any, *args: Any, **kwargs: Any) -> Any:
            if data is not self._data or "by" in kwargs:
                return function(data, *args, **kwargs)
            return function(self._table, *args, by="cell", **kwargs)

        return on_table


# From the data to the library and the input of a call.
INTERFACES: dict[str, Callable[[xr.DataArray], tuple[Any, Any]]] = {
    "function": lambda data: (xband, data),
    "accessor": lambda data: (Accessors(), data),
    "dataset": lambda data: (xband, data.to_dataset()),
    "table": lambda data: (Tables(data), data),
    "dask": lambda data: (xband, data.chunk(cell=max(1, data.sizes["cell"] // 100))),
    "dask-time": lambda data: (xband, data.chunk(time=max(1, data.sizes["time"] // 40))),
}


def simulated(rows: int, cells: int, spacing: str, missing: float) -> xr.DataArray:
    rng = np.random.default_rng(0)
    values = rng.standard_normal((rows, cells))
    values[1:] += 0.5 * values[:-1]
    values += 8
    if missing:
        runs = np.repeat(rng.random((rows // 5 + 1, cells)) < missing, 5, axis=0)
        values[runs[:rows]] = np.nan
    stamps = xr.date_range("1950-01-01", periods=rows, freq=spacing)
    return xr.DataArray(values, {"time": stamps}, ("time", "cell"), name="tas")


def seconds(call: Any, library: Any, data: Any, clock: Callable[[], float]) -> float:
    """The best of up to three runs; one is enough once it is long."""
    best = np.inf
    for _ in range(3):
        began = clock()
        call(library, data).compute()
        best = min(best, clock() - began)
        if best > 0.2:
            break
    return best


def across_interfaces(
    name: str, forms: list[tuple[Any, Any]], warm_up: Any, clock: Callable[[], float]
) -> list[str]:
    CALLS[name](xband, warm_up.chunk()).compute()
    first, *others = (seconds(CALLS[name], *form, clock) for form in forms)
    return [f"{1e3 * first:,.0f} ms", *(f"{other / first:.1f}x" for other in others)]


def growth(name: str, clock: Callable[[], float]) -> list[str]:
    cells = []
    for what, (small, large) in GROWTH.items():
        grown = calls_with(REPLICATES * (10 if what == "replicates" else 1))[name]
        CALLS[name](xband, simulated(small[0], 2, *small[2:])).compute()
        before = seconds(CALLS[name], xband, simulated(*small), clock)
        cells.append(
            f"{seconds(grown, xband, simulated(*large), clock) / before:.1f}x of {1e3 * before:,.0f} ms"
        )
    return cells


def print_table(
    title: str, columns: Collection[str], names: list[str], row: Callable[[str], list[str]]
) -> None:
    print(f"\n| {title} | {' | '.join(columns)} |\n{'|---' * (1 + len(columns))}|")
    for name in names:
        try:
            cells = row(name)
        except Exception as error:  # a refusal is a finding, and the survey goes on
            cells = [f"{type(error).__name__}: {str(error)[:90]}"]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=USUAL_INPUTS)
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    parser.add_argument("--calls", default="", help="a regular expression for the names of the calls")
    parser.add_argument("--growth", action="store_true", help="the cost of ten times the size")
    parser.add_argument("--cpu", action="store_true", help="CPU time on one thread, for a busy machine")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu else time.perf_counter
    if arguments.cpu:
        xband.set_options(threads=1)
        dask.config.set(scheduler="synchronous")
    xband.set_options(progress=False)

    names = list(filter(re.compile(arguments.calls).search, CALLS))
    if arguments.growth:
        print_table("ten times the", GROWTH, names, partial(growth, clock=clock))
        return
    for size in arguments.inputs:
        data, warm_up = simulated(*INPUTS[size]), simulated(60, 4, *INPUTS[size][2:])
        forms = [INTERFACES[name](data) for name in arguments.interfaces]
        row = partial(across_interfaces, forms=forms, warm_up=warm_up, clock=clock)
        print_table(f"{size}: {data.shape}, {REPLICATES} replicates", arguments.interfaces, names, row)


if __name__ == "__main__":
    main()
