"""Residuals and weights as power in bands of frequency."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from xband.inference.serial import shapes
from xband.protocols import Floats, Ints

# Shapes describe only this many slowest cosines. Faster ones say little about the slowest, and are
# plentiful enough to speak for themselves.
MODELLED = 256
SHARED_COSINES = 32
LEAST_FOR_A_BEND = 12


@dataclass(frozen=True, eq=False)
class Periodogram:
    """Some cells whose series are of about one length. ``g`` is 1 if they share their weights, else k."""

    cells: Ints
    shapes: tuple[Floats, Floats, Floats]  # from banded_shapes
    power: Floats  # (k, bands) of the residuals
    dof: Floats  # (g, bands) that the fit left to the residuals
    exposure: Floats  # (e, g, bands) power of the weights
    fast_variance: Floats  # (e, k) of the estimate, from the cosines that are not modelled
    slowest: Floats  # (k, SHARED_COSINES) coefficients, for telling how alike the cells are


@functools.cache
def _band_starts(length: int) -> Ints:
    """Single cosines at first, then bands that widen."""
    starts = [0]
    while (following := starts[-1] + max(1, min(starts[-1] // 5, length // 16))) < length:
        starts.append(following)
    return np.array(starts)


@functools.lru_cache(maxsize=160)
def banded_shapes(length: int, stamps: int) -> tuple[Floats, Floats, Floats]:
    """The mean of each shape in each band, as (bands, shapes); its reciprocal; and its logarithm."""
    starts = _band_starts(length)
    means = (
        np.add.reduceat(shapes.spectra(length, stamps).T, starts) / np.diff(starts, append=length)[:, None]
    )
    return means, 1 / means, np.log(means)


def padded_length(count: Ints) -> Ints:
    """Rounded up by at most a sixteenth, so that gappy cells fall into few groups of fast transforms."""
    step = np.where(count <= 64, 1, 2 ** np.maximum(np.frexp(count)[1] - 5, 0))
    return -(-count // step) * step


def periodograms(
    residuals: Floats, weights: Floats, counts: Ints, terms: int, slow: int
) -> Iterator[Periodogram]:
    """From (k, n) residuals and (e, 1 or k, n) weights whose gaps are closed up and padded with zeros.

    Both are overwritten.
    """
    lengths = padded_length(counts)
    for length in np.unique(lengths).tolist():
        cells = np.flatnonzero(lengths == length)
        whole = len(cells) == len(counts)
        own = slice(None) if whole else cells
        weighted = slice(1) if weights.shape[1] == 1 else own
        exposure = scipy.fft.dct(weights[:, weighted, :length], n=length, norm="ortho", overwrite_x=whole)
        yield _periodogram(
            cells,
            scipy.fft.dct(residuals[own, :length], n=length, norm="ortho", overwrite_x=True),
            np.square(exposure, out=exposure),
            counts[own][: 1 if weights.shape[1] == 1 else None],
            terms,
            slow,
        )


def _periodogram(
    cells: Ints, cosines: Floats, exposure: Floats, counts: Ints, terms: int, slow: int
) -> Periodogram:
    length = cosines.shape[1]
    modelled = min(length, max(MODELLED, 4 * slow))
    slow_starts = _band_starts(modelled)
    fast_starts = np.unique(
        np.geomspace(modelled, length, 2 + min(30, (length - modelled) // 32)).astype(int)[:-1]
    )
    starts = np.concatenate([slow_starts, fast_starts[fast_starts < length]])
    bands = len(slow_starts)

    # A bend in a trend is signal as often as noise, so the cosine that would show it is not heard.
    unheard = min(slow + (slow == 2 and length >= LEAST_FOR_A_BEND), length - 1)
    cosines[:, :unheard] = 0.0
    slowest = np.zeros((len(cosines), SHARED_COSINES))
    slowest[:, : length - unheard] = cosines[:, unheard : unheard + SHARED_COSINES]
    power = np.add.reduceat(np.square(cosines, out=cosines), starts, axis=1)
    heard = np.diff(np.maximum(starts, unheard), append=length)
    dof = _left_by_fit(heard * (counts / length)[:, None], exposure, starts, unheard, terms - slow)
    exposure = np.add.reduceat(exposure, starts, axis=2)
    fast_variance = (exposure[..., bands:] * (power[:, bands:] / dof[:, bands:])).sum(axis=-1)
    return Periodogram(
        cells,
        banded_shapes(modelled, length),
        power[:, :bands],
        dof[:, :bands],
        exposure[..., :bands],
        fast_variance,
        slowest,
    )


def _left_by_fit(dof: Floats, exposure: Floats, starts: Ints, unheard: int, fast_terms: int) -> Floats:
    """Fitted terms absorb noise at the frequencies of their weights; terms of unknown shape, evenly."""
    if fast_terms <= 0:
        return dof
    totals = exposure.sum(axis=-1, keepdims=True)
    banded = np.add.reduceat(exposure, starts, axis=2)
    for cosine, band in enumerate(np.searchsorted(starts, np.arange(unheard), side="right") - 1):
        banded[..., band] -= exposure[..., cosine]
    absorbed = np.nansum(banded / totals, axis=0)
    absorbed *= fast_terms / np.maximum(absorbed.sum(axis=1, keepdims=True), fast_terms)
    left = np.maximum(dof - absorbed, 0.02 * dof)
    total = dof.sum(axis=1, keepdims=True)
    return left * np.maximum(total - fast_terms, 1) / left.sum(axis=1, keepdims=True)
