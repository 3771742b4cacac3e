"""Regression, growth rates, robust slopes and smooth curves."""

import numpy as np
import pytest
import statsmodels.api as sm
import xarray as xr
from scipy import interpolate, special

import xband as xb
from tests.statistic_cases import band, bound, counts, series
from tests.support import ar1, assert_covers, assert_same, field
from xband.terms import design


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
@pytest.mark.parametrize("fields", [False, True])
def test_coefficients_and_errors_agree_with_statsmodels(family, fields):
    rng = np.random.default_rng(0)
    x, heat, size = rng.normal(size=800), rng.normal(288, 3, (800, 2)), rng.integers(5, 30, (800, 2))
    y = rng.binomial(size, 0.3 + 0.1 * np.tanh(x)[:, None]).astype(float)
    x[::50] = y[3::40] = np.nan
    pick = slice(None) if fields else 1
    y[:, 0] = 1
    exposure = None if family == "gaussian" else series(size[:, pick])
    statistic = xb.Regression({"x": series(x), "heat": series(heat[:, pick])}, family, exposure)
    result = band(series(y), statistic, dependence="independent").isel(cell=1)

    rows = ~np.isnan(x + y[:, 1])
    design, y, size = np.column_stack([np.ones(800), x, heat[:, 1]])[rows], y[rows, 1], size[rows, 1]
    model = {
        "gaussian": lambda: sm.OLS(y, design),
        "poisson": lambda: sm.GLM(y, design, sm.families.Poisson(), exposure=size),
        "binomial": lambda: sm.GLM(np.column_stack([y, size - y]), design, sm.families.Binomial()),
    }[family]().fit(cov_type="HC0")
    assert result.estimand.values.tolist() == ["intercept", "x", "heat"]
    np.testing.assert_allclose(result.estimate, model.params, rtol=1e-6)
    np.testing.assert_allclose(result.std_error, model.bse, rtol=0.02)


def test_ohio_wheeze_clustered_by_child():
    # Children by their pattern of wheeze at ages 7 to 10, in the Six Cities study; mothers who smoke last.
    children = np.array(
        [
            [237, 10, 15, 4, 16, 2, 7, 3, 24, 3, 3, 2, 6, 2, 5, 11],
            [118, 6, 8, 2, 11, 1, 6, 4, 7, 3, 3, 1, 4, 2, 4, 7],
        ]
    )
    pattern = np.repeat(np.arange(32), children.ravel())
    wheeze = pattern[:, None] >> np.arange(3, -1, -1) & 1
    coords = {"child": np.arange(537), "age": np.arange(-2, 2), "smoke": ("child", pattern // 16)}
    data, statistic = (
        xr.DataArray(wheeze, coords, ("child", "age")),
        xb.Regression(["age", "smoke"], "binomial"),
    )
    for options, error in ({"dependence": "independent"}, 0.1235), ({"cluster": "child"}, 0.178):
        smoke = band(data, statistic, dim=("child", "age"), **options).sel(estimand="smoke")
        assert smoke.estimate == pytest.approx(0.2721, abs=1e-4)
        assert smoke.std_error == pytest.approx(error, abs=1e-3)


def test_dates_harmonics_and_units():
    time = xr.date_range("2001-01-01", periods=1460, calendar="noleap")
    years = 1 + np.arange(1460) / 365
    y = series(5 + 0.5 * years + 2 * np.cos(2 * np.pi * years) - np.sin(4 * np.pi * years), time)
    result = band(y.assign_attrs(units="K"), xb.Regression("time", harmonics=2))
    assert result.estimand.values.tolist() == ["intercept", "time", "cos1", "sin1", "cos2", "sin2"]
    assert result["units"].values.tolist()[:3] == ["K", "K year-1", "K"]
    np.testing.assert_allclose(result.estimate, [5, 0.5, 2, 0, 0, -1], atol=1e-9)


def test_predictors_named_in_a_dataset_are_not_analysed():
    data = counts().reset_coords("index")
    assert band(data, xb.Regression("index")).series.values.tolist() == ["tas"]


def test_separation_leaves_one_finite_limit():
    x = series(np.arange(20.0), name="x")
    slope = band(x > 9, xb.Regression(x, "binomial"), dependence="independent").sel(estimand="x")
    assert slope.estimate == slope.upper == np.inf
    assert 0 < slope.lower < 1
    assert slope.p_value == pytest.approx(2 / special.comb(20, 10), rel=0.6)


def test_a_month_without_cases_leaves_the_growth_rate_estimable():
    time = xr.date_range("2001-01-01", periods=120, freq="MS")
    y = series(np.random.default_rng(0).poisson(np.exp(1 + np.arange(120) / 60)) * (time.month != 7), time)
    growth = xb.Trend(family="poisson")
    result = band(y, growth)
    assert result.estimate == pytest.approx(band(y[time.month != 7], growth).estimate)
    assert result.lower < 0.2 < result.upper


def test_growth_rate_with_zeros_agrees_with_statsmodels():
    y = series([0, 0, 1, 0, 3, 2, 7, 12, 19, 41], xr.date_range("2024-11-02", periods=10, freq="7D"))
    result = band(y, xb.Trend(per="day", family="poisson"))
    expected = sm.GLM(y.values, sm.add_constant(7 * np.arange(10)), sm.families.Poisson()).fit()
    assert result.estimate == pytest.approx(expected.params[1])
    assert result.estimate.attrs["units"] == "day-1"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda d: (d, xb.Regression("index", exposure=3)), "exposure belongs to counts"),
        (lambda d: (d, xb.Regression("index", "poisson", exposure="index")), "non-negative"),
        (lambda d: (d, xb.Regression("index", "gamma")), "family"),
        (lambda d: (d, xb.Regression(["index", "index"])), "repeats a name"),
        (lambda d: (d, xb.Regression({"a": "index", "b": 2 * d["index"]})), "told apart"),
        (lambda d: (d, xb.Regression("index", harmonics=1)), "told apart"),
        (lambda d: (d.drop_vars("time"), xb.Regression("index", harmonics=1)), "needs dates"),
        (lambda d: (d - 10, xb.Trend(family="poisson")), "needs counts"),
        (lambda d: (d, xb.Regression("index", "binomial")), "number of trials"),
        (lambda d: (d, xb.Smooth(1)), "at least 2"),
        (lambda d: (d, xb.Smooth(59)), "too many"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        band(*make(counts()))


def test_smooth_with_two_terms_is_the_line():
    data = field(calendar="360_day")
    curve = band(data, xb.Smooth(2))
    xr.testing.assert_equal(curve.time, data.time)
    assert_same(curve.estimate, xr.polyval(data.time, data.polyfit("time", 1).polyfit_coefficients), 1e-6)


def test_smooth_recovers_a_natural_spline_across_a_gap():
    truth = interpolate.CubicSpline([0, 25, 50, 75, 100], [1, 4, 2, 0, 3], bc_type="natural")(np.arange(101))
    y = series(truth)
    np.testing.assert_allclose(band(y.where(abs(y.time - 45) > 6), xb.Smooth(5)).estimate, truth, atol=1e-9)


def test_smooth_thins_a_long_record_and_leaves_out_its_seasons():
    data = field(3000, (1, 1), freq="D")
    result = band(data + 10 * np.cos(2 * np.pi * data.time.dt.dayofyear / 365.25), xb.Smooth(4))
    assert result.sizes["time"] == 48
    assert result.time[-1] == data.time[-1]
    assert abs(result.estimate).max() < 0.3
    assert band(data, xb.Smooth(30)).attrs["season"].startswith("kept")


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_slabs_of_the_design_do_not_change_the_answer(family, monkeypatch):
    data = np.exp(field(900, (1, 2), freq="D"))
    data[100:130, 0, 0] = np.nan
    statistic = xb.Trend(family=family)

    def results():
        return band(data, statistic), xb.bootstrap(
            data, statistic, xb.BlockBootstrap(9), replicates=20, seed=0
        )

    whole = results()
    monkeypatch.setattr(design, "SLAB_ROWS", 128)
    for sliced, expected in zip(results(), whole, strict=True):
        assert_same(sliced, expected, 1e-7)


def test_a_reweighted_monthly_trend_with_gaps_is_weighted_least_squares():
    rng, data = np.random.default_rng(0), field(50, (1, 3), freq="MS").squeeze(drop=True)
    data = data.where(rng.random(data.shape) > 0.15)
    estimator, weights = bound(xb.Trend(level=True), data)[0], rng.exponential(size=(4, 50))
    draws = estimator.fit(data.values[None]).reweighted(weights)
    columns = np.column_stack([estimator.design.own, estimator.design.table[estimator.design.codes]])
    for b, k in np.ndindex(4, 3):
        fit = sm.WLS(data.values[:, k], columns, weights[b], missing="drop").fit()
        np.testing.assert_allclose(draws[b, :, k], estimator.contrasts @ fit.params, rtol=1e-8)


@pytest.mark.parametrize("dependence", ["serial", "independent"])
def test_too_many_weights_are_refused_at_the_call(dependence):
    data = field(100_000, (1, 1), freq="h").chunk()
    with pytest.raises(ValueError, match=r"20,000 estimands, for which the limit is 50,000 rows"):
        band(data, xb.Smooth(4, points=20_000), dependence=dependence)


def test_smooth_takes_absent_stamps_as_missing_values():
    data = field(48, (1, 1), freq="D")
    kept = xr.DataArray(~np.isin(np.arange(48), [5, 6, 9]), dims="time")
    absent, missing = (band(y, xb.Smooth(4)).estimate for y in (data[kept], data.where(kept)))
    np.testing.assert_allclose(absent, missing[kept], rtol=1e-9)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("powers", [(1, 2, 3), (3, 2, 1)])
def test_a_raw_cubic_in_the_year_is_the_fit_on_centred_years(family, powers):
    years = np.arange(1950.0, 2021)
    y = xr.DataArray(np.random.default_rng(0).poisson(8, 71), coords={"time": years})
    y = y.where(y.time != 1960)
    found = []
    for origin in (0, 1985):
        model = xb.Regression({f"power{j}": (y.time - origin) ** j for j in powers}, family=family)
        cubic = xb.bands(y, model, seed=0).sel(estimand="power3")
        curve = xb.predict(xb.fit(y, model, seed=0), model, at=y.time)
        found.append([cubic.estimate, cubic.pointwise_lower, cubic.pointwise_upper, *curve.estimate.values])
    np.testing.assert_allclose(*found, rtol=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_cubic_in_a_field_is_the_same_in_kelvins(family):
    rng = np.random.default_rng(0)
    y, heat = (
        xr.DataArray(x, dims=("time", "cell")) for x in (rng.poisson(8, (90, 3)), rng.normal(size=(90, 3)))
    )
    model, found = xb.Regression("y ~ heat + I(heat**2) + I(heat**3)", family, focus="I(heat**3)"), []
    for origin in (0, 288):
        data = xr.Dataset({"y": y.where(y > 3), "heat": heat + origin})
        cubic = xb.bands(data, model, seed=0).isel(estimand=0)
        curve = xb.predict(xb.fit(data, model), model, at=data)
        found.append([cubic.estimate, cubic.std_error, *curve.estimate.values])
    assert np.isfinite(found).all()
    np.testing.assert_allclose(*found, rtol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_terms_that_differ_only_by_rounding_are_refused(dtype):
    y, a, b = (
        xr.DataArray(x, dims="time") for x in np.random.default_rng(0).normal(size=(3, 71)).astype(dtype)
    )
    for predictors in ({"a": a, "b": b, "sum": a + b}, {"celsius": a, "kelvin": a + 273.15}):
        with pytest.raises(ValueError, match="told apart"):
            xb.bands(y, xb.Regression(predictors))


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_a_limit_that_all_but_rules_out_an_event_that_was_seen_is_open(family):
    y, statistic = series(np.isin(np.arange(500), [3, 4, 13, 217])), xb.Trend(family=family)
    estimator, values = bound(statistic, y)
    with np.errstate(all="ignore"):
        profile = estimator.fit(values).influence().profile
    near, far, up = profile.at(np.array([-5.0, -7.0, 5.0])[:, None, None]).ravel()
    assert -1 < near < up < 1
    assert far == -np.inf
    assert np.isfinite(xb.bootstrap(y, statistic, replicates=2000, seed=0).draws).all()


@pytest.mark.parametrize("family", ["poisson", "binomial", "negative_binomial"])
def test_a_design_too_long_to_write_out_gives_the_same_band(family):
    chance = np.array([0.01, 0.1, 0.5])
    y = series(
        np.random.default_rng(0).random((400, 3)) < chance, xr.date_range("1990", periods=400, freq="MS")
    )
    written = band(y, xb.Trend(family=family))
    with xb.set_options(block_bytes=2**16):
        np.testing.assert_allclose(band(y, xb.Trend(family=family)).upper, written.upper, rtol=1e-6)


def winter_epidemics(years, cells):
    """Weekly counts of about 60 in winter and 0.1 in summer, whose size wanders; and their true means."""
    rng, weeks = np.random.default_rng(0), xr.date_range("2015", periods=52 * years, freq="7D")
    means = series(np.exp(1 + 3.2 * np.cos(2 * np.pi * weeks.day_of_year.values / 365.25)), weeks)
    wander = ar1((len(weeks), cells), 0.9, rng)
    return series(
        rng.poisson(means.values[:, None] * np.exp(0.8 * wander / wander.std() - 0.32)), weeks
    ), means


def test_the_expected_counts_of_a_seasonal_epidemic_cover_and_stay_near_the_data():
    (y, means), growth = winter_epidemics(6, 200), xb.Trend(family="poisson")
    paths = xb.predict(xb.bootstrap(y, growth, replicates=400, seed=0), growth, y.time[-52::4])
    limits = xb.interval(paths, over=())
    assert (limits.upper.max("time") / y.max("time")).quantile(0.9) < 3
    covered = ((limits.lower < means) & (means < limits.upper)).sum("cell")
    assert_covers(round(covered.mean().item()), 200, 0.93)
    assert_covers(covered.min(), 200, 0.85)  # at the peak, which six winters alone show
