"""The searchers for some rows, each built once it would pay."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from nearkin import threads
from nearkin.arrays import Array
from nearkin.search import census
from nearkin.search.census import RowWeights
from nearkin.search.costs import Cost
from nearkin.search.finder import Searcher
from nearkin.search.twins import Duplicates


@dataclass(eq=False)
class Plan:
    """A way to search. A closer look may replace it by a better-informed one, or by None."""

    make: Callable[[], Searcher | Plan | None]
    cost: Cost = Cost()  # noqa: RUF009
    searcher: Searcher | None = None
    forgone_savings: float = 0.0  # The time that it would have saved so far.

    def price(self, query_count: int) -> float:
        unpaid = 0.0 if self.searcher else max(self.cost.build - self.forgone_savings, 0.0)
        return unpaid + self.cost.of_search(query_count)


class Planner:
    """For the rows below `covered`. Queries that one searcher abandons go on to a later plan.

    A search takes the plan that is cheapest for it. What a plan would have saved counts towards
    its building, so no pattern of calls costs much more than twice the best.
    """

    def __init__(self, duplicates: Duplicates, plans: list[Plan], covered: int) -> None:
        self.duplicates = duplicates
        self.covered = covered
        self.plans: list[Plan | None] = list(plans)
        self._locks = threads.Locks()
        self._pooled: dict[bool, RowWeights] = {}

    def choose(self, start: int, query_count: int) -> tuple[int, Searcher]:
        """The place, from `start` on, and the searcher for this many queries."""
        with self._locks.own():
            while True:
                open_plans = {
                    place: plan for place, plan in enumerate(self.plans) if plan and place >= start
                }
                place = min(open_plans, key=lambda place: open_plans[place].price(query_count))
                if searcher := open_plans[place].searcher:
                    break
                self._make(place, open_plans[place])
            spent = open_plans[place].cost.of_search(query_count)
            for plan in open_plans.values():
                plan.forgone_savings += max(spent - plan.cost.of_search(query_count), 0.0)
            return place, searcher

    def _make(self, place: int, plan: Plan) -> None:
        made = plan.make()
        if not isinstance(made, Searcher):
            if made:
                made.forgone_savings = plan.forgone_savings
            self.plans[place] = made
            return
        for later in filter(None, self.plans[place + 1 :]):
            later.searcher, later.forgone_savings = (
                None,
                0.0,
            )  # A stopgap would only take up memory.
        plan.searcher = made

    def row_weights(self, weights: Array, keep_ties: bool) -> RowWeights:
        if not keep_ties:
            return census.row_by_row(self.duplicates, weights)
        is_weighted = len(weights) > 0
        if is_weighted not in self._pooled:
            self._pooled[is_weighted] = census.pooled(self.duplicates, weights)
        return self._pooled[is_weighted]._replace(weights=weights)
