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
    gaps = abs(np.asarray(queries, float)[:, None] - np.asarray(X, float))
    gaps = gaps * np.where(np.asarray(weights) > 0, np.asarray(weights, float) ** (1 / p), 0)
    largest = gaps.max(axis=-1)
    if p == np.inf:
        return largest
    with np.errstate(under="ignore"):
        sums = ((gaps / np.where(largest > 0, largest, 1)[..., None]) ** p).sum(axis=-1)
    return largest * sums ** (1 / p)


def quadratic(queries, X, W):
    gaps = np.asarray(queries, float)[:, None] - np.asarray(X, float)
    return np.sqrt(((gaps @ W) * gaps).sum(axis=-1).clip(0))


def nearest(distances, k):
    rows = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, rows, axis=1), rows


def without_self(distances):
    return distances + np.diag(np.full(len(distances), np.inf))


def votes(distances, k, weights="uniform", ties="share", sample_weight=None):
    """One query's exact vote for each row that takes part."""
    mass = [
        Fraction(1 if sample_weight is None else float(sample_weight[i]))
        for i in range(len(distances))
    ]
    order = [i for i in np.argsort(distances, kind="stable") if mass[i] and distances[i] < np.inf]
    taken, left = {}, Fraction(k)
    for row in order:
        taken[row] = min(mass[row], left)
        left -= taken[row]
        if left == 0:
            break
    kth = distances[row]
    at = {row: distances[row] for row in taken}
    if ties != "first":
        tied = [row for row in order if abs(distances[row] - kth) <= 1e-12 * kth]
        share = sum(taken.get(row, 0) for row in tied) / sum(mass[row] for row in tied)
        for row in tied:
            taken[row], at[row] = mass[row] * (share if ties == "share" else 1), kth
    if weights == "uniform":
        return taken
    if min(at.values()) == 0:
        return {row: taken[row] * (at[row] == 0) for row in taken}
    return {row: taken[row] / Fraction(at[row]) for row in taken}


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
            reach = min(closest[label] for label in leaders) * (1 + 1e-12)
            leaders = [label for label in leaders if closest[label] <= reach]
        winners.append(leaders[0])
        probabilities.append([float(scores[label] / total) for label in classes])
    return np.array(winners), np.array(probabilities)
