"""Finds the rows of a table whose label looks wrong."""

from typing import Any, NamedTuple

from nearkin import threads
from nearkin.arrays import Array
from nearkin.jobs.dataset import Dataset
from nearkin.jobs.training import Wishes
from nearkin.selection.audit import audit_held_out
from nearkin.selection.grid import Space
from nearkin.selection.scaling import fit_scale
from nearkin.selection.trials import Data, index_in
from nearkin.voting.electorate import Electorate
from nearkin.voting.explain import Explanation, explain
from nearkin.voting.rules import checked_rules


class Suspect(NamedTuple):
    line: int
    label: str
    suggested: str
    suspicion: float
    row: int
    voters: Explanation | None


def find_suspects(
    dataset: Dataset, k: int | None, p: Any, scale: str | None, explained: int = 0
) -> list[Suspect]:
    """Those whose neighbours prefer another class, the worst first. The first few get voters."""
    classes, codes = dataset.data.labels
    grid = Wishes(p=2 if p is None else p, scale=scale).grid()
    result = audit_held_out(dataset.holding(), k, grid["p"], grid["metric"], grid["scale"])
    rows = result.ranking[result.suspicion[result.ranking] > 0]
    voters = _voters(dataset.data, rows[:explained], result.params) if len(rows[:explained]) else []
    return [
        Suspect(
            int(dataset.table.lines[row]),
            str(classes[codes[row]]),
            str(result.suggested[row]),
            float(result.suspicion[row]),
            int(row),
            voters[rank] if rank < len(voters) else None,
        )
        for rank, row in enumerate(rows)
    ]


def _voters(data: Data, rows: Array, params: dict[str, Any]) -> list[Explanation]:
    space = Space(params["metric"], params["p"], params["scale"])
    index = index_in(space, fit_scale(space.scale, data.values).apply(data.values), data.groups)
    rules = checked_rules(params["n_neighbors"], "distance")._replace(only=rows)
    return explain(index, Electorate(data.labels), None, rules, threads.thread_count())
