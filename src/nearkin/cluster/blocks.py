"""Dask arrays and frames as lists of blocks of whole rows, and back."""

import itertools
import math
import operator
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed, optimize
from numpy.typing import DTypeLike

from nearkin.support import lazy, threads
from nearkin.support.arrays import Array
from nearkin.support.sparse import is_sparse
from nearkin.support.validation import as_numbers, is_lazy, require_table_shape

# Queries are cut into blocks that are cheap to send, beside a shard, and worth a task.
BLOCK_BYTES = 2**23
FEWEST_ROWS, MOST_ROWS = 2048, 2**15


class Blocks(NamedTuple):
    parts: list[Delayed]
    sizes: list[Any]  # The rows in each: an int, or NaN where Dask does not know.

    def apply(self, function: Callable[..., Any]) -> "Blocks":
        return Blocks([task(function, part) for part in self.parts], self.sizes)

    def measured(self) -> "Blocks":
        if not np.isnan(self.sizes).any():
            return self
        return Blocks(self.parts, list(dask.compute(*self.apply(_length).parts)))

    def slices(self) -> list[slice]:
        edges = itertools.accumulate(self.sizes, initial=0)
        return [slice(*pair) for pair in itertools.pairwise(edges)]


def task(function: Callable[..., Any], *arguments: Any) -> Delayed:
    """Dask takes arguments apart to look for tasks, so constants are better bound by `partial`."""
    delayed: Delayed = dask.delayed(function)(*arguments)
    return delayed


def constant(value: Any) -> Delayed:
    """One node of the graph, which each worker is sent once."""
    return task(partial(_same, value))


def _same(value: Any) -> Any:
    return value


def _length(block: Any) -> int:
    return int(block.shape[0])


def of_collection(collection: Any) -> Blocks:
    parts = lazy.partitions(collection)
    sizes = collection.chunks[0] if lazy.is_array(collection) else [math.nan] * len(parts)
    return Blocks(parts, list(sizes))


def with_gathered(rows: Blocks, *columns: Any) -> tuple[Any, ...]:
    """The rows, and then the columns in memory, which hold a value for each row or are None.

    The rows stay where they are, and may be computed again. So a checksum of each block is taken
    together with the columns, and a block that later comes in another order is an error.
    """
    parts = {j: lazy.partitions(one) for j, one in enumerate(columns) if is_lazy(one)}
    if not parts:
        return rows, *columns
    lazy.require_one_order(rows.parts, *parts.values())
    checksums, gathered = dask.compute(rows.apply(_checksum).parts, parts)
    pairs = zip(checksums, rows.parts, strict=True)
    verified = [task(partial(_verified, checksum), part) for checksum, part in pairs]
    values = (lazy.joined(gathered[j]) if j in parts else one for j, one in enumerate(columns))
    return Blocks(verified, [size for size, _ in checksums]), *values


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


def width_of(table: Any) -> int:
    shape = table.shape if isinstance(table, da.Array) else (1, *table._meta.shape[1:])
    require_table_shape(shape, "X")
    return int(shape[1])


def query_slices(rows: int, columns: int) -> list[slice]:
    return threads.split(rows, min(max(BLOCK_BYTES // (8 * columns), FEWEST_ROWS), MOST_ROWS))


def of_queries(queries: Any) -> Blocks:
    """From a Dask collection, or from checked rows in memory."""
    if not is_lazy(queries):
        return of_array(queries, query_slices(*queries.shape))
    return of_collection(queries)


def of_array(array: Any, slices: Sequence[slice]) -> Blocks:
    parts = [constant(array[np.arange(one.start, one.stop)]) for one in slices]
    return Blocks(parts, [one.stop - one.start for one in slices])


def beside(rows: Blocks, column: Any, name: str) -> tuple[Blocks, Blocks]:
    """The rows, and a value for each of them in blocks of the same sizes."""
    given = of_collection(column) if is_lazy(column) else None
    if given:
        lazy.require_one_order(rows.parts, given.parts)
    if given and len(given.sizes) == len(rows.sizes):
        differences = np.subtract(given.sizes, rows.sizes)
        if not (abs(differences) > 0).any():
            return rows, given
    rows = rows.measured()
    if given is None:
        values = np.asarray(column)
        values = values if values.ndim else np.broadcast_to(values, sum(rows.sizes))
        _require_length(len(values), rows, name)
        return rows, of_array(values, rows.slices())
    given = given.measured()
    _require_length(sum(given.sizes), rows, name)
    return rows, Blocks([_cut_out(given, wanted) for wanted in rows.slices()], rows.sizes)


def _require_length(length: int, rows: Blocks, name: str) -> None:
    if length != sum(rows.sizes):
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {sum(rows.sizes)} "
            f"rows, but {name} has {length}."
        )


def _cut_out(blocks: Blocks, wanted: slice) -> Delayed:
    overlapping = [
        (part, slice(max(wanted.start - held.start, 0), wanted.stop - held.start))
        for part, held in zip(blocks.parts, blocks.slices(), strict=True)
        if held.start < wanted.stop and wanted.start < held.stop
    ]
    return task(partial(_joined, [cut for _, cut in overlapping]), *(one for one, _ in overlapping))


def _joined(cuts: list[slice], *parts: Any) -> Array:
    pieces = [np.asarray(part)[cut] for part, cut in zip(parts, cuts, strict=True)]
    return np.concatenate(pieces or [np.empty(0)])


class Output(NamedTuple):
    dtype: DTypeLike
    shape: tuple[int, ...] = ()  # For one query.

    def empty(self) -> Array:
        return np.empty((0, *self.shape), self.dtype)


class _Unfused(da.Array):
    """Fusing an array's tasks would drop the notes that say on which worker each should run."""

    __dask_optimize__ = staticmethod(optimize)


def as_arrays(answers: Blocks, outputs: Sequence[Output]) -> list[da.Array]:
    """From blocks that each hold an array for every output."""
    arrays = []
    for number, (dtype, shape) in enumerate(outputs):
        parts = answers.apply(operator.itemgetter(number)).parts
        chunks = [
            da.from_delayed(part, (size, *shape), dtype)
            for part, size in zip(parts, answers.sizes, strict=True)
        ]
        whole = da.concatenate(chunks, allow_unknown_chunksizes=True)
        arrays.append(_Unfused(whole.dask, whole.name, whole.chunks, meta=whole._meta))
    return arrays
