"""A model bound to the rows of one call."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from xband import options
from xband.numerics.threads import spans
from xband.numerics.warp import warped
from xband.protocols import Estimator, Floats, Ints, Linearization, Outcome, Refits
from xband.schemes.streams import Stream
from xband.statistics.models.influence import linearized
from xband.statistics.models.inputs import Input, end_to_end, per_cell
from xband.statistics.models.losses import (
    Absolute,
    Likelihood,
    Sample,
    Squares,
    as_proportions,
    slopes_of,
    weighted_sum,
)
from xband.statistics.models.optimiser import Optimiser, Solution, Stencil, lower_of

# Model values in one call of the function: enough to hide Python's overhead, and few enough to stay in cache.
BATCH_VALUES = 2**17
LEAST_BATCH = 1024
REMEMBERED = 4


class _Memo(dict[bytes, Solution]):
    """The latest fits, since one call asks for each several times. A copy in a graph starts empty."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundModel(Estimator):
    """The first ``series`` channels are the observations. Estimands are the parameters, then the noise's."""

    optimiser: Optimiser
    p0: tuple[Input, ...]
    known: tuple[Input, ...]
    weights: tuple[Input, ...]  # for each series, or none
    trials: tuple[Input, ...]
    normalize: bool
    starts: int
    noise_limits: Floats  # (fitted noise parameters, 2)
    logarithmic: Floats  # (e,) 1 for an estimand whose errors are symmetric in its logarithm, else 0
    seed: int = 0  # of the further starts of the fit itself
    _memo: _Memo = field(default_factory=_Memo, init=False, repr=False)

    @property
    def series(self) -> int:
        return self.optimiser.curve.count

    @property
    def has_observation_model(self) -> bool:
        return isinstance(self.optimiser.loss, Likelihood)

    def estimate(self, values: Floats) -> Floats:
        fit = self.solution(values)
        return np.concatenate([fit.parameters, fit.noise], axis=1).T

    def fitted(self, values: Floats) -> Floats:
        return self.report(values)[0]

    def report(self, values: Floats) -> tuple[Floats, Floats]:
        """The (series, n, k) fitted values, and the loss as the user knows it."""
        sample = self._scaled(self._sample(values))
        mu = self._curves(sample, self.solution(values))
        loss = self.optimiser.loss.reported(sample, mu)
        fitted = mu if sample.trials is None else mu * sample.trials
        return _as_channels(fitted, self.series), np.where(np.isnan(mu).all(axis=1), np.nan, loss)

    def linearize(self, values: Floats) -> Linearization:
        sample, fit = self._scaled(self._sample(values)), self.solution(values)
        stencil = self._stencil(values, sample, fit)
        return linearized(self.optimiser.loss, sample, fit, stencil, self.series, self.logarithmic)

    def solution(self, values: Floats) -> Solution:
        key = hashlib.sha256(np.ascontiguousarray(values).data).digest()
        if (fit := self._memo.get(key)) is None:
            sample, start = self._scaled(self._sample(values)), self._start(values)
            parts = [slice(s.start, s.stop) for s in spans(len(start), self._batch)]
            fits = [self._from_guess(sample[part], start[part]) for part in parts]
            self._memo[key] = fit = Solution(*map(np.concatenate, zip(*fits, strict=True)))
            for stale in list(self._memo)[:-REMEMBERED]:
                self._memo.pop(stale, None)
        return fit

    def refit(
        self,
        values: Floats,
        replicates: range,
        seed: int,
        *,
        weights: Floats | None = None,
        observations: Floats | None = None,
    ) -> Refits:
        base = self._sample(values)

        def sample_of(draws: Ints, cells: Ints) -> Sample:
            sample = base[cells]
            if weights is not None:
                by_series = sample.weights.reshape(len(cells), self.series, -1)
                by_series *= weights[draws, None]
            if observations is not None:
                sample = self._with_values(sample, observations[draws, :, :, cells].reshape(len(cells), -1))
            return self._scaled(sample)

        further = self._further_starts(Stream(seed, "starts"), replicates)
        return self._refits(values, len(replicates), self.optimiser, sample_of, further)

    def displaced(self, values: Floats, errors: Floats) -> Refits:
        # Fitting the curve that the errors imply keeps the draws on a curved ridge, and within the bounds.
        base, fit, p = self._scaled(self._sample(values)), self.solution(values), len(self.p0)
        curves, nudges, _ = self._stencil(values, base, fit)
        weights = np.nan_to_num(self.optimiser.loss.working(base, curves[0]).weights)
        mu, slopes = np.where(weights > 0, curves[0], 0.0), slopes_of(curves, nudges, weights)

        unknown, errors = np.isnan(errors), np.nan_to_num(errors)

        def sample_of(draws: Ints, cells: Ints) -> Sample:
            target = mu[cells]
            for j in range(p):
                target += errors[draws, j, cells, None] * slopes[cells, j]
            return Sample(target, weights[cells], base.known[cells])

        moved = self._refits(values, len(errors), replace(self.optimiser, loss=Squares()), sample_of, None)
        shift = errors[:, p:]
        if self.logarithmic.any() and (table := self.linearize(values).bend) is not None:
            shift = warped(table[:, p:], shift)
        noise = np.clip(fit.noise.T + shift, *self.noise_limits.T[:, :, None])
        moved.estimates[:, p:] = np.where((moved.outcomes > Outcome.NOT_CONVERGED)[:, None], np.nan, noise)
        # The data may tell some parameters' errors and not others'.
        moved.estimates[unknown] = np.nan
        moved.outcomes[unknown.all(axis=1) & (fit.outcomes <= Outcome.NOT_CONVERGED)] = Outcome.TOO_FEW_VALUES
        return moved

    def simulate(self, values: Floats, cell_numbers: Ints, replicates: range, seed: int) -> Floats:
        loss, sample, fit = self.optimiser.loss, self._sample(values), self.solution(values)
        if not isinstance(loss, Likelihood):
            raise ValueError(
                "The model has no observation model; give it one, such as observation=Poisson()."
            )
        mu = self._curves(sample, fit)
        positions = cell_numbers.astype(np.int64).reshape(-1, 1) * mu.shape[1] + np.arange(mu.shape[1])
        drawn = Stream(seed, "observations").uniform(replicates, positions.ravel()).reshape(-1, *mu.shape)
        for family, columns, noise in loss.at(sample, fit.noise):
            drawn[..., columns] = family.quantile(drawn[..., columns], mu[:, columns], *noise)
        return _as_channels(np.where(sample.weights > 0, drawn, np.nan), self.series)

    @property
    def _batch(self) -> int:
        each = (len(self.p0) + 1) * self.series * len(self.optimiser.curve.t)
        fitting = options.current().block_bytes // (4 * 8 * each)
        return max(1, min(fitting, max(BATCH_VALUES // each, LEAST_BATCH)))

    def _sample(self, values: Floats) -> Sample:
        extra = values[self.series :]
        y = np.ascontiguousarray(values[: self.series].transpose(2, 0, 1)).reshape(values.shape[2], -1)
        weights = np.ones_like(y)
        if self.weights:
            weights = np.nan_to_num(end_to_end(self.weights, extra), posinf=np.inf)
            if (weights < 0).any():
                raise ValueError("weights must be non-negative. Give a value 0 to leave it out.")
        trials = end_to_end(self.trials, extra) if self.trials else None
        used = ~np.isnan(y) if trials is None else ~np.isnan(y) & (trials > 0)
        weights = np.ascontiguousarray(np.where(used, weights, 0.0))
        return Sample(np.where(weights > 0, y, 0.0), weights, per_cell(self.known, extra), trials)

    def _with_values(self, sample: Sample, y: Floats) -> Sample:
        weights = np.where(np.isnan(y), 0.0, sample.weights)
        if isinstance(self.optimiser.loss, Likelihood):
            for family, columns, given in self.optimiser.loss.parts(sample):
                most = given[0] if "trials" in family.parameters else np.inf
                y[:, columns] = np.clip(y[:, columns], family.lowest, most)
        return replace(sample, y=np.where(weights > 0, y, 0.0), weights=weights)

    def _scaled(self, sample: Sample) -> Sample:
        """With ``normalize``, the weights that divide each series' residuals by its root mean square."""
        if not self.normalize:
            return sample
        y, weights = (array.reshape(len(sample), self.series, -1) for array in (sample.y, sample.weights))
        square = weighted_sum(weights, y**2) / weights.sum(axis=-1)
        size = np.where(
            square > 0, np.sqrt(square) if isinstance(self.optimiser.loss, Absolute) else square, 1.0
        )
        return replace(sample, weights=(weights / size[..., None]).reshape(len(sample), -1))

    def _start(self, values: Floats) -> Floats:
        return np.clip(per_cell(self.p0, values[self.series :]), self.optimiser.lower, self.optimiser.upper)

    def _sizes(self, start: Floats) -> Floats:
        return np.where(
            np.abs(start) > 0, np.abs(start), np.minimum(self.optimiser.upper - self.optimiser.lower, 1.0)
        )

    def _curves(self, sample: Sample, fit: Solution) -> Floats:
        found = fit.outcomes <= Outcome.NOT_CONVERGED
        mu = np.full(sample.y.shape, np.nan)
        if found.any():
            mu[found] = self.optimiser.curve.checked(
                np.concatenate([fit.parameters, sample.known], axis=1)[found]
            )
        return mu

    def _stencil(self, values: Floats, sample: Sample, fit: Solution) -> Stencil:
        """At the fit; a cell without one is given its start, so that the function never sees NaN."""
        start = self._start(values)
        points = np.where(np.isnan(fit.parameters), start, fit.parameters)
        optimiser = self.optimiser
        if not optimiser.curve.holds_for(np.concatenate([points, sample.known], axis=1)):
            optimiser = replace(optimiser, curve=replace(optimiser.curve, batched=False))
        return optimiser.stencil(points, sample.known, self._sizes(start) / 100)

    def _from_guess(self, sample: Sample, start: Floats) -> Solution:
        sizes = self._sizes(start)
        fit = self._cold(self.optimiser, sample, start, sizes)
        further = self._further_starts(Stream(self.seed, "first starts"), range(1))
        for other in () if further is None else further[0]:
            fit = lower_of(fit, self._cold(self.optimiser, sample, np.tile(other, (len(start), 1)), sizes))
        return fit

    def _cold(self, optimiser: Optimiser, sample: Sample, start: Floats, sizes: Floats) -> Solution:
        """Other losses are awkward far from the data, so they also start from the least-squares fit."""
        fit = optimiser.solve(sample, start, sizes)
        if type(optimiser.loss) is Squares:
            return fit
        near = replace(optimiser, loss=Squares()).solve(as_proportions(sample), start, sizes).parameters
        return lower_of(optimiser.solve(sample, np.where(np.isnan(near), start, near), sizes), fit)

    def _further_starts(self, stream: Stream, replicates: range) -> Floats | None:
        """(b, starts - 1, p): a Latin hypercube over the bounds for each replicate."""
        if self.starts == 1:
            return None
        count, (lower, upper) = self.starts - 1, (self.optimiser.lower, self.optimiser.upper)
        draws = stream.uniform(replicates, 2 * count * len(lower)).reshape(len(replicates), 2, count, -1)
        return lower + (upper - lower) * (draws[:, 0].argsort(axis=1) + draws[:, 1]) / count

    def _refits(
        self,
        values: Floats,
        count: int,
        optimiser: Optimiser,
        sample_of: Callable[[Ints, Ints], Sample],
        further: Floats | None,
    ) -> Refits:
        """Solve ``sample_of(replicates, cells)`` for every pair, each from its cell's fit."""
        fit, sizes = self.solution(values), self._sizes(self._start(values))
        shared = self._stencil(values, self._sample(values), fit)
        estimates = np.full((count, len(self.estimands), len(sizes)), np.nan)
        outcomes = np.tile(fit.outcomes, (count, 1))
        found = np.flatnonzero(fit.outcomes <= Outcome.NOT_CONVERGED)
        for span in spans(count * len(found), self._batch):
            draws, cells = np.divmod(np.arange(span.start, span.stop), len(found))
            cells = found[cells]
            sample = sample_of(draws, cells)
            best = optimiser.solve(sample, fit.parameters[cells], sizes[cells], shared.take(cells))
            for other in () if further is None else further[draws].transpose(1, 0, 2):
                best = lower_of(best, optimiser.solve(sample, np.ascontiguousarray(other), sizes[cells]))
            found_values = np.concatenate([best.parameters, best.noise], axis=1)
            estimates[draws, : found_values.shape[1], cells], outcomes[draws, cells] = (
                found_values,
                best.outcomes,
            )
        return Refits(estimates, outcomes)


def _as_channels(array: Floats, series: int) -> Floats:
    """From (..., k, series x n) to (..., series, n, k)."""
    return np.ascontiguousarray(np.moveaxis(array.reshape(*array.shape[:-1], series, -1), -3, -1))
