"""New rows are read by the formats of the training rows, and typed cells are never parsed as text."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tautnet.common.errors import InputError
from tautnet.data import ReadOptions, read_table
from tautnet.data.io.column_builder import ColumnStream
from tautnet.data.io.open import open_source
from tautnet.data.schema.columns import ColumnFormat

NAN = float("nan")
COMMA = ColumnFormat("number", decimal=",")
PERIOD = ColumnFormat("number", decimal=".")
DAY_FIRST = ColumnFormat("date", date_order="day-first", time_zone="")


def read_new_rows(data, options=None, **specs):
    """Return the values of the column x, and the kinds of the diagnostics."""
    table = read_table(data, options, kinds=specs)
    values = table.load_columns(specs)["x"].values
    return values.tolist(), [diagnostic.kind for diagnostic in table.get_diagnostics(specs)]


def get_timestamp(*fields, zone=UTC):
    return datetime(*fields, tzinfo=zone).timestamp()


def test_columns_carry_the_formats_that_reading_settled(file):
    table = read_table(file("a;b;c;d\n1,5 €;13/01/2024;2024-01-01T10:00:00+09:00;1\n2 €;01/02/2024;;2\n"))
    assert table.get_column("a").format == ColumnFormat("number", decimal=",", unit="€")
    assert table.get_column("b").format == ColumnFormat("date", date_order="day-first", time_zone="", latest_year=2073)
    assert table.get_column("c").format.time_zone == "+09:00"
    assert table.get_column("d").format == ColumnFormat("number")


@pytest.mark.parametrize(
    ("text", "spec", "expected", "kinds"),
    [
        ("x\n5.250\n750\n", COMMA, [5250, 750], []),
        ("x\n5.250\n750\n", PERIOD, [5.25, 750], []),
        ("x,unused\n5.250,1.5\n", COMMA, [5250], []),
        ("x\n5.25\n", COMMA, [5.25], []),
        ("x\n5.250\n0.5\n", COMMA, [5.25, 0.5], ["conflicting_format"]),
        ("x;unused\n1.250;1,5\n", PERIOD, [1.25], []),
        ("x,unused\n03/04/2023,12/25/2023\n", DAY_FIRST, [get_timestamp(2023, 4, 3)], []),
        ("x\n04/25/2023\n", DAY_FIRST, [get_timestamp(2023, 4, 25)], []),
        (
            "x\n03/04/2023\n04/25/2023\n",
            DAY_FIRST,
            [get_timestamp(2023, 3, 4), get_timestamp(2023, 4, 25)],
            ["conflicting_format"],
        ),
    ],
)
def test_training_format_applies_unless_the_cells_contradict_it(file, text, spec, expected, kinds):
    assert read_new_rows(file(text), x=spec) == (expected, kinds)
    if "unused" not in text:
        assert read_new_rows([{"x": cell} for cell in text.split()[1:]], x=spec) == (expected, kinds)


def test_other_sources_of_a_format(file):
    unknown = ColumnFormat("number")
    assert read_new_rows(file("x\n5.250\n"), ReadOptions(decimal="."), x=COMMA) == ([5.25], [])
    assert read_new_rows(file("x;y\n1,250;2,5\n"), x=PERIOD, y=PERIOD) == ([1250], ["conflicting_format"])
    assert read_new_rows(file("x\ty\n1.250\t2\n"), x=unknown, y=COMMA) == ([1250], [])
    assert read_new_rows(file("x\tunused\n1.250\t2,5\n"), x=unknown) == ([1.25], [])
    assert read_new_rows(file("x\tunused\n1.250\t2,5\n"), x="number") == ([1250], [])


def test_period_among_three_digit_integers_is_ambiguous(file):
    with pytest.raises(InputError, match=r"'1.250' may have a decimal or a thousands mark.*--decimal"):
        read_table(file("price\tx\n1.250\t1\n950\t2\n")).get_column("price")
    assert read_table(file("x\n1.253\n2\n-999\n")).get_column("x").values[0] == 1.253


@pytest.mark.parametrize("row_count", [2, 600])
def test_naive_times_are_read_in_the_training_zone(row_count):
    times = pd.DatetimeIndex(["2024-01-15 09:00", "2024-07-15 09:00"] * (row_count // 2))
    aware = pd.DataFrame({"x": times.tz_localize("Europe/Oslo")})
    column = read_table(aware).get_column("x")
    assert column.values[:2].tolist() == [get_timestamp(2024, 1, 15, 8), get_timestamp(2024, 7, 15, 7)]
    for new_rows in (
        pd.DataFrame({"x": times}),
        pd.DataFrame({"x": times.astype(str)}),
        pd.DataFrame({"x": times.strftime("%d %b %Y %H:%M")}),
        pd.DataFrame({"x": aware["x"].astype(str)}),
        pd.DataFrame({"x": aware["x"].dt.tz_convert("Asia/Tokyo")}),
        pl.from_pandas(aware),
        [{"x": value} for value in times.to_pydatetime()],
    ):
        assert read_new_rows(new_rows, x=column.format) == (column.values.tolist(), [])
    assert read_new_rows(pd.DataFrame({"x": times}), x="date")[0][0] == get_timestamp(2024, 1, 15, 9)


@pytest.mark.parametrize(
    "cell", ["2024-01-15T09:00:00+09:00", "15 Jan 2024 9:00+0900", datetime(2024, 1, 15, 9, tzinfo=ZoneInfo("Japan"))]
)
def test_aware_times_keep_their_wall_clock_if_training_had_no_zone(cell):
    assert read_new_rows([{"x": cell}], x=DAY_FIRST) == ([get_timestamp(2024, 1, 15, 9)], ["ignored_time_zone"])


def test_two_digit_years_are_nearest_to_the_training_years():
    column_format = read_table([{"x": "15/03/1952"}, {"x": "20/07/1999"}]).get_column("x").format
    new_rows = [{"x": "01/02/45"}, {"x": "01/02/03"}]
    assert read_new_rows(new_rows, x=column_format)[0] == [get_timestamp(1945, 2, 1), get_timestamp(2003, 2, 1)]
    assert read_new_rows([{"x": "13/02/45"}], x="date")[0] == [get_timestamp(2045, 2, 13)]


@pytest.mark.parametrize("options", [None, ReadOptions(decimal=",")])
def test_typed_objects_are_not_parsed_as_text(options):
    frame = pd.DataFrame(
        {
            "decimal": [Decimal("1.125"), Decimal("2.375"), Decimal(4), None],
            "mixed": [1.125, "2,5", 0.25, "3,5"],
            "text": ["1,5", "2,5", "3,25", "4,5"],
        }
    )
    table = read_table(frame, options)
    np.testing.assert_array_equal(table.get_column("decimal").values, [1.125, 2.375, 4, NAN])
    assert table.get_column("mixed").values.tolist() == [1.125, 2.5, 0.25, 3.5]
    assert table.diagnostics == ()


def test_date_time_and_duration_objects_are_typed():
    table = read_table(
        [{"a": date(1970, 1, 2), "b": time(1, 30), "c": timedelta(minutes=2)}, {"a": pd.NaT, "c": pd.NA}]
    )
    for name, value in {"a": 86400, "b": 5400, "c": 120}.items():
        np.testing.assert_array_equal(table.get_column(name).values, [value, NAN])


@pytest.mark.parametrize(
    ("spec", "cells"),
    [
        (ColumnFormat("number"), ["1", "-2.5", "007", "NA", "0.1234"]),
        (COMMA, ["12", "", "-3"]),
        (DAY_FIRST, ["2024-02-29", "n/a"]),
        (DAY_FIRST, ["2024-02-29T23:59:01.25", "1900-01-01 00:00:00"]),
        (ColumnFormat("date", time_zone="Asia/Tokyo"), ["2024-02-29T10:00:00Z", "2024-02-29T10:00:00-03:30"]),
    ],
)
def test_plain_text_is_read_alike_in_few_and_many_rows(spec, cells):
    few_values, _ = read_new_rows([{"x": cell} for cell in cells], x=spec)
    many_values, _ = read_new_rows([{"x": cell} for cell in cells * 300], x=spec)
    np.testing.assert_array_equal(few_values, many_values[: len(cells)])


def test_few_amounts_with_one_unit_are_numbers(column_file):
    column = read_table(column_file(["4GB", "8GB", "16GB", "32GB"] * 9)).get_column("x")
    assert (column.values[:4].tolist(), column.unit) == ([4, 8, 16, 32], "GB")
    assert read_new_rows([{"x": "24GB"}, {"x": "12"}], x=column.format) == ([24, 12], [])
    for cells in (["1st", "2nd", "3rd"], ["128GB", "256GB", "512GB", "1TB"], ["1", "1a", "2a", "3a"]):
        assert read_table(column_file(cells * 9)).get_column("x").kind == "text"


def test_listed_words_and_codes_are_missing_in_training_and_new_rows(file):
    text = "x,when,town\n" + "1.5,2024-01-01,Oslo\nUnknown,unknown,unknown\n-200.0,-200,-200\n" * 9
    table = read_table(file(text), ReadOptions(missing=["unknown", -200]))
    column = table.get_column("x")
    np.testing.assert_array_equal(column.values[:3], [1.5, NAN, NAN])
    assert np.isnan(table.get_column("when").values).sum() == 18
    assert table.get_column("town").raw_values == ("Oslo", "")
    assert table.diagnostics == ()
    values, kinds = read_new_rows([{"x": -200}, {"x": "unknown"}, {"x": 2}], x=column.format)
    np.testing.assert_array_equal(values, [NAN, NAN, 2])
    assert kinds == []


def test_one_error_lists_all_unreadable_columns(file):
    path = file("a,ok,b\n" + "".join(f"{index},1,{index}\n" for index in range(85)) + "bad,1,worse\n" * 15)
    message = r"2 columns cannot be read: 'a', 'b'.*line 87.*'bad'.*15 of the column's 100.*'worse'.*--missing"
    table = read_table(path)
    with pytest.raises(InputError, match=message):
        table.check_readable(table.names)
    specs = dict.fromkeys(table.names, "number")
    with pytest.raises(InputError, match=message):
        list(ColumnStream(open_source(path, ReadOptions(), []), ReadOptions(), specs))


def test_stream_tolerates_unreadable_cells_in_its_first_chunk(file, small_blocks):
    path = file("x\n" + "80 - 95\n" * 20 + "12345.5\n" * 400)
    stream = ColumnStream(open_source(path, ReadOptions(), ["x"]), ReadOptions(), {"x": PERIOD})
    values = np.concatenate([columns["x"].values for _, columns in stream])
    np.testing.assert_array_equal(values, [NAN] * 20 + [12345.5] * 400)
    (diagnostic,) = stream.diagnostics
    assert (diagnostic.count, diagnostic.examples) == (20, ("80 - 95",))


@pytest.mark.parametrize(
    "field", [{"decimal": ";"}, {"date_order": "x"}, {"time_zone": "../x"}, {"time_zone": "+99:00"}, {"latest_year": 0}]
)
def test_invalid_format_is_rejected(field):
    with pytest.raises(InputError):
        ColumnFormat("date", **field)
