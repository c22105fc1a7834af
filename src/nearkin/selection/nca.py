"""Neighbourhood components analysis (NCA): moves points so that each is near others of its class.

Each query picks one of the other points, with odds exp(-distance). Its loss is minus the log of the
chance that the pick has its class. Adam minimises the mean loss and a ridge penalty, on a random
batch of rows at each step, so that its time is bounded on a table of any size.

For a numeric target, the query predicts the mean of what it may pick, as in Weinberger and
Tesauro's kernel regression. Its loss is minus the log likelihood of its error, under Student's t.

Every sum here has a fixed order, so the result does not depend on threads or on vector widths.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiling import inlined, kernel, unsigned
from nearkin.kernels.linalg import product
from nearkin.support import threads
from nearkin.support.arrays import Array

# A batch has this share of the rows, so that its neighbourhoods are nearly as fine as the table's.
# It keeps within these numbers of rows and of features. Its first rows are its queries.
BATCH_SHARE, FEWEST_BATCH_ROWS, MOST_BATCH_ROWS, MOST_BATCH_FEATURES = 1 / 8, 512, 4096, 2**18
BATCH_QUERIES = 256

# Adam moves every weight about as far, so the points jitter more the more weights there are. With
# more weights or steps than these, the steps are made smaller.
RATE, FEW_WEIGHTS, FEW_STEPS = 0.2, 500, 100

# The number of steps is interpolated between these, by the number of rows.
STEPS_BY_ROWS = {100: 40, 300: 100, 4000: 100, 24_000: 600}

# The rows of a rarer class are drawn more often, so that a batch has pairs of them.
RARE_SHARE = 0.03

MEAN_DECAY, SQUARE_DECAY = 0.8, 0.95  # Adam's. They are low because there are few steps.

# Added to the chance of picking the right class, so that a mislabelled row's loss is bounded.
FLOOR = np.float32(0.1)

# Added to a squared distance, so that its root has a slope at 0.
SOFTENING = np.float32(0.01)

NEVER_PICKED = np.float32(1e9)  # The distance between rows of one group.
# The degrees of freedom of that t, and the least variance that it is given. Its heavy tails keep a
# few wild targets from steering the distance.
FREEDOM, LEAST_VARIANCE = np.float32(8), np.float32(0.01)

NO_VALUES = np.empty(0, np.float32)
ZERO, ONE, TWO = np.arange(3, dtype=np.float32)


class Problem(NamedTuple):
    """Labelled rows of features, which a matrix of weights maps to points.

    The weights have a row for each feature. If there are `owners`, the first weight adds the
    feature to one coordinate, its owner. The other weights add it to the shared coordinates.
    """

    features: Array  # float32
    owners: Array  # Either empty, or a coordinate for each feature.
    codes: Array
    groups: Array  # Rows of one group never pick each other. A row on its own is a group.
    values: Array = NO_VALUES  # Standardised numeric targets, whose codes are then all 0.

    @property
    def own_width(self) -> int:
        return int(self.owners.max(initial=-1)) + 1


def minimise(problem: Problem, start: Array, paces: Array, ridges: Array, seed: int) -> Array:
    """The learned weights. Each has a factor for its steps in `paces`, and a penalty in `ridges`.

    The penalty is set against the total loss, so it counts for less the more rows there are.
    """
    count = len(problem.codes)
    steps = int(np.interp(count, [*STEPS_BY_ROWS], [*STEPS_BY_ROWS.values()]))
    rate = RATE * math.sqrt(min(FEW_WEIGHTS / start.size, 1) * min(FEW_STEPS / steps, 1))
    weights, rates, pulls = np.array([start, rate * paces, 2 * ridges / count], np.float32)
    mean, square = np.zeros_like(weights), np.zeros_like(weights)
    for step, batch in enumerate(_batches(problem, steps, seed), 1):
        gradient = weight_gradient(problem, weights, batch) + pulls * weights
        mean += (1 - MEAN_DECAY) * (gradient - mean)
        square += (1 - SQUARE_DECAY) * (gradient**2 - square)
        # The steps shrink to nothing over the second half, which averages out the batches' noise.
        size = min(1, 2 * (steps + 1 - step) / steps) / (1 - MEAN_DECAY**step)
        weights -= size * rates * mean / (np.sqrt(square / (1 - SQUARE_DECAY**step)) + 1e-7)
    return weights.astype(np.float64)


def _batches(problem: Problem, steps: int, seed: int) -> Iterator[Array]:
    codes, most = problem.codes, MOST_BATCH_FEATURES // problem.features.shape[1]
    size = max(min(int(BATCH_SHARE * len(codes)), MOST_BATCH_ROWS, most), FEWEST_BATCH_ROWS)
    random, sizes = np.random.default_rng(seed), np.bincount(codes).clip(1)
    copies = np.minimum(RARE_SHARE * len(codes) / sizes, len(codes) / size).clip(1)
    pool = np.arange(len(codes)).repeat(copies.astype(np.intp)[codes])
    for _ in threads.steps(steps, 1):
        yield random.choice(pool, min(size, len(pool)), replace=False)


def weight_gradient(problem: Problem, weights: Array, batch: Array) -> Array:
    """The gradient of the mean loss of a batch's queries."""
    features, owners, own_width = problem.features[batch], problem.owners, problem.own_width
    first_shared = min(own_width, 1)
    points = np.zeros((len(batch), own_width + weights.shape[1] - first_shared), np.float32)
    _add_own(features, owners, weights[:, 0].copy(), points)
    if has_shared := weights.shape[1] > first_shared:
        points[:, own_width:] = product(features, weights[:, first_shared:])

    values = problem.values[batch] if len(problem.values) else NO_VALUES
    by_point = point_gradient(points, problem.codes[batch], problem.groups[batch], values)

    gradient, by_own = np.empty_like(weights), np.zeros(len(weights), np.float32)
    _own_gradient(features, owners, by_point, by_own)
    gradient[:, 0] = by_own
    if has_shared:
        gradient[:, first_shared:] = product(features.T, by_point[:, own_width:])
    return gradient


@kernel
def _add_own(features: Array, owners: Array, weights: Array, points: Array) -> None:
    for row in range(len(features)):
        for j in range(len(owners)):
            points[row, unsigned(owners[j])] += features[row, j] * weights[j]


@kernel
def _own_gradient(features: Array, owners: Array, by_point: Array, out: Array) -> None:
    for row in range(len(features)):
        for j in range(len(owners)):
            out[j] += features[row, j] * by_point[row, unsigned(owners[j])]


def point_gradient(points: Array, codes: Array, groups: Array, values: Array) -> Array:
    """The gradient of the queries' mean loss with respect to each point."""
    queries = points[:BATCH_QUERIES]
    # One matrix of shape (points, queries) holds in turn the products, distances and slopes. The
    # kernels' inner loops run over the queries, which lets them be vectorised in a fixed order.
    pairs, nearest = product(points, queries.T), np.full(len(queries), np.inf, np.float32)
    _to_distances(pairs, np.einsum("ij,ij->i", points, points), groups, nearest)
    total, alike = np.zeros((2, len(queries)), np.float32)
    # A pick is worth its value if it has the query's code, and otherwise 0.
    worths = values if len(values) else np.ones(len(points), np.float32)
    _add_odds(pairs, codes, worths, nearest, total, alike)
    if len(values):
        factors = _error_slopes(values[: len(queries)] - alike / total) / total
    else:
        factors = 1 / (alike + FLOOR * total)
    _to_slopes(pairs, codes, worths, nearest, alike / total, factors)

    gradient = pairs.sum(axis=1)[:, None] * points - product(pairs, queries)
    gradient[: len(queries)] += pairs.sum(axis=0)[:, None] * queries - product(pairs.T, points)
    return gradient / len(queries)


def _error_slopes(errors: Array) -> Array:
    """The derivative of the loss by each error. The variance is the batch's own."""
    variance = np.float32(math.fsum((errors**2).tolist()) / len(errors)) + LEAST_VARIANCE
    return (FREEDOM + ONE) * errors / (FREEDOM * variance + errors**2)


@kernel
def _to_distances(pairs: Array, squares: Array, groups: Array, nearest: Array) -> None:
    for row in range(len(pairs)):
        line, square, group = pairs[row], squares[row], groups[row]
        for query in range(len(line)):
            distance = np.sqrt(max(square + squares[query] - TWO * line[query], ZERO) + SOFTENING)
            distance = NEVER_PICKED if groups[query] == group else distance
            line[query] = distance
            nearest[query] = min(nearest[query], distance)


@kernel
def _add_odds(
    distances: Array, codes: Array, worths: Array, nearest: Array, total: Array, alike: Array
) -> None:
    """Adds up each query's odds of picking any point, and those odds times the point's worth."""
    for row in range(len(distances)):
        line, code, worth = distances[row], codes[row], worths[row]
        for query in range(len(line)):
            odds = _exp(nearest[query] - line[query])
            total[query] += odds
            alike[query] += odds * worth if codes[query] == code else ZERO


@kernel
def _to_slopes(
    pairs: Array, codes: Array, worths: Array, nearest: Array, means: Array, factors: Array
) -> None:
    """Replaces each distance by the loss's derivative with respect to it, divided by it."""
    for row in range(len(pairs)):
        line, code, worth = pairs[row], codes[row], worths[row]
        for query in range(len(line)):
            surprise = (worth if codes[query] == code else ZERO) - means[query]
            odds = _exp(nearest[query] - line[query])
            line[query] = odds * surprise * factors[query] / line[query]


@inlined
def _exp(x: np.float32) -> np.float32:
    """Approximates exp(x) for x <= 0 as (1 + x / 256) ^ 256, which the compiler can vectorise.

    It levels off near exp(-20), so that no product becomes subnormal, which would be slow.
    """
    return _sixteenth_power(_sixteenth_power(ONE + max(x, np.float32(-20)) * np.float32(1 / 256)))


@inlined
def _sixteenth_power(x: np.float32) -> np.float32:
    fourth = (x * x) * (x * x)
    return (fourth * fourth) * (fourth * fourth)
