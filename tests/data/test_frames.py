"""Tables with stored types: frames of every library, lists of dicts and Parquet files."""

import pickle
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tautnet.data import read_table
from tautnet.data.io.cells import NumberCells, SeriesCells

NAN = float("nan")
RECORDS = [
    {"size": 1.5, "count": 1, "town": "Oslo", "day": datetime(2024, 1, 2), "flag": True, "price": "$5"},
    {"size": None, "count": 7, "town": None, "day": None, "flag": False, "price": "$1,200.50"},
]
CONVERTERS = {
    "dicts": list,
    "pandas": pd.DataFrame,
    "nullable pandas": lambda records: pd.DataFrame(records).convert_dtypes(),
    "pandas with PyArrow": lambda records: pd.DataFrame(records).convert_dtypes(dtype_backend="pyarrow"),
    "pandas objects": lambda records: pd.DataFrame(records).astype(object),
    "Polars": pl.DataFrame,
    "PyArrow table": pa.Table.from_pylist,
    "PyArrow batch": pa.RecordBatch.from_pylist,
}


@pytest.mark.parametrize("repeat_count", [3, 300])
@pytest.mark.parametrize("library", CONVERTERS)
def test_every_library_gives_the_same_columns(library, repeat_count):
    table = read_table(CONVERTERS[library](RECORDS * repeat_count))
    table = pickle.loads(pickle.dumps(table))
    numbers = {"size": [1.5, NAN], "count": [1, 7], "day": [1704153600, NAN], "price": [5, 1200.5]}
    for name, expected in numbers.items():
        np.testing.assert_array_equal(table.get_column(name).values, expected * repeat_count)
    for name, expected in {"town": ["oslo", ""], "flag": ["true", "false"], "count": ["1", "7"]}.items():
        column = table.get_categorical(name)
        assert [column.raw_values[code].lower() for code in column.codes] == expected * repeat_count
    assert table.diagnostics == ()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_are_formatted_alike_with_and_without_polars(dtype):
    values = np.array(
        [0, 0.1, -2.5, 7, NAN, np.inf, *(1.5 * 10.0 ** np.arange(-9, 20)), *10.0 ** np.arange(-9, 20)], dtype
    )
    formatted = []
    for cells in (NumberCells(values), SeriesCells(pl.Series(values))):
        indices, raw_values = cells.encode_categories()
        formatted.append([raw_values[index] for index in indices])
    assert formatted[0] == formatted[1]


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]", "category"])
def test_float32_categories_keep_their_shortest_text(dtype):
    frame = pd.DataFrame({"dose": np.float32([0.1, 0.2])}).astype(dtype)
    assert read_table(frame).get_categorical("dose").raw_values == ("0.1", "0.2")


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.Series([date(1970, 1, 2), None], dtype="date32[pyarrow]"), [86400, NAN]),
        (pd.to_timedelta([100, 900], "ns"), [1e-7, 9e-7]),
        (pd.PeriodIndex(["1970-02", None], freq="M"), [31 * 86400, NAN]),
        (pd.PeriodIndex(["1970Q2", None], freq="Q"), [90 * 86400, NAN]),
        (pd.to_datetime(["1970-01-01 06:30+05:30", None]), [3600, NAN]),
    ],
)
def test_temporal_types_are_read_from_frames_and_parquet(tmp_path, column, expected):
    frame = pd.DataFrame({"x": column})
    frame.to_parquet(tmp_path / "a.parquet")
    for data in (frame, tmp_path / "a.parquet"):
        np.testing.assert_array_equal(read_table(data).get_column("x").values, expected)


@pytest.mark.parametrize("array", [pa.array(["{}"], pa.json_()), pa.array([Decimal(1)], pa.decimal256(50, 3))])
def test_unsupported_parquet_column_is_named_only_if_it_is_read(tmp_path, array):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"other": array, "x": [7]}), path)
    table = read_table(path, kinds={"x": "number"})
    assert (table.get_numeric("x").values.tolist(), table.diagnostics) == ([7], ())
    assert [diagnostic.column for diagnostic in read_table(path).diagnostics] == ["other"]


def test_int96_dates_may_exceed_the_range_of_nanoseconds(tmp_path):
    path = tmp_path / "a.parquet"
    dates = [datetime(1500, 1, 1), datetime(9999, 12, 31)]
    pq.write_table(pa.table({"x": dates}), path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_table(path).get_column("x").values.tolist() == [day.replace(tzinfo=UTC).timestamp() for day in dates]


FORK_PROGRAM = """
import os, signal, datetime as dt, pandas as pd, polars as pl, pyarrow as pa
from tautnet import InputError
from tautnet.data import read_table

record = {"size": 1.5, "town": "Oslo", "day": dt.datetime(2024, 1, 2), "iso": "2024-01-02", "plain": "2.5", "n": 1}
records = [record, dict.fromkeys(record)] * 400
formats = {name: read_table(records).get_column(name).format for name in record}
frames = [records, pd.DataFrame(records), pl.DataFrame(records), pa.Table.from_pylist(records)]
if os.fork() == 0:
    signal.alarm(20)
    for frame in frames:
        columns = read_table(frame, kinds=formats).load_columns(formats)
        is_same_day = columns["iso"].values[0] == columns["day"].values[0]
        print(columns["town"].raw_values[0], columns["plain"].values[0], is_same_day)
    for data in ([{"size": "$5"}], "a.csv"):
        try:
            read_table(data, kinds=formats).load_columns({"size": formats["size"]})
        except InputError as error:
            print("forkserver" in error.remedy, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork")
def test_forked_process_reads_typed_columns_and_never_hangs():
    output = subprocess.check_output([sys.executable, "-W", "ignore", "-c", FORK_PROGRAM], text=True)
    assert output.splitlines() == ["Oslo 2.5 True"] * 4 + ["True"] * 2
