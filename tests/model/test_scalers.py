"""A saved pipeline may have scikit-learn's plain scalers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing
from sklearn.pipeline import make_pipeline

import nearkin
from nearkin.model.file import load_model
from nearkin.search.index import RunOptions

SCALERS = [
    preprocessing.StandardScaler(),
    preprocessing.StandardScaler(with_mean=False),
    preprocessing.StandardScaler(with_std=False),
    preprocessing.RobustScaler(),
    preprocessing.RobustScaler(with_centering=False, unit_variance=True),
    preprocessing.MinMaxScaler(),
    preprocessing.MinMaxScaler((-2, 3), clip=True),
    preprocessing.MaxAbsScaler(),
]
if "clip" in preprocessing.MaxAbsScaler().get_params():
    SCALERS.append(preprocessing.MaxAbsScaler(clip=True))


@pytest.mark.parametrize("scaler", SCALERS, ids=repr)
def test_python_and_the_commands_answer_to_the_bit(scaler, iris, tmp_path):
    (X, y), path = iris, tmp_path / "model"
    model = make_pipeline(scaler, nearkin.KNeighborsClassifier(weights="distance")).fit(X, y)
    nearkin.save(model, path)
    queries, loaded = np.vstack([X, 1.7 * X - 3]), nearkin.load(path)
    assert repr(loaded[0]) == repr(scaler)
    assert_array_equal(loaded.predict_proba(queries), model.predict_proba(queries))
    whole = load_model(path, RunOptions())
    assert_array_equal(whole.predict_proba(queries)[0], model.predict_proba(queries))
    assert_allclose(whole.input_rows(np.arange(9)), X[:9])


def test_another_step_is_refused(iris, tmp_path):
    model = make_pipeline(preprocessing.PowerTransformer(), nearkin.KNeighborsClassifier())
    with pytest.raises(ValueError, match="but not PowerTransformer"):
        nearkin.save(model.fit(*iris), tmp_path / "model")


def test_reasons_are_in_the_frames_own_names_and_units(iris):
    frame = pd.DataFrame(iris[0], columns=[*"abcd"]).rename(index="flower {}".format)
    steps = [("a", preprocessing.StandardScaler()), ("b", nearkin.KNeighborsClassifier(2))]
    reasons = nearkin.TablePipeline(steps).fit(frame, iris[1]).explain(frame[:9])
    table = reasons[3:5].to_frame()
    assert table["query"].unique().tolist() == ["flower 3", "flower 4"]
    assert_array_equal(table[[*"abcd"]], frame.loc[table["id"]])
    assert (table["differs_most"][0], type(reasons[0].to_frame())) == ("", pd.DataFrame)
