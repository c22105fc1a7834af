"""A table as it was read: named columns whose cells are still as they were typed."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from nearkin.support.arrays import Array

MOST_COLUMNS = 20_000
MOST_CELLS = 2**32  # The limit for a table that is held whole: 34 GB as float64.

# What a column can be declared to be. Ordered categories are a tuple of their levels, lowest first.
Kind = str | tuple[str, ...]
NUMBER, CATEGORY, DATE = "number", "category", "date"


@dataclass(frozen=True)
class Table:
    """A Polars frame, with the source line of each row and what its format says about it."""

    frame: pl.DataFrame
    lines: Array  # For each row, its number in the source.
    line_word: str = "Line"
    notes: list[str] = field(default_factory=list)  # What was decided, for the user.
    header: Sequence[str] | None = None  # As typed. None if the names were made up.
    separator: str = ","
    label: str | None = None  # The label column, if the format names one.
    kinds: Mapping[str, Kind] = field(default_factory=dict)  # Those that the format declares.
    not_na: Sequence[str] = ()  # Categories that the format declares, which may look missing.
    sheet: str | None = None  # The sheet that was read, if the workbook has others.
    is_array: bool = False  # Whether it is a bare NumPy array, whose last column is no label.
    has_test_set: bool = False  # Whether its file has one beside it.
    absent_is_zero: bool = False  # Whether the format leaves out columns of zeros.
    absent_is_missing: bool = False  # Whether it leaves out columns of missing values.

    def place(self, row: int) -> str:
        """Where a row is in the source, such as "Line 12", for messages."""
        return f"{self.line_word} {self.lines[row]}"

    def where(self, is_kept: Array) -> Table:
        if is_kept.all():
            return self
        return replace(self, frame=self.frame.filter(is_kept), lines=self.lines[is_kept])

    def part(self, rows: slice) -> Table:
        return replace(self, frame=self.frame[rows], lines=self.lines[rows])

    def renamed(self, names: Sequence[str]) -> Table:
        frame = self.frame.clone()
        frame.columns = list(names)
        return replace(self, frame=frame)

    def is_blank(self) -> Array:
        """For each row, whether all its cells are empty."""
        return self.rows_with([""] * self.frame.width)

    def rows_with(self, wanted: Sequence[str]) -> Array:
        """For each row, whether its cells are these, apart from spaces around them."""
        rows = np.arange(self.frame.height)
        for column, text in zip(self.frame, wanted, strict=True):
            cells = column if len(rows) == len(column) else column.gather(rows)
            if cells.dtype == pl.String:
                rows = rows[(cells.str.strip_chars().fill_null("") == text).to_numpy()]
            else:
                rows = rows[cells.is_null().to_numpy() & (not text)]
            if not len(rows):
                break
        return np.isin(np.arange(self.frame.height), rows)

    def find(self, wanted: str) -> str:
        """Returns the name of a column that is given by name, in any case, or by number from 1."""
        names = self.frame.columns
        matches = matching_names(wanted, names)
        if not matches and wanted.isdecimal() and 1 <= int(wanted) <= len(names):
            return names[int(wanted) - 1]
        if len(matches) != 1:
            problem = "Several columns are" if matches else "No column is"
            raise ValueError(f"{problem} named {wanted!r}. The columns are {listed(names, 30)}.")
        return matches[0]


def plain_name(name: str) -> str:
    """A name for loose matching, which ignores case, underscores and extra spaces."""
    return " ".join(name.replace("_", " ").casefold().split())


def matching_names(wanted: str, names: Sequence[str]) -> list[str]:
    if wanted in names:
        return [wanted]
    return [name for name in names if plain_name(name) == plain_name(wanted)]


def unique_names(header: Iterable[str]) -> list[str]:
    """Column names from a header, with blank ones filled in and repeated ones numbered."""
    names: dict[str, None] = {}
    for position, typed in enumerate(header, 1):
        name = base = safe_name(typed.strip()) or f"column {position}"
        repeat = 1
        while name in names:
            repeat += 1
            name = f"{base} ({repeat})"
        names[name] = None
    require_width(len(names))
    return list(names)


def safe_name(name: str) -> str:
    """Adds a space to a name that Polars would take for a pattern. Loose matching ignores it."""
    return name + " " * (name == "*" or (name.startswith("^") and name.endswith("$")))


def series_of(cells: Sequence[Any]) -> pl.Series:
    """A column from Python values, with None for a missing one. It is text unless all are numbers.

    A number must not be read again under a model's decimal mark, so among text, 1.234 becomes
    1.2340, which has only one reading.
    """
    types = set(map(type, cells)) - {type(None)}
    if types == {datetime.timedelta}:
        return pl.Series(cells, dtype=pl.Duration)
    if types and types <= {int, float} and all(abs(one) < 2**53 for one in cells if one):
        return pl.Series(cells, dtype=pl.Float64 if float in types else pl.Int64, strict=False)
    text = cells if types <= {str} else [one if one is None else _as_text(one) for one in cells]
    return pl.Series(text, dtype=pl.String)


def _as_text(cell: Any) -> str:
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float | np.floating):
        return re.sub(r"^-?[1-9]\d{0,2}\.\d{3}$", r"\g<0>0", str(cell))
    return str(cell)


def require_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(
            f"The table has {columns:,} columns, and the limit is {MOST_COLUMNS:,}. The estimators "
            "take wider arrays and sparse matrices."
        )


def require_size(rows: int, columns: int) -> None:
    """Refuses too many cells, for the formats in which a small file can hold a huge table."""
    if rows * columns > MOST_CELLS:
        raise ValueError(
            f"The table has {rows:,} x {columns:,} cells or more; the limit is {MOST_CELLS:,}. "
            "Parquet may be larger with --scheduler, and the estimators take sparse matrices."
        )


def listed(values: Sequence[object], most: int = 8) -> str:
    shown = ", ".join(f"{value!r:.60}" for value in values[:most])
    return shown + f" and {len(values) - most:,} more" * (len(values) > most)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
