"""The index for training rows that stay in their chunks, and the tasks that search it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import dask
import numpy as np
from dask.delayed import Delayed

from nearkin.distributed import chunks, shortlists
from nearkin.distributed.chunks import Chunks, current_client, task, task_threads
from nearkin.distributed.shard import Placement, QueryBlock, Shard, Summary, new_shard, summary_of
from nearkin.distributed.shortlists import Shortlist, ShortlistSearch, ShortlistTargets
from nearkin.kernels.accurate import UNWEIGHTED
from nearkin.metrics.definitions import Metric
from nearkin.search.duplicates import NO_GROUPS
from nearkin.search.index import LocalIndex, Reduction, RunOptions, SearchSettings, checked_queries
from nearkin.search.request import NO_WEIGHT, Request, Totals, added_up
from nearkin.support import threads
from nearkin.support.arrays import Array, on_disk
from nearkin.support.labels import Labels, checked_weights, encode_labels
from nearkin.support.sparse import Rows
from nearkin.voting.targets import ClassTargets

# Shortlists are merged this many at a time.
FAN_IN = 8

# With no cluster, shards are made anew in each computation. Beyond this size they are made anew
# for each block of queries too, as Dask would otherwise keep them all for the later blocks.
MOST_SHARED_BYTES = 2**30

# Shards are brought to the client this many at a time.
FETCHED_SHARDS = 4

NO_CODES = np.empty(0, np.int32)


class ShardedIndex:
    """Implements `Index`. The shards hold the labels too, so the client needs only the classes."""

    totals: Totals

    def __init__(
        self,
        rows: Chunks,
        settings: SearchSettings,
        run: RunOptions,
        y: Any = None,
        sample_weight: Any = None,
        groups: Array = NO_GROUPS,
    ) -> None:
        """`y` is a user's labels, or `Labels`. With groups, the weights must be in memory."""
        if settings.metric == "precomputed":
            raise ValueError("A precomputed matrix cannot be fitted in chunks.")
        self.settings = settings
        columns = {
            "y": y.codes if isinstance(y, Labels) else y,
            "sample_weight": sample_weight,
            "groups": groups if len(groups) else None,
        }
        shards = _new_shards(rows, columns, settings, run._replace(n_jobs=task_threads(run.n_jobs)))
        if current_client():
            shards = dask.persist(*shards)
        summaries = dask.compute(*(task(summary_of, shard) for shard in shards))
        self.shards = list(itertools.compress(shards, summaries))
        self._add_up(list(filter(None, summaries)), is_encoded=isinstance(y, Labels))
        if len(groups):
            weights = UNWEIGHTED
            if sample_weight is not None:
                weights = checked_weights(sample_weight, len(groups), "sample_weight")
            self.totals = self.totals.with_groups(groups, weights)

    def _add_up(self, summaries: list[Summary], is_encoded: bool) -> None:
        if not summaries:
            raise ValueError("X is empty: none of its chunks has a row.")
        shapes, sizes, is_sparse, totals, metrics, classes, sums = zip(*summaries, strict=True)
        counts, widths = zip(*shapes, strict=True)
        if min(widths) != max(widths):
            raise ValueError(f"Some chunks of X have {min(widths)} columns, others {max(widths)}.")
        self.shape: tuple[int, int] = sum(counts), widths[0]
        self.metric: Metric = metrics[0]
        self.size, self.is_sparse, self.totals = sum(sizes), all(is_sparse), added_up(totals)
        if not self.totals.rows:
            raise ValueError(NO_WEIGHT)
        # Each shard's classes in turn, as labels among all the classes.
        self._classes = encode_labels(np.concatenate(classes))
        self._class_weight_sums = np.concatenate(sums)
        codes = np.concatenate(classes).astype(np.int32) if is_encoded else self._classes.codes
        own_codes = np.split(codes, np.cumsum([len(own) for own in classes])[:-1])
        rows = itertools.starmap(range, itertools.pairwise(itertools.accumulate(counts, initial=0)))
        self.placements = list(map(Placement, rows, classes, own_codes))

    def class_targets(self, class_weight: Any) -> ClassTargets:
        """The classes and their weights. The rows' own labels stay in the shards."""
        # Both halves of each accurate sum count as a row, which gives every class its exact total.
        halves = self._classes._replace(codes=self._classes.codes.repeat(2))
        targets = ClassTargets(halves, class_weight, self._class_weight_sums.ravel())
        return targets.with_codes(NO_CODES)

    def reduce(
        self, reduction: Reduction, targets: Any, queries: Any, n_jobs: Any
    ) -> Sequence[Any]:
        is_in_memory = not (queries is None or isinstance(queries, Chunks))
        if is_in_memory:
            queries = Chunks.of_array(queries, chunks.query_slices(*queries.shape))
        count = self.shape[0] if queries is None else queries.shape[0]
        request = self.totals.checked(reduction.request, queries is None, count)
        reduction = reduction._replace(request=request)
        blocks, shards = self._query_blocks(queries, request.only)
        classes = [column.with_codes(NO_CODES) for column in targets]
        workers, parts = self._workers(), []
        for block, own, part in zip(
            blocks.parts, shards, blocks.reductions(reduction), strict=True
        ):
            found = self._shortlists(own, workers, block, part.request, task_threads(n_jobs))
            parts.append(task(partial(_reduce_shortlists, self.metric, part, classes), *found))
        if is_in_memory or reduction.is_eager:
            return chunks.computed(parts)
        empty = _reduce_shortlists(self.metric, reduction, classes, shortlists.blank(0))
        return chunks.as_arrays(parts, blocks.sizes, empty)

    def _query_blocks(
        self, queries: Chunks | None, only: Array | None
    ) -> tuple[Chunks, list[Sequence[Delayed]]]:
        """A delayed `QueryBlock` for each block of queries, and the shards that it is to search."""
        if queries is not None:
            blocks = Chunks(queries.tasks(partial(_checked_block, self.metric)), queries.sizes)
            return blocks, [self._shards_for_a_block() for _ in blocks.parts]
        sources = self._own_blocks(only)
        shards = [self._shards_for_a_block() for _ in sources]
        parts = [
            task(partial(Shard.own_queries, placement=self.placements[at], numbers=rows), own[at])
            for (at, rows), own in zip(sources, shards, strict=True)
        ]
        return Chunks(parts, [len(rows) for _, rows in sources]), shards

    def _own_blocks(self, only: Array | None = None) -> list[tuple[int, Any]]:
        """Cuts the training rows into blocks of queries: a shard's position, and row numbers."""
        blocks = []
        for position, (rows, _, _) in enumerate(self.placements):
            numbers = rows if only is None else only[(rows.start <= only) & (only < rows.stop)]
            slices = chunks.query_slices(len(numbers), self.shape[1])
            blocks += [(position, numbers[one]) for one in slices]
        return blocks

    def _shards_for_a_block(self) -> Sequence[Delayed]:
        if self.size <= MOST_SHARED_BYTES or current_client():
            return self.shards
        return [task(partial(_made_anew, shard)) for shard in self.shards]

    def _workers(self) -> list[Sequence[str]]:
        """For each shard, the workers that hold it."""
        client = current_client()
        holders = client.who_has(client.futures_of(self.shards)) if client else {}
        return [holders.get(shard.key, ()) for shard in self.shards]

    def _shortlists(
        self,
        shards: Sequence[Delayed],
        workers: list[Sequence[str]],
        queries: Delayed,
        request: Request,
        thread_count: int,
    ) -> list[Delayed]:
        """Searches every shard for one block, and merges the shortlists down to FAN_IN or fewer."""
        parts = []
        for shard, placement, holders in zip(shards, self.placements, workers, strict=True):
            search = partial(
                Shard.shortlist, placement=placement, request=request, thread_count=thread_count
            )
            # Left to itself, Dask would often bring the shard to the queries.
            with (
                dask.annotate(workers=list(holders), allow_other_workers=True)
                if holders
                else contextlib.nullcontext()
            ):
                parts.append(task(search, shard, queries))
        merge = partial(shortlists.merged, self.metric, request)
        while len(parts) > FAN_IN:
            parts = [task(merge, *parts[some]) for some in threads.split(len(parts), FAN_IN)]
        return parts

    def checked_queries(self, X: Any) -> Any:
        return checked_queries(self.metric, X)

    def on(self, device: Any) -> ShardedIndex:
        """The shards keep the device that they were fitted with."""
        return self

    def appendable(self) -> NoReturn:
        raise ValueError(
            "partial_fit and remove need the rows in memory, but this model has them in chunks."
        )

    def gathered(self, targets: Any) -> tuple[LocalIndex, Any]:
        rows = on_disk(self.shape, np.float64)
        codes, weights = np.empty(len(rows), np.int32), np.empty(len(rows))
        for some in threads.split(len(self.shards), FETCHED_SHARDS):
            placements = self.placements[some]
            parts = map(task, [partial(_contents, one) for one in placements], self.shards[some])
            place = slice(placements[0].rows.start, placements[-1].rows.stop)
            rows[place], codes[place], weights[place] = chunks.computed(list(parts))
        index = LocalIndex.of(
            rows, self.settings, weights if self.totals.is_weighted else UNWEIGHTED
        )
        return index, tuple(column.with_codes(codes) for column in targets)

    def input_rows(self, numbers: Array) -> None:
        return None

    def training_rows(self) -> Any:
        parts = [task(Shard.dense_rows, shard) for shard in self.shards]
        sizes = [len(placement.rows) for placement in self.placements]
        return chunks.as_arrays(parts, sizes, [np.empty((0, self.shape[1]))])[0]

    def labels_and_weights(self, targets: Any) -> tuple[Any, Any]:
        blocks, parts = self._own_blocks(), []
        for at, rows in blocks:
            read = partial(Shard.labels_and_weights, placement=self.placements[at], numbers=rows)
            parts.append(task(read, self.shards[at]))
        sizes = [len(rows) for _, rows in blocks]
        codes, weights = chunks.as_arrays(parts, sizes, [NO_CODES, UNWEIGHTED])
        return codes, weights

    def for_single_query(self) -> None:
        return None


def _new_shards(
    rows: Chunks, columns: dict[str, Any], settings: SearchSettings, run: RunOptions
) -> Sequence[Delayed]:
    aligned: list[Sequence[Delayed | None]] = []
    for name, column in columns.items():
        if column is None:
            aligned.append([None] * len(rows.parts))
        else:
            rows, values = rows.aligned_with(column, name)
            aligned.append(values.parts)
    numbered = enumerate(zip(rows.parts, *aligned, strict=True))
    return [task(partial(new_shard, settings, run, number), *parts) for number, parts in numbered]


def _made_anew(shard: Delayed) -> Any:
    return shard.compute(scheduler="sync")


def _contents(placement: Placement, shard: Shard) -> tuple[Array, ...]:
    return *shard.dense_rows(), *shard.labels_and_weights(placement, placement.rows)


def _checked_block(metric: Metric, rows: Rows) -> QueryBlock:
    if metric.check_rows and len(rows):
        metric.check_rows(rows)
    return QueryBlock(rows)


def _reduce_shortlists(
    metric: Metric, reduction: Reduction, classes: list[ClassTargets], *parts: Shortlist
) -> Sequence[Array]:
    """The last merge, whose collector goes straight into the reduction."""
    whole = shortlists.joined(parts)
    targets = [ShortlistTargets(column, whole) for column in classes]
    search = ShortlistSearch(metric, reduction.request, whole)
    return reduction.reduce(search, targets, *reduction.per_query)
