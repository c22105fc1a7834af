"""Times a large plot of decision regions."""

import io

from matplotlib.figure import Figure
from sklearn import datasets, inspection, neighbors

from benchmarks.timing import best
from nearkin import plot

X, Y = datasets.load_iris(return_X_y=True)
SIDE = 1000


def ours(ax):
    plot.decision_regions(X[:, :2], Y, n_neighbors=3, margin=1, resolution=SIDE, ax=ax)


def scikit_learns(ax):
    model = neighbors.KNeighborsClassifier(3, n_jobs=-1).fit(X[:, :2], Y)
    inspection.DecisionBoundaryDisplay.from_estimator(
        model, X[:, :2], grid_resolution=SIDE, response_method="predict", ax=ax
    )
    ax.scatter(X[:, 0], X[:, 1], c=Y)


def _seconds(draw):
    def job():
        figure = Figure()
        draw(figure.add_subplot())
        figure.savefig(io.BytesIO(), format="png")

    job()
    return best(job)


def lines(folder):
    own, peer = _seconds(ours), _seconds(scikit_learns)
    yield "| nearkin | scikit-learn | ratio |\n|---|---|---|"
    yield f"| {own:.2f} | {peer:.2f} | **{peer / own:.1f}x** |"
