"""Sums over random subsets of rows, by table lookup instead of a matrix product.

A few rows have few subset sums. Tabulate them once, and each replicate then needs one vector addition for
all those rows: a two-point multiplier stays one bit. numba does not vectorise a lookup, so the
innermost steps are written as LLVM vector code, which any processor can run.
"""

import functools
from collections.abc import Iterable
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from xband.numerics.arrays import Floats, Ints
from xband.numerics.counter_rng import word
from xband.numerics.jit import kernel, llvm_for

# Sums are float32 within a segment of rows and float64 across them. Fixed segments make rounding repeatable.
SEGMENT = 512
# The rows of each table, for the 64 rows of one random word. Wider tables would leave the fastest cache.
_WIDTHS = (6, 6, 6, 6, 6, 6, 6, 6, 6, 5, 5)
_ENTRIES = sum(2**width for width in _WIDTHS)

# An entry for each column that is summed at once. The compiler knows a tuple's length, and so the vectors'.
Lanes = tuple[int, ...]


class _Vectors:
    """Writes code on the contiguous arrays among an intrinsic's arguments, of which the last is the lanes."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.context, self.builder, self.kinds, self.args = context, builder, signature.args, args

    def _pointer(self, array: int, start: Any) -> tuple[Any, Any]:
        """To the entries from a flat index, which by default is the argument after the array."""
        data = self.context.make_array(self.kinds[array])(self.context, self.builder, self.args[array]).data
        vector = ir.VectorType(self.context.get_data_type(self.kinds[array].dtype), len(self.kinds[-1]))
        first = self.builder.gep(data, [start or self.args[array + 1]])
        return self.builder.bitcast(first, vector.as_pointer()), vector

    def load(self, array: int, start: Any = None) -> Any:
        pointer, vector = self._pointer(array, start)
        return self.builder.load(pointer, align=4, typ=vector)

    def store(self, values: Any) -> Any:
        """Into the first array."""
        pointer, vector = self._pointer(0, None)
        self.builder.store(self.builder.fptrunc(values, vector), pointer, align=4)
        return self.context.get_dummy_value()


def _plain_add(out: Floats, at: int, first: Floats, i: int, second: Floats, j: int, lanes: Lanes) -> None:
    out.flat[at : at + len(lanes)] = first.flat[i : i + len(lanes)] + second.flat[j : j + len(lanes)]


@llvm_for(_plain_add)
def _add(typing: Any, out: Any, at: Any, first: Any, i: Any, second: Any, j: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = _Vectors(context, builder, signature, args)
        one = vectors.load(2)
        return vectors.store(builder.fadd(one, builder.fpext(vectors.load(4), one.type)))

    return numba.void(out, numba.int64, first, numba.int64, second, numba.int64, lanes), generate


def _plain_standardise(out: Floats, at: int, values: Floats, i: int, units: Floats, lanes: Lanes) -> None:
    out.flat[at : at + len(lanes)] = (values.flat[i : i + len(lanes)] - units[0]) * units[1]


@llvm_for(_plain_standardise)
def _standardise(typing: Any, out: Any, at: Any, values: Any, i: Any, units: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = _Vectors(context, builder, signature, args)
        centre, scale = (vectors.load(4, ir.IntType(64)(start)) for start in (0, len(lanes)))
        return vectors.store(builder.fmul(builder.fsub(vectors.load(2), centre), scale))

    return numba.void(out, numba.int64, values, numba.int64, units, lanes), generate


def _plain_look_up(sums: Floats, at: int, table: Floats, bits: np.uint64, lanes: Lanes) -> None:
    """Add the entry of each table that its part of ``bits`` selects."""
    terms, rest, first = [], int(bits), 0
    for width in _WIDTHS:
        rest, entry = divmod(rest, 2**width)
        terms.append(table.reshape(-1, len(lanes))[first + entry])
        first += 2**width
    sums[at : at + len(lanes)] += sum(terms[::2]) + sum(terms[1::2])


@llvm_for(_plain_look_up)
def _look_up(typing: Any, sums: Any, at: Any, table: Any, bits: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors, integer = _Vectors(context, builder, signature, args), ir.IntType(64)
        terms, shift, first = [], 0, 0
        for width in _WIDTHS:
            entry = builder.and_(builder.lshr(args[3], integer(shift)), integer(2**width - 1))
            terms.append(
                vectors.load(2, builder.mul(builder.add(entry, integer(first)), integer(len(lanes))))
            )
            shift, first = shift + width, first + 2**width
        chains = [functools.reduce(builder.fadd, terms[start::2]) for start in (0, 1)]
        return vectors.store(builder.fadd(vectors.load(0), builder.fadd(*chains)))

    return numba.void(sums, numba.int64, table, numba.uint64, lanes), generate


@kernel
def fill_bits(keys: Ints, first_word: int, numerator: int, digits: int, bits: Ints) -> None:
    """(words, b) words whose bits are set with probability ``numerator / 2**digits``, for an odd numerator.

    OR with a fair word takes a probability p to (1 + p) / 2, and AND takes it to p / 2.
    """
    for w in range(len(bits)):
        out, counter = bits[w], (first_word + w) * digits
        for b in range(len(keys)):
            out[b] = word(keys[b], counter)
        for digit in range(1, digits):
            if numerator >> digit & 1:
                for b in range(len(keys)):
                    out[b] |= word(keys[b], counter + digit)
            else:
                for b in range(len(keys)):
                    out[b] &= word(keys[b], counter + digit)


@kernel
def replicate_keys(key: np.uint64, first: int, count: int) -> Ints:
    keys = np.empty(count, np.uint64)
    for b in range(count):
        keys[b] = word(key, first + b)
    return keys


@kernel
def _tabulate(rows: Floats, row: int, table: Floats, lanes: Lanes) -> None:
    first, step = 0, len(lanes)
    for width in _WIDTHS:
        for bit in range(width):
            for entry in range(first, first + (1 << bit)):
                _add(table, (entry + (1 << bit)) * step, table, entry * step, rows, row * step, lanes)
            row += 1
        first += 1 << width


@kernel
def _load_rows(values: Floats, left: int, units: Floats, squared: bool, rows: Floats, lanes: Lanes) -> None:
    """The columns of a segment from ``left`` on, less ``units[0]`` and times ``units[1]``; then zeros."""
    (height, k), step = values.shape, len(lanes)
    for i in range(height):
        if i * k + left + step <= height * k:  # spare lanes may read on into the next row
            _standardise(rows, i * step, values, i * k + left, units, lanes)
        else:
            for j in range(k - left):
                rows[i * step + j] = (values[i, left + j] - units[0, j]) * units[1, j]
    for i in range(height * step if squared else 0):
        rows[i] *= rows[i]
    for i in range(height * step, (height + -height % 64) * step):
        rows[i] = 0


@kernel
def _move_sums(sums: Floats, left: int, out: Floats, lanes: Lanes) -> None:
    """Add ``sums`` to the columns of ``out`` from ``left`` on, and clear them."""
    (count, k), step = out.shape, len(lanes)
    for b in range(count):
        if left + step <= k:
            _add(out, b * k + left, out, b * k + left, sums, b * step, lanes)
        else:
            for j in range(k - left):
                out[b, left + j] += sums[b * step + j]
    for i in range(len(sums)):
        sums[i] = 0


@kernel
def _add_subset_sums(
    values: Floats,
    units: Floats,
    keys: Ints,
    first_row: int,
    chance: tuple[int, int],
    parts: int,
    work: tuple[Floats, Floats, Floats],
    out: Floats,
    lanes: Lanes,
) -> None:
    (rows, table, sums), step = work, len(lanes)
    bits = np.full((SEGMENT // 64, len(keys) + 1), np.uint64(2**64 - 1))
    for top in range(0, len(values), SEGMENT):
        segment = values[top : top + SEGMENT]
        words = -(-len(segment) // 64)
        fill_bits(keys, (first_row + top) // 64, chance[0], chance[1], bits[:words])
        for power in range(len(out)):
            for strip in range(units.shape[1]):
                _load_rows(segment, strip * step, units[power, strip], power == 1, rows, lanes)
                for w in range(words):
                    _tabulate(rows, 64 * w, table, lanes)
                    first = w % parts * (len(keys) + 1)
                    for b in range(len(keys) + 1):
                        _look_up(sums, (first + b) * step, table, bits[w, b], lanes)
                _move_sums(sums, strip * step, out[power], lanes)


def _aligned(size: int) -> Floats:
    """Zeros that start on a cache line."""
    buffer = np.zeros(size + 16, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][:size]


def subset_sums(
    slabs: Iterable[tuple[int, Floats]],
    centre: Floats,
    scales: Floats,
    keys: Ints,
    chance: tuple[int, int],
    parts: int = 1,
) -> Floats:
    """(p, parts, b + 1, k) sums of ``((values - centre) * scales[p]) ** (p + 1)``: of each subset, then all.

    Each slab is its first row, a multiple of ``SEGMENT``, and its contiguous values. Replicate b's subset is
    the set bits that ``fill_bits`` makes of its key and ``chance``. Row i has bit i % 64 of word i // 64.
    The words take turns to add to 1, 2, 4 or 8 ``parts``.
    """
    (powers, k), count = scales.shape, parts * (len(keys) + 1)
    step = 8 if k <= 8 else 16
    strips = -(-k // step)
    units = np.zeros((powers, 2, strips * step))
    units[:, 0, :k], units[:, 1, :k] = centre, scales
    units = units.reshape(powers, 2, strips, step).swapaxes(1, 2).copy()
    work = _aligned(SEGMENT * step), _aligned(_ENTRIES * step), _aligned(count * step)
    out = np.zeros((powers, count, max(k, step)))
    for first_row, values in slabs:
        _add_subset_sums(values, units, keys, first_row, chance, parts, work, out, (0,) * step)
    return out[:, :, :k].reshape(powers, parts, -1, k)
