"""The finders for some rows, each built once it would pay."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from nearkin import threads
from nearkin.arrays import Array
from nearkin.search import census
from nearkin.search.census import Census
from nearkin.search.costs import Cost
from nearkin.search.finder import Finder
from nearkin.search.twins import Twins


@dataclass(eq=False)
class Rung:
    """A way to search. A closer look may replace it by a better-informed one, or by None."""

    make: Callable[[], Finder | Rung | None]
    cost: Cost = Cost()  # noqa: RUF009
    finder: Finder | None = None
    missed: float = 0.0  # The time that it would have saved so far.

    def price(self, query_count: int) -> float:
        unpaid = 0.0 if self.finder else max(self.cost.build - self.missed, 0.0)
        return unpaid + self.cost.of_search(query_count)


class Ladder:
    """For the rows below `covered`. Queries that one finder abandons go on to a later rung.

    A search takes the rung that is cheapest for it. What a rung would have saved counts towards
    its building, so no pattern of calls costs much more than twice the best.
    """

    def __init__(self, twins: Twins, rungs: list[Rung], covered: int) -> None:
        self.twins = twins
        self.covered = covered
        self.rungs: list[Rung | None] = list(rungs)
        self._locks = threads.Locks()
        self._pooled: dict[bool, Census] = {}

    def climb(self, start: int, query_count: int) -> tuple[int, Finder]:
        """The place, from `start` on, and the finder for this many queries."""
        with self._locks.own():
            while True:
                open_rungs = {
                    place: rung for place, rung in enumerate(self.rungs) if rung and place >= start
                }
                place = min(open_rungs, key=lambda place: open_rungs[place].price(query_count))
                if finder := open_rungs[place].finder:
                    break
                self._make(place, open_rungs[place])
            spent = open_rungs[place].cost.of_search(query_count)
            for rung in open_rungs.values():
                rung.missed += max(spent - rung.cost.of_search(query_count), 0.0)
            return place, finder

    def _make(self, place: int, rung: Rung) -> None:
        made = rung.make()
        if not isinstance(made, Finder):
            if made:
                made.missed = rung.missed
            self.rungs[place] = made
            return
        for later in filter(None, self.rungs[place + 1 :]):
            later.finder, later.missed = None, 0.0  # A stopgap would only take up memory.
        rung.finder = made

    def census(self, weights: Array, keep_ties: bool) -> Census:
        if not keep_ties:
            return census.row_by_row(self.twins, weights)
        is_weighted = len(weights) > 0
        if is_weighted not in self._pooled:
            self._pooled[is_weighted] = census.pooled(self.twins, weights)
        return self._pooled[is_weighted]._replace(weights=weights)
