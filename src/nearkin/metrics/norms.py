"""Arithmetic on p-norms, in the units in which the triangle inequality holds.

For p >= 1 that is the norm itself. For p < 1 it is the sum of p-th powers, with no root, and for
p = 0 the number of entries that are not zero. Bounds call this a *length*.
"""

import math

from nearkin.support.arrays import Array


def stretch(p: float, factor: float) -> float:
    """What multiplying a vector by `factor` does to its length."""
    return float(factor ** min(p, 1))


def longest(p: float, columns: int, largest_entries: Array) -> Array:
    """The greatest length of a rounding error whose entries are no larger than given."""
    if p == 0:
        return 0 * largest_entries  # Equal values round alike, so rounding adds no unequal pair.
    return columns * largest_entries**p if p < 1 else columns ** (1 / p) * largest_entries


def estimate_power(p: float) -> float:
    """The power of the length that a screen adds up."""
    return p if 1 < p < math.inf else 1.0
