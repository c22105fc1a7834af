"""Reads the formats that need little code: npy, npz, SPSS, Stata, JSON and LIBSVM."""

import importlib.util
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import IO, Any

import numpy as np
import polars as pl

from nearkin.support.arrays import Array
from nearkin.tables.infer import identifies_rows
from nearkin.tables.layout import ReadOptions
from nearkin.tables.table import (
    CATEGORY,
    Table,
    listed,
    require_size,
    require_width,
    series_of,
    unique_names,
)
from nearkin.tables.unpack import reading_with_library
from nearkin.tables.vectors import numbered_columns

NPY = b"\x93NUMPY"
TRAINING_ARRAYS = [("x", "y"), ("x_train", "y_train"), ("data", "target"), ("arr_0", "arr_1")]
TEST_ARRAYS = ("x_test", "y_test")

MOST_SEPARATE_COLUMNS = 100  # A wider array is one column of vectors.

# LIBSVM rows are made dense this many cells at a time.
TEXT_SLICE_CELLS = 2**22

_LIBSVM_LINE = re.compile(r"([^\s:,;]+|\d+(,\d+)+)(\s+qid:\d+)?(\s+\d+:[^\s:,;]+)*")


def _loaded(load: Callable[[], Any], name: str, kind: str) -> Array:
    try:
        with reading_with_library(kind):
            return np.asarray(load())
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise ValueError(
            f"{name} in the {kind} file holds Python objects. Save text labels as y.astype(str)."
        ) from None


def read_npy(stream: IO[bytes], options: ReadOptions) -> Table:
    """One value for each row is a column of labels."""
    array = _loaded(partial(np.load, stream, allow_pickle=False), "The array", "npy")
    if array.shape[1:] in ((), (1,)) and array.size and array.dtype.kind in "fiubUS":
        return _array_table(pl.DataFrame([_label_series(array)]))
    frame = _features(array, "The array in the npy file", options)
    return replace(_array_table(frame), is_array=True)


def read_npz(stream: IO[bytes], options: ReadOptions) -> Table:
    with np.load(stream, allow_pickle=False) as arrays:
        names = {name.casefold(): name for name in arrays.files}
        has_test_set = bool(options.part) and names.keys() >= set(TEST_ARRAYS)
        pairs = [TEST_ARRAYS] * (options.part == "test") + [*TRAINING_ARRAYS, TEST_ARRAYS]
        found = next((pair for pair in pairs if pair[0] in names), None)
        if found is None:
            raise ValueError(
                f"An npz file needs the arrays X and y, but has {listed(arrays.files)}."
            )
        X, *y = (
            _loaded(partial(arrays.get, names[key]), names[key], "npz")
            for key in found
            if key in names
        )
    frame = _features(X, f"{names[found[0]]} in the npz file", options)
    if y and y[0].shape not in ((len(X),), (len(X), 1)):
        raise ValueError(f"The npz file has {len(X)} rows, but labels of shape {y[0].shape}.")
    unused = [name for key, name in names.items() if key not in found + TEST_ARRAYS * has_test_set]
    notes = [f"did not use the arrays {listed(unused)}"] * bool(unused)
    if found == TEST_ARRAYS:
        notes, has_test_set = [f"took {names[found[0]]} as the rows"], False
    table = _array_table(frame.with_columns(*map(_label_series, y)))
    return replace(table, notes=notes, has_test_set=has_test_set)


def _array_table(frame: pl.DataFrame) -> Table:
    label = "y" if "y" in frame.columns else None
    return Table(frame, np.arange(frame.height), "Row", header=frame.columns, label=label)


def _label_series(y: Array) -> pl.Series:
    """The labels as the column y. Fractions stay numbers, so that no decimal mark is mistaken."""
    if y.dtype.kind == "f" and (y != np.rint(y))[~np.isnan(y)].any():
        return pl.Series("y", y.ravel().astype(np.result_type(y, np.float32)), nan_to_null=True)
    return pl.Series("y", y.ravel().astype(str))


def _features(X: Array, name: str, options: ReadOptions) -> pl.DataFrame:
    """The columns x1, x2 and so on, or for a wide array the one column of vectors x."""
    if X.ndim < 2 or X.dtype.kind not in "fiub" or not X.size:
        raise ValueError(f"{name} must be a table of numbers.")
    X = X.reshape(len(X), -1)
    require_width(X.shape[1])
    X = np.ascontiguousarray(X, np.result_type(X.dtype, np.float32))
    if X.shape[1] <= MOST_SEPARATE_COLUMNS or options.spreads_arrays or _needs_columns(X):
        return numbered_columns(X)
    return pl.DataFrame([pl.Series("x", X)])


def _needs_columns(X: Array) -> bool:
    """Whether there is a missing value to fill, or a column of row numbers to drop."""
    head = np.sort(X[:100], axis=0)
    (counters,) = (
        (head == np.rint(head)).all(axis=0) & np.diff(head, axis=0).all(axis=0)
    ).nonzero()
    return bool(np.isnan(X.min())) or any(
        identifies_rows("x", X[:, j], False, True) for j in counters
    )


def read_statistical(stream: IO[bytes], program: str) -> Table:
    """Reads an SPSS or a Stata file. A variable whose values all have labels is categorical."""
    if not importlib.util.find_spec("pyreadstat"):
        raise ValueError(
            f"{program} files need pyreadstat. In nearkin's folder, run: pip install '.[stats]'"
        )
    import pyreadstat

    with reading_with_library(program):
        read = pyreadstat.read_sav if program == "SPSS" else pyreadstat.read_dta
        data, about = read(stream, output_format="dict")
    columns, kinds = {}, {}
    for name, (variable, values) in zip(unique_names(data), data.items(), strict=True):
        cells = [None if value != value else value for value in values]
        labels = about.variable_value_labels.get(variable)
        if labels and all(cell is None or cell in labels for cell in cells):
            cells, kinds[name] = [labels.get(cell) for cell in cells], CATEGORY
        columns[name] = series_of(cells)
    frame = pl.DataFrame(columns)
    return Table(frame, np.arange(frame.height) + 1, "Row", header=list(data), kinds=kinds)


def is_json(head: str) -> bool:
    return re.match(r'\s*(\[\s*)?\{\s*"', head) is not None


def read_json(text: str) -> Table:
    """Reads JSON Lines or one array of objects. It needs all of it, as any row may add a key."""
    read = pl.read_json if text.lstrip().startswith("[") else pl.read_ndjson
    with reading_with_library("JSON"):
        frame = read(text.encode(), infer_schema_length=None)
    if frame.height == 1 and all(kind.is_nested() for kind in frame.dtypes):
        raise ValueError('JSON must have an object for each row. In pandas, use orient="records".')
    table = Table(frame, np.arange(frame.height) + 1, "Row", header=frame.columns)
    return replace(table.renamed(unique_names(frame.columns)), absent_is_missing=True)


def is_libsvm(head: str, known_names: Collection[str]) -> bool:
    """Whether text starts like LIBSVM. The test is looser if a model's columns are x1, x2, ..."""
    lines = [line.partition("#")[0].strip() for line in head.split("\n")[:-1][:50]]
    if known_names and all(re.fullmatch(r"x\d+", name) for name in known_names):
        return any(re.search(r"(^|\s)\d+:", line) for line in lines[:2]) and "," not in lines[0]
    matching = [line for line in lines if _LIBSVM_LINE.fullmatch(line)]
    pairs = [pair for line in matching for pair in line.split()[1:]]
    are_times = all(re.fullmatch(r"([01]?\d|2[0-3]):[0-5]\d", pair) for pair in pairs)
    has_several = any(line.count(":") > 1 for line in matching)
    return (has_several or not are_times) and all(line in matching for line in lines[:2] if line)


def read_libsvm(blocks: Iterator[list[tuple[int, str]]], is_held_whole: bool) -> Iterator[Table]:
    """Yields LIBSVM rows as dense tables, with the columns up to the highest that a block uses."""
    row_count = widest = 0
    for lines in blocks:
        parsed = [_libsvm_row(*line) for line in lines]
        used = [column for _, cells in parsed for column in cells]
        first, width = min(min(used, default=1), 1), max(used, default=1) + 1
        require_width(width)
        row_count, widest = row_count + len(lines), max(widest, width)
        if is_held_whole:
            require_size(row_count, widest)
        step = TEXT_SLICE_CELLS // width
        for start in range(0, len(parsed), step):
            part = parsed[start : start + step]
            X = np.zeros((len(part), width))
            for row, (_, cells) in zip(X, part, strict=True):
                row[list(cells)] = list(cells.values())
            frame = pl.from_numpy(
                X[:, first:], [f"x{j}" for j in range(first, width)], orient="row"
            )
            frame.insert_column(0, pl.Series("label", [label for label, _ in part]))
            numbers = np.array([number for number, _ in lines[start : start + step]])
            yield Table(frame, numbers, header=frame.columns, label="label", absent_is_zero=True)


def _libsvm_row(number: int, line: str) -> tuple[str, dict[int, float]]:
    label, *pairs = line.partition("#")[0].split()
    if re.fullmatch(r"\d+(,\d+)+", label):
        raise ValueError(f"Line {number} has the labels {label}, and a row may have only one.")
    try:
        split = [pair.split(":") for pair in pairs if not pair.startswith("qid:")]
        cells = {int(column): float(value) for column, value in split}
        if ":" not in label and len(cells) == len(split) and min(cells, default=0) >= 0:
            return label, cells
    except ValueError:
        pass
    raise ValueError(f"Line {number} is not a label and then column:value pairs: {line!r:.70}")
