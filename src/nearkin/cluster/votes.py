"""Votes among sharded training rows."""

import functools
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np

from nearkin.cluster import blocks
from nearkin.cluster.blocks import Blocks, Output, task
from nearkin.cluster.shards import Shards
from nearkin.cluster.shortlists import Delegates, Merged
from nearkin.selection.leave_one_out import LeaveOneOutResult, hits_and_misses, share_of_hits
from nearkin.support import labels
from nearkin.support.arrays import Array
from nearkin.support.validation import on_host
from nearkin.voting.classify import Outputs, classify
from nearkin.voting.counting import Outcome
from nearkin.voting.rules import VoteSettings
from nearkin.voting.targets import ClassTargets


class Classes(NamedTuple):
    """What a vote needs of an electorate, without the label of every row."""

    names: Array
    weights: Array

    @classmethod
    def of(cls, voters: ClassTargets) -> "Classes":
        return cls(voters.labels.classes, voters.class_weights)

    def delegates(self, merged: Merged) -> Delegates:
        return Delegates(self.names, self.weights, merged)


def outcomes(
    shards: Shards, classes: Classes, queries: Blocks | None, rules: VoteSettings, wanted: Outputs
) -> Blocks:
    return shards.merged(queries, rules.request).apply(partial(_vote, classes, rules, wanted))


def _vote(classes: Classes, rules: VoteSettings, wanted: Outputs, merged: Merged) -> Outcome:
    return classify(merged, [classes.delegates(merged)], None, rules, 1, wanted)[0]


def end_to_end(parts: Sequence[Outcome]) -> Outcome:
    return Outcome(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


def gathered_groups(groups: Any) -> Array:
    groups = on_host(groups)
    return labels.encode_groups(groups, 0 if groups is None else len(groups))


def leave_one_out(
    X: Any,
    y: Any,
    rules: VoteSettings,
    sample_weight: Any,
    groups: Any,
    class_weight: Any,
    **settings: Any,
) -> LeaveOneOutResult:
    blocks.width_of(X)
    rows = blocks.of_collection(X)
    if groups is not None:
        rows, groups, sample_weight = blocks.with_gathered(rows, groups, sample_weight)
    shards = Shards(rows, y, sample_weight, settings, gathered_groups(groups))
    classes = Classes.of(shards.electorate(class_weight))
    votes = outcomes(shards, classes, None, rules, Outputs())
    # Each row's class, weight and winner are kept, so that the search runs only once.
    kept = dask.persist(*map(partial(task, _verdicts), shards.truths(), votes.parts))
    verdicts = Blocks(list(kept), votes.sizes)

    def probabilities() -> Any:
        votes = outcomes(shards, classes, None, rules, Outputs(probabilities=True))
        output = Output(float, classes.names.shape)
        return blocks.as_arrays(votes.apply(_probabilities), [output])[0]

    def confusion() -> Array:
        counts = verdicts.apply(partial(_confusion, len(classes.names))).parts
        total: Array = functools.reduce(partial(task, np.add), counts).compute()
        return total

    named = verdicts.apply(partial(_predictions, classes.names))
    return LeaveOneOutResult(
        accuracy=share_of_hits(dask.compute(*verdicts.apply(_hits).parts)),
        classes=classes.names,
        predictions=blocks.as_arrays(named, [Output(classes.names.dtype)])[0],
        _confusion=confusion,
        _probabilities=probabilities,
    )


Verdicts = tuple[Array, Array, Array]  # (true classes, winners, weights)


def _verdicts(truth: tuple[Array, Array], outcome: Outcome) -> Verdicts:
    return truth[0], outcome.winners, truth[1]


def _hits(verdicts: Verdicts) -> Array:
    return hits_and_misses(*verdicts)


def _confusion(class_count: int, verdicts: Verdicts) -> Array:
    return labels.confusion_counts(verdicts[0], verdicts[1], class_count)


def _predictions(names: Array, verdicts: Verdicts) -> tuple[Array]:
    return (names[verdicts[1]],)


def _probabilities(outcome: Outcome) -> tuple[Array]:
    return (outcome.probabilities,)
