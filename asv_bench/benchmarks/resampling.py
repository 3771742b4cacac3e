"""Block bootstraps and block lengths, beside tsbootstrap and arch."""

from functools import partial

import numpy as np
import xarray as xr
from scipy import signal

import xband as xb

from ._race import Race

ROWS, BLOCK = 480, 12
TAILS = [0.025, 0.975]


def simulated(cells):
    shocks = np.random.default_rng(0).standard_normal((ROWS, cells))
    values = np.ascontiguousarray(signal.lfilter([1], [1, -0.5], shocks, axis=0))
    return xr.DataArray(values, {"time": xr.date_range("1980", periods=ROWS, freq="MS")}, ("time", "cell"))


def with_xband(data, statistic, replicates):
    return xb.interval(xb.bootstrap(data, statistic, xb.BlockBootstrap(BLOCK), replicates=replicates, seed=0))


def with_tsbootstrap(data, statistic, replicates):
    import tsbootstrap

    result = tsbootstrap.bootstrap_reduce(
        data.values,
        method=tsbootstrap.CircularBlock(block_length=BLOCK),
        statistic=statistic,
        n_bootstraps=replicates,
        random_state=0,
        backend="compiled",
    )
    return np.quantile(result.statistics, TAILS, axis=0)


def with_arch(data, function, replicates):
    from arch.bootstrap import CircularBlockBootstrap

    draws = CircularBlockBootstrap(BLOCK, data.values, seed=0).apply(partial(function, axis=0), replicates)
    return np.quantile(draws, TAILS, axis=0)


class BlockMean(Race):
    work = "bootstrap + interval of a mean, blocks of 12, 480 x 10,000, 1000 replicates"
    peer = "tsbootstrap, arch"
    must, goal = 12, 40

    def setup(self):
        self.data = simulated(10_000)

    def time_xband(self):
        with_xband(self.data, "mean", 1000)

    def time_tsbootstrap(self):
        with_tsbootstrap(self.data, "mean", 1000)

    def time_arch(self):
        with_arch(self.data, np.mean, 1000)


class BlockQuantile(Race):
    work = "bootstrap + interval of the 0.9 quantile, blocks of 12, 480 x 1200, 500 replicates"
    peer = "tsbootstrap, arch"
    must, goal = 20, 60

    def setup(self):
        self.data = simulated(1200)

    def time_xband(self):
        with_xband(self.data, xb.Quantile(0.9), 500)

    def time_tsbootstrap(self):
        with_tsbootstrap(self.data, ("quantile", 0.9), 500)

    def time_arch(self):
        with_arch(self.data, partial(np.quantile, q=0.9), 500)


class PlainFunction(Race):
    work = "bootstrap + interval of numpy.std as a plain function, blocks of 12, 480 x 1200, 500 replicates"
    peer = "arch"
    must, goal = 1, 2

    def setup(self):
        self.data = simulated(1200)

    def time_xband(self):
        with_xband(self.data, np.std, 500)

    def time_arch(self):
        with_arch(self.data, np.std, 500)


class BlockLength(Race):
    work = "block_length, 480 x 10,000"
    peer = "arch"
    must, goal = 12, 40

    def setup(self):
        self.data = simulated(10_000)

    def time_xband(self):
        xb.block_length(self.data)

    def time_arch(self):
        from arch.bootstrap import optimal_block_length

        optimal_block_length(self.data.values)
