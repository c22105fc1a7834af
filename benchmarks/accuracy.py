"""Compares the accuracy of the default model with that of gradient boosting, and their times."""

import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold

from benchmarks import report
from benchmarks.timing import seconds
from nearkin import KNeighborsClassifierCV, TableEncoder

FAR_BEHIND = 0.02

MODELS = {
    "nearkin": KNeighborsClassifierCV,
    "boosting": partial(HistGradientBoostingClassifier, random_state=0, l2_regularization=1),
    "plain": partial(KNeighborsClassifierCV, learn_metric=False),
}


def cross_validate(make, frame, y):
    """The accuracy, the Brier score, the mean `expected_score_`, and the seconds in the model."""
    probabilities, expected, spent = np.zeros((len(y), y.max() + 1)), [], 0.0
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(frame, y):
        encoder = TableEncoder(scale=False).fit(frame.iloc[train])
        X, queries = encoder.transform(frame.iloc[train]), encoder.transform(frame.iloc[test])
        start = time.perf_counter()
        model = make().fit(X, y[train])
        probabilities[test] = model.predict_proba(queries)
        spent += time.perf_counter() - start
        expected.append(getattr(model, "expected_score_", np.nan))
    errors = probabilities - np.eye(y.max() + 1)[y]
    accuracy = np.mean(probabilities.argmax(axis=1) == y)
    return accuracy, (errors**2).sum(axis=1).mean(), np.mean(expected), spent


def measure(path):
    frame = pd.read_csv(path)
    y = np.unique(frame.pop("label").astype(str), return_inverse=True)[1]
    ours, theirs, plain = (cross_validate(make, frame, y) for make in MODELS.values())
    X = TableEncoder(scale=False).fit_transform(frame)
    fits = [seconds(partial(MODELS[name]().fit, X, y)) for name in ("nearkin", "boosting")]
    figures = [ours[0], theirs[0], plain[0], ours[2], ours[1], theirs[1]]
    return frame.shape, [*figures, fits[0], fits[1] + theirs[3]]


def _line(name, shape, figures):
    ours, theirs, *scores, our_time, their_time = figures
    cells = [f"{ours:.3f}", f"{theirs:.3f}", f"{ours - theirs:+.3f}", *(f"{x:.3f}" for x in scores)]
    return f"| {name} | {shape} | {' | '.join(cells)} | {our_time:.2f} | {their_time:.2f} |"


def lines(folder):
    yield (
        "| table | rows x columns | accuracy | boosting's | lead | without learning | expected "
        "| Brier | boosting's | seconds | boosting's |"
    )
    yield "|---" * 11 + "|"
    rows = []
    for path in sorted(folder.glob("*.csv*")):
        (count, columns), figures = measure(path)
        rows.append(figures)
        yield _line(path.name.partition(".")[0], f"{count:,} x {columns}", figures)
    yield _line("**mean**", "", np.mean(rows, axis=0))
    behind = sum(ours < theirs - FAR_BEHIND for ours, theirs, *_ in rows)
    yield f"\nMore than {FAR_BEHIND} behind boosting: {behind} of {len(rows)}. {report.setting()}"
