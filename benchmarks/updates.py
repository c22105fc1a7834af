"""Times one-row changes that alternate with one-row queries."""

from functools import partial

import numpy as np

from benchmarks import cases, kinds
from benchmarks.timing import seconds
from nearkin import KNeighborsClassifier

ROWS, COLUMNS, STEPS = 100_000, 32, 2000


def nearkin_steps(data, adds):
    model = KNeighborsClassifier(cases.K).fit(data.X, data.y)
    for step, row in enumerate(data.queries[:, None]):
        if adds:
            model.partial_fit(row + 1, data.y[step : step + 1])
        else:
            model.remove(step * 7919 % (ROWS - STEPS))
        model.predict(row)


def faiss_steps(data, adds):
    import faiss

    index = faiss.IndexFlatL2(COLUMNS)
    index.add(data.X)
    for step, row in enumerate(data.queries[:, None]):
        if adds:
            index.add(row + 1)
        else:
            index.remove_ids(np.array([step * 7919 % (ROWS - STEPS)]))
        index.search(row, cases.K)


def lines(folder):
    data = cases.generated(kinds.gaussian, ROWS, COLUMNS, STEPS, "float32")
    yield "| step | nearkin, ms | FAISS flat, ms | ratio |"
    yield "|---|---|---|---|"
    for name, adds in [("`partial_fit`", True), ("`remove`", False)]:
        ours, theirs = (
            min(seconds(partial(steps, data, adds)) for _ in range(3)) / STEPS * 1e3
            for steps in (nearkin_steps, faiss_steps)
        )
        yield f"| {name}, `predict` | {ours:.2f} | {theirs:.2f} | **{theirs / ours:.1f}x** |"
