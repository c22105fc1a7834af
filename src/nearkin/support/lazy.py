"""What the rest of the package needs to know of Dask. It is imported only if a collection is met.

Collections are read so that rows stay with their labels. That takes care: without a cluster, Dask
shuffles a frame on disk for `merge`, `set_index` or `sort_values`, and the rows then come in
another order in each computation.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nearkin.support.arrays import Array
from nearkin.support.threads import PerProcessLock

_SHUFFLE_METHOD = "dataframe.shuffle.method"
_configuring = PerProcessLock()


class Chunked(ABC):
    """Rows that stay in chunks. `nearkin.distributed` has the implementation."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The number of rows is NaN where Dask does not know it."""

    @abstractmethod
    def __getitem__(self, rows: Array) -> Array:
        """Brings some rows into memory. Their numbers must ascend."""

    @abstractmethod
    def map(self, function: Callable[[Any], Any], width: int) -> "Chunked":
        """Lazily replaces each chunk by as many rows of `width` columns."""

    @abstractmethod
    def each(self, function: Callable[[Array], Any]) -> Sequence[Any]:
        """Computes a function of each chunk, which it gets as a dense array."""

    def __len__(self) -> int:
        return self.shape[0]


def is_lazy(given: Any) -> bool:
    """Whether it is a Dask array, frame or series."""
    return hasattr(type(given), "to_delayed")


def is_array(collection: Any) -> bool:
    return hasattr(type(collection), "chunks")


def partitions(collection: Any) -> list[Any]:
    """A delayed block of whole rows for each partition or chunk."""
    if is_array(collection):
        whole_rows = (
            collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
            if max(collection.numblocks[1:], default=1) > 1
            else collection
        )
        return list(np.ravel(whole_rows.to_delayed()))
    import dask

    # A shuffle by tasks always gives one order. Dask reads the setting as it makes the graph.
    is_on_disk = dask.utils.get_default_shuffle_method() == "disk"
    with _configuring.own(), dask.config.set({_SHUFFLE_METHOD: "tasks"} if is_on_disk else {}):
        # Optimising would give the rows and the labels a shuffle each, and different partitions.
        return list(collection.to_delayed(optimize_graph=False))


def require_one_order(*collections: list[Any]) -> None:
    """Refuses the partitions of collections that each come from a shuffle on disk of their own."""
    if len(collections) < 2:
        return
    shuffles = {
        frozenset(key for key in parts[0].__dask_graph__() if "diskshuffle" in str(key))
        for parts in collections
    }
    if len(shuffles) > 1:
        raise ValueError(
            "The rows and their labels, weights or groups come from separate shuffles, so they "
            "would not be in one order. Call persist() on the frame before taking them from it."
        )


def in_memory(*given: Any) -> tuple[Any, ...]:
    """The same values, with the Dask collections among them computed together."""
    if not any(map(is_lazy, given)):
        return given
    import dask

    parts = {place: partitions(one) for place, one in enumerate(given) if is_lazy(one)}
    require_one_order(*parts.values())
    (blocks,) = dask.compute(parts)
    return tuple(joined(blocks[j]) if j in blocks else one for j, one in enumerate(given))


def persisted(*arrays: Any) -> tuple[Any, ...]:
    """Dask arrays are computed together and then kept, on the workers if there are any."""
    if not is_lazy(arrays[0]):
        return arrays
    import dask

    return tuple(dask.persist(*arrays))


def for_each_chunk(function: Callable[..., Any], *arrays: Any) -> Sequence[Any]:
    """Computes a function of the matching chunks of some arrays. A NumPy array is one chunk."""
    if not is_lazy(arrays[0]):
        return [function(*arrays)]
    import dask

    return dask.compute(*map(dask.delayed(function), *map(partitions, arrays)))


def looked_up(table: Array, positions: Any) -> Any:
    """`table[positions]`, which is lazy if the positions are."""
    if not is_lazy(positions):
        return table.take(positions)
    return positions.map_blocks(table.take, meta=table[:0])


def empty_like(collection: Any) -> Any:
    """An array or a frame in memory with the same columns, and no rows."""
    if is_array(collection):
        return np.empty((0, *collection.shape[1:]))
    from dask.dataframe.utils import make_meta

    return make_meta(collection)


def joined(blocks: list[Any]) -> Any:
    if len(blocks) == 1:
        return blocks[0]
    if hasattr(blocks[0], "iloc"):
        import pandas

        return pandas.concat(blocks)
    from dask.array.dispatch import concatenate_lookup  # It also knows sparse and masked arrays.

    return concatenate_lookup.dispatch(type(blocks[0]))(blocks)
