"""Solving a batch of small systems from time zero, so that no member and no asked time affects another."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from xband.protocols import Floats

# rates(t, state, out) writes the (s, m) rates of change. A factory gives it for some members of the batch.
Rates: TypeAlias = Callable[[float, Floats, Floats], None]

# For the fourth-order error estimate of one step; the fifth-order solution that is kept is far closer.
TOLERANCE = 2e-5
# A rate that jumps within a step never meets the tolerance, so the shortest step is allowed this much.
LAST_TOLERANCE = 1e-2
HALVINGS = (0, 1, 2, 4, 6)


def integrate(
    rates_for: Callable[[Any], Rates], state: Floats, times: Floats, step: float, read: Sequence[int]
) -> Floats:
    """The rows ``read`` of the solution at sorted times, as (read, times, m); NaN where it is too stiff."""
    paths = np.full((len(read), len(times), state.shape[1]), np.nan)
    members = np.arange(state.shape[1])
    rates = np.empty_like(state)
    rates_for(members)(0.0, state, rates)
    members = members[np.isfinite(rates + state).all(axis=0)]
    for halvings in HALVINGS:
        if not len(members):
            break
        path, error = _march(rates_for(members), state.take(members, axis=1), times, step / 2**halvings, read)
        accurate = error <= (LAST_TOLERANCE if halvings == HALVINGS[-1] else TOLERANCE)
        paths[..., members[accurate]] = path[..., accurate]
        members = members[~accurate]
    return paths


def _march(
    rates: Rates, state: Floats, times: Floats, step: float, read: Sequence[int]
) -> tuple[Floats, Floats]:
    from xband.numerics.runge_kutta import NODES, STAGES, advanced, note_error

    slopes, path = (
        np.empty((len(NODES), *state.shape)),
        np.full((len(read), len(times), state.shape[1]), np.nan),
    )
    worst = np.zeros(state.shape[1])
    # A compartment that starts empty is measured against the smallest that does not.
    least = np.where(state != 0, np.abs(state), np.inf).min(axis=0)
    largest = np.maximum(np.abs(state), np.where(np.isfinite(least), least, 0.0))

    def stepped(start: Floats, t: float, length: float) -> Floats:
        current = start
        for slope, node, shares in zip(slopes, NODES, STAGES, strict=True):
            rates(t + node * length, current, slope)
            current = advanced(start, slopes, shares, length)
        note_error(current, slopes, length, worst, largest)
        return current

    taken = 0
    for i, (time, whole) in enumerate(zip(times.tolist(), _whole_steps(times, step), strict=True)):
        while taken < whole:
            state, taken = stepped(state, taken * step, step), taken + 1
        # A time between two nodes is reached by a side step, which leaves the march as it was.
        rest = time - taken * step
        path[:, i] = (stepped(state, taken * step, rest) if rest > 1e-9 * step else state)[read]
        if (worst > LAST_TOLERANCE).all():
            break
    return path, worst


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
