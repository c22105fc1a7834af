"""Decides what each column of a training table is."""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from nearkin import threads
from nearkin.arrays import Array, evenly_spaced
from nearkin.tables import dates, identifiers
from nearkin.tables.cell_reader import CellReader, noun_for, simplified
from nearkin.tables.columns import MOST_RARE_KEPT, CategoricalColumn, Column, NumericColumn
from nearkin.tables.encoding import Encoded, Schema
from nearkin.tables.spelling import DistinctCells
from nearkin.tables.table import Table, listed
from nearkin.tables.values import (
    Conventions,
    Reading,
    common_unit,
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

# Columns of fewer rows than this are not worth a thread each.
THREADED_ROWS = 80_000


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


def _fit_column(
    cells: pl.Series, reader: CellReader
) -> tuple[Column | None, Array | DistinctCells]:
    """None for a column of nothing but missing values."""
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
    if not (is_date or is_numeric) or (len(reading.strays) and not _are_slips(cells, reading)):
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
        is_id = not column.is_date and identifiers.identifies_rows(
            column.name, content, is_unnamed_first, has_header
        )
        return "only identifies the rows" if is_id else ""
    if identifiers.is_named_as_id(column.name):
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
    encoded = schema.written(contents)
    return schema, encoded._replace(notes=notes + _summary(columns) + encoded.notes)


def _summary(columns: list[Column]) -> list[str]:
    measures = [column for column in columns if isinstance(column, NumericColumn)]
    categories = [column for column in columns if isinstance(column, CategoricalColumn)]
    groups: dict[str, Sequence[Column]] = {
        "took as categories": categories,
        "pooled the rare categories of": [one for one in categories if one.rare != []],
        "took as dates": [one for one in measures if one.is_date],
        "filled missing values with the median, and marked them, in": [
            one for one in measures if one.marks_missing
        ],
    }
    return [
        f"{text} {listed([one.name for one in group])}" for text, group in groups.items() if group
    ]
