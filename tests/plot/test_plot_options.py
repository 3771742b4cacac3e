"""Observations, panels, scales, wording and projections, on bands that are written down."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import xband as xb
from xband.plot import plot

DAYS = pd.date_range("2020-01-01", periods=6)
REGIONS = ["North", "South"]


@pytest.fixture(autouse=True)
def figure():
    plt.close("all")
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def band(long_name="smoothed deaths", attrs=None, **coords):
    shape = [len(labels) for labels in coords.values()]
    estimate = xr.DataArray(2.0 + np.arange(np.prod(shape)).reshape(shape), coords, list(coords))
    limits = {"lower": estimate / 2, "upper": estimate * 2, "significant": estimate > 3}
    facts = {"level": 0.95, "over": " ".join(coords)} | (attrs or {})
    return xr.Dataset({"estimate": estimate.assign_attrs(long_name=long_name), **limits}, attrs=facts)


def points(ax):
    return [line for line in ax.lines if line.get_marker() == "o" and len(line.get_xdata())]


def rows(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.fixture
def deaths():
    values = np.arange(12).reshape(6, 2)
    return xr.DataArray(values, {"date": DAYS, "region": REGIONS}, name="deaths")


@pytest.mark.parametrize("form", ["array", "dataset", "table"])
def test_each_curve_gets_its_own_observations(deaths, form):
    table = deaths.to_dataframe().reset_index().astype({"date": str}).assign(other=1.0)[::-1]
    data = {"array": deaths.T.chunk(), "dataset": deaths.to_dataset().assign(other=-deaths), "table": table}[
        form
    ]
    curves = band(attrs={"statistic": "smooth"}, date=DAYS, region=REGIONS)
    drawn = points(plot(curves, data=data))
    drawn += [points(ax)[0] for ax in plot(curves, data=data, col="region").axs.flat]
    drawn += points(ax := plot(curves.sel(region="South"), data=data, figsize=(4, 3)))
    for line, region in zip(drawn, [*REGIONS, *REGIONS, "South"], strict=True):
        assert_allclose(line.get_ydata(), deaths.sel(region=region))
        assert (line.get_xdata() == DAYS).all()
    assert ax.get_title() == "region = South"


def test_observations_of_another_quantity_get_their_own_axis(deaths):
    ax = plot(band(attrs={"statistic": "reproduction", "null": 1.0}, date=DAYS), data=deaths[:, 0])
    assert not points(ax)
    assert_allclose(points(ax.figure.axes[1])[0].get_ydata(), deaths[:, 0])
    assert plt.gca() is ax


def test_observations_without_a_place_are_refused(deaths):
    curves = band(attrs={"statistic": "smooth"}, date=DAYS, region=REGIONS)
    kelvin = curves.assign(estimate=curves.estimate.assign_attrs(units="K"))
    for result, data, message in [
        (band(lat=[1, 2], lon=[1, 2]), deaths, "is a map"),
        (band(region=REGIONS), deaths, "set of intervals"),
        (band(frequency=[1, 2]), deaths, "runs along 'frequency'"),
        (curves, deaths[:, :1], "nothing for region=South"),
        (curves, deaths.assign_coords(date=range(6)), "holds numbers"),
        (curves.isel(region=0, drop=True), deaths, "Select one series"),
        (curves, xr.Dataset({"a": deaths, "b": deaths}), "Pass the one"),
        (kelvin, deaths.assign_attrs(units="degC"), "Convert it"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot(result, data=data, figsize=(3, 2))
        plt.close("all")


def test_extremes_lie_at_their_empirical_return_periods():
    levels = band("return level of x", return_period=[2, 10])
    maxima = xr.DataArray([3, np.nan, 1, 2], {"year": [2000, 2001, 2002, 2003]})
    ax = plot(levels, data=maxima)
    assert_allclose(points(ax)[0].get_xydata(), [[4 / 3, 1], [2, 2], [4, 3]])
    assert ax.get_xscale() == "log"

    rising = levels.assign_coords(gev_slope=1.0).assign_attrs(at=2003.0)
    assert_allclose(points(plot(rising, data=maxima, covariate="year"))[-1].get_ydata(), [2, 2, 6])
    with pytest.raises(ValueError, match="covariate="):
        plot(rising, data=maxima)

    rain = xr.DataArray([5, 7, 0, 0, 6, 0], {"time": DAYS})
    peaks = levels.assign_coords(gpd_rate=0.5, excesses=2.0).assign_attrs(threshold=4, decluster=2)
    assert_allclose(points(plot(peaks, data=rain))[-1].get_xydata(), [[3, 6], [6, 7]])
    with pytest.raises(ValueError, match="annual maxima"):
        plot(levels, data=rain)


def test_an_effect_and_a_cdf_get_a_tick_for_each_value():
    table = pd.DataFrame({"date": DAYS, "heat": [3.0, 1, 2, 2, 5, 4], "deaths": 1})
    effect = band(attrs={"statistic": "effect", "variable": "heat"}, heat=[1, 5])
    assert plot(effect, data=table).lines[1].get_xdata().tolist() == [1, 2, 3, 4, 5]
    heat = xr.DataArray(table.heat.values, dims="run")
    assert plot(xb.cdf_bands(heat), data=heat, figsize=(3, 2)).lines[1].get_xdata().tolist() == [
        1,
        2,
        3,
        4,
        5,
    ]


def test_panels_are_named_and_share_one_legend():
    curves = band(region=REGIONS, sex=["f", "m"], age=[10, 20], date=DAYS)
    grid = plot(curves, col="region", row="sex", hue="age", yscale="log")
    assert [ax.get_title() for ax in grid.axs[0]] == ["region = North", "region = South"]
    assert_allclose(grid.axs[1, 0].lines[1].get_ydata(), curves.estimate.sel(region="North", sex="m", age=20))
    assert [text.get_text() for text in grid.figlegend.texts][:2] == ["age = 10", "age = 20"]
    assert all(ax.get_ylim()[1] > curves.upper.max() and ax.get_yscale() == "log" for ax in grid.axs.flat)


def test_maps_share_one_colour_scale():
    maps = band(season=["DJF", "MAM", "JJA"], lat=[0, 1], lon=[0, 1])
    grid = plot(maps, col="season", col_wrap=2)
    assert {ax.collections[0].get_clim() for ax in grid.axs.flat[:3]} == {(2, 13)}
    assert grid.cbar.ax.get_ylabel() == "smoothed deaths"
    assert grid.fig.get_suptitle().startswith("dots")


def test_options_that_cannot_apply_are_refused():
    curves = band(date=DAYS, region=REGIONS)
    for options, message in [
        ({"col": "state"}, "choose from"),
        ({"col": "region", "hue": "region"}, "twice"),
        ({"col": "region", "ax": plt.gca()}, "Leave ax out"),
        ({"col_wrap": 2}, "Pass col="),
        ({"level": 0.9}, "is for draws"),
        ({"projection": object()}, "is for maps"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot(curves, **options)


def test_ratios_lie_on_a_log_axis_without_nuisance_terms():
    terms = ["intercept", "ban", "cos1", "sin1"]
    facts = {"statistic": "regression", "family": "poisson", "null": 1.0}
    ratios = band("function of regression coefficient of deaths", facts, estimand=terms)
    ax = plot(ratios)
    assert (ax.get_xscale(), ax.get_xlabel(), rows(ax)) == ("log", "rate ratio", ["ban"])
    assert ax.get_xlim()[0] < 1
    ax = plot(ratios, nuisance=True, xscale="linear", figsize=(4, 3))
    assert (ax.get_xscale(), rows(ax)) == ("linear", terms)
    norm = plot(band(attrs={"null": 1.0}, lat=[0, 1], lon=[0, 1]), figsize=(4, 3)).collections[0].norm
    assert_allclose(norm([1 / 5, 1, 5]), [0, 0.5, 1])


def test_open_limits_follow_the_edge_and_have_arrows():
    curve = band(x=[1, 2, 3])
    curve.upper[1:] = np.inf
    ax = plot(curve)
    ax.set(yscale="log", ylim=(0.5, 1000))
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == 1000
    assert [arrow.xy[0] for arrow in ax.texts] == [2, 3]

    ratios = band(attrs={"null": 1.0}, estimand=["a", "b"])
    ratios.lower[0], ratios.upper[1] = 0, np.inf
    ax = plot(ratios, figsize=(4, 3))
    (left, _), (_, right) = np.array(ax.collections[0].get_segments())[..., 0]
    assert (left, right) == ax.get_xlim()
    assert [arrow.xy[1] for arrow in ax.texts] == [0, 1]


@pytest.mark.parametrize("own_axes", [False, True])
@pytest.mark.parametrize(("others", "options"), [({}, {}), ({"date": DAYS}, {}), ({}, {"kind": "curve"})])
def test_fifty_labels_do_not_overlap(others, options, own_axes):
    names = [f"Region type {i}" for i in range(50)]
    ax = plot(band(region=names, **others), ax=plt.gca() if own_axes else None, **options)
    ax.figure.canvas.draw()
    labels = ax.get_xticklabels() if options else ax.get_yticklabels()
    boxes = [label.get_window_extent() for label in labels]
    assert [label.get_text() for label in labels] == names
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_a_spectrum_shows_its_red_noise_and_its_peaks():
    spectrum = band(attrs={"statistic": "spectrum"}, frequency=[0.1, 0.2, 0.3])
    ax = plot(spectrum.assign(red_noise=spectrum.lower, threshold=spectrum.lower * 1.5))
    drawn = {line.get_label(): line.get_ydata().tolist() for line in ax.lines}
    assert (drawn["red noise"], drawn["a peak above red noise"]) == ([1, 1.5, 2], [4])
    assert ax.get_xscale() == ax.get_yscale() == "log"


def test_labels_make_sense():
    ax = plot(band("function of means", {"null": np.inf}, estimand=["a", "b", "c"]))
    assert ax.get_xlabel() == "estimate"
    assert "the 95% simultaneous band excludes the null value" in ax.get_legend_handles_labels()[1]


def test_a_map_on_a_projection():
    crs = pytest.importorskip("cartopy.crs")
    trends = band(lat=[40, 50], lon=[170, 180, 190])
    ax = plot(trends, projection=crs.Robinson(180))
    dots = ax.collections[1]
    shown = (dots.get_offset_transform() - ax.transData).transform(dots.get_offsets())
    expected = ax.projection.transform_points(
        crs.PlateCarree(), np.r_[190, 170, 180, 190], np.r_[40, 50, 50, 50]
    )
    assert_allclose(shown, expected[:, :2], atol=1)
    grid = plot(trends.expand_dims(season=["DJF"]), col="season", projection=crs.PlateCarree(180))
    assert_allclose(grid.axs[0, 0].get_xlim(), (-15, 15), atol=2)
    with pytest.raises(ValueError, match="transform="):
        plot(trends.rename(lat="j", lon="i"), projection=crs.Robinson())


def test_stations_are_mapped_if_they_are_many_or_on_request():
    stations = band(station=[f"s{i}" for i in range(100)])
    stations = stations.assign_coords(
        lon=("station", np.arange(100.0)), lat=("station", np.arange(100.0) / 2)
    )
    places = np.column_stack([stations.lon, stations.lat])
    discs, dots = plot(stations).collections
    assert_allclose(discs.get_offsets(), places)
    assert_allclose(discs.get_array(), stations.estimate)
    assert_allclose(dots.get_offsets(), places[stations.significant])
    unplaced = stations.assign_coords(lon=stations.lon.where(stations.lon < 90))
    assert plot(unplaced, figsize=(4, 3)).get_xlabel() == "lon"
    assert (
        plot(band(sex=["f", "m"], station=stations.station.values), figsize=(4, 3)).get_ylabel() == "station"
    )
    few = stations.isel(station=slice(3))
    assert rows(plot(few, figsize=(4, 3))) == ["s0", "s1", "s2"]
    assert_allclose(plot(few, x="lon", y="lat", figsize=(4, 3)).collections[0].get_offsets(), places[:3])


def test_a_profile_runs_down_the_page():
    profile = band(depth=[10, 20, 50])
    profile.depth.attrs["positive"] = "down"
    ax = plot(profile, y="depth")
    assert_allclose(ax.lines[0].get_xydata(), [[2, 10], [3, 20], [4, 50]])
    assert ax.collections[0].get_paths()[0].vertices[:, 0].max() == 8
    assert (ax.get_xlabel(), ax.get_ylim()) == ("smoothed deaths", (50, 10))


@pytest.mark.parametrize(
    ("units", "printed"),
    [
        ("degree_C (10 year)-1", "°C per decade"),
        ("degC2 year", "°C² year"),
        ("(mm/day) year-1", "mm/day per year"),
        ("kg m-2 s-1", "kg m⁻² s⁻¹"),
        ("degF (10)-1", "°F"),
        ("ppm CO2", "ppm CO2"),
        ("1e-3", "1e-3"),
    ],
)
def test_units_are_typeset(units, printed):
    curve = band("air_temperature", x=[1, 2])
    curve.estimate.attrs["units"] = units
    assert plot(curve).get_ylabel() == f"air temperature [{printed}]"


@pytest.mark.parametrize(
    ("units", "statistic", "printed"), [("degF", "std", "[°F]"), ("degR", "mean", "[degR]")]
)
def test_a_difference_in_fahrenheit_is_not_shown_in_rankine(units, statistic, printed):
    values = 70 + np.random.default_rng(0).normal(size=(30, 3))
    data = xr.DataArray(values, {"x": [1, 2, 3]}, ("time", "x"), attrs={"units": units})
    assert plot(xb.bands(data, statistic, seed=0)).get_ylabel().endswith(printed)


@pytest.mark.parametrize("form", ["intervals", "wide map", "tall map"])
def test_long_labels_stay_on_the_page(form):
    title = "trend of extended reconstructed sea surface temperature"
    if form == "intervals":
        ax = plot(band(title, state=["New York (not including New York City)", "Ohio"]))
    else:
        grid = band(title, lat=[30, 40], lon=[0, 60 if form == "wide map" else 15])
        ax = plot(grid, projection=pytest.importorskip("cartopy.crs").PlateCarree())
    ax.figure.canvas.draw()
    drawn, page = ax.figure.get_tightbbox(), ax.figure.bbox_inches
    assert page.contains(*drawn.min)
    assert page.contains(*drawn.max)


def test_a_table_to_significant_digits():
    estimate = xr.DataArray([1.234e-9, 0.5, 12345.0, np.nan], dims="estimand")
    limits = xr.Dataset({"estimate": estimate, "lower": -0.0 * estimate, "upper": estimate * np.inf})
    table = limits.assign_coords(gev_shape=0.1).xband.table(digits=3)
    assert list(table.text) == ["1.23e-09 (0.00, inf)", "0.500 (0.00, inf)", "12300 (0.00, inf)", ""]
    assert_allclose(table.estimate, [1.23e-9, 0.5, 12300, np.nan])
    assert "gev_shape" not in table
    with pytest.raises(ValueError, match="one of them"):
        limits.xband.table(decimals=1, digits=1)
