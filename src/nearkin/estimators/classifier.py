"""The k-nearest-neighbours classifier."""

from typing import Any, Self

from sklearn import neighbors

from nearkin import labels
from nearkin.estimators.base import NeighborsMixin
from nearkin.search.options import checked_threads
from nearkin.voting.classify import Electorate, classify
from nearkin.voting.rules import Rules, checked_rules
from nearkin.voting.tally import Outcome


class KNeighborsClassifier(NeighborsMixin, neighbors.KNeighborsClassifier):
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: Any = 2,
        n_jobs: int | None = None,
        ties: str = "share",
        tie_break: str = "first",
        class_weight: Any = None,
    ) -> None:
        super().__init__(
            n_neighbors,
            weights=weights,
            algorithm=algorithm,
            leaf_size=leaf_size,
            p=p,
            n_jobs=n_jobs,
        )
        self.ties = ties
        self.tie_break = tie_break
        self.class_weight = class_weight

    def _rules(self) -> Rules:
        return checked_rules(self.n_neighbors, self.weights, self.ties, self.tie_break)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._rules()
        index = self._new_index(X, sample_weight)
        known = labels.encode_labels(labels.as_target_columns(y, len(index.values))[:, 0])
        voters = Electorate(known, labels.class_weights(self.class_weight, known, index.weights))
        self._adopt(index, X)
        self._voters = voters
        self.classes_ = known.classes
        return self

    def _vote(self, X: Any, *, probabilities: bool) -> Outcome:
        queries, threads = self._queries(X), checked_threads(self.n_jobs)
        return classify(
            self._index,
            [self._voters],
            queries,
            self._rules(),
            threads,
            probabilities=probabilities,
        )[0]

    def predict(self, X: Any) -> Any:
        winners = self._vote(X, probabilities=False).winners
        return self.classes_[winners]

    def predict_proba(self, X: Any) -> Any:
        return self._vote(X, probabilities=True).probabilities
