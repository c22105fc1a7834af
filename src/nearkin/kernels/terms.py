"""How floating-point screens add one column's difference to an estimate, for each family of norm.

An estimate is the sum of |difference|^p, the largest |difference| for p = inf, or the number of
non-zero differences for p = 0. Apart from rounding it is never too high.
"""

import math
from collections.abc import Callable

from nearkin.kernels.vectors import F32, I32, Vector

SQUARES, ABSOLUTES, LARGEST, POWERS, UNEQUAL = range(5)

_ONE = float(0x3F800000)  # The bits of 1.0f.
_OCTAVE = float(1 << 23)  # What doubling a float32 adds to its bits.


def family_of(p: float) -> int:
    return {2: SQUARES, 1: ABSOLUTES, math.inf: LARGEST, 0: UNEQUAL}.get(p, POWERS)


def _add_power(total: Vector, difference: Vector, p: Vector) -> Vector:
    """Adds a lower bound on |difference|^p, without a call to pow.

    Read as an integer, a float is its log2 with straight lines between the powers of two: never
    too high, since log2 is concave. Read back, it is at most 0.0861 octaves too high, so 0.087 is
    taken off. The clamps keep the result between 0 and 2^100. A zero difference counts as 2^-127.
    """
    logarithm = abs(difference).convert(F32).view(I32).convert(F32)
    shift = p.filled(_ONE - 0.087 * _OCTAVE) - p * _ONE
    bits = logarithm.times_plus(p, shift).max(0).min(_ONE + 100 * _OCTAVE)
    return total + bits.convert(I32).view(F32).convert(total.element)


# (total, difference, p as float32) -> total
ADD_TERM: dict[int, Callable[[Vector, Vector, Vector], Vector]] = {
    SQUARES: lambda total, difference, p: difference.times_plus(difference, total),
    ABSOLUTES: lambda total, difference, p: total + abs(difference),
    LARGEST: lambda total, difference, p: total.max(abs(difference)),
    POWERS: _add_power,
    UNEQUAL: lambda total, difference, p: (
        total + difference.compare("!=", 0).choose(total.filled(1), 0)
    ),
}
