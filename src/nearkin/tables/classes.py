"""Finds the column of classes, and reads its labels."""

import functools
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.arrays import Array
from nearkin.labels import Labels, encode_labels
from nearkin.tables.spelling import MISSING, DistinctCells, respelling_note, tidied
from nearkin.tables.table import Table, listed
from nearkin.tables.values import MISSING_SPELLINGS

# Unless the user names it, a column with more different numbers than this is a measurement.
MOST_NUMBERED_CLASSES = 30


class LabelColumn(NamedTuple):
    labels: Labels  # Of the labelled rows.
    is_labelled: Array
    notes: list[str]


def _unlikeness(cells: DistinctCells, is_named: bool) -> str:
    """Why a column does not look like classes, if it does not."""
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
    """The named column, or the format's, or else the last one that holds anything."""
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
    if fault := _unlikeness(cells_of(name), is_named):
        others = [one for one in names[:200] if not _unlikeness(cells_of(one), False)]
        advice = (
            f"Choose one with --label: {listed(others, 12)}." if others else "Nor does another."
        )
        which = f"Column {name!r}" if is_named else f"The last column, {name!r},"
        raise ValueError(f"{which} {fault}, so it does not look like classes. {advice}")
    return name, cells_of(name)


def read_classes(name: str, cells: DistinctCells) -> LabelColumn:
    """Labels are whole numbers if all of them are written as such, and otherwise text."""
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
