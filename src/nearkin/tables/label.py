"""Finds a table's label column, and reads its classes."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.support.arrays import Array
from nearkin.support.labels import Labels, encode_labels
from nearkin.tables.schema import holds_single_values, require_single_values
from nearkin.tables.spelling import MISSING, DistinctCells, respelling_note, tidied
from nearkin.tables.table import CATEGORY, Table, counted, listed, plain_name
from nearkin.tables.values import (
    MISSING_DOTS,
    MISSING_SPELLINGS,
    MISSING_WORDS,
    Conventions,
    floats,
    lowered,
)
from nearkin.tables.vectors import is_vector_type

# More different numbers than this are a measurement, unless they number the classes from 0 or 1.
MOST_NUMBERED_CLASSES = 30

# A word such as NA may be a class if it has this share of the rows, among labels that are words.
CLASS_SHARE = 0.1

CLASS_NAMES = {"label", "labels", "class", "category"}


class LabelColumn(NamedTuple):
    """The classes that were read from a table's label column."""

    labels: Labels  # For the labelled rows only.
    is_labelled: Array
    notes: list[str]


def label_cells(cells: pl.Series, conventions: Conventions) -> DistinctCells:
    """Among labels that are numbers, `.` and `.a` are missing too."""
    require_single_values(cells)
    undotted = DistinctCells(cells, conventions.missing(MISSING_SPELLINGS | MISSING_DOTS))
    if np.isfinite(_as_numbers(undotted.tidy.filter(~undotted.is_missing))).all():
        return undotted
    return undotted.with_missing(conventions.missing())


def _as_numbers(values: pl.Series) -> Array:
    return floats(values.str.replace(",", ".", literal=True))


def _why_not_classes(cells: DistinctCells, is_named: bool) -> str:
    """Says why a column does not look like classes. Empty if it does look like them."""
    values = cells.tidy.filter(~cells.is_missing).unique()
    rows = int(cells.counts[~cells.is_missing].sum())
    if len(values) < 2:
        return "has only one value" if len(values) else "is empty"
    if 2 * rows < (total := int(cells.counts.sum())):
        return f"has a value in only {rows:,} of {total:,} rows"
    numbers = _as_numbers(values)
    is_numeric, numbers = np.isnan(numbers).mean() <= 0.1, numbers[~np.isnan(numbers)]
    is_fractional = is_numeric and bool((numbers != numbers.round()).any())
    if is_fractional and (len(values) > (20 if is_named else 10) or 2 * len(values) > rows):
        return "holds measurements"
    is_varied = len(values) > (0.9 if is_named else 0.5) * rows and rows >= 10
    if is_numeric and len(values) > MOST_NUMBERED_CLASSES:
        is_varied |= not (is_named and numbers.min() in (0, 1) and numbers.max() < 2 * len(values))
    return f"has {len(values):,} different values in {rows:,} rows" if is_varied else ""


def label_name(
    table: Table, wanted: str | None, conventions: Conventions, spare: Collection[str]
) -> str:
    """`wanted`, or the format's own, or the last that is not `spare` and has a name or a value."""
    if wanted is not None or table.label is not None:
        return table.find(wanted or str(table.label))
    frame, names = table.frame, _single_valued(table, spare)
    if table.is_array:
        raise ValueError(
            "The array has no labels. Give a file of --labels, or a column as --label."
        )
    typed = dict(zip(frame.columns, table.header or [""] * frame.width, strict=True))
    real = (
        name
        for name in names[::-1]
        if typed[name].strip() or not label_cells(frame[name], conventions).is_missing.all()
    )
    return next(real, names[-1])


def _single_valued(table: Table, spare: Collection[str]) -> list[str]:
    names = [one.name for one in table.frame if one.name not in spare and holds_single_values(one)]
    if not names:
        raise ValueError("No column is left to take the labels from. Give a file of --labels.")
    return names


def find_label(
    table: Table,
    wanted: str | None,
    conventions: Conventions,
    spare: Collection[str],
    categorical: Collection[str],
) -> tuple[str, DistinctCells]:
    """Returns the label column's name and cells, or raises if they do not look like classes.

    One of `categorical` is taken on the user's word.
    """
    frame, name = table.frame, label_name(table, wanted, conventions, spare)
    names, is_named = _single_valued(table, spare), wanted is not None or table.label is not None

    def cells_of(name: str) -> DistinctCells:
        return label_cells(frame.get_column(name), conventions)

    cells = cells_of(name)
    _refuse_doubtful_class(name, cells, conventions)
    has_classes = len(cells.tidy.filter(~cells.is_missing).unique()) > 1
    is_declared = name in categorical or (
        table.kinds.get(name) == CATEGORY and 2 * frame[name].null_count() < frame.height
    )
    # Beside embeddings, or under such a name, a thousand numbered classes are no surprise.
    is_likely = plain_name(name) in CLASS_NAMES or any(map(is_vector_type, frame.dtypes))
    if not (is_declared and has_classes) and (
        fault := _why_not_classes(cells, is_named or is_likely)
    ):
        others = [one for one in names[:200] if not _why_not_classes(cells_of(one), False)]
        is_numeric = np.isfinite(_as_numbers(cells.tidy.filter(~cells.is_missing))).any()
        which = f"Column {name!r}" if is_named else f"The last column, {name!r},"
        raise ValueError(
            f"{which} {fault}, so it does not look like classes. "
            + (f"Choose one with --label: {listed(others, 12)}." if others else "Nor does another.")
            + " If it does hold the classes, also name it with --categorical." * has_classes
            + " To predict a number, give --regress to evaluate or fit."
            * bool(has_classes and is_numeric)
        )
    return name, cells


def _refuse_doubtful_class(name: str, cells: DistinctCells, conventions: Conventions) -> None:
    """Raises if a word such as NA, which would cost its rows, may be a class instead."""
    others = cells.tidy.filter(~cells.is_missing)
    if np.isfinite(_as_numbers(others)).all():
        return
    words = list(MISSING_WORDS - lowered(conventions.na))
    for place in np.flatnonzero(
        cells.tidy.str.to_lowercase().is_in(words).to_numpy() & cells.is_missing
    ):
        word, rows = cells.tidy[int(place)], int(cells.counts[place])
        is_like_others = all(
            len(other) == len(word) and other.isupper() == word.isupper() for other in others
        )
        if rows > 1 and (is_like_others or rows >= CLASS_SHARE * len(cells.places)):
            raise ValueError(
                f"{counted(rows, 'row')} have {word!r} in column {name!r}, which may be a class or "
                f"a missing label. Say which with --not-na {word} or --na {word}."
            )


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
