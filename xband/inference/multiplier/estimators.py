"""Bands for a statistic of independent rows or clusters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np

from xband.inference import band, screening
from xband.inference.multiplier import leverage, skewness
from xband.inference.multiplier.curves import Curves
from xband.inference.multiplier.draws import Sampler
from xband.inference.multiplier.method import Members, MultiplierBands
from xband.protocols import Block, Estimator, Field, Floats, Linearizable, Linearization, Link, Status
from xband.schemes.streams import Stream

# Normal multipliers see only correlations, and this many sums of the units under random signs keep those.
MOST_DRAWN_UNITS = 256
# Cluster sums this small, relative to their terms, are rounding error.
ROUNDING = 1e-10


@dataclass(frozen=True, eq=False, kw_only=True)
class EstimatorBands(MultiplierBands):
    """Studentised normal multipliers, since signs on a few heavy rows would cut the maximum's tail short."""

    estimator: Estimator  # Linearizable
    channels: int = 1

    @property
    def estimands(self) -> int:
        return len(self.estimator.estimands)

    @property
    def link(self) -> Link | None:
        return self.estimator.link

    @property
    def symmetric(self) -> Sampler:
        return Sampler("normal", True, self.replicates, self.seed)

    @property
    def outputs(self) -> Mapping[str, Field]:
        return {**super().outputs, **band.band_outputs(self.estimands, len(self.estimator.details))}

    @property
    def cell_bytes(self) -> int:
        return 8 * self.rows * (3 * self.channels + 6 * self.estimands) + self.estimands * self.draw_bytes

    @property
    def whole_cells(self) -> int:
        return min(super().whole_cells, 2**26 // self.cell_bytes)

    @property
    def drawn_units(self) -> int:
        return min(self.units, MOST_DRAWN_UNITS)

    def for_symmetric(self, curves: Curves) -> Curves:
        if self.units <= MOST_DRAWN_UNITS:
            return curves
        signs = Stream(self.seed, "folding").signs(range(1), self.units)[0]
        return curves.grouped(np.arange(self.units) % MOST_DRAWN_UNITS, signs)

    def members(self, block: Block) -> Members:
        screened = screening.screen(block.read())
        shape = (self.estimands, block.cells)
        status = np.broadcast_to(screened.status, shape).copy()
        if not screened.kept.any():
            blank, details = (
                np.full(shape, np.nan),
                np.full((len(self.estimator.details), block.cells), np.nan),
            )
            curves = Curves.held(np.zeros((self.units, blank.size)))
            return Members(blank, blank, status, np.ones(shape), curves, blank, blank, details=details)

        linear, own_status = screening.linearize(cast(Linearizable, self.estimator), screened)
        scores, std_error, dof, chance, scoring_status = self._score(linear)
        status[:, screened.kept] = np.where(own_status == Status.OK, scoring_status, own_status)
        curves = Curves.held(screened.scatter(scores, 0.0).reshape(self.units, -1))
        # A link, a bend or a density already answers for the skewness of such an estimate.
        plain = self.link is None and linear.bend is None and linear.dof is None
        return Members(
            estimate=screened.scatter(linear.estimate),
            std_error=screened.scatter(std_error),
            status=status,
            dof=np.where(status == Status.OK, screened.scatter(np.broadcast_to(dof, std_error.shape)), 1.0),
            curves=curves,
            skewness=curves.skewness.reshape(shape) if plain else np.full(shape, np.nan),
            chance_skewness=screened.scatter(np.broadcast_to(chance, std_error.shape)),
            bend=None if linear.bend is None else screened.scatter(linear.bend),
            details=None if linear.details is None else screened.scatter(linear.details),
        )

    def _score(self, linear: Linearization) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """(J, e, k) scores; and the standard error, its degrees of freedom, chance skewness and status."""
        weights, residuals = linear.weights.transpose(1, 0, 2), linear.residuals.transpose(1, 0, 2)
        gaps = np.isnan(residuals)
        influence = weights * np.where(gaps, 0.0, residuals)
        scores = leverage.unit_sums(influence, self.clusters)
        used = ~gaps.all(axis=1) if weights.shape[-1] > 1 else ~gaps.all(axis=(1, 2))[:, None]
        absorbed = leverage.leverages(weights, used, linear.terms, self.clusters)
        variances = leverage.working_variances(
            leverage.unit_sums(weights**2, self.clusters), leverage.unit_sums(np.abs(weights), self.clusters)
        )
        std_error = np.sqrt((scores**2 / (1 - absorbed)).sum(axis=0))
        dof = leverage.effective_dof(variances, absorbed)
        if linear.dof is not None:
            dof = 1 / (1 / dof + 1 / linear.dof)
        # Noise that only one unit shows, or that the fit takes up whole, cannot be measured.
        unseen = (variances * (absorbed >= leverage.MOST_LEVERAGE)).sum(axis=0) > 0.1 * variances.sum(axis=0)
        conditions = {
            Status.TOO_FEW_VALUES: np.broadcast_to(unseen, std_error.shape),
            Status.NOT_ESTIMABLE: ~(np.isfinite(std_error) & np.isfinite(linear.estimate)),
            Status.NO_VARIATION: std_error
            <= ROUNDING * np.sqrt(np.einsum("nek,nek->ek", influence, influence)),
        }
        status = np.select(list(conditions.values()), list(conditions))
        return scores, std_error, dof, skewness.chance_skewness(variances), status
