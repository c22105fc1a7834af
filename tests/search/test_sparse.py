"""Sparse rows give the dense rows' results to the bit, and stay sparse."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse

from nearkin import (
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    NearestNeighbors,
    audit,
    load,
    save,
)
from nearkin.model import archive
from nearkin.search.index import LocalIndex, SearchSettings
from nearkin.support.sparse import as_sparse
from tests import awkward, oracle
from tests.paths import nearest_rows, rows_within

METRICS = {
    **{name: {"metric": name} for name in ("l2", "l1", "cosine", "hamming", "sqeuclidean")},
    **{f"p={p}": {"p": p} for p in (0.5, 3, np.inf)},
}


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize("kind", awkward.KINDS)
@pytest.mark.parametrize("is_built", [False, True])
def test_results_are_the_dense_ones(kind, name, is_built):
    for seed in range(4):
        X, queries, k = awkward.draw(kind, seed)
        random = np.random.default_rng(seed)
        X, queries = (rows * (random.random(rows.shape) < 0.3) for rows in (X, queries))
        dense, index = (
            LocalIndex.of(rows, SearchSettings(**METRICS[name])) for rows in (X, as_sparse(X))
        )
        if is_built:
            index.build(1)
        expected = nearest_rows(dense, queries, k, 1)
        assert_array_equal(nearest_rows(index, as_sparse(queries), k, 2), expected)
        radii = expected[0][:, -1].copy()
        within = (rows_within(one, queries, radii, True, 1) for one in (index, dense))
        assert_equal(*map(vars, within))


def documents(count, words, random):
    columns = (random.zipf(1.2, (count, 30)) * 7919 % words).ravel()
    cells = random.random(count * 30), (np.repeat(np.arange(count), 30), columns)
    return sparse.coo_array(cells, shape=(count, words))


@pytest.mark.parametrize("words", [100_000, 2**31 - 1])
def test_many_columns(words):
    table = documents(3040, words, np.random.default_rng(0)).tocsr()
    X, queries = table[:3000], table[3000:]
    model = NearestNeighbors(metric="cosine", n_jobs=2)
    model.fit(X).kneighbors(queries)  # The compiler's memory is not the job's.
    tracemalloc.start()
    try:
        distances, _ = model.fit(X).kneighbors(queries)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
    used, renumbered = np.unique(table.indices, return_inverse=True)
    narrow = sparse.csr_array((table.data, renumbered, table.indptr), (3040, len(used))).toarray()
    expected = np.sort(oracle.cosine(narrow[3000:], narrow[:3000]))[:, :5]
    assert_allclose(distances, expected, atol=1e-14)


def test_a_query_that_shares_no_column_ties_with_every_row():
    X = sparse.eye_array(3000, 3001, format="csr")
    model = KNeighborsClassifier(metric="cosine").fit(X, np.arange(3000) % 4 == 0)
    queries = sparse.csr_array(([1.0], ([0], [3000])), shape=(40, 3001))
    assert (model.predict_proba(queries) == [0.75, 0.25]).all()


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_any_layout_on_either_side(layout):
    X = awkward.one_hot(np.random.default_rng(0), (30, 6))
    given = sparse.coo_matrix(X.astype(int)).asformat(layout)
    expected = NearestNeighbors().fit(X).kneighbors(X)
    for rows, queries in [(given, given), (given, X), (X, given)]:
        assert_array_equal(NearestNeighbors().fit(rows).kneighbors(queries), expected)


def test_unsorted_and_repeated_cells_are_added_up_in_a_copy():
    given = sparse.csr_array(([1.0, 3.0, 3.0], [2, 0, 2], [0, 3]), shape=(1, 3))
    assert NearestNeighbors(n_neighbors=1).fit(given).kneighbors([[0, 0, 0]])[0] == 5
    assert given.indices.tolist() == [2, 0, 2]


def test_a_bad_value_is_named():
    with pytest.raises(ValueError, match=r"NaN.*row 2, column 1"):
        NearestNeighbors().fit(sparse.csr_array([[0, 1], [0, 0], [0, np.nan]]))


@pytest.mark.parametrize("scale", ["standard", "nonbinary"])
def test_scaling_keeps_nothing_for_an_unused_column(scale, tmp_path):
    random, y = np.random.default_rng(0), np.arange(25) % 2
    narrow = sparse.csr_array(random.integers(4, size=(25, 3)) * [1.0, 50, 0.1])
    spread = np.array([7, 10**6, 2**31 - 2])[narrow.indices]
    wide = sparse.csr_array((narrow.data, spread, narrow.indptr), (25, 2**31 - 1))
    models = [KNeighborsClassifierCV(scale=scale).fit(rows, y) for rows in (narrow, wide)]
    assert_allclose(models[1].predict_proba(wide), models[0].predict_proba(narrow))
    assert_allclose(*(audit(rows, y, scale=scale).suspicion for rows in (narrow, wide)), atol=1e-12)
    save(models[1], tmp_path / "model")
    assert archive.read(tmp_path / "model")["version"] == 2
    assert_array_equal(load(tmp_path / "model").kneighbors(wide), models[1].kneighbors(wide))
