"""From a distance to a learned one, on iris.

    uv run python examples/tutorial.py [FOLDER]

The pictures go into FOLDER, or else the current one.
"""

import sys
from pathlib import Path

import numpy as np

import nearkin
from nearkin import plot

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
table = np.loadtxt(Path(__file__).with_name("iris.txt"), skiprows=1)
X, y = table[:, :4], np.array(["setosa", "versicolor", "virginica"])[table[:, 4].astype(int) - 1]
names = ["sepal length", "sepal width", "petal length", "petal width"]

# How far apart two points are depends on p, or on a matrix W.
for p in (1, 2, [[2, 1], [1, 2]]):
    print(f"divergence of (0, 0) and (1, 1) with p={p}:", nearkin.divergence([0, 0], [1, 1], p))

# The points at distance 1 show the shape of each distance.
plot.contours().figure.savefig(folder / "balls.png", dpi=80)

# The simplest classifier copies the label of the nearest row.
model = nearkin.KNeighborsClassifier(1).fit(X, y)
print("a new flower is", model.predict([[3.3, 2.5, 5.5, 1.7]])[0])

# Every row is its own nearest, so to judge the classifier, hide each row in turn.
print("leave-one-out accuracy:", nearkin.leave_one_out(X, y).accuracy)

# With two columns, the prediction for every point can be drawn.
regions = plot.decision_regions(
    X, y, columns=[0, 1], n_neighbors=3, step=0.02, margin=1, feature_names=names
)
regions.figure.savefig(folder / "regions.png", dpi=110)

# The labels can say which differences matter. Here is the W that they suggest for the sepals.
learner = nearkin.MetricLearner().fit(X[:, :2], y)
plot.contours(learner.matrix_).figure.savefig(folder / "learned.png")

# A W that has seen the labels must be judged on rows that it has not seen. This does so.
tuned = nearkin.KNeighborsClassifierCV(learn_metric=True).fit(X, y)
print("chosen:", tuned.best_params_)
print(f"best score {tuned.best_score_:.3f}, but expect {tuned.expected_score_:.3f} on new flowers")
plot.score_curve(tuned).figure.savefig(folder / "scores.png")
