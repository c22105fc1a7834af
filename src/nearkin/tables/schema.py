"""A table's schema: what each column is, and how its cells become numbers.

`NumericColumn` and `CategoricalColumn` describe one column each, `CellReader` parses cells, and
`Schema` encodes a whole table as a matrix. `tables.infer` chooses the schema for a training table.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, NoReturn

import numpy as np
import polars as pl

from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.validation import LARGEST_VALUE
from nearkin.tables import dates
from nearkin.tables.spelling import MISSING, UNSEEN, DistinctCells, respelling_note
from nearkin.tables.table import Table, counted, listed, plain_name
from nearkin.tables.values import (
    MISSING_SPELLINGS,
    Conventions,
    NumberReader,
    Reading,
    is_missing,
    without_unit,
)

# A category is common if it has RARE_SHARE of the rows (and at least 2), or SURELY_ENOUGH_ROWS of
# them. Up to MOST_CATEGORIES are common, and all the others are pooled as rare.
RARE_SHARE = 0.01
SURELY_ENOUGH_ROWS = 50
MOST_CATEGORIES = 100

# Beyond this many, rare categories are not remembered, so a new one cannot be told from them.
MOST_RARE_KEPT = 1000


@dataclass(frozen=True)
class NumericColumn:
    """A column of numbers or dates.

    A missing value is filled with the median. If `marks_missing`, a second output flags it with 1.
    """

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
        # The lower median is one of the values, so a column of 0s and 1s stays binary.
        median = np.partition(known, (len(known) - 1) // 2)[(len(known) - 1) // 2]
        return cls(name, is_date, float(median), len(known) < len(numbers), date_order, unit)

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

    @property
    def values(self) -> list[str]:
        return self.common + (self.rare or [])

    def outputs(self) -> list[str]:
        names = [f"{self.name}={value}" for value in self.common]
        names += [f"{self.name} is rare"] * (self.rare != [])
        return names + [f"{self.name} is missing"] * self.marks_missing

    def columns_for(self, matches: Array) -> Array:
        """The output column for each result of `DistinctCells.match`.

        It is -1 for a value with no output, which is then equally far from all those that have one.
        """
        pool = len(self.common) if self.rare != [] else -1
        columns = np.where((matches == UNSEEN) | (matches >= len(self.common)), pool, matches)
        columns[matches == MISSING] = len(self.outputs()) - 1 if self.marks_missing else -1
        return columns

    def write(self, columns: Array, out: Array) -> None:
        """Writes the outputs into `out`, which must start as zeros."""
        out[np.arange(len(out)), columns] = columns >= 0


Column = NumericColumn | CategoricalColumn


class CellReader:
    """Parses a table's columns under the user's conventions, and reports bad cells by line."""

    def __init__(self, table: Table, conventions: Conventions) -> None:
        self.table, self.conventions = table, conventions
        self.numbers = NumberReader(table, conventions)

    def categories(self, cells: pl.Series) -> DistinctCells:
        found = DistinctCells.of(cells, [*MISSING_SPELLINGS, *self.conventions.na])
        # pandas reads "None" as missing. Missing values are a category too, so this loses nothing.
        is_none = (found.distinct.str.strip_chars() == "None").to_numpy()
        return found._replace(is_missing=found.is_missing | is_none)

    def presence(self, cells: pl.Series) -> DistinctCells:
        """Reads only whether each cell is missing, which is faster than telling values apart."""
        is_empty = is_missing(
            cells.cast(pl.String), [*MISSING_SPELLINGS, "none", *self.conventions.na]
        )
        return DistinctCells.of(is_empty, ["true"])

    def dates(self, cells: pl.Series, usual_order: str | None) -> dates.Dates:
        na, given = list(self.conventions.na), self.conventions.dates
        return dates.read_dates(self.table, cells, na, given, usual_order)

    def checked(self, cells: pl.Series, reading: Reading, noun: str) -> Array:
        """Returns a reading's numbers, or raises for a stray or a value that is too large."""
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
    """Casts a column to numbers or to text. Durations and times become seconds."""
    if cells.dtype in (pl.Duration, pl.Time):
        return cells.cast(pl.Duration("us")).dt.total_microseconds() / 1e6
    return cells if cells.dtype.is_numeric() else cells.cast(pl.String)


# Rows are written in blocks that stay in the cache from one column to the next.
WRITTEN_ROWS = 8192


class Encoded(NamedTuple):
    """A table as a matrix of numbers, with notes for the user."""

    X: Array
    notes: list[str]
    unseen: Counter[str]  # For each column, the number of cells with a new category.


@dataclass(frozen=True)
class Schema:
    """The columns that a model uses, as they were fitted on its training table."""

    columns: list[Column]
    source_names: list[str]  # All the training table's columns, to name a headerless table's.
    label: str | None = None
    na: list[str] = field(default_factory=list)

    def outputs(self) -> list[str]:
        """The names of the columns of the encoded matrix."""
        return [name for column in self.columns for name in column.outputs()]

    def renamed(self, names: list[str]) -> "Schema":
        """A copy with new names for all the training table's columns but the label."""
        old = [name for name in self.source_names if name != self.label]
        new = dict(zip(old, names, strict=True))
        return Schema([replace(one, name=new[one.name]) for one in self.columns], names)

    def spans(self) -> list[slice]:
        """For each column, the slice of the encoded matrix that holds its outputs."""
        edges = itertools.accumulate((len(column.outputs()) for column in self.columns), initial=0)
        return [slice(*pair) for pair in itertools.pairwise(edges)]

    def named(self, table: Table) -> Table:
        """Names the columns of a table that has no header.

        By their number, they are taken to be all the training columns, all but the label, or only
        those that the schema uses.
        """
        is_numbered = table.frame.columns == [str(j) for j in range(table.frame.width)]
        has_names = all(column.name in table.frame for column in self.columns)
        if table.header is not None and (has_names or not is_numbered):
            return table
        unlabelled = [name for name in self.source_names if name != self.label]
        for names in (self.source_names, unlabelled, [column.name for column in self.columns]):
            if len(names) == table.frame.width:
                return replace(
                    table,
                    frame=table.frame.rename(dict(zip(table.frame.columns, names, strict=True))),
                )
        raise ValueError(
            f"The table has no header and {table.frame.width} columns, but the model was fitted on "
            f"{len(unlabelled)} beside the label. Give it a header, or the same columns."
        )

    def _inputs(self, table: Table) -> list[pl.Series]:
        frame = self.named(table).frame
        present, wanted = set(frame.columns), {column.name for column in self.columns}
        loose = {plain_name(name): name for name in reversed(frame.columns) if name not in wanted}
        names = [
            column.name if column.name in present else loose.get(plain_name(column.name))
            for column in self.columns
        ]
        missing = [
            column.name for column, name in zip(self.columns, names, strict=True) if not name
        ]
        if missing and not table.absent_is_zero:
            raise ValueError(
                f"The table lacks {counted(len(missing), 'column')}: {listed(missing)}."
            )
        new = present - set(self.source_names)
        if repeated := [name for name in names if f"{name} (2)" in new]:
            raise ValueError(f"The table has more than one column named {repeated[0]!r}.")
        return [frame[name] if name else pl.zeros(frame.height, eager=True) for name in names]

    def encode(self, table: Table, conventions: Conventions) -> Encoded:
        """Encodes a table. Columns are found by name, in any order, and extra ones are ignored."""
        reader = CellReader(table, replace(conventions, na=[*self.na, *conventions.na]))
        inputs = zip(self.columns, self._inputs(table), strict=True)
        return self.to_matrix([_read(column, cells, reader) for column, cells in inputs])

    def to_matrix(self, contents: Sequence[Array | DistinctCells]) -> Encoded:
        """Builds the encoded matrix from each column's parsed cells."""
        notes: list[str] = []
        unseen: Counter[str] = Counter()
        sources = []
        for column, content in zip(self.columns, contents, strict=True):
            if isinstance(column, CategoricalColumn) and isinstance(content, DistinctCells):
                matches = content.match(column.values)
                notes += respelling_note(column.name, content.respellings(column.values, matches))
                if column.rare is not None and (matches == UNSEEN).any():
                    unseen[column.name] = int(content.counts[matches == UNSEEN].sum())
                sources.append(column.columns_for(matches).astype(np.int8).take(content.places))
            elif not isinstance(content, DistinctCells):
                sources.append(content)
        spans = self.spans()
        X = np.zeros((len(sources[0]), spans[-1].stop))

        def write(rows: slice) -> None:
            for column, source, span in zip(self.columns, sources, spans, strict=True):
                column.write(source[rows], X[rows, span])

        threads.run_each(write, threads.split(len(X), WRITTEN_ROWS), threads.thread_count())
        return Encoded(X, notes, unseen)


def _read(column: Column, cells: pl.Series, reader: CellReader) -> Array | DistinctCells:
    if isinstance(column, CategoricalColumn):
        return reader.categories(cells) if column.values else reader.presence(cells)
    if column.is_date:
        return reader.checked(cells, reader.dates(cells, column.date_order).reading, "date")
    numbers = reader.checked(
        cells,
        reader.numbers.read(without_unit(simplified(cells), column.unit)),
        noun_for(column.unit),
    )
    if column.median is None and np.isnan(numbers).any():
        place = reader.table.place(int(np.isnan(numbers).argmax()))
        raise ValueError(
            f"{place} has a missing value in column {cells.name!r}, which this model cannot fill."
        )
    return numbers
