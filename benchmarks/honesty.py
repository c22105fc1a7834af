"""Measures how far `expected_score_` and its interval can be trusted, and how `audit` ranks."""

import numpy as np
from sklearn import datasets
from sklearn.metrics import average_precision_score

from nearkin import KNeighborsClassifierCV, audit

SHUFFLES = 200
DRAWS = 100
LEARNING_DRAWS = 30

# Only sets that leave at least this many rows to test on say anything about the interval.
ENOUGH_TO_TEST = 1000
MOST_TO_TEST = 5000


def real_sets(folder):
    """Each with the number of rows to train on."""
    for name, size in [("iris", 75), ("wine", 90), ("breast_cancer", 200), ("digits", 200)]:
        yield name, size, *getattr(datasets, f"load_{name}")(return_X_y=True)
    for name, size in [
        ("letter", 1000),
        ("covertype_93k", 100),
        ("covertype_93k", 1000),
        ("skin", 100),
    ]:
        with np.load(folder / f"{name}.npz") as arrays:
            yield name, size, arrays["X"], arrays["y"]


def shuffled_labels(learn_metric):
    random, scores = np.random.default_rng(0), []
    for _ in range(SHUFFLES):
        model = KNeighborsClassifierCV(learn_metric=learn_metric)
        model.fit(random.standard_normal((100, 10)), random.permutation(100) % 2)
        low, high = model.expected_interval_
        scores.append([model.best_score_, model.expected_score_, 0.5, low <= 0.5 <= high])
    return np.mean(scores, axis=0)


def held_out(X, y, size, draws, learn_metric):
    """The means of the best, expected and held-out scores, and how often the interval holds."""
    random, scores = np.random.default_rng(0), []
    for _ in range(draws):
        train, test = np.split(random.permutation(len(X))[: size + MOST_TO_TEST], [size])
        model = KNeighborsClassifierCV(learn_metric=learn_metric).fit(X[train], y[train])
        (low, high), score = model.expected_interval_, model.score(X[test], y[test])
        scores.append([model.best_score_, model.expected_score_, score, low <= score <= high])
    return np.mean(scores, axis=0)


def audit_precision(seed):
    X, y = datasets.load_digits(return_X_y=True)
    random, noisy = np.random.default_rng(seed), y.copy()
    rows = random.choice(len(y), len(y) // 20, replace=False)
    noisy[rows] = (y[rows] + random.integers(1, 10, len(rows))) % 10
    return average_precision_score(noisy != y, audit(X, noisy).suspicion)


def _line(name, size, learn_metric, means, shows_coverage=True):
    best, expected, truth, coverage = means
    covered = f"{coverage:.0%}" if shows_coverage else ""
    learning = "yes" if learn_metric else "no"
    scores = f"{best:.3f} | {expected:.3f} | {truth:.3f}"
    return f"| {name} | {size:,} | {learning} | {scores} | {covered} |"


def lines(folder):
    yield "| data | rows | learning | best | expected | on new rows | interval holds |"
    yield "|---|---|---|---|---|---|---|"
    for learn_metric in (False, True):
        yield _line("shuffled labels", 100, learn_metric, shuffled_labels(learn_metric))
    for name, size, X, y in real_sets(folder):
        for learn_metric in (False, True):
            draws = LEARNING_DRAWS if learn_metric and size > 100 else DRAWS
            means = held_out(X, y, size, draws, learn_metric)
            yield _line(name, size, learn_metric, means, len(X) - size >= ENOUGH_TO_TEST)
    precisions = [audit_precision(seed) for seed in range(20)]
    yield (
        f"\nWith 5% of the digits' labels flipped at random, `audit` has an average precision of "
        f"{np.mean(precisions):.3f} (the mean of 20 draws; the lowest is {min(precisions):.3f})."
    )
