import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.model_selection import StratifiedKFold

from nearkin import KNeighborsClassifierCV, TableEncoder, leave_one_out
from nearkin.selection.dataset import dataset_of
from nearkin.selection.repeats import with_copies_grouped

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.random((100, 3)), RANDOM.integers(2, size=100)
NEAREST = {"n_neighbors": 1, "weights": "uniform", "p": 2, "scale": None}


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize("copies", [10, 100, 500])
def test_copies_are_held_out_together(layout, copies, capsys):
    originals = np.arange(100 + copies) % 100
    rows, y = X[originals], Y[originals]
    model = KNeighborsClassifierCV(**NEAREST, verbose=True).fit(layout(rows), y)
    assert model.n_copies_ == copies
    assert model.best_score_ == leave_one_out(rows, y, groups=originals).accuracy
    assert model.best_score_ < leave_one_out(rows, y).accuracy
    assert f"{copies} rows are copies" in capsys.readouterr().err


@pytest.mark.parametrize("cv", [None, 5])
def test_coin_flips_given_twice_promise_nothing(cv):
    model = KNeighborsClassifierCV(cv=cv).fit(np.tile(X, (2, 1)), np.tile(Y, 2))
    assert model.expected_interval_[0] < 0.5 < model.expected_interval_[1]
    assert model.predict_proba(X + 0.1).max() < 0.9


def one_hot(levels):
    return np.hstack([np.eye(6)[column] for column in levels.T])


@pytest.mark.parametrize(
    "rows",
    [
        RANDOM.integers(2, size=(500, 3)),
        RANDOM.integers(4, size=(500, 5)),
        RANDOM.integers(90, size=(500, 1)),
        one_hot(RANDOM.integers(6, size=(500, 4))),
        RANDOM.standard_normal((500, 2)).round(1),
        RANDOM.random((8, 10)).repeat(50, axis=0),
        np.r_[X, X[:1]],
    ],
)
def test_rows_that_are_equal_by_chance_are_left_alone(rows):
    data = dataset_of(rows, rows[:, 0] > np.median(rows[:, 0]), None, 1).shuffled(0)
    assert len(np.unique(data.digests)) == len(np.unique(rows + 0.0, axis=0)) < len(rows)
    assert not len(with_copies_grouped(data).groups)


def test_rows_that_were_labelled_three_times_with_slips_are_still_copies():
    random = np.random.default_rng(1)
    rows, y = np.tile(random.random((100, 6)), (3, 1)), np.tile(Y, 3) ^ (random.random(300) < 0.1)
    model = KNeighborsClassifierCV(**NEAREST).fit(rows, y)
    assert model.best_score_ == leave_one_out(rows, y, groups=np.arange(300) % 100).accuracy


def test_a_common_row_with_mixed_labels_is_not_a_set_of_copies():
    rows, y = np.r_[X, X, np.zeros((50, 3))], np.r_[Y, Y, np.arange(50) % 5 == 0]
    assert KNeighborsClassifierCV(**NEAREST).fit(rows, y).n_copies_ == 100


@pytest.mark.parametrize("cv", [2, StratifiedKFold(5, shuffle=True, random_state=0)])
def test_an_oversampled_class_stays_in_every_splits_training_rows(cv):
    y = X[:, 0] > 0.7
    rows = np.r_[np.flatnonzero(~y), np.tile(np.flatnonzero(y), 8)]
    model = KNeighborsClassifierCV(cv=cv).fit(X[rows], y[rows])
    assert model.n_copies_ == 7 * y.sum()
    assert model.expected_score_ > 0.85


def test_copies_that_cross_the_groups():
    rows, y, model = np.tile(X, (2, 1)), np.tile(Y, 2), KNeighborsClassifierCV(**NEAREST)
    assert model.fit(rows, y, np.arange(200) // 10).best_score_ < 0.65
    assert model.fit(rows, y, np.arange(200)).best_score_ == 1


def test_copies_are_not_taken_for_leaks():
    rows, y = X.repeat(10, axis=0), Y.repeat(10)
    assert KNeighborsClassifierCV(**NEAREST).fit(rows, y).leaks_ == {}
    assert TableEncoder().fit(rows, y).leaks_ == {}


def test_a_digest_depends_only_on_the_values():
    rows = np.array([[0, 1, 2], [0, 2, 1], [0, 0, 0], [3, 0, 0]])
    layouts = [rows, rows.astype(np.float32), np.where(rows, rows, -0.0), sparse.csr_array(rows)]
    first, *others = (dataset_of(one, [0, 0, 1, 1], None, 1).shuffled(0).digests for one in layouts)
    assert len(set(first)) == 4
    assert_array_equal(others, [first] * 3)


def test_no_two_rows_of_bits_share_a_digest():
    rows = np.arange(2**18)[:, None] >> np.arange(18) & 1
    assert len(set(dataset_of(rows, rows[:, 0], None, 1).shuffled(0).digests)) == len(rows)
