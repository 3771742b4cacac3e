"""The manual's code, the docstrings' examples and the README's main job all run."""

import doctest
import importlib
import pkgutil
import re

import numpy as np
import pytest
import xarray as xr

import xband as xb
from docs.run_pages import DOCS, pages, run_page
from xband import example


@pytest.mark.parametrize("page", pages(), ids=lambda page: page.stem)
def test_page_runs_and_draws_its_figures(page, tmp_path):
    run_page(page, tmp_path)
    if page.name != "README.md":  # which borrows its pictures
        shown = set(re.findall(r"images/([\w-]+\.png)", page.read_text("utf-8")))
        assert shown == {picture.name for picture in tmp_path.iterdir()}


def test_links_lead_to_files_and_every_picture_is_shown():
    linked = {
        (page.parent / target).resolve()
        for page in [*DOCS.parent.glob("*.md"), *DOCS.glob("*.md"), *DOCS.glob("jobs/*.md")]
        for target in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text("utf-8"))
    }
    assert [path for path in linked if not path.exists()] == []
    assert set((DOCS / "images").resolve().iterdir()) <= linked


def test_docstring_examples():
    modules = [importlib.import_module(m.name) for m in pkgutil.walk_packages(xb.__path__, "xband.")]
    results = [doctest.testmod(module, extraglobs={"np": np, "xr": xr, "xb": xb}) for module in modules]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_the_reference_lists_every_public_name():
    listed = set(re.findall(r":: (?:xband\.)?(\w+)", (DOCS / "api.md").read_text("utf-8")))
    assert set(xb.__all__) <= listed


def test_the_main_job(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    example.main()
    warming = int((xr.load_dataset("trend.nc").lower > 0).sum())
    assert warming > 0
    printed, vouched = capsys.readouterr().out, xb.discoveries(xr.load_dataset("trend.nc")).at_least.item()
    assert f"warming in {warming} cells" in printed
    assert f"at least {vouched} cells" in printed
    assert (tmp_path / "trend.png").stat().st_size > 10_000
