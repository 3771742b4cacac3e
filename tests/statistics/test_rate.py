"""Rates and their ratios, against Garwood's, Fay and Feuer's, and Clopper and Pearson's limits."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import xband as xb
from tests.support import ar1, assert_covers, assert_same, no_compute

AGES = pd.DataFrame(
    {
        "age": ["0-19", "20-39", "40-59", "60+"],
        "cases": [0, 3, 40, 310],
        "years": [9000.0, 14000.0, 8000.0, 900.0],
        "standard": [40, 28, 21, 11],
    }
)
TRIAL = pd.DataFrame({"arm": ["vaccine", "placebo"], "cases": [8, 162], "years": [2214.0, 2222.0]})


def limits(band):
    return np.array([band.lower, band.upper])


def garwood(count, level=0.95):
    tail = (1 - level) / 2
    return np.array([np.nan_to_num(stats.gamma.ppf(tail, count)), stats.gamma.isf(tail, np.add(count, 1))])


@pytest.mark.parametrize("level", [0.8, 0.95, 0.999])
def test_a_single_row_has_garwoods_limits(level):
    counts = xr.DataArray([[0, 1, 8, 1000]], dims=("time", "site"))
    band = xb.bands(counts, xb.Rate(50, per=100), over=(), level=level, null=2, seed=0)
    assert (band.status == 0).all()
    np.testing.assert_allclose(limits(band), 2 * garwood(counts[0], level), rtol=1e-5)
    np.testing.assert_allclose(band.p_value[2], 2 * stats.poisson.sf(7, 1), rtol=1e-4)


@pytest.mark.parametrize("dependence", [None, "independent"])
def test_differences_between_strata_are_not_noise(dependence):
    band = xb.bands(AGES.drop(columns="standard"), xb.Rate("years"), dim="age", dependence=dependence, seed=0)
    np.testing.assert_allclose(limits(band), garwood(353) / 31900, rtol=1e-5)


@pytest.mark.parametrize(
    "standard",
    [
        "standard",
        [40, 28, 21, 11],
        AGES.set_index("age").standard[::-1],
        dict(zip(AGES.age, AGES.standard, strict=True)),
        AGES.set_index("age").standard.to_xarray() / 100,
    ],
)
def test_a_standardised_rate_has_fay_and_feuers_limits(standard):
    weights = (AGES.standard / 100 / AGES.years * 1e5).to_numpy()
    y, v, w = weights @ AGES.cases, weights**2 @ AGES.cases, weights.max()
    lower = v / (2 * y) * stats.chi2.ppf(0.025, 2 * y**2 / v)
    upper = (v + w**2) / (2 * (y + w)) * stats.chi2.ppf(0.975, 2 * (y + w) ** 2 / (v + w**2))
    table = AGES if isinstance(standard, str) else AGES.drop(columns="standard")
    band = xb.bands(table, xb.Rate("years", standard, 1e5), dim="age", seed=0)
    np.testing.assert_allclose([band.estimate, *limits(band)], [y, lower, upper], rtol=1e-5)


def test_no_events_have_an_upper_limit_and_a_missing_stratum_has_no_rate():
    regions = {"none": AGES.assign(cases=0), "part": AGES[:3], "whole": AGES}
    table = pd.concat(regions, names=["region", None]).reset_index("region")
    band = xb.bands(table, xb.Rate("years", "standard"), dim="age", by="region", over=(), seed=0)
    assert (band.status == 0).values.tolist() == [True, False, True]
    np.testing.assert_allclose(limits(band)[:, 0], garwood(0) * 0.11 / 900, rtol=1e-5)


def test_years_are_pooled_within_the_strata_of_the_standard():
    years = pd.concat(
        [AGES.assign(year=2001), AGES.assign(year=2002, cases=[0, 2, 22, 150], years=AGES.years / 2)]
    )
    summed = years.groupby("age", as_index=False)[["cases", "years", "standard"]].sum()
    rate = xb.Rate("years", "standard")
    pooled = xb.bands(years, rate, dim=("year", "age"), seed=0)
    np.testing.assert_allclose(limits(pooled), limits(xb.bands(summed, rate, dim="age", seed=0)))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 200), st.integers(0, 200))
def test_a_ratio_has_the_conditional_binomial_limits(vaccine, placebo):
    band = xb.bands(
        TRIAL.assign(cases=[vaccine, placebo]), xb.Ratio("arm", exposure="years"), dim="arm", seed=0
    )
    if not vaccine + placebo:
        assert band.status != 0
        return
    shares = np.array(stats.binomtest(vaccine, vaccine + placebo).proportion_ci())
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(limits(band), shares / (1 - shares) * 2222 / 2214, rtol=1e-4)


def test_the_vaccine_trial():
    band = xb.bands(TRIAL, xb.Ratio("arm", exposure="years"), dim="arm", seed=0)
    np.testing.assert_allclose([band.estimate, *limits(band)], [0.0496, 0.021, 0.100], atol=2e-4)


@pytest.mark.parametrize("dim", ["time", "patient"])
def test_repeats_widen_the_limits_for_overdispersion(dim):
    rng = np.random.default_rng(0)
    noise = ar1((120, 600), 0.5, rng) * np.sqrt(0.75) if dim == "time" else rng.normal(size=(120, 600))
    size = xr.DataArray(rng.uniform(1, 3, 120), dims=dim)
    counts = xr.DataArray(
        rng.poisson(5 * size.values[:, None] * np.exp(noise / 2 - 1 / 8)), dims=(dim, "trial")
    )
    halves = xr.DataArray(np.arange(120) >= 60, dims=dim)
    for statistic, truth in (xb.Rate(size), 5), (xb.Ratio(halves, exposure=size), 1):
        band = xb.bands(counts, statistic, dim=dim, over=(), seed=0)
        assert_covers(((band.lower <= truth) & (truth <= band.upper)).sum(), 600, 0.94, 0.99)


def test_a_few_years_are_exact_unless_they_are_overdispersed():
    band = xb.bands(xr.DataArray([3, 1, 4], dims="year"), xb.Rate(1 / 3), dim="year", seed=0)
    np.testing.assert_allclose(limits(band), garwood(8), rtol=1e-5)


@pytest.mark.parametrize(("years", "dispersion"), [(3, 2), (3, 4), (5, 4), (6, 11)])
def test_a_few_overdispersed_years_are_covered(years, dispersion):
    counts = np.random.default_rng(0).negative_binomial(100 / (dispersion - 1), 1 / dispersion, (years, 1000))
    band = xb.bands(xr.DataArray(counts, dims=("year", "trial")), xb.Rate(1), dim="year", over=(), seed=0)
    assert_covers(((band.lower <= 100) & (band.upper >= 100)).sum(), 1000, 0.95)


def test_no_events_along_time_have_limits():
    band = xb.bands(xr.DataArray(np.zeros(60), dims="time"), xb.Rate(1), dependence="independent", seed=0)
    assert band.status == 0
    assert band.lower == 0
    assert garwood(0)[1] <= 60 * band.upper < 5


def test_a_band_of_many_regions_is_sidaks_and_is_lazy():
    counts = xr.DataArray(np.random.default_rng(0).poisson(9, (3, 40)), dims=("age", "region"))
    band = xb.bands(counts, xb.Rate(1), dim="age", seed=0, replicates=5000)
    np.testing.assert_allclose(limits(band), garwood(counts.sum("age"), 0.95 ** (1 / 40)) / 3, rtol=0.02)
    with no_compute():
        lazy = xb.bands(counts.chunk(age=1, region=7), xb.Rate(1), dim="age", seed=0, replicates=5000)
    assert_same(lazy.compute(), band)


def test_draws_and_comparisons_of_regions_are_independent():
    counts = xr.DataArray([[100, 100], [300, 300]], dims=("age", "region"))
    rate, expected = xb.Rate(1.0), np.exp(np.array([-1.96, 1.96]) * np.sqrt(2 / 400))
    draws = xb.bootstrap(counts, rate, dim="age", seed=0)
    ratio = xb.interval(draws.isel(region=0) / draws.isel(region=1))
    compared = xb.compare(counts[:, 0], counts[:, 1], rate, dim="age", kind="ratio", seed=0)
    np.testing.assert_allclose([limits(ratio), limits(compared)], [expected, expected], rtol=0.015)


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({"cases": [1, -2, 3, 4]}, {}, "needs counts"),
        ({"cases": [0.1, 0.2, 0.3, 0.4]}, {}, "holds shares"),
        ({"years": [1.0, 0.0, 1.0, 1.0]}, {}, "zero in a row that has events"),
        ({"standard": [1, np.nan, 1, 1]}, {}, "standard must give every stratum"),
        ({}, {"standard": [1, 2]}, "standard needs 4 values"),
        ({}, {"standard": {"0-19": 1}}, "standard lacks 3"),
        ({}, {"per": 0}, "per must be a positive"),
    ],
)
def test_bad_input_is_named(changes, arguments, message):
    with pytest.raises(ValueError, match=message):
        xb.bands(AGES.assign(**changes), xb.Rate("years", **{"standard": "standard"} | arguments), dim="age")
