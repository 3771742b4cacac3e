import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import xband as xb
from tests.statistic_cases import band, bound, series
from tests.support import assert_covers
from xband.inference.pivots import Scale


@given(st.integers(0, 999), st.integers(3, 40), st.floats(0.001, 0.999), st.integers(0, 3))
def test_reweighted_quantiles_equal_numpy_on_the_repeated_rows(seed, n, q, decimals):
    rng = np.random.default_rng(seed)
    y = rng.standard_normal((n, 3)).round(decimals)
    y[1::3, 0] = np.nan
    repeats = rng.poisson(1, (140, n)) + (np.arange(n) == 0)
    estimator, values = bound(xb.Quantile(q), series(y))
    expected = [np.nanquantile(np.repeat(y, times, axis=0), q, axis=0) for times in repeats]
    np.testing.assert_allclose(estimator.fit(values).reweighted(repeats)[:, 0], expected, atol=1e-12)


def test_a_replicate_that_draws_only_gaps_has_no_quantile():
    estimator, values = bound(xb.Quantile(0.5), series([1.0, np.nan, 3.0]))
    draws = estimator.fit(values).reweighted(np.array([[0, 3, 0], [0.25, 1, 0.25]]))
    np.testing.assert_array_equal(draws.ravel(), [np.nan, 2.0])


def test_quantile_labels():
    y = series(np.arange(50.0))
    assert band(y, xb.Quantile(0.5))["quantile"].dims == ()
    assert band(y, xb.Quantile([0.5])).estimate.dims == ("quantile",)


@pytest.mark.parametrize("q", [0.5, 0.9])
def test_quantile_limits_are_near_the_exact_order_statistics(q):
    y = np.random.default_rng(0).lognormal(size=400)
    result = band(series(y), xb.Quantile(q), dependence="independent", replicates=2000)
    exact = stats.quantile_test(y, p=q).confidence_interval()
    ranks = np.searchsorted(np.sort(y), [[result.lower, result.upper], exact])
    assert np.abs(ranks[0] - ranks[1]).max() <= 3


def test_quantile_limits_respect_bounds_and_ties():
    cover = np.clip(np.random.default_rng(0).normal(0.8, 1, (80, 30)), 0, 1)
    result = band(series(cover), xb.Quantile([0.05, 0.5, 0.9]))
    assert result.lower.min() == 0
    assert result.upper.max() == 1


@pytest.mark.parametrize("dependence", ["serial", "independent"])
def test_a_quantile_that_the_values_cannot_bound_has_an_open_limit(dependence):
    y = series(np.random.default_rng(0).lognormal(size=(60, 500)))
    result = band(y, xb.Quantile([0.001, 0.999]), dependence=dependence, over=())
    assert np.isinf([result.lower[0], result.upper[1]]).all()
    assert_covers((result.lower[1] <= stats.lognorm.ppf(0.999, 1)).sum(), 500, 0.97)
    assert xb.interval(xb.bootstrap(y[:, 0], xb.Quantile(0.999), seed=0)).upper == np.inf


def test_a_repeated_greatest_count_is_no_bound():
    result = band(
        series(np.random.default_rng(0).poisson(1, (60, 500))), xb.Quantile([0.001, 0.999]), over=()
    )
    assert (result.lower[0] == 0).all()
    assert np.isinf(result.upper[1]).all()


def test_the_median_of_a_drifting_map_is_inside_the_range_or_open():
    y = series(np.random.default_rng(0).normal(size=(60, 200)) + np.linspace(0, 2, 60)[:, None])
    result = band(y, "median")
    assert ((result.lower >= y.min("time")) | np.isinf(result.lower)).all()
    assert ((result.upper <= y.max("time")) | np.isinf(result.upper)).all()
    assert np.isfinite(xb.bootstrap(y, "median", seed=0).draws).all()


@pytest.mark.parametrize("mean", [0.67, 2.66, 3.2])
def test_the_median_of_counts_covers_when_it_is_close_to_a_step(mean):
    result = band(
        series(np.random.default_rng(0).poisson(mean, (100, 1000))),
        "median",
        dependence="independent",
        over=(),
    )
    truth = stats.poisson.median(mean)
    assert_covers(((result.lower <= truth) & (truth <= result.upper)).sum(), 1000, 0.95)


def test_the_median_of_rain_covers_when_half_the_days_are_dry():
    rain = np.maximum(np.random.default_rng(0).normal(0.02, 1, (200, 1000)), 0)
    result = band(series(rain), xb.Quantile(0.5), over=(), dependence="independent")
    assert_covers(((result.lower <= 0.02) & (result.upper >= 0.02)).sum(), 1000, 0.95)


def test_a_quantile_is_significant_exactly_when_its_p_value_is_small():
    y = series(np.random.default_rng(0).exponential(size=(100, 200)))
    result = band(y, xb.Quantile(0.5), null=0.5, over=())
    assert 20 < result.significant.sum() < 180
    np.testing.assert_array_equal(result.significant, result.p_value < 0.05)


def test_tabulated_offsets_invert():
    estimator, values = bound(xb.Quantile(0.3), series(np.random.default_rng(0).normal(size=(200, 5))))
    linear = estimator.fit(values).influence()
    scale, offsets = Scale(None, linear.profile), np.array([[-0.3, -0.01, 0, 0.1, 0.6]])
    np.testing.assert_allclose(
        scale.error(linear.estimate, scale.at_offset(linear.estimate, offsets)), -offsets
    )


@pytest.mark.parametrize("q", [0, 1, 90, [], [0.5, 0.5], np.nan, "0.5", [[0.5]]])
def test_bad_probabilities_are_refused(q):
    with pytest.raises((TypeError, ValueError), match="q must"):
        xb.Quantile(q)


def test_spread_equals_numpy_and_its_limits_are_near_chi_square():
    y = np.random.default_rng(0).normal(5, 2, 2000)
    y[::9] = np.nan
    variance, std = (
        band(series(y), s(), dependence="independent") for s in (xb.Variance, xb.StandardDeviation)
    )
    assert variance.estimate == pytest.approx(np.nanvar(y, ddof=1))
    assert std.estimate == pytest.approx(np.nanstd(y, ddof=1))
    free = np.isfinite(y).sum() - 1
    exact = variance.estimate.item() * free / stats.chi2.ppf([0.975, 0.025], free)
    np.testing.assert_allclose([variance.lower, variance.upper], exact, rtol=0.015)
    assert not variance.significant


@pytest.mark.parametrize(("noise", "rows", "widest"), [("normal", 200, 3.6), ("exponential", 40, 6.0)])
def test_a_map_of_variances_covers_and_pays_for_skewness_once(noise, rows, widest):
    values = getattr(np.random.default_rng(0), noise)(size=(rows, 200, 30))
    data = xr.DataArray(values, dims=("time", "map", "cell"))
    found = xb.bands(data, xb.Variance(), over="cell", null=1, replicates=300, seed=0)
    assert_covers((~found.significant.any("cell")).sum(), 200, 0.95)
    # Bonferroni's normal quantile is 3.14.
    assert np.log(found.upper / found.lower).median() / 2 < widest * np.log(found.estimate).std()
