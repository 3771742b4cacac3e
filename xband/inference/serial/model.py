"""The distribution of an estimate's error, from a model of the noise in its residuals."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xband import options
from xband.inference.screening import linearize, screen
from xband.inference.serial import posterior
from xband.inference.serial.periodogram import SHARED_COSINES, Periodogram, periodograms
from xband.inference.serial.sampling import learning_cells
from xband.inference.serial.seasons import parts_of_year, without_cycle
from xband.inference.serial.shapes import base_prior
from xband.inference.serial.stamps import one_row_per_stamp
from xband.numerics.threads import spans, thread_map
from xband.protocols import Axis, Block, Floats, Ints, Linearization, Status
from xband.schemes.streams import Stream

WINDOWS = 256  # errors are correlated through the sums of their innovations in this many stretches of time
SMALLEST_PIECE_BYTES = 6 * 2**20  # less is not worth a thread
SAMPLE_VALUES = 2**22  # the most values of a family that are searched for cells to learn from
# Doubt about the spectrum's shape is largely one doubt for a whole family; this share is each cell's own.
SEPARATE_DOUBT = 0.45
SKEW_ALLOWANCE = 1.4  # samples show less skewness than their source has


class Prior(NamedTuple):
    """What the cells of each family have in common, for each of the r kinds of residual."""

    shapes: Floats  # (r, families, shapes)
    skewness: Floats  # (r, families)


@dataclass(frozen=True, eq=False)
class NoiseFit:
    """Each error, over ``std_error``, follows a t distribution. Arrays are (e, k) unless noted."""

    estimate: Floats  # on the scale of the link
    std_error: Floats
    dof: Floats
    shape_doubt: Floats  # the part of 1 / dof that is doubt about the shape of the spectrum
    skew: Floats  # of the error
    status: Ints
    curves: Floats  # (e, k, windows) unit vectors, whose inner products are the errors' correlations
    bend: Floats | None
    details: Floats | None

    def errors(self, stream: Stream, replicates: range) -> Floats:
        """(b, e, k) draws of the truth less the estimate."""
        from xband.numerics.tails import normals_to_errors

        e, k, windows = self.curves.shape
        draws = stream.child("errors").normal(replicates, windows) @ self.curves.reshape(-1, windows).T
        draws = draws.reshape(-1, e, k)
        # A cell's estimands share one doubt about the noise. Part of it is the whole family's, and the rest
        # is as alike between cells as their errors are.
        first = ((self.status == Status.OK).argmax(axis=0), np.arange(k))
        common = (1 - SEPARATE_DOUBT) * np.minimum(self.shape_doubt * self.dof, 1)[first][:, None]
        loadings = np.hstack([np.sqrt(1 - common) * self.curves[first], np.sqrt(common)])
        doubt = stream.child("scales").normal(replicates, windows + 1) @ loadings.T
        normals_to_errors(draws, doubt, 1 / self.dof, self.skew, self.std_error)
        return draws


class _Residuals(NamedTuple):
    """One kind of residual in the cells where it is usable."""

    kind: int
    estimands: slice
    cells: Ints
    periodograms: list[Periodogram]
    description: tuple[Floats, ...]
    imbalance: Floats | float  # the error that an unevenly sampled seasonal cycle causes


class _Evidence(NamedTuple):
    """What some of the cells that are learnt from say about one kind of residual."""

    kind: int
    places: Ints
    likelihood: Floats
    slowest: Floats
    skewness: Floats


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """Serially dependent noise behind a linearizable estimator, on rows at ``slots``."""

    estimator: Any
    slots: Ints
    seasons: Ints | None = None  # each row's part of the year, if the residuals may hold a seasonal cycle

    @classmethod
    def along(cls, axis: Axis, estimator: Any) -> "NoiseModel":
        """The model for rows on ``axis``. A statistic that handles the seasons itself is left to it."""
        return cls(estimator, axis.slots, None if "season" in estimator.provenance else parts_of_year(axis))

    @property
    def base(self) -> Floats:
        return base_prior(int(self.slots[-1]) + 1)

    @property
    def windows(self) -> int:
        return min(WINDOWS, int(self.slots[-1]) + 1)

    @property
    def sample_cells(self) -> int:
        return max(4, SAMPLE_VALUES // len(self.slots))

    @property
    def cell_bytes(self) -> int:
        estimands = len(self.estimator.estimands)
        return 8 * (len(self.slots) * (4 + 4 * estimands) + 3 * len(self.base) + 2 * estimands * self.windows)

    def learn(self, sample: Block) -> Prior | None:
        if sample.cells == sample.families:
            return None
        values = sample.read()
        chosen = learning_cells(values, sample.families)
        taken, settings = np.flatnonzero(chosen >= 0), options.current()
        share = max(-(-len(taken) // settings.threads), SMALLEST_PIECE_BYTES // self.cell_bytes)
        size = min(share, settings.block_bytes // self.cell_bytes)
        pieces = [taken[span.start : span.stop] for span in spans(len(taken), size)]

        def examine(places: Ints) -> list[_Evidence]:
            return list(self._evidence(np.take(values, chosen.flat[places], axis=-1), places))

        found = list(itertools.chain.from_iterable(thread_map(examine, pieces, self.cell_bytes)))
        kinds = len(self.estimator.estimands) if any(part.kind for part in found) else 1
        prior = Prior(np.tile(self.base, (kinds, sample.families, 1)), np.zeros((kinds, sample.families)))
        for kind in {part.kind for part in found}:
            likelihood, slowest = (np.zeros((*chosen.shape, w)) for w in (len(self.base), SHARED_COSINES))
            skewness = np.zeros(chosen.shape)
            for part in (part for part in found if part.kind == kind):
                at = np.unravel_index(part.places, chosen.shape)
                likelihood[at], slowest[at], skewness[at] = part.likelihood, part.slowest, part.skewness
            independent = posterior.independent_cells(slowest)
            prior.shapes[kind] = posterior.family_prior(likelihood, independent, self.base)
            prior.skewness[kind] = skewness.sum(axis=1) / np.maximum(likelihood.any(axis=-1).sum(axis=1), 1)
        return prior

    def _evidence(self, values: Floats, places: Ints) -> Iterator[_Evidence]:
        for found in self._residuals(*linearize(self.estimator, screen(values))):
            for periodogram in found.periodograms:
                likelihood = np.nan_to_num(posterior.likelihoods(periodogram)[0])
                skewness = found.description[3][1, periodogram.cells]
                at = places[found.cells[periodogram.cells]]
                yield _Evidence(found.kind, at, likelihood, periodogram.slowest, skewness)

    def fit(self, block: Block, prior: Prior | None = None) -> NoiseFit:
        """``prior`` is for the block's own families, or for one family that holds all its cells."""
        screened = screen(block.read())
        shape = (len(self.estimator.estimands), block.cells)
        std_error, spread, extra, doubt, skew = np.full((5, *shape), np.nan)
        curves, status = np.zeros((*shape, self.windows)), np.tile(screened.status, (shape[0], 1))
        if not screened.kept.any():
            nothing = np.full((len(self.estimator.details), block.cells), np.nan)
            return NoiseFit(std_error, std_error, spread, doubt, skew, status, curves, None, nothing)
        linear, status[:, screened.kept] = linearize(self.estimator, screened)
        kept = np.flatnonzero(screened.kept)
        shapes = prior.shapes if prior else self.base[None, None]
        families = shapes.shape[1]
        for found in self._residuals(linear, status[:, kept]):
            rows, cells, kind = found.estimands, kept[found.cells], found.kind % len(shapes)
            family = cells * families // block.cells
            for periodogram in found.periodograms:
                plausible = shapes[kind, family[periodogram.cells] if families > 1 else 0]
                at = cells[periodogram.cells]
                std_error[rows, at], doubt[rows, at] = posterior.error_scale(periodogram, plausible)
                spread[rows, at] = doubt[rows, at] + 1 / periodogram.dof.sum(axis=1)
            ratio, ratio_spread, lopsided, (own, with_feedback), curves[rows, cells] = found.description
            std_error[rows, cells] = np.hypot(std_error[rows, cells] * np.sqrt(ratio), found.imbalance)
            extra[rows, cells] = ratio_spread
            # A sample that missed the long tail looks less skewed than it is, and is the one that errs most.
            common = SKEW_ALLOWANCE * (prior.skewness[kind, family] if prior else with_feedback)
            skew[rows, cells] = lopsided * np.where(np.abs(own) > np.abs(common), own, common)
        stated = (
            0.0
            if linear.dof is None
            else screened.scatter(np.broadcast_to(1 / linear.dof, linear.estimate.shape))
        )
        status[(status == Status.OK) & ~(std_error > 0)] = Status.NO_VARIATION
        blank = status != Status.OK
        std_error[blank], curves[blank] = np.nan, 0.0
        bend, details = (a if a is None else screened.scatter(a) for a in (linear.bend, linear.details))
        # Separate doubts add up to a lighter tail than one doubt of their total size.
        dof = 1 / np.minimum(spread + extra + stated, np.maximum(spread + stated, 1 / 3))
        if bend is not None:
            skew = np.zeros(shape)  # the statistic has allowed for it
        return NoiseFit(
            screened.scatter(linear.estimate), std_error, dof, doubt, skew, status, curves, bend, details
        )

    def _residuals(self, linear: Linearization, status: Ints) -> Iterator[_Residuals]:
        from xband.numerics.innovations import close_up, describe

        imbalance = None
        if self.seasons is not None and linear.terms == 1:
            linear, imbalance = without_cycle(linear, self.seasons)
        linear, slots = one_row_per_stamp(linear, self.slots)
        window = (slots * self.windows // (slots[-1] + 1)).astype(np.float64)[:, None]
        for kind, residuals in enumerate(linear.residuals):
            estimands = slice(None) if len(linear.residuals) == 1 else slice(kind, kind + 1)
            cells = np.flatnonzero((status[estimands] == Status.OK).any(axis=0))
            if not len(cells):
                continue
            residuals = np.ascontiguousarray(residuals)
            closed, counts = close_up(residuals, residuals, cells)
            complete = (counts == len(slots)).all()
            distinct = cells[:1] if linear.weights.shape[2] == 1 and np.ptp(counts) == 0 else cells
            own_weights = np.ascontiguousarray(linear.weights[estimands], np.float64)
            weights = np.empty((len(own_weights), len(distinct), len(slots)))
            for closed_weights, own in zip(weights, own_weights, strict=True):
                closed_weights[...] = close_up(own, residuals, distinct)[0]
            windows = close_up(window, residuals, cells[:1] if complete else cells)[0]
            description = describe(closed, weights, counts, windows, self.windows)
            del windows
            found = list(periodograms(closed, weights, counts, linear.terms, linear.slow_terms))
            bias = 0.0 if imbalance is None else imbalance[estimands, cells]
            yield _Residuals(kind, estimands, cells, found, description, bias)
