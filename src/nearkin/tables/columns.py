"""How one column of a table becomes columns of numbers."""

from dataclasses import dataclass

import numpy as np

from nearkin.arrays import Array
from nearkin.tables.spelling import MISSING, UNSEEN, DistinctCells

# A category is pooled with the other rare ones below this share of the rows, or below this many.
RARE_SHARE = 0.01
SURELY_ENOUGH_ROWS = 50
MOST_CATEGORIES = 100

# Beyond this many, rare categories are not remembered, so a new one cannot be told from them.
MOST_RARE_KEPT = 1000


@dataclass(frozen=True)
class NumericColumn:
    """Numbers or dates. A missing value gets the median, and a 1 in a column of its own."""

    name: str
    is_date: bool
    median: float | None  # None if missing values are not allowed.
    marks_missing: bool
    date_order: str | None = None
    unit: str | None = None  # What may follow each number.

    @classmethod
    def fit(
        cls, name: str, numbers: Array, is_date: bool, date_order: str | None, unit: str | None
    ) -> "NumericColumn":
        known = numbers[~np.isnan(numbers)]
        # One of the values, so that a column of 0s and 1s stays one.
        median = np.partition(known, (len(known) - 1) // 2)[(len(known) - 1) // 2]
        return cls(name, is_date, float(median), len(known) < len(numbers), date_order, unit)

    def outputs(self) -> list[str]:
        return [self.name, f"{self.name} is missing"][: 1 + self.marks_missing]

    def write(self, numbers: Array, out: Array) -> None:
        """Here and below, `out` starts as zeros."""
        is_missing = np.isnan(numbers)
        out[:, 0] = (
            np.where(is_missing, self.median or 0.0, numbers) if is_missing.any() else numbers
        )
        if self.marks_missing:
            out[is_missing, 1] = 1


@dataclass(frozen=True)
class CategoricalColumn:
    """A column of 0s and 1s for each common value, one for the rare ones, and one for missing values."""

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

    @property
    def values(self) -> list[str]:
        return self.common + (self.rare or [])

    def outputs(self) -> list[str]:
        names = [f"{self.name}={value}" for value in self.common]
        names += [f"{self.name} is rare"] * (self.rare != [])
        return names + [f"{self.name} is missing"] * self.marks_missing

    def columns_for(self, matches: Array) -> Array:
        """-1 for a value that has none, which is then equally far from all those that have."""
        pool = len(self.common) if self.rare != [] else -1
        columns = np.where((matches == UNSEEN) | (matches >= len(self.common)), pool, matches)
        columns[matches == MISSING] = len(self.outputs()) - 1 if self.marks_missing else -1
        return columns

    def write(self, columns: Array, out: Array) -> None:
        out[np.arange(len(out)), columns] = columns >= 0


Column = NumericColumn | CategoricalColumn
