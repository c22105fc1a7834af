"""Infers a training table's schema.

Each column is taken as numbers, dates, categories or vectors, unless the user or the file says
which. Every choice depends on all the rows, and not on their order. A column is dropped if it is
empty, has no categories to tell rows apart by, or only identifies the rows. An identifier would
give the label away in a file that is sorted by class, or whose ids were given out by class.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.tables import dates
from nearkin.tables.columns import (
    MOST_RARE_KEPT,
    SURELY_ENOUGH_ROWS,
    CategoricalColumn,
    Column,
    NumericColumn,
    plain_column,
)
from nearkin.tables.schema import (
    CellReader,
    Encoded,
    Parsed,
    Schema,
    checked_targets,
    matched,
    require_single_values,
    simplified,
)
from nearkin.tables.spelling import DistinctCells
from nearkin.tables.table import CATEGORY, DATE, NUMBER, Kind, Table, listed
from nearkin.tables.values import (
    STARTS_LIKE_NUMBER,
    Conventions,
    Reading,
    floats,
    is_missing,
    read_numbers,
    without_unit,
)
from nearkin.tables.vectors import VectorColumn, as_vectors, read_vectors, usual_length

# Strays are cells that are neither numbers nor missing. If they are at most this share of a
# column's numbers, they are taken as typing errors, not as categories.
STRAY_SHARE = 0.05

# So are up to FEW_WORDS different strays among more than MANY_NUMBERS different numbers.
MANY_NUMBERS, FEW_WORDS = 20, 3

# Numbers are codes, such as 007, if this share of them (and at least 2) have a leading zero.
PADDED_SHARE = 0.01

# In a column of this many rows, it pays to rule out common values before comparing spellings.
FREE_TEXT_ROWS = 20_000

# Columns of fewer rows than this are not worth a thread each.
THREADED_ROWS = 80_000

_PADDED = r"^\s*0\d+\s*$"
_UNIT = r"^\s*[-+]?[\d.,]*\d\s?(%|[\p{L}°][\p{L}\p{No}/]{0,9})\s*$"


class Fitted(NamedTuple):
    """What a training column turned out to be."""

    column: Column | None  # None if every value is missing.
    parsed: Parsed
    are_codes: bool = False  # Whether it is categories only because of its leading zeros.


class Filled(NamedTuple):
    """The different cells of a column that are not missing, and how many rows each has."""

    cells: pl.Series
    counts: Array

    @classmethod
    def of(cls, distinct: DistinctCells, conventions: Conventions) -> "Filled":
        is_filled = ~is_missing(distinct.distinct, conventions.missing_among_numbers).to_numpy()
        return cls(distinct.distinct.filter(is_filled), distinct.counts[is_filled])

    def share(self, pattern: str) -> float:
        """The share of the rows that match. It is 1 if there are none."""
        is_match = self.cells.str.contains(pattern).to_numpy()
        return float(self.counts[is_match].sum() / self.counts.sum()) if len(is_match) else 1.0

    def unit(self) -> str | None:
        """The unit, such as "kg", that follows a number in most of the rows, or None."""
        if not len(self.cells) or self.share(_UNIT) <= 0.8:
            return None
        units = pl.DataFrame({"unit": self.cells.str.extract(_UNIT), "rows": self.counts})
        unit, rows = units.group_by("unit").sum().sort("rows").row(-1)
        return unit if rows > 0.8 * self.counts.sum() else None


def _fit_column(cells: pl.Series, kind: Kind | None, reader: CellReader) -> Fitted:
    if kind in (None, NUMBER) and (vectors := as_vectors(cells)) is not None:
        if not (width := usual_length(vectors)):
            return Fitted(None, Parsed(np.empty(0)))
        return Fitted(
            VectorColumn(cells.name, width), Parsed(read_vectors(reader.table, vectors, width))
        )
    require_single_values(cells)
    if isinstance(kind, tuple):
        column = replace(plain_column(cells.name), levels=list(kind))
        return _fitted(column, cells, reader.ranks(cells, list(kind)), reader)
    if kind == CATEGORY:
        return _fit_categories(cells, reader.categories(cells), reader)
    if kind == DATE or (kind is None and dates.is_temporal(cells)):
        return _fitted(*_as_dates(cells, reader), reader)
    cells = simplified(cells)
    if cells.dtype == pl.String:
        if not (kind or reader.conventions.na) and (stamps := dates.from_iso(cells)) is not None:
            return _fitted(*_as_dates(stamps, reader), reader)
        # Counting the different cells is slow for numbers, so plain ones are spared it.
        if not (_are_plain(cells.head(100)) and _are_plain(cells)):
            return _fit_text(cells, kind == NUMBER, reader)
    return _fitted(*_as_numbers(cells, None, reader), reader)


def _fit_text(cells: pl.Series, is_number: bool, reader: CellReader) -> Fitted:
    """Tries codes, dates and numbers, and then takes the cells as categories."""
    distinct = reader.categories(cells)
    if not is_number and _are_codes(distinct):
        return _fit_categories(cells, distinct, reader)._replace(are_codes=True)
    filled = Filled.of(distinct, reader.conventions)
    if not is_number and len(filled.cells) and filled.share(dates.LOOKS_LIKE_DATE) > 0.5:
        column, _, reading = _as_dates(cells, reader)
        if 2 * len(reading.strays) < filled.counts.sum():
            if _are_typos(cells, reading):
                return _fitted(column, cells, reading, reader)
            return _fit_categories(cells, distinct, reader)
    if is_number or filled.share(STARTS_LIKE_NUMBER) > 0:
        column, _, reading = _as_numbers(cells, filled.unit(), reader)
        if is_number or _are_typos(cells, reading):
            return _fitted(column, cells, reading, reader)
    return _fit_categories(cells, distinct, reader)


def _as_dates(cells: pl.Series, reader: CellReader) -> tuple[NumericColumn, pl.Series, Reading]:
    reading, order = dates.read_dates(cells, reader.conventions)
    return replace(plain_column(cells.name), is_date=True, date_order=order), cells, reading


def _as_numbers(
    cells: pl.Series, unit: str | None, reader: CellReader
) -> tuple[NumericColumn, pl.Series, Reading]:
    bare = without_unit(cells, unit)
    notation = reader.marks.notation(bare)
    column = replace(plain_column(cells.name), unit=unit, **notation._asdict())
    return column, cells, read_numbers(bare, notation, reader.conventions)


def _fitted(
    column: NumericColumn, cells: pl.Series, reading: Reading, reader: CellReader
) -> Fitted:
    is_empty = np.isnan(reading.numbers).all()
    column = replace(column, median=0.0) if is_empty else column.fitted(reading.numbers)
    parsed = reader.checked(column, cells, reading)
    return Fitted(None if is_empty and not parsed.faults else column, parsed)


def _are_typos(cells: pl.Series, reading: Reading) -> bool:
    """Whether a column's strays, if any, are errors to report rather than a sign of categories."""
    known, strays = reading.numbers[~np.isnan(reading.numbers)], len(reading.strays)
    if not strays or (len(known) > strays and strays <= max(STRAY_SHARE * len(known), 1)):
        return True
    words = cells.gather(reading.strays).n_unique()
    return words <= FEW_WORDS and len(np.unique(known)) > MANY_NUMBERS


def _are_plain(cells: pl.Series) -> bool:
    """Whether every cell is empty, or a number without formatting or a leading zero."""
    are_numbers = np.isnan(floats(cells)).sum() == cells.null_count()
    return bool(are_numbers and not cells.str.contains(_PADDED).any())


def _are_codes(cells: DistinctCells) -> bool:
    padded = cells.counts[cells.distinct.str.contains(_PADDED).to_numpy()].sum()
    is_common = padded >= max(PADDED_SHARE * cells.counts.sum(), 2)
    return bool(is_common and not cells.distinct.str.contains(r"\d[.,]\d").any())


def _fit_categories(cells: pl.Series, distinct: DistinctCells, reader: CellReader) -> Fitted:
    if len(cells) > FREE_TEXT_ROWS and len(distinct.counts) > 2 * MOST_RARE_KEPT:
        frequent = distinct.distinct.filter(2 * distinct.counts >= SURELY_ENOUGH_ROWS)
        if is_missing(frequent, reader.missing).all():
            presence = reader.presence(cells)
            column = CategoricalColumn(cells.name, [], None, bool(presence.is_missing.any()))
            return Fitted(column, matched(column, presence))
    column = CategoricalColumn.fit(cells.name, distinct)
    return Fitted(column, matched(column, distinct))


def _reason_to_drop(fitted: Fitted, is_unnamed_first: bool, has_header: bool) -> str:
    column, is_id = fitted.column, False
    if column is None:
        return "empty"
    if isinstance(column, CategoricalColumn):
        values = np.inf if column.rare is None else len(column.values)
        is_id = is_named_as_id(column.name) and _are_many(values, len(fitted.parsed.values))
        if not is_id and len(column.outputs()) == 1:
            return (
                "no value is common" if not column.common and column.rare != [] else "never varies"
            )
    elif isinstance(column, NumericColumn) and not (column.is_date or column.levels):
        is_id = identifies_rows(column.name, fitted.parsed.values, is_unnamed_first, has_header)
    return "only identifies the rows" if is_id else ""


def column_kinds(
    numeric: Collection[str],
    categorical: Collection[str],
    datetime: Collection[str],
    ordinal: Mapping[str, Sequence[object]],
) -> dict[str, Kind]:
    """Gathers what the user says that columns are."""
    kinds: dict[str, Kind] = {}
    given: list[tuple[Collection[str], Kind]] = [
        (numeric, NUMBER),
        (categorical, CATEGORY),
        (datetime, DATE),
    ]
    for name, levels in ordinal.items():
        text = tuple(str(level).strip() for level in levels)
        if isinstance(levels, str) or len(text) < 2 or len(set(text)) < len(text):
            raise ValueError(f"--ordinal needs two or more different levels for {name!r}.")
        given.append(([name], text))
    for names, kind in given:
        for name in names:
            if kinds.setdefault(name, kind) != kind:
                raise ValueError(f"Column {name!r} is given two types.")
    return kinds


def infer_schema(
    table: Table,
    conventions: Conventions,
    *,
    label: str | None = None,
    drop: Collection[str] = (),
    keep: Collection[str] = (),
    kinds: Mapping[str, Kind] = {},
) -> tuple[Schema, Encoded]:
    """Infers the schema of a training table, and returns it with the table's encoded rows.

    `kinds` are the user's. They override the file's, and those columns are never dropped.
    """
    conventions = conventions.extended(not_na=table.not_na)
    reader, all_kinds, unused = (
        CellReader(table, conventions),
        {**table.kinds, **kinds},
        {*drop, label},
    )
    wanted = [(j, one) for j, one in enumerate(table.frame) if one.name not in unused]

    def fit(position: int, cells: pl.Series) -> tuple[Fitted, str]:
        fitted = _fit_column(cells, all_kinds.get(cells.name), reader)
        if fitted.column and (cells.name in keep or cells.name in kinds):
            return fitted, ""
        is_unnamed_first = position == 0 and not (table.header and table.header[0].strip())
        reason = _reason_to_drop(fitted, is_unnamed_first, table.header is not None)
        if not reason and cells.name not in all_kinds and _are_numbered_categories(fitted):
            fitted = _fit_column(cells, CATEGORY, reader)
        return fitted, reason

    thread_count = threads.thread_count() if table.frame.height > THREADED_ROWS else 1
    results = threads.run_each(lambda pair: fit(*pair), wanted, thread_count)
    notes = [
        f"dropped {cells.name!r}: {reason}" + _remedy(fitted)
        for (position, cells), (fitted, reason) in zip(wanted, results, strict=True)
        if reason and (fitted.column or table.header is None or table.header[position].strip())
    ]
    kept = [fitted for fitted, reason in results if not reason]
    if not kept:
        dropped = f" It {'; '.join(notes[:5])}." * bool(notes)
        raise ValueError(f"The table has no columns left to measure distance by.{dropped}")
    columns = [fitted.column for fitted in kept if fitted.column]
    schema = Schema(columns, table.frame.columns, label, [*conventions.na], [*conventions.not_na])
    encoded = schema.to_matrix([fitted.parsed for fitted in kept])
    return schema, encoded._replace(notes=notes + _summary(kept, keep) + encoded.notes)


def infer_target(table: Table, name: str, conventions: Conventions) -> tuple[NumericColumn, Array]:
    """How to read a column of numeric labels, and its numbers, with NaN where one is missing."""
    require_single_values(cells := table.frame[name])
    column, parsed, _ = _fit_column(cells, NUMBER, CellReader(table, conventions))
    numbers = checked_targets(parsed)
    if not isinstance(column, NumericColumn) or np.nanmin(numbers) == np.nanmax(numbers):
        raise ValueError(f"Column {name!r} has fewer than two values. Choose another with --label.")
    return column, numbers


def _remedy(dropped: Fitted) -> str:
    if dropped.are_codes:
        return " (--keep, or --numeric if its leading zeros mean nothing)"
    return " (--keep)" * bool(dropped.column)


def _summary(kept: list[Fitted], keep: Collection[str]) -> list[str]:
    numeric = [one.column for one in kept if isinstance(one.column, NumericColumn)]
    categories = [one.column for one in kept if isinstance(one.column, CategoricalColumn)]
    groups: dict[str, Sequence[Column | None]] = {
        "took as categories {}": categories,
        "took {} as codes, for their leading zeros (--numeric)": [
            one.column for one in kept if one.are_codes
        ],
        "kept {}, with too few values to identify rows (--group, if new rows will have others)": [
            one
            for one in categories
            if is_named_as_id(one.name) and len(one.values) > 2 and one.name not in keep
        ],
        "pooled the rare categories of {}": [one for one in categories if one.rare != []],
        "took as ordered categories {}": [one for one in numeric if one.levels],
        "took as vectors {}": [one.column for one in kept if isinstance(one.column, VectorColumn)],
        "took as dates {}": [one for one in numeric if one.is_date],
        "filled missing values with the median, and marked them, in {}": [
            one for one in numeric if one.marks_missing
        ],
    }
    return [
        text.format(listed([one.name for one in group if one]))
        for text, group in groups.items()
        if group
    ]


# Words that mark a column's name as that of an identifier, or of a row number.
_ID_WORDS = {"id", "uuid", "guid", "index", "idx", "key", "rowid", "rownames"}
_COUNTER_WORDS = {"row", "rows", "no", "nr", "number", "num", "unnamed", "serial"}

# With fewer rows, a measurement can count up by chance.
FEWEST_ROWS = 20

# A column that is named as an id is one if it has more values than this, or one for every two rows.
MOST_NUMBERED_CATEGORIES = 30

YEARS = range(1800, 2101)


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_named_as_id(name: str) -> bool:
    words = _words(name)
    if words[-1:] == ["index"] and len(words) > 1:
        return False  # Such as "body mass index".
    return bool(words) and (words[-1] in _ID_WORDS or words[0] == "id")


def _are_many(values: float, rows: int) -> bool:
    return values > MOST_NUMBERED_CATEGORIES or (values > 2 and 2 * values >= rows)


def _whole_numbers(numbers: Array) -> Array:
    """The numbers that are not missing if all of them are whole, and otherwise none."""
    known = numbers[~np.isnan(numbers)]
    return known if (known == np.rint(known)).all() else known[:0]


def _are_numbered_categories(fitted: Fitted) -> bool:
    """Whether a column is like `soil_id`, whose few numbers name things and have no order."""
    column = fitted.column
    if not (isinstance(column, NumericColumn) and is_named_as_id(column.name)) or column.is_date:
        return False
    return not fitted.parsed.faults and len(np.unique(_whole_numbers(fitted.parsed.values))) > 2


def identifies_rows(name: str, numbers: Array, is_unnamed_first: bool, has_header: bool) -> bool:
    """Whether a column of numbers holds ids or row numbers, judged by its name and its values."""
    ordered = np.sort(_whole_numbers(numbers))
    if not len(ordered):
        return False
    distinct = int(np.count_nonzero(np.diff(ordered))) + 1
    if is_named_as_id(name):
        return _are_many(distinct, len(ordered))
    is_unique, span = distinct == len(ordered), ordered[-1] - ordered[0] + 1
    is_counter = (is_unnamed_first and has_header) or set(_words(name) or [""]) <= _COUNTER_WORDS
    if is_unique and is_counter:
        return True
    if len(ordered) < FEWEST_ROWS or (YEARS.start <= ordered[0] and ordered[-1] < YEARS.stop):
        return False
    # Row numbers may have been shuffled, and may have lost some rows.
    is_counting = is_unique and span <= 2 * distinct
    is_long = np.median(ordered) >= 1e5 and distinct >= 0.85 * len(ordered)
    return bool(is_counting or (is_unnamed_first and is_long))
