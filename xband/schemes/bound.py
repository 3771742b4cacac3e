"""Schemes tied to the rows of one call. Each gives drawn units, row weights or new observations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from xband.protocols import Floats, Ints
from xband.schemes.blocks import draw_blocks, nearest_filled
from xband.schemes.multipliers import multipliers
from xband.schemes.streams import Stream
from xband.schemes.units import Units

SHORTEST_SUMMED = 4

# Gives the (b, f, n, k) new observations of some replicates. In memory the replicates lie beside the cells,
# where an estimator can take them for more cells without a copy.
Observer: TypeAlias = Callable[[range], Floats]


@dataclass(frozen=True, eq=False)
class Blocks:
    """Blocks of consecutive units, drawn with replacement. Clusters are blocks of one."""

    units: Units
    stream: Stream
    block_length: int = 1
    kind: str = "circular"

    def opened(self, replicates: range) -> tuple[Ints, Ints]:
        """(b, units) drawn units, and which of them open a block."""
        count = self.units.count
        return draw_blocks(self.stream, replicates, count, count, self.block_length, self.kind)

    def drawn(self, replicates: range) -> Ints:
        return self.opened(replicates)[0]

    @property
    def sums_by_block(self) -> bool:
        """Whether adding up block sums beats a product with the counts."""
        return self.kind != "stationary" and self.block_length >= SHORTEST_SUMMED

    def summer(self, replicates: range) -> Callable[[Floats], Floats]:
        """A function from (n, k) values without gaps to their (b, k) sums over each resample."""
        from xband.numerics.resampling import block_totals

        units, size = self.units, self.block_length
        starts = np.ascontiguousarray(self.drawn(replicates)[:, ::size])
        return lambda values: block_totals(
            np.ascontiguousarray(values if units.are_rows else units.totals(values)), starts, size
        )

    @property
    def places(self) -> Ints:
        """For each column of ``drawn``, its block. Random blocks are cut at their mean length."""
        return np.arange(self.units.count) // self.block_length


@dataclass(frozen=True, eq=False)
class Nested:
    """Every block that ``outer`` draws gets a draw of ``inner`` of its own."""

    outer: Blocks
    inner: "Blocks | Nested"
    units: Units

    @classmethod
    def of(cls, outer: Blocks, inner: "Blocks | Nested") -> "Nested":
        count = inner.units.count
        return cls(
            outer, inner, Units(outer.units.codes * count + inner.units.codes, outer.units.count * count)
        )

    def drawn(self, replicates: range) -> Ints:
        outer, opens = self.outer.opened(replicates)
        b, length = outer.shape
        inner = self.inner.drawn(range(replicates.start * length, replicates.stop * length))
        opener = np.maximum.accumulate(np.where(opens.ravel(), np.arange(b * length), 0))
        return (outer.reshape(-1, 1) * self.inner.units.count + inner[opener]).reshape(b, -1)

    @property
    def places(self) -> Ints:
        return np.repeat(self.outer.places, self.inner.units.count)


@dataclass(frozen=True, eq=False)
class DirichletWeights:
    windows: Units
    stream: Stream

    def weights(self, replicates: range) -> Floats:
        """(b, n) row weights, whose mean over the windows is 1."""
        gaps = -np.log(self.stream.uniform(replicates, self.windows.count))
        return np.take(gaps / gaps.mean(axis=1, keepdims=True), self.windows.codes, axis=1)


@dataclass(frozen=True, eq=False)
class ResidualBlocks:
    blocks: Blocks
    multiplicative: bool

    def observer(self, observed: Floats, fitted: Floats) -> Observer:
        """From (f, n, k) observed and fitted values. Gaps stay gaps."""
        units = self.blocks.units
        gaps = np.isnan(observed - fitted)
        residuals = observed - fitted
        if self.multiplicative:
            positive = (gaps | ((observed > 0) & (fitted > 0))).all(axis=(0, 1))
            residuals = np.where(positive, np.log(observed / fitted), np.nan)
        residuals -= np.nansum(residuals, axis=1, keepdims=True) / (~gaps).sum(axis=1, keepdims=True)
        # A stamp with fewer readings than the one it replaces lends them again.
        reading = np.arange(units.sizes.max()) % np.maximum(units.sizes, 1)[:, None]
        table = np.take_along_axis(units.table(), reading, axis=1)
        by_slot = np.moveaxis(residuals, 1, 0)[table]
        by_slot[table < 0] = np.nan
        pool = np.moveaxis(nearest_filled(by_slot), 2, 0).reshape(len(fitted), table.size, -1)
        pool, combine = (np.exp(pool), np.multiply) if self.multiplicative else (pool, np.add)
        fitted = np.where(gaps, np.nan, fitted)

        def observe(replicates: range) -> Floats:
            drawn = self.blocks.drawn(replicates)[:, units.codes] * table.shape[1] + units.ranks
            noise = np.take(pool, drawn.T, axis=1)
            return combine(noise, fitted[:, :, None], out=noise).transpose(2, 0, 1, 3)

        return observe


@dataclass(frozen=True, eq=False)
class WildBlocks:
    windows: Units
    stream: Stream
    kind: str

    def observer(self, observed: Floats, fitted: Floats) -> Observer:
        residuals = observed - fitted

        def observe(replicates: range) -> Floats:
            factors = multipliers(self.kind, self.stream, replicates, self.windows.count)
            noise = np.multiply(factors.T[self.windows.codes, :, None], residuals[:, :, None], order="C")
            return np.add(noise, fitted[:, :, None], out=noise).transpose(2, 0, 1, 3)

        return observe


@dataclass(frozen=True)
class Simulated:
    """The model draws the new observations itself."""


Drawing: TypeAlias = Blocks | Nested
Bound: TypeAlias = Drawing | DirichletWeights | ResidualBlocks | WildBlocks | Simulated
