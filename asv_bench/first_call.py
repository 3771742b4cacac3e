"""The first call of a new process: with an empty kernel cache, and then with the cache that it left.

Run ``python -m asv_bench.first_call [--against CHECKOUT] [--kernels] [CALL ...]``.
"""

import argparse
import collections
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr


def _growth(t, size, rate):
    return size * np.exp(rate * t)


CALLS = {
    "trend": lambda xb, data: xb.bands(data, "trend", seed=0),
    "cdf": lambda xb, data: xb.cdf_bands(data, dim="time"),
    "theil_sen": lambda xb, data: xb.bands(data, xb.TheilSen(), seed=0),
    "poisson": lambda xb, data: xb.bands(data.round(), xb.Trend(family="poisson"), seed=0),
    "model": lambda xb, data: xb.fit(data, xb.Model(_growth, {"size": 15.0, "rate": 0.01})),
    "gev": lambda xb, data: xb.bands(data, xb.ReturnLevel([20]), seed=0),
}


def _compile_seconds(events):
    """Each function's own time, without that of the functions that it calls."""
    seconds, open_since = collections.Counter(), []
    for stamp, event in events:
        if event.is_start:
            open_since.append([stamp, 0.0])
            continue
        began, inner = open_since.pop()
        function = event.data["dispatcher"].py_func
        seconds[f"{function.__module__}.{function.__qualname__}"] += stamp - began - inner
        if open_since:
            open_since[-1][1] += stamp - began
    return seconds


def _time_here(name, kernels):
    import xband as xb

    values = np.random.default_rng(0).gumbel(20, 3, (60, 40))
    data = xr.DataArray(values, {"time": np.arange(60)}, ("time", "cell"))
    wall, processor, each = time.perf_counter(), time.process_time(), {}
    if kernels:
        from numba.core import event

        with event.install_recorder("numba:compile") as recorder:
            CALLS[name](xb, data)
        each = _compile_seconds(recorder.buffer)
    else:
        CALLS[name](xb, data)
    print(json.dumps([time.perf_counter() - wall, time.process_time() - processor, each]))


def _time_in_new_process(checkout, cache, name, kernels=False):
    """Wall seconds, processor seconds, and perhaps the seconds that each function took to compile."""
    environment = {**os.environ, "PYTHONPATH": str(checkout), "NUMBA_CACHE_DIR": cache}
    command = [sys.executable, __file__, "--here", name, *["--kernels"] * kernels]
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="*", help=f"of {', '.join(CALLS)}; by default, all")
    parser.add_argument("--against", type=Path, help="another checkout, whose first calls are timed too")
    parser.add_argument("--kernels", action="store_true", help="list what took longest to compile")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        _time_here(arguments.calls[0], arguments.kernels)
        return
    own = Path(__file__).parents[1]
    for name in arguments.calls or CALLS:
        with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as other_cache:
            runs = {
                "empty cache": _time_in_new_process(own, cache, name, arguments.kernels),
                "cached": _time_in_new_process(own, cache, name),
            }
            if arguments.against:
                runs["other checkout"] = _time_in_new_process(arguments.against, other_cache, name)
        times = (f"{label} {wall:.1f} s (processor {cpu:.1f})" for label, (wall, cpu, _) in runs.items())
        print(f"{name}: {', '.join(times)}", flush=True)
        for function, seconds in collections.Counter(runs["empty cache"][2]).most_common(25):
            print(f"  {seconds:5.2f} s  {function}")


if __name__ == "__main__":
    main()
