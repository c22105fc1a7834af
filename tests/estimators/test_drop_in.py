"""Programs written for scikit-learn's estimators work with ours."""

import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.under_sampling import CondensedNearestNeighbour
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearkin
from nearkin import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors

X, Y = make_classification(300, 6, n_informative=4, weights=[0.8], random_state=0)


@pytest.mark.filterwarnings("ignore:n_neighbors .* is greater", "ignore:Duplicate values")
@parametrize_with_checks(
    [
        KNeighborsClassifier(),
        KNeighborsRegressor(),
        NearestNeighbors(),
        nearkin.KNeighborsTransformer(),
        nearkin.RadiusNeighborsTransformer(),
        nearkin.RadiusNeighborsClassifier(),
        nearkin.RadiusNeighborsRegressor(),
        nearkin.LocalOutlierFactor(),
        nearkin.LocalOutlierFactor(novelty=True),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline_in_two_processes():
    def scores(library):
        pipeline = make_pipeline(StandardScaler(), library.KNeighborsClassifier())
        grid = {"kneighborsclassifier__n_neighbors": [1, 4], "kneighborsclassifier__p": [1, 2]}
        return GridSearchCV(pipeline, grid, n_jobs=2).fit(X, Y).cv_results_["mean_test_score"]

    assert_array_equal(scores(nearkin), scores(neighbors))


@pytest.mark.filterwarnings("ignore:Since KNeighborsClassifier does not appear to accept")
@pytest.mark.parametrize("k", [1, 5])
def test_calibration_with_weights_that_add_up_to_one(k):
    models = (CalibratedClassifierCV(one.KNeighborsClassifier(k)) for one in (nearkin, neighbors))
    weights = np.full(len(X), 1 / len(X))
    assert_allclose(
        *(model.fit(X, Y, weights).predict_proba(X + 0.1) for model in models), atol=1e-9
    )


def test_boosting():
    assert AdaBoostClassifier(KNeighborsClassifier(), n_estimators=5).fit(X, Y).score(X, Y) > 0.85
    models = (
        AdaBoostRegressor(one.KNeighborsRegressor(), random_state=0, n_estimators=2)
        for one in (nearkin, neighbors)
    )
    assert_allclose(*(model.fit(X, X[:, 0]).predict(X + 0.1) for model in models))


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_scikit_learns_graph_functions_take_a_fitted_searcher(include_self, layout):
    for function, size in [
        (neighbors.kneighbors_graph, 5),
        (neighbors.radius_neighbors_graph, 1.5),
    ]:
        ours, theirs = (
            function(one.NearestNeighbors().fit(layout(X)), size, include_self=include_self)
            for one in (nearkin, neighbors)
        )
        assert_array_equal(ours.toarray(), theirs.toarray())


def test_the_encoder_takes_names_from_an_earlier_step():
    frame = pd.DataFrame({"size": [1.5, None, 3.5, 9.0], "age": [0.5, 7.0, 2.0, 1.0]})
    pipeline = make_pipeline(SimpleImputer(), nearkin.TableEncoder(drop=0)).fit(frame)
    assert pipeline.get_feature_names_out().tolist() == ["age"]
    with pytest.raises(ValueError, match="input_features should have length"):
        pipeline[1].get_feature_names_out(["age"])
    with pytest.raises(ValueError, match="not equal to feature_names_in_"):
        nearkin.TableEncoder().fit(frame).get_feature_names_out(["a", "b"])


def test_calibration():
    models = (CalibratedClassifierCV(one.KNeighborsClassifier()) for one in (nearkin, neighbors))
    assert_allclose(*(model.fit(X, Y).predict_proba(X + 0.1) for model in models))


@pytest.mark.parametrize(
    "sampler",
    [
        lambda one: SMOTE(k_neighbors=one.NearestNeighbors(n_neighbors=6), random_state=0),
        lambda one: CondensedNearestNeighbour(
            n_neighbors=one.KNeighborsClassifier(1), random_state=0
        ),
    ],
)
def test_imbalanced_learn(sampler):
    assert_array_equal(*(sampler(one).fit_resample(X, Y)[0] for one in (nearkin, neighbors)))


@pytest.mark.parametrize("name", ["KNeighborsClassifier", "KNeighborsRegressor"])
@pytest.mark.parametrize("queries", [X + 0.1, None])
def test_several_outputs(name, queries):
    targets = np.column_stack([Y, np.arange(300) % 5])
    models = (getattr(one, name)(weights="distance") for one in (nearkin, neighbors))
    assert_allclose(*(model.fit(X, targets).predict(queries) for model in models))


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
@pytest.mark.parametrize(
    "kind", [KNeighborsClassifier, KNeighborsRegressor, nearkin.KNeighborsClassifierCV]
)
def test_frames_keep_their_names(library, kind):
    columns = dict(zip("abcdef", X.T, strict=True))
    frame = library.DataFrame(columns)
    model = kind().fit(frame, library.Series(Y))
    assert model.feature_names_in_.tolist() == list("abcdef")
    assert_array_equal(model.predict(frame), kind().fit(X, Y).predict(X))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("bacdef")])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "mahalanobis", "canberra"])
def test_a_pickle_answers_alike(metric, tmp_path):
    rows, y = np.tile(X, (10, 1)), np.tile(Y, 10)
    model = KNeighborsClassifier(metric=metric, class_weight="balanced").fit(rows, y)
    expected = model.predict_proba(X + 0.1)
    joblib.dump(model, tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model", mmap_mode="r")):
        assert_array_equal(copy.predict_proba(X + 0.1), expected)
