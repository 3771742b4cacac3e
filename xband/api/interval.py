"""Limits from stored draws."""

from functools import partial

import numpy as np
import xarray as xr

from xband import engine
from xband.api.binding import null_attr, supt_for, with_null
from xband.core import Field
from xband.inference.resampling.bands import REFINED, StoredDraws, limit_errors
from xband.inference.resampling.percentiles import Percentiles
from xband.inference.resampling.replicates import logger
from xband.inference.supt import check_replicates, fewest_replicates
from xband.labels.layout import check_free
from xband.labels.results import band_dataset, from_outcome, unpack_draws
from xband.labels.variables import Over
from xband.validation import check_choice, check_level


def interval(
    result: xr.Dataset,
    *,
    level: float = 0.95,
    method: str = "percentile",
    over: Over = (),
    side: str = "two-sided",
    null: float | xr.DataArray | None = None,
    units: str | None = None,
) -> xr.Dataset:
    """Pointwise intervals, or a simultaneous band, from draws.

    Parameters
    ----------
    result
        ``estimate``, and ``draws`` along ``replicate``: from :func:`bootstrap` or :func:`predict`, from
        arithmetic on those, or from any other source. Draws that are NaN, or marked by the coordinate
        ``failed``, are left out.
    level
        The probability that the limits hold the truth everywhere in a family.
    method
        "percentile" takes quantiles of the draws, "basic" reflects those about the estimate, and "normal"
        goes by their standard deviation. "studentized" and "bca" need the data: see :func:`bands`.
    over
        The dimensions that hold jointly: ``()`` for none, ``...`` for all.
    side
        "two-sided"; "lower" (or "greater") for a lower limit alone; "upper" (or "less").
    null
        The value that is tested. By default none is, since a derived quantity has no null of its own.
    units
        Of the estimate. They are not taken from ``result``, where arithmetic may have left them stale.

    Returns
    -------
    xarray.Dataset
        The variables of :func:`bands`. A cell in which over half of the draws failed gets NaN limits and a
        ``status``. It is lazy if ``result`` is.

    Raises
    ------
    ValueError, TypeError
        If ``result`` has another form, or too few replicates for ``level``. Draws in memory that reach
        infinity are not refused for being few: both of their percentile limits are left open.

    References
    ----------
    Davison and Hinkley (1997), Bootstrap Methods and their Application, chapters 4 and 5.

    Examples
    --------
    >>> draws = xr.Dataset({"estimate": 50.0, "draws": ("replicate", np.arange(101.0))})
    >>> limits = xb.interval(draws, level=0.9)
    >>> limits.lower.round().item(), limits.upper.round().item()
    (5.0, 95.0)
    """
    if method in REFINED:
        raise ValueError(
            f"method={method!r} needs the data. Use bands(data, ..., scheme=..., method={method!r})."
        )
    check_choice("method", method, ("percentile", "basic", "normal"))
    panel, layout = unpack_draws(result := from_outcome(result), over, units)
    supt = supt_for(layout, level, side)
    fewest = fewest_replicates(supt.level, supt.tails)
    # A limit beyond an infinite draw is infinite, however few the draws are.
    settled = panel.rows < fewest and method == "percentile" and not panel.lazy
    settled = settled and bool(np.isinf(result["draws"]).any())
    if settled:
        logger.warning(
            "Only %d draws: the limits are left open, since a finite one needs %d.", panel.rows, fewest
        )
    else:
        check_replicates(panel.rows, supt.level, supt.tails)
    percentiles = Percentiles(supt, lone=settled or panel.members == 1, beyond_draws=settled)
    summary = StoredDraws(
        supt=supt,
        replicates=panel.rows,
        lone=percentiles.lone,
        percentiles=percentiles,
        method=method,
        masked="failed" in panel.constants,
    )
    band = band_dataset(
        layout,
        engine.map_families(summary, with_null(panel, layout, null, None)),
        method=method,
        level=supt.level,
        side=supt.side,
        null=null_attr(null),
        replicates=panel.rows,
    )
    return band.assign_attrs({**result.attrs, **band.attrs})


def interval_error(result: xr.Dataset, *, level: float = 0.95) -> xr.Dataset:
    """How far each percentile limit could move if there were infinitely many replicates.

    Parameters
    ----------
    result
        As for :func:`interval`.
    level
        Of the two-sided pointwise interval whose limits are judged.

    Returns
    -------
    xarray.Dataset
        ``lower`` and ``upper``, each along ``limit`` = ["low", "high"]: two draws, chosen by exact binomial
        ranks, that hold the limit with at least 95% probability. An end is infinite if the draws are too few.

    Raises
    ------
    ValueError, TypeError
        If ``result`` has another form.

    Examples
    --------
    >>> draws = xr.Dataset({"estimate": 500.0, "draws": ("replicate", np.arange(1.0, 1001))})
    >>> xb.interval_error(draws).lower.values
    array([16., 36.])
    """
    level = check_level(level)
    panel, layout = unpack_draws(result, (), None)
    check_free(["limit"], layout.sizes, layout.coords)
    outputs = {"lower": Field((2,)), "upper": Field((2,))}
    task = partial(limit_errors, level=level, masked="failed" in panel.constants)
    fields = engine.map_cells(task, panel, outputs, cell_bytes=32 * panel.rows)
    errors = layout.dataset(
        {
            name: layout.variable(
                fields[name], ["limit"], {"long_name": f"Monte Carlo range of the {name} limit"}
            )
            for name in outputs
        },
        {"limit": np.array(["low", "high"], object)},
        level=level,
        replicates=panel.rows,
    )
    return errors.assign_attrs({**result.attrs, **errors.attrs})
