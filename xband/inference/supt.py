"""The sup-t band: the one place where a family's level, limits and p-values are worked out.

Every method gives two things. ``Marginals`` turn each member's error into a score, on a scale that its family
shares. ``Maxima`` hold the family's largest score in each replicate. The ``level`` quantile of those is the
critical score, at which every member's limits are read, and the share of them beyond a member's own score is
its single-step adjusted p-value (Westfall and Young 1993; Montiel Olea and Plagborg-Moller 2019).
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from xband.core import Block, Field, Fields, Floats, Ints, Side, Status
from xband.validation import check_choice, check_count

MOST_REPLICATES = 10_000_000
_SIDES: dict[str, Side] = {
    "two-sided": "two-sided",
    "lower": "lower",
    "upper": "upper",
    "greater": "lower",
    "less": "upper",
}
_NUMBERS = [
    "std_error",
    *("lower", "upper", "critical_value"),
    *("pointwise_lower", "pointwise_upper", "pointwise_critical_value"),
    *("p_value", "p_adjusted"),
]


def check_side(side: str) -> Side:
    """ "lower" has only a lower limit. SciPy's names for the alternative are understood too."""
    return _SIDES[check_choice("side", side, _SIDES)]


def fewest_replicates(level: float, tails: int) -> int:
    """With fewer draws than this, a limit lies beyond the most extreme of them."""
    return math.ceil(tails / (1 - level) - 1 - 1e-9)


def check_replicates(replicates: int, level: float | None = None, tails: int = 1) -> int:
    replicates = check_count("replicates", replicates, most=MOST_REPLICATES)
    if level is not None and replicates < (least := fewest_replicates(level, tails)):
        raise ValueError(f"replicates={replicates} is too few for level={level}; use at least {least}.")
    return replicates


def to_members(per_family: Floats, cells: int) -> Floats:
    """From (..., families) to (..., k)."""
    return np.repeat(per_family, cells // per_family.shape[-1], axis=-1)


def upper_quantile(ordered: Floats, level: float | Floats, count: Ints | None = None) -> Floats:
    """The order statistic along the last axis that a further draw exceeds with probability 1 - level.

    Draws of -inf have failed, and are not in the ``count``.
    """
    count = (np.count_nonzero(ordered != -np.inf, axis=-1) if count is None else count)[..., None]
    rank = np.minimum(np.ceil(level * (count + 1) - 1e-9), count).astype(np.intp)
    return np.take_along_axis(ordered, rank - count - 1, axis=-1)[..., 0]


class Limits(NamedTuple):
    """(e, k) each. NaN where a method has nothing to say."""

    lower: Floats
    upper: Floats
    critical: Floats  # their half-width, in standard errors

    def hull(self, other: "Limits") -> "Limits":
        return Limits(np.fmin(self.lower, other.lower), *map(np.fmax, self[1:], other[1:]))


class Marginals(ABC):
    """The distribution of each member's error. Arrays are (e, k)."""

    estimate: Floats  # on the natural scale
    exact: bool = False  # the distribution of each score is known, so it has ``score_of_tail`` and ``tail``

    @abstractmethod
    def pointwise(self) -> tuple[Limits, Floats]:
        """Each member's own limits, and its p-value."""

    @abstractmethod
    def score(self) -> Floats:
        """How far each estimate lies from the null value."""

    @abstractmethod
    def limits(self, score: Floats) -> Limits:
        """The null values that would have this score."""

    def score_of_tail(self, probability: Floats) -> Floats:
        """The score that one member exceeds this often."""
        raise NotImplementedError

    def tail(self) -> Floats:
        """How often one member exceeds its ``score``."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Maxima:
    """What a block adds to its families. Each array starts with the axes (1 or e, families)."""

    members: Ints  # that have a band
    scores: Floats | None = None  # (..., b); -inf for a replicate that failed. None if none were simulated
    inverse_dof: Floats | float = 0.0  # summed over the members

    def joined(self, other: "Maxima") -> "Maxima":
        found = [scores for scores in (self.scores, other.scores) if scores is not None]
        scores = functools.reduce(np.maximum, found) if found else None
        return Maxima(self.members + other.members, scores, self.inverse_dof + other.inverse_dof)

    @functools.cached_property
    def ordered(self) -> Floats:
        """Sorted once, for all the tiles of a family."""
        assert self.scores is not None
        return np.ascontiguousarray(np.sort(self.scores), np.float64)

    @functools.cached_property
    def count(self) -> Ints:
        """Of the replicates that have not failed."""
        return np.asarray(np.count_nonzero(self.ordered != -np.inf, axis=-1))


Calibration: TypeAlias = tuple[Marginals, Maxima]


@dataclass(frozen=True)
class SupT:
    level: float
    side: Side = "two-sided"
    joint_estimands: bool = True  # whether a cell's estimands are in one family

    @property
    def tails(self) -> int:
        return 2 if self.side == "two-sided" else 1

    def extremity(self, z: Floats) -> Floats:
        """How far an error of ``z`` goes in the direction that the band must guard."""
        return np.abs(z) if self.side == "two-sided" else z if self.side == "lower" else -z

    def pool(self, reduce: Callable[..., Any], values: Floats, families: int) -> Floats:
        """Reduce (..., e, k) over each family's members, to (..., 1 or e, families)."""
        by_family = reduce(values.reshape(*values.shape[:-1], families, -1), axis=-1)
        return reduce(by_family, axis=-2, keepdims=True) if self.joint_estimands else by_family

    def critical_score(self, marginals: Marginals, maxima: Maxima) -> Floats:
        """(1 or e, k). Bonferroni's bound, where it is known, trims the noise of the simulation."""
        score = upper_quantile(maxima.ordered, self.level, maxima.count)
        if marginals.exact:
            score = np.minimum(score, marginals.score_of_tail((1 - self.level) / maxima.members.clip(1)))
        return to_members(score, marginals.estimate.shape[-1])

    def _adjusted(self, marginals: Marginals, maxima: Maxima) -> Floats:
        """The p-values that are dual to ``critical_score``."""
        from xband.numerics.ranks import count_at_least

        score, cells = marginals.score(), marginals.estimate.shape[-1]
        count = to_members(maxima.count, cells)
        p_value = (1 + count_at_least(maxima.ordered, np.ascontiguousarray(score))) / (1 + count)
        if marginals.exact:
            p_value = np.minimum(p_value, to_members(maxima.members, cells) * marginals.tail())
        return np.where(np.isnan(score), np.nan, np.minimum(p_value, 1.0))

    def _calibrated(self, marginals: Marginals, maxima: Maxima) -> tuple[Limits, Limits, Floats, Floats]:
        """Joint and pointwise limits, and their p-values. A family of one has its pointwise interval."""
        pointwise, p_value = marginals.pointwise()
        if maxima.scores is None:
            return pointwise, pointwise, p_value, p_value
        joint = pointwise.hull(marginals.limits(self.critical_score(marginals, maxima)))
        p_adjusted = np.maximum(self._adjusted(marginals, maxima), p_value)
        if (alone := to_members(maxima.members <= 1, p_value.shape[-1])).any():
            joint = Limits(
                *(np.where(alone, own, wider) for own, wider in zip(pointwise, joint, strict=True))
            )
            p_adjusted = np.where(alone, p_value, p_adjusted)
        return joint, pointwise, p_adjusted, p_value

    def band(self, calibrations: Sequence[Calibration], measured: Fields) -> Fields:
        """The fields of a band, by the strictest of the calibrations, and blank where "status" is not 0."""
        joint, pointwise, p_adjusted, p_value = self._calibrated(*calibrations[0])
        for other in (self._calibrated(*calibration) for calibration in calibrations[1:]):
            joint, pointwise = joint.hull(other[0]), pointwise.hull(other[1])
            p_adjusted, p_value = np.fmax(p_adjusted, other[2]), np.fmax(p_value, other[3])
        numbers = (measured["std_error"], *joint, *pointwise, p_value, p_adjusted)
        usable, null = measured["status"] == Status.OK, measured["null"]
        fields = {
            name: np.where(usable, values, np.nan) for name, values in zip(_NUMBERS, numbers, strict=True)
        }
        if "dof" in measured:
            fields["dof"] = np.where(usable, measured["dof"], np.nan)
        significant = (fields["lower"] > null) | (fields["upper"] < null)  # a NaN null tests nothing
        # Ties can hold a limit on a value that the test rejects.
        significant |= ((fields["lower"] == null) | (fields["upper"] == null)) & (p_adjusted < 1 - self.level)
        estimate = calibrations[0][0].estimate
        return fields | {"estimate": estimate, "significant": significant, "status": measured["status"]}


@dataclass(frozen=True, eq=False, kw_only=True)
class BandMethod(ABC):
    """A ``FamilyMethod`` that ends in a band. Blocks have the constant "null".

    ``measure`` gives "std_error", "status", "null", the ``by_products``, and what ``calibrations`` needs.
    """

    supt: SupT
    replicates: int
    seed: int = 0
    lone: bool = False  # every family has one member, so there is no maximum to simulate

    has_dof: ClassVar[bool] = False  # its errors follow t distributions, and ``measure`` gives their "dof"

    @abstractmethod
    def measure(self, block: Block, learnt: Any) -> tuple[Fields, tuple[Maxima, ...]]: ...

    @abstractmethod
    def calibrations(self, measured: Fields, maxima: tuple[Maxima, ...]) -> list[Calibration]: ...

    @property
    @abstractmethod
    def cell_bytes(self) -> int: ...

    @property
    def estimands(self) -> int:
        return 1

    @property
    def by_products(self) -> Mapping[str, Field]:
        """What is measured and handed on as it is."""
        return {}

    @property
    def outputs(self) -> Mapping[str, Field]:
        kinds: dict[str, Any] = dict.fromkeys(["estimate", *_NUMBERS, *["dof"] * self.has_dof], np.float64)
        kinds |= {"significant": np.bool_, "status": np.int8}
        return {**{name: Field((self.estimands,), kind) for name, kind in kinds.items()}, **self.by_products}

    @property
    def family_bytes(self) -> int:
        return 0 if self.lone else 32 * self.replicates * (1 if self.supt.joint_estimands else self.estimands)

    @property
    def sample_cells(self) -> int:
        return 0

    @property
    def whole_cells(self) -> int:
        return 0

    def learn(self, sample: Block) -> Any:
        return None

    def merge(self, first: tuple[Maxima, ...], second: tuple[Maxima, ...]) -> tuple[Maxima, ...]:
        return tuple(map(Maxima.joined, first, second))

    def finish(self, measured: Fields, maxima: tuple[Maxima, ...]) -> Fields:
        band = self.supt.band(self.calibrations(measured, maxima), measured)
        return {**band, **{name: measured[name] for name in self.by_products}}
