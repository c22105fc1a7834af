"""Ctrl-C at any line of a change to a model leaves the old model or the new one."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import nearkin
from nearkin.estimators import learner
from nearkin.selection import metric_learning

pytestmark = pytest.mark.slow

SOURCE = str(Path(nearkin.__file__).parent)
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.random((16, 2)), np.array([5, 7] * 6 + [6, 1, 0, 5])
WEIGHTS = RANDOM.integers(1, 4, 16) / 2


def interrupted_at(line, change, source=SOURCE):
    """Whether the change got as far as its line-th line of ours."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(source):
            return None
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    usual = sys.gettrace()
    sys.settrace(trace)
    try:
        change()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(usual)
    return False


def state_of(model):
    public = {
        name: getattr(model, name) for name in dir(model) if name[0] != "_" and name[-1] == "_"
    }
    public.pop("cv_results_", None)
    names = public.get("feature_names_in_")
    queries = np.tile(X, 2)[:, : model.n_features_in_]
    queries = queries if names is None else pd.DataFrame(queries, columns=names)
    methods = [name for name in ("predict", "kneighbors", "transform") if hasattr(model, name)]
    return repr([public, [np.asarray(getattr(model, name)(queries)).tolist() for name in methods]])


@pytest.mark.parametrize(
    ("model", "layout"),
    [
        (nearkin.KNeighborsClassifier(3, class_weight="balanced"), np.array),
        (nearkin.KNeighborsClassifier(3), sparse.csr_array),
        (nearkin.KNeighborsRegressor(3), np.array),
        (nearkin.NearestNeighbors(), np.array),
    ],
)
@pytest.mark.parametrize("earlier_parts", [[(8, 9), (9, 12)], [(8, 12)]])
def test_partial_fit(model, layout, earlier_parts):
    """The earlier parts leave the buffers with too little room, or with enough."""

    def add(model, start, stop):
        weights = {} if hasattr(model, "radius") else {"sample_weight": WEIGHTS[start:stop]}
        return model.partial_fit(layout(X[start:stop]), Y[start:stop], **weights)

    old, new, final = (state_of(add(clone(model), 0, stop)) for stop in (12, 14, 16))
    for line in itertools.count():
        grown = clone(model)
        for part in [(0, 8), *earlier_parts]:
            add(grown, *part)
        was_interrupted = interrupted_at(line, lambda grown=grown: add(grown, 12, 14))
        state = state_of(grown)
        assert state in (old, new), line
        assert state_of(add(grown, 12 if state == old else 14, 16)) == final, line
        if not was_interrupted:
            break
    assert line > 50


@pytest.mark.parametrize(
    "rows", [[3], [13, 20]]
)  # The one is marked, and the others are copied out.
def test_remove(rows):
    def fitted():
        return nearkin.KNeighborsClassifier(3).fit(np.r_[X, X + 1, X + 2], [*Y, *[5] * 32])

    states = state_of(fitted()), state_of(fitted().remove(rows))
    for line in itertools.count():
        model = fitted()
        was_interrupted = interrupted_at(line, lambda model=model: model.remove(rows))
        assert state_of(model) in states, line
        if not was_interrupted:
            break
    assert line > 50


@pytest.mark.parametrize(
    "model",
    [
        nearkin.KNeighborsClassifier(3),
        nearkin.KNeighborsRegressor(3),
        nearkin.NearestNeighbors(),
        nearkin.KNeighborsClassifierCV(3, weights="uniform", p=2, scale=None),
        nearkin.MetricLearner(),
        nearkin.TableEncoder(),
    ],
)
def test_fitting_again(model, monkeypatch):
    # It is fitted once for each line that it runs, so the longest parts are cut short.
    monkeypatch.setattr(learner, "learn_quadratic_form", plain_map)
    is_tuned = isinstance(model, nearkin.KNeighborsClassifierCV)
    source = str(Path(SOURCE, "estimators")) if is_tuned else SOURCE
    frame, model = pd.DataFrame(np.c_[X, X[:, 0] / 2], columns=list("abc")), clone(model)
    new, old = state_of(model.fit(frame, Y)), state_of(model.fit(X[:8], Y[:8]))
    for line in itertools.count():
        was_interrupted = interrupted_at(line, lambda: model.fit(frame, Y), source)
        state = state_of(model)
        assert state in (old, new), line
        if not was_interrupted:
            break
        if state == new:
            model.fit(X[:8], Y[:8])
    assert line > 50


def plain_map(data, kind, *_):
    return metric_learning.learn(data, kind, np.inf)
