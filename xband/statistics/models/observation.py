"""Observation models: how values scatter about a model's curve.

Methods take arrays that broadcast, and then the noise parameters in the order of ``parameters``.
"""

from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import scipy

from xband.protocols import Argument, Floats

# An expected count of zero has no logarithm.
TINY = 1e-100


@dataclass(frozen=True, eq=False)
class ObservationModel:
    """The base of the observation models. A noise parameter that is None is fitted."""

    limits: ClassVar[dict[str, tuple[float, float]]] = {}  # of each noise parameter, while it is fitted
    lowest: ClassVar[float] = -np.inf  # new values below this are raised to it

    def __post_init__(self) -> None:
        for name, value in self.parameters.items():
            if (
                name in self.limits
                and value is not None
                and not (isinstance(value, Real) and 0 < float(value) < np.inf)
            ):
                raise ValueError(f"{name} must be a positive number, or None to fit it, not {value!r}.")

    @property
    def parameters(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def log_density(self, y: Floats, mu: Floats, *noise: Any) -> Floats:
        raise NotImplementedError

    def misfit(self, y: Floats, mu: Floats, *noise: Any) -> Floats:
        """Minus the log density, less any term that depends on nothing fitted."""
        return -self.log_density(y, mu, *noise)

    def working(self, y: Floats, mu: Floats, *noise: Any) -> tuple[Floats, Floats]:
        """Residuals and precisions of the least-squares problem that has this score and information."""
        raise NotImplementedError

    def stiffness(self, y: Floats, mu: Floats, *noise: Any) -> Floats | None:
        """The observed information over the expected, where its mean depends on the model being right."""
        return None

    def quantile(self, q: Floats, mu: Floats, *noise: Any) -> Floats:
        raise NotImplementedError

    def scale(self, *noise: Any) -> Any:
        """The factor from the function's value to the data's units."""
        return 1.0

    def guess(self, y: Floats, mu: Floats, shares: Floats) -> list[Floats]:
        """(m, 1) rough values of the noise parameters, from (m, n) weights that sum to 1."""
        return []

    def noise_scores(self, y: Floats, mu: Floats, *noise: Any) -> list[Floats]:
        """The log density's derivatives by the logarithm of each noise parameter."""
        return []


def _average(values: Floats, shares: Floats) -> Floats:
    return np.where(shares > 0, shares * values, 0.0).sum(axis=-1, keepdims=True)


def _positive(mu: Floats) -> Floats:
    return np.where(mu >= 0, np.maximum(mu, TINY), np.nan)


@dataclass(frozen=True, eq=False)
class Normal(ObservationModel):
    """Normal noise about the curve.

    Parameters
    ----------
    sigma
        The standard deviation. By default it is fitted, as the estimand "sigma".
    """

    sigma: float | None = None
    limits: ClassVar = {"sigma": (TINY, np.inf)}

    def _error(self, y: Floats, mu: Floats) -> Floats:
        return y - mu

    def log_density(self, y: Floats, mu: Floats, *noise: Any) -> Floats:
        return -0.5 * (self._error(y, mu) / noise[0]) ** 2 - np.log(np.sqrt(2 * np.pi) * noise[0])

    def working(self, y: Floats, mu: Floats, *noise: Any) -> tuple[Floats, Floats]:
        return y - mu, noise[0] ** -2.0

    def quantile(self, q: Floats, mu: Floats, *noise: Any) -> Floats:
        return mu + noise[0] * scipy.special.ndtri(q)

    def guess(self, y: Floats, mu: Floats, shares: Floats) -> list[Floats]:
        return [np.sqrt(_average(self._error(y, mu) ** 2, shares))]

    def noise_scores(self, y: Floats, mu: Floats, *noise: Any) -> list[Floats]:
        return [(self._error(y, mu) / noise[0]) ** 2 - 1]


@dataclass(frozen=True, eq=False)
class LogNormal(Normal):
    """Positive values whose logarithm is normal. The curve is their median.

    Parameters
    ----------
    sigma
        The standard deviation of the logarithm. By default it is fitted, as the estimand "sigma".
    """

    def _error(self, y: Floats, mu: Floats) -> Floats:
        return np.log(y) - np.log(mu)

    def log_density(self, y: Floats, mu: Floats, *noise: Any) -> Floats:
        return np.where(y <= 0, -np.inf, super().log_density(y, mu, *noise) - np.log(y))

    def working(self, y: Floats, mu: Floats, *noise: Any) -> tuple[Floats, Floats]:
        return mu * self._error(y, mu), (noise[0] * mu) ** -2.0

    def quantile(self, q: Floats, mu: Floats, *noise: Any) -> Floats:
        return _positive(mu) * np.exp(noise[0] * scipy.special.ndtri(q))


@dataclass(frozen=True, eq=False)
class StudentT(ObservationModel):
    """Heavy-tailed noise about the curve, which lets outliers count for little.

    Parameters
    ----------
    sigma
        The scale. By default it is fitted, as the estimand "sigma".
    df
        The degrees of freedom. None fits them, between 1 and 200, as the estimand "df".
    """

    sigma: float | None = None
    df: float | None = 4.0
    limits: ClassVar = {"sigma": (TINY, np.inf), "df": (1.0, 200.0)}

    def log_density(self, y: Floats, mu: Floats, *noise: Any) -> Floats:
        sigma, df = noise
        constant = scipy.special.betaln(0.5, df / 2) + np.log(sigma * np.sqrt(df))
        return -(df + 1) / 2 * np.log1p(((y - mu) / sigma) ** 2 / df) - constant

    def working(self, y: Floats, mu: Floats, *noise: Any) -> tuple[Floats, Floats]:
        sigma, df = noise
        return (y - mu) * (df + 3) / (df + ((y - mu) / sigma) ** 2), (df + 1) / (df + 3) / sigma**2

    def stiffness(self, y: Floats, mu: Floats, *noise: Any) -> Floats:
        sigma, df = noise
        square = ((y - mu) / sigma) ** 2
        return (df + 3) * (df - square) / (df + square) ** 2

    def quantile(self, q: Floats, mu: Floats, *noise: Any) -> Floats:
        return mu + noise[0] * scipy.special.stdtrit(noise[1], q)

    def guess(self, y: Floats, mu: Floats, shares: Floats) -> list[Floats]:
        spread = _average(np.abs(y - mu), shares)
        return [spread, np.full_like(spread, 5.0)]

    def noise_scores(self, y: Floats, mu: Floats, *noise: Any) -> list[Floats]:
        sigma, df = noise
        square = ((y - mu) / sigma) ** 2
        by_scale = (df + 1) * square / (df + square) - 1
        if self.df is not None:
            return [by_scale]
        gammas = scipy.special.digamma((df + 1) / 2) - scipy.special.digamma(df / 2)
        return [by_scale, (df * (gammas - np.log1p(square / df)) + by_scale) / 2]


@dataclass(frozen=True, eq=False)
class _Counts(ObservationModel):
    lowest: ClassVar = 0.0

    def _walk(self, q: Floats, guess: Floats, cdf: Floats, a: Any, b: Any, mu: Floats, *noise: Any) -> Floats:
        from xband.numerics.count_quantiles import walk_to_quantiles

        arrays = np.broadcast_arrays(q, guess, cdf, np.exp(self.log_density(guess, mu, *noise)), a, b)
        return walk_to_quantiles(*(np.array(x, np.float64).ravel() for x in arrays)).reshape(arrays[0].shape)


@dataclass(frozen=True, eq=False)
class Poisson(_Counts):
    """Counts whose mean and variance are the curve."""

    def misfit(self, y: Floats, mu: Floats, *noise: Any) -> Floats:
        return scipy.special.kl_div(y, _positive(mu))

    def log_density(self, y: Floats, mu: Floats, *noise: Any) -> Floats:
        return scipy.special.xlogy(y, _positive(mu)) - mu - scipy.special.gammaln(y + 1)

    def working(self, y: Floats, mu: Floats, *noise: Any) -> tuple[Floats, Floats]:
        return y - mu, 1 / _positive(mu)

    def quantile(self, q: Floats, mu: Floats, *noise: Any) -> Floats:
        guess = np.maximum(np.floor(mu + np.sqrt(mu) * scipy.special.ndtri(q)), 0)
        return self._walk(q, guess, scipy.special.pdtr(guess, mu), 0.0, mu, mu)


@dataclass(frozen=True, eq=False)
class NegativeBinomial(_Counts):
    """Overdispersed counts, with mean ``mu``, the curve, and variance ``mu + phi mu**2``.

    Parameters
    ----------
    phi
        The overdispersion. By default it is fitted, as the estimand "phi".
    """

    phi: float | None = None
    limits: ClassVar = {"phi": (1e-7, 1e4)}

    def log_density(self, y: Floats, mu: Floats, *noise: Any) -> Floats:
        size, odds = 1 / noise[0], noise[0] * _positive(mu)
        ways = -scipy.special.betaln(y + 1, size) - np.log(y + size)
        return np.where(y < 0, -np.inf, ways - y * np.log1p(1 / odds) - size * np.log1p(odds))

    def working(self, y: Floats, mu: Floats, *noise: Any) -> tuple[Floats, Floats]:
        return y - mu, 1 / (_positive(mu) * (1 + noise[0] * mu))

    def quantile(self, q: Floats, mu: Floats, *noise: Any) -> Floats:
        size, odds = 1 / noise[0], noise[0] * _positive(mu)
        guess = np.floor((1 + odds) * scipy.special.gammaincinv(size * odds / (1 + odds), q))
        cdf = scipy.special.betainc(size, guess + 1, 1 / (1 + odds))
        chance = odds / (1 + odds)
        return self._walk(q, guess, cdf, chance, (size - 1) * chance, mu, *noise)

    def guess(self, y: Floats, mu: Floats, shares: Floats) -> list[Floats]:
        return [_average((y - mu) ** 2 - mu, shares) / _average(mu**2 + TINY, shares)]

    def noise_scores(self, y: Floats, mu: Floats, *noise: Any) -> list[Floats]:
        size, odds = 1 / noise[0], noise[0] * mu
        gammas = scipy.special.digamma(y + size) - scipy.special.digamma(size)
        return [size * (np.log1p(odds) - gammas) + (y - mu) / (1 + odds)]


@dataclass(frozen=True, eq=False)
class Binomial(_Counts):
    """Successes out of ``trials``. The function returns their probability.

    Parameters
    ----------
    trials
        A number, or a DataArray or name that may run along the sample dimension and differ by cell.
    """

    trials: float | Argument

    def __post_init__(self) -> None:
        if self.trials is None or (isinstance(self.trials, Real) and not 1 <= float(self.trials) < np.inf):
            raise ValueError(f"trials must be at least 1, a DataArray or a name, not {self.trials!r}.")

    def scale(self, *noise: Any) -> Any:
        return noise[0]

    def misfit(self, y: Floats, mu: Floats, *noise: Any) -> Floats:
        divergence, trials = scipy.special.kl_div, noise[0]
        return divergence(y, trials * _positive(mu)) + divergence(trials - y, trials * _positive(1 - mu))

    def log_density(self, y: Floats, mu: Floats, *noise: Any) -> Floats:
        trials, xlogy = noise[0], scipy.special.xlogy
        ways = -scipy.special.betaln(y + 1, trials - y + 1) - np.log1p(trials)
        return ways + xlogy(y, _positive(mu)) + xlogy(trials - y, _positive(1 - mu))

    def working(self, y: Floats, mu: Floats, *noise: Any) -> tuple[Floats, Floats]:
        return y / np.maximum(noise[0], TINY) - mu, noise[0] / _positive(mu * (1 - mu))

    def quantile(self, q: Floats, mu: Floats, *noise: Any) -> Floats:
        trials = noise[0]
        spread = np.sqrt(trials * mu * (1 - mu))
        guess = np.clip(np.rint(trials * mu + spread * scipy.special.ndtri(q)), 0, trials)
        cdf = np.where(guess == trials, 1.0, scipy.special.betainc(trials - guess, guess + 1, 1 - mu))
        odds = mu / _positive(1 - mu)
        return self._walk(q, guess, cdf, -odds, (trials + 1) * odds, mu, trials)


FAMILIES = {
    kind.__name__: kind for kind in (Normal, LogNormal, StudentT, Poisson, NegativeBinomial, Binomial)
}
