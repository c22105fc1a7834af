"""Runs batches of work on an ordinary thread pool. The kernels release the GIL."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from nearkin.arrays import ceil_div

T = TypeVar("T")

# A block of rows this large stays in the cache between two passes over it. With smaller ones,
# threads spend their time waiting for the GIL.
BLOCK_BYTES = 1024 * 1024


def thread_count(n_jobs: int | None = None) -> int:
    """`n_jobs` as in scikit-learn, except that None means every core that the process may use."""
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)
    # Until joblib is loaded, nobody can have set its limits.
    if joblib := sys.modules.get("joblib.parallel"):
        backend, configured = joblib.get_active_backend()
        if configured is not None:
            return thread_count(configured)
        if backend.nesting_level and threading.current_thread() is not threading.main_thread():
            return 1  # One of joblib's worker threads, which already share the cores.
    # joblib sets this variable in its worker processes.
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(limit), _cores()) if limit.isdecimal() and int(limit) else _cores()


@functools.cache
def _cores() -> int:
    import joblib  # It knows about CPU affinity and a container's quota.

    return int(joblib.cpu_count())


def split(count: int, most: int) -> list[slice]:
    """Covers range(count) with nearly equal slices of at most `most`."""
    parts = ceil_div(count, max(most, 1))
    return [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]


def row_blocks(rows: int, columns: int) -> list[slice]:
    return split(rows, max(64, BLOCK_BYTES // (4 * columns)))


def run_each(work: Callable[[Any], T], tasks: Sequence[Any], threads: int) -> list[T]:
    """`[work(task) for task in tasks]` on up to `threads` threads, the caller's among them."""
    if threads == 1 or len(tasks) < 2:
        return [work(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    waiting = list(range(len(tasks) - 1, -1, -1))

    def drain() -> None:
        try:
            while (position := _pop(waiting)) is not None:
                results[position] = work(tasks[position])
        finally:
            waiting.clear()  # An error or Ctrl-C stops the other threads too.

    helpers = [_pool().submit(drain) for _ in range(min(threads, len(tasks)) - 1)]
    try:
        drain()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    return results


def _pop(waiting: list[int]) -> int | None:
    try:
        return waiting.pop()
    except IndexError:
        return None


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="nearkin")  # Started on demand.


class _BlasLimit:
    """Holds BLAS to one thread while any caller needs that; the setting is process-wide."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.limiter: Any = None
        self.controllers: dict[bool, Any] = {}

    def _controller(self) -> Any:
        # Looking for libraries is slow, and SciPy brings a BLAS of its own when it is loaded.
        has_scipy = "scipy.linalg" in sys.modules
        if has_scipy not in self.controllers:
            self.controllers[has_scipy] = ThreadpoolController().select(user_api="blas")
        return self.controllers[has_scipy]

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self.lock:
            if self.holders == 0:
                self.limiter = self._controller().limit(limits=1)
            self.holders += 1
        try:
            yield
        finally:
            with self.lock:
                self.holders -= 1
                if self.holders == 0:
                    self.limiter.restore_original_limits()


_blas_limit = functools.cache(_BlasLimit)


def serial_blas() -> contextlib.AbstractContextManager[None]:
    """For matrix products inside our threads, which BLAS's own threads would only fight."""
    return _blas_limit().held()


def _forget_threads() -> None:
    _cores.cache_clear()
    _pool.cache_clear()
    _blas_limit.cache_clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_threads)
