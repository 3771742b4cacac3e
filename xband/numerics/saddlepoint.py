"""The tail of a weighted sum of independent indicators, by the saddlepoint method.

A normal tail would be far too heavy near the sum's bounds, and too light where it is skewed.
"""

import math
from typing import NamedTuple

import numpy as np

from xband.numerics.arrays import Bools, Floats
from xband.numerics.elementary import exp, log
from xband.numerics.jit import summing_kernel

RUNS = 20  # of sorted weights, shortest at the ends, whose means stand for them
_ENDS = np.sin(np.linspace(0, np.pi / 2, RUNS + 1)[1:]) ** 2


class IndicatorSums(NamedTuple):
    """Of m sums of ``weights * (indicators - chance)``, in standard deviations."""

    weights: Floats  # (m, RUNS)
    sizes: Floats  # (m, RUNS)
    chance: float
    conditional: Bools  # (m,): the indicators have exactly their expected total

    @classmethod
    def of(cls, weights: Floats, chance: float, conditional: Bools) -> "IndicatorSums":
        """From (m, n) weights with NaN in the gaps, which it overwrites."""
        if not _rising(weights):  # as those of a line are
            weights.sort()
        sums = cls(np.empty((len(weights), RUNS)), np.empty((len(weights), RUNS)), chance, conditional.copy())
        _fill(sums, weights)
        return sums

    def reach(self) -> Floats:
        """(m, 2): how far each sum can go above zero, and below."""
        weights, sizes, chance, conditional = self
        ones, after = chance * sizes.sum(axis=1, keepdims=True), sizes.cumsum(axis=1)
        last, first = np.clip(ones - after[:, -1:] + after, 0, sizes), np.clip(ones - after + sizes, 0, sizes)
        ends = []
        for sign, packed in (1, last), (-1, first):
            taken = np.where(conditional[:, None], packed, sizes * (sign * weights > 0))
            ends.append(sign * np.vecdot(weights, taken - chance * sizes))
        return np.stack(ends, axis=1)


@summing_kernel
def _rising(weights: Floats) -> bool:
    rising = True
    for i in range(len(weights)):
        for t in range(weights.shape[1] - 1):
            rising &= weights[i, t] <= weights[i, t + 1]
    return rising


@summing_kernel
def _fill(sums: IndicatorSums, ordered: Floats) -> None:
    means, sizes, chance, conditional = sums
    for i in range(len(ordered)):
        count, start, whole, variance = ordered.shape[1], 0, 0.0, 0.0
        while count and math.isnan(ordered[i, count - 1]):
            count -= 1
        for g in range(RUNS):
            stop, total = int(np.rint(count * _ENDS[g])), 0.0
            for t in range(start, stop):
                total += ordered[i, np.uint64(t)]
            means[i, g], sizes[i, g], start = total / max(stop - start, 1), stop - start, stop
            whole += total
        for g in range(RUNS):
            means[i, g] = (means[i, g] - conditional[i] * whole / count) * (sizes[i, g] > 0)
            variance += chance * (1 - chance) * sizes[i, g] * means[i, g] ** 2
        for g in range(RUNS):
            means[i, g] /= math.sqrt(variance)


@summing_kernel
def normal_scores(sums: IndicatorSums, values: Floats) -> Floats:
    """Those of (m, s) values within reach: the lesser of the signed root and of Skovgaard's (1987) r*."""
    weights, sizes, chance, conditional = sums
    scores, runs = np.zeros(values.shape), weights.shape[1]  # a constant would be unrolled, not vectorised
    for i in range(len(values)):
        tilt = shift = solved = variance = total = 0.0
        for j in range(values.shape[1]):
            value = values[i, j]
            if not abs(value) > 1e-3:
                scores[i, j] = value
                continue
            if not 0 <= solved / value <= 1:  # the last solution is a start only if it lies on the way
                tilt = shift = 0.0
            solved = value
            for _ in range(60):  # Newton's method, for the tilted chances at which the value is expected
                miss, excess, variance, cross, total = value, 0.0, 0.0, 0.0, 0.0
                for g in range(runs):
                    odds = chance * exp(min(tilt * weights[i, g] + shift, 300.0))
                    share = odds / (odds + 1 - chance)
                    extra, own = sizes[i, g] * (share - chance), sizes[i, g] * share * (1 - share)
                    miss, excess, total = miss - weights[i, g] * extra, excess + extra, total + own
                    cross, variance = cross + own * weights[i, g], variance + own * weights[i, g] ** 2
                if conditional[i]:
                    miss, variance = miss + cross / total * excess, variance - cross**2 / total
                step = miss / variance
                lift = -(excess + cross * step) / total if conditional[i] else 0.0
                gain = miss * step + conditional[i] * excess**2 / total
                if not gain > 1e-12:
                    break
                # The log odds of rows that are in doubt move by at most about 1, or it would overshoot.
                damping = min(1.0, math.sqrt(total / gain))
                tilt, shift = tilt + damping * step, shift + damping * lift
            deviance, count = tilt * value, 0.0
            for g in range(runs):
                linear, count = min(tilt * weights[i, g] + shift, 300.0), count + sizes[i, g]
                deviance -= sizes[i, g] * (log(1 - chance + chance * exp(linear)) - chance * linear)
            root = math.sqrt(max(2 * deviance, 0.0))
            wald = abs(tilt) * math.sqrt(
                variance * (total / (count * chance * (1 - chance))) ** conditional[i]
            )
            scores[i, j] = math.copysign(max(root + min(math.log(wald / root) / root, 0.0), 0.0), value)
    return scores
