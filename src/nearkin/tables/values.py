"""Reads cells as numbers, in any country's notation, and recognises missing values."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, NoReturn

import numpy as np
import polars as pl

from nearkin.support.arrays import Array, evenly_spaced
from nearkin.tables.table import Table

# These are in lower case. The first set means a missing value in any column. The second does so
# only among numbers or dates, since a word such as "none" may well be a category.
MISSING_SPELLINGS = frozenset(
    {"", "?", "na", "n/a", "nan", "null", "<na>", "nat"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
MISSING_AMONG_NUMBERS = MISSING_SPELLINGS | {
    "none",
    "-",
    "--",
    ".",
    "n.a.",
    "\N{EN DASH}",
    "\N{EM DASH}",
}

# A column's kind is first guessed from this many of its cells.
SAMPLE_CELLS = 1000

_EXPONENT = r"([eE][-+]?\d+)?$"
_BY_MARK = {
    ".": r"^[-+]?(([1-9]\d{0,2}([, ']\d{3})+|\d+)(\.\d*)?|\.\d+)" + _EXPONENT,
    ",": r"^[-+]?(([1-9]\d{0,2}([. ']\d{3})+|\d+)(,\d*)?|,\d+)" + _EXPONENT,
}


@dataclass(frozen=True)
class Conventions:
    """What the user has said about how cells are written."""

    na: Sequence[str] = ()  # More spellings of a missing value.
    decimal: str | None = None  # "." or ","
    dates: str | None = None  # "dmy" or "mdy"


class Reading(NamedTuple):
    """A column read as numbers. A *stray* is a cell that is neither a number nor missing."""

    numbers: Array  # NaN for missing values and for strays.
    strays: Array  # The rows of the strays.


def is_missing(cells: pl.Series, spellings: Collection[str]) -> pl.Series:
    wanted = [spelling.strip().lower() for spelling in spellings]
    return cells.str.strip_chars().str.to_lowercase().is_in(wanted).fill_null(True)


def sample_of(cells: pl.Series) -> pl.Series:
    cells = cells.drop_nulls()
    return cells.gather(evenly_spaced(len(cells), SAMPLE_CELLS)) if len(cells) else cells


def filled_sample(cells: pl.Series) -> pl.Series:
    """A sample of the cells, without missing values."""
    sample = sample_of(cells)
    return sample.filter(~is_missing(sample, MISSING_AMONG_NUMBERS))


def with_strays(cells: pl.Series, numbers: Array, na: Collection[str]) -> Reading:
    """Pairs parsed numbers with the rows that gave NaN although their cells are not missing."""
    (unread,) = np.isnan(numbers).nonzero()
    if len(unread):
        unread = unread[~is_missing(cells.gather(unread), [*MISSING_AMONG_NUMBERS, *na]).to_numpy()]
    return Reading(numbers, unread)


def _floats(cells: pl.Series) -> Array:
    return cells.cast(pl.Float64, strict=False).to_numpy(writable=True)


def _under_each_mark(cells: pl.Series) -> dict[str, Array]:
    """The numbers if the point marks decimals, and if the comma does."""
    text = cells.str.normalize("NFKC").str.strip_chars()
    text = text.str.replace(r"^[\x{2212}\x{2013}]", "-").str.replace(r"^\((.*)\)$", "-$1")
    text = text.str.replace(r"^([-+]?)\p{Sc} ?", "$1").str.replace(r" ?\p{Sc}$", "")
    text = text.str.replace_all(r"\x{2019}", "'")
    found = {}
    for mark, pattern in _BY_MARK.items():
        digits = text.str.replace_all(f"[{',' if mark == '.' else '.'} ']", "")
        numbers = _floats(digits.str.replace(",", ".", literal=True))
        found[mark] = np.where(
            text.str.contains(pattern).fill_null(False).to_numpy(), numbers, np.nan
        )
    return found


def _certain_marks(by_mark: dict[str, Array]) -> set[str]:
    """The decimal marks that some cell needs, because it cannot be read with the other mark."""
    point, comma = (np.isfinite(by_mark[mark]) for mark in ".,")
    return {mark for mark, only in [(".", point > comma), (",", comma > point)] if only.any()}


def common_unit(cells: pl.Series) -> str | None:
    """The unit, such as "kg", that follows a number in most of the cells, or None."""
    sample = filled_sample(cells)
    units = sample.str.extract(r"^\s*[-+]?[\d.,]*\d\s?(%|[\p{L}°][\p{L}\p{No}/]{0,9})\s*$")
    counts = units.drop_nulls().value_counts(sort=True)
    return counts[0, 0] if len(counts) and counts[0, 1] > 0.8 * len(sample) else None


def without_unit(cells: pl.Series, unit: str | None) -> pl.Series:
    if unit == "%":  # A bare 0.5 might be 50% or 0.5%, so it is made unreadable.
        text = cells.cast(pl.String).str.strip_chars()
        return text.str.replace(r"(\d)$", "${1}?").str.strip_suffix(unit)
    if unit is None or cells.dtype != pl.String:
        return cells
    return cells.str.strip_chars().str.strip_suffix(unit)


def numeric_share(cells: pl.Series) -> float:
    """The share of numbers in a sample of the cells that are not missing."""
    sample = filled_sample(cells)
    is_number = np.isfinite(_floats(sample))
    if not is_number.all() and sample.str.contains(r"\d").any():
        is_number |= np.isfinite(np.fmax(*_under_each_mark(sample).values()))
    return float(is_number.mean()) if len(sample) else 1.0


class NumberReader:
    """Reads a table's columns as numbers, and works out which mark is the decimal one.

    Where 1,234 or 1.234 could mean two things, its column decides, or else the whole table.
    """

    def __init__(self, table: Table, conventions: Conventions) -> None:
        self.table, self.conventions = table, conventions

    @cached_property
    def _comma_columns(self) -> list[str]:
        """The columns that certainly have decimal commas."""
        samples = (sample_of(one) for one in self.table.frame if one.dtype == pl.String)
        return [
            sample.name
            for sample in samples
            if sample.str.contains(",", literal=True).any()
            and numeric_share(sample) > 0.9
            and "," in _certain_marks(_under_each_mark(sample))
        ]

    def _has_decimal_points(self) -> bool:
        samples = (sample_of(one) for one in self.table.frame if one.dtype == pl.String)
        return any(
            numeric_share(sample) > 0.9 and "." in _certain_marks(_under_each_mark(sample))
            for sample in samples
        )

    @property
    def has_decimal_commas(self) -> bool:
        given = self.conventions.decimal
        return given == "," if given else bool(self._comma_columns)

    def read(self, cells: pl.Series) -> Reading:
        na = self.conventions.na
        if cells.dtype != pl.String:
            numbers = _floats(cells)
            numbers[np.isin(numbers, _floats(pl.Series(list(na), dtype=pl.String)))] = np.nan
            return Reading(numbers, np.empty(0, np.intp))
        numbers = self._plain_numbers(cells)
        if na:
            numbers[is_missing(cells, na).to_numpy()] = np.nan
        reading = with_strays(cells, numbers, na)
        if not len(reading.strays):
            return reading
        numbers = self._formatted_numbers(cells)
        numbers[is_missing(cells, na).to_numpy()] = np.nan
        return with_strays(cells, numbers, na)

    def _plain_numbers(self, cells: pl.Series) -> Array:
        """A fast path that reads the cells that cannot be misread, and leaves the others NaN."""
        cells = cells.str.strip_chars()
        if not self.has_decimal_commas:
            return _floats(cells)
        if cells.name not in self._comma_columns:
            return _floats(cells.str.replace(".", "#", literal=True))
        return _floats(cells.str.replace_many([".", ","], ["#", "."]))

    def _formatted_numbers(self, cells: pl.Series) -> Array:
        by_mark = _under_each_mark(cells)
        if self.conventions.decimal:
            return by_mark[self.conventions.decimal]
        numbers: Array = np.fmax(*by_mark.values())
        (doubtful,) = (numbers > np.fmin(*by_mark.values())).nonzero()
        if len(doubtful):
            marks = _certain_marks(by_mark) or self._tables_marks(cells[int(doubtful[0])])
            if len(marks) != 1:
                self._refuse_doubt(cells, int(doubtful[0]))
            numbers[doubtful] = by_mark[marks.pop()][doubtful]
        return numbers

    def _tables_marks(self, cell: str) -> set[str]:
        """The decimal mark that the whole table implies for an ambiguous cell, if any."""
        if not self._comma_columns:
            return {"."} if "," not in cell or self._has_decimal_points() else set()
        # Among decimal commas, 1.234 is as often pasted from elsewhere as it is a thousand.
        return {","} if "," in cell and not self._has_decimal_points() else set()

    def _refuse_doubt(self, cells: pl.Series, row: int) -> NoReturn:
        raise ValueError(
            f"{self.table.place(row)} has {cells[row]!r} in column {cells.name!r}, whose mark may "
            "be for decimals or thousands. Say which marks decimals with --decimal."
        )
