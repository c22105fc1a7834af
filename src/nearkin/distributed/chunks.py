"""Dask arrays and frames as lists of delayed blocks of whole rows, and back."""

from __future__ import annotations

import itertools
import math
import operator
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed, optimize

from nearkin.search.index import LocalIndex, Reduction
from nearkin.support import lazy, threads
from nearkin.support.arrays import Array, ceil_div
from nearkin.support.lazy import Chunked, is_lazy
from nearkin.support.sparse import as_dense, is_sparse
from nearkin.support.validation import as_numbers, checked_threads, require_table_shape

# Queries are cut into blocks that are cheap to send, beside a shard, and worth a task.
QUERY_BLOCK_BYTES = 2**23
FEWEST_QUERIES, MOST_QUERIES = 2048, 2**15

# Where nearkin cuts training rows into chunks itself, each has up to this many cells.
CHUNK_CELLS = 2**23


def task(function: Callable[..., Any], *arguments: Any) -> Delayed:
    """A delayed call. Dask searches the arguments for tasks, so bind constants with `partial`."""
    delayed: Delayed = dask.delayed(function)(*arguments)
    return delayed


def constant(value: Any) -> Delayed:
    """A value as one node of the graph, which each worker is sent once."""
    return task(partial(_same, value))


def _same(value: Any) -> Any:
    return value


def current_client() -> Any:
    """The `distributed` client that Dask would compute on, or None."""
    return getattr(dask.base.get_scheduler(), "__self__", None)


def task_threads(n_jobs: Any) -> int:
    """The threads for one task. By default it has one, since Dask runs a task on each core."""
    return 1 if n_jobs is None else checked_threads(n_jobs)


def query_slices(count: int, width: int) -> list[slice]:
    most = min(max(QUERY_BLOCK_BYTES // (8 * width), FEWEST_QUERIES), MOST_QUERIES)
    return threads.split(count, most)


def training_slices(count: int, width: int) -> list[slice]:
    """Chunks for the current cluster: at least two for each worker, and none too large."""
    workers = max(len(current_client().nthreads()), 1)
    return threads.split(count, min(CHUNK_CELLS // width, ceil_div(count, 2 * workers)))


class Chunks(Chunked):
    """Rows, or a value for each row, in delayed blocks."""

    def __init__(self, parts: Sequence[Delayed], sizes: Sequence[Any], width: int = 1) -> None:
        """`sizes` has each block's number of rows, or NaN where Dask does not know it."""
        self.parts, self.sizes, self.width = list(parts), list(sizes), width

    @classmethod
    def of_collection(cls, collection: Any) -> Chunks:
        parts = lazy.partitions(collection)
        sizes = collection.chunks[0] if lazy.is_array(collection) else [math.nan] * len(parts)
        return cls(parts, sizes)

    @classmethod
    def of_table(cls, X: Any) -> Chunks:
        """From a Dask collection that has to be a table of rows."""
        shape = X.shape if lazy.is_array(X) else (1, *lazy.empty_like(X).shape[1:])
        require_table_shape(shape, "X")
        chunks = cls.of_collection(X)
        return cls(chunks.parts, chunks.sizes, int(shape[1]))

    @classmethod
    def of_array(cls, values: Any, slices: Sequence[slice]) -> Chunks:
        """From values in memory, which become part of the graph."""
        parts = [constant(values[np.arange(one.start, one.stop)]) for one in slices]
        return cls(parts, [one.stop - one.start for one in slices], values.shape[-1])

    @classmethod
    def scattered(
        cls, read: Callable[[list[slice]], Iterable[Any]], shape: tuple[int, ...]
    ) -> Chunks:
        """Reads rows one chunk at a time, and sends each straight to one of the workers."""
        client, slices = current_client(), training_slices(*shape)
        parts = [dask.delayed(client.scatter([one], hash=False)[0]) for one in read(slices)]
        return cls(parts, [one.stop - one.start for one in slices], shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return sum(self.sizes), self.width

    def slices(self) -> list[slice]:
        edges = itertools.accumulate(self.sizes, initial=0)
        return [slice(*pair) for pair in itertools.pairwise(edges)]

    def tasks(self, function: Callable[..., Any]) -> list[Delayed]:
        return [task(function, part) for part in self.parts]

    def map(self, function: Callable[[Any], Any], width: int) -> Chunks:
        return Chunks(self.tasks(partial(_unless_empty, function, width)), self.sizes, width)

    def each(self, function: Callable[[Array], Any]) -> Sequence[Any]:
        return dask.compute(*self.tasks(partial(_on_dense, function)))

    def __getitem__(self, rows: Array) -> Array:
        wanted = (
            rows[(one.start <= rows) & (rows < one.stop)] - one.start for one in self.slices()
        )
        pairs = zip(wanted, self.parts, strict=True)
        parts = [task(partial(_take, some), part) for some, part in pairs if len(some)]
        return np.concatenate(dask.compute(*parts))

    def measured(self) -> Chunks:
        """With every size known, which may take a computation."""
        if not np.isnan(self.sizes).any():
            return self
        return Chunks(self.parts, dask.compute(*self.tasks(_length)), self.width)

    def without_empty(self) -> Chunks:
        sizes = self.measured().sizes
        if not any(sizes):
            raise ValueError("X is empty: none of its chunks has a row.")
        return Chunks(
            list(itertools.compress(self.parts, sizes)), [*filter(None, sizes)], self.width
        )

    def with_gathered(self, *columns: Any) -> tuple[Any, ...]:
        """These rows, and then the columns in memory, each of which has a value for every row.

        The rows stay where they are, and may be computed again. So a checksum of each block is
        taken together with the columns, and a block that later comes in another order is an error.
        """
        parts = {j: lazy.partitions(one) for j, one in enumerate(columns) if is_lazy(one)}
        if not parts:
            return self, *columns
        lazy.require_one_order(self.parts, *parts.values())
        checksums, gathered = dask.compute(self.tasks(_checksum), parts)
        pairs = zip(checksums, self.parts, strict=True)
        verified = [task(partial(_verified, checksum), part) for checksum, part in pairs]
        values = (lazy.joined(gathered[j]) if j in parts else one for j, one in enumerate(columns))
        return Chunks(verified, [size for size, _ in checksums], self.width), *values

    def aligned_with(self, column: Any, name: str) -> tuple[Chunks, Chunks]:
        """These rows, and a value for each of them in blocks of the same sizes."""
        given = Chunks.of_collection(column) if is_lazy(column) else None
        if given is not None:
            lazy.require_one_order(self.parts, given.parts)
            is_alike = len(given.sizes) == len(self.sizes)
            if is_alike and not (abs(np.subtract(given.sizes, self.sizes)) > 0).any():
                return self, given
        rows = self.measured()
        if given is None:
            values = np.asarray(column)
            values = values if values.ndim else np.broadcast_to(values, len(rows))
            _require_length(len(values), len(rows), name)
            return rows, Chunks.of_array(values, rows.slices())
        given = given.measured()
        _require_length(len(given), len(rows), name)
        return rows, Chunks([_cut_out(given, wanted) for wanted in rows.slices()], rows.sizes)

    def reductions(self, reduction: Reduction) -> list[Reduction]:
        """The part of a reduction for each block of these queries."""
        if np.isnan(self.sizes).any():  # Then it cannot have come with values for each query.
            return [reduction] * len(self.parts)
        return [reduction.part(one) for one in self.slices()]

    def reduced_by(self, index: LocalIndex, reduction: Reduction, targets: Any, n_jobs: Any) -> Any:
        """`Index.reduce` for these queries and a local index, which is sent to each worker."""
        request = index.totals.checked(reduction.request, False, sum(self.sizes))
        reduction = reduction._replace(request=request)
        shared, thread_count = constant((index, targets)), task_threads(n_jobs)
        parts = [
            task(partial(_reduce_block, one, thread_count), shared, part)
            for one, part in zip(self.reductions(reduction), self.parts, strict=True)
        ]
        if reduction.is_eager:
            return computed(parts)
        no_queries = np.empty((0, self.width))
        return as_arrays(
            parts, self.sizes, _reduce_block(reduction, 1, (index, targets), no_queries)
        )


def _reduce_block(reduction: Reduction, thread_count: int, model: Any, queries: Any) -> Any:
    index, targets = model
    start = index.prepare_search if len(queries) else index.search_unchecked
    search = start(queries, reduction.request, thread_count)
    return reduction.reduce(search, targets, *reduction.per_query)


def _unless_empty(function: Callable[[Any], Any], width: int, block: Any) -> Any:
    return function(block) if block.shape[0] else np.empty((0, width))


def _on_dense(function: Callable[[Array], Any], block: Any) -> Any:
    return function(as_dense(block))


def _take(rows: Array, block: Any) -> Array:
    return as_dense(block[rows])


def _length(block: Any) -> int:
    return int(block.shape[0])


def _checksum(block: Any) -> tuple[int, int]:
    values = block.tocsr().data if is_sparse(block) else as_numbers(block, "X", allow_nan=True)
    return _length(block), zlib.crc32(np.ascontiguousarray(values).data)


def _verified(checksum: tuple[int, int], block: Any) -> Any:
    if _checksum(block) != checksum:
        raise ValueError(
            "The rows come in another order, or with other values, each time that Dask computes "
            "them. Call persist() on the frame that they and their labels come from."
        )
    return block


def _require_length(length: int, row_count: int, name: str) -> None:
    if length != row_count:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {row_count} rows, "
            f"but {name} has {length}."
        )


def _cut_out(chunks: Chunks, wanted: slice) -> Delayed:
    overlapping = [
        (part, slice(max(wanted.start - held.start, 0), wanted.stop - held.start))
        for part, held in zip(chunks.parts, chunks.slices(), strict=True)
        if held.start < wanted.stop and wanted.start < held.stop
    ]
    return task(partial(_joined, [cut for _, cut in overlapping]), *(one for one, _ in overlapping))


def _joined(cuts: list[slice], *parts: Any) -> Array:
    pieces = [np.asarray(part)[cut] for part, cut in zip(parts, cuts, strict=True)]
    return np.concatenate(pieces or [np.empty(0)])


def computed(parts: Sequence[Delayed]) -> list[Array]:
    """From blocks that each hold the same few arrays, computes those arrays whole."""
    return [np.concatenate(pieces) for pieces in zip(*dask.compute(*parts), strict=True)]


class _Unfused(da.Array):
    """Fusing an array's tasks would drop the notes that say on which worker each should run."""

    __dask_optimize__ = staticmethod(optimize)


def as_arrays(parts: Sequence[Delayed], sizes: Sequence[Any], empty: Sequence[Array]) -> list[Any]:
    """As `computed`, but the results are Dask arrays. `empty` has each one for no rows."""
    arrays = []
    for number, meta in enumerate(empty):
        pieces = (task(operator.itemgetter(number), part) for part in parts)
        chunks = [
            da.from_delayed(piece, (size, *meta.shape[1:]), meta.dtype)
            for piece, size in zip(pieces, sizes, strict=True)
        ]
        whole = da.concatenate(chunks, allow_unknown_chunksizes=True)
        arrays.append(_Unfused(whole.dask, whole.name, whole.chunks, meta=meta))
    return arrays
