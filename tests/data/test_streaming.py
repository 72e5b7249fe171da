"""Encoding a file chunk by chunk, and writing predictions as CSV."""

import csv
import io

import numpy as np
import polars as pl
import pytest

from tautnet.common.errors import InputError
from tautnet.data import CsvWriter, EncodedStream, Encoding


@pytest.fixture(scope="module")
def encoding():
    return Encoding.learn(pl.DataFrame({"x": np.arange(30.0), "country": ["NA", "SE", "NO"] * 10}))


def parse_csv(buffer):
    return list(csv.reader(io.StringIO(buffer.getvalue().decode(), newline="")))


def test_stream_yields_one_matrix_row_for_each_data_row(file, small_blocks, encoding):
    rows = []
    for index in range(300):
        country = ["NA", "FI", ""][index % 3]
        x = index % 30 if index % 5 else ""
        rows.append(f"{country};{index:04};{x}\n")
    path = file("Country;key;x\n" + "".join(rows))
    stream = EncodedStream(encoding, path, keep=["KEY"])
    batches = list(stream)
    expected, counts = encoding.encode(path)
    assert len(batches) > 5
    np.testing.assert_array_equal(np.vstack([matrix for matrix, _ in batches]), expected)
    assert [key for _, [keys] in batches for key in keys] == [f"{index:04}" for index in range(300)]
    assert stream.rows == 300
    assert stream.kept_names == ("key",)
    assert stream.counts == counts
    assert counts.missing == {"x": 60, "country": 100}
    assert counts.unseen == {"country": 100}


def test_empty_rows_of_a_frame_are_kept(encoding):
    assert len(encoding.encode(pl.DataFrame({"x": [None, None], "country": [None, None]}))[0]) == 2


def test_header_only_file_yields_no_rows(file, encoding):
    path = file("x,country\n")
    assert list(EncodedStream(encoding, path)) == []
    assert encoding.encode(path)[0].shape == (0, 4)


def test_missing_columns_and_invalid_cells_raise(file, encoding):
    with pytest.raises(InputError, match="no column 'country'"):
        EncodedStream(encoding, file("x,y\n1,2\n"))
    with pytest.raises(InputError, match="Unknown column 'key'"):
        EncodedStream(encoding, file("x,country\n1,SE\n"), keep=["key"])
    with pytest.raises(InputError, match="line 2, column 'x': 'many' is not a number"):
        list(EncodedStream(encoding, file("x,country\nmany,SE\n")))


@pytest.mark.parametrize("cell", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r1", " =1", "-1-1", "＝1", "-1\n=2"])
def test_formulas_are_escaped(cell):
    buffer = io.BytesIO()
    CsvWriter(buffer, [cell]).write([np.array([cell])])
    assert parse_csv(buffer) == [["'" + cell]] * 2


def test_other_values_are_written_unchanged():
    labels = ["-5", "-1.5e-3", "+3", "-1,5", "-12%", "-", "007", 'a "b", c\nd', "東京"]
    numbers = np.linspace(-1, 1, len(labels), dtype=np.float32) / 3
    buffer = io.BytesIO()
    writer = CsvWriter(buffer, ["label", "label", "number"])
    for dtype in (str, object):
        writer.write([np.array(labels, dtype), pl.Series(labels), numbers])
    header, *rows = parse_csv(buffer)
    assert header == ["label", "label", "number"]
    assert [row[:2] for row in rows] == [[label, label] for label in labels] * 2
    assert [np.float32(row[2]) for row in rows] == numbers.tolist() * 2
