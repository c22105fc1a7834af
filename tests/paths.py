"""Every way through the engine, each forced."""

from functools import partial

from nearkin.kernels import cpu
from nearkin.kernels.accurate import UNWEIGHTED
from nearkin.kernels.tiles import TileSet
from nearkin.search import planner
from nearkin.search.index import Index
from nearkin.search.planner import Plan


def forced(plans):
    """With no costs to tell them apart, a planner takes its plans in order."""
    return [Plan(partial(_made, one)) for one in plans if one]


def _made(one):
    made = one.make()
    return _made(made) if isinstance(made, Plan) else made


def scans(points, threads, plans, isa):
    if points.metric.norm is None:
        return planner.exhaustive(points, threads)
    return forced(make(points, threads, TileSet(isa)) for make in plans)


PATHS = {"exhaustive": planner.exhaustive, "automatic": planner.automatic}
PATHS["tree"] = lambda points, threads: forced(planner.tree(points, threads))
for isa in cpu.available():
    PATHS[f"bytes-{isa.name}"] = partial(
        scans, plans=[planner.byte_scan, planner.float_scan], isa=isa
    )
    PATHS[f"floats-{isa.name}"] = partial(scans, plans=[planner.float_scan], isa=isa)


def built(X, metric, path, weights=UNWEIGHTED, threads=1):
    """Built at once: left to itself, an index this small would never build a searcher."""
    index = Index(X.copy(), metric, weights, PATHS.get(path, path))
    index.build(threads)
    return index
