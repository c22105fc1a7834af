"""Ways of holding rows out. Each gives *trials*: an index, and queries that it has not seen."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nearkin.kernels.accurate import UNWEIGHTED
from nearkin.kernels.devices import CPU, checked_device
from nearkin.metrics import registry
from nearkin.metrics.moments import content_order
from nearkin.metrics.transforms import Transform, fit_scale
from nearkin.search.duplicates import NO_GROUPS
from nearkin.search.index import Index
from nearkin.selection.grid import Space
from nearkin.selection.metric_learning import learn
from nearkin.support.arrays import Array
from nearkin.support.labels import Labels
from nearkin.support.sparse import Rows, SparseRows, as_dense
from nearkin.support.validation import require_finite

# Under leave-one-out, a learned distance is judged on rows whose labels it was not learned from.
OUTER_FOLDS = 5

Split = tuple[Array, Array]  # (training rows, test rows)


class Data(NamedTuple):
    values: Rows
    labels: Labels
    groups: Array = NO_GROUPS

    def part(self, rows: Array) -> "Data":
        labels = self.labels._replace(codes=self.labels.codes[rows])
        return Data(self.values[rows], labels, self.groups[rows] if len(self.groups) else NO_GROUPS)


class Means(NamedTuple):
    """What the trials are run with."""

    seed: int = 0
    thread_count: int = 1
    device: str = CPU


class Trial(NamedTuple):
    known: Index
    labels: Labels  # Of the index's rows.
    queries: Rows | None  # None where they are rows of the index, each withheld in turn.
    only: Array | None  # Then which of them, or None for all.
    places: Array | slice  # Where their predictions stand among all the held-out ones.


def fit_transform(space: Space, data: Data, seed: int, thread_count: int) -> Transform:
    if not space.is_learned:
        return fit_scale(space.scale, data.values)
    if isinstance(data.values, SparseRows):
        raise ValueError("A distance cannot be learned on sparse rows. Reduce them to dense ones.")
    return learn(data.values, data.labels.codes, data.groups, seed=seed, thread_count=thread_count)


def transformed(transform: Transform, rows: Rows, thread_count: int = 1) -> Rows:
    mapped = transform.apply(rows, thread_count)
    if mapped is not rows and not isinstance(mapped, SparseRows):
        require_finite(mapped, "X, once scaled,")
    return mapped


def index_in(space: Space, rows: Rows, groups: Array = NO_GROUPS, device: str = CPU) -> Index:
    metric = registry.resolve(space.metric, space.p, None, rows, UNWEIGHTED)
    if metric.check_rows:
        metric.check_rows(rows)
    return Index(rows, metric, groups=groups, device=checked_device(device))


def row_contents(values: Rows) -> Array:
    rows = np.ascontiguousarray(as_dense(values) + 0.0)  # Which makes -0.0 into 0.0.
    return rows.view(f"V{rows[0].nbytes}").ravel()


class LeavingOut:
    """Each row is a query once, and is withheld together with its group."""

    def __init__(self, data: Data, means: Means) -> None:
        self.data = data
        self.seed, self.thread_count, self.device = means
        self.tested = np.arange(len(data.values))
        largest = int(np.bincount(data.groups).max()) if len(data.groups) else 1
        self.fewest_rows = len(data.values) - largest
        self._transforms: dict[tuple[str | None, bool, int], Transform] = {}

    def transform(self, space: Space, fold: int = -1, rows: Array | None = None) -> Transform:
        """Fitted on some of the rows, which are a fold's, or on all."""
        key = space.scale, space.is_learned, fold
        if key not in self._transforms:
            data = self.data if rows is None else self.data.part(rows)
            self._transforms[key] = self.fitted(space, data)
        return self._transforms[key]

    def fitted(self, space: Space, data: Data) -> Transform:
        return fit_transform(space, data, self.seed, self.thread_count)

    def index(self, space: Space, transform: Transform) -> Index:
        """Of all the rows, in memory or on disk."""
        return self._index_of(self.data, space, transform)

    def _index_of(self, data: Data, space: Space, transform: Transform) -> Index:
        rows = transformed(transform, data.values, self.thread_count)
        return index_in(space, rows, data.groups, self.device)

    def copies(self) -> Array:
        """For each row, something that is equal for equal rows and can be sorted."""
        return row_contents(self.data.values)

    def trials(self, space: Space) -> Iterator[Trial]:
        labels = self.data.labels
        if not space.is_learned:
            yield Trial(self.index(space, self.transform(space)), labels, None, None, slice(None))
            return
        folds = self._outer_folds()
        for fold in range(folds.max() + 1):
            index = self.index(space, self.transform(space, fold, np.flatnonzero(folds != fold)))
            test = np.flatnonzero(folds == fold)
            yield Trial(index, labels, None, test, test)

    def _outer_folds(self) -> Array:
        """Random, with whole groups or else even classes, and the same in any order of the rows."""
        values, (_, codes), groups = self.data
        random = np.random.default_rng(self.seed)
        if len(groups):
            return (random.permutation(groups.max() + 1) % OUTER_FOLDS)[groups]
        order = random.permutation(content_order(as_dense(values), codes))
        folds = np.empty(len(order), np.intp)
        folds[order[np.argsort(codes[order], kind="stable")]] = np.arange(len(order)) % OUTER_FOLDS
        return folds


class Splitting(LeavingOut):
    """The user's splits. Scaling and learning see only each one's training rows."""

    def __init__(self, data: Data, splits: Sequence[Split], means: Means) -> None:
        super().__init__(data, means)
        every = np.arange(len(data.values))
        self.splits = [(every[train], every[test]) for train, test in splits if len(test)]
        if not self.splits:
            raise ValueError("cv gave no split with test rows.")
        self.tested = np.concatenate([test for _, test in self.splits])
        self.fewest_rows = min(len(train) for train, _ in self.splits)

    def trials(self, space: Space) -> Iterator[Trial]:
        start = 0
        for fold, (train, test) in enumerate(self.splits):
            known, transform = self.data.part(train), self.transform(space, fold, train)
            index = self._index_of(known._replace(groups=NO_GROUPS), space, transform)
            queries = transformed(transform, self.data.values[test], self.thread_count)
            yield Trial(index, known.labels, queries, None, slice(start, start + len(test)))
            start += len(test)
