"""How much each row counts towards k: its *mass*."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels import accurate
from nearkin.kernels.accurate import Sum
from nearkin.kernels.compiling import inlined, kernel, unsigned
from nearkin.search.twins import NONE, Twins, look_up

UNWEIGHTED = np.empty(0)
NO_GROUPS = np.empty(0, np.int32)

# Weights this close to k, relative to it, have reached it: ten weights of 0.1 make one row.
MASS_TOLERANCE = 1e-12


class Census(NamedTuple):
    """Either `pooled`, where a leader carries its crowd's mass, or `row_by_row`."""

    weights: Array  # For each row, or UNWEIGHTED.
    next_twin: Array
    crowd_of: Array
    crowd_mass: Array  # (crowds, 2): accurate sums.
    groups: Array = NO_GROUPS  # For each row. A row is withheld with its whole group.
    unit: float = 1.0  # The mass that fills one of the k places.


def row_by_row(twins: Twins, weights: Array) -> Census:
    return Census(weights, twins.next_twin, Twins().crowd_of, np.empty((0, 2)))


def pooled(twins: Twins, weights: Array) -> Census:
    mass = crowd_sums(twins, weights, UNWEIGHTED)
    return Census(weights, Twins().next_twin, twins.crowd_of, mass)


def crowd_sums(twins: Twins, weights: Array, amounts: Array) -> Array:
    """For each crowd, the accurate sum of weight * amount over its rows."""
    sums = np.zeros((len(twins.leaders), 2))
    if len(sums):
        add_by_key(twins.crowd_of, weights, amounts, sums)
    return sums


@kernel
def add_by_key(keys: Array, weights: Array, amounts: Array, sums: Array) -> None:
    """Adds each row's weight * amount to the sum for its key. Either factor may be UNWEIGHTED."""
    for row in range(len(keys)):
        if keys[row] != NONE:
            term = accurate.times((weight_of(weights, row), 0.0), weight_of(amounts, row))
            accurate.add_into(sums, keys[row], term)


@inlined
def all_count_one(census: Census) -> bool:
    return len(census.weights) + len(census.crowd_of) == 0 and census.unit == 1


@inlined
def weight_of(weights: Array, row: int) -> float:
    return weights[unsigned(row)] if len(weights) else 1.0


@inlined
def mass_of(census: Census, row: int, held_out: int) -> Sum:
    """The mass that a row stands for, without the row `held_out` (which may be NONE)."""
    if len(census.groups) and held_out != NONE and census.groups[row] == census.groups[held_out]:
        return accurate.ZERO  # No crowd spans two groups.
    crowd = look_up(census.crowd_of, row)
    if crowd == NONE:
        return (0.0 if row == held_out else weight_of(census.weights, row)), 0.0
    mass = accurate.read(census.crowd_mass, crowd)
    if look_up(census.crowd_of, held_out) == crowd:
        return accurate.add(mass, (-weight_of(census.weights, held_out), 0.0))
    return mass
