import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

from nearkin import KNeighborsClassifier, TableEncoder

RANDOM = np.random.default_rng(0)
ROWS = 400
SIZE = RANDOM.normal(50, 10, ROWS).round(1)


def outputs(**columns):
    encoder = TableEncoder().fit(pd.DataFrame({"size": SIZE, **columns}))
    return encoder.get_feature_names_out().tolist()[1:]


@pytest.mark.parametrize(
    "columns",
    [
        {"n": np.arange(ROWS)},
        {"n": RANDOM.permutation(ROWS) + 1000},
        {"n": np.sort(RANDOM.choice(500, ROWS, replace=False))},
        {"PatientID": RANDOM.integers(50, size=ROWS)},
        {"name": [f"person {i}" for i in range(ROWS)]},
        {"same": "yes"},
        {"blank": None},
    ],
)
def test_columns_that_say_nothing_are_dropped(columns):
    assert outputs(**columns) == []


def test_whole_numbers_that_measure_something_stay():
    columns = {
        "price": RANDOM.integers(10**6, size=ROWS),
        "mass index": RANDOM.integers(40, size=ROWS),
    }
    assert outputs(**columns) == ["price", "mass index"]


def test_rare_categories_are_pooled_and_missing_values_marked():
    pet = ["cat"] * 300 + [" Cat.", "newt", "eel", None] + ["dog"] * 96
    assert outputs(pet=pet) == ["pet=cat", "pet=dog", "pet is rare", "pet is missing"]


@pytest.mark.parametrize("values", [["007", "120"], ["2", "3", "5more"]])
def test_codes_and_mixed_values_are_categories(values):
    assert outputs(c=np.resize(values, ROWS)) == [f"c={value}" for value in values]


def test_only_measures_are_standardised():
    frame = {"size": np.where(SIZE > 60, np.nan, SIZE), "flag": SIZE // 70, "old": SIZE > 40}
    X = TableEncoder().fit_transform(pd.DataFrame(frame))
    assert_allclose([X[:, 0].mean(), X[:, 0].std()], [0, 1], atol=1e-12)
    assert set(X[:, 1:].ravel()) == {0, 1}


def test_frames_of_any_library_and_type_encode_alike():
    days = np.datetime64("2020-01-01") + np.arange(ROWS) % 50
    grade = np.where(SIZE > 65, np.nan, np.arange(ROWS) % 3)
    typed = pd.DataFrame({"size": SIZE, "day": days, "grade": grade, "ok": SIZE > 50})
    encoder = TableEncoder(categorical="grade").fit(typed)
    expected, text = encoder.transform(typed), typed.to_csv(index=False).encode()
    for frame in [
        pl.read_csv(text, infer_schema=False),
        pl.read_csv(text, try_parse_dates=True),
        typed.convert_dtypes(),
        typed[["ok", "grade", "day", "size"]].assign(extra="ignored"),
        typed.astype(object).to_numpy(),
    ]:
        assert_array_equal(encoder.transform(frame), expected)
    with pytest.raises(ValueError, match="lacks 2 columns: 'day', 'ok'"):
        encoder.transform(typed[["size", "grade"]])


def test_a_new_category_and_a_new_missing_value():
    encoder = TableEncoder(scale=False).fit([[1, "a"], [2, "b"], [7, "a"], [9, "b"], [8, "a"]])
    assert encoder.transform([[None, "z"]]).tolist() == [[7, 0, 0]]
    with pytest.raises(ValueError, match=r"Row 0 has 'many'.*not a number"):
        encoder.transform([["many", "a"]])


def test_in_a_pipeline():
    frame, y = (
        pd.DataFrame({"size": SIZE, "pet": np.resize(["cat", "dog"], ROWS)}),
        np.arange(ROWS) % 2,
    )
    model = make_pipeline(TableEncoder(), KNeighborsClassifier()).set_output(transform="pandas")
    assert model.fit(frame, y).score(frame, y) > 0.98


def test_columns_that_give_the_label_away():
    y = np.arange(ROWS) < 150
    frame = {
        "size": SIZE,
        "useful": SIZE + 25 * y,
        "copy": np.where(y, "lived", "died"),
        "payout": SIZE + 1000 * y,
        "boat": np.where(y ^ (SIZE > 72), SIZE, np.nan),
        "body": np.where(~y & (SIZE > 57), SIZE, np.nan),
    }
    assert TableEncoder().fit(pd.DataFrame(frame), SIZE / 7).leaks_ is None
    assert TableEncoder().fit(pd.DataFrame(frame), y).leaks_ == {
        **dict.fromkeys(["copy", "payout"], "by its value"),
        **dict.fromkeys(["boat", "body"], "by being empty or not"),
    }


def test_numbered_columns_are_matched_by_their_number():
    frame = pd.DataFrame({1: [1.5, 2, 8, 9], 0: [80.5, 90, 10, 20]})
    encoder = TableEncoder().fit(frame)
    assert_array_equal(encoder.transform(frame[[0, 1]]), encoder.transform(frame))


def test_true_is_1():
    encoder = TableEncoder().fit(pd.DataFrame({"ok": [True, True, False, False]}))
    encoded = (encoder.transform(pd.DataFrame({"ok": one})) for one in ([1, 0], [True, False]))
    assert_array_equal(*encoded)


def test_messages_name_parameters():
    with pytest.raises(ValueError, match="with na=, or train with categorical="):
        TableEncoder().fit([["1"], ["2"], ["3"], ["many"]])


def test_rows_as_dicts():
    encoder = TableEncoder(scale=False).fit(pd.DataFrame({"kg": [1.5, 4, 9, 2], "pet": [*"abab"]}))
    rows = [{"pet": "b", "kg": 7}, {"pet": "a", "note": "no weight"}]
    assert encoder.transform(rows).tolist() == [[7, 0, 1], [2, 1, 0]]


def test_a_name_alone_does_not_make_an_id():
    columns = {"HasPhotoID": np.arange(ROWS) % 2, "soil_id": np.arange(ROWS) % 3 + 1}
    assert outputs(**columns) == ["HasPhotoID", "soil_id=1", "soil_id=2", "soil_id=3"]


def test_years_that_count_up_are_kept():
    encoder = TableEncoder().fit(pd.DataFrame({"year": range(1990, 2020), "size": SIZE[:30]}))
    assert encoder.get_feature_names_out().tolist() == ["year", "size"]


@pytest.mark.parametrize("place", [0, 1, 1501, 2999])
def test_one_leading_zero_does_not_make_codes(place):
    cells = [str(number * 7 % 1000) for number in range(3000)]
    cells[place] = "07"
    assert TableEncoder(scale=False).fit_transform(pl.DataFrame({"n": cells}))[place] == [7]


def test_a_word_in_a_column_that_is_dropped_is_no_error():
    assert outputs(id=[*map(str, range(ROWS - 1)), "none given"]) == []


def test_every_type_can_be_given():
    frame = pl.DataFrame(
        {
            "amount": ["007", "010", "007"],
            "day": [19700102, 19700103, 19700201],
            "pain": ["None", "high", "Low"],
            "region": ["NA", "NA", None],
        }
    )
    levels = {"pain": ["None", "low", "high"]}
    encoder = TableEncoder(
        numeric="amount", datetime="day", ordinal=levels, not_na="NA", scale=False
    )
    expected = [[7, 1, 0, 1, 0], [10, 2, 2, 1, 0], [7, 31, 1, 0, 1]]
    assert encoder.fit_transform(frame).tolist() == encoder.transform(frame).tolist() == expected
    with pytest.raises(ValueError, match=r"Row 0 has 'mild'.*not one of 'None', 'low', 'high'"):
        encoder.transform(frame.with_columns(pain=pl.lit("mild")))
    with pytest.raises(ValueError, match="'day' is given two types"):
        TableEncoder(numeric="day", datetime="day").fit(frame)


def test_an_ordered_categorical_keeps_its_order():
    sizes = pd.Categorical(["L", "S", None, "M"], ["S", "M", "L"], ordered=True)
    X = TableEncoder(scale=False).fit_transform(pd.DataFrame({"size": sizes}))
    assert X.tolist() == [[2, 0], [0, 0], [1, 1], [1, 0]]


def encoded(training, new, **options):
    encoder = TableEncoder(scale=False, **options).fit([[cell] for cell in training])
    return encoder.transform([[cell] for cell in new])[:, 0].tolist()


@pytest.mark.parametrize(
    ("training", "new", "numbers"),
    [
        (["1.664,50", "2,5"], ["6.500"], [6500]),
        (["1.664,50", "2,5"], ["6,500"], [6.5]),
        (["1.664,50", "2,5"], [6.125, "NA"], [6.125, 2.5]),
        (["1,664.50", "2.5"], ["6,500"], [6500]),
        (["1.5", "2.5"], ["6.500"], [6.5]),
        (["1.5", "2.5"], ["6,500", "2,5"], [6.5, 2.5]),
        (["13/01/1970", "14/01/1970"], ["02/01/1970"], [1]),
        (["01/13/1970", "01/14/1970"], ["02/01/1970"], [31]),
        (["1970-01-01", "1970-01-02"], ["02/01/1970", "13/01/1970"], [1, 12]),
    ],
)
def test_new_cells_are_read_as_the_training_cells_were(training, new, numbers):
    assert encoded(training, new) == numbers


@pytest.mark.parametrize(
    ("training", "new", "option"),
    [
        (["1.5", "2.5"], ["6,500"], "decimal="),
        (["1,5", "2,5"], ["6.500"], "decimal="),
        (["1.5", "2.5"], ["6.500", "2,5"], "decimal="),
        (["1.664,50", "2,5"], ["6.500", "2.5"], "decimal="),
        (["13/01/1970", "14/01/1970"], ["02/01/1970", "01/13/1970"], "dates="),
        (["1970-01-01", "1970-01-02"], ["02/01/1970"], "dates="),
    ],
)
def test_new_cells_are_never_guessed(training, new, option):
    with pytest.raises(ValueError, match=f"Row 0 has '{new[0]}'.*{option}"):
        encoded(training, new)


def test_pandas_names_that_only_look_like_repeats():
    columns = {name: [1.5, 2.5, j] for j, name in enumerate(["400", "400.5", "q", "q.1"])}
    encoder = TableEncoder(drop=["400.5"]).fit(pd.DataFrame(columns))
    assert np.array_equal(*(encoder.transform(one.DataFrame(columns)) for one in (pd, pl)))
    # The first release took 400.5 for a second 400, and its models have it under that name.
    older = TableEncoder(scale=False).fit(
        pd.DataFrame(columns).rename(columns={"400.5": "400 (2)"})
    )
    assert older.transform(pd.DataFrame(columns))[2].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "cell", ["2024-01-01 25:10", "2024-01-01 10:99", "1 Jan 2024 13:00 am", "3 marbles 2024"]
)
def test_an_impossible_date_is_named(cell):
    with pytest.raises(ValueError, match="which is not a date"):
        TableEncoder(datetime=[0]).fit([["2024-01-02 10:00"], ["3 Sept 2024"], [cell]])


@pytest.mark.parametrize(("not_na", "expected"), [([], [1, 0, 0]), (["None"], [0, 0, 0])])
def test_none_in_free_text_follows_the_rule_for_categories(not_na, expected):
    rows = [[j / 7, f"text {j}" if j % 5 else None] for j in range(2000)]
    encoder = TableEncoder(not_na=not_na, scale=False).fit(rows)
    assert encoder.transform([[0, "None"], [0, "none"], [0, "x"]])[:, -1].tolist() == expected
