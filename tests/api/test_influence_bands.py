import importlib
import itertools

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import xband as xb
from tests.support import ar1, assert_covers, assert_same, no_compute, peak_bytes
from xband.core import Status

KINDS = ["auto", "rademacher", "mammen", "webb", "normal", "multinomial"]
LIMITS = ["estimate", "lower", "upper", "pointwise_lower", "pointwise_upper"]


def curves(n=80, k=5, seed=0, draw="normal"):
    values = getattr(np.random.default_rng(seed), draw)(size=(n, k))
    return xr.DataArray(values, {"estimand": [f"e{i}" for i in range(k)]}, ("id", "estimand"))


def bands(influence, *args, **kwargs):
    return xb.influence_bands(influence, *args, **{"dim": "id", "seed": 1} | kwargs)


def chosen(band):
    return band.multipliers.attrs["flag_meanings"].split()[int(band.multipliers)]


def sidak(k, dof=np.inf):
    return stats.t.isf((1 - 0.95 ** (1 / k)) / 2, dof)


class TestValues:
    @pytest.mark.parametrize("side", ["two-sided", "greater", "less"])
    def test_pointwise_results_are_students_t_test(self, side):
        data = curves()
        band, test = bands(data, side=side, null=0.1), stats.ttest_1samp(data, 0.1, alternative=side)
        np.testing.assert_allclose(band.std_error, stats.sem(data))
        np.testing.assert_allclose(band.p_value, test.pvalue)
        np.testing.assert_allclose([band.pointwise_lower, band.pointwise_upper], test.confidence_interval())

    @pytest.mark.parametrize("studentize", [True, False])
    @pytest.mark.parametrize("kind", KINDS)
    def test_independent_and_identical_columns(self, kind, studentize):
        data, call = curves(2000, 10), {"multipliers": kind, "studentize": studentize}
        assert bands(data, **call).critical_value.values == pytest.approx(sidak(10), abs=0.1)
        same = bands(data.isel(estimand=[0] * 50).drop_vars("estimand"), **call)
        assert same.critical_value.values == pytest.approx(1.96, abs=0.1)
        assert (same.critical_value >= same.pointwise_critical_value).all()

    @pytest.mark.parametrize("kind", KINDS)
    def test_one_classical_estimand_gets_the_normal_quantile(self, kind):
        band = bands(curves(k=1), multipliers=kind, studentize=False)
        assert band.critical_value.item() == pytest.approx(stats.norm.isf(0.025), abs=1e-12)

    def test_correlated_estimands_match_the_multivariate_normal(self):
        correlation = 0.8 + 0.2 * np.eye(4)
        data = curves(20_000, 4)
        data.values = data.values @ np.linalg.cholesky(correlation).T
        critical = np.full(4, bands(data, replicates=20_000).critical_value[0])
        assert stats.multivariate_normal.cdf(
            critical, cov=correlation, lower_limit=-critical
        ) == pytest.approx(0.95, abs=0.006)

    @given(st.sampled_from(KINDS), st.sampled_from(["two-sided", "lower", "upper"]), st.integers(0, 99))
    def test_limits_and_p_values_tell_one_story(self, kind, side, seed):
        data = curves(25, 8, seed, "exponential") - np.linspace(0.2, 1.8, 8)
        band = bands(data, multipliers=kind, side=side, level=0.9, replicates=200)
        assert ((band.lower <= band.pointwise_lower) & (band.pointwise_upper <= band.upper)).all()
        assert (band.significant == (band.p_adjusted <= 0.1)).all()
        assert (((band.pointwise_lower > 0) | (band.pointwise_upper < 0)) == (band.p_value <= 0.1)).all()
        assert (band.p_adjusted >= band.p_value).all()

    @pytest.mark.parametrize("draw", ["normal", "exponential"])
    def test_an_upper_band_mirrors_a_lower_one(self, draw):
        data = curves(40, 20, draw=draw)
        lower, upper = bands(data, side="lower"), bands(-data, side="upper")
        np.testing.assert_allclose(lower.lower, -upper.upper, rtol=1e-6)
        assert np.isposinf(lower.upper).all()

    def test_given_estimates_and_errors_only_move_and_scale_the_band(self):
        data = curves()
        plain = bands(data)
        estimate = xr.DataArray(np.arange(5.0), plain.estimate.coords)
        band = bands(data, estimate[::-1], std_error=1.1 * plain.std_error)
        assert_same(band.critical_value, plain.critical_value)
        np.testing.assert_allclose(band.upper - estimate, 1.1 * (plain.upper - plain.estimate))
        for form in (estimate.to_dataset("estimand"), estimate.to_series()[::-1], [0, 1, 2, 3, 4]):
            np.testing.assert_array_equal(bands(data, form).estimate, estimate)
        with pytest.warns(UserWarning, match="pass cluster="):
            bands(data, std_error=2 * plain.std_error)

    def test_a_datasets_variables_are_estimands(self):
        data = curves()
        assert_same(bands(data.to_dataset("estimand")).drop_vars("units"), bands(data))

    def test_pooled_dimensions_are_rows(self):
        data = curves(60)
        split = xr.DataArray(data.values.reshape(6, 10, 5), data.coords, ("a", "b", "estimand"))
        assert_same(bands(split, dim=("a", "b")), bands(data))


class TestAuto:
    @pytest.mark.parametrize(
        ("n", "draw", "kind"),
        [
            (100, "normal", "rademacher"),
            (100, "exponential", "multinomial"),
            (20_000, "exponential", "rademacher"),
            (5, "normal", "normal"),
        ],
    )
    def test_choice(self, n, draw, kind):
        band = bands(curves(n, 20, draw=draw))
        assert chosen(band) == kind
        assert band.attrs["multipliers"] == "auto"

    def test_signs_give_way_when_their_patterns_cannot_resolve_the_level(self):
        assert [chosen(bands(curves(8), level=level)) for level in (0.95, 0.99)] == ["rademacher", "normal"]

    @pytest.mark.parametrize("k", [20, 400])
    def test_each_family_has_its_own_choice_and_band(self, k):
        parts = [curves(60, k), curves(60, k, draw="exponential")]
        both = bands(xr.concat(parts, "arm"), over="estimand")
        assert both.multipliers.values.tolist() == [0, 4]
        for arm, part in enumerate(parts):
            assert_same(both.isel(arm=arm), bands(part), rtol=1e-6)

    @pytest.mark.parametrize(("draw", "n"), [("normal", 20), ("exponential", 20), ("exponential", 100)])
    def test_covers(self, draw, n):
        found = [
            bands(curves(n, 20, s, draw), null=float(draw != "normal"), replicates=400, seed=s)
            for s in range(250)
        ]
        assert_covers(sum(not band.significant.any() for band in found), 250, 0.94, 0.97)


class TestClusters:
    def test_equal_clusters_are_rows_of_their_means(self):
        data = curves(120).assign_coords(ward=("id", np.arange(120) % 30))
        assert_same(bands(data, cluster="ward"), bands(data.groupby("ward").mean(), dim="ward"), rtol=1e-6)

    def test_standard_error_of_unequal_clusters(self):
        data = curves(55).assign_coords(ward=("id", np.repeat(np.arange(10), np.arange(1, 11))))
        sums = (data - data.mean("id")).groupby("ward").sum()
        band = bands(data, cluster="ward")
        np.testing.assert_allclose(band.std_error, np.sqrt(10 * sums.var("ward", ddof=1)) / 55)
        assert (band.pointwise_critical_value > stats.t.isf(0.025, 9)).all()

    def test_few_clusters_use_every_pattern_of_signs(self):
        data = curves(40).assign_coords(ward=("id", np.arange(40) % 8))
        sums = (data - data.mean("id")).groupby("ward").sum().values
        signs = np.array(list(itertools.product([-1, 1], repeat=8)))
        maxima = np.abs(stats.ttest_1samp(signs[:, :, None] * sums, 0, axis=1).statistic).max(axis=1)
        for seed in (1, 2):
            band = bands(data, cluster="ward", seed=seed)
            assert band.attrs["replicates"] == 256
            np.testing.assert_allclose(band.critical_value, np.sort(maxima)[244])

    def test_two_clusters_get_bonferronis_band(self):
        band = bands(curves(40).assign_coords(ward=("id", np.arange(40) % 2)), cluster="ward")
        np.testing.assert_allclose(band.critical_value, stats.t.isf(0.025 / 5, 1))

    def test_curves_that_cancel_within_clusters_have_no_band(self):
        data = curves(40).assign_coords(ward=("id", np.arange(40) // 2))
        data[1::2, 0] = -data[::2, 0].values
        assert bands(data, cluster="ward").status.values.tolist() == [Status.NO_VARIATION, 0, 0, 0, 0]

    @pytest.mark.parametrize("kind", ["auto", "normal", "multinomial"])
    def test_sums_that_are_not_held_give_the_same_band(self, kind, monkeypatch):
        rng = np.random.default_rng(0)
        data = curves(3000).assign_coords(
            id=rng.permutation(3000), ward=("id", rng.integers(1500, size=3000))
        )
        call = {"cluster": "ward", "multipliers": kind, "replicates": 100}
        held = bands(data, **call)
        monkeypatch.setattr(importlib.import_module("xband.api.influence_bands"), "MOST_HELD_SUMS", 100)
        assert_same(bands(data, **call), held, rtol=1e-6)
        assert_same(bands(data.chunk(id=700, estimand=2), **call).compute(), held, rtol=1e-6)

    def test_a_few_large_clusters_leave_few_degrees_of_freedom(self):
        rng, ward = np.random.default_rng(0), np.repeat(np.arange(12), [2] * 9 + [20, 30, 40])
        values = rng.normal(size=(12, 300, 20))[ward] + rng.normal(size=(len(ward), 300, 20))
        data = xr.DataArray(values, {"ward": ("id", ward)}, ("id", "trial", "estimand"))
        band = bands(data, cluster="ward", over="estimand", replicates=300)
        assert_covers((~band.significant.any("estimand")).sum(), 300, 0.95)

    def test_eight_unequal_clusters_cover(self):
        rng, hits = np.random.default_rng(0), 0
        for seed in range(250):
            ward = np.repeat(np.arange(8), rng.integers(5, 51, 8))
            data = 0.7**0.5 * curves(len(ward), 20, seed) + 0.3**0.5 * rng.normal(size=(8, 20))[ward]
            hits += not bands(data.assign_coords(ward=("id", ward)), cluster="ward").significant.any()
        assert_covers(hits, 250, 0.94)


class TestTransforms:
    def test_by_estimand(self):
        data, estimate = curves(k=3), {"e0": 0.3, "e1": 1.5, "e2": 0.9}
        band = bands(data, estimate, transform={"e1": "log", "e2": "logit"}, null={"e2": 0.8})
        plain = bands(data, [0.3, np.log(1.5), special.logit(0.9)], null=[0, 0, special.logit(0.8)])
        for name in LIMITS:
            np.testing.assert_allclose(
                band[name], [plain[name][0], np.exp(plain[name][1]), special.expit(plain[name][2])]
            )
        assert_same(band.p_adjusted, plain.p_adjusted)

    @pytest.mark.parametrize("lazy", [False, True])
    @pytest.mark.parametrize("side", ["two-sided", "lower", "upper"])
    def test_a_decreasing_transform_gives_the_same_band(self, side, lazy):
        data = curves().chunk(estimand=2) if lazy else curves()
        falling = (lambda x: -np.log(x), lambda y: np.exp(-y))
        band = bands(-data, 1.3, transform=falling, side=side)
        assert_same(band.compute(), bands(data, 1.3, transform="log", side=side).compute())

    @pytest.mark.parametrize("dependence", ["independent", "serial"])
    def test_rising_and_falling_transforms_share_a_family(self, dependence):
        data, call = curves(k=2, draw="exponential"), {"side": "lower", "dependence": dependence, "null": 2.0}
        falling = (lambda x: -np.log(x), lambda y: np.exp(-y))
        mixed = bands(data * [1, -1], transform={"e0": "log", "e1": falling}, **call)
        assert_same(mixed, bands(data, transform="log", **call))

    def test_the_units_of_transformed_curves_are_not_those_of_the_band(self):
        data = curves(k=2).assign_attrs(units="log(K)")
        for form in (data, xr.Dataset({"a": data[:, 0].drop_vars("estimand")})):
            band = bands(form, 2.0, transform="log")
            assert not any("units" in names for names in (band.coords, band.estimate.attrs, band.upper.attrs))

    def test_an_inverse_is_not_followed_past_its_turn(self):
        root = bands(curves(), 0.01, side="upper")
        band = bands(curves(), 0.0001, transform=(np.sqrt, np.square), side="upper")
        np.testing.assert_allclose([band.lower, band.upper], [0 * root.upper, root.upper**2], atol=1e-12)

    def test_an_estimate_outside_the_domain_is_set_aside(self):
        band = bands(curves(k=2), [-1.0, 2.0], transform="log")
        assert band.status.values.tolist() == [Status.NOT_ESTIMABLE, Status.OK]


def kaplan_meier(time, died, at=None):
    """The survival curve, and the influence curves of log(-log S), at each death or at given times."""
    deaths = np.unique(time[died])
    at_risk, dies = time[:, None] >= deaths, (time[:, None] == deaths) & died[:, None]
    hazard = dies.sum(axis=0) / at_risk.sum(axis=0)
    survival = np.cumprod(1 - hazard)
    influence = np.cumsum((dies - at_risk * hazard) / (at_risk.mean(axis=0) * (1 - hazard)), axis=1)
    kept = slice(None) if at is None else np.searchsorted(deaths, at, "right") - 1
    return xr.DataArray((-influence / np.log(survival))[:, kept], dims=("id", "t")), survival[kept]


def censored(rng):
    death, loss = rng.exponential(size=228), rng.uniform(0, 3, 228)
    time = np.minimum(death, loss)
    return time, (death < loss) & (time < time.max())


LOG_LOG = (lambda s: np.log(-np.log(s)), lambda x: np.exp(-np.exp(x)))


class TestSparseEstimands:
    @pytest.mark.parametrize("transform", [LOG_LOG, None])
    def test_the_first_deaths_of_a_survival_curve_widen_only_themselves(self, transform):
        influence, survival = kaplan_meier(*censored(np.random.default_rng(0)))
        band, signs = (bands(influence, survival, transform=transform, multipliers=m) for m in KINDS[:2])
        assert band.critical_value.min() < 1.1 * signs.critical_value.min()
        assert band.critical_value.median() < stats.norm.isf(0.025 / len(survival))
        assert transform is None or band.lower[0] > 0.75

    def test_a_survival_curve_is_covered(self):
        rng, hits, at = np.random.default_rng(0), 0, np.geomspace(0.04, 2, 20)
        for seed in range(300):
            band = bands(
                *kaplan_meier(*censored(rng), at),
                transform=LOG_LOG,
                null=np.exp(-at),
                replicates=500,
                seed=seed,
            )
            hits += not band.significant.any()
        assert_covers(hits, 300, 0.95)

    def test_one_event_has_about_the_exact_poisson_limit(self):
        band = bands(xr.DataArray(np.arange(200) == 7, dims="id"))
        assert 200 * band.upper == pytest.approx(stats.gamma.isf(0.025, 2), rel=0.1)

    @pytest.mark.parametrize("dependence", ["independent", "serial"])
    def test_the_mean_of_rain_covers_and_is_not_negative(self, dependence):
        rng = np.random.default_rng(0)
        rain = xr.DataArray((rng.random((120, 400)) < 0.03) * rng.gamma(0.7, 10, (120, 400)))
        call = {"dim": "dim_0", "dependence": dependence, "over": (), "replicates": 200, "seed": 0}
        own, moved = (
            xb.influence_bands(rain, **call),
            xb.influence_bands(rain, rain.mean("dim_0") + 5, **call),
        )
        assert not (own.lower < 0).any()
        assert_covers((own.upper > 0.21).sum(), (own.status == 0).sum().item(), 0.95)
        np.testing.assert_allclose(moved.upper, own.upper + 5)

    def test_a_majority_of_sparse_cells_leaves_the_others_alone(self):
        data = curves(120, 20)
        data[:, :12] = np.random.default_rng(1).random((120, 12)) < 0.03
        assert bands(data).critical_value[12:].median() < 1.1 * sidak(20, 119)


class TestSerial:
    def data(self):
        return xr.DataArray(ar1((200, 3), 0.6, np.random.default_rng(0)), dims=("time", "site"))

    def test_time_is_serial_by_default(self):
        band = bands(self.data(), dim="time")
        assert_same(band.upper, xb.bands(self.data(), seed=1).upper.drop_vars("estimand"))
        assert (
            band.std_error > 1.5 * bands(self.data(), dim="time", dependence="independent").std_error
        ).all()
        assert_same(bands(self.data().rename(time="id"), dependence="serial"), band)

    def test_given_values_and_a_missing_one(self):
        data = self.data()
        data[5, 0] = np.nan
        band = bands(data, 2.0, dim="time", transform="log")
        assert band.status.values.tolist() == [Status.MISSING_INFLUENCE, 0, 0]
        np.testing.assert_allclose(band.upper[1:], 2 * np.exp(band.critical_value * band.std_error)[1:])


class TestAwkwardInput:
    @pytest.mark.parametrize("n", [50, 600])
    @pytest.mark.parametrize("kind", KINDS)
    def test_unusable_curves_leave_the_others_alone(self, kind, n):
        data = curves(n, 10, draw="exponential")
        data[:, 0], data[:, 2], data[:, 4], data[3, 6], data[0, 8] = np.nan, 0.1, 0, np.nan, np.inf
        band = bands(data, multipliers=kind)
        assert band.status[::2].values.tolist() == [5, 2, 2, 5, 3]
        assert band.lower[::2].isnull().all()
        assert not band.significant[::2].any()
        assert_same(band.isel(estimand=slice(1, None, 2)), bands(data[:, 1::2], multipliers=kind), rtol=1e-6)
        assert bands(data[:, ::2], multipliers=kind).critical_value.isnull().all()

    @pytest.mark.parametrize("kind", ["auto", "multinomial"])
    @pytest.mark.parametrize("k", [2, 20])
    def test_a_cell_with_two_wet_values_barely_widens_the_others(self, k, kind):
        data = curves(50, k + 1)
        data[:, 0] = [3.0, 0.4] + [0] * 48
        ratio = (
            bands(data, multipliers=kind).critical_value / bands(data[:, 1:], multipliers=kind).critical_value
        )
        assert (ratio < 1.25).all()

    @pytest.mark.parametrize("n", [1, 2])
    def test_too_few_rows(self, n):
        assert (bands(curves(n)).status == Status.TOO_FEW_VALUES).all()

    @pytest.mark.parametrize("draw", ["normal", "exponential"])
    def test_scale_shift_and_type(self, draw):
        data = curves(draw=draw)
        band = bands(data)
        np.testing.assert_allclose(bands(data * 1e-12).upper, band.upper * 1e-12, rtol=1e-6)
        np.testing.assert_allclose(bands(data + 1e6).upper - 1e6, band.upper, rtol=1e-6)
        np.testing.assert_allclose(bands(data.astype("f4")).upper, band.upper, rtol=1e-5)
        assert_same(bands(data > 0.5), bands((data > 0.5).astype(float)))

    def test_repeating_every_cell_changes_nothing(self):
        data = curves(k=30).drop_vars("estimand")
        repeated = bands(xr.concat([data] * 4, "copy"))
        np.testing.assert_allclose(repeated.upper[0], bands(data).upper)

    def test_shuffled_rows(self):
        data = curves().assign_coords(id=np.arange(80))
        assert_same(bands(data.isel(id=np.random.default_rng(0).permutation(80))), bands(data))

    @pytest.mark.parametrize(
        ("call", "message"),
        [
            ({"level": 95}, "level=0.95"),
            ({"dim": "row"}, "dim='row'"),
            ({"over": "site"}, "over='site'"),
            ({"multipliers": "signs"}, "multipliers='signs'"),
            ({"replicates": 10}, "at least 19"),
            ({"studentize": "no"}, "studentize must"),
            ({"cluster": xr.DataArray(np.zeros(80), dims="id")}, "one cluster"),
            ({"estimate": {"e0": 1}}, "estimate has no value for"),
            ({"estimate": [1, 2]}, "estimate has the shape"),
            ({"std_error": -1}, "std_error has negative"),
            ({"transform": {"rr": "log"}}, "transform has the keys"),
            ({"transform": np.log}, "pair of functions"),
            ({"transform": (np.log, np.sqrt)}, "does not undo"),
            ({"transform": "sqrt"}, "transform='sqrt'"),
            ({"dependence": "serial", "multipliers": "webb"}, 'dependence="independent"'),
            ({"dependence": "serial", "cluster": xr.DataArray(np.arange(80), dims="id")}, "cluster"),
        ],
    )
    def test_bad_calls_fail_at_once(self, call, message):
        with no_compute(), pytest.raises((ValueError, TypeError), match=message):
            bands(curves().chunk(), **call)


@pytest.mark.parametrize(
    "call",
    [
        {"side": "lower", "transform": (np.negative, np.negative)},
        {"multipliers": "normal", "cluster": xr.DataArray(np.arange(100_000) % 60_000, dims="id")},
    ],
)
def test_the_curves_are_never_copied_whole(call):
    data = curves(100_000, 100)
    bands(data, replicates=20, **call)  # compiling takes memory too
    with xb.set_options(threads=1):
        peak = peak_bytes(lambda: bands(data, replicates=20, **call))
    assert peak < data.nbytes / 3


class TestOneSeedOneAnswer:
    @pytest.mark.parametrize("kind", KINDS)
    def test_threads_that_share_the_rows(self, kind):
        data, call = curves(2500, 20), {"multipliers": kind, "replicates": 1000}
        with xb.set_options(threads=1):
            expected = bands(data, **call)
        with xb.set_options(threads=3):
            assert_same(bands(data, **call), expected, rtol=1e-7)

    @pytest.mark.parametrize("k", [3, 20])
    def test_families_under_normal_multipliers(self, k):
        parts = [curves(600, k, seed) for seed in range(3)]
        parts[1][5, 1] = np.nan
        together = bands(xr.concat(parts, "arm"), over="estimand", multipliers="normal")
        for arm, part in enumerate(parts):
            assert_same(together.isel(arm=arm), bands(part, multipliers="normal"))

    @pytest.mark.parametrize(
        ("kind", "n", "k", "draw"),
        [
            *((kind, 1100, 21, "normal") for kind in KINDS),
            ("auto", 30, 600, "exponential"),
            ("auto", 1100, 300, "normal"),
        ],
    )
    def test_any_split(self, kind, n, k, draw):
        data, call = curves(n, k, draw=draw), {"multipliers": kind, "replicates": 100}
        with xb.set_options(threads=1):
            expected = bands(data, **call)
        with xb.set_options(threads=3, block_bytes=300_000):
            assert_same(bands(data.T.copy(), **call), expected)
        with no_compute():
            lazy = bands(data.chunk(id=n // 3 + 1, estimand=k // 2 - 1), **call)
        assert_same(lazy.compute(), expected)

    def test_lazy_arguments(self):
        data = curves()
        estimate = np.exp(data.mean("id"))
        with no_compute():
            lazy = bands(data.chunk(), estimate.chunk(), transform="log", seed=None)
        assert_same(lazy.compute(), bands(data, estimate, transform="log", seed=lazy.attrs["seed"]))

    @pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf", "zarr"])
    def test_results_survive_a_file(self, engine, tmp_path):
        band = bands(curves().to_dataset("estimand"), 2.0, transform={"e0": "log"}, seed=None)
        band.to_zarr(tmp_path / "b") if engine == "zarr" else band.to_netcdf(tmp_path / "b", engine=engine)
        xr.testing.assert_identical(xr.load_dataset(tmp_path / "b", engine=engine), band)


def test_the_classical_band_is_recorded_and_needs_enough_clusters():
    data = curves(100, 4)
    assert bands(data).attrs["studentize"] == "true"
    assert bands(data, studentize=False).attrs["studentize"] == "false"
    five = xr.DataArray(np.arange(100) % 5, dims="id")
    with pytest.raises(ValueError, match=r"from 5 clusters.*Leave studentize out"):
        bands(data, cluster=five, studentize=False)
    assert (bands(data, cluster=five).critical_value > stats.t.isf(0.025, 4)).all()


@pytest.mark.parametrize("kind", ["rain", "either sign", "among skewed curves"])
def test_curves_of_a_few_events_keep_their_level(kind):
    rng, shape = np.random.default_rng(0), (120, 300, 20)
    values = (rng.random(shape) < 0.03) * rng.gamma(0.7, 1 / 0.7, shape)
    values = values * rng.choice([-1, 1], shape) if kind == "either sign" else values - 0.03
    if kind == "among skewed curves":
        values[..., :10] = rng.exponential(size=(120, 300, 10)) - 1
    curves = xr.DataArray(values, dims=("row", "trial", "curve"))
    band = xb.influence_bands(curves, dim="row", over="curve", replicates=400, seed=0)
    assert_covers((~band.significant.any("curve")).sum(), 300, 0.95)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_curve_of_a_few_events_has_the_far_limit_of_their_mean_whatever_the_chunks(sign):
    rain = xr.DataArray(np.zeros((120, 3)), dims=("row", "curve"))
    rain[:4, :2] = np.random.default_rng(0).exponential(size=(4, 2))
    rain[:, 2] = np.random.default_rng(1).normal(size=120)
    mean = xb.bands(rain, "mean", dim="row", dependence="independent", seed=0)
    curves, estimate = sign * (rain - mean.estimate), sign * mean.estimate
    band = xb.influence_bands(curves, estimate, dim="row", seed=0)
    far = band.pointwise_upper if sign > 0 else -band.pointwise_lower
    np.testing.assert_allclose(far[:2], mean.pointwise_upper[:2], rtol=1e-6)
    lazy = xb.influence_bands(curves.chunk(row=50, curve=1), estimate, dim="row", seed=0)
    xr.testing.assert_allclose(lazy.compute(), band)
