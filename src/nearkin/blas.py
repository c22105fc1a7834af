"""Holds BLAS to one thread where our own threads call it."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from threadpoolctl import ThreadpoolController

from nearkin.threads import Locks


class _BlasLimit:
    """Holds BLAS to one thread while any caller needs that; the setting is process-wide."""

    def __init__(self) -> None:
        self.locks = Locks()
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
        with self.locks.own():
            if self.holders == 0:
                self.limiter = self._controller().limit(limits=1)
            self.holders += 1
        try:
            yield
        finally:
            with self.locks.own():
                self.holders -= 1
                if self.holders == 0:
                    self.limiter.restore_original_limits()


_blas_limit = _BlasLimit()


def serial_blas() -> contextlib.AbstractContextManager[None]:
    """For matrix products inside our threads, which BLAS's own threads would only fight."""
    return _blas_limit.held()


def _release_after_fork() -> None:
    """The threads that held the limit are not in the child."""
    if _blas_limit.holders:
        _blas_limit.holders = 0
        _blas_limit.limiter.restore_original_limits()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_release_after_fork)
