"""Solving a batch of small systems from time zero, so that no member and no asked time affects another."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from xband.protocols import Floats, Ints

# rates(t, state, out) writes the (s, m) rates of change. A factory gives it for some members of the batch.
Rates: TypeAlias = Callable[[float, Floats, Floats], None]

# For the fourth-order error estimate of one step; the fifth-order solution that is kept is far closer.
TOLERANCE = 3e-6
# A rate that jumps within a step may never meet the tolerance, so the shortest step is allowed this much.
LAST_TOLERANCE = 1e-3
MOST_HALVINGS = 8


def integrate(
    rates_for: Callable[[Any], Rates], state: Floats, times: Floats, step: float, read: Sequence[int]
) -> Floats:
    """The rows ``read`` of the solution at sorted times, as (read, times, m); NaN where it is too stiff."""
    paths, members = np.empty((len(read), len(times), state.shape[1])), np.arange(state.shape[1])
    # Errors count against the most that a compartment has held, or else the smallest that starts filled.
    least = np.where(state != 0, np.abs(state), np.inf).min(axis=0)
    sizes = np.maximum(np.abs(state), np.where(np.isfinite(least), least, 0.0))
    rates, taken = rates_for(members), 0

    def advance(
        rates: Rates, members: Ints, state: Floats, sizes: Floats, t: float, length: float, halvings: int = 0
    ) -> Floats:
        """One step, which the members that need it repeat as two halves."""
        end, errors = _cash_karp(rates, state, sizes, t, length)
        if halvings == MOST_HALVINGS:
            end[:, errors > LAST_TOLERANCE] = np.nan
        elif len(rough := np.flatnonzero(errors > TOLERANCE)):
            members, part, sizes = members[rough], state.take(rough, axis=1), sizes.take(rough, axis=1)
            rates = rates_for(members)
            for start in (t, t + length / 2):
                part = advance(rates, members, part, sizes, start, length / 2, halvings + 1)
            end[:, rough] = part
        return end

    for i, (time, whole) in enumerate(zip(times.tolist(), _whole_steps(times, step), strict=True)):
        while taken < whole:
            state, taken = advance(rates, members, state, sizes, taken * step, step), taken + 1
            np.fmax(sizes, np.abs(state), out=sizes)
        # A time between two nodes is reached by a side step, which leaves the march as it was.
        rest = time - taken * step
        paths[:, i] = (
            advance(rates, members, state, sizes, taken * step, rest) if rest > 1e-9 * step else state
        )[read]
    return paths


def _cash_karp(rates: Rates, start: Floats, sizes: Floats, t: float, length: float) -> tuple[Floats, Floats]:
    from xband.numerics.runge_kutta import NODES, STAGES, advanced, relative_errors

    slopes, state = np.empty((len(NODES), *start.shape)), start
    for slope, node, shares in zip(slopes, NODES, STAGES, strict=True):
        rates(t + node * length, state, slope)
        state = advanced(start, slopes, shares, length)
    return state, relative_errors(start, state, slopes, length, sizes)


def iterate(
    rates_for: Callable[[Any], Rates], state: Floats, times: Floats, step: float, read: Sequence[int]
) -> Floats:
    """As ``integrate``, for the difference equations ``state += step * rates``."""
    wholes = _whole_steps(times, step)
    if (between := np.abs(times / step - wholes) > 1e-6).any():
        raise ValueError(
            f"t={times[between][0]:g} lies between two steps of the difference equations. Choose an origin, "
            f"step and period that fall on the data's times; step is {step:g}"
        )
    rates, change, taken = rates_for(slice(None)), np.empty_like(state), 0
    paths = np.empty((len(read), len(times), state.shape[1]))
    for i, whole in enumerate(wholes):
        while taken < whole:
            rates(taken * step, state, change)
            state, taken = state + step * change, taken + 1
        paths[:, i] = state[read]
    return paths


def _whole_steps(times: Floats, step: float) -> list[int]:
    return np.floor(times / step + 1e-9).astype(np.int64).tolist()
