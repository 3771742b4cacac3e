"""Running independent pieces of work on threads."""

import functools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from xband import options

T = TypeVar("T")
R = TypeVar("R")

QUIET_SECONDS = 2.0

# One for each pool that this thread works for, set once its caller has stopped waiting.
_abandoned: ContextVar[tuple[threading.Event, ...]] = ContextVar("xband_abandoned", default=())


def spans(total: int, size: int) -> list[range]:
    """``range(total)`` in near-equal pieces of at most ``size``."""
    count = -(-total // max(size, 1))
    return [range(total * i // count, total * (i + 1) // count) for i in range(count)]


def thread_map(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Results in order. A nested call gets the threads that the outer one leaves idle."""
    outer = options.current()
    workers = max(1, min(outer.threads, len(items)))
    inner = replace(
        outer, threads=outer.threads // workers, progress=outer.progress if len(items) == 1 else False
    )

    def run(item: T) -> R:
        if any(event.is_set() for event in _abandoned.get()):
            raise CancelledError
        # Empty and degenerate cells give NaN by design, and are reported by a status.
        with options.local(inner), np.errstate(all="ignore"):
            return function(item)

    with _blas.single_threaded():
        results = map(run, items) if workers == 1 else _pooled(run, items, workers)
        yield from _with_progress(results, len(items), outer.progress)


def thread_each(function: Callable[[T], object], items: Sequence[T]) -> None:
    deque(thread_map(function, items), maxlen=0)


def _pooled(function: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    # A pool for each call survives a fork, and a short queue bounds memory.
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(workers, "xband", _abandoned.set, ((*_abandoned.get(), abandoned),))
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # Ctrl-C returns at once, and the threads stop at their next piece of work.
        abandoned.set()
        pool.shutdown(wait=not isinstance(sys.exception(), KeyboardInterrupt), cancel_futures=True)


def _with_progress(results: Iterator[R], total: int, progress: bool | None) -> Iterator[R]:
    began = time.monotonic()
    for done, result in enumerate(results, 1):
        yield result
        if progress is not False and done < total and time.monotonic() - began > QUIET_SECONDS:
            from tqdm.auto import tqdm

            disable = False if progress else None  # None: only in a terminal or a notebook
            yield from tqdm(results, "xband", total, initial=done, unit="block", leave=False, disable=disable)
            return


@functools.cache
def _blas_controller(with_scipy: bool) -> Any:
    """SciPy brings a BLAS of its own, so the slow search is repeated once that is loaded."""
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


class _BlasThreads:
    """BLAS threads would multiply with ours and Dask's. The setting is process-wide, so count its users."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @contextmanager
    def single_threaded(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._limits = _blas_controller("scipy.linalg" in sys.modules).limit(limits=1)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._limits.restore_original_limits()


_blas = _BlasThreads()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas.reset)
