"""Calling a user's function on a batch of parameters, without ever misreading what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xband.protocols import Bools, Floats

# A batch and its members, called alone, may differ by this share of the curve's size.
AGREEMENT = 1e-9


@dataclass(frozen=True, eq=False)
class Curve:
    """A model's function at fixed times. Parameters are the columns of an (m, len(names)) array."""

    func: Callable[..., Any]
    t: Floats
    names: tuple[str, ...]
    series: tuple[str, ...] | None = None  # the keys that are read, if the function returns a mapping
    batched: bool = True
    scalars: bool = True  # whether a call for one fit is given floats, rather than a batch of one

    @property
    def count(self) -> int:
        return len(self.series or [None])

    def __call__(self, parameters: Floats) -> tuple[Floats, Bools]:
        """(m, series x n) values, and the rows at which the function raised, which are NaN."""
        m = len(parameters)
        if self.batched or m == 1:
            try:
                return (self.together if self.batched else self.alone)(parameters), np.zeros(m, bool)
            except MemoryError:
                raise
            except Exception:
                if m == 1:
                    return np.full((1, self.count * len(self.t)), np.nan), np.ones(1, bool)
        # Halving finds the rows at fault, so that they cost the others nothing.
        parts = np.array_split(parameters, 2 if self.batched else m)
        values, raised = zip(*map(self, parts), strict=True)
        return np.concatenate(values), np.concatenate(raised)

    def restricted(self, series: Sequence[str]) -> "Curve":
        return replace(self, series=tuple(series))

    def checked(self, parameters: Floats) -> Floats:
        """The values alone, row by row if the function turns out to mix these rows."""
        return (self if self.holds_for(parameters) else replace(self, batched=False))(parameters)[0]

    def together(self, parameters: Floats) -> Floats:
        return self._read(self._returned(np.array(parameters.T, order="C")[:, :, None]), len(parameters))

    def alone(self, parameters: Floats) -> Floats:
        return (
            self._read(self._returned(parameters[0].tolist()), 1)
            if self.scalars
            else self.together(parameters)
        )

    def _returned(self, columns: Any) -> Any:
        return self.func(self.t.copy(), **dict(zip(self.names, columns, strict=True)))

    def _read(self, returned: Any, m: int) -> Floats:
        parts = [returned] if self.series is None else [returned[name] for name in self.series]
        shape = (m, len(self.t))
        arrays = [np.asarray(part).astype(np.float64, casting="same_kind", copy=False) for part in parts]
        for array in arrays:
            if array.shape not in (shape, (m, 1), shape[1:], ()):
                raise ValueError(f"it returned the shape {array.shape} for {shape[1]} times, not {shape}")
        arrays = [a if a.shape == shape else np.broadcast_to(a, shape) for a in arrays]
        return np.ascontiguousarray(arrays[0]) if len(arrays) == 1 else np.concatenate(arrays, axis=1)

    def agrees(self, parameters: Floats) -> bool:
        """Whether these rows give the same together as alone, as far as they can be called alone."""
        singles, raised = replace(self, batched=False)(parameters)
        if raised.all():
            return True
        singles = singles[~raised]
        try:
            batch = self.together(parameters[~raised])
        except Exception:
            return False
        size = np.abs(np.where(np.isfinite(singles), singles, 0.0)).max(axis=1, keepdims=True)
        same = (np.abs(batch - singles) <= AGREEMENT * size) | (batch == singles)
        return bool((same | (np.isnan(batch) & np.isnan(singles))).all())

    def holds_for(self, parameters: Floats) -> bool:
        """``agrees`` on the most extreme rows, where a branch that the probe missed would show."""
        finite = parameters[np.isfinite(parameters).all(axis=1)]
        if not self.batched or len(finite) < 2:
            return True
        return self.agrees(extremes(finite))


def extremes(rows: Floats) -> Floats:
    """The rows that hold the least or the greatest value of some column."""
    return rows[sorted({*rows.argmin(axis=0).tolist(), *rows.argmax(axis=0).tolist()})]


def probed(func: Callable[..., Any], t: Floats, point: Mapping[str, float], others: Floats) -> Curve:
    """Try the function at one point, and learn from ``others`` near it whether it broadcasts."""
    curve, row = Curve(func, t, tuple(point)), np.array([list(point.values())], np.float64)
    errors = []
    with np.errstate(all="ignore"):
        for scalars in (True, False):
            try:
                returned = curve._returned(row[0].tolist() if scalars else row.T[:, :, None].copy())
                series = tuple(returned) if isinstance(returned, Mapping) else None
                curve = replace(curve, series=series, scalars=scalars)
                curve._read(returned, 1)
                break
            except Exception as error:
                errors.append(error)
        else:
            raise ValueError(
                f"func failed when called as func(t, {_described(point)}): {type(errors[0]).__name__}: "
                f"{errors[0]}. It must take t and the parameters by name, and return one value for each t, "
                "or a mapping from variable names to those."
            ) from errors[0]
        rows = np.concatenate([row, others])
        # A batch as long as t would let a result pass that runs along the wrong axis.
        rows = rows[:-1] if len(rows) == len(t) else rows
        return curve if curve.agrees(rows) else replace(curve, batched=False)


def _described(point: Mapping[str, float]) -> str:
    return ", ".join(f"{name}={value:g}" for name, value in point.items())
