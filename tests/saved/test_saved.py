"""Results that each release saved open and work."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import xband as xb
from tests.saved.write import cases

close = np.testing.assert_allclose
CASES = cases()


@pytest.fixture(params=["format_1", "format_2"])
def folder(request):
    return Path(__file__).with_name(request.param)


@pytest.fixture
def saved(folder):
    return lambda name, group: xr.load_dataset(folder / f"{name}.nc", group=group)


@pytest.mark.parametrize("name", CASES)
def test_saved_draws_predict_what_they_did(name, saved):
    _, statistic, later = CASES[name]
    noise = "observation" if name == "model" else None
    now, then = (
        xb.predict(saved(name, "draws"), statistic, later.time, noise=noise, seed=0),
        saved(name, "prediction"),
    )
    close(now.estimate, then.estimate, rtol=1e-9)
    close(now.draws, then.draws, rtol=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_a_saved_fit_predicts_and_gives_its_residuals(name, saved):
    data, statistic, later = CASES[name]
    fit = saved(name, "fit")
    close(xb.predict(fit, statistic, data.time[5:9]).estimate, fit.fitted[5:9], rtol=1e-7)
    paths = xb.predict(fit.sel(site=2), statistic, later.time, noise=xb.ResidualNoise(fit), seed=0)
    # The model has no seasons, so its residuals hold the whole cycle: judge the offset by their size.
    assert (abs(paths.draws.mean("replicate") - paths.estimate) < paths.draws.std("replicate") / 3).all()


@pytest.mark.parametrize("name", CASES)
def test_a_saved_prediction_has_the_scores_that_it_had(name, saved):
    for score in ["crps"] + ["log_score"] * (name == "model"):
        now = getattr(xb.scores, score)(saved(name, "prediction"), CASES[name][2])
        close(now, saved(name, score)[score])


def test_a_saved_store_is_read_lazily(folder, saved):
    _, statistic, later = CASES["monthly"]
    paths = xb.predict(xr.open_zarr(folder / "monthly.zarr"), statistic, later.time)
    assert paths.draws.chunks
    close(paths.draws, saved("monthly", "prediction").draws, rtol=1e-9)


def test_saved_bands_and_draws_are_summarised(saved):
    band, draws = saved("monthly", "band"), saved("monthly", "draws")
    assert xb.fdr(band).all()
    close(xb.interval(draws, level=0.5, over=()).estimate, band.estimate)


def test_a_later_format_is_refused():
    data, statistic, later = CASES["monthly"]
    with pytest.raises(ValueError, match="Upgrade"):
        xb.predict(xb.fit(data, statistic).assign_attrs(xband_format=3), statistic, later.time)
