"""Public names: jobs."""

from xband.api.align import align_time
from xband.statistics.contrasts import Difference, Ratio
from xband.statistics.correlation import Correlation
from xband.statistics.moments import StandardDeviation, Variance
from xband.statistics.of_means import OfMeans
from xband.statistics.quantile import Quantile
from xband.statistics.regression import Regression
from xband.statistics.return_level import ReturnLevel
from xband.statistics.smooth import Smooth
from xband.statistics.theil_sen import TheilSen

__all__ = [
    "Correlation",
    "Difference",
    "OfMeans",
    "Quantile",
    "Ratio",
    "Regression",
    "ReturnLevel",
    "Smooth",
    "StandardDeviation",
    "TheilSen",
    "Variance",
    "align_time",
]
