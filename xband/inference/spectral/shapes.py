"""The prior over spectra: a dictionary of shapes with weights, fitted by asv_bench/studies/noise/fit.py."""

import functools
from dataclasses import dataclass
from importlib import resources
from typing import NamedTuple

import numpy as np

from xband.core import Floats, Ints


class Parameters(NamedTuple):
    """Of each shape: white noise, three AR(1) processes and an oscillation, summed and then smoothed.

    Each part has a variance and a memory, which is its e-folding time in steps.
    """

    white: Floats
    fast: Floats
    fast_memory: Floats
    slow: Floats
    slow_memory: Floats
    slowest: Floats
    slowest_memory: Floats
    cycle: Floats
    cycle_memory: Floats
    period: Floats
    second_order: Floats  # 1 makes the oscillation an AR(2) process; 0, a damped cosine
    moving_average: Floats  # the coefficient of an MA(1) filter
    curvature: Floats  # the power of a signal that bends, over that of the noise, in cosine 2


def cosine_variances(pole: Floats, cosines: Ints, length: int) -> Floats:
    """Of the orthonormal DCT-II coefficients of a series whose autocovariance is ``pole ** lag``.

    That is the spectral density, less an edge term. The pole may be complex.
    """
    frequency = np.pi * cosines / length
    gap = (1 - pole) ** 2 + 4 * pole * np.sin(frequency / 2) ** 2
    edge = pole * ((1 - pole) * np.cos(frequency / 2) / gap) ** 2 * (1 - (-1.0) ** cosines * pole**length)
    return (1 - pole**2) / gap - np.where(cosines > 0, 4, 2) / length * edge


class Weights(NamedTuple):
    """Three priors over the shapes, each (..., shapes)."""

    lone: Floats  # of one series, which must guard against the worst source of noise
    shared: Floats  # of the shape that most cells of a family have; their number tells the source
    differing: Floats  # of a cell that differs from its family, as the regions of a real map do


@dataclass(frozen=True, eq=False)
class Shapes:
    parameters: Parameters
    lengths: Floats  # (knots,) of records, between which the weights are interpolated
    weights: Weights  # (knots, shapes)
    echo: Floats | float = 0.0  # the coefficient of an autoregression at one lag, which is ...
    echo_lag: Floats | float = 0.0  # ... this many steps

    @classmethod
    def parse(cls, text: str) -> "Shapes":
        """From CSV, with a row for each shape: its parameters, its echo, and its weights at each length."""
        names, *rows = (line.split(",") for line in text.splitlines() if not line.startswith("#"))
        columns, count = np.array(rows, float).T, len(Parameters._fields)
        lengths = [float(name.removeprefix("lone_")) for name in names if name.startswith("lone_")]
        weights = Weights(*np.split(columns[count + 2 :], len(Weights._fields)))
        return cls(Parameters(*columns[:count]), np.array(lengths), weights, *columns[count : count + 2])

    def __len__(self) -> int:
        return len(self.parameters.white)

    def shares(self, length: Floats | int) -> Floats:
        """(..., knots): how much each row of the weights counts for records of these lengths."""
        knots = np.log(self.lengths)
        return np.stack([np.interp(np.log(length), knots, row) for row in np.eye(len(knots))], axis=-1)

    def priors(self, length: Floats | int) -> Weights:
        shares = self.shares(length)
        return Weights(*(shares @ (own / own.sum(axis=1, keepdims=True)) for own in self.weights))

    def spectra(self, cosines: Ints, length: int) -> Floats:
        """(cosines, shapes) variances. A record longer than the last knot has that one's, on slower time."""
        own, cosines, stretch = self.parameters, cosines[:, None], max(1.0, length / self.lengths[-1])
        total = own.white * stretch + np.zeros(cosines.shape)
        for variance, memory in own[1:3], own[3:5], own[5:7]:
            total += variance * cosine_variances(np.exp(-1 / (memory * stretch)), cosines, length)
        decay, angle = 1 / (own.cycle_memory * stretch), 2 * np.pi / (own.period * stretch)
        phase = 1 - 1j * own.second_order * np.tanh(decay) / np.tan(angle)
        total += own.cycle * (phase * cosine_variances(np.exp(1j * angle - decay), cosines, length)).real
        theta, wave = own.moving_average, np.cos(np.pi * cosines * stretch / length)
        return total * (1 + theta**2 + 2 * theta * (wave - (theta < 0) * stretch / length))

    def echoes(self, cosines: Ints, length: int) -> Floats:
        """(cosines, 1 or shapes) factors on ``spectra``. Unlike those, they can change much within a band."""
        return 1 / (
            1 + self.echo**2 - 2 * self.echo * np.cos(np.pi * cosines[:, None] * self.echo_lag / length)
        )

    def bends(self, cosines: Ints, length: int) -> Floats:
        """(cosines, shapes) power that a curved signal leaves in the residuals from a line.

        The cosines of a parabola fall as the square of their number, and grow with the square of its span.
        """
        growth = min(1.0, length / self.lengths[-1]) ** 4
        second = growth * self.parameters.curvature * self.spectra(np.array([2]), length)
        return second * (2 / np.maximum(cosines, 2)[:, None]) ** 4


@functools.cache
def fitted_shapes(monthly: bool) -> Shapes:
    """Monthly stamps have their own, since the climate's oscillations have periods of years."""
    table = resources.files(__package__) / ("monthly_prior.csv" if monthly else "prior.csv")
    return Shapes.parse(table.read_text())
