import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from nearkin import KNeighborsClassifier, leave_one_out

X = np.array([[0, 1], [1, 1], [5, 6], [6, 6], [9, 0]])
Y = ["a", "a", "b", "b", "c"]


def read_only(table):
    return np.broadcast_to(table.astype(float), table.shape)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.matrix,
        np.asfortranarray,
        read_only,
        lambda table: np.repeat(table, 2, axis=1)[:, ::2],
        lambda table: table[::-1].copy()[::-1],
        *(
            lambda table, dtype=dtype: table.astype(dtype)
            for dtype in ("u1", "i2", "u8", "f2", "f4", ">f8", "g", "O")
        ),
    ],
)
def test_any_numeric_table(convert):
    model = KNeighborsClassifier(2).fit(convert(X), Y)
    assert_array_equal(
        model.kneighbors(convert(X)), KNeighborsClassifier(2).fit(X, Y).kneighbors(X)
    )
    assert leave_one_out(convert(X), Y).accuracy == 0.8


@pytest.mark.parametrize(
    "labels",
    [
        Y,
        [b"a", b"a", b"b", b"b", b"c"],
        np.array(Y, object),
        pd.Series(Y, dtype="category"),
        [-7, -7, 10**12, 10**12, 0],
        np.uint8([5, 5, 2, 2, 0]),
        [1.0, 1.0, 2.0, 2.0, 3.0],
        [True, True, False, False, True],
    ],
)
def test_labels_come_back_as_given(labels):
    predictions = KNeighborsClassifier(1).fit(X, labels).predict(X)
    assert predictions.tolist() == list(labels)
    assert predictions.dtype == np.asarray(labels).dtype


@pytest.mark.filterwarnings("ignore:A column-vector y", "ignore:the matrix subclass")
@pytest.mark.parametrize("convert", [np.array, np.matrix, list])
def test_a_column_of_labels(convert):
    column = convert([[1], [1], [2], [2], [3]])
    assert KNeighborsClassifier(1).fit(X, column).predict(X).tolist() == [1, 1, 2, 2, 3]
    assert leave_one_out(X, column).accuracy == 0.8


def with_cell(value, dtype=float):
    table = X.astype(dtype)
    table[3, 1] = value
    return table


BAD_TABLES = [
    (with_cell(np.nan), "NaN.*row 3, column 1"),
    (with_cell(np.nan, "f4"), "NaN.*row 3, column 1"),
    (with_cell(None, object), "NaN.*row 3, column 1"),
    (with_cell(pd.NA, object), "NaN.*row 3, column 1"),
    (np.ma.masked_equal(with_cell(-1), -1), "NaN.*row 3, column 1"),
    (with_cell(-np.inf), "infinity at row 3, column 1"),
    (with_cell(1e200), r"1e\+200 at row 3, column 1, beyond the limit"),
    (with_cell("six", object), "'six' at row 3, column 1"),
    (with_cell(1j, complex), "Complex"),
    (X.astype("M8[D]"), "dates"),
    ([[0, 1], [1, 1], [5]], "Row 2 of X has 1 values"),
    ([], "X is empty"),
    (np.empty((5, 0)), "no columns"),
    (X[:, 0], "Expected 2D array"),
    (X[:, :, None], "dim 3"),
]


@pytest.mark.parametrize(("table", "message"), BAD_TABLES)
def test_a_bad_table_is_explained(table, message):
    model = KNeighborsClassifier(1).fit(X, Y)
    for call in (
        lambda: model.fit(table, Y),
        lambda: model.predict(table),
        lambda: leave_one_out(table, Y),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert model.predict(X).tolist() == Y


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (Y[:4], "X has 5 rows, but y has 4"),
        ([1, 1, np.nan, 2, 2], "NaN.*row 2"),
        (["a", "a", np.nan, "b", "b"], "NaN.*row 2"),
        (["a", "a", None, "b", "b"], "NaN.*row 2"),
        (pd.array(["a", "a", None, "b", "b"], "string"), "NaN.*row 2"),
        ([1, 1, 2.5, 2, 2], "continuous.*2.5 at row 2"),
        (np.array(["a", "a", 1, 1, 2], object), "mixes int and str"),
    ],
)
def test_bad_labels_are_explained(labels, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier(1).fit(X, labels)


@pytest.mark.parametrize(
    "params",
    [
        {"n_neighbors": 0},
        {"n_neighbors": 2.5},
        {"weights": "distant"},
        {"ties": "last"},
        {"tie_break": "random"},
        {"p": -1},
        {"algorithm": "fast"},
        {"n_jobs": 0},
        {"class_weight": {"A": 2}},
        {"class_weight": {"a": -2}},
    ],
)
def test_a_bad_setting_is_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        KNeighborsClassifier(**params).fit(X, Y)


def test_k_above_the_row_count():
    with pytest.raises(ValueError, match="n_neighbors = 6, n_samples_fit = 5"):
        KNeighborsClassifier(6).fit(X, Y).predict(X)


def test_a_wrong_width():
    with pytest.raises(ValueError, match=r"X has 3 features.*expecting 2"):
        KNeighborsClassifier(1).fit(X, Y).predict([[1, 2, 3]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": "haversine"}, "only valid in 2 dimensions"),
        ({"metric": "pyfunc"}, "needs a function"),
        ({"p": np.eye(3), "metric_params": {"w": np.ones(3)}}, "not both"),
    ],
)
def test_distances_that_cannot_be_measured(settings, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier(1, **settings).fit(np.eye(3), [0, 1, 0]).predict(np.eye(3))
