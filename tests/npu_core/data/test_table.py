import numpy as np
import pytest

from npu_core.data import DataOptions, open_dataset
from npu_core.data.class_names import read_class_names
from npu_core.support.errors import InputError
from tests.support.tasks import graph_of, real


def read(folder, text, shape=(1, 3), name="rows.csv", **options):
    (folder / name).write_bytes(text.encode())
    data = open_dataset(folder / name, 1, DataOptions(**options))
    return data.arrays([real("x", shape)])[0][
        :, 0
    ].tolist(), None if data.targets is None else data.targets.ravel().tolist()


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z,label\n1.5,2,-3,1\n4,5,6,0\n",
        "\ufeffX;Y;Z;Label\r\n1,5;2;-3;1\r\n\r\n4;5;6;0\r\n;;;\r\n",
        "timestamp\tactivity\tx\ty\tz\n12:00\twalk\t1.5\t2\t-3\n12:01\tsit\t4\t5\t6",
        ',a,b,c,y\n0,"1.5", 2,-3e0,1.0\n1,4,5,6,0.0\n',
        "a,b,c,label,notes,spare\n1.5,2,−3,1,dropped it\n4,5,6,0\n",
        "# a,b,c,target\n1.5,2,-3,1\n4,5,6,0\n",
        "sep=;\n0;1;2;class\n1.5;2;-3;1\n0;1;2;class\n4;5;6;0\n",
    ],
)
@pytest.mark.parametrize("name", ["rows.csv", "artifact"])
def test_rows_as_people_save_them(tmp_path, text, name):
    assert read(tmp_path, text, name=name) == ([[1.5, 2, -3], [4, 5, 6]], [1, 0])


def test_labels_by_name_by_number_and_in_the_models_order(tmp_path):
    assert read(tmp_path, "a,b,c,rpm\n1,2,3,0.5", label_columns=("RPM",))[1] == [0.5]
    rows = "1,2,3,sit\n4,5,6,walk"
    assert read(tmp_path, rows, label_columns=("4",), class_names=("walk", "run", "sit"))[1] == [2, 0]


def test_windows_do_not_span_a_change_of_class(tmp_path):
    text = "a,b,c,label\n" + "".join(f"{row},{row},0,{int(row > 2)}\n" for row in range(7))
    values, labels = read(tmp_path, text, (1, 2, 3), window_rows=2)
    assert (np.array(values)[:, :, 0].tolist(), labels) == ([[0, 1], [3, 4], [5, 6]], [0, 1, 1])
    assert read(tmp_path, text, (1, 3, 2), window_rows=2)[0][0] == [[0, 1], [0, 1], [0, 0]]
    with pytest.raises(InputError, match="--window 2"):
        read(tmp_path, text, (1, 2, 3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c,speed\n1,2,3,4", "4 columns of values .*--label-columns"),
        ("Monday\na,b,c\n1,2,3", "Line 2 .* has 3 values"),
        ("a,b,c\n1,2,3\n1,2", "Line 3 .* '' in column c"),
        ("a,b,c\n1,2,3\n1,nan,3", "'nan' in column b"),
        ("a,b,c\n1,2,3\n#N/A,2,3", "'#N/A' in column a"),
        ("a;b;c\n1,234;2;3", "'1,234', on line 2 .* could be a decimal mark"),
        ("a;b;c\n1,5;2.5;3", "could be a decimal mark"),
        ("a,b,c,label\n1,2,3,Sit\n1,2,3,sit", "several ways"),
        ("a,b,c\n", "empty"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_place(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.txt", "\ufeffno\r\n hot dog \r\n\r\n"),
        ("labels", "0 no\n1 hot dog\n"),
        ("labels.json", '{"hot dog": 1, "no": 0}'),
        ("data.yaml", "val: images\nnames:\n  1: hot dog\n  0: no"),
    ],
)
def test_class_names_in_each_form(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_class_names(tmp_path / name) == ("no", "hot dog")


def test_text_under_another_name_may_be_the_labels(tmp_path):
    assert read(tmp_path, "a,b,c,state\n1,2,3,idle") == ([[1, 2, 3]], None)
    with pytest.raises(InputError, match="text in column state"):
        open_dataset(tmp_path / "rows.csv").check_nothing_unread(graph_of((1, 2)))
