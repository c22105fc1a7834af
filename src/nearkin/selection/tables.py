"""From a table to a dataset."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearkin.search.duplicates import NO_GROUPS
from nearkin.selection.dataset import Dataset
from nearkin.support.arrays import Array, ceil_div, for_kernels
from nearkin.support.ids import RowIds
from nearkin.support.labels import Labels
from nearkin.tables.dates import is_temporal
from nearkin.tables.infer import column_kinds, infer_schema, infer_target
from nearkin.tables.label import LabelColumn, find_label, label_cells, label_name, read_classes
from nearkin.tables.parquet import Sources
from nearkin.tables.schema import STRAY, Schema
from nearkin.tables.spelling import MISSING, DistinctCells
from nearkin.tables.table import DATE, NUMBER, Table, counted, listed
from nearkin.tables.values import Conventions
from nearkin.tables.write import as_text

# For a table in chunks, the schema is inferred from evenly spaced rows with up to this many cells.
SAMPLE_CELLS = 2**24


@dataclass(frozen=True)
class ColumnOptions:
    """What the user says of the columns. An item of a list may hold several names and commas."""

    label: str | None = None
    regress: bool = False  # Whether the label is a number to predict.
    group: str | None = None
    id: str | None = None
    time: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    datetime: Sequence[str] = ()
    ordinal: Sequence[tuple[str, Sequence[str]]] = ()  # Columns, and their levels in order.
    conventions: Conventions = field(default_factory=Conventions)

    def named_columns(self, with_label: bool) -> list[str]:
        given = [self.group, self.id, self.time, self.label if with_label else None]
        given += [*self.drop, *self.keep, *self.numeric, *self.categorical, *self.datetime]
        given += [names for names, _ in self.ordinal]
        return [name.strip() for item in given if item for name in item.split(",")]


class TableOrigin(NamedTuple):
    """The table that a dataset was made of."""

    schema: Schema
    table: Table  # The labelled rows, without vectors. Of rows in chunks, only the label and group.
    notes: list[str]  # What was decided, for the user.
    cells_of: Callable[[Array, list[str]], list[tuple[Any, ...]]]  # Of some rows and columns.


def dataset_of_table(table: Table, options: ColumnOptions) -> Dataset:
    """Finds the label, infers the schema of the other columns, and encodes the labelled rows."""
    conventions = options.conventions.extended(not_na=table.not_na)
    group, categorical = (
        options.group and table.find(options.group),
        _named(table, options.categorical),
    )
    id_column, time = (name and table.find(name) for name in (options.id, options.time))
    unused = _named(table, options.drop) + [name for name in (group, id_column, time) if name]
    label = label_name(table, options.label, conventions, unused)
    if label in unused:
        raise ValueError(
            f"Column {label!r} cannot be the label and also be dropped, or the group, id or time."
        )
    notes = [*table.notes, *[f"took {label!r} as the label (--label)"] * (options.label is None)]
    targets: Labels | Array
    if options.regress:
        target, numbers = infer_target(table, label, conventions)
        is_labelled = ~np.isnan(numbers)
        targets, label_notes = numbers[is_labelled], unlabelled_note(np.count_nonzero(~is_labelled))
    else:
        _, cells = find_label(table, options.label, conventions, unused, categorical)
        (targets, is_labelled, _), label_notes = _label_column(label, cells)
        target = None
    table = table.where(is_labelled)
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
    table = replace(table, frame=table.frame.drop(one.name for one in schema.vectors))
    origin = TableOrigin(
        replace(schema, target=target),
        table,
        notes,
        lambda rows, names: table.frame[names][rows].rows(),
    )
    groups, times = _groups(table, group, conventions), _times(table, time, conventions)
    return Dataset(
        for_kernels(encoded.X),
        targets,
        groups,
        origin,
        ids_in(table, id_column),
        times,
        owns_rows=True,
    )


def dataset_of_parquet(sources: Sources, options: ColumnOptions) -> Dataset:
    """The same for rows in chunks on a Dask cluster. The client holds the labels and groups."""
    from nearkin.distributed.parquet import ParquetChunks

    if options.time or options.regress:
        raise ValueError("--time and --regress need the table in memory: leave out --scheduler.")
    chunks = ParquetChunks(sources)
    step = ceil_div(chunks.files.row_count * chunks.files.row_cells, SAMPLE_CELLS)
    sample = dataset_of_table(chunks.fetch(step), options).table_origin
    label, conventions = str(sample.schema.label), sample.schema.conventions(options.conventions)
    group = options.group and sample.table.find(options.group)
    id_column = options.id and sample.table.find(options.id)
    keys = chunks.fetch(columns=[*dict.fromkeys(filter(None, [label, group, id_column]))])
    column, label_notes = _label_column(label, label_cells(keys.frame[label], conventions))
    keys = keys.where(column.is_labelled)

    def cells_of(rows: Array, names: list[str]) -> list[tuple[Any, ...]]:
        places, step = keys.lines[rows] - 1, SAMPLE_CELLS // len(names)
        found: dict[int, tuple[Any, ...]] = {}
        for block in np.unique(
            places // step
        ):  # Only the parts that have one of the rows are read.
            own = np.unique(places[places // step == block])
            frame = chunks.files.rows(slice(int(own[0]), int(own[-1]) + 1), names).frame
            found |= dict(zip(own.tolist(), frame[own - own[0]].rows(), strict=True))
        return [found[place] for place in places.tolist()]

    notes = sample.notes if step == 1 else _notes_on_all(sample.notes, label_notes, step)
    rows = chunks.encoded(sample.schema, options.conventions, column.is_labelled)
    origin = TableOrigin(sample.schema, keys, notes, cells_of)
    return Dataset(
        rows, column.labels, _groups(keys, group, conventions), origin, ids_in(keys, id_column)
    )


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
    return column, unlabelled_note(np.count_nonzero(~column.is_labelled)) + column.notes


def unlabelled_note(count: Any) -> list[str]:
    return [f"dropped {counted(int(count), 'row')} without a label"] if count else []


def _groups(table: Table, name: str | None, conventions: Conventions) -> Array:
    if not name:
        return NO_GROUPS
    cells = DistinctCells(table.frame[name], conventions.missing())
    groups = cells.match(sorted(cells.usual_spellings()))[cells.places]
    if (groups == MISSING).any():
        raise ValueError(f"{table.place(int(groups.argmin()))} has no group in column {name!r}.")
    return groups.astype(np.int32)


def ids_in(table: Table, name: str | None) -> RowIds:
    """The cells of that column as text, or without one the rows' places in the file."""
    if not name:
        return RowIds(table.lines, table.line_word.lower())
    column = table.frame[table.find(name)]
    cells = as_text(column).str.strip_chars().replace("", None)
    if column.dtype.is_float():  # One missing value turns pandas' whole numbers into floats.
        cells = cells.str.strip_suffix(".0").replace("NaN", None)
    return RowIds(np.array(cells.to_list(), object), name, is_column=True)


def _times(table: Table, name: str | None, conventions: Conventions) -> Array | None:
    """A column of dates or numbers, read as it would be for a model."""
    if not name:
        return None
    alone, faults = replace(table, frame=table.frame.select(name)), []
    for kind in [DATE] if is_temporal(table.frame[name]) else [NUMBER, DATE]:
        try:
            X = infer_schema(alone, conventions, kinds={name: kind})[1].X
        except ValueError as error:
            faults.append(error)
            continue
        if X.shape[1] > 1:
            raise ValueError(
                f"{table.place(int(X[:, 1].argmax()))} has no time in column {name!r}."
            )
        return X[:, 0]
    raise ValueError(f"--time needs dates or numbers. {str(faults[-1]).replace(STRAY, '')}".strip())


def class_weight_by_spelling(given: dict[str, float], classes: Array) -> dict[Any, float]:
    """Matches typed labels to the classes, as a table's cells are matched."""
    places = _class_numbers(list(given), classes)
    if (places < 0).any():
        unknown = list(given)[places.argmin()]
        raise ValueError(
            f"--class-weight names {unknown!r}; the classes are {listed(classes.tolist())}."
        )
    return dict(zip(classes[places].tolist(), given.values(), strict=True))


def cost_by_spelling(given: dict[str, float], classes: Array) -> dict[Any, float]:
    """The same for keys such as `bad:good`, a true and a predicted class, or `bad` alone."""
    costs = {}
    for key, amount in given.items():
        # A label may have a colon of its own, so each one is tried.
        cuts = [[key], *([key[:at], key[at + 1 :]] for at, mark in enumerate(key) if mark == ":")]
        found = (_class_numbers(names, classes) for names in cuts)
        if (places := next((one for one in found if one.min() >= 0), None)) is None:
            raise ValueError(f"--cost names {key!r}; the classes are {listed(classes.tolist())}.")
        labels = classes[places].tolist()
        costs[tuple(labels) if labels[1:] else labels[0]] = amount
    if len(costs) < len(given):
        raise ValueError("--cost gives one mistake two costs.")
    return costs


def _class_numbers(typed: list[str], classes: Array) -> Array:
    cells = DistinctCells(pl.Series(typed, dtype=pl.String), ())
    return cells.match([str(label) for label in classes])[cells.places]


def unseen_notes(unseen: Counter[str]) -> list[str]:
    return [
        f"in {name!r}, {counted(count, 'cell')} had a category not seen in training"
        for name, count in unseen.items()
    ]
