"""Finds the header and the start of the data among the first rows of a file."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nearkin.tables.table import listed, plain_name
from nearkin.tables.values import MISSING_AMONG_NUMBERS

# Numbers and dates, however they are written.
_FIGURE = re.compile(r"[-+\N{MINUS SIGN}($€£ ]*[.,]?\d[-+\d.,:/'\sTZeE]*[%)$€£]?")
_QUANTITY = re.compile(r"\W*\d")  # Such as "5 kg".

# How many rows are looked at to find the header.
SNIFFED_ROWS = 200

# Rows under the header are taken for more of it only on the evidence of this many rows of data, or
# of twice as many where no column holds numbers.
FEWEST_DATA_ROWS = 10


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
    header_line: int | None = None
    skipped: Sequence[range] = ()  # Lines to leave out, counted from 1.
    format: str | None = None  # "delimited", "json", "arff" or "libsvm"
    separator: str | None = None
    sheet: str | None = None
    needs_sheet: bool = True  # If not, `sheet` is ignored for a file that has none.
    encoding: str | None = None
    known_names: Collection[str] = ()  # A model's column names, which help to find the header.
    spreads_arrays: bool = False  # Whether even a wide NumPy array becomes separate columns.
    part: str | None = None  # "train" or "test", for a caller that uses an npz file's test set.
    keeps_text: bool = True  # If not, plain numbers may arrive as numbers, which is faster.
    is_held_whole: bool = False  # If not, it is used a slice at a time and may be of any size.

    def skips(self, line: int) -> bool:
        return any(line in lines for lines in self.skipped)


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
        self.width, self.row_count = width, len(rows)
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
        # A column that is empty throughout, as after a trailing separator, is no evidence.
        return any(
            seen[cell.strip()] > 1 and set(seen) != {""}
            for seen, cell in zip(self.values, row.cells, strict=False)
        )

    def describes_columns(self, row: Row, is_training: bool) -> bool:
        """Whether a row under the header is more of it, such as units or a survey's questions.

        None of its cells may occur again in its column, and none may be a number where numbers go.
        """
        cells = {j: cell.strip() for j, cell in enumerate(row.cells[: self.width])}
        cells = {j: cell for j, cell in cells.items() if not _is_missing(cell)}
        if any(self.values[j][cell] > 1 for j, cell in cells.items()):
            return False
        if self.figures:
            has_number = any(looks_numeric(cells[j]) for j in self.figures if j in cells)
            has_quantity = any(_QUANTITY.match(cells[j]) for j in self.figures if j in cells)
            return self.row_count > FEWEST_DATA_ROWS and not (has_number or has_quantity)
        # A row of nothing but rare words may be real, and `predict` must not lose it.
        repeat = [4 * len(seen) <= seen.total() for seen in self.values]
        is_enough = self.row_count > 2 * FEWEST_DATA_ROWS and len(cells) == self.width > 1
        return is_training and is_enough and all(repeat)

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
    width = usual_width([row for row in rows if row.line >= (options.header_line or 0)] or rows)
    body = _Body(rows, width)
    wide = [row for row in rows if body.is_wide(row)] or rows
    header = _named_header(rows, options.known_names)
    if options.header_line is not None:
        header = next((row for row in rows if row.line == options.header_line), None)
        if header is None:
            raise ValueError(
                f"--header-row is {options.header_line}, but that line is empty, is skipped, or is "
                f"not among the first {SNIFFED_ROWS} that hold anything."
            )
    elif options.has_header is not None:
        header = (header or wide[0]) if options.has_header else None
    elif header is None and (body.figures or not _are_made_up(options.known_names)):
        header = _detect_header(wide, body, titles_may_be_wide)

    if header is None:
        first = next(row for row in rows if row is wide[0] or all(map(looks_numeric, row.filled)))
        above, names, notes = first.line - 1, None, ["no header was found"]
    else:
        below = [row for row in rows if row.line > header.line]
        further = [] if options.header_line else _further_headers(below, body, options)
        first, above = header, [header, *further][-1].line
        names = _names(header, below[len(further) :], body)
        notes = [f"skipped {_lines(further)} as more of the header (--header-row)"] * bool(further)
    if skipped := [row for row in rows if row.line < first.line]:
        notes.append(f"skipped {_lines(skipped)} above the table")
    return Layout(width, names, above, notes)


def _are_made_up(names: Collection[str]) -> bool:
    """Whether a model was fitted on a table without a header."""
    return bool(names) and all(re.fullmatch(r"column \d+", name) for name in names)


def _lines(rows: list[Row]) -> str:
    return f"line{'s' * (len(rows) > 1)} {listed([row.line for row in rows])}"


def _further_headers(below: list[Row], body: _Body, options: ReadOptions) -> list[Row]:
    is_training = not options.known_names
    rows = list(
        itertools.takewhile(lambda row: body.describes_columns(row, is_training), below[:4])
    )
    # A first row with nothing where the numbers go is data with missing values.
    cells = rows[0].cells if rows else []
    words = [j for j in body.figures if j < len(cells) and not _is_missing(cells[j])]
    return rows if words or not body.figures else []


def _names(header: Row, below: list[Row], body: _Body) -> list[str]:
    width = body.width
    cells, missing = header.cells[:width], [""] * (width - len(header.cells))
    if not missing or not any("".join(row.cells[len(cells) :]).strip() for row in below):
        return cells + missing  # The rows end in a separator.
    are_row_names = len({row.cells[0] for row in below}) == len(below)
    if len(missing) == 1 and (are_row_names or body.figures == list(range(1, width))):
        return missing + cells  # R writes no name over its first column.
    raise ValueError(
        f"The header on line {header.line} has {len(cells)} names, but the rows have {width} "
        f"cells. Add the missing names, or use --skip-rows {header.line} --no-header."
    )


def _named_header(rows: list[Row], known_names: Collection[str]) -> Row | None:
    if len(known_names) > 1 and set(known_names) <= set(rows[0].filled):
        return rows[0]  # Names that are numbers count only if all of them are there.
    names = {plain_name(name) for name in known_names if not looks_numeric(name)}
    for row in rows[:50] if names else []:
        if 2 * len(names & {plain_name(cell) for cell in row.cells}) > len(names):
            return row
    return None


def _detect_header(wide: list[Row], body: _Body, titles_may_be_wide: bool) -> Row | None:
    """The row that looks like a header, unlike the data below it, or None if there is none."""
    if _counts_columns(wide[0], wide) or body.is_scale(wide[0]):
        has_names_below = len(wide) > 2 and body.figures and not body.is_data(wide[1])
        return wide[1] if has_names_below else wide[0]
    if body.is_data(wide[0]):
        return None
    if not body.figures:
        return wide[0]
    above = wide[: next((i for i, row in enumerate(wide) if body.is_data(row)), 1)]
    if titles_may_be_wide:
        return above[-1]
    pairs = itertools.pairwise(above)
    start = max((j + 1 for j, pair in enumerate(pairs) if _is_title(*pair)), default=0)
    # A row of groups has fewer different cells than the names, and so has one of units.
    return max(above[start:], key=lambda row: len(set(row.filled)))


def _is_title(row: Row, following: Row) -> bool:
    """Whether a row that is as wide as the table is set apart, is a comment, or holds a date."""
    is_dated = any(map(looks_numeric, row.filled)) and not any(map(looks_numeric, following.filled))
    is_apart = following.line > row.line + 1 + "".join(row.cells).count("\n")
    return is_dated or is_apart or row.cells[0].startswith("# ")
