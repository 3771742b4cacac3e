"""Where a picture goes: on one set of axes, or in a grid of panels with one legend and one colour bar."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from xband.plot.axes import ABOVE, axes_for, height_for
from xband.plot.maps import add_colour_bar, with_colour_scale
from xband.plot.wording import names_estimand, quantity_of, selection_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray.plot import FacetGrid

MOST_PANELS = 100
GRID_OPTIONS = ("col_wrap", "sharex", "sharey", "size", "aspect")


class Picture(NamedTuple):
    """A result that is ready to be drawn, and how each panel of it is."""

    result: xr.Dataset
    form: str
    draw: Callable[..., Any]
    style: dict[str, Any]
    names: int = 0  # that stand one above the other


def on_axes(picture: Picture, ax: "Axes | None", figsize: Any, subplot: dict[str, Any]) -> "Axes":
    """The title names the part of the result that was selected, while the axes show no other."""
    few = picture.form != "estimands" and picture.names < 15
    ax = axes_for(ax, None if few else height_for(picture.names), figsize, **subplot)
    was_empty, selection = not ax.has_data(), selection_of(picture.result)
    if (before := ax.get_title()) and before == ax.title.get_gid():
        ax.set_title("")
    picture.draw(picture.result, ax, **picture.style)
    if "projection" in subplot and figsize is None:
        _fit_to_maps(ax, 1, 1, margin=1.7)
    if was_empty and selection and not before:
        title = "\n".join(filter(None, [selection, ax.get_title()]))
        ax.set_title(title, fontsize="medium", loc="center", pad=_height_of_legend(ax)).set_gid(title)
    return ax


def _fit_to_maps(ax: "Axes", rows: int, columns: int, margin: float) -> None:
    """Cut the figure down to the height that wide maps need, plus a ``margin`` in inches."""
    figure: Any = ax.figure
    each = 0.85 * figure.get_figwidth() / columns * ax.get_data_ratio() + 0.3
    figure.set_figheight(min(figure.get_figheight(), rows * each + margin))


def _height_of_legend(ax: "Axes") -> float | None:
    """In points, if it stands above the axes."""
    legend = ax.get_legend()
    if legend is None or legend.get_gid() != ABOVE:
        return None
    return 8 + 72 * legend.get_window_extent().height / ax.figure.dpi


def in_panels(
    picture: Picture, panels: dict[str, Hashable], figsize: Any, subplot: dict[str, Any], **options: Any
) -> "FacetGrid[Any]":
    """``panels`` gives the dimensions of "col" and "row"."""
    from xarray.plot import FacetGrid

    result, form, draw, style, names = picture
    if (count := int(np.prod([result.sizes[dim] for dim in panels.values()]))) > MOST_PANELS:
        raise ValueError(f"{panels} makes {count:,} panels, and the limit is {MOST_PANELS}. Select some.")
    # Estimands and variables may be different quantities, which cannot share a scale.
    units = result.coords.get("units", xr.DataArray(""))
    apart = "estimand" in panels.values() or (
        bool(set(units.dims) & set(panels.values())) and len(set(units.values.flat)) > 1
    )
    values = "y" if form not in ("map", "estimands") else "x"
    defaults: dict[str, Any] = {"size": 2.8, "aspect": 1.35}
    if form != "map":
        defaults[f"share{values}"] = not apart
    if "projection" in subplot or (apart and names == 1):  # shared projections would show the whole globe
        defaults |= {"sharex": False, "sharey": False}
    if names:
        height = height_for(names) if form == "estimands" else max(2.8, height_for(names))
        defaults |= {"size": height, "aspect": (4.2 if "col" in panels else 6.4) / height}
    arguments: dict[str, Any] = panels | defaults | options
    grid = FacetGrid(result["estimate"], figsize=figsize, subplot_kws=subplot, **arguments)
    grid.map(lambda: None)  # finishes the grid, so that a later map() leaves its layout alone
    grid.fig.set_layout_engine("compressed" if subplot else "constrained")

    colour_bar = None
    if form == "map" and not apart:
        style = with_colour_scale(result, style)
        colour_bar = {"extend": style.get("extend")} | style.pop("cbar_kwargs", {})
        colour_bar = colour_bar if style.get("add_colorbar", True) else None
        style["add_colorbar"] = False
    used = {ax: at for ax, at in zip(grid.axs.flat, grid.name_dicts.flat, strict=True) if at is not None}
    for ax, labels in used.items():
        ax.set_title("")
        ax.relim()  # an empty projection that was laid out has taken the globe as its limits
        draw(result.sel(labels), ax, **style)
    first = next(iter(used))
    if "projection" in subplot and figsize is None:
        rows, columns = grid.axs.shape
        _fit_to_maps(first, rows, columns, margin=0.5 + apart * rows)  # each then has its own colour bar
    if colour_bar is not None:
        grid.cbar = add_colour_bar(
            first.collections[0], list(grid.axs.flat), quantity_of(result), **colour_bar
        )
    _say_once(grid, list(used))
    if [*panels.values()] != ["estimand"] or not all(names_estimand(result.sel(at)) for at in used.values()):
        grid.set_titles(maxchar=48, size="medium")
    return grid


def _say_once(grid: "FacetGrid[Any]", used: list["Axes"]) -> None:
    """What the panels have in common: the meaning of dots, the legend, and the titles of axes."""
    if len(notes := {ax.get_title() for ax in used} - {""}):
        grid.fig.suptitle(min(notes, key=len), fontsize="medium")
    entries: dict[str, Any] = {}
    title = None
    for ax in used:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
        if (legend := ax.get_legend()) is not None:
            title = legend.get_title().get_text() or None
            legend.remove()
        ax.set_title("")
    if entries:
        columns = max(1, int(grid.fig.get_figwidth() / (0.6 + 0.06 * max(map(len, entries)))))
        look: dict[str, Any] = {"fontsize": "small", "title_fontsize": "small", "frameon": False}
        grid.figlegend = grid.fig.legend(
            list(entries.values()),
            list(entries),
            loc="outside lower center",
            ncols=columns,
            title=title,
            **look,
        )
    same_x, same_y = (len({getattr(ax, f"get_{name}label")() for ax in used}) == 1 for name in "xy")
    for (row, column), ax in np.ndenumerate(grid.axs):
        if row + 1 == len(grid.axs) or grid.axs[row + 1, column] not in used:
            ax.tick_params(labelbottom=True)
        elif same_x:
            ax.set_xlabel("")
        if column and same_y:
            ax.set_ylabel("")
