"""Influence curves for an estimator that has no formula for them.

The jackknife gives the curve's shape. For a statistic that is not smooth, such as a median, it gets the
size wrong, so the size is set by a small block bootstrap: the curve's sum must vary as the statistic does.
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from xband.inference.resampling.evaluate import Evaluator, Replicates, in_batches
from xband.protocols import Estimator, Floats, Ints, Linearizable, Linearization
from xband.schemes.blocks import windows
from xband.schemes.bound import Blocks
from xband.schemes.streams import Stream
from xband.schemes.units import Units

MOST_WINDOWS = 256  # a longer series is left out a window at a time
SIZING_REPLICATES = 200
# The size is a fixed property of the data, so it does not follow the call's seed.
SIZING_STREAM = Stream(0, "size of an empirical influence curve")
ROUNDING = 64 * np.finfo(np.float64).eps


def linearizable(estimator: Any, slots: Ints) -> tuple[Any, Ints]:
    """The estimator with influence curves, and the steps on which they are resolved."""
    if isinstance(estimator, Linearizable):
        return estimator, slots
    steps = windows(slots, -(-(int(slots.max()) + 1) // MOST_WINDOWS))
    common = {field.name: getattr(estimator, field.name) for field in fields(Estimator)}
    common |= {"link": None, "details": ()}
    return Empirical(**common, evaluator=Evaluator(estimator, 0), units=Units.of(steps)), steps


def present(values: Floats) -> Floats:
    """(n, k): whether a row holds anything of the cell's data."""
    return ~np.isnan(values).all(axis=0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Empirical(Estimator):
    evaluator: Evaluator
    units: Units

    def estimate(self, values: Floats) -> Floats:
        return self.evaluator.estimator.estimate(values)

    def shape(self, values: Floats) -> Floats:
        """(e, units, k) centred jackknife influence: zero where a unit is empty."""
        filled = self.units.totals(present(values)) > 0
        fits = self.evaluator.left_out(values, self.units, np.arange(self.units.count)).estimates
        fits = fits.transpose(1, 0, 2)
        shape = -_centred(fits, filled & np.isfinite(fits))
        flat = np.abs(shape).max(axis=1) <= ROUNDING * np.abs(np.nan_to_num(fits)).max(axis=1)
        # Ties can hide every single row's influence. The values themselves then stand in for it.
        own = self.units.totals(_centred(values[:1], ~np.isnan(values[:1]))[0])
        return np.where(flat[:, None], own, shape)

    def per_row(self, by_unit: Floats, values: Floats) -> Floats:
        """(e, n, k) residuals, whose mean is the sum of the (e, units, k) influences."""
        used = present(values)
        shared_out = by_unit * used.sum(axis=0) / self.units.totals(used)
        return np.where(used, shared_out[:, self.units.codes], np.nan)

    def linearize(self, values: Floats) -> Linearization:
        units, shape = self.units, self.shape(values)
        blocks = Blocks(units, SIZING_STREAM, max(1, round(units.count ** (1 / 3))))

        def resample(replicates: range) -> Replicates:
            return self.evaluator.drawn(values, units, blocks.drawn(replicates), replicates)

        sizing = range(SIZING_REPLICATES)
        actual = in_batches(resample, sizing, self.evaluator.replicate_bytes(values)).estimates
        actual = actual.transpose(1, 0, 2)
        linear = Units.of(np.arange(units.count)).counts(blocks.drawn(sizing)) @ shape
        estimate, usable = self.estimate(values), np.isfinite(actual)
        actual, linear = _centred(actual, usable), _centred(linear, usable)
        varies = np.abs(actual).max(axis=1) > ROUNDING * np.abs(estimate)
        spread, linear_spread = (np.square(a).sum(axis=1) for a in (actual, linear))
        size = np.where(varies & (linear_spread > 0), np.sqrt(spread / linear_spread), 0.0)
        # The less of the statistic a sum explains, the less sure its size: for a quantile, both go as n^-1/2.
        unexplained = 1 - np.nan_to_num((actual * linear).sum(axis=1) ** 2 / (spread * linear_spread))

        used = present(values)
        return Linearization(
            np.where(np.isfinite(estimate), estimate, np.nan),
            self.per_row(shape * size[:, None], values),
            np.broadcast_to(used / used.sum(axis=0), (len(shape), *used.shape)),
            dof=2 / np.clip(unexplained, 1e-9, 0.5),
        )


def _centred(array: Floats, used: Floats) -> Floats:
    """Less the mean of the used entries along axis 1, and zero in the others."""
    mean = np.where(used, array, 0.0).sum(axis=1, keepdims=True) / used.sum(axis=1, keepdims=True)
    return np.where(used, array - mean, 0.0)
