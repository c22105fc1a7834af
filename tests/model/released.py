"""The models that are pinned for each version of the file format, and what they are asked.

To pin a version, run this file with the release that wrote it:

    python tests/model/released.py tests/model/version_N

It uses public names only, so that every release can run it.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.pipeline import make_pipeline

import nearkin
from nearkin import (
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    MetricLearner,
    NearestNeighbors,
    TableEncoder,
)
from nearkin.cli import main

METHODS = ["predict", "predict_proba", "kneighbors", "radius_neighbors", "explain", "transform"]
FIT_OPTIONS = {
    "command": [],
    "command_learned": ["--learn-metric", "-p", "1", "--scale", "none"],
    "command_weighted": ["--class-weight", "cat=3", "--scoring", "f1_macro", "--group", "shop"],
}


def numbers(count, start):
    """Whole-number arithmetic, which no library's random generator can change."""
    cells = np.arange(start * 4, (start + count) * 4).reshape(count, 4)
    return (cells**3 * 7919 % 1009 % 41 - 12) / 8


def table(count, start):
    """Numbers with missing values, a unit, dates, common and rare categories, and an id."""
    rows, values = np.arange(start, start + count), numbers(count, start)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rows**2 % 900, "D")
    return pd.DataFrame(
        {
            "id": rows,
            "weight": np.where(rows % 11, values[:, 0], np.nan),
            "noise": values[:, 1] * 100,
            "height": [f"{value + 2} cm" for value in values[:, 2]],
            "born": days.strftime("%d/%m/%Y"),
            "coat": np.array(["long", "short", "Short", None, "wiry"])[rows**2 % 7 % 5],
            "colour": [f"shade {row if row % 19 == 0 else row % 2}" for row in rows],
            "shop": rows % 12,
            "kind": np.array(["cat", "dog", "ferret"])[np.digitize(values[:, 0], [0, 1.5])],
        }
    )


def as_frame(rows):
    return pd.DataFrame(rows, columns=list("abcd"))


def as_sparse(rows):
    return sparse.csr_array(rows * (rows > 0.5))


def cases():
    """For each name: the model, the arguments of its `fit`, and its queries."""
    X, queries = numbers(60, 0), numbers(8, 70)
    y, words = (X[:, 0] > X[:, 1]).astype(int), np.array(["a", "b", "é"])[np.arange(60) % 3]
    weights, W = np.arange(60) % 4 * 0.3, np.eye(4) + 0.25
    pets, new_pets = table(60, 0), table(8, 70).drop(columns="kind")
    features, kinds = pets.drop(columns="kind"), pets.kind
    voting = {"weights": nearkin.Softmax(0.3), "ties": "all", "tie_break": "nearest"}
    plain = {
        "classifier": (KNeighborsClassifier(), words),
        "vote_settings": (KNeighborsClassifier(p=np.inf, class_weight={1: 2}, **voting), y),
        "sample_weights": (KNeighborsClassifier(class_weight="balanced"), words, weights),
        "several_labels": (KNeighborsClassifier(3, ties="first"), np.c_[y, np.arange(60) % 3]),
        "quadratic_form": (KNeighborsClassifier(p=W, weights="distance"), y > 0),
        "mahalanobis": (KNeighborsClassifier(metric="mahalanobis"), y),
        "regressor": (KNeighborsRegressor(metric_params={"w": [1, 2, 3, 0]}), X[:, 0], weights),
        "several_targets": (KNeighborsRegressor(metric="seuclidean"), X[:, :2]),
        "searcher": (NearestNeighbors(radius=2.0, p=1), None),
        "tuned": (KNeighborsClassifierCV(range(1, 6), metric=["minkowski", "cosine"]), words),
        "tuned_learned": (KNeighborsClassifierCV([3, 7], scale=None, learn_metric=True), y),
        "learner": (MetricLearner(n_components=2), y),
    }
    tuned = KNeighborsClassifierCV([3, 5], scale="standard", p=2)
    learning = make_pipeline(TableEncoder(), MetricLearner("diagonal"), KNeighborsClassifier())
    return {
        **{name: (model, (X, *rest), queries) for name, (model, *rest) in plain.items()},
        "float32_frame": (KNeighborsClassifier(), (as_frame(X).astype("f4"), y), as_frame(queries)),
        "sparse": (KNeighborsClassifier(metric="cosine"), (as_sparse(X), y), as_sparse(queries)),
        "sparse_tuned": (tuned, (as_sparse(X), y), as_sparse(queries)),
        "encoder": (TableEncoder(categorical=["shop"], na=["wiry"]), (features,), new_pets),
        "pipeline": (learning.set_output(transform="pandas"), (features, kinds), new_pets),
    }


def answers(model, queries):
    """Everything that a user can ask of it, as JSON."""
    steps = [step for _, step in getattr(model, "steps", [("", model)])]
    found = {name: getattr(model, name)(queries) for name in METHODS if hasattr(model, name)}
    if is_regressor(model):  # The release had none.
        found.pop("explain", None)
    attributes = [
        {name: getattr(step, name) for name in ATTRIBUTES if hasattr(step, name)} for step in steps
    ]
    return json.loads(json.dumps(found | {"attributes": attributes}, default=_plain))


ATTRIBUTES = [
    *("classes_", "n_features_in_", "feature_names_in_", "n_samples_fit_", "effective_metric_"),
    *("best_params_", "best_index_", "best_score_", "expected_score_", "expected_interval_"),
    *("components_", "feature_weights_", "notes_"),
]


def _plain(value):
    if isinstance(value, nearkin.Explanation):
        assert getattr(value, "prior_share", 0) == 0
        return {name: getattr(value, name) for name in ("rows", "distances", "labels", "shares")}
    return np.asarray(value).tolist()


def run(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def predicted(folder, name):
    return run("predict", folder / f"{name}.nearkin", folder / "new.csv", "--proba", "--explain")


def pin(folder):
    pinned = {}
    for name, (model, training, queries) in cases().items():
        nearkin.save(model.fit(*training), folder / f"{name}.nearkin")
        pinned[name] = answers(model, queries)
    table(60, 0).to_csv(folder / "train.csv", index=False)
    table(8, 70).to_csv(folder / "new.csv", index=False)
    for name, options in FIT_OPTIONS.items():
        run("fit", folder / "train.csv", "-o", folder / f"{name}.nearkin", *options)
        pinned[name] = answers(nearkin.load(folder / f"{name}.nearkin"), table(8, 70))
    for name in [*FIT_OPTIONS, "pipeline"]:
        pinned[f"predict {name}"] = predicted(folder, name)
    lines = (f"{json.dumps(name)}: {json.dumps(one)}" for name, one in pinned.items())
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    pin(Path(sys.argv[1]))
