"""Replicates of the estimates' errors, in standard errors, under each kind of multiplier."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from xband.inference.multiplier.curves import Curves, sum_over_slabs
from xband.protocols import Floats
from xband.schemes import multipliers as drawn
from xband.schemes.streams import Stream

BATCH = 2048  # replicates drawn at a time
# The chance of the high multiplier, as a numerator and a count of binary digits. Mammen's is off by 3e-5.
_HIGH_CHANCE = {"rademacher": (1, 1), "mammen": (283, 10)}
# A resample that misses a curve's few large values has almost no variance, and would have any t at all.
LEAST_RESAMPLED_VARIANCE = 1 / 25
MOST_NARROW_COLUMNS = 12


@dataclass(frozen=True, eq=False)
class Sampler:
    kind: str
    studentize: bool
    replicates: int
    seed: int
    closed_form: bool = False  # draw normal multipliers' sums from their covariance; needs whole families
    effective_units: Floats | None = None  # (k,) how many units each curve's own mean rests on, if not all

    @property
    def stream(self) -> Stream:
        return Stream(self.seed, f"multipliers/{self.kind}")

    def enumerates(self, units: int) -> bool:
        return self.kind == "rademacher" and units < 63 and 2**units <= self.replicates

    def count(self, units: int) -> int:
        return 2**units if self.enumerates(units) else self.replicates

    def dof(self, units: int) -> float:
        """Of the t distribution that one member's studentised replicates follow."""
        if not self.studentize:
            return math.inf
        return units - 2 if self.kind == "normal" else units - 1

    def batches(self, curves: Curves, families: int) -> Iterator[Floats]:
        """(b, k) draws, which ``to_errors`` turns into standard errors."""
        total = self.count(curves.units)
        ranges = [range(start, min(start + BATCH, total)) for start in range(0, total, BATCH)]
        if self.kind != "normal":
            return (self._weighted(curves, replicates) for replicates in ranges)
        if self.closed_form:
            roots = _correlation_roots(curves, families)
            return (self._from_roots(roots, curves, replicates) for replicates in ranges)
        return (self._rotated(curves, replicates) for replicates in ranges)

    def to_errors(self, draws: Floats, units: int) -> Floats:
        """An increasing map that all members share, so that it can wait until after the maximum."""
        if not self.studentize:
            return draws * math.sqrt((units - 1) / units)
        if self.kind not in ("rademacher", "normal"):
            return draws
        cosines = draws / math.sqrt(units) if self.kind == "rademacher" else draws
        return cosines * np.sqrt(max(self.dof(units), 1) / np.maximum(1 - cosines**2, 1e-12))

    def _weighted(self, curves: Curves, replicates: range) -> Floats:
        # Signs leave the sum of squares as it is.
        powers = 2 if self.studentize and self.kind != "rademacher" else 1
        if self.kind in _HIGH_CHANCE and not self.enumerates(curves.units):
            sums = self._two_point_sums(curves, replicates, powers)
        else:
            sums = self._dense_sums(curves, replicates, powers)
        if powers == 1:
            return sums[0]
        n = curves.units if self.effective_units is None else self.effective_units
        total, variance = sums
        variance -= total**2 / n
        variance *= n / (n - 1)
        np.maximum(variance, LEAST_RESAMPLED_VARIANCE if self.kind == "multinomial" else 1e-12, out=variance)
        return np.divide(total, np.sqrt(variance, out=variance), out=total)

    def _two_point_sums(self, curves: Curves, replicates: range, powers: int) -> Floats:
        from xband.numerics.subset_sums import add_subset_sums, fill_bits, replicate_keys

        low, high = (-1.0, 1.0) if self.kind == "rademacher" else (drawn.MAMMEN_LOW, drawn.MAMMEN_HIGH)
        keys = replicate_keys(self.stream.key, replicates.start, len(replicates))
        # A centred curve sums to zero, so the low multiplier adds nothing to its sum.
        scales = [curves.scale * (high - low), curves.scale * math.sqrt(high**2 - low**2)][:powers]

        def total(pieces: list[slice]) -> Floats:
            sums = np.zeros((powers, len(keys), curves.cells))
            for rows in pieces:
                values = curves.read(rows)
                bits = np.empty((-(-len(values) // 64), len(keys)), np.uint64)
                fill_bits(keys, rows.start // 64, *_HIGH_CHANCE[self.kind], bits)
                for power, scale in enumerate(scales):
                    add_subset_sums(values, curves.mean, scale, power == 1, bits, sums[power])
            return sums

        sums = sum_over_slabs(total, curves.units, curves.cells)
        sums[1:] += low**2
        return sums

    def _multipliers(self, curves: Curves, replicates: range) -> Iterator[Floats]:
        if self.enumerates(curves.units):
            return iter([drawn.sign_patterns(replicates, curves.units)])
        if self.kind == "multinomial":
            sizes = [rows.stop - rows.start for rows in curves.runs()]
            return drawn.multinomial_counts(self.stream, replicates, sizes)
        return (
            drawn.multipliers(self.kind, self.stream, replicates, np.arange(rows.start, rows.stop))
            for rows in curves.runs()
        )

    def _dense_sums(self, curves: Curves, replicates: range, powers: int) -> Floats:
        sums = np.zeros((powers, len(replicates), curves.cells))
        for rows, weights in zip(curves.runs(), self._multipliers(curves, replicates), strict=True):
            values = curves.standardised(rows)
            sums[0] += weights @ values
            if powers == 2:
                sums[1] += (weights if self.kind == "multinomial" else weights**2) @ values**2
        return sums

    def _rotated(self, curves: Curves, replicates: range) -> Floats:
        """Sums under normal multipliers; if studentised, the cosines between them and the curves."""
        sums = np.zeros((len(replicates), curves.cells))
        total, squares = np.zeros((2, len(replicates)))
        for rows, weights in zip(curves.runs(), self._multipliers(curves, replicates), strict=True):
            sums += weights @ curves.standardised(rows)
            total += weights.sum(axis=1)
            squares += np.einsum("bn,bn->b", weights, weights)
        if self.studentize:
            sums /= np.sqrt(squares - total**2 / curves.units)[:, None]
        return sums

    def _from_roots(self, roots: list[tuple[Floats, Floats]], curves: Curves, replicates: range) -> Floats:
        """As ``_rotated``, in the few directions that a family's curves span."""
        sums = np.full((len(replicates), curves.cells), np.nan)
        normal = self.stream.normal(replicates, max(len(root) for _, root in roots))
        uniform = self.stream.child("length").uniform(replicates, 1)[:, 0]
        lengths = {}
        for size in {len(root) for _, root in roots} if self.studentize else ():
            others = scipy.special.chdtri(curves.units - 1 - size, uniform)
            lengths[size] = np.sqrt(others + (normal[:, :size] ** 2).sum(axis=1))[:, None]
        for members, root in roots:
            sums[:, members] = normal[:, : len(root)] @ root / lengths.get(len(root), 1.0)
        return sums


def _correlation_roots(curves: Curves, families: int) -> list[tuple[Floats, Floats]]:
    """Each family's usable members, and the symmetric root of their correlations, which may be singular."""
    roots = []
    for members in np.arange(curves.cells).reshape(families, -1):
        members = members[curves.usable[members]]
        correlations = _cross_products(curves.columns(members)) if len(members) else np.zeros((0, 0))
        variances, directions = np.linalg.eigh(correlations)
        spreads = np.sqrt(np.where(variances > 1e-10, variances, 0.0))
        roots.append((members, directions * spreads @ directions.T))
    return roots


def _cross_products(curves: Curves) -> Floats:
    from xband.numerics.cross_products import narrow_cross_products

    scale = curves.scale

    def total(pieces: list[slice]) -> Floats:
        products = np.zeros((curves.cells, curves.cells))
        for rows in pieces:
            if curves.cells <= MOST_NARROW_COLUMNS:
                products += narrow_cross_products(curves.read(rows), curves.mean, scale)
            else:
                values = curves.standardised(rows)
                products += values.T @ values
        return products

    return sum_over_slabs(total, curves.units, curves.cells)
