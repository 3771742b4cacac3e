"""Start-up, threads, Dask and growth with size: ``python -m asv_bench.scaling``."""

import subprocess
import sys
import timeit

import xband as xb
from asv_bench.benchmarks.scale import SMALL_CALLS, StartUp, noise

CALLS = {
    "default `bands`": (lambda x, b: xb.bands(x, "trend", replicates=b), 480, 10_000),
    "`influence_bands`": (
        lambda x, b: xb.influence_bands(x, dim="time", dependence="independent", replicates=b),
        100_000,
        100,
    ),
    "`interval` of block means": (
        lambda x, b: xb.interval(xb.bootstrap(x, "mean", xb.BlockBootstrap(12), replicates=b)),
        480,
        10_000,
    ),
}


def seconds(call, data, replicates=1000, repeat=4):
    return min(timeit.repeat(lambda: call(data, replicates).compute(), number=1, repeat=repeat))


def sharing(call, data, repeat):
    """The usual time, and those of one thread and of Dask over it. They take turns, as the machine drifts."""
    chunked, times = data.chunk(cell=data.sizes["cell"] // 4), []
    for _ in range(repeat):
        with xb.set_options(threads=1):
            alone = seconds(call, data, repeat=1)
        times.append([seconds(call, data, repeat=1), alone, seconds(call, chunked, repeat=1)])
    usual, alone, lazy = map(min, zip(*times, strict=True))
    return usual, alone / usual, lazy / usual


def in_new_process(statement, setup):
    code = (
        f"{setup}\nimport time; began = time.perf_counter()\n{statement}\nprint(time.perf_counter() - began)"
    )
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3))


def main():
    small = {name: seconds(lambda x, _, f=call: f(x), noise(100, 10)) for name, call in SMALL_CALLS.items()}
    print(f"slowest small call: {max(small, key=small.get)}, {max(small.values()) * 1e3:.1f} ms")
    print(f"import after xarray: {in_new_process(*StartUp().timeraw_import()):.3f} s")
    print(f"first call in a process: {in_new_process(*StartUp().timeraw_first_call()):.2f} s")
    for rows, cells in (540, 6000), (45, 60_000):
        data = noise(rows, cells)
        smooth, trend = (seconds(lambda x, _, s=own: xb.bands(x, s), data) for own in (xb.Smooth(5), "trend"))
        print(f"Smooth(5) over a trend, {rows} x {cells:,}: {smooth / trend:.1f}")
    columns = ["two threads", "Dask / NumPy", "10 x rows", "10 x cells", "10 x replicates"]
    columns += ["two threads, 10 x cells", "Dask / NumPy, 10 x cells"]
    print(f"| call | {' | '.join(columns)} |\n{'|---' * (1 + len(columns))}|")
    for name, (call, rows, cells) in CALLS.items():
        usual, *shared = sharing(call, noise(rows, cells), repeat=12)
        wide, *shared_wide = sharing(call, noise(rows, 10 * cells), repeat=4)
        grown = [seconds(call, noise(10 * rows, cells)), wide, seconds(call, noise(rows, cells), 10_000)]
        ratios = [*shared, *(time / usual for time in grown), *shared_wide]
        print(f"| {name}, {rows:,} x {cells:,} | {' | '.join(f'{r:.2f}' for r in ratios)} |", flush=True)


if __name__ == "__main__":
    main()
