"""How many independent values a serially dependent series is worth, for the purpose of its CDF.

The empirical CDF at a threshold is the mean of an indicator series, so the noise model gives its error.
Independent values would have the variance F (1 - F) / n there. Equating the two gives an effective n at each
of a few quantiles. The band is that of an independent sample of one size, which sums these up.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from xband.inference.distribution.confidence import Confidence
from xband.inference.distribution.sample import Sample
from xband.inference.screening import LEAST_DOF
from xband.inference.serial import NoiseModel
from xband.protocols import Axis, Block, Estimands, Fields, Floats
from xband.statistics.mean import GroupMeans

PROBED = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
# One indicator is a noisy guide, so their variances are averaged. But persistence can sit in one tail alone,
# as in droughts and cold spells, so the size is at most this multiple of the smallest.
MOST_ABOVE_SMALLEST = 1.5
# Sizes are rounded down to this many steps in a doubling, so that the cells of a map share calibrations.
STEPS_PER_DOUBLING = 24


@dataclass(frozen=True, eq=False)
class _Indicators:
    """As much of a ``Block`` as the noise model reads."""

    values: Floats  # (n, k)

    @property
    def cells(self) -> int:
        return self.values.shape[1]

    def read(self) -> Floats:
        return self.values[None]


@dataclass(frozen=True, eq=False)
class EffectiveSize:
    """A task that gives the field "effective": NaN for a series that is constant, infinite or empty."""

    models: tuple[NoiseModel, ...]  # a later one serves the series that an earlier one cannot fit
    confidence: Confidence

    @classmethod
    def along(cls, axis: Axis, confidence: Confidence) -> "EffectiveSize":
        share = GroupMeans(estimands=Estimands(["share"]), codes=np.zeros(len(axis.slots), np.int64))
        model = NoiseModel.along(axis, share)
        return cls((model,) if model.seasons is None else (model, NoiseModel(share, axis.slots)), confidence)

    @property
    def cell_bytes(self) -> int:
        return self.models[0].cell_bytes + 48 * len(self.models[0].slots)

    def __call__(self, block: Block) -> Fields:
        sample = Sample.read(block, (-np.inf, np.inf))
        # The band of a small effective sample has heavy tails of its own, so Student's factor is taken only
        # half way from the usual 2.5% tail to the band's, on a log scale.
        tail = np.sqrt(0.025 * (1 - self.confidence.level) / (2 * self.confidence.members(block)))
        thresholds = sample.empirical.ppf(PROBED[None]).T
        # Nothing lies above the greatest value, so there the step below it is probed.
        thresholds = np.where(thresholds < sample.most, thresholds, np.nextafter(sample.most, -np.inf))
        varies = np.isfinite(sample.most - sample.least) & (sample.most > sample.least)

        size = np.full(block.cells, np.nan)
        for model in self.models:
            cells = np.flatnonzero(varies & np.isnan(size))
            if len(cells):
                values = sample.values if len(cells) == block.cells else sample.values[:, cells]
                sizes = np.array([_worth(model, values, at, tail[cells]) for at in thresholds[:, cells]])
                harmonic = np.isfinite(sizes).sum(axis=0) / np.nansum(1 / sizes, axis=0)
                size[cells] = np.minimum(harmonic, MOST_ABOVE_SMALLEST * np.fmin.reduce(sizes))
        # However a series depends on itself, it is worth one value.
        size[np.isnan(size) & (varies | (sample.count <= LEAST_DOF))] = 1.0
        rounded = np.floor(2 ** (np.floor(STEPS_PER_DOUBLING * np.log2(size)) / STEPS_PER_DOUBLING))
        return {"effective": np.where(size >= sample.count, sample.count, np.maximum(rounded, 1))[None]}


def _worth(model: NoiseModel, values: Floats, thresholds: Floats, tail: Floats) -> Floats:
    indicators: Any = _Indicators(np.where(np.isnan(values), np.nan, values <= thresholds))
    fit = model.fit(indicators)
    # The error is itself estimated, which widens the band as Student's t widens an interval.
    doubt = scipy.special.stdtrit(fit.dof[0], tail) / scipy.special.ndtri(tail)
    return fit.estimate[0] * (1 - fit.estimate[0]) / (doubt * fit.std_error[0]) ** 2
