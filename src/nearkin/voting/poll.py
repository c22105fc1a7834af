"""A search whose neighbours are about to vote."""

from nearkin.search.driver import Batch
from nearkin.search.index import Searchable
from nearkin.sparse import Rows
from nearkin.voting.by_function import plain_weighting
from nearkin.voting.places import EntryWeighting
from nearkin.voting.rules import VoteSettings
from nearkin.voting.shares import Shares, share_out
from nearkin.voting.weightings import Weighting


class Poll:
    def __init__(
        self, index: Searchable, queries: Rows | None, settings: VoteSettings, thread_count: int
    ) -> None:
        self.k = settings.k
        weighting = plain_weighting(index, queries, settings, thread_count)
        self.weighing = entry_weighting(index, settings, weighting)
        self.search = index.search(queries, settings.request, thread_count)

    def shares(self, batch: Batch) -> Shares:
        return share_out(batch, self.k, self.weighing)


def entry_weighting(
    index: Searchable, settings: VoteSettings, weighting: Weighting
) -> EntryWeighting:
    return EntryWeighting(weighting, settings.ties == "all", index.metric.exponent)


def no_votes_error(row: int) -> ValueError:
    return ValueError(
        "All neighbors of some sample is getting zero weights. Please modify 'weights' to avoid "
        f"this case if you are using a user-defined function. The first such query is row {row}; "
        "a class_weight of 0 can also cause this."
    )
