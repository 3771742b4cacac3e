"""Rates per year, decade or day."""

from xband.protocols import Axis, Calendar, Floats
from xband.validation import check_choice

_YEARS = {"year": 1, "decade": 10, "century": 100}
_DAYS = {"hour": 1 / 24, "day": 1, "week": 7}
PERIODS = (*_DAYS, "month", *_YEARS)


def check_period(per: str) -> str:
    return check_choice("per", per, PERIODS)


def elapsed(axis: Axis, per: str) -> tuple[Floats, str]:
    """Each row's time in units of ``per``, and the unit of a rate, such as "decade-1"."""
    if axis.labels.dtype.kind in "OUT" and axis.calendar is None:
        raise TypeError(
            f"A rate needs dates or numbers along {axis.name!r}, not labels such as {axis.labels[0]!r}."
        )
    if axis.calendar is not None and per in _DAYS:
        return axis.calendar.days / _DAYS[per], f"{per}-1"
    unit = (axis.unit or "").lower().removesuffix("s")
    years = {"month": 1 / 12, **_YEARS, **{name: days / 365.25 for name, days in _DAYS.items()}}
    if unit in years:
        return axis.position * (years[unit] / years[per]), f"{per}-1"
    if per == axis.name.lower():
        return axis.position, f"{per}-1"
    if per not in _YEARS or (per != "year" and axis.name.lower() in years.keys() - {"year"}):
        raise ValueError(
            f"per={per!r} needs dates, but {axis.name!r} holds plain numbers. Leave per out for the rate per "
            f"unit of {axis.name!r}, or say what they are: data[{axis.name!r}].attrs['units'] = 'days'."
        )
    if axis.name.lower() == "year":
        return axis.position / _YEARS[per], f"{per}-1"
    step = axis.unit or f"unit of {axis.name}"
    return axis.position / _YEARS[per], f"per {step}" if per == "year" else f"per {_YEARS[per]} x {step}"


def periods_in_year(calendar: Calendar, per: str) -> float:
    return (
        calendar.days_per_year / _DAYS[per] if per in _DAYS else 12.0 if per == "month" else 1 / _YEARS[per]
    )
