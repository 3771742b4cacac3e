"""Holding BLAS to one thread, since its threads would multiply with ours and Dask's."""

import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@functools.cache
def _libraries(with_scipy: bool) -> list[Any]:
    """SciPy brings a BLAS of its own, so the slow search is repeated once that is loaded."""
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


def _set_threads(libraries: list[Any], counts: list[int]) -> None:
    for library, count in zip(libraries, counts, strict=True):
        library.set_num_threads(count)
        # Otherwise threadpoolctl ignores all other threads, and the last user could not restore the count.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


class _Users:
    """Most libraries have one setting for the whole process, which the last user must restore."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock, self.count = threading.Lock(), 0
        self.libraries: list[Any] = []
        self.original: list[int] = []


_users = _Users()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_users.reset)


@contextmanager
def single_threaded() -> Iterator[None]:
    with _users.lock:
        if _users.count == 0:
            _users.libraries = _libraries("scipy.linalg" in sys.modules)
            _users.original = [library.get_num_threads() for library in _users.libraries]
        # Every user sets it, since builds on OpenMP have a setting for each thread.
        _set_threads(_users.libraries, [1] * len(_users.libraries))
        _users.count += 1
    try:
        yield
    finally:
        with _users.lock:
            _users.count = max(_users.count - 1, 0)  # a fork inside the block has reset it
            if _users.count == 0:
                _set_threads(_users.libraries, _users.original)
