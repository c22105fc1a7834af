"""Turns tables into numbers, once it is decided what each column is."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin import threads
from nearkin.arrays import Array
from nearkin.tables.cell_reader import CellReader, noun_for, simplified
from nearkin.tables.columns import CategoricalColumn, Column
from nearkin.tables.spelling import UNSEEN, DistinctCells, respelling_note
from nearkin.tables.table import Table, counted, listed, plain_name
from nearkin.tables.values import (
    Conventions,
    without_unit,
)

# Rows are written in blocks that stay in the cache from one column to the next.
WRITTEN_ROWS = 8192


class Encoded(NamedTuple):
    X: Array
    notes: list[str]
    unseen: Counter[str]  # For each column, the cells whose category is new.


@dataclass(frozen=True)
class Schema:
    columns: list[Column]
    source_names: list[str]  # Of the whole training table, to name the columns of a headerless one.
    label: str | None = None
    na: list[str] = field(default_factory=list)

    def outputs(self) -> list[str]:
        return [name for column in self.columns for name in column.outputs()]

    def renamed(self, names: list[str]) -> "Schema":
        """With new names for all the training table's columns but the label."""
        old = [name for name in self.source_names if name != self.label]
        new = dict(zip(old, names, strict=True))
        return Schema([replace(one, name=new[one.name]) for one in self.columns], names)

    def spans(self) -> list[slice]:
        """For each column, where its outputs stand."""
        edges = itertools.accumulate((len(column.outputs()) for column in self.columns), initial=0)
        return [slice(*pair) for pair in itertools.pairwise(edges)]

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
        new = present - set(self.source_names)
        if repeated := [name for name in names if f"{name} (2)" in new]:
            raise ValueError(f"The table has more than one column named {repeated[0]!r}.")
        return [frame[name] if name else pl.zeros(frame.height, eager=True) for name in names]

    def encode(self, table: Table, conventions: Conventions) -> Encoded:
        """Finds its columns by name, in any order and among any others."""
        reader = CellReader(table, replace(conventions, na=[*self.na, *conventions.na]))
        inputs = zip(self.columns, self._inputs(table), strict=True)
        return self.written([_read(column, cells, reader) for column, cells in inputs])

    def written(self, contents: Sequence[Array | DistinctCells]) -> Encoded:
        notes: list[str] = []
        unseen: Counter[str] = Counter()
        sources = []
        for column, content in zip(self.columns, contents, strict=True):
            if isinstance(column, CategoricalColumn) and isinstance(content, DistinctCells):
                matches = content.match(column.values)
                notes += respelling_note(column.name, content.respellings(column.values, matches))
                if column.rare is not None and (matches == UNSEEN).any():
                    unseen[column.name] = int(content.counts[matches == UNSEEN].sum())
                sources.append(column.columns_for(matches).astype(np.int8).take(content.places))
            elif not isinstance(content, DistinctCells):
                sources.append(content)
        spans = self.spans()
        X = np.zeros((len(sources[0]), spans[-1].stop))

        def write(rows: slice) -> None:
            for column, source, span in zip(self.columns, sources, spans, strict=True):
                column.write(source[rows], X[rows, span])

        threads.run_each(write, threads.split(len(X), WRITTEN_ROWS), threads.thread_count())
        return Encoded(X, notes, unseen)


def _read(column: Column, cells: pl.Series, reader: CellReader) -> Array | DistinctCells:
    if isinstance(column, CategoricalColumn):
        return reader.categories(cells) if column.values else reader.presence(cells)
    if column.is_date:
        return reader.checked(cells, reader.dates(cells, column.date_order).reading, "date")
    numbers = reader.checked(
        cells,
        reader.numbers.read(without_unit(simplified(cells), column.unit)),
        noun_for(column.unit),
    )
    if column.median is None and np.isnan(numbers).any():
        place = reader.table.place(int(np.isnan(numbers).argmax()))
        raise ValueError(
            f"{place} has a missing value in column {cells.name!r}, which this model cannot fill."
        )
    return numbers
