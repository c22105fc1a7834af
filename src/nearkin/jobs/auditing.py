"""Finds the rows of a table whose label looks wrong."""

from typing import Any, NamedTuple

from nearkin.jobs.dataset import Dataset
from nearkin.jobs.training import Wishes
from nearkin.selection.audit import audit_held_out
from nearkin.selection.grid import Space
from nearkin.support.arrays import Array
from nearkin.voting.explain import Explanation, explain
from nearkin.voting.rules import checked_vote_settings
from nearkin.voting.targets import ClassTargets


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
    voters = _voters(dataset, rows[:explained], result.params) if len(rows[:explained]) else []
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


def _voters(dataset: Dataset, rows: Array, params: dict[str, Any]) -> list[Explanation]:
    space = Space(params["metric"], params["p"], params["scale"])
    holding = dataset.holding()
    index = holding.index(space, holding.transform(space))
    rules = checked_vote_settings(params["n_neighbors"], "distance")._replace(only=rows)
    return explain(index, ClassTargets(dataset.data.labels), None, rules, holding.thread_count)
