import matplotlib
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

from nearkin import KNeighborsClassifier, KNeighborsClassifierCV, plot
from nearkin.plot import canvas
from tests import oracle


def distances(points, center, p):
    points = points[~np.isnan(points).any(axis=1)]
    if np.ndim(p):
        return oracle.quadratic([center], points, np.array(p))[0]
    return oracle.minkowski([center], points, p)[0]


def mesh_of(regions):
    return np.stack(np.meshgrid(regions.xs, regions.ys), axis=-1).reshape(-1, 2)


@pytest.mark.parametrize(
    "p", [0.5, 1, 3, 1000, np.inf, [[2, 1], [1, 2]], [[1, 3], [-1, 4]], [[1, 1], [1, 1]]]
)
def test_contour_points_lie_at_the_stated_distance(p):
    drawn = plot.contours(p, center=(3, -2), levels=[0.5, 2], ax=Figure())
    for line, level in zip(drawn.lines, [0.5, 2], strict=True):
        assert_allclose(distances(line.get_xydata(), (3, -2), p), level, rtol=1e-6)


def test_the_gallery():
    drawn, ps = (
        plot.contours(ax=Figure()),
        [*np.arange(1, 21) / 4, np.inf, np.diag([2, 1]), [[2, 1], [1, 2]]],
    )
    for line, p in zip(drawn.lines, ps, strict=True):
        points = line.get_xydata()
        assert_allclose(distances(points, (0, 0), p), 1, rtol=1e-9)
        assert np.hypot(*np.diff(points, axis=0).T).max() < 0.03  # So no chord cuts a corner.


def test_regions_equal_predict(iris):
    X, y = iris[0][:, :2], iris[1]
    regions = plot.decision_regions(X, y, n_neighbors=3, step=0.02, margin=1, ax=Figure())
    assert_allclose([regions.xs[0], regions.xs[-1], regions.ys[1]], [3.3, 8.9, 1.02])
    expected = KNeighborsClassifier(3).fit(X, y).predict(mesh_of(regions))
    assert_array_equal(regions.predictions.ravel(), expected)
    colours = np.asarray(regions.image.get_array()).reshape(-1, 4)
    assert len(np.unique(np.c_[expected, colours], axis=0)) == len(np.unique(colours, axis=0)) == 3
    assert regions.ax.get_title() == "k = 3, uniform weights, p = 2"


def test_a_slice_and_a_refit_say_which_they_are(iris):
    X, y = pd.DataFrame(iris[0], columns=list("abcd")), iris[1]
    model = KNeighborsClassifierCV().fit(X, y)
    cut = plot.decision_regions(
        X, y, model, columns=["c", "a"], resolution=40, shade=True, ax=Figure()
    )
    mesh = mesh_of(cut)
    rows = pd.DataFrame({"a": mesh[:, 1], "b": X.b.median(), "c": mesh[:, 0], "d": X.d.median()})
    assert_array_equal(cut.predictions.ravel(), model.predict(rows))
    assert "slice" in cut.ax.get_title()
    panels = plot.decision_regions(X, y, n_neighbors=[1, 9], p=[1, 2], resolution=20, ax=Figure())
    assert [("refit" in one.ax.get_title(), 3 in one.columns) for one in panels] == [
        (True, True)
    ] * 4


def test_one_line_where_class_0_touches_class_5():
    X = [[0, 0], [10, 0], *([x, 100] for x in range(4))]
    regions = plot.decision_regions(X, [0, 5, 1, 2, 3, 4], n_neighbors=1, ax=Figure())
    x, y = regions.boundary.get_data()
    assert np.unique(x[y < 40]) == pytest.approx([5], abs=0.02)


@pytest.mark.parametrize("p", [1, 2, [[2, 1], [1, 2]]])
def test_the_contour_passes_through_the_kth_neighbour(iris, p):
    X, y, query = iris[0][:, :2], iris[1], [6.03, 2.96]
    drawn = plot.neighbors(X, y, query, n_neighbors=7, p=p, scale="standard", ax=Figure())
    reach, _ = KNeighborsClassifier(7, p=p).fit(X / X.std(0), y).kneighbors([query / X.std(0)])
    assert_allclose(
        distances(drawn.contour.get_xydata() / X.std(0), query / X.std(0), p), reach[0, -1]
    )
    assert drawn.explanation.shares.sum() == pytest.approx(1)


def test_voters_on_one_spot_are_drawn_apart_and_counted():
    X = [[1, -2]] * 5 + [[0, 0], [3, 2], [9, 9]]
    drawn = plot.neighbors(X, list("aaabbabb"), [0, 0], n_neighbors=7, ax=Figure())
    assert sorted((one.xy, one.get_text()) for one in drawn.ax.texts) == [
        ((0, 0), "1"),
        ((1, -2), "2"),
        ((1, -2), "3"),
    ]
    on_top = [one for one in drawn.ax.collections if one.get_zorder() >= 4]
    pixels = np.vstack([one.get_offset_transform().transform(one.get_offsets()) for one in on_top])
    assert len(pixels) == 5  # Three piles, one lone voter and the query.
    assert pdist(pixels).min() > 10


def test_the_score_curve_and_the_confusion_matrix(iris):
    model = KNeighborsClassifierCV().fit(*iris)
    every = plot.score_curve(model, rivals=None, ax=Figure()).to_frame()
    assert_array_equal(np.sort(every["score"]), np.sort(model.cv_results_["mean_test_score"]))
    curve = plot.score_curve(model, ax=Figure().add_subplot())
    briers = model.cv_results_["mean_test_neg_brier_score"].reshape(7, -1).max(axis=1)
    scores = model.cv_results_["mean_test_score"].reshape(7, -1)
    assert_array_equal([line.get_ydata() for line in curve.lines], scores[(-briers).argsort()[:3]])
    assert curve.choice.get_xydata().tolist() == [
        [model.best_params_["n_neighbors"], model.best_score_]
    ]
    drawn = plot.confusion(list("aabb"), list("acbb"), ax=Figure())
    assert drawn.counts.tolist() == [[1, 0, 1], [0, 2, 0], [0, 0, 0]]


def test_text_stays_text_and_settings_stay_put():
    labels, before = ["$x^$", "_<b>"] * 3, dict(mpl.rcParams.items())
    X = pd.DataFrame({"$a^$": range(6), r"\$b^$": [1, 5, 2, 6, 3, 7]})
    for draw in [
        lambda figure: plot.decision_regions(X, labels, resolution=20, ax=figure),
        lambda figure: plot.neighbors(X, labels, [1, 1], ax=figure),
        lambda figure: plot.confusion(labels, labels, ax=figure),
    ]:
        svg = canvas.render(draw, "svg", for_browser=True).decode()
        assert ">$x^$<" in svg
        assert ">_&lt;b&gt;<" in svg
    assert dict(mpl.rcParams.items()) == before


def test_a_mesh_past_the_limit(iris):
    with pytest.raises(ValueError, match="limit is 16,000,000"):
        plot.decision_regions(*iris, step=1e-6, ax=Figure())


def test_labels_are_not_run_as_tex(iris):
    X, y = iris[0], np.array(["50%", "a_b", "$c$"])[iris[1] - 1]
    with matplotlib.rc_context({"text.usetex": True}):
        for draw in (
            lambda ax: plot.decision_regions(X, y, resolution=9, ax=ax),
            lambda ax: plot.neighbors(X, y, X[0], ax=ax),
            lambda ax: plot.confusion(y, y, ax=ax),
            lambda ax: plot.contours(2, ax=ax),
        ):
            draw(figure := Figure())
            figure.draw_without_rendering()
            assert not any(text.get_usetex() for text in figure.findobj(Text))
