"""Ways of holding rows out, and the votes that the held-out rows get."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nearkin.metrics.moments import content_order
from nearkin.metrics.quadratic import require_few_columns
from nearkin.metrics.transforms import Transform, fit_scale
from nearkin.model.model import Model
from nearkin.model.tuning import Space
from nearkin.search.duplicates import NO_GROUPS
from nearkin.search.index import RunOptions, SearchSettings
from nearkin.selection.dataset import Dataset
from nearkin.selection.metric_learning import learn
from nearkin.support.arrays import Array
from nearkin.support.sparse import SparseRows
from nearkin.support.validation import checked_threads
from nearkin.voting.classify import Outputs, blank_outcome
from nearkin.voting.counting import Outcome
from nearkin.voting.rules import VoteSettings

# Under leave-one-out, a learned distance is judged on rows whose labels it was not learned from.
OUTER_FOLDS = 5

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

    def __init__(
        self, data: Dataset, run: RunOptions, class_weight: Any = None, seed: int = 0
    ) -> None:
        self.data, self.run, self.class_weight, self.seed = data, run, class_weight, seed
        self.tested = np.arange(len(data.rows))  # The row behind each held-out prediction.
        largest_group = int(np.bincount(data.groups).max()) if len(data.groups) else 1
        self.fewest_rows = len(data.rows) - largest_group  # That any query is classified by.
        self._transforms: dict[tuple[str | None, bool, int], Transform] = {}

    def outcomes(
        self, space: Space, votes: Sequence[VoteSettings], ks: Array, outputs: Outputs
    ) -> list[Outcome]:
        """For each of `votes`, the outcome of every held-out query at each of `ks`."""
        count, classes = len(self.tested), len(self.data.labels.classes)
        gathered: list[Outcome] = []
        for model, queries, only, positions in self.folds(space):
            truth = outputs.truth[positions].copy() if len(outputs.truth) else outputs.truth
            parts = model.sweep(queries, votes, ks, outputs._replace(truth=truth), only)
            if len(parts[0].winners) == count:
                return parts
            gathered = gathered or [blank_outcome(count, len(ks), classes, outputs) for _ in votes]
            for whole, part in zip(gathered, parts, strict=True):
                _put(whole, positions, part)
        return gathered

    def winners(self, space: Space, vote: VoteSettings) -> Array:
        """The class number that each held-out query is taken for."""
        (outcome,) = self.outcomes(space, [vote], np.array([vote.n_neighbors]), Outputs())
        return outcome.winners[:, 0]

    def winners_among(self, rows: Array, space: Space, vote: VoteSettings) -> Array:
        """The same for some rows, in ascending order. Only a learned distance needs the others."""
        if space.is_learned:
            return self.winners(space, vote)[rows]
        model, ks = self.model(space, self.transform(space)), np.array([vote.n_neighbors])
        return model.sweep(None, [vote], ks, Outputs(), rows)[0].winners[:, 0]

    def folds(self, space: Space) -> Iterator[Fold]:
        if not space.is_learned:
            yield Fold(self.model(space, self.transform(space)), None, None, slice(None))
            return
        folds = self._outer_folds()
        for fold in range(folds.max() + 1):
            transform = self.transform(space, fold, np.flatnonzero(folds != fold))
            test = np.flatnonzero(folds == fold)
            yield Fold(self.model(space, transform), None, test, test)

    def model(self, space: Space, transform: Transform, data: Dataset | None = None) -> Model:
        """A classifier of all the rows, or of `data`. It has no vote settings yet."""
        data, search = data or self.data, SearchSettings(space.p, space.metric)
        return Model.of_checked(
            data.rows, data.labels, transform, search, self.run, self.class_weight, data.groups
        )

    def transform(self, space: Space, fold: int = -1, rows: Array | None = None) -> Transform:
        """The space's scaling or learned map, fitted on a fold's training rows or on all."""
        key = space.scale, space.is_learned, fold
        if key not in self._transforms:
            data = self.data if rows is None else self.data.part(rows)
            self._transforms[key] = (
                self._learned(data) if space.is_learned else fit_scale(space.scale, data.rows)
            )
        return self._transforms[key]

    def _learned(self, data: Dataset) -> Transform:
        rows, thread_count = learnable_rows(data), checked_threads(self.run.n_jobs)
        return learn(
            rows, data.labels.codes, data.groups, seed=self.seed, thread_count=thread_count
        )

    def _outer_folds(self) -> Array:
        """Each row's fold: random, by whole groups or else stratified, whatever the row order."""
        codes, groups, random = (
            self.data.labels.codes,
            self.data.groups,
            np.random.default_rng(self.seed),
        )
        if len(groups):
            return (random.permutation(groups.max() + 1) % OUTER_FOLDS)[groups]
        order = random.permutation(content_order(learnable_rows(self.data), codes))
        folds = np.empty(len(order), np.intp)
        folds[order[np.argsort(codes[order], kind="stable")]] = np.arange(len(order)) % OUTER_FOLDS
        return folds


class GivenSplits(LeaveOneOut):
    """The user's splits. Scaling and learning see only each one's training rows."""

    def __init__(
        self, splits: Sequence[Split], data: Dataset, run: RunOptions, class_weight: Any, seed: int
    ) -> None:
        super().__init__(data, run, class_weight, seed)
        every = np.arange(len(data.rows))
        self.splits = [(every[train], every[test]) for train, test in splits if len(test)]
        if not self.splits:
            raise ValueError("cv gave no split with test rows.")
        self.tested = np.concatenate([test for _, test in self.splits])
        self.fewest_rows = min(len(train) for train, _ in self.splits)

    def folds(self, space: Space) -> Iterator[Fold]:
        start = 0
        for fold, (train, test) in enumerate(self.splits):
            training = replace(self.data.part(train), groups=NO_GROUPS)
            model = self.model(space, self.transform(space, fold, train), training)
            yield Fold(model, self.data.rows[test], None, slice(start, start + len(test)))
            start += len(test)


def learnable_rows(data: Dataset) -> Array:
    """The rows, if a distance can be learned from them."""
    if isinstance(data.rows, np.ndarray):
        require_few_columns(data.rows.shape[1])
        return data.rows
    if isinstance(data.rows, SparseRows):
        raise ValueError("A distance cannot be learned on sparse rows. Reduce them to dense ones.")
    raise ValueError(
        "A distance cannot be learned from rows in chunks. Learn it on a sample, and give its "
        "matrix as p."
    )


def _put(whole: Outcome, positions: Array | slice, part: Outcome) -> None:
    for name in ("winners", "probabilities", "true_share", "rival_share"):
        if len(getattr(part, name)):
            getattr(whole, name)[positions] = getattr(part, name)
