"""``by=``: any statistic in each group of rows, under one band."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xband as xb
from tests.support import ar1, assert_covers, assert_same, field, no_compute

MONTHLY = field(240, (2, 3), freq="MS") + 3 * np.cos(np.arange(240) * np.pi / 6)[:, None, None]
INDEX = MONTHLY.isel(lat=0, lon=0, drop=True).copy(data=np.random.default_rng(1).normal(size=240))
SEASONS = ["DJF", "MAM", "JJA", "SON"]
RUN = {"replicates": 200, "seed": 0}
POINTWISE = ["estimate", "std_error", "pointwise_lower", "pointwise_upper", "status"]


def of_season(data, season):
    return data.isel(time=data.time.dt.season == season)


@pytest.mark.parametrize(
    "statistic",
    [
        "trend",
        "var",
        xb.Quantile([0.25, 0.5]),
        xb.Regression(INDEX.rename("index")),
        xb.Correlation(MONTHLY.roll(lon=1) + MONTHLY.roll(lat=1)),
        xb.Difference(INDEX > 0),
        xb.TheilSen(),
    ],
    ids=lambda statistic: statistic if isinstance(statistic, str) else type(statistic).__name__,
)
@pytest.mark.parametrize("dependence", ["serial", "independent", xb.HAC(2)], ids=str)
def test_each_group_is_as_its_rows_alone(statistic, dependence):
    data = MONTHLY.copy()
    data[5::12, 0, 0] = data[6::12, 0, 0] = data[7::12, 0, 0] = np.nan  # a cell without summers
    call = {"over": (), "dependence": dependence, **RUN}
    grouped = xb.bands(data, statistic, by="time.season", **call)
    assert list(grouped.season.values) == SEASONS
    for season in "DJF", "JJA":
        alone, own = xb.bands(of_season(data, season), statistic, **call), grouped.sel(season=season)
        np.testing.assert_allclose(own.estimate, alone.estimate, rtol=1e-9)
        np.testing.assert_array_equal(own.status, alone.status)
        np.testing.assert_allclose(
            own.std_error, alone.std_error, rtol=0.1 if dependence == "serial" else 0.02
        )


def test_the_lag_one_rule_steps_from_one_january_to_the_next():
    grouped = xb.bands(MONTHLY, "trend", by="time.month", dependence="ar1", **RUN)
    alone = xb.bands(MONTHLY[2::12], "trend", dependence="ar1", **RUN)
    np.testing.assert_allclose(grouped.lag_one.sel(month=3), alone.lag_one)
    np.testing.assert_allclose(grouped.pointwise_upper.sel(month=3), alone.pointwise_upper)


def test_a_function_sees_one_group_at_a_time():
    found = xb.bands(MONTHLY, lambda values, axis: np.ptp(values, axis=axis), by="time.month", **RUN)
    groups = MONTHLY.groupby("time.month")
    np.testing.assert_allclose(found.estimate, groups.max() - groups.min())


def test_seasonal_maxima_are_annual_in_each_season_and_keep_their_own_shapes():
    maxima = field(200, (1, 2), freq="QS-DEC")
    found = xb.bands(maxima, xb.ReturnLevel([10, 20]), by="time.season", **RUN)
    alone = xb.bands(of_season(maxima, "JJA"), xb.ReturnLevel([10, 20]), **RUN)
    np.testing.assert_allclose(found.estimate.sel(season="JJA"), alone.estimate)
    np.testing.assert_allclose(found.gev_shape.sel(season="JJA"), alone.gev_shape)


def test_a_smooth_curve_has_the_dates_of_its_own_group():
    series = MONTHLY[:120, 0, 0]
    found = xb.bands(series, xb.Smooth(4), by="time.season", **RUN).sel(season="MAM")
    alone = xb.bands(of_season(series, "MAM"), xb.Smooth(4), **RUN)
    np.testing.assert_allclose(of_season(found, "MAM").estimate, alone.estimate)
    assert (of_season(found, "JJA").status != 0).all()


@pytest.mark.parametrize(
    "scheme",
    [xb.BlockBootstrap(12), xb.BayesianBootstrap(12), xb.WildBootstrap(12), xb.ResidualBootstrap(12)],
    ids=lambda scheme: type(scheme).__name__,
)
def test_schemes_draw_the_groups_together(scheme):
    """Every month of a year has one value, so all seasons but the winter have one trend."""
    years = np.random.default_rng(0).normal(size=40)
    data = xr.DataArray(np.repeat(years, 12), {"time": xr.date_range("1980", periods=480, freq="MS")})
    draws = xb.bootstrap(data, "trend", scheme, by="time.season", **RUN).draws
    assert xr.corr(draws.sel(season="MAM"), draws.sel(season="JJA")) > 0.6


def test_resampled_rows_go_to_their_own_groups():
    call = {"scheme": xb.BlockBootstrap(5), "by": "time.season", **RUN}
    mean, function = (xb.bootstrap(MONTHLY, own, **call).draws for own in ("mean", np.mean))
    np.testing.assert_allclose(function, mean)
    released = xb.bootstrap(MONTHLY, xb.Mean(by="time.season"), xb.BlockBootstrap(5), **RUN).draws
    np.testing.assert_allclose(mean, released.sel(season=SEASONS))


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize("stamps", ["year", "time"])
def test_december_takes_the_covariate_of_the_next_year(calendar, stamps):
    time = xr.date_range("1990", periods=240, freq="MS", calendar=calendar)
    values = np.random.default_rng(0).normal(size=21)
    noise = 1e-3 * np.random.default_rng(1).normal(size=240)
    data = xr.DataArray(2 * values[(np.arange(240) + 1) // 12] + noise, {"time": time})
    labels = np.arange(1990, 2010) if stamps == "year" else time[6::12]
    annual = xr.DataArray(values[:20], {stamps: labels}, name="gmst")  # none for the last December
    found = xb.bands(data, xb.Regression(annual), by="time.season", **RUN)
    np.testing.assert_allclose(found.estimate.sel(estimand="gmst"), 2, atol=1e-3)
    with pytest.raises(ValueError, match="one value a year, but none for 1990"):
        xb.bands(data, xb.Regression(annual[1:]), by="time.season")


def test_a_winter_is_one_year_and_one_cluster():
    series = MONTHLY[:, 0, 0]
    winter = series.time.dt.year + (series.time.dt.month == 12)
    named, given = (xb.bands(series, by="time.season", cluster=own, **RUN) for own in ("time.year", winter))
    assert_same(named, given)
    crossed = xb.bands(series, by=("time.year", "time.season"), **RUN).estimate
    assert crossed.sel(year_season="1951, DJF") == pytest.approx(float(series[11:14].mean()))


def test_incomplete_winters_do_not_tilt_the_trend():
    months = np.arange(120)
    noise = 1e-4 * np.random.default_rng(0).normal(size=120)
    data = MONTHLY[:120, 0, 0].copy(data=20 * np.sin(months * np.pi / 6) + 0.01 * months + noise)
    np.testing.assert_allclose(xb.bands(data, "trend", by="time.season", **RUN).estimate, 0.12, atol=1e-3)


@pytest.mark.parametrize("function", [xb.bands, xb.bootstrap])
def test_one_answer_whatever_the_chunks_and_the_order(function):
    statistic, call = xb.Quantile([0.25, 0.75]), {"by": INDEX > 0, **RUN}
    expected = function(MONTHLY, statistic, **call)
    with no_compute():
        lazy = function(MONTHLY[::-1].chunk(time=50, lon=2), statistic, **call)
    assert_same(lazy.compute(), expected)
    with xb.set_options(block_bytes=2**14):
        assert_same(function(MONTHLY, statistic, **call), expected)


def test_the_family_and_the_null_follow_the_groups():
    call = {"statistic": xb.Quantile([0.25, 0.75]), "by": "time.season", **RUN}
    null = xr.DataArray([99.0, 0, 0, 0], {"season": SEASONS[::-1]})
    joint, apart = xb.bands(MONTHLY, null=null, **call), xb.bands(MONTHLY, over=("lat", "lon"), **call)
    assert joint.attrs["over"] == "season quantile lat lon"
    assert joint.critical_value.mean() > apart.critical_value.mean()
    shifted = xb.bands(MONTHLY, null=99, **call)
    assert_same(joint.p_value.sel(season="SON"), shifted.p_value.sel(season="SON"))
    assert (joint.p_value.sel(season="MAM") > shifted.p_value.sel(season="MAM")).any()
    with pytest.raises(ValueError, match="over must have both"):
        xb.bands(MONTHLY, over="season", **call)


def test_bad_groups_are_named():
    with pytest.raises(ValueError, match="by has 240 labels in 240 rows"):
        xb.bands(MONTHLY, by=INDEX)
    with pytest.raises(ValueError, match="In the group DJF of by: other does not vary"):
        xb.bands(MONTHLY, xb.Correlation(INDEX.where(INDEX.time.dt.season != "DJF", 0)), by="time.season")


def test_a_prediction_from_groups_is_refused_also_after_selecting_one():
    draws = xb.bootstrap(MONTHLY, "trend", by="time.season", **RUN)
    for result in draws, draws.sel(season="DJF"):
        with pytest.raises(ValueError, match=r"a fit for each season.*without by"):
            xb.predict(result, "trend", MONTHLY.time)


def test_the_band_covers_seasons_of_unlike_noise():
    rng, time = np.random.default_rng(0), pd.date_range("1980", periods=360, freq="MS")
    winter = np.isin(time.month, [12, 1, 2])[:, None]
    noise = np.where(winter, 3 * rng.normal(size=(360, 500)), ar1((360, 500), 0.7, rng))
    data = xr.DataArray(noise, {"time": time}, ("time", "trial"))
    found = xb.bands(data, "trend", by="time.season", over="season", level=0.9, **RUN)
    assert_covers((~found.significant.any("season")).sum(), 500, 0.88, 0.98)


def test_default_draws_keep_the_dependence_between_months():
    time = pd.date_range("1980", periods=480, freq="MS")
    data = xr.DataArray(ar1((480, 300), 0.85, np.random.default_rng(0)), {"time": time}, ("time", "trial"))
    annual = xb.interval(xb.bootstrap(data, "trend", by="time.month", **RUN).mean("month"), null=0)
    assert_covers((~annual.significant).sum(), 300, 0.93)


def test_a_table_has_strata_and_groups():
    table = MONTHLY.isel(lat=0, drop=True).to_dataframe().reset_index()
    found = xb.bands(table, "trend", by=["lon", "time.season"], **RUN)
    np.testing.assert_allclose(found.upper, xb.bands(MONTHLY[:, 0], "trend", by="time.season", **RUN).upper)


def test_one_persistent_season_is_covered_among_white_ones():
    rng, time = np.random.default_rng(0), pd.date_range("1980", periods=480, freq="MS")
    slow = np.repeat(ar1((40, 400), 0.6, rng), 12, axis=0) * np.isin(time.month, [6, 7, 8])[:, None]
    data = xr.DataArray(rng.normal(size=(480, 400)) + 2 * slow, {"time": time}, ("time", "trial"))
    found = xb.bands(data, "trend", by="time.season", over="season", level=0.9, **RUN)
    assert_covers((~found.significant.any("season")).sum(), 400, 0.9)
