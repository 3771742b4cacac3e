"""Linear functions of least-squares coefficients, for cells that share a design but not their gaps."""

from dataclasses import dataclass

import numpy as np

from xband import options
from xband.numerics.threads import spans
from xband.protocols import Bools, Estimator, Floats, Linearization

# Residuals this small, relative to the values, are rounding error from an exact fit.
ROUNDING = 64 * np.finfo(np.float64).eps
SLAB_ROWS = 2**15  # of a design are weighted at a time, so that a long one is not copied


def observed(y: Floats, usable_rows: Bools | None = None) -> tuple[Floats, Floats]:
    """``y`` with zeros in its gaps, and a 0/1 mask: (n, 1) if all cells have the same gaps, else (n, k)."""
    gaps = np.isnan(y)
    if usable_rows is not None:
        gaps |= ~usable_rows[:, None]
    if not gaps.any():
        return y, np.ones((len(y), 1))
    shared = (gaps == gaps[:, :1]).all()
    return np.where(gaps, 0.0, y), 1.0 - (gaps[:, :1] if shared else gaps)


def clean_residuals(filled: Floats, fitted: Floats, mask: Floats) -> Floats:
    """``filled - fitted``, NaN in the gaps and exactly zero after an exact fit. It reuses ``fitted``."""
    residuals = np.subtract(filled, fitted, out=fitted)
    complete = mask.all()
    if not complete:
        residuals *= mask
    exact = np.einsum("nk,nk->k", residuals, residuals) <= ROUNDING**2 * np.einsum("nk,nk->k", filled, filled)
    residuals[:, exact] = 0.0
    return residuals if complete else np.where(mask > 0, residuals, np.nan)


def grams(design: Floats, weights: Floats) -> Floats:
    """(m, p, p) cross-products of an (n, p) design under (m, n) weights."""
    n, p = design.shape
    if len(weights) < p or 8 * n * p * p > options.current().block_bytes:
        slabs = [slice(span.start, span.stop) for span in spans(n, SLAB_ROWS)]
        return np.array([sum((design[at].T * row[at]) @ design[at] for at in slabs) for row in weights])
    return (weights @ (design[:, :, None] * design[:, None, :]).reshape(n, -1)).reshape(-1, p, p)


def solve_contrasts(contrasts: Floats, gram: Floats) -> tuple[Floats, Floats]:
    """(m, p, p) inverses, and the (e, p) contrasts times them: NaN where the rows cannot tell a contrast."""
    from xband.numerics.symmetric import invert

    inverse = invert(gram)
    solved = contrasts @ inverse
    unexplained = np.abs(solved @ gram - contrasts).max(axis=-1)
    solved[unexplained > 1e-5 * np.abs(contrasts).max(axis=-1)] = np.nan
    return inverse, solved


@dataclass(frozen=True, eq=False, kw_only=True)
class LeastSquares(Estimator):
    """Estimates ``contrasts @ coefficients``. Columns of the design should be centred and of like size."""

    design: Floats  # (n, p); a row with NaN is left out
    contrasts: Floats  # (e, p)
    slow_terms: int = 1

    def _observed(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        usable = ~np.isnan(self.design).any(axis=1)
        if usable.all():
            return self.design, *observed(values[0])
        return np.where(usable[:, None], self.design, 0.0), *observed(values[0], usable)

    def _fit(self, design: Floats, y: Floats, mask: Floats) -> tuple[Floats, Floats, Floats]:
        inverse, solved = solve_contrasts(self.contrasts, grams(design, mask.T))
        moments = design.T @ y
        if len(inverse) == 1:
            return solved[0] @ moments, inverse[0] @ moments, solved
        return np.einsum("kep,pk->ek", solved, moments), np.einsum("kpq,qk->pk", inverse, moments), solved

    def estimate(self, values: Floats) -> Floats:
        return self._fit(*self._observed(values))[0]

    def fitted(self, values: Floats) -> Floats:
        return (self.design @ self._fit(*self._observed(values))[1])[None]

    def coefficients(self, y: Floats) -> Floats:
        """(p, k), for (n, k) values."""
        return self._fit(*self._observed(y[None]))[1]

    def residuals(self, y: Floats) -> Floats:
        design, y, mask = self._observed(y[None])
        return clean_residuals(y, design @ self._fit(design, y, mask)[1], mask)

    def linearize(self, values: Floats) -> Linearization:
        design, y, mask = self._observed(values)
        estimate, coefficients, solved = self._fit(design, y, mask)
        weights = design @ np.nan_to_num(solved).transpose(1, 2, 0)
        weights *= mask
        residuals = clean_residuals(y, design @ coefficients, mask)
        return Linearization(estimate, residuals[None], weights, design.shape[1], self.slow_terms)

    def reweighted(self, values: Floats, weights: Floats) -> Floats:
        design, y, mask = self._observed(values)
        (n, p), k = design.shape, y.shape[1]
        draws = np.empty((len(weights), len(self.contrasts), k))
        complete = np.full(k, True) if mask.shape[1] == 1 else mask.all(axis=0)
        if complete.any():
            shared = weights * mask[:, 0] if mask.shape[1] == 1 else weights
            solved = solve_contrasts(self.contrasts, grams(design, shared))[1]
            common = y if complete.all() else y[:, complete]
            for e in range(len(self.contrasts)):
                draws[:, e, complete] = (solved[:, e] @ design.T * shared) @ common
        gappy = np.flatnonzero(~complete)
        cell_bytes = 8 * p * (p + 1) * (n + 3 * len(weights))
        for span in spans(len(gappy), options.current().block_bytes // cell_bytes):
            cells = gappy[span.start : span.stop]
            masked = mask[:, cells, None] * design[:, None, :]
            gram = weights @ (masked[..., None] * design[:, None, None, :]).reshape(n, -1)
            moments = weights @ (masked * y[:, cells, None]).reshape(n, -1)
            solved = solve_contrasts(self.contrasts, gram.reshape(-1, p, p))[1]
            estimates = np.einsum("mep,mp->me", solved, moments.reshape(-1, p))
            draws[:, :, cells] = estimates.reshape(len(weights), len(cells), -1).transpose(0, 2, 1)
        return draws
