"""Reads cells as numbers, in any country's notation, and recognises missing values."""

import string
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.support.arrays import Array

# These are in lower case. The words are also real names and codes, such as North America's.
MISSING_WORDS = frozenset({"na", "n/a", "nan", "null", "nat"})
MISSING_SPELLINGS = MISSING_WORDS.union(
    ["", "?", "<na>"], ["#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"]
)
# Stata, SAS and SPSS write these for a missing number.
MISSING_DOTS = frozenset("." + letter for letter in ["", *string.ascii_lowercase])
# Elsewhere, a word such as "none" may well be a category.
MISSING_AMONG_NUMBERS = MISSING_SPELLINGS.union(
    MISSING_DOTS, ["none", "-", "--", "n.a.", "\N{EN DASH}", "\N{EM DASH}"]
)

POINT, COMMA = ".", ","
UNKNOWN_MARK = ""
NO_ROWS = np.empty(0, np.intp)

_EXPONENT = r"([eE][-+]?\d+)?$"
_BY_MARK = {
    POINT: r"^[-+]?(([1-9]\d{0,2}([, ']\d{3})+|\d+)(\.\d*)?|\.\d+)" + _EXPONENT,
    COMMA: r"^[-+]?(([1-9]\d{0,2}([. ']\d{3})+|\d+)(,\d*)?|,\d+)" + _EXPONENT,
}
# Every number matches this, and most text fails it at the first character.
STARTS_LIKE_NUMBER = r"^\W*\d"


@dataclass(frozen=True)
class Conventions:
    """What the user has said about how cells are written."""

    na: Sequence[str] = ()  # More spellings of a missing value.
    decimal: str | None = None  # "." or ","
    dates: str | None = None  # "dmy" or "mdy"
    not_na: Sequence[str] = ()  # Spellings that are values, although they usually mean missing.

    def extended(self, na: Sequence[str] = (), not_na: Sequence[str] = ()) -> "Conventions":
        return replace(self, na=[*na, *self.na], not_na=[*not_na, *self.not_na])

    def missing(self, usual: frozenset[str] = MISSING_SPELLINGS) -> frozenset[str]:
        """The spellings of a missing value, in lower case: the usual ones and the user's."""
        return (usual - lowered(self.not_na)) | lowered(self.na)

    @cached_property
    def missing_among_numbers(self) -> frozenset[str]:
        return self.missing(MISSING_AMONG_NUMBERS)


def lowered(spellings: Collection[str]) -> frozenset[str]:
    return frozenset(spelling.strip().lower() for spelling in spellings)


class Notation(NamedTuple):
    """How a training column wrote its numbers. It decides what 1,234 and 1.234 mean."""

    decimal: str = POINT  # Or COMMA, or UNKNOWN_MARK if both marked decimals.
    has_thousands: bool = False  # Whether the other mark was seen to separate thousands.


class Reading(NamedTuple):
    """A column read as numbers. A *stray* is a cell that is neither a number nor missing."""

    numbers: Array  # NaN for missing values and for strays.
    strays: Array = NO_ROWS  # Their rows.
    ambiguous: Array = NO_ROWS  # The rows that could be read in two ways.


def is_missing(cells: pl.Series, spellings: Collection[str]) -> pl.Series:
    """For each cell, whether it is null or one of these lower-case spellings."""
    return cells.str.strip_chars().str.to_lowercase().is_in(list(spellings)).fill_null(True)


def with_strays(cells: pl.Series, numbers: Array, conventions: Conventions) -> Reading:
    """Blanks the user's missing values, and finds the other cells that gave no number."""
    if conventions.na:
        numbers[is_missing(cells, lowered(conventions.na)).to_numpy()] = np.nan
    (unread,) = np.isnan(numbers).nonzero()
    if len(unread):
        spellings = conventions.missing_among_numbers
        unread = unread[~is_missing(cells.gather(unread), spellings).to_numpy()]
    return Reading(numbers, unread)


def floats(cells: pl.Series) -> Array:
    return cells.cast(pl.Float64, strict=False).to_numpy(writable=True)


def under_each_mark(cells: pl.Series) -> dict[str, Array]:
    """The numbers if the point marks decimals, and if the comma does."""
    text = cells.str.normalize("NFKC").str.strip_chars()
    text = text.str.replace(r"^(\p{Sc} *-|- *\p{Sc})$", "0")  # An accountant's zero.
    text = text.str.replace(r"^[\x{2212}\x{2013}]", "-").str.replace(r"^\((.*)\)$", "-$1")
    text = text.str.replace(r"^([-+]?)\p{Sc} ?", "$1").str.replace(r" ?\p{Sc}$", "")
    text = text.str.replace_all(r"\x{2019}", "'")
    found = {}
    for mark, pattern in _BY_MARK.items():
        digits = text.str.replace_all(f"[{_other(mark)} ']", "")
        numbers = floats(digits.str.replace(COMMA, POINT, literal=True))
        found[mark] = np.where(
            text.str.contains(pattern).fill_null(False).to_numpy(), numbers, np.nan
        )
    return found


def _other(mark: str) -> str:
    return COMMA if mark == POINT else POINT


def _certain_marks(by_mark: dict[str, Array]) -> set[str]:
    """The decimal marks that some cell needs, because it cannot be read with the other mark."""
    point, comma = np.isfinite(by_mark[POINT]), np.isfinite(by_mark[COMMA])
    return {mark for mark, only in [(POINT, point > comma), (COMMA, comma > point)] if only.any()}


def without_unit(cells: pl.Series, unit: str | None) -> pl.Series:
    if unit == "%":  # A bare 0.5 might be 50% or 0.5%, so it is made unreadable.
        text = cells.cast(pl.String).str.strip_chars()
        return text.str.replace(r"(\d)$", "${1}?").str.strip_suffix(unit)
    if unit is None or cells.dtype != pl.String:
        return cells
    return cells.str.strip_chars().str.strip_suffix(unit)


def read_numbers(cells: pl.Series, notation: Notation, conventions: Conventions) -> Reading:
    """Reads cells as numbers, in any notation.

    Only cells such as 1,234 and 1.234 depend on `notation`. A form that it covers keeps its
    meaning, and is ambiguous if other cells contradict that. Any other form is read only if other
    cells prove which mark is the decimal one.
    """
    if cells.dtype != pl.String:
        numbers = floats(cells)
        if conventions.na:
            missing = floats(pl.Series(list(conventions.na), dtype=pl.String))
            numbers[np.isin(numbers, missing)] = np.nan
        return Reading(numbers)
    plain = _plain_numbers(cells, conventions.decimal or notation.decimal)
    if not len((reading := with_strays(cells, plain, conventions)).strays):
        return reading
    by_mark = under_each_mark(cells)
    if conventions.decimal:
        return with_strays(cells, by_mark[conventions.decimal], conventions)
    numbers = np.fmax(*by_mark.values())
    (doubtful,) = (numbers > np.fmin(*by_mark.values())).nonzero()
    marks, is_familiar = _certain_marks(by_mark), np.zeros(len(doubtful), bool)
    if len(doubtful) and notation.decimal:
        has_mark = cells.gather(doubtful).str.contains(notation.decimal, literal=True)
        is_familiar = has_mark.to_numpy() | notation.has_thousands
        marks |= {notation.decimal} if is_familiar.all() else set()
    if len(marks) == 1 and (marks == {notation.decimal} or not is_familiar.any()):
        numbers[doubtful], doubtful = by_mark[marks.pop()][doubtful], NO_ROWS
    return with_strays(cells, numbers, conventions)._replace(ambiguous=doubtful)


def _plain_numbers(cells: pl.Series, decimal: str) -> Array:
    """A fast path for the cells that have no mark but the decimal one. The others give NaN."""
    if decimal != POINT:
        cells = cells.str.replace_many([POINT, COMMA], ["#", POINT if decimal else "#"])
    numbers = floats(cells)
    return floats(cells.str.strip_chars()) if np.isnan(numbers).any() else numbers


class DecimalMarks:
    """Infers the notation of a table's columns from all their cells.

    A column that does not show which mark is its decimal one follows the table's other columns.
    """

    def __init__(self, frame: pl.DataFrame, conventions: Conventions) -> None:
        self.frame, self.conventions = frame, conventions

    def _is_decimal_somewhere(self, mark: str) -> bool:
        texts = [one for one in self.frame if one.dtype == pl.String]
        if not texts or not pl.concat(texts).str.contains(mark, literal=True).any():
            return False
        return any(mark in self._marks_if_numeric(one, mark) for one in texts)

    def _marks_if_numeric(self, cells: pl.Series, mark: str) -> set[str]:
        if not cells.str.contains(rf"^\W*(\d[\d.,' ]*)?[{mark}]\d").any():
            return set()
        distinct = cells.unique()
        distinct = distinct.filter(~is_missing(distinct, self.conventions.missing_among_numbers))
        by_mark = under_each_mark(distinct)
        is_numeric = len(distinct) and np.isfinite(np.fmax(*by_mark.values())).mean() > 0.9
        return _certain_marks(by_mark) if is_numeric else set()

    @cached_property
    def has_commas(self) -> bool:
        """Whether the table has decimal commas."""
        given = self.conventions.decimal
        return given == COMMA if given else self._is_decimal_somewhere(COMMA)

    @cached_property
    def _has_points(self) -> bool:
        return self._is_decimal_somewhere(POINT)

    def notation(self, cells: pl.Series) -> Notation:
        if self.conventions.decimal:
            return Notation(self.conventions.decimal, True)
        is_text = cells.dtype == pl.String
        if not (self.has_commas or (is_text and cells.str.contains(COMMA, literal=True).any())):
            return Notation()
        own = _certain_marks(under_each_mark(cells.unique())) if is_text else set()
        if len(own) == 1:
            decimal = own.pop()
            return Notation(decimal, bool(cells.str.contains(_other(decimal), literal=True).any()))
        if own or (self.has_commas and self._has_points):
            return Notation(UNKNOWN_MARK)
        # Among decimal commas, 1.234 is as often pasted from elsewhere as it is a thousand.
        return Notation(COMMA) if self.has_commas else Notation(POINT, self._has_points)
