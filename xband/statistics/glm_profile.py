"""The profile likelihood of the contrasts of a generalised linear model.

With many events under a contrast, its first four cumulants give the profile. With few, refits trace it.
Arrays are (k, e) unless noted. Of two sides, the first is down.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from xband.core import ROOTS, Bools, Floats, Ints, Profile
from xband.statistics.events import at_roots, model_share

# Refits aim at the first five of these roots. The others follow from the last refit.
AIMS, REFITTED = np.array([1.2, 2.2, 3.1, 4.1, 6.5, 13.0, 30.0]), 5
# With this many effective events, the series is within a few percent of the traced profile at a root of 3.
MANY_EVENTS = 12.0
MOST_EVALUATIONS = 80


class FittedRows(NamedTuple):
    """(k, n) each, at the fit, and zero in the rows that are left out."""

    residual: Floats  # times the prior weight: the score of the linear predictor
    variance: Floats  # of that residual, under the family
    slope: Floats  # the third cumulant over the variance
    at_bound: Bools  # no events, or no failures

    def dispersion(self, terms: Ints) -> Floats:
        """(k,). Unlike Pearson's, it is not ruled by one event where the mean is small."""
        count = np.count_nonzero(self.variance, axis=1)
        squares = np.vecdot(self.residual, self.residual) * count / np.maximum(count - terms, 1)
        return squares / self.variance.sum(axis=1)


class Cumulants(NamedTuple):
    """Of a contrast's error, which is the sum of the residuals times their leverages on it."""

    second: Floats  # under the family
    third: Floats
    fourth: Floats  # less what the other terms take up
    fourth_power: Floats  # the sum of the variances times that power of the leverages
    sandwich: Floats
    at_bound: Floats  # the part of the second that such rows give
    concentration: Floats  # the sum of the squares of each row's part of the second
    grown: Floats  # the second under the rows' ``growing`` variances

    @classmethod
    def of(
        cls, leverage: Floats, rows: FittedRows, absorbed: Callable[[Floats], Floats], growing: Floats
    ) -> "Cumulants":
        """From (k, e, n) leverages, which are overwritten. ``absorbed`` gives the information of a score."""
        from xband.numerics.glm import leverage_sums

        slope = np.ascontiguousarray(rows.slope + np.zeros(rows.variance.shape))
        grown = np.einsum("ken,ken,kn->ke", leverage, leverage, growing)
        sums = cls(
            *leverage_sums(
                leverage, rows.residual, rows.variance, slope, np.ascontiguousarray(rows.at_bound)
            ),
            grown,  # type: ignore[call-arg]
        )
        return sums._replace(fourth=sums.fourth - 3 * absorbed(leverage))

    def variance(
        self, rows: FittedRows, quantum: Floats, terms: Ints, kurtosis: Floats
    ) -> tuple[Floats, Floats]:
        """Each contrast's variance on independent rows, and the share in it of the family's own.

        The dispersion of few events is at least the (k,) ``quantum``, the size of one. ``kurtosis`` is
        the (k,) excess of the standardised residuals.
        """
        squares, count = np.square(rows.residual), np.count_nonzero(rows.variance, axis=1)
        rarity = self.fourth_power / self.second**2
        heaviness = rows.variance.sum(axis=1) * np.vecdot(squares, squares) / squares.sum(axis=1) ** 2
        modelled = self.second * np.maximum(rows.dispersion(terms), quantum)[:, None]
        sandwich = self.sandwich * (count / np.maximum(count - terms, 1))[:, None]
        # Rows that mostly hold events show their own dispersion. With long tails, the model may raise it.
        share = model_share(rarity * heaviness[:, None]) * np.minimum(2 * self.at_bound / self.second, 1.0)
        raising = np.fmax(share, model_share(self.concentration / self.second**2 * kurtosis[:, None]))
        # Not, though, to the dispersion of much larger counts elsewhere in the record.
        local = modelled * np.minimum(self.grown / self.second, 1.0)
        variance = (
            sandwich + share * (modelled - sandwich) + (raising - share) * np.fmax(local - sandwich, 0.0)
        )
        least = self.second * quantum[:, None] * model_share(quantum[:, None] * rarity)
        return np.maximum(variance, least), share

    def series(self, variance: Floats) -> Floats:
        """(len(ROOTS), k, e) offsets from the estimate, by reverting the series of the deviance."""
        dispersion, roots = variance / self.second, ROOTS[:, None, None]
        skewness = self.third / self.second**1.5 * np.sqrt(dispersion)
        kurtosis = self.fourth / self.second**2 * dispersion
        roots = roots + (roots * skewness > 0) * skewness / 6  # r*, as in ``traced_values``
        # The exponential gives the second term and part of the third, and the root gives the rest.
        rest = np.maximum((5 * skewness**2 - 3 * kurtosis) / 72 - skewness**2 / 54, 0.0)
        stretch = scipy.special.exprel(-skewness / 3 * roots) * np.sqrt(1 + 2 * rest * roots**2)
        return np.sqrt(variance) * roots * stretch


class ProfilePaths(NamedTuple):
    """m ways out of a fit, each along one contrast and to one side."""

    contrast: Floats  # (m, p), signed so that it rises along the path
    anchor: Floats  # (m, p) the fit, or any coefficients if the contrast's estimate is infinite
    start: Floats  # (m, p)
    peak: Floats  # the log-likelihood of the fit
    dispersion: Floats
    is_infinite: Bools
    total_variance: Floats  # of all events at the fit; infinite if that cannot change along the path

    def trace(
        self, evaluate: Callable[[Floats, Ints], tuple[Floats, Floats, Floats]]
    ) -> tuple[Floats, Floats]:
        """(aims, m) roots near ``AIMS``, and the contrast there: infinite if the likelihood never falls.

        ``evaluate`` gives the log-likelihood, score and information of some paths. Each Newton step both
        refits the other terms and moves the contrast to where the next root should be.
        """
        from xband.numerics.symmetric import invert

        count = len(self.peak)
        point, anchor, allowed = self.start.copy(), self.anchor.copy(), np.full(count, (2 * AIMS[0] + 1) ** 2)
        allowed[self.is_infinite] = np.inf
        origin, size = np.vecdot(self.contrast, anchor), np.linalg.norm(self.contrast, axis=1)
        roots, values = np.zeros((len(AIMS) + 1, count)), np.full((len(AIMS) + 1, count), np.inf)
        excess = np.zeros(roots.shape)
        found, slopes, going = np.zeros(count, np.intp), np.ones(count), np.arange(count)
        for _ in range(MOST_EVALUATIONS):
            if not len(going):
                break
            likelihood, score, information = evaluate(point[going], going)
            deviance = 2 * (self.peak[going] - likelihood) / self.dispersion[going]
            fine = deviance <= allowed[going]
            back, at = going[~fine], going[fine]
            point[back] = (point[back] + anchor[back]) / 2
            deviance, score, information = deviance[fine], score[fine], information[fine]

            # The contrast is held, so curvature can be added along it, where there may be none left.
            contrast, unit = self.contrast[at], self.contrast[at] / size[at, None]
            inverse = invert(information + information[:, :1, :1] * unit[:, :, None] * unit[:, None])
            free, along = (np.vecdot(inverse, vector[:, None]) for vector in (score, contrast))
            along /= np.vecdot(along, contrast)[:, None]
            refit = free - along * np.vecdot(free, contrast)[:, None]
            gain = np.vecdot(refit, score) / self.dispersion[at]
            root, value = np.sqrt(np.maximum(deviance - gain, 0.0)), np.vecdot(contrast, point[at])
            slope = (
                root * self.dispersion[at] / np.abs(np.vecdot(along, score))
            )  # of the contrast by the root
            refitted = gain <= 0.04 * root**2 + 1e-6

            aim = np.maximum(AIMS[found[at]], 1.15 * roots[found[at], at])
            near = refitted & (root > np.maximum(aim / 1.3, 1.05 * roots[found[at], at])) & (root < 1.3 * aim)
            new = at[near]
            found[new] += 1
            # The test is conditional on the total, whose own chance (by Stirling) is no evidence.
            totals = (
                self.dispersion[new] + 2 * np.pi * v
                for v in (information[near, 0, 0], self.total_variance[new])
            )
            excess[found[new], new] = np.log(np.maximum(np.divide(*totals), 1.0))
            roots[found[new], new], values[found[new], new], slopes[new] = (
                root[near],
                value[near],
                slope[near],
            )
            aim = np.maximum(AIMS[found[at]], 1.15 * roots[found[at], at])
            reach = 3 * (np.abs(value - origin[at]) + size[at])
            move = np.where(
                refitted, np.clip(np.nan_to_num(slope * (aim - root), nan=np.inf), -reach, reach), 0
            )
            anchor[at] = point[at]
            point[at] += refit + along * move[:, None]
            allowed[at] = np.maximum(deviance + 1e-9, refitted * (2 * aim + 1) ** 2)
            going = going[found[going] < REFITTED]

        # Further out the distance grows as a power of the root: at most 2, as the deviance is convex.
        root, value = (array[found, np.arange(count)] for array in (roots, values))
        power = np.where(self.is_infinite, 2.0, np.minimum(slopes * root / (value - origin), 2.0))
        for j, aim in enumerate(AIMS, 1):
            roots[j] = np.where(found < j, np.maximum(aim, 1.3 * roots[j - 1]), roots[j])
            further = value + slopes * root * ((roots[j] / root) ** power - 1) / power
            values[j] = np.where((found > 0) & (found < j), further, values[j])
        excess = np.maximum.accumulate(excess)
        return np.sqrt(np.maximum(roots**2 - excess, roots**2 / 100))[1:], values[1:]


def traced_values(estimate: Floats, variance: Floats, roots: Floats, values: Floats) -> Floats:
    """The (len(ROOTS), m) values, from (aims, m, 2) roots of the deviance and the values there.

    Where it lengthens a limit, the root is the r* of Barndorff-Nielsen (1986), since r itself is
    too large with few events. Chernoff's bound limits that, and is the exact tail of an infinite estimate.
    """
    wald = np.abs(values - estimate[..., None]) / np.sqrt(variance)[..., None]
    adjusted = np.where(
        np.isinf(estimate)[..., None], 0.0, roots + np.minimum(np.log(wald / roots), 0) / roots
    )
    adjusted = np.fmax(np.maximum(adjusted, roots / 100), -scipy.special.ndtri_exp(-(roots**2) / 2))
    for j in range(1, len(AIMS)):
        np.maximum(adjusted[j], 1.01 * adjusted[j - 1], out=adjusted[j])
    knots = at_roots(-adjusted[..., 0], np.zeros(estimate.shape), adjusted[..., 1])
    profile = Profile.through(variance, knots, at_roots(values[..., 0], estimate, values[..., 1]))
    return profile.knots[1].reshape(len(ROOTS), -1)
