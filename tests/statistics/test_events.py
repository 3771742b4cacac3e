"""Limits on rare events, rain, skewed and rounded values."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import xband as xb
from asv_bench.studies import few_events
from tests.statistic_cases import band, series
from tests.support import ar1, assert_covers, assert_same

LIMITS = ["lower", "upper"]


def alone(data, statistic="mean", **options):
    return band(data, statistic, **{"dependence": "independent", "over": ()} | options)


@pytest.mark.parametrize(("events", "rows"), [(0, 100), (1, 50), (8, 200), (30, 60), (49, 50), (20, 20)])
def test_a_proportion_is_near_clopper_and_pearsons(events, rows):
    result = alone(series(np.arange(rows) < events))
    exact = stats.binomtest(events, rows).proportion_ci()
    assert result.status == 0
    assert result.estimate == pytest.approx(events / rows)
    np.testing.assert_allclose([result.lower, result.upper], exact, atol=0.04 * (exact.high - exact.low))


def test_no_events_has_a_limit_only_if_events_are_counted():
    assert alone(series(np.zeros(100, int))).upper == pytest.approx(3.689 / 100, rel=0.02)
    assert alone(series(np.zeros(100))).status == 2


def test_a_ragged_table_of_booleans_has_exact_limits():
    table = pd.DataFrame({"id": range(60), "arm": np.repeat(["a", "b"], [25, 35]), "ill": np.arange(60) < 2})
    result = xb.bands(table, dim="id", by="arm", over=(), seed=0)
    exact = [stats.binomtest(*group).proportion_ci() for group in ((2, 25), (0, 35))]
    np.testing.assert_allclose(np.transpose([result.lower, result.upper]), exact, atol=0.005)


def test_a_group_without_events_has_a_limit():
    data = series(np.arange(100) % 10 == 0)
    result = alone(data, xb.Mean(by=data.time % 2))
    assert result.upper[1] == pytest.approx(stats.binomtest(0, 50).proportion_ci().high, rel=0.02)


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([0.02, 0.3, 0.9]), st.sampled_from(["serial", "independent"]))
def test_limits_and_draws_of_a_fraction_are_fractions(seed, share, dependence):
    rng = np.random.default_rng(seed)
    data = series(np.clip(rng.normal(stats.norm.ppf(share), 1, (40, 8)), 0, 1)).assign_attrs(units="1")
    result = band(data, "mean", dependence=dependence)
    draws = xb.bootstrap(data, "mean", dependence=dependence, replicates=50, seed=0).draws
    for values in (result.lower, result.upper, draws):
        assert not ((values < 0) | (values > 1)).any()


def test_values_rounded_up_to_zero_do_not_show_a_bound():
    assert not alone(series(np.round(np.r_[np.full(58, -0.2), 0.7, 0.8]))).significant


@pytest.mark.parametrize("dependence", ["serial", "independent"])
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_one_event_shows_no_trend(family, dependence):
    result = band(series(np.arange(365) == 249), xb.Trend(family=family), dependence=dependence)
    assert result.p_value == pytest.approx(0.55, abs=0.1)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize("day", [359, 363, 364])
def test_one_late_event_has_about_its_exact_p_value(day, family):
    result = alone(series(np.arange(365) == day), xb.Trend(family=family))
    assert 0.3 < result.p_value / (2 * (365 - day) / 365) < 1.6


@pytest.mark.parametrize("dependence", ["serial", "independent"])
@pytest.mark.parametrize(
    ("statistic", "noise", "rows"),
    [
        ("Trend, poisson", "3 events", 120),
        ("Trend, binomial", "3 events", 120),
        ("Ratio", "rain on 30%", 60),
        ("Ratio", "gamma", 60),
        ("Difference", "rain on 10%", 60),
        ("Difference", "gamma", 36),
        ("Regression, poisson", "lognormal", 60),
        ("Mean", "rain on 3%", 120),
        ("Correlation of fields", "rain on 10%", 60),
    ],
)
def test_null_maps_keep_their_level(statistic, noise, rows, dependence):
    result = few_events.null_maps(statistic, noise, dependence, np.random.default_rng(0), 200, rows)
    assert (result.status == 0).mean() > 0.9
    assert_covers((~result.significant.any("cell")).sum(), 200, 0.95)


@pytest.mark.parametrize("dependence", ["ar1", xb.HAC()])
@pytest.mark.parametrize("statistic", ["Mean", "Difference"])
def test_rain_keeps_its_level_under_the_textbook_rules(statistic, dependence):
    result = few_events.null_maps(statistic, "rain on 10%", dependence, np.random.default_rng(0), 200)
    assert_covers((~result.significant.any("cell")).sum(), 200, 0.95)


def test_a_small_noisy_group_keeps_the_level_of_a_map():
    data = few_events.labelled(np.random.default_rng(0).normal(size=(60, 1000, 20)))
    few = data.time % 10 == 3
    result = band(data * (1 + 3 * few), xb.Difference(few), over="cell")
    assert_covers((~result.significant.any("cell")).sum(), 1000, 0.95)


@pytest.mark.parametrize("statistic", ["Trend", "Ratio", "Trend, poisson"])
@pytest.mark.parametrize("kind", ["counts", "rain"])
def test_power_is_near_the_likelihood_ratio_tests(statistic, kind):
    own, best = few_events.powers(statistic, kind, 50, np.random.default_rng(0), 1500)
    assert own > 0.85 * best > 0.25


def test_rain_that_missed_its_long_tail_keeps_its_upper_limit():
    result = few_events.null_maps("Mean", "rain on 30%", "independent", np.random.default_rng(0), 1500)
    assert_covers((result.upper >= 7 * 0.3).all("cell").sum(), 1500, 0.97)


def test_default_draws_of_rain_cover_and_are_positive():
    values, mean = few_events.rain(0.03, np.random.default_rng(0), (120, 600))
    draws = xb.bootstrap(series(values[:, values.any(axis=0)]), "mean", replicates=400, seed=0).draws
    low, high = np.quantile(draws.transpose("replicate", ...), [0.025, 0.975], axis=0)
    assert (draws >= 0).all()
    assert_covers(((low <= mean) & (mean <= high)).sum(), len(low), 0.95)


def test_a_ratio_that_two_events_cannot_bound_is_open():
    data = series(np.isin(np.arange(80), [7, 50]))
    usual, far = (
        alone(data, xb.Ratio(data.time >= 40), level=level, replicates=10**5) for level in (0.95, 0.99999)
    )
    assert 0 < usual.lower < 1 < usual.upper < 100
    assert (far.lower, far.upper) == (0, np.inf)


def test_a_difference_of_shares_is_within_one():
    data = series(np.r_[0, 0, 0, 0, 0.1, 1, 1, 0.9, 1])
    result = band(data, xb.Difference(data.time > 4))
    assert -1 <= result.lower < result.upper == 1


def test_a_ratio_of_few_events_is_near_the_conditional_binomial_limits():
    data = series(np.r_[np.arange(2222) < 162, np.arange(2214) < 8])
    result = alone(data, xb.Ratio(data.time >= 2222))
    np.testing.assert_allclose([result.lower, result.upper], [0.0225, 0.0965], rtol=0.05)


@pytest.mark.parametrize("mean", [0.08, 0.4, 1.0])
def test_poisson_limits_follow_the_profile_likelihood(mean):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 150))
    y = rng.random(150) < -np.expm1(-mean * np.exp(0.5 * x + 0.4 * z * x))
    result = alone(
        series(y), xb.Regression({"x": series(x), "z": series(z)}, "poisson"), level=0.999, replicates=999
    )
    found = result.sel(estimand="x")

    def root(slope):
        held = sm.GLM(y * 1.0, sm.add_constant(z), sm.families.Poisson(), offset=slope * x).fit()
        return np.sqrt(held.deviance - whole.deviance)

    whole = sm.GLM(y * 1.0, np.column_stack([np.ones(150), x, z]), sm.families.Poisson()).fit()
    # Both limits have one root, whatever the dispersion is taken to be.
    assert root(found.lower.item()) == pytest.approx(root(found.upper.item()), rel=0.04)
    assert mean > 0.1 or root(found.lower.item()) == pytest.approx(3.29, rel=0.08)


def test_a_category_without_events_has_the_exact_conditional_limit():
    data = series(np.r_[np.arange(100) % 4 == 0, np.zeros(100)])
    result = alone(data, xb.Regression({"late": data.time >= 100}, "poisson")).sel(estimand="late")
    exact = optimize.brentq(lambda ratio: (1 + ratio) ** -25 - 0.025, 0, 1)
    assert result.estimate == result.lower == -np.inf
    assert np.exp(result.upper) == pytest.approx(exact, rel=0.03)


@pytest.mark.parametrize("family", ["poisson", "binomial", "negative_binomial"])
@pytest.mark.parametrize("events", [4, 60])
def test_a_fit_does_not_depend_on_a_predictors_origin_or_scale(family, events):
    rng = np.random.default_rng(1)
    x, y = series(rng.normal(size=120)), series(rng.permutation(120) < events)
    plain, moved = (
        alone(y, xb.Regression({"x": own}, family)).sel(estimand="x") for own in (x, 2.459e6 + 1e-2 * x)
    )
    assert_same(moved[["estimate", *LIMITS]] / 100, plain[["estimate", *LIMITS]], rtol=2e-3)


def test_fourteen_days_of_counts_are_not_much_wider_than_quasi_poisson():
    rng, days = np.random.default_rng(0), np.arange(14)
    mean = 30 * 1.05 ** days[:, None]
    y = rng.negative_binomial(10, 10 / (10 + mean), (14, 400))
    result = band(series(y), xb.Trend(family="poisson"), over=())
    fits = [sm.GLM(own, sm.add_constant(days), sm.families.Poisson()).fit(scale="X2") for own in y.T[:100]]
    widths = 2 * stats.t.isf(0.025, 12) * np.array([fit.bse[1] for fit in fits])
    assert np.median((result.upper - result.lower)[:100] / widths) < 1.7
    assert_covers(((result.lower < np.log(1.05)) & (np.log(1.05) < result.upper)).sum(), 400, 0.95)


def test_a_negative_binomial_regression_agrees_with_statsmodels():
    rng = np.random.default_rng(0)
    x, people = rng.normal(size=300), rng.uniform(1, 3, 300)
    y = rng.negative_binomial(2, 2 / (2 + people * np.exp(1 + 0.4 * x)), (2, 300)).T
    result = alone(series(y), xb.Regression(series(x), "negative_binomial", series(people))).isel(cell=1)
    fit = sm.NegativeBinomial(y[:, 1], sm.add_constant(x), exposure=people).fit(method="newton", disp=0)
    np.testing.assert_allclose([*result.estimate, result.phi], fit.params, rtol=1e-6)
    np.testing.assert_allclose(result.std_error, fit.bse[:2], rtol=0.15)


@pytest.mark.parametrize("by_cell", [False, True])
@pytest.mark.parametrize("family", ["Gaussian", "Poisson", "Binomial"])
def test_weights_agree_with_statsmodels(family, by_cell):
    rng = np.random.default_rng(0)
    x, weights, y = rng.normal(size=400), rng.exponential(size=(400, 2)), rng.random((400, 2)) < 0.4
    weights[::9] = 0
    statistic = xb.Regression(
        series(x), family.lower(), weights=series(weights if by_cell else weights[:, 1])
    )
    result, used = alone(series(y), statistic).isel(cell=1), weights[:, 1] > 0
    model = sm.GLM(
        y[used, 1] * 1.0,
        sm.add_constant(x[used]),
        getattr(sm.families, family)(),
        var_weights=weights[used, 1],
    )
    fit = model.fit(cov_type="HC0")
    np.testing.assert_allclose(result.estimate, fit.params, rtol=1e-6)
    np.testing.assert_allclose(result.std_error, fit.bse, rtol=0.03)
    np.testing.assert_allclose(result.upper - result.lower, 3.92 * fit.bse, rtol=0.15)


def test_negative_weights_are_refused():
    data = series(np.arange(20.0).reshape(10, 2))
    for weights in (data - 3, data.isel(cell=0) - 3):
        with pytest.raises(ValueError, match=r"weights must.*Give a row 0"):
            band(data, xb.Regression("time", weights=weights))


@pytest.mark.parametrize("name", ["Mean", "Difference", "Ratio", "Correlation", "Regression, poisson"])
def test_sparse_and_dense_cells_give_one_answer_for_any_split(name):
    rng = np.random.default_rng(0)
    wet = rng.random((60, 12)) < np.repeat([0.04, 0.3, 1.0], 4)
    data, statistic = series(wet * rng.gamma(2, size=wet.shape)), few_events.STATISTICS[name](60, None)
    with xb.set_options(block_bytes=2**16):
        split = band(data.chunk(cell=4), statistic).compute()
    xr.testing.assert_allclose(split, band(data, statistic), rtol=1e-6)


def maps_without_a_dot(data, statistic="mean", **options):
    result = xb.bands(data, statistic, over="cell", replicates=200, seed=0, **options)
    return (~result.significant.any("cell")).sum()


@pytest.mark.parametrize("dependence", ["serial", "independent"])
@pytest.mark.parametrize("whole", [False, True])
def test_sparse_values_of_either_sign_keep_the_level_of_a_map(whole, dependence):
    rng, shape = np.random.default_rng(0), (120, 400, 20)
    sizes = rng.choice([-1, 1], shape) if whole else rng.normal(size=shape)
    data = few_events.labelled(sizes * (rng.random(shape) < 0.03))
    band = xb.bands(data, over="cell", dependence=dependence, replicates=200, seed=0)
    assert_covers((~band.significant.any("cell")).sum(), 400, 0.95)
    assert (band.p_value < 0.05).mean() < 0.06


@pytest.mark.parametrize("events", [1, 4, 5, 12])
def test_events_that_may_have_either_sign_get_the_sign_test(events):
    happened = np.arange(100) % 8 + np.arange(100) // (8 * events) == 0
    known, unsigned, signed = (alone(series(happened.astype(kind))) for kind in (bool, np.uint8, float))
    assert known.lower == unsigned.lower > 0
    assert signed.upper == known.upper
    assert signed.lower == (known.lower if events >= 5 else 0)
    assert signed.significant == (events >= 5)
    assert special.ndtri(signed.p_value / 2) == pytest.approx(special.ndtri(0.5 ** (events + 1)), rel=0.02)


@pytest.mark.parametrize(("dependence", "rows"), [("independent", 12), ("independent", 30), ("serial", 30)])
def test_the_mean_of_lognormal_values_is_positive_and_covers(dependence, rows):
    data = few_events.labelled(np.random.default_rng(0).lognormal(size=(rows, 400, 10)))
    lone = alone(data.isel(cell=slice(5)), dependence=dependence, null=np.exp(0.5), replicates=200)
    assert (lone.lower >= 0).all()
    assert_covers((~lone.significant).sum(), 2000, 0.935 if rows < 20 else 0.95)
    assert_covers(maps_without_a_dot(data, dependence=dependence, null=np.exp(0.5)), 400, 0.95)


def test_values_that_are_all_positive_by_chance_keep_their_t_test():
    values = np.random.default_rng(0).normal(size=(6, 4000))
    result = alone(series(values), replicates=100)
    assert_covers((~result.significant).sum(), 4000, 0.95)
    assert_covers((result.lower < -0.2).sum(), 4000, 0.89)  # the t interval has 0.93
    far = alone(series(values[:, :50] + 10))
    np.testing.assert_allclose(far.lower, stats.ttest_1samp(values[:, :50] + 10, 0).confidence_interval().low)


@pytest.mark.parametrize("dry", [0.0, 0.1])
def test_a_short_record_of_rain_has_limits_that_rain_can_have(dry):
    rng = np.random.default_rng(0)
    persistent = stats.gamma.ppf(special.ndtr(ar1((24, 300), 0.7, rng) * np.sqrt(0.51)), 3)
    result = band(series(persistent * (rng.random((24, 300)) >= dry)), "mean")
    assert (result.lower >= 0).all()
    assert (result.upper < 100 * result.estimate).all()


def test_a_few_events_in_large_clusters_are_not_taken_for_huge_bursts():
    data = series(np.arange(3650) % 1000 == 7)
    assert band(data, "mean", cluster=data.time // 365).upper < 3 * alone(data).upper


def test_clustered_bursts_of_events_keep_the_level_of_a_map():
    result = few_events.clustered_maps(0.9, np.random.default_rng(0), 150)
    assert_covers((~result.significant.any("cell")).sum(), 150, 0.95)


@pytest.mark.parametrize("rows", [3, 5, 8, 12])
def test_the_standard_deviation_of_few_values_covers(rows):
    result = alone(series(np.random.default_rng(0).normal(size=(rows, 1000))), "std", null=1, replicates=200)
    assert_covers((~result.significant).sum(), 1000, 0.95)


@pytest.mark.parametrize("dependence", ["serial", "independent"])
def test_a_skill_score_of_squared_errors_keeps_the_level_of_a_map(dependence):
    a, b = map(few_events.labelled, np.random.default_rng(0).chisquare(1, (2, 20, 400, 20)))
    skill = xb.OfMeans(lambda a, b: 1 - a / b)
    assert_covers(maps_without_a_dot(xr.Dataset({"a": a, "b": b}), skill, dependence=dependence), 400, 0.95)


def test_a_function_of_means_of_few_skewed_rows_keeps_the_level_of_a_map():
    data = few_events.labelled(np.random.default_rng(0).chisquare(4, (20, 400, 20)))
    assert_covers(maps_without_a_dot(data, xb.OfMeans(np.sqrt), null=2, dependence="independent"), 400, 0.95)


def test_the_mean_of_a_slowly_varying_flow_is_not_negative():
    """Its record leaves the persistence open, so at a map's level the limits are tens of errors away."""
    flow = 700 + 180 * np.sin(np.linspace(0, 4, 60)) + np.random.default_rng(0).normal(0, 5, 60)
    result = xb.bands(xr.DataArray(flow, dims="time"), level=0.9999, replicates=10_000)
    assert result.estimate - result.critical_value * result.std_error < 0 <= result.lower
