"""Memory, graphs, start-up and the cost of threads and Dask, on simulated data."""

import pickle

import dask.array as da
import numpy as np
import xarray as xr

import xband as xb


def noise(rows, cells):
    return xr.DataArray(np.random.default_rng(0).standard_normal((rows, cells)), dims=("time", "cell"))


class StartUp:
    def timeraw_import(self):
        return "import xband", "import xarray"

    def setup(self):
        xb.bands(noise(100, 10), "trend")  # fills the cache of kernels

    def timeraw_first_call(self):
        data = "xr.DataArray(np.random.default_rng(0).standard_normal((100, 10)), dims=('time', 'cell'))"
        return "xb.bands(data, 'trend')", f"import numpy as np, xarray as xr, xband as xb; data = {data}"


SMALL_CALLS = {
    "bands": lambda data: xb.bands(data, "trend"),
    "influence_bands": lambda data: xb.influence_bands(data, dim="time", dependence="independent"),
    "interval": lambda data: xb.interval(xb.bootstrap(data, "mean")),
    "cdf_bands": lambda data: xb.cdf_bands(data, [0.0], dim="time", dependence="independent"),
}


class SmallCall:
    params = (list(SMALL_CALLS),)
    param_names = ("function",)

    def setup(self, function):
        self.data = noise(100, 10)
        self.time_call(function)

    def time_call(self, function):
        SMALL_CALLS[function](self.data)


class PeakMemory:
    """The figures include the input and the interpreter; studies/memory.py subtracts them."""

    params = ([(1_000_000, 7), (50, 1_000_000), (480, 10_000)],)
    param_names = ("shape",)
    timeout = 600

    def setup(self, shape):
        self.data = noise(*shape)

    def peakmem_bands(self, shape):
        xb.bands(self.data, "trend")

    def peakmem_influence_bands(self, shape):
        xb.influence_bands(self.data, dim="time", dependence="independent")


CHUNKINGS = {"by cell": (-1, 2500), "by time": (12, -1)}


class LazyPeakMemory:
    params = (list(CHUNKINGS),)
    param_names = ("chunks",)
    timeout = 600

    def peakmem_bands_of_a_gigabyte(self, chunks):
        values = da.random.default_rng(0).standard_normal((480, 250_000), chunks=CHUNKINGS[chunks])
        xb.bands(xr.DataArray(values, dims=("time", "cell")), replicates=200).compute()


class Graph:
    """100 chunks and 10,000 replicates."""

    params = (["bands", "bootstrap"],)
    param_names = ("function",)

    def setup(self, function):
        self.data = xr.DataArray(da.zeros((480, 10**6), chunks=(-1, 10**4)), dims=("time", "cell"))
        self.build(function)

    def build(self, function):
        return getattr(xb, function)(self.data, "trend", replicates=10_000)

    def time_build(self, function):
        self.build(function)

    def track_pickled_size(self, function):
        return len(pickle.dumps(self.build(function).__dask_graph__()))

    track_pickled_size.unit = "bytes"


class Backend:
    """One trend map, on one thread, on two, and on Dask."""

    params = (["1 thread", "2 threads", "1 chunk", "1000 chunks", "40 chunks of time"],)
    param_names = ("backend",)

    def setup(self, backend):
        chunks = {"1 chunk": {}, "1000 chunks": {"cell": 20}, "40 chunks of time": {"time": 12}}
        self.data = noise(480, 20_000)
        if backend in chunks:
            self.data = self.data.chunk(chunks[backend])
        self.time_bands(backend)

    def time_bands(self, backend):
        with xb.set_options(threads=1 if backend == "1 thread" else 2):
            xb.bands(self.data, "trend").compute()
