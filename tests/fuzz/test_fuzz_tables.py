"""Fuzzes the path from a table's bytes to the network's inputs, with unusual cells, layouts and options."""

import csv
import gzip
import io

import numpy as np
import polars as pl
import xlsxwriter
from fuzzing import allow_refusal, corrupt_bytes, fuzzed, record_success
from serialization_helpers import dump_encoding, parse_encoding

from tautnet.data import EncodedStream, Encoding, ReadOptions, read_labelled, read_scored, read_table
from tautnet.data.io import delimited

# In a template, 9 stands for a random digit.
CELL_TEMPLATES = [
    *("9", "99", "-9.99", "9,9", "9.999", "9,999", "9 999,9", "9'999", "9,99,999", "9e9", "9e-999", "9e307", "099"),
    *("$9.99", "9,99 €", "(99)", "99-", "99%", "99 kg", "9k", "USD 99", "９9", "٣9", "9²", "9" * 20, "9" * 400, "1"),
    *("2019-09-19", "9999-09-09", "19/09/2099", "9/9/99", "09.09.1999", "9 Mar 2019", "March 2099", "2019年9月9日"),
    *("2019-09-19T09:09:09Z", "2019-09-19 19:59:59.9999999999+09:00", "9:09 pm", "99:09", "9999-99-99 99:99:99"),
    *("town 9", "id-99999", "true", "No", "a few words 99 and more 99", "9+", "NA", "", " ", "\u200b", "9\0"),
]
EDGE_CASE_TEMPLATES = [
    *("inf", "-inf", "nan", "1e999", "1.7e308", "-1.7e308", "5e-324", "-0", "0000-01-01", "Total", "sum:", "y", "?"),
    *('"', '""', 'a"b', "a\nb", "\r", "\0", "\ufeff", "\x1b[2J", "=1+1", "^.*$", "*", "ﬃ", "İ", "\u2028", "z" * 5000),
]
ALL_TEMPLATES = EDGE_CASE_TEMPLATES + CELL_TEMPLATES
METADATA_COLUMN_NAMES = ["a", "A", "b", "id"]
COLUMN_NAMES = [
    *METADATA_COLUMN_NAMES,
    *("index", "", " ", "column 1", "column 2", "Y", "2020", "*", "^a$", "cell", "count", "n" * 50),
]
CSV_FRAGMENTS = [
    *(b'"', b'""', b'" ', b"\n", b"\r", b"\n\n", b",", b";", b"\t"),
    *(b"\0", b"\xef\xbb\xbf", b"\xff", b"sep=;\n"),
]
OPTION_VALUES = {
    "encoding": ["utf-16", "utf-7", "cp1252", "ascii", "idna", "punycode", "unicode_escape", "hex", "rot13", ""],
    "separator": [*",;| x-.\\\0", "tab"],
    "decimal": ".,",
    "dates": ["day-first", "month-first"],
}
DTYPES = [
    *(pl.Int8, pl.UInt64, pl.Int128, pl.Float16, pl.Float32, pl.Float64, pl.Boolean, pl.Decimal(38, 2), pl.Binary),
    *(pl.Date, pl.Time, pl.Datetime("ms"), pl.Datetime("ns", "Asia/Tokyo"), pl.Duration("ms"), pl.Categorical),
    *(pl.Null, pl.Array),
]
INTEGERS = [None, 0, 1, 2, -7, 2**31 - 1, 2**63 - 1, -(2**63)]
BLOCK_SIZES = [20, 200, 10**6, 10**6]


def fill_template(random, template):
    return "".join(str(random.randrange(10)) if character == "9" else character for character in template)


def generate_cells(random, row_count):
    templates = random.choices(CELL_TEMPLATES, k=random.choice([1, 1, 1, 2]))
    noise_rate = random.choice([0, 0, 0.03, 0.3])
    cardinality = random.choice([2, 3, 40, 80])
    values = [fill_template(random, random.choice(templates)) for _ in range(cardinality)]
    cells = []
    for _ in range(row_count):
        if random.random() < noise_rate:
            cells.append(fill_template(random, random.choice(ALL_TEMPLATES)))
        else:
            cells.append(random.choice(values))
    return cells


def generate_columns(random):
    names = ["y", *random.sample(COLUMN_NAMES, random.randint(0, 4))]
    row_count = random.choice([0, 1, 2, 3, 8, 30, 90])
    return {name: generate_cells(random, row_count) for name in random.sample(names, len(names))}


def generate_rows(random):
    """Return a header and data rows, at times with a title, empty rows, a repeated header or totals among them."""
    columns = generate_columns(random)
    rows = [list(columns), *map(list, zip(*columns.values(), strict=True))]
    for _ in range(random.choice([0, 0, 1, 3])):
        totals_row = ["Total", *generate_cells(random, len(columns) - 1)]
        extra_row = random.choice([[], ["A title"], [""] * len(columns), rows[0], totals_row])
        rows.insert(random.choice([0, len(rows), random.randint(0, len(rows))]), extra_row)
    return rows


def generate_csv(random):
    separator = random.choice(",;\t|")
    newline = random.choice(["\n", "\r\n", "\r"])
    cell_format = random.choice(["{}", '"{}"'])
    content = "".join(separator.join(map(cell_format.format, row)) + newline for row in generate_rows(random)).encode()
    if random.random() < 0.4:
        content = corrupt_bytes(random, content, CSV_FRAGMENTS)
    return gzip.compress(content, mtime=0) if random.random() < 0.1 else content


def generate_xlsx(random):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True, "strings_to_numbers": True}) as workbook:
        sheet = workbook.add_worksheet()
        for row_index, row in enumerate(generate_rows(random), start=random.choice([0, 0, 5])):
            sheet.write_row(row_index, 0, row)
    return file.getvalue()


def generate_series(random, cells):
    """Return a series as long as `cells`: of those cells, or of extreme integers cast to a random type."""
    integers = pl.Series(random.choices(INTEGERS, k=len(cells)), dtype=pl.Int64)
    text = pl.Series(cells, dtype=pl.String)
    dtype = random.choice(DTYPES)
    if random.random() < 0.4:
        return text
    if dtype in (pl.Categorical, pl.Binary):
        return text.cast(dtype)
    if dtype is pl.Array:
        return integers.reshape((-1, 1))
    return integers.cast(dtype, strict=False)


def generate_frame(random):
    return pl.DataFrame({name: generate_series(random, cells) for name, cells in generate_columns(random).items()})


def generate_parquet(random):
    file = io.BytesIO()
    generate_frame(random).write_parquet(file, compression=random.choice(["uncompressed", "zstd"]))
    return file.getvalue()


def check_pipeline(random, training_data, generate_new_data, options=None):
    """Read and encode `training_data`, then apply its encoding to the result of `generate_new_data()`."""
    keywords = {"task": random.choice([None, None, "classification"])}
    for keyword in ("weight", "group", "order_by"):
        if random.random() < 0.05:
            keywords[keyword] = random.choice(METADATA_COLUMN_NAMES)

    with allow_refusal():
        labeled = read_labelled(training_data, "y", options, **keywords)
        assert len(labeled.y) == len(labeled.table) > 0
        record_success("read")

        encoding = Encoding.learn(labeled.table.take(slice(None, None, random.choice([1, 2]))))
        assert parse_encoding(dump_encoding(encoding)) == encoding
        matrix, _ = encoding.encode(labeled.table)
        assert matrix.shape == (len(labeled.y), encoding.width)
        assert np.isfinite(matrix).all()
        record_success("encoded")

        new_data = generate_new_data()
        for matrix, (kept_target,) in EncodedStream(encoding, new_data, options, keep=["y"]):
            assert matrix.shape == (len(kept_target), encoding.width)
            assert np.isfinite(matrix).all()
        record_success("streamed")
        read_scored(new_data, "y", labeled.classes, options, encoding=encoding)


@fuzzed(400, min_success={"read": 0.12, "encoded": 0.04, "streamed": 0.01})
def test_file_is_encoded_or_rejected(tmp_path, monkeypatch, random):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", random.choice(BLOCK_SIZES))
    generate_content = random.choices([generate_csv, generate_xlsx, generate_parquet], [10, 1, 1])[0]
    content = generate_content(random)
    corruption_rate = 0.05 if generate_content is generate_csv else 0.5  # generate_csv corrupts its text itself
    path = tmp_path / "table"
    path.write_bytes(corrupt_bytes(random, content) if random.random() < corruption_rate else content)

    def generate_new_file():
        path.write_bytes(corrupt_bytes(random, content, [template.encode() for template in ALL_TEMPLATES]))
        return path

    options = {name: random.choice(values) for name, values in OPTION_VALUES.items() if random.random() < 0.07}
    check_pipeline(random, path, generate_new_file, ReadOptions(**options))


@fuzzed(100, min_success={"read": 0.18, "encoded": 0.07, "streamed": 0.02})
def test_frame_is_encoded_or_rejected(random):
    frame = generate_frame(random)

    def generate_new_frame():
        return frame.with_columns(y=pl.first()) if random.random() < 0.5 else generate_frame(random)

    check_pipeline(random, frame, generate_new_frame)


@fuzzed(60)
def test_well_formed_csv_is_never_rejected_and_keeps_its_cells(tmp_path, monkeypatch, random):
    monkeypatch.setattr(delimited, "BLOCK_SIZE", random.choice(BLOCK_SIZES))
    row_count = random.choice([1, 2, 8, 90])
    # The first column keeps a row from being empty, or from being taken for totals.
    columns = {"key": [f"row {index}" for index in range(row_count)]}
    for name in ("a", "b"):
        # The reader converts every line ending to "\n".
        columns[name] = [cell.replace("\r", "\n") for cell in generate_cells(random, row_count)]
    path = tmp_path / "table.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=random.choice(",;\t|"), quoting=csv.QUOTE_ALL)
        writer.writerows([list(columns), *zip(*columns.values(), strict=True)])

    table = read_table(path, categorical=list(columns))
    for name, expected in columns.items():
        column = table.get_categorical(name)
        assert [column.raw_values[code] for code in column.codes] == expected
