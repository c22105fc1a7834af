"""Turns what users pass into plain arrays, or says what is wrong with it and where.

Rows and columns in messages count from 0. Some messages share a phrase with scikit-learn's,
because programs and its estimator checks look for it.
"""

import numbers
import sys
from collections.abc import Collection
from typing import Any, NoReturn

import numpy as np

from nearkin.support import arrays, sparse, threads
from nearkin.support.arrays import Array
from nearkin.support.lazy import in_memory, is_lazy
from nearkin.support.sparse import Rows, SparseRows

# Squared differences between values of this size still add up inside a float64.
LARGEST_VALUE = 1e150

# Rows, and the columns of sparse ones, are numbered in 32 bits.
MOST_ROWS = MOST_SPARSE_COLUMNS = 2**31 - 1


def is_tensor(given: Any) -> bool:
    return "torch" in sys.modules and isinstance(given, sys.modules["torch"].Tensor)


def on_host(given: Any) -> Any:
    """Computes a Dask collection, and makes an array of a PyTorch tensor from any device."""
    if is_lazy(given):
        return in_memory(given)[0]
    if not is_tensor(given):
        return given
    # NumPy lacks bfloat16 and the 8-bit floats. Float32 holds them exactly.
    is_narrow = given.is_floating_point() and given.element_size() < 4
    return (given.detach().cpu().float() if is_narrow else given).numpy(force=True)


def as_numbers(given: Any, name: str, *, allow_nan: bool = False) -> Array:
    """A real array of any shape, dtype and layout. It may share memory with `given`."""
    if sparse.is_sparse(given):
        raise TypeError(f"Sparse data was passed for {name}, but dense data is required.")
    if np.ma.is_masked(given):
        given = given.astype(np.float64).filled(np.nan)
    try:
        array = np.asarray(on_host(given))
    except ValueError:
        _explain_ragged(given, name)
        raise
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or times; convert them to numbers, such as days.")
    if name == "X" and array.dtype.kind == "O" and array.ndim in (1, 2) and len(array):
        columns = array.reshape(len(array), -1).T
        if any(map(holds_vectors, columns)):
            blocks = [_as_block(column, j, allow_nan) for j, column in enumerate(columns)]
            return np.hstack(blocks) if blocks[1:] else blocks[0]
    if allow_nan and array.dtype.kind == "O":
        array = np.where(np.vectorize(is_missing, [bool])(array), np.nan, array)
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        _explain_non_number(array, name)
        raise


def holds_vectors(cells: Array) -> bool:
    """Whether a column of objects holds arrays or lists of numbers, as a frame's embeddings do."""
    first: Any = next((cell for cell in cells[:100] if not is_missing(cell)), None)
    is_sequence = isinstance(first, list) or (isinstance(first, np.ndarray) and first.ndim == 1)
    return is_sequence and len(first) > 0 and isinstance(first[0], numbers.Real)


def _as_block(column: Array, place: int, allow_nan: bool) -> Array:
    if not holds_vectors(column):
        return as_numbers(column, f"column {place} of X", allow_nan=allow_nan)[:, None]
    if missing := [row for row, cell in enumerate(column) if not hasattr(cell, "__len__")]:
        raise ValueError(f"Row {missing[0]} of X has no vector in column {place}.")
    return as_numbers(column.tolist(), "X", allow_nan=allow_nan)


def _explain_ragged(rows: Any, name: str) -> None:
    lengths = [np.size(row) for row in rows]
    for row, length in enumerate(lengths):
        if length != lengths[0]:
            raise ValueError(
                f"Row {row} of {name} has {length} values, but row 0 has {lengths[0]}."
            )


def _explain_non_number(array: Array, name: str) -> None:
    for position, cell in np.ndenumerate(array.astype(object)):
        try:
            float(cell)
        except (TypeError, ValueError, OverflowError) as error:
            place = _place(position)
            if is_missing(cell):
                raise ValueError(f"{name} contains NaN (a missing value){place}.") from None
            kind = TypeError if isinstance(error, TypeError) else ValueError
            advice = ". TableEncoder turns text into numbers." * (name == "X" and type(cell) is str)
            raise kind(
                f"{name} must hold numbers, but has {cell!r:.60}{place}: {error}{advice}"
            ) from None


def is_missing(cell: Any) -> bool:
    """None, or a value that is not equal to itself: NaN, NaT and pandas' NA."""
    same = cell == cell
    return cell is None or same is False or same is np.False_ or type(same).__name__ == "NAType"


def _place(position: tuple[int, ...]) -> str:
    if len(position) > 2 or not position:
        return ""
    return " at " + ", ".join(
        f"{axis} {i}" for axis, i in zip(("row", "column"), position, strict=False)
    )


def is_within(values: Array, limit: float) -> bool:
    if values.dtype.kind != "f" or values.size == 0:
        return True
    if values.size <= 64 and sum(map(abs, values.ravel().tolist())) <= limit:
        return True  # For one row this is quicker than starting two reductions.
    return -limit <= float(values.min()) and float(values.max()) <= limit  # False for NaN.


def require_finite(values: Array, name: str, limit: float = LARGEST_VALUE) -> None:
    if not is_within(values, limit):
        _explain_bad_value(values, name, limit)


def _explain_bad_value(values: Array, name: str, limit: float) -> NoReturn:
    position = np.unravel_index(np.argmin(abs(values) <= np.float64(limit)), values.shape)
    _refuse_value(values[position], name, _place(tuple(map(int, position))), limit)


def _refuse_value(value: float, name: str, place: str, limit: float) -> NoReturn:
    if np.isnan(value):
        raise ValueError(f"{name} contains NaN (a missing value){place}.")
    if np.isinf(value):
        raise ValueError(f"{name} contains infinity{place}.")
    raise ValueError(f"{name} contains {value:g}{place}, beyond the limit of {limit:g} in size.")


def require_table_shape(shape: tuple[int, ...], name: str) -> None:
    if shape[:1] == (0,):
        raise ValueError(
            f"{name} is empty. Found array with 0 sample(s) (shape={shape}) while a minimum of 1 "
            "is required."
        )
    if len(shape) < 2:
        raise ValueError(
            f"Expected 2D array, got {len(shape)}D array instead: {name} must be a table of rows. "
            f"Reshape your data: [{name}] is one row, and {name}.reshape(-1, 1) is one column."
        )
    if len(shape) > 2:
        raise ValueError(f"Found array with dim {len(shape)}, but {name} must be a table of rows.")
    if shape[1] == 0:
        raise ValueError(
            f"{name} has no columns. Found array with 0 feature(s) (shape={shape}) while a "
            "minimum of 1 is required."
        )


def require_row_count(count: int) -> None:
    if count > MOST_ROWS:
        raise ValueError(
            f"There are {count:,} rows, and the limit is 2**31 - 1. Give them in chunks, with Dask."
        )


def _as_sparse_rows(given: Any) -> SparseRows:
    require_table_shape(given.shape, "X")
    require_row_count(given.shape[0])
    as_numbers(np.empty(0, given.dtype), "X")
    if given.shape[1] > MOST_SPARSE_COLUMNS:
        raise ValueError(f"X has {given.shape[1]:,} columns; the limit is 2**31 - 1.")
    rows = sparse.from_scipy(given)
    starts, columns, values = rows.cells
    if not is_within(values, LARGEST_VALUE):
        cell = np.argmin(abs(values) <= LARGEST_VALUE)
        place = _place((int(np.searchsorted(starts, cell, "right")) - 1, int(columns[cell])))
        _refuse_value(values[cell], "X", place, LARGEST_VALUE)
    return rows


def _without_nan(table: Array) -> Array:
    return np.where(np.isnan(table), 0, table)


def _as_table(given: Any, allow_nan: bool) -> Rows:
    """Sparse rows are checked in full. A dense table's values are still to be checked."""
    if isinstance(given, SparseRows):  # Only checked rows have this form.
        return given
    if sparse.is_sparse(given):
        return _as_sparse_rows(given)
    table = as_numbers(given, "X", allow_nan=allow_nan)
    require_table_shape(table.shape, "X")
    require_row_count(len(table))
    return table


def as_queries(given: Any, *, allow_nan: bool = False) -> Rows:
    """A checked table of finite numbers, not copied where that can be helped."""
    if isinstance(table := _as_table(given, allow_nan), np.ndarray):
        require_finite(_without_nan(table) if allow_nan else table, "X")
    return table


def as_training_rows(given: Any, thread_count: int, *, allow_nan: bool = False) -> Rows:
    """A checked, C-contiguous copy: float32 if that holds the values exactly, else float64.

    Rows that are mapped from a file stay there, or are copied to another file.
    """
    table: Any = _as_table(given, allow_nan)
    if isinstance(table, SparseRows):
        return table
    dtype = np.float32 if np.can_cast(table.dtype, np.float32) else np.float64
    lent = arrays.borrowed(table, dtype)
    allocate = arrays.on_disk if arrays.is_mapped(table) else np.empty
    rows: Array = allocate(table.shape, dtype) if lent is None else lent

    def copy(block: slice) -> bool:
        if lent is None:
            with np.errstate(over="ignore"):
                rows[block] = table[block]
        return table.dtype.kind != "f" or is_within(rows[block], LARGEST_VALUE)

    if not all(threads.run_each(copy, threads.row_blocks(*table.shape), thread_count)):
        require_finite(_without_nan(table) if allow_nan else table, "X")
    return rows


def as_borrowed_rows(given: Any, thread_count: int = 1) -> Rows:
    """As `as_training_rows`, for use within one call: an array that already suits is not copied."""
    is_plain = type(given) is np.ndarray and given.dtype in (np.float32, np.float64)
    if not (is_plain and given.flags.carray):
        return as_training_rows(given, thread_count)
    return as_queries(given)


def checked_threads(n_jobs: Any) -> int:
    """The number of threads that `n_jobs` asks for."""
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    return threads.thread_count(None if n_jobs is None else int(n_jobs))


def checked_count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number of 1 or more, not {value!r}.")
    return int(value)


def checked_choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def column_names(names: Any, width: int) -> list[str]:
    """A frame's names, unless it had none or some of its columns held vectors."""
    is_fitting = names is not None and len(names) == width
    return list(names) if is_fitting else [f"x{j}" for j in range(width)]
