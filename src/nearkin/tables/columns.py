"""The kinds of column that a model uses, each with how it is written as numbers and read back."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nearkin.support.arrays import Array
from nearkin.tables.spelling import MISSING, UNSEEN, DistinctCells
from nearkin.tables.table import listed
from nearkin.tables.values import POINT
from nearkin.tables.vectors import VectorColumn

# A category is common if it has RARE_SHARE of the rows (and at least 2), or SURELY_ENOUGH_ROWS of
# them. Up to MOST_CATEGORIES are common, and all the others are pooled as rare.
RARE_SHARE = 0.01
SURELY_ENOUGH_ROWS = 50
MOST_CATEGORIES = 100

# Beyond this many, rare categories are not remembered, so a new one cannot be told from them.
MOST_RARE_KEPT = 1000


@dataclass(frozen=True)
class NumericColumn:
    """A column of numbers, dates or ordered categories.

    A missing value is filled with the median. If `marks_missing`, a second output flags it with 1.
    """

    name: str
    is_date: bool
    median: float | None  # None if missing values are not allowed.
    marks_missing: bool
    date_order: str | None = None
    unit: str | None = None  # What may follow each number.
    # These two are the `Notation`. Format version 1 stored none, so where `decimal` is None each
    # table's own cells decide the notation and the order of dates.
    decimal: str | None = None
    has_thousands: bool = False
    levels: list[str] | None = None  # Ordered categories, which count as 0, 1, 2 and so on.

    def fitted(self, numbers: Array) -> "NumericColumn":
        """A copy with the median of these numbers, of which at least one is not missing."""
        known = numbers[~np.isnan(numbers)]
        # The lower median is one of the values, so a column of 0s and 1s stays binary.
        median = np.partition(known, (len(known) - 1) // 2)[(len(known) - 1) // 2]
        return replace(self, median=float(median) + 0.0, marks_missing=len(known) < len(numbers))

    @property
    def noun(self) -> str:
        if self.levels is not None:
            return f"one of {listed(self.levels)}"
        return "a date" if self.is_date else f"a number in {self.unit}" if self.unit else "a number"

    def outputs(self) -> list[str]:
        return [self.name, f"{self.name} is missing"][: 1 + self.marks_missing]

    def write(self, numbers: Array, out: Array) -> None:
        """Writes the outputs into `out`, which must start as zeros."""
        is_missing = np.isnan(numbers)
        out[:, 0] = (
            np.where(is_missing, self.median or 0.0, numbers) if is_missing.any() else numbers
        )
        if self.marks_missing:
            out[is_missing, 1] = 1

    def cells(self, outputs: Array) -> Array:
        """The inverse of `write`, as far as it goes: a value that was filled unmarked stays so."""
        is_missing = outputs[:, -1] > 0.5 if self.marks_missing else np.zeros(len(outputs), bool)
        numbers = outputs[:, 0]
        if self.levels is not None:
            text = np.array(self.levels, object)[np.rint(numbers).astype(int)]
        elif self.is_date:
            times = np.datetime_as_string(np.rint(numbers * 86_400).astype("M8[s]"))
            text = np.array([one.removesuffix("T00:00:00") for one in times.tolist()], object)
        else:
            return np.where(is_missing, np.nan, numbers)
        return np.where(is_missing, np.array(None), text)


def plain_column(name: str) -> NumericColumn:
    """A column of plain numbers that allows no missing value."""
    return NumericColumn(name, False, None, False, decimal=POINT)


@dataclass(frozen=True)
class CategoricalColumn:
    """A one-hot encoded column.

    It has an output for each common value, and where needed one for all the rare values and one for
    missing values.
    """

    name: str
    common: list[str]
    rare: list[str] | None  # None if there were too many to keep.
    marks_missing: bool

    @classmethod
    def fit(cls, name: str, cells: DistinctCells) -> "CategoricalColumn":
        values = cells.usual_spellings()
        matches, counts = cells.match(values), cells.counts
        rows = np.bincount(matches[matches >= 0], counts[matches >= 0], len(values))
        fewest = min(max(RARE_SHARE * len(cells.places), 2), SURELY_ENOUGH_ROWS)
        is_common = (rows >= fewest) & ((rows >= fewest).cumsum() <= MOST_CATEGORIES)
        common = [values[place] for place in is_common.nonzero()[0]]
        (rare,) = (~is_common).nonzero()
        kept = [values[place] for place in rare] if len(rare) <= MOST_RARE_KEPT else None
        return cls(name, common, kept, bool(cells.is_missing.any()))

    @cached_property
    def values(self) -> list[str]:
        return self.common + (self.rare or [])

    @cached_property
    def places(self) -> dict[str, int]:
        return {value: place for place, value in enumerate(self.values)}

    def outputs(self) -> list[str]:
        names = [f"{self.name}={value}" for value in self.common]
        names += [f"{self.name} is rare"] * (self.rare != [])
        return names + [f"{self.name} is missing"] * self.marks_missing

    def columns_for(self, matches: Array) -> Array:
        """The output column for each result of `DistinctCells.match`.

        It is -1 for a value with no output, which is then equally far from all those that have one.
        """
        common, has_pool = len(self.common), self.rare != []
        pool = common if has_pool else -1
        columns = np.where((matches == UNSEEN) | (matches >= common), pool, matches)
        columns[matches == MISSING] = common + has_pool if self.marks_missing else -1
        return columns.astype(np.int8)

    def write(self, columns: Array, out: Array) -> None:
        """Writes the outputs into `out`, which must start as zeros."""
        out[np.arange(len(out)), columns] = columns >= 0

    def cells(self, outputs: Array) -> Array:
        """The inverse of `write`, as far as it goes: the model cannot tell rare values apart."""
        names = [*self.common, *["(rare)"] * (self.rare != []), *[None] * self.marks_missing]
        places = np.where(outputs.max(axis=1) > 0.5, outputs.argmax(axis=1), -1)
        return np.array([*names, "(other)"], object)[places]


Column = NumericColumn | CategoricalColumn | VectorColumn
