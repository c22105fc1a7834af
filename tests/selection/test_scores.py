import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from nearkin.selection.scoring import SCORERS, positive_class
from nearkin.support.labels import encode_labels
from nearkin.voting.counting import Outcome

REFERENCES = {
    "accuracy": lambda y, p: metrics.accuracy_score(y, p.argmax(1)),
    "balanced_accuracy": lambda y, p: metrics.balanced_accuracy_score(y, p.argmax(1)),
    "f1_macro": lambda y, p: metrics.f1_score(y, p.argmax(1), average="macro"),
    "neg_log_loss": lambda y, p: -metrics.log_loss(y, p),
    "matthews_corrcoef": lambda y, p: metrics.matthews_corrcoef(y, p.argmax(1)),
    "neg_brier_score": lambda y, p: (
        -metrics.brier_score_loss(y, p[:, 1])
        if p.shape[1] == 2
        else -((p - np.eye(p.shape[1])[y]) ** 2).sum(axis=1).mean()
    ),
    "average_precision": lambda y, p: (
        metrics.average_precision_score(y, p[:, 1])
        if p.shape[1] == 2
        else metrics.average_precision_score(np.eye(p.shape[1])[y], p)
    ),
    "roc_auc": lambda y, p: metrics.roc_auc_score(
        y, p[:, 1] if p.shape[1] == 2 else p, multi_class="ovr"
    ),
}


@pytest.mark.parametrize(("name", "classes"), [*itertools.product(REFERENCES, [2, 4]), ("f1", 2)])
def test_scores_are_scikit_learns_and_influences_their_slopes(name, classes):
    random, count = np.random.default_rng(0), 2000
    y = random.integers(classes + 2, size=count).clip(max=classes - 1)
    votes = random.integers(3, size=(count, 3, classes)) + np.eye(classes)[y, None] * [
        [0],
        [1],
        [2],
    ]
    votes[..., 0] += ~votes.any(axis=2)
    shares = votes / votes.sum(axis=2, keepdims=True)
    own = shares[np.arange(count), :, y]
    rating = SCORERS[name].rate(
        y, Outcome(shares.argmax(axis=2), shares, y, own, own, (shares**2).sum(axis=2), 0 * own)
    )

    reference = REFERENCES.get(name, lambda y, p: metrics.f1_score(y, p.argmax(1)))
    assert_allclose(rating.scores, [reference(y, shares[:, column]) for column in range(3)])
    for row in range(8):
        without = reference(np.delete(y, row), np.delete(shares[:, 1], row, axis=0))
        change = (rating.scores[1] - without) * (count - 1)
        assert rating.influences[row, 1] == pytest.approx(change, rel=0.02, abs=0.002)


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        ([0, 1, 1], 1),
        ([1, 1, 2], 1),
        ([True, True, False], True),
        (["-1", "1", "1"], "1"),
        (["bad", "good", "good"], "bad"),
        (["no", "no", "yes"], "yes"),
    ],
)
def test_the_positive_class_is_1_or_else_the_rarer(labels, positive):
    known = encode_labels(np.array(labels))
    assert known.classes[positive_class(known)] == positive
