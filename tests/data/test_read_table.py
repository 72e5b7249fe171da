"""Reading files and frames: each variant of a table gives the same result, and each malformed one a located error."""

import csv
import errno
import gzip
import io
import subprocess
import sys
import tracemalloc
import zipfile
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tautnet.common.errors import InputError
from tautnet.common.limits import LIMITS
from tautnet.data import EncodedStream, Encoding, ReadOptions, read_labelled, read_table
from tautnet.data.io import delimited

HEADER = ["size", "town", "day", "sold"]
TOWNS = ["Åre", "São Paulo", "東京"]
LABELS = ["yes", "no"]
ROWS = [
    [f"{1000 + 37.25 * index}", TOWNS[index % 3], f"2024-03-{1 + index:02}", LABELS[index % 2]] for index in range(24)
]
CLEAN_CSV = "".join(",".join(row) + "\n" for row in [HEADER, *ROWS])
CLEAN_LINES = CLEAN_CSV.splitlines(keepends=True)


def read_and_encode(data):
    """Return the encoded inputs and the targets, as lists."""
    labeled = read_labelled(data, "sold")
    matrix, _ = Encoding.learn(labeled.table).encode(labeled.table)
    return matrix.tolist(), labeled.y.tolist()


def format_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def build_xlsx(sheets, first_row=0, first_column=0):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "yyyy-mm-dd"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows, first_row):
                sheet.write_row(row_index, first_column, row)
    return content.getvalue()


TYPED_ROWS = [HEADER, *([float(size), town, date.fromisoformat(day), sold] for size, town, day, sold in ROWS)]
FILE_VARIANTS = {
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "pipes": CLEAN_CSV.replace(",", "|"),
    "decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "CRLF": CLEAN_CSV.replace("\n", "\r\n"),
    "CR": CLEAN_CSV.replace("\n", "\r"),
    "no final newline": CLEAN_CSV.rstrip(),
    "all quoted": format_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "quoted among spaces": "".join(" , ".join(f'"{cell}"' for cell in row) + "\n" for row in [HEADER, *ROWS]),
    "spaces": CLEAN_CSV.replace(",", " , "),
    "title": "Sales, March\n\n" + CLEAN_CSV,
    "padded title": "Sales,,,\nMade,2024-04-01,,\n,,,\n" + CLEAN_CSV,
    "group names": "House,Place,,Result\n" + CLEAN_CSV,
    "separator line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "empty rows": "".join([*CLEAN_LINES[:4], "\n", ",,,\n", "  \n", *CLEAN_LINES[4:], ",,,\n\n"]),
    "empty columns": "".join(f",{line.rstrip()},,\n" for line in CLEAN_LINES),
    "trailing separators": "".join([CLEAN_LINES[0], *(line.replace("\n", ",\n") for line in CLEAN_LINES[1:])]),
    "totals": CLEAN_CSV + "Total,,,\n",
    "uppercase header": CLEAN_LINES[0].upper() + "".join(CLEAN_LINES[1:]),
    "decomposed accents": CLEAN_CSV.replace("ã", "a\u0303", 1),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "xlsx": build_xlsx({"Data": TYPED_ROWS}),
    "xlsx of text": build_xlsx({"Data": [HEADER, *ROWS]}),
    "xlsx after notes": build_xlsx(
        {"Notes": [["a", "b"], ["c", "d"]], "Data": [["Sales"], [], *TYPED_ROWS]}, first_row=2, first_column=1
    ),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
@pytest.mark.parametrize("block_size", [200, 1 << 20])
def test_every_file_variant_matches_the_clean_csv(file, monkeypatch, variant, block_size):
    expected_matrix, expected_y = read_and_encode(file(CLEAN_CSV))
    path = file(FILE_VARIANTS[variant])
    monkeypatch.setattr(delimited, "BLOCK_SIZE", block_size)
    assert read_and_encode(path) == (expected_matrix, expected_y)
    encoding = Encoding.learn(read_labelled(file(CLEAN_CSV), "sold").table)
    streamed = np.vstack([matrix for matrix, _ in EncodedStream(encoding, path)])
    records_without_data = {"empty rows": [3, 25], "totals": [24]}.get(variant, [])  # prediction keeps them
    assert np.delete(streamed, records_without_data, axis=0).tolist() == expected_matrix


def test_frames_and_parquet_match_the_clean_csv(file, tmp_path):
    path = file(CLEAN_CSV)
    typed = pl.read_csv(path, try_parse_dates=True)
    parquet_path = tmp_path / "glob [characters].parquet"
    typed.write_parquet(parquet_path)
    extension_typed = pd.read_csv(path, parse_dates=["day"])
    extension_typed = extension_typed.astype({"town": "category", "size": "Float64", "sold": object})
    extension_typed["day"] = extension_typed["day"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    untyped = pl.read_csv(path, infer_schema=False)
    for data in (typed, typed.lazy(), untyped, parquet_path, pd.read_csv(path), extension_typed):
        assert read_and_encode(data) == read_and_encode(path)


def test_nullable_mixed_and_nested_frame_columns_are_read():
    frame = pd.DataFrame(
        {
            0: pd.array([1, None, 3], "Int64"),
            "mixed": [1.5, "2", None],
            "flag": pd.array([True, None, False], "boolean"),
            "wait": pd.to_timedelta([1, 2, None], unit="m"),
            "seen": [datetime(1970, 1, 2), None, datetime(1970, 1, 3)],
            "grade": pd.Categorical([1, 2, 1]),
        }
    )
    table = read_table(frame)
    for name, expected in {"0": [1, None, 3], "mixed": [1.5, 2, None], "wait": [60, 120, None]}.items():
        np.testing.assert_array_equal(table.get_column(name).values, np.array(expected, float))
    np.testing.assert_array_equal(table.get_column("seen").values, [86400, np.nan, 172800])
    assert table.get_column("grade").kind == "text"
    assert table.get_categorical("flag").raw_values == ("True", "", "False")

    table = read_table(pl.DataFrame({"tags": [[1], [2]], "cost": [Decimal("1.25"), Decimal("2.50")]}))
    assert table.get_column("cost").values.tolist() == [1.25, 2.5]
    assert "'tags' holds List" in str(table.diagnostics[0])


def test_gzipped_standard_input_can_be_read_twice(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN_CSV.encode()))))
    table = read_table("-")
    assert table.get_numeric("size").values[1] == 1037.25
    assert table.get_categorical("size").raw_values[1] == "1037.25"


def test_diagnostics_count_skipped_rows_and_columns(file):
    table = read_table(file("Sales\n\na,b,\n1,2,\n,,\n\n3,4,\n5,6,\nTotal,12,\n"))
    assert len(table) == 3
    assert table.names == ("a", "b")
    assert tuple(map(str, table.diagnostics)) == (
        "Skipped 1 line above the header.",
        "Skipped 2 empty rows.",
        "Skipped the totals in line 9.",
        "Skipped 1 empty column with no name.",
    )


@pytest.mark.parametrize("rows", ["Total,9\nPart,1\nPart,2\nTotal,30\n", "Part,5\nHalf,4\nPart,6\nTotal,3\n"])
def test_category_named_total_is_not_skipped(file, rows):
    assert len(read_table(file("cover,claims\n" + rows))) == 4


def test_single_column_keeps_missing_values_and_decimal_commas(file):
    table = read_table(file("x\n1,5\n\n2,5\n\n\n"), kinds={"x": "number"})
    np.testing.assert_array_equal(table.get_numeric("x").values, [1.5, np.nan, 2.5])


def test_encodings_other_than_utf8_must_be_specified(file):
    text = "town,n\n" + "Oslo,1\n" * 100 + "Åre,2\n"
    with pytest.raises(InputError, match=r"line 102 is not UTF-8 text.*--encoding"):
        read_table(file(text.encode("cp1252")))
    for encoding in ("cp1252", "utf-16"):
        table = read_table(file(text.encode(encoding)), ReadOptions(encoding))
        assert table.get_categorical("town").raw_values == ("Oslo", "Åre")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", r"line 3 has 2 cell\(s\), and the header has 3"),
        ("a,b\n1,2\n4\n6,7,8\n1,2\n", r"line 3 has 1 cell"),
        ('a,b\n"x\ny",2\n1,2\n4,5,6\n', r"line 5 has 3 cell"),
        ("a,b\n1,2,3\n4,5,6\n7,8,9\n", r"line 2 has 3 cell"),
        ('a,b\n1,2\n3,"open\n5,6\n', "line 3 has a quote that does not close"),
        ("a,b, a\n1,2,3\n", "line 1: columns 1 and 3 are both named 'a'"),
        ("a,b\n1,2\na,b\n3,4\n", "line 3 repeats the header"),
        ("a,b\n1,2\n".encode("utf-16"), "--encoding utf-16"),
        (gzip.compress(CLEAN_CSV.encode())[:-20], "cannot be read"),
        (b"PK\x03\x04 and no more", "not a readable xlsx"),
        (FILE_VARIANTS["xlsx"][:-40], "not a readable xlsx"),
        (b"PAR1\x15 and no more PAR1", "not a readable Parquet"),
        (b"\xd0\xcf\x11\xe0....", "old or password-protected"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_malformed_files_are_rejected(file, content, message):
    path = file(content)
    with pytest.raises(InputError, match=message) as error:
        read_table(path)
    assert path.name in str(error.value)


def test_invalid_paths_and_options_are_reported(file, tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(InputError, match="cannot be read"):
            read_table(path)
    with pytest.raises(InputError, match="Did you mean 'Data'"):
        read_table(file(FILE_VARIANTS["xlsx"]), ReadOptions(sheet="Date"))
    with pytest.raises(InputError, match="Check --encoding"):
        read_table(file(CLEAN_CSV), ReadOptions(encoding="klingon"))
    for option in ({"separator": ";;"}, {"decimal": "'"}, {"dates": "year-first"}):
        with pytest.raises(InputError):
            ReadOptions(**option)


def test_workbook_keeps_full_precision_and_row_numbers(file):
    values = [1.25e-12, 0.1234567890123456, 123456789012.5, 7]
    rows = [[value, "007"] for value in values]
    table = read_table(file(build_xlsx({"Data": [["x", "code"], *rows]}, first_row=3)))
    assert table.get_numeric("x").values.tolist() == values
    assert table.get_categorical("code").raw_values == ("007",)
    assert table.format_location(1, "x").endswith("row 6, column 'x'")


def test_size_limits_are_enforced(file, monkeypatch):
    with pytest.raises(InputError, match="10,001 columns, and the limit is 10,000"):
        read_table(file(",".join(f"c{index}" for index in range(10_001)) + "\n"))
    with pytest.raises(InputError, match="16,384 columns"):
        read_table(file(build_xlsx({"Data": [["x", *[None] * 16_382, "y"]]})))
    oversized_archive = io.BytesIO()
    with zipfile.ZipFile(oversized_archive, "w") as archive:
        archive.writestr("xl/sheet.xml", "")
        archive.infolist()[0].file_size = 2_100_000_000
    with pytest.raises(InputError, match="the limit is 2 GB"):
        read_table(file(oversized_archive.getvalue()))
    monkeypatch.setitem(LIMITS, "rows", 24)
    assert len(read_table(file(CLEAN_CSV + "\n" * 50))) == 24
    for data in (file(CLEAN_CSV + CLEAN_LINES[1]), pl.DataFrame({"x": range(25)})):
        with pytest.raises(InputError, match="25 rows, and the limit is 24"):
            read_table(data)


CELLS = st.text(st.sampled_from('ax^,;"\n é'), max_size=5).map(lambda cell: cell.replace('" ', '"').strip(" "))


@settings(max_examples=120, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    cell_pairs=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=40),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_writer_output_round_trips_across_block_boundaries(file, small_blocks, cell_pairs, quoting):
    rows = [[first, f"r{index}", second] for index, (first, second) in enumerate(cell_pairs)]
    path = file(format_csv([["first", "row", "second"], *rows], quoting=quoting))
    table = read_table(path, ReadOptions(separator=","), categorical=["first", "row", "second"])
    for name, expected in zip(table.names, zip(*rows, strict=True), strict=True):
        column = table.get_categorical(name)
        assert tuple(column.raw_values[code] for code in column.codes) == expected


def test_quote_inside_an_unquoted_cell_is_literal(file, small_blocks):
    table = read_table(file("part,n\n" + '5" pipe,1\nbolt,2\n' * 75))
    assert table.get_categorical("part").raw_values == ('5" pipe', "bolt")
    assert len(table) == 150


def test_encoding_arrays_does_not_import_polars():
    program = (
        "import sys, numpy as np; from tautnet.data import Encoding, ReadOptions; x = np.eye(3)\n"
        "from tautnet.model.serialization.convert_encoding import deserialize_encoding, serialize_encoding\n"
        "deserialize_encoding(serialize_encoding(Encoding.learn(x, categorical=[0]))).encode(x)\n"
        "print('polars' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


@pytest.mark.parametrize("names", [["*", "^a.*$"], ["1", "0"]])
def test_column_name_is_not_interpreted_as_a_pattern_or_an_index(file, tmp_path, names):
    frame = pl.DataFrame(dict(zip(names, [["$1", "$2"], [True, False]], strict=True)))
    path = file(f"{','.join(names)}\n$1,true\n\n$2,false\n")
    for table in map(read_table, (frame, path, pd.read_csv(path))):
        assert table.get_numeric(names[0]).values.tolist() == [1, 2]
        column = table.get_categorical(names[1])
        assert [column.raw_values[code] for code in column.codes] == ["true", "false"]


def test_cell_longer_than_the_csv_field_limit_is_read(file):
    assert len(read_table(file(f"a,b\n1,{'x' * 200_000}\n\n2,y\n"))) == 2


@pytest.fixture
def get_peak_megabytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()


def test_empty_lines_below_a_wide_table_are_not_padded(file, get_peak_megabytes):
    header = [f"c{index}" for index in range(500)]
    table = read_table(file(format_csv([header, [1] * 500]) + "\n" * 20_000), kinds={})
    assert len(table) == 1
    assert list(map(str, table.diagnostics)) == ["Skipped 20,000 empty rows."]
    assert get_peak_megabytes() < 40


def test_column_limit_is_enforced_at_the_first_row(file, get_peak_megabytes):
    with pytest.raises(InputError, match="50,001 columns, and the limit is"):
        read_table(file(("12," * 50_000 + "\n") * 60))
    assert get_peak_megabytes() < 50


def test_short_rows_whose_padding_exceeds_memory_are_rejected(file):
    with pytest.raises(InputError, match=r"GB of memory.*Remove its empty rows and columns"):
        read_table(file("y" + "," * 9999 + "\n" + "1,\n" * 60 + "1\n" * 4_000_000), kinds={})


@pytest.mark.filterwarnings("error")
def test_totals_row_below_overflowing_numbers_is_skipped_without_warning(file):
    assert len(read_table(file("what,size\na,1.7e308\nb,1.7e308\nTotal,\n"))) == 2


def test_encoding_name_with_a_control_character_is_rejected():
    with pytest.raises(InputError, match="The encoding cannot be"):
        ReadOptions(encoding="utf\0")


def test_each_column_of_an_unsupported_type_has_a_diagnostic():
    table = read_table(pl.DataFrame({"a": [b"1"], "b": [[2]], "c": [3]}))
    assert table.get_numeric("c").values.tolist() == [3]
    assert [diagnostic.column for diagnostic in table.diagnostics] == ["a", "b"]


@pytest.mark.parametrize(("dtype", "sentinel"), [(pl.Date, 2**31 - 1), (pl.Datetime("ms"), 2**63 - 1)])
def test_out_of_range_date_is_missing(dtype, sentinel):
    frame = pl.DataFrame({"when": pl.Series([0, sentinel, -sentinel]).cast(dtype)})
    np.testing.assert_array_equal(read_table(frame).get_column("when").values, [0, np.nan, np.nan])
    assert read_table(frame).get_categorical("when").count_raw_values().tolist() == [1, 2]
    assert frame["when"].null_count() == 0


def test_full_disk_while_spooling_standard_input_is_reported(tmp_path, monkeypatch):
    def raise_disk_full(source, destination):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("shutil.copyfileobj", raise_disk_full)
    with pytest.raises(InputError, match=r"Standard input cannot be copied to .*No space left.*TMPDIR"):
        read_table("-")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("cell", [date(2024, 1, 2), timedelta(seconds=90)])
def test_temporal_column_named_like_a_pattern_is_read(cell):
    expected = read_table(pl.DataFrame({"a": [cell]})).get_column("a").values
    assert read_table(pl.DataFrame({"^a$": [cell]})).get_column("^a$").values == expected
