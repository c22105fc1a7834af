"""Writes a table a slice at a time, as delimited text, Parquet or a spreadsheet.

Users' text stays text: a spreadsheet will not run any of it as a formula.
"""

import contextlib
import itertools
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import polars as pl

from nearkin.tables.table import unique_names

# Takes a slice, the header of the whole table, and the separator that its source had.
Writer = Callable[[pl.DataFrame, Sequence[str], str], None]

# A spreadsheet runs a cell that starts with one of these, unless it is a number or the sign alone.
_FORMULA = r"^\s*([=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}].|[\t\r]\s*[=+\-@])|^\s*[=+\-@]\n"
_NUMBER = r"^\s*[-+]\p{Sc}?[\d.,' ]+([eE][-+]?\d+)? ?[%\p{Sc}]?\s*$"

# A spreadsheet's number keeps the value of text in this form, which has at most 15 digits.
_PLAIN_NUMBER = re.compile(r"-?(?=(\.?\d){1,15}$)(0|[1-9]\d*)(\.\d+)?")

SHEET_ROWS, SHEET_COLUMNS, SHEET_CHARACTERS = 2**20, 2**14, 2**15 - 1


def as_text(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        return cells
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration):
        cells = pl.Series(cells.name, [None if c is None else str(c) for c in cells.to_list()])
    return cells.cast(pl.String)


def as_safe_text(text: pl.Series) -> pl.Series:
    """Prefixes cells that look like formulas with an apostrophe, which marks them as text."""
    is_formula = (text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)).fill_null(False)
    return ("'" + text).zip_with(is_formula, text) if is_formula.any() else text


def write_rows(
    frame: pl.DataFrame,
    header: Sequence[str] | None,
    separator: str,
    out: IO[bytes],
    is_raw: bool = False,
) -> None:
    """Writes delimited text. With `is_raw`, cells that look like formulas are left as they are."""
    parts = [frame.get_columns()]
    if header is not None:
        parts.insert(0, [pl.Series([name], dtype=pl.String) for name in header])
    for columns in parts:
        # A call of Polars costs as much as thousands of cells, so the columns are treated as one.
        places = [j for j, one in enumerate(columns) if not one.dtype.is_numeric()]
        if places and (height := len(columns[0])):
            text = pl.concat([as_text(columns[j]) for j in places], rechunk=True).alias("")
            text = (text if is_raw else as_safe_text(text)).replace("", None)
            for j, start in zip(places, itertools.count(0, height)):
                columns[j] = text.slice(start, height)
        part = pl.DataFrame({str(j): one for j, one in enumerate(columns)})
        if part.height:
            out.write(part.write_csv(include_header=False, separator=separator).encode())


def text_writer(out: IO[bytes], separator: str | None, is_raw: bool) -> Writer:
    """Without a `separator` it keeps the source's, if that is a usual one."""
    is_first = True

    def write(frame: pl.DataFrame, header: Sequence[str], own: str) -> None:
        nonlocal is_first, separator
        separator = separator or (own if own in ",;\t" else ",")
        write_rows(frame, header if is_first else None, separator, out, is_raw)
        is_first = False

    return write


@contextlib.contextmanager
def parquet_writer(out: IO[bytes]) -> Iterator[Writer]:
    """The slices wait in temporary files, since only the last one settles the columns' types."""
    with tempfile.TemporaryDirectory() as folder:
        paths: list[Path] = []

        def write(frame: pl.DataFrame, header: Sequence[str], _: str) -> None:
            paths.append(Path(folder) / str(len(paths)))
            named = dict(zip(unique_names(header), frame.get_columns(), strict=True))
            pl.DataFrame(named).write_parquet(paths[-1], compression="lz4")

        yield write
        scans = [pl.scan_parquet(path, glob=False) for path in paths]
        pl.concat(scans, how="vertical_relaxed").sink_parquet(out)


@contextlib.contextmanager
def sheet_writer(out: IO[bytes]) -> Iterator[Writer]:
    import xlsxwriter

    options = {"constant_memory": True, "nan_inf_to_errors": True, "use_zip64": True}
    with xlsxwriter.Workbook(out, options) as book:
        sheet, numbers = book.add_worksheet(), itertools.count()

        def write_row(cells: Sequence[Any]) -> None:
            row = next(numbers)
            if row >= SHEET_ROWS or len(cells) > SHEET_COLUMNS:
                raise ValueError(
                    f"A spreadsheet is limited to {SHEET_ROWS:,} rows and {SHEET_COLUMNS:,} "
                    "columns. Name the output .csv or .parquet."
                )
            for column, cell in enumerate(cells):
                _write_cell(sheet, row, column, cell)

        def write(frame: pl.DataFrame, header: Sequence[str], _: str) -> None:
            if sheet.dim_rowmax is None:
                write_row(header)
            for cells in zip(*map(_sheet_cells, frame), strict=True):
                write_row(cells)

        yield write


def _sheet_cells(column: pl.Series) -> list[Any]:
    """Plain numbers become numbers, unless that would make two cells one, as of 1.1 and 1.10."""
    if column.dtype.is_float():
        return column.to_list()
    cells = as_text(column).to_list()
    numbers = {cell: float(cell) for cell in set(cells) if cell and _PLAIN_NUMBER.fullmatch(cell)}
    is_lossless = len(set(numbers.values())) == len(numbers)
    return [numbers.get(cell, cell) for cell in cells] if is_lossless else cells


def _write_cell(sheet: Any, row: int, column: int, cell: str | float | None) -> None:
    if isinstance(cell, float):
        sheet.write_number(row, column, cell)
    elif cell and len(cell) > SHEET_CHARACTERS:
        raise ValueError(
            f"Row {row + 1} has a cell beyond a spreadsheet's limit of {SHEET_CHARACTERS:,} "
            "characters. Name the output .csv or .parquet."
        )
    elif cell:
        sheet.write_string(row, column, cell)
