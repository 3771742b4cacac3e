"""Quantiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xband.protocols import Estimands, Estimator, Floats, Ints, Linearization, Source

# The slope of the quantile function is read this many binomial standard errors either side of the quantile.
WINDOW = 3.0
# The log of the ratio between the window's two halves is trusted up to this size.
MOST_SKEW = 1.0


def checked_numbers(name: str, value: Any, example: str) -> Floats:
    """One number or a flat list of distinct ones, as an array of that shape."""
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "iuf" or numbers.ndim > 1:
        raise TypeError(f"{name} must be a number or a list of numbers, such as {example}, not {value!r}.")
    if not numbers.size or not np.isfinite(numbers).all() or len(np.unique(numbers)) < numbers.size:
        raise ValueError(f"{name} must hold distinct, finite numbers, such as {example}, not {value!r}.")
    return numbers


@dataclass(frozen=True, eq=False)
class Quantile:
    """Quantiles by linear interpolation, as ``numpy.quantile`` gives them.

    Parameters
    ----------
    q
        One probability or several, strictly between 0 and 1. They label the dimension ``quantile``.

    See Also
    --------
    quantile_bands : Exact, distribution-free limits for independent rows.

    Examples
    --------
    >>> y = xr.DataArray(np.arange(101.0), dims="run")
    >>> xb.bands(y, xb.Quantile([0.5, 0.9]), dim="run", dependence="independent", seed=0).estimate.values
    array([50., 90.])
    """

    q: float | Sequence[float] | Floats

    def __post_init__(self) -> None:
        q = checked_numbers("q", self.q, "0.9")
        if not ((q > 0) & (q < 1)).all():
            raise ValueError(f"q must lie strictly between 0 and 1, not {self.q!r}; 90% is q=0.9.")

    def bind(self, source: Source) -> Estimator:
        q = np.array(self.q, np.float64, ndmin=1)
        estimands = Estimands(q, dim="quantile", scalar=np.ndim(self.q) == 0, long_name="quantile of {}")
        return Quantiles(estimands=estimands, provenance={"statistic": "quantile"}, q=q)


def _sorted_cells(y: Floats) -> tuple[Floats, Ints]:
    """(k, n) values in order with the gaps last, and how many are not gaps."""
    return np.sort(y.T, axis=1), len(y) - np.count_nonzero(np.isnan(y), axis=0)


def _interpolated(ordered: Floats, counts: Ints, q: Floats) -> Floats:
    """The (e, k) quantiles at (e, 1 or k) probabilities."""
    rank = q * np.maximum(counts - 1, 0)
    cells = np.arange(len(ordered))
    below, above = (ordered[cells, rounded(rank).astype(np.intp)] for rounded in (np.floor, np.ceil))
    return below + (rank % 1) * (above - below)


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantiles(Estimator):
    q: Floats

    def estimate(self, values: Floats) -> Floats:
        return _interpolated(*_sorted_cells(values[0]), self.q[:, None])

    def reweighted(self, values: Floats, weights: Floats) -> Floats:
        from xband.numerics.weighted_quantiles import walk_weights

        weights = np.ascontiguousarray(weights, np.float64)
        cells = np.ascontiguousarray(values[0].T)
        gaps = np.isnan(cells)
        order = np.argsort(np.where(gaps, np.inf, cells), axis=1)  # NaN would turn off the vectorised sort
        ordered, counts = np.take_along_axis(cells, order, axis=1), cells.shape[1] - gaps.sum(axis=1)
        totals = (1.0 - (gaps if gaps.any() else gaps[:1])) @ weights.T
        draws = np.empty((len(self.q), len(weights), len(cells)))
        for q, out in zip(self.q, draws, strict=True):
            walk_weights(ordered, order, counts, weights, totals, q, out)
        return draws.transpose(1, 0, 2)

    def linearize(self, values: Floats) -> Linearization:
        y, q = values[0], self.q[:, None]
        ordered, counts = _sorted_cells(y)
        estimate = _interpolated(ordered, counts, q)
        exceedance = np.sign(y - estimate[:, None]) / 2
        residuals = exceedance - np.nansum(exceedance, axis=1, keepdims=True) / counts

        window = np.minimum(WINDOW * np.sqrt(q * (1 - q) / counts), np.minimum(q, 1 - q))
        down = estimate - _interpolated(ordered, counts, q - window)
        up = _interpolated(ordered, counts, q + window) - estimate
        # Where ties fill the window, the way to the nearest other value sets the scale.
        if (tied := up + down == 0).any():
            distance = np.abs(y - estimate[:, None])
            up = np.where(tied, np.min(distance, axis=1, initial=np.inf, where=distance > 0) / 2, up)
            down = np.where(tied, up, down)
        half = np.where(np.isfinite(up), (up + down) / 2, 1.0)
        skew = np.clip(np.nan_to_num(np.log(up / down)), -MOST_SKEW, MOST_SKEW)
        weights = ~np.isnan(y) * (half / window / counts)[:, None]
        # The window's width is a sum of 2 n window spacings, each about exponential.
        return Linearization(
            estimate, residuals, weights, dof=np.maximum(2 * counts * window, 1), bend=skew / half
        )
