"""Training rows that stay in their chunks, and the graph of tasks that searches them."""

import contextlib
import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed

from nearkin.cluster import blocks
from nearkin.cluster.blocks import Blocks, task
from nearkin.cluster.shard import Place, Queries, Shard, Summary, shard_of, summary_of
from nearkin.cluster.shortlists import Merged, Shortlist
from nearkin.kernels.accurate import UNWEIGHTED
from nearkin.metrics.definitions import Metric
from nearkin.search.duplicates import NO_GROUPS
from nearkin.search.index import checked_threads
from nearkin.search.request import NO_WEIGHT, Request, Totals, added_up
from nearkin.support import labels, threads
from nearkin.support.arrays import Array
from nearkin.support.labels import Labels
from nearkin.support.sparse import SparseRows, as_dense
from nearkin.support.validation import as_queries
from nearkin.voting.targets import ClassTargets

# Shortlists meet this many at a time.
FAN_IN = 8

# With no cluster, shards are made anew in each computation. Beyond this size they are made anew
# for each block of queries too, as Dask would otherwise keep them all for the later blocks.
MOST_SHARED_BYTES = 2**30


def current_client() -> Any:
    """The `distributed` client that Dask would compute on, or None."""
    return getattr(dask.base.get_scheduler(), "__self__", None)


def task_threads(n_jobs: Any) -> int:
    """Dask already runs a task on each core."""
    return 1 if n_jobs is None else checked_threads(n_jobs)


class Shards:
    is_sharded = True
    totals: Totals

    def __init__(
        self,
        rows: Blocks,
        y: Any,
        sample_weight: Any,
        settings: dict[str, Any],
        groups: Array = NO_GROUPS,
    ) -> None:
        """`settings` are those of `make_index`. `y` and the weights may be None."""
        if settings.get("metric") == "precomputed":
            raise ValueError("A precomputed matrix cannot be fitted in chunks.")
        self.thread_count = task_threads(settings.get("n_jobs"))
        columns = {
            "y": y,
            "sample_weight": sample_weight,
            "groups": groups if len(groups) else None,
        }
        shards = _new_shards(rows, columns, settings | {"n_jobs": self.thread_count})
        if current_client():
            shards = dask.persist(*shards)
        summaries = dask.compute(*(task(summary_of, shard) for shard in shards))
        self.shards = list(itertools.compress(shards, summaries))
        self._add_up(list(filter(None, summaries)))
        if len(groups):
            weights = (
                UNWEIGHTED
                if sample_weight is None
                else labels.checked_weights(sample_weight, len(groups), "sample_weight")
            )
            self.totals = self.totals.with_groups(groups, weights)

    def _add_up(self, summaries: list[Summary]) -> None:
        if not summaries:
            raise ValueError("X is empty: none of its chunks has a row.")
        shapes, sizes, totals, metrics, classes, weight_sums = zip(*summaries, strict=True)
        counts, widths = zip(*shapes, strict=True)
        if min(widths) != max(widths):
            raise ValueError(f"Some chunks of X have {min(widths)} columns, others {max(widths)}.")
        self.shape, self.size, self.metric = (sum(counts), widths[0]), sum(sizes), metrics[0]
        self.totals = added_up(totals)
        if not self.totals.rows:
            raise ValueError(NO_WEIGHT)
        self.classes, codes = labels.encode_labels(np.concatenate(classes))
        self._class_weight_sums = codes.repeat(2), np.concatenate(weight_sums).ravel()
        own_codes = np.split(codes, np.cumsum([len(own) for own in classes])[:-1])
        slices = Blocks(self.shards, list(counts)).slices()
        self.places = list(itertools.starmap(Place, zip(slices, classes, own_codes, strict=True)))

    def use_device(self, device: object) -> None:
        """The shards keep the device that they were fitted with."""

    def training_rows(self) -> Any:
        """As a Dask array."""
        sizes = [place.rows.stop - place.rows.start for place in self.places]
        rows = Blocks(self.shards, sizes).apply(_rows_of)
        return blocks.as_arrays(rows, [blocks.Output(float, self.shape[1:])])[0]

    def electorate(self, class_weight: Any) -> ClassTargets:
        """It knows the classes and their weights, but no row's label."""
        codes, weight_sums = self._class_weight_sums
        voters = ClassTargets(Labels(self.classes, codes), class_weight, weight_sums)
        voters.refuse_misspelt_classes()
        return voters

    def sources(self) -> list[tuple[int, slice]]:
        """The blocks in which training rows are queries: the number of a shard, and its rows."""
        return [
            (number, slice(rows.start + part.start, rows.start + part.stop))
            for number, (rows, _, _) in enumerate(self.places)
            for part in blocks.query_slices(rows.stop - rows.start, self.shape[1])
        ]

    def truths(self) -> list[Delayed]:
        return [
            task(
                partial(Shard.own_truth, place=self.places[number], source=source),
                self.shards[number],
            )
            for number, source in self.sources()
        ]

    def merged(self, queries: Blocks | None, request: Request) -> Blocks:
        """A `Merged` for each block. With None, each training row is withheld in turn."""
        count = self.shape[0] if queries is None else sum(queries.sizes)
        request = self.totals.checked(request, queries is None, count)
        homes = self._homes()
        if queries is not None:
            checked = queries.apply(partial(_checked, self.metric, self.shape[1])).parts
            parts = [self._merge(self._for_one_block(), homes, one, request) for one in checked]
            return Blocks(parts, queries.sizes)
        parts, sources = [], self.sources()
        for number, source in sources:
            shards = self._for_one_block()
            own = task(
                partial(Shard.own_queries, place=self.places[number], source=source), shards[number]
            )
            parts.append(self._merge(shards, homes, own, request))
        return Blocks(parts, [source.stop - source.start for _, source in sources])

    def _for_one_block(self) -> Sequence[Delayed]:
        if self.size <= MOST_SHARED_BYTES or current_client():
            return self.shards
        return [task(partial(_made_anew, shard)) for shard in self.shards]

    def _homes(self) -> list[Sequence[str]]:
        """For each shard, the workers that hold it."""
        client = current_client()
        holders = client.who_has(client.futures_of(self.shards)) if client else {}
        return [holders.get(shard.key, ()) for shard in self.shards]

    def _merge(
        self,
        shards: Sequence[Delayed],
        homes: list[Sequence[str]],
        queries: Delayed,
        request: Request,
    ) -> Delayed:
        parts = []
        for shard, place, workers in zip(shards, self.places, homes, strict=True):
            search = partial(
                Shard.shortlist, place=place, request=request, thread_count=self.thread_count
            )
            # Left to itself, Dask would often bring the shard to the queries.
            with (
                dask.annotate(workers=list(workers), allow_other_workers=True)
                if workers
                else contextlib.nullcontext()
            ):
                parts.append(task(search, shard, queries))
        while len(parts) > FAN_IN:
            shorten = partial(_shortened, self.metric, request)
            parts = [task(shorten, *parts[some]) for some in threads.split(len(parts), FAN_IN)]
        return task(partial(Merged, self.metric, request), *parts)


def _new_shards(
    rows: Blocks, columns: dict[str, Any], settings: dict[str, Any]
) -> Sequence[Delayed]:
    cut: list[Sequence[Delayed | None]] = []
    for name, column in columns.items():
        if column is None:
            cut.append([None] * len(rows.parts))
        else:
            rows, beside = blocks.beside(rows, column, name)
            cut.append(beside.parts)
    chunks = enumerate(zip(rows.parts, *cut, strict=True))
    return [task(partial(shard_of, settings, number), *parts) for number, parts in chunks]


def _rows_of(shard: Shard) -> tuple[Array]:
    return (as_dense(shard.index.values).astype(float),)


def _made_anew(shard: Delayed) -> Any:
    return shard.compute(scheduler="sync")


def _checked(metric: Metric, columns: int, block: Any) -> Queries:
    if not block.shape[0]:
        return Queries(np.empty((0, columns)))
    values = (
        block if isinstance(block, SparseRows) else as_queries(block, allow_nan=metric.allows_nan)
    )
    if values.shape[1] != columns:
        raise ValueError(
            f"The queries have {values.shape[1]} columns, the training rows {columns}."
        )
    if metric.check_rows:
        metric.check_rows(values)
    return Queries(values)


def _shortened(metric: Metric, request: Request, *parts: Shortlist) -> Shortlist:
    return Merged(metric, request._replace(least=0.0), *parts).shortened()
