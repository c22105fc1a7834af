"""A table's schema: what each column is, and how its cells become numbers.

`CellReader` parses cells, and `Schema` encodes a whole table as a matrix. `tables.infer` chooses
the schema once, for a training table. Encoding makes no further choice: other rows may get a row
refused, but cannot change the meaning of anything that the training table showed.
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
from nearkin.tables.columns import CategoricalColumn, Column, NumericColumn
from nearkin.tables.dates import read_dates
from nearkin.tables.spelling import MISSING, UNSEEN, DistinctCells, respelling_note
from nearkin.tables.table import Table, counted, listed, plain_name, unique_names
from nearkin.tables.values import (
    Conventions,
    DecimalMarks,
    Notation,
    Reading,
    is_missing,
    lowered,
    read_numbers,
    without_unit,
)
from nearkin.tables.vectors import (
    POSITIONAL_NAME,
    VectorColumn,
    read_vectors,
    with_vector,
    with_vector_spread,
)

# Up to this many cells are looked up one by one, which is quicker than starting Polars on them.
FEW_CELLS = 256

MOST_FAULTS_SHOWN = 20


class Parsed(NamedTuple):
    """A column's cells, ready for its `write`."""

    values: Array  # Numbers, vectors, or for categories each row's output column.
    faults: Sequence[str] = ()  # A sentence for each kind of bad cell.
    notes: Sequence[str] = ()
    unseen: int = 0  # The number of cells with a new category.


class CellReader:
    """Parses a table's columns under the user's conventions, and describes bad cells by line."""

    def __init__(self, table: Table, conventions: Conventions) -> None:
        self.table, self.conventions = table, conventions
        self.missing = conventions.missing()
        # pandas reads "None" as missing. Missing values are a category too, so this loses nothing.
        self.also_missing = [] if "none" in lowered(conventions.not_na) else ["None"]
        self.marks = DecimalMarks(table.frame, conventions)

    def categories(self, cells: pl.Series) -> DistinctCells:
        return DistinctCells(cells, self.missing, self.also_missing)

    def presence(self, cells: pl.Series) -> DistinctCells:
        """Reads only whether each cell is missing, which is faster than telling values apart."""
        text = cells.cast(pl.String)
        is_empty = is_missing(text, self.missing)
        if self.also_missing:
            is_empty |= text.str.strip_chars().is_in(self.also_missing)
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
            if isinstance(column, VectorColumn):
                parsed[j] = Parsed(read_vectors(self.table, cells, column.width))
                continue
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


def checked_targets(parsed: Parsed) -> Array:
    if parsed.faults:
        remedy = "A regressor's label must be a number. Mend it, or call it missing with --na."
        raise ValueError("\n".join(parsed.faults).replace(STRAY, remedy))
    return parsed.values.astype(np.float64)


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
            f"Column {cells.name!r} holds {cells.dtype}, not single values or vectors of numbers. "
            "Give each value a column of its own, or train with --drop."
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
    target: NumericColumn | None = None  # How the label is read, if it is a number.

    @cached_property
    def vectors(self) -> list[VectorColumn]:
        return [one for one in self.columns if isinstance(one, VectorColumn)]

    @property
    def feature_count(self) -> int:
        """Each value of a vector counts as one."""
        return len(self.cell_names) + sum(one.width for one in self.vectors)

    @property
    def cell_names(self) -> list[str]:
        """Those of the columns whose cells can be shown."""
        return [one.name for one in self.columns if not isinstance(one, VectorColumn)]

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
        if [len(present)] == [one.width for one in self.vectors] and not self.cell_names:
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
        table = self.named(table)
        present = {one.name: one for one in table.frame.get_columns()}
        names: Sequence[str | None] = [column.name for column in self.columns]
        if not all(name in present for name in names):
            present = {one.name: one for one in self._in_own_form(table).frame.get_columns()}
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

    def _in_own_form(self, table: Table) -> Table:
        """The same numbers may come as one column of vectors, or as many numbered columns."""
        matches = dict(
            zip(
                [one.name for one in self.columns],
                self._loosely_matched(dict.fromkeys(table.frame.columns)),
                strict=True,
            )
        )
        if len(self.vectors) == 1 and not matches[self.vectors[0].name]:
            return with_vector(table, self.vectors[0], self.label)
        if not any(matches.values()) and all(map(POSITIONAL_NAME.fullmatch, matches)):
            return with_vector_spread(table, sum(name != self.label for name in self.source_names))
        return table

    def _loosely_matched(self, present: Collection[str]) -> list[str | None]:
        """Each column's name in a table, where it may be in another case, or None."""
        wanted = {column.name for column in self.columns}
        others = [name for name in reversed(list(present)) if name not in wanted]
        # The formats without names call their columns x1, x2 and so on.
        loose = {re.sub(r"^x(?=\d+$)", "column ", name): name for name in others}
        loose |= {plain_name(name): name for name in others}
        # A model that was fitted on a pandas frame may know x.1 as a repeat of x.
        bases = (re.sub(r"(\.[1-9]| \(\d+\))$", "", name) for name in present)
        pairs = zip(bases, present, strict=True)
        repeats = unique_names(base if base in present else name for base, name in pairs)
        pairs = zip(map(plain_name, repeats), present, strict=True)
        loose = {repeat: name for repeat, name in pairs if name not in wanted} | loose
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

    def targets(self, table: Table, name: str, conventions: Conventions) -> Array:
        """A column of numeric labels, read as in training, with NaN where one is missing."""
        # A model from Python has seen no notation, so the table's own cells decide it.
        column = self.target or NumericColumn(name, False, 0.0, False)
        reader = CellReader(table, self.conventions(conventions))
        return checked_targets(*reader.parse([column], [table.frame[name]]))

    def to_matrix(self, parsed: Sequence[Parsed]) -> Encoded:
        """Builds the encoded matrix, or raises one error that lists the faults of every column."""
        if faults := [fault for one in parsed for fault in one.faults]:
            more = [f"There are {len(faults) - MOST_FAULTS_SHOWN:,} more such faults."]
            shown = faults[:MOST_FAULTS_SHOWN] + more * (len(faults) > MOST_FAULTS_SHOWN)
            raise ValueError("\n".join(shown))
        if len(self.vectors) == len(self.columns):  # Their precision is kept.
            blocks = [one.values for one in parsed]
            return Encoded(np.hstack(blocks) if blocks[1:] else blocks[0], [], Counter())
        X = np.zeros((len(parsed[0].values), self.spans[-1].stop))

        def write(rows: slice) -> None:
            for column, one, span in zip(self.columns, parsed, self.spans, strict=True):
                column.write(one.values[rows], X[rows, span])

        threads.run_each(write, threads.split(len(X), WRITTEN_ROWS), threads.thread_count())
        pairs = zip(self.columns, parsed, strict=True)
        unseen = Counter({column.name: one.unseen for column, one in pairs if one.unseen})
        return Encoded(X, [note for one in parsed for note in one.notes], unseen)
