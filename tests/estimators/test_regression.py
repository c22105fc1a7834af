"""The regressor that chooses its own settings, and the other tools for a numeric target."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics, neighbors
from sklearn.datasets import make_friedman1
from sklearn.model_selection import KFold, LeaveOneGroupOut, LeaveOneOut, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearkin
from nearkin import KNeighborsRegressor, KNeighborsRegressorCV, leave_one_out

X, Y = make_friedman1(3600, 8, noise=1, random_state=0)
TRAIN, NEW = slice(600), slice(600, None)
PLAIN = {"weights": "distance", "p": 2, "scale": None}


@pytest.fixture(scope="module")
def tuned():
    return KNeighborsRegressorCV().fit(X[TRAIN], Y[TRAIN])


@parametrize_with_checks([KNeighborsRegressorCV(p=2, scale="standard")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_learns_which_columns_matter_and_knows_how_good_it_is(tuned):
    plain = KNeighborsRegressorCV(learn_metric=False).fit(X[TRAIN], Y[TRAIN])
    assert tuned.score(X[NEW], Y[NEW]) > plain.score(X[NEW], Y[NEW]) + 0.1
    assert set(tuned.feature_importances_.argsort()[-5:]) == {0, 1, 2, 3, 4}
    low, high = tuned.expected_interval_
    assert low < tuned.score(X[NEW], Y[NEW]) < high < low + 0.1
    low, high = tuned.expected_error_interval_
    assert low < abs(tuned.predict(X[NEW]) - Y[NEW]).mean() < high
    assert tuned.baseline_error_ == pytest.approx(abs(Y[TRAIN] - Y[TRAIN].mean()).mean())


def test_noise_is_not_mistaken_for_skill():
    draws = np.random.default_rng(0).normal(size=(4, 150))
    assert np.mean([KNeighborsRegressorCV().fit(X[:150], y).expected_score_ for y in draws]) < 0


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_hold_their_share(tuned, coverage):
    low, high = tuned.predict_interval(X[NEW], coverage).T
    assert np.mean((low <= Y[NEW]) & (Y[NEW] <= high)) == pytest.approx(coverage, abs=0.05)
    assert_allclose((low + high) / 2, tuned.predict(X[NEW]))


def test_intervals_are_wider_where_the_target_is_noisier():
    y = 1e9 + np.random.default_rng(0).normal(size=len(X)) * np.where(X[:, 0] > 0.5, 10, 1)
    model = KNeighborsRegressorCV(50, **PLAIN).fit(X[:, :1], y)
    narrow, wide = np.diff(model.predict_interval([[0.2], [0.8]])).ravel()
    assert 2 < narrow < 9 < 20 < wide < 45
    assert np.isinf(model.fit(X[:60, :1], y[:60]).predict_interval([[0.2]], 0.99)).all()


def test_the_voters_add_up_to_the_prediction(tuned):
    for why, prediction in zip(tuned.explain(X[-5:]), tuned.predict(X[-5:]), strict=True):
        assert_array_equal(why.labels, Y[why.rows])
        assert why.shares @ why.labels == pytest.approx(prediction)


def test_neither_the_order_of_the_rows_nor_the_unit_matters(tuned):
    order = np.random.default_rng(0).permutation(600)
    shuffled = KNeighborsRegressorCV().fit(X[order], Y[order])
    assert_array_equal(shuffled.predict_interval(X[NEW]), tuned.predict_interval(X[NEW]))
    tiny = KNeighborsRegressorCV().fit(X[TRAIN], Y[TRAIN] * 2.0**-60)
    assert_allclose(tiny.predict(X[NEW]) * 2.0**60, tuned.predict(X[NEW]))


@pytest.mark.parametrize(
    "scoring",
    ["r2", "neg_mean_absolute_error", "neg_mean_squared_error", "neg_root_mean_squared_error"],
)
@pytest.mark.parametrize("cv", [None, 3])
def test_each_score_is_scikit_learns(scoring, cv):
    rows, y, scorer = X[:40], Y[:40], metrics.get_scorer(scoring)
    model = KNeighborsRegressorCV([1, 4], **PLAIN, scoring=scoring, cv=cv).fit(rows, y)
    for k, score in zip([1, 4], model.cv_results_["mean_test_score"], strict=True):
        theirs = neighbors.KNeighborsRegressor(k, weights="distance")
        predicted = cross_val_predict(theirs, rows, y, cv=KFold(cv) if cv else LeaveOneOut())
        assert score == pytest.approx(scorer._sign * scorer._score_func(y, predicted))
    assert model.best_score_ == model.cv_results_["mean_test_score"].max()


@pytest.mark.parametrize("is_weighted", [False, True])
def test_leave_one_out_withholds_groups_among_duplicates(is_weighted):
    random = np.random.default_rng(0)
    rows, groups = random.integers(0, 9, (3000, 2)), random.integers(0, 5, 3000)
    y, params = Y[:3000], {"sample_weight": random.random(3000) + 0.5} if is_weighted else {}
    found = leave_one_out(rows, y, 40, regress=True, groups=groups, **params)
    expected = cross_val_predict(
        KNeighborsRegressor(40), rows, y, groups=groups, cv=LeaveOneGroupOut(), params=params
    )
    assert_allclose(found.predictions, expected, rtol=1e-12)
    assert found.r2 == pytest.approx(metrics.r2_score(y, expected, **params))
    assert found.mean_absolute_error == pytest.approx(
        metrics.mean_absolute_error(y, expected, **params)
    )


def test_copies_and_leaks_are_noticed():
    rows, y = np.tile(X[:200], (2, 1)), np.tile(Y[:200], 2)
    model = KNeighborsRegressorCV(**PLAIN).fit(rows, y)
    assert (model.n_copies_, model.leaks_) == (200, {})
    assert model.expected_score_ < 0.8
    frame = pd.DataFrame({"size": X[TRAIN, 0], "with_tax": 1.2 * Y[TRAIN]})
    assert [*model.fit(frame, Y[TRAIN]).leaks_] == ["with_tax"]


def test_a_saved_and_a_changed_model(tuned, tmp_path):
    nearkin.save(tuned, tmp_path / "model")
    model = nearkin.load(tmp_path / "model")
    assert_array_equal(model.predict_interval(X[NEW]), tuned.predict_interval(X[NEW]))
    assert model.expected_error_interval_ == tuned.expected_error_interval_
    model.partial_fit(X[-1:], [1e3])
    assert model.predict_interval(X[-1:]).mean() == pytest.approx(model.predict(X[-1:])[0])
    assert model.predict(X[-1:]) > 100
    assert_allclose(model.remove(600).predict_interval(X[-9:]), tuned.predict_interval(X[-9:]))


def test_sparse_rows_times_and_a_constant_target():
    assert KNeighborsRegressorCV().fit(sparse.csr_array(X[TRAIN]), Y[TRAIN]).expected_score_ > 0.5
    drifting = Y[TRAIN] + np.arange(600) / 10
    assert KNeighborsRegressorCV(**PLAIN).fit(X[TRAIN], drifting, times=range(600)).best_score_ < 0
    constant = KNeighborsRegressorCV().fit(X[:50], np.full(50, 0.1))
    assert constant.expected_score_ == 1
    assert_allclose(constant.predict_interval(X[:1]), 0.1)


@pytest.mark.parametrize(
    ("y", "params", "message"),
    [
        (["a"] * 50, {}, "must hold numbers"),
        (np.r_[np.nan, Y[:49]], {}, "NaN"),
        (X[:50, :2], {}, "1d array of numbers"),
        (Y[:50], {"scoring": "accuracy"}, "scoring must be one of 'r2'"),
    ],
)
def test_bad_input(y, params, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsRegressorCV(**params).fit(X[:50], y)
