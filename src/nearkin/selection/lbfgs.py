"""Limited-memory BFGS.

SciPy's version calls BLAS, whose threads would compete with ours and make a learned distance depend
on their number.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from nearkin.support.arrays import Array

MEMORY = 10
SUFFICIENT_DECREASE = 1e-4  # Armijo's share of the decrease that the slope promises.
MOST_BACKTRACKS = 20


def minimise(
    cost: Callable[[Array], tuple[float, Array]], start: Array, steps: int, tolerance: float
) -> Array:
    """Minimises `cost`, which returns a value and its gradient, in at most `steps` steps.

    It stops early once a step lowers the value by no more than `tolerance * max(|value|, 1)`.
    """
    point, (value, gradient) = start, cost(start)
    history: deque[tuple[Array, Array]] = deque(maxlen=MEMORY)
    for _ in range(steps):
        if not _dot(gradient, gradient):
            break
        move = _direction(gradient, history)
        for _ in range(MOST_BACKTRACKS):
            new_value, new_gradient = cost(point + move)
            if new_value <= value + SUFFICIENT_DECREASE * _dot(gradient, move):
                break
            move = move / 3
        else:
            break
        if _dot(move, new_gradient - gradient) > 0:  # Else the next direction might go uphill.
            history.append((move, new_gradient - gradient))
        gain, point, value, gradient = value - new_value, point + move, new_value, new_gradient
        if gain <= tolerance * max(abs(value), 1.0):
            break
    return point


def _direction(gradient: Array, history: Sequence[tuple[Array, Array]]) -> Array:
    """The two-loop recursion, over the earlier moves and the changes of gradient that they made."""
    if not history:
        return gradient / -math.sqrt(_dot(gradient, gradient))
    direction, shares = -gradient, []
    for move, change in reversed(history):
        shares.append(_dot(move, direction) / _dot(move, change))
        direction -= shares[-1] * change
    move, change = history[-1]
    direction *= _dot(move, change) / _dot(change, change)
    for move, change in history:
        direction += (shares.pop() - _dot(change, direction) / _dot(move, change)) * move
    return direction


def _dot(first: Array, second: Array) -> float:
    return float(np.einsum("i,i", first, second))
