"""Partial and detrended correlations, and functions of means on grids that nest."""

import numpy as np
import pytest
import statsmodels.api as sm
import xarray as xr

import xband as xb
from tests.support import ar1, assert_covers, assert_same, field

RUN = {"replicates": 200, "seed": 0}
COMMON = field(80, (2, 2), seed=3)
Y, X = field(80, (2, 2)) + COMMON, field(80, (2, 2), seed=1) + COMMON
INDEX = COMMON.isel(lat=0, lon=0, drop=True).where(np.arange(80) != 7)


@pytest.mark.parametrize(
    "given", ["time", INDEX, COMMON, ["time", COMMON.where(COMMON < 2), INDEX, X**2]], ids=list("abcd")
)
def test_a_partial_correlation_is_that_of_the_residuals(given):
    found = xb.bands(Y, xb.Correlation(X, given=given), **RUN).estimate[1, 1]
    listed = given if isinstance(given, list) else [given]
    columns = [np.arange(80) if isinstance(g, str) else g.broadcast_like(Y)[:, 1, 1] for g in listed]
    design = sm.add_constant(np.column_stack(columns))
    y, x = (sm.OLS(own.values[:, 1, 1], design, missing="drop").fit().resid for own in (Y, X))
    assert found == pytest.approx(np.corrcoef(x, y)[0, 1])


@pytest.mark.parametrize(("season", "kept"), [("auto", True), ("remove", False)])
def test_a_correlation_of_seasonal_cycles_says_so(season, kept):
    time = xr.date_range("2000", periods=120, freq="MS")
    values = np.random.default_rng(0).normal(size=(2, 120)) + 5 * np.cos(np.arange(120) * np.pi / 6)
    y, x = (xr.DataArray(own, {"time": time}, name="sst") for own in values)
    found = xb.bands(y, xb.Correlation(x, season), **RUN).estimate
    assert (found > 0.8) == kept == found.long_name.endswith("seasonal cycle included")


def test_nothing_is_left_of_a_series_given_itself():
    assert xb.bands(Y, xb.Correlation(X, given=2 * X), **RUN).status.all()


def test_detrended_correlations_are_covered_whatever_the_trends():
    x, noise = ar1((60, 2, 1000), 0.5, np.random.default_rng(0)).swapaxes(0, 1)
    y, x = (xr.DataArray(own + np.arange(60)[:, None], dims=("year", "trial")) for own in (x + noise, x))
    band = xb.bands(y, xb.Correlation(x, given="time"), dim="year", over=(), **RUN)
    assert_covers(((band.lower < 0.5**0.5) & (band.upper > 0.5**0.5)).sum(), 1000, 0.93, 0.99)


def test_observations_are_repeated_along_the_leads():
    data, bias = (
        xr.Dataset({"observed": INDEX, "forecast": Y}),
        xb.OfMeans(lambda observed, forecast: forecast - observed),
    )
    assert_same(xb.bands(data.chunk(lat=1), bias, **RUN), xb.bands(xr.broadcast(data)[0], bias, **RUN))
    with pytest.raises(ValueError, match="different grids"):
        xb.bands(data.assign(observed=X.rename(lat="latitude")), bias)
