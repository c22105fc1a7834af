"""Reads a column's cells as numbers, dates or categories, or names the cell that is at fault."""

from typing import NoReturn

import polars as pl

from nearkin.arrays import Array
from nearkin.inputs import LARGEST_VALUE
from nearkin.tables import dates
from nearkin.tables.spelling import DistinctCells
from nearkin.tables.table import Table
from nearkin.tables.values import (
    MISSING_SPELLINGS,
    Conventions,
    NumberReader,
    Reading,
    is_missing,
)


class CellReader:
    def __init__(self, table: Table, conventions: Conventions) -> None:
        self.table, self.conventions = table, conventions
        self.numbers = NumberReader(table, conventions)

    def categories(self, cells: pl.Series) -> DistinctCells:
        found = DistinctCells.of(cells, [*MISSING_SPELLINGS, *self.conventions.na])
        # pandas reads None as a missing value. Missing values are a category too, so that loses nothing.
        is_none = (found.distinct.str.strip_chars() == "None").to_numpy()
        return found._replace(is_missing=found.is_missing | is_none)

    def presence(self, cells: pl.Series) -> DistinctCells:
        """Only whether each cell holds anything, which is quicker than telling many apart."""
        is_empty = is_missing(
            cells.cast(pl.String), [*MISSING_SPELLINGS, "none", *self.conventions.na]
        )
        return DistinctCells.of(is_empty, ["true"])

    def dates(self, cells: pl.Series, usual_order: str | None) -> dates.Dates:
        na, given = list(self.conventions.na), self.conventions.dates
        return dates.read_dates(self.table, cells, na, given, usual_order)

    def checked(self, cells: pl.Series, reading: Reading, noun: str) -> Array:
        if len(reading.strays):
            self.refuse(cells, int(reading.strays[0]), f"which is not a {noun}")
        if (is_huge := abs(reading.numbers) > LARGEST_VALUE).any():
            self.refuse(cells, int(is_huge.argmax()), f"beyond the limit of {LARGEST_VALUE:g}")
        return reading.numbers

    def refuse(self, cells: pl.Series, row: int, fault: str) -> NoReturn:
        raise ValueError(
            f"{self.table.place(row)} has {str(cells[row]).strip()!r:.50} in column "
            f"{cells.name!r}, {fault}. Mend it, call it a missing value with --na, or train with "
            "--categorical or --drop."
        )


def noun_for(unit: str | None) -> str:
    return f"number in {unit}" if unit else "number"


def simplified(cells: pl.Series) -> pl.Series:
    """As numbers or as text."""
    if cells.dtype in (pl.Duration, pl.Time):
        return cells.cast(pl.Duration("us")).dt.total_microseconds() / 1e6
    return cells if cells.dtype.is_numeric() else cells.cast(pl.String)
