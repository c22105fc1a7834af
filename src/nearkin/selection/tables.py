"""From a table to a dataset, and from a labelled test table to a score."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearkin.model.model import Model
from nearkin.search.duplicates import NO_GROUPS
from nearkin.selection.dataset import Dataset
from nearkin.support.arrays import Array, ceil_div
from nearkin.tables.infer import column_kinds, infer_schema
from nearkin.tables.label import LabelColumn, find_label, label_cells, read_classes
from nearkin.tables.parquet import Sources
from nearkin.tables.schema import Schema
from nearkin.tables.spelling import MISSING, UNSEEN, DistinctCells, respelling_note
from nearkin.tables.table import Table, counted, listed
from nearkin.tables.values import Conventions

# For a table in chunks, the schema is inferred from evenly spaced rows with up to this many cells.
SAMPLE_CELLS = 2**24


@dataclass(frozen=True)
class ColumnOptions:
    """What the user says of the columns. An item of a list may hold several names and commas."""

    label: str | None = None
    group: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    datetime: Sequence[str] = ()
    ordinal: Sequence[tuple[str, Sequence[str]]] = ()  # Columns, and their levels in order.
    conventions: Conventions = field(default_factory=Conventions)


class TableOrigin(NamedTuple):
    """The table that a dataset was made of."""

    schema: Schema
    table: Table  # The rows that have a label. If they are in chunks, only the label and the group.
    notes: list[str]  # What was decided, for the user.
    cells_of: Callable[[int, list[str]], Sequence[Any]]  # A row's cells in some columns, as typed.


def dataset_of_table(table: Table, options: ColumnOptions) -> Dataset:
    """Finds the label, infers the schema of the other columns, and encodes the labelled rows."""
    conventions = options.conventions.extended(not_na=table.not_na)
    group, categorical = (
        options.group and table.find(options.group),
        _named(table, options.categorical),
    )
    unused = _named(table, options.drop) + ([group] if group else [])
    label, cells = find_label(table, options.label, conventions, unused, categorical)
    if label in unused:
        raise ValueError(f"Column {label!r} cannot be the label and also be dropped or the group.")
    notes = [*table.notes, *[f"took {label!r} as the label (--label)"] * (options.label is None)]
    column, label_notes = _label_column(label, cells)
    table = table.where(column.is_labelled)
    ordinal = {name: levels for names, levels in options.ordinal for name in _named(table, [names])}
    numeric, datetime = _named(table, options.numeric), _named(table, options.datetime)
    schema, encoded = infer_schema(
        table,
        options.conventions,
        label=label,
        drop=unused,
        keep=_named(table, options.keep),
        kinds=column_kinds(numeric, categorical, datetime, ordinal),
    )
    notes += label_notes + encoded.notes
    origin = TableOrigin(schema, table, notes, lambda row, names: table.frame[row, names].row(0))
    return Dataset(encoded.X, column.labels, _groups(table, group, conventions), origin)


def dataset_of_parquet(sources: Sources, options: ColumnOptions) -> Dataset:
    """The same for rows in chunks on a Dask cluster. The client holds the labels and groups."""
    from nearkin.distributed.parquet import ParquetChunks

    chunks = ParquetChunks(sources)
    step = ceil_div(chunks.files.row_count * len(chunks.files.names), SAMPLE_CELLS)
    sample = dataset_of_table(chunks.fetch(step), options).table_origin
    label, conventions = str(sample.schema.label), sample.schema.conventions(options.conventions)
    group = options.group and sample.table.find(options.group)
    keys = chunks.fetch(columns=[label, group] if group else [label])
    column, label_notes = _label_column(label, label_cells(keys.frame[label], conventions))
    keys = keys.where(column.is_labelled)

    def cells_of(row: int, names: list[str]) -> Sequence[Any]:
        line = int(keys.lines[row])
        return chunks.files.rows(slice(line - 1, line), names).frame.row(0)

    notes = sample.notes if step == 1 else _notes_on_all(sample.notes, label_notes, step)
    rows = chunks.encoded(sample.schema, options.conventions, column.is_labelled)
    origin = TableOrigin(sample.schema, keys, notes, cells_of)
    return Dataset(rows, column.labels, _groups(keys, group, conventions), origin)


def _notes_on_all(sample_notes: list[str], label_notes: list[str], step: int) -> list[str]:
    """Replaces the notes on the sample's labels by those on all the labels."""
    others = [
        one for one in sample_notes if "without a label" not in one and one not in label_notes
    ]
    return [f"decided what the columns are from one row in {step:,}", *label_notes, *others]


def _named(table: Table, given: Sequence[str]) -> list[str]:
    names = set(table.frame.columns)
    items = (part for item in given for part in ([item] if item in names else item.split(",")))
    return [table.find(item) for item in items]


def _label_column(label: str, cells: DistinctCells) -> tuple[LabelColumn, list[str]]:
    column = read_classes(label, cells)
    return column, _unlabelled_note(np.count_nonzero(~column.is_labelled)) + column.notes


def _unlabelled_note(count: Any) -> list[str]:
    return [f"dropped {counted(int(count), 'row')} without a label"] if count else []


def _groups(table: Table, name: str | None, conventions: Conventions) -> Array:
    if not name:
        return NO_GROUPS
    cells = DistinctCells(table.frame[name], conventions.missing())
    groups = cells.match(sorted(cells.usual_spellings()))[cells.places]
    if (groups == MISSING).any():
        raise ValueError(f"{table.place(int(groups.argmin()))} has no group in column {name!r}.")
    return groups.astype(np.int32)


def class_weight_by_spelling(given: dict[str, float], classes: Array) -> dict[Any, float]:
    """Matches typed labels to the classes, as a table's cells are matched."""
    cells = DistinctCells(pl.Series(list(given), dtype=pl.String), ())
    places = cells.match([str(label) for label in classes])[cells.places]
    if (places < 0).any():
        unknown = list(given)[places.argmin()]
        raise ValueError(
            f"--class-weight names {unknown!r}; the classes are {listed(classes.tolist())}."
        )
    return dict(zip(classes[places].tolist(), given.values(), strict=True))


class TestScore(NamedTuple):
    accuracy: float  # On the rows whose class occurs in training.
    rows: int
    unseen_labels: dict[str, int]
    notes: list[str]


class TestRows(NamedTuple):
    """The rows of a test table whose class occurs in training, encoded."""

    X: Array
    truth: Array  # Each row's position in the training classes.
    unseen_labels: dict[str, int]
    notes: list[str]

    def score(self, model: Model) -> TestScore:
        is_right = model.class_numbers(self.X)[0] == self.truth
        return TestScore(float(is_right.mean()), len(is_right), self.unseen_labels, self.notes)


def encode_test_table(training: Dataset, table: Table, conventions: Conventions) -> TestRows:
    """Encodes a table that has the label, as the training table was encoded."""
    schema = training.table_origin.schema
    named = schema.named(table)
    name = named.find(str(schema.label))
    cells = label_cells(named.frame[name], schema.conventions(conventions))
    classes = [*map(str, training.labels.classes)]
    matches = cells.match(classes)
    notes = table.notes + respelling_note(name, cells.respellings(classes, matches))

    new = cells.distinct.str.strip_chars().filter(matches == UNSEEN)
    unseen: Counter[str] = Counter()
    for label, count in sorted(zip(new, cells.counts[matches == UNSEEN].tolist(), strict=True)):
        unseen[label] += count
    truth = matches[cells.places]
    if not (truth >= 0).any():
        raise ValueError(
            f"No test row has a label that occurs in training. The test labels are "
            f"{listed(list(unseen)) or 'empty'}, and the classes {listed(classes)}."
        )
    encoded = schema.encode(table.where(truth >= 0), conventions)
    notes += _unlabelled_note(np.count_nonzero(truth == MISSING)) + encoded.notes
    notes += unseen_notes(encoded.unseen)
    return TestRows(encoded.X, truth[truth >= 0], dict(unseen), notes)


def unseen_notes(unseen: Counter[str]) -> list[str]:
    return [
        f"in {name!r}, {counted(count, 'cell')} had a category not seen in training"
        for name, count in unseen.items()
    ]
