"""Infers a training table's schema, and finds and reads its label column.

Each column is taken as numbers, dates or categories. By default a column is dropped if it is empty,
has no categories to tell rows apart by, or only identifies the rows. An identifier would give the
label away in a file that is sorted by class, or whose ids were given out by class.
"""

import functools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.support import threads
from nearkin.support.arrays import Array, evenly_spaced
from nearkin.support.labels import Labels, encode_labels
from nearkin.tables import dates
from nearkin.tables.schema import (
    MOST_RARE_KEPT,
    CategoricalColumn,
    CellReader,
    Column,
    Encoded,
    NumericColumn,
    Schema,
    noun_for,
    simplified,
)
from nearkin.tables.spelling import MISSING, DistinctCells, respelling_note, tidied
from nearkin.tables.table import Table, listed
from nearkin.tables.values import (
    MISSING_SPELLINGS,
    Conventions,
    Reading,
    common_unit,
    numeric_share,
    sample_of,
    without_unit,
)

# Strays are cells that are neither numbers nor missing. If they are at most this share of a
# column's numbers, they are taken as typing errors, not as categories.
STRAY_SHARE = 0.05

# So are up to FEW_WORDS different strays among more than MANY_NUMBERS different numbers.
MANY_NUMBERS, FEW_WORDS = 20, 3

# Text that does not repeat in a sample of this many cells has no common value worth finding.
FREE_TEXT_SAMPLE = 10_000

# Columns of fewer rows than this are not worth a thread each.
THREADED_ROWS = 80_000


def _are_typos(cells: pl.Series, reading: Reading) -> bool:
    """Whether a column's strays are errors to report, rather than a sign of categories."""
    known = reading.numbers[~np.isnan(reading.numbers)]
    if len(known) > len(reading.strays) and len(reading.strays) <= max(STRAY_SHARE * len(known), 1):
        return True
    words = cells.gather(reading.strays).n_unique()
    return words <= FEW_WORDS and len(np.unique(known)) > MANY_NUMBERS


def _are_codes(cells: pl.Series) -> bool:
    """Whether cells that look like numbers are codes with leading zeros, such as 007."""
    sample = sample_of(cells).str.strip_chars()
    return bool(sample.str.contains(r"^0\d+$").any() and not sample.str.contains(r"\d[.,]\d").any())


def _fit_column(
    cells: pl.Series, reader: CellReader
) -> tuple[Column | None, Array | DistinctCells]:
    """Infers a column's kind and reads its cells. The column is None if every value is missing."""
    is_date = dates.is_temporal(cells)
    cells = cells if is_date else simplified(cells)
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
    if not (is_date or is_numeric) or (len(reading.strays) and not _are_typos(cells, reading)):
        return _fit_categories(cells, reader)
    numbers = reader.checked(cells, reading, "date" if is_date else noun_for(unit))
    is_empty = np.isnan(numbers).all()
    return None if is_empty else NumericColumn.fit(
        cells.name, numbers, is_date, order, unit
    ), numbers


def _fit_categories(cells: pl.Series, reader: CellReader) -> tuple[Column, DistinctCells]:
    if len(cells) > 2 * FREE_TEXT_SAMPLE:
        sample = reader.categories(cells.gather(evenly_spaced(len(cells), FREE_TEXT_SAMPLE)))
        counts = sample.counts[~sample.is_missing]
        if len(counts) > MOST_RARE_KEPT and counts.max() <= 2:
            content = reader.presence(cells)
            return CategoricalColumn(cells.name, [], None, bool(content.is_missing.any())), content
    content = reader.categories(cells)
    return CategoricalColumn.fit(cells.name, content), content


def _reason_to_drop(
    column: Column | None, content: Array | DistinctCells, is_unnamed_first: bool, has_header: bool
) -> str:
    if column is None:
        return "empty"
    if isinstance(column, NumericColumn) and not isinstance(content, DistinctCells):
        is_id = not column.is_date and identifies_rows(
            column.name, content, is_unnamed_first, has_header
        )
        return "only identifies the rows" if is_id else ""
    if is_named_as_id(column.name):
        return "only identifies the rows"
    if isinstance(column, CategoricalColumn) and len(column.outputs()) == 1:
        return "no value is common" if not column.common and column.rare != [] else "never varies"
    return ""


def infer_schema(
    table: Table,
    conventions: Conventions,
    *,
    label: str | None = None,
    drop: Collection[str] = (),
    keep: Collection[str] = (),
    categorical: Collection[str] = (),
) -> tuple[Schema, Encoded]:
    """Infers the schema of a training table, and returns it with the table's encoded rows."""
    reader, notes = CellReader(table, conventions), []
    columns: list[Column] = []
    contents: list[Array | DistinctCells] = []
    wanted = [(j, one) for j, one in enumerate(table.frame) if one.name not in (label, *drop)]

    def fit(cells: pl.Series) -> tuple[Column | None, Array | DistinctCells]:
        if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
            raise ValueError(
                f"Column {cells.name!r} holds {cells.dtype}, not single values; --drop it."
            )
        is_categorical = cells.name in categorical or cells.name in table.categorical
        return (_fit_categories if is_categorical else _fit_column)(cells, reader)

    # On one thread, the first faulty column is always the one that is reported.
    thread_count = threads.thread_count() if table.frame.height > THREADED_ROWS else 1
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
    schema = Schema(columns, table.frame.columns, label, list(conventions.na))
    encoded = schema.to_matrix(contents)
    return schema, encoded._replace(notes=notes + _summary(columns) + encoded.notes)


def _summary(columns: list[Column]) -> list[str]:
    numeric = [column for column in columns if isinstance(column, NumericColumn)]
    categories = [column for column in columns if isinstance(column, CategoricalColumn)]
    groups: dict[str, Sequence[Column]] = {
        "took as categories": categories,
        "pooled the rare categories of": [one for one in categories if one.rare != []],
        "took as dates": [one for one in numeric if one.is_date],
        "filled missing values with the median, and marked them, in": [
            one for one in numeric if one.marks_missing
        ],
    }
    return [
        f"{text} {listed([one.name for one in group])}" for text, group in groups.items() if group
    ]


# Words that mark a column's name as that of an identifier, or of a row number.
_ID_WORDS = {"id", "uuid", "guid", "index", "idx", "key", "rowid", "rownames"}
_COUNTER_WORDS = {"row", "rows", "no", "nr", "number", "num", "unnamed", "serial"}

# With fewer rows, a measurement can count up by chance.
FEWEST_ROWS = 20


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_named_as_id(name: str) -> bool:
    words = _words(name)
    if words[-1:] == ["index"] and len(words) > 1:
        return False  # Such as "body mass index".
    return bool(words) and (words[-1] in _ID_WORDS or words[0] == "id")


def identifies_rows(name: str, numbers: Array, is_unnamed_first: bool, has_header: bool) -> bool:
    """Whether a column of numbers holds ids or row numbers, judged by its name and its values."""
    sample = numbers[:: max(len(numbers) // 1000, 1)]
    sample = sample[~np.isnan(sample)]
    if (sample != np.rint(sample)).any():
        return False
    if is_named_as_id(name):
        return True
    if len(np.unique(sample)) < 0.85 * len(sample):
        return False
    known = numbers[~np.isnan(numbers)]
    ordered = np.sort(known)
    distinct, span = np.count_nonzero(np.diff(ordered)) + 1, ordered[-1] - ordered[0] + 1
    is_counter = (is_unnamed_first and has_header) or set(_words(name) or [""]) <= _COUNTER_WORDS
    if distinct == len(known) and is_counter:
        return True
    if len(known) < FEWEST_ROWS:
        return False
    # Row numbers may have been shuffled, and may have lost some rows.
    is_counting = distinct == len(known) and span <= 2 * distinct
    is_long = np.median(ordered) >= 1e5 and distinct >= 0.85 * len(known)
    return bool(is_counting or (is_unnamed_first and is_long))


# Unless the user names it, a column with more different numbers than this is a measurement.
MOST_NUMBERED_CLASSES = 30


class LabelColumn(NamedTuple):
    """The classes that were read from a table's label column."""

    labels: Labels  # For the labelled rows only.
    is_labelled: Array
    notes: list[str]


def _why_not_classes(cells: DistinctCells, is_named: bool) -> str:
    """Says why a column does not look like classes. Empty if it does look like them."""
    values = cells.tidy.filter(~cells.is_missing).unique()
    rows = int(cells.counts[~cells.is_missing].sum())
    if len(values) < 2:
        return "has only one value" if len(values) else "is empty"
    numbers = values.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    is_numeric = numbers.null_count() <= 0.1 * len(numbers)
    is_fractional = is_numeric and bool((numbers != numbers.round()).any())
    if is_fractional and (len(values) > (20 if is_named else 10) or 2 * len(values) > rows):
        return "holds measurements"
    is_varied = len(values) > (0.9 if is_named else 0.5) * rows and rows >= 10
    if is_varied or (is_numeric and not is_named and len(values) > MOST_NUMBERED_CLASSES):
        return f"has {len(values):,} different values in {rows:,} rows"
    return ""


def find_label(
    table: Table, wanted: str | None, na: Collection[str], spare: Collection[str]
) -> tuple[str, DistinctCells]:
    """Returns the label column's name and cells, or raises if they do not look like classes.

    It is the column `wanted`, or the one that the format names, or else the last one that is not in
    `spare` and has a name or any value.
    """
    frame = table.frame

    @functools.cache
    def cells_of(name: str) -> DistinctCells:
        return DistinctCells.of(frame[name], [*MISSING_SPELLINGS, *na])

    names = [
        name for name, kind in frame.schema.items() if name not in spare and not kind.is_nested()
    ]
    if not names:
        raise ValueError("No column is left to take the classes from.")
    name = table.label if wanted is None else table.find(wanted)
    is_named = name is not None
    if name is None:
        is_unnamed = dict(
            zip(
                frame.columns,
                (not typed.strip() for typed in table.header or [""] * frame.width),
                strict=True,
            )
        )
        real = (
            one for one in names[::-1] if not (is_unnamed[one] and cells_of(one).is_missing.all())
        )
        name = next(real, names[-1])
    if fault := _why_not_classes(cells_of(name), is_named):
        others = [one for one in names[:200] if not _why_not_classes(cells_of(one), False)]
        advice = (
            f"Choose one with --label: {listed(others, 12)}." if others else "Nor does another."
        )
        which = f"Column {name!r}" if is_named else f"The last column, {name!r},"
        raise ValueError(f"{which} {fault}, so it does not look like classes. {advice}")
    return name, cells_of(name)


def read_classes(name: str, cells: DistinctCells) -> LabelColumn:
    """Reads labels as integers if all of them are written as such, and otherwise as text."""
    values = cells.usual_spellings()
    matches = cells.match(values)
    typed = pl.Series(values, dtype=pl.String)
    numbers = tidied(typed).cast(pl.Int64, strict=False)
    are_numbers = not numbers.null_count() and not typed.str.contains(r"^0\d").any()
    classes, code_of = encode_labels(
        numbers.to_numpy() if are_numbers else np.array(values, object)
    )
    places = matches[cells.places]
    notes = respelling_note(name, cells.respellings(values, matches))
    return LabelColumn(
        Labels(classes, code_of[places[places != MISSING]]), places != MISSING, notes
    )
