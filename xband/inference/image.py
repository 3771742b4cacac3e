"""The image of an interval under a function that may fall, turn, have a pole or leave its domain."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from xband.protocols import Bools, Floats

Function: TypeAlias = Callable[[Floats], Floats]

# Shares of the way from the estimate to a limit. The first shows the direction in which the function sets
# out, and the irrational offset keeps the rest from landing on a round pole.
_STEPS = np.array([1e-8, *(np.arange(24) + np.sqrt(0.5)) / 24, 1.0])
_HALVINGS = 14  # in each of three rounds
_ROUNDING = 1e-12


def image(
    function: Function, estimate: Floats, lower: Floats, upper: Floats, past_turns: bool
) -> tuple[Floats, Floats]:
    """The least and greatest values of ``function`` between flat limits, on the estimate's own branch.

    A pole or the end of the domain ends a branch. So does a turning point, unless ``past_turns``.
    """
    below, above = (_Walk(function, estimate, limit).extremes(past_turns) for limit in (lower, upper))
    return np.minimum(below[0], above[0]), np.maximum(below[1], above[1])


class _Walk:
    """From each estimate to its limit."""

    def __init__(self, function: Function, start: Floats, end: Floats) -> None:
        self.function, self.start, self.end = function, start, end

    def at(self, share: Floats | float) -> Floats:
        start, end = self.start, self.end
        stride = np.sign(end) * np.where(start == 0, 1.0, np.abs(start))
        way = np.where(np.isinf(end), stride * share / (1 - share), (end - start) * share)
        places = np.where(share == 1, end, np.where(np.isinf(start), start, start + way))
        return np.asarray(self.function(places), np.float64)

    def only(self, chosen: Bools) -> "_Walk":
        return _Walk(self.function, self.start[chosen], self.end[chosen])

    def extremes(self, past_turns: bool) -> tuple[Floats, Floats]:
        previous = np.where(np.isnan(self.end), np.nan, self.at(np.float64(0)))
        least, greatest, heading = previous.copy(), previous.copy(), np.zeros(len(previous))
        going = ~np.isnan(previous)
        for step, share in enumerate(_STEPS):
            value = self.at(share)
            change = value - previous
            moved = np.isinf(change) | (np.abs(change) > _ROUNDING * np.abs(previous))
            broke = going & (np.isnan(value) | (moved & (change * heading < 0)))
            if broke.any():
                since = _STEPS[step - 2] if step > 1 else 0.0
                peak = self.only(broke).peak(since, share, heading[broke])
                peak = np.where(np.isinf(value[broke]), heading[broke] * np.inf, peak)
                least[broke], greatest[broke] = np.fmin(least[broke], peak), np.fmax(greatest[broke], peak)
                going[broke] = past_turns & np.isfinite(peak) & ~np.isnan(value[broke])
            np.minimum(least, value, out=least, where=going)
            np.maximum(greatest, value, out=greatest, where=going)
            previous, heading = value, np.where(moved, np.sign(change), heading)
        return least, greatest

    def peak(self, since: float, until: float, heading: Floats) -> Floats:
        """How far the function goes before it turns back or ends: infinitely far at a pole."""
        rows = np.arange(len(heading))
        centre, reach = np.full(len(heading), (since + until) / 2), (until - since) / 2
        heights = []
        for halving in range(1, 3 * _HALVINGS + 1):
            shares = np.clip(centre + reach * np.linspace(-1, 1, 5)[:, None], since, until)
            values = np.stack([heading * self.at(share) for share in shares])
            best = np.where(np.isnan(values), -np.inf, values).argmax(axis=0)
            centre, reach = shares[best, rows], reach / 2
            if halving % _HALVINGS == 0:
                heights.append(values[best, rows])
        # Near a smooth turn or a finite end the gains die away. Near a pole, even a logarithm's, they do not.
        first, second = np.diff(heights, axis=0)
        endless = (second > 0.2 * first) & (second > 1e-3 * np.abs(heights[0]))
        return np.where(heading == 0, np.nan, heading * np.where(endless, np.inf, heights[-1]))
