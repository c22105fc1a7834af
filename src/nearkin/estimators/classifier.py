"""The k-nearest-neighbours classifier."""

from typing import Any, Self

import numpy as np
from sklearn import neighbors

from nearkin.estimators import checks
from nearkin.estimators.atomic import atomic
from nearkin.estimators.base import NeighborsMixin
from nearkin.estimators.docstrings import documented
from nearkin.estimators.scoring import ScoringMixin
from nearkin.search.index import checked_threads
from nearkin.support import labels
from nearkin.support.labels import Labels
from nearkin.support.lazy import in_memory
from nearkin.support.validation import is_lazy
from nearkin.voting.classify import Outputs, classify
from nearkin.voting.counting import Outcome
from nearkin.voting.explain import explain
from nearkin.voting.rules import VoteSettings, checked_vote_settings
from nearkin.voting.single_query import SingleQueryPool
from nearkin.voting.targets import ClassTargets


@documented
class KNeighborsClassifier(ScoringMixin, NeighborsMixin, neighbors.KNeighborsClassifier):
    """Classifies by a vote of the k nearest training rows.

    Parameters
    ----------
    {votes}
    {search}
    tie_break : "first" or "nearest", default="first"
        A tied vote goes to the first of `classes_`, or to the class with the nearest voter.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the votes for each class. With several outputs it may be a list of these.

    Attributes
    ----------
    classes_ : ndarray, or with several outputs a list of them
        The sorted labels.
    outputs_2d_ : bool
    {attributes}

    Examples
    --------
    >>> model = KNeighborsClassifier(1).fit([[-1], [1], [5]], ["a", "b", "b"])
    >>> model.predict_proba([[0], [4]]).tolist()
    [[0.5, 0.5], [0.0, 1.0]]
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: Any = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        ties: str = "share",
        tie_break: str = "first",
        class_weight: Any = None,
        device: Any = "cpu",
    ) -> None:
        search = algorithm, leaf_size, p, metric, metric_params, n_jobs, device
        self._set_search(n_neighbors, *search)
        self.weights = weights
        self.ties = ties
        self.tie_break = tie_break
        self.class_weight = class_weight

    def _rules(self, k: Any) -> VoteSettings:
        return checked_vote_settings(k, self.weights, self.ties, self.tie_break)

    @atomic
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Stores a copy of the rows. Those of a Dask collection stay in their chunks.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
        y : array-like of shape (rows,) or (rows, outputs)
        sample_weight : array-like of shape (rows,), optional
            A weight counts as that many repeats of its row.
        """
        if not is_lazy(X):
            y, sample_weight = in_memory(y, sample_weight)
            return self._start(X, y, None, sample_weight, is_complete=True)
        self._rules(1)
        checks.require_targets(self, y)
        shards = self._new_shards(X, y, sample_weight)
        voters = shards.electorate(self.class_weight)
        self._adopt(shards, X)
        return self._adopt_voters([voters])

    @atomic
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Adds rows. The model then answers as if `fit` had been given all the rows so far.

        New classes may turn up at any time. `classes` lists some to put in `classes_` already.
        """
        X, y, sample_weight = in_memory(X, y, sample_weight)
        if not self.__sklearn_is_fitted__():
            return self._start(X, y, classes, sample_weight, is_complete=False)
        rows, weights = self._additions(X, sample_weight)
        added = self._labels(y, len(rows), classes)
        labels.require_outputs(len(added), len(self._voters))
        voters = [old.extended(new, weights) for old, new in zip(self._voters, added, strict=True)]
        self._append(rows, weights)
        return self._adopt_voters(voters)

    def _start(self, X: Any, y: Any, classes: Any, sample_weight: Any, is_complete: bool) -> Self:
        self._rules(1)
        index = self._new_index(X, sample_weight)
        outputs = self._labels(y, len(index.values), classes)
        class_weights = self.class_weight
        if not isinstance(class_weights, list):
            class_weights = [class_weights] * len(outputs)
        elif len(class_weights) != len(outputs):
            raise ValueError(
                f"class_weight lists {len(class_weights)} items, but y has {len(outputs)} outputs."
            )
        voters = [
            ClassTargets(known, class_weight, index.weights)
            for known, class_weight in zip(outputs, class_weights, strict=True)
        ]
        if is_complete:
            for output in voters:
                output.refuse_misspelt_classes()
        self._adopt(index, X)
        return self._adopt_voters(voters)

    def _labels(self, y: Any, count: int, classes: Any) -> list[Labels]:
        columns = checks.label_columns(self, y, count)
        outputs = [labels.encode_labels(column) for column in columns.T]
        if classes is None:
            return outputs
        declared = [classes] if len(outputs) == 1 else classes
        labels.require_outputs(len(declared), len(outputs))
        return [labels.with_classes(*pair) for pair in zip(outputs, declared, strict=True)]

    def _adopt_voters(self, voters: list[ClassTargets]) -> Self:
        # A vote takes the rows and their labels from this one object, so that they belong together
        # even while another thread adds rows.
        self._booths, self._voters = SingleQueryPool(self._index, voters), voters
        self.outputs_2d_ = len(voters) > 1
        self.classes_ = self._for_outputs([output.labels.classes for output in voters])
        return self

    def _for_outputs(self, arrays: list[Any]) -> Any:
        return arrays if self.outputs_2d_ else arrays[0]

    def _vote(self, X: Any, *, probabilities: bool) -> tuple[list[ClassTargets], list[Outcome]]:
        queries, rules, booths = self._queries(X), self._rules(self.n_neighbors), self._booths
        voters, wanted = booths.all_targets, Outputs(probabilities)
        if outcome := booths.vote(queries, rules, probabilities):
            return voters, [outcome]
        threads = checked_threads(self.n_jobs)
        return voters, classify(booths.index, voters, queries, rules, threads, wanted)

    def predict(self, X: Any) -> Any:
        """The winning label for each row of X.

        With None for X, each training row is classified by all the others.
        """
        if self._needs_dask(X):
            dtype = np.result_type(*(voters.labels.classes for voters in self._voters))
            shape = (len(self._voters),) * self.outputs_2d_
            return self._on_dask(
                "predict", X, self._rules(self.n_neighbors).request, [(dtype, shape)]
            )
        pairs = zip(*self._vote(X, probabilities=False), strict=True)
        columns = [voters.labels.classes.take(outcome.winners) for voters, outcome in pairs]
        return np.column_stack(columns) if len(columns) > 1 else columns[0]

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote, in the order of `classes_`. X may be None.

        With several outputs, a list with one such array for each.
        """
        if self._needs_dask(X):
            shapes = [(np.float64, voters.labels.classes.shape) for voters in self._voters]
            return self._on_dask("predict_proba", X, self._rules(self.n_neighbors).request, shapes)
        _, outcomes = self._vote(X, probabilities=True)
        return self._for_outputs([outcome.probabilities for outcome in outcomes])

    def explain(self, X: Any) -> Any:
        """For each row of X, an `Explanation`: the training rows that voted, and their shares.

        X may be None, as in `predict`. With several outputs, a list of such lists.

        Examples
        --------
        >>> model = KNeighborsClassifier(2).fit([[0], [3], [-3], [9]], list("abab"))
        >>> (why,) = model.explain([[0]])
        >>> why.rows.tolist(), why.labels.tolist(), why.shares.tolist()
        ([0, 1, 2], ['a', 'b', 'a'], [0.5, 0.25, 0.25])
        """
        queries, threads = self._queries(X), checked_threads(self.n_jobs)
        self._require_in_memory("explain")
        rules, booths = self._rules(self.n_neighbors), self._booths
        return self._for_outputs(
            [
                explain(booths.index, voters, queries, rules, threads)
                for voters in booths.all_targets
            ]
        )
