"""The model, which everything else holds and calls:

    schema of the table, if any -> transforms -> index -> targets -> vote settings

It is an immutable value. A change makes a new model, so that whoever holds one can commit the
change with one assignment while other threads go on using the old one.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nearkin.kernels.devices import checked_device, device_name
from nearkin.metrics.definitions import Metric, is_matrix
from nearkin.metrics.transforms import Transform, transformed, unscaled
from nearkin.model import reductions
from nearkin.model.reductions import Decision
from nearkin.model.tuning import Tuning
from nearkin.model.uncertainty import HeldOut, checked_coverage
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
from nearkin.support.appending import AppendBuffer, GrowingRows
from nearkin.support.arrays import Array
from nearkin.support.ids import RowIds
from nearkin.support.labels import Labels
from nearkin.support.lazy import Chunked, in_memory, is_lazy
from nearkin.support.sparse import Rows
from nearkin.support.validation import as_numbers, checked_threads
from nearkin.voting.classify import NO_TRUTH, Outputs
from nearkin.voting.counting import Outcome
from nearkin.voting.outliers import Densities
from nearkin.voting.regress import Estimates
from nearkin.voting.rules import VoteSettings
from nearkin.voting.single_query import SingleQueryPool
from nearkin.voting.targets import ClassTargets, NumericTargets, Targets, class_targets

if TYPE_CHECKING:  # Tables need Polars, which is slow to import.
    from nearkin.tables.schema import Schema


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
    notes: Sequence[str] = ()  # What was decided about the table's columns.
    ids: RowIds | None = None  # Without them, the rows are known by their numbers.
    # The rows as the last transform got them, if it cannot be undone. Explanations show them.
    inputs: GrowingRows | None = None
    cost: Array | None = None  # [true class, predicted class]
    held_out: HeldOut | None = None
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
        groups: Any = None,
    ) -> Model:
        """A regressor. Rows in chunks are brought into memory."""
        X, y, sample_weight, groups = in_memory(X, y, sample_weight, groups)
        index = _local_index(X, search, run, sample_weight, groups)
        return cls._of(index, search, run, NumericTargets(y, index.shape[0]), vote)

    @classmethod
    def of_checked(
        cls,
        rows: Rows | Chunked,
        known: Labels | Array,
        transform: Transform,
        search: SearchSettings,
        run: RunOptions,
        class_weight: Any = None,
        groups: Array = NO_GROUPS,
    ) -> Model:
        """For checked rows with labels or numbers. It transforms them, or keeps them uncopied."""
        mapped = transformed(transform, rows, checked_threads(run.n_jobs))
        index: Index
        if isinstance(mapped, Chunked):
            index = _sharded_index(mapped, search, run, known, None, groups)
        else:
            index = LocalIndex.of(mapped, search, groups=groups, device=checked_device(run.device))
        targets: Targets = (
            (ClassTargets(known, class_weight),)
            if isinstance(known, Labels)
            else NumericTargets(known, len(known))
        )
        model = cls._of(index, search, run, targets)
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

    def with_rows(self, changed_count: int, **changes: Any) -> Model:
        """With new values for some fields, after this many rows were added or removed."""
        tuning = self.tuning and self.tuning._replace(
            changed_rows=(self.tuning.changed_rows or 0) + changed_count
        )
        return replace(self, **changes, tuning=tuning, _single_queries=SingleQueryPool())

    @property
    def compacted(self) -> Model:
        """The same model, with no trace of the rows that its index has marked as removed."""
        is_marked = isinstance(self.index, LocalIndex) and len(self.index.removed)
        return self._without_marked_rows if is_marked else self

    @cached_property
    def _without_marked_rows(self) -> Model:
        assert isinstance(self.index, LocalIndex)
        is_kept = np.ones(len(self.index.rows), bool)
        is_kept[self.index.removed] = False
        index, targets, cost = self.index.compacted(is_kept), self.targets, self.cost
        if isinstance(targets, NumericTargets):
            targets = targets.kept(is_kept)
        else:
            targets = tuple(column.kept(is_kept, index.weights) for column in targets)
            if cost is not None:
                stays = np.isin(self.classes, targets[0].labels.classes)
                cost = cost[stays][:, stays]
        inputs = self.inputs and GrowingRows(self.inputs.rows[is_kept], AppendBuffer())
        ids = self.ids and self.ids.kept(is_kept)
        return self.with_rows(0, index=index, targets=targets, cost=cost, ids=ids, inputs=inputs)

    def __getstate__(self) -> dict[str, Any]:
        return {one.name: getattr(self.compacted, one.name) for one in fields(self)}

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
    def is_regressor(self) -> bool:
        return isinstance(self.targets, NumericTargets)

    @property
    def output_count(self) -> int:
        targets = self.targets
        return targets.values.shape[1] if isinstance(targets, NumericTargets) else len(targets)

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
        return self._reduce(Reduction(Request(k), reductions.nearest), self._queries(X))

    def mean_distances(self, X: Any, k: int, only: Array | None = None) -> Array:
        """To each query's k nearest rows, in memory. `only` is as in `explain`."""
        reduction = Reduction(Request(k, only=only), reductions.mean_distances, is_eager=True)
        return self._reduce(reduction, self._queries(X))[0]

    def radius_neighbors(self, X: Any, radius: Any, by_distance: bool) -> Sequence[Any]:
        """For each query, an array of distances and one of rows. Each may have its own radius."""
        return self._within(X, radius, partial(reductions.within_radius, by_distance))

    def radius_votes(self, X: Any, radius: Any, weights: Any) -> Sequence[Array]:
        """The class shares of each output, or else the means, among the rows within a radius."""
        (X,) = in_memory(X)
        return self._within(X, radius, partial(reductions.radius_votes, weights))

    def _within(self, X: Any, radius: Any, reduce: Callable[..., Any]) -> Sequence[Any]:
        queries = self._queries(X)
        count = (self.index if queries is None else queries).shape[0]
        request = Request(radius=self.index.metric.measure_at(checked_radius(radius, count)))
        return self._reduce(Reduction(request, reduce), queries)

    def densities(self, vote: VoteSettings) -> Densities:
        """The local density and outlier factor of each training row."""
        reduction = Reduction(vote.request, partial(reductions.densities, vote))
        return Densities(*self._reduce(reduction, None))

    def outlier_factors(self, X: Any, vote: VoteSettings, training: Densities) -> Array:
        """For new rows. `training` is what `densities` gave."""
        reduction = Reduction(vote.request, partial(reductions.outlier_factors, vote, training))
        return self.compacted._reduce(reduction, self._queries(*in_memory(X)))[0]

    def predict(self, X: Any) -> Any:
        """A label or a number for each query. Several outputs get a column each."""
        queries, vote = self._queries(X), self._vote()
        if isinstance(self.targets, NumericTargets):
            reduction = Reduction(vote.request, partial(reductions.means, vote))
            return self._reduce(reduction, queries)[0]
        if self.cost is None and (single := self._classify_single(queries, vote, False)):
            return self.classes.take(single[0])
        reduce = partial(reductions.labels, Decision(vote, self.cost))
        return self._reduce(Reduction(vote.request, reduce), queries)[0]

    def predict_proba(self, X: Any) -> Sequence[Any]:
        """For each output, each class's share of each query's vote."""
        queries, vote = self._queries(X), self._vote()
        if single := self._classify_single(queries, vote, True):
            return single[1:]
        return self._reduce(
            Reduction(vote.request, partial(reductions.probabilities, vote)), queries
        )

    def class_numbers(self, X: Any, with_probabilities: bool = False) -> Sequence[Any]:
        """Each query's winner as a position in `classes`, then the probabilities if wanted."""
        decision = Decision(self._vote(), self.cost)
        reduce = partial(reductions.class_numbers, decision, with_probabilities)
        return self._reduce(Reduction(self._vote().request, reduce), self._queries(X))

    def novelty(self, X: Any) -> Array:
        """For each query, the share of the held-out rows that were less strange."""
        held_out, (X,) = self.held_out_record(), in_memory(X)
        if X is None:
            raise ValueError("The training rows' novelty is even from 0 to 1. Give some new rows.")
        inputs, points = self.inputs_and_points(checked_queries(self.index.metric, X))
        k = min(held_out.neighbours, self.index.shape[0])
        (distances,) = self._reduce(Reduction(Request(k), reductions.mean_distances), points)
        return held_out.novelty(distances, held_out.excess_of(inputs))

    def predict_set(self, X: Any, coverage: float) -> Array:
        """For each query and class, whether the class is in a set of that coverage."""
        coverage, (X,) = checked_coverage(coverage), in_memory(X)
        novelty = self.novelty(X)
        return self.held_out_record().sets(self.predict_proba(X)[0], novelty, coverage)

    def estimates(self, X: Any) -> Estimates:
        """A regressor's prediction for each query, and the spread of its voters' targets."""
        vote = self._vote()
        return self.sweep(X, [vote], np.array([vote.n_neighbors]), Outputs(spreads=True))[0].at(0)

    def predict_interval(self, X: Any, coverage: float) -> Array:
        """For each query, the low and the high end of an interval of that coverage."""
        coverage, record = checked_coverage(coverage), self.held_out_record()
        return record.intervals(*self.estimates(*in_memory(X)), coverage)

    def held_out_record(self) -> HeldOut:
        if self.held_out is None:
            raise ValueError(
                "This model has no record of held-out rows, which sets, intervals and novelty "
                "need. Fit it again with nearkin fit or a CV estimator."
            )
        return self.held_out

    def explain(self, X: Any, only: Array | None = None) -> Sequence[Any]:
        """For each output, an array with each query's `Explanation`.

        With None for X, `only` may list the training rows to explain, in ascending order.
        """
        request = self._vote().request._replace(only=only, names_rows=True)
        reduce = partial(reductions.explanations, self._vote())
        return self._reduce(Reduction(request, reduce, is_eager=True), self._queries(X))

    def ids_of(self, rows: Array) -> Array:
        return self.ids.values[self._stored(rows)] if self.ids else rows

    def input_rows(self, rows: Array) -> Array | None:
        """Some training rows as they were before the transforms, or None if that is not known."""
        if self.inputs:
            return unscaled(self.inputs.rows[self._stored(rows)], self.transforms[:-1])
        if self.index.metric.is_precomputed or (points := self.index.input_rows(rows)) is None:
            return None
        return unscaled(points, self.transforms)

    def _stored(self, rows: Array) -> Array:
        return self.index.stored_rows(rows) if isinstance(self.index, LocalIndex) else rows

    def outcome(self, X: Any, outputs: Outputs) -> Outcome:
        """The whole outcome of each query's vote, in memory."""
        reduce = partial(
            reductions.outcome, Decision(self._vote(), self.cost), outputs.probabilities
        )
        reduction = Reduction(self._vote().request, reduce, (outputs.truth,), True)
        return Outcome(*self._reduce(reduction, self._queries(X)))

    def sweep(
        self,
        X: Any,
        votes: Sequence[VoteSettings],
        ks: Array,
        outputs: Outputs,
        only: Array | None = None,
    ) -> list[Any]:
        """For each of `votes`, the `Outcome` or the `Estimates` at each of the ascending `ks`.

        One search serves them all. The settings may differ only in their weights, and their own k
        is not used.
        """
        request = votes[0]._replace(n_neighbors=int(ks[-1])).request._replace(only=only)
        reduce = partial(reductions.sweep, votes, ks, outputs._replace(truth=NO_TRUTH))
        arrays = self._reduce(Reduction(request, reduce, (outputs.truth,), True), self._queries(X))
        kind, size = Estimates if self.is_regressor else Outcome, len(arrays) // len(votes)
        return [kind(*arrays[start : start + size]) for start in range(0, len(arrays), size)]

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
        return self.inputs_and_points(rows)[1]

    def inputs_and_points(self, rows: Any) -> tuple[Any, Any]:
        """Checked rows as the last transform gets them, and as the index does."""
        if rows.shape[1] != self.width:
            raise ValueError(
                f"X has {rows.shape[1]} features, but {self.name} is expecting {self.width} "
                "features as input."
            )
        inputs = rows
        for transform in self.transforms:
            inputs, rows = rows, transformed(transform, rows, checked_threads(self.n_jobs))
        return inputs, rows

    def _reduce(self, reduction: Reduction, queries: Any) -> Sequence[Any]:
        """Has the index prepare a `Search` and pass it to one of the `reductions`.

        That function runs the search. For `predict` it is `labels`, which calls `classify`.
        """
        model = self.compacted if queries is None else self
        return model.index.reduce(reduction, model.targets, queries, self.n_jobs)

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
