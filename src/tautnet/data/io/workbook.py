"""Reads one sheet of an Excel workbook, as the user sees it. Cells are text, and numbers keep their values too."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
from numpy.typing import NDArray
lazy import fastexcel
lazy import polars as pl

from tautnet.common.diagnostics import Diagnostic, OptionFormatter, format_keyword
from tautnet.common.errors import InputError, UnknownNameError
from tautnet.data.io.cells import Cells, SeriesCells
from tautnet.data.io.header import (
    MAX_HEADER_ROW,
    RawChunk,
    build_empty_error,
    count_expected_names,
    filter_data_rows,
    read_header,
)
from tautnet.data.io.options import ReadOptions
from tautnet.data.io.source import Chunk, ReadRequest, Source, format_count, get_chunk_column_names, get_chunk_size
from tautnet.data.io.xlsx_archive import CellRange, check_archive_size, list_sheets, scan_sheet
from tautnet.data.schema.columns import FloatArray
from tautnet.data.schema.names import match_names, parse_column_names
from tautnet.data.schema.time_zones import EPOCH

_DAY_ZERO = datetime(1899, 12, 31)
_TIME_CELL_PREFIX = "1899-12-31 "  # a time with no date is stored as a fraction of the workbook's day 0


@dataclass(frozen=True, kw_only=True)
class ChosenSheet(Diagnostic):
    kind = "chosen_sheet"

    sheet_name: str

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return f"Read the sheet {self.sheet_name!r}, one of {self.count}; {format_option('sheet')} chooses another."


@dataclass(frozen=True, kw_only=True)
class UncomputedFormulas(Diagnostic):
    kind = "uncomputed_formulas"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return (
            f"The sheet has {format_count(self.count, 'formula')} with no stored result. Each is treated as a "
            "missing value. To compute them, open the workbook in a spreadsheet and save it."
        )


class Workbook(Source):
    def __init__(self, path: Path, name: str, options: ReadOptions, request: ReadRequest) -> None:
        super().__init__(name)
        self._keep_all_rows = request.keep_all_rows
        try:
            with zipfile.ZipFile(path) as archive:
                cells, self._numbers, merged_ranges = self._load(path, archive, options.sheet, request.expected_names)
        except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ParseError) as error:
            cause = str(error).splitlines()[0]
            problem = f"{name} is not a readable xlsx workbook ({cause})."
            raise InputError(problem, remedy="Save it again, or as CSV.") from None

        columns = cells.get_columns()
        # A title that is merged across the table must not look like a header, so only merges downward count here.
        self._fill_merged_cells(columns, [merged for merged in merged_ranges if len(merged.columns) == 1])
        header = read_header(self, _get_head_records(pl.DataFrame(columns)), request, options.header)
        self.names = parse_column_names(header.cells, self.format_location(header.record_index + 1))
        self._fill_merged_cells(
            columns, [merged for merged in merged_ranges if _is_shared_value(merged, header.data_index, cells.shape)]
        )
        self._first_row_number = header.data_index + 1
        new_names = get_chunk_column_names(len(columns))
        self._cells = pl.DataFrame(dict(zip(new_names, columns, strict=True)))[header.data_index :]
        self.estimated_row_count = self._cells.height

    def chunks(self) -> Iterator[Chunk]:
        return filter_data_rows(self, self._iter_raw_chunks(), self._keep_all_rows)

    def get_cells(self, chunk: Chunk, name: str) -> Cells:
        index = self._column_indices[name]
        numbers = self._numbers[index]
        return SeriesCells(chunk.cells.to_series(index), None if numbers is None else numbers[chunk.line_numbers - 1])

    def _iter_raw_chunks(self) -> Iterator[RawChunk]:
        chunk_size = get_chunk_size(len(self.names))
        row_numbers = np.arange(self._cells.height) + self._first_row_number
        for start in range(0, len(row_numbers), chunk_size):
            rows = slice(start, start + chunk_size)
            yield RawChunk(Chunk(self._cells[rows], row_numbers[rows]))

    def _load(
        self, path: Path, archive: zipfile.ZipFile, requested_sheet: str | None, expected_names: Sequence[str]
    ) -> tuple[pl.DataFrame, list[FloatArray | None], list[CellRange]]:
        """Return a sheet's text, each column's numeric cells if it has any, and the merged ranges within the text."""
        check_archive_size(archive, self.name)
        reader = fastexcel.read_excel(path.read_bytes())
        sheets = list_sheets(archive)
        if requested_sheet is None:
            visible_names = [name for name in reader.sheet_names if name not in sheets or sheets[name].is_visible]
            sheet, text = self._load_best_sheet(reader, visible_names, expected_names)
            if len(visible_names) > 1:
                self.report(ChosenSheet(count=len(visible_names), sheet_name=sheet.name))
        else:
            sheet = _load_sheet(reader, self._find_sheet(requested_sheet, reader.sheet_names), "string")
            text = sheet.to_polars()
        if text.is_empty():
            raise build_empty_error(self.name)
        scan = scan_sheet(archive, sheets.get(sheet.name))
        if scan.uncomputed_formula_count:
            self.report(UncomputedFormulas(count=scan.uncomputed_formula_count))

        floats = _load_sheet(reader, sheet.name, "float").to_polars()
        # As floats, text cells are parsed too. As booleans, they are null.
        typed = _load_sheet(reader, sheet.name, "boolean").to_polars() if scan.may_have_ambiguous_text else floats
        columns = []
        numbers = []
        for formatted, exact, typed_column in zip(text, floats, typed, strict=True):
            rounded_values = formatted.cast(pl.Float64, strict=False).to_numpy()
            exact_values = exact.to_numpy()
            is_number = ~np.isnan(rounded_values) & typed_column.is_not_null().to_numpy()
            numbers.append(np.where(is_number, exact_values, np.nan) if is_number.any() else None)
            is_rounded = (rounded_values < exact_values) | (
                rounded_values > exact_values
            )  # fastexcel formats 1e-12 as 0
            if is_rounded.any():
                formatted = exact.cast(pl.String).zip_with(pl.Series(is_rounded), formatted)
            columns.append(_format_time_cells(formatted))

        offset = sheet.selected_columns[0].absolute_index  # leading empty columns are not loaded
        merged_ranges = [
            CellRange(rows, range(merged_columns.start - offset, merged_columns.stop - offset))
            for rows, merged_columns in scan.merged_ranges
        ]
        return pl.DataFrame(columns), numbers, merged_ranges

    def _fill_merged_cells(self, columns: list[pl.Series], merged_ranges: Sequence[CellRange]) -> None:
        """Copy the first cell of each range, which alone stores the value, to its other cells, in place."""
        row_count = len(columns[0])
        source_rows: dict[tuple[int, int], NDArray[np.intp]] = {}  # by target and source column; -1 copies nothing
        for rows, column_indices in merged_ranges:
            if 0 <= rows.start < row_count and column_indices.start >= 0:
                for index in range(column_indices.start, min(column_indices.stop, len(columns))):
                    if (index, column_indices.start) not in source_rows:
                        source_rows[index, column_indices.start] = np.full(row_count, -1)
                    source_rows[index, column_indices.start][rows.start : rows.stop] = rows.start

        for (index, source_index), row_indices in source_rows.items():
            is_merged = row_indices >= 0
            copied = columns[source_index].gather(row_indices).alias(columns[index].name)
            columns[index] = copied.zip_with(pl.Series(is_merged), columns[index])
            source_numbers = self._numbers[source_index]
            numbers = self._numbers[index]
            copied_numbers = np.nan if source_numbers is None else source_numbers[row_indices]
            self._numbers[index] = np.where(is_merged, copied_numbers, np.nan if numbers is None else numbers)

    def _find_sheet(self, requested: str, sheet_names: Sequence[str]) -> str:
        if matches := match_names([requested], sheet_names):
            return matches[requested]
        if requested in sheet_names:  # unlike column names, sheet names are not normalized
            return requested
        error = UnknownNameError("sheet", requested, sheet_names)
        raise InputError(f"{self.name}: {error.problem}", remedy=error.remedy)

    def _load_best_sheet(
        self, reader: fastexcel.ExcelReader, sheet_names: Sequence[str], expected_names: Sequence[str]
    ) -> tuple[fastexcel.ExcelSheet, pl.DataFrame]:
        """Return the first sheet with the most expected names, preferring one that is 2-D, and its text."""
        best = None
        best_score = (-1, False)
        for sheet_name in sheet_names:
            sheet = _load_sheet(reader, sheet_name, "string")
            cells = sheet.to_polars()
            match_counts = [count_expected_names(record, expected_names) for record in _get_head_records(cells)]
            score = (max(match_counts, default=-1), min(cells.shape) > 1)
            if score > best_score:
                best = (sheet, cells)
                best_score = score
            if score == (len(expected_names), True):
                break
        if best is None:
            raise build_empty_error(self.name)
        return best


def _load_sheet(reader: fastexcel.ExcelReader, sheet_name: str, dtype: fastexcel.DType) -> fastexcel.ExcelSheet:
    return reader.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes=dtype)


def _format_time_cells(text: pl.Series) -> pl.Series:
    """Return the times and durations in `text`, which load as dates from 1899-12-31 on, without that offset."""
    if not text.str.starts_with(_TIME_CELL_PREFIX).any():
        return text
    is_duration = text.str.starts_with("1900-").fill_null(False)  # of 24 hours or more
    if is_duration.any():
        dates = text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False)
        shifted = (dates + (EPOCH - _DAY_ZERO)).cast(pl.String)  # a time with no date counts from EPOCH
        text = shifted.zip_with(is_duration & dates.is_not_null(), text)
    return text.str.strip_prefix(_TIME_CELL_PREFIX)


def _get_head_records(cells: pl.DataFrame) -> list[list[str]]:
    return [[cell or "" for cell in row] for row in cells.head(MAX_HEADER_ROW).rows()]


def _is_shared_value(merged: CellRange, data_index: int, shape: tuple[int, int]) -> bool:
    """Return whether a range across columns holds their value, rather than a title, a note or the label of totals."""
    row_count, column_count = shape
    return 1 < len(merged.columns) < column_count and data_index <= merged.rows.start < row_count - 1
