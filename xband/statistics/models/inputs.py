"""A model's inputs besides the observations: each a number, one value a row, or a channel of the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from xband.protocols import Floats, Source


@dataclass(frozen=True, eq=False)
class Input:
    shared: float | Floats = 1.0
    channel: int | None = None  # counted from the first one after the observations

    @classmethod
    def of(cls, source: Source, value: Any, name: str) -> "Input":
        if isinstance(value, Real):
            return cls(float(value))
        if source.varies_by_cell(value, name) or getattr(value, "ndim", 1) == 0:
            return cls(channel=source.channel(value, name))
        values = source.column(value, name).values
        if values.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold numbers, not {values.dtype}.")
        return cls(values.astype(np.float64))

    def rows(self, extra: Floats) -> Floats:
        """(k, n), from the (channels, n, k) values that follow the observations."""
        return (
            np.broadcast_to(self.shared, extra.shape[:0:-1])
            if self.channel is None
            else extra[self.channel].T
        )


def end_to_end(inputs: Sequence[Input], extra: Floats) -> Floats:
    """(k, series x n)."""
    return np.concatenate([each.rows(extra) for each in inputs], axis=1)


def per_cell(inputs: Sequence[Input], extra: Floats) -> Floats:
    """(k, len(inputs)), for inputs that do not change from row to row."""
    return np.array([each.rows(extra)[:, 0] for each in inputs]).reshape(len(inputs), extra.shape[2]).T.copy()
