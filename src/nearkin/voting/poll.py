"""A search whose neighbours are about to vote."""

from nearkin.search.driver import Batch
from nearkin.search.index import Searchable
from nearkin.sparse import Rows
from nearkin.voting.by_function import plain_weighting
from nearkin.voting.places import Franchise
from nearkin.voting.rules import Rules
from nearkin.voting.shares import Shares, share_out
from nearkin.voting.weightings import Weighting


class Poll:
    def __init__(
        self, index: Searchable, queries: Rows | None, rules: Rules, thread_count: int
    ) -> None:
        self.k = rules.k
        weighting = plain_weighting(index, queries, rules, thread_count)
        self.rule = franchise(index, rules, weighting)
        self.search = index.search(queries, rules.request, thread_count)

    def shares(self, batch: Batch) -> Shares:
        return share_out(batch, self.k, self.rule)


def franchise(index: Searchable, rules: Rules, weighting: Weighting) -> Franchise:
    return Franchise(weighting, rules.ties == "all", index.metric.exponent)


def no_votes_error(row: int) -> ValueError:
    return ValueError(
        "All neighbors of some sample is getting zero weights. Please modify 'weights' to avoid "
        f"this case if you are using a user-defined function. The first such query is row {row}; "
        "a class_weight of 0 can also cause this."
    )
