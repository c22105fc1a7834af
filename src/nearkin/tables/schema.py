"""A table's schema: what each column is, and how its cells become numbers.

`NumericColumn` and `CategoricalColumn` describe one column each, `CellReader` parses cells, and
`Schema` encodes a whole table as a matrix. `tables.infer` chooses the schema once, for a training
table. Encoding makes no further choice: other rows may get a row refused, but cannot change the
meaning of anything that the training table showed.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.validation import LARGEST_VALUE
from nearkin.tables.dates import read_dates
from nearkin.tables.spelling import MISSING, UNSEEN, DistinctCells, respelling_note
from nearkin.tables.table import Table, counted, listed, plain_name
from nearkin.tables.values import (
    POINT,
    Conventions,
    DecimalMarks,
    Notation,
    Reading,
    is_missing,
    lowered,
    read_numbers,
    without_unit,
)

# A category is common if it has RARE_SHARE of the rows (and at least 2), or SURELY_ENOUGH_ROWS of
# them. Up to MOST_CATEGORIES are common, and all the others are pooled as rare.
RARE_SHARE = 0.01
SURELY_ENOUGH_ROWS = 50
MOST_CATEGORIES = 100

# Beyond this many, rare categories are not remembered, so a new one cannot be told from them.
MOST_RARE_KEPT = 1000

# Up to this many cells are looked up one by one, which is quicker than starting Polars on them.
FEW_CELLS = 256

MOST_FAULTS_SHOWN = 20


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


Column = NumericColumn | CategoricalColumn


class Parsed(NamedTuple):
    """A column's cells, ready for its `write`."""

    values: Array  # Numbers, or for categories each row's output column.
    faults: Sequence[str] = ()  # A sentence for each kind of bad cell.
    notes: Sequence[str] = ()
    unseen: int = 0  # The number of cells with a new category.


class CellReader:
    """Parses a table's columns under the user's conventions, and describes bad cells by line."""

    def __init__(self, table: Table, conventions: Conventions) -> None:
        self.table, self.conventions = table, conventions
        self.missing = conventions.missing()
        self.marks = DecimalMarks(table.frame, conventions)

    def categories(self, cells: pl.Series) -> DistinctCells:
        # pandas reads "None" as missing. Missing values are a category too, so this loses nothing.
        also = [] if "none" in lowered(self.conventions.not_na) else ["None"]
        return DistinctCells(cells, self.missing, also)

    def presence(self, cells: pl.Series) -> DistinctCells:
        """Reads only whether each cell is missing, which is faster than telling values apart."""
        is_empty = is_missing(cells.cast(pl.String), self.missing | {"none"})
        return DistinctCells(is_empty, ["true"])

    def ranks(self, cells: pl.Series, levels: list[str]) -> Reading:
        """Reads ordered categories as their positions among the levels."""
        distinct = DistinctCells(cells, self.missing - lowered(levels))
        ranks = distinct.match(levels)[distinct.places]
        return Reading(np.where(ranks < 0, np.nan, ranks), np.flatnonzero(ranks == UNSEEN))

    def parse(self, columns: Sequence[Column], inputs: Sequence[pl.Series]) -> list[Parsed]:
        parsed: dict[int, Parsed] = {}
        alike: dict[tuple[Notation, str | None], list[int]] = defaultdict(list)
        for j, (column, cells) in enumerate(zip(columns, inputs, strict=True)):
            require_single_values(cells)
            if isinstance(column, CategoricalColumn):
                parsed[j] = self._parse_categories(column, cells)
            elif column.is_date or column.levels is not None or column.decimal is None:
                parsed[j] = self.checked(column, cells, self._read_alone(column, cells))
            elif cells.dtype == pl.String:
                alike[Notation(column.decimal, column.has_thousands), column.unit].append(j)
            else:
                bare = without_unit(simplified(cells), column.unit)
                reading = read_numbers(bare, Notation(), self.conventions)
                parsed[j] = self.checked(column, cells, reading)
        # A call of Polars costs as much as thousands of cells, so like columns are read as one.
        for (notation, unit), group in alike.items():
            joined = without_unit(pl.concat([inputs[j] for j in group]), unit)
            readings = _split(read_numbers(joined, notation, self.conventions), len(group))
            for j, reading in zip(group, readings, strict=True):
                parsed[j] = self.checked(columns[j], inputs[j], reading)
        return [parsed[j] for j in range(len(columns))]

    def _read_alone(self, column: NumericColumn, cells: pl.Series) -> Reading:
        if column.levels is not None:
            return self.ranks(cells, column.levels)
        if column.is_date:
            is_binding = column.decimal is not None
            return read_dates(cells, self.conventions, column.date_order, is_binding)[0]
        bare = without_unit(simplified(cells), column.unit)
        return read_numbers(bare, self.marks.notation(bare), self.conventions)

    def _parse_categories(self, column: CategoricalColumn, cells: pl.Series) -> Parsed:
        if len(cells) <= FEW_CELLS and not self.conventions.na:
            matches = [
                MISSING if cell is None else column.places.get(cell, UNSEEN)
                for cell in cells.cast(pl.String).to_list()
            ]
            if UNSEEN not in matches:
                return Parsed(column.columns_for(np.array(matches, np.intp)))
        read = self.categories if column.values else self.presence
        return matched(column, read(cells))

    def checked(self, column: Column, cells: pl.Series, reading: Reading) -> Parsed:
        """A reading's numbers, with a description of each kind of bad cell."""
        assert isinstance(column, NumericColumn)
        numbers, faults = reading.numbers, []
        if len(reading.strays):
            faults.append(self._fault(cells, reading.strays, f"which is not {column.noun}", STRAY))
        if len(reading.ambiguous):
            doubt = DATE_DOUBT if column.is_date else MARK_DOUBT
            faults.append(self._fault(cells, reading.ambiguous, *doubt))
        if (is_huge := abs(numbers) > LARGEST_VALUE).any():
            limit = f"beyond the limit of {LARGEST_VALUE:g}"
            faults.append(self._fault(cells, np.flatnonzero(is_huge), limit, STRAY))
        if column.median is None and not faults and np.isnan(numbers).any():
            place = self.table.place(int(np.isnan(numbers).argmax()))
            faults.append(
                f"{place} has a missing value in column {cells.name!r}, which this model cannot "
                "fill."
            )
        return Parsed(numbers, faults)

    def _fault(self, cells: pl.Series, rows: Array, fault: str, remedy: str) -> str:
        first, others = int(rows[0]), self.table.lines[rows[1:]].tolist()
        where = f"{self.table.line_word.lower()}{'s' * (len(others) > 1)} {listed(others, 4)}"
        return (
            f"{self.table.place(first)} has {str(cells[first]).strip()!r:.50} in column "
            f"{cells.name!r}, {fault}{f'; likewise {where}' * bool(others)}. {remedy}"
        )


STRAY = "Mend it, call it a missing value with --na, or train with --categorical or --drop."
MARK_DOUBT = (
    "whose mark may be for decimals or thousands",
    "Say which marks decimals with --decimal.",
)
DATE_DOUBT = (
    "where the day or the month may come first",
    "Say which with --dates dmy or --dates mdy.",
)


def _split(reading: Reading, count: int) -> list[Reading]:
    """Splits the reading of `count` columns that were joined end to end."""
    columns = reading.numbers.reshape(count, -1)
    starts = np.arange(count + 1) * columns.shape[1]
    strays, ambiguous = (rows.searchsorted(starts) for rows in reading[1:])
    return [
        Reading(
            numbers,
            reading.strays[strays[j] : strays[j + 1]] - starts[j],
            reading.ambiguous[ambiguous[j] : ambiguous[j + 1]] - starts[j],
        )
        for j, numbers in enumerate(columns)
    ]


def matched(column: CategoricalColumn, cells: DistinctCells) -> Parsed:
    matches = cells.match(column.values)
    notes = respelling_note(column.name, cells.respellings(column.values, matches))
    unseen = 0 if column.rare is None else int(cells.counts[matches == UNSEEN].sum())
    return Parsed(column.columns_for(matches).take(cells.places), (), notes, unseen)


def holds_single_values(cells: pl.Series) -> bool:
    return not (cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object))


def require_single_values(cells: pl.Series) -> None:
    if not holds_single_values(cells):
        raise ValueError(
            f"Column {cells.name!r} holds {cells.dtype}, not single values. Give each value a "
            "column of its own, or train with --drop."
        )


def simplified(cells: pl.Series) -> pl.Series:
    """Casts a column to numbers or to text. Durations and times become seconds."""
    if cells.dtype.is_numeric():
        return cells
    if cells.dtype in (pl.Duration, pl.Time):
        return cells.cast(pl.Duration("us")).dt.total_microseconds() / 1e6
    return cells.cast(pl.String)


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
    not_na: list[str] = field(default_factory=list)

    def outputs(self) -> list[str]:
        """The names of the columns of the encoded matrix."""
        return [name for column in self.columns for name in column.outputs()]

    def renamed(self, names: list[str]) -> "Schema":
        """A copy with new names for all the training table's columns but the label."""
        old = [name for name in self.source_names if name != self.label]
        new = dict(zip(old, names, strict=True))
        return Schema([replace(one, name=new[one.name]) for one in self.columns], names)

    @cached_property
    def spans(self) -> list[slice]:
        """For each column, the slice of the encoded matrix that holds its outputs."""
        edges = itertools.accumulate((len(column.outputs()) for column in self.columns), initial=0)
        return [slice(*pair) for pair in itertools.pairwise(edges)]

    def sums_by_column(self, amounts: Array) -> dict[str, float]:
        """Adds up an amount for each output by the column that it comes from, the highest first."""
        sums = np.add.reduceat(amounts, [span.start for span in self.spans])
        return {self.columns[j].name: float(sums[j]) for j in np.argsort(-sums, kind="stable")}

    def decode(self, X: Array) -> dict[str, Array]:
        """The cells of encoded rows, by column, as the model sees them."""
        pairs = zip(self.columns, self.spans, strict=True)
        return {column.name: column.cells(X[:, span]) for column, span in pairs}

    def named(self, table: Table) -> Table:
        """Names the columns of a table that has no header.

        By their number, they are taken to be all the training columns, all but the label, or only
        those that the schema uses.
        """
        present = table.frame.columns
        is_numbered = present == [str(j) for j in range(len(present))]
        has_names = set(present).issuperset(column.name for column in self.columns)
        if table.header is not None and (has_names or not is_numbered):
            return table
        unlabelled = [name for name in self.source_names if name != self.label]
        for names in (self.source_names, unlabelled, [column.name for column in self.columns]):
            if len(names) == len(present):
                return table.renamed(names)
        raise ValueError(
            f"The table has no header and {len(present)} columns, but the model was fitted on "
            f"{len(unlabelled)} beside the label. Give it a header, or the same columns."
        )

    def _inputs(self, table: Table) -> list[pl.Series]:
        present = {one.name: one for one in self.named(table).frame.get_columns()}
        names: Sequence[str | None] = [column.name for column in self.columns]
        if not all(name in present for name in names):
            names = self._loosely_matched(present)
        absent = [one for one, name in zip(self.columns, names, strict=True) if not name]
        missing = [
            one.name for one in absent if not (table.absent_is_missing and one.marks_missing)
        ]
        if missing and not table.absent_is_zero:
            raise ValueError(
                f"The table lacks {counted(len(missing), 'column')}: {listed(missing)}."
            )
        new = present.keys() - self.source_names
        if repeated := [name for name in names if f"{name} (2)" in new]:
            raise ValueError(f"The table has more than one column named {repeated[0]!r}.")
        filler = np.full(table.frame.height if absent else 0, 0.0 if missing else np.nan)
        return [present[name] if name else pl.Series(filler, nan_to_null=True) for name in names]

    def _loosely_matched(self, present: Collection[str]) -> list[str | None]:
        """Each column's name in a table, where it may be in another case, or None."""
        wanted = {column.name for column in self.columns}
        others = [name for name in reversed(list(present)) if name not in wanted]
        # The formats without names call their columns x1, x2 and so on.
        loose = {re.sub(r"^x(?=\d+$)", "column ", name): name for name in others}
        loose |= {plain_name(name): name for name in others}
        return [
            column.name if column.name in present else loose.get(plain_name(column.name))
            for column in self.columns
        ]

    def conventions(self, given: Conventions) -> Conventions:
        """What the user says now, with the missing values that were settled in training."""
        return given.extended(self.na, self.not_na)

    def encode(self, table: Table, conventions: Conventions) -> Encoded:
        """Encodes a table. Columns are found by name, in any order, and extra ones are ignored."""
        reader = CellReader(table, self.conventions(conventions))
        return self.to_matrix(reader.parse(self.columns, self._inputs(table)))

    def to_matrix(self, parsed: Sequence[Parsed]) -> Encoded:
        """Builds the encoded matrix, or raises one error that lists the faults of every column."""
        if faults := [fault for one in parsed for fault in one.faults]:
            more = [f"There are {len(faults) - MOST_FAULTS_SHOWN:,} more such faults."]
            shown = faults[:MOST_FAULTS_SHOWN] + more * (len(faults) > MOST_FAULTS_SHOWN)
            raise ValueError("\n".join(shown))
        X = np.zeros((len(parsed[0].values), self.spans[-1].stop))

        def write(rows: slice) -> None:
            for column, one, span in zip(self.columns, parsed, self.spans, strict=True):
                column.write(one.values[rows], X[rows, span])

        threads.run_each(write, threads.split(len(X), WRITTEN_ROWS), threads.thread_count())
        pairs = zip(self.columns, parsed, strict=True)
        unseen = Counter({column.name: one.unseen for column, one in pairs if one.unseen})
        return Encoded(X, [note for one in parsed for note in one.notes], unseen)
