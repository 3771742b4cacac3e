"""Generalised linear models, fitted cell by cell."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy

from xband.protocols import Argument, Estimator, Floats, Linearization, Source
from xband.statistics.design import Design
from xband.statistics.least_squares import ROUNDING, solve_contrasts
from xband.statistics.limits import check_weights_fit

FAMILIES = ("gaussian", "poisson", "binomial")
# A contrast that still moves this much, on the scale of the link, in Newton's last step has no finite fit.
DIVERGING = 0.02
# With about this few rows, doubt about the dispersion puts the limits beyond the reach of a cubic expansion.
FEW_ROWS = 25


def expected(family: str, linear: Floats, exposure: Floats | float = 1.0) -> Floats:
    """The mean, given the linear predictor."""
    if family == "gaussian":
        return linear
    return exposure * (np.exp(linear) if family == "poisson" else scipy.special.expit(linear))


def bind_exposure(source: Source, exposure: Argument | None) -> Floats | None:
    """Each row's exposure, or None once it has been added as the last channel."""
    if exposure is None or isinstance(exposure, int | float | np.number):
        values = np.broadcast_to(1.0 if exposure is None else float(exposure), source.rows)
    elif source.varies_by_cell(exposure, "exposure"):
        source.channel(exposure, "exposure")
        return None
    else:
        values = source.column(exposure, "exposure").values
    if values.dtype.kind not in "biuf" or ((values < 0) | np.isinf(values)).any() or not (values > 0).any():
        raise ValueError(
            "exposure must hold finite, non-negative numbers, not all zero. Do not take its log."
        )
    return values.astype(np.float64, copy=False)


class _Cell(NamedTuple):
    design: Design
    contrasts: Floats  # (e, p)
    y: Floats
    size: Floats  # exposure; zero in the rows that are left out

    def linear(self, coefficients: Floats) -> Floats:
        """(..., n) from (..., p)."""
        own, q = self.design.own, self.design.own.shape[1]
        total = (coefficients[..., q:] @ self.design.table.T).take(self.design.codes, axis=-1)
        total += coefficients[..., :q] @ own.T
        return total


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneralisedLinear(Estimator):
    """Estimates ``contrasts @ coefficients`` by quasi-likelihood, so the dispersion is free.

    The first column of the design is the constant. Channels after the data fill the last ``fields`` of its
    own columns.
    """

    family: str
    design: Design
    contrasts: Floats  # (e, p)
    exposure: Floats | None  # (n,); otherwise the last channel
    fields: int = 0
    slow_terms: int = 1

    def _cells(self, values: Floats) -> Iterator[_Cell]:
        shared, first_field = self.design, self.design.own.shape[1] - self.fields
        usable = True if shared.usable is None else shared.usable
        for channels in values.transpose(2, 0, 1):
            size = channels[-1] if self.exposure is None else self.exposure
            used = usable & ~np.isnan(channels).any(axis=0) & (size > 0)
            design, contrasts = shared, self.contrasts
            if self.fields:
                design, contrasts = replace(shared, own=shared.own.copy()), contrasts.copy()
                for j, field in enumerate(channels[1 : 1 + self.fields], first_field):
                    centre, spread = (field[used].mean(), field[used].std()) if used.any() else (0.0, 0.0)
                    spread = spread if spread > ROUNDING * abs(centre) else np.inf
                    design.own[:, j] = np.where(used, (field - centre) / spread, 0.0)
                    contrasts[:, j] -= centre * contrasts[:, 0]
                    contrasts[:, j] /= spread if spread < np.inf else 1.0
            yield _Cell(design, contrasts, np.where(used, channels[0], 0.0), np.where(used, size, 0.0))

    def _check(self, values: Floats) -> None:
        y, size = values[0], values[-1] if self.exposure is None else self.exposure[:, None]
        if self.family == "gaussian":
            return
        if (size < 0).any():
            raise ValueError("exposure must not be negative. Do not take its log.")
        if (y < -1e-6 * np.fmax.reduce(y, axis=0)).any():
            raise ValueError(
                f"family={self.family!r} needs counts, but the data go down to {np.nanmin(y):g}. Mask the "
                "negative values with data.where(data >= 0), or use family='gaussian'."
            )
        if self.family == "binomial" and (y > size).any():
            raise ValueError(
                "family='binomial' needs values from 0 to 1, or successes with exposure= the number of "
                "trials, but some values are larger."
            )

    def _solve(self, cell: _Cell, weights: Floats, start: Floats | None = None) -> tuple[Floats, Floats]:
        """The (b, p) coefficients, and the (b, e) contrasts: NaN where the rows cannot tell them."""
        from xband.numerics.glm import fit_cell

        if start is None:
            start, rate = np.zeros(cell.design.terms), cell.y.sum() / cell.size.sum()
            odds = rate / (1 - rate) if self.family == "binomial" else rate
            start[0] = rate if self.family == "gaussian" else np.log(odds)
        if not np.isfinite(start).all():
            return np.full((len(weights), len(start)), np.nan), np.full(
                (len(weights), len(cell.contrasts)), np.nan
            )
        family = FAMILIES.index(self.family)
        columns = np.ascontiguousarray(cell.design.own.T), cell.design.table, cell.design.codes
        fits, steps, pivots = fit_cell(family, columns, cell.y, cell.size, weights, start)
        estimates = fits @ cell.contrasts.T
        if self.family != "gaussian":
            estimates[np.abs(steps @ cell.contrasts.T) > DIVERGING * np.abs(cell.contrasts).max(axis=1)] = (
                np.nan
            )
        if (short := (pivots == 0).any(axis=1)).any():
            gram = cell.design.grams(weights[short] * (cell.size > 0))
            estimates[short] += 0 * solve_contrasts(cell.contrasts, gram)[1].sum(axis=-1)
        return fits, estimates

    def _fit(self, cell: _Cell) -> tuple[Floats, Floats]:
        fits, estimates = self._solve(cell, np.ones((1, len(cell.y))))
        return fits[0], estimates[0]

    def estimate(self, values: Floats) -> Floats:
        return np.stack([self._fit(cell)[1] for cell in self._cells(values)], axis=-1)

    def reweighted(self, values: Floats, weights: Floats) -> Floats:
        self._check(values)
        weights = np.ascontiguousarray(weights, np.float64)
        draws = []
        for cell in self._cells(values):
            fit, estimate = self._fit(cell)
            # A fit that ran off to infinity is no place to start from.
            draws.append(self._solve(cell, weights, fit if np.isfinite(estimate).all() else None)[1])
        return np.stack(draws, axis=-1)

    def fitted(self, values: Floats) -> Floats:
        self._check(values)
        means = [
            np.where(cell.size > 0, expected(self.family, cell.linear(self._fit(cell)[0]), cell.size), np.nan)
            for cell in self._cells(values)
        ]
        return np.stack(means, axis=-1)[None]

    def linearize(self, values: Floats) -> Linearization:
        check_weights_fit(len(self.contrasts), values.shape[1], "use fewer predictors")
        self._check(values)
        parts = zip(*map(self._linearized, self._cells(values)), strict=True)
        estimate, residuals, weights, bend = (np.stack(part, axis=-1) for part in parts)
        terms = self.design.terms
        return Linearization(estimate, residuals[None], weights, terms, self.slow_terms, bend=bend)

    def _linearized(self, cell: _Cell) -> tuple[Floats, Floats, Floats, Floats]:
        fit, estimate = self._fit(cell)
        used = cell.size > 0
        rate = expected(self.family, np.where(used, cell.linear(np.nan_to_num(fit)), 0.0))
        # The variance function, and its slope against the mean.
        if self.family == "gaussian":
            variance, slope = cell.size, np.zeros(1)
        elif self.family == "poisson":
            variance, slope = cell.size * rate, np.ones(1)
        else:
            variance, slope = cell.size * rate * (1 - rate), 1 - 2 * rate
        raw = cell.y - cell.size * rate
        del rate
        if raw @ raw <= (8 * ROUNDING) ** 2 * (cell.y @ cell.y):
            raw = 0 * raw
        solved = solve_contrasts(cell.contrasts, cell.design.grams(variance[None]))[1][0]
        spread = np.sqrt(variance * _dispersion(raw, variance))
        residuals = np.where(used, raw / np.where(spread > 0, spread, 1.0), np.nan)
        leverage = cell.linear(np.nan_to_num(solved))
        # A third of the likelihood's third derivative: the lean of the profile interval when events are few.
        bend = -np.einsum("en,en,en,n->e", leverage, leverage, leverage, variance * slope)
        bend /= 3 * (leverage**2 @ variance) ** 2
        bend *= used.sum() ** 2 / (used.sum() ** 2 + FEW_ROWS**2)
        return estimate + 0 * solved.sum(axis=1), residuals, leverage * spread, np.nan_to_num(bend)


def _dispersion(raw: Floats, variance: Floats) -> Floats | float:
    """How Pearson's residuals grow with the variance function, as they do for negative binomial counts."""
    used = variance > 0
    if used.sum() < 3:
        return 1.0
    mean = variance[used].mean()
    squares, level = raw[used] ** 2 / variance[used], variance[used] - mean
    slope = squares @ level / (level @ level)
    share = min(np.fmax(slope * mean / squares.mean(), 0.0), 0.95)
    return 1 - share + share * variance / mean
