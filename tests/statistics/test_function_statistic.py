"""Plain functions as statistics."""

import numpy as np
import pytest
import xarray as xr
from scipy import signal, special, stats
from statsmodels.datasets import nile

import xband as xb
from tests.statistic_cases import series
from tests.support import ar1, assert_covers, assert_same, field, no_compute
from xband.extend import Estimands, Estimator, Fit

BLOCKS = xb.BlockBootstrap(4)


def draws(data, statistic, scheme=BLOCKS):
    return xb.bootstrap(data, statistic, scheme, replicates=60, seed=0).draws


def slope(y, t, axis):
    t = t - t.mean(axis, keepdims=True)
    return (t * y).sum(axis) / (t * t).sum(axis)


@pytest.fixture
def gappy():
    data = field(40, (2, 3))
    data[5:9, 0, 0], data[30, 1, 1], data[12] = np.nan, np.nan, np.nan
    return data.drop_isel(time=[20, 21])


def test_a_function_never_sees_a_gap(gappy):
    np.testing.assert_allclose(draws(gappy, np.median), draws(gappy, "median"), atol=1e-12)
    np.testing.assert_allclose(draws(gappy, lambda y: sum(y) / len(y)), draws(gappy, "mean"), atol=1e-12)


def test_a_long_series_keeps_its_arguments_and_loses_its_gaps():
    data = field(3000, (1, 3), freq="D").drop_isel(time=[20, 21])
    data[5:9, 0, 0], data[100] = np.nan, np.nan
    expected = draws(data, xb.Trend(per="day", season="keep"))
    np.testing.assert_allclose(draws(data, xb.Statistic(slope, args=("time",))), expected, atol=1e-12)


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_dates_arrive_as_days_and_travel_with_their_rows(calendar):
    data = field(40, (2, 3), freq="D", calendar=calendar)
    data[5:9, 0, 0] = np.nan
    np.testing.assert_allclose(
        draws(data, xb.Statistic(slope, args=("time",))), draws(data, xb.Trend(per="day"))
    )


def test_an_argument_may_differ_by_cell(gappy):
    other = field(40, (2, 3), seed=1)
    other[3, 1, 2] = np.nan
    dataset = xr.Dataset({"y": gappy, "x": other.sel(time=gappy.time)})
    result = xb.bootstrap(dataset, xb.Statistic(slope, args="x"), BLOCKS, replicates=10).sel(series="y")
    cell = dataset.isel(lat=1, lon=2).dropna("time")
    assert result.estimate[1, 2].item() == pytest.approx(stats.linregress(cell.x, cell.y).slope)


@pytest.mark.parametrize("cells", [1, 2, 3])
@pytest.mark.parametrize(
    ("func", "labels"),
    [
        (lambda y, axis: {"low": y.min(axis), "high": y.max(axis)}, ["low", "high"]),
        (lambda y, axis: (y.min(axis), y.max(axis)), [0, 1]),
        (lambda y, axis: np.quantile(y, [0, 1], axis), [0, 1]),
        (lambda y, axis: np.stack([y.min(axis), y.max(axis)], axis=-1), [0, 1]),
        (lambda y: {"low": min(y), "high": max(y)}, ["low", "high"]),
    ],
)
def test_several_outputs(func, labels, cells):
    data = field(20, (1, cells))
    result = xb.bootstrap(data, func, BLOCKS, replicates=60, seed=0)
    assert result.estimand.values.tolist() == labels
    np.testing.assert_array_equal(result.estimate, [data.min("time"), data.max("time")])
    np.testing.assert_array_equal(result.draws[:, 1], draws(data, np.max))


def test_the_default_scheme_finds_the_influence_curve_of_a_smooth_function(gappy):
    plain, built_in = (xb.bands(gappy, statistic, seed=0) for statistic in (np.mean, "mean"))
    np.testing.assert_allclose(plain.std_error, built_in.std_error, rtol=0.02)
    # A function's draws are also a little longer on the side to which its influence is skewed.
    np.testing.assert_allclose(draws(gappy, np.mean, None), draws(gappy, "mean", None), rtol=0.15, atol=0.05)


@pytest.mark.parametrize(("rows", "tied"), [(600, False), (200, True)])
def test_the_default_scheme_covers_on_a_long_series_and_on_ties(rows, tied):
    rng = np.random.default_rng(0)
    values = rng.integers(-20, 21, (rows, 200)) if tied else ar1((rows, 200), 0.5, rng)
    result = xb.bootstrap(xr.DataArray(values, dims=("time", "cell")), np.median, replicates=400, seed=0)
    limits = xb.interval(result, level=0.9, null=0)
    assert_covers((~limits.significant).sum(), 200, 0.9, 0.96)
    assert (limits.upper - limits.lower).median() < 1.5 * 2 * 1.645 * limits.estimate.std()


@pytest.mark.parametrize(("freq", "rows"), [("MS", 240), ("MS", 900), ("D", 3000)])
def test_the_default_scheme_does_not_take_the_seasons_for_noise(freq, rows):
    noise = field(rows, (1, 3), freq=freq)
    noise[50:90, 0, 0] = np.nan
    cycle = 10 * np.cos(2 * np.pi * noise.time.dt.dayofyear / 365.25)
    seasonal, plain = (xb.interval(xb.bootstrap(d, np.mean, seed=0)) for d in (noise + cycle, noise))
    assert ((seasonal.upper - seasonal.lower) / (plain.upper - plain.lower))[0, 1:].max() < 1.3


def test_bands_of_a_function_are_lazy_and_repeatable(gappy):
    with no_compute():
        lazy = xb.bands(gappy.chunk(lon=2), np.std, replicates=100, seed=0)
    assert_same(lazy.compute(), xb.bands(gappy, np.std, replicates=100, seed=0))


def test_bands_of_a_function_cover_with_few_clusters():
    rng = np.random.default_rng(0)
    values = np.repeat(rng.normal(size=(6, 1000)), 5, axis=0) + rng.normal(size=(30, 1000))
    data = xr.DataArray(values, {"ward": ("row", np.arange(30) // 5)}, ("row", "cell"))
    band = xb.bands(data, np.mean, dim="row", cluster="ward", over=(), seed=0)
    assert_covers((~band.significant).sum(), 1000, 0.95, 0.96)


@pytest.mark.parametrize(
    ("func", "message"),
    [
        (lambda y, axis: y.mean(), "pass axis on"),
        (slope, r"Statistic\(func, args=...\)"),
        (lambda y, axis: y.mean("time"), "must reduce the last axis"),
    ],
)
def test_a_function_that_does_not_reduce_is_refused_at_the_call(func, message):
    with no_compute(), pytest.raises((TypeError, ValueError), match=message):
        xb.bootstrap(field().chunk(), func)


def correlation(y, x, axis):
    y, x = y - y.mean(axis, keepdims=True), x - x.mean(axis, keepdims=True)
    return (x * y).sum(axis) / np.sqrt((x * x).sum(axis) * (y * y).sum(axis))


def probability_ratio(y, late, axis):
    return ((y > 1) & late).sum(axis) / late.sum(axis) / (((y > 1) & ~late).sum(axis) / (~late).sum(axis))


def change_point(y, time, axis):
    order = np.argsort(time, axis, kind="stable")
    y, time = np.take_along_axis(y, order, axis), np.take_along_axis(time, order, axis)
    peak = np.abs(np.cumsum(y - y.mean(axis, keepdims=True), axis)).argmax(axis, keepdims=True)
    return np.take_along_axis(time, peak, axis)[:, 0]


class LeadingShare(Fit):
    """The share of the variance that lies in the first half of the record."""

    def reweighted(self, weights):
        early = np.arange(weights.shape[1]) < weights.shape[1] // 2
        return ((weights * early) @ self.values[0] ** 2 / (weights @ self.values[0] ** 2))[:, None]


class OwnStatistic:
    def bind(self, source):
        return Estimator(fit_class=LeadingShare, estimands=Estimands(["share"], scalar=True))


def bounded_case(name, phi):
    """Data, a statistic, its truth and its range."""
    rng = np.random.default_rng(0)
    x, y = (series(ar1((100, 400), phi, rng) * np.sqrt(1 - phi**2)) for _ in range(2))
    late, power = y.time >= 50, 2 * (1 - phi**2) / (1 + phi**2)
    return {
        "correlation": ((0.8 * x + 0.6 * y)[:15], xb.Statistic(correlation, x[:15]), 0.8, -1, 1),
        "power": (y, lambda y, axis: signal.welch(y, nperseg=32, axis=axis)[1][:, 8], power, 0, np.inf),
        "ratio": (
            y + late / 2,
            xb.Statistic(probability_ratio, late),
            special.ndtr(-0.5) / special.ndtr(-1),
            0,
            np.inf,
        ),
        "change point": (y + 2 * (y.time < 28), xb.Statistic(change_point, "time"), 27, 0, 99),
        "direction": ((10 + 25 * y) % 360, lambda y, axis: stats.circmean(y, 360, axis=axis), 10, 0, 360),
        "rain": (np.maximum(y, 0), np.mean, stats.norm.pdf(0), 0, np.inf),
        "own class": (y[:20] * (1 + 2 * (y.time[:20] < 10)), OwnStatistic(), 0.9, 0, 1),
    }[name]


@pytest.mark.parametrize(("dependence", "phi"), [("serial", 0.5), ("independent", 0)])
@pytest.mark.parametrize(
    "name", ["correlation", "power", "ratio", "change point", "direction", "rain", "own class"]
)
def test_limits_and_draws_are_values_that_the_function_can_return(name, dependence, phi):
    data, statistic, truth, least, greatest = bounded_case(name, phi)
    band = xb.bands(data, statistic, dependence=dependence, replicates=100, seed=0)
    draws = xb.bootstrap(data, statistic, dependence=dependence, replicates=100, seed=0).draws
    for values in band.lower, band.upper, draws:
        assert least <= values.min() <= values.max() <= greatest
    assert_covers(((band.pointwise_lower <= truth) & (truth <= band.pointwise_upper)).sum(), 400, 0.95)


def test_a_mean_direction_that_may_lie_across_the_cut_is_covered():
    data = series(np.random.default_rng(0).normal(2, 25, (100, 400)) % 360)
    band = xb.bands(
        data, lambda y, axis: stats.circmean(y, 360, axis=axis), dependence="independent", over=(), seed=0
    )
    assert_covers(((band.lower <= 2) & (band.upper >= 2)).sum(), 400, 0.94)


def test_the_niles_change_point_lies_within_the_record():
    flow = nile.load_pandas().data.set_index("year").volume.to_xarray()
    band = xb.bands(flow, xb.Statistic(change_point, "year"), dim="year", seed=0)
    assert 1871 <= band.lower < band.estimate == 1898 < band.upper <= 1970


def maps_that_cover(values, statistic, truth, **options):
    data = xr.DataArray(values, dims=("time", "trial", "cell"))
    band = xb.bands(data, statistic, over="cell", null=truth, replicates=300, seed=0, **options)
    return (~band.significant.any("cell")).sum()


def test_maps_of_medians_allow_for_the_error_of_their_size():
    values = np.random.default_rng(0).normal(size=(25, 400, 30))
    assert_covers(maps_that_cover(values, np.median, 0, dependence="independent"), 400, 0.94)
    dof = [
        xb.bands(series(values[:, 0]), s, dependence="independent").dof.median() for s in (np.median, np.mean)
    ]
    assert dof[0] < 0.8 * dof[1]


@pytest.mark.parametrize(("dependence", "phi"), [("serial", 0.5), ("independent", 0)])
def test_maps_of_a_function_of_rain_cover(dependence, phi):
    rain = np.maximum(ar1((100, 120, 20), phi, np.random.default_rng(0)) * np.sqrt(1 - phi**2) - 1.3, 0)
    truth = stats.norm.pdf(1.3) - 1.3 * special.ndtr(-1.3)
    assert_covers(maps_that_cover(rain, np.mean, truth, dependence=dependence), 120, 0.94)


def test_the_mean_of_a_few_values_is_not_held_to_their_range():
    data = series(np.random.default_rng(0).normal(size=(5, 50)))
    plain, built_in = (xb.bands(data, s, dependence="independent", seed=0) for s in (np.mean, "mean"))
    assert_same(plain.pointwise_upper.variable, built_in.pointwise_upper.variable, rtol=1e-6)


def test_a_function_that_fails_on_extreme_trials_leaves_the_other_cells_their_range():
    def variance(y, axis):
        if (y > 1000).any():
            raise ValueError("out of range")
        return y.var(axis)

    data = series(np.random.default_rng(0).normal([0, 100], size=(12, 2)))
    band = xb.bands(data, variance, over=(), seed=0)
    assert band.status.values.tolist() == [0, 0]
    assert_same(band.isel(cell=[0]), xb.bands(data[:, :1], variance, over=(), seed=0))


@pytest.mark.parametrize(
    "call", [{}, {"dependence": "independent"}, {"scheme": BLOCKS, "method": "normal"}], ids=str
)
def test_a_scale_or_bounds_hold_the_limits(call):
    data = field(12, (2, 10))
    logged, bounded = (
        xb.bands(data, xb.Statistic(np.var, **given), replicates=200, seed=0, **call)
        for given in ({"scale": "log"}, {"bounds": (0.2, 2.0)})
    )
    assert logged.lower.min() >= 0
    assert logged.attrs["null"] == 1
    assert (bounded.lower.min(), bounded.upper.max()) == (0.2, 2)
    np.testing.assert_allclose(logged.estimate, data.var("time"))


@pytest.mark.parametrize(
    "given", [{"scale": "sqrt"}, {"bounds": (1, 0)}, {"bounds": 1}, {"bounds": (0, np.nan)}], ids=str
)
def test_a_bad_scale_or_bad_bounds_are_refused(given):
    with pytest.raises((TypeError, ValueError), match=next(iter(given))):
        xb.Statistic(np.var, **given)
