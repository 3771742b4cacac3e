import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from xband.core import ROOTS, Profile
from xband.core.profile import BetaPrime, ExactProfile, RankProfile

ONE = np.ones((1, 1))


def column(values):
    return np.asarray(values, float)[:, None, None]


@pytest.mark.parametrize("count", [1, 3, 30])
def test_a_profile_follows_exact_limits_between_its_roots(count):
    def exact(roots):
        return np.log(stats.gamma(count).isf(stats.norm.sf(roots)))

    roots = np.linspace(-4.9, 7, 40)
    profile = Profile.of(ONE, column(exact(ROOTS.clip(-8))))
    np.testing.assert_allclose(profile.root(column(exact(roots))).ravel(), roots, atol=0.03)


@given(st.lists(st.floats(0.01, 100), min_size=len(ROOTS), max_size=len(ROOTS)), st.floats(-300, 300))
def test_roots_and_values_are_inverses(steps, root):
    values = np.cumsum(steps)
    profile = Profile.of(ONE, column(values), bounds=(-50.0, np.inf))
    assert profile.root(profile.at(root * ONE)).item() == pytest.approx(root, rel=1e-6, abs=1e-6)


@given(st.lists(st.floats(-5, 5) | st.sampled_from([np.nan, 0.0]), min_size=len(ROOTS), max_size=len(ROOTS)))
def test_limits_are_nested_and_inside_the_bounds(values):
    values[len(ROOTS) // 2] = 0.0
    limits = Profile.of(ONE, column(values), bounds=(-2.0, 4.0)).at(column(np.linspace(-40, 40, 321))).ravel()
    assert (np.diff(limits) >= 0).all()
    assert -2 <= limits[0] <= limits[-1] <= 4


def test_an_infinite_estimate_has_one_finite_limit():
    profile = Profile.of(ONE, column(np.where(ROOTS > 0, ROOTS, -np.inf)))
    np.testing.assert_allclose(
        profile.at(column([-2.5, 0, 0.5, 2.5, 50])).ravel(), [-np.inf, -np.inf, 1, 2.5, 50]
    )
    np.testing.assert_allclose(profile.root(column([-np.inf, -7, 2.5])).ravel(), [0, 0, 2.5])


def test_a_limit_is_open_beyond_the_last_finite_value():
    profile = Profile.of(ONE, column(np.where(ROOTS > 2, np.inf, ROOTS)))
    assert profile.at(column([2, 2.1])).ravel().tolist() == [2, np.inf]
    assert profile.root(1e9 * ONE).item() == 2


def test_a_profile_through_other_roots_agrees_with_their_curve():
    roots = np.array([-5, -2.5, -1.2, 0, 0.8, 2.2, 4.4])
    profile = Profile.through(ONE, roots, column(np.exp(0.3 * roots)), bounds=(0.0, np.inf))
    np.testing.assert_allclose(profile.at(column([-3.3, 1.96])).ravel(), np.exp([-0.99, 0.588]), rtol=0.01)
    assert profile.root(-ONE).item() == -np.inf


def test_limits_are_open_beyond_an_end_but_draws_only_beyond_a_near_one():
    profile = Profile.of(ONE, column(ROOTS), bounds=(-40.0, np.inf), ends=(-2.2, 4.5))
    roots = column([-2.3, -2.1, 4.4, 4.6])
    np.testing.assert_allclose(profile.at(roots).ravel(), [-40, -2.1, 4.4, np.inf])
    np.testing.assert_allclose(profile.root(column([-50, -9, 4.4, 9])).ravel(), [-np.inf, -2.2, 4.4, 4.5])
    np.testing.assert_allclose(profile.for_draws().at(roots).ravel(), [-40, -2.1, 4.4, 4.6])


def test_each_kind_survives_as_a_field_and_is_not_taken_for_another():
    knots, count = column(np.linspace(-4, 4, 9)), BetaPrime(8 * ONE, np.inf * ONE, ONE)
    for profile in (
        RankProfile.from_knots(knots, knots),
        ExactProfile.between(ONE, 8 * ONE, count, count, False),
    ):
        assert type(Profile.among({profile.key: profile.table})) is type(profile)
        with pytest.raises(ValueError, match="rows"):
            Profile(profile.table)


@pytest.mark.parametrize(("factor", "read_at"), [(1.0, 3.0), (1.5, 4.5), (2.5, 5.5)])
def test_horizontal_scaling_reads_a_steep_profile_near_the_estimate(factor, read_at):
    profile, root = Profile.of(ONE, column(np.expm1(ROOTS / 4))), factor * stats.t.isf(stats.norm.sf(3), 6)
    down, up = profile.scaled_horizontally(factor * ONE, 6 * ONE).at(column([-root, root])).ravel()
    assert up == pytest.approx(np.expm1(read_at / 4) * root / read_at, rel=0.04)
    assert down == pytest.approx(np.expm1(-root / 4), rel=0.01)
