"""Columns in which each cell is a vector, such as an embedding. They stay arrays throughout."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.validation import LARGEST_VALUE, is_within
from nearkin.tables.table import Table, require_width

# Text is taken for vectors if it is like this, as Python, NumPy and pgvector write them.
_WRITTEN_VECTOR = re.compile(r"\s*\[\s*([-+]?[\d.]+(e[-+]?\d+)?[\s,]+){2,}[-+.\de\s]*\]\s*", re.I)

# The names of columns that have only a position.
POSITIONAL_NAME = re.compile(r"(x|column )?\d+", re.I)


@dataclass(frozen=True)
class VectorColumn:
    """A block of numeric features. None may be missing."""

    name: str
    width: int

    @property
    def marks_missing(self) -> bool:
        return False

    def outputs(self) -> list[str]:
        return [f"{self.name}[{j}]" for j in range(self.width)]

    def write(self, vectors: Array, out: Array) -> None:
        out[:] = vectors

    def cells(self, outputs: Array) -> Array:
        """A vector is never shown."""
        return np.full(len(outputs), None)


def is_vector_type(dtype: Any) -> bool:
    return isinstance(dtype, pl.List | pl.Array) and bool(dtype.inner.is_numeric())


def as_vectors(cells: pl.Series) -> pl.Series | None:
    """The column itself if it holds vectors, those that its text spells, or else None."""
    if is_vector_type(cells.dtype):
        return cells
    first: Any = cells.head(100).drop_nulls()[:1] if cells.dtype == pl.String else []
    if not any("." in one and _WRITTEN_VECTOR.fullmatch(one) for one in first):
        return None
    if cells.str.contains("...", literal=True).any():
        raise ValueError(
            f"The vectors in column {cells.name!r} were cut short with '...' when they were "
            "written. Save them as Parquet, or as lists."
        )
    numbers = cells.str.extract_all(r"[^\s,\[\]]+")
    return numbers.cast(pl.List(pl.Float64), strict=False)


def usual_length(vectors: pl.Series) -> int:
    """0 if no row has a vector."""
    lengths = _lengths(vectors)
    usual = int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
    require_width(usual)
    return usual


def _lengths(vectors: pl.Series) -> Array:
    if isinstance(vectors.dtype, pl.Array):
        return vectors.is_not_null().to_numpy() * vectors.dtype.size
    return vectors.list.len().fill_null(0).to_numpy()


def read_vectors(table: Table, cells: pl.Series, width: int) -> Array:
    """As float32 if that holds the values exactly. It may be a read-only view of the column."""
    if not len(cells):
        return np.empty((0, width), np.float32)
    if (vectors := as_vectors(cells)) is None:
        raise ValueError(f"Column {cells.name!r} must hold vectors of {width:,} numbers.")
    if len(odd := np.flatnonzero((lengths := _lengths(vectors)) != width)):
        found = f"a vector of {lengths[odd[0]]:,} numbers" if lengths[odd[0]] else "no vector"
        raise ValueError(
            f"{table.place(odd[0])} has {found} in column {cells.name!r}, where {width:,} numbers "
            "are expected. Mend or remove the row, or train with --drop."
        )
    matrix = _as_matrix(vectors, width)
    blocks, thread_count = threads.row_blocks(*matrix.shape), threads.thread_count()
    are_sound = threads.run_each(
        lambda rows: is_within(matrix[rows], LARGEST_VALUE), blocks, thread_count
    )
    if not all(are_sound):
        rows = blocks[are_sound.index(False)]
        row = rows.start + (abs(matrix[rows]) <= np.float64(LARGEST_VALUE)).all(axis=1).argmin()
        raise ValueError(
            f"{table.place(row)} has a vector in column {cells.name!r} with a value that is "
            f"missing, not a number, or beyond {LARGEST_VALUE:g} in size."
        )
    return matrix


def _as_matrix(vectors: pl.Series, width: int) -> Array:
    given = _values(vectors[:1], width).dtype
    dtype = np.float32 if np.can_cast(given, np.float32) else np.float64
    if given == dtype and vectors.n_chunks() == 1:
        return _values(vectors, width)
    matrix = np.empty((len(vectors), width), dtype)

    def copy(rows: slice) -> None:
        matrix[rows] = _values(vectors[rows], width)

    threads.run_each(copy, threads.split(len(matrix), 2**21 // width), threads.thread_count())
    return matrix


def _values(vectors: pl.Series, width: int) -> Array:
    fixed = vectors if isinstance(vectors.dtype, pl.Array) else vectors.list.to_array(width)
    is_decimal = fixed.dtype.inner == pl.Decimal  # type: ignore[attr-defined]
    return (fixed.cast(pl.Array(pl.Float64, width)) if is_decimal else fixed).to_numpy()


def numbered_columns(matrix: Array) -> pl.DataFrame:
    """As the formats without names have them."""
    return pl.from_numpy(matrix, [f"x{j}" for j in range(1, matrix.shape[1] + 1)], orient="row")


def with_vector(table: Table, column: VectorColumn, label: str | None) -> Table:
    """Finds a model's one column of vectors in a table that lacks its name, if it is clear where.

    That is the table's only column of vectors, or else as many columns as a vector has values.
    """
    frame = table.frame
    own = [one for one in frame if as_vectors(one) is not None]
    names = [name for name in frame.columns if name != label and POSITIONAL_NAME.fullmatch(name)]
    if table.absent_is_zero:
        names = [f"x{j}" for j in range(1, column.width + 1)]
    if len(own) == 1:
        return replace(table, frame=frame.with_columns(own[0].alias(column.name)))
    if len(names) != column.width:
        return table
    parts = [frame.get_column(name, default=pl.zeros(frame.height, eager=True)) for name in names]
    numbers = [
        one if one.dtype.is_numeric() else one.cast(pl.Float64, strict=False) for one in parts
    ]
    joined = pl.Series(column.name, np.column_stack([one.to_numpy() for one in numbers]))
    return replace(table, frame=frame.with_columns(joined))


def with_vector_spread(table: Table, width: int) -> Table:
    """For a model that was fitted on an array: the table's only vectors as numbered columns."""
    own = [one for one in table.frame if is_vector_type(one.dtype)]
    if len(own) != 1:
        return table
    return replace(table, frame=numbered_columns(read_vectors(table, own[0], width)))
