"""Level and power on rare events, rain and rounded values: ``python -m asv_bench.studies.few_events``.

Each line is one call on many maps. ``--set NAME=VALUE`` changes a constant of the statistics, to show what it
does.
"""

import argparse
import zlib
from functools import partial

import numpy as np
import xarray as xr
from scipy import signal, special, stats

import xband as xb
from xband.inference.multiplier import estimators
from xband.statistics import contrasts, events

CELLS = 50


def counts(total, rng, shape, effect=1.0):
    mean = total / shape[0] * effect
    return rng.poisson(mean, shape), mean


def rain(wet, rng, shape, effect=1.0):
    return (rng.random(shape) < wet * effect) * rng.gamma(0.7, 10, shape), 7 * wet * effect


def rounded(spread, rng, shape):
    return np.round(rng.normal(0, spread, shape)), 0.0


def skewed(rng, shape):
    return rng.gamma(0.7, 10, shape), 7.0


def lognormal(rng, shape):
    return rng.lognormal(0, 1, shape), np.exp(0.5)


def unequal(rng, shape):
    return rng.normal(size=shape) * (1 + 9 * few(shape[0]).values[:, None, None]), 0.0


NOISES = {
    **{f"{total} events": partial(counts, total) for total in (1, 3, 10)},
    **{f"rain on {wet:.0%}": partial(rain, wet) for wet in (0.03, 0.1, 0.3)},
    **{f"rounded, sd {spread}": partial(rounded, spread) for spread in (0.3, 1.0)},
    "gamma": skewed,
    "lognormal": lognormal,
    "unequal": unequal,
}


def steps(rows):
    return xr.DataArray(np.arange(rows), {"time": np.arange(rows)})


def few(rows):
    return (steps(rows) % 6 == 2).rename("few")


def index(rows):
    """Skewed, and the same for any seed."""
    return steps(rows).copy(data=np.random.default_rng(0).exponential(size=rows)).rename("index")


# From the rows and a second, unrelated field, to the statistic.
STATISTICS = {
    "Mean": lambda rows, _: xb.Mean(),
    "Difference": lambda rows, _: xb.Difference(few(rows)),
    "Trend": lambda rows, _: xb.Trend(),
    "Regression": lambda rows, _: xb.Regression(index(rows)),
    "Correlation": lambda rows, _: xb.Correlation(index(rows)),
    "Correlation of fields": lambda _, other: xb.Correlation(other),
    "Ratio": lambda rows, _: xb.Ratio(few(rows)),
    "Trend, poisson": lambda rows, _: xb.Trend(family="poisson"),
    "Regression, poisson": lambda rows, _: xb.Regression(few(rows), "poisson"),
    "Trend, binomial": lambda rows, _: xb.Trend(family="binomial"),
    "Regression, binomial": lambda rows, _: xb.Regression(index(rows), "binomial"),
}


def suits(statistic, noise):
    if noise == "unequal":
        return statistic == "Difference"
    if "binomial" in statistic:
        return "events" in noise
    return "rounded" not in noise or not (statistic == "Ratio" or "poisson" in statistic)


def labelled(values):
    return xr.DataArray(values, {"time": np.arange(len(values))}, ("time", "map", "cell"))


def band_of(values, statistic, other=None, **options):
    data = labelled(values > 0 if "binomial" in statistic else values)
    band = xb.bands(data, STATISTICS[statistic](len(data), other), seed=0, replicates=400, **options)
    return band.isel(estimand=1) if "estimand" in band.dims else band


def null_maps(statistic, noise, dependence, rng, maps, rows=120):
    """Bands of maps without any effect."""
    (values, mean), other = (NOISES[noise](rng, (rows, maps, CELLS)) for _ in range(2))
    null = {"null": mean} if statistic == "Mean" else {}
    over = ("cell", "estimand") if "Regression" in statistic else "cell"
    return band_of(values, statistic, labelled(other[0]), dependence=dependence, over=over, **null)


def clustered_maps(persistence, rng, maps, clusters=20, size=12, wet=0.1):
    """Bands for the share of wet rows, which come in spells within clusters."""
    shocks = rng.normal(size=(clusters, size, maps, CELLS))
    shocks[:, 1:] *= np.sqrt(1 - persistence**2)
    noise = signal.lfilter([1], [1, -persistence], shocks, axis=1).reshape(-1, maps, CELLS)
    data = labelled(noise > stats.norm.isf(wet))
    return xb.bands(data, cluster=data.time // size, over="cell", null=wet, seed=0, replicates=400)


def likelihood_ratio_test(y, x):
    """P-values of (n, m) values for a log mean that is linear in ``x``; for rain, by the F test."""
    total, slope, x = y.sum(axis=0), np.zeros(y.shape[1]), (x - x.mean())[:, None] / x.std()
    for _ in range(25):
        shares = special.softmax(slope * x, axis=0)
        mean = (shares * x).sum(axis=0)
        slope += np.clip(
            ((y * x).sum(axis=0) / total - mean) / ((shares * x**2).sum(axis=0) - mean**2), -1, 1
        )
    deviance = 2 * special.xlogy(y, shares * len(y)).sum(axis=0)
    if y.dtype.kind == "i":
        return stats.chi2.sf(deviance, 1)
    pearson = ((y - total * shares) ** 2 / (total * shares)).sum(axis=0)
    return stats.f.sf(deviance / pearson * (len(y) - 2), 1, len(y) - 2)


def powers(statistic, kind, tests, rng, trials, rows=120):
    """Of the band and the likelihood-ratio test, at 30 events a cell and the level 0.05 / ``tests``."""
    critical = stats.norm.isf(0.025 / tests)
    x = np.asarray(
        few(rows) if statistic in ("Difference", "Ratio", "Regression, poisson") else steps(rows), float
    )
    # An effect that is found about half of the time.
    slope = critical / np.sqrt(30 if kind == "counts" else 15) * (1.0 if x.max() > 1 else 0.75)
    effect = np.exp(slope * (x - x.mean()) / x.std())[:, None, None]
    simulate = partial(counts, 30) if kind == "counts" else partial(rain, 30 / rows)
    values = simulate(rng, (rows, 1, trials), effect / effect.mean())[0]
    band = band_of(values, statistic, dependence="independent", over=())
    return float((band.p_value < 0.05 / tests).mean()), np.mean(
        likelihood_ratio_test(values[:, 0], x) < 0.05 / tests
    )


POWERED = ("Difference", "Trend", "Ratio", "Trend, poisson", "Regression, poisson")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--maps", type=int, default=400)
    parser.add_argument("--rows", type=int, default=120)
    parser.add_argument("--statistics", nargs="*", default=list(STATISTICS))
    parser.add_argument("--noises", nargs="*", default=list(NOISES))
    parser.add_argument("--dependence", nargs="*", default=["independent", "serial"])
    parser.add_argument("--set", nargs="*", default=[])
    chosen = parser.parse_args()
    for name, value in (setting.split("=") for setting in chosen.set):
        setattr(
            next(own for own in (events, contrasts, estimators) if hasattr(own, name)), name, float(value)
        )
    print("Null maps with a dot:", *chosen.noises, sep=" | ")
    for statistic in chosen.statistics:
        rng = np.random.default_rng(zlib.crc32(statistic.encode()))
        for dependence in chosen.dependence:
            simulate = partial(
                null_maps, statistic, dependence=dependence, rng=rng, maps=chosen.maps, rows=chosen.rows
            )
            shares = [
                f"{simulate(noise).significant.any('cell').mean():.3f}"
                if suits(statistic, noise)
                else "     "
                for noise in chosen.noises
            ]
            print(f"{statistic:22} {dependence:12}", *shares, sep=" | ", flush=True)
    for persistence in (0.0, 0.9) if "Mean" in chosen.statistics else ():
        band = clustered_maps(persistence, np.random.default_rng(0), chosen.maps)
        dots, width = band.significant.any("cell").mean(), (band.upper - band.lower).median()
        print(f"Mean in clusters, persistence {persistence}: {dots:.3f}, width {width:.3f}")
    print("Power over the likelihood-ratio test's, alone and among 50: counts, then rain")
    for statistic in (name for name in POWERED if name in chosen.statistics):
        rng = np.random.default_rng(0)
        found = [
            powers(statistic, kind, tests, rng, 3000) for kind in ("counts", "rain") for tests in (1, CELLS)
        ]
        print(f"{statistic:22}", *(f"{own / best:.2f} of {best:.2f}" for own, best in found), sep=" | ")


if __name__ == "__main__":
    with xb.set_options(threads=1, progress=False):
        main()
