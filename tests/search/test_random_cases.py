"""Random tables, distances, vote rules and paths, against the oracle."""

from functools import partial

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from nearkin.kernels import cpu
from nearkin.kernels.accurate import UNWEIGHTED
from nearkin.metrics import definitions
from nearkin.search import planner
from nearkin.search.index import LocalIndex
from nearkin.support.labels import encode_labels
from nearkin.support.sparse import as_sparse
from nearkin.voting.rules import checked_vote_settings
from nearkin.voting.targets import ClassTargets
from tests import awkward, oracle
from tests.paths import PATHS, built, nearest_rows, outcome_of, rows_within, scans
from tests.search.test_paths import low_rank
from tests.seeds import batches, check_each, pick

WEIGHTINGS = ["uniform", "uniform", "distance", "inverse_square", "gaussian", "epanechnikov"]
PROJECTED = [
    partial(scans, plans=[planner.projected_scan, planner.float_scan], isa=isa)
    for isa in cpu.available()
]


def draw_distance(random, columns):
    """Its record, the oracle's formula, and the tolerances between them."""
    kind = pick(random, ["euclidean", "euclidean", "p", "p", "weighted", "W", "cosine", "hamming"])
    p = float(pick(random, [0.3, 0.5, 1, 1, 1.5, 2, 3, 7, 40, np.inf, np.inf]))
    if kind == "euclidean":
        return definitions.minkowski(2.0), oracle.euclidean, {"rtol": 0}
    if kind == "cosine":
        return definitions.cosine(columns), oracle.cosine, {"atol": 1e-13}
    if kind == "hamming":
        return definitions.hamming(columns), oracle.hamming, {"rtol": 0}
    if kind == "W":
        root = random.standard_normal((columns, columns))
        W = root @ root.T + np.eye(columns)
        return definitions.from_p(W, columns), partial(oracle.quadratic, W=W), {"rtol": 1e-11}
    weights = random.integers(0, 5, columns) / 2 if kind == "weighted" else None
    formula = partial(oracle.minkowski, p=p, weights=1.0 if weights is None else weights)
    return definitions.minkowski(p, weights), formula, {"rtol": 1e-11}


def draw_search(random):
    """Rows, queries, a distance and a path."""
    kind = pick(random, awkward.KINDS)
    if random.random() < 0.005:
        table, path = low_rank(kind, 5204, 40), pick(random, PROJECTED)
        distance = definitions.minkowski(2.0), oracle.euclidean, {"rtol": 0}
    else:
        shape = pick(random, awkward.ROW_COUNTS[1:]) + 4, pick(random, awkward.COLUMN_COUNTS[:-2])
        table, path = kind(random, shape), pick(random, [*PATHS, "tree", "sparse"])
        distance = draw_distance(random, shape[1])
    X, queries = table[4:].astype(pick(random, ["f4", "f8"])), table[:4].copy()
    queries[1] = pick(random, X)
    queries[2] += random.standard_normal(X.shape[1]) * 10.0 ** random.integers(-3, 9)
    return X, queries, distance, path


def index_for(X, metric, path, weights=UNWEIGHTED):
    is_plain = len(metric.formula.weights) + len(metric.formula.matrix) == 0
    if path != "sparse" or not is_plain:
        return built(X, metric, "tree" if path == "sparse" else path, weights)
    index = LocalIndex(as_sparse(X), metric, weights)
    index.build(1)
    return index


def all_distances(X, queries, metric, formula, tolerance):
    """As measured one by one. Outside Euclid the oracle's last digits, and so its ties, differ."""
    measured, rows = nearest_rows(built(X, metric, "exhaustive"), queries, len(X), 1)
    distances = np.take_along_axis(measured, rows.argsort(axis=1), axis=1)
    assert_allclose(distances, formula(queries, X), **tolerance)
    return distances


def check_votes(random, X, queries, metric, path, distances):
    weights = random.integers(0, 5, len(X)) / 2 if random.random() < 0.3 else UNWEIGHTED
    weights[:3] = 2
    y, total = random.integers(pick(random, [2, 3, 20]), size=len(X)), len(X) // 2
    k = min(pick(random, [1, 2, 3, 5, 10, 30]), int(weights.sum() - 2) if len(weights) else total)
    rule = {"weights": pick(random, WEIGHTINGS), "ties": pick(random, ["share", "first", "all"])}
    tie_break, class_weight = pick(random, ["first", "nearest"]), pick(random, [None, {1: 1.5}])
    rules, labels = checked_vote_settings(k, **rule, tie_break=tie_break), encode_labels(y)
    only = np.arange(len(distances)) if queries is None else None
    index, targets = index_for(X, metric, path, weights), ClassTargets(labels, class_weight)
    outcome = outcome_of(index, targets, queries, rules, only=only)
    rule["sample_weight"] = weights if len(weights) else None
    rule["resolution"] = metric.resolution
    winners, shares = oracle.classify(distances, y.tolist(), k, tie_break, class_weight, **rule)
    assert_allclose(outcome.probabilities, shares, rtol=1e-11, atol=1e-15)
    assert_allclose(shares[np.arange(len(shares)), outcome.winners], shares.max(axis=1), rtol=1e-14)
    if rule["weights"] == "uniform":  # Other weights are rounded, which can make or break a tie.
        assert_array_equal(labels.classes[outcome.winners], winners)


def check_case(seed):
    random = np.random.default_rng(seed)
    X, queries, (metric, *formula), path = draw_search(random)
    distances, index = all_distances(X, queries, metric, *formula), index_for(X, metric, path)
    k = min(pick(random, [1, 2, 5, 10, 17, 70]), len(X))
    nearest = oracle.nearest(distances, k)
    assert_array_equal(nearest_rows(index, queries, k, 1), nearest)
    radius = nearest[0][:, -1].copy()
    within = rows_within(index, queries, radius, False, 1).rows
    assert_array_equal(within, (distances <= radius[:, None]).nonzero()[1])
    if random.random() < 0.3:
        distances, queries = all_distances(X, X[:4], metric, *formula), None
        distances[range(4), range(4)] = np.inf
    check_votes(random, X, queries, metric, path, distances)


@batches(300, 100)
def test_random_cases(seeds):
    check_each(seeds, check_case)
