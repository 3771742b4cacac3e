"""Cells and values that must not spoil the default band."""

import numpy as np
import pytest
import xarray as xr

import xband as xb
from tests.support import ar1, assert_same, field
from xband.core import Status

both = pytest.mark.parametrize("statistic", ["mean", "trend"])


def cells(values):
    return xr.DataArray(values, dims=("time", "cell"))


def noise(n=50, count=20):
    return ar1((n, count), 0.3, np.random.default_rng(0))


def width(band):
    return (band.upper - band.lower).values


@both
@pytest.mark.parametrize("count", [20, 700])
def test_dead_cells_get_a_status_and_change_nothing(statistic, count):
    values = noise(count=count)
    dead = np.tile([np.nan, 7.3, 0.0, 1.0], (50, 1))
    dead[:, 3] = np.where(np.arange(50) == 9, np.inf, values[:, 0])
    band = xb.bands(cells(np.hstack([dead, values])), statistic, seed=0)
    assert_same(band.isel(cell=slice(4, None)), xb.bands(cells(values), statistic, seed=0))
    expected = [Status.TOO_FEW_VALUES, Status.NO_VARIATION, Status.NO_VARIATION, Status.INFINITE_VALUE]
    assert band.status[:4].values.tolist() == expected
    assert band.lower[:4].isnull().all()
    assert not band.significant[:4].any()


@both
def test_a_map_with_no_usable_cell(statistic):
    band = xb.bands(cells(np.full((30, 3), np.nan)), statistic)
    assert (band.status == Status.TOO_FEW_VALUES).all()


@both
def test_a_nearly_dry_cell_costs_the_others_little(statistic):
    dry = np.zeros((50, 1))
    dry[[11, 30]] = [[3.0], [8.0]]
    widened = width(xb.bands(cells(np.hstack([noise(), dry])), statistic, seed=0))[:-1]
    assert (widened / width(xb.bands(cells(noise()), statistic, seed=0))).max() < 1.25


@both
def test_cells_with_few_values(statistic):
    values = noise(40, 5)
    for cell, count in enumerate([0, 1, 2, 10]):
        values[count:, cell] = np.nan
    band = xb.bands(cells(values), statistic, over=(), seed=0)
    assert band.lower[:3].isnull().all()
    assert (band.status[:3] == Status.TOO_FEW_VALUES).all()
    assert_same(band.isel(cell=3), xb.bands(cells(values)[:10, 3], statistic, seed=0))


@both
def test_scale_shift_and_single_precision(statistic):
    data = cells(noise())
    plain = xb.bands(data, statistic, seed=0)
    np.testing.assert_allclose(
        xb.bands(data * 1e-12, statistic, seed=0).lower, plain.lower * 1e-12, rtol=1e-9
    )
    np.testing.assert_allclose(width(xb.bands(data + 1e6, statistic, seed=0)), width(plain), rtol=1e-4)
    np.testing.assert_allclose(width(xb.bands(data.astype("f4"), statistic, seed=0)), width(plain), rtol=1e-4)


@pytest.mark.parametrize("dtype", [bool, np.int16, np.uint8])
def test_whole_numbers_give_the_result_of_floats(dtype):
    data = cells(np.abs(noise()).round().astype(dtype))
    whole, floats = xb.bands(data, seed=0), xb.bands(data.astype(float), seed=0)
    # Only an unsigned type shows that zero is impossible, so its p-values may be smaller.
    assert_same(*(band.drop_vars(["p_value", "p_adjusted"]) for band in (whole, floats)))
    assert (whole.p_value <= floats.p_value).all()


def test_packing_does_not_reach_the_result(tmp_path):
    packing = {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -9999}
    field().to_netcdf(tmp_path / "packed.nc", encoding={"tas": packing})
    band = xb.bands(xr.load_dataarray(tmp_path / "packed.nc"), "trend", seed=0)
    band.to_netcdf(tmp_path / "band.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "band.nc"), band)
    with pytest.raises(ValueError, match="decode_cf"):
        xb.bands(xr.load_dataarray(tmp_path / "packed.nc", mask_and_scale=False))


@both
@pytest.mark.parametrize("count", [20, 200])
def test_repeating_every_cell_changes_little(statistic, count):
    values = noise(100, count)
    repeated = width(xb.bands(cells(np.repeat(values, 4, axis=1)), statistic, seed=0))[::4]
    np.testing.assert_allclose(repeated, width(xb.bands(cells(values), statistic, seed=0)), rtol=0.05)


@pytest.mark.parametrize(
    ("statistic", "stamps"),
    [(xb.Mean(by="time"), 12), (xb.Trend(), 2), (xb.Regression(["a", "b", "c"]), 4), (xb.Smooth(4), 5)],
)
def test_members_do_not_stand_in_for_stamps_that_the_fit_uses_up(statistic, stamps):
    rng = np.random.default_rng(0)
    coords = {"time": np.arange(stamps)} | {name: ("time", rng.normal(size=stamps)) for name in "abc"}
    ensemble = xr.DataArray(290 + rng.normal(size=(stamps, 20)), coords, ("time", "member"))
    band = xb.bands(ensemble, statistic, dim=("time", "member"), seed=0)
    assert (band.status == Status.TOO_FEW_VALUES).all()
    assert band.lower.isnull().all()
