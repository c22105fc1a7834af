"""Reads a spreadsheet."""

import datetime
from dataclasses import replace
from typing import IO, Any

import numpy as np
import polars as pl

from nearkin.tables.layout import SNIFFED_ROWS, ReadOptions, Row, find_layout
from nearkin.tables.table import Table, listed, matching_names, series_of, unique_names
from nearkin.tables.unpack import ZIP, first_bytes, reading_with_library, zip_members


def read_sheet(stream: IO[bytes], options: ReadOptions) -> Table:
    """Reads the chosen sheet, or else the first visible one that has the shape of a table."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    # Calamine cannot list the merged cells of an OpenDocument file.
    is_ods = first_bytes(stream).startswith(ZIP) and "mimetype" in zip_members(stream)
    with reading_with_library("spreadsheet"):
        book = CalamineWorkbook.from_filelike(stream)
    names = book.sheet_names
    visible = [one.name for one in book.sheets_metadata if one.visible == SheetVisibleEnum.Visible]
    found = None
    for name in visible if options.sheet is None else [_find_sheet(options.sheet, names)]:
        cells, merged = _cells_of(book, name, not is_ods)
        filled = [sum(cell != "" for cell in row) for row in cells[:SNIFFED_ROWS]]
        is_table = sum(count >= 2 - (len(options.known_names) == 1) for count in filled) >= 2
        if is_table or (found is None and any(cell != "" for row in cells for cell in row)):
            found = name, cells, merged
        if is_table:
            break
    if found is None:
        raise ValueError("The sheet is empty.")
    table = _table(*found[1:], options)
    notes = [f"read sheet {found[0]!r} of {listed(names)} (--sheet)"] * (len(names) > 1)
    return replace(table, notes=notes + table.notes, sheet=found[0] if notes else None)


def _cells_of(book: Any, name: str, with_merged: bool) -> tuple[list[list[Any]], list[Any]]:
    """A sheet's rows from its top left corner on, and the corners of its merged cells."""
    with reading_with_library("spreadsheet"):
        sheet = book.get_sheet_by_name(name, load_merged_cells=with_merged)
        merged = sheet.merged_cell_ranges if with_merged else None
        return sheet.to_python(skip_empty_area=False), merged or []


def _find_sheet(wanted: str, names: list[str]) -> str:
    if matches := matching_names(wanted, names):
        return matches[0]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise ValueError(f"No sheet is named {wanted!r}. The sheets are {listed(names)}.")


def _table(cells: list[list[Any]], merged: list[Any], options: ReadOptions) -> Table:
    lines = [line for line in range(1, len(cells) + 1) if not options.skips(line)]
    sniffed: list[Row] = []
    for line in lines:
        row = Row(line, ["" if one is None else str(one) for one in map(_value, cells[line - 1])])
        sniffed += [row] * bool(row.filled)
        if len(sniffed) == SNIFFED_ROWS:
            break
    if not sniffed:
        raise ValueError("The sheet is empty.")
    layout = find_layout(sniffed, options, titles_may_be_wide=False)
    # A merged cell's value is in its top left corner. Those above the data are titles.
    for (top, left), (bottom, right) in merged:
        if layout.last_line_above <= top < len(cells) and left < layout.width:
            for covered in cells[top : bottom + 1]:
                covered[left : right + 1] = [cells[top][left]] * len(covered[left : right + 1])
    lines = [line for line in lines if line > layout.last_line_above]
    names = unique_names(layout.header or [""] * layout.width)
    frame = pl.DataFrame(
        {
            name: series_of([_value(cells[line - 1][j]) for line in lines])
            for j, name in enumerate(names)
        }
    )
    return Table(frame, np.array(lines, np.int64), "Row", layout.notes, layout.header)


def _value(cell: Any) -> Any:
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    return cell.isoformat() if isinstance(cell, datetime.date) else None if cell == "" else cell
