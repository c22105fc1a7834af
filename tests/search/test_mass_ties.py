"""Where most rows are tied or withheld, the answers stay right and the rows are not visited."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from nearkin import KNeighborsClassifier, leave_one_out
from nearkin.metrics import definitions
from nearkin.search import kdtree
from nearkin.search.batches import Search
from nearkin.search.duplicates import find_duplicates
from nearkin.search.index import LocalIndex
from tests.paths import PATHS, nearest_rows


@pytest.fixture
def entries(monkeypatch):
    """How many entries each query has ended with, each time that it was searched."""
    counts, collect = [], Search._collect

    def counting(*arguments):
        collector = collect(*arguments)
        counts.extend(collector.states["count"].tolist())
        return collector

    monkeypatch.setattr(Search, "_collect", counting)
    return counts


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_zeros_of_either_sign_are_duplicates(dtype):
    X = np.round(np.random.default_rng(0).standard_normal((2000, 12)) * 0.2).astype(dtype)
    X[-1] = -np.finfo(dtype).smallest_subnormal
    distinct, _ = find_duplicates(X, np.arange(2000, dtype=np.int32), 1)
    assert len(distinct) == len(np.unique(X + 0.0, axis=0))


def short_texts(random, rows, is_signed=False):
    X = sparse.random_array((rows, 900), density=0.003, random_state=random, format="csr")
    X.data = X.data - 0.3 * is_signed
    X.data[::50] *= 1e-14  # These overlaps are too slight to break a tie.
    return X


@pytest.mark.parametrize("is_signed", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"ties": "first"},
        {"ties": "all", "class_weight": "balanced"},
        {"weights": "distance", "tie_break": "nearest"},
        {"weights": "cubic"},
        {"weights": lambda distances: 2 - distances},
    ],
)
def test_sparse_rows_that_share_no_column_vote_as_dense_ones_do(settings, is_signed):
    random = np.random.default_rng(0)
    X, queries = (short_texts(random, count, is_signed) for count in (600, 150))
    y, model = np.r_[3, random.integers(3, size=599)], KNeighborsClassifier(6, metric="cosine")
    answers = []
    for rows, asked in [(X, queries), (X.toarray(), queries.toarray())]:
        model.set_params(**settings).fit(rows, y)
        for one in (asked, None):
            answers += [model.predict_proba(one), model.predict(one), *model.kneighbors(one)]
    for ours, dense in zip(answers[:8], answers[8:], strict=True):
        assert_array_equal(ours, dense)


def test_those_rows_are_one_entry(entries):
    random = np.random.default_rng(0)
    model = KNeighborsClassifier(20, metric="cosine").fit(
        short_texts(random, 600), np.arange(600) % 3
    )
    model.predict(short_texts(random, 300))
    assert np.median(entries) < 20


def test_equal_queries_that_tie_with_every_row_are_searched_once(entries):
    random = np.random.default_rng(0)
    X, queries = random.standard_normal((5000, 20)), random.standard_normal((400, 20))
    queries[::2] = 0
    model = KNeighborsClassifier(metric="cosine").fit(X, np.arange(5000) % 5 == 0)
    probabilities = model.predict_proba(queries)
    assert entries.count(5000) == 1
    assert_array_equal(probabilities[::2], np.tile([0.8, 0.2], (200, 1)))
    assert_array_equal(probabilities[1::2], model.predict_proba(queries[1::2]))


@pytest.mark.parametrize("is_weighted", [False, True])
def test_duplicates_are_pooled_across_groups(entries, is_weighted):
    random, groups = np.random.default_rng(0), np.arange(3000) // 10
    X, y = random.integers(2, size=(3000, 3)), random.integers(3, size=3000)
    weights = random.uniform(0.5, 2, 3000) if is_weighted else np.ones(3000)
    given = weights if is_weighted else None
    result = leave_one_out(X, y, 9, groups=groups, sample_weight=given)
    assert max(entries) <= 8
    for out in (groups == group for group in (0, 123, 299)):
        model = KNeighborsClassifier(9).fit(X[~out], y[~out], weights[~out])
        assert_array_equal(result.probabilities[out], model.predict_proba(X[out]))


def test_the_tree_skips_the_querys_own_region(monkeypatch):
    steps, shortlist_all = [], kdtree._shortlist_all
    monkeypatch.setattr(kdtree, "_shortlist_all", lambda *a: steps.append(shortlist_all(*a)) or 0)
    X = np.random.default_rng(0).random((20_000, 2)).round(2)
    X = np.r_[X, X + 0.001]
    groups = (X[:, 0] + np.arange(len(X)) % 2 * 0.02 > 0.5).astype(np.int32)
    index = LocalIndex(X, definitions.minkowski(2.0), strategy=PATHS["tree"], groups=groups)
    index.build(1)
    distances, _ = nearest_rows(index, None, 5, 1)
    assert sum(steps) < 200 * len(X)  # A region has 20,000 rows.
    others = LocalIndex(X[groups == 1], definitions.minkowski(2.0))
    assert_array_equal(distances[groups == 0], nearest_rows(others, X[groups == 0], 5, 1)[0])


def test_equal_queries_share_an_explanation():
    random = np.random.default_rng(0)
    X, queries = random.integers(2, size=(20_000, 3)), random.integers(2, size=(300, 3))
    explanations = KNeighborsClassifier().fit(X, np.arange(20_000) % 3).explain(queries)
    assert len({id(one) for one in explanations}) == 8
    for query, one in zip(queries, explanations, strict=True):
        assert_array_equal(one.rows, (query == X).all(axis=1).nonzero()[0])
