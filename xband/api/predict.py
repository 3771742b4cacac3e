"""A fitted curve at new positions, with the uncertainty of its parameters and, if asked, of the noise."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import xarray as xr

from xband import engine
from xband.api.predict_inputs import Recalled, argument, estimand, new_positions, recall_linear, recall_model
from xband.api.residual_noise import ResidualNoise
from xband.inference.band import check_replicates
from xband.labels.layout import Layout
from xband.labels.matching import matched
from xband.labels.source import LabelledSource
from xband.labels.variables import check_numbers
from xband.protocols import Array, Field, Seed
from xband.schemes.streams import resolve_seed
from xband.statistics.models.model import Model, Observation, check_observation, for_each_series
from xband.statistics.models.observation import Binomial, ObservationModel
from xband.statistics.models.paths import ObservationNoise, Prediction, ResidualBlocks
from xband.statistics.named import StatisticLike, as_statistic
from xband.statistics.regression import Regression
from xband.statistics.trend import Trend

Noise = ResidualNoise | Observation | Literal["observation"] | None
_KEPT_COORDS = ("failed", "outcome")


def predict(
    result: xr.Dataset,
    model: StatisticLike,
    at: Any,
    *,
    noise: Noise = None,
    series: str | Sequence[str] | None = None,
    replicates: int = 2000,
    seed: Seed = None,
) -> xr.Dataset:
    """The fitted curve at any positions, with a path for each draw of its parameters.

    Parameters
    ----------
    result
        From ``bootstrap``, also once saved and reopened. The result of ``fit`` gives the curve alone, and
        with ``noise``, paths that ignore the uncertainty of the parameters.
    model
        The ``Model``, trend or ``Regression`` that made it. A seasonal cycle that was fitted is included.
    at
        Numbers or dates along the sample dimension. Or a Dataset along it that also holds the new
        predictors, exposure or trials, under their names.
    noise
        None gives the band of the model, which is not meant to hold new observations. For those, give
        ``ResidualNoise``; "observation", for the model's own observation model; or another one.
    series
        Which outputs of a function that returns a mapping. By default all of them, along ``series``.
    replicates
        The number of paths when ``result`` has no draws.
    seed
        Seeds the noise.

    Returns
    -------
    xarray.Dataset
        ``estimate`` and ``draws``, for ``interval`` and ``scores``; lazy if ``result`` is. A binomial Model
        gives the probability without noise, and counts with it.

    Raises
    ------
    ValueError, TypeError
        If ``result`` was not made by ``model``, ``at`` is not like the fitted positions, or a series has no
        residuals or observation model.

    Examples
    --------
    >>> y = xr.DataArray(2 * np.arange(30.0) + np.random.default_rng(0).normal(size=30), dims="time")
    >>> p = xb.predict(xb.bootstrap(y, "trend", seed=0), "trend", at=[30, 40])
    >>> xb.interval(p).estimate.round().values
    array([60., 80.])
    """
    if not isinstance(result, xr.Dataset) or "estimate" not in result or "lower" in result:
        raise TypeError("result must come from bootstrap(data, model) or fit(data, model).")
    spec, seed, dim = as_statistic(model), resolve_seed(seed), result.attrs.get("dim", "time")
    source = new_positions(at, dim)
    if isinstance(spec, Model):
        curve = recall_model(result, spec, source, [series] if isinstance(series, str) else series)
    elif not isinstance(spec, Trend | Regression):
        raise TypeError(f"model={model!r} has no curve to predict. Use a Model, 'trend' or a Regression.")
    elif series is not None:
        raise ValueError(
            "series chooses among a Model's outputs. Select from the result: result.sel(series=...)."
        )
    else:
        curve = recall_linear(result, spec, source)
    count = len(curve.series or [None])

    families = _families(noise, spec, curve.series)
    noise_parameters = [
        _noise_parameters(result, f, name) for f, name in zip(families, curve.series or [None], strict=False)
    ]
    parameters = curve.parameters + [
        p for own in noise_parameters for p in own.values() if isinstance(p, xr.Dataset)
    ]
    panel, cells = _unpack(result, parameters, source, check_replicates(replicates))
    own = (
        for_each_series(spec.observation, curve.series, "observation")
        if isinstance(spec, Model) and noise is not None
        else []
    )
    scales = _trials(own, source, result) or [1.0 if curve.exposure is None else curve.exposure] * count
    constants = {name: cells.each(values, name) for name, values in curve.constants.items()}
    constants["scale"] = cells.along_rows(scales, "trials" if own else "exposure")

    added: ResidualBlocks | ObservationNoise | None = None
    if isinstance(noise, ResidualNoise):
        constants["residual"] = cells.along(noise.dim, noise.of_series(curve.series), "noise")
        added = ResidualBlocks(
            noise.slots, source.axis.slots, noise.block_length, noise.scale != "additive", seed
        )
    elif families:
        trials = _trials(families, source, result)
        constants["cell"] = np.arange(panel.cells).reshape(1, *panel.shape)
        constants["trials"] = cells.along_rows(trials or [1.0] * count, "trials")
        added = ObservationNoise(families, len(curve.parameters), seed)
        for parameters_of, each in zip(noise_parameters, trials, strict=False):
            if "trials" in parameters_of:
                parameters_of["trials"] = each

    task = Prediction(
        curve.paths, added, count, slice(None) if source.order is None else np.argsort(source.order)
    )
    fields = _run(
        task, panel.with_constants(**constants), source.rows, "draws" in result or noise is not None
    )
    found = _labelled(result, cells, fields, curve, noise, seed)
    return (
        found.assign_coords(_observation_coords(found, families, noise_parameters, dim))
        if families
        else found
    )


@dataclass(frozen=True, eq=False)
class _Cells:
    """Lines up arguments with the cells of the result, as constants of a panel."""

    layout: Layout
    source: LabelledSource  # of the new positions

    def along(self, dim: Hashable, values: Sequence[Any], name: str, size: int | None = None) -> Array:
        """Arrays that may run along ``dim``, end to end, as (len(values) x size, *cells)."""
        layout = self.layout
        frame = xr.DataArray(np.broadcast_to(0, tuple(layout.sizes.values())), dims=tuple(layout.sizes))
        frame = frame.assign_coords(
            {d: layout.coords[d].variable for d in layout.sizes if d in layout.coords}
        )
        parts = []
        for value in values:
            array = value if isinstance(value, xr.DataArray) else xr.DataArray(value)
            check_numbers(array, name)
            # One cell may have been selected from the result, and not from the argument.
            array = array.sel(
                {
                    d: layout.coords[d].values
                    for d in array.indexes
                    if d in layout.coords and d not in layout.sizes
                },
                drop=True,
            )
            if others := [d for d in array.dims if d != dim and d not in layout.sizes]:
                raise ValueError(
                    f"{name} has the dimensions {others}, which result lacks. Select the same cells."
                )
            sizes = {dim: size or array.sizes[dim], **{d: layout.sizes[d] for d in layout.cell_dims}}
            parts.append(matched(array, frame, name).set_dims(sizes).data)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def each(self, values: Sequence[Any], name: str) -> Array:
        return self.along(object(), values, name, 1)

    def along_rows(self, values: Sequence[Any], name: str) -> Array:
        return self.along(
            self.source.axis.name, [self._sorted(v, name) for v in values], name, self.source.rows
        )

    def _sorted(self, value: Any, name: str) -> Any:
        dim, order = self.source.axis.name, self.source.order
        if dim not in getattr(value, "dims", ()):
            return value
        value = at_positions(value, self.source.data, dim, name)
        return value if order is None else value.isel({dim: order})


def at_positions(
    value: xr.DataArray, frame: xr.Dataset | xr.DataArray, dim: Hashable, name: str
) -> xr.DataArray:
    positions = xr.Dataset(coords={dim: frame[dim].variable})
    variable = matched(value, positions, name)
    return xr.DataArray(variable, {d: value[d].variable for d in value.indexes if d != dim})


def _unpack(
    result: xr.Dataset, parameters: Sequence[xr.Dataset], positions: LabelledSource, replicates: int
) -> tuple[engine.Panel, _Cells]:
    """A panel whose rows are the replicates, and whose channels are the parameters."""
    draws = {
        f"parameter {i}": p["draws"] if "draws" in p else p["estimate"].expand_dims(replicate=replicates)
        for i, p in enumerate(parameters)
    }
    kept = {
        name: coordinate.variable
        for name, coordinate in result.coords.items()
        if set(coordinate.dims) <= set(parameters[0]["estimate"].dims)
        and not str(name).startswith("curve_")
        and name not in ("estimand", "units", "outcome", "failed")
    }
    source = LabelledSource(
        xr.Dataset({k: v.variable for k, v in draws.items()}, kept), "replicate", name="result", sort=False
    )
    source.join(list(draws))
    panel, layout = source.unpack()
    cells = _Cells(layout, positions)
    return panel.with_constants(estimate=cells.each([p["estimate"] for p in parameters], "estimate")), cells


def _families(noise: Noise, spec: Any, series: Sequence[str] | None) -> list[ObservationModel]:
    if noise is None or isinstance(noise, ResidualNoise):
        return []
    if isinstance(noise, str):
        if noise != "observation":
            raise ValueError(f"noise={noise!r} is not known; use 'observation', ResidualNoise(fit) or None.")
        if (noise := getattr(spec, "observation", None)) is None:
            raise ValueError(
                "noise='observation' needs a Model with an observation model. Use ResidualNoise(fit(data, "
                "model)), or name one, such as noise=Poisson()."
            )
    check_observation(noise, "noise, unless it is a ResidualNoise,")
    return for_each_series(noise, series, "noise")


def _noise_parameters(result: xr.Dataset, family: ObservationModel, series: str | None) -> dict[str, Any]:
    """Each parameter's given value, or its estimate and draws."""
    labels = np.atleast_1d(result["estimand"].values).tolist()
    found = {}
    for name, value in family.parameters.items():
        label = f"{name}_{series}" if f"{name}_{series}" in labels else name
        if (
            value is None
            and series is not None
            and series not in result.attrs.get("fitted_series", series).split(", ")
        ):
            raise ValueError(
                f"The series {series!r} was not fitted, so its {name} is unknown. Leave it out with series=[...]."
            )
        if value is None and label not in labels:
            raise ValueError(
                f"noise needs {name}, which result does not estimate. Give {type(family).__name__}({name}=...)."
            )
        found[name] = estimand(result, label) if value is None else value
    return found


def _trials(families: Sequence[ObservationModel], source: LabelledSource, result: xr.Dataset) -> list[Any]:
    """For each series, or none if no series is binomial."""
    if not any(isinstance(family, Binomial) for family in families):
        return []
    return [
        argument(f.trials, "trials", source, result) if isinstance(f, Binomial) else 1.0 for f in families
    ]


def _run(task: Prediction, panel: engine.Panel, rows: int, with_draws: bool) -> dict[str, Array]:
    path = Field((task.series, rows))
    path_bytes = 8 * math.prod(path.shape)
    held = 8 * sum(len(constant) for constant in panel.constants.values())
    fields = dict(
        engine.map_cells(task.estimate, panel, {"estimate": path}, cell_bytes=held + 6 * path_bytes)
    )
    if with_draws:
        outputs = {"draws": path, **({"expected": path} if isinstance(task.noise, ObservationNoise) else {})}
        cell_bytes = 6 * held + 16 * panel.rows * len(panel.channels)
        sizes = {"cell_bytes": cell_bytes, "draw_bytes": (16 if "expected" in outputs else 6) * path_bytes}
        fields |= engine.map_replicates(task.draw, panel, outputs, replicates=panel.rows, **sizes)
    return fields


def _labelled(
    result: xr.Dataset, cells: _Cells, fields: Mapping[str, Array], curve: Recalled, noise: Noise, seed: int
) -> xr.Dataset:
    layout, dim, at = cells.layout, cells.source.axis.name, cells.source.data
    named = curve.series is not None and len(curve.series) > 1
    if named and "series" in layout.sizes:
        raise ValueError("The prediction needs the dimension 'series', which result already has. Rename it.")
    # Outputs that were not fitted may have other units.
    same = set(curve.series or ()) <= set(result.attrs.get("fitted_series", "").split(", "))
    units = result.attrs.get("data_units") if same else None

    def variable(name: str, long_name: str) -> xr.Variable:
        lead = () if name == "estimate" else ("replicate",)
        array = fields[name] if named else fields[name][(*[slice(None)] * len(lead), 0)]
        dims = (*lead, *(["series"] if named else []), dim)
        return layout.variable(array, dims, {"long_name": long_name, "units": units})

    coords: dict[Any, Any] = {dim: (dim, at[dim].values, at[dim].attrs)}
    if curve.series is not None and "series" not in layout.coords:
        names = np.array(curve.series, object)
        coords["series"] = ("series", names) if named else ((), names.reshape(()))
    coords |= {
        name: result[name].variable
        for name in (*_KEPT_COORDS, "replicate")
        if name in result.coords and "draws" in result
    }
    if "expected" in fields:
        coords["expected"] = variable("expected", "paths without the noise")
    names_of = {
        "estimate": "fitted curve",
        "draws": "paths of the curve" if noise is None else "prediction paths",
    }
    blocks = noise if isinstance(noise, ResidualNoise) else None
    return layout.dataset(
        {name: variable(name, text) for name, text in names_of.items() if name in fields},
        coords,
        **{
            key: result.attrs[key]
            for key in ("statistic", "scheme", "block_length", "season")
            if key in result.attrs
        },
        kind="prediction",
        dim=dim,
        origin=curve.origin,
        replicates=len(fields["draws"]) if "draws" in fields else None,
        noise="none" if noise is None else f"{blocks.scale} residuals" if blocks else "observation",
        noise_block_length=blocks.block_length if blocks else None,
        seed=seed,
        draws_seed=result.attrs.get("seed"),
    )


def _observation_coords(
    found: xr.Dataset,
    families: Sequence[ObservationModel],
    parameters: Sequence[Mapping[str, Any]],
    dim: Hashable,
) -> dict[str, xr.Variable]:
    """What the log score needs: each series' observation model, and its parameters as "noise_<name>"."""

    def as_array(value: Any) -> xr.DataArray:
        if isinstance(value, xr.Dataset):
            return xr.DataArray(value["draws" if "draws" in value else "estimate"].variable)
        if not isinstance(value, xr.DataArray):
            return xr.DataArray(float(value))
        value = value.sel(
            {d: found[d].values for d in value.indexes if d in found.coords and d not in found.dims},
            drop=True,
        )
        return xr.DataArray(matched(value, found, "trials"))

    arrays = {"observation": [xr.DataArray(np.array(type(family).__name__, object)) for family in families]}
    for name in dict.fromkeys(name for own in parameters for name in own):
        arrays[f"noise_{name}"] = [as_array(own.get(name, np.nan)) for own in parameters]
    joined = {k: v[0] if len(v) == 1 else xr.concat(xr.broadcast(*v), "series") for k, v in arrays.items()}
    return {name: xr.Variable(array.dims, array.data) for name, array in joined.items()}
