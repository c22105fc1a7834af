"""Turns shares of the vote into probabilities, by giving a part of every vote to a prior.

The prior is even over the classes, so it never changes which class wins.
"""

import numpy as np

from nearkin.support.arrays import Array
from nearkin.voting.costs import cheapest
from nearkin.voting.counting import Outcome

# The prior's share lies within these, and is found to about one part in 5,000.
LEAST_SHARE, MOST_SHARE, HALVINGS = 1e-7, 0.999, 16


def prior_shares(true_shares: Array, row_weights: Array, class_count: int) -> Array:
    """For each column of held-out votes, the prior's share that gives the lowest log loss.

    `true_shares` has what each row's own class got, in the shape (rows, settings). One row that got
    nothing and one that got everything are added, as in Laplace's rule, so that no run of luck can
    make a probability 0 or 1.
    """
    settings = true_shares.shape[1]
    shares = np.vstack([true_shares, np.zeros(settings), np.ones(settings)])
    weights = np.append(row_weights, [1.0, 1.0])[:, None]
    gains = 1 / class_count - shares
    low, high = np.full(settings, LEAST_SHARE), np.full(settings, MOST_SHARE)
    for _ in range(HALVINGS):  # The log likelihood is concave, so its slope has one root.
        middle = np.sqrt(low * high)
        is_rising = (weights * gains / (shares + middle * gains)).sum(axis=0) > 0
        low, high = np.where(is_rising, middle, low), np.where(is_rising, high, middle)
    return np.sqrt(low * high)


def calibrated(outcome: Outcome, row_weights: Array) -> Outcome:
    """The outcome with `true_share` and `sum_of_squares` as they are under each setting's prior."""
    share = prior_shares(outcome.true_share, row_weights, outcome.class_count)
    rest, floor = 1 - share, share / outcome.class_count
    return outcome._replace(
        true_share=rest * outcome.true_share + floor,
        sum_of_squares=rest**2 * outcome.sum_of_squares + (1 + rest) * floor,
    )


def decided(outcome: Outcome, cost: Array | None, calibrates: bool) -> Outcome:
    """With costs, the winners become those that each setting's fitted model would predict."""
    if cost is None:
        return outcome
    shares = prior_shares(outcome.true_share, np.ones(len(outcome.winners)), len(cost))
    shares = shares[:, None] * calibrates
    probabilities = outcome.probabilities * (1 - shares) + shares / len(cost)
    return outcome._replace(winners=cheapest(probabilities, cost))
