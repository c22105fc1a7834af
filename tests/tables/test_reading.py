import pytest
from numpy.testing import assert_array_equal

from nearkin.tables.columns import to_dataset
from nearkin.tables.text import read_table


@pytest.fixture
def read(tmp_path):
    def read(content, label=None):
        path = tmp_path / "table.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return to_dataset(read_table(path), label)

    return read


def numbered(text, header):
    first, *rest = text.splitlines()
    return "\n".join([header + first, *(f"{i} {line}" for i, line in enumerate(rest, 1))])


SAVED_AS = {
    "commas": lambda text: text.replace(" ", ","),
    "commas and spaces": lambda text: text.replace(" ", ", "),
    "tabs": lambda text: text.replace(" ", "\t"),
    "aligned": lambda text: text.replace(" ", " \t  "),
    "decimal commas": lambda text: text.replace(" ", ";").replace(".", ","),
    "decimal commas and spaces": lambda text: text.replace(".", ","),
    "windows": lambda text: text.replace("\n", "\r\n").rstrip().encode("utf-8-sig"),
    "utf-16": lambda text: text.replace(" ", "\t").encode("utf-16"),
    "empty rows": lambda text: text.replace(" ", ",").replace("\n", "\n\n,,,,\n"),
    "title": lambda text: "Iris flowers, as of 1936\n\n" + text,
    "padded title": lambda text: "Iris flowers,,,,\n" + text.replace(" ", ","),
    "empty last column": lambda text: text.replace(" ", ",").replace("\n", ",\n"),
    "labels as floats": lambda text: text.replace("1\n", "1.0\n"),
    "row numbers": lambda text: numbered(text, "row "),
    "row names from R": lambda text: numbered(text, ""),
    "an unlabelled row": lambda text: text + "1 2 3 4 NA\n",
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_as_people_save_it(read, iris, iris_text, name):
    data = read(SAVED_AS[name](iris_text))
    assert (data.features, data.label) == (["sl", "sw", "pl", "pw"], "c")
    assert_array_equal(data.X, iris[0])
    assert_array_equal(data.y, iris[1])


def test_no_header(read, iris, iris_text):
    assert_array_equal(read(iris_text.partition("\n")[2]).X, iris[0])


def test_a_stray_spelling_is_its_class_but_established_ones_stay_apart(read):
    data = read("x,kind\n" + "1,cat\n" * 9 + "2,Cat.\n" + "3,a\n4,A\n" * 5, label="KIND")
    assert set(data.y) == {"cat", "a", "A"}
    assert data.notes == ["read the label 'Cat.' as 'cat'"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b,c\n", "no rows"),
        ("a,b,c\n1,2,x\n1,two,y\n", "Line 3 has 'two' in column 'b'"),
        ("a,b,c\none,two,x\n1,2,y\n3,4,y\n", "Line 2"),
        ("a,b,c\n1,2\n1,2,y\n3,4,y\n", "Line 2"),
        ("a,b,c\n1,2,x\n1,,y\n", "Line 3 has no value in column 'b'"),
        ("a,b,c\n1,2,x\n1,2,x\n1,2\n", "Line 4 has 2 cells"),
        ("a;b;c\n1,234;2;x\n5;2;y\n", "decimals or thousands"),
        ("a;b;c\n1.234;2,5;x\n5;2,5;y\n", "decimals or thousands"),
        ("a\n1\n2\n", "only one column"),
    ],
)
def test_a_file_that_cannot_be_read_is_explained(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)
