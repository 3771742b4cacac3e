"""One-pass summaries of the columns of an (n, k) array: ranges, power sums and cross-products."""

import numpy as np

from xband.numerics.arrays import Floats, Ints, read_only
from xband.numerics.jit import kernel, summing_kernel


def count_and_range(values: Floats) -> tuple[Ints, Floats, Floats]:
    """The number of values that are not NaN, the least and the greatest."""
    return _count_and_range(read_only(values.view()))


@kernel
def _count_and_range(values: Floats) -> tuple[Ints, Floats, Floats]:
    k = values.shape[1]
    count, least, greatest = np.zeros(k, np.int64), np.full(k, np.inf), np.full(k, -np.inf)
    for t in range(len(values)):
        row = values[t]
        for j in range(k):
            value, low, high = row[j], least[j], greatest[j]
            count[j] += value == value
            least[j], greatest[j] = min(low, value), max(high, value)  # a NaN in second place never wins
    return count, least, greatest


def fingerprints(bits: Ints, first_row: int) -> Ints:
    """A hash of each column of uint64 words. Those of several runs of rows add up to that of the whole."""
    keys = np.arange(first_row + 1, first_row + 1 + len(bits), dtype=np.uint64)
    for odd in 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9:
        keys *= odd
        keys ^= keys >> 31
    # A product loses the high bits, such as the sign, so they are first folded into the low ones.
    return np.einsum("n,nk->k", keys | 1, bits ^ (bits >> 32))


_VECTOR_LENGTH = 128


@kernel
def power_sums(values: Floats, origin: Floats) -> Floats:
    """(3, k) sums of the first three powers of contiguous (n, k) ``values`` less ``origin``."""
    flat, k = values.reshape(-1), len(origin)
    # Short rows would not fill a vector, so several are laid end to end.
    width = k * max(1, _VECTOR_LENGTH // k)
    origins, first, second, third = np.empty(width), np.zeros(width), np.zeros(width), np.zeros(width)
    for j in range(width):
        origins[j] = origin[j % k]
    for start in range(0, len(flat), width):
        run = flat[start : start + width]
        for j in range(len(run)):
            value = run[j] - origins[j]
            first[j] += value
            second[j] += value * value
            third[j] += value * value * value
    sums = np.zeros((3, k))
    for j in range(width):
        sums[0, j % k] += first[j]
        sums[1, j % k] += second[j]
        sums[2, j % k] += third[j]
    return sums


@kernel
def t_values(sums: Floats, squares: Floats, units: Floats, least_variance: float) -> Floats:
    """Turn (b, k) ``sums`` over each column's number of ``units`` into t statistics, in place."""
    share, correction = 1 / units, units / (units - 1)
    for b in range(len(sums)):
        for j in range(len(units)):
            variance = (squares[b, j] - sums[b, j] ** 2 * share[j]) * correction[j]
            sums[b, j] /= np.sqrt(max(variance, least_variance))
    return sums


@kernel
def add_by_group(values: Floats, origin: Floats, factors: Floats, groups: Ints, out: Floats) -> None:
    """Add each row of ``values - origin``, times its factor, to its group's row of ``out``."""
    for i in range(len(values)):
        target, factor = out[groups[i]], factors[i]
        for j in range(len(origin)):
            target[j] += (values[i, j] - origin[j]) * factor


_ROWS = 256


@summing_kernel
def add_narrow_cross_products(values: Floats, centre: Floats, scale: Floats, out: Floats) -> None:
    """Add to (families, m, m) ``out`` those of each m columns of ``(values - centre) * scale``."""
    families, members, _ = out.shape
    columns = np.empty((members, _ROWS))
    for top in range(0, len(values), _ROWS):
        part = values[top : top + _ROWS]
        for family in range(families):
            for a in range(members):
                column = np.uint64(family * members + a)  # unsigned, to spare the check for a negative index
                middle, factor = centre[column], scale[column]
                for i in range(len(part)):
                    columns[a, i] = (part[i, column] - middle) * factor
                for b in range(a + 1):
                    total = 0.0
                    for i in range(len(part)):
                        total += columns[a, i] * columns[b, i]
                    out[family, a, b] += total
                    out[family, b, a] = out[family, a, b]
