"""Reads the binary formats: spreadsheets and NumPy's npz."""

import datetime
from dataclasses import replace
from typing import IO, Any

import numpy as np
import polars as pl

from nearkin.arrays import Array
from nearkin.tables.delimited import SNIFFED_ROWS, table_from_rows
from nearkin.tables.layout import ReadOptions, Row, find_layout
from nearkin.tables.packing import reading_with_library
from nearkin.tables.table import Table, listed, matching_names, require_width


def read_sheet(stream: IO[bytes], options: ReadOptions) -> Table:
    from python_calamine import CalamineWorkbook

    with reading_with_library("spreadsheet"):
        book = CalamineWorkbook.from_filelike(stream)
    names = book.sheet_names
    for name in names if options.sheet is None else [_find_sheet(options.sheet, names)]:
        with reading_with_library("spreadsheet"):
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            cells = sheet.to_python(skip_empty_area=False)
        rows = [Row(line, [*map(_as_text, row)]) for line, row in enumerate(cells, 1)]
        if filled := [row for row in rows if row.filled]:
            break
    else:
        raise ValueError("The sheet is empty.")
    layout = find_layout(filled[:SNIFFED_ROWS], options, titles_may_be_wide=False)
    table = table_from_rows([row for row in rows if row.line > layout.last_line_above], layout)
    notes = [f"read sheet {name!r} of {listed(names)} (--sheet)"] * (len(names) > 1)
    return replace(table, line_word="Row", notes=notes + table.notes)


def _find_sheet(wanted: str, names: list[str]) -> str:
    if matches := matching_names(wanted, names):
        return matches[0]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise ValueError(f"No sheet is named {wanted!r}. The sheets are {listed(names)}.")


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


def _npz_member(arrays: Any, name: str) -> Array:
    try:
        with reading_with_library("npz"):
            return np.asarray(arrays[name])
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise ValueError(
            f"{name} in the npz file holds Python objects. Save text labels as y.astype(str)."
        ) from None


def read_npz(stream: IO[bytes]) -> Table:
    with np.load(stream, allow_pickle=False) as arrays:
        names = {name.casefold(): name for name in arrays.files}
        pairs = [("x", "y"), ("x_train", "y_train"), ("data", "target"), ("arr_0", "arr_1")]
        found = next((pair for pair in pairs if pair[0] in names), None)
        if found is None:
            raise ValueError(
                f"An npz file needs the arrays X and y, but has {listed(arrays.files)}."
            )
        X, y = (_npz_member(arrays, names[name]) if name in names else None for name in found)
    if X is None or X.ndim < 2 or X.dtype.kind not in "fiub" or not X.size:
        raise ValueError(f"{names[found[0]]} in the npz file must be a table of numbers.")
    X = X.reshape(len(X), -1)
    require_width(X.shape[1])
    X = X.astype(np.result_type(X.dtype, np.float32))
    frame = pl.from_numpy(X, [f"x{j}" for j in range(1, X.shape[1] + 1)], orient="row")
    if y is not None:
        if y.shape not in ((len(X),), (len(X), 1)):
            raise ValueError(f"The npz file has {len(X)} rows, but labels of shape {y.shape}.")
        frame = frame.with_columns(y=pl.Series(y.ravel().astype(str)))
    unused = [name for key, name in names.items() if key not in found]
    notes = [f"did not use the arrays {listed(unused)}"] * bool(unused)
    return Table(frame, np.arange(len(X)), "Row", notes, frame.columns)
