"""Compiler options, decided once.

`kernel` functions are called from Python; `routine` and `inlined` functions only from compiled
code. None of them may allocate: without Numba's runtime there is no reference counting on the
arrays that they pass around, and they compile much faster.
"""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from nearkin.kernels import cache
from nearkin.kernels.pipeline import Pipeline
from nearkin.threads import aside

F = TypeVar("F", bound=Callable[..., Any])

# fastmath is explicit because, left unset, it is inherited from a caller.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": False,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "pipeline_class": Pipeline,
}


def _compile(function: F, **options: Any) -> Any:
    return njit(**(_OPTIONS | options))(function)


def kernel(function: F, **options: Any) -> F:
    dispatcher = _compile(function, **options)
    cache.enable(dispatcher)
    # Ctrl-C inside Numba can be lost, or leave it broken for good. The exit waits for the thread,
    # since LLVM must not be unloaded under it.
    prepare = dispatcher._compile_for_args
    dispatcher._compile_for_args = lambda *given: aside(partial(prepare, *given), daemon=False)
    return cast(F, dispatcher)


# Screening code may have its sums reordered, so it may feed a bound but never a result.
_REORDERED = {"reassoc", "contract", "nsz"}


def screening_kernel(function: F) -> F:
    return kernel(function, fastmath=_REORDERED)


def screening_routine(function: F) -> F:
    return cast(F, _compile(function, no_cpython_wrapper=True, fastmath=_REORDERED))


def kernel_variant(name: str) -> Callable[[F], F]:
    """A kernel made by a factory. The name keeps its symbols and cache entries apart."""

    def decorate(function: F) -> F:
        function.__qualname__ = f"{function.__name__}_{name}"
        return kernel(function)

    return decorate


def routine(function: F) -> F:
    return cast(F, _compile(function, no_cpython_wrapper=True))


def inlined(function: F) -> F:
    return cast(F, _compile(function, no_cpython_wrapper=True, forceinline=True))


# Numba tests every signed index for a negative value. In a hot loop, an unsigned one spares that.
unsigned: Any = np.uint64
signed: Any = np.int64


class _FirstCompilation(event.Listener):
    def __init__(self, announce: Callable[[], None]) -> None:
        self.pending = [announce]

    def on_start(self, _: Any) -> None:
        while self.pending:
            self.pending.pop()()

    def on_end(self, _: Any) -> None:
        pass


def announcing_compilation(announce: Callable[[], None]) -> AbstractContextManager[Any]:
    """Calls `announce` once, if and when a kernel is not found in the cache."""
    return event.install_listener("numba:compile", _FirstCompilation(announce))


if sys.platform != "win32":
    # A fork waits for another thread's compilation, whose lock would stay held in the child.
    _release = global_compiler_lock.release
    os.register_at_fork(
        before=global_compiler_lock.acquire, after_in_parent=_release, after_in_child=_release
    )
