"""What a model computes from a search. They are plain functions so that Dask can send them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nearkin.search import results
from nearkin.search.batches import Search
from nearkin.support.arrays import Array
from nearkin.voting import outliers, radius
from nearkin.voting.classify import Outputs, classify
from nearkin.voting.costs import cheapest
from nearkin.voting.counting import Outcome
from nearkin.voting.explain import explain
from nearkin.voting.regress import estimates, regress
from nearkin.voting.rules import VoteSettings
from nearkin.voting.targets import NumericTargets, Targets


class Decision(NamedTuple):
    """How neighbours become one class: by the most votes, or else by the least expected cost."""

    vote: VoteSettings
    cost: Array | None

    def outcomes(self, search: Search, targets: Any, outputs: Outputs) -> list[Outcome]:
        outputs = outputs if self.cost is None else outputs._replace(probabilities=True)
        found = classify(search, targets, [self.vote], np.array([self.vote.n_neighbors]), outputs)
        if self.cost is not None:
            found = [one._replace(winners=cheapest(one.probabilities, self.cost)) for one in found]
        return [one.at(0) for one in found]


def nearest(search: Search, _: Targets) -> Sequence[Array]:
    return results.nearest(search)


def mean_distances(search: Search, _: Targets) -> Sequence[Array]:
    return [results.nearest(search)[0].mean(axis=1)]


def within_radius(by_distance: bool, search: Search, _: Targets) -> Sequence[Array]:
    return results.within_radius(search, by_distance)


def radius_votes(weights: Any, search: Search, targets: Targets) -> Sequence[Array]:
    if isinstance(targets, NumericTargets):
        return [radius.means(search, targets, weights)]
    return radius.class_shares(search, targets, weights)


def densities(vote: VoteSettings, search: Search, _: Targets) -> Sequence[Array]:
    return outliers.own_densities(search, vote)


def outlier_factors(
    vote: VoteSettings, training: outliers.Densities, search: Search, _: Targets
) -> Sequence[Array]:
    return [outliers.outlier_factors(search, vote, training)]


def means(vote: VoteSettings, search: Search, targets: NumericTargets) -> Sequence[Array]:
    return [regress(search, targets, vote)]


def labels(decision: Decision, search: Search, targets: Any) -> Sequence[Array]:
    pairs = zip(targets, decision.outcomes(search, targets, Outputs()), strict=True)
    columns = [column.labels.classes.take(outcome.winners) for column, outcome in pairs]
    return [np.column_stack(columns)] if len(columns) > 1 else columns


def probabilities(vote: VoteSettings, search: Search, targets: Any) -> Sequence[Array]:
    outcomes = Decision(vote, None).outcomes(search, targets, Outputs(True))
    return [one.probabilities for one in outcomes]


def class_numbers(
    decision: Decision, with_probabilities: bool, search: Search, targets: Any
) -> Sequence[Array]:
    (outcome,) = decision.outcomes(search, targets, Outputs(with_probabilities))
    return [outcome.winners, outcome.probabilities][: 1 + with_probabilities]


def outcome(
    decision: Decision, with_probabilities: bool, search: Search, targets: Any, truth: Array
) -> Sequence[Array]:
    return decision.outcomes(search, targets, Outputs(with_probabilities, truth))[0]


def explanations(vote: VoteSettings, search: Search, targets: Any) -> Sequence[Array]:
    columns = [targets] if isinstance(targets, NumericTargets) else targets
    return [explain(search, column, vote) for column in columns]


def sweep(
    votes: Sequence[VoteSettings],
    ks: Array,
    outputs: Outputs,
    search: Search,
    targets: Any,
    truth: Array,
) -> Sequence[Array]:
    """`truth` stands apart from `outputs` because Dask cuts it up with the queries."""
    found: Sequence[Sequence[Array]]
    if isinstance(targets, NumericTargets):
        found = estimates(search, targets, votes, ks, outputs.spreads)
    else:
        found = classify(search, targets, votes, ks, outputs._replace(truth=truth))
    return [array for one in found for array in one]
