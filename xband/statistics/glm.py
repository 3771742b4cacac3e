"""Generalised linear models, fitted cell by cell. Some predictors may have a series of their own in each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xband import options
from xband.core import Argument, Estimator, Fit, Floats, Influence, Ints, Sliceable, Source
from xband.core.profile import ROOTS
from xband.families import NAMED
from xband.families.noise_fit import fit_noise
from xband.numerics.deferred import ALL, Deferred, deferred
from xband.numerics.threads import slices, spans
from xband.statistics import events
from xband.statistics.cell_designs import CellDesigns
from xband.statistics.glm_profile import AIMS, MANY_EVENTS, Cumulants, FittedRows, ProfilePaths, traced_values
from xband.statistics.least_squares import ROUNDING, solve_contrasts
from xband.terms.design import Derive, Design
from xband.validation import check_not_shares

# Each family's number in the kernels, which is also how many bounds its values have.
FAMILIES = {"gaussian": 0, "poisson": 1, "binomial": 2, "negative_binomial": 1}
# A contrast that still moves this much, on the scale of the link, in Newton's last step has no finite fit.
DIVERGING = 0.02
# The coefficients and the overdispersion are orthogonal, so fitting them in turn takes few rounds.
MOST_ROUNDS = 30
BATCH_VALUES = 2**15  # enough to hide Python's overhead, and few enough to stay in cache


def bind_exposure(source: Source, exposure: Argument | None, name: str = "exposure") -> Floats | None:
    """Each row's exposure or weight, or None once it has been added as the last channel."""
    if exposure is None or isinstance(exposure, int | float | np.number):
        values = np.broadcast_to(1.0 if exposure is None else float(exposure), source.rows)
    elif source.varies_by_cell(exposure, name):
        source.channel(exposure, name)
        return None
    else:
        values = source.column(exposure, name).values
    if values.dtype.kind not in "biuf" or ((values < 0) | np.isinf(values)).any() or not (values > 0).any():
        raise ValueError(f"{name} must hold finite, non-negative numbers, not all zero. {_ADVICE[name]}")
    return values.astype(np.float64, copy=False)


_ADVICE = {"exposure": "Do not take its log.", "weights": "Give a row 0 to leave it out."}


class GlmCells(NamedTuple):
    designs: CellDesigns
    y: Floats  # (k, n)
    size: Floats  # exposure; zero in the rows that are left out
    weights: Floats  # (1 or k, n)
    at: slice  # among the block's cells
    whole: Floats | None  # the exposure with that of the seasons without events, if there are any


class _Solution(NamedTuple):
    coefficients: Floats  # (m, p)
    estimates: Floats  # (m, e): NaN where the rows cannot tell one, and infinite where they separate
    phi: Floats  # (m, 1) of a negative binomial, or zero


class _Linearized(NamedTuple):
    estimate: Floats  # (k, e)
    residuals: Floats  # (k, n)
    weights: Sliceable  # (e, n, k)
    terms: Ints
    values: Floats  # (k, len(ROOTS), e) of the profile
    model_share: Floats  # (k, e)
    sandwich: Floats


class GlmFit(Fit["GeneralisedLinear"]):
    batch_values = BATCH_VALUES

    def solve(self) -> Floats:
        found = [self._fit(cells, cells.weights) for cells in self._cells()]
        self.coefficients, estimates, self.phi = map(np.concatenate, zip(*found, strict=True))
        return np.ascontiguousarray(estimates.T)

    def details(self) -> Floats:
        return self.phi.T[: len(self.estimator.details)]

    def _sizes_and_weights(self, channels: Floats) -> tuple[Floats, Floats]:
        """Of (c, k, n) channels: (1 or k, n) each."""
        exposure, weights = self.estimator.exposure, self.estimator.weights
        return (
            channels[-1] if exposure is None else exposure[None],
            channels[1 + self.estimator.fields]
            if weights is None
            else np.broadcast_to(weights, channels[0, :1].shape),
        )

    def _cells(self, *, singly: bool = False) -> Iterator[GlmCells]:
        values, design = self.values, self.estimator.design
        usable = True if design.usable is None else design.usable
        for span in spans(values.shape[2], 1 if singly else self.batch_values // values.shape[1]):
            at = slice(span.start, span.stop)
            channels = np.ascontiguousarray(values[..., at].transpose(0, 2, 1))
            size, weights = self._sizes_and_weights(channels)
            fields = channels[1 : 1 + self.estimator.fields]
            if self.estimator.derive is not None:
                fields = self.estimator.derive(list(fields.mT)).mT
            used = (
                usable & ~np.isnan(channels[0]) & ~np.isnan(fields).any(axis=0) & (size > 0) & (weights > 0)
            )
            inside = [(channels[0] > 0).T, (channels[0] < size).T][: FAMILIES[self.estimator.family]]
            seasons = design.season.in_cells(used.T, inside, channels[0].T)
            designs = CellDesigns.of(
                design, self.estimator.contrasts, fields, seasons, self.estimator.nuisance
            )
            exposure, used = np.where(used, size, np.nan) if seasons.ends.any() else None, seasons.used.T
            y = channels[0] if used.all() else np.where(used, channels[0], 0.0)
            yield GlmCells(
                designs,
                np.require(y, requirements=["C", "W"]),
                np.ascontiguousarray(np.where(used, size, 0.0)),
                np.ascontiguousarray(np.fmax(weights, 0.0)),
                at,
                exposure,
            )

    def _check(self) -> None:
        y, (size, weights) = self.values[0], (a.T for a in self._sizes_and_weights(self.values.mT))
        for name, factor in {"exposure": size, "weights": weights}.items():
            if (factor < 0).any():
                raise ValueError(f"{name} must not be negative. {_ADVICE[name]}")
        if self.estimator.family == "gaussian":
            return
        if (y < -1e-6 * np.fmax.reduce(y, axis=0)).any():
            raise ValueError(
                f"family={self.estimator.family!r} needs counts, but the data go down to {np.nanmin(y):g}. "
                "Mask the negative values with data.where(data >= 0), or use family='gaussian'."
            )
        if (size > 1).any():
            given = f"family={self.estimator.family!r} with an exposure"
            check_not_shares(
                np.where(size > 1, y, np.nan) if (size <= 1).any() else y, given, "Multiply them by it."
            )
        if self.estimator.family == "binomial" and (y > size).any():
            raise ValueError(
                "family='binomial' needs values from 0 to 1, or successes with exposure= the number of "
                "trials, but some values are larger."
            )

    def _fit(self, cells: GlmCells, weights: Floats, start: Floats | None = None) -> _Solution:
        """There are m cells under their own weights, or one cell under m rows of weights."""
        found = self._newton(cells, weights, np.zeros((1, 1)), start)
        if self.estimator.family != "negative_binomial":
            return found._replace(phi=np.zeros((len(found.estimates), 1)))
        going = np.ones((len(found.estimates), 1), bool)
        for _ in range(MOST_ROUNDS):
            means = cells.size * self._rate(cells, found.coefficients)
            rows = np.broadcast_arrays(cells.y, means, weights * (cells.size > 0))
            (phi,) = fit_noise(NAMED["negative_binomial"], rows[0], rows[1], rows[2], [None])
            going &= np.abs(phi - found.phi) > 1e-8 * phi
            if not going.any():
                break
            # A fit that ran off to infinity is no place to start from.
            bounded = np.isfinite(found.estimates).all(axis=1, keepdims=True)
            start = np.where(bounded, found.coefficients, self._constant(cells))
            new = self._newton(cells, weights, np.nan_to_num(phi), start)
            found = _Solution(*(np.where(going, *pair) for pair in zip(new, found, strict=True)))
        return found._replace(phi=np.where(np.isnan(found.coefficients[:, :1]), np.nan, found.phi))

    def _constant(self, cells: GlmCells) -> Floats:
        """The (k, p) coefficients of one rate for all rows."""
        start = np.zeros((len(cells.y), cells.designs.shared.terms))
        start[:, 0] = NAMED[self.estimator.family].link.forward(cells.y.sum(axis=1) / cells.size.sum(axis=1))
        return start

    def _newton(self, cells: GlmCells, weights: Floats, phi: Floats, start: Floats | None) -> _Solution:
        from xband.numerics.glm import fit_cells

        designs, y, size, *_ = cells
        design, contrasts = designs.shared, designs.contrasts
        fits, steps, pivots = fit_cells(
            FAMILIES[self.estimator.family],
            design.column_runs,
            designs.fields,
            (y, size, weights, phi),
            self._constant(cells) if start is None else start,
            designs.free,
        )
        estimates, moves = (np.vecdot(contrasts, change[:, None]) for change in (fits, steps))
        if self.estimator.family != "gaussian":
            diverges = np.abs(moves) > DIVERGING * np.abs(contrasts).max(axis=2)
            estimates[diverges] = np.copysign(np.inf, moves[diverges])
        if (short := (pivots == 0).any(axis=1)).any():
            unknown = np.isnan(solve_contrasts(contrasts, designs.grams(weights * (size > 0)))[1]).any(axis=2)
            estimates[short[:, None] & unknown] = np.nan
        return _Solution(fits, estimates, phi)

    def reweighted(self, weights: Floats) -> Floats:
        self._check()
        weights = np.ascontiguousarray(weights, np.float64)
        draws = []
        for cell in self._cells(singly=True):
            fit, estimate = self.coefficients[cell.at], self.estimate[:, cell.at]
            found = self._fit(cell, weights * cell.weights, fit if np.isfinite(estimate).all() else None)
            draws.append(np.where(np.isinf(found.estimates), np.nan, found.estimates))
        return np.stack(draws, axis=-1)

    def fitted(self) -> Floats:
        self._check()
        return _cells_last(list(map(self._means, self._cells())))[None]

    def curve_terms(self) -> tuple[Floats, Floats]:
        designs = (cells.designs for cells in self._cells())
        maps, offsets = zip(
            *(d.shared.curve_terms(d.contrasts, d.seasons, d.raw) for d in designs), strict=True
        )
        return np.concatenate(maps, axis=-1), np.hstack(offsets)

    def _means(self, cells: GlmCells) -> Floats:
        means = np.where(cells.size > 0, cells.size * self._rate(cells, self.coefficients[cells.at]), np.nan)
        if cells.whole is None:
            return means
        ends = cells.designs.seasons.ends.T[:, self.estimator.design.codes]
        return np.where(ends != 0, cells.whole * (ends > 0), means)

    def _rate(self, cells: GlmCells, fits: Floats) -> Floats:
        """The (m, n) means for an exposure of 1, of m cells or of m fits to one."""
        linear = cells.designs.times(fits.reshape(len(cells.y), -1, fits.shape[1])).reshape(len(fits), -1)
        return NAMED[self.estimator.family].link.inverse(np.where(cells.size > 0, linear, 0.0))

    def influence(self) -> Influence:
        self._check()
        estimates, residuals, parts, terms, values, shares, errors = zip(
            *map(self._linearized, self._cells()), strict=True
        )
        shape = (len(self.estimator.contrasts), *self.values.shape[1:])
        linear = Influence(
            _cells_last(estimates),
            _cells_last(residuals)[None],
            deferred(shape, lambda some, rows: np.concatenate([part[some, rows] for part in parts], axis=2)),
            np.concatenate(terms),
            self.estimator.slow_terms,
            dispersions=lambda: _cells_last(
                [_dispersion(rows.residual, rows.variance) for rows in map(self._rows, self._cells())]
            ),
        )
        if self.estimator.family != "gaussian":
            found, share, error = map(_cells_last, (values, shares, errors))
            return events.with_profile(linear, found, share, ~np.isnan(linear.estimate), error)
        weights = self.estimator.weights
        return (
            linear
            if weights is None or np.ptp(weights)
            else events.with_linear_profile(linear, self.values[0])
        )

    def _rows(self, cells: GlmCells) -> FittedRows:
        rate, family = self._rate(cells, np.nan_to_num(self.coefficients[cells.at])), self.estimator.family
        mean, at_bound = cells.size * rate, cells.y <= 0
        residual, weights = cells.y - mean, cells.weights
        residual[np.vecdot(residual, residual) <= (8 * ROUNDING) ** 2 * np.vecdot(cells.y, cells.y)] = 0.0
        if family == "gaussian":
            variance, slope = cells.size, np.zeros((1, 1))
        elif family == "binomial":
            variance, slope = NAMED[family].variance(rate, cells.size), 1 - 2 * rate
            at_bound |= cells.y >= cells.size
        elif family == "poisson":
            variance, slope = mean, np.ones((1, 1))
        else:
            damping = 1 / (1 + np.nan_to_num(self.phi[cells.at]) * mean)
            variance, slope, weights = mean, 2 * damping - 1, weights * damping
        return FittedRows(np.multiply(residual, weights, out=residual), variance * weights, slope, at_bound)

    def _linearized(self, cells: GlmCells) -> _Linearized:
        designs, rows, used = cells.designs, self._rows(cells), cells.size > 0
        terms = np.broadcast_to(designs.free.sum(axis=1), len(used))
        inverse, solved = solve_contrasts(designs.contrasts, designs.grams(rows.variance))
        estimate = self.estimate[:, cells.at].T
        estimate = np.where(np.isinf(estimate), estimate, estimate + 0 * solved.sum(axis=2))
        solved, separated = np.nan_to_num(solved), np.isinf(estimate)
        spread = np.sqrt(rows.variance * _dispersion(rows.residual, rows.variance))
        residuals = np.divide(rows.residual, spread, out=np.zeros(spread.shape), where=spread > 0)
        shape, even = (estimate.shape[1], *used.T.shape), np.zeros(estimate.shape)

        def weights(some: slice, at: slice) -> Floats:
            part = designs.times(solved[:, some], at)
            part *= spread[:, None, at]
            cell, estimand = np.nonzero(separated[:, some])
            part[cell, estimand] = used[cell, at] * even[:, some][cell, estimand, None]
            return part.transpose(1, 2, 0)

        values, share, error = np.empty((len(used), 0)), even, even
        if self.estimator.family != "gaussian":
            values, share, error = self._profile(cells, rows, residuals, estimate, solved, inverse)
        if separated.any():
            # Such an estimate has no influence curve. Its dependence is taken to be that of the cell's total.
            exact = np.flatnonzero(
                separated.any(axis=1)
                & (np.abs(residuals).max(axis=1) < 1e-2 * np.sqrt(_quantum(cells, rows.dispersion(terms))))
            )
            residuals[exact] = 0.0
            residuals[exact, events.middle_rows(used[exact].T)] = 1.0
            middle = values.shape[1] // 2
            spacing = np.fmin(*(np.abs(values[:, middle + 2 * s] - values[:, middle + s]) for s in (-1, 1)))
            error, share = (
                np.where(separated, spacing, error),
                np.where(separated, events.model_share(np.ones(1)), share),
            )
            even = spacing / np.linalg.norm(residuals, axis=1, keepdims=True)
        residuals[~used] = np.nan
        if values.size:
            estimate = np.where(np.isfinite(values[:, [0, -1]]).any(axis=1), estimate, np.nan)
        even = np.nan_to_num(even, posinf=0.0)
        return _Linearized(estimate, residuals, Deferred(shape, weights), terms, values, share, error)

    def _profile(
        self,
        cells: GlmCells,
        rows: FittedRows,
        standardised: Floats,
        estimate: Floats,
        solved: Floats,
        inverse: Floats,
    ) -> tuple[Floats, Floats, Floats]:
        """The last three fields of ``_Linearized``."""
        designs, terms = cells.designs, cells.designs.free.sum(axis=1)
        quantum = _quantum(cells, rows.dispersion(terms))

        def absorbed(scores: Floats) -> Floats:
            moments = designs.moments(scores)
            return np.vecdot(moments @ inverse, moments)

        some = slices(estimate.shape[1], 16 * BATCH_VALUES // cells.y.size)
        growing = rows.variance * _dispersion(rows.residual, rows.variance)
        growing *= (rows.variance.sum(axis=1) / growing.sum(axis=1))[:, None]
        parts = [Cumulants.of(designs.times(solved[:, own]), rows, absorbed, growing) for own in some]
        sums = Cumulants(*np.concatenate(parts, axis=2))
        count, squares = np.count_nonzero(cells.size, axis=1), np.square(standardised)
        kurtosis = np.maximum(count * np.vecdot(squares, squares) / squares.sum(axis=1) ** 2 - 3, 0.0)
        variance, share = sums.variance(rows, quantum, terms, kurtosis)
        offsets = sums.series(variance)
        if self.estimator.nuisance > 1:
            # After a curve's level its terms are symmetric: their long tails would add up in every path.
            later = slice(1 - self.estimator.nuisance, None)
            offsets[..., later] = ROOTS[:, None, None] * np.sqrt(variance[:, later])
        values, separated = estimate + offsets, np.isinf(estimate)
        dispersion = np.where(
            separated, np.fmax(rows.dispersion(terms), quantum)[:, None], variance / sums.second
        )
        few = (MANY_EVENTS * dispersion * sums.fourth_power > sums.second**2) & ~np.isnan(estimate)
        few[:, (estimate.shape[1] - self.estimator.nuisance) * self.estimator.traces_profile :] = False
        members = np.argwhere(few | separated)
        for own in slices(len(members), options.current().block_bytes // (128 * solved.shape[2] ** 2)):
            at = tuple(members[own].T)
            stride = solved[at] * (AIMS[0] * np.sqrt(variance[at]) / sums.second[at])[:, None]
            found = self._trace(cells, rows, at, estimate[at], stride, dispersion[at])
            values[:, at[0], at[1]] = traced_values(estimate[at], variance[at], *found)
        # A fit passes through a lone event, and leaves a sandwich of about nothing. An error model raises
        # that to what two typical rows would give, which must not be read as dependence.
        least = 2 * share * variance * sums.concentration / sums.second**2
        error = np.sqrt(np.maximum(sums.sandwich * (count / np.maximum(count - terms, 1))[:, None], least))
        return values.swapaxes(0, 1), share, error

    def _trace(
        self,
        cells: GlmCells,
        rows: FittedRows,
        at: tuple[Ints, ...],
        estimate: Floats,
        stride: Floats,
        dispersion: Floats,
    ) -> tuple[Floats, Floats]:
        """(aims, m, 2) roots and values, for the m cells and contrasts ``at``, from a first (m, p) stride."""
        values = np.tile(estimate[:, None], (len(AIMS), 1, 2))
        roots = AIMS[:, None, None] + np.zeros(values.shape)
        own, side = np.nonzero(estimate[:, None] * [-1, 1] != np.inf)
        cell, sign, is_infinite = at[0][own], 2.0 * side[:, None] - 1, np.isinf(estimate[own, None])
        fit = self.coefficients[cells.at][cell]
        anchor = np.where(is_infinite, self._constant(cells)[cell], fit)
        paths = ProfilePaths(
            sign * cells.designs.contrasts[at][own],
            anchor,
            np.where(is_infinite, anchor, anchor + sign * stride[own]),
            self._likelihoods(cells, cell, fit, ALL)[0],
            dispersion[own],
            is_infinite[:, 0],
            np.where(self.estimator.family == "binomial", rows.variance.sum(axis=1)[cell], np.inf),
        )
        roots[:, own, side], reached = paths.trace(partial(self._likelihoods, cells, cell))
        values[:, own, side] = sign[:, 0] * reached
        return roots, values

    def _likelihoods(
        self, cells: GlmCells, numbers: Ints, fits: Floats, some: Ints | slice
    ) -> tuple[Floats, Floats, Floats]:
        """The log-likelihood, score and information of ``fits`` to the cells ``numbers[some]``."""
        from xband.numerics.glm import likelihood_sums

        designs, data = cells.designs, (cells.y, cells.size, cells.weights, np.nan_to_num(self.phi[cells.at]))
        family, parts = FAMILIES[self.estimator.family], designs.shared.column_runs
        sums = likelihood_sums(family, parts, designs.fields, data, designs.free, fits, numbers[some].copy())
        return sums[:, -1, 0], sums[:, -2], sums[:, :-2] + np.tril(sums[:, :-2], -1).mT


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneralisedLinear(Estimator):
    """Estimates ``contrasts @ coefficients`` by quasi-likelihood, so the dispersion is free.

    The first column of the design is the constant. Channels after the data fill the last ``fields`` of its
    own columns. Then come the weights and the exposure, if they differ by cell.
    """

    fit_class: type[Fit[Any]] = GlmFit
    family: str
    design: Design
    contrasts: Floats  # (e, p)
    exposure: Floats | None  # (n,); otherwise the last channel
    weights: Floats | None = field(default_factory=lambda: np.ones(1))  # (1 or n,); otherwise a channel
    fields: int = 0
    derive: Derive | None = None  # makes the columns from those channels, if they are not the columns
    slow_terms: int = 1


def _quantum(cells: GlmCells, dispersion: Floats) -> Floats:
    """(k,) sizes of one event: 1 for counts, and 0 for amounts unless some rows have none.

    Then it is the least amount. If most rows have none, it is their dispersion about a constant, since a fit
    takes up some of a few events; but not more than half, unless the effect is real.
    """
    amounts = cells.y * cells.weights
    whole = (np.abs(amounts - np.rint(amounts)) <= 1e-6 * amounts).all(axis=1)
    if whole.all():
        return np.ones(len(whole))
    rows, total = np.count_nonzero(cells.size, axis=1), amounts.sum(axis=1)
    empty = rows - np.count_nonzero(amounts, axis=1)
    least = amounts.min(axis=1, where=amounts > 0, initial=np.inf)
    null = np.minimum(np.vecdot(amounts, amounts) / total - total / rows, 2 * dispersion)
    return np.select([whole, 2 * empty >= rows, empty > 0], [1.0, np.fmax(least, null), least], 0.0)


def _cells_last(parts: Sequence[Floats]) -> Floats:
    return np.ascontiguousarray(np.moveaxis(np.concatenate(parts) if len(parts) > 1 else parts[0], 0, -1))


def _dispersion(raw: Floats, variance: Floats) -> Floats:
    """How Pearson's residuals grow with the variance function, as they do for negative binomial counts."""
    used = variance > 0
    count = used.sum(axis=1)
    mean = variance.sum(axis=1) / count
    squares = np.divide(raw, variance, out=np.zeros(raw.shape), where=used)
    squares *= raw
    level = np.subtract(variance, mean[:, None], out=np.zeros(raw.shape), where=used)
    share = np.vecdot(squares, level) / np.vecdot(level, level) * mean * count / squares.sum(axis=1)
    share = np.minimum(np.fmax(share, 0.0), 0.95) * (count >= 3)
    dispersion = np.multiply(np.nan_to_num(share / mean)[:, None], variance, out=level)
    return np.add(dispersion, (1 - share)[:, None], out=dispersion)
