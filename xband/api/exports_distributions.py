"""Public names: distributions."""

from xband.api.distribution_bands import cdf_bands, quantile_bands, tuning_bands
from xband.api.empirical import EmpiricalDistribution

__all__ = ["EmpiricalDistribution", "cdf_bands", "quantile_bands", "tuning_bands"]
