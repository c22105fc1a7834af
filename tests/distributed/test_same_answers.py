"""On Dask, every result is the local one, to the bit."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal

from nearkin import (
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    NearestNeighbors,
    audit,
    leave_one_out,
    save,
)
from nearkin.distributed import index
from nearkin.selection import splits
from tests import awkward
from tests.selection.test_learning import hidden_in_noise

# Uneven, empty, smaller than k, and more than meet in one merge.
CHUNKS = (0, 700, 2, 1, 0, 300, 3, 40, 90, 1, 60, 3)
QUERY_CHUNKS = (250, 0, 49, 1)


def table(kind):
    """Sorted by class, so that most shards lack most classes."""
    random = np.random.default_rng(0)
    X, queries = np.split(kind(random, (1500, 4)), [1200])
    return X, np.sort(random.choice(["ant", "bee", "cat"], 1200)), queries


def chunked(array, chunks=CHUNKS):
    return da.from_array(array, (chunks, *[2] * (array.ndim - 1)))


def assert_same(lazy, local):
    assert dask.is_dask_collection(lazy)
    computed = lazy.compute()
    assert_array_equal(computed, local, strict=True)
    assert (lazy.dtype, lazy.shape[1:]) == (computed.dtype, computed.shape[1:])


SETTINGS = [
    {},
    {"ties": "first", "tie_break": "nearest", "p": 1},
    {"ties": "all", "weights": "distance", "class_weight": "balanced"},
    {"weights": "gaussian", "metric": "cosine", "class_weight": {"ant": 3}},
]


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("kind", [awkward.ties, awkward.decimal_ties])
def test_votes(scheduler, kind, settings):
    X, y, queries = table(kind)
    weights = np.random.default_rng(1).random(1200) if "weights" in settings else None
    if weights is not None:
        weights[1006:1046] = 0  # A whole chunk.
    local = KNeighborsClassifier(7, **settings).fit(X, y, weights)
    spread = KNeighborsClassifier(7, **settings).fit(chunked(X), da.from_array(y, 500), weights)
    assert_array_equal(spread.classes_, local.classes_, strict=True)
    assert_same(spread.predict_proba(chunked(queries, QUERY_CHUNKS)), local.predict_proba(queries))
    assert_array_equal(spread.predict(queries), local.predict(queries), strict=True)


@pytest.mark.parametrize("kind", [awkward.ties, awkward.gaussian])
@pytest.mark.parametrize("is_sharded", [True, False])
def test_neighbours(scheduler, kind, is_sharded):
    X, _, queries = table(kind)
    local = NearestNeighbors(n_neighbors=9).fit(X)
    spread = NearestNeighbors(n_neighbors=9).fit(chunked(X)) if is_sharded else local
    lazy = chunked(queries, QUERY_CHUNKS)
    for pair in zip(spread.kneighbors(lazy), local.kneighbors(queries), strict=True):
        assert_same(*pair)
    found = dask.compute(*spread.radius_neighbors(lazy, sort_results=True))
    for ours, expected in zip(
        found, local.radius_neighbors(queries, sort_results=True), strict=True
    ):
        assert [one.tolist() for one in ours] == [one.tolist() for one in expected]
    assert (spread.kneighbors_graph(lazy) != local.kneighbors_graph(queries)).nnz == 0
    if is_sharded:
        assert_same(spread.kneighbors(return_distance=False), local.kneighbors()[1])


@pytest.mark.parametrize("extra", ["none", "groups", "sample_weight"])
def test_leave_one_out(scheduler, extra):
    X, y, _ = table(awkward.ties)
    extras = {"groups": np.arange(1200) % 37, "sample_weight": np.arange(1200) % 7 / 3}
    given = {name: values for name, values in extras.items() if name == extra}
    local = leave_one_out(X, y, 5, **given)
    spread = leave_one_out(
        chunked(X), chunked(y), 5, **{name: chunked(one) for name, one in given.items()}
    )
    assert spread.accuracy == local.accuracy
    assert_array_equal(spread.confusion, local.confusion)
    assert_same(spread.predictions, local.predictions)
    if extra == "none":
        assert_same(spread.probabilities, local.probabilities)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_the_sweep(scheduler, scoring):
    X, y, queries = table(awkward.decimal_ties)
    X[:, 0] = np.round(X[:, 0] * 30 + 5 * (y == "bee"))
    settings = {"n_neighbors": range(1, 12), "p": 2, "scoring": scoring}
    local = KNeighborsClassifierCV(**settings).fit(X, y)
    spread = KNeighborsClassifierCV(**settings).fit(chunked(X, (700, 0, 3, 497)), chunked(y))
    assert_array_equal(spread.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"])
    assert (spread.best_params_, spread.expected_interval_) == (
        local.best_params_,
        local.expected_interval_,
    )
    for model in (spread, local):
        assert_same(
            model.predict_proba(chunked(queries, QUERY_CHUNKS)), local.predict_proba(queries)
        )


def test_learning_on_a_sample_of_rows_with_copies(scheduler, monkeypatch):
    for name in ("SAMPLE_ROWS", "MOST_SAMPLE_ROWS", "FITTED_ROWS"):
        monkeypatch.setattr(splits, name, 200)
    X, y = (np.concatenate([one, one[:200]]) for one in hidden_in_noise(1000, columns=5))
    local = KNeighborsClassifierCV().fit(X, y)
    spread = KNeighborsClassifierCV().fit(chunked(X, (700, 0, 3, 497)), chunked(y))
    assert (local.best_params_["learn_metric"], local.n_copies_) == ("stretched", 200)
    for name in ("best_params_", "expected_interval_", "feature_importances_", "n_copies_"):
        assert_equal(getattr(spread, name), getattr(local, name))
    assert_array_equal(spread.predict_proba(X[:50] * 1.1), local.predict_proba(X[:50] * 1.1))


def test_frames(scheduler):
    X, y, queries = table(awkward.ties)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(label=y)
    lazy, asked = dd.from_pandas(frame, 7), pd.DataFrame(queries, columns=list("abcd"))
    lazy, kept = lazy[lazy.label != "bee"], frame[frame.label != "bee"]  # Empties some partitions.
    local = KNeighborsClassifier().fit(kept[list("abcd")], kept.label)
    for labels in (lazy.label, kept.label, lazy.label.repartition(npartitions=2)):
        spread = KNeighborsClassifier().fit(lazy[list("abcd")], labels)
        assert_same(spread.predict(dd.from_pandas(asked, 3)), local.predict(asked))
    assert_same(local.predict(dd.from_pandas(asked, 3)), local.predict(asked))
    assert spread.score(lazy[list("abcd")], lazy.label) == local.score(
        kept[list("abcd")], kept.label
    )
    with pytest.raises(ValueError, match="feature names should match"):
        spread.predict(dd.from_pandas(asked[list("badc")], 3))


def test_lazy_queries_for_a_model_in_memory(scheduler):
    X, y, queries = table(awkward.ties)
    lazy, two = chunked(queries, QUERY_CHUNKS), np.column_stack([y, y[::-1]])
    regressor, model = KNeighborsRegressor().fit(X, X[:, :2]), KNeighborsClassifier().fit(X, two)
    assert_same(regressor.predict(lazy), regressor.predict(queries))
    assert_same(model.predict_proba(lazy)[1], model.predict_proba(queries)[1])
    before, expected = model.predict(lazy), model.predict(queries)
    model.set_params(n_neighbors=1).partial_fit(queries, np.full((300, 2), "dog"))
    assert_same(before, expected)


def test_shards_too_large_to_keep_are_made_again_for_each_block(monkeypatch):
    X, y, queries = table(awkward.ties)
    reads = []
    rows = (
        chunked(X, (600, 600))
        .rechunk({1: -1})
        .map_blocks(lambda one: reads.append(1) or one, meta=X[:0])
    )
    model, counts = KNeighborsClassifier().fit(rows, y), []
    for most in (2**30, 0):
        monkeypatch.setattr(index, "MOST_SHARED_BYTES", most)
        reads.clear()
        assert_same(
            model.predict(chunked(queries, (100, 100, 100))),
            KNeighborsClassifier().fit(X, y).predict(queries),
        )
        counts.append(len(reads))
    assert counts == [2, 6]


ROWS, LABELS = np.arange(12.0).reshape(6, 2), np.arange(6) % 2


def fitted(X=ROWS, y=LABELS, **settings):
    return KNeighborsClassifier(2, **settings).fit(da.from_array(X, (2, -1)), y)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: fitted(y=LABELS[:5]), "X has 6 rows, but y has 5"),
        (lambda: fitted(y=None), "requires y"),
        (
            lambda: fitted(np.where(ROWS == 7, np.nan, ROWS)),
            "In chunk 1: X contains NaN .* at row 1",
        ),
        (lambda: fitted(metric="mahalanobis"), "from each chunk alone"),
        (lambda: fitted(metric="precomputed"), "cannot be fitted in chunks"),
        (lambda: fitted().kneighbors(ROWS, 7), "n_neighbors = 7, n_samples_fit = 6"),
        (lambda: fitted().predict(da.ones((4, 3))), "X has 3 features"),
        (
            lambda: fitted().partial_fit(ROWS, LABELS),
            "partial_fit and remove need the rows in memory",
        ),
        (lambda: KNeighborsClassifier().fit(da.ones(6), LABELS), "Expected 2D array"),
        (lambda: KNeighborsClassifierCV(cv=2).fit(da.from_array(ROWS), LABELS), "cv must be None"),
    ],
)
def test_refusals(job, message):
    with pytest.raises(ValueError, match=message):
        job()


@pytest.mark.parametrize("settings", SETTINGS[:3])
def test_explanations(scheduler, settings):
    X, y, queries = table(awkward.decimal_ties if "weights" in settings else awkward.ties)
    weights = np.arange(1200) % 7 / 3 if "weights" in settings else None
    local = KNeighborsClassifier(7, **settings).fit(X, y, weights)
    spread = KNeighborsClassifier(7, **settings).fit(chunked(X), y, weights)
    for model, asked, given in [
        (spread, queries, queries),
        (spread, None, None),
        (local, chunked(queries, QUERY_CHUNKS), queries),
    ]:
        assert_equal([*map(vars, model.explain(asked))], [*map(vars, local.explain(given))])


def test_an_audit(scheduler):
    X, y, _ = table(awkward.decimal_ties)
    assert_equal(vars(audit(chunked(X), chunked(y))), vars(audit(X, y)))


def test_shares_as_weights_and_a_function(scheduler):
    X, y, _ = table(awkward.ties)
    for settings, weights in [
        ({}, np.arange(1200) % 3 / 1200),
        ({"weights": np.cos, "p": np.inf}, None),
    ]:
        local = KNeighborsClassifier(**settings).fit(X, y, weights)
        spread = KNeighborsClassifier(**settings).fit(chunked(X), y, weights)
        assert_same(
            spread.predict_proba(chunked(X[:300], QUERY_CHUNKS)), local.predict_proba(X[:300])
        )


def test_a_model_of_chunks_is_saved_whole(scheduler, tmp_path):
    X, y, _ = table(awkward.ties)
    for name, rows in [("local", X), ("spread", chunked(X))]:
        save(
            KNeighborsClassifier(class_weight="balanced").fit(rows, y, np.arange(1200) % 5),
            tmp_path / name,
        )
    assert (tmp_path / "spread").read_bytes() == (tmp_path / "local").read_bytes()


def test_the_training_rows_come_back_in_their_order(scheduler):
    X, _, _ = table(awkward.ties)
    assert_same(NearestNeighbors().fit(chunked(X))._fit_X, X)
