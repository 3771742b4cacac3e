"""A design in which some predictors have a series of their own in each cell."""

from dataclasses import dataclass

import numpy as np

from xband.core import Bools, Floats
from xband.numerics.deferred import ALL
from xband.statistics.least_squares import ROUNDING, restricted
from xband.terms.design import NEARLY_COLLINEAR, Design, StandardisedRows
from xband.terms.season import CellSeasons


@dataclass(frozen=True, eq=False)
class CellDesigns:
    """The last f of the shared design's own columns are blank, and each cell fills them in. f may be 0."""

    shared: Design
    fields: Floats  # (k, f, n), standardised; zero in the rows that are left out
    contrasts: Floats  # (k, e, p), for the coefficients of the standardised fields
    seasons: CellSeasons
    raw: Floats  # (k, p, p) contrasts that give the coefficients of the fields as they came

    @classmethod
    def of(
        cls, shared: Design, contrasts: Floats, fields: Floats, seasons: CellSeasons, nuisance: int = 0
    ) -> "CellDesigns":
        """From (f, k, n) fields. The first column is the constant."""
        used = seasons.used.T
        count = np.maximum(used.sum(axis=1, keepdims=True), 1)[:, None]
        given, fields = fields, np.ascontiguousarray(np.where(used, fields, 0.0).swapaxes(0, 1))
        centre = fields.sum(axis=2, keepdims=True) / count
        np.subtract(fields, centre, out=fields, where=used[:, None])
        spread = np.sqrt(np.vecdot(fields, fields)[..., None] / count)
        varies = spread > ROUNDING * np.abs(centre)
        fields /= np.where(varies, spread, np.inf)
        raw, own = np.tile(np.eye(shared.terms), (len(used), 1, 1)), shared.own.shape[1]
        filled, spread = np.arange(own - len(given), own), np.where(varies, spread, 1.0)
        raw[:, :1, filled] -= centre.mT
        raw[..., filled] /= spread.mT
        if len(given) > 1:  # raw powers of a temperature in kelvins nearly follow from each other
            least = np.linalg.eigvalsh(np.nan_to_num(fields @ fields.mT / count))[:, 0]
            for k in np.flatnonzero((least < NEARLY_COLLINEAR**2) & varies.all(axis=(1, 2))):
                rows = StandardisedRows(list(given[:, k, used[k]]), centre[k, :, 0], spread[k, :, 0])
                if (basis := rows.conditioning_basis()) is not None:
                    fields[k], raw[k][:, filled] = basis.T @ fields[k], raw[k][:, filled] @ basis
        designs = cls(shared, fields, shared.cell_contrasts(contrasts, seasons) @ raw, seasons, raw)
        if nuisance:
            designs.contrasts[:] = shared.with_nuisance(
                designs.contrasts, designs.grams(1.0 * used), nuisance
            )
        return designs

    @property
    def free(self) -> Bools:
        return self.shared.free(self.seasons)

    @property
    def _filled(self) -> slice:
        own = self.shared.own.shape[1]
        return slice(own - self.fields.shape[1], own)

    def times(self, coefficients: Floats, rows: slice = ALL) -> Floats:
        """(k, m, n) from (k, m, p)."""
        shared, (k, m, p) = self.shared, coefficients.shape
        flat, q = coefficients.reshape(-1, p), shared.own.shape[1]
        total = np.empty((k, m, len(shared.codes[rows])))
        for at, among in shared.runs(rows):
            np.matmul(flat[:, :q], shared.own[at].T, out=total.reshape(len(flat), -1)[:, among])
            if p > q:
                total[..., among] += (
                    (flat[:, q:] @ shared.table.T).take(shared.codes[at], 1).reshape(k, m, -1)
                )
            if self.fields.size:
                total[..., among] += coefficients[..., self._filled] @ self.fields[..., at]
        return total

    def moments(self, values: Floats) -> Floats:
        """(k, m, p) cross-products with (k, m, n) values."""
        flat = values.reshape(-1, values.shape[2])
        total = self.shared.moments(flat.T).T.reshape(*values.shape[:2], -1)
        total[..., self._filled] += values @ self.fields.mT
        return total

    def grams(self, weights: Floats) -> Floats:
        """(m, p, p) cross-products under (m, n) weights: one row for each cell, or several for a lone one."""
        from xband.numerics.glm import grams

        return restricted(grams(self.shared.column_runs, self.fields, weights, self.shared.terms), self.free)
