"""Public names: resampling."""

from xband.api.block_length import block_length
from xband.api.bootstrap import bootstrap
from xband.api.bootstrap_samples import bootstrap_samples
from xband.api.interval import interval, interval_error
from xband.api.jackknife import jackknife
from xband.schemes.specs import (
    BayesianBootstrap,
    BlockBootstrap,
    ClusterBootstrap,
    ParametricBootstrap,
    ResidualBootstrap,
    WildBootstrap,
)
from xband.statistics.function import Statistic

__all__ = [
    "BayesianBootstrap",
    "BlockBootstrap",
    "ClusterBootstrap",
    "ParametricBootstrap",
    "ResidualBootstrap",
    "Statistic",
    "WildBootstrap",
    "block_length",
    "bootstrap",
    "bootstrap_samples",
    "interval",
    "interval_error",
    "jackknife",
]
