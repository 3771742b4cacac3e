"""Rows that share a time stamp, merged into one."""

from dataclasses import replace

import numpy as np

from xband.protocols import Floats, Ints, Linearization


def one_row_per_stamp(linear: Linearization, slots: Ints) -> tuple[Linearization, Ints]:
    """The same error as a sum over distinct stamps, whatever the dependence within a stamp."""
    starts = np.flatnonzero(np.diff(slots, prepend=-1))
    if len(starts) == len(slots):
        return linear, slots

    def total(array: Floats) -> Floats:
        return np.add.reduceat(array, starts, axis=1)

    used = ~np.isnan(linear.residuals)
    counts, weights = total(used.astype(np.float64)), linear.weights
    influence = total(weights * np.where(used, linear.residuals, 0.0))
    # Weights of one sign factor out of a stamp. In a contrast they cancel, and only their size is left.
    net, size = total(weights), total(np.abs(weights))
    factors_out = (np.abs(net) >= (1 - 1e-9) * size).all(axis=1, keepdims=True)
    merged = np.where(factors_out, net, size.max(axis=1, keepdims=True) * (size > 0))
    plain = total(np.where(used, linear.residuals, 0.0)) / counts
    residuals = np.where(counts > 0, np.where(merged != 0, influence / merged, plain), np.nan)
    residuals = np.where(factors_out | (merged != 0), residuals, np.nan)
    merged = np.broadcast_to(merged, residuals.shape)
    terms = min(linear.terms, max(linear.slow_terms, len(starts) // 2))
    return replace(linear, residuals=residuals, weights=merged, terms=terms), slots[starts]
