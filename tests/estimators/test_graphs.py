"""The transformers and the functions that make sparse graphs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, Isomap
from sklearn.pipeline import make_pipeline

import nearkin

X = np.random.default_rng(0).normal(size=(120, 3))


@pytest.mark.parametrize(
    "consumer",
    [
        Isomap(n_neighbors=8, metric="precomputed", eigen_solver="dense"),
        TSNE(metric="precomputed", init="random", perplexity=5, max_iter=250, random_state=0),
        DBSCAN(0.6, metric="precomputed"),
    ],
    ids=lambda one: type(one).__name__,
)
def test_the_transformer_feeds_scikit_learn(consumer):
    def result(library):
        pipeline = make_pipeline(library.KNeighborsTransformer(n_neighbors=20), consumer)
        return (pipeline.fit_predict if isinstance(consumer, DBSCAN) else pipeline.fit_transform)(X)

    assert_allclose(result(nearkin), result(neighbors), atol=1e-6)


def test_dbscan_on_a_radius_graph_is_dbscan_on_the_rows():
    graph = nearkin.RadiusNeighborsTransformer(radius=0.6).fit_transform(X)
    expected = DBSCAN(0.6).fit_predict(X)
    assert expected.max() > 0
    assert_array_equal(DBSCAN(0.6, metric="precomputed").fit_predict(graph), expected)


@pytest.mark.parametrize(("name", "size"), [("kneighbors_graph", 4), ("radius_neighbors_graph", 1)])
@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("include_self", [False, True, "auto"])
def test_the_functions(name, size, mode, include_self):
    options = {"mode": mode, "include_self": include_self, "p": 1}
    expected = getattr(neighbors, name)(X, size, **options).toarray()
    for given in (X, pd.DataFrame(X, columns=[*"abc"]), nearkin.NearestNeighbors(p=1).fit(X)):
        assert_allclose(getattr(nearkin, name)(given, size, **options).toarray(), expected)


def test_refusals():
    with pytest.raises(ValueError, match="Got 2 for p"):
        nearkin.kneighbors_graph(nearkin.NearestNeighbors(p=1).fit(X), 3)
    with pytest.raises(ValueError, match="include_self must be"):
        nearkin.kneighbors_graph(X, 3, include_self="yes")
    with pytest.raises(ValueError, match="mode must be"):
        nearkin.KNeighborsTransformer(mode="near").fit(X)


def test_a_saved_pipeline_with_a_graph(tmp_path):
    classifier = nearkin.KNeighborsClassifier(3, metric="precomputed")
    model = make_pipeline(nearkin.KNeighborsTransformer(), classifier).fit(X, X[:, 0] > 0)
    nearkin.save(model, tmp_path / "model")
    assert_array_equal(nearkin.load(tmp_path / "model").predict(X + 0.3), model.predict(X + 0.3))
