"""Every way through the engine, each forced."""

from functools import partial

from nearkin.kernels import cpu
from nearkin.search import plan
from nearkin.search.census import UNWEIGHTED
from nearkin.search.index import Index
from nearkin.search.ladder import Rung


def forced(rungs):
    """With no costs to tell them apart, a ladder takes its rungs in order."""
    return [Rung(partial(_made, rung)) for rung in rungs if rung]


def _made(rung):
    made = rung.make()
    return _made(made) if isinstance(made, Rung) else made


def scans(points, threads, rungs, isa):
    if points.metric.norm is None:
        return plan.exhaustive(points, threads)
    return forced(rung(points, threads, isa) for rung in rungs)


PATHS = {"exhaustive": plan.exhaustive, "automatic": plan.automatic}
PATHS["tree"] = lambda points, threads: forced(plan.tree(points, threads))
for isa in cpu.available():
    PATHS[f"bytes-{isa.name}"] = partial(scans, rungs=[plan.byte_scan, plan.float_scan], isa=isa)
    PATHS[f"floats-{isa.name}"] = partial(scans, rungs=[plan.float_scan], isa=isa)


def built(X, metric, path, weights=UNWEIGHTED, threads=1):
    """Built at once: left to itself, an index this small would never build a finder."""
    index = Index(X.copy(), metric, weights, PATHS.get(path, path))
    index.build(threads)
    return index
