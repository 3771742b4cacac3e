"""A DataTree gives a tree of results."""

import pickle

import pytest
import xarray as xr

import xband as xb
from tests.support import assert_same, field, no_compute

RUN = {"replicates": 200, "seed": 0}
TREE = xr.DataTree.from_dict(
    {
        "/": xr.Dataset({"area": field()[0].drop_vars("time")}),
        "observed": field(40).to_dataset(),
        "models/a": field(60, seed=1, calendar="noleap").to_dataset(),
        "models/b": field(50, seed=2, calendar="360_day").to_dataset(),
    }
)
LEAVES = ["observed", "models/a", "models/b"]


def test_each_node_has_its_own_result(tmp_path):
    tree = TREE.xband.bands("trend", **RUN)
    assert not tree.data_vars
    tree.to_netcdf(tmp_path / "tree.nc")
    with xr.open_datatree(tmp_path / "tree.nc") as reopened:
        for path in LEAVES:
            alone = xb.bands(TREE[path].to_dataset(), "trend", **RUN)
            xr.testing.assert_identical(tree[path].to_dataset(), alone)
            assert_same(reopened[path].upper, alone.upper)


def test_a_tree_of_results_goes_on_to_other_functions():
    with no_compute():
        band = xb.interval(result=xb.bootstrap(TREE.chunk(lat=2), "mean", **RUN))
    assert_same(
        band["observed"].upper, xb.interval(xb.bootstrap(TREE["observed"].dataset, "mean", **RUN)).upper
    )
    assert list(band.xband.table().node.unique()) == LEAVES
    assert TREE.xband.block_length()["models/a"].block_length.shape == (1, 4, 5)
    with pytest.raises(TypeError, match="DataTree"):
        band.xband.plot()


def test_one_seed_is_drawn_for_all_nodes():
    tree = xb.bands(TREE, replicates=200)
    assert len({tree[path].attrs["seed"] for path in LEAVES}) == 1


def test_a_tree_is_compared_with_one_record_or_node_by_node():
    models, observed = TREE["models"], TREE["observed"].to_dataset()
    against = models.xband.compare(observed, **RUN)
    assert_same(against["b"].to_dataset(), xb.compare(models["b"].to_dataset(), observed, **RUN))
    assert float(xb.compare(models + 1, models, **RUN)["a"].estimate.mean()) == pytest.approx(1)
    with pytest.raises(ValueError, match="second has no node 'observed'"):
        xb.compare(TREE, models)


def test_a_parent_whose_variables_differ_from_its_childrens_keeps_its_result():
    tree = xr.DataTree.from_dict({"/": field().to_dataset(name="a"), "child": field().to_dataset(name="b")})
    bands = xb.bands(tree, **RUN)
    assert [bands[path].series.item() for path in ("own", "child")] == ["a", "b"]


def test_errors_name_the_node():
    with pytest.raises(ValueError, match="No node of data has a variable along dim='year'"):
        xb.bands(TREE, dim="year")
    with pytest.raises(ValueError, match="in the node '/observed'"):
        xb.bands(TREE, by="phase")


def test_the_functions_still_pickle():
    assert pickle.loads(pickle.dumps(xb.bands)) is xb.bands
