"""Sparse tables as plain arrays, which kernels can read and `partial_fit` can extend cheaply."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nearkin.support.arrays import Array, ranges


class CsrArrays(NamedTuple):
    """The arrays of a CSR matrix. Row i is starts[i]:starts[i + 1], in ascending column order."""

    starts: Array  # int64
    columns: Array  # int32
    values: Array  # float64


@dataclass(frozen=True)
class SparseRows:
    """A CSR matrix whose rows can be counted and taken by their indices, as an array's can."""

    cells: CsrArrays
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    def __len__(self) -> int:
        return len(self.cells.starts) - 1

    def __getitem__(self, rows: Array) -> SparseRows:
        starts, columns, values = self.cells
        sizes = starts[rows + 1] - starts[rows]
        new_starts, taken = np.concatenate([[0], sizes.cumsum()]), ranges(starts[rows], sizes)
        return SparseRows(CsrArrays(new_starts, columns[taken], values[taken]), self.width)

    def used_columns(self) -> Array | None:
        """The sorted columns that hold a value, or None unless the table is far wider than that.

        After feature hashing, an array with an entry for every column can be far larger than the
        rows. Column 0 is always included, so that the result is never empty.
        """
        if self.width <= len(self.cells.columns) + 2**20:
            return None
        return np.unique(np.append(self.cells.columns, np.int32(0)))

    def to_scipy(self) -> Any:
        from scipy.sparse import csr_matrix  # Imported late, since dense jobs do not need it.

        return csr_matrix(self.cells[::-1], shape=self.shape)


Rows = Array | SparseRows


def positions_among(used: Array, columns: Array) -> Array:
    """Where each column stands among the used ones, or len(used) if it is not one of them."""
    places = np.searchsorted(used, columns).astype(np.int32)
    places[used.take(places, mode="clip") != columns] = len(used)
    return places


def is_sparse(given: Any) -> bool:
    return hasattr(given, "tocsr")


def from_scipy(matrix: Any) -> SparseRows:
    """Copies a SciPy sparse matrix, summing duplicate entries and keeping explicit zeros."""
    csr = matrix.tocsr(copy=True)
    csr.check_format(full_check=True)  # Kernels trust the indices.
    csr.sum_duplicates()
    starts, columns = csr.indptr.astype(np.int64), csr.indices.astype(np.int32, copy=False)
    return SparseRows(
        CsrArrays(starts, columns, csr.data.astype(np.float64, copy=False)), csr.shape[1]
    )


def as_sparse(rows: Rows) -> SparseRows:
    if isinstance(rows, SparseRows):
        return rows
    lines, columns = rows.nonzero()
    starts = np.searchsorted(lines, np.arange(len(rows) + 1)).astype(np.int64)
    values = rows[lines, columns].astype(np.float64)
    return SparseRows(CsrArrays(starts, columns.astype(np.int32), values), rows.shape[1])


def as_dense(rows: Rows) -> Array:
    return rows.to_scipy().toarray() if isinstance(rows, SparseRows) else rows


def take_float64(table: Rows, rows: Array) -> Rows:
    """A contiguous float64 copy of some rows."""
    if isinstance(table, SparseRows):
        return table[rows]
    # `take` is the faster, but would first copy a whole table that is not contiguous.
    taken = table.take(rows, axis=0) if table.flags.c_contiguous else table[rows]
    return np.ascontiguousarray(taken, np.float64)
