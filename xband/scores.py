"""Scores of a prediction on held-out observations.

Each takes a forecast and the observations. The forecast is the result of ``predict``, or any Dataset with
``draws`` along ``replicate``; an ensemble, along a dimension named like ``member``; or quantiles, along
``quantile`` or in a table as ``hub_table`` gives. The observations are a DataArray, a Dataset whose variables
are the series, or a long table with a column for each dimension. They are matched by label, and scored where
both have one. Scores are per observation, NaN where it is missing, and lazy if an input is. Failed draws are
left out.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xband import engine
from xband.core import Block, Field, Fields, Floats, Seed
from xband.core.units import attrs_of, derived
from xband.inference import scoring
from xband.labels.coordinates import along, grid_mapping_of, joined, only, with_references
from xband.labels.forecasts import check_probabilities, paired_forecast, read_forecast
from xband.labels.layout import provenance
from xband.labels.results import checksum, is_changed
from xband.labels.source import LabelledSource
from xband.labels.tables import Input
from xband.schemes.streams import Stream, resolve_seed
from xband.validation import check_level

__all__ = ["coverage", "crps", "interval_score", "log_score", "pit", "wis"]

HUB_LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)
HUB_QUANTILES = (0.01, 0.025, *(step / 20 for step in range(1, 20)), 0.975, 0.99)


def coverage(prediction: Input, observed: Input, *, level: float = 0.9) -> xr.DataArray:
    """1 where the central interval holds the observation and 0 where not; the mean should be ``level``.

    Examples
    --------
    >>> p = xr.Dataset({"draws": ("replicate", np.arange(101.0))})
    >>> xb.scores.coverage(p, xr.DataArray([3.0, 50.0], dims="case")).values
    array([0., 1.])
    """
    score = partial(scoring.coverage, level=check_level(level))
    return Paired.of(prediction, observed).scored("coverage", score, units="1", level=level)


def interval_score(prediction: Input, observed: Input, *, level: float = 0.9) -> xr.DataArray:
    """The central interval's width, plus ``2 / (1 - level)`` times the distance by which it misses.

    References
    ----------
    Gneiting, T. and Raftery, A. E. (2007). Strictly proper scoring rules, prediction, and estimation. Journal
    of the American Statistical Association 102, 359-378.

    Examples
    --------
    >>> p = xr.Dataset({"draws": ("replicate", np.arange(101.0))})
    >>> xb.scores.interval_score(p, xr.DataArray(80.0), level=0.5).item()
    70.0
    """
    score = partial(scoring.interval_score, level=check_level(level))
    return Paired.of(prediction, observed).scored("interval_score", score, level=level)


def wis(prediction: Input, observed: Input, *, levels: Sequence[float] | None = None) -> xr.DataArray:
    """The weighted interval score, over the median and the central intervals at ``levels``.

    The default levels are the eleven of the influenza and COVID-19 forecast hubs; or, for a forecast of
    quantiles, all that it has.

    References
    ----------
    Bracher, J., Ray, E. L., Gneiting, T. and Reich, N. G. (2021). Evaluating epidemic forecasts in an
    interval format. PLOS Computational Biology 17, e1008618.

    Examples
    --------
    >>> p = xr.Dataset({"draws": ("replicate", np.arange(101.0))})
    >>> round(xb.scores.wis(p, xr.DataArray(80.0), levels=[0.5]).item(), 2)
    21.67
    """
    paired = Paired.of(prediction, observed)
    if levels is None:
        levels = (
            HUB_LEVELS if paired.given is None else [round(1 - 2 * p, 6) for p in paired.given if p < 0.5]
        )
    checked = [check_level(level) for level in np.array(levels, ndmin=1).tolist()]
    return paired.scored("wis", partial(scoring.wis, levels=checked), levels=checked)


def crps(prediction: Input, observed: Input) -> xr.DataArray:
    """The continuous ranked probability score of the draws: ``mean|x - y| - mean|x - x'| / 2``.

    Of quantiles it is twice their mean pinball loss, each weighted by the probabilities nearest to it.

    Examples
    --------
    >>> p = xr.Dataset({"draws": ("replicate", [1.0, 4.0, 2.0, 8.0])})
    >>> xb.scores.crps(p, xr.DataArray(3.0)).item()
    0.8125
    """
    return Paired.of(prediction, observed).scored("crps", scoring.crps)


def pit(prediction: Input, observed: Input, *, seed: Seed = None) -> xr.DataArray:
    """The share of the draws below each observation, which is uniform if the prediction is calibrated.

    Draws equal to the observation count by a random share, seeded by ``seed``, so this holds for counts too.
    Between the quantiles of a forecast, it is drawn evenly.

    Examples
    --------
    >>> p = xr.Dataset({"draws": ("replicate", [1.0, 4.0, 2.0, 8.0])})
    >>> xb.scores.pit(p, xr.DataArray(3.0)).item()
    0.5
    """
    paired, seed = Paired.of(prediction, observed), resolve_seed(seed)
    dims = sorted(paired.sizes, key=str)
    shape = [paired.sizes[dim] for dim in dims]
    uniform = xr.DataArray(Stream(seed, "pit").uniform(range(1), math.prod(shape)).reshape(shape), dims=dims)
    return paired.scored("pit", scoring.pit, per_observation=[uniform], units="1", seed=seed)


def log_score(prediction: Input, observed: Input) -> xr.DataArray:
    """Minus the logarithm of the predictive density, the observation model's averaged over the draws.

    Raises
    ------
    ValueError
        If the prediction was not made with an observation model as its ``noise``, or was changed since.

    Examples
    --------
    >>> flat = xb.Model(lambda t, rate: rate + 0 * t, {"rate": 1}, observation=xb.Poisson())
    >>> f = xb.fit(xr.DataArray([1, 3, 2, 2], dims="time"), flat)
    >>> p = xb.predict(f, flat, at=[4], noise="observation")
    >>> xb.scores.log_score(p, xr.DataArray([0], {"time": [4]})).round(3).values
    array([2.])
    """
    paired = Paired.of(prediction, observed)
    known = paired.draws.coords
    if not {"expected", "noise_model"} <= set(known):
        raise ValueError(
            "The log score needs an observation model. Give the Model one, and pass what predict(..., "
            "noise='observation') returns; or use crps, which needs only draws."
        )

    draws = paired.draws.variable
    kept = known["noise_checksum"].variable if "noise_checksum" in known else checksum(draws)
    stale = xr.DataArray(is_changed(draws, kept).any("replicate"))

    def under(family: str) -> xr.DataArray:
        noise = [known[f"noise_{field.name}"] for field in fields(scoring.FAMILIES[family])]
        score = partial(scoring.log_score, family=family)
        return paired.scored(
            "log_score", score, per_observation=[stale], per_draw=[known["expected"], *noise], units="1"
        )

    families = known["noise_model"].variable.compute()
    first, *others = np.unique(families.values)
    total = under(first)
    for family in others:
        total = total.where(families != family, under(family).variable)
    return total


def hub_table(prediction: Input, quantiles: Sequence[float] | None = None) -> pd.DataFrame:
    """A forecast's quantiles in the long format of the forecast hubs.

    Parameters
    ----------
    prediction
        From ``predict``, or any forecast that the scores take. A lazy one is computed.
    quantiles
        Their probabilities. By default the hubs' 23, from 0.01 to 0.99, or those that the forecast has.

    Returns
    -------
    pandas.DataFrame
        A column for each dimension; ``output_type``, which is "quantile"; ``output_type_id``, the
        probability; and ``value``. Cells without a forecast are left out. Hubs differ in their other columns,
        so rename and assign those with pandas.

    Examples
    --------
    >>> p = xr.DataArray(np.arange(101.0), dims="replicate").expand_dims(location=["US"])
    >>> xb.hub_table(p, quantiles=[0.25, 0.75])
      location output_type  output_type_id  value
    0       US    quantile            0.25   25.0
    1       US    quantile            0.75   75.0
    """
    draws, given = read_forecast(prediction)
    asked = quantiles if quantiles is not None else HUB_QUANTILES if given is None else given
    wanted = check_probabilities(np.sort(np.array(asked, ndmin=1)), "quantiles")
    paired, task = Paired(draws, xr.DataArray(0.0), given), partial(_quantiles, probabilities=wanted)
    found = paired.scored("value", task, along_quantiles=len(wanted)).compute().transpose(..., "quantile")
    labels = [name for name, v in found.coords.items() if name in ("series", "location") and not v.ndim]
    found = found.drop_vars([name for name in found.coords if name not in (*found.xindexes, *labels)])
    table = found.assign_coords(quantile=wanted).to_dataframe().dropna(subset="value").reset_index()
    table = table.assign(output_type="quantile", output_type_id=table["quantile"])
    return table[[*table.columns.drop(["value", "quantile"]), "value"]]


def _quantiles(draws: Floats, _: Floats, *, probabilities: Floats, given: Floats | None = None) -> Floats:
    return scoring.quantiles(draws, probabilities, given)


_DIAGNOSTICS = ("not_converged", "negative_values", "series_block_length")


@dataclass(frozen=True, eq=False)
class Paired:
    """Draws and observations at the labels that they share."""

    draws: xr.DataArray
    observed: xr.DataArray
    given: Floats | None = None  # the probabilities of the draws, if they are quantiles

    @classmethod
    def of(cls, prediction: Input, observed: Input) -> "Paired":
        return cls(*paired_forecast(prediction, observed))

    @property
    def sizes(self) -> dict[Hashable, int]:
        """Of the scores."""
        return {
            dim: n for dim, n in {**self.draws.sizes, **self.observed.sizes}.items() if dim != "replicate"
        }

    def scored(
        self,
        name: str,
        score: Callable[..., Floats],
        *,
        per_observation: Sequence[xr.DataArray] = (),
        per_draw: Sequence[xr.DataArray] = (),
        units: str | None = None,
        along_quantiles: int = 0,
        **facts: Any,
    ) -> xr.DataArray:
        """``score(draws, observed, *per_observation, *per_draw)``, a block of observations at a time."""
        draws = self.draws.variable.set_dims({"replicate": self.draws.sizes["replicate"], **self.sizes})
        source = LabelledSource(xr.DataArray(draws), "replicate", name="prediction", sort=False)
        failed = self.draws.coords.get("failed")
        masks = (
            [failed] if failed is not None and (engine.is_lazy(failed.data) or failed.values.any()) else []
        )
        for array in (*masks, *per_draw):
            source.channel(xr.DataArray(array.variable), str(array.name))
        panel, layout = source.unpack()
        constants = {
            f"given {i}": layout.constant(xr.DataArray(array.variable), "observed")
            for i, array in enumerate((self.observed, *per_observation))
        }
        score = score if self.given is None else partial(score, given=self.given)
        task = partial(_score_block, score=score, constants=tuple(constants), masked=bool(masks))
        cell_bytes = 8 * panel.rows * (4 + 4 * len(panel.channels))
        found = engine.map_cells(
            task,
            panel.with_constants(**constants),
            {"score": Field((along_quantiles,) if along_quantiles else ())},
            cell_bytes=cell_bytes,
        )
        attrs = {
            "long_name": name.replace("_", " "),
            **attrs_of(units or derived(), self.draws.attrs.get("units")),
        }
        variable = layout.variable(
            found["score"], ["quantile"] * bool(along_quantiles), attrs=attrs | provenance(**facts)
        )
        scored = xr.Dataset({name: variable}, self._coords())
        return with_references(scored, grid_mapping_of(self.draws.variable), variable.dims)[name]

    def _coords(self) -> xr.Coordinates:
        names = [
            name
            for name in self.draws.coords
            if not str(name).startswith("noise_") and name not in _DIAGNOSTICS
        ]
        return along(joined(only(self.draws.coords, names), self.observed.coords), self.sizes)


def _score_block(
    block: Block, *, score: Callable[..., Floats], constants: Sequence[str], masked: bool
) -> Fields:
    draws, *per_draw = np.array(block.read().transpose(0, 2, 1), order="C")
    if masked:
        draws[per_draw.pop(0) != 0] = np.nan
    return {
        "score": score(draws, *(block.constant(name)[0].astype(np.float64) for name in constants), *per_draw)
    }
