"""Limits of models that are bounded, far from their origin, redundant, or fitted to running totals."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

import xband as xb
from tests.models_support import LINE, LOGISTIC, growth, logistic, logistic_cells, noisy_line, series
from tests.support import ar1, assert_covers

close = np.testing.assert_allclose
ALONE = {"over": (), "seed": 0}
INDEPENDENT = ALONE | {"dependence": "independent"}


def decay(t, size, rate):
    return size * np.exp(-rate * t)


def test_limits_follow_the_profile_of_the_squares():
    t = np.arange(1.0, 21)
    y = decay(t, 10, 0.3) + 0.8 * np.random.default_rng(1).normal(size=20)
    result = xb.bands(series(y, t), xb.Model(decay, {"size": 5, "rate": 0.1}), **INDEPENDENT)
    (size, rate), own = result.estimate.values, result.sel(estimand="rate")

    def squares(rate):
        return np.linalg.lstsq(decay(t, 1, rate)[:, None], y)[1].item()

    jacobian = np.c_[decay(t, 1, rate), -t * decay(t, size, rate)]
    variance = np.linalg.inv(jacobian.T @ jacobian)[1, 1]
    reach = [np.sqrt((squares(end.item()) - squares(rate)) * variance) for end in (own.lower, own.upper)]
    close(reach, (own.critical_value * own.std_error).item(), rtol=0.02)
    assert own.upper - rate > 1.2 * (rate - own.lower)


def test_few_counts_get_the_limits_of_the_likelihood_ratio():
    y = series(np.r_[np.zeros(20), 1, np.zeros(19), 1, np.zeros(19)])
    model = xb.Model(lambda t, mean: mean + 0 * t, {"mean": 1}, {"mean": (0, None)}, observation=xb.Poisson())
    result = xb.bands(y, model, **INDEPENDENT)
    total = 60 * np.array([result.lower, result.upper])
    close(np.sqrt(2 * (total - 2 - 2 * np.log(total / 2))), result.critical_value.item(), rtol=0.03)


def test_a_rate_that_the_data_cannot_bound_has_an_open_limit():
    y = series(np.r_[10, 1, np.random.default_rng(0).normal(size=28)])
    model = xb.Model(decay, {"size": 5, "rate": 1}, observation=xb.Normal(1.0))
    result = xb.bands(y, model, **ALONE).sel(estimand="rate")
    assert result.status == 0
    assert 0 < result.lower < result.estimate < result.upper == np.inf


def seir_flows(S, E, I, beta, gamma, size):  # noqa: E741
    return {("S", "E"): beta * S * I / size, ("E", "I"): E / 2, ("I", "R"): gamma * I}


def test_an_epidemic_has_limits_inside_its_bounds_and_close_to_the_bootstraps():
    def initial(seeds, size, **_):
        return {"S": size - seeds, "E": 0, "I": seeds, "R": 0}

    seir = xb.Compartments(seir_flows, initial, incidence=("E", "I"), kind="difference")
    start = {"beta": 0.8, "gamma": 0.4, "size": 9000, "seeds": 3}
    bounds = {"beta": (0, 5), "gamma": (0.05, 1), "size": (1000, 700_000), "seeds": (0.01, 100)}
    t = np.arange(1.0, 81)
    expected = np.ravel(seir(t, **start))
    y = series(np.random.default_rng(0).negative_binomial(6, 6 / (6 + expected)), t)
    model = xb.Model(seir, start, bounds)
    result = xb.bands(y, model, **ALONE)
    lower, upper = np.array(list(bounds.values())).T
    assert (result.status == 0).all()
    assert ((lower <= result.lower) & (result.lower <= result.upper) & (result.upper <= upper)).all()
    assert (result.lower > lower).values.tolist() == [True, False, True, True]
    drawn = xb.interval(xb.bootstrap(y, model, replicates=200, seed=0)).sel(estimand="size")
    close(result.lower.sel(estimand="size"), drawn.lower, rtol=0.3)


def peak(t, height, centre, width):
    return height * np.exp(-0.5 * ((t - centre) / width) ** 2)


@pytest.mark.parametrize("origin", [2_459_000, 1.7e9, -1e5])
@pytest.mark.parametrize("observation", [None, xb.Poisson()])
def test_a_peak_is_fitted_wherever_its_origin(origin, observation):
    t = np.arange(60.0)
    y = np.random.default_rng(0).poisson(peak(t, 100, 30, 12))

    def band(zero):
        model = xb.Model(peak, {"height": 80, "centre": zero + 26, "width": 18}, observation=observation)
        return xb.bands(series(y, zero + t), model, **ALONE)[["estimate", "lower", "upper"]].to_dataarray()

    close(band(origin) - [0, origin, 0], band(0), rtol=1e-3)
    if observation is None:
        close(band(0)[0], optimize.curve_fit(peak, t, y, [80, 26, 18])[0], rtol=1e-5)


def polynomial(t, **terms):
    return sum(value * t**power for power, value in enumerate(terms.values()))


@pytest.mark.parametrize(
    ("first", "rows", "degree"), [(1950, 70, 3), (1980, 45, 3), (1950, 70, 2), (2_459_000, 60, 1)]
)
@pytest.mark.parametrize("start", [0, 1])
def test_a_polynomial_is_fitted_far_from_its_origin(first, rows, degree, start):
    t = np.arange(rows) - rows / 2
    y = 14 + 0.02 * t + 3e-4 * t**2 + 1e-5 * t**3 + 0.1 * np.random.default_rng(0).normal(size=rows)
    model = xb.Model(polynomial, dict.fromkeys("abcd"[: degree + 1], start))
    far = series(y, first + np.arange(rows))
    found = xb.fit(far, model)
    assert found.converged
    close(found.fitted, np.polyval(np.polyfit(t, y, degree), t), atol=1e-3)
    # The highest term does not depend on the origin.
    bands = [xb.bands(data, model, **ALONE).isel(estimand=-1) for data in (far, series(y, t))]
    close([bands[0].lower, bands[0].upper], [bands[1].lower, bands[1].upper], rtol=0.02)
    draws = [
        xb.bootstrap(data, model, xb.BlockBootstrap(3), replicates=20, seed=0) for data in (far, series(y, t))
    ]
    close(draws[0].draws[:, -1], draws[1].draws[:, -1], atol=0.02 * bands[1].std_error.item())


def test_growth_is_fitted_on_calendar_years():
    t = np.arange(1980, 2020)
    y = series(np.random.default_rng(0).poisson(growth(t - 1980, 3, 0.05)), t)
    model = xb.Model(growth, {"a": 0, "b": 0}, observation=xb.Poisson())
    far, near = (
        xb.bands(y, each, **ALONE).sel(estimand="b") for each in (model, replace(model, origin=2000))
    )
    close([far.lower, far.upper], [near.lower, near.upper], rtol=1e-3)


@pytest.mark.parametrize(
    "scheme",
    [None, xb.BlockBootstrap(3), xb.BayesianBootstrap(), xb.ResidualBootstrap(1), "jackknife"],
    ids=str,
)
@pytest.mark.parametrize("start", [(1, 2), (8, 0.5)])
def test_a_product_of_parameters_has_no_limits_under_any_scheme(scheme, start):
    y = series(decay(np.arange(40.0), 3, 0.1) + 0.05 * np.random.default_rng(0).normal(size=40))
    model = xb.Model(lambda t, a, b, k: a * b * np.exp(-k * t), {"a": start[0], "b": start[1], "k": 0.2})
    assert not xb.fit(y, model).converged
    if scheme == "jackknife":
        errors = xb.jackknife(y, model, block_length=4).std_error
    else:
        result = xb.bands(y, model, scheme=scheme, replicates=100, seed=0)
        assert (result.status > 0).values.tolist() == [True, True, False]
        errors = xb.interval(xb.bootstrap(y, model, scheme, replicates=100, seed=0)).std_error
    assert errors.isnull().values.tolist() == [True, True, False]


@pytest.mark.parametrize("centre", [300, 5000])
def test_a_fit_that_has_not_moved_says_so(centre):
    y = series(np.random.default_rng(0).poisson(peak(np.arange(60.0), 100, 30, 12)))
    model = xb.Model(peak, {"height": 80, "centre": centre, "width": 10})
    assert not xb.fit(y, model).converged
    for scheme in None, xb.BlockBootstrap(3):
        assert (xb.bands(y, model, scheme=scheme, replicates=50, seed=0).status > 0).all()
        with pytest.raises(RuntimeError, match="no minimum"):
            xb.bootstrap(y, model, scheme, replicates=50, seed=0)


def test_a_fit_at_the_iteration_limit_has_no_band():
    model = xb.Model(logistic, {"size": 500, "rate": 0.1, "middle": 20}, max_iterations=2)
    assert (xb.bands(logistic_cells(), model, seed=0).status == 4).all()


def test_limits_on_a_bound_are_one_sided():
    result = xb.bands(noisy_line(), replace(LINE, bounds={"b": (None, 0.48)}), **ALONE).sel(estimand="b")
    assert 0.4 < result.lower < result.estimate == result.upper == 0.48


@pytest.mark.parametrize("observation", [None, xb.Poisson()])
@pytest.mark.parametrize("options", [ALONE, INDEPENDENT], ids=["serial", "independent"])
def test_a_curve_through_running_totals_covers(observation, options):
    truth = {"size": 2000, "rate": 0.25, "middle": 20}
    new = np.diff(logistic(np.arange(40.0), **truth), prepend=0)
    totals = series(np.random.default_rng(0).poisson(new[:, None], (40, 500)).cumsum(axis=0))
    model = xb.Model(logistic, {"size": 1500, "rate": 0.2, "middle": 15}, observation=observation)
    result = xb.bands(totals, model, **options)
    for name, value in truth.items():
        own = result.sel(estimand=name)
        assert_covers(((own.lower < value) & (value < own.upper)).sum(), 500, 0.93)


def test_a_steep_curve_with_little_noise_is_not_taken_for_running_totals():
    y = series(10 + 5 * np.arange(40.0)[:, None] + 0.3 * np.random.default_rng(0).normal(size=(40, 100)))
    rising, falling = (xb.bands(data, LINE, **INDEPENDENT).std_error for data in (y, -y))
    assert np.isclose(rising, falling, rtol=1e-3).mean() > 0.95


def test_overdispersion_has_limits_from_its_likelihood():
    rng, model = (
        np.random.default_rng(0),
        xb.Model(growth, {"a": 1, "b": 0}, observation=xb.NegativeBinomial()),
    )
    result = xb.bands(
        series(stats.nbinom.rvs(20, 20 / 28, size=(60, 400), random_state=rng)), model, **INDEPENDENT
    )
    phi = result.sel(estimand="phi")
    assert (phi.lower >= 0).all()
    assert (phi.estimate < 1e-6).any()
    assert_covers(((phi.lower <= 0.05) & (phi.upper >= 0.05)).sum(), 400, 0.93)


def test_a_fit_that_absorbs_very_persistent_noise_still_covers_its_level():
    noise = 50 * 0.6 * ar1((60, 800), 0.8, np.random.default_rng(0))
    y = series(logistic(np.arange(60.0)[:, None], 1000, 0.2, 30) + noise)
    result = xb.bands(y, replace(LOGISTIC, observation=xb.Normal()), level=0.9, **ALONE)
    truth = np.array([[1000], [0.2], [30], [50]])
    for hits in ((result.lower < truth) & (truth < result.upper)).sum("cell"):
        assert_covers(hits, 800, 0.87)


def test_least_squares_covers_when_the_noise_follows_a_peak():
    mean = peak(np.arange(60.0), 100, 30, 5)[:, None]
    y = series(np.random.default_rng(0).negative_binomial(10, 10 / (10 + mean), (60, 500)))
    result = xb.bands(y, xb.Model(peak, {"height": 90, "centre": 29, "width": 6}), level=0.9, **ALONE)
    truth = np.array([[100], [30], [5]])
    for hits in ((result.lower < truth) & (truth < result.upper)).sum("cell"):
        assert_covers(hits, 500, 0.89)
    # The empty tails must not set the noise of the peak.
    assert ((result.upper - result.lower).median("cell") < 1.65 * 3.29 * result.estimate.std("cell")).all()
