"""Locates the header and the data rows of a sheet or text file, skipping a title, units, empty rows and totals."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
lazy import polars as pl

from tautnet.common.diagnostics import Diagnostic, OptionFormatter, format_keyword, select_examples
from tautnet.common.errors import InputError
from tautnet.data.io.source import Chunk, ReadRequest, Source, format_count
from tautnet.data.schema.categories import MISSING_MARKERS
from tautnet.data.schema.names import get_default_name, match_names, normalize_text
from tautnet.data.schema.numbers import infer_decimal_separator, parse_numbers

type Record = Sequence[str]

MAX_HEADER_ROW = 60
_MAX_HEADER_CANDIDATES = 10
_TOTALS_LABELS = ("total", "totals", "grand total", "sum")
_MIN_ROWS_WITH_TOTALS = 3  # with fewer rows, a totals row cannot be distinguished from data
_MIN_SUMMED_ROWS = 10  # the same, for a totals row that is recognized only by its sums
_MAX_SUMMED_COLUMNS = 12
_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_UNIT = re.compile(r"[(\[].{1,20}[)\]]|[^0-9\s]\S{0,9}( [^0-9\s]{1,6})?|1/\D+")


@dataclass(frozen=True, kw_only=True)
class SkippedTitle(Diagnostic):
    kind = "skipped_title"

    row_noun: str

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return f"Skipped {format_count(self.count, self.row_noun)} above the header."


@dataclass(frozen=True, kw_only=True)
class NoHeader(Diagnostic):
    kind = "no_header"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return "The first row holds data, not names, so the columns are named 'column 1', 'column 2' and so on."


@dataclass(frozen=True, kw_only=True)
class AmbiguousHeader(Diagnostic):
    kind = "ambiguous_header"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return (
            "The first row counts up from 0, so it is read as the header that pandas writes. "
            f"If it holds data, pass {format_option('no_header')}."
        )


@dataclass(frozen=True, kw_only=True)
class SkippedUnits(Diagnostic):
    kind = "skipped_units"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return f"Skipped the row below the header, which holds units{self.format_examples()}."


@dataclass(frozen=True, kw_only=True)
class SkippedEmptyRows(Diagnostic):
    kind = "skipped_empty_rows"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return f"Skipped {format_count(self.count, 'empty row')}."


@dataclass(frozen=True, kw_only=True)
class TotalsRow(Diagnostic):
    kind = "totals_row"

    location: str  # such as "line 9"
    is_skipped: bool

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        if self.is_skipped:
            return f"Skipped the totals in {self.location}."
        return f"The last row, {self.location}, holds its columns' sums. It is read like any other row."


class Header(NamedTuple):
    cells: Record  # all empty if the table has no header
    record_index: int  # of the header, or else of the first record that spans the table
    data_index: int  # of the first record that may be data


class RawChunk(NamedTuple):
    """Text cells below the header, before `filter_data_rows`."""

    chunk: Chunk
    skipped_row_count: int = 0  # empty rows that are already omitted from `chunk`


def count_expected_names(record: Record, expected_names: Sequence[str]) -> int:
    return len(match_names(expected_names, [normalize_text(cell) for cell in record]))


def build_empty_error(source_name: str) -> InputError:
    return InputError(f"{source_name} is empty.", remedy="It needs a header row, and rows of data below it.")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def read_header(source: Source, records: Sequence[Record], request: ReadRequest, has_header: bool | None) -> Header:
    """Find the header among the first `records` of `source`, and report what is skipped around it."""
    # A number may be a column's position, and may occur in any row.
    index = _find_header_index(records, [name for name in request.expected_names if not is_number(name)], source.name)
    cells = records[index]
    following = [record for record in records[index + 1 :] if len(record) == len(cells)]
    is_data = _is_data_record(cells, following, request) if has_header is None else not has_header
    start_index = index
    # A first record with many missing values is not a title.
    while is_data and start_index and _is_sparse_data_record(records[start_index - 1], len(cells)):
        start_index -= 1
    if title_count := sum(1 for record in records[:start_index] if _count_nonempty_cells(record)):
        source.report(SkippedTitle(count=title_count, row_noun=source.row_noun))

    if is_data:
        if has_header is None and not request.is_positional:
            source.report(NoHeader())
        return Header([""] * len(cells), index, data_index=start_index)
    if has_header is None and request.is_positional and _may_be_row_of_integers(cells, following):
        source.report(AmbiguousHeader())
    if following and following[0] is records[index + 1] and _is_units_record(following[0], following[1:]):
        source.report(
            SkippedUnits(count=1, examples=select_examples(cell for cell in following[0] if _has_value(cell)))
        )
        return Header(cells, index, data_index=index + 2)
    return Header(cells, index, data_index=index + 1)


def _find_header_index(records: Sequence[Record], expected_names: Sequence[str], source_name: str) -> int:
    """Return the header's index: the first record that spans the table, preferring one with the expected names."""
    widths = [_count_nonempty_cells(record) for record in records]
    if not any(widths):
        raise build_empty_error(source_name)
    # Reversed, so that the later records win a tie.
    table_width = Counter(width for width in reversed(widths) if width).most_common(1)[0][0]
    candidates = [index for index, record in enumerate(records) if _spans_table(record, widths[index], table_width)]
    candidates = candidates[:_MAX_HEADER_CANDIDATES]
    first = candidates[0]

    def score_candidate(index: int) -> tuple[int, bool]:
        return count_expected_names(records[index], expected_names), widths[index] >= table_width

    if expected_names:
        if widths[first] >= table_width and set(expected_names) <= set(records[first]):
            return first  # no candidate can score higher, and scoring a wide table is slow
        best = max(candidates, key=score_candidate)
        if count_expected_names(records[best], expected_names):
            return best

    # Short lines of export metadata end at an empty row, or at a full row of words above a row with numbers.
    for index, next_index in pairwise(candidates):
        if widths[index] >= table_width:
            is_header = not _has_numeric_cell(records[index]) and _has_numeric_cell(records[next_index])
            return index if is_header else first
    return first


def _has_value(cell: str) -> bool:
    return cell.strip().lower() not in MISSING_MARKERS


def _is_numeric_column(records: Sequence[Record], index: int) -> bool:
    """Return whether nearly all the column's values start with a number, after any sign or currency."""
    values = [record[index] for record in records if _has_value(record[index])]
    numeric_count = sum(1 for value in values if re.match(r"\W{0,3}[0-9]", value))
    return bool(values) and numeric_count >= 0.9 * len(values)


def _is_data_record(record: Record, following: Sequence[Record], request: ReadRequest) -> bool:
    """Return whether `record`, which is where the header would be, resembles the `following` records."""
    numbers = _list_numbers(record)
    if not numbers:
        return request.is_positional and not any(map(_has_value, record))
    matches = match_names(request.expected_names, [normalize_text(cell) for cell in record])
    if not all(map(is_number, matches)) or len(matches) == len(request.expected_names) > 1:
        return False
    for index, cell in enumerate(record):
        values = [other[index] for other in following if _has_value(other[index])]
        if is_number(cell) and values and not any(map(is_number, values)):
            return False
    word_indices = [index for index, cell in enumerate(record) if _has_value(cell) and not is_number(cell)]
    if word_indices:  # unlike a name, a category recurs in its column
        recurs = any(other[index] == record[index] for index in word_indices for other in following)
        return recurs or request.is_positional

    is_consecutive = all(second - first == 1 for first, second in pairwise(numbers))
    if is_consecutive and all(cell.strip().isdecimal() for cell in record if cell):
        # These are pandas' default names, or else positions or years.
        return numbers[0] != 0 and (request.is_positional or len(numbers) == 1)
    # Names such as wavelengths ascend, while the rows below do not.
    has_ascending_names = len(numbers) > 3 and _is_ascending(numbers) and bool(matches)
    return not has_ascending_names or any(_is_ascending(_list_numbers(other)) for other in following)


def _is_sparse_data_record(record: Record, column_count: int) -> bool:
    return len(record) == column_count and all(is_number(cell) for cell in record if _has_value(cell))


def _list_numbers(record: Record) -> list[float]:
    return [float(cell.replace(",", ".")) for cell in record if is_number(cell)]


def _is_ascending(numbers: Sequence[float]) -> bool:
    return all(first < second for first, second in pairwise(numbers))


def _may_be_row_of_integers(record: Record, following: Sequence[Record]) -> bool:
    return all(cell.strip().isdecimal() for other in [record, *following] for cell in other)


def _is_units_record(record: Record, following: Sequence[Record]) -> bool:
    """Return whether `record` has only units, such as "kg" or "(years)", above columns of numbers."""
    indices = [index for index, cell in enumerate(record) if _has_value(cell)]
    cells = [record[index].strip() for index in indices]
    if not cells or any(
        is_number(cell) or not _UNIT.fullmatch(cell) or re.match(r"\W{0,3}[0-9]+\b(?!/)", cell) for cell in cells
    ):
        return False
    is_bracketed = [cell[0] in "([" for cell in cells]
    is_numeric = [_is_numeric_column(following, index) for index in indices]
    if not any(is_numeric) or not all(np.logical_or(is_numeric, is_bracketed)):
        return False
    if any(other[index] == record[index] for index in indices for other in following):
        return False
    # One word in every cell, such as "unknown" or "ND", is more likely a record of missing values.
    return (
        len(set(cells)) > 1
        or is_bracketed[0]
        or (len(cells[0]) <= 2 and not (cells[0].isalpha() and cells[0].isupper()))
    )


def filter_data_rows(source: Source, raw_chunks: Iterable[RawChunk], keep_all_rows: bool) -> Iterator[Chunk]:
    """Yield the chunks without empty rows and a final totals row, and report both.

    With `keep_all_rows`, only empty lines, which have no cells and so are not records, are omitted.
    """
    pending: Chunk | None = None  # delayed by one chunk, because only the last can end in totals
    is_whole_table = True
    empty_row_count = 0
    for raw_chunk, skipped_row_count in raw_chunks:
        _check_for_repeated_header(source, raw_chunk)
        chunk = raw_chunk if keep_all_rows else _drop_empty_rows(raw_chunk)
        row_count = len(chunk.line_numbers)
        empty_row_count += skipped_row_count + len(raw_chunk.line_numbers) - row_count
        if pending is not None and row_count < _MIN_ROWS_WITH_TOTALS:
            line_numbers = np.concatenate([pending.line_numbers, chunk.line_numbers])
            pending = Chunk(pl.concat([pending.cells, chunk.cells]), line_numbers)
        elif row_count:
            if pending is not None:
                is_whole_table = False
                yield pending
            pending = chunk

    if empty_row_count:
        source.report(SkippedEmptyRows(count=empty_row_count))
    if pending is None:
        return
    has_totals_label = not keep_all_rows and _ends_in_labeled_totals(pending.cells)
    if has_totals_label or _ends_in_column_sums(pending.cells, is_whole_table):
        location = f"{source.row_noun} {pending.line_numbers[-1]}"
        source.report(TotalsRow(count=1, location=location, is_skipped=not keep_all_rows))
        if not keep_all_rows:
            pending = Chunk(pending.cells[:-1], pending.line_numbers[:-1])
    yield pending


def _count_nonempty_cells(record: Record) -> int:
    return sum(1 for cell in record if cell.strip())


def _spans_table(record: Record, width: int, table_width: int) -> bool:
    """Return whether `record`, which has `width` nonempty cells, fills more than half of the table's columns."""
    if not width:
        return False
    if not record[0].strip():  # a header may leave its first cell empty, above row numbers
        width += 1
    return 2 * width > table_width


def _has_numeric_cell(record: Record) -> bool:
    return any(cell.strip()[:1].isdigit() for cell in record)


def _drop_empty_rows(chunk: Chunk) -> Chunk:
    if chunk.cells.width <= 1:  # with one column, an empty line is the only way to write a missing value
        return chunk
    empty_rows = np.arange(chunk.cells.height)
    for column in sorted(chunk.cells, key=pl.Series.null_count):  # the fullest column usually rules out every row
        cells = column if len(empty_rows) == len(column) else column.gather(empty_rows)
        empty_rows = empty_rows[(cells.str.strip_chars() == "").fill_null(True).to_numpy()]
        if not len(empty_rows):
            return chunk
    kept_rows = np.delete(np.arange(chunk.cells.height), empty_rows)
    return Chunk(chunk.cells[kept_rows], chunk.line_numbers[kept_rows])


def _check_for_repeated_header(source: Source, chunk: Chunk) -> None:
    names = [name for index, name in enumerate(source.names) if name != get_default_name(index)]
    if len(names) < 2:
        return
    candidate_rows = (source.cells(chunk, names[1]) == names[1]).arg_true()
    for row in candidate_rows:
        if all(normalize_text(source.cells(chunk, name)[row] or "") == name for name in names):
            location = source.format_location(chunk.line_numbers[row])
            raise InputError(f"{location} repeats the header, as when files are joined.", remedy="Remove it.")


def _ends_in_labeled_totals(cells: pl.DataFrame) -> bool:
    """Return whether only the last row has a label such as "Total", and that row has empty cells or a sum."""
    last_row = [normalize_text(cell or "") for cell in cells.row(-1)]
    label_index = next((index for index, cell in enumerate(last_row) if cell), 0)
    if cells.height < _MIN_ROWS_WITH_TOTALS or last_row[label_index].lower().rstrip(":") not in _TOTALS_LABELS:
        return False
    if (cells[:-1, label_index] == cells[-1, label_index]).any():
        return False
    if "" in last_row[label_index:]:
        return True
    values = cells.cast(pl.Float64, strict=False).to_numpy()
    with np.errstate(over="ignore", invalid="ignore"):
        sums = np.nansum(values[:-1], axis=0)
    return bool(np.any((sums > 0) & (values[-1] >= 0.999 * sums)))


def _ends_in_column_sums(cells: pl.DataFrame, is_whole_table: bool) -> bool:
    """Return whether the last row has empty cells, and most of its numbers are column sums, whatever its label."""
    columns = [column for column in cells if normalize_text(column[-1] or "")]
    if len(columns) == cells.width or cells.height <= _MIN_SUMMED_ROWS:
        return False
    numeric_columns = [column for column in columns if any(map(str.isdigit, column[-1]))][:_MAX_SUMMED_COLUMNS]
    sum_count = sum(_ends_in_sum(column, is_whole_table) for column in numeric_columns)
    return 2 * sum_count > len(numeric_columns)


def _ends_in_sum(column: pl.Series, is_whole_table: bool) -> bool:
    values = parse_numbers(column, infer_decimal_separator(column.tail(200)) or ".").values
    with np.errstate(over="ignore", invalid="ignore"):
        total = np.nansum(values[:-1])
        max_magnitude = np.nanmax(np.abs(values[:-1]), initial=0)
        equals_total = abs(values[-1] - total) <= 1e-4 * abs(total)
        # A sum that includes earlier chunks is only known to be larger than this chunk's.
        exceeds_partial_total = not is_whole_table and values[-1] > total > 0
        # A sum is far larger than its terms, which no data row is by chance.
        exceeds_terms = abs(total) > _MIN_SUMMED_ROWS / 2 * max_magnitude
    return bool((equals_total or exceeds_partial_total) and exceeds_terms)
