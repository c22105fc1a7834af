"""Shows how far a long job has come, on standard error."""

import sys
import threading
import time
from contextlib import ExitStack
from typing import Any

import click


class Progress(ExitStack):
    """Counts the steps of a job, which may end on any thread. Leaving it ends the bar's line.

    Once `delay` seconds have passed it shows a bar on a terminal, and elsewhere a line for each
    step. With the default it shows nothing.
    """

    def __init__(self, delay: float = float("inf")) -> None:
        super().__init__()
        self.done = self.total = 0
        self._shown_from, self._lock = time.monotonic() + delay, threading.Lock()
        self._bar: Any = None

    @property
    def is_shown(self) -> bool:
        return time.monotonic() >= self._shown_from

    def advance(self, text: str) -> None:
        """Counts one step as done. `text` says which."""
        with self._lock:
            self.done += 1
            if not self.is_shown:
                return
            if sys.stderr.isatty():
                self._bar = self._bar or self.enter_context(self._new_bar())
                self._bar.update(self.done - self._bar.pos, text[:44])
            else:
                print(f"[{self.done}/{self.total}] {text}", file=sys.stderr, flush=True)

    def _new_bar(self) -> Any:
        return click.progressbar(
            length=self.total,
            show_eta=False,
            item_show_func=lambda text: text,
            width=20,
            file=sys.stderr,
        )
