"""No call changes what it is given, and no later change to that reaches a model."""

import copy

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_equal
from scipy import sparse
from sklearn.base import clone

import nearkin

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.integers(0, 9, (400, 3)) / 2, RANDOM.integers(3, size=400).astype(np.int32)


def unsorted_csr(rows):
    """Putting such a matrix in order in place would change the caller's arrays."""
    backwards = sparse.csr_array(rows[:, ::-1])
    return sparse.csr_array((backwards.data, 2 - backwards.indices, backwards.indptr), rows.shape)


def arrays_in(given):
    if sparse.issparse(given):
        return [given.data, given.indices, given.indptr]
    return [given.to_numpy() if isinstance(given, pd.DataFrame) else given]


def spoil(given):
    if isinstance(given, pd.DataFrame):
        given.iloc[:, :] = 0.0
    else:
        for array in arrays_in(given):
            array[:] = 0


def answers(model):
    names = "predict", "predict_proba", "kneighbors", "transform"
    return [getattr(model, name)(X[:40] + 0.1) for name in names if hasattr(model, name)]


W, WEIGHTS = np.eye(3) + 0.2, np.array([1.0, 2.0, 3.0])
SEARCHERS = [
    nearkin.KNeighborsClassifier(weights="distance"),
    nearkin.KNeighborsRegressor(),
    nearkin.NearestNeighbors(metric="cosine"),
    nearkin.KNeighborsClassifierCV(3, scale=None),
]
DENSE_ONLY = [
    nearkin.KNeighborsClassifier(p=W),
    nearkin.KNeighborsClassifier(metric_params={"w": WEIGHTS}),
    nearkin.KNeighborsClassifierCV(3, p=W),
    nearkin.MetricLearner(),
    nearkin.TableEncoder(),
]
LAYOUTS = [np.array, np.float32, lambda rows: pd.DataFrame(rows.copy())]


@pytest.mark.parametrize(
    ("model", "layout"),
    [(model, layout) for model in SEARCHERS + DENSE_ONLY for layout in LAYOUTS]
    + [(model, unsorted_csr) for model in SEARCHERS],
)
def test_an_estimator(model, layout):
    expected, model = answers(clone(model).fit(layout(X), Y)), clone(model)
    given = [layout(X), Y.copy()]
    settings = [getattr(model, "p", 2), *(getattr(model, "metric_params", None) or {}).values()]
    given += [one for one in settings if isinstance(one, np.ndarray)]
    before = copy.deepcopy(given)
    model.fit(*given[:2])
    (model.kneighbors if hasattr(model, "kneighbors") else model.transform)(given[0])
    assert_equal([*map(arrays_in, given)], [*map(arrays_in, before)])
    for one in given:
        spoil(one)
    assert_equal(answers(model), expected)


@pytest.mark.parametrize("kind", [nearkin.KNeighborsClassifier, nearkin.KNeighborsRegressor])
def test_rows_and_weights_that_come_later(kind):
    model, given = kind(), [X.copy(), Y.copy(), Y + 1.0]
    for part in (slice(200), slice(200, None)):
        model.partial_fit(given[0][part], given[1][part], sample_weight=given[2][part])
    for one in given:
        spoil(one)
    assert_equal(answers(model), answers(kind().fit(X, Y, Y + 1.0)))


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y, w: nearkin.leave_one_out(X, y, 3, sample_weight=w, groups=y).probabilities,
        lambda X, y, w: nearkin.audit(X, y, groups=y).suspicion,
        lambda X, y, w: nearkin.divergence(X, X[::-1], 3),
        lambda X, y, w: nearkin.NearestNeighbors().fit(X).radius_neighbors(X, w)[0].tolist(),
        lambda X, y, w: nearkin.KNeighborsClassifierCV(3, learn_metric=True).fit(X, y).best_score_,
        lambda X, y, w: nearkin.plot.decision_regions(X, y, resolution=9, ax=Figure()).predictions,
    ],
)
def test_a_function_takes_arrays_that_cannot_be_written(call):
    given = [X.copy(), Y.copy(), Y + 1.0]
    expected = call(*given)
    assert_equal(given, [X, Y, Y + 1.0])
    for one in given:
        one.flags.writeable = False
    assert_equal(call(*given), expected)
