"""Pictures of CDF bands, quantile bands and tuning curves."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xband.plot.axes import axes_for, padded_range, title_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_SERIES = 12
_ABSCISSA = {"cdf": "value", "quantile": "quantile", "tuning": "n"}
_TITLES = {"quantile": "probability", "tuning": "number of draws"}


def plot_distribution(result: xr.Dataset, ax: "Axes | None" = None, **kwargs: Any) -> "Axes":
    """Draw a result of `cdf_bands`, `quantile_bands` or `tuning_bands`, with one band for each series.

    Between the points of a CDF or of quantiles, the shading takes the wider of the neighbouring limits, so it
    holds there too. The limits of a tuning curve are joined by lines. An infinite limit runs to the edge.

    Parameters
    ----------
    result
        Up to twelve series.
    ax
        Where to draw. By default, the current axes.
    **kwargs
        Passed to ``Axes.plot`` for the estimates. A band takes the colour of its line.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    ValueError
        If the result has too many series, or is read at a single point.
    """
    kind = result.attrs.get("kind")
    if kind not in _ABSCISSA or _ABSCISSA[kind] not in result.coords:
        raise ValueError("This is not a result of cdf_bands, quantile_bands or tuning_bands, with its attrs.")
    name = _ABSCISSA[kind]
    along, others = _dimensions(result, name)
    curves = result[["estimate", "lower", "upper"]].compute()
    ax = axes_for(ax)
    every_step, stepped = along == "rank", kind != "tuning"

    shaded = []
    for position in np.ndindex(*(curves.sizes[dim] for dim in others)):
        series = curves.isel(dict(zip(others, position, strict=True)))
        order = np.argsort(series[name].values, kind="stable")
        order = order[~np.isnan(series[name].values[order])]
        x, estimate, lower, upper = (
            series[key].values[order] for key in (name, "estimate", "lower", "upper")
        )
        label = ", ".join(_label(curves, dim, i) for dim, i in zip(others, position, strict=True)) or None
        if every_step and len(x):
            x, estimate, lower, upper = (np.append(y, y[-1]) for y in (x, estimate, lower, upper))
            x[-1] = result.attrs.get("support_upper", np.inf)
            x = np.clip(x, *padded_range(curves[name].values))
        style: dict[str, Any] = {
            "label": label,
            "drawstyle": "steps-post" if every_step else "default",
        } | kwargs
        (line,) = ax.plot(x, estimate, **style)
        if stepped and not every_step:
            lower[:-1], upper[:-1] = np.minimum(lower[:-1], lower[1:]), np.maximum(upper[:-1], upper[1:])
        shaded.append((x, lower, upper, line.get_color()))

    view = (-0.02, 1.02) if kind == "cdf" else _view(curves, result.attrs)
    for x, lower, upper, colour in shaded:
        ax.fill_between(
            x,
            lower.clip(*view),
            upper.clip(*view),
            step="post" if stepped else None,
            color=colour,
            alpha=0.25,
            lw=0,
        )
    ax.set(xlabel=_TITLES.get(kind) or title_of(result[name]), ylabel=title_of(result["estimate"]), ylim=view)
    ax.margins(x=0)
    if ax.get_legend_handles_labels()[0]:
        ax.legend()
    return ax


def _dimensions(result: xr.Dataset, name: str) -> tuple[Hashable, list[Hashable]]:
    """The dimension that curves run along, and those that tell series apart."""
    along = [dim for dim in result[name].dims if "status" not in result or dim not in result["status"].dims]
    along = ["rank"] if "rank" in along else along
    if len(along) != 1:
        raise ValueError(
            f"A curve needs {name!r} to run along one dimension of its own; ask for a list of points."
        )
    others = [dim for dim in result["estimate"].dims if dim != along[0]]
    if (count := result["estimate"].size // result.sizes[along[0]]) > MOST_SERIES:
        raise ValueError(
            f"The result has {count} series along {others}; select at most {MOST_SERIES} to draw."
        )
    return along[0], others


def _label(curves: xr.Dataset, dim: Hashable, position: int) -> str:
    label = curves.get_index(dim)[position]
    return label if isinstance(label, str) else f"{dim} = {label}"


def _view(curves: xr.Dataset, attrs: dict[Any, Any]) -> tuple[float, float]:
    """A limit at an end of the support says only that there is none, so it does not stretch the view."""
    limits = np.concatenate([curves["lower"].values.ravel(), curves["upper"].values.ravel()])
    informative = ~np.isin(limits, [attrs.get("support_lower", np.nan), attrs.get("support_upper", np.nan)])
    return padded_range(curves["estimate"].values, limits[informative])
