import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from hypothesis import example, given, settings
from hypothesis import strategies as st

import xband as xb
from tests.support import assert_covers

close = np.testing.assert_allclose
MONTHS = xr.date_range("1990-01-01", periods=144, freq="MS")
DAYS = xr.date_range("2000-01-01", "2009-12-31")


def seasonal(time, seed=0, slope=0.3):
    years = np.asarray((time - time[0]).days) / 365.25
    noise = np.random.default_rng(seed).normal(size=len(time))
    return xr.DataArray(20 + slope * years - 8 * np.cos(2 * np.pi * years) + noise, {"time": time})


def peaks(years):
    rng = np.random.default_rng(0)
    time = pd.date_range("1990", periods=years, freq="YS") + pd.to_timedelta(
        rng.integers(60, 150, years), "D"
    )
    return xr.DataArray(2.0 * np.arange(years) + rng.normal(size=years), {"time": time})


@pytest.mark.parametrize("years", [12, 14, 60])
@pytest.mark.parametrize("daily", [False, True], ids=["alone", "on a daily axis"])
def test_annual_peaks_get_the_least_squares_slope(years, daily):
    y = peaks(years)
    plain = sm.OLS(y.values, sm.add_constant(np.asarray((y.time - y.time[0]).dt.days) / 365.25)).fit()
    band = xb.bands(y.resample(time="D").asfreq() if daily else y, "trend", seed=0)
    close(band.estimate, plain.params[1], atol=0.01)
    assert band.upper - band.estimate < 8 * plain.bse[1]


@pytest.mark.parametrize("statistic", ["trend", "mean", xb.TheilSen(), xb.Regression("time")], ids=str)
def test_julys_are_the_same_whether_the_other_months_are_masked_or_dropped(statistic):
    y = seasonal(MONTHS)
    masked = y.where(y.time.dt.month == 7)
    one, other = (
        xb.bands(data, statistic, dependence="independent", over=(), seed=0)
        for data in (masked, masked.dropna("time"))
    )
    for name in "estimate", "std_error", "dof":
        close(one[name], other[name], rtol=1e-6)
    one, other = (xb.bands(data, statistic, over=(), seed=0) for data in (masked, masked.dropna("time")))
    close(one.upper - one.lower, other.upper - other.lower, rtol=1e-5)


@pytest.mark.parametrize("statistic", ["trend", "mean"])
def test_each_cell_of_a_map_has_the_band_of_its_own_rows(statistic):
    y, row = seasonal(MONTHS), xr.DataArray(np.arange(len(MONTHS)), {"time": MONTHS})
    kept = [row >= 0, row >= 60, row < 84, row % 12 == 6, row % 3 == 0, row % 12 // 3 == 2]
    cells = xr.concat([y.where(rows) for rows in kept], "cell")
    together = xb.bands(cells, statistic, over=(), seed=0)
    for cell, band in zip(cells, together.upper - together.lower, strict=True):
        alone = xb.bands(cell.dropna("time"), statistic, seed=0)
        close(band, alone.upper - alone.lower, rtol=1e-5)
    lazy = xb.bands(cells.chunk(cell=2), statistic, seed=0)
    close(lazy.upper, xb.bands(cells, statistic, seed=0).upper)


def test_a_smooth_of_julys_runs_through_the_julys():
    y = seasonal(MONTHS)
    julys = y.where(y.time.dt.month == 7)
    band = xb.bands(julys, xb.Smooth(2), seed=0)
    assert (band.status == 0).all()
    close(band.estimate[6::12], xb.fit(julys.dropna("time"), "trend").fitted)


def test_a_level_counts_each_season_once_however_often_it_was_seen():
    y = seasonal(MONTHS, slope=0)
    few_winters = y.where((y.time.dt.season != "DJF") | (y.time.dt.year % 4 == 0))
    for data in few_winters, few_winters.dropna("time"):
        close(xb.bands(data, xb.Smooth(2), seed=0).estimate.mean(), 20, atol=0.25)


@settings(max_examples=25, deadline=None, derandomize=True)
@example(daily=False, months={8}, ends=(0.0, 0.551), share=1, family="gaussian")  # half of its values tie
@given(
    daily=st.booleans(),
    months=st.sets(st.integers(1, 12), min_size=1),
    ends=st.tuples(st.floats(0, 0.45), st.floats(0.55, 1)),
    share=st.sampled_from([1, 0.8]),
    family=st.sampled_from(["gaussian", "poisson"]),
)
def test_a_gap_is_the_same_as_an_absent_stamp(daily, months, ends, share, family):
    y = seasonal(DAYS[:2500] if daily else MONTHS).round()
    place, rng = np.linspace(0, 1, len(y)), np.random.default_rng(len(months))
    kept = y.time.dt.month.isin(list(months)) & (ends[0] <= place) & (place <= ends[1])
    masked = y.where(kept & (rng.random(len(y)) < share))
    if masked.count() < 5:
        return
    one, other = (
        xb.bands(data, xb.Trend(family=family), dependence="independent", seed=0)
        for data in (masked, masked.dropna("time"))
    )
    for name in "estimate", "std_error", "dof", "status":
        # Leap days put the year's start up to 18 hours apart, which is 0.002 of a year.
        close(one[name], other[name], rtol=2e-3, atol=2e-3 * float(other.std_error.fillna(0)))


@pytest.mark.parametrize("time", [MONTHS, DAYS[::5]], ids=["months", "pentads"])
def test_cells_with_other_seasons_do_not_disturb_each_other(time):
    y, month = seasonal(time), seasonal(time).time.dt.month
    cells = [y, y.where(month > 8), y.where(month == 7), y.where(y.time < y.time[len(y) // 8])]
    scheme, trend = xb.BayesianBootstrap(3), xb.Trend(level=True)
    for statistic in trend, "trend":
        together = xb.bands(
            xr.concat(cells, "cell"), statistic, scheme=scheme, over=(), replicates=99, seed=0
        )
        for i, cell in enumerate(cells):
            alone = xb.bands(cell, statistic, scheme=scheme, over=(), replicates=99, seed=0)
            close(together.pointwise_upper.isel(cell=i), alone.pointwise_upper, rtol=1e-6)


def test_a_cell_pays_only_for_its_seasons():
    y = xr.DataArray(
        np.random.default_rng(0).normal(size=(72, 600)), {"time": MONTHS[:72]}, ("time", "trial")
    )
    summers = y.where(y.time.dt.month.isin([6, 7, 8]))
    band = xb.bands(summers, "trend", dependence="independent", over=(), seed=0)
    assert_covers(int((~band.significant).sum()), 600, 0.94, 0.96)


@pytest.mark.parametrize("monthly", [False, True])
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_counts_of_summer_alone_have_the_trend_of_the_summer_rows(monthly, family):
    rate = 0.5 * np.exp(0.05 * np.arange(len(DAYS)) / 365) * DAYS.month.isin([6, 7, 8])
    y = xr.DataArray(np.random.default_rng(0).poisson(rate), {"time": DAYS})
    y = y.resample(time="MS").sum() if monthly else y
    trend = xb.Trend(family=family, exposure=100)
    whole, summers = (xb.bands(d, trend, seed=0) for d in (y, y.sel(time=y.time.dt.season == "JJA")))
    assert whole.status == 0
    close(whole.estimate, summers.estimate, rtol=0.02)
    close(whole.upper - whole.lower, summers.upper - summers.lower, rtol=0.1)
    assert not xb.fit(y, trend).fitted.sel(time=y.time.dt.season == "DJF").any()


def test_a_few_events_are_not_taken_for_a_season():
    y = xr.DataArray(np.isin(np.arange(len(DAYS)), [400, 1200, 1950, 3300]) * 1.0, {"time": DAYS})
    auto, kept = (xb.fit(y, xb.Trend(family="poisson", season=season)) for season in ("auto", "keep"))
    close(auto.estimate, kept.estimate, atol=0.05)  # a third of its error
    assert auto.fitted.min() > 0
