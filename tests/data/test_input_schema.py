"""New rows are read in the format of the training columns, also after a round trip through the model file."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from serialization_helpers import dump_encoding, parse_encoding

from tautnet.data import EncodedStream, Encoding, ReadOptions, read_table


def learn_and_reload(data, options=None, **keywords):
    encoding = Encoding.learn(read_table(data, options) if options else data, **keywords)
    restored = parse_encoding(dump_encoding(encoding))
    assert restored == encoding
    return restored


def assert_file_encodes_like(encoding, path, expected_rows):
    expected = encoding.encode(expected_rows)[0]
    np.testing.assert_array_equal(encoding.encode(path)[0], expected)
    np.testing.assert_array_equal(np.vstack([matrix for matrix, _ in EncodedStream(encoding, path)]), expected)


def test_decimal_mark_is_stored(file):
    encoding = learn_and_reload(file("km\n750\n1.500\n3.200\n8.000\n"), ReadOptions(decimal=","))
    assert_file_encodes_like(encoding, file("km\n5.250\n750\n"), pl.DataFrame({"km": [5250, 750]}))


def test_date_order_is_stored(file):
    encoding = learn_and_reload(file("day\n13/01/2023\n02/06/2023\n25/12/2023\n"))
    expected_rows = pl.DataFrame({"day": [datetime(2023, 4, 3)]})
    assert_file_encodes_like(encoding, file("day,exported\n03/04/2023,12/25/2023\n"), expected_rows)


def test_time_zone_is_stored(file):
    naive = pl.DataFrame({"time": [datetime(2024, 1, 1) + timedelta(hours=5 * index) for index in range(40)]})
    aware = naive.with_columns(pl.col("time").dt.replace_time_zone("Asia/Tokyo"))
    encoding = learn_and_reload(aware)
    np.testing.assert_array_equal(encoding.encode(naive)[0], encoding.encode(aware)[0])
    assert_file_encodes_like(encoding, file("time\n2024-01-01 05:00\n"), aware[1:2])


def test_missing_value_words_are_stored(file):
    encoding = learn_and_reload(file("x\n1\n2\nabsent\n4\nabsent\n"), missing=["absent"])
    path = file("x\nabsent\nabsent\n3\n")
    assert_file_encodes_like(encoding, path, pl.DataFrame({"x": [None, None, 3]}))
    assert encoding.encode(path)[1].diagnostics == []


def test_columns_without_the_fields_of_format_3_keep_their_behavior():
    training = pl.DataFrame({"rate": [0.5, 1, 1.5] * 4, "dose": [0.1, 0.1, 0.3] * 4})
    record = dump_encoding(Encoding.learn(training, categorical=["dose"]))
    for column in record["columns"]:
        for key in ("format", "missing_values", "row_count", "quantiles", "unknown_value", "matches_float32"):
            column.pop(key, None)
    encoding = parse_encoding(record)
    matrix, counts = encoding.encode(pl.DataFrame({"rate": ["1%"] * 50, "dose": [float(np.float32(0.3))] * 50}))
    np.testing.assert_array_equal(matrix[:1], encoding.encode(pl.DataFrame({"rate": [0.01], "dose": [0.1]}))[0])
    assert [diagnostic.kind for diagnostic in counts.diagnostics] == ["unseen_categories"]


def test_unreadable_cell_has_one_diagnostic(file):
    encoding = learn_and_reload(pl.DataFrame({"size": range(30)}))
    path = file("Size\n" + "5\n10\n20\n" * 5 + "80 - 95\n")
    stream = EncodedStream(encoding, path)
    list(stream)
    [diagnostic] = stream.diagnostics
    assert (diagnostic.kind, diagnostic.count, diagnostic.examples) == ("unreadable_cells", 1, ("80 - 95",))
    assert encoding.encode(path)[1].diagnostics == [diagnostic]


def test_stream_keeps_every_record(file):
    encoding = learn_and_reload(pl.DataFrame({"kind": ["a", "b", "Total"] * 4, "x": range(12)}))
    expected_rows = pl.DataFrame({"kind": ["a", None, "b", "Total"], "x": [1, None, 2, 3]})
    assert_file_encodes_like(encoding, file("kind,x\na,1\n,\nb,2\nTotal,3\n"), expected_rows)
    array = np.arange(6.0).reshape(3, 2)
    assert_file_encodes_like(learn_and_reload(array), file("0.5,1\n2,3\n4,5\n"), [[0.5, 1], [2, 3], [4, 5]])


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, list])
def test_frames_and_records_give_the_same_encoding(convert):
    records = [{"x": index / 2, "kind": "abc"[index % 3]} for index in range(12)]
    expected = Encoding.learn(pl.DataFrame(records))
    assert learn_and_reload(convert(records)) == expected
    np.testing.assert_array_equal(expected.encode(convert(records))[0], expected.encode(pl.DataFrame(records))[0])
