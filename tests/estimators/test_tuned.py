import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import model_selection
from sklearn.datasets import load_wine, make_classification
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from nearkin import (
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    MetricLearner,
    Softmax,
    leave_one_out,
)
from nearkin.search.index import LocalIndex
from nearkin.selection import tuning
from tests.selection.test_learning import hidden_in_noise
from tests.selection.test_scores import REFERENCES

X, Y = make_classification(120, 5, n_informative=3, n_classes=3, random_state=0)
X *= [1, 10, 1, 1, 100]


@parametrize_with_checks(
    [
        KNeighborsClassifierCV(),
        KNeighborsClassifierCV(learn_metric=True, p=2, scale=None),
        MetricLearner(),
        MetricLearner("diagonal"),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def by_hand(params):
    params = dict(params)
    scaler = StandardScaler() if params.pop("scale") else None
    return make_pipeline(scaler, KNeighborsClassifier(**params))


def test_each_score_is_leave_one_outs_from_one_search_a_space(monkeypatch):
    searches, search = [], LocalIndex.prepare_search
    monkeypatch.setattr(
        LocalIndex, "prepare_search", lambda *args: searches.append(1) or search(*args)
    )
    model = KNeighborsClassifierCV().fit(X, Y)
    assert len(searches) == 4
    assert len(model.cv_results_["params"]) == 4 * 2 * 39
    for params, score in zip(
        *map(model.cv_results_.get, ("params", "mean_test_score")), strict=True
    ):
        params = dict(params)
        rows = StandardScaler().fit_transform(X) if params.pop("scale") else X
        assert score == leave_one_out(rows, Y, **params).accuracy
    assert model.best_score_ == model.cv_results_["mean_test_score"].max()
    assert pd.DataFrame(model.cv_results_).rank_test_score[model.best_index_] == 1


def test_it_is_then_the_chosen_classifier():
    rows, y = load_wine(return_X_y=True)
    model = KNeighborsClassifierCV().fit(rows[::2], y[::2])
    assert model.best_params_["scale"] == "standard"
    plain = by_hand(model.best_params_).fit(rows[::2], y[::2])
    assert_allclose(model.predict_proba(rows), plain.predict_proba(rows))
    assert model.explain(rows[:1])[0].distances[0] == 0
    assert (model.predict(None) == y[::2]).mean() == model.best_score_


@pytest.mark.parametrize("scoring", REFERENCES)
@pytest.mark.parametrize(
    "cv", [3, model_selection.TimeSeriesSplit(3), model_selection.ShuffleSplit(3, random_state=0)]
)
def test_a_splitters_predictions_are_pooled(cv, scoring):
    model = KNeighborsClassifierCV([2, 9], scoring=scoring, cv=cv).fit(X, Y)
    splits = list(model_selection.check_cv(cv, Y, classifier=True).split(X, Y))
    for params, score in zip(
        *map(model.cv_results_.get, ("params", "mean_test_score")), strict=True
    ):
        shares = [by_hand(params).fit(X[a], Y[a]).predict_proba(X[b]) for a, b in splits]
        truth = np.concatenate([Y[test] for _, test in splits])
        assert score == pytest.approx(REFERENCES[scoring](truth, np.vstack(shares)))


@pytest.mark.parametrize("cv", [None, 4, model_selection.GroupKFold(4)])
@pytest.mark.parametrize("learn_metric", [False, True])
def test_groups_are_left_out_whole(cv, learn_metric):
    random, subjects = np.random.default_rng(0), np.arange(240) // 6
    rows = random.random((40, 4))[subjects] + 1e-3 * random.random((240, 4))
    model = KNeighborsClassifierCV(cv=cv, learn_metric=learn_metric)
    assert KNeighborsClassifierCV().fit(rows, subjects % 2).expected_score_ == 1
    assert model.fit(rows, subjects % 2, subjects).expected_score_ < 0.7


def test_a_sweep_in_parts_gives_the_same(monkeypatch):
    whole = KNeighborsClassifierCV(scoring="roc_auc").fit(X, Y)
    monkeypatch.setattr(tuning, "MOST_BYTES", 50_000)
    monkeypatch.setattr(tuning, "SCORED_CELLS", 300)
    parts = KNeighborsClassifierCV(scoring="roc_auc").fit(X, Y)
    assert_array_equal(parts.cv_results_["mean_test_score"], whole.cv_results_["mean_test_score"])
    assert parts.expected_interval_ == pytest.approx(whole.expected_interval_)


def test_among_equal_scores_the_simplest_and_smoothest_wins():
    y = np.arange(60) // 30
    model = KNeighborsClassifierCV([1, 9, 5], weights=["distance", "uniform"], learn_metric=True)
    model.fit(np.c_[1000 * y + np.arange(60)], y)
    simplest = {
        "n_neighbors": 9,
        "weights": "uniform",
        "p": 2,
        "scale": None,
        "learn_metric": False,
    }
    assert (model.best_params_, model.matrix_) == (simplest, None)
    assert model.expected_interval_[0] < 0.95 < model.expected_score_ == 1


@pytest.mark.parametrize("learn_metric", [False, True])
def test_shuffled_labels_are_not_mistaken_for_skill(learn_metric):
    random, best, expected = np.random.default_rng(0), [], []
    for _ in range(30):
        model = KNeighborsClassifierCV(learn_metric=learn_metric)
        model.fit(random.standard_normal((100, 10)), random.permutation(100) % 2)
        best.append(model.best_score_)
        expected.append(model.expected_score_)
    assert np.mean(best) > 0.55
    assert np.mean(expected) == pytest.approx(0.5, abs=0.03)


def test_a_learned_distance_is_kept_where_it_wins_whatever_the_row_order():
    (rows, y), test = hidden_in_noise(500), hidden_in_noise(2000, seed=1)
    model = KNeighborsClassifierCV(learn_metric=True).fit(rows, y)
    assert model.best_params_["learn_metric"]
    assert_array_equal(model.matrix_, MetricLearner().fit(rows, y).matrix_)
    assert model.expected_interval_[0] < model.score(*test) < model.expected_interval_[1]
    reversed_model = KNeighborsClassifierCV(learn_metric=True).fit(rows[::-1], y[::-1])
    assert_array_equal(reversed_model.predict_proba(test[0]), model.predict_proba(test[0]))


def test_sparse_rows_named_metrics_and_matrices():
    grid = {"metric": ["minkowski", "cosine"], "scale": None}
    models = [KNeighborsClassifierCV(**grid).fit(rows, Y) for rows in (X, sparse.csr_array(X))]
    assert_array_equal(*(model.cv_results_["mean_test_score"] for model in models))
    assert set(models[0].cv_results_["param_metric"]) == {"minkowski", "cosine"}
    for p, count in [(np.eye(5), 1), ([np.eye(5), 1, np.inf], 3)]:
        model = KNeighborsClassifierCV(3, weights="uniform", p=p, scale=None).fit(X, Y)
        assert len(model.cv_results_["params"]) == count


def test_progress_only_when_asked_for(capsys):
    KNeighborsClassifierCV().fit(X, Y)
    assert capsys.readouterr() == ("", "")
    KNeighborsClassifierCV(verbose=True).fit(X, Y)
    assert "[4/4] p=1, scale=standard: best score" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_neighbors": []}, "n_neighbors is empty"),
        ({"n_neighbors": [1, 120]}, "n_neighbors = 120"),
        ({"n_neighbors": [0.5]}, "whole number"),
        ({"scale": ["minmax"]}, "scale must be one of"),
        ({"scoring": "r2"}, "scoring must be one of"),
        ({"p": [2, -1]}, "above 0"),
        ({"weights": [np.exp]}, "no functions"),
        ({"ties": "some"}, "ties must be"),
    ],
)
def test_a_bad_grid(params, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifierCV(**params).fit(X, Y)


@pytest.mark.parametrize(
    "grid",
    [
        {},
        {"metric": ["cosine", "manhattan"], "weights": ["gaussian", Softmax(0.5)]},
        {"p": [np.eye(12), np.inf], "scale": "nonbinary"},
        {"learn_metric": True, "scale": None},
    ],
)
def test_best_params_rebuild_the_model(grid):
    rows, y = hidden_in_noise(400)
    model = KNeighborsClassifierCV(**grid).fit(rows, y)
    again = KNeighborsClassifierCV(**model.best_params_).fit(rows, y)
    assert len(again.cv_results_["params"]) == 1
    assert again.best_score_ == model.best_score_
    assert_array_equal(again.predict_proba(rows + 0.01), model.predict_proba(rows + 0.01))


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_repeated_rows_are_noticed(layout, capsys):
    random = np.random.default_rng(0)
    rows, y = np.tile(random.random((100, 3)), (2, 1)), np.tile(random.integers(2, size=100), 2)
    model = KNeighborsClassifierCV(1, verbose=True).fit(layout(rows), y)
    assert model.best_score_ == 1
    expected = leave_one_out(rows, y, groups=np.arange(200) % 100).accuracy
    assert model.accuracy_without_duplicates_ == expected < 0.7
    assert "With duplicate rows held out together" in capsys.readouterr().err
    assert model.fit(layout(rows[:100]), y[:100]).accuracy_without_duplicates_ is None


def test_a_leak_is_noticed():
    frame = pd.DataFrame(X).add_prefix("c").assign(payout=Y * 100 + X[:, 0])
    assert KNeighborsClassifierCV(3).fit(frame, Y).leaks_ == {"payout": "by its value"}
    assert KNeighborsClassifierCV(3).fit(frame.to_numpy(), Y).leaks_ == {"x5": "by its value"}
    assert KNeighborsClassifierCV(3).fit(X, Y).leaks_ == {}
