"""Seeded tables of the kinds that break low-precision searches."""

import numpy as np


def gaussian(random, shape):
    return random.standard_normal(shape)


def ties(random, shape):
    return random.integers(0, 3, shape).astype(float)


def decimal_ties(random, shape):
    return 4.7 + random.integers(0, 4, shape) / 10


def duplicates(random, shape):
    X = gaussian(random, shape)
    return X[random.integers(0, 1 + len(X) // 5, len(X)) * (random.random(len(X)) < 0.6)]


def identical(random, shape):
    return np.full(shape, 3.25)


def constant_columns(random, shape):
    return np.where(np.arange(shape[1]) % 2, 7.0, gaussian(random, shape))


def timestamps(random, shape):
    return 1.7e9 + random.integers(0, 1000, shape) / 4


def far_clusters(random, shape):
    return gaussian(random, shape) + 1e9 * random.integers(0, 2, (shape[0], 1))


def outlier(random, shape):
    X = gaussian(random, shape)
    X[random.integers(len(X)), 0] = 1e30
    return X


def heavy_tails(random, shape):
    return random.standard_cauchy(shape) * random.lognormal(0, 2, (shape[0], 1))


def unlike_scales(random, shape):
    return gaussian(random, shape) * np.logspace(-6, 6, shape[1])


def tiny(random, shape):
    return gaussian(random, shape) * 1e-30


def one_hot(random, shape):
    return np.eye(shape[1])[random.integers(shape[1], size=shape[0])] * random.integers(
        1, 3, (shape[0], 1)
    )


def corners(random, shape):
    """Every code at an end of its range, where 8-bit arithmetic would saturate or wrap."""
    signs = random.choice([-1.0, 1.0], (shape[0], 1)) * np.where(random.random(shape) < 0.95, 1, -1)
    return signs * random.choice([1.0, 1.0, 1.0, 40.0], (shape[0], 1), p=[0.33, 0.33, 0.335, 0.005])


def sphere(random, shape):
    """Distances from the centre differ only past the precision of float32."""
    X = gaussian(random, shape)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return X * (1 + 1e-9 * gaussian(random, (len(X), 1)))


KINDS = [
    gaussian, ties, decimal_ties, duplicates, identical, constant_columns, timestamps, far_clusters,
    outlier, heavy_tails, unlike_scales, tiny, one_hot, corners, sphere,
]  # fmt: skip

# One off the widths of panels, leaves, words, lanes and 16-bit runs, and past a candidate list.
ROW_COUNTS = [1, 7, 9, 15, 17, 31, 32, 33, 63, 65, 127, 129, 513, 1500]
COLUMN_COUNTS = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 127, 129, 259]
QUERY_COUNTS = [1, 5, 6, 7, 13, 25]


def draw(kind, seed, columns=None):
    """Training rows, queries and a k. Some queries are training rows, and some lie far outside."""
    random = np.random.default_rng([seed, KINDS.index(kind)])
    rows = random.choice(ROW_COUNTS if seed % 2 else ROW_COUNTS[-3:])
    columns, count = columns or random.choice(COLUMN_COUNTS), random.choice(QUERY_COUNTS)
    table = kind(random, (rows + count, columns))
    X, queries = table[:rows].astype(random.choice(["f4", "f8"])), table[rows:].copy()
    queries[1::5] = X[random.integers(rows, size=len(queries[1::5]))]
    queries[2::5] += gaussian(random, queries[2::5].shape) * 10.0 ** random.integers(1, 12)
    queries[3::10] = 0
    return X, queries, min(int(random.choice([1, 2, 5, 10, 17, 70])), int(rows))
