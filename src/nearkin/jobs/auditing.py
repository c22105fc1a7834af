"""Finds the rows of a table whose label looks wrong."""

from typing import Any, NamedTuple

from nearkin.jobs.dataset import Dataset
from nearkin.jobs.training import Wishes
from nearkin.selection.audit import audit
from nearkin.sparse import as_dense


class Suspect(NamedTuple):
    line: int
    label: str
    suggested: str
    suspicion: float


def find_suspects(dataset: Dataset, k: int | None, p: Any, scale: str | None) -> list[Suspect]:
    """Those whose neighbours prefer another class, the worst first."""
    values, (classes, codes), groups = dataset.data
    grid = Wishes(p=2 if p is None else p, scale=scale).grid()
    owners = groups if len(groups) else None
    result = audit(as_dense(values), codes, k, groups=owners, p=grid["p"], scale=grid["scale"])
    return [
        Suspect(
            int(dataset.lines[row]),
            str(classes[codes[row]]),
            str(classes[result.suggested[row]]),
            float(result.suspicion[row]),
        )
        for row in result.ranking[result.suspicion[result.ranking] > 0]
    ]
