"""Compensated sums, kept as two float64s: a rounded value and its rounding error.

With about 106 bits of precision, the rounded total does not depend on the order of the terms or on
how they were grouped. That is what keeps votes independent of the order of the training rows.
"""

import numpy as np

from nearkin.kernels.compiling import inlined, kernel, unsigned
from nearkin.kernels.vectors import fused_multiply_add
from nearkin.support.arrays import Array

Sum = tuple[float, float]
ZERO: Sum = (0.0, 0.0)

# Passed in place of an array of weights when every row has a weight of 1.
UNWEIGHTED = np.empty(0)


@inlined
def add(total: Sum, term: Sum) -> Sum:
    rounded = total[0] + term[0]
    taken = rounded - total[0]
    lost = (total[0] - (rounded - taken)) + (term[0] - taken)
    return rounded, total[1] + term[1] + lost


@inlined
def subtract(total: Sum, term: Sum) -> Sum:
    return add(total, (-term[0], -term[1]))


@inlined
def times(total: Sum, factor: float) -> Sum:
    rounded = total[0] * factor
    return rounded, fused_multiply_add(total[0], factor, -rounded) + total[1] * factor


@inlined
def value(total: Sum) -> float:
    return total[0] + total[1]


@inlined
def read(sums: Array, position: int) -> Sum:
    """Reads one sum from an array of shape (n, 2)."""
    return sums[unsigned(position), 0], sums[unsigned(position), 1]


@inlined
def write(sums: Array, position: int, total: Sum) -> None:
    sums[unsigned(position), 0], sums[unsigned(position), 1] = total


@inlined
def add_into(sums: Array, position: int, term: Sum) -> None:
    write(sums, position, add(read(sums, position), term))


@kernel
def add_by_key(keys: Array, weights: Array, amounts: Array, sums: Array) -> None:
    """Adds each row's weight * amount to the sum for its key.

    Either factor may be UNWEIGHTED. A row with a negative key is left out.
    """
    for row in range(len(keys)):
        if keys[row] >= 0:
            term = times((weight_of(weights, row), 0.0), weight_of(amounts, row))
            add_into(sums, keys[row], term)


def sums_by_key(keys: Array, weights: Array, amounts: Array, count: int) -> Array:
    """`add_by_key` into `count` new sums, which it returns in the shape (count, 2)."""
    sums = np.zeros((count, 2))
    add_by_key(keys, weights, amounts, sums)
    return sums


@inlined
def weight_of(weights: Array, row: int) -> float:
    return weights[unsigned(row)] if len(weights) else 1.0
