"""Parsing of numbers, dates and missing values, and inference of column types."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tautnet.common.errors import InputError
from tautnet.data import ReadOptions, read_table
from tautnet.data.io import frames

NAN = float("nan")
few_examples = settings(max_examples=60, derandomize=True, deadline=None)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "12", "1,000,000"], [1234.5, 12, 1e6]),
        (["1.234,5", "12", "1.000"], [1234.5, 12, 1000]),
        (["1\u00a0234,5", "-0,25"], [1234.5, -0.25]),
        (["1'234.5", "12,34,567.5"], [1234.5, 1234567.5]),
        (["$1,200.50", "-$3", "$-4", "($5)", "6"], [1200.5, -3, -4, -5, 6]),
        (["12,50 €", "3 €"], [12.5, 3]),
        (["USD 5", "USD 7.5"], [5, 7.5]),
        (["12%", "0.5 %", "0"], [0.12, 0.005, 0]),
        (["−3", "4-", "(5)", "+6", "１２", "1E+3", " 7 ", ".5"], [-3, -4, -5, 6, 12, 1000, 7, 0.5]),
        (["1", "", "NA", "n/a", "NaN", "null", "None", "-", "?", "#DIV/0!", " "], [1, *[NAN] * 10]),
        ([f"{mass} kg" for mass in range(20)], range(20)),
        (["1.234", "5.678"], [1.234, 5.678]),
    ],
)
def test_formatted_numbers_are_parsed(column_file, cells, expected):
    np.testing.assert_array_equal(read_table(column_file(cells)).get_column("x").values, expected)


@few_examples
@given(
    cents=st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=8),
    separators=st.sampled_from([",.", ".,", " ,", "'."]),
    template=st.sampled_from(["{}", "£{}", "{} €"]),
)
def test_currency_amounts_round_trip_with_any_separators(cents, separators, template):
    expected = [cent_count / 100 for cent_count in cents]
    translation = str.maketrans(",.", separators)
    cells = [template.format(f"{amount:,.2f}".translate(translation)) for amount in expected]
    assert read_table(pl.DataFrame({"x": cells})).get_column("x").values.tolist() == expected


def test_ambiguous_decimal_separator_is_resolved_from_the_file_or_rejected(file, small_blocks):
    ambiguous = "x;y\n" + "1.234;1\n" * 100
    with pytest.raises(InputError, match=r"line 2, column 'x': '1.234'.*--decimal"):
        read_table(file(ambiguous)).get_column("x")
    assert read_table(file(ambiguous), ReadOptions(decimal=",")).get_column("x").values[0] == 1234
    assert read_table(file(ambiguous + "1.5;1\n")).get_column("x").values[0] == 1.234
    assert read_table(file(ambiguous + "1,5;1\n")).get_column("x").values[0] == 1234
    assert read_table(file(ambiguous.replace(";1", ";0,5"))).get_column("x").values[0] == 1234
    assert read_table(file('x,y\n"1,234",1\n')).get_column("x").values[0] == 1234
    assert read_table(file("x;y\n" + "1;1\n" * 100 + "2,5;1\n")).get_column("x").values[-1] == 2.5


@pytest.mark.parametrize(
    "invalid_cell", ["about 7", "inf", "-Infinity", "1e999", "10k", "12%", "1,5", "true", "(5", "1.2.3"]
)
@pytest.mark.parametrize("row", [3, 90])
def test_one_invalid_number_is_missing_and_reported(file, small_blocks, invalid_cell, row):
    cells = [f"{index}.25" for index in range(100)]
    cells[row] = invalid_cell
    lines = [f"{cell}\t{index % 3}\n" for index, cell in enumerate(cells)]
    table = read_table(file("x\tother\n" + "".join(lines)))
    expected = np.arange(100) + 0.25
    expected[row] = NAN
    np.testing.assert_array_equal(table.get_column("x").values, expected)
    (diagnostic,) = table.diagnostics
    assert (diagnostic.column, diagnostic.count) == ("x", 1)
    if invalid_cell in ("inf", "-Infinity", "1e999"):
        assert diagnostic.kind == "infinite_cells"
    else:
        assert diagnostic.examples == (invalid_cell,)
        assert f"line {row + 2}" in str(diagnostic)
    assert table.drop({"x"}).diagnostics == ()
    assert invalid_cell in table.get_categorical("x").raw_values


def test_many_words_among_numbers_and_mixed_currencies_are_rejected(column_file):
    for cells in ([*map(str, range(100)), *["unknown"] * 60], ["$1", "$2", "$3", "€3", "€4"]):
        with pytest.raises(InputError, match="column 'x'"):
            read_table(column_file(cells)).get_column("x")


@pytest.mark.parametrize(
    "cells",
    [
        ["0", "1", "2"] * 10 + ["3+"] * 3,
        ["01234", "10001"] * 3,
        ["1.2.10", "1.3.11"] * 3,
        ["36 months", "60 months"] * 3,
    ],
)
def test_categories_that_resemble_numbers_or_dates_are_text(column_file, cells):
    assert read_table(column_file(cells)).get_column("x").kind == "text"


def test_column_type_can_be_decided_by_a_late_chunk(file, small_blocks):
    table = read_table(file("a,b,c,d\n" + "1,,NA,x\n" * 200 + "more,2.5,SE,x\n" * 200))
    assert table.get_column("a").raw_values == ("1", "more")
    np.testing.assert_array_equal(table.get_column("b").values, [NAN] * 200 + [2.5] * 200)
    assert table.get_column("c").raw_values == ("NA", "SE")


DATE_FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%d.%m.%Y", "%d-%m-%y", "%d %b %Y", "%B %d, %Y", "%a, %d-%b-%y"]
TIME_FORMATS = ["T%H:%M:%S%z", " %H:%M:%S%:z", " %I:%M:%S %p %z"]


@few_examples
@given(
    datetimes=st.lists(st.datetimes(datetime(1960, 1, 1), datetime(2025, 12, 31)), min_size=1, max_size=5),
    date_format=st.sampled_from(DATE_FORMATS),
    time_format=st.sampled_from(TIME_FORMATS),
    offset_minutes=st.sampled_from([0, 330, -240]),
)
def test_dates_match_the_standard_library(datetimes, date_format, time_format, offset_minutes):
    time_zone = timezone(timedelta(minutes=offset_minutes))
    datetimes = [value.replace(microsecond=0, tzinfo=time_zone) for value in datetimes]
    frame = pl.DataFrame({"x": [value.strftime(date_format + time_format) for value in datetimes]})
    column = read_table(frame, ReadOptions(dates="day-first")).get_column("x")
    assert column.kind == "date"
    assert column.values.tolist() == [value.timestamp() for value in datetimes]


def test_partial_dates_and_times_are_parsed(column_file):
    cells = {
        "2024-02": (2024, 2, 1),
        "Feb 2024": (2024, 2, 1),
        "3rd Sept 2021": (2021, 9, 3),
        "2024年2月29日": (2024, 2, 29),
        "2024-02-29": (2024, 2, 29),
        "2024-02-29 23:05": (2024, 2, 29, 23, 5),
        "45:10": (1970, 1, 2, 21, 10),
        "12:30 AM": (1970, 1, 1, 0, 30),
    }
    expected = [datetime(*fields, tzinfo=UTC).timestamp() for fields in cells.values()]
    np.testing.assert_array_equal(read_table(column_file([*cells, "n/a"])).get_column("x").values, [*expected, NAN])


def test_ambiguous_date_order_is_resolved_from_the_file_or_rejected(file, small_blocks):
    def read_first_month(text, **options):
        column = read_table(file(text), ReadOptions(**options)).get_column("x")
        return datetime.fromtimestamp(column.values[0], UTC).month

    ambiguous = "x,y\n" + "01/02/2024,a\n" * 60
    with pytest.raises(InputError, match=r"line 2, column 'x': '01/02/2024'.*--dates day-first"):
        read_first_month(ambiguous)
    assert read_first_month(ambiguous, dates="day-first") == 2
    assert read_first_month(ambiguous + "13/02/2024,a\n") == 2
    assert read_first_month(ambiguous, dates="month-first") == 1
    assert read_first_month(ambiguous.replace(",a", ",02/13/2024")) == 1
    with pytest.raises(InputError, match=r"line 82.*not a day-first date"):
        read_first_month(ambiguous + "13/02/2024,a\n" * 20 + "02/13/2024,a\n" * 10)
    with pytest.raises(InputError, match=r"line 12.*'2023-02-29' is not a date"):
        read_first_month("x,y\n" + "2023-02-28,a\n" * 10 + "2023-02-29,a\n" * 2)


def test_invalid_number_alone_in_the_last_chunk_is_reported(monkeypatch):
    monkeypatch.setattr(frames, "get_chunk_size", lambda column_count: 50)
    (diagnostic,) = read_table(pl.DataFrame({"x": [*map(str, range(50)), "oops"]})).diagnostics
    assert "'oops' (first in row 51)" in str(diagnostic)
