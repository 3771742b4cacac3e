"""Blocks of consecutive slots: drawn at random, or laid side by side."""

from typing import Any, Literal, TypeAlias

import numpy as np

from xband.core import Bools, Floats, Ints
from xband.schemes.streams import Stream
from xband.validation import check_choice, check_count

BlockLength: TypeAlias = int | Literal["auto"]
KINDS = ("circular", "moving", "stationary")


def check_kind(kind: str) -> str:
    return check_choice("kind", kind, KINDS)


def check_block_length(block_length: Any, slots: int | None = None) -> None:
    if isinstance(block_length, str):
        check_choice("block_length", block_length, ("auto",))
        return
    if np.asarray(block_length).dtype.kind == "f":
        raise TypeError(
            "block_length must be a whole number. Round a length that was estimated, as in "
            "math.ceil(xband.block_length(data).max()), or use 'auto'."
        )
    check_count("block_length", block_length)
    if slots is not None and block_length >= slots:
        raise ValueError(
            f"block_length={block_length} is not shorter than the series, which has {slots} steps, so "
            f"nothing would vary. Use 'auto', or a length up to {max(1, slots // 3)}."
        )


def _possible_starts(slots: int, block_length: int, kind: str) -> int:
    return max(1, slots - block_length + 1) if kind == "moving" else slots


def block_starts(stream: Stream, replicates: range, slots: int, block_length: int, kind: str) -> Ints:
    """(b, blocks): where ``draw_blocks`` starts its blocks, if they are of fixed length."""
    uniform = stream.uniform(replicates, np.arange(0, 2 * slots, 2 * block_length))
    uniform *= _possible_starts(slots, block_length, kind)
    return uniform.astype(np.int64)


def draw_blocks(
    stream: Stream, replicates: range, slots: int, length: int, block_length: int, kind: str
) -> tuple[Ints, Bools]:
    """The positions of ``block_positions``, and which of them open a block."""
    from xband.numerics.resampling import fill_blocks

    positions = np.empty((len(replicates), length), np.int64)
    opens = np.empty(positions.shape, np.bool_)
    starts = _possible_starts(slots, block_length, kind)
    restart = 1 / block_length if kind == "stationary" and block_length > 1 else 0.0
    fill_blocks(stream.key, replicates.start, slots, starts, int(block_length), restart, positions, opens)
    return positions, opens


def block_positions(
    stream: Stream, replicates: range, slots: int, length: int, block_length: int, kind: str = "circular"
) -> Ints:
    """(b, length) positions in ``range(slots)``, in blocks. A longer ``length`` only adds positions."""
    return draw_blocks(stream, replicates, slots, length, block_length, kind)[0]


def windows(slots: Ints, block_length: int) -> Ints:
    """Each row's window, among near-equal ones of at most ``block_length`` slots that do not overlap."""
    length = int(slots.max()) + 1
    return slots * -(-length // block_length) // length


def nearest_filled(series: Floats) -> Floats:
    """Each NaN replaced by the nearest value along the first axis, the earlier on a tie."""
    gaps = np.isnan(series)
    if not gaps.any():
        return series
    n = len(series)
    at = np.arange(n).reshape(-1, *[1] * (series.ndim - 1))
    before = np.maximum.accumulate(np.where(gaps, -2 * n, at), axis=0)
    after = np.minimum.accumulate(np.where(gaps, 3 * n, at)[::-1], axis=0)[::-1]
    nearest = np.where(at - before <= after - at, before, after)
    return np.take_along_axis(series, nearest.clip(0, n - 1), axis=0)
