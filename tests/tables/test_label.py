import pytest

from nearkin.tables.values import Conventions
from tests.tables.test_reading import labels_of


def table(labels):
    return "x,c\n" + "".join(f"{n % 7}.5,{label}\n" for n, label in enumerate(labels))


@pytest.mark.parametrize("labels", [["EU", "AS"] * 20 + ["NA"] * 2, ["cat", "dog", "null"] * 9])
def test_a_word_that_may_be_a_class_or_missing(read, labels):
    word = labels[-1]
    with pytest.raises(ValueError, match=f"--not-na {word} or --na {word}"):
        read(table(labels))
    assert labels_of(read(table(labels), conventions=Conventions(not_na=[word]))) == labels
    assert word not in labels_of(read(table(labels), conventions=Conventions(na=[word])))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["yes", "no"] * 20 + ["NA"] * 2, {"yes", "no"}),
        ([0, 1, "NA", ".", ".a", 0, 1] * 5, {0, 1}),
        (["", "!", ".", "!", "."] * 5, {"!", "."}),
    ],
)
def test_missing_labels(read, labels, classes):
    assert set(labels_of(read(table(labels)))) == classes


def test_a_column_of_remarks_is_not_the_label(read):
    text = "x,tree,remark\n1.5,oak,in cm\n2.5,elm,checked\n" + "1.5,oak,\n2.5,elm,\n" * 5
    with pytest.raises(ValueError, match=r"value in only 2 of 12 rows.*--label: .*'tree'"):
        read(text)


def test_many_numbers_are_classes_only_if_they_count_them_or_the_user_says_so(read):
    assert len(read(table([*range(50)] * 3), label="c").labels.classes) == 50
    grams = table([*range(3000, 5500, 50)] * 3)
    with pytest.raises(ValueError, match=r"50 different values.*--categorical"):
        read(grams, label="c")
    assert len(read(grams, label="c", categorical=["c"]).labels.classes) == 50
