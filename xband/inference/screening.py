"""Setting aside the cells that cannot be estimated, before anything is pooled."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xband.protocols import Bools, Floats, Ints, Linearizable, Linearization, Status

# Fewer residual degrees of freedom than this say nothing usable about the noise.
LEAST_DOF = 2


@dataclass(frozen=True, eq=False)
class Screened:
    """The cells of a block that an estimator may be shown: some values, and none infinite."""

    values: Floats  # (c, n, kept cells)
    kept: Bools  # (k,)
    status: Ints  # (k,), as far as the values alone tell

    def scatter(self, array: np.ndarray, fill: Any = np.nan) -> np.ndarray:
        """From (..., kept cells) to (..., k)."""
        if self.kept.all():
            return array
        full = np.full((*array.shape[:-1], len(self.kept)), fill, array.dtype)
        full[..., self.kept] = array
        return full


def screen(values: Floats) -> Screened:
    from xband.numerics.columns import count_and_range

    count, least, greatest = map(np.array, zip(*map(count_and_range, values), strict=True))
    infinite = ((least == -np.inf) | (greatest == np.inf)).any(axis=0)
    empty = (count == 0).all(axis=0)
    status = np.select(
        [infinite, (count.max(axis=0) <= LEAST_DOF), (least >= greatest).all(axis=0)],
        [Status.INFINITE_VALUE, Status.TOO_FEW_VALUES, Status.NO_VARIATION],
    ).astype(np.int8)
    kept = ~(infinite | empty)
    return Screened(values if kept.all() else np.compress(kept, values, axis=-1), kept, status)


def linearize(estimator: Linearizable, screened: Screened) -> tuple[Linearization, Ints]:
    """The linearization of the kept cells, of which there must be some, and their (e, kept cells) status."""
    from xband.numerics.columns import count_and_range

    linear = estimator.linearize(screened.values)
    count, least, greatest = map(np.array, zip(*map(count_and_range, linear.residuals), strict=True))
    own = screened.status[screened.kept]
    support = np.count_nonzero(linear.weights, axis=1)
    conditions = {
        Status.TOO_FEW_VALUES: (count < linear.terms + LEAST_DOF) | (support <= LEAST_DOF),
        Status.NOT_ESTIMABLE: np.isnan(linear.estimate) | np.isinf(least) | np.isinf(greatest),
        Status.NO_VARIATION: (least == 0) & (greatest == 0),
    }
    status = np.select([own != Status.OK, *conditions.values()], [own, *conditions])
    return linear, np.broadcast_to(status, linear.estimate.shape).astype(np.int8)
