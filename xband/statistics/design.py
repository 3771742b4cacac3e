"""Design matrices whose seasonal columns are looked up, since a long record repeats them every year."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from xband import options
from xband.numerics.threads import spans
from xband.protocols import Bools, Floats, Ints
from xband.statistics.season import Season

SLAB_ROWS = 2**14  # are written out at a time


@dataclass(frozen=True, eq=False)
class Design:
    """The (n, q + s) matrix ``[own, table[codes]]``. Its columns should be centred and of like size."""

    own: Floats  # (n, q)
    table: Floats  # (times of year, s)
    codes: Ints  # (n,)
    usable: Bools | None = None  # (n,), if some rows are left out

    @classmethod
    def of(cls, own: Floats, season: Season) -> "Design":
        """A row of ``own`` that has a NaN is left out, and overwritten with zeros."""
        usable = ~np.isnan(own).any(axis=1)
        if usable.all():
            return cls(own, season.table, season.codes)
        own[~usable] = 0.0
        return cls(own, season.table, season.codes, np.asarray(usable))

    @property
    def terms(self) -> int:
        return self.own.shape[1] + self.table.shape[1]

    def slabs(self) -> Iterator[tuple[slice, Floats]]:
        for span in spans(len(self.own), SLAB_ROWS):
            at = slice(span.start, span.stop)
            yield at, np.concatenate([self.own[at], self.table.take(self.codes[at], axis=0)], axis=1)

    def times(self, coefficients: Floats) -> Floats:
        """(..., n, k) from (..., p, k)."""
        product = np.empty((*coefficients.shape[:-2], len(self.own), coefficients.shape[-1]))
        for at, rows in self.slabs():
            np.matmul(rows, coefficients, out=product[..., at, :])
        return product

    def moments(self, y: Floats) -> Floats:
        """(p, k) cross-products with (n, k) values."""
        return np.sum([rows.T @ y[at] for at, rows in self.slabs()], axis=0)

    def grams(self, weights: Floats) -> Floats:
        """(m, p, p) cross-products under (m, n) weights."""
        p = self.terms
        total = np.zeros((len(weights), p, p))
        for at, rows in self.slabs():
            if len(weights) < p or rows.nbytes * p > options.current().block_bytes:
                total += [(rows.T * row) @ rows for row in weights[:, at]]
            else:
                pairs = (rows[:, :, None] * rows[:, None, :]).reshape(len(rows), -1)
                total += (weights[:, at] @ pairs).reshape(-1, p, p)
        return total
