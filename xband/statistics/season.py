"""The seasonal cycle, as columns that are fitted jointly with a statistic."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from xband.protocols import Axis, Calendar, Floats
from xband.validation import check_choice

SeasonChoice: TypeAlias = Literal["auto", "remove", "keep"] | bool

HARMONICS = 6
# A predictor is itself seasonal if the cycle explains more than this share of its variance.
SEASONAL_SHARE = 0.5


class Season(NamedTuple):
    columns: Floats  # (n, s), centred and orthogonal, with mean square 1
    note: str  # what was done, for the result's ``season`` attribute


def check_season(season: SeasonChoice) -> str:
    if isinstance(season, bool):
        return "remove" if season else "keep"
    return check_choice("season", season, ("auto", "remove", "keep"))


def harmonics(calendar: Calendar, count: int) -> Floats:
    waves = np.empty((len(calendar.phase), 2 * count))
    angles = np.multiply(calendar.phase[:, None], 2 * np.pi * np.arange(1, count + 1), out=waves[:, count:])
    np.cos(angles, out=waves[:, :count])
    np.sin(angles, out=angles)
    return waves


def _orthonormalised(raw: Floats) -> Floats:
    """Centred, uncorrelated columns that span ``raw``. They overwrite it, since records can be long."""
    raw -= raw.mean(axis=0)
    variances, turn = np.linalg.eigh(raw.T @ raw / len(raw))
    real = variances > 1e-11 * variances[-1]
    turn = turn[:, real] / np.sqrt(variances[real])
    for slab in np.array_split(raw, 1 + len(raw) // 2**15):
        slab[:, : turn.shape[1]] = slab @ turn
    return raw[:, : turn.shape[1]]


def seasonal_cycle(axis: Axis, season: SeasonChoice, predictors: Sequence[Floats] = ()) -> Season:
    """A mean for each month on monthly or coarser stamps, and harmonics of the year on finer ones."""
    choice, calendar, nothing = check_season(season), axis.calendar, np.empty((len(axis.slots), 0))
    if calendar is None and choice == "remove":
        raise ValueError(
            f"season='remove' needs dates, and {axis.name!r} has none. Give it a date coordinate."
        )
    if choice == "keep":
        return Season(nothing, "kept: as asked")
    if calendar is None or _is_annual(axis):
        return Season(nothing, "none: the stamps are not sub-annual dates")
    step = np.ptp(axis.position) / max(axis.length - 1, 1)
    if choice == "auto" and np.ptp(axis.position) + step < 2 - 3 / 365:
        return Season(nothing, "kept: the record is under two years")
    raw = harmonics(calendar, HARMONICS) if calendar.month is None else np.eye(12)[calendar.month]
    columns = _orthonormalised(raw)
    if choice == "auto" and any(_seasonal_share(columns, x) > SEASONAL_SHARE for x in predictors):
        return Season(nothing, "kept: the groups or predictors are seasonal")
    return Season(columns, "removed")


def _is_annual(axis: Axis) -> bool:
    steps = np.diff(axis.position)
    return bool((steps[steps > 0] > 0.9).all()) and (
        axis.calendar is None or _spread(axis.calendar.phase) < 0.1
    )


def _spread(phase: Floats) -> float:
    return float(np.ptp((phase - phase[0] + 0.5) % 1))


def _seasonal_share(columns: Floats, predictor: Floats) -> float:
    """R squared, less what that many columns explain by chance."""
    centred = np.nan_to_num(predictor - np.nanmean(predictor))
    n, s = columns.shape
    explained = np.sum((columns.T @ centred) ** 2) / n / (centred @ centred or 1.0)
    return float(1 - (1 - explained) * (n - 1) / max(n - 1 - s, 1))
