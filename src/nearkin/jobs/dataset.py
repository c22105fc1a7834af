"""From a table to rows of numbers with their labels and groups."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nearkin.kernels.devices import CPU
from nearkin.search.duplicates import NO_GROUPS
from nearkin.selection.trials import Data, LeavingOut, Means
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.tables.infer import LabelColumn, find_label, infer_schema, read_classes
from nearkin.tables.schema import Schema
from nearkin.tables.spelling import MISSING, DistinctCells
from nearkin.tables.table import Table, counted
from nearkin.tables.values import MISSING_SPELLINGS, Conventions


@dataclass(frozen=True)
class ColumnOptions:
    label: str | None = None
    group: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()
    conventions: Conventions = field(default_factory=Conventions)


class Dataset(NamedTuple):
    data: Data
    schema: Schema
    table: Table  # The rows that have a label. If they are in chunks, only that and the group.
    notes: list[str]
    sample: Data | None = None  # If the rows are in chunks, some of them in memory.
    device: str = CPU  # Where they are searched.

    def holding(self, data: Data | None = None) -> LeavingOut:
        settings = data or self.data, Means(0, threads.thread_count(), self.device)
        if self.sample is None:
            return LeavingOut(*settings)
        from nearkin.cluster.holding import ShardedLeavingOut

        return ShardedLeavingOut(*settings)


def _columns(table: Table, given: Sequence[str]) -> list[str]:
    """Each item is a name, or several with commas between them."""
    names = set(table.frame.columns)
    items = (part for item in given for part in ([item] if item in names else item.split(",")))
    return [table.find(item) for item in items]


def prepare(table: Table, options: ColumnOptions) -> Dataset:
    na, group = options.conventions.na, options.group and table.find(options.group)
    spare = _columns(table, options.drop) + ([group] if group else [])
    label, label_cells = find_label(table, options.label, na, spare)
    if label in spare:
        raise ValueError(f"Column {label!r} cannot be the label and also be dropped or the group.")
    notes = [*table.notes, *[f"took {label!r} as the label (--label)"] * (options.label is None)]
    classes, label_notes = labelled(label, label_cells)
    table = table.where(classes.is_labelled)
    schema, encoded = infer_schema(
        table,
        options.conventions,
        label=label,
        drop=spare,
        keep=_columns(table, options.keep),
        categorical=_columns(table, options.categorical),
    )
    data = Data(encoded.X, classes.labels, read_groups(table, group, na) if group else NO_GROUPS)
    return Dataset(data, schema, table, notes + label_notes + encoded.notes)


def labelled(label: str, cells: DistinctCells) -> tuple[LabelColumn, list[str]]:
    classes = read_classes(label, cells)
    count = int(np.count_nonzero(~classes.is_labelled))
    notes = [f"dropped {counted(count, 'row')} without a label"] if count else []
    return classes, notes + classes.notes


def read_groups(table: Table, name: str, na: Sequence[str]) -> Array:
    cells = DistinctCells.of(table.frame[name], [*MISSING_SPELLINGS, *na])
    groups = cells.match(sorted(cells.usual_spellings()))[cells.places]
    if (groups == MISSING).any():
        raise ValueError(f"{table.place(int(groups.argmin()))} has no group in column {name!r}.")
    return groups.astype(np.int32)
