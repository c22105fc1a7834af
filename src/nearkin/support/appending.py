"""Appends to arrays and tables in amortised time proportional to what is added."""

from typing import NamedTuple

import numpy as np

from nearkin.support.arrays import Array
from nearkin.support.sparse import CsrArrays, Rows, SparseRows, as_dense, as_sparse


class AppendBuffer:
    """Spare capacity behind one growing array. Arrays that it has returned never change."""

    def __init__(self) -> None:
        self._buffer = np.empty(0)
        self._latest: Array | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return AppendBuffer, ()

    def append(self, array: Array, more: Array) -> Array:
        count, dtype = len(array) + len(more), np.result_type(array, more)
        # The capacity is claimed first, so that after Ctrl-C the next call starts a new buffer.
        latest, self._latest = self._latest, None
        if array is not latest or count > len(self._buffer) or dtype != array.dtype:
            self._buffer = np.empty((count + count // 2, *array.shape[1:]), dtype)
            self._buffer[: len(array)] = array
        self._buffer[len(array) : count] = more
        self._latest = self._buffer[:count]
        return self._latest


class RowAppendBuffer:
    """An `AppendBuffer` for a table, which stays dense or sparse as it began."""

    def __init__(self) -> None:
        self._starts, self._columns, self._values = AppendBuffer(), AppendBuffer(), AppendBuffer()

    def append(self, table: Rows, more: Rows) -> Rows:
        if not isinstance(table, SparseRows):
            return self._values.append(table, as_dense(more))
        old, new = table.cells, as_sparse(more).cells
        cells = CsrArrays(
            self._starts.append(old.starts, new.starts[1:] + old.starts[-1]),
            self._columns.append(old.columns, new.columns),
            self._values.append(old.values, new.values),
        )
        return SparseRows(cells, table.width)


class GrowingRows(NamedTuple):
    """Dense rows with the spare capacity behind them."""

    rows: Array
    buffer: AppendBuffer

    def extended(self, more: Array) -> "GrowingRows":
        return self._replace(rows=self.buffer.append(self.rows, more))
