import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xband as xb
from tests.support import field
from xband.plot import plot


@pytest.fixture(autouse=True)
def figure():
    drawn = plt.figure()
    yield
    drawn.canvas.draw()
    plt.close("all")


def band_of(data, dim="time", **kwargs):
    return xb.bands(data, dim=dim, dependence="independent", seed=0, **kwargs)


@pytest.fixture(scope="module")
def warming():
    data = field(shape=(6, 8), phi=0) + 0.08 * xr.DataArray(np.arange(8), dims="lon")
    data[:, 0, 0] = np.nan
    return band_of(data)


def dots(ax):
    return {tuple(point) for point in ax.collections[1].get_offsets().tolist()}


def places(mask, x="lon", y="lat"):
    return set(zip(*(mask[name].broadcast_like(mask).values[mask.values] for name in (x, y)), strict=True))


@pytest.mark.parametrize("stipple", ["band", "fdr", "pointwise"])
def test_dots_lie_on_the_chosen_cells(warming, stipple):
    p_value = {"band": warming.p_adjusted, "fdr": xb.fdr(warming), "pointwise": warming.p_value}[stipple]
    ax = plot(warming.transpose("lon", "lat").isel(lat=[3, 1, 0, 2, 5, 4]).chunk(), stipple=stipple)
    assert dots(ax) == places(p_value <= 0.05)
    assert ax.get_xlabel() == "lon [°E]"


def test_no_stipple(warming):
    assert len(plot(warming, stipple=None).collections) == 1


def test_a_curvilinear_grid_across_the_date_line(warming):
    band = warming.rename(lat="j", lon="i").drop_attrs()
    east = 150 + band.i + 0.1 * band.j
    band = band.assign_coords(lon=(east + 180) % 360 - 180, lat=band.j + 0.1 * band.i)
    assert len(dots(ax := plot(band))) == band.significant.sum()
    assert 140 < ax.get_xlim()[0] < ax.get_xlim()[1] < 240


def test_a_large_map_is_hatched():
    data = xr.DataArray(
        np.random.default_rng(0).normal(size=(9, 120, 120)) + np.arange(120), dims=("id", "y", "x")
    )
    assert plot(xb.influence_bands(data, dim="id", replicates=50, seed=0)).collections[1].hatches == ["..."]


@pytest.mark.parametrize(
    ("calendar", "freq", "tick"),
    [
        ("360_day", "YS", "1960"),
        ("noleap", "10D", "1950-01"),
        ("noleap", "D", "1950-01-01"),
        ("standard", "YS", "1960"),
    ],
)
def test_a_curve_along_dates(calendar, freq, tick):
    band = band_of(field(shape=(9, 1), calendar=calendar, freq=freq), "lat")
    ax = plot(band)
    ax.figure.canvas.draw()
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), band.estimate[:, 0])
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == band.upper.max()
    assert tick in [label.get_text() for label in ax.get_xticklabels()]


def test_curves_of_several_series_with_open_limits():
    data = field(shape=(9, 2)).assign_coords(lon=["a", "b"])
    ax = plot(band_of(data, "lat", side="lower"))
    assert [line.get_label() for line in ax.lines[:2]] == ["a", "b"]
    assert np.isfinite(ax.collections[1].get_paths()[0].vertices).all()


def test_a_set_of_estimands():
    curves = xr.Dataset({name: ("id", np.random.default_rng(0).normal(size=99)) for name in ("ate", "rr")})
    band = xb.influence_bands(curves, {"ate": 0.01, "rr": 2.0}, dim="id", transform={"rr": "log"}, seed=0)
    ax = plot(band)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["ate", "rr"]
    np.testing.assert_array_equal(
        np.array(ax.collections[0].get_segments())[..., 0].T, [band.lower, band.upper]
    )
    assert [line.get_ydata().tolist() for line in ax.lines] == [[1], [0]]


@pytest.mark.filterwarnings("error")
def test_a_stacked_dimension_is_named_by_its_levels():
    data = field(shape=(2, 2)).stack(point=["lat", "lon"])
    names = [f"lat = {lat}, lon = {lon}" for lat in (0.0, 10.0) for lon in (0.0, 10.0)]
    assert [label.get_text() for label in plot(band_of(data)).get_yticklabels()] == names
    plt.clf()
    assert plot(xb.cdf_bands(data, dim="time")).get_legend_handles_labels()[1] == names


@pytest.mark.filterwarnings("error")
def test_dates_with_a_time_zone_are_drawn_in_utc():
    data = field(30, (9, 1)).assign_coords(time=pd.date_range("2020", periods=30, tz="Europe/Paris"))
    line = xb.Model(lambda t, level: level + 0 * t, p0={"level": 0.0})
    for result in (band_of(data, "lat"), xb.fit(data[:, 0, 0], line)):
        plt.clf()
        assert plot(result).lines[0].get_xdata()[0] == np.datetime64("2019-12-31T23")
    plt.clf()
    ticks = plot(xb.jackknife(data[:, 0, 0], "mean", block_length=10)).get_xticklabels()
    assert ticks[0].get_text() == "2019-12-31 23:00:00"


def test_errors_name_the_way_out(warming):
    with pytest.raises(ValueError, match=r"isel\(member=0\)"):
        plot(warming.expand_dims(member=2))
    with pytest.raises(ValueError, match="stipple='dots'"):
        plot(warming, stipple="dots")
    with pytest.raises(ValueError, match="x='east'"):
        plot(warming, x="east")
    with pytest.raises(TypeError, match="whole Dataset"):
        plot(warming.estimate)


def test_dates_do_not_overlap():
    data = field(30, (10, 1)).assign_coords(lat=xr.date_range("2020-03", periods=10, freq="MS"))
    ax = plot(band_of(data))
    ax.figure.canvas.draw()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert len(boxes) > 2
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_the_legend_is_inside_the_figure():
    ax = plot(band_of(field().isel(lon=0).assign_coords(lat=list("abcd")) + 3))
    ax.figure.canvas.draw()
    assert ax.get_legend().get_window_extent().y1 <= ax.figure.bbox.y1
