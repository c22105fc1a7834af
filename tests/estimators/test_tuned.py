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
from nearkin.selection import evaluator, splits, tuning
from tests.selection.test_learning import hidden_in_noise
from tests.selection.test_scores import REFERENCES

X, Y = make_classification(120, 5, n_informative=3, n_classes=3, random_state=0)
X *= [1, 10, 1, 1, 100]

# The grid in which every score can be checked against scikit-learn's scaler and a plain classifier.
PLAIN = {
    "weights": ["uniform", "distance"],
    "p": [2, 1],
    "scale": [None, "standard"],
    "calibrate": False,
}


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
    monkeypatch.setattr(tuning, "importances", lambda *_: None)
    model = KNeighborsClassifierCV(range(1, 40), scoring="accuracy", **PLAIN).fit(X, Y)
    assert len(searches) == 4 + 2  # The winner's votes and distances, for sets and novelty.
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
    model = KNeighborsClassifierCV(**PLAIN).fit(rows[::2], y[::2])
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
    model = KNeighborsClassifierCV([2, 9], scoring=scoring, cv=cv, **PLAIN).fit(X, Y)
    splits = list(model_selection.check_cv(cv, Y, classifier=True).split(X, Y))
    for params, score in zip(
        *map(model.cv_results_.get, ("params", "mean_test_score")), strict=True
    ):
        shares = [by_hand(params).fit(X[a], Y[a]).predict_proba(X[b]) for a, b in splits]
        truth = np.concatenate([Y[test] for _, test in splits])
        assert score == pytest.approx(REFERENCES[scoring](truth, np.vstack(shares)))


@pytest.mark.parametrize("cv", [None, 4, model_selection.GroupKFold(4)])
@pytest.mark.parametrize("learn_metric", ["auto", True])
def test_groups_are_left_out_whole(cv, learn_metric):
    random, subjects = np.random.default_rng(0), np.arange(240) // 6
    rows = random.random((40, 4))[subjects] + 1e-3 * random.random((240, 4))
    model = KNeighborsClassifierCV(cv=cv, learn_metric=learn_metric)
    assert KNeighborsClassifierCV().fit(rows, subjects % 2).expected_score_ == 1
    assert model.fit(rows, subjects % 2, subjects).expected_score_ < 0.7


def test_a_sweep_in_parts_gives_the_same(monkeypatch):
    whole = KNeighborsClassifierCV(scoring="roc_auc").fit(X, Y)
    monkeypatch.setattr(evaluator, "MOST_BYTES", 50_000)
    monkeypatch.setattr(evaluator, "SCORED_CELLS", 300)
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
        "penalty": None,
    }
    assert (model.best_params_, model.matrix_) == (simplest, None)
    assert model.expected_interval_[0] < 0.95 < model.expected_score_ == 1


@pytest.mark.parametrize("learn_metric", ["auto", True])
def test_shuffled_labels_are_not_mistaken_for_skill(learn_metric):
    random, best, expected = np.random.default_rng(0), [], []
    for _ in range(30):
        model = KNeighborsClassifierCV(learn_metric=learn_metric)
        model.fit(random.standard_normal((100, 10)), random.permutation(100) % 2)
        best.append(model.best_score_)
        expected.append(model.expected_score_)
    assert np.mean(best) > np.mean(expected)
    assert np.mean(expected) == pytest.approx(0.5, abs=0.03)


def test_a_learned_distance_is_kept_where_it_wins_whatever_the_row_order():
    (rows, y), test = hidden_in_noise(500), hidden_in_noise(2000, seed=1)
    model = KNeighborsClassifierCV(learn_metric=True).fit(rows, y)
    assert model.best_params_["learn_metric"] is True
    by_matrix = KNeighborsClassifier(model.best_params_["n_neighbors"], p=model.matrix_).fit(
        rows, y
    )
    assert_allclose(model.kneighbors()[0], by_matrix.kneighbors()[0])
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
    lines = capsys.readouterr().err.splitlines()
    assert [line.split()[0] for line in lines[:-1]] == [f"[{step}/18]" for step in range(1, 19)]
    assert lines[-1].startswith("Columns that matter most: 'x")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_neighbors": []}, "n_neighbors is empty"),
        ({"n_neighbors": [1, 120]}, "n_neighbors = 120"),
        ({"n_neighbors": [0.5]}, "whole number"),
        ({"scale": ["minmax"]}, "scale must be None or one of"),
        ({"scoring": "r2"}, "scoring must be one of"),
        ({"p": [2, -1]}, "above 0"),
        ({"weights": [np.exp]}, "no functions"),
        ({"learn_metric": "yes"}, "learn_metric must be"),
        ({"learn_metric": "full", "p": 1}, "a distance of its own"),
        ({"penalty": -1}, "penalty must be"),
        ({"calibrate": "no"}, "calibrate must be"),
        ({"scoring": "f1"}, "Use f1_macro"),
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
        {"learn_metric": "diagonal"},
        {"learn_metric": False},
    ],
)
def test_best_params_rebuild_the_model(grid):
    rows, y = hidden_in_noise(400)
    model = KNeighborsClassifierCV(**grid).fit(rows, y)
    again = KNeighborsClassifierCV(**model.best_params_).fit(rows, y)
    assert len(again.cv_results_["params"]) == 1
    assert again.best_score_ == model.best_score_
    assert_array_equal(again.predict_proba(rows + 0.01), model.predict_proba(rows + 0.01))


def test_by_default_the_brier_score_chooses_and_the_accuracy_is_shown():
    model = KNeighborsClassifierCV(**PLAIN).fit(X, Y)
    results = pd.DataFrame(model.cv_results_)
    brier = REFERENCES["neg_brier_score"](Y, model.predict_proba(None))
    assert results.mean_test_neg_brier_score.max() == pytest.approx(brier)
    assert results.rank_test_score[model.best_index_] == 1
    assert model.best_score_ == model.score(None, Y)


@pytest.mark.parametrize(
    "given",
    [{"p": 2}, {"p": [2, 1]}, {"scale": None}, {"metric": "cosine"}, {"learn_metric": False}],
)
def test_what_is_given_stays_and_nothing_is_learned(given):
    results = KNeighborsClassifierCV(**given).fit(X, Y).cv_results_
    assert "param_learn_metric" not in results
    for name in given.keys() - {"learn_metric"}:
        assert set(results[f"param_{name}"]) == set(np.ravel(given[name]))


@pytest.mark.parametrize(
    ("rows", "y"),
    [(X[:30], Y[:30]), (X, np.arange(120) // 2), (sparse.csr_array(X), Y), (np.tile(X, 205), Y)],
)
def test_nothing_is_learned_where_it_cannot_pay(rows, y):
    assert "param_learn_metric" not in KNeighborsClassifierCV().fit(rows, y).cv_results_


@pytest.mark.parametrize("is_grouped", [False, True])
def test_a_large_table_is_scored_on_a_sample_whatever_its_order(is_grouped, monkeypatch):
    for name in ("SAMPLE_ROWS", "MOST_SAMPLE_ROWS", "FITTED_ROWS"):
        monkeypatch.setattr(splits, name, 250)
    (rows, y), test = hidden_in_noise(1500, columns=5), hidden_in_noise(2000, seed=1, columns=5)
    given = [rows, y, *[np.arange(1500) % 7] * is_grouped]
    model = KNeighborsClassifierCV(n_jobs=1).fit(*given)
    assert model.best_score_ * 250 == pytest.approx(round(model.best_score_ * 250))
    assert model.expected_interval_[0] < model.score(*test) < model.expected_interval_[1]
    backwards = KNeighborsClassifierCV(n_jobs=3).fit(*(one[::-1] for one in given))
    rebuilt = KNeighborsClassifierCV(**model.best_params_).fit(*given)
    for other in (backwards, rebuilt):
        assert_array_equal(other.predict_proba(test[0]), model.predict_proba(test[0]))
    fixed = KNeighborsClassifierCV(5, weights="uniform", p=2, scale=None).fit(rows, y)
    assert fixed.best_score_ == leave_one_out(rows, y, 5).accuracy


def test_a_leak_is_noticed():
    frame = pd.DataFrame(X).add_prefix("c").assign(payout=Y * 100 + X[:, 0])
    assert KNeighborsClassifierCV(3).fit(frame, Y).leaks_ == {"payout": "by its value"}
    assert KNeighborsClassifierCV(3).fit(frame.to_numpy(), Y).leaks_ == {"x5": "by its value"}
    assert KNeighborsClassifierCV(3).fit(X, Y).leaks_ == {}
