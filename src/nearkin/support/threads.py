"""Runs batches of work on an ordinary thread pool. The kernels release the GIL."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import Any, ParamSpec, TypeVar

from nearkin.support.arrays import ceil_div

T = TypeVar("T")
P = ParamSpec("P")

# A block of rows this large stays in the cache between two passes over it. With smaller ones,
# threads spend their time waiting for the GIL.
BLOCK_BYTES = 1024 * 1024
# On Windows, Ctrl-C does not end a wait, so waits time out this often.
WAKE_SECONDS = 0.2
# An `interruptible` function is slow only if it is given an array with at least this many values.
MANY_VALUES = 2**20

_helper = threading.local()

# Held around each call of LAPACK, since OpenBLAS can hang a fork that comes while its threads work.
# No kernel may be called under it: a fork also waits for the compiler, and could hold its lock.
fork_lock = threading.Lock()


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


def growing_parts(count: int, first: int, most: int) -> Iterator[slice]:
    """Covers range(count) with slices of at most `most`, each ending 8 times as far as the last.

    A search's limit comes from the rows seen so far, so it falls fast at first and then settles.
    """
    start = 0
    while start < count:
        stop = min(max(8 * start, first), start + most, count)
        yield slice(start, stop)
        start = stop


def row_blocks(rows: int, columns: int) -> list[slice]:
    """Splits rows into blocks of about BLOCK_BYTES, counted as float32."""
    return split(rows, max(64, BLOCK_BYTES // (4 * columns)))


def raise_if_cancelled() -> None:
    """Stops a helper thread if another thread of its job has failed or was interrupted.

    Long tasks call this between kernels. The main thread notices Ctrl-C there by itself.
    """
    if getattr(_helper, "failures", None):
        raise CancelledError


def steps(count: int, most: int) -> Iterator[slice]:
    """Cuts a long task into parts of at most `most`, between which it can be stopped."""
    for start in range(0, count, most := max(most, 1)):
        raise_if_cancelled()
        yield slice(start, min(start + most, count))


def interruptible(function: Callable[P, T]) -> Callable[P, T]:
    """Lets Ctrl-C end the wait for one long call, such as a sort, that releases the GIL.

    With a large array the function runs on a thread of its own. After Ctrl-C it finishes in the
    background, so it must change nothing that outlives the caller.
    """

    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        if all(getattr(given, "size", 0) < MANY_VALUES for given in arguments):
            return function(*arguments, **options)
        # As a daemon it does not delay the exit.
        return run_on_another_thread(
            functools.partial(function, *arguments, **options), daemon=True
        )

    return call


def run_on_another_thread(work: Callable[[], T], *, daemon: bool) -> T:
    """Runs `work` off the main thread and returns its result. Ctrl-C ends only the wait for it."""
    main = threading.main_thread()
    if threading.current_thread() is not main or not main.is_alive():  # It may be exiting.
        return work()
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=daemon).start()
    _wait_for([result])
    return result.result()


def run_each(work: Callable[[Any], T], tasks: Sequence[Any], threads: int) -> list[T]:
    """`[work(task) for task in tasks]` on up to `threads` threads, the caller's among them.

    An error or Ctrl-C on one thread stops the others too.
    """
    if threads == 1 or len(tasks) < 2:
        return [work(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    waiting, failures = list(range(len(tasks) - 1, -1, -1)), list[BaseException]()

    def drain() -> None:
        while not failures and (position := _pop(waiting)) is not None:
            results[position] = work(tasks[position])

    helpers: list[Future[None]] = []
    try:
        for _ in range(min(threads, len(tasks)) - 1):
            helpers += _start_helper(drain, failures)
        drain()
        _join(helpers)
    except BaseException as error:
        failures.append(error)
        if not isinstance(error, KeyboardInterrupt):  # A helper may be compiling, for seconds.
            _join(helpers)
        raise
    if failures:
        raise failures[0]
    return results


def _start_helper(drain: Callable[[], None], failures: list[BaseException]) -> list[Future[None]]:
    """Starts a helper thread, and returns a list of its future.

    The list is empty once the main thread has ended: pools then close, though other threads may go
    on.
    """
    try:
        return [_pool().submit(_help, drain, failures)]
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
        return []


def _help(drain: Callable[[], None], failures: list[BaseException]) -> None:
    _helper.failures = failures
    try:
        drain()
    except BaseException as error:
        failures.append(error)
    finally:
        del _helper.failures


def _join(helpers: list[Future[None]]) -> None:
    _wait_for([helper for helper in helpers if not helper.cancel()])


def _wait_for(futures: list[Future[Any]]) -> None:
    while wait(futures, WAKE_SECONDS).not_done:
        pass


def _pop(waiting: list[int]) -> int | None:
    try:
        return waiting.pop()
    except IndexError:
        return None


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="nearkin")  # Started on demand.


class PerProcessLock:
    """A separate lock for each process, since a fork inherits a held lock but not its holder."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.Lock] = {}

    def own(self) -> threading.Lock:
        return self._by_process.setdefault(os.getpid(), threading.Lock())


def _forget_threads() -> None:
    _cores.cache_clear()
    _pool.cache_clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_threads)
    os.register_at_fork(
        before=fork_lock.acquire,
        after_in_parent=fork_lock.release,
        after_in_child=fork_lock.release,
    )
