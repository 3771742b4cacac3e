"""The dictionary of spectral shapes that noise may have, and how plausible each is beforehand."""

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from xband.protocols import Floats

MASS = {"red": 0.45, "smoothed": 0.12, "blue": 0.02, "cyclic": 0.1, "two scales": 0.2, "long memory": 0.08}
TUNE = {"red": 0.5, "excess": 0.5, "slow": 1.0, "d": 3.0}


def autoregressive(phi: float, length: int) -> Floats:
    """The exact variance of each cosine coefficient of a unit-variance AR(1) series."""
    j = np.arange(length)
    cosine = np.cos(np.pi * j / length)
    gain = 1 - 2 * phi * cosine + phi**2
    ends = (
        2 * phi * (1 - phi) ** 2 * (1 + cosine) * (1 - (1 - 2 * (j % 2)) * phi**length) / (length * gain**2)
    )
    ends[0] /= 2
    return (1 - phi**2) / gain - ends


def _long_memory(d: float, length: int) -> Floats:
    """Fractional noise, with the exact variance of its mean in place of the pole at zero."""
    spectrum = np.empty(length)
    spectrum[1:] = (2 * np.sin(np.pi * np.arange(1, length) / (2 * length))) ** (-2 * d)
    spectrum[0] = (
        length ** (2 * d) * math.gamma(1 - 2 * d) * math.sin(math.pi * d) / (math.pi * d * (1 + 2 * d))
    )
    return spectrum


def _shapes(length: int) -> Iterator[tuple[str, float, Floats]]:
    """Each shape's kind, its weight within that kind, and the variances of its cosine coefficients."""
    red = functools.cache(functools.partial(autoregressive, length=length))
    wave = np.exp(1j * np.pi * np.arange(length) / length)

    def persistences(first: float, last: float, step: float) -> list[float]:
        return np.tanh(np.arange(first, last + step / 2, step)).tolist()

    def plausibility(phi: float) -> float:
        return (1 - phi**2) ** TUNE["red"] * (0.3 if phi < -0.05 else 1)

    for phi in persistences(-1.0, 2.8, 0.1):
        yield "red", plausibility(phi), red(phi)
    for phi, theta in itertools.product(persistences(-0.15, 2.1, 0.15), (0.2, 0.4, 0.6, 0.85)):
        yield "smoothed", plausibility(phi), red(phi) * np.abs(1 + theta * wave) ** 2
    for phi, theta in itertools.product((-0.3, 0.0, 0.3), (-0.4, -0.6, -0.8)):
        yield "blue", 1.0, red(phi) * (np.abs(1 + theta * wave) ** 2 - 2 * theta / length)
    for phi, second in itertools.product(persistences(0.0, 1.8, 0.2), (-0.2, -0.35, -0.5, -0.65, -0.8)):
        weight = plausibility(phi) * (1 + second)
        yield "cyclic", weight, np.abs(1 - phi * (1 - second) * wave - second * wave**2) ** -2
    for slow, fast, excess in itertools.product(
        persistences(0.6, 2.7, 0.3), (0.0, 0.3, 0.6), 2.0 ** np.arange(-1, 6)
    ):
        if slow > fast + 0.2:
            share = excess * (1 + fast) / (1 - fast) * (1 - slow) / (1 + slow)
            weight = plausibility(slow) ** TUNE["slow"] * (1 - fast) / (1 + excess) ** TUNE["excess"]
            yield "two scales", weight, red(fast) + share * red(slow)
    for d, phi in itertools.product((0.1, 0.2, 0.3, 0.4), (-0.2, 0.0, 0.2, 0.4, 0.6)):
        yield "long memory", math.exp(-TUNE["d"] * d) * (1 if phi else 3), _long_memory(d, length) * red(phi)


def spectra(length: int) -> Floats:
    """(shapes, length), each with mean 1."""
    table = np.array([spectrum for _, _, spectrum in _shapes(length)])
    return table / table.mean(axis=1, keepdims=True)


@functools.cache
def base_prior() -> Floats:
    kinds, weights = map(np.array, zip(*[shape[:2] for shape in _shapes(2)], strict=True))
    for kind, mass in MASS.items():
        weights[kinds == kind] *= mass / weights[kinds == kind].sum()
    return weights / weights.sum()
