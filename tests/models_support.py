"""Models and data that the tests of fits, refits and predictions share."""

import numpy as np
import pandas as pd
import xarray as xr

import xband as xb


def saturating(t, k):
    return 1000 * (1 - (1 - k) ** t)


def logistic(t, size, rate, middle):
    return size / (1 + np.exp(-rate * (t - middle)))


def line(t, a, b):
    return a + b * t


def growth(t, a, b):
    return np.exp(a + b * t)


def sir_flows(S, I, beta, gamma):  # noqa: E741
    return {("S", "I"): beta * S * I / 763, ("I", "R"): gamma * I}


SATURATING = xb.Model(saturating, {"k": 0.2}, {"k": (0, 1)})
LOGISTIC = xb.Model(logistic, {"size": 1000, "rate": 0.2, "middle": 30})
LINE = xb.Model(line, {"a": 0, "b": 0})
SCHOOL = {"S": 762, "I": 1, "R": 0}
SIR = xb.Model(
    xb.Compartments(sir_flows, SCHOOL, prevalence="I"),
    {"beta": 1, "gamma": 0.5},
    {"beta": (0, 5), "gamma": (0, 2)},
    origin="1978-01-21",
)
# Boys in bed with influenza at an English boarding school (British Medical Journal, 4 March 1978).
IN_BED = xr.DataArray(
    [3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4],
    {"time": pd.date_range("1978-01-22", periods=14)},
    name="in_bed",
)


def series(values, time=None):
    values = np.asarray(values)
    dims = ("time", "cell")[: values.ndim]
    return xr.DataArray(values, {"time": np.arange(len(values)) if time is None else time}, dims)


def reference_series():
    t = np.arange(1, 81)
    return series(saturating(t, 0.05) * np.exp(np.random.default_rng(1).normal(0, 0.05, 80)), t)


def logistic_cells(cells=4, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.uniform([800, 0.15, 25], [1200, 0.3, 35], (cells, 3)).T
    values = logistic(np.arange(60.0)[:, None], *truth) + rng.normal(0, 20, (60, cells))
    return series(values).assign_coords(cell=np.arange(cells) * 10)


def noisy_line(n=50, seed=0):
    return series(3 + 0.5 * np.arange(n) + np.random.default_rng(seed).normal(size=n))
