"""From a coordinate to an axis: calendars, gaps and repeated stamps."""

import datetime
import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xband.protocols import Axis, Calendar, Floats, Ints

TIME_NAMES = {"time", "date", "year", "month", "week", "day"}
DAYS_PER_YEAR = {"360_day": 360.0, "noleap": 365.0, "all_leap": 366.0}
MEAN_YEAR = 365.25
# Stamps that fill less than one slot in this many are taken as irregular, and simply numbered.
SPARSEST_GRID = 50
_DATE_TEXT = re.compile(
    r"\d{4}[-/.]W?\d{1,2}|\d{1,2}[-/. ]\w{1,9}[-/. ]\d{2,4}|[A-Za-z]{3,9}[- ]\d{1,2},? \d{4}"
)


def is_dates(index: pd.Index) -> bool:
    return isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | xr.CFTimeIndex)


def is_time_like(data: xr.DataArray | xr.Dataset, dim: Hashable) -> bool:
    if str(dim).lower() in TIME_NAMES:
        return True
    if dim not in data.indexes:
        return False
    attrs = data[dim].attrs
    return is_dates(stamps(data, dim)) or attrs.get("axis") == "T" or attrs.get("standard_name") == "time"


def stamps(data: xr.DataArray | xr.Dataset, dim: Hashable) -> pd.Index:
    """The labels along ``dim``, with every form of date decoded. Without a coordinate, 0 to n - 1."""
    index = data.get_index(dim)
    if dim not in data.indexes:
        return index
    variable = data.coords[dim].variable
    if " since " in str(variable.attrs.get("units")) and variable.dtype.kind in "iuf":
        return xr.decode_cf(xr.Dataset(coords={dim: variable})).get_index(dim)
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if index.dtype == object and len(index) and isinstance(index[0], datetime.date):
        return pd.DatetimeIndex(index)
    return index.infer_objects() if type(index) is pd.Index and index.dtype == object else index


def checked_stamps(data: xr.DataArray | xr.Dataset, dim: Hashable) -> pd.Index:
    index = stamps(data, dim)
    if isinstance(index, pd.MultiIndex):
        if any(map(is_dates, index.levels)) or TIME_NAMES & {str(name).lower() for name in index.names}:
            raise ValueError(
                f"dim={dim!r} is a stack of {index.names}, which hides the order in time. Unstack it, and "
                f"pool the dimensions with dim={tuple(index.names)!r}."
            )
        return pd.RangeIndex(len(index))
    if index.hasnans:
        raise ValueError(
            f"The coordinate {dim!r} has missing labels, so those rows have no place. "
            f"Drop them: data.isel({dim}=data[{dim!r}].notnull())."
        )
    if isinstance(index[0], str) and (str(dim).lower() in TIME_NAMES or _DATE_TEXT.match(index[0])):
        raise TypeError(
            f"The coordinate {dim!r} holds text such as {index[0]!r}, not dates or numbers. Convert it: "
            f"data.assign_coords({dim}=pandas.to_datetime(data[{dim!r}].values))."
        )
    return index


def days_since(index: pd.Index, origin: Any) -> Floats:
    """Days from ``origin``, a date of the same calendar, to each date."""
    if isinstance(index, xr.CFTimeIndex):
        return np.array([(date - origin) / datetime.timedelta(days=1) for date in index.values])
    return np.asarray(
        (index.as_unit("us") - pd.Timestamp(origin).as_unit("us")) / np.timedelta64(1, "D"), np.float64
    )


def sorted_axis(name: str, index: pd.Index, units: str | None) -> Axis:
    """The axis of an index that is in increasing order."""
    labels = np.asarray(index)
    if is_dates(index):
        return _date_axis(name, index)
    if isinstance(index, pd.TimedeltaIndex):
        days = np.asarray(index / pd.Timedelta(days=1))
        return Axis(name, labels, days / MEAN_YEAR, _slots(days), "year")
    if labels.dtype.kind in "iuf":
        position = labels.astype(np.float64)
        slots = np.arange(len(index)) if isinstance(index, pd.RangeIndex) else _slots(position)
        return Axis(name, labels, position, slots, units)
    codes = pd.factorize(index)[0]
    return Axis(name, labels, codes.astype(np.float64), codes, None)


def _date_axis(name: str, index: pd.Index) -> Axis:
    days = days_since(index, index[0])
    labels = np.asarray(index.tz_convert(None) if getattr(index, "tz", None) else index)
    year = DAYS_PER_YEAR.get(getattr(index, "calendar", ""), MEAN_YEAR)
    phase = (index[0].timetuple().tm_yday - 1 + days) / year % 1
    steps = np.diff(days)
    if (steps[steps > 0] >= 27).all():
        month, day = np.asarray(index.month) - 1, np.asarray(index.day)
        months = 12 * np.asarray(index.year, np.int64) + month
        months -= months[0]
        # Months differ in length, so monthly and annual stamps are only regular when counted in months.
        if np.ptp(day) <= 3 and ((np.diff(months) > 0) == (steps > 0)).all():
            calendar = Calendar(days, year, (month + 0.5) / 12, month)
            return Axis(name, labels, months / 12, _slots(months), "year", calendar)
    return Axis(name, labels, days / year, _slots(days), "year", Calendar(days, year, phase, None))


def _slots(position: Floats) -> Ints:
    steps = np.diff(position)
    advance = steps > 0
    if advance.any():
        multiples = steps / steps[advance].min()
        typical = np.median(steps[advance & (multiples < 1.25)])
        whole = np.rint(steps / typical)
        regular = (np.abs(steps / typical - whole) <= 0.15 + 0.02 * whole).all()
        if regular and whole.sum() <= SPARSEST_GRID * advance.sum():
            advance = whole
    return np.concatenate([[0], np.cumsum(advance)]).astype(np.int64)
