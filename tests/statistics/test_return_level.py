import numpy as np
import pytest
import xarray as xr
from scipy import optimize, stats

import xband as xb
from tests.statistic_cases import band, bound, series
from tests.support import ar1, assert_covers

INDEPENDENT = {"dependence": "independent", "over": ()}
PARAMETERS = ["gev_location", "gev_scale", "gev_shape"]


def maxima(shape, size, seed=0):
    return stats.genextreme.rvs(-shape, 20, 3, size, random_state=seed)


def deviance(y, location, scale, shape):
    return -2 * stats.genextreme.logpdf(y, -shape, location, scale).sum()


@pytest.mark.parametrize("shape", [-0.4, 0.0, 0.5])
def test_the_fit_is_at_least_as_good_as_scipys(shape):
    y = maxima(shape, 80)
    result = band(series(y), xb.ReturnLevel([2, 100]))
    ours = [result[name].item() for name in PARAMETERS]
    c, location, scale = stats.genextreme.fit(y, -shape, loc=20, scale=3)
    assert deviance(y, *ours) <= deviance(y, location, scale, -c) + 1e-9
    np.testing.assert_allclose(ours, [location, scale, -c], atol=1e-3)
    np.testing.assert_allclose(result.estimate, stats.genextreme.ppf([0.5, 0.99], -ours[2], *ours[:2]))


def test_a_positive_shape_is_a_heavy_tail():
    y = stats.genextreme.ppf((np.arange(2000) + 0.5) / 2000, -0.2, 20, 10)
    result = band(series(y), xb.ReturnLevel(100), dependence="independent")
    assert result.estimate == pytest.approx(95.5, abs=0.3)
    assert result.gev_shape == pytest.approx(0.2, abs=0.002)


@pytest.mark.parametrize("shape", [-0.2, 0.2])
def test_limits_follow_the_profile_likelihood(shape):
    y = maxima(shape, 100)
    result = band(series(y), xb.ReturnLevel(100), dependence="independent", replicates=4000)
    location, scale, shape = (result[name].item() for name in PARAMETERS)
    for limit in result.lower.item(), result.upper.item():

        def at_level(free, limit=limit):
            return min(
                deviance(y, free[0], (limit - free[0]) / stats.genextreme.ppf(0.99, -free[1]), free[1]), 1e9
            )

        profile = optimize.minimize(at_level, [location, shape + 0.05], method="Nelder-Mead").fun
        assert np.sqrt(profile - deviance(y, location, scale, shape)) == pytest.approx(1.98, abs=0.08)


@pytest.mark.parametrize("shape", [-0.45, 0.0, 0.6])
def test_a_short_record_gets_a_band_unless_its_shape_is_out_of_range(shape):
    y = maxima(shape, (20, 300))
    result = band(series(y), xb.ReturnLevel(50))
    banded = (result.lower < result.estimate) & (result.estimate < result.upper)
    assert (banded | (result.status == 4)).all()
    assert banded.mean() > 0.8
    for cell in np.flatnonzero(~banded)[:5]:
        assert not -0.85 < -stats.genextreme.fit(y[:, cell], -shape, loc=20, scale=3)[0] < 0.99


def test_a_limit_is_open_where_it_needs_a_distribution_without_a_mean():
    y = series(stats.genextreme.ppf(np.random.default_rng(0).permutation(np.arange(0.5, 30) / 30), -0.5))
    fit = band(y, xb.ReturnLevel(100), **INDEPENDENT)
    at_one = optimize.minimize(lambda p: min(deviance(y, *p, 1.0), 1e9), [0, 1.5], method="Nelder-Mead").fun
    root = np.sqrt(at_one - deviance(y, *(fit[name].item() for name in PARAMETERS)))
    for factor, finite in (0.9, True), (1.2, False):
        level = 2 * stats.t.cdf(factor * root, 29) - 1
        assert np.isfinite(band(y, xb.ReturnLevel(100), level=level, **INDEPENDENT).upper) == finite


@pytest.mark.parametrize("dry", [3, 16])
def test_dry_years_do_not_make_the_tail_heavy(dry):
    wet = stats.gamma.ppf((np.arange(34) + 0.5) / 34, 2, scale=50)
    y = series(np.random.default_rng(0).permutation(np.r_[np.zeros(dry), wet]))
    result = band(y, xb.ReturnLevel([1.1, 100]), **INDEPENDENT).sel(return_period=100)
    assert result.estimate == pytest.approx(stats.gamma.isf(0.01 * (34 + dry) / 34, 2, scale=50), rel=0.15)
    assert 0 < result.lower < result.upper < 3 * y.max()


@pytest.mark.parametrize(
    "scheme", [None, xb.BlockBootstrap(1), xb.ParametricBootstrap(), "jackknife"], ids=str
)
def test_a_fit_on_the_bound_of_the_shape_says_so_under_every_scheme(scheme):
    spike = np.r_[np.full(16, 1.0), stats.gamma.ppf((np.arange(34) + 0.5) / 34, 2, scale=50)]
    y = series(np.random.default_rng(0).permutation(np.c_[spike, maxima(0, 50)]))
    if scheme == "jackknife":
        errors = xb.jackknife(y, xb.ReturnLevel(100), block_length=5).std_error
    else:
        errors = band(y, xb.ReturnLevel(100), scheme=scheme).std_error
    assert errors.isnull().values.tolist() == [True, False]


@pytest.mark.parametrize("options", [{}, INDEPENDENT], ids=["serial", "independent"])
def test_rounded_values_cover(options):
    y = series(np.round(stats.genextreme.rvs(0.15, 35, 1.5, (60, 1000), random_state=0)))
    result, truth = (
        band(y, xb.ReturnLevel(20), **options | {"over": ()}),
        stats.genextreme.ppf(0.95, 0.15, 35, 1.5),
    )
    assert_covers(((result.lower < truth) & (truth < result.upper)).sum(), 1000, 0.94)


def two_covariates(model):
    rng, years = np.random.default_rng(0), np.arange(1900, 2020)
    index = rng.normal(size=120)
    effect = 0.004 * (years - 2000) + 0.1 * index
    y = maxima(0.1, 120) * np.exp(effect) if model == "scale" else maxima(0.1, 120) + 10 * effect

    def loss(location, scale, shape, by_year, by_index):
        effect = by_year * (years - 2000) + by_index * index
        moved = (
            (location * np.exp(effect), scale * np.exp(effect))
            if model == "scale"
            else (location + effect, scale)
        )
        return min(deviance(y, *moved, shape), 1e9)

    return series(y, years).assign_coords(index=("time", index)), loss


@pytest.mark.parametrize("model", ["shift", "scale"])
def test_parameters_maximise_the_likelihood_and_their_limits_follow_its_profile(model):
    y, loss = two_covariates(model)
    statistic = xb.ReturnLevel(None, ["time", "index"], {"time": 2000, "index": 0}, model)
    result = band(y, statistic, **INDEPENDENT)
    assert result.estimand.values.tolist() == ["location", "scale", "shape", "slope_time", "slope_index"]
    best, unit = result.estimate.values, result.std_error.values
    np.testing.assert_allclose([result[f"gev_{name}"] for name in result.estimand.values], best)
    assert optimize.minimize(lambda u: loss(*best + u * unit), np.zeros(5)).fun > loss(*best) - 1e-6
    for j in (1, 2, 3):
        for limit in result.lower.values[j], result.upper.values[j]:
            found = optimize.minimize(
                lambda u, j=j, limit=limit: loss(*np.where(np.arange(5) == j, limit, best + u * unit)),
                np.zeros(5),
            )
            assert np.sqrt(found.fun - loss(*best)) == pytest.approx(
                result.critical_value.values[j], abs=0.03
            )


@pytest.mark.parametrize("model", ["shift", "scale"])
def test_several_values_of_the_covariate_are_those_of_separate_calls(model):
    y, _ = two_covariates(model)
    both = band(y, xb.ReturnLevel([10, 50], "time", [1920, 2010], model), **INDEPENDENT)
    assert both.estimate.dims == ("at", "return_period")
    for year in 1920, 2010:
        alone, own = band(y, xb.ReturnLevel([10, 50], "time", year, model), **INDEPENDENT), both.sel(at=year)
        np.testing.assert_allclose([own.lower, own.upper], [alone.lower, alone.upper], rtol=1e-6)
        level = stats.genextreme.ppf(
            [0.9, 0.98], -own.gev_shape.item(), own.gev_location.item(), own.gev_scale.item()
        )
        np.testing.assert_allclose(own.estimate, level)


def test_the_origin_and_unit_of_a_covariate_do_not_matter():
    y, _ = two_covariates("shift")
    plain = band(y, xb.ReturnLevel(50, "time", 2000))
    np.testing.assert_allclose(
        band(y, xb.ReturnLevel(50, 1e9 + 1e-3 * y.time, 1e9 + 2)).upper, plain.upper, 1e-4
    )


def test_parametric_draws_are_as_wide_as_the_likelihood_says():
    y, statistic = two_covariates("scale")[0], xb.ReturnLevel(10, "time", 2000, "scale")
    draws = xb.bootstrap(y, statistic, xb.ParametricBootstrap(), replicates=500, seed=0).draws
    np.testing.assert_allclose(draws.std(), band(y, statistic, **INDEPENDENT).std_error, rtol=0.15)
    assert abs(xb.fit(y, statistic).residual.mean()) < 0.1


def test_a_covariate_moves_the_location():
    years = np.arange(1900, 2020)
    y = series(maxima(0.1, 120) + 0.05 * (years - 1900), xr.date_range("1900-01-01", periods=120, freq="YS"))
    then = band(y, xb.ReturnLevel(20, covariate="time", at=1900))
    now = band(y, xb.ReturnLevel(20, covariate=series(years, y.time)))
    assert now.attrs["at"] == 2019
    assert now.estimate - then.estimate == pytest.approx(119 * now.gev_slope.item(), rel=1e-3)
    found = optimize.minimize(
        lambda p: min(deviance(y, p[0] + p[3] * (years - 2019), p[1], p[2]), 1e9),
        [26, 3, 0.1, 0.05],
        method="Nelder-Mead",
    )
    np.testing.assert_allclose([now[name] for name in [*PARAMETERS, "gev_slope"]], found.x, atol=1e-3)


def test_nine_maxima_are_too_few():
    result = band(series(maxima(0, 9)), xb.ReturnLevel(10))
    assert result.status == 1
    assert result.estimate.isnull()


def test_nothing_is_tested_unless_asked():
    y = series(maxima(0, 60))
    assert not band(y, xb.ReturnLevel(50)).significant
    assert band(y, xb.ReturnLevel(50), null=20).significant


def test_daily_values_are_refused():
    daily = series(maxima(0, 800), xr.date_range("2000-01-01", periods=800))
    with pytest.raises(ValueError, match="annual maxima"):
        bound(xb.ReturnLevel(10), daily)


@pytest.mark.parametrize(
    "arguments",
    [(1,), (0.01,), ([10, 10],), ("100",), (10, None, 3), (10, "time", [[1, 2]]), (10, "time", "2020")],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises((TypeError, ValueError), match=r"^(periods|at) "):
        xb.ReturnLevel(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "scale"}, "Pass covariate="),
        ({"decluster": 2}, "Pass threshold="),
        ({"threshold": "high"}, "threshold must be a number"),
        ({"threshold": 25}, "how many rows make a year"),
        ({"covariate": ["time", "index"], "at": 2000}, "one number, or year, for each"),
        ({"covariate": "time", "at": {"year": 2000}}, "one number, or year, for each"),
        ({"covariate": "time", "at": [2000, 2000]}, "repeats"),
        ({"covariate": {"a": "time", "b": "time"}}, "Drop one"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bound(xb.ReturnLevel(10, **options), two_covariates("shift")[0])


def test_a_lower_limit_is_found_beside_the_edge_of_the_support():
    result = band(series(maxima(0, (15, 1000), seed=1) - 20), xb.ReturnLevel(50), **INDEPENDENT)
    assert not np.isinf(result.lower).any()


def test_the_limits_of_a_median_do_not_rest_on_the_shape():
    y = series(maxima(0.7, (40, 200)))
    result = band(y, xb.ReturnLevel([2, 100]), dependence="independent")
    median, century = (result.sel(return_period=p).isel(cell=result.status[0] == 0) for p in (2, 100))
    assert np.isinf(century.upper).mean() > 0.5
    assert ((median.lower > y.min()) & (median.upper < 60)).all()


def test_few_degrees_of_freedom_widen_a_limit_in_proportion():
    y, statistic = series(maxima(0.1, 50)), xb.ReturnLevel(100)
    result = band(y, statistic)
    assert result.dof < 5
    plain = band(y, statistic, **INDEPENDENT)
    factor = (result.std_error / plain.std_error).item()
    normal = band(y, statistic, level=2 * stats.t.cdf(1.96 * factor, plain.dof.item()) - 1, **INDEPENDENT)
    expected = (normal.upper - normal.estimate) * result.critical_value / 1.96
    assert result.upper - result.estimate == pytest.approx(expected.item(), rel=0.03)


@pytest.mark.parametrize("shape", [-0.15, 0.15])
def test_the_default_covers_persistent_maxima(shape):
    law = stats.genextreme(-shape)
    normal = ar1((60, 1000), 0.5, np.random.default_rng(0))
    result = band(series(law.isf(stats.norm.sf(normal / normal.std()))), xb.ReturnLevel(50), over=())
    assert_covers(((result.lower < law.isf(0.02)) & (law.isf(0.02) < result.upper)).sum(), 1000, 0.95)


@pytest.mark.parametrize("model", ["shift", "scale"])
def test_a_record_that_is_repeated_many_times_has_the_same_fit(model):
    rng = np.random.default_rng(0)
    warmth = xr.DataArray(rng.normal(size=70), dims="time")
    maxima = 20 + warmth + rng.gumbel(size=70)

    def estimate(repeats):
        rows = {"time": np.tile(np.arange(70), repeats)}
        level = xb.ReturnLevel(20, covariate=warmth[rows], at=1.0, model=model)
        return xb.bands(maxima[rows], level, dependence="independent", seed=0).estimate.item()

    assert estimate(130) == pytest.approx(estimate(1), rel=1e-5)
