"""``Reference``: errors from a control run or an ensemble."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import xband as xb
from tests.support import ar1, assert_covers, assert_same, field, no_compute, peak_bytes


def noise(seed, phi=0.6, **sizes):
    return xr.DataArray(ar1(tuple(sizes.values()), phi, np.random.default_rng(seed)), dims=list(sizes))


def band_of(data, reference, statistic="trend", members=None, **more):
    return xb.bands(data, statistic, dependence=xb.Reference(reference, members), seed=0, **more)


def holds(band, truth=0.0):
    return (band.lower <= truth) & (truth <= band.upper)


def test_a_loud_ensemble_gives_students_interval_from_its_members_trends():
    forced = xr.DataArray(np.arange(40.0) ** 2, dims="time")
    ensemble = 10 * noise(0, time=40, member=12, cell=3) + forced
    band = band_of(noise(1, time=40, cell=3), ensemble, members="member")
    spread = ensemble.polyfit("time", 1).polyfit_coefficients.sel(degree=1).std("member", ddof=1)
    np.testing.assert_allclose(band.std_error, spread)
    np.testing.assert_allclose(
        band.pointwise_upper - band.estimate, stats.t.isf(0.025, 11) * spread, rtol=1e-4
    )
    assert (band.variance_ratio < 0.03).all()


@pytest.mark.parametrize("statistic", ["mean", "trend"])
@pytest.mark.parametrize("sizes", [{"time": 140}, {"time": 30, "member": 8}], ids=["control", "ensemble"])
def test_the_shortest_references_cover_jointly(sizes, statistic):
    data, reference = noise(0, time=30, trial=500, cell=20), noise(1, **sizes, trial=500, cell=20)
    band = band_of(
        data,
        reference,
        statistic,
        "member" if "member" in sizes else None,
        over="cell",
        level=0.9,
        replicates=500,
    )
    assert_covers(holds(band).all("cell").sum(), 500, 0.9, 0.97)


@pytest.mark.parametrize("quiet", [slice(None), slice(15)], ids=["everywhere", "in places"])
def test_a_quiet_reference_is_scaled_up(quiet):
    data, reference = noise(0, time=40, trial=400, cell=40), noise(1, time=600, cell=40)
    reference[:, quiet] *= 0.5
    band = band_of(data, reference, over="cell", level=0.9, replicates=500)
    assert_covers(holds(band).all("cell").sum(), 400, 0.89)
    np.testing.assert_allclose(band.variance_ratio[:, quiet].mean(), 4, rtol=0.1)


@pytest.mark.parametrize("rows", [40, 100])
def test_a_reference_that_lacks_only_slow_variability_is_scaled_up(rows):
    """The cells come in threes, so that the family is worth only ten."""
    data = noise(0, time=rows, trial=400, cell=10).isel(cell=np.arange(30) // 3)
    white = 1.25 * noise(1, 0.0, time=12 * rows, cell=10).isel(cell=np.arange(30) // 3)
    assert_covers(holds(band_of(data, white, over="cell", replicates=300)).all("cell").sum(), 400, 0.95)


def test_a_lone_series_covers_with_a_quiet_reference():
    band = band_of(noise(0, time=25, trial=1500), 0.5 * noise(1, time=400, trial=1500), over=(), level=0.9)
    assert_covers(holds(band).sum(), 1500, 0.89, 0.93)


def test_a_large_family_does_not_hide_one_noisy_cell():
    data, reference = noise(0, time=60, cell=2000), noise(1, time=600, cell=2000)
    plain = band_of(data, reference)
    data[:, 0] *= 5
    assert band_of(data, reference).std_error[0] > 3 * plain.std_error[0]


def test_it_is_narrower_than_the_default():
    data = noise(0, time=30, cell=100)
    band, default = band_of(data, noise(1, time=1500, cell=100)), xb.bands(data, "trend", seed=0)
    assert (band.upper - band.lower).median() < 0.85 * (default.upper - default.lower).median()


def decay(t, size, rate):
    return size * np.exp(-rate * t)


STEPS = xr.DataArray(np.arange(40.0), dims="time")
STATISTICS = {
    "median": ("median", 0, 0),
    "variance": ("var", 0, 1 / 0.64),
    "Theil-Sen": (xb.TheilSen(), STEPS, 1),
    "function": (lambda x, axis: x[..., 20:].mean(axis) - x[..., :20].mean(axis), STEPS, 20),
    "correlation": (xb.Correlation(np.sin(STEPS / 3)), 0, 0),
    "poisson": (xb.Trend(family="poisson"), 9 * np.exp(STEPS / 40), 1 / 40),
}


@pytest.mark.parametrize("name", STATISTICS)
def test_any_statistic_covers(name):
    statistic, signal, truth = STATISTICS[name]
    data, reference = noise(0, time=40, trial=600) + signal, 280 + noise(1, time=500, trial=600)
    assert_covers(
        holds(band_of(data, reference, statistic, over=(), level=0.9), truth).sum(), 600, 0.89, 0.95
    )


def test_a_model_has_the_errors_of_its_linearisation():
    data, reference = decay(STEPS, 100, 0.05) + 0.3 * noise(0, time=40), noise(1, time=40, member=30)
    band = band_of(data, reference, xb.Model(decay, p0={"size": 90.0, "rate": 0.1}), "member")
    jacobian = np.column_stack([decay(STEPS, 1, 0.05), -STEPS * decay(STEPS, 100, 0.05)])
    np.testing.assert_allclose(
        band.std_error, np.linalg.lstsq(jacobian, reference.values)[0].std(axis=1, ddof=1), rtol=0.03
    )


def test_a_curve_is_compared_at_the_frequencies_that_it_leaves():
    data = noise(0, time=80, trial=300)
    band = band_of(data, 0.5 * noise(1, time=1000), xb.Smooth(8), over="time", replicates=300)
    np.testing.assert_allclose(band.variance_ratio.mean(), 4, rtol=0.2)


def seasonal(start, periods, freq, calendar, seed):
    time = xr.date_range(start, periods=periods, freq=freq, calendar=calendar, use_cftime=True)
    values = noise(seed, 0.0, time=periods, cell=20).assign_coords(time=time)
    return values * xr.where(values.time.dt.month <= 3, 10, 1) + 30 * np.cos(values.time.dt.month / 2)


@pytest.mark.parametrize(("freq", "year"), [("MS", 12), ("D", 360)])
def test_windows_keep_the_time_of_year_on_any_calendar(freq, year):
    data = seasonal("2000-01-01", 4 * year, freq, "standard", 0)
    reference = 2 * seasonal("0100-08-01", 60 * year, freq, "360_day", 1)
    band = band_of(data, reference, xb.Mean(by="time.month"))
    errors = band.std_error.mean("cell") * np.sqrt(data.time.groupby("time.month").count()) / 2
    np.testing.assert_allclose(errors.sel(month=[2, 7, 10]), [10, 1, 1], rtol=0.15)


def test_gaps_in_the_data_are_gaps_in_the_windows():
    data, ensemble = field(40), 3 * noise(1, time=40, member=10, lat=4, lon=5)
    gappy = data.where((data.time.dt.year < 1960) | (data.time.dt.year > 1975) | (data.lat > 0))
    band = band_of(gappy, ensemble, members="member").isel(lat=0)
    trends = ensemble.where(gappy.notnull().variable).polyfit("time", 1).polyfit_coefficients.sel(degree=1)
    np.testing.assert_allclose(band.std_error, trends.std("member", ddof=1)[0])
    dropped = band_of(gappy.isel(lat=0).dropna("time"), ensemble.isel(lat=0), members="member")
    np.testing.assert_allclose(dropped.std_error, band.std_error)


def test_cells_in_which_the_reference_says_little_get_a_status():
    data, ensemble = noise(0, time=30, cell=5), 3 * noise(1, time=30, member=12, cell=5)
    ensemble[:, 9:, 0], ensemble[:, 5:, 1], ensemble[..., 2], data[:, 3] = np.nan, np.nan, 271.35, np.nan
    band = band_of(data, ensemble, members="member")
    assert band.status.values.tolist() == [0, 1, 1, 1, 0]
    np.testing.assert_allclose(
        band.std_error[0], band_of(data[:, 0], ensemble[:, :9, 0], members="member").std_error
    )


@pytest.mark.parametrize("chunks", [{"time": 7}, {"member": 1}, {"lat": 1, "lon": 2}])
@pytest.mark.parametrize("lazy_data", [False, True])
def test_one_answer_whatever_the_chunks_and_order(chunks, lazy_data):
    data = field(20)
    data[:, 0, :2] = np.nan
    ensemble = 0.6 * noise(1, time=35, member=6, lat=4, lon=5).assign_coords(lat=data.lat, time=np.arange(35))
    expected = band_of(data, ensemble, members="member")
    shuffled = ensemble.isel(lat=slice(None, None, -1), time=slice(None, None, -1)).T.chunk(chunks)
    with no_compute(), xb.set_options(block_bytes=2**10):
        lazy = band_of(data.chunk(time=9, lon=3) if lazy_data else data, shuffled, members="member")
    assert_same(lazy.compute(), expected)


def test_the_reference_is_never_held_whole():
    data = noise(0, time=20, cell=4000).chunk()
    values = da.random.default_rng(0).normal(size=(20, 100, 4000), chunks=(-1, -1, 100))
    band_of(field(), CONTROL)  # loads the kernels
    with xb.set_options(block_bytes=2**21, threads=1):
        band = band_of(
            data, xr.DataArray(values, dims=("time", "member", "cell")), members="member", replicates=100
        )
        assert peak_bytes(lambda: band.compute(scheduler="synchronous")) < values.nbytes / 2


def test_datasets_draws_and_influence_curves(tmp_path):
    data, control = noise(0, time=30, cell=3), 2 * noise(1, time=900, cell=3)
    band = band_of(data, control, "mean")
    both = band_of(xr.Dataset({"a": data, "b": data}), xr.Dataset({"b": 2 * control, "a": control}), "mean")
    np.testing.assert_allclose(both.std_error, [band.std_error, 2 * band.std_error])
    curves = xb.influence_bands(data, dim="time", dependence=xb.Reference(control), seed=0)
    np.testing.assert_allclose(curves.upper, band.upper)
    drawn = xb.interval(
        xb.bootstrap(data, "mean", dependence=xb.Reference(control), replicates=20_000, seed=0)
    )
    np.testing.assert_allclose(
        drawn.upper - drawn.lower, band.pointwise_upper - band.pointwise_lower, rtol=0.03
    )
    band.to_netcdf(tmp_path / "band.nc")
    assert_same(xr.load_dataset(tmp_path / "band.nc"), band)


CONTROL = field(600, calendar="noleap")


@pytest.mark.parametrize(
    ("reference", "members", "message"),
    [
        (CONTROL[:240], None, "too short"),
        (CONTROL[:59].expand_dims(run=50), "run", "too short"),
        (CONTROL[:60].expand_dims(run=7), "run", "too short"),
        (CONTROL.assign_coords(lat=CONTROL.lat + 1), None, "another grid"),
        (CONTROL.rename(lat="y"), None, "another grid"),
        (CONTROL.mean("lat"), None, "another grid"),
        (CONTROL.expand_dims(run=2), None, "members="),
        (CONTROL, "run", "members='run' is not a dimension"),
        (field(4000, freq="MS"), None, "time step"),
        (CONTROL.rename(time="year"), None, "must run along"),
        (CONTROL.values, None, "noise must be"),
    ],
)
def test_bad_references(reference, members, message):
    with pytest.raises((TypeError, ValueError), match=message):
        band_of(field(), reference, members=members)


def test_other_grids_are_told_by_their_coordinates_and_refused_for_draws():
    data, control = noise(0, time=20, y=3), noise(1, time=200, y=3)
    with pytest.raises(ValueError, match="its 'lat' differs"):
        band_of(data.assign_coords(lat=("y", [1.0, 2, 3])), control.assign_coords(lat=("y", [3.0, 2, 1])))
    with pytest.raises(ValueError, match="another grid"):
        xb.bootstrap(data, "mean", dependence=xb.Reference(control[:, 0]))
