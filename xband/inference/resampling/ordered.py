"""Moments, quantiles and ranks of draws in which NaN marks a failure and infinity is a value."""

from functools import cached_property

import numpy as np

from xband.protocols import Floats, Ints


class Draws:
    """(b, e, k) draws. Quantiles interpolate linearly, as ``numpy.quantile`` does."""

    def __init__(self, values: Floats) -> None:
        from xband.numerics.draw_summaries import moments

        self.values = np.ascontiguousarray(values, np.float64)
        self.flat = self.values.reshape(len(values), -1)
        self._shape = values.shape[1:]
        self.count, self.mean, self.std_error = (a.reshape(self._shape) for a in moments(self.flat))

    def ranked(self, ranks: Ints) -> Floats:
        """The draws of (r, e, k) ranks, counted from 0 among those that did not fail."""
        flat = ranks.reshape(len(ranks), -1).astype(np.intp)
        return self._sorted[np.arange(flat.shape[1]), flat].reshape(ranks.shape)

    @cached_property
    def _sorted(self) -> Floats:
        ordered = self.flat.T.copy()
        ordered.sort()
        return ordered

    def quantiles(self, shares: Floats) -> Floats:
        """(q, e, k), at shares that broadcast to that shape."""
        at = np.broadcast_to(shares * np.maximum(self.count - 1, 0), (len(shares), *self._shape))
        whole = np.nan_to_num(at)
        below, above = np.split(self.ranked(np.concatenate([np.floor(whole), np.ceil(whole)])), 2)
        between = np.where(np.isinf(below), below, below + at % 1 * (above - below))
        return np.where(np.isnan(at), np.nan, np.where(below == above, below, between))

    def shares(self, value: Floats) -> tuple[Floats, Floats]:
        """The shares at or below ``value``, and at or above it: the inverse of ``quantiles``, but never 0."""
        from xband.numerics.draw_summaries import neighbours

        if np.isnan(value).all():
            return value, value
        found = neighbours(self.flat, np.ascontiguousarray(value, np.float64).ravel())
        under, over, lower, upper = (array.reshape(self._shape) for array in found)
        tied = under + over < self.count
        part = np.nan_to_num((value - lower) / (upper - lower), nan=0.5)
        below = np.where(tied, self.count - over - 1, np.where(under > 0, under - 1 + part, 0))
        above = np.where(tied, self.count - under - 1, np.where(over > 0, over - part, 0))
        least = np.where(np.isnan(value), np.nan, 1 / (self.count + 1))
        return tuple(np.clip(rank / (self.count - 1), least, 1 - least) for rank in (below, above))  # type: ignore[return-value]
