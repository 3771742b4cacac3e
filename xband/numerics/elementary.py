"""Logarithms and exponentials that vectorise in a kernel's loop. The library's take one value at a time."""

import math
from typing import TypeVar

import numpy as np

from xband.numerics.jit import summing_kernel

Real = TypeVar("Real", float, np.float32)

_ROOT_HALF = np.float64(math.sqrt(0.5)).view(np.int64)
_ATANH = tuple(2 / (2 * j + 1) for j in reversed(range(10)))
_EXPM1 = tuple(1 / math.factorial(j) for j in reversed(range(1, 13)))
_SINGLE_EXP = tuple(np.float32(term) for term in (*_EXPM1[-7:], 1))
_LN2 = math.log(2)
LARGEST_EXPONENT = 708.0  # of a double whose reciprocal is normal too


@summing_kernel
def polynomial(terms: tuple[Real, ...], x: Real) -> Real:
    """Of an even number of terms, the highest first. Odd and even powers need not wait for each other."""
    odd, even = terms[0], terms[1]
    for j in range(2, len(terms), 2):
        odd, even = odd * (x * x) + terms[j], even * (x * x) + terms[j + 1]
    return odd * x + even


@summing_kernel
def _log(x: float, less_one: float) -> float:
    bits = np.float64(x).view(np.int64)
    exponent = np.int32((bits - _ROOT_HALF) >> 52)
    mantissa = np.int64(bits - (np.int64(exponent) << 52)).view(np.float64)
    z = (less_one if mantissa == x else mantissa - 1) / (mantissa + 1)
    return float(z * polynomial(_ATANH, z * z) + exponent * _LN2)


@summing_kernel
def log(x: float) -> float:
    """Of a positive, normal number."""
    return _log(x, x - 1)


@summing_kernel
def log1p(x: float) -> float:
    """Of a number above -1."""
    found = _log(1 + x, x)
    return found if x < np.inf else x


@summing_kernel
def _exp(x: float, less: float) -> float:
    x = min(max(x, -LARGEST_EXPONENT), LARGEST_EXPONENT)
    exponent = np.floor(x / _LN2 + 0.5)
    rest, scale = x - exponent * _LN2, np.int64((np.int64(np.int32(exponent)) + 1023) << 52).view(np.float64)
    grown = rest * polynomial(_EXPM1, rest)
    return float(grown if scale == less else scale * (1 + grown) - less)


@summing_kernel
def exp(x: float) -> float:
    """It is level beyond LARGEST_EXPONENT on either side."""
    return _exp(x, 0.0)


@summing_kernel
def single_exp(x: np.float32) -> np.float32:
    """In single precision, for x within 87 of zero."""
    exponent = np.floor(x * np.float32(1 / _LN2) + np.float32(0.5))
    scale = np.int32((np.int32(exponent) + 127) << 23).view(np.float32)
    return np.float32(scale * polynomial(_SINGLE_EXP, x - exponent * np.float32(_LN2)))


@summing_kernel
def expm1(x: float) -> float:
    return _exp(x, 1.0)
