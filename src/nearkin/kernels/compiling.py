"""The decorators that compile functions, with their options decided once.

`kernel` functions are called from Python; `routine` and `inlined` functions only from compiled
code. None of them may allocate, and all release the GIL.
"""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

import numba
import numpy as np

from nearkin.kernels import numba_internals

F = TypeVar("F", bound=Callable[..., Any])

# fastmath is explicit because, left unset, it is inherited from a caller.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": False, "error_model": "numpy"}

# A *screen* is a cheap, low-precision pass that only rejects rows. Its sums may be reordered, so
# screening code may feed a bound but never a distance. It does feed what is fitted, such as an
# inverse covariance, whose last digits may therefore differ between CPUs.
_REORDERED = {"reassoc", "contract", "nsz"}


def _compile(function: F, **options: Any) -> Any:
    return numba_internals.jit(function, **(_OPTIONS | options))


def kernel(function: F, **options: Any) -> F:
    """Compiles a function that Python calls, on its first use, and caches it on disk."""
    if vars(numba.config)["DISABLE_JIT"]:
        return cast(F, _refuse_to_interpret)
    dispatcher = _compile(function, **options)
    numba_internals.cache_on_disk(dispatcher)
    numba_internals.compile_on_another_thread(dispatcher)
    return cast(F, dispatcher)


def _refuse_to_interpret(*_: Any) -> NoReturn:
    raise ValueError(
        "nearkin cannot run with NUMBA_DISABLE_JIT set, because its kernels are vector code that "
        "exists only when compiled. Unset that variable."
    )


def screening_kernel(function: F) -> F:
    return kernel(function, fastmath=_REORDERED)


def screening_routine(function: F) -> F:
    return cast(F, _compile(function, is_helper=True, fastmath=_REORDERED))


def kernel_variant(name: str) -> Callable[[F], F]:
    """A decorator for a kernel made by a factory. `name` keeps symbols and cache entries apart."""

    def decorate(function: F) -> F:
        function.__qualname__ = f"{function.__name__}_{name}"
        return kernel(function)

    return decorate


def routine(function: F) -> F:
    return cast(F, _compile(function, is_helper=True))


def inlined(function: F) -> F:
    return cast(F, _compile(function, is_helper=True, forceinline=True))


# Numba tests every signed index for a negative value. Hot loops avoid that with unsigned indices.
unsigned: Any = np.uint64
signed: Any = np.int64
