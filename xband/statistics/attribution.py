"""How a changing climate has altered the chance and the size of an extreme event."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from xband.core import Argument, Bools, Estimands, Estimator, Fit, Floats, Ints, Link, Source
from xband.core.units import derived
from xband.statistics.extremes import (
    SHAPE,
    Covariates,
    ExtremeFit,
    ExtremeModel,
    Level,
    check_level_of,
    check_options,
)

ESTIMANDS = ("probability_ratio", "intensity_change", "return_period")
# Near an upper end a probability goes as the distance to the power -1 / shape. This root of it is about
# linear in the parameters for the shapes of hot extremes, and so runs on smoothly to events beyond that end.
ROOT = 4
NEGLIGIBLE = 1e-6 ** (1 / ROOT)  # no limit is sought for a ratio or a period beyond a million


@dataclass(frozen=True, eq=False)
class Attribution:
    """How much likelier and more intense an event is in one climate than in another.

    The estimands are those of World Weather Attribution, from the model of :class:`ReturnLevel`:

    - ``probability_ratio``: the chance of the event or worse now, over that chance then. It is tested
      against 1, and is infinite if the event lies beyond the upper end of the distribution then.
    - ``intensity_change``: how much an event that rare has grown, in the units of the data; or in percent,
      with ``model="scale"``. It is tested against 0.
    - ``return_period``: of the event now, in years.

    Limits follow the profile likelihood, and may be 0 or infinite. If the event lies beyond the upper end in
    both climates, the ratio gets a ``status``. ``std_error`` is on a transformed scale, except for a shift.

    Parameters
    ----------
    event
        Its size: a number, or a DataArray with one for each cell. For low extremes, change the sign of the
        data and of the event.
    covariate
        A series that stands for the climate, such as smoothed global temperature or ``"time"``; or several.
    at
        ``(then, now)``: the covariate's values in the two climates; years, if it is dates. With several
        covariates each is a mapping by name, in which those that are left out take their last values.
    model, threshold, decluster
        As for :class:`ReturnLevel`. The event must lie above the threshold.

    References
    ----------
    Philip et al. (2020), A protocol for probabilistic extreme event attribution analyses, Advances in
    Statistical Climatology, Meteorology and Oceanography 6.

    Examples
    --------
    >>> warming = xr.DataArray(np.linspace(0, 1.2, 100), dims="time")
    >>> hottest = 33 + 3 * warming + np.random.default_rng(0).gumbel(size=100)
    >>> band = xb.bands(hottest, xb.Attribution(38, warming, at=(0, 1.2)), seed=0)
    >>> bool(band.lower.sel(estimand="probability_ratio") > 1)
    True
    """

    event: float | Argument
    covariate: Argument | Sequence[Argument] | Mapping[str, Argument]
    at: tuple[Any, Any]
    model: str = "shift"
    threshold: float | Argument | None = None
    decluster: int | None = None

    def __post_init__(self) -> None:
        check_level_of("event", self.event)
        if self.covariate is None:
            raise TypeError("covariate must be a series that stands for the climate, such as 'time'.")
        if isinstance(self.at, Mapping | str) or not np.iterable(self.at) or len(self.at) != 2:
            raise TypeError(f"at must be (then, now), the covariate in the two climates, not {self.at!r}.")
        check_options(self.covariate, self.model, self.threshold, self.decluster)
        if isinstance(self.event, Real) and isinstance(self.threshold, Real) and self.event <= self.threshold:
            raise ValueError(
                f"event={self.event} must lie above threshold={self.threshold}. Lower the threshold."
            )

    def bind(self, source: Source) -> Estimator:
        covariates, scales = Covariates.of(source, self.covariate), self.model == "scale"
        at = np.array([covariates.point(each) for each in self.at])
        if (at[0] == at[1]).all():
            raise ValueError(f"at={self.at!r} names one climate twice. Give (then, now).")
        scale = _Scale(percent=scales, of_peaks=self.threshold is not None)
        return _Attribution(
            estimands=Estimands(
                ESTIMANDS, units=["1", "%" if scales else derived(), "year"], long_name="attribution of {}"
            ),
            null=(1.0, 0.0, np.nan),
            link=Link(scale.forward, scale.inverse),
            event=Level.of(source, self.event, "event"),
            **ExtremeModel.parts(
                source, "Attribution", covariates, at, self.model, self.threshold, self.decluster
            ),
        )


@dataclass(frozen=True)
class _Scale:
    """The link of (..., e, k) estimands. Its inverse is level where the event is beyond the upper end."""

    percent: bool
    of_peaks: bool

    def forward(self, values: Floats) -> Floats:
        ratio, change, period = _apart(values)
        rate = 1 / period if self.of_peaks else -np.log1p(-np.minimum(1 / period, 1))
        angle = np.arctan(np.maximum(ratio, 0) ** (1 / ROOT)) - np.pi / 4
        return _together(angle, np.log1p(change / 100) if self.percent else change, -(rate ** (1 / ROOT)))

    def inverse(self, values: Floats) -> Floats:
        angle, change, root = _apart(values)
        ratio = np.where(angle >= np.pi / 4, np.inf, np.tan(np.maximum(angle + np.pi / 4, 0)) ** ROOT)
        rate = np.maximum(-root, 0) ** ROOT
        period = 1 / np.abs(rate if self.of_peaks else np.expm1(-rate))
        return _together(ratio, 100 * np.expm1(change) if self.percent else change, period)


def _apart(values: Floats) -> Floats:
    return np.moveaxis(values.reshape(*values.shape[:-2], -1, len(ESTIMANDS), values.shape[-1]), -2, 0)


def _together(*values: Floats) -> Floats:
    return np.stack(values, axis=-2).reshape(*values[0].shape[:-2], -1, values[0].shape[-1])


class _AttributionFit(ExtremeFit):
    estimator: "_Attribution"

    @cached_property
    def event(self) -> Floats:
        return self.estimator.event.by_cell(self.values)

    def _roots(self, cells: Ints, points: Floats, at: Floats) -> tuple[Floats, Floats]:
        """Of the event's yearly rate and of its chance; mirrored below zero beyond the upper end."""
        shape, standard = points[..., SHAPE], self.standard(cells, points, at, self.event[cells])
        beyond = (shape < 0) & (shape * standard < -1)
        rate = self.exceedances(cells, points, np.where(beyond, -2 / shape - standard, standard))
        chance = rate if self.estimator.threshold is not None else np.where(beyond, rate, -np.expm1(-rate))
        sign = np.where(beyond, -1.0, 1.0)
        return sign * rate ** (1 / ROOT), sign * chance ** (1 / ROOT)

    def target(self, estimands: Ints, cells: Ints, points: Floats) -> Floats:
        model = self.estimator
        (_, then), (rate, now) = (self._roots(cells, points, at) for at in model.at)
        change = self.effect(points, model.at[1] - model.at[0]) * (
            1 if model.scales else self.sample.spread[cells]
        )
        return np.choose(estimands, [np.arctan2(now - then, now + then), change, -rate])

    def overshoot(self, estimands: Ints, cells: Ints, points: Floats, values: Floats, upper: Bools) -> Floats:
        ratio = np.where(upper, values, -values) - np.pi / 4 + NEGLIGIBLE
        return np.choose(estimands, [ratio, -1.0, np.where(upper, values + NEGLIGIBLE, -1.0)])[None]

    def defined(self) -> Bools:
        cells = np.arange(len(self.point))
        possible = np.maximum(*(self._roots(cells, self.point, at)[0] for at in self.estimator.at)) > 0
        above = np.full(len(cells), True) if self.estimator.threshold is None else self.event > self.threshold
        return np.stack([possible & above, np.full(len(cells), True), above])

    def bounds(self) -> tuple[Floats, Floats]:
        return np.array(-np.inf), np.array(np.inf)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Attribution(ExtremeModel):
    fit_class: type[Fit[Any]] = _AttributionFit
    event: Level

    # A ratio of 1 and no change are one hypothesis. Only the root itself gives them one p-value.
    scales_horizontally: ClassVar = False
