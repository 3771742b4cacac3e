"""The posterior over spectra, and the prior that a family's cells share, by empirical Bayes."""

import functools
from typing import NamedTuple

import numpy as np

from xband.core import Block, Floats, Ints, Status
from xband.inference.screening import Extent
from xband.inference.spectral.periodogram import COMPARED_COSINES, Periodogram
from xband.inference.spectral.residuals import Examined
from xband.inference.spectral.shapes import Shapes
from xband.numerics.threads import slices, thread_map

ALIKE = 0.95  # prior share of a family's cells that have the family's own shape
SWEEPS = 15
MOST_SHARING = 100  # more narrows real maps, but then a map of long memory covers too little
BENT = slice(3, 5)  # the first bands that the fit of a line leaves, where a bend shows most


def independent_cells(slowest: Floats) -> Floats:
    """How many independent cells each family of (families, members, cosines) is worth; unused rows are 0."""
    norms = np.linalg.norm(slowest, axis=-1, keepdims=True)
    unit = slowest / np.where(norms > 0, norms, 1.0)
    cells = np.maximum(np.count_nonzero(norms, axis=(1, 2)), 1)
    cosines = np.maximum(unit.any(axis=1).sum(axis=-1), 2)
    squares = np.square(unit.transpose(0, 2, 1) @ unit).sum(axis=(1, 2))
    by_chance = 1 / cosines
    overlap = (squares - cells**2 * by_chance) / (1 - by_chance)
    return cells**2 / np.clip(overlap, cells, cells**2)


def family_prior(likelihood: Floats, independent: Floats, base: Floats, typical_prior: Floats) -> Floats:
    """(families, shapes) from (families, members, shapes) likelihoods, which are zero for unused members.

    Empirical Bayes: start from the posterior of one shape for all cells, under ``typical_prior``, and let
    expectation-maximisation find those that differ. The likelihood is tempered to the number of a cell's
    independent companions, and there are no more sweeps than companions, since each adds about one cell's
    evidence.
    """
    companions = (independent - 1)[:, None]
    used = np.asarray(likelihood.any(axis=-1))
    share = used / np.maximum(used.sum(axis=1, keepdims=True), 1)
    logarithms = np.log(likelihood, out=np.zeros(likelihood.shape), where=used[..., None])
    typical = (share[:, None, :] @ logarithms)[:, 0]
    alike = typical_prior * np.exp(companions * (typical - typical.max(axis=1, keepdims=True)))
    start = ALIKE * alike / alike.sum(axis=1, keepdims=True) + (1 - ALIKE) * base
    prior = start.copy()
    for sweep in range(min(SWEEPS, int(np.ceil(companions.max())))):
        evidence = (likelihood @ prior[:, :, None])[..., 0] + ~used
        mean_posterior = prior * ((share / evidence)[:, None, :] @ likelihood)[:, 0]
        updated = (companions * mean_posterior + start) / (companions + 1)
        prior += np.clip(companions - sweep, 0, 1) * (updated - prior)
    return prior


def posterior_errors(periodogram: Periodogram, prior: Floats, independent: Floats) -> tuple[Floats, Floats]:
    """The (e, k) scale and inverse degrees of freedom of the t distribution that stands for the posterior."""
    from xband.numerics.mixtures import match_mixtures

    # A family pays once for what it does not know about its shape. Cells whose variances go together still
    # have extremes of their own, so many more errors than ``independent`` cells share that payment.
    sharing = np.minimum(independent**3, MOST_SHARING)
    slow_variance, inverse_dof = match_mixtures(
        periodogram.likelihood,
        np.atleast_2d(prior),
        periodogram.log_level,
        periodogram.window,
        periodogram.spectra.noise,
        sharing,
    )
    variance = slow_variance + periodogram.fast_variance
    slow = slow_variance / variance
    level = slow**2 / periodogram.dof + (1 - slow) ** 2 * periodogram.fast_inverse_dof
    return np.sqrt(variance), inverse_dof * slow + level


def posterior_spectra(periodogram: Periodogram, prior: Floats) -> tuple[Floats, Floats]:
    """(k, all bands) geometric means: of the noise, and in the BENT ones of its share in the residuals."""
    posterior, spectra = np.multiply(periodogram.likelihood, prior, dtype=np.float64), periodogram.spectra
    logs = [np.log(spectra.noise), np.log(spectra.noise[BENT]) - spectra.logarithms[BENT]]
    sums = posterior @ np.vstack([*logs, np.ones(posterior.shape[1])]).T
    means, bands = sums[:, :-1] / sums[:, -1:], len(spectra.noise)
    noise = np.exp(means[:, :bands] + np.vecdot(posterior, periodogram.log_level)[:, None] / sums[:, -1:])
    share = np.exp(means[:, bands:])
    return np.hstack([noise, periodogram.fast_power]), share


class Prior(NamedTuple):
    """For each of the r kinds of residual. Where there is one, it serves all estimands."""

    shapes: Floats  # (r, families, shapes)
    skewness: Floats  # (r, families)
    independent: Floats  # (r, families) effective numbers of cells


class Evidence(NamedTuple):
    """What some cells say about one kind of residual."""

    kind: int
    monthly: bool
    cells: Ints
    length: int
    likelihood: Floats
    slowest: Floats
    skewness: Floats


def evidence_of(examined: Examined) -> list[Evidence]:
    return [
        Evidence(
            found.kind,
            found.monthly,
            found.cells[own.cells],
            own.length,
            own.likelihood,
            own.slowest,
            found.innovations.skewness[1, own.cells],
        )
        for found in examined.kinds
        for own in found.periodograms
    ]


def learn_prior(found: list[Evidence], chosen: Ints, shapes: Shapes, estimands: int) -> Prior:
    """From the evidence of the (families, members) ``chosen`` cells. That of other cells is ignored."""
    taken = np.flatnonzero(chosen >= 0)
    size, of_families = (
        (estimands if any(part.kind for part in found) else 1, len(chosen)),
        shapes.family_weights,
    )
    prior = Prior(np.tile(of_families, (*size, 1)), np.zeros(size), np.ones(size))
    for kind in {part.kind for part in found}:
        likelihood, slowest = (np.zeros((*chosen.shape, n)) for n in (len(of_families), COMPARED_COSINES))
        skewness, lengths = np.zeros((2, *chosen.shape))
        for part in (part for part in found if part.kind == kind):
            _, own, places = np.intersect1d(part.cells, chosen.flat[taken], True, return_indices=True)
            at = np.unravel_index(taken[places], chosen.shape)
            likelihood[at], slowest[at] = part.likelihood[own], part.slowest[own]
            skewness[at], lengths[at] = part.skewness[own], part.length
        likelihood[np.isnan(likelihood)] = 0.0
        members = np.maximum(likelihood.any(axis=-1).sum(axis=1), 1)
        lone = shapes.prior(np.maximum(lengths.sum(axis=1) / members, 1))
        typical = of_families + (lone - of_families) / members[:, None]
        prior.independent[kind] = independent_cells(slowest)
        prior.shapes[kind] = family_prior(likelihood, prior.independent[kind], lone, typical)
        prior.skewness[kind] = skewness.sum(axis=1) / members
    return prior


LEARNING_CELLS = 512
GOLDEN = (np.sqrt(5) - 1) / 2
RUN_VALUES = 2**19  # are read at a time


def learning_cells(sample: Block) -> Ints:
    """(families, at most LEARNING_CELLS) cell numbers, -1 for none, spread evenly over the usable cells.

    Cells that are unusable, or that copy another, do not affect the choice.
    """
    from xband.numerics.columns import fingerprints

    cells, families, members = sample.cells, sample.families, sample.cells // sample.families

    def survey(rows: slice) -> tuple[Extent, Ints]:
        part = sample.read(rows)
        hashes = [
            fingerprints(own.view(np.uint64), c * sample.rows + rows.start) for c, own in enumerate(part)
        ]
        return Extent.of(part), np.sum(hashes, axis=0)

    extents, hashes = zip(*thread_map(survey, slices(sample.rows, RUN_VALUES // cells)), strict=True)
    identities = np.sum(hashes, axis=0) + np.arange(cells, dtype=np.uint64) // members
    original = np.zeros(cells, bool)
    original[np.unique(identities, return_index=True)[1]] = True
    usable = original & (functools.reduce(Extent.joined, extents).status() == Status.OK)
    usable = usable.reshape(families, members)
    priority = np.where(usable, np.cumsum(usable, axis=1) * GOLDEN % 1, np.inf)
    most = min(LEARNING_CELLS, members)
    places = np.sort(np.argpartition(priority, most - 1, axis=1)[:, :most], axis=1)
    numbers = places + members * np.arange(families)[:, None]
    return np.where(usable.flat[numbers], numbers, -1)
