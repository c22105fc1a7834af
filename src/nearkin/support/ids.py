"""What the training rows are called: a frame's index, a column of ids, or the lines of a file."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.support.appending import AppendBuffer
from nearkin.support.arrays import Array
from nearkin.support.lazy import is_lazy


class RowIds:
    """An id for each row. Several rows may share one. They never change."""

    def __init__(
        self, given: Any, name: str = "id", is_column: bool = False, next_number: int = 0
    ) -> None:
        """With `is_column`, other tables have their rows' ids in the column of that name too."""
        self._given, self.name, self.is_column = given, name, is_column
        self.next_number = next_number  # Above the ids of removed rows, so that none is reused.
        self._buffer = AppendBuffer()

    def __reduce__(self) -> tuple[Any, ...]:
        return RowIds, (self.values, self.name, self.is_column, self.next_number)

    @cached_property
    def values(self) -> Array:
        """Numbers, times or text. They are made on first use, since most models never need them."""
        values = np.asarray(self._given)
        if values.dtype.kind in "iufM":
            return values
        plain = (one if isinstance(one, str | int | None) else str(one) for one in values.tolist())
        return np.fromiter(plain, object, len(values))

    def _with(self, values: Array) -> RowIds:
        other = RowIds(None, self.name, self.is_column, self.next_number)
        other.values = values
        return other

    def _first_unused(self) -> int:
        is_numbered = self.values.dtype.kind in "iu"
        return max(int(self.values.max()) + 1, self.next_number) if is_numbered else 0

    @property
    def are_positions(self) -> bool:
        """Whether they are a frame's default index, which counts from 0."""
        return getattr(self._given, "start", None) == 0 and self._given.step == 1

    def kept(self, rows: Array) -> RowIds:
        other = self._with(self.values[rows])
        other.next_number = self._first_unused()
        return other

    def extended(self, more: RowIds | None, count: int) -> RowIds:
        """Rows that come without ids are numbered on from the highest, if the ids are numbers."""
        old = self.values
        if more and not more.are_positions:
            new = more.values
        elif old.dtype.kind in "iu":
            new = self._first_unused() + np.arange(count)
        else:
            new = np.full(count, None)
        if {old.dtype.kind, new.dtype.kind} == {"i", "u"} and max(old.max(), new.max()) < 2**63:
            old, new = old.astype(np.int64), new.astype(np.int64)
        elif old.dtype.kind != new.dtype.kind:
            old, new = _as_objects(old), _as_objects(new)
        grown = self._with(self._buffer.append(old, new))
        grown._buffer = self._buffer
        return grown

    def rows_of(self, wanted: Any) -> list[tuple[Any, Array]]:
        """Each of these ids with the rows that have it. An id may also be given as text."""
        is_one = isinstance(wanted, str | tuple) or not isinstance(wanted, Iterable)
        return [(one, self._rows_with(one)) for one in ([wanted] if is_one else wanted)]

    def _rows_with(self, wanted: Any) -> Array:
        if self.values.dtype.kind == "O":
            is_same = self.values == str(wanted)
            for kind in (int, float):
                with contextlib.suppress(ValueError):
                    if str(number := kind(str(wanted))) == str(wanted):
                        is_same |= self.values == number
            return np.flatnonzero(is_same)
        with contextlib.suppress(ValueError, OverflowError):
            return np.flatnonzero(self.values == np.array(str(wanted)).astype(self.values.dtype))
        return np.empty(0, np.intp)


def _as_objects(values: Array) -> Array:
    return (values.astype(str) if values.dtype.kind == "M" else values).astype(object, copy=False)


def ids_of(X: Any) -> RowIds | None:
    """The index of a pandas frame."""
    if not hasattr(X, "iloc") or is_lazy(X):
        return None
    return RowIds(X.index, X.index.name if isinstance(X.index.name, str) else "id")


def ids_or_numbers(ids: RowIds | None, rows: Array) -> Array:
    return ids.values[rows] if ids else rows
