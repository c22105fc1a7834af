import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import nearkin
from nearkin import KNeighborsClassifierCV
from nearkin.voting.costs import cheapest, cost_matrix

CLASSES = np.array(["a", "b", "c"])
MATRIX = [[0, 1, 1], [5, 0, 9], [1, 1, -2]]


def clouds(rows, seed):
    random = np.random.default_rng(seed)
    y = random.integers(3, size=rows)
    return np.eye(3)[y] + 0.6 * random.standard_normal((rows, 3)), y


@pytest.mark.parametrize(
    "given",
    [
        MATRIX,
        {("b", "c"): 9, "b": 5, ("c", "c"): -2},
        pd.DataFrame(MATRIX, CLASSES, CLASSES).iloc[::-1],
    ],
)
def test_the_spellings_of_a_cost(given):
    assert cost_matrix(given, CLASSES).tolist() == MATRIX


def test_rounding_does_not_break_a_tie():
    assert cheapest(np.array([[0.3, 0.1 + 0.2, 0]]), 1 - np.eye(3)).tolist() == [0]


def test_predictions_minimise_the_expected_cost_and_the_estimate_holds(tmp_path):
    (X, y), (queries, truth), cost = clouds(1500, 0), clouds(6000, 1), np.array(MATRIX)
    nearkin.save(KNeighborsClassifierCV(cost=MATRIX).fit(X, y), tmp_path / "model")
    model, plain = nearkin.load(tmp_path / "model"), KNeighborsClassifierCV().fit(X, y)
    probabilities, predictions = model.predict_proba(queries), model.predict(queries)
    assert_array_equal(probabilities, plain.predict_proba(queries))
    assert_array_equal(predictions, (probabilities[:, :, None] * cost).sum(axis=1).argmin(axis=1))
    assert [model.predict(row[None])[0] for row in queries[:50]] == predictions[:50].tolist()
    spent, (low, high) = cost[truth, predictions].mean(), model.expected_cost_interval_
    assert (
        low < spent < high < min(cost[truth, plain.predict(queries)].mean(), model.baseline_cost_)
    )
    assert model.baseline_cost_ == pytest.approx(cost[y].mean(axis=0).min())
    assert model.expected_score_ == pytest.approx(model.score(queries, truth), abs=0.03)
    assert plain.expected_cost_ is None


def test_costs_follow_the_classes():
    X, y = clouds(90, 0)
    model = KNeighborsClassifierCV(3, p=2, cost=MATRIX).fit(X, y)
    with pytest.raises(ValueError, match="no costs for the new class 7"):
        model.partial_fit(X[:1], [7])
    assert model.remove(y == 0)._model.cost.tolist() == [[0, 9], [1, -2]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cost": [[0, 1], [1, 0]]}, "must be 3 x 3"),
        ({"cost": {(0, 5): 2}}, r"names \(0, 5\)"),
        ({"cost": {0: np.nan}}, "NaN"),
        ({"cost": {0: 2}, "class_weight": "balanced"}, "count a class twice"),
    ],
)
def test_bad_costs(settings, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifierCV(**settings).fit(*clouds(30, 0))
