"""Compares conformal sets with MAPIE's, and costs with those of a tuned threshold."""

import numpy as np
import pandas as pd
from sklearn.metrics import make_scorer
from sklearn.model_selection import StratifiedKFold, TunedThresholdClassifierCV, train_test_split

from nearkin import KNeighborsClassifierCV, TableEncoder

COVERAGES = [0.8, 0.9, 0.95]
COSTED, MISS = ("german", "adult", "bank", "default", "attrition"), 5


def folds(path):
    frame = pd.read_csv(path)
    y = np.unique(frame.pop("label").astype(str), return_inverse=True)[1]
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(frame, y):
        encoder = TableEncoder(scale=False).fit(frame.iloc[train])
        X, queries = (encoder.transform(frame.iloc[rows]) for rows in (train, test))
        yield X, y[train], queries, y[test]


def mapies_sets(X, y, queries):
    from mapie.classification import SplitConformalClassifier

    X, held_out, y, truth = train_test_split(X, y, test_size=0.25, stratify=y, random_state=0)
    sets = SplitConformalClassifier(KNeighborsClassifierCV().fit(X, y), COVERAGES)
    return sets.conformalize(held_out, truth).predict_set(queries)[1]


def coverages_and_sizes(path):
    """As (ours and MAPIE's, coverage and size, COVERAGES)."""
    figures = []
    for X, y, queries, truth in folds(path):
        model = KNeighborsClassifierCV().fit(X, y)
        ours = np.stack([model.predict_set(queries, share) for share in COVERAGES], axis=2)
        both = ours, mapies_sets(X, y, queries)
        rows = np.arange(len(truth))
        figures.append(
            [[one[rows, truth].mean(axis=0), one.sum(axis=1).mean(axis=0)] for one in both]
        )
    return np.mean(figures, axis=0)


def costs(splits):
    """For each row: ours, the tuned threshold's, and the best constant guess's."""
    spent = []
    for X, y, queries, truth in splits:
        cost = 1 - np.eye(2)
        cost[np.bincount(y).argmin()] *= MISS
        scorer = make_scorer(lambda true, said, cost=cost: -cost[true, said].mean())
        tuned = TunedThresholdClassifierCV(KNeighborsClassifierCV(), scoring=scorer)
        models = KNeighborsClassifierCV(cost=cost), tuned
        figures = [cost[truth, model.fit(X, y).predict(queries)].mean() for model in models]
        spent.append([*figures, cost[truth].mean(axis=0).min()])
    return np.mean(spent, axis=0)


def lines(folder):
    paths = {path.name.partition(".")[0]: path for path in sorted(folder.glob("*.csv*"))}
    figures = np.array([coverages_and_sizes(path) for path in paths.values()])
    yield "| asked | mean coverage | mean error of a table's | mean size | MAPIE's three |"
    yield "|---|---|---|---|---|"
    for share, both in zip(COVERAGES, figures.transpose(3, 1, 2, 0), strict=True):
        ours, theirs = (
            [f"{one:.3f}" for one in (held.mean(), abs(held - share).mean(), sizes.mean())]
            for held, sizes in both
        )
        yield f"| {share:.0%} | {' | '.join(ours)} | {', '.join(theirs)} |"
    yield "\n| table | cost of a row | with a tuned threshold | of the best constant guess |"
    yield "|---|---|---|---|"
    for name in filter(paths.get, COSTED):
        yield f"| {name} | {' | '.join(f'{one:.3f}' for one in costs(folds(paths[name])))} |"
