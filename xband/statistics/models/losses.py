"""What a fit minimises, and the local problem that gives its next step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from xband.protocols import Floats, Ints
from xband.statistics.models.noise_fit import fit_noise, free_positions
from xband.statistics.models.observation import ObservationModel

Local = dict[str, Floats]  # what is known at the current point of each fit; every array leads with m


@dataclass(frozen=True, eq=False)
class Sample:
    """The data of m fits. Series lie end to end along the last axis, of length series x n."""

    y: Floats  # zero where the weight is
    weights: Floats
    known: Floats  # (m, fixed parameters)
    trials: Floats | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Ints | slice) -> "Sample":
        trials = None if self.trials is None else self.trials[rows]
        return Sample(self.y[rows], self.weights[rows], self.known[rows], trials)


class Working(NamedTuple):
    """A loss near a curve, as least squares: its gradient by the curve is ``-weights * residuals``."""

    loss: Floats  # (m,)
    scale: Floats  # (m,) the size against which a fall in the loss counts as small
    residuals: Floats
    weights: Floats
    noise: Floats  # (m, fitted noise parameters)


def residuals_of(sample: Sample, mu: Floats) -> Floats:
    residuals = sample.y - mu
    # The model may be undefined where nothing was observed.
    return residuals if np.isfinite(residuals.sum()) else np.where(sample.weights > 0, residuals, 0.0)


def weighted_sum(weights: Floats, values: Floats) -> Floats:
    return (weights * values).sum(axis=-1)


@dataclass(frozen=True)
class Squares:
    """Half the weighted sum of squares."""

    root_mean: bool = False

    def working(self, sample: Sample, mu: Floats) -> Working:
        residuals = residuals_of(sample, mu)
        total = np.einsum("mn,mn,mn->m", sample.weights, residuals, residuals)
        return Working(total / 2, total, residuals, sample.weights, np.empty((len(mu), 0)))

    def reported(self, sample: Sample, mu: Floats) -> Floats:
        total = self.working(sample, mu).scale
        return np.sqrt(total / sample.weights.sum(axis=1)) if self.root_mean else total

    def local(self, sample: Sample, curves: Floats, nudges: Floats) -> Local:
        from xband.numerics.gauss_newton import normal_equations

        loss, scale, residuals, weights, noise = self.working(sample, curves[0])
        gradient, hessian, size = normal_equations(curves, nudges, residuals, weights)
        effect = np.einsum("mpp->mp", hessian).copy()
        return {
            "loss": np.where(np.isfinite(effect.sum(axis=1) + gradient.sum(axis=1)), loss, np.nan),
            "scale": scale,
            "noise": noise,
            "gradient": gradient,
            "hessian": hessian,
            "effect": effect,
            "reach": np.sqrt(size[:, None] / effect),
        }

    def propose(
        self, local: Local, damping: Floats, metric: Floats, below: Floats, above: Floats
    ) -> tuple[Floats, Floats]:
        """Steps within [below, above], and the fall in the loss that they promise."""
        from xband.numerics.gauss_newton import bounded_steps

        return bounded_steps(local["gradient"], local["hessian"], damping[:, None] * metric, below, above)


@dataclass(frozen=True)
class Absolute(Squares):
    """The weighted sum of absolute residuals."""

    def working(self, sample: Sample, mu: Floats) -> Working:
        residuals = residuals_of(sample, mu)
        total = weighted_sum(sample.weights, np.abs(residuals))
        return Working(total, total, residuals, sample.weights, np.empty((len(mu), 0)))

    def reported(self, sample: Sample, mu: Floats) -> Floats:
        return self.working(sample, mu).loss / sample.weights.sum(axis=1)

    def local(self, sample: Sample, curves: Floats, nudges: Floats) -> Local:
        return super().local(sample, curves, nudges) | {
            "slopes": slopes_of(curves, nudges, sample.weights),
            "residuals": residuals_of(sample, curves[0]),
            "weights": sample.weights.copy(),
        }

    def propose(
        self, local: Local, damping: Floats, metric: Floats, below: Floats, above: Floats
    ) -> tuple[Floats, Floats]:
        from xband.numerics.least_absolute import absolute_steps

        # Damping shrinks a box about the current point, measured in what would undo the residuals.
        squares = weighted_sum(local["weights"], local["residuals"] ** 2)
        radius = np.sqrt(squares[:, None] / metric) / np.sqrt(np.maximum(damping, 1e-8))[:, None]
        radius = np.where(np.isfinite(radius), radius, 0.0)
        box = np.maximum(below, -radius), np.minimum(above, radius)
        return absolute_steps(local["slopes"], local["residuals"], local["weights"], *box)


@dataclass(frozen=True)
class Likelihood(Squares):
    """Minus the weighted log-likelihood, at the noise parameters that suit each curve best."""

    families: Sequence[ObservationModel] = ()

    def parts(self, sample: Sample) -> Iterator[tuple[ObservationModel, slice, list[Any]]]:
        """Each series' model, its columns, and its noise parameters: None where they are fitted."""
        n = sample.y.shape[1] // len(self.families)
        for i, family in enumerate(self.families):
            columns = slice(i * n, (i + 1) * n)
            given = [
                sample.trials[:, columns] if name == "trials" and sample.trials is not None else value
                for name, value in family.parameters.items()
            ]
            yield family, columns, given

    def at(self, sample: Sample, noise: Floats) -> Iterator[tuple[ObservationModel, slice, list[Any]]]:
        """``parts``, with the columns of (m, fitted noise parameters) filled in."""
        fitted = iter(noise.T[:, :, None])
        for family, columns, given in self.parts(sample):
            yield family, columns, [next(fitted) if value is None else value for value in given]

    def working(self, sample: Sample, mu: Floats) -> Working:
        loss, fitted = np.zeros(len(mu)), [np.empty((len(mu), 0))]
        residuals, weights = np.empty_like(mu), np.empty_like(mu)
        for family, columns, given in self.parts(sample):
            y, curve, own = sample.y[:, columns], mu[:, columns], sample.weights[:, columns]
            noise = fit_noise(family, y, curve, own, given)
            used = own > 0
            fitted += [
                np.where(np.asarray(used.any(axis=1))[:, None], noise[i], np.nan)
                for i in free_positions(family)
            ]
            loss += weighted_sum(own, np.where(used, family.misfit(y, curve, *noise), 0.0))
            residual, precision = family.working(y, curve, *noise)
            residuals[:, columns] = np.where(used, residual, 0.0)
            weights[:, columns] = np.where(used, own * precision, 0.0)
        return Working(loss, sample.weights.sum(axis=1), residuals, weights, np.concatenate(fitted, axis=1))

    def reported(self, sample: Sample, mu: Floats) -> Floats:
        total = np.zeros(len(mu))
        for family, columns, noise in self.at(sample, self.working(sample, mu).noise):
            own, density = (
                sample.weights[:, columns],
                family.log_density(sample.y[:, columns], mu[:, columns], *noise),
            )
            total -= weighted_sum(own, np.where(own > 0, density, 0.0))
        return total


def slopes_of(curves: Floats, nudges: Floats, weights: Floats) -> Floats:
    """The (m, p, series x n) Jacobian, zero where nothing was observed."""
    slopes = (curves[1:] - curves[0]).transpose(1, 0, 2) / nudges[:, :, None]
    return np.ascontiguousarray(np.where(weights[:, None] > 0, slopes, 0.0))


def as_proportions(sample: Sample) -> Sample:
    """The sample on the scale of the function's values."""
    if sample.trials is None:
        return sample
    return replace(sample, y=np.where(sample.weights > 0, sample.y / sample.trials, 0.0), trials=None)
