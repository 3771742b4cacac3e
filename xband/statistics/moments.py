"""The variance and the standard deviation."""

from dataclasses import dataclass

import numpy as np

from xband.protocols import Estimands, Estimator, Floats, Linearization, Source
from xband.statistics.least_squares import clean_residuals, observed
from xband.statistics.links import LOG


@dataclass(frozen=True)
class Variance:
    """The variance, with divisor n - 1. Limits are set on the log scale, and so is ``std_error``.

    Examples
    --------
    >>> y = xr.DataArray([1.0, 3.0, 2.0, 6.0, 4.0, 8.0], dims="run")
    >>> xb.bands(y, xb.Variance(), dim="run", seed=0).estimate.round(2).item()
    6.8
    """

    def bind(self, source: Source) -> Estimator:
        estimands = Estimands(["variance"], scalar=True, units=None, long_name="variance of {}")
        return Spread(estimands=estimands, null=None, link=LOG, provenance={"statistic": "variance"}, power=1)


@dataclass(frozen=True)
class StandardDeviation:
    """The square root of :class:`Variance`. Limits are set on the log scale, and so is ``std_error``."""

    def bind(self, source: Source) -> Estimator:
        estimands = Estimands(["std"], scalar=True, long_name="standard deviation of {}")
        return Spread(estimands=estimands, null=None, link=LOG, provenance={"statistic": "std"}, power=0.5)


def deviations(y: Floats, mask: Floats) -> Floats:
    """Zero-filled ``y`` less its mean, still with zeros in the gaps."""
    mean = np.broadcast_to(y.sum(axis=0) / mask.sum(axis=0), y.shape)
    return np.nan_to_num(clean_residuals(y, mean.copy(), mask), copy=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class Spread(Estimator):
    power: float  # of the variance

    def estimate(self, values: Floats) -> Floats:
        return self.reweighted(values, np.ones((1, values.shape[1])))[0]

    def reweighted(self, values: Floats, weights: Floats) -> Floats:
        y, mask = observed(values[0])
        centred, total = deviations(y, mask), weights @ mask
        squares = np.maximum(weights @ centred**2 - (weights @ centred) ** 2 / total, 0.0)
        return np.where(total > 1, squares / (total - 1), np.nan)[:, None] ** self.power

    def linearize(self, values: Floats) -> Linearization:
        y, mask = observed(values[0])
        squares, count = deviations(y, mask) ** 2, mask.sum(axis=0)
        total = squares.sum(axis=0)
        relative = squares * (count / np.where(total > 0, total, 1.0))
        residuals = clean_residuals(relative, np.sign(total) * mask, mask)
        estimate = self.power * np.log(total / (count - 1))
        return Linearization(estimate[None], residuals[None], (self.power * mask / count)[None])
