"""The engine gives brute-force answers, however the work is split."""

from dataclasses import dataclass

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xband as xb
from tests.support import no_compute
from xband import engine
from xband.protocols import Field

VALUES = np.random.default_rng(0).standard_normal((12, 3, 4, 5))
OFFSETS = np.random.default_rng(1).standard_normal((1, 3, 4, 5))
chunkings = st.none() | st.tuples(*(st.integers(2, size) for size in VALUES.shape))
budgets = st.sampled_from([1, 100, 700, 2**20])


def panel_of(chunks, joint_axes=0):
    values = VALUES if chunks is None else da.from_array(VALUES, chunks)
    return engine.Panel((values,), {"offset": OFFSETS}, joint_axes=joint_axes)


@dataclass(frozen=True)
class BelowFamilyPeak:
    """Each cell's sum less its family's largest, over its family's mean square."""

    outputs = {"gap": Field()}  # noqa: RUF012
    cell_bytes, family_bytes, sample_cells, whole_cells = 100, 0, 1000, 0

    def learn(self, sample):
        return (sample.read()[0] ** 2).mean(axis=0).reshape(sample.families, -1).mean(axis=1)

    def measure(self, block, learnt):
        sums = (block.read()[0].sum(axis=0) + block.constant("offset")[0]).reshape(block.families, -1)
        sums = sums / learnt[:, None]
        return {"sums": sums.ravel()}, sums.max(axis=1)

    def merge(self, first, second):
        return np.maximum(first, second)

    def finish(self, measured, summary):
        return {"gap": (measured["sums"].reshape(len(summary), -1) - summary[:, None]).ravel()}


@given(chunkings, budgets, st.integers(0, 3))
def test_families(chunks, block_bytes, joint_axes):
    axes = tuple(range(3 - joint_axes, 3))
    sums = (VALUES.sum(axis=0) + OFFSETS[0]) / (VALUES**2).mean(axis=0).mean(axis=axes, keepdims=True)
    with xb.set_options(block_bytes=block_bytes), no_compute():
        result = engine.map_families(BelowFamilyPeak(), panel_of(chunks, joint_axes))
    np.testing.assert_allclose(result["gap"], sums - sums.max(axis=axes, keepdims=True), atol=1e-12)


def scaled_ends(block, replicates, scale):
    return {"ends": np.array(replicates)[:, None, None] * block.read()[0, [0, -1]] * scale}


def total(sample):
    return sample.read().sum()


@given(chunkings, st.sampled_from([700, 2**20]))
def test_replicates_with_a_shared_value(chunks, block_bytes):
    panel = panel_of(chunks)
    with xb.set_options(block_bytes=block_bytes), no_compute():
        scale = engine.learn(total, panel, 1000)
        outputs = {"ends": Field((2,))}
        result = engine.map_replicates(
            scaled_ends, panel, outputs, scale, replicates=7, cell_bytes=99, draw_bytes=16
        )
    np.testing.assert_allclose(
        result["ends"], np.multiply.outer(np.arange(7), VALUES[[0, -1]]) * VALUES.sum()
    )


@pytest.mark.parametrize("limit", [1, 7, 30])
def test_a_thinned_family_is_bounded(limit):
    assert 1 <= panel_of(None, 3).thinned(limit).members <= limit
