"""The model, which everything else holds and calls:

    schema of the table, if any -> transforms -> index -> targets -> vote settings

It is an immutable value. A change makes a new model, so that whoever holds one can commit the
change with one assignment while other threads go on using the old one.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nearkin.kernels.devices import checked_device, device_name
from nearkin.metrics.definitions import Metric, is_matrix
from nearkin.metrics.transforms import Transform, transformed
from nearkin.model.tuning import Tuning
from nearkin.search import results
from nearkin.search.batches import Search
from nearkin.search.duplicates import NO_GROUPS
from nearkin.search.index import (
    Index,
    LocalIndex,
    Reduction,
    RunOptions,
    SearchSettings,
    checked_queries,
    checked_rows,
    rows_on_device,
)
from nearkin.search.request import NO_WEIGHT, Request
from nearkin.support import labels
from nearkin.support.arrays import Array
from nearkin.support.labels import Labels
from nearkin.support.lazy import Chunked, in_memory, is_lazy
from nearkin.support.sparse import Rows
from nearkin.support.validation import as_numbers, checked_threads
from nearkin.voting.classify import Outputs, classify
from nearkin.voting.counting import Outcome
from nearkin.voting.explain import explain
from nearkin.voting.regress import regress
from nearkin.voting.rules import VoteSettings
from nearkin.voting.single_query import SingleQueryPool
from nearkin.voting.targets import ClassTargets, NumericTargets, Targets, class_targets

if TYPE_CHECKING:  # Tables need Polars, which is slow to import.
    from nearkin.tables.schema import Schema


class Source(NamedTuple):
    """Where the training rows came from, for a model of a table."""

    lines: Array  # Each row's number in its file.
    line_word: str = "Row"  # What that number is called.
    notes: Sequence[str] = ()  # What was decided about the columns.


@dataclass(frozen=True, eq=False)
class Model:
    """Training rows, what they vote for, and how. Make one with the class methods.

    The query methods take rows as `schema` encodes them, or as a user's array. With None, each
    training row is a query and is withheld from itself. For a Dask collection they return Dask
    arrays, and so they do for None if the index is in chunks.
    """

    index: Index
    search: SearchSettings
    targets: Targets = ()
    vote: VoteSettings | None = None
    transforms: tuple[Transform, ...] = ()
    input_width: int = 0  # Of the rows before the transforms. 0 means that of the index.
    schema: Schema | None = None
    source: Source | None = None
    tuning: Tuning | None = None  # How the settings were chosen, if they were.
    n_jobs: Any = None
    name: str = "the model"  # For messages.
    _single_queries: SingleQueryPool = field(default_factory=SingleQueryPool, repr=False)

    @classmethod
    def unsupervised(cls, X: Any, search: SearchSettings, run: RunOptions) -> Model:
        """A model that only finds neighbours."""
        if is_lazy(X):
            return cls._of(_sharded_index(X, search, run), search, run)
        return cls._of(_local_index(X, search, run), search, run)

    @classmethod
    def classifier(
        cls,
        X: Any,
        y: Any,
        search: SearchSettings,
        vote: VoteSettings | None,
        run: RunOptions,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        class_weight: Any = None,
        classes: Any = None,
    ) -> Model:
        """A classifier. `classes` lists labels that no row needs to have.

        With `groups`, a training row that is a query is withheld together with its group.
        """
        if is_lazy(X):
            sharded = _sharded_index(X, search, run, y, sample_weight, groups)
            return cls._of(sharded, search, run, (sharded.class_targets(class_weight),), vote)
        y, sample_weight, groups = in_memory(y, sample_weight, groups)
        index = _local_index(X, search, run, sample_weight, groups)
        outputs = labels.label_outputs(y, index.shape[0], classes)
        return cls._of(
            index, search, run, class_targets(outputs, class_weight, index.weights), vote
        )

    @classmethod
    def regressor(
        cls,
        X: Any,
        y: Any,
        search: SearchSettings,
        vote: VoteSettings | None,
        run: RunOptions,
        sample_weight: Any = None,
    ) -> Model:
        """A regressor. Rows in chunks are brought into memory."""
        X, y, sample_weight = in_memory(X, y, sample_weight)
        index = _local_index(X, search, run, sample_weight)
        return cls._of(index, search, run, NumericTargets(y, index.shape[0]), vote)

    @classmethod
    def of_checked(
        cls,
        rows: Rows | Chunked,
        known: Labels,
        transform: Transform,
        search: SearchSettings,
        run: RunOptions,
        class_weight: Any = None,
        groups: Array = NO_GROUPS,
    ) -> Model:
        """A classifier of checked rows, which it transforms. It may keep them without a copy."""
        mapped = transformed(transform, rows, checked_threads(run.n_jobs))
        index: Index
        if isinstance(mapped, Chunked):
            index = _sharded_index(mapped, search, run, known, None, groups)
        else:
            index = LocalIndex.of(mapped, search, groups=groups, device=checked_device(run.device))
        model = cls._of(index, search, run, (ClassTargets(known, class_weight),))
        return replace(model, transforms=(transform,), input_width=rows.shape[1])

    @classmethod
    def _of(
        cls,
        index: Index,
        search: SearchSettings,
        run: RunOptions,
        targets: Targets = (),
        vote: VoteSettings | None = None,
    ) -> Model:
        # The settings are kept for saving, so later changes to the user's arrays must not show.
        holds_arrays = search.metric_params is not None or is_matrix(search.p)
        if holds_arrays and not index.metric.calls_python:
            search = copy.deepcopy(search)
        return cls(index, search, targets, vote, n_jobs=run.n_jobs)

    def extended(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Model:
        """A model with more rows, which answers as if it had been fitted on all of them."""
        index = self.index.appendable()
        X, y, sample_weight = in_memory(X, y, sample_weight)
        rows, weights = checked_rows(X, sample_weight, self.search.metric, self.n_jobs)
        rows, targets = self._transformed(rows), self.targets
        if isinstance(targets, NumericTargets):
            targets = targets.extended(NumericTargets(y, len(rows)))
        elif targets:
            added = labels.label_outputs(y, len(rows), classes)
            labels.require_outputs(len(added), len(targets))
            targets = tuple(
                old.extended(new, weights) for old, new in zip(targets, added, strict=True)
            )
        index, pool = index.extended(rows, weights), SingleQueryPool()
        return replace(self, index=index, targets=targets, source=None, _single_queries=pool)

    def with_settings(self, vote: VoteSettings | None, run: RunOptions) -> Model:
        """The same rows under another vote, on other threads or on another device."""
        index = self.index.on(run.device)
        if index is self.index and vote == self.vote and run.n_jobs == self.n_jobs:
            return self
        return replace(self, index=index, vote=vote, n_jobs=run.n_jobs)

    @property
    def width(self) -> int:
        """The number of columns that a query has."""
        return self.input_width or self.index.shape[1]

    @property
    def class_targets(self) -> tuple[ClassTargets, ...]:
        """For each output of a classifier."""
        assert not isinstance(self.targets, NumericTargets)
        return self.targets

    @property
    def classes(self) -> Array:
        """The sorted labels of a classifier with one output."""
        return self.class_targets[0].labels.classes

    def refuse_misspelt_classes(self) -> None:
        """Checks `class_weight`, once the model has all the classes that it will get."""
        for column in self.class_targets:
            column.refuse_misspelt_classes()

    def warm(self) -> None:
        """Builds the index and compiles the kernels now, so that the first query need not wait."""
        index, k = self.index, min(self.vote.n_neighbors if self.vote else 1, self.index.shape[0])
        assert isinstance(index, LocalIndex)
        if index.metric.is_precomputed:
            return
        if self.transforms:
            self._transformed(np.zeros((1, self.width)))
        bare = replace(self, transforms=(), input_width=0)
        ask = bare.predict if self.targets else partial(bare.kneighbors, k=k)
        queries = index.rows[np.arange(min(index.shape[0], 4))]
        ask(queries)  # By brute force, which any searcher may fall back on.
        index.prepare_for_many(k, checked_threads(self.n_jobs))
        ask(index.rows[np.arange(min(index.shape[0], 256))])

    def kneighbors(self, X: Any, k: int) -> Sequence[Any]:
        """The distances and the numbers of each query's k nearest rows."""
        return self._reduce(Reduction(Request(k), _nearest), self._queries(X))

    def radius_neighbors(self, X: Any, radius: Any, by_distance: bool) -> Sequence[Any]:
        """For each query, an array of distances and one of rows. Each may have its own radius."""
        queries = self._queries(X)
        count = (self.index if queries is None else queries).shape[0]
        request = Request(radius=self.index.metric.measure_at(checked_radius(radius, count)))
        return self._reduce(Reduction(request, partial(_within_radius, by_distance)), queries)

    def predict(self, X: Any) -> Any:
        """A label or a number for each query. Several outputs get a column each."""
        queries, vote = self._queries(X), self._vote()
        if isinstance(self.targets, NumericTargets):
            return self._reduce(Reduction(vote.request, partial(_means, vote)), queries)[0]
        if single := self._classify_single(queries, vote, False):
            return self.classes.take(single[0])
        return self._reduce(Reduction(vote.request, partial(_labels, vote)), queries)[0]

    def predict_proba(self, X: Any) -> Sequence[Any]:
        """For each output, each class's share of each query's vote."""
        queries, vote = self._queries(X), self._vote()
        if single := self._classify_single(queries, vote, True):
            return single[1:]
        return self._reduce(Reduction(vote.request, partial(_probabilities, vote)), queries)

    def class_numbers(self, X: Any, with_probabilities: bool = False) -> Sequence[Any]:
        """Each query's winner as a position in `classes`, then the probabilities if wanted."""
        reduce = partial(_class_numbers, self._vote(), with_probabilities)
        return self._reduce(Reduction(self._vote().request, reduce), self._queries(X))

    def explain(self, X: Any, only: Array | None = None) -> Sequence[Any]:
        """For each output, an array with each query's `Explanation`.

        With None for X, `only` may list the training rows to explain, in ascending order.
        """
        request = self._vote().request._replace(only=only, names_rows=True)
        reduction = Reduction(request, partial(_explanations, self._vote()), is_eager=True)
        return self._reduce(reduction, self._queries(X))

    def outcome(self, X: Any, outputs: Outputs) -> Outcome:
        """The whole outcome of each query's vote, in memory."""
        (outcome,) = self.sweep(X, [self._vote()], np.array([self._vote().n_neighbors]), outputs)
        return outcome.at(0)

    def sweep(
        self,
        X: Any,
        votes: Sequence[VoteSettings],
        ks: Array,
        outputs: Outputs,
        only: Array | None = None,
    ) -> list[Outcome]:
        """For each of `votes`, the outcome at each of the ascending `ks`, all from one search.

        The settings may differ only in their weights, and their own k is not used.
        """
        request = votes[0]._replace(n_neighbors=int(ks[-1])).request._replace(only=only)
        reduce = partial(_outcomes, votes, ks, outputs.probabilities)
        arrays = self._reduce(Reduction(request, reduce, (outputs.truth,), True), self._queries(X))
        size = len(Outcome._fields)
        return [Outcome(*arrays[start : start + size]) for start in range(0, len(arrays), size)]

    def _vote(self) -> VoteSettings:
        if self.vote is None:
            raise ValueError("n_neighbors must be a whole number of 1 or more, not None.")
        return self.vote

    def _queries(self, X: Any) -> Any:
        """Checks the queries, and maps them to where the index's rows are."""
        if X is None:
            return None
        if not is_lazy(X):
            if self.transforms:  # They are applied on the host.
                return self._transformed(checked_queries(self.index.metric, X))
            return self._transformed(self.index.checked_queries(X))
        from nearkin.distributed.chunks import Chunks

        chunks = Chunks.of_table(X)
        return self._transformed(
            chunks.map(partial(_checked_chunk, self.index.metric, chunks.width), chunks.width)
        )

    def _transformed(self, rows: Any) -> Any:
        if rows.shape[1] != self.width:
            raise ValueError(
                f"X has {rows.shape[1]} features, but {self.name} is expecting {self.width} "
                "features as input."
            )
        for transform in self.transforms:
            rows = transformed(transform, rows, checked_threads(self.n_jobs))
        return rows

    def _reduce(self, reduction: Reduction, queries: Any) -> Sequence[Any]:
        """Has the index prepare a `Search` and pass it to one of the functions that end this file.

        That function runs the search. For `predict` it is `_labels`, which calls `classify`.
        """
        return self.index.reduce(reduction, self.targets, queries, self.n_jobs)

    def _classify_single(
        self, queries: Any, vote: VoteSettings, with_probabilities: bool
    ) -> tuple[Array, Array] | None:
        """The quick way for one row, or None where it does not apply."""
        targets = self.class_targets
        if not (isinstance(queries, np.ndarray) and len(queries) == len(targets) == 1):
            return None
        return self._single_queries.classify(
            self.index, targets[0], vote, queries, with_probabilities
        )


def checked_radius(given: Any, query_count: float | None = None) -> float | Array:
    radius = as_numbers(given, "radius").astype(np.float64)
    if radius.shape not in ((), (query_count,)) or not (radius >= 0).all():
        raise ValueError(
            f"radius must be a number of 0 or more, or one for each query, not {given!r:.80}."
        )
    return radius if radius.ndim else float(radius)


def _checked_chunk(metric: Metric, width: int, chunk: Any) -> Rows:
    rows = checked_queries(metric, chunk)
    if rows.shape[1] != width:
        raise ValueError(f"A chunk of X has {rows.shape[1]} columns, where Dask declares {width}.")
    return rows


def _local_index(
    X: Any, search: SearchSettings, run: RunOptions, sample_weight: Any = None, groups: Any = None
) -> LocalIndex:
    device = checked_device(run.device)
    X = rows_on_device(X, search, device, run.n_jobs)
    rows, weights = checked_rows(X, sample_weight, search.metric, run.n_jobs)
    if len(weights) and not weights.any():
        raise ValueError(NO_WEIGHT)
    return LocalIndex.of(rows, search, weights, labels.encode_groups(groups, len(rows)), device)


def _sharded_index(
    X: Any,
    search: SearchSettings,
    run: RunOptions,
    y: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
) -> Any:
    from nearkin.distributed.chunks import Chunks
    from nearkin.distributed.index import ShardedIndex

    rows = X if isinstance(X, Chunks) else Chunks.of_table(X)
    if groups is None or groups is NO_GROUPS:
        groups = NO_GROUPS
    else:  # Groups are numbered over all the chunks, so the client has to see them.
        rows, groups, sample_weight = rows.with_gathered(groups, sample_weight)
        groups = labels.encode_groups(groups, len(groups))
    # It is the workers that need the device, so only its name is checked here.
    run = run._replace(device=device_name(run.device))
    return ShardedIndex(rows, search, run, y, sample_weight, groups)


# The reductions. They are functions of the module so that Dask can send them to its workers.


def _nearest(search: Search, _: Targets) -> Sequence[Array]:
    return results.nearest(search)


def _within_radius(by_distance: bool, search: Search, _: Targets) -> Sequence[Array]:
    return results.within_radius(search, by_distance)


def _means(vote: VoteSettings, search: Search, targets: NumericTargets) -> Sequence[Array]:
    return [regress(search, targets, vote)]


def _classified(
    vote: VoteSettings, search: Search, targets: Any, outputs: Outputs
) -> list[Outcome]:
    outcomes = classify(search, targets, [vote], np.array([vote.n_neighbors]), outputs)
    return [outcome.at(0) for outcome in outcomes]


def _labels(vote: VoteSettings, search: Search, targets: Any) -> Sequence[Array]:
    pairs = zip(targets, _classified(vote, search, targets, Outputs()), strict=True)
    columns = [column.labels.classes.take(outcome.winners) for column, outcome in pairs]
    return [np.column_stack(columns)] if len(columns) > 1 else columns


def _probabilities(vote: VoteSettings, search: Search, targets: Any) -> Sequence[Array]:
    return [one.probabilities for one in _classified(vote, search, targets, Outputs(True))]


def _class_numbers(
    vote: VoteSettings, with_probabilities: bool, search: Search, targets: Any
) -> Sequence[Array]:
    (outcome,) = _classified(vote, search, targets, Outputs(with_probabilities))
    return [outcome.winners, outcome.probabilities][: 1 + with_probabilities]


def _explanations(vote: VoteSettings, search: Search, targets: Any) -> Sequence[Array]:
    return [explain(search, column, vote) for column in targets]


def _outcomes(
    votes: Sequence[VoteSettings],
    ks: Array,
    with_probabilities: bool,
    search: Search,
    targets: Any,
    truth: Array,
) -> Sequence[Array]:
    outcomes = classify(search, targets, votes, ks, Outputs(with_probabilities, truth))
    return [array for outcome in outcomes for array in outcome]
