"""Slow, plain answers that every fast path is held to. It imports nothing of nearkin's."""

from collections import defaultdict
from fractions import Fraction

import numpy as np


def euclidean(queries, X):
    """To the bit, in the summation order that docs/distances.md states."""
    squares = (np.asarray(queries, float)[:, None] - np.asarray(X, float)) ** 2
    whole = squares.shape[-1] // 8 * 8
    lanes = np.zeros((*squares.shape[:2], 8))
    for start in range(0, whole, 8):
        lanes += squares[..., start : start + 8]
    while lanes.shape[-1] > 1:
        lanes = lanes[..., 0::2] + lanes[..., 1::2]
    total = lanes[..., 0]
    for column in range(whole, squares.shape[-1]):
        total = total + squares[..., column]
    return np.sqrt(total)


def minkowski(queries, X, p, weights=1.0):
    differences = abs(np.asarray(queries, float)[:, None] - np.asarray(X, float))
    differences = differences * np.where(
        np.asarray(weights) > 0, np.asarray(weights, float) ** (1 / p), 0
    )
    largest = differences.max(axis=-1)
    if p == np.inf:
        return largest
    with np.errstate(under="ignore"):
        sums = ((differences / np.where(largest > 0, largest, 1)[..., None]) ** p).sum(axis=-1)
    return largest * sums ** (1 / p)


def quadratic(queries, X, W):
    differences = np.asarray(queries, float)[:, None] - np.asarray(X, float)
    return np.sqrt(((differences @ W) * differences).sum(axis=-1).clip(0))


def cosine(queries, X):
    def units(rows):
        rows = np.asarray(rows, float)
        norms = np.linalg.norm(rows, axis=1, keepdims=True)
        return rows / np.where(norms > 0, norms, 1)

    return 1 - units(queries) @ units(X).T


def hamming(queries, X):
    return (np.asarray(queries, float)[:, None] != np.asarray(X, float)).mean(axis=-1)


def haversine(queries, X):
    first, second = np.asarray(queries, float)[:, None], np.asarray(X, float)
    halves = np.sin((first - second) / 2) ** 2
    share = halves[..., 0] + np.cos(first[..., 0]) * np.cos(second[..., 0]) * halves[..., 1]
    return 2 * np.arcsin(np.sqrt(share.clip(0, 1)))


def nearest(distances, k):
    rows = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, rows, axis=1), rows


def without_self(distances):
    return distances + np.diag(np.full(len(distances), np.inf))


KERNELS = {
    "gaussian": lambda d, kth, k: np.exp(-((d / kth) ** 2) / 2) if kth else 1,
    "epanechnikov": lambda d, kth, k: 1 - (d / (kth * (k + 1) / k)) ** 2 if kth else 1,
    "cubic": lambda d, kth, k: (1 - d / (kth * (k + 1) / k)) ** 3 if kth else 1,
    "softmax": lambda d, kth, k: np.exp(-d / 0.07),
}


def votes(distances, k, weights="uniform", ties="share", sample_weight=None, resolution=0.0):
    """One query's exact vote for each row that takes part."""
    amount = [
        Fraction(1 if sample_weight is None else float(sample_weight[i]))
        for i in range(len(distances))
    ]
    order = [i for i in np.argsort(distances, kind="stable") if amount[i] and distances[i] < np.inf]
    taken, left = {}, Fraction(k)
    for row in order:
        taken[row] = min(amount[row], left)
        left -= taken[row]
        if left == 0:
            break
    kth = distances[row]
    at = {row: distances[row] for row in taken}
    if ties != "first":
        tied = [row for row in order if abs(distances[row] - kth) <= max(1e-12 * kth, resolution)]
        share = sum(taken.get(row, 0) for row in tied) / sum(amount[row] for row in tied)
        for row in tied:
            taken[row], at[row] = amount[row] * (share if ties == "share" else 1), kth
    if weights == "uniform":
        return taken
    if weights in KERNELS:
        return {row: taken[row] * Fraction(KERNELS[weights](at[row], kth, k)) for row in taken}
    if min(at.values()) == 0:
        return {row: taken[row] * (at[row] == 0) for row in taken}
    power = {"distance": 1, "inverse_square": 2}[weights]
    return {row: taken[row] / Fraction(at[row]) ** power for row in taken}


def regress(distances, y, k, **rules):
    polls = (votes(line, k, **rules) for line in distances)
    means = (sum(v * Fraction(y[row]) for row, v in p.items()) / sum(p.values()) for p in polls)
    return np.array([float(mean) for mean in means])


def classify(distances, y, k, tie_break="first", class_weight=None, **rules):
    """The winners and the probabilities, for a matrix of distances."""
    classes = sorted(set(y))
    winners, probabilities = [], []
    for line in distances:
        scores, closest = defaultdict(Fraction), defaultdict(lambda: np.inf)
        for row, vote in votes(line, k, **rules).items():
            scores[y[row]] += vote * Fraction((class_weight or {}).get(y[row], 1))
            closest[y[row]] = min(closest[y[row]], line[row])
        total, highest = sum(scores.values()), max(scores.values())
        leaders = [label for label in classes if scores[label] == highest]
        if tie_break == "nearest":
            reach = min(closest[label] for label in leaders)
            reach += max(1e-12 * reach, rules.get("resolution", 0))
            leaders = [label for label in leaders if closest[label] <= reach]
        winners.append(leaders[0])
        probabilities.append([float(scores[label] / total) for label in classes])
    return np.array(winners), np.array(probabilities)


def dino_hits(X, y, queries, truth, k, temperature=0.07):
    """The numbers of top-1 and top-5 hits of the weighted vote that DINO is evaluated by."""
    X, queries = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (X, queries))
    similarities = queries @ X.T
    nearest = np.argsort(-similarities, axis=1, kind="stable")[:, :k]
    weights = np.exp(np.take_along_axis(similarities, nearest, axis=1) / temperature)
    classes, codes = np.unique(y, return_inverse=True)
    votes = (np.eye(len(classes))[codes[nearest]] * weights[:, :, None]).sum(axis=1)
    is_hit = classes[np.argsort(-votes, axis=1, kind="stable")] == truth[:, None]
    return int(is_hit[:, 0].sum()), int(is_hit[:, :5].sum())
