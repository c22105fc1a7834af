"""Decides what each column of a table is, and turns tables like it into numbers."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, NoReturn

import numpy as np
import polars as pl

from nearkin import threads
from nearkin.arrays import Array, evenly_spaced
from nearkin.inputs import LARGEST_VALUE
from nearkin.tables import dates, identifiers
from nearkin.tables.columns import MOST_RARE_KEPT, Categories, Column, Measure
from nearkin.tables.spelling import UNSEEN, Cells, respelling_note
from nearkin.tables.table import Table, counted, listed, plain_name
from nearkin.tables.values import (
    GAPS,
    Conventions,
    NumberReader,
    Reading,
    common_unit,
    is_gap,
    numeric_share,
    sample_of,
    without_unit,
)

# Words in up to this share of a column of numbers are slips, not categories.
STRAY_SHARE = 0.05

# So are a few words among more than this many different numbers.
MANY_NUMBERS, FEW_WORDS = 20, 3

# Text that does not repeat in a sample of this many cells has no common value worth finding.
FREE_TEXT_SAMPLE = 10_000

# Rows are written in blocks that stay in the cache from one column to the next.
WRITTEN_ROWS = 8192


class Encoded(NamedTuple):
    X: Array
    notes: list[str]
    unseen: Counter[str]  # For each column, the cells whose category is new.


class _Reader:
    def __init__(self, table: Table, conventions: Conventions) -> None:
        self.table, self.conventions = table, conventions
        self.numbers = NumberReader(table, conventions)

    def categories(self, cells: pl.Series) -> Cells:
        found = Cells.of(cells, [*GAPS, *self.conventions.na])
        # pandas reads None as a gap. Gaps are a category too, so that loses nothing.
        is_none = (found.distinct.str.strip_chars() == "None").to_numpy()
        return found._replace(is_gap=found.is_gap | is_none)

    def presence(self, cells: pl.Series) -> Cells:
        """Only whether each cell holds anything, which is quicker than telling many apart."""
        is_empty = is_gap(cells.cast(pl.String), [*GAPS, "none", *self.conventions.na])
        return Cells.of(is_empty, ["true"])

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
            f"{cells.name!r}, {fault}. Mend it, call it a gap with --na, or train with "
            "--categorical or --drop."
        )


@dataclass(frozen=True)
class Encoding:
    columns: list[Column]
    source_names: list[str]  # Of the whole training table, to name the columns of a headerless one.
    label: str | None = None
    na: list[str] = field(default_factory=list)

    def outputs(self) -> list[str]:
        return [name for column in self.columns for name in column.outputs()]

    def named(self, table: Table) -> Table:
        """A table without a header is taken to have the training columns, or all but the label."""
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
        if repeated := [
            name for name in names if f"{name} (2)" in present - set(self.source_names)
        ]:
            raise ValueError(f"The table has more than one column named {repeated[0]!r}.")
        return [frame[name] if name else pl.zeros(frame.height, eager=True) for name in names]

    def encode(self, table: Table, conventions: Conventions) -> Encoded:
        """Finds its columns by name, in any order and among any others."""
        reader = _Reader(table, replace(conventions, na=[*self.na, *conventions.na]))
        inputs = zip(self.columns, self._inputs(table), strict=True)
        return self.written([_read(column, cells, reader) for column, cells in inputs])

    def written(self, contents: Sequence[Array | Cells]) -> Encoded:
        notes: list[str] = []
        unseen: Counter[str] = Counter()
        sources = []
        for column, content in zip(self.columns, contents, strict=True):
            if isinstance(column, Categories) and isinstance(content, Cells):
                matches = content.match(column.values)
                notes += respelling_note(column.name, content.respellings(column.values, matches))
                if column.rare is not None and (matches == UNSEEN).any():
                    unseen[column.name] = int(content.counts[matches == UNSEEN].sum())
                sources.append(column.columns_for(matches).astype(np.int8).take(content.places))
            elif not isinstance(content, Cells):
                sources.append(content)
        edges = np.cumsum([0, *(len(column.outputs()) for column in self.columns)])
        X = np.zeros((len(sources[0]), edges[-1]))

        def write(rows: slice) -> None:
            for j, column in enumerate(self.columns):
                column.write(sources[j][rows], X[rows, edges[j] : edges[j + 1]])

        threads.run_each(write, threads.split(len(X), WRITTEN_ROWS), threads.thread_count())
        return Encoded(X, notes, unseen)


def _read(column: Column, cells: pl.Series, reader: _Reader) -> Array | Cells:
    if isinstance(column, Categories):
        return reader.categories(cells) if column.values else reader.presence(cells)
    if column.is_date:
        return reader.checked(cells, reader.dates(cells, column.date_order).reading, "date")
    numbers = reader.checked(
        cells,
        reader.numbers.read(without_unit(_simplified(cells), column.unit)),
        _noun(column.unit),
    )
    if column.median is None and np.isnan(numbers).any():
        place = reader.table.place(int(np.isnan(numbers).argmax()))
        raise ValueError(
            f"{place} has a gap in column {cells.name!r}, which this model cannot fill."
        )
    return numbers


def _noun(unit: str | None) -> str:
    return f"number in {unit}" if unit else "number"


def _simplified(cells: pl.Series) -> pl.Series:
    """As numbers or as text."""
    if cells.dtype in (pl.Duration, pl.Time):
        return cells.cast(pl.Duration("us")).dt.total_microseconds() / 1e6
    return cells if cells.dtype.is_numeric() else cells.cast(pl.String)


def _are_slips(cells: pl.Series, reading: Reading) -> bool:
    known = reading.numbers[~np.isnan(reading.numbers)]
    if len(known) > len(reading.strays) and len(reading.strays) <= max(STRAY_SHARE * len(known), 1):
        return True
    words = cells.gather(reading.strays).n_unique()
    return words <= FEW_WORDS and len(np.unique(known)) > MANY_NUMBERS


def _are_codes(cells: pl.Series) -> bool:
    """Such as 007 or a postcode."""
    sample = sample_of(cells).str.strip_chars()
    return bool(sample.str.contains(r"^0\d+$").any() and not sample.str.contains(r"\d[.,]\d").any())


def _fit_column(cells: pl.Series, reader: _Reader) -> tuple[Column | None, Array | Cells]:
    """None for a column of nothing but gaps."""
    is_date = dates.is_temporal(cells)
    cells = cells if is_date else _simplified(cells)
    is_text, order = cells.dtype == pl.String, None
    unit = common_unit(cells) if is_text else None
    bare = without_unit(cells, unit)
    is_numeric = not is_date and (
        not is_text or (numeric_share(bare) > 0 and not _are_codes(cells))
    )
    if is_text and dates.date_share(cells) > 0.5:
        is_date, is_numeric = True, False
    if is_date:
        reading, order = reader.dates(cells, None)
    elif is_numeric:
        reading = reader.numbers.read(bare)
    if not (is_date or is_numeric) or (len(reading.strays) and not _are_slips(cells, reading)):
        return _fit_categories(cells, reader)
    numbers = reader.checked(cells, reading, "date" if is_date else _noun(unit))
    is_empty = np.isnan(numbers).all()
    return None if is_empty else Measure.fit(cells.name, numbers, is_date, order, unit), numbers


def _fit_categories(cells: pl.Series, reader: _Reader) -> tuple[Column, Cells]:
    if len(cells) > 2 * FREE_TEXT_SAMPLE:
        sample = reader.categories(cells.gather(evenly_spaced(len(cells), FREE_TEXT_SAMPLE)))
        counts = sample.counts[~sample.is_gap]
        if len(counts) > MOST_RARE_KEPT and counts.max() <= 2:
            content = reader.presence(cells)
            return Categories(cells.name, [], None, bool(content.is_gap.any())), content
    content = reader.categories(cells)
    return Categories.fit(cells.name, content), content


def _reason_to_drop(
    column: Column | None, content: Array | Cells, is_unnamed_first: bool, has_header: bool
) -> str:
    if column is None:
        return "empty"
    if isinstance(column, Measure) and not isinstance(content, Cells):
        is_id = not column.is_date and identifiers.identifies_rows(
            column.name, content, is_unnamed_first, has_header
        )
        return "only identifies the rows" if is_id else ""
    if identifiers.is_named_as_id(column.name):
        return "only identifies the rows"
    if isinstance(column, Categories) and len(column.outputs()) == 1:
        return "no value is common" if not column.common and column.rare != [] else "never varies"
    return ""


def fit_encoding(
    table: Table,
    conventions: Conventions,
    *,
    label: str | None = None,
    drop: Collection[str] = (),
    keep: Collection[str] = (),
    categorical: Collection[str] = (),
) -> tuple[Encoding, Encoded]:
    reader, notes = _Reader(table, conventions), []
    columns: list[Column] = []
    contents: list[Array | Cells] = []
    wanted = [(j, one) for j, one in enumerate(table.frame) if one.name not in (label, *drop)]

    def fit(cells: pl.Series) -> tuple[Column | None, Array | Cells]:
        if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
            raise ValueError(
                f"Column {cells.name!r} holds {cells.dtype}, not single values; --drop it."
            )
        is_categorical = cells.name in categorical or cells.name in table.categorical
        return (_fit_categories if is_categorical else _fit_column)(cells, reader)

    # On one thread, the first faulty column is always the one that is reported.
    thread_count = threads.thread_count() if table.frame.height > 10 * WRITTEN_ROWS else 1
    fitted = threads.run_each(fit, [cells for _, cells in wanted], thread_count)
    for (position, cells), (column, content) in zip(wanted, fitted, strict=True):
        name = cells.name
        is_unnamed_first = position == 0 and not (table.header and table.header[0].strip())
        reason = _reason_to_drop(column, content, is_unnamed_first, table.header is not None)
        if column and (not reason or name in keep or name in categorical):
            columns.append(column)
            contents.append(content)
        elif column or table.header is None or table.header[position].strip():
            notes.append(f"dropped {name!r}: {reason}" + " (--keep)" * bool(column))
    if not columns:
        dropped = f" It {'; '.join(notes[:5])}." * bool(notes)
        raise ValueError(f"The table has no columns left to measure distance by.{dropped}")
    encoding = Encoding(columns, table.frame.columns, label, list(conventions.na))
    encoded = encoding.written(contents)
    return encoding, encoded._replace(notes=notes + _summary(columns) + encoded.notes)


def _summary(columns: list[Column]) -> list[str]:
    measures = [column for column in columns if isinstance(column, Measure)]
    categories = [column for column in columns if isinstance(column, Categories)]
    groups: dict[str, Sequence[Column]] = {
        "took as categories": categories,
        "pooled the rare categories of": [one for one in categories if one.rare != []],
        "took as dates": [one for one in measures if one.is_date],
        "filled gaps with the median, and marked them, in": [
            one for one in measures if one.marks_gaps
        ],
    }
    return [
        f"{text} {listed([one.name for one in group])}" for text, group in groups.items() if group
    ]
