"""From arguments to the numeric columns of a design."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xband.protocols import Axis, Column, Floats, Source
from xband.statistics.season import harmonics

# Dates count from a fixed year, so that a fit and a prediction agree without remembering an origin.
EPOCH = 2000
MOST_CATEGORIES = 200


def years_since_epoch(axis: Axis) -> Floats:
    """For an axis of dates."""
    assert axis.calendar is not None
    first = axis.labels[0]
    year = first.year if hasattr(first, "year") else 1970 + int(first.astype("datetime64[Y]").astype(int))
    return year - EPOCH + axis.calendar.phase[0] + axis.position - axis.position[0]


def is_sample_dates(source: Source, column: Column) -> bool:
    labels = source.axis.labels
    return (
        source.axis.calendar is not None
        and column.values.dtype.kind == labels.dtype.kind
        and bool((column.values == labels).all())
    )


def numeric_column(source: Source, column: Column, name: str, *, must_vary: bool = True) -> Column:
    """Float values, with the dates of the rows as years since ``EPOCH``."""
    if is_sample_dates(source, column):
        return Column(column.name, years_since_epoch(source.axis), "year")
    if column.values.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} must hold numbers, but {column.name!r} holds {column.values.dtype}. Convert it."
        )
    values = column.values.astype(np.float64)
    if np.isinf(values).any():
        raise ValueError(f"{name} has infinite values in {column.name!r}. Set them to NaN to leave them out.")
    if must_vary and len(np.unique(values[~np.isnan(values)])) < 2:
        raise ValueError(
            f"{name} does not vary: {column.name!r} is constant or missing. Check its selection."
        )
    return column._replace(values=values)


def split_predictors(source: Source, predictors: Any) -> tuple[list[Column], dict[str, Any]]:
    """The predictors that all cells share, and by name those that are fields."""
    if isinstance(predictors, Mapping):
        named = [(str(key), argument) for key, argument in predictors.items()]
    else:
        listed = predictors if isinstance(predictors, list | tuple) else [predictors]
        named = [(_name_of(argument, i, len(listed)), argument) for i, argument in enumerate(listed)]
    shared, fields = [], {}
    for name, argument in named:
        if not source.varies_by_cell(argument, "predictors"):
            shared.append(source.column(argument, "predictors")._replace(name=name))
            continue
        try:
            shared += source.columns(argument, "predictors")
        except ValueError:  # its other dimensions are those of the cells, not a list of predictors
            fields[name] = argument
    return shared, fields


def _name_of(argument: Any, position: int, count: int) -> str:
    name = argument if isinstance(argument, str) else getattr(argument, "name", None)
    return str(name) if name is not None else "x" if count == 1 else f"x{position + 1}"


def expanded(source: Source, column: Column, labels: Sequence[str] | None = None) -> list[Column]:
    """A numeric predictor, or a 0/1 column ``name[category]`` for each category of text but the first.

    ``labels`` are the terms of an earlier fit, which then decide the categories.
    """
    if column.values.dtype.kind not in "OUT" or is_sample_dates(source, column):
        return [numeric_column(source, column, "predictors", must_vary=labels is None)]
    known = np.array([value is not None and value == value for value in column.values], bool)
    terms = np.array([f"{column.name}[{value}]" for value in column.values])
    present = np.unique(terms[known]).tolist()
    if labels is None and not 2 <= len(present) <= MOST_CATEGORIES:
        raise ValueError(
            f"predictors needs 2 to {MOST_CATEGORIES} categories in {column.name!r}, which has "
            f"{len(present)}. If it holds numbers, convert it."
        )
    wanted = present[1:] if labels is None else [t for t in labels if t.startswith(f"{column.name}[")]
    others = sorted(set(present) - set(wanted))
    if len(others) > 1 or (others and wanted and others[0] > min(wanted)):
        raise ValueError(f"predictors has categories that the fit did not see, among {others}. Drop them.")
    return [Column(term, np.where(known, terms == term, np.nan), "1") for term in wanted]


def annual_waves(axis: Axis, count: int) -> list[Column]:
    if not count:
        return []
    if axis.calendar is None:
        raise ValueError(f"harmonics needs dates, and {axis.name!r} has none. Give it a date coordinate.")
    waves = harmonics(axis.calendar, count).T.reshape(2, count, -1)
    # A wave that the stamps do not resolve must come out constant, not as rounding noise.
    waves = waves.round(12)
    return [
        Column(f"{name}{order + 1}", waves[part, order], "1")
        for order in range(count)
        for part, name in enumerate(("cos", "sin"))
    ]
