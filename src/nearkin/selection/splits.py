"""Ways of holding rows out, and the votes that the held-out rows get."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from nearkin.metrics.transforms import QUANTILE_SCALES, Transform, fit_scale
from nearkin.model.model import Model
from nearkin.model.tuning import Space
from nearkin.search.duplicates import NO_GROUPS
from nearkin.search.index import RunOptions, SearchSettings
from nearkin.selection.dataset import Dataset
from nearkin.selection.metric_learning import learn
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.progress import Progress
from nearkin.support.validation import checked_threads
from nearkin.voting.classify import Outputs
from nearkin.voting.explain import Explanation
from nearkin.voting.rules import VoteSettings

# Under leave-one-out, a learned distance is judged on rows whose labels it was not learned from.
OUTER_FOLDS = 5
ALL_ROWS = -1  # In place of a fold's number.

# A sample to score has the first of these sizes, or up to the second if that is what it takes to
# get RARE_ROWS of the rarest of a few classes. A table is sampled only if it is twice as large.
SAMPLE_ROWS, MOST_SAMPLE_ROWS, RARE_ROWS = 10_000, 30_000, 100
FEW_CLASSES = 100

# Quantiles and learned distances are fitted on a sample within these limits.
FITTED_ROWS, FITTED_CELLS = 40_000, 2**23

# With this many groups, the groups of one fold are a fair sample of all.
MANY_GROUPS = 2000

Split = tuple[Array, Array]  # (training rows, test rows)


class Fold(NamedTuple):
    """A model, and queries that it has not seen."""

    model: Model
    queries: Any  # None where they are the model's own rows, each withheld in turn.
    only: Array | None  # In that case, which of its rows. None means all.
    positions: Array | slice  # Where the queries stand among those of all the folds.


class LeaveOneOut:
    """Runs leave-one-out cross-validation, in which each row is withheld together with its group.

    It also fits the transforms and builds the models, including the final one. Subclasses hold out
    other sets of rows.
    """

    def __init__(self, data: Dataset, run: RunOptions, class_weight: Any = None) -> None:
        self.data, self.run, self.class_weight = data, run, class_weight
        self.tested = np.arange(len(data.rows))  # The row behind each held-out prediction.
        largest_group = int(np.bincount(data.groups).max()) if len(data.groups) else 1
        self.fewest_rows = len(data.rows) - largest_group  # That any query is classified by.
        self.rank: int | None = None  # Of a learned quadratic form.
        self._transforms: dict[tuple[Any, ...], Transform] = {}
        self._last: tuple[tuple[Any, ...], Model] | None = None

    def test_a_sample(self) -> None:
        """From now on only a sample is held out. Each row of it is still classified by all."""
        self.tested = np.sort(self._sample)

    def sample_positions(self) -> Array:
        """Where that sample stands among the predictions, in an order that its contents decide."""
        return self.tested.searchsorted(self._sample)

    def sample_rows(self) -> Array:
        return self.tested[self.sample_positions()]

    def sample_distances(self, final: Model, k: int) -> Array:
        """In the final model's space, each sample row's mean distance to the nearest it may see."""
        assert final.tuning is not None
        rows, space = self.sample_rows(), final.tuning.winner.space
        model = self.model(space, final.transforms[0]) if len(self.data.groups) else final
        only = None if len(rows) == len(self.data.rows) else np.sort(rows)
        return model.mean_distances(None, k, only)[rows.argsort().argsort()]

    @cached_property
    def _sample(self) -> Array:
        order, groups = self.data.order, self.data.groups
        sizes = np.bincount(self.data.strata)
        wanted = RARE_ROWS * len(order) // sizes.min().clip(1) if len(sizes) <= FEW_CLASSES else 0
        size = min(max(wanted, SAMPLE_ROWS), MOST_SAMPLE_ROWS)
        if len(order) <= 2 * size:
            return order
        if not len(groups) or groups.max() >= MANY_GROUPS:
            # Each fold costs a learning, so the sample comes from as few as can fill it.
            order = order[np.argsort(self._fold_of[order], kind="stable")]
        return order[:size]

    @cached_property
    def _fold_of(self) -> Array:
        """Each row's fold: random, by whole groups or else stratified, whatever the row order."""
        order, codes, groups = self.data.order, self.data.strata, self.data.groups
        if len(groups):
            random = np.random.default_rng(self.data.seed)
            return (random.permutation(groups.max() + 1) % OUTER_FOLDS).astype(np.int8)[groups]
        folds = np.empty(len(order), np.int8)
        folds[order[np.argsort(codes[order], kind="stable")]] = np.arange(len(order)) % OUTER_FOLDS
        return folds

    def fold_numbers(self) -> list[int]:
        """The folds that a distance is learned for."""
        return np.flatnonzero(np.bincount(self._fold_of[self.tested])).tolist()

    def _training_rows(self, fold: int) -> Array:
        return np.flatnonzero(self._fold_of != fold)

    def outcomes(
        self, space: Space, votes: Sequence[VoteSettings], ks: Array, outputs: Outputs
    ) -> list[Any]:
        """For each of `votes`, the `Outcome` or `Estimates` of each held-out query at each k."""
        gathered: list[Any] = []
        for model, queries, only, positions in self.folds(space):
            truth = outputs.truth[positions].copy() if len(outputs.truth) else outputs.truth
            parts = model.sweep(queries, votes, ks, outputs._replace(truth=truth), only)
            if len(parts[0][0]) == len(self.tested):
                return parts
            gathered = gathered or [_blank_like(part, len(self.tested)) for part in parts]
            for whole, part in zip(gathered, parts, strict=True):
                for array, values in zip(whole, part, strict=True):
                    array[positions if len(values) else slice(0)] = values
        return gathered

    def folds(self, space: Space) -> Iterator[Fold]:
        if not space.is_learned:
            only = None if len(self.tested) == len(self.data.rows) else self.tested
            yield Fold(self.model(space, self.transform(space)), None, only, slice(None))
            return
        for fold in self.fold_numbers():
            positions = np.flatnonzero(self._fold_of[self.tested] == fold)
            model = self.model(space, self.transform(space, fold))
            yield Fold(model, None, self.tested[positions], positions)

    def model(self, space: Space, transform: Transform, data: Dataset | None = None) -> Model:
        """A model of all the rows, or of `data`. It has no vote settings yet.

        The last one of all the rows is kept, since it is often asked for again and has its index.
        """
        data, search = data or self.data, SearchSettings(space.p, space.metric)
        parts = data.rows, data.targets, data.groups, transform, space.p, space.metric
        if self._last and all(map(operator.is_, parts, self._last[0])):
            return self._last[1]
        if is_whole := len(data.rows) == len(self.data.rows):
            self._last = None  # Its memory is freed before the next takes its own.
        model = Model.of_checked(
            data.rows, data.targets, transform, search, self.run, self.class_weight, data.groups
        )
        self._last = (parts, model) if is_whole else self._last
        return model

    def explain(self, space: Space, vote: VoteSettings, rows: Array) -> list[Explanation]:
        """The voters of some rows, in any order, each withheld with its group."""
        if not len(rows):
            return []
        model = replace(self.model(space, self.transform(space)), vote=vote)
        (explanations,) = model.explain(None, only=np.sort(rows))
        return list(explanations[rows.argsort().argsort()])

    def learn_for_folds(self, spaces: Sequence[Space], progress: Progress) -> None:
        """Learns these spaces' transforms ahead of their use, each on a thread."""

        def learn_one(task: tuple[Space, int]) -> None:
            self.transform(*task)
            progress.advance(f"learned for fold {task[1] + 1}, with penalty={task[0].penalty}")

        tasks = [(space, fold) for space in spaces for fold in self.fold_numbers()]
        threads.run_each(learn_one, tasks, checked_threads(self.run.n_jobs))

    def transform(self, space: Space, fold: int = ALL_ROWS) -> Transform:
        """The space's scaling or learned map, fitted on a fold's training rows or on all."""
        key = space.scale, space.learn_metric, space.penalty, fold
        if key not in self._transforms:
            self._transforms[key] = self._fit_transform(space, fold)
        return self._transforms[key]

    def _fit_transform(self, space: Space, fold: int) -> Transform:
        data, rows = self.data, None if fold == ALL_ROWS else self._training_rows(fold)
        if space.is_learned:
            assert space.penalty is not None
            return learn(data.part(self._fitted_rows(rows)), space.kind, space.penalty, self.rank)
        if space.scale in QUANTILE_SCALES:
            rows = self._fitted_rows(rows)
        return fit_scale(space.scale, data.rows if rows is None else data.part(rows).rows)

    def _fitted_rows(self, rows: Array | None) -> Array:
        """A sample of these rows or of all, in a fixed order. Rare classes keep more than most."""
        order, most = self.data.order, min(FITTED_ROWS, FITTED_CELLS // self.data.rows.shape[1])
        order = order if rows is None else order[np.isin(order, rows, kind="table")]
        return self.data.first_rows(order, most)


class GivenSplits(LeaveOneOut):
    """The user's splits. Scaling and learning see only each one's training rows."""

    def __init__(
        self, splits: Sequence[Split], data: Dataset, run: RunOptions, class_weight: Any
    ) -> None:
        super().__init__(data, run, class_weight)
        every = np.arange(len(data.rows))
        self.splits = [(every[train], every[test]) for train, test in splits]
        if data.originals is not None:  # A copy goes where its original goes.
            self.splits = [
                (every[np.isin(data.originals, train)], every[np.isin(data.originals, test)])
                for train, test in self.splits
            ]
        self.splits = [(train, test) for train, test in self.splits if len(test)]
        if not self.splits:
            raise ValueError("cv gave no split with test rows.")
        self.tested = np.concatenate([test for _, test in self.splits])
        self.fewest_rows = min(len(train) for train, _ in self.splits)

    def test_a_sample(self) -> None:
        """The user has said which rows to test."""

    def sample_positions(self) -> Array:
        return np.arange(len(self.tested))

    def sample_distances(self, final: Model, k: int) -> Array:
        assert final.tuning is not None
        folds = self._folds_under(final.tuning.winner.space, lambda _: final.transforms[0])
        # Among a share of the rows, that share of k reaches about as far as k does among all.
        return np.concatenate(
            [
                model.mean_distances(
                    queries, max(round(k * model.index.shape[0] / len(self.data.rows)), 1)
                )
                for model, queries, *_ in folds
            ]
        )

    def fold_numbers(self) -> list[int]:
        return list(range(len(self.splits)))

    def _training_rows(self, fold: int) -> Array:
        return self.splits[fold][0]

    def folds(self, space: Space) -> Iterator[Fold]:
        return self._folds_under(space, partial(self.transform, space))

    def _folds_under(
        self, space: Space, transform_of: Callable[[int], Transform]
    ) -> Iterator[Fold]:
        start = 0
        for fold, (train, test) in enumerate(self.splits):
            training = replace(self.data.part(train), groups=NO_GROUPS)
            model = self.model(space, transform_of(fold), training)
            yield Fold(model, self.data.rows[test], None, slice(start, start + len(test)))
            start += len(test)


def later_splits(data: Dataset) -> list[Split]:
    """Cuts the later half of the rows into periods, and tests each against all that is earlier.

    Rows of one time stay together. A group that is tested is left out of the earlier rows.
    """
    times, splits = data.times, []
    assert times is not None
    ordered, shares = np.sort(times), 0.5 + np.arange(OUTER_FOLDS) / (2 * OUTER_FOLDS)
    if ordered[0] == ordered[-1]:
        raise ValueError("Every row has the same time, so none can be tested on earlier ones.")
    second = ordered[ordered > ordered[0]][0]
    starts = np.unique(np.maximum(ordered[(shares * len(times)).astype(int)], second))
    periods = starts.searchsorted(times, "right") - 1
    # Of very many later rows, a sample is enough.
    later = data.order[periods[data.order] >= 0]
    tested = later if len(later) <= 2 * SAMPLE_ROWS else later[:SAMPLE_ROWS]
    for period in range(len(starts)):
        test, is_earlier = tested[periods[tested] == period], periods < period
        if len(data.groups):
            is_earlier &= ~np.isin(data.groups, data.groups[periods == period])
        if not is_earlier.any():
            raise ValueError(
                "The groups of the later rows cover all the earlier ones, which leaves nothing to "
                "test them on. Give the times or the groups, but not both."
            )
        splits.append((np.flatnonzero(is_earlier), test))
    return splits


def _blank_like(part: Any, count: int) -> Any:
    """An outcome for `count` queries. The arrays that are not wanted have no rows here either."""
    return type(part)(
        *(np.empty((count * bool(len(one)), *one.shape[1:]), one.dtype) for one in part)
    )
