"""Leave-one-out on sharded rows, for choosing settings.

The workers search and vote. The client holds the labels and the predictions, and scores them as it
would its own.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import numpy as np

from nearkin.cluster import blocks
from nearkin.cluster.blocks import Blocks, task
from nearkin.cluster.shards import Shards
from nearkin.cluster.shortlists import Merged
from nearkin.cluster.votes import Classes, end_to_end, gathered_groups
from nearkin.kernels.accurate import UNWEIGHTED
from nearkin.metrics.transforms import Transform, fit_scale_in_parts
from nearkin.search.index import Index
from nearkin.selection.grid import Space
from nearkin.selection.sweep import Voting, count_all, held_out_outcomes
from nearkin.selection.trials import Data, LeavingOut, Means, index_in, row_contents, transformed
from nearkin.support import arrays, labels, threads
from nearkin.support.arrays import Array
from nearkin.support.sparse import as_dense
from nearkin.support.validation import as_borrowed_rows
from nearkin.voting.classify import Outputs
from nearkin.voting.counting import Outcome
from nearkin.voting.targets import ClassTargets
from nearkin.voting.weights import Weighting

# Blocks are brought to the client this many at a time.
FETCHED_BLOCKS = 4


@dataclass(frozen=True)
class ChunkedRows:
    """Stands where `Data` has its rows. Then every block's size is known, and none is empty."""

    blocks: Blocks
    width: int

    def __len__(self) -> int:
        return int(sum(self.blocks.sizes))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    def each(self, function: Callable[[Array, Array], Any]) -> Sequence[Any]:
        return dask.compute(*self.blocks.apply(partial(_with_no_weights, function)).parts)

    def transformed(self, transform: Transform) -> Blocks:
        return self.blocks.apply(partial(transformed_block, transform))

    def on_disk(self, transform: Transform) -> Array:
        """All of them in a temporary file."""
        rows = arrays.on_disk(self.shape, np.float64)
        parts, slices = self.transformed(transform).parts, self.blocks.slices()
        for some in threads.split(len(parts), FETCHED_BLOCKS):
            for place, block in zip(slices[some], dask.compute(*parts[some]), strict=True):
                rows[place] = block
        return rows


def _with_no_weights(function: Callable[[Array, Array], Any], block: Any) -> Any:
    return function(as_dense(as_borrowed_rows(block, 1)), UNWEIGHTED)


def transformed_block(transform: Transform, block: Any) -> Array:
    return as_dense(transformed(transform, as_borrowed_rows(block, 1)))


def chunked_rows(rows: Blocks, width: int) -> ChunkedRows:
    filled = [pair for pair in zip(*rows.measured(), strict=True) if pair[1]]
    if not filled:
        raise ValueError("X is empty: none of its chunks has a row.")
    return ChunkedRows(Blocks(*map(list, zip(*filled, strict=True))), width)


def chunked_data(X: Any, y: Any, groups: Any) -> Data:
    width = blocks.width_of(X)
    parts, y, groups = blocks.with_gathered(blocks.of_collection(X), y, groups)
    rows: Any = chunked_rows(parts, width)
    known = labels.single_labels(y, len(rows))
    return Data(rows, known, gathered_groups(groups))


class ShardedLeavingOut(LeavingOut):
    def __init__(self, data: Data, means: Means) -> None:
        super().__init__(data, means)
        assert isinstance(data.values, ChunkedRows)
        self.rows: ChunkedRows = data.values
        if len(data.groups) not in (0, len(self.rows)):
            raise ValueError(
                f"groups must have shape ({len(self.rows)},), but has shape {data.groups.shape}."
            )

    def fitted(self, space: Space, data: Data) -> Transform:
        if space.is_learned:
            raise ValueError(
                "A distance cannot be learned from rows in chunks. Learn it on a sample, and "
                "give its matrix as p."
            )
        return fit_scale_in_parts(space.scale, self.rows.each)

    def index(self, space: Space, transform: Transform) -> Index:
        return index_in(space, self.rows.on_disk(transform))

    def copies(self) -> Array:
        return np.concatenate(self.rows.each(_digests))

    def shards(self, space: Space) -> Shards:
        rows = self.rows.transformed(self.transform(space))
        settings = {"metric": space.metric, "p": space.p, "device": self.device}
        return Shards(rows, self.data.labels.codes, None, settings, self.data.groups)


def _digests(values: Array, weights: Array) -> Array:
    digests = (
        hashlib.blake2b(row, digest_size=8).digest() for row in row_contents(values).tolist()
    )
    return np.frombuffer(b"".join(digests), np.int64)


@held_out_outcomes.register
def _on_shards(
    holding: ShardedLeavingOut,
    space: Space,
    ks: Array,
    weightings: Sequence[Weighting],
    voting: Voting,
    wanted: Outputs,
) -> list[Outcome]:
    classes = Classes.of(ClassTargets(holding.data.labels, voting.class_weight))
    merged = holding.shards(space).merged(None, voting.request(ks))
    counts = [
        task(partial(_count, classes, ks, weightings, voting, wanted.of_queries(rows)), part)
        for part, rows in zip(merged.parts, merged.slices(), strict=True)
    ]
    return [end_to_end(parts) for parts in zip(*dask.compute(*counts), strict=True)]


def _count(
    classes: Classes,
    ks: Array,
    weightings: Sequence[Weighting],
    voting: Voting,
    wanted: Outputs,
    merged: Merged,
) -> list[Outcome]:
    search = merged.search(None, voting.request(ks), 1)
    return count_all(search, merged, classes.delegates(merged), ks, weightings, voting, wanted)
