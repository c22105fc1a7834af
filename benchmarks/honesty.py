"""Measures how far `expected_score_` and its interval can be trusted, and how `audit` ranks."""

from functools import partial

import numpy as np
from sklearn import datasets
from sklearn.metrics import average_precision_score

from nearkin import KNeighborsClassifierCV, audit

DRAWS = 100

# Only cases that leave at least this many rows to test on say anything about the interval.
ENOUGH_TO_TEST = 1000
MOST_TO_TEST = 5000

# Each case is a function of a random generator. It returns what to fit on, and what to test on.


def shuffled_labels(random):
    X, y = random.standard_normal((100 + MOST_TO_TEST, 10)), np.arange(100 + MOST_TO_TEST) % 2
    return (X[:100], y[:100]), (X[100:], y[100:])


def drawn_from(X, y, size, random):
    train, test = np.split(random.permutation(len(X))[: size + MOST_TO_TEST], [size])
    return (X[train], y[train]), (X[test], y[test])


def with_repeats(case, share, random):
    (X, y), test = case(random)
    rows = np.r_[: len(y), : round(share * len(y))]
    return (X[rows], y[rows]), test


def noisy_line(random):
    X = random.standard_normal((300 + MOST_TO_TEST, 6))
    return drawn_from(X, X[:, 0] + X[:, 1] + 1.2 * random.standard_normal(len(X)) > 0, 300, random)


def tiny_classes(random):
    centres, y = random.standard_normal((50, 10)), np.arange(125 + MOST_TO_TEST) % 50
    X = centres[y] + 0.55 * random.standard_normal((len(y), 10))
    return (X[:125], y[:125]), (X[125:], y[125:])


def few_groups(count, random):
    """Each group has an offset of its own. The test rows come from 100 other groups."""
    groups = np.r_[np.arange(300) % count, count + np.arange(MOST_TO_TEST) % 100]
    y, offsets = random.integers(2, size=len(groups)), random.standard_normal((count + 100, 4))
    X = random.standard_normal((len(y), 4)) + y[:, None] + 0.7 * offsets[groups]
    return (X[:300], y[:300], groups[:300]), (X[300:], y[300:])


def cases(folder):
    yield "shuffled labels", shuffled_labels
    yield "shuffled labels, each row twice", partial(with_repeats, shuffled_labels, 1)
    yield "noisy labels, 30% of the rows repeated", partial(with_repeats, noisy_line, 0.3)
    yield "50 classes of 2 or 3 rows", tiny_classes
    for count in (2, 3, 5):
        yield f"{count} groups", partial(few_groups, count)
    for name, size in [("iris", 75), ("wine", 90), ("breast_cancer", 200), ("digits", 200)]:
        yield name, partial(drawn_from, *getattr(datasets, f"load_{name}")(return_X_y=True), size)
    sizes = [("letter", 1000), ("covertype_93k", 100), ("covertype_93k", 1000), ("skin", 100)]
    for name, size in sizes:
        with np.load(folder / f"{name}.npz") as arrays:
            yield name, partial(drawn_from, arrays["X"], arrays["y"], size)


def _line(name, case):
    random, scores = np.random.default_rng(0), []
    for _ in range(DRAWS):
        training, test = case(random)
        model = KNeighborsClassifierCV().fit(*training)
        (low, high), score = model.expected_interval_, model.score(*test)
        scores.append(
            [model.best_score_, model.expected_score_, score, high - low, low <= score <= high]
        )
    *means, coverage = np.mean(scores, axis=0)
    covered = f"{coverage:.0%}" if len(test[1]) >= ENOUGH_TO_TEST else ""
    cells = " | ".join(f"{mean:.3f}" for mean in means)
    return f"| {name} | {len(training[1]):,} | {cells} | {covered} |"


def audit_precision(seed):
    X, y = datasets.load_digits(return_X_y=True)
    random, noisy = np.random.default_rng(seed), y.copy()
    rows = random.choice(len(y), len(y) // 20, replace=False)
    noisy[rows] = (y[rows] + random.integers(1, 10, len(rows))) % 10
    return average_precision_score(noisy != y, audit(X, noisy).suspicion)


def lines(folder):
    yield "| data | rows | best | expected | on new rows | interval's width | it holds |"
    yield "|---|---|---|---|---|---|---|"
    yield from (_line(name, case) for name, case in cases(folder))
    precisions = [audit_precision(seed) for seed in range(20)]
    yield (
        f"\nWith 5% of the digits' labels flipped at random, `audit` has an average precision of "
        f"{np.mean(precisions):.3f} (the mean of 20 draws; the lowest is {min(precisions):.3f})."
    )
