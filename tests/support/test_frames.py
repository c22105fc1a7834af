"""Every result is short to print, and is a table in a notebook and as a frame."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure

import nearkin
from nearkin import plot

X = pd.DataFrame(np.random.default_rng(0).random((200, 2)), [f"r{j}" for j in range(200)], [*"ab"])
Y = np.where(X["a"] + X["b"] ** 9 > 0.5, "<b>$x$", "plain")
Y[7] = "odd"


def fitted():
    return nearkin.KNeighborsClassifierCV([3, 200 // 4], p=2, scale=None).fit(X, Y)


# Each with the number of rows of its frame.
RESULTS = {
    "leave_one_out": (lambda: nearkin.leave_one_out(X, Y), 200),
    "regression": (lambda: nearkin.leave_one_out(X, X["a"], regress=True), 200),
    "audit": (lambda: nearkin.audit(X, Y), 200),
    "explanations": (lambda: nearkin.KNeighborsClassifier().fit(X, Y).explain(X), 1000),
    "explanation": (lambda: nearkin.KNeighborsClassifier(90).fit(X, Y).explain(X[:1])[0], 90),
    "each_k": (lambda: fitted().score_each_k(X, Y, [1, 5]), 2),
    "regions": (lambda: plot.decision_regions(X, Y, resolution=50, ax=Figure()), 2),
    "contours": (lambda: plot.contours([1, 2], levels=[1, 2], ax=Figure()), 4),
    "neighbors": (lambda: plot.neighbors(X, Y, [0.5, 0.5], ax=Figure()), 5),
    "score_curve": (lambda: plot.score_curve(fitted(), ax=Figure()), 2),
    "confusion": (lambda: plot.confusion(Y, Y[::-1], ax=Figure()), 3),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result(name):
    make, rows = RESULTS[name]
    result = make()
    assert re.fullmatch(r"\w+\(.{5,100}\)", repr(result))
    page = result._repr_html_()
    assert page.count("<tr>") == 1 + min(rows, 10)
    assert "<b>" not in page
    assert not re.search(r"\$[^<]*\$", page.partition("<table>")[2])
    for library, kind in (("pandas", pd.DataFrame), ("polars", pl.DataFrame)):
        frame = result.to_frame(library=library)
        assert (type(frame), len(frame)) == (kind, rows)


def test_a_frame_is_of_the_inputs_library_and_has_its_ids():
    worst = nearkin.audit(X, Y).to_frame().iloc[0]
    assert (worst["id"], worst["label"], worst["suspicion"]) == ("r7", "odd", 1)
    frame = nearkin.leave_one_out(X.to_numpy(), Y).to_frame()
    assert frame.row(7)[:2] == (7, "odd")
    assert frame["is_right"].mean() == nearkin.leave_one_out(X, Y).accuracy
