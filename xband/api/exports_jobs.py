"""Public names: jobs."""

from xband.statistics.moments import StandardDeviation, Variance
from xband.statistics.quantile import Quantile

__all__ = ["Quantile", "StandardDeviation", "Variance"]
