"""What holds for every model file, on seeded random ones."""

import contextlib
import copy
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal
from scipy import sparse
from sklearn.pipeline import make_pipeline

import nearkin
from nearkin.model import archive
from nearkin.model.file import load_model
from nearkin.search.index import RunOptions
from nearkin.voting.classify import Outputs
from tests.model.test_model_files import answers
from tests.seeds import batches, check_each, pick

ODD_VALUES = [None, -1, 0, 1, 7, 2**40, 1e300, np.nan, "", "cosine", True, [], [1], {}, np.eye(2)]


def draw_model(random):
    """Fitted, and the rows that it was fitted on."""
    X, y = random.integers(0, 9, (24, pick(random, [1, 3, 17]))) / 2, np.arange(24) % 3
    columns, k = X.shape[1], int(random.integers(1, 6))
    distances = [{"p": 1.5}, {"metric": "cosine"}, {"p": np.inf}, {"p": np.eye(columns) + 1}]
    distances += [{"metric": "mahalanobis"}, {"metric_params": {"w": random.random(columns)}}]
    which, form = random.integers(len(distances)), random.integers(7)
    search = distances[which] | {"n_neighbors": k}
    votes = {
        "weights": pick(random, ["uniform", "distance"]),
        "ties": pick(random, ["share", "all"]),
    }
    classifier = nearkin.KNeighborsClassifier(
        class_weight=pick(random, [None, "balanced"]), **votes
    )
    if form < 3:
        X = sparse.csr_array(X) if which < 3 and random.random() < 0.3 else X.astype("f4")
        if form == 0:
            return nearkin.NearestNeighbors(**search).fit(X), X
        model = classifier if form == 1 else nearkin.KNeighborsRegressor(**votes)
        return model.set_params(**search).fit(X, y, pick(random, [None, y + 0.5])), X
    if form == 3:
        grids = [{"scale": "standard"}, {"scale": "rank"}, {"learn_metric": "stretched"}]
        return nearkin.KNeighborsClassifierCV([k, 7], **pick(random, grids)).fit(
            X, y.astype(str)
        ), X
    if form == 4:
        return make_pipeline(nearkin.MetricLearner(n_components=1), classifier).fit(X, y), X
    frame = pd.DataFrame(X).add_prefix("x").assign(word=random.choice(["a", "b", None], 24))
    return make_pipeline(nearkin.TableEncoder(), classifier).fit(frame, y), frame


def check_whole(path, seed):
    model, X = draw_model(np.random.default_rng(seed))
    nearkin.save(model, path)
    assert_equal(answers(nearkin.load(path), X), answers(model, X))


@batches(100, 50)
def test_a_model_comes_back_with_the_same_answers(tmp_path, seeds):
    check_each(seeds, partial(check_whole, tmp_path / "model"))


def places_in(record):
    """Each container in it, with each of its keys."""
    for key in record if isinstance(record, dict) else range(len(record)):
        yield record, key
        if isinstance(record[key], dict | list):
            yield from places_in(record[key])


def spoiled(random, array):
    changes = [
        lambda a: a[1:],
        lambda a: a[..., :1],
        lambda a: a.T,
        lambda a: a[None],
        lambda a: a.ravel(),
        lambda a: np.concatenate([a, a], axis=-1),
        lambda a: a.astype(pick(random, ["i1", "i4", "u8", "f2", "c8", "U3", "?"])),
        lambda a: a * pick(random, [0, -1, 1000, 1e200, np.nan]),
    ]
    with contextlib.suppress(TypeError, ValueError), np.errstate(all="ignore"):
        return pick(random, changes)(array)
    return array[:0]


def spoil(random, content):
    places = list(places_in(content))
    arrays = [(record, key) for record, key in places if isinstance(record[key], np.ndarray)]
    record, key = pick(random, pick(random, [places, arrays or places]))
    if isinstance(record[key], np.ndarray) and record[key].ndim and random.random() < 0.8:
        record[key] = spoiled(random, record[key])
    elif random.random() < 0.2:
        del record[key]
    else:
        other, other_key = pick(random, places)
        record[key] = copy.deepcopy(pick(random, [pick(random, ODD_VALUES), other[other_key]]))


def use_in_python(path, X):
    model = nearkin.load(path)
    if hasattr(model, "kneighbors") or hasattr(model, "predict") or hasattr(model, "transform"):
        answers(model, X)


def use_as_the_command_does(path, X):
    model = load_model(path, RunOptions())
    rows = np.ones((3, len(model.schema.outputs())))
    if model.is_regressor:
        model.estimates(rows)
    else:
        model.outcome(rows, Outputs(probabilities=True))


def check_spoiled(path, seed):
    """With NUMBA_BOUNDSCHECK=1, a kernel that got such arrays would raise an IndexError."""
    random = np.random.default_rng(seed)
    model, X = draw_model(random)
    nearkin.save(model, path)
    whole = archive.read(path)
    for _ in range(10):
        spoil(random, content := copy.deepcopy(whole))
        archive.write(path, content)
        for use in (use_in_python, use_as_the_command_does):
            try:
                use(path, X)
            except (ValueError, TypeError) as error:
                # As in scikit-learn, `kneighbors` has a TypeError for a k that is not whole.
                assert isinstance(error, ValueError) or "n_neighbors does not take" in str(error)  # noqa: PT017


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.filterwarnings("ignore:overflow encountered")
@batches(100, 25)
def test_a_sealed_file_with_a_spoiled_part_is_refused_or_works(tmp_path, seeds):
    check_each(seeds, partial(check_spoiled, tmp_path / "model"))
