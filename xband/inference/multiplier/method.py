"""The steps that all multiplier bands share, whatever their curves come from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
import scipy

from xband.core import Block, Bools, Field, Fields, Floats, Ints, Link, Profile, Status
from xband.inference.multiplier import skewness
from xband.inference.multiplier.curves import Curves
from xband.inference.multiplier.draws import BATCH, Multipliers
from xband.inference.multiplier.skewness import BootstrapT, Resampled
from xband.inference.pivots import Pivots, pivot_of, t_critical, t_tail
from xband.inference.supt import BandMethod, Calibration, Limits, Maxima, SupT, to_members

# Saved results hold positions in this list, so it only ever grows.
KINDS = ("rademacher", "mammen", "webb", "normal", "multinomial")
WHOLE_FAMILY_VALUES = 2**24
SAMPLE_VALUES = 2**20
MOST_SAMPLE_CELLS = 256


@dataclass(frozen=True, eq=False)
class Members:
    """The estimates of a block. Arrays are (e, k), and the curves' columns are those, flattened."""

    estimate: Floats  # on the scale of the link
    std_error: Floats
    status: Ints
    dof: Floats
    curves: Curves
    skewness: Floats
    chance_skewness: Floats
    inflation: Floats | float = 1.0  # of critical values, for a known bias of the standard error
    profile: Profile | None = None
    curvature: Floats | None = None  # of a transform that takes skewness away, for ``Multipliers``
    details: Floats | None = None
    sparse: Bools | None = None  # a few events carry these, so neither signs nor resamples show their tails


@dataclass(frozen=True, eq=False, kw_only=True)
class MultiplierBands(BandMethod):
    """Subclasses give ``members`` and ``cell_bytes``."""

    rows: int
    clusters: Ints | None  # each row's, numbered from 0
    family_cells: int
    kind: str = "auto"
    studentize: bool = True

    has_dof: ClassVar[bool] = True

    def members(self, block: Block) -> Members:
        raise NotImplementedError

    @property
    def link(self) -> Link | None:
        return None

    @cached_property
    def units(self) -> int:
        return self.rows if self.clusters is None else int(self.clusters.max()) + 1

    @property
    def drawn_units(self) -> int:
        """The rows of ``for_symmetric``'s curves."""
        return self.units

    def for_symmetric(self, curves: Curves) -> Curves:
        return curves

    @property
    def symmetric(self) -> Multipliers | None:
        """What calibrates every family, unless the multipliers are studentised counts."""
        raise NotImplementedError

    @property
    def adaptive(self) -> bool:
        """Whether families are resampled as well, if they are skewed."""
        return self.kind == "auto" and self.studentize and self.units >= skewness.LEAST_UNITS

    @property
    def by_products(self) -> Mapping[str, Field]:
        return {"multipliers": Field((self.estimands,), np.int8)}

    @property
    def draw_bytes(self) -> int:
        """Working memory for the replicates of one member."""
        kept = 6 * self.replicates if self.adaptive or self.symmetric is None else 0
        return 16 * min(self.replicates, BATCH) + kept

    @property
    def whole_cells(self) -> int:
        return min(MOST_SAMPLE_CELLS // self.estimands, WHOLE_FAMILY_VALUES // (self.rows * self.estimands))

    @property
    def sample_cells(self) -> int:
        # A family that is never split is judged as it is measured, which saves a pass over its rows.
        if not (self.adaptive or self.symmetric is None) or self.family_cells <= max(self.whole_cells, 1):
            return 0
        return int(np.clip(SAMPLE_VALUES // self.rows, 8, MOST_SAMPLE_CELLS) // self.estimands) or 1

    def learn(self, sample: Block) -> Floats:
        return self._shared_skewness(self.members(sample), sample.families)

    def _shared_skewness(self, members: Members, families: int) -> Floats:
        """NaN for a family that is not resampled."""
        own, chance = np.where(members.status == Status.OK, members.skewness, np.nan), members.chance_skewness
        skewed = self.symmetric is None or skewness.is_skewed(
            self.supt, own, chance, families, self.family_cells
        )
        return np.where(skewed, skewness.shared_skewness(self.supt, own, chance, families), np.nan)

    def measure(self, block: Block, learnt: Floats | None) -> tuple[Fields, tuple[Maxima, ...]]:
        members, families, supt = self.members(block), block.families, self.supt
        usable = members.status == Status.OK
        curves = members.curves.only(usable.ravel())
        kept = ("estimate", "std_error", "status", "dof", "details")
        measured = {name: value for name in kept if (value := getattr(members, name)) is not None}
        if (profile := members.profile) is not None:
            measured |= {profile.key: profile.table, "std_error": profile.floored(members.std_error)}
        measured["null"] = np.broadcast_to(block.constant("null"), usable.shape)
        measured["inflation"] = np.broadcast_to(members.inflation, usable.shape)
        count, resampled = supt.pool(np.sum, usable, families), None
        inverse_dof = supt.pool(np.sum, np.where(usable, 1 / members.dof, 0), families)
        symmetric = Maxima(count, self.member_maxima(members, curves, families), inverse_dof)

        shared = np.full((1, families), np.nan)
        if self.adaptive or self.symmetric is None:
            shared = self._shared_skewness(members, families) if learnt is None else learnt
        skewed = np.broadcast_to(
            to_members(~np.isnan(shared) | (self.symmetric is None), block.cells), usable.shape
        )
        kind = self.symmetric.kind if self.symmetric else "multinomial"
        measured["multipliers"] = np.where(skewed, KINDS.index("multinomial"), KINDS.index(kind))
        if (chosen := skewed & usable).any():
            drawn = Resampled.of(
                supt, curves, chosen, members.dof, members.curvature, self.replicates, self.seed
            )
            apart = np.abs(members.skewness) > to_members(shared, block.cells)
            sparse = False if members.sparse is None else members.sparse
            own = drawn.own(pivot_of(supt, self.link, measured) / members.inflation, apart | sparse)
            resampled = None if self.lone else drawn.maxima(own["widening"], families)
            measured |= {name: np.where(sparse, np.nan, values) for name, values in own.items()}
        return measured, (symmetric, Maxima(count, resampled))

    def member_maxima(self, members: Members, curves: Curves, families: int) -> Floats | None:
        return self._symmetric_maxima(curves, members.status == Status.OK, families)

    def _symmetric_maxima(self, curves: Curves, usable: Bools, families: int) -> Floats | None:
        """(1 or e, families, b), over the (e, k) members that are ``usable``."""
        from xband.numerics.draw_summaries import family_maxima

        if (sampler := self.symmetric) is None or self.lone:
            return None
        signs = np.where(usable.ravel(), -1.0 if self.supt.side == "upper" else 1.0, np.nan)
        of_batch = partial(
            family_maxima, factors=signs, absolute=self.supt.tails == 2, families=len(usable) * families
        )
        maxima = np.hstack(list(map(of_batch, sampler.batches(self.for_symmetric(curves), families))))
        maxima = maxima.reshape(len(usable), families, -1)
        if self.supt.joint_estimands:
            maxima = maxima.max(axis=0, keepdims=True)
        return sampler.to_errors(maxima, self.drawn_units)

    def calibrations(self, measured: Fields, maxima: tuple[Maxima, ...]) -> list[Calibration]:
        (symmetric, resampled), sampler = maxima, self.symmetric
        drawn_dof = sampler.dof(self.drawn_units) if sampler else np.inf
        # Only under studentised normal multipliers does each member follow Student's t exactly.
        rotated = sampler is not None and sampler.kind == "normal" and sampler.studentize
        if rotated and symmetric.scores is not None:
            symmetric, drawn_dof = self._widened_for_rank(symmetric, drawn_dof), max(drawn_dof, 1)
        found: list[Calibration] = [
            (StudentPivots(self.supt, self.link, measured, drawn_dof, rotated), symmetric)
        ]
        if "widening" in measured:
            found.append((BootstrapT(self.supt, self.link, measured), resampled))
        return found

    def _widened_for_rank(self, maxima: Maxima, drawn_dof: float) -> Maxima:
        """Less the bias of correlations that rest on few units.

        Curves that lie in a few directions look correlated when they are not, so their maximum comes out too
        small. This undoes that to first order in one over the number of directions.
        """
        ordered, count = maxima.ordered, self.replicates
        if drawn_dof < 1:  # two units show no correlation
            return replace(maxima, scores=np.full_like(ordered, np.inf))
        alone = -scipy.special.ndtri(np.arange(count, 0, -1) / (self.supt.tails * (count + 1)))
        gain = np.maximum(ordered, 0) ** 2 - np.maximum(alone, 0) ** 2
        excess = maxima.inverse_dof / maxima.members - 1 / (self.drawn_units - 1)
        added = np.maximum(gain, 0) ** 2 * np.maximum(excess, 0)[..., None] / 2
        return replace(maxima, scores=np.where(added > 0, np.sqrt(ordered**2 + added), ordered))


class StudentPivots(Pivots):
    """Student's t with the measured "dof", scaled by "inflation". Scores are t values with ``drawn_dof``."""

    def __init__(
        self, supt: SupT, link: Link | None, measured: Fields, drawn_dof: float, exact: bool
    ) -> None:
        super().__init__(supt, link, measured)
        self.dof, self.drawn_dof, self.exact = measured["dof"], drawn_dof, exact
        self.t = self.pivot / measured["inflation"]
        self.one_tail = t_tail(self.dof, self.t)
        self.same = np.isclose(self.dof, drawn_dof)

    def pointwise(self) -> tuple[Limits, Floats]:
        critical = t_critical(self.dof, (1 - self.supt.level) / self.supt.tails)
        return self.at(critical * self.measured["inflation"]), self.tail()

    def tail(self) -> Floats:
        return np.minimum(self.supt.tails * self.one_tail, 1.0)

    def score(self) -> Floats:
        return (
            self.t
            if self.same.all()
            else np.where(self.same, self.t, t_critical(self.drawn_dof, self.one_tail))
        )

    def score_of_tail(self, probability: Floats) -> Floats:
        return t_critical(self.drawn_dof, probability / self.supt.tails)

    def limits(self, score: Floats) -> Limits:
        """A member with other degrees of freedom goes equally far into its own tail."""
        if not self.same.all():
            score = np.where(self.same, score, t_critical(self.dof, t_tail(self.drawn_dof, score)))
        return self.at(score * self.measured["inflation"])
