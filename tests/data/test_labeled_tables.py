import numpy as np
import polars as pl
import pytest

from tautnet.common.errors import InputError
from tautnet.data import Encoding, read_labelled, read_scored
from tautnet.data.io.delimited import DelimitedFile
from tautnet.data.io.table import read_table


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["cat", "dog", "cat"], ("cat", "dog")),
        (["0", "1", "1", "-"], ("0", "1")),
        (["2.0", "4.0", "2.0"], ("2.0", "4.0")),
        ([*map(str, range(1, 11))] * 2, tuple(map(str, range(1, 11)))),
        (["007", "7", "007", "7"], ("007", "7")),
        (["NA", "SE", "NO", "NA"], ("NA", "NO", "SE")),
        (["a"] * 9 + ["b"], ("a", "b")),
        (["1.5", "2", "3"], ()),
        ([*map(str, range(3, 10))] * 5, ()),
        (["$1", "$2", "$3"] * 5, ()),
    ],
)
def test_task_is_inferred(column_file, cells, classes):
    data = read_labelled(column_file(cells), "x")
    assert data.task == ("classification" if classes else "regression")
    assert data.classes == classes
    assert data.is_task_inferred
    assert "'x'" in data.reason
    assert data.y.tolist() == [cell if classes else float(cell.strip("$")) for cell in cells if cell != "-"]


def test_task_can_be_specified(column_file):
    data = read_labelled(column_file(["0", "1"]), "x", task="regression")
    assert data.y.tolist() == [0, 1]
    assert not data.is_task_inferred
    assert read_labelled(column_file(["5", "10", "30"]), "x", task="classification").classes == ("5", "10", "30")
    with pytest.raises(InputError, match="line 2, column 'x': 'cat' is not a number"):
        read_labelled(column_file(["cat", "dog"]), "x", task="regression")


def test_merged_variants_and_missing_targets_are_counted(file):
    data = read_labelled(file("n,Sold\n" + "1,yes\n2,no\n" * 5 + "3,\n4,YES\n5,n/a\n"), "sold")
    assert data.target == "Sold"
    assert data.table.names == ("n",)
    assert data.missing_target_count == 2
    assert data.y[-1] == "yes"
    assert data.table.get_numeric("n").values[-1] == 4
    assert [str(diagnostic) for diagnostic in data.diagnostics] == [
        "Dropped 2 rows whose 'Sold' is missing, such as 'n/a'.",
        "Matched 1 label in 'Sold' to a class with a different spelling, such as 'YES'.",
    ]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["a", "a", ""], "target 'x' is 'a' in every row"),
        (["2.5", "2.5"], "target 'x' is 2.5 in every row"),
        (["", "NA"], "target 'x' is blank in every row"),
        ([], "no rows of data"),
        (["2024-01-01", "2024-01-02"], "holds dates"),
        ([f"p{index}" for index in range(50)], "like an ID"),
        ([f"p{index}" for index in range(1001)] * 2, "1,001 classes, and the limit is 1,000"),
    ],
)
def test_invalid_targets_are_rejected(column_file, cells, message):
    with pytest.raises(InputError, match=message):
        read_labelled(column_file(cells), "x")


def test_unknown_target_gets_a_suggestion(column_file):
    with pytest.raises(InputError, match="Did you mean 'price'"):
        read_labelled(column_file(["1", "2"], name="price"), "prize")


def test_weights_groups_and_order(file):
    text = "w,who,day,y\n1,ann,2024-01-03,a\n,bob,,\n0,,2024-01-01,b\n2.5,ann ,2024-01-02,a\n1,,2024-01-09,b\n"
    data = read_labelled(file(text), "y", weight="W", group="who", order_by="day")
    assert data.table.names == ("day",)
    assert data.sample_weight.tolist() == [1, 0, 2.5, 1]
    assert data.groups.tolist() == [0, 1, 0, 2]
    assert np.argsort(data.order).tolist() == [1, 2, 0, 3]
    replacements = [("2.5", "-1", "line 5, column 'w': the weight is -1"), ("2024-01-09", "", "line 6")]
    for valid_cell, invalid_cell, message in replacements:
        with pytest.raises(InputError, match=message):
            read_labelled(file(text.replace(valid_cell, invalid_cell)), "y", weight="w", order_by="day")
    with pytest.raises(InputError, match="is the target"):
        read_labelled(file(text), "y", group="y")


def test_evaluation_rows_are_read_like_training_rows(file):
    training = read_labelled(file("code,y\n" + "1,yes\nA,no\n" * 3), "y")
    encoding = Encoding.learn(training.table)
    for optional_encoding in (encoding, None):
        scored = read_scored(file("Y;code\nYES;1\n;1\n"), "y", training.classes, encoding=optional_encoding)
        assert scored.y.tolist() == ["yes"]
        assert scored.missing_target_count == 1
        assert encoding.encode(scored.table)[0].tolist() == encoding.encode(training.table)[0][:1].tolist()
    assert read_scored(pl.DataFrame({"y": [1.0, 0.0]}), "y", [0, 1]).y.tolist() == ["1", "0"]
    assert read_scored(pl.DataFrame({"y": [1, 1]}), "y", ()).y.tolist() == [1, 1]
    scored = read_scored(file("code,y\n1,no\n1,maybe\n"), "y", training.classes)
    assert scored.y.tolist() == ["no"]
    assert [(item.kind, item.examples) for item in scored.diagnostics] == [("unseen_labels", ("maybe",))]
    with pytest.raises(InputError, match="Unknown label 'maybe'"):
        read_scored(file("code,y\n1,maybe\n"), "y", training.classes)


def test_error_that_quotes_a_long_name_is_truncated(file):
    with pytest.raises(InputError, match=r"Unknown column 'y'.*zz', 'b'\.$") as error:
        read_labelled(file("z" * 100_000 + ",b\n1,2\n"), "y")
    assert len(str(error.value)) <= 2000


def test_long_label_is_stored_once(file):
    data = read_labelled(file("a,y\n" + "1,u\n2,v\n" * 200_000 + "3," + "z" * 2_000_000 + "\n"), "y")
    assert data.y.nbytes == 8 * len(data.y)
    assert data.y[-1] == "z" * 2_000_000


def test_label_with_a_long_run_of_zeros_does_not_backtrack(file):
    label = "0." + "0" * 500_000 + "x"  # a pattern that backtracks would take many minutes
    assert read_labelled(file(f"a,y\n1,u\n2,v\n3,{label}\n"), "y").classes == (label, "u", "v")


@pytest.fixture
def file_passes(monkeypatch):
    """Return a list that gains one element for each pass over a text file."""
    passes = []
    original_chunks = DelimitedFile.chunks

    def record_pass(source):
        passes.append(source)
        return original_chunks(source)

    monkeypatch.setattr(DelimitedFile, "chunks", record_pass)
    return passes


@pytest.mark.parametrize("labels", [["0", "1", "2"], ["1.0", "2.0"], ["a", "b"]])
def test_class_labels_are_read_in_one_pass(column_file, small_blocks, file_passes, labels):
    cells = sorted(labels * 100)
    assert read_labelled(column_file(cells), "x").y.tolist() == cells
    assert len(file_passes) == 1


def test_two_classes_with_many_raw_values_are_all_read(column_file):
    cells = [f"{value}.{'0' * zero_count}" for value in (0, 1) for zero_count in range(1, 60)] * 2
    data = read_labelled(column_file(cells), "x")
    assert [float(label) for label in data.y] == [float(cell) for cell in cells]


def test_columns_misdetected_as_ids_are_reread_in_one_pass(file, small_blocks, file_passes):
    rows = "".join(f"p{row % 40}q,r{row % 50}s,{row}.5\n" for row in range(400))
    encoding = Encoding.learn(read_labelled(file("a,b,y\n" + rows), "y").table)
    assert [len(encoder.categories) for encoder in encoding.encoders] == [40, 50]
    assert len(file_passes) == 2


@pytest.mark.parametrize(
    ("name", "distinct_count", "expected_type"),
    [("store_code", 40, "text"), ("ZIP", 40, "text"), ("lines_of_code", 40, "number"), ("code", 200, "number")],
)
def test_repeated_integers_with_a_code_like_name_are_categorical(column_file, name, distinct_count, expected_type):
    cells = [100 + row % distinct_count for row in range(200)]
    assert read_table(column_file(cells, name=name)).get_column(name).kind == expected_type
