"""Multipliers, and the kernels that sum under them, against plain matrix products."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats

from xband.inference.multiplier.curves import Curves
from xband.inference.multiplier.draws import Multipliers
from xband.numerics.arrays import read_only
from xband.numerics.draw_summaries import family_maxima
from xband.numerics.subset_sums import fill_bits, replicate_keys, subset_sums
from xband.schemes import streams as drawn
from xband.schemes.streams import Stream

STREAM = Stream(1, "test")


def bits_of(stream, rows, replicates, chance=(1, 1)):
    words = np.empty((-(-rows // 64), replicates), np.uint64)
    fill_bits(replicate_keys(stream.key, 0, replicates), 0, *chance, words)
    return np.unpackbits(words.T.copy().view(np.uint8), axis=1, bitorder="little")[:, :rows]


def errors(sampler, values):
    with np.errstate(all="ignore"):
        curves = Curves.held(values)
        return sampler.to_errors(np.concatenate(list(sampler.batches(curves, 1))), len(values))


@pytest.mark.parametrize(
    ("kind", "third", "fourth"),
    [("rademacher", 0, 1), ("mammen", 1, 2), ("webb", 0, 7 / 6), ("normal", 0, 3)],
)
def test_moments_and_independence_of_the_split(kind, third, fourth):
    values = drawn.multipliers(kind, STREAM, range(500), 1000)
    np.testing.assert_allclose([np.mean(values**p) for p in range(1, 5)], [0, 1, third, fourth], atol=0.04)
    part = drawn.multipliers(kind, STREAM, range(7, 9), np.arange(100, 130))
    np.testing.assert_array_equal(part, values[7:9, 100:130])


def test_counts_are_multinomial_across_runs():
    counts = np.hstack(list(drawn.multinomial_counts(STREAM, range(20_000), 10, 4, range(10))))
    assert (counts.sum(axis=1) == 10).all()
    np.testing.assert_allclose(counts.mean(axis=0), 1, atol=0.03)
    np.testing.assert_allclose(np.cov(counts.T), np.eye(10) - 0.1, atol=0.04)
    fewer = np.hstack(list(drawn.multinomial_counts(STREAM, range(50), 10, 4, range(4, 10))))
    np.testing.assert_array_equal(fewer, counts[:50, 4:])


def test_bits_are_the_streams_signs_or_have_mammens_chance():
    np.testing.assert_array_equal(2.0 * bits_of(STREAM, 200, 9) - 1, STREAM.signs(range(9), 200))
    assert bits_of(STREAM, 6400, 500, (283, 10)).mean() == pytest.approx((5 - 5**0.5) / 10, abs=1e-3)


@given(st.integers(1, 1300), st.integers(1, 40), st.integers(1, 9), st.sampled_from([(1, 1), (283, 10)]))
def test_subset_sums_equal_a_matrix_product(n, k, replicates, chance):
    rng = np.random.default_rng(n)
    values, centre, scales = rng.normal(size=(n, k)), rng.normal(size=k), rng.random((2, k))
    values.flags.writeable = False
    chosen = bits_of(STREAM, 512 + n, replicates, chance)[:, 512:]
    slabs, keys = [(512, values[:1024]), (1536, values[1024:])], replicate_keys(STREAM.key, 0, replicates)
    chosen, out = np.vstack([chosen, np.ones(n)]), subset_sums(slabs, centre, scales, keys, chance)
    # The width of the vectors must not change the rounding.
    alone = [(first, read_only(part[:, :1].copy())) for first, part in slabs]
    np.testing.assert_array_equal(subset_sums(alone, centre[:1], scales[:, :1], keys, chance), out[..., :1])
    for sums, terms in zip(
        out[:, 0], [(values - centre) * scales[0], ((values - centre) * scales[1]) ** 2], strict=True
    ):
        np.testing.assert_allclose(sums, chosen @ terms, atol=1e-6 * np.abs(terms).sum(axis=0).max())


def test_on_many_rows_each_draw_of_signs_serves_four_uncorrelated_replicates():
    values = np.random.default_rng(0).exponential(size=(5000, 9)) * np.linspace(1, 3, 5000)[:, None]
    sampler, centred = Multipliers("rademacher", False, 2402, 1), values - values.mean(axis=0)
    found = errors(sampler, values)
    signs = sampler.stream.signs(range(601), 5000)[:, None] * linalg.hadamard(4)[:, np.arange(5000) // 64 % 4]
    exact = signs.reshape(-1, 5000)[:2402] @ centred / np.linalg.norm(centred, axis=0)
    np.testing.assert_allclose(found, exact * np.sqrt(4999 / 5000), atol=1e-4)
    fours = found[:2400].reshape(600, 4, 9).swapaxes(0, 1).reshape(4, -1)
    np.testing.assert_allclose(np.corrcoef(fours), np.eye(4), atol=0.06)
    np.testing.assert_allclose(np.corrcoef(abs(fours)), np.eye(4), atol=0.06)


@given(st.integers(1, 4), st.integers(1, 150), st.booleans())
def test_family_maxima_pass_over_nan(families, members, absolute):
    rng = np.random.default_rng(members)
    draws, factors = (
        rng.normal(size=(35, families * members)),
        rng.choice([1, -2, np.nan], families * members),
    )
    values = np.abs(draws * factors) if absolute else draws * factors
    expected = np.where(np.isnan(values), -np.inf, values).reshape(35, families, -1).max(axis=-1).T
    np.testing.assert_array_equal(family_maxima(draws, factors, absolute, families), expected)


@pytest.mark.parametrize(("n", "k"), [(5, 3), (3001, 7), (700, 200)])
def test_streamed_moments(n, k):
    values = np.random.default_rng(0).exponential(size=(n, k)) + 1e6
    curves = Curves.held(values)
    np.testing.assert_allclose(curves.mean, values.mean(axis=0), rtol=1e-14)
    np.testing.assert_allclose(curves.length, np.sqrt(n) * values.std(axis=0), rtol=1e-9)
    np.testing.assert_allclose(curves.skewness, stats.skew(values) / np.sqrt(n), rtol=1e-6)


@pytest.mark.parametrize("period", [1, 16])
def test_folding_leaves_independent_curves_as_unrelated_as_it_can(period):
    values = np.zeros((32_000, 100))
    values[::period] = np.random.default_rng(0).normal(size=values[::period].shape)
    folded = Curves.held(values).folded(256, STREAM)
    correlations = np.corrcoef(folded.read(slice(0, 256)).T)[np.triu_indices(100, 1)]
    assert np.mean(correlations**2) < 1.5 / 256


@pytest.mark.parametrize("kind", ["rademacher", "mammen", "webb"])
def test_studentised_replicates_are_t_statistics_of_the_multiplied_curves(kind):
    values = np.random.default_rng(0).exponential(size=(600, 3))
    sampler = Multipliers(kind, True, 20, 1)
    if kind == "mammen":
        high = bits_of(sampler.stream, 600, 20, (283, 10))
        weights = np.where(high, drawn.MAMMEN_HIGH, drawn.MAMMEN_LOW)
    else:
        weights = drawn.multipliers(kind, sampler.stream, range(20), 600)
    expected = stats.ttest_1samp(weights[:, :, None] * (values - values.mean(axis=0)), 0, axis=1).statistic
    np.testing.assert_allclose(errors(sampler, values), expected, atol=1e-5)


def test_studentised_counts_are_the_bootstrap_t():
    values = np.random.default_rng(0).normal(size=(30, 2))
    sampler = Multipliers("multinomial", True, 20, 1)
    (counts,) = drawn.multinomial_counts(sampler.stream, range(20), 30, 30, range(30))
    resamples = np.stack([np.repeat(values, row.astype(int), axis=0) for row in counts])
    expected = stats.ttest_1samp(resamples - values.mean(axis=0), 0, axis=1).statistic
    np.testing.assert_allclose(errors(sampler, values), expected, atol=1e-10)


@pytest.mark.parametrize("closed_form", [False, True])
def test_studentised_normal_replicates_follow_students_t(closed_form):
    values = np.random.default_rng(0).exponential(size=(6, 2))
    draws = errors(Multipliers("normal", True, 20_000, 1, closed_form), values)
    assert stats.kstest(draws[:, 1], stats.t(4).cdf).pvalue > 0.001


@pytest.mark.parametrize("k", [3, 20])
def test_the_closed_form_has_the_curves_singular_covariance(k):
    values = np.random.default_rng(0).normal(size=(900, k))
    values[:, 2] = values[:, 1] - values[:, 0]
    draws = errors(Multipliers("normal", False, 20_000, 1, closed_form=True), values)
    np.testing.assert_allclose(np.cov(draws.T), np.corrcoef(values.T), atol=0.04)
    assert np.linalg.matrix_rank(draws, tol=1e-6) == k - 1
