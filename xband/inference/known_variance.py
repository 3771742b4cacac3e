"""Errors that a statistic's own model gives, as the Poisson distribution does for a count."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import scipy

from xband.core import Block, Estimator, Floats, Ints, Source, Status
from xband.inference.errors import ErrorModel, Errors
from xband.inference.screening import BlockFit
from xband.numerics.threads import slices
from xband.schemes.streams import Stream

FACTORS = 256
BATCH_ESTIMANDS = 64


@dataclass(frozen=True)
class KnownVariance:
    """The ``DependenceSpec`` of an estimator that ``knows_variance``."""

    name: str  # of the dependence that it allows for

    def bind(self, source: Source, estimator: Estimator) -> ErrorModel:
        return KnownErrors(estimator)


@dataclass(frozen=True, eq=False)
class _NumberedFit(BlockFit):
    numbers: Ints  # of the kept cells, among all


@dataclass(frozen=True, eq=False)
class KnownErrors(ErrorModel):
    """Residuals are independent, between cells too, and have variance 1. So only the weights are read.

    Each row and each cell has a vector of signs, and their product is the direction of that residual. Blocks
    have the constant "cell".
    """

    provenance: ClassVar = {"method": "count model", "multipliers": "normal"}

    @property
    def factors(self) -> int:
        return FACTORS

    @property
    def cell_bytes(self) -> int:
        estimands, rows = len(self.estimator.estimands), len(self.estimator.slots)
        return 8 * (6 * estimands * FACTORS + rows * (20 + 4 * min(estimands, BATCH_ESTIMANDS)))

    def fit(self, block: Block) -> BlockFit:
        fitted = super().fit(block)
        return _NumberedFit(**vars(fitted), numbers=block.constant("cell")[0, fitted.kept])

    def errors(self, fitted: BlockFit, prior: None = None) -> Errors:
        if fitted.fit is None:
            return self.blank(fitted)
        assert isinstance(fitted, _NumberedFit)
        linear = fitted.fit.influence()
        std_error, curves = np.empty(linear.estimate.shape), np.ones((*linear.estimate.shape, FACTORS))
        for some in slices(len(std_error), BATCH_ESTIMANDS):
            reach = [0, len(self.estimator.slots)] if linear.reach is None else linear.reach[some]
            rows = slice(int(np.min(reach)), int(np.max(reach)))
            weights = np.nan_to_num(linear.weights[some, rows])
            std_error[some] = np.sqrt(np.einsum("enk,enk->ek", weights, weights))
            if len(std_error) > 1:
                curves[some] = self._projected(weights, rows)
        curves *= _cell_signs(fitted.numbers)
        errors = Errors.of(
            fitted,
            linear,
            np.where(np.isnan(linear.estimate) & (std_error > 0), Status.NOT_ESTIMABLE, Status.OK),
            std_error=np.where(std_error > 0, std_error, np.nan),
            dof=np.inf if linear.dof is None else linear.dof,
            curves=curves,
        )
        # What is uncertain is a dispersion, which all of a cell's estimands share.
        return replace(errors, common_inverse_dof=np.nan_to_num(np.fmin.reduce(1 / errors.dof)))

    def _projected(self, weights: Floats, rows: slice) -> Floats:
        """(e, k, factors). Signs go by the stamp if they can, so that an absent one is like a NaN."""
        slots, total = self.estimator.slots, np.zeros((len(weights), weights.shape[2], FACTORS))
        keys = slots[rows] if np.diff(slots).all() else np.arange(rows.start, rows.stop)
        for run in slices(len(keys), 4096):
            total += weights[:, run].mT @ Stream(0, "rows").signs(range(FACTORS), keys[run]).T
        return total


def _cell_signs(numbers: Ints) -> Floats:
    """(k, factors): exactly orthogonal within each round of that many cells, and nearly so between."""
    rounds, places = np.divmod(numbers.astype(np.int64), FACTORS)
    return scipy.linalg.hadamard(FACTORS)[places] * Stream(0, "cells").signs(range(FACTORS), rounds).T
