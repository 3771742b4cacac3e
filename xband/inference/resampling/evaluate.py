"""An estimator on drawn rows, weighted rows or new observations, through whichever protocol it has."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from xband import options
from xband.numerics.threads import spans, thread_map
from xband.protocols import Floats, Ints, Refittable, Resamplable, Reweightable, Summable
from xband.schemes.bound import Blocks, Drawing
from xband.schemes.units import Units


class Replicates(NamedTuple):
    estimates: Floats  # (b, e, k)
    outcomes: Ints | None = None  # (b, k), of a model's fits
    negatives: Ints | None = None  # (b, k) new observations below zero


def in_batches(function: Callable[[range], Replicates], replicates: range, each_bytes: int) -> Replicates:
    """``function`` on as many replicates at a time as fit in a block."""
    batches = spans(len(replicates), options.current().block_bytes // each_bytes)
    if len(batches) == 1:
        return function(replicates)
    parts = thread_map(function, [replicates[batch.start : batch.stop] for batch in batches], each_bytes)
    joined: list[Any] = [None if p[0] is None else np.concatenate(p) for p in zip(*parts, strict=True)]
    return Replicates(*joined)


@dataclass(frozen=True, eq=False)
class Evaluator:
    """Methods take (c, n, k) values, and the numbers of the replicates, which key a model's extra starts."""

    estimator: Any
    seed: int

    @cached_property
    def is_model(self) -> bool:
        return isinstance(self.estimator, Refittable)

    @cached_property
    def takes_weights(self) -> bool:
        return self.is_model or isinstance(self.estimator, Reweightable)

    @cached_property
    def takes_rows(self) -> bool:
        return self.takes_weights or isinstance(self.estimator, Resamplable)

    @cached_property
    def takes_sums(self) -> bool:
        return len(self.estimator.estimands) == 1 and isinstance(self.estimator, Summable)

    def replicate_bytes(self, values: Floats) -> int:
        """Working memory for one replicate of drawn or weighted rows."""
        return 8 * (4 * values.shape[1] + len(self.estimator.estimands) * values.shape[2])

    def weighted(self, values: Floats, weights: Floats, replicates: range) -> Replicates:
        if self.is_model:
            return Replicates(*self.estimator.refit(values, replicates, self.seed, weights=weights))
        return Replicates(self.estimator.reweighted(values, weights))

    def drawn(self, values: Floats, units: Units, drawn: Ints, replicates: range) -> Replicates:
        if self.takes_weights:
            return self.weighted(values, units.counts(drawn), replicates)
        return Replicates(self.estimator.resampled(values, units.rows(drawn)))

    def resampled(self, values: Floats, scheme: Drawing, replicates: range) -> Replicates:
        if isinstance(scheme, Blocks) and scheme.sums_by_block and self.takes_sums:
            return Replicates(self.estimator.summed(values, scheme.summer(replicates)))
        return self.drawn(values, scheme.units, scheme.drawn(replicates), replicates)

    def observed(self, values: Floats, observations: Floats, replicates: range) -> Replicates:
        """On (b, f, n, k) new observations in the first f channels."""
        if self.is_model:
            refits = self.estimator.refit(values, replicates, self.seed, observations=observations)
            return Replicates(
                refits.estimates, refits.outcomes, np.count_nonzero(observations < 0, axis=(1, 2))
            )
        return Replicates(
            from_cells(self.estimator.estimate(as_cells(values, observations)), len(replicates))
        )

    def left_out(self, values: Floats, units: Units, groups: Ints) -> Replicates:
        """The estimates without each group in turn. ``groups`` numbers the group of each unit."""

        def without(numbers: range) -> Replicates:
            kept = np.where(groups == np.array(numbers)[:, None], -1, np.arange(units.count))
            return self.drawn(values, units, kept, numbers)

        return in_batches(without, range(int(groups.max()) + 1), self.replicate_bytes(values))


def as_cells(values: Floats, observations: Floats) -> Floats:
    """(c, n, b k) values in which every replicate of every cell is a cell of its own."""
    b, f, n, k = observations.shape
    cells = observations.transpose(1, 2, 0, 3)
    if len(values) > f:
        cells = np.concatenate([cells, np.repeat(values[f:, :, None], b, axis=2)])
    return np.ascontiguousarray(cells).reshape(len(values), n, b * k)


def from_cells(array: Floats, replicates: int) -> Floats:
    """From (e, b k) to (b, e, k)."""
    return array.reshape(len(array), replicates, -1).transpose(1, 0, 2)
