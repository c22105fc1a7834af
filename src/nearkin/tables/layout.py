"""Finds the header and the start of the data among the first rows of a file."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from nearkin.tables.table import listed, plain_name
from nearkin.tables.values import MISSING_AMONG_NUMBERS

# Numbers and dates, however they are written.
_FIGURE = re.compile(r"[-+\N{MINUS SIGN}($€£ ]*[.,]?\d[-+\d.,:/'\sTZeE]*[%)$€£]?")


class Row(NamedTuple):
    """One row of a file, as text."""

    line: int  # Counted from 1, as an editor shows it.
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]


@dataclass(frozen=True)
class ReadOptions:
    """What the caller knows about a file, and how it should be read."""

    has_header: bool | None = None  # None to detect it.
    sheet: str | None = None
    encoding: str | None = None
    known_names: Collection[str] = ()  # A model's column names, which help to find the header.
    keeps_text: bool = True  # If not, plain numbers may arrive as numbers, which is faster.
    is_held_whole: bool = False  # If not, it is used a slice at a time and may be of any size.


class Layout(NamedTuple):
    """A table's width and header, and the line after which its data starts."""

    width: int
    header: list[str] | None
    last_line_above: int
    notes: list[str]


def looks_numeric(cell: str) -> bool:
    """Whether a cell looks like a number or a date."""
    return _FIGURE.fullmatch(cell.strip()) is not None


def usual_width(rows: list[Row]) -> int:
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


class _Body:
    """What the data rows look like, column by column, so that a header can be told from them."""

    def __init__(self, rows: list[Row], width: int) -> None:
        self.width = width
        regular = [row.cells for row in rows if len(row.cells) == width]
        regular = regular[:1] + [cells for cells in regular[1:] if cells != regular[0]]
        later = regular[len(regular) // 2 :]
        self.values = [Counter(map(str.strip, cells)) for cells in zip(*regular, strict=True)]
        columns = (
            [cell for cell in cells if not _is_missing(cell)] for cells in zip(*later, strict=True)
        )
        self.filled_count = sum(bool(set(one) - {""}) for one in self.values)
        self.figures = [
            j
            for j, cells in enumerate(columns)
            if sum(map(looks_numeric, cells)) > 0.8 * len(cells)
        ]

    def is_wide(self, row: Row) -> bool:
        """Whether a row fills enough of the columns to be a header or data, rather than a title."""
        fits = len(row.cells) >= self.width - 1 and not "".join(row.cells[self.width :]).strip()
        return fits and 2 * len(row.filled) > self.filled_count

    def is_data(self, row: Row) -> bool:
        cells = [row.cells[j] for j in self.figures if j < len(row.cells)]
        cells = [cell for cell in cells if not _is_missing(cell)]
        if cells:
            return 2 * sum(map(looks_numeric, cells)) > len(cells)
        if self.figures and len(row.cells) == self.width:
            return True  # Missing values where the numbers go.
        recurring = [
            seen[cell.strip()] > 1 for seen, cell in zip(self.values, row.cells, strict=False)
        ]
        return any(recurring)

    def is_scale(self, row: Row) -> bool:
        """Whether a row is a header like "400, 410, label": ordered numbers and a unique word."""
        numbers = [float(cell) for cell in row.filled if re.fullmatch(r"\d+(\.\d+)?", cell)]
        is_ordered = numbers in (sorted(set(numbers)), sorted(set(numbers), reverse=True))
        return (
            len(numbers) > 1
            and is_ordered
            and any(
                not (looks_numeric(cell) or _is_missing(cell) or seen[cell.strip()] > 1)
                and (j in self.figures or list(seen.values()).count(1) == 1 < len(seen) - 1)
                for j, (seen, cell) in enumerate(zip(self.values, row.cells, strict=False))
            )
        )


def _is_missing(cell: str) -> bool:
    return cell.strip().casefold() in MISSING_AMONG_NUMBERS


def _counts_columns(row: Row, rows: list[Row]) -> bool:
    """Whether a row counts up like 0, 1, 2 or 2019, 2020, 2021, while no other row does."""

    def counts(cells: list[str]) -> bool:
        numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 9]
        is_mostly = len(numbers) >= max(3, sum(map(looks_numeric, cells)) - 1)
        return is_mostly and numbers == list(range(numbers[0], numbers[0] + len(numbers)))

    if not counts(row.filled) or any(counts(other.filled) for other in rows if other is not row):
        return False
    # A short run such as 1, 2, 3 may well be data.
    is_from_zero = row.filled[0] == "0" and any("." in "".join(other.cells) for other in rows)
    return is_from_zero or sum(map(str.isdecimal, row.filled)) > 5


def find_layout(rows: list[Row], options: ReadOptions, *, titles_may_be_wide: bool) -> Layout:
    """Finds the layout of a file from its first non-empty rows."""
    width = usual_width(rows)
    body = _Body(rows, width)
    wide = [row for row in rows if body.is_wide(row)] or rows
    header = _named_header(rows, options.known_names)
    if options.has_header is not None:
        header = (header or wide[0]) if options.has_header else None
    elif header is None:
        header = _detect_header(wide, body, titles_may_be_wide)

    if header is None:
        first = next(row for row in rows if row is wide[0] or all(map(looks_numeric, row.filled)))
        above, names, notes = first.line - 1, None, ["no header was found"]
    else:
        first, above, notes = header, header.line, []
        names = _names(header, [row for row in rows if row.line > above], width)
    if skipped := [row.line for row in rows if row.line < first.line]:
        notes.append(f"skipped line{'s' * (len(skipped) > 1)} {listed(skipped)} above the table")
    return Layout(width, names, above, notes)


def _names(header: Row, below: list[Row], width: int) -> list[str]:
    cells, missing = header.cells[:width], [""] * (width - len(header.cells))
    if not missing or not any("".join(row.cells[len(cells) :]).strip() for row in below):
        return cells + missing  # The rows end in a separator.
    if len(missing) == 1 and len({row.cells[0] for row in below}) == len(below):
        return missing + cells  # R writes no name over its row names.
    raise ValueError(
        f"The header on line {header.line} has {len(cells)} names, but the rows have {width} cells."
    )


def _named_header(rows: list[Row], known_names: Collection[str]) -> Row | None:
    names = {plain_name(name) for name in known_names if not looks_numeric(name)}
    for row in rows[:50] if names else []:
        if 2 * len(names & {plain_name(cell) for cell in row.cells}) > len(names):
            return row
    return None


def _detect_header(wide: list[Row], body: _Body, titles_may_be_wide: bool) -> Row | None:
    """The row that looks like a header, unlike the data below it, or None if there is none."""
    if _counts_columns(wide[0], wide) or body.is_scale(wide[0]):
        return wide[0]
    if body.is_data(wide[0]):
        return None
    if not body.figures:
        return wide[0]
    start = next((i for i, row in enumerate(wide) if body.is_data(row)), 1)
    header, before = wide[start - 1], wide[max(start - 2, 0)]
    if start > 1 and not titles_may_be_wide and len(before.filled) >= len(header.filled):
        raise ValueError(
            f"Line {header.line} has text where numbers belong, or else both it and line "
            f"{before.line} are headers. Keep one header, with the data right below it."
        )
    return header
