"""The one way in which kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def _compile(function: F, **flags: Any) -> F:
    # Serial and free of the GIL: threads come from outside, since numba's own can abort under Dask.
    flags |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(F, numba.njit(cache=True, **flags)(function))
    except RuntimeError:  # a read-only install with no writable cache folder
        return cast(F, numba.njit(**flags)(function))


def kernel(function: F) -> F:
    return _compile(function)


def summing_kernel(function: F) -> F:
    """A kernel whose sums may be reordered, so that they vectorise. NaN and infinity keep their meaning."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz", "arcp"})
