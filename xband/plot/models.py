"""Pictures of predictions, fits and jackknives."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from xband.api.interval import interval
from xband.labels.results import is_changed
from xband.plot.axes import set_scales, set_title
from xband.plot.bands import Shading, plot_curves
from xband.plot.observed import Data, selected, title_of_observed
from xband.plot.wording import percent, with_plain_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_NAMED_BLOCKS = 12


def plot_prediction(
    result: xr.Dataset,
    ax: "Axes",
    *,
    level: float,
    simultaneous: bool = False,
    curve: xr.Dataset | None = None,
    hue: Hashable | None = None,
    data: Data | None = None,
    **kwargs: Any,
) -> None:
    """The fitted curve with its band, and the band for new observations."""
    dims = [dim for dim in result["estimate"].dims if dim != hue]
    if others := [dim for dim in dims if len(dims) > 1 and dim != result.attrs.get("dim")]:
        raise ValueError(
            f"The prediction also has {others}. Select one curve: result.isel({others[0]}=0). Or draw them "
            f"all, with hue={others[0]!r} or col={others[0]!r}."
        )
    if not dims or (hue is not None and hue == result.attrs.get("dim")):
        raise ValueError(f"The prediction runs along hue={hue!r}. Name another dimension, or leave hue out.")
    if curve is not None:
        curve = selected(with_plain_labels(curve), result, "curve")
        curve = curve.sel({hue: result[hue].values}) if hue in curve.xindexes else curve
    result = result.compute()
    shadings = [
        Shading(
            interval(paths, level=level, over=dims if simultaneous else ()),
            f"{percent(level)} {'simultaneous band' if simultaneous else 'interval'}, {name}",
            0.35 if name == "curve" else 0.15,
        )
        for name, paths in _paths(result, curve).items()
    ]
    if "fitted_data" in result and data is None:
        data = result["fitted_data"].rename(None)
    own = result[["estimate"]].assign_attrs(kind="prediction")
    plot_curves(own, ax, shadings, hue=hue, data=data, **({} if hue else {"label": "fit"}) | kwargs)
    if data is not None and "series" not in own.dims and (title := title_of_observed(data, own)):
        set_title(ax.yaxis, title)


def _paths(result: xr.Dataset, curve: xr.Dataset | None) -> dict[str, xr.Dataset]:
    """The draws of new observations and of the curve alone, as far as there are any."""
    paths = {"curve": result}
    if result.attrs.get("noise", "none") != "none":
        paths = {"prediction": result}
        if curve is not None:
            paths["curve"] = curve
        elif "expected" in result.coords and not _is_stale(result):
            paths["curve"] = result.assign(draws=result["expected"].variable)
    return {name: own for name, own in paths.items() if "draws" in own}


def _is_stale(result: xr.Dataset) -> bool:
    """Whether arithmetic has left the paths without noise behind."""
    kept = result.coords.get("noise_checksum")
    return kept is not None and bool(is_changed(result["draws"].variable, kept.variable).any())


def as_prediction(fit: xr.Dataset) -> xr.Dataset:
    """The curve of a result of ``fit``, with the data that it was fitted to."""
    data = (fit["fitted"] + fit["residual"]).drop_attrs(deep=False)
    along = [dim for dim in fit["fitted"].dims if dim not in fit["estimate"].dims and dim != "series"]
    attrs = {**fit.attrs, "kind": "prediction", "dim": along[0], "null": None}
    return xr.Dataset({"estimate": fit["fitted"], "fitted_data": data}, attrs=attrs)


def plot_jackknife(
    result: xr.Dataset,
    ax: "Axes",
    *,
    hue: Hashable | None = None,
    xscale: str | None = None,
    yscale: str | None = None,
    **kwargs: Any,
) -> None:
    """How far each estimate moves, in standard errors, when each block is left out."""
    if hue == "block":
        raise ValueError("The bars run along hue='block'. Name another dimension, or leave hue out.")
    set_scales(ax, xscale, yscale)
    influence = result["influence"].squeeze().transpose(..., "block").compute()
    if influence.ndim > 2:
        raise ValueError(
            f"The jackknife has {influence.dims[:-1]} besides the blocks. Select all but one: "
            f"result.isel({influence.dims[-2]}=0)."
        )
    blocks = np.arange(influence.sizes["block"])
    rows = np.atleast_2d(influence.values)
    names = influence[influence.dims[0]].values if influence.ndim == 2 else [None]
    width = 0.8 / len(rows)
    for i, (row, name) in enumerate(zip(rows, names, strict=True)):
        style: dict[str, Any] = {"label": None if name is None else str(name)} | kwargs
        ax.bar(blocks - 0.4 + (i + 0.5) * width, row, width, **style)
    ax.axhline(0, color="0.3", linewidth=0.8)
    _name_blocks(result, ax)
    set_title(ax.yaxis, "change of the estimate [standard errors]")
    if influence.ndim == 2:
        ax.legend(frameon=False)


def _name_blocks(result: xr.Dataset, ax: "Axes") -> None:
    by_cluster = result.attrs.get("scheme") == "clusters"
    labels = result["block" if by_cluster or "block_first" not in result.coords else "block_first"].values
    named = np.arange(0, len(labels), -(-len(labels) // MOST_NAMED_BLOCKS))
    texts = [str(label).removesuffix(" 00:00:00") for label in pd.Index(labels[named])]
    slanted: dict[str, Any] = {"rotation": 40, "ha": "right"} if max(map(len, texts)) > 5 else {}
    ax.set_xticks(named, texts, **slanted)
    ax.set_xlabel("cluster left out" if by_cluster else "start of the block left out")
