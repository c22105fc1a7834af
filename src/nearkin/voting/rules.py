"""The settings of a vote, checked once."""

from typing import Any, NamedTuple

from nearkin.arrays import Array
from nearkin.inputs import checked_choice, checked_count
from nearkin.search.driver import Request
from nearkin.voting.weightings import WeightFunction, Weighting, resolve_weighting

TIES = ("share", "first", "all")
TIE_BREAKS = ("first", "nearest")


class VoteSettings(NamedTuple):
    k: int
    weighting: Weighting | WeightFunction
    ties: str
    tie_break: str
    only: Array | None = None  # See `Request`.

    @property
    def request(self) -> Request:
        return Request(self.k, keep_ties=self.ties != "first", weighted=True, only=self.only)


def checked_vote_settings(
    n_neighbors: Any, weights: Any = "uniform", ties: Any = "share", tie_break: Any = "first"
) -> VoteSettings:
    return VoteSettings(
        checked_count(n_neighbors, "n_neighbors"),
        resolve_weighting(weights),
        checked_choice(ties, "ties", TIES),
        checked_choice(tie_break, "tie_break", TIE_BREAKS),
    )
