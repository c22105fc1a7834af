"""A search whose neighbours arrive with their votes."""

from collections.abc import Callable

from nearkin.search.driver import Batch
from nearkin.search.index import Index
from nearkin.sparse import Rows
from nearkin.voting.by_function import plain_weighting
from nearkin.voting.rules import Rules
from nearkin.voting.shares import Shares, share_out


class Poll:
    def __init__(self, index: Index, queries: Rows | None, rules: Rules, thread_count: int) -> None:
        self.rules = rules
        self.exponent = index.metric.exponent
        self.weighting = plain_weighting(index, queries, rules, rules.request, thread_count)
        self.search = index.search(queries, rules.request, thread_count)
        self.count = self.search.count
        self.twins = self.search.ladder.twins

    def run(self, consume: Callable[[Batch, Shares], None]) -> None:
        rule = self.rules.k, self.rules.ties == "all", self.weighting, self.exponent
        self.search.run(lambda batch: consume(batch, share_out(batch, *rule)))


def no_votes_error(row: int) -> ValueError:
    return ValueError(
        "All neighbors of some sample is getting zero weights. Please modify 'weights' to avoid "
        f"this case if you are using a user-defined function. The first such query is row {row}; "
        "a class_weight of 0 can also cause this."
    )
