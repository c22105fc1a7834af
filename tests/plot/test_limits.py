"""Figures of many rows or classes stay readable, and one that cannot be drawn is refused."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from nearkin import KNeighborsClassifier, plot
from nearkin.plot.plane import MOST_POINTS

X, Y = np.random.default_rng(0).random((30, 2)), np.arange(30) % 2


def test_many_classes_are_named_in_their_regions():
    centres = np.indices((4, 4)).reshape(2, -1).T
    names, figure = [f"c{number}" for number in range(16)], Figure()
    plot.decision_regions(centres, names, n_neighbors=1, ax=figure)
    texts = figure.axes[0].texts
    places = [text.get_position() for text in texts]
    assert len(texts) > 8
    found = KNeighborsClassifier(1).fit(centres, names).predict(places)
    assert [text.get_text() for text in texts] == found.tolist()


def test_a_sample_of_many_points_keeps_a_rare_class():
    rows, figure = np.random.default_rng(0).random((5 * MOST_POINTS, 2)), Figure()
    plot.decision_regions(rows, np.arange(len(rows)) < 7, ax=figure)
    counts = [len(points.get_offsets()) for points in figure.axes[0].collections]
    assert min(counts) == 7
    assert sum(counts) == pytest.approx(MOST_POINTS, rel=0.1)


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (X[:, :1], {}, "needs 2 columns"),
        (X, {"columns": [0, 7]}, "two names or positions"),
        (X, {"p": np.eye(3)}, "must be 2 x 2"),
        (X, {"n_neighbors": list(range(1, 20)), "p": [1, 2, 3]}, "57 panels"),
        (X, {"step": 0}, "step must be above 0"),
        (X, {"model": KNeighborsClassifier().fit(X, Y + 5)}, "fitted on these labels"),
    ],
)
def test_regions_that_cannot_be_drawn(rows, settings, message):
    with pytest.raises(ValueError, match=message):
        plot.decision_regions(rows, Y, ax=Figure(), **settings)
