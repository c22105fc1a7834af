"""From a table to rows of numbers with their labels and groups."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.search.census import NO_GROUPS
from nearkin.selection.trials import Data
from nearkin.tables.classes import find_label, read_classes
from nearkin.tables.deciding import fit_encoding
from nearkin.tables.encoding import Encoding
from nearkin.tables.spelling import GAP, Cells
from nearkin.tables.table import Table, counted
from nearkin.tables.values import GAPS, Conventions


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
    encoding: Encoding
    table: Table  # The rows that have a label.
    notes: list[str]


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
    classes = read_classes(label, label_cells)
    if unlabelled := int(np.count_nonzero(~classes.is_labelled)):
        notes.append(f"dropped {counted(unlabelled, 'row')} without a label")
    table = table.where(classes.is_labelled)
    encoding, encoded = fit_encoding(
        table,
        options.conventions,
        label=label,
        drop=spare,
        keep=_columns(table, options.keep),
        categorical=_columns(table, options.categorical),
    )
    data = Data(encoded.X, classes.labels, _groups(table, group, na) if group else NO_GROUPS)
    return Dataset(data, encoding, table, notes + classes.notes + encoded.notes)


def _groups(table: Table, name: str, na: Sequence[str]) -> Array:
    cells = Cells.of(table.frame[name], [*GAPS, *na])
    groups = cells.match(sorted(cells.usual_spellings()))[cells.places]
    if (groups == GAP).any():
        raise ValueError(f"{table.place(int(groups.argmin()))} has no group in column {name!r}.")
    return groups.astype(np.int32)
