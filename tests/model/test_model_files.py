import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

import nearkin
from nearkin import KNeighborsClassifier, KNeighborsClassifierCV, Softmax, load, save
from nearkin.model import archive
from nearkin.model.file import load_model
from nearkin.search.index import RunOptions

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.random((60, 3)), np.array(["a", "b", "é"], object)[np.arange(60) % 3]
FRAME = pd.DataFrame({"size": X[:, 0], "kind": np.where(X[:, 1] > 0.5, "big", None)})
VERSION_1 = Path(__file__).with_name("version_1") / "pets.nearkin"


def answers(model, queries):
    return next(
        getattr(model, name)(queries)
        for name in ("predict_proba", "predict", "transform", "kneighbors")
        if hasattr(model, name)
    )


@pytest.mark.parametrize(
    ("model", "rows", "y"),
    [
        (
            KNeighborsClassifier(p=np.inf, weights=Softmax(0.3), class_weight={1: 2}),
            X,
            np.arange(60) % 2,
        ),
        (KNeighborsClassifier(p=np.cov(X.T), class_weight="balanced"), X.astype("f4"), Y),
        (
            KNeighborsClassifier(metric="mahalanobis"),
            pd.DataFrame(X, columns=[*"abc"]),
            np.c_[Y, Y],
        ),
        (KNeighborsClassifier(metric="cosine"), sparse.csr_array(X), Y.astype(str)),
        (nearkin.KNeighborsRegressor(metric_params={"w": [1, 2, 3]}), X, X[:, 0]),
        (nearkin.NearestNeighbors(), X, None),
        (KNeighborsClassifierCV(range(1, 9), learn_metric=True), X, X[:, 0] > X[:, 1]),
        (
            make_pipeline(nearkin.TableEncoder(), nearkin.MetricLearner(), KNeighborsClassifier()),
            FRAME,
            Y,
        ),
    ],
)
def test_a_model_comes_back_whole(tmp_path, model, rows, y):
    save(model.fit(rows, y), tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert repr(getattr(loaded, "steps", loaded)) == repr(getattr(model, "steps", model))
    assert_equal(answers(loaded, rows), answers(model, rows))
    public = {name for name in vars(model) if name.endswith("_")}
    assert_equal(*({name: getattr(one, name) for name in public} for one in (loaded, model)))
    save(loaded, tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "model").read_bytes()


def test_sample_weights_and_later_rows(tmp_path):
    model = KNeighborsClassifier().fit(X[:40], Y[:40], np.arange(40) % 4)
    save(model, tmp_path / "model")
    grown = (one.partial_fit(X[40:], Y[40:]) for one in (load(tmp_path / "model"), model))
    assert_array_equal(*(one.predict_proba(X) for one in grown))


def test_a_pipeline_that_passes_frames_on(tmp_path):
    model = make_pipeline(nearkin.TableEncoder(), KNeighborsClassifier())
    save(model.set_output(transform="pandas").fit(FRAME, Y), tmp_path / "model")
    loaded = load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded[0].transform(FRAME), model[0].transform(FRAME))
    assert_array_equal(loaded.predict(FRAME), model.predict(FRAME))
    with pytest.raises(ValueError, match="the model first"):
        save(tmp_path / "model", model)


def test_a_version_1_file():
    """Made by `nearkin fit pets.csv -k 3 -p 1 --weights distance --scale standard`."""
    frame = pd.read_csv(VERSION_1.with_suffix(".csv"))
    queries = frame.assign(weight=frame.weight + 0.3)
    model, features = load(VERSION_1), frame.drop(columns="kind")
    refitted = make_pipeline(
        nearkin.TableEncoder(), KNeighborsClassifier(3, p=1, weights="distance")
    )
    assert_array_equal(
        model.predict_proba(queries), refitted.fit(features, frame.kind).predict_proba(queries)
    )
    assert load_model(VERSION_1, RunOptions()).classes.tolist() == ["cat", "dog"]


def test_every_cut_and_every_changed_byte_is_refused(tmp_path):
    save(KNeighborsClassifier(1).fit(X[:2], [0, 1]), tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    for at in range(len(content)):
        for bad in (content[:at], content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]):
            (tmp_path / "bad").write_bytes(bad)
            with pytest.raises(ValueError, match=r"is damaged|not a nearkin model"):
                load(tmp_path / "bad")


def test_a_newer_file(tmp_path):
    archive.write(tmp_path / "model", {"version": 3})
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        load(tmp_path / "model")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda step: step["voters"][0]["codes"].fill(7),
        lambda step: step["voters"][0].update(codes=np.zeros(3, np.int32)),
        lambda step: step["index"]["rows"].fill(np.nan),
        lambda step: step["index"].update(sample_weight=np.ones(3)),
        lambda step: step["params"].update(p=np.eye(9)),
        lambda step: step.pop("index"),
    ],
)
@pytest.mark.parametrize("loader", [load, lambda path: load_model(path, RunOptions())])
def test_a_sealed_file_whose_parts_do_not_fit(tmp_path, spoil, loader):
    save(KNeighborsClassifier().fit(X, Y), tmp_path / "model")
    content = archive.read(tmp_path / "model")
    spoil(content["steps"][0])
    archive.write(tmp_path / "model", content)
    with pytest.raises(ValueError, match="do not fit together"):
        loader(tmp_path / "model")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KNeighborsClassifier(weights=np.exp), "holds only data"),
        (make_pipeline(Normalizer(), KNeighborsClassifier()), "not Normalizer"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(tmp_path, model, message):
    (tmp_path / "model").write_text("old")
    with pytest.raises(ValueError, match=message):
        save(model.fit(X, Y), tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(json, "dumps", lambda *_, **__: Path("/no/such/disk").read_text())
    with pytest.raises(FileNotFoundError):
        save(KNeighborsClassifier().fit(X, Y), tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
