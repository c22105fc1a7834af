"""Labelled rows to choose settings on, from a user's arrays or from a table."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from nearkin.kernels.compiling import inlined, kernel, signed, unsigned
from nearkin.search.duplicates import NO_GROUPS
from nearkin.support import threads
from nearkin.support.arrays import Array, evenly_spaced
from nearkin.support.ids import RowIds, ids_of
from nearkin.support.labels import (
    Labels,
    encode_groups,
    encode_labels,
    single_labels,
    single_targets,
)
from nearkin.support.lazy import Chunked, in_memory, is_lazy
from nearkin.support.sparse import CsrArrays, Rows, SparseRows
from nearkin.support.validation import as_borrowed_rows, checked_threads, is_missing, on_host

if TYPE_CHECKING:
    from nearkin.selection.tables import TableOrigin

# The fraction of the golden ratio, as usual in multiplicative hashing.
MIXER: Any = np.uint64(0x9E3779B97F4A7C15)

TARGET_BINS = 10


@dataclass(frozen=True, eq=False)
class Dataset:
    rows: Rows | Chunked  # They are checked, and may be the user's own array.
    targets: Labels | Array  # Classes, or a float64 for each row.
    # Rows of one group are held out together.
    groups: Array = field(default_factory=lambda: NO_GROUPS)
    origin: TableOrigin | None = None  # If they were read from a table.
    ids: RowIds | None = None
    times: Array | None = None  # If given, a row is classified only by rows that are earlier.
    owns_rows: bool = False  # Whether they are sure not to be the user's.
    # If copies are held out together, for each row the one that stands for it and its copies.
    originals: Array | None = None
    has_found_groups: bool = False  # Whether the groups are only those sets of copies.
    # `shuffled` sets the rest. Samples and folds are taken in `order`, so they are the same rows
    # however the table is sorted.
    seed: int = 0
    digests: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    order: Array = field(default_factory=lambda: np.empty(0, np.intp))

    @property
    def is_numeric(self) -> bool:
        return not isinstance(self.targets, Labels)

    @property
    def labels(self) -> Labels:
        """`targets`, for code that handles only classes."""
        assert isinstance(self.targets, Labels)
        return self.targets

    @property
    def truth(self) -> Array:
        """Each row's class number or target."""
        return self.targets.codes if isinstance(self.targets, Labels) else self.targets

    @property
    def strata(self) -> Array:
        """What samples and folds are balanced by: the classes, or else nothing."""
        return np.zeros(len(self.rows), np.int32) if self.is_numeric else self.truth

    @property
    def table_origin(self) -> TableOrigin:
        """`origin`, for code that handles only tables."""
        assert self.origin is not None
        return self.origin

    @property
    def has_given_groups(self) -> bool:
        return bool(len(self.groups)) and not self.has_found_groups

    @property
    def copy_count(self) -> int:
        """How many rows are held out with another row that stands for them."""
        rows = np.arange(len(self.rows))
        return 0 if self.originals is None else int(np.count_nonzero(self.originals != rows))

    def shuffled(self, seed: int, thread_count: int = 1) -> Dataset:
        """With a random order of the rows, which only their contents and the seed decide."""
        digests = row_digests(self.rows, thread_count)
        keys = [self.groups] * bool(len(self.groups)) + [self.truth, digests]
        keys = keys if self.times is None else [self.times, *keys]
        order = np.random.default_rng(seed).permutation(_lexsort(*keys))
        return replace(self, seed=seed, digests=digests, order=order)

    def part(self, rows: Array) -> Dataset:
        """Some of the rows, in memory."""
        targets = (
            self.truth[rows] if self.is_numeric else self.labels._replace(codes=self.truth[rows])
        )
        groups = self.groups[rows] if len(self.groups) else NO_GROUPS
        taken: Rows
        if isinstance(self.rows, Chunked):
            taken = self.rows[np.sort(rows)][rows.argsort().argsort()]
        else:
            taken = self.rows[rows]
        return Dataset(taken, targets, groups, self.origin, seed=self.seed)

    def first_rows(self, order: Array, most: int) -> Array:
        """The first `most` of `order`, and enough more for rare classes to have a tenth in all."""
        codes = self.strata[order]
        sizes = np.bincount(codes).clip(1)
        factors = (len(order) / (10 * len(sizes) * sizes)).clip(1)
        return order[np.arange(len(order)) < most * factors[codes]]

    @cached_property
    def first_cells(self) -> Array:
        """The first few hundred dense rows in the shuffled order, as float64."""
        return np.asarray(self.part(self.order[:500]).rows, np.float64)

    def as_classes(self) -> Dataset:
        """With a numeric target cut at its quantiles, for a method that needs classes."""
        if not self.is_numeric:
            return self
        edges = np.quantile(self.truth, np.arange(1, TARGET_BINS) / TARGET_BINS, method="lower")
        return replace(self, targets=encode_labels(edges.searchsorted(self.truth)))

    def sample(self, most: int) -> Dataset:
        """Up to `most` evenly spaced rows, in memory and in their order."""
        return self.part(np.sort(evenly_spaced(len(self.rows), most)))


def dataset_of(
    X: Any, y: Any, groups: Any, n_jobs: Any, times: Any = None, *, is_numeric: bool = False
) -> Dataset:
    """Checks what a user passes. A Dask collection stays in its chunks."""
    rows: Rows | Chunked
    if is_lazy(X):
        from nearkin.distributed.chunks import Chunks

        chunks, y, groups = Chunks.of_table(X).with_gathered(y, groups)
        rows = chunks.without_empty().map(as_borrowed_rows, chunks.width)
    else:
        y, groups = in_memory(y, groups)
        rows = as_borrowed_rows(X, checked_threads(n_jobs))
    targets = single_targets(y, len(rows)) if is_numeric else single_labels(y, len(rows))
    groups, times = encode_groups(groups, len(rows)), _checked_times(times, len(rows))
    return Dataset(rows, targets, groups, None, ids_of(X), times, owns_rows=rows is not X)


def _checked_times(given: Any, count: int) -> Array | None:
    """The times' ranks. Text is refused, because its order need not be that of the dates."""
    if given is None:
        return None
    times = np.asarray(on_host(given))
    is_text = times.dtype.kind in "UST" or (
        times.dtype == object and isinstance(times.flat[0], str)
    )
    if times.shape != (count,) or is_text:
        raise ValueError(
            f"times must be {count:,} numbers or dates, one for each row, and no text."
        )
    if len(
        missing := np.flatnonzero(
            np.vectorize(is_missing)(times) if times.dtype == object else times != times
        )
    ):
        raise ValueError(f"times has a missing value at row {missing[0]}.")
    return np.unique(times, return_inverse=True)[1]


def row_digests(rows: Rows | Chunked, thread_count: int = 1) -> Array:
    """A 64-bit number for each row, which depends only on its values as float64."""
    if isinstance(rows, Chunked):
        return np.concatenate(rows.each(row_digests))
    digests = np.zeros(len(rows), np.uint64)
    if isinstance(rows, SparseRows):
        _digest_sparse(rows.cells, digests)
        return digests

    def digest(block: slice) -> None:
        _digest_dense(np.array(rows[block], np.float64, order="C").view(np.uint64), digests[block])

    threads.run_each(digest, threads.split(len(rows), 2**16 // rows.shape[1]), thread_count)
    return digests


@kernel
def _digest_dense(bits: Array, digests: Array) -> None:
    for row in range(len(bits)):
        total = unsigned(0)
        for column in range(bits.shape[1]):
            total += _cell_digest(bits[row, column], column)
        digests[row] = total


@kernel
def _digest_sparse(cells: CsrArrays, digests: Array) -> None:
    bits = cells.values.view(np.uint64)
    for row in range(len(digests)):
        for cell in range(cells.starts[row], cells.starts[row + 1]):
            digests[row] += _cell_digest(bits[cell], cells.columns[cell])


@inlined
def _cell_digest(bits: int, column: int) -> int:
    """A zero of either sign gives 0, so it makes no difference whether a sparse row stores it."""
    bits = _mixed(bits if bits << unsigned(1) else unsigned(0)) * (
        unsigned(2 * signed(column) + 1) * MIXER
    )
    return _mixed(_mixed(_mixed(bits) * MIXER) * MIXER)


@inlined
def _mixed(bits: int) -> int:
    return bits ^ (bits >> unsigned(31))


@threads.interruptible
def _lexsort(*keys: Array) -> Array:
    return np.lexsort(keys)
