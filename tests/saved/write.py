"""Saves results that later versions must still read: ``python -m tests.saved.write FOLDER``.

``format_1`` was written by xband 0.1.0, and ``format_2`` by 0.2.0.
"""

import sys
from pathlib import Path

import numpy as np
import xarray as xr

import xband as xb


def growth(t, size, rate):
    return size * np.exp(rate * t)


def cases():
    """For each name: the data, the statistic, and positions that were not fitted."""
    rng = np.random.default_rng(0)

    def counts(freq, steps):
        time = xr.date_range("2001-03-01", periods=steps, freq=freq)
        years = np.asarray((time - time[0]).days)[:, None] / 365.25
        mean = [40, 90] * np.exp(0.1 * years + 0.3 * np.cos(2 * np.pi * years))
        data = xr.DataArray(rng.poisson(mean), {"time": time, "site": [1, 2]}, name="cases")
        return data[:-3], data[-3:]

    (months, later_months), (weeks, later_weeks) = counts("MS", 43), counts("14D", 63)
    heat = xr.DataArray(rng.normal(size=63), {"time": np.append(weeks.time, later_weeks.time)}, name="heat")
    model = xb.Model(growth, {"size": 50, "rate": 0.0}, observation=xb.NegativeBinomial())
    return {
        "monthly": (months, xb.Trend(per="decade"), later_months),
        "fortnightly": (weeks, xb.Trend(per="day", family="poisson"), later_weeks),
        "regression": (weeks, xb.Regression(["time", heat], family="poisson", harmonics=1), later_weeks),
        "model": (months, model, later_months),
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    for name, (data, statistic, later) in cases().items():
        draws, fit = xb.bootstrap(data, statistic, replicates=20, seed=0), xb.fit(data, statistic)
        noise = "observation" if name == "model" else None
        groups = {"draws": draws, "fit": fit}
        groups["prediction"] = xb.predict(draws, statistic, later.time, noise=noise, seed=0)
        groups["crps"] = xb.scores.crps(groups["prediction"], later).to_dataset()
        if noise:
            groups["log_score"] = xb.scores.log_score(groups["prediction"], later).to_dataset()
        if name == "monthly":
            groups["band"] = xb.bands(data, statistic, seed=0)
            draws.to_zarr(folder / "monthly.zarr", mode="w", zarr_format=2)
        xr.DataTree.from_dict(groups).to_netcdf(folder / f"{name}.nc")
