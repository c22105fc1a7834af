"""Reads delimited text into named columns of cells."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

SEPARATORS = ("\t", ";", ",", "|", " ")
ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]  # What editors and spreadsheets write.

# How many rows are looked at to choose the separator.
SNIFFED_ROWS = 200

_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")


class Row(NamedTuple):
    line: int  # Counted from 1, as an editor shows it.
    cells: list[str]


class Table(NamedTuple):
    names: list[str]
    rows: list[Row]  # Each as wide as `names`.
    notes: list[str]  # What was decided, for the user.


def looks_numeric(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def read_table(path: Path) -> Table:
    decoded = charset_normalizer.from_bytes(
        path.read_bytes(), cp_isolation=ENCODINGS, threshold=1
    ).best()
    if decoded is None:
        raise ValueError(f"{path} is not a text file. Save it as CSV.")
    text = str(decoded)
    separator = max(SEPARATORS, key=lambda candidate: _fit(_split(text, candidate, SNIFFED_ROWS)))
    rows = _split(text, separator)
    if not rows:
        raise ValueError(f"{path} is empty.")
    return _without_empty_columns(_find_header(rows, separator, path))


def _split(text: str, separator: str, most: int | None = None) -> list[Row]:
    """The rows that hold anything, with the spaces around cells removed."""
    lines: Iterable[str] = io.StringIO(text, newline=None)
    if separator == " ":
        lines = (re.sub(r"[^\S\n]", " ", line).strip(" \n") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = (Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    try:
        return list(itertools.islice((row for row in rows if any(row.cells)), most))
    except csv.Error as error:
        if most:
            return []  # Then this is not the separator.
        raise ValueError(f"Line {reader.line_num} cannot be read: {error}.") from None


def _usual_width(rows: list[Row]) -> int:
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def _fit(rows: list[Row]) -> tuple[bool, float, float]:
    """How much some rows look like a table: several columns, one width, and numeric cells."""
    if not rows:
        return False, 0, 0
    width = _usual_width(rows)
    regular = [row for row in rows if len(row.cells) == width]
    numeric = sum(looks_numeric(cell) for row in regular for cell in row.cells)
    return width > 1, round(len(regular) / len(rows), 1), numeric / (width * len(regular))


def _is_data(row: Row) -> bool:
    filled = [cell for cell in row.cells if cell]
    return 2 * sum(map(looks_numeric, filled)) >= len(filled) and len(row.cells) > 1


def _find_header(rows: list[Row], separator: str, path: Path) -> Table:
    """The header is the last row before the data that is wide enough; titles stand above it."""
    width = _usual_width(rows)
    if width < 2:
        raise ValueError(
            f"{path} has only one column, or a separator other than , ; | tab or space."
        )
    start = next((i for i, row in enumerate(rows) if _starts_data(rows, i, width)), 1)
    above, data = rows[:start], rows[start:]
    notes = []
    header = next((row for row in reversed(above) if _is_header(row, width)), None)
    if header is None:
        names = [f"column {number}" for number in range(1, width + 1)]
        notes.append("no header was found")
    else:
        if separator != " ":  # Between spaces, any title may have as many words as the header.
            _refuse_second_header(above, header, width)
        # R writes no name over its row names.
        names = [""] * (width - len(header.cells)) + header.cells[:width]
    if skipped := [str(row.line) for row in above if row is not header]:
        notes.append(
            f"skipped line{'s' * (len(skipped) > 1)} {', '.join(skipped[:5])} above the data"
        )
    if not data:
        raise ValueError(f"{path} has a header but no rows.")
    return Table(names, [_fitted(row, width) for row in data], notes)


def _starts_data(rows: list[Row], position: int, width: int) -> bool:
    cells = rows[position].cells
    numbered = [cell for cell in cells if cell][: width - 1]
    if position == 0 and len(numbered) > 2 and numbered == [str(i) for i in range(len(numbered))]:
        return False  # The header of a frame whose columns have no names.
    return _is_data(rows[position]) and 2 * sum(map(bool, cells)) > width


def _is_header(row: Row, width: int) -> bool:
    filled = sum(map(bool, row.cells))
    return len(row.cells) >= width - 1 and not any(row.cells[width:]) and 2 * filled >= width


def _refuse_second_header(above: list[Row], header: Row, width: int) -> None:
    for row in above:
        if row.line == header.line - 1 and len(row.cells) == width and all(row.cells):
            raise ValueError(
                f"Line {header.line} has text where numbers belong, or else both it and line "
                f"{row.line} are headers. Keep one header, with numbers below it."
            )


def _fitted(row: Row, width: int) -> Row:
    if len(row.cells) < width or any(row.cells[width:]):
        shown = " ".join(row.cells)
        raise ValueError(
            f"Line {row.line} has {len(row.cells)} cells where the table has {width}: {shown!r:.70}"
        )
    return Row(row.line, row.cells[:width])


def _without_empty_columns(table: Table) -> Table:
    kept = [
        j for j, name in enumerate(table.names) if name or any(row.cells[j] for row in table.rows)
    ]
    if len(kept) == len(table.names):
        return table
    rows = [Row(row.line, [row.cells[j] for j in kept]) for row in table.rows]
    return Table([table.names[j] for j in kept], rows, table.notes)
