"""Generated tables of unlike kinds. Each function draws rows of the given shape."""

import numpy as np


def gaussian(random, shape):
    return random.standard_normal(shape, dtype=np.float32)


def uniform(random, shape):
    return random.random(shape, dtype=np.float32)


def clustered(random, shape):
    centres = 4 * gaussian(random, (200, shape[1]))
    return random.choice(centres, shape[0]) + gaussian(random, shape)


def lognormal(random, shape):
    return np.exp(2 * gaussian(random, shape))


def student(random, shape):
    return random.standard_t(3, shape)


def ordered(random, shape):
    """Sorted by the first column."""
    X = gaussian(random, shape)
    return X[np.argsort(X[:, 0])]


def duplicated(random, shape):
    """Each row has about 20 copies."""
    return random.choice(gaussian(random, (shape[0] // 20, shape[1])), shape[0])


def one_hot(random, shape):
    """Categories of eight values each, some rarer than others."""
    chances = 1 / np.arange(1, 9)
    values = random.choice(8, (shape[0], shape[1] // 8), p=chances / chances.sum())
    return np.eye(8, dtype=np.float32)[values].reshape(shape)


def census(random, shape):
    """One-hot columns beside an age and an income."""
    ages, incomes = random.integers(18, 90, shape[0]), random.lognormal(10, 1, shape[0]).round(-2)
    return np.column_stack([ages, incomes, one_hot(random, (shape[0], shape[1] - 2))])


def unlike_scales(random, shape):
    return gaussian(random, shape) * random.permutation(np.logspace(-2, 2, shape[1]))


def embedded(random, shape):
    """Rows of length 1 whose principal components fall off as a power law, like embeddings."""
    spread = gaussian(random, shape) * np.arange(1, shape[1] + 1, dtype=np.float32) ** -0.5
    X = spread @ np.linalg.qr(gaussian(random, (shape[1], shape[1]))).Q
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def counts(random, shape):
    """Whole numbers up to 255, most of them small, like image descriptors."""
    return (clustered(random, shape) ** 2 * 1.5).clip(max=255).round()
