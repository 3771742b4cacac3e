"""Formulas against statsmodels and against designs that are built by hand."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import interpolate

import xband as xb
from tests.support import assert_covers, assert_same, no_compute, peak_bytes

RNG = np.random.default_rng(0)
N = 240
DAYS = pd.DataFrame(
    {
        "date": pd.date_range("2019-01-01", periods=N),
        "x": RNG.uniform(1, 30, N),
        "z": RNG.normal(size=N),
        "arm": RNG.choice(["a", "b", "c"], N),
        "sex": RNG.choice(["f", "m"], N),
        "dose": RNG.choice([1, 2, 10], N),
        "pop": RNG.uniform(50, 100, N),
        "y": RNG.poisson(RNG.gamma(5, 4, N)),
    }
)
REGIONS = pd.concat(
    DAYS.assign(region=name, x=RNG.uniform(1, 30, N), y=RNG.poisson(20, N), sex=RNG.choice(["f", "m"], N))
    for name in ("east", "north", "west")
).reset_index(drop=True)


def fit(formula, table=DAYS, by=None, **keywords):
    return xb.fit(table, xb.Regression(formula, **keywords), by=by)


@pytest.mark.parametrize(
    "terms",
    [
        "x + arm + C(dose)",
        "arm * sex + x:z",
        "arm / x",
        "sex + sex:arm",
        "x:arm + x:sex",
        "z:x + x:arm",
        "np.log(x) + I(z ** 2) + np.maximum(x - 20, 0)",
        "C(arm, Treatment(reference='b')) + center(x)",
    ],
)
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_estimates_equal_statsmodels(terms, family):
    counts = family == "poisson"
    own = {"family": sm.families.Poisson(), "exposure": DAYS["pop"]} if counts else {}
    expected = sm.GLM.from_formula(f"y ~ {terms}", DAYS, **own).fit()
    found = fit(f"y ~ {terms}", family=family, exposure="pop" if counts else None)
    np.testing.assert_allclose(found.fitted, expected.fittedvalues, rtol=1e-7)
    np.testing.assert_allclose(np.sort(found.estimate), np.sort(expected.params[1:]), rtol=1e-6)


def test_time_weekday_and_harmonics_come_from_the_dates():
    found = fit("y ~ time + weekday + harmonics(1)")
    assert found.estimand.values.tolist() == [
        "time",
        *(f"weekday[{day}]" for day in DAYS.date.dt.strftime("%a")[:6]),
    ]
    table = DAYS.assign(t=np.arange(N) / 365.25, day=DAYS.date.dt.day_of_week)
    expected = sm.OLS.from_formula(
        "y ~ C(day) + t + np.cos(2 * np.pi * t) + np.sin(2 * np.pi * t)", table
    ).fit()
    np.testing.assert_allclose(found.estimate, expected.params.iloc[[7, 1, 2, 3, 4, 5, 6]])
    own = fit("y ~ time", DAYS.assign(time=np.arange(N)).set_index("time"))
    assert own.estimate.item() == pytest.approx(np.polyfit(np.arange(N), DAYS.y, 1)[0])


def test_splines_span_those_of_patsy():
    knots = DAYS.x.quantile([0.25, 0.5, 0.75]).tolist()
    for ours, theirs in [
        ("spline(x, 4)", f"cr(x, knots={knots}) - 1"),
        ("spline(x, 5, degree=2)", "bs(x, 5, degree=2)"),
    ]:
        expected = sm.OLS.from_formula(f"y ~ {theirs}", DAYS).fit().fittedvalues
        np.testing.assert_allclose(fit(f"y ~ {ours}").fitted, expected)
    rain = fit("y ~ spline(x, 3)", DAYS.assign(x=DAYS.x.where(DAYS.x > 24, 0)))
    assert np.isfinite(rain.estimate).all()


@settings(max_examples=10)
@given(st.sets(st.integers(0, N - 1), max_size=30), st.integers(-2, 5), st.sampled_from(["D", "7D", "MS"]))
def test_lags_follow_the_time_axis(absent, k, step):
    whole = DAYS.assign(date=pd.date_range("1990-01-01", periods=N, freq=step))
    by_hand = whole.assign(w=whole.x.mask(whole.index.isin(absent)).shift(k)).drop(absent)
    found = fit(f"y ~ lag(x, {k})", whole.drop(absent)[::-1])
    np.testing.assert_allclose(found.estimate, sm.OLS.from_formula("y ~ w", by_hand).fit().params[1:])


def test_lags_stay_within_each_pooled_series():
    by_hand = REGIONS.assign(w=REGIONS.groupby("region").x.shift(2))
    found = xb.fit(REGIONS, xb.Regression("y ~ lag(x, 2) + region"), dim=("date", "region"))
    expected = sm.OLS.from_formula("y ~ w + region", by_hand).fit().params
    np.testing.assert_allclose(found.estimate, expected.iloc[[3, 1, 2]])


def test_crossbasis_is_a_spline_in_the_value_by_one_in_the_lag():
    def natural(knots, at):
        return interpolate.make_interp_spline(knots, np.eye(len(knots)), bc_type="natural")(at)

    table = DAYS.drop([50, 51, 120])
    in_value = pd.DataFrame(natural(table.x.quantile([0, 1 / 3, 2 / 3, 1]), table.x), table.index).reindex(
        range(N)
    )
    in_lag = natural([0, *np.exp((1 + np.log(7)) * np.array([1, 2]) / 3 - 1), 7], range(8))
    history = np.stack([in_value.shift(lag) for lag in range(8)])
    design = sm.add_constant(np.einsum("lni,lj->nij", history[..., 1:], in_lag).reshape(N, -1))
    expected = sm.OLS(table.y, design[table.index], missing="drop").fit().params[1:]
    with xb.set_options(block_bytes=2**13):  # so that the rows are made a few at a time
        np.testing.assert_allclose(fit("y ~ crossbasis(x, 3, 7, 4)", table).estimate, expected)


def test_a_missing_value_is_not_false():
    table = DAYS.assign(x=DAYS.x.mask(DAYS.z > 1), arm=DAYS.arm.mask(DAYS.z < -1))
    formula = "y ~ I((x > 10) & (arm != 'a')) + sex"
    np.testing.assert_allclose(fit(formula, table).estimate, fit(formula, table.dropna()).estimate)


BY_REGION = (
    "y ~ crossbasis(x, lags=3, lag_df=2, knots=[15], degree=1) + z:lag(x, 1) + sex + weekday + lag(y, 1)"
)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_predictors_may_differ_by_region(family):
    table = REGIONS.drop([5, 300, 301]).astype({"sex": pd.CategoricalDtype(["m", "f"])})
    together = fit(BY_REGION, table, "region", family=family)
    for region, rows in table.groupby("region"):
        alone = fit(BY_REGION, rows, family=family)
        assert together.estimand.values.tolist() == alone.estimand.values.tolist()
        np.testing.assert_allclose(
            together.fitted.sel(region=region, date=alone.date), alone.fitted, rtol=1e-6
        )


def test_lazy_fields():
    data = REGIONS.set_index(["date", "region"])[["x", "y"]].to_xarray()
    lazy, call = data.chunk(date=70, region=1).transpose(), {"dim": "date", "seed": 0}
    lags, curve = xb.Regression("y ~ lag(log(x), [0, 2])", "poisson"), xb.Regression("y ~ spline(x, 3)")
    with no_compute():
        band = xb.bands(lazy, lags, **call)
    assert_same(band.compute(), xb.bands(data, lags, **call))
    assert_same(xb.bands(lazy, curve, **call).compute(), xb.bands(data, curve, **call))


def test_columns_are_never_all_held():
    rng = np.random.default_rng(1)
    wide = xr.Dataset({name: (("time", "cell"), rng.normal(size=(1000, 150))) for name in "xy"})
    long = xr.Dataset({name: ("time", rng.normal(size=150_000)) for name in "xy"})
    model = xb.Regression("y ~ crossbasis(x, 6, 8, 5)")
    for data in wide, long:
        xb.fit(data.isel(time=slice(200)), model)
        with xb.set_options(block_bytes=2**22, threads=1):
            assert peak_bytes(lambda data=data: xb.fit(data, model)) < 30 * data.x.nbytes


def test_focus_makes_the_family():
    def band(focus):
        return xb.bands(DAYS, xb.Regression("y ~ arm * z + spline(x, 2) + harmonics(1)", focus=focus), seed=0)

    every, one = band(None), band("z")
    assert every.sizes["estimand"] == 7
    assert one.estimate.item() == pytest.approx(every.estimate.sel(estimand="z").item())
    assert one.upper.item() == one.pointwise_upper.item() < every.upper.sel(estimand="z").item()
    chosen = band(["arm[c]", "x", "arm : z", "intercept", "harmonics"]).estimand.values.tolist()
    assert chosen == [
        "arm[c]",
        "spline(x, 2)[1]",
        "spline(x, 2)[2]",
        "arm[b]:z",
        "arm[c]:z",
        "intercept",
        "cos1",
        "sin1",
    ]
    assert (
        xb.fit(DAYS[["date", "y", "x", "arm"]], xb.Regression(["x", "arm"], focus="arm")).sizes["estimand"]
        == 2
    )


def test_arrays_and_several_outcomes():
    data = DAYS.set_index("date").to_xarray()
    expected = fit("y ~ x").estimate
    for given_data, formula in [
        (data, "y ~ x"),
        (data.set_coords("x").y, "y ~ x"),
        (data[["x", "y"]], "~ x"),
    ]:
        np.testing.assert_allclose(
            xb.fit(given_data, xb.Regression(formula), dim="date").estimate.squeeze(), expected[0]
        )
    assert fit("y + z ~ x").series.values.tolist() == ["y", "z"]
    halves = xb.bands(REGIONS, xb.Regression("y ~ center(x)"), by=["region", "date.quarter"], seed=0)
    first = REGIONS[(REGIONS.region == "east") & (REGIONS.date < "2019-04")]
    assert halves.estimate.sel(region="east", quarter=1).item() == pytest.approx(
        np.polyfit(first.x, first.y, 1)[0]
    )


@pytest.mark.parametrize("by", [None, "region"])
def test_a_reopened_fit_predicts_its_own_rows(by, tmp_path):
    table = REGIONS if by else DAYS
    formula = "y ~ crossbasis(x, 2, 3, 2) + center(z) * sex + C(dose, 10) + weekday + time + harmonics(1)"
    model = xb.Regression(formula, "poisson", "pop", focus="sex")
    xb.bootstrap(table, model, by=by, replicates=40, seed=0).to_netcdf(tmp_path / "draws.nc")
    later = table[table.date >= "2019-08-01"].astype({"date": str}).sample(frac=1, random_state=0)
    found = xb.predict(xr.load_dataset(tmp_path / "draws.nc"), model, later).sortby("date")
    expected = xb.fit(table, model, by=by).fitted.sel(date=found.date)
    assert found.estimate[{"date": slice(3)}].isnull().all()
    np.testing.assert_allclose(found.estimate[3:], expected[3:], rtol=1e-6)
    assert np.isfinite(xb.scores.crps(found, table)[{"date": slice(3, None)}]).all()


def test_what_a_prediction_refuses():
    model = xb.Regression("y ~ lag(x, 2) + arm")
    fitted = xb.fit(DAYS, model)
    for at, message in [
        (DAYS[::2], "steps of the fit"),
        (DAYS[:2], "earlier steps"),
        (DAYS.assign(arm="d"), "did not see, such as 'd'"),
        (DAYS.assign(x="hot"), "held numbers"),
        (DAYS.drop(columns="x"), "'x' is not in"),
    ]:
        with pytest.raises(ValueError, match=message):
            xb.predict(fitted, model, at)
    with pytest.raises(ValueError, match="was made with"):
        xb.predict(fitted, xb.Regression("y ~ lag(x, 1) + arm"), DAYS)
    with pytest.raises(ValueError, match="no rows for region='north'"):
        xb.predict(xb.fit(REGIONS, model, by="region"), model, REGIONS[:N])


def test_only_the_formula_of_the_call_is_evaluated(capsys, tmp_path):
    marker = "print('evaluated')"
    table = DAYS.assign(arm=DAYS.arm.replace("b", marker), **{marker: DAYS.z, f"y ~ {marker}": 1.0})
    model = xb.Regression(f"y ~ arm + `{marker}` + I(`{marker}` * x)")
    fitted = xb.fit(table, model)
    assert f"arm[{marker}]" in fitted.estimand
    np.testing.assert_allclose(fitted.fitted, fit("y ~ arm + z + I(z * x)").fitted)
    curve = json.loads(fitted.attrs["curve"])
    curve["state"]["term"]["learnt"][marker] = [marker]
    edited = fitted.drop_vars("curve_checksum").assign_attrs(formula=f"y ~ {marker}", curve=json.dumps(curve))
    edited.assign_attrs(response=marker, reference=marker).to_netcdf(tmp_path / "fit.nc")
    reopened = xr.load_dataset(tmp_path / "fit.nc")
    np.testing.assert_allclose(xb.predict(reopened, model, table).estimate, fitted.fitted)
    curve["state"]["statistic"] = f"Regression({marker}, family='gaussian')"
    with pytest.raises(ValueError, match="was made with"):
        xb.predict(reopened.assign_attrs(curve=json.dumps(curve)), model, table)
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x +", "cannot be read"),
        ("y ~ log(x,,)", "cannot be read"),
        ("y ~ .", "Name each predictor"),
        ("y ~ x | arm", "cluster="),
        ("y ~ x + (1 | arm)", "cannot be read|cluster="),
        ("y ~ x - 1", "intercept"),
        ("log(y) ~ x", "must be a name"),
        ("deaths ~ x", "outcome 'deaths' is not in the data"),
        ("y ~ heat", "'heat' is not in the data"),
        ("arm ~ x", "real numbers"),
        ("y ~ bs(x, 3)", "uses bs"),
        ("y ~ I(x - x.mean())", r"uses x\.mean"),
        ("y ~ log(z)", "log is not finite"),
        ("y ~ spline(x)", "either df or knots"),
        ("y ~ spline(dose, 4)", "distinct values"),
        ("y ~ spline(x, knots=[40])", "lie between"),
        ("y ~ spline(arm, 2)", "needs numbers"),
        ("y ~ crossbasis(x, 3, 2, 5)", "lag_df must be at most 3"),
        ("y ~ lag(x, 0.5)", "whole number"),
        ("y ~ lag(x, 1000)", "earlier steps"),
        ("y ~ C(x)", "2 to 200 categories"),
        ("y ~ C(arm, 'd')", "reference 'd'"),
        ("y ~ I(3)", "one variable"),
        ("y ~ x + I(2 * x)", "told apart"),
        ("y ~ spline(x, 100):spline(z, 100)", "limit"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(formula)


def test_other_refusals():
    with pytest.raises(ValueError, match=r"focus='ban' .* \['intercept', 'arm'\]"):
        fit("y ~ arm", focus="ban")
    with pytest.raises(ValueError, match="one row for each stamp"):
        xb.bands(REGIONS, xb.Regression("y ~ lag(x, 1)"), cluster="region")
    with pytest.raises(ValueError, match="regular stamps"):
        fit("y ~ lag(x, 1)", DAYS.assign(time=RNG.exponential(size=N).cumsum()))


def test_predictions_allow_for_the_error_of_a_dispersion():
    rng, model = np.random.default_rng(0), xb.Regression("y ~ x", "negative_binomial")
    counts = rng.poisson(rng.gamma(10, 100, (22, 500)))
    data = xr.Dataset({"y": (("time", "trial"), counts), "x": ("time", rng.normal(size=22))})
    past, future = data.isel(time=slice(12)), data.isel(time=slice(12, None))
    draws = xb.bootstrap(past, model, dependence="independent", replicates=400, seed=0)
    paths = xb.predict(draws, model, future, noise="observation", seed=0)
    limits = paths.draws.quantile([0.025, 0.975], "replicate")
    assert 0.94 < ((limits[0] <= future.y) & (future.y <= limits[1])).mean() < 0.975


def test_negative_binomial_predictions_have_its_dispersion():
    rng = np.random.default_rng(2)
    x = rng.normal(size=300)
    counts = rng.poisson(rng.gamma(4, 10 * np.exp(0.3 * x)[:, None], (300, 20)))
    data = xr.Dataset({"y": (("time", "trial"), counts), "x": ("time", x)}, {"time": np.arange(300)})
    model, past, future = (
        xb.Regression("y ~ x", "negative_binomial"),
        data.isel(time=slice(250)),
        data.isel(time=slice(250, None)),
    )
    for result in xb.bootstrap(past, model, replicates=400, seed=0), xb.fit(past, model):
        paths = xb.predict(result, model, future, noise="observation", seed=0)
        limits = paths.draws.quantile([0.05, 0.95], "replicate")
        assert_covers(((limits[0] <= future.y) & (future.y <= limits[1])).sum(), 1000, 0.9, 0.92)
        assert np.isfinite(xb.scores.log_score(paths, future.y)).all()
