"""Labelled rows to choose settings on, from a user's arrays or from a table."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nearkin.search.duplicates import NO_GROUPS
from nearkin.support.arrays import Array, evenly_spaced
from nearkin.support.labels import Labels, encode_groups, single_labels
from nearkin.support.lazy import Chunked, in_memory, is_lazy
from nearkin.support.sparse import Rows
from nearkin.support.validation import as_borrowed_rows, checked_threads

if TYPE_CHECKING:
    from nearkin.selection.tables import TableOrigin


@dataclass(frozen=True, eq=False)
class Dataset:
    rows: Rows | Chunked  # They are checked, and may be the user's own array.
    labels: Labels
    # Rows of one group are held out together.
    groups: Array = field(default_factory=lambda: NO_GROUPS)
    origin: TableOrigin | None = None  # If they were read from a table.

    @property
    def table_origin(self) -> TableOrigin:
        """`origin`, for code that handles only tables."""
        assert self.origin is not None
        return self.origin

    def part(self, rows: Array) -> Dataset:
        """Some of the rows, in memory. The numbers of rows in chunks must ascend."""
        labels = self.labels._replace(codes=self.labels.codes[rows])
        groups = self.groups[rows] if len(self.groups) else NO_GROUPS
        return replace(self, rows=self.rows[rows], labels=labels, groups=groups)

    def sample(self, most: int) -> Dataset:
        """Up to `most` evenly spaced rows, in memory and in their order."""
        return self.part(np.sort(evenly_spaced(len(self.rows), most)))


def dataset_of(X: Any, y: Any, groups: Any, n_jobs: Any) -> Dataset:
    """Checks what a user passes. A Dask collection stays in its chunks."""
    rows: Rows | Chunked
    if is_lazy(X):
        from nearkin.distributed.chunks import Chunks

        chunks, y, groups = Chunks.of_table(X).with_gathered(y, groups)
        rows = chunks.without_empty().map(as_borrowed_rows, chunks.width)
    else:
        y, groups = in_memory(y, groups)
        rows = as_borrowed_rows(X, checked_threads(n_jobs))
    return Dataset(rows, single_labels(y, len(rows)), encode_groups(groups, len(rows)))
