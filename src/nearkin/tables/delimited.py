"""Reads delimited text, a block at a time.

Polars reads a block in which every line is one row of the right width. Any other block goes
through Python's csv module, which knows each row's line and can say what is wrong with it.
"""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearkin.support.arrays import Array
from nearkin.tables.layout import (
    SNIFFED_ROWS,
    Layout,
    ReadOptions,
    Row,
    find_layout,
    looks_numeric,
    usual_width,
)
from nearkin.tables.table import Table, unique_names

SEPARATORS = ["\t", ";", ",", "|", " "]

# Put after each line as a cell of its own, so that a short row is not taken for empty cells.
END = "\x01"

USUAL_MISSING = ["NA", "?"]
_FORMS = [
    (pl.Int64, re.compile(r"-?(0|[1-9]\d{0,14})")),
    (pl.Float64, re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?")),
]


class ColumnType(NamedTuple):
    dtype: Any
    missing: str = ""  # What Polars may take for a missing number, beside an empty cell.


def read_delimited(blocks: Iterator[str], options: ReadOptions) -> Iterator[Table]:
    """Detects the separator and header in the first block, and yields a table for each block."""
    text = next(blocks, "")
    head = text[: text.find("\n", 2**20) + 1 or None]
    separator = options.separator or max(
        SEPARATORS, key=lambda one: _fit(_first_rows(head, one), one, options)
    )
    rows = _first_rows(head, separator)
    if not rows:
        raise ValueError("The file is empty.")
    layout = find_layout(rows, options, titles_may_be_wide=separator == " ")
    line, start = layout.last_line_above, 0
    for _ in range(line):
        start = text.index("\n", start) + 1
    data = [row for row in rows if row.line > line and len(row.cells) == layout.width]
    as_text = [ColumnType(pl.String)] * layout.width
    schemas = [as_text] if options.keeps_text or not data else [_plain_types(data), as_text]
    for block in itertools.chain([text[start:]], blocks):
        block = _single_spaced(block) if separator == " " else block
        frames = (_regular_frame(block, separator, types) for types in schemas)
        frame = next((frame for frame in frames if frame is not None), None)
        if frame is None:
            yield _table_from_rows(_checked_rows(block, separator, line), layout, separator)
            line += block.count("\n")
        else:
            lines = np.arange(line + 1, line + frame.height + 1)
            table = _table(frame.drop("is_row"), lines, layout, separator)
            yield table.where(frame["is_row"].to_numpy())
            line += frame.height


def _plain_types(rows: list[Row]) -> list[ColumnType]:
    """Numeric types for the columns of plain numbers, unless a comma may mark decimals."""
    columns = [set(cells) - {""} for cells in zip(*(row.cells for row in rows), strict=True)]
    if any("," in cell and looks_numeric(cell) for cells in columns for cell in cells):
        return [ColumnType(pl.String)] * len(columns)
    return [*map(_plain_type, columns)]


def _plain_type(cells: set[str]) -> ColumnType:
    missing = next((one for one in USUAL_MISSING if one in cells), USUAL_MISSING[0])
    for dtype, form in _FORMS if (numbers := cells - {missing}) else []:
        if all(map(form.fullmatch, numbers)):
            return ColumnType(dtype, missing)
    return ColumnType(pl.String)


def _single_spaced(text: str) -> str:
    if not any(odd in text for odd in ("\t", "  ", " \n", "\n ")) and text[:1] != " ":
        return text
    spaced = (
        re.sub(r'("[^"\n]*")|[ \t]+', lambda match: match[1] or " ", text)
        if '"' in text
        else re.sub(r"[ \t]+", " ", text)
    )
    return spaced.replace(" \n", "\n").replace("\n ", "\n").lstrip(" ")


def _rows(text: str, separator: str, lines_before: int, **dialect: Any) -> Iterator[Row]:
    """Parses rows with the csv module, leaving out empty lines."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, **dialect)
    line = lines_before + 1
    try:
        for cells in reader:
            if len(cells) > 1 or "".join(cells).strip():
                yield Row(line, cells)
            line = lines_before + reader.line_num + 1
    except csv.Error as error:
        if dialect:
            raise ValueError(f"Line {line} cannot be read; check its quotes ({error}).") from None


def _checked_rows(text: str, separator: str, lines_before: int) -> list[Row]:
    try:
        return list(_rows(text, separator, lines_before, strict=True))
    except ValueError:
        if separator != "\t":
            raise
    # Many programs write tab-separated text without quoting, so there a quote may be a character.
    rows = _rows(text, separator, lines_before, quoting=csv.QUOTE_NONE)
    return [row._replace(cells=[*map(_unquoted, row.cells)]) for row in rows]


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell


def _first_rows(head: str, separator: str) -> list[Row]:
    text = _single_spaced(head) if separator == " " else head
    rows = (row for row in _rows(text, separator, 0) if row.filled)
    return list(itertools.islice(rows, SNIFFED_ROWS))


def _fit(rows: list[Row], separator: str, options: ReadOptions) -> tuple[float, ...]:
    """Scores a separator by how much its rows look like a table. Higher is better.

    A table has several columns, rows of one width, and numeric cells. DuckDB's sniffer misses
    spaces, and fails under a title. CleverCSV's splits "2,07 37,5 cat" at its commas, and
    tab-separated sentences at their spaces.
    """
    if not rows:
        return (0,)
    width = usual_width(rows)
    regular = [row for row in rows if len(row.cells) == width]
    # Under a wrong separator, a quoted cell of several lines falls apart into several rows.
    lines = _line_count(regular) / _line_count(rows)
    if width == 1:  # One column is likely only if the model was fitted on one.
        return len(options.known_names) == 1, lines, 0
    if len(options.known_names) == 1 and {*options.known_names} < {*rows[0].filled}:
        return 2, lines, 0  # The header has that one column, and others.
    cells = [cell.strip() for row in regular[-20:] for cell in row.cells]
    figures = sum(looks_numeric(cell) and " " not in cell for cell in cells) / len(cells)
    is_table = len(regular) > len(rows) / 4
    if separator != " ":
        return is_table, lines, figures
    # Spaces also stand inside cells, and after other separators.
    leftovers = sum(cell.endswith((",", ";", "|")) for cell in cells)
    return is_table and leftovers <= len(cells) / 4, lines, 0.7 * figures


def _line_count(rows: list[Row]) -> int:
    return sum(1 + "".join(row.cells).count("\n") for row in rows)


def _regular_frame(block: str, separator: str, types: list[ColumnType]) -> pl.DataFrame | None:
    """Parses a block with Polars, or returns None unless each line is one full row or is empty.

    An added column, "is_row", is False for the empty lines.
    """
    has_quotes = '"' in block
    if not block or END in block or (has_quotes and separator != " " and f'{separator} "' in block):
        return None
    is_typed = any(one.dtype != pl.String for one in types)
    if is_typed and _has_padded_number(block, separator, has_quotes):
        return None  # Parsing a number would lose the leading zero that marks a code.
    frame = _parsed(block.encode(), separator, types)
    if frame is None or (has_quotes and frame.height != block.count("\n")):
        return None
    if not frame[:, -1].null_count():
        return frame.with_columns(is_row=True)
    # A short row and an empty line look like empty cells, so mark where each line ends.
    is_row = pl.Series([block]).str.split("\n")[0][:-1] != ""
    marked = _parsed(
        block.encode().replace(b"\n", f"{separator}{END}\n".encode()),
        separator,
        [ColumnType(pl.String)] * (len(types) + 1),
    )
    if marked is None or not frame.height == marked.height == len(is_row):
        return None
    return (
        frame.with_columns(is_row=is_row) if (marked[:, -1].is_not_null() == is_row).all() else None
    )


def _has_padded_number(block: str, separator: str, has_quotes: bool) -> bool:
    # With few and literal starts, the search skips ahead by SIMD.
    edge, quote = rf"(?:\n|\x{{{ord(separator):x}}})", '"?' * has_quotes
    pattern = rf"{edge}{quote}0[0-9]+{quote}{edge}"
    return bool(pl.Series([f"\n{block}"]).str.contains(pattern)[0])


def _parsed(content: bytes, separator: str, types: list[ColumnType]) -> pl.DataFrame | None:
    schema = {f"cell {j}": one.dtype for j, one in enumerate(types)}
    missing = {name: one.missing for name, one in zip(schema, types, strict=True) if one.missing}
    try:
        return pl.read_csv(
            b"\n" + content,  # Polars would take a start such as x^ for compressed data.
            skip_lines=1,
            has_header=False,
            separator=separator,
            schema=schema,
            null_values=missing or None,
        )
    except pl.exceptions.PolarsError:
        return None


def _table_from_rows(rows: list[Row], layout: Layout, separator: str) -> Table:
    cells = [_fitted(row, layout.width, separator) for row in rows]
    schema = {f"cell {j}": pl.String for j in range(layout.width)}
    frame = pl.DataFrame(cells, schema, orient="row")
    return _table(frame, np.array([row.line for row in rows], np.int64), layout, separator)


def _fitted(row: Row, width: int, separator: str) -> list[str]:
    """A row's cells, exactly `width` of them. Raises if the row does not fit the table."""
    cells = row.cells
    if not row.filled:
        return [""] * width
    for lines in (cell.split("\n")[1:-1] for cell in cells if "\n" in cell and separator != " "):
        if lines and all(line.count(separator) == width - 1 > 0 for line in lines):
            raise ValueError(
                f"Line {row.line} has a stray quote, which takes in the rows after it."
            )
    if len(cells) > width and separator == "\t" and len(row.filled) == width:
        return row.filled  # Tabs were doubled to line the columns up.
    if len(cells) < width or "".join(cells[width:]).strip():
        shown = separator.join(cells)
        raise ValueError(
            f"Line {row.line} has {len(cells)} cells where the table has {width}: {shown!r:.70}. "
            f"Mend it, leave it out with --skip-rows {row.line}, or check the --separator."
        )
    return cells[:width]


def _table(frame: pl.DataFrame, lines: Array, layout: Layout, separator: str) -> Table:
    frame.columns = unique_names(layout.header or [""] * layout.width)
    separator = separator if layout.width > 1 else ","
    return Table(frame, lines, notes=layout.notes, header=layout.header, separator=separator)
