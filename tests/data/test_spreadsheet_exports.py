"""Artifacts of spreadsheet, database and pandas exports, which must not change the values that are read."""

import numpy as np
import pandas as pd
import pytest

from tautnet.data import Encoding, read_table


@pytest.fixture
def read_lines(file):
    """Return a function that writes lines to a file, and reads it as a table."""
    return lambda lines: read_table(file("\n".join(lines) + "\n"))


@pytest.mark.parametrize("label", ["", "Summe", "合計"])
def test_totals_row_with_any_label_is_skipped(read_lines, label):
    rows = [f"n{index};Ås;{index},5 €" for index in range(40)]
    table = read_lines(["name;town;price", *rows, f"{label};;800,00 €"])
    assert len(table) == 40
    assert list(map(str, table.diagnostics)) == ["Skipped the totals in line 42."]


def test_totals_row_below_several_chunks_is_skipped(read_lines):
    row_count = 700_000
    rows = ["nnnnnnnnnnnnnnnnnnnn,Oslo,2"] * row_count
    assert len(read_lines(["name,town,price", *rows, f",,{2 * row_count}"])) == row_count


@pytest.mark.parametrize("last_row", [",,900", ",,0", "n,Oslo,780", ",7,780"])
def test_last_row_that_is_not_a_total_is_kept(read_lines, last_row):
    rows = [f"n,3,{index}" for index in range(40)]
    assert len(read_lines(["name,rooms,price", *rows, last_row])) == 41


def test_dash_in_accounting_format_is_zero(read_lines):
    table = read_lines(["a;b", " $   1,200.50 ;1", " $-   ;2", " $ -  ;3", " $  (3.00);4"])
    assert table.get_numeric("a").values.tolist() == [1200.5, 0, 0, -3]


@pytest.mark.parametrize("date_format", ["%Y%m%d", "%d%b%Y", "%m/%d/%y"])
def test_dates_without_separators_or_centuries_are_parsed(read_lines, date_format):
    days = pd.date_range("1951-01-20", "2030-01-01", periods=50).normalize()
    column = read_lines(["day", *days.strftime(date_format)]).get_column("day")
    assert column.kind == "date"
    assert column.values.tolist() == [day.timestamp() for day in days]


def test_serial_numbers_that_start_with_a_year_are_not_dates(read_lines):
    assert read_lines(["n", *map(str, range(20240101, 20240400))]).get_column("n").kind == "number"


@pytest.mark.parametrize(
    "years", [[1952, 1948, 1980], [1938, 1945, 1962, 1985], [1995, 2024], [1960, 2024], list(range(1920, 2006))]
)
def test_two_digit_years_are_read_as_one_range(read_lines, small_blocks, years):
    column = read_lines(["born", *(f"1/25/{year % 100:02}" for year in years)]).get_column("born")
    assert (1970 + column.values.astype("M8[s]").astype("M8[Y]").astype(int)).tolist() == years


def test_pandas_index_in_a_parquet_file_is_dropped(tmp_path):
    path = tmp_path / "frame.parquet"
    pd.DataFrame({"x": np.sin(np.arange(50))}, index=np.arange(50) ** 2).to_parquet(path)
    assert list(Encoding.learn(path).dropped_columns) == ["__index_level_0__"]


def test_codes_without_their_leading_zeros_are_matched_and_counted():
    padded = pd.DataFrame({"zip": ["02134", "10001", "00501"] * 5})
    encoding = Encoding.learn(padded)
    matrix, counts = encoding.encode(padded.astype(int))
    np.testing.assert_array_equal(matrix, encoding.encode(padded)[0])
    assert counts.respelled == {"zip": 10}
    assert counts.unseen == {}
