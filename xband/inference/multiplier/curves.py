"""Influence curves that are read a slab of rows at a time."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from xband import options
from xband.numerics.threads import spans, thread_map
from xband.protocols import Bools, Floats, Ints

# Slabs start at multiples of this, as the segments of the subset sums must.
SLAB_ROWS = 512
SLAB_VALUES = 2**17
# Below this many values, starting threads costs more than it saves.
LEAST_SHARED_VALUES = 2**18

Reader = Callable[[slice], Floats]


def slabs(rows: int, cells: int) -> list[slice]:
    height = SLAB_ROWS * int(np.clip(SLAB_VALUES // (SLAB_ROWS * cells), 1, 16))
    return [slice(top, min(top + height, rows)) for top in range(0, rows, height)]


def sum_over_slabs(total: Callable[[list[slice]], Floats], rows: int, cells: int) -> Floats:
    """The sum of ``total(some slabs)`` over all rows, with an equal share for each thread."""
    pieces = slabs(rows, cells)
    threads = options.current().threads
    if threads == 1 or len(pieces) == 1 or rows * cells < LEAST_SHARED_VALUES:
        return total(pieces)
    shares = [pieces[span.start : span.stop] for span in spans(len(pieces), -(-len(pieces) // threads))]
    return functools.reduce(np.add, thread_map(total, shares))


@dataclass(frozen=True, eq=False)
class Curves:
    """A column for each member and a row for each independent unit. Draws see them centred, at length 1."""

    read: Reader
    units: int
    mean: Floats
    length: Floats  # root sum of squares about the mean; NaN for a column that is set aside
    skewness: Floats  # sum of cubes at length 1: the skewness of the estimate

    @classmethod
    def streamed(cls, read: Reader, units: int) -> "Curves":
        from xband.numerics.power_sums import power_sums

        origin = read(slice(0, 1))[0].copy()
        first, second, third = sum_over_slabs(
            lambda pieces: np.sum([power_sums(read(rows), origin) for rows in pieces], axis=0),
            units,
            len(origin),
        )
        shift = first / units
        length = np.sqrt(np.maximum(second - shift * first, 0))
        cubes = third - 3 * shift * second + 2 * shift**2 * first
        return cls(read, units, origin + shift, length, cubes / length**3)

    @classmethod
    def held(cls, values: Floats) -> "Curves":
        values = np.ascontiguousarray(values)
        values.flags.writeable = False  # as blocks are, so that kernels compile once
        return cls.streamed(values.__getitem__, len(values))

    @property
    def cells(self) -> int:
        return len(self.mean)

    @property
    def usable(self) -> Bools:
        return np.isfinite(self.length) & (self.length > 0)

    @property
    def scale(self) -> Floats:
        return np.where(self.usable, 1 / self.length, np.nan)

    def only(self, kept: Bools) -> "Curves":
        """The same columns, with all others set aside."""
        return replace(self, length=np.where(kept, self.length, np.nan))

    def columns(self, chosen: Ints) -> "Curves":
        """Fewer columns, chosen in increasing order."""
        if len(chosen) == self.cells:
            return self
        return Curves(
            lambda rows: self.read(rows).take(chosen, axis=1),
            self.units,
            self.mean[chosen],
            self.length[chosen],
            self.skewness[chosen],
        )

    def standardised(self, rows: slice) -> Floats:
        return (self.read(rows) - self.mean) * self.scale

    def runs(self) -> Iterator[slice]:
        """Runs of rows that do not depend on the columns at hand."""
        return (slice(top, min(top + SLAB_ROWS, self.units)) for top in range(0, self.units, SLAB_ROWS))

    def grouped(self, groups: Ints, factors: Floats | None = None) -> "Curves":
        """The curves summed within groups of rows."""
        return Curves.held(group_sums(self.read, groups, self.mean, factors))


def group_sums(read: Reader, groups: Ints, origin: Floats, factors: Floats | None = None) -> Floats:
    from xband.numerics.power_sums import add_by_group

    sums = np.zeros((groups.max() + 1, len(origin)))
    for rows in slabs(len(groups), len(origin)):
        own = np.ones(rows.stop - rows.start) if factors is None else factors[rows]
        add_by_group(read(rows), origin, own, groups[rows], sums)
    return sums
