"""From draws to limits, pointwise and joint, and to their p-values.

A joint band pushes every pointwise limit outward by one multiple of its distance from the median: the least
that keeps ``level`` of the replicates inside everywhere. It is a sup-t band that keeps each cell's skew.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from xband.inference.band import Question, band_fields, to_members
from xband.inference.resampling.diagnostics import enough
from xband.inference.resampling.ordered import Draws
from xband.protocols import Fields, Floats, Ints, Status

ROUNDING = 16 * np.finfo(np.float64).eps


class Excess(NamedTuple):
    """How far each replicate strays beyond the pointwise limits anywhere in a family."""

    members: Ints  # (1 or e, families) that have a band
    largest: Floats  # (b, 1 or e, families); -inf for a replicate that failed in all of them


def merged(first: Excess | None, second: Excess | None) -> Excess | None:
    if first is None or second is None:
        return None
    return Excess(first.members + second.members, np.maximum(first.largest, second.largest))


class Correction(NamedTuple):
    """Efron's bias correction and acceleration, (e, k) each."""

    bias: Floats
    acceleration: Floats

    def share(self, probability: Floats) -> Floats:
        """The share of the draws that lies below the limit of this probability."""
        z = self.bias + scipy.special.ndtri(probability)
        return scipy.special.ndtr(self.bias + z / np.maximum(1 - self.acceleration * z, 0.0))

    def probability(self, share: Floats) -> Floats:
        z = scipy.special.ndtri(share) - self.bias
        return scipy.special.ndtr(z / np.maximum(1 + self.acceleration * z, 0.0) - self.bias)


@dataclass(frozen=True)
class Limits:
    """The ``measure`` and ``finish`` steps of a family method that has draws."""

    question: Question
    lone: bool  # every family has one member

    def family_bytes(self, replicates: int, estimands: int) -> int:
        return 0 if self.lone else 32 * replicates * (1 if self.question.joint_estimands else estimands)

    def measure(
        self,
        draws: Floats,
        estimate: Floats,
        null: Floats,
        families: int,
        method: str = "percentile",
        correction: Correction | None = None,
    ) -> tuple[dict[str, Floats], Excess | None]:
        """From (b, e, k) draws. ``method`` is "percentile", "basic" or "normal"."""
        question, tail = self.question, (1 - self.question.level) / self.question.tails
        null = np.broadcast_to(null, estimate.shape)
        sample = Draws(2 * estimate - draws if method == "basic" else draws)
        std_error = sample.std_error
        shares = np.array([tail, 1 - tail] + [0.5] * (not self.lone))[:, None, None]
        if method == "normal":
            limits = estimate + scipy.special.ndtri(shares) * std_error
            below = scipy.special.ndtr((null - estimate) / std_error)
            above, own = scipy.special.ndtr((estimate - null) / std_error), limits + (sample.mean - estimate)
        else:
            limits = own = sample.quantiles(shares)
            below, above = sample.shares(null)
        if correction is not None:
            limits = sample.quantiles(correction.share(shares))
            below, above = correction.probability(below), 1 - correction.probability(1 - above)
        nearer = {"two-sided": np.minimum(below, above), "lower": below, "upper": above}[question.side]
        status = self._status(sample, estimate, limits)
        measured = {
            "estimate": estimate,
            "std_error": std_error,
            "null": null,
            "status": status,
            "limits": limits[:2],
            "p_value": np.minimum(question.tails * nearer, 1.0),
        }
        if self.lone:
            return measured, None
        measured["steps"] = _steps(limits, std_error)
        largest = self._largest(
            sample, np.where(status == Status.OK, own[:2], np.nan), _steps(own, std_error), families
        )
        return measured, Excess(question.pool(np.sum, status == Status.OK, families), largest)

    def _status(self, sample: Draws, estimate: Floats, limits: Floats) -> Ints:
        needed = max(self.question.tails / (1 - self.question.level) - 1 - 1e-9, enough(len(sample.values)))
        conditions = {
            Status.TOO_FEW_VALUES: sample.count < needed,
            Status.INFINITE_VALUE: np.isinf(estimate),
            Status.NO_VARIATION: sample.std_error <= ROUNDING * np.abs(sample.mean),
            Status.NOT_ESTIMABLE: np.isnan(estimate) | np.isnan(limits).any(axis=0),
        }
        return np.select(list(conditions.values()), list(conditions)).astype(np.int8)

    def _guarded(self, limits: Floats) -> Floats:
        """The limits, with the one that is not asked for left open."""
        lower, upper = limits
        side = self.question.side
        return np.stack([np.where(side == "upper", -np.inf, lower), np.where(side == "lower", np.inf, upper)])

    def _largest(self, sample: Draws, limits: Floats, steps: Floats, families: int) -> Floats:
        from xband.numerics.draw_summaries import largest_excess

        b, e, k = sample.values.shape
        groups = 1 if self.question.joint_estimands else e
        largest = np.full((b, groups, families), -np.inf)
        largest_excess(sample.values, self._guarded(limits), 1 / steps, largest)
        return largest

    def finish(self, measured: Fields, excess: Excess | None) -> Fields:
        estimate, std_error, null, p_value = (
            measured[n] for n in ("estimate", "std_error", "null", "p_value")
        )
        limits = pointwise = self._guarded(measured["limits"])
        p_adjusted = p_value
        if excess is not None:
            outward = np.array([-1.0, 1.0])[:, None, None]
            beyond = np.fmax(*(outward * (null - pointwise) / measured["steps"]))
            push, joint_p = self._calibrate(excess, beyond)
            limits = pointwise + outward * np.where(push > 0, push * measured["steps"], 0.0)
            p_adjusted = np.where(to_members(excess.members, estimate.shape[1]) > 1, joint_p, p_value)

        def in_errors(lower: Floats, upper: Floats) -> Floats:
            reach = {"two-sided": (upper - lower) / 2, "lower": estimate - lower, "upper": upper - estimate}
            return reach[self.question.side] / std_error

        return band_fields(
            estimate=estimate,
            null=null,
            status=measured["status"],
            std_error=std_error,
            lower=limits[0],
            upper=limits[1],
            pointwise_lower=pointwise[0],
            pointwise_upper=pointwise[1],
            critical_value=in_errors(*limits),
            pointwise_critical_value=in_errors(*pointwise),
            p_value=p_value,
            p_adjusted=p_adjusted,
        )

    def _calibrate(self, excess: Excess, beyond: Floats) -> tuple[Floats, Floats]:
        """The steps by which each limit moves out, and the family-wise p-value of a null that far beyond it."""
        from xband.numerics.ranks import count_at_least

        largest = np.ascontiguousarray(np.sort(np.moveaxis(excess.largest, 0, -1)))
        count = np.count_nonzero(largest > -np.inf, axis=-1)
        rank = np.minimum(np.ceil(self.question.level * (count + 1) - 1e-9), count).astype(np.intp)
        push = np.take_along_axis(largest, (rank - count - 1)[..., None] % largest.shape[-1], axis=-1)[..., 0]
        cells = beyond.shape[1]
        at_least = count_at_least(largest, np.ascontiguousarray(beyond))
        p_value = np.minimum((1 + at_least) / (1 + to_members(count, cells)), 1.0)
        return to_members(np.where(excess.members > 1, push, 0.0), cells), p_value


def _steps(limits: Floats, std_error: Floats) -> Floats:
    """(2, e, k) distances of the limits from the median, or two standard errors where ties leave none."""
    steps = np.stack([limits[2] - limits[0], limits[1] - limits[2]])
    return np.where(steps > 0, steps, 2 * std_error)
