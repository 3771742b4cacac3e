"""Putting dimensions, coordinates and units back on what the engine returns."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xband.labels.matching import matched
from xband.labels.provenance import provenance
from xband.labels.variables import Over, check_dims, check_numbers
from xband.protocols import Array, Estimands


@dataclass(frozen=True, eq=False)
class Layout:
    """The labels of a result."""

    sizes: Mapping[Hashable, int]  # of the cell dimensions, in the order that the user gave them
    cell_dims: tuple[Hashable, ...]  # as the engine holds them: families, then members, each sorted by name
    over: tuple[Hashable, ...]
    estimands: Estimands | None
    coords: xr.Coordinates
    units: str | None  # of the estimates, if all have the same
    long_name: str

    @classmethod
    def of(
        cls,
        sizes: Mapping[Hashable, int],
        coords: xr.Coordinates,
        variables: Mapping[Any, xr.Variable],
        series_dim: str | None,
        estimands: Estimands | None,
        over: Over,
    ) -> "Layout":
        added: dict[Hashable, Any] = {}
        if series_dim:
            added[series_dim] = (series_dim, np.array([str(name) for name in variables], object))
        if estimands is not None:
            if estimands.dim == series_dim:
                raise ValueError(
                    f"The statistic's outputs and the variables would share {series_dim!r}; rename one."
                )
            labels = _storable(np.asarray(estimands.labels))
            added[estimands.dim] = ((), labels.reshape(())) if estimands.scalar else (estimands.dim, labels)
        coords = without_leftovers(coords, added)
        check_free(list(added), sizes, coords)
        if series_dim:
            sizes = {series_dim: len(variables), **sizes}

        own = [estimands.dim] if estimands is not None else []
        joint = [*own, *sizes] if over is ... else check_dims("over", over, [*own, *sizes], "the result")
        shown = [*own, *sizes] if estimands is None or not estimands.scalar else list(sizes)

        units = _units(variables, series_dim, estimands)
        distinct = set(units.values.flat)
        if series_dim or len(distinct) > 1:
            added["units"] = units
        (name, first), *others = variables.items()
        subject = "the data" if others or name is None else name
        subject = (
            subject if others else first.attrs.get("long_name", first.attrs.get("standard_name", subject))
        )
        return cls(
            sizes=sizes,
            cell_dims=tuple(sorted(sizes, key=lambda dim: (dim in joint, str(dim)))),
            over=tuple(dim for dim in shown if dim in joint),
            estimands=estimands,
            coords=_cleaned(coords, added),
            units=distinct.pop() or None if len(distinct) == 1 else None,
            long_name=(estimands.long_name if estimands is not None else "{}").replace("{}", str(subject)),
        )

    @property
    def joint_axes(self) -> int:
        return sum(dim in self.over for dim in self.cell_dims)

    @property
    def joint_estimands(self) -> bool:
        """Whether a cell's estimands are all in one family."""
        return self.estimands is None or len(self.estimands) == 1 or self.estimands.dim in self.over

    @property
    def estimand_dims(self) -> tuple[str, ...]:
        return () if self.estimands is None or self.estimands.scalar else (self.estimands.dim,)

    def variable(
        self, array: Array, lead: Sequence[Hashable] = (), attrs: Mapping[str, Any] | None = None
    ) -> xr.Variable:
        """Label an array of shape ``(*lead, *cells)``. Attributes that are None are left out."""
        kept = {key: value for key, value in (attrs or {}).items() if value is not None}
        return xr.Variable((*lead, *self.cell_dims), array, kept).transpose(*lead, *self.sizes)

    def per_estimand(
        self, array: Array, lead: Sequence[Hashable] = (), attrs: Mapping[str, Any] | None = None
    ) -> xr.Variable:
        """Label an array of shape ``(*lead, estimands, *cells)``."""
        if not self.estimand_dims:
            array = array[(*[slice(None)] * len(lead), 0, ...)]
        return self.variable(array, (*lead, *self.estimand_dims), attrs)

    def constant(self, value: Any, name: str) -> Array:
        """A number or a DataArray, matched by label, as a constant of shape (estimands or 1, *cells)."""
        known = [*self.estimand_dims, *self.sizes]
        if isinstance(value, xr.Dataset) and "series" in self.sizes:
            value = value.to_dataarray("series")
        if isinstance(value, xr.DataArray):
            check_numbers(value, name)
            if others := [dim for dim in value.dims if dim not in known]:
                raise ValueError(f"{name} has the dimensions {others}, but the result has only {known}.")
            sizes: dict[Any, int] = {dim: len(self.coords[dim]) for dim in self.estimand_dims}
            sizes.update(self.sizes)
            frame = xr.DataArray(np.broadcast_to(0, [sizes[dim] for dim in known]), self.coords, known)
            variable = matched(value, frame, name)
        elif isinstance(value, int | float | np.integer | np.floating):
            variable = xr.Variable((), float(value))
        else:
            raise TypeError(
                f"{name} must be a number or a DataArray along {known}, not {type(value).__name__}."
            )
        lead: dict[Any, int] = {dim: variable.sizes.get(dim, 1) for dim in self.estimand_dims or [object()]}
        return variable.set_dims({**lead, **{dim: self.sizes[dim] for dim in self.cell_dims}}).data

    def dataset(
        self, variables: Mapping[str, xr.Variable], coords: Mapping[Any, Any] | None = None, **attrs: Any
    ) -> xr.Dataset:
        """A result. ``coords`` are added to the input's own, and ``attrs`` are its provenance."""
        new_dims = {
            dim
            for v in variables.values()
            for dim in v.dims
            if v.dims.count(dim) > 1 or dim not in self.sizes
        }
        kept = without_leftovers(self.coords, coords or ())
        check_free([*variables, *(coords or {}), *new_dims - set(self.estimand_dims)], self.sizes, kept)
        result = xr.Dataset(variables, kept, provenance(**attrs))
        return result.assign_coords(coords) if coords else result


def without_leftovers(coords: xr.Coordinates, names: Iterable[Hashable]) -> xr.Coordinates:
    """Less those of these names that a selection or a fit left behind, which the result's own replace."""
    left = [
        name
        for name in names
        if name in coords
        and (not coords[name].ndim or str(name).startswith("curve_") or _is_outcome(coords[name]))
    ]
    return coords.to_dataset().drop_vars(left).coords if left else coords


def _is_outcome(coordinate: xr.DataArray) -> bool:
    return coordinate.name == "outcome" and "flag_meanings" in coordinate.attrs


def check_free(names: Sequence[Hashable], sizes: Mapping[Hashable, int], coords: xr.Coordinates) -> None:
    for name in names:
        if name in sizes or name in coords:
            raise ValueError(
                f"The result needs the name {name!r}, which the data already uses. "
                f"Rename it first: data.rename({name}='{name}_')."
            )


def _storable(labels: np.ndarray) -> np.ndarray:
    # Zarr has no stable format for fixed-width text.
    return labels.astype(object) if labels.dtype.kind == "U" else labels


def _cleaned(coords: xr.Coordinates, added: Mapping[Hashable, Any]) -> xr.Coordinates:
    dataset = coords.to_dataset().drop_encoding()
    text = {
        name: (v.dims, v.data.astype(object), v.attrs)
        for name, v in dataset.variables.items()
        if v.dtype.kind == "U" and (name in v.dims or name not in dataset.xindexes)
    }
    return dataset.assign_coords({**text, **added}).coords


def _units(
    variables: Mapping[Any, xr.Variable], series_dim: str | None, estimands: Estimands | None
) -> xr.Variable:
    """The units of each estimand and series; "" where they are unknown."""
    own = [str(variable.attrs.get("units", "")) for variable in variables.values()]
    if not series_dim:
        own = own[:1] if len(set(own)) == 1 else [""]
    templates = "{}" if estimands is None else estimands.units
    shared = templates is None or isinstance(templates, str)
    rows: Sequence[Any] = [templates] if templates is None or isinstance(templates, str) else templates
    table = np.array(
        [[(row or "").replace("{}", unit).removeprefix("1 ").strip() for unit in own] for row in rows], object
    )
    units = xr.Variable((estimands.dim if estimands is not None else "", series_dim or "-"), table)
    by_estimand = not shared and estimands is not None and not estimands.scalar
    return units[slice(None) if by_estimand else 0, slice(None) if series_dim else 0].astype(object)
