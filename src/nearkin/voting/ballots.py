"""Pools the labels of identical rows, so that a crowd votes once for each of its classes."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels import accurate
from nearkin.kernels.accurate import Sum
from nearkin.kernels.compiling import inlined, kernel
from nearkin.search.census import Census, weight_of
from nearkin.search.twins import NONE, Twins, look_up
from nearkin.threads import stoppable
from nearkin.voting.sheet import Tally, add_vote, clear, new_tally


class CrowdBallots(NamedTuple):
    """The mass of each class in crowd c stands from starts[c] to starts[c + 1]."""

    starts: Array
    classes: Array
    masses: Array  # Accurate sums.


@stoppable
def crowd_ballots(twins: Twins, labels: Array, weights: Array, class_count: int) -> CrowdBallots:
    room = min(len(twins.crowd_of), len(twins.leaders) * class_count)
    starts = np.zeros(len(twins.leaders) + 1, np.int64)
    ballots = CrowdBallots(starts, np.empty(room, np.int32), np.empty((room, 2)))
    if room:
        _pool(twins, labels, weights, new_tally(class_count, 0), ballots)
    return ballots


@kernel
def _pool(twins: Twins, labels: Array, weights: Array, tally: Tally, ballots: CrowdBallots) -> None:
    for crowd in range(len(twins.leaders)):
        row, seen, start = twins.leaders[crowd], 0, ballots.starts[crowd]
        while row != NONE:
            seen = add_vote(
                tally, tally.full, seen, labels[row], (weight_of(weights, row), 0.0), 0.0
            )
            row = twins.next_twin[row]
        for place in range(seen):
            label = ballots.classes[start + place] = tally.classes[place]
            accurate.write(ballots.masses, start + place, accurate.read(tally.full, label))
        clear(tally, seen)
        ballots.starts[crowd + 1] = start + seen


@inlined
def ballot_mass(
    census: Census, labels: Array, ballots: CrowdBallots, crowd: int, ballot: int, held_out: int
) -> Sum:
    """Without the row that is held out."""
    mass = accurate.read(ballots.masses, ballot)
    if look_up(census.crowd_of, held_out) == crowd and labels[held_out] == ballots.classes[ballot]:
        return accurate.add(mass, (-weight_of(census.weights, held_out), 0.0))
    return mass
