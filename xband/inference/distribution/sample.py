"""The sorted values of a block, and the distributions that are built on them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xband.inference.distribution.steps import Steps
from xband.protocols import Block, Bools, Floats, Ints

Support = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Sample:
    values: Floats  # (n, k) as they were read
    atoms: Floats  # as in Steps
    count: Ints  # (k,) of values that are not NaN
    weights: Floats | None  # (k, n) of the sorted values

    @classmethod
    def read(cls, block: Block, support: Support) -> "Sample":
        """A second channel, if there is one, holds weights."""
        values, *given = block.read()
        atoms = np.empty((block.cells, block.rows + 2))
        inner = atoms[:, 1:-1]
        weights = None
        if given:
            order = np.argsort(values.T, axis=1)
            inner[...] = np.take_along_axis(values.T, order, axis=1)
            weights = np.where(np.isnan(inner), 0.0, np.take_along_axis(given[0].T, order, axis=1))
            if not (np.isfinite(weights) & (weights >= 0)).all():
                raise ValueError("weights must be finite and non-negative. Give a value 0 to leave it out.")
        else:
            inner[...] = values.T
            inner.sort(axis=1)
        count = np.full(block.cells, block.rows)
        if np.isnan(inner[:, -1]).any():
            missing = np.isnan(inner)
            count -= missing.sum(axis=1)
            inner[missing] = support[1]
        atoms[:, 0], atoms[:, -1] = support
        sample = cls(values, atoms, count, weights)
        for outside in (*sample.least[sample.least < support[0]], *sample.most[sample.most > support[1]]):
            raise ValueError(
                f"The data holds {outside}, outside support={support}. Widen the support, or mask the value."
            )
        return sample

    @property
    def least(self) -> Floats:
        return np.where(self.count > 0, self.atoms[:, 1], np.nan)

    @property
    def most(self) -> Floats:
        return np.where(self.count > 0, self.atoms[np.arange(len(self.count)), self.count], np.nan)

    @property
    def ranks(self) -> Ints:
        """Of the atoms, counting the support's lower end as 0."""
        return np.arange(self.atoms.shape[1])

    @property
    def has_ties(self) -> Bools:
        repeats = self.atoms[:, 2:-1] == self.atoms[:, 1:-2]
        return (repeats & (self.ranks[2:-1] <= self.count[:, None])).any(axis=1)

    @cached_property
    def counts(self) -> tuple[Ints, Ints]:
        """The distinct counts, and which of them each cell has."""
        return np.unique(self.count, return_inverse=True)

    @cached_property
    def empirical(self) -> Steps:
        if self.weights is None:
            counts, row = self.counts
            heights = np.minimum(self.ranks / np.maximum(counts, 1)[:, None], 1.0)
            return Steps(self.atoms, heights, row, self.count > 0)
        sums = np.pad(self.weights, ((0, 0), (1, 1))).cumsum(axis=1)
        known = sums[:, -1] > 0
        sums[~known] = 1.0
        return Steps(self.atoms, sums / sums[:, -1:], np.arange(len(sums)), known)
