"""Headers, separators and rows of text files, and the structure of workbooks."""

from contextlib import contextmanager

import numpy as np
import pytest
import xlsxwriter

from tautnet.common.errors import InputError
from tautnet.data import ReadOptions, read_labelled, read_table


def get_kinds(table):
    return [diagnostic.kind for diagnostic in table.diagnostics]


def get_text(table, name):
    column = table.get_categorical(name)
    return [column.raw_values[code] for code in column.codes]


def test_every_record_is_kept_for_prediction(file):
    path = file("brand,a,y\nShell,1,\nBP,2,\n,,\n\nBP,3,\nTotal,4,\n")
    assert get_text(read_table(path, keep_all_rows=True), "brand") == ["Shell", "BP", "", "BP", "Total"]
    assert len(read_table(path)) == 3


def test_row_of_sums_is_kept_for_prediction_and_reported(file):
    table = read_table(file("name,a\n" + "n,2\n" * 20 + ",40\n"), keep_all_rows=True)
    assert (len(table), get_kinds(table)) == (21, ["totals_row"])


@pytest.mark.parametrize(
    ("text", "row_count", "kinds"),
    [
        ("1.0,0.0\n2.0,0.5\n0.5,0.2\n", 3, []),
        ("1.0e+00 0.0e+00\n2.0e+00 5.0e-01\n", 2, []),
        ("1,2\n5,3\n", 2, []),
        ("0.0,1.0\n", 1, []),
        ("7,7\n", 1, []),
        ("nan,nan\n1,5\n", 2, []),
        ("1.5,inf\n1,5\n", 2, []),
        (",\n3,\n1,5\n2,7\n4,4\n", 5, []),
        ("x0,x1\n1,2\n", 1, []),
        ("a,b\n1,2\n", 1, []),
        ("0,1\n0.5,0.2\n", 1, []),
        ("0,1\n1,1\n", 1, ["ambiguous_header"]),
    ],
)
def test_header_is_optional_for_positional_columns(file, text, row_count, kinds):
    table = read_table(file(text), kinds={"x0": "number", "x1": "number"}, keep_all_rows=True, is_positional=True)
    assert (len(table), len(table.names), get_kinds(table)) == (row_count, 2, kinds)


def test_file_without_a_header_has_its_target_given_by_position(file):
    path = file("".join(f"{index % 5},{index / 7:.3f},{'PQ'[index % 2]}\n" for index in range(30)))
    data = read_labelled(path, "3")
    assert (len(data.y), data.target) == (30, "column 3")
    assert get_kinds(read_table(path)) == ["no_header"]

    path = file("Ann,1.5,2\nBob,2.5,1\nCid,0.5,2\n")
    with pytest.raises(InputError, match="no header row, add --no-header"):
        read_labelled(path, "3")
    assert len(read_labelled(path, "3", ReadOptions(header=False)).y) == 3


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("country,1990,2000\nPeru,5,6\nChad,7,8\n", "2000"),
        ("2019,2020,2021\n5,6,9\n7,8,1\n", "2021"),
        (",0,1\n0,5,6\n1,7,8\n", "1"),
        ("400,410,420,430\n5,2,6,1\n7,1,8,3\n", "430"),
    ],
)
def test_numbers_can_be_column_names(file, text, name):
    table = read_table(file(text), kinds={name: "number"})
    assert (len(table), table.names[-1]) == (2, name)


@pytest.mark.parametrize("header", ["", "mpg  mass power model\n"])
def test_columns_aligned_with_spaces_are_read(file, small_blocks, header):
    rows = "".join(f' {index + 0.5:<7}{900 + index:<9}{50 + index}\t"series {index % 2}" \n' for index in range(30))
    table = read_table(file(header + rows))
    assert table.get_numeric(table.names[1]).values.tolist() == list(range(900, 930))
    assert get_text(table, table.names[3]) == ["series 0", "series 1"] * 15


@pytest.mark.parametrize(
    "text", ["full name\nAnn Lee\nBob Ray\n", "mass kg\n70 kg\n80 kg\n", "unit price\n1 200\n900\n"]
)
def test_single_column_with_spaces_is_not_split(file, text):
    assert len(read_table(file(text)).names) == 1


def test_space_can_be_named_as_the_separator(file):
    assert read_table(file("a  b\nx   y\n"), ReadOptions(separator="space")).names == ("a", "b")


@pytest.mark.parametrize("keep_all_rows", [False, True])
@pytest.mark.parametrize("units", ["kg,%,", "(kg),[m/s],(text)", "-,°C,-", "m2,1/s,"])
def test_row_of_units_is_skipped(file, units, keep_all_rows):
    table = read_table(file(f"a,b,c\n{units}\n1,2,x\n3,4,y\n"), keep_all_rows=keep_all_rows)
    assert table.get_column("b").values.tolist() == [2, 4]
    assert get_kinds(table) == ["skipped_units"]


@pytest.mark.parametrize(
    "record", ["-,-,-", "unknown,unknown,", "low,high,x", ",,x", "$5,$7,", "USD 5,,", "inf,,", "ND,ND,"]
)
def test_first_record_is_not_mistaken_for_units(file, record):
    assert len(read_table(file(f"a,b,c\n{record}\n1,2,x\n3,4,y\n"), keep_all_rows=True)) == 3


@pytest.fixture
def workbook_path(tmp_path):
    return tmp_path / "book.xlsx"


@contextmanager
def write_sheet(path, rows, first_column=0):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for row_index, row in enumerate(rows):
            sheet.write_row(row_index, first_column, row)
        yield workbook, sheet


@pytest.mark.parametrize("options", [None, ReadOptions(decimal=",")])
def test_numeric_cells_are_not_parsed_as_text(workbook_path, options):
    rows = [["typed", "mixed", "text"], [1.125, 1.125, "1,5"], [2.375, "3,5", "1.250"], [4, 0.25, "2,5"]]
    with write_sheet(workbook_path, rows):
        pass
    table = read_table(workbook_path, options)
    assert table.get_column("typed").values.tolist() == [1.125, 2.375, 4]
    assert table.get_column("mixed").values.tolist() == [1.125, 3.5, 0.25]
    assert table.get_column("text").values.tolist() == [1.5, 1250, 2.5]


def test_merged_cells_share_their_value(workbook_path):
    rows = [[], ["region", "a", "b", "y"], *([None, index, index, index] for index in range(5))]
    with write_sheet(workbook_path, rows, first_column=1) as (_, sheet):
        sheet.merge_range("B1:E1", "Title")
        sheet.merge_range("B3:B5", "North")
        sheet.merge_range("B6:B7", "South")
        sheet.merge_range("C3:D4", 1.125)
    table = read_table(workbook_path, ReadOptions(decimal=","))
    assert get_text(table, "region") == ["North"] * 3 + ["South"] * 2
    assert table.get_column("b").values.tolist() == [1.125, 1.125, 2, 3, 4]


def test_hidden_sheet_is_read_only_by_name(workbook_path):
    with write_sheet(workbook_path, [["x", "y"], [1, 2]]) as (workbook, hidden):
        visible = workbook.add_worksheet()
        visible.write_row(0, 0, ["x", "y"])
        visible.write_row(1, 0, [3, 4])
        visible.activate()
        hidden.hide()
    table = read_table(workbook_path)
    assert (table.get_numeric("x").values.tolist(), table.diagnostics) == ([3], ())
    assert read_table(workbook_path, ReadOptions(sheet="Sheet1")).get_numeric("x").values.tolist() == [1]


@pytest.mark.parametrize(("number_format", "hours"), [("hh:mm", [0, 3, 21]), ("[h]:mm", [0, 3, 45])])
def test_time_cells_equal_times_in_text(workbook_path, number_format, hours):
    with write_sheet(workbook_path, [["at"]]) as (workbook, sheet):
        sheet.write_column(1, 0, [hour / 24 for hour in hours], workbook.add_format({"num_format": number_format}))
    np.testing.assert_array_equal(read_table(workbook_path).get_column("at").values, np.multiply(hours, 3600))


def test_formatted_empty_cell_does_not_count_toward_the_limits(workbook_path):
    with write_sheet(workbook_path, [["x", "y"], [1, 2]]) as (workbook, sheet):
        sheet.write_blank("XFD1048576", None, workbook.add_format({"bold": True}))
    table = read_table(workbook_path)
    assert (table.names, len(table)) == (("x", "y"), 1)


def test_formula_without_a_result_is_reported(workbook_path):
    with write_sheet(workbook_path, [["x", "y"], [1]]) as (_, sheet):
        sheet.write_formula("B2", "=A2*2", value="")
    assert get_kinds(read_table(workbook_path)) == ["uncomputed_formulas"]
