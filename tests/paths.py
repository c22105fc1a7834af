"""Every way through the engine, each forced."""

from functools import partial

from nearkin.kernels import cpu
from nearkin.search import plan
from nearkin.search.census import UNWEIGHTED
from nearkin.search.index import Index


def _scan(points, threads, rungs, isa):
    if points.metric.norm is None:
        return plan.exhaustive(points, threads)
    return [partial(rung, points, threads, isa) for rung in rungs]


PATHS = {"exhaustive": plan.exhaustive, "automatic": plan.automatic, "tree": plan.tree}
for isa in cpu.available():
    PATHS[f"bytes-{isa.name}"] = partial(_scan, rungs=[plan.byte_scan, plan.float_scan], isa=isa)
    PATHS[f"floats-{isa.name}"] = partial(_scan, rungs=[plan.float_scan], isa=isa)


def built(X, metric, path, weights=UNWEIGHTED, threads=1):
    """Built at once: left to itself, an index this small would never build a finder."""
    index = Index(X.copy(), metric, weights, PATHS.get(path, path))
    index.build(threads)
    return index
