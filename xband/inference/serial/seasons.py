"""A seasonal cycle left in the residuals repeats exactly, so it is not noise."""

from dataclasses import replace

import numpy as np

from xband.protocols import Axis, Floats, Ints, Linearization


def parts_of_year(axis: Axis) -> Ints | None:
    """Each row's month, or a part of the year of five days or more. None unless there are several years."""
    calendar, span = axis.calendar, np.ptp(axis.position)
    if calendar is None or span < 1.9:
        return None
    if calendar.month is None:
        per_year = (axis.length - 1) / span
        count = int(calendar.days_per_year // 5) if per_year > 300 else min(26, round(per_year / 2))
        parts = (calendar.phase * count + 1e-6).astype(np.int64) % max(count, 1)
    else:
        parts = calendar.month
    distinct, parts = np.unique(parts, return_inverse=True)
    return parts if len(distinct) > 1 else None


def without_cycle(linear: Linearization, parts: Ints) -> tuple[Linearization, Floats]:
    """Residuals about their seasonal means, and the (e, k) error from sampling the seasons unevenly."""
    from xband.numerics.innovations import part_means

    count = int(parts.max()) + 1
    means, sizes = map(np.array, zip(*(part_means(r, parts, count) for r in linear.residuals), strict=True))
    seen = sizes > 0
    means *= (sizes.sum(axis=1) >= 2 * seen.sum(axis=1))[:, None]  # too short a cell keeps its cycle
    balanced = means - means.sum(axis=1, keepdims=True) / np.maximum(seen.sum(axis=1, keepdims=True), 1)
    weights = np.array([np.multiply(*part_means(w, parts, count)) for w in linear.weights])
    residuals = linear.residuals - means[:, parts]
    return replace(linear, residuals=residuals, terms=count), (weights * balanced).sum(axis=1)
