"""Builds typed columns from a source's chunks: whole, within the limits on rows and memory, or as a stream."""

from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from tautnet.common.diagnostics import Diagnostic
from tautnet.common.errors import InputError
from tautnet.common.limits import LIMITS, check_limit, check_memory
from tautnet.data.io.cells import Cells
from tautnet.data.io.column_readers import ColumnReader, ReadContext, mask_missing_values
from tautnet.data.io.options import ReadOptions
from tautnet.data.io.source import Chunk, Source
from tautnet.data.schema.columns import (
    Column,
    ColumnSpec,
    InvalidColumn,
    NumericColumn,
    ValidColumn,
    get_column_type,
)
from tautnet.data.schema.inference import InferredType, infer_column_type, should_reread_as_text
from tautnet.data.schema.numbers import infer_decimal_separator

_MAX_LABELS_PER_CHUNK = 100
_MAX_DETAILED_ERRORS = 5


class ColumnResult(NamedTuple):
    column: Column
    diagnostics: tuple[Diagnostic, ...] = ()


class SourceColumns(NamedTuple):
    columns: dict[str, ColumnResult]
    line_numbers: NDArray[np.int64]
    labels: ColumnResult | None  # the column `label_name` as text, unless it has too many unique values


def read_columns(
    source: Source, options: ReadOptions, specs: Mapping[str, ColumnSpec | None], label_name: str | None = None
) -> SourceColumns:
    """Read the columns in `specs`, and infer the type of those that map to None.

    The column `label_name` is also read as text, which saves a second pass if its numbers turn out to be classes.
    """
    context = ReadContext(source, options, specs)
    builders = {name: _ColumnBuilder(context, name, spec, name == label_name) for name, spec in specs.items()}
    label_builder = None if label_name is None else _ColumnBuilder(context, label_name, "text", is_target=True)
    line_numbers = _ArrayBuilder(source.estimated_row_count)
    for chunk in source.chunks():
        line_numbers.extend(chunk.line_numbers)
        _check_row_limit(len(line_numbers.get_values()), source)
        for builder in builders.values():
            builder.append(chunk)
        if label_builder and source.cells(chunk, label_builder.name).n_unique() <= _MAX_LABELS_PER_CHUNK:
            label_builder.append(chunk)
        else:
            label_builder = None

    columns = {name: builder.build() for name, builder in builders.items()}
    reread_specs: dict[str, ColumnSpec] = {name: "text" for name, builder in builders.items() if builder.needs_reread}
    if reread_specs:
        columns |= read_columns(source, options, reread_specs).columns
    labels = label_builder.build() if label_builder else None
    return SourceColumns(columns, line_numbers.get_values(), labels)


class ColumnStream:
    """Yields each chunk of `source` with its columns `specs`, in bounded memory."""

    def __init__(self, source: Source, options: ReadOptions, specs: Mapping[str, ColumnSpec]) -> None:
        self._context = ReadContext(source, options, specs)
        self._specs = specs
        self._readers: dict[str, ColumnReader] = {}

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """What reading has skipped, replaced or doubted so far."""
        diagnostics = self._context.source.get_diagnostics(self._specs)
        for reader in self._readers.values():
            diagnostics += reader.get_diagnostics()
        return tuple(diagnostics)

    def __iter__(self) -> Iterator[tuple[Chunk[Any], dict[str, ValidColumn]]]:
        context = self._context
        self._readers = {name: context.create_reader(name, get_column_type(spec)) for name, spec in self._specs.items()}
        row_count = 0
        chunks = context.source.chunks()
        chunk = next(chunks, None)
        while chunk is not None:
            next_chunk = next(chunks, None)
            row_count += len(chunk.line_numbers)
            # Unreadable cells may be concentrated in the first rows, so their limit applies to the whole source.
            total_row_count = row_count if next_chunk is None else max(row_count, context.source.estimated_row_count)
            yield chunk, self._read_chunk(chunk, row_count / total_row_count)
            chunk = next_chunk

    def _read_chunk(self, chunk: Chunk[Any], fraction_read: float) -> dict[str, ValidColumn]:
        columns = {}
        errors = {}
        for name, reader in self._readers.items():
            try:
                columns[name] = reader.build_column(reader.read(chunk))
            except InputError as error:
                errors[name] = error
            else:
                if found_error := reader.find_error(fraction_read):
                    errors[name] = found_error
        if errors:
            raise combine_errors(errors)
        return columns


def combine_errors(errors: Mapping[str, InputError]) -> InputError:
    """Return one new error for the unreadable columns, whose `errors` are keyed by their names."""
    if len(errors) == 1:
        return copy(next(iter(errors.values())))
    detailed_errors = list(errors.values())[:_MAX_DETAILED_ERRORS]
    summary = f"{len(errors):,} columns cannot be read: {', '.join(map(repr, errors))}."
    problem = " ".join(dict.fromkeys([summary, *(error.problem for error in detailed_errors)]))
    return InputError(problem, remedy=" ".join(dict.fromkeys(error.remedy for error in errors.values())))


def check_table_size(source: Source, column_count: int) -> None:
    """Raise an error, before allocating anything, if the table exceeds the row limit or the free memory."""
    row_count = source.estimated_row_count
    if row_count > LIMITS["rows"]:  # only an estimate, so count exactly
        row_count = 0
        for chunk in source.chunks():
            row_count += len(chunk.line_numbers)
            _check_row_limit(row_count, source)
    check_memory(8 * row_count * column_count, f"Reading {source.name}", "Use fewer rows or columns.")


def _check_row_limit(row_count: int, source: Source) -> None:
    check_limit("rows", row_count, f"The part of {source.name} read so far")


class _ArrayBuilder:
    """A growable array. Concatenating chunks would double the peak memory, while untouched capacity costs none."""

    _buffer: np.ndarray = np.empty(0, np.int64)
    _length = 0

    def __init__(self, estimated_length: int) -> None:
        self._estimated_length = estimated_length

    def extend(self, values: np.ndarray) -> None:
        new_length = self._length + len(values)
        if not self._length and new_length == self._estimated_length:  # probably the only chunk
            self._buffer = values.copy()  # `values` may be a view of the caller's frame
            self._length = new_length
            return
        if new_length > len(self._buffer):
            initial_capacity = min(self._estimated_length + self._estimated_length // 8, LIMITS["rows"])
            capacity = max(initial_capacity, 2 * self._length, new_length)
            buffer = np.empty(capacity, values.dtype)
            buffer[: self._length] = self.get_values()
            self._buffer = buffer
        self._buffer[self._length : new_length] = values
        self._length = new_length

    def get_values(self) -> np.ndarray:
        return self._buffer[: self._length]


class _ColumnBuilder:
    """Accumulates one column. If `spec` is None, its type is inferred from the first chunk that has a value."""

    needs_reread = False  # as text: a later chunk contradicted the earlier ones
    _error: InputError | None = None
    _row_count = 0

    def __init__(self, context: ReadContext, name: str, spec: ColumnSpec | None, is_target: bool) -> None:
        if spec is None and context.source.is_categorical(name):
            spec = "text"
        self.name = name
        self._context = context
        self._is_target = is_target
        self._is_type_inferred = spec is None
        self._reader = context.create_reader(name, get_column_type(spec)) if spec else None
        self._values = _ArrayBuilder(context.source.estimated_row_count)

    def append(self, chunk: Chunk[Any]) -> None:
        if self._reader is None and not self.needs_reread:
            self._start_reading(infer_column_type(self.name, self._get_evidence(chunk), is_target=self._is_target))
        self._row_count += len(chunk.line_numbers)
        if self._reader is None or self._error or self.needs_reread:
            return
        unreadable_count = self._reader.unreadable_count
        try:
            values = self._reader.read(chunk)
        except InputError as error:
            self._error = copy(error)  # without the traceback, which would keep the chunk in memory
            return
        if self._is_type_inferred and self._reader.unreadable_count > unreadable_count:
            earlier_values = self._values.get_values()
            if len(earlier_values) and should_reread_as_text(self.name, earlier_values, self._get_evidence(chunk)):
                self.needs_reread = True
        self._values.extend(values)

    def build(self) -> ColumnResult:
        if self._reader is None:
            return ColumnResult(NumericColumn(np.full(self._row_count, np.nan)))
        if error := self._error or self._reader.find_error():
            return ColumnResult(InvalidColumn(error))
        column = self._reader.build_column(self._values.get_values())
        return ColumnResult(column, tuple(self._reader.get_diagnostics()))

    def _get_evidence(self, chunk: Chunk[Any]) -> pl.Series:
        """Return the cells from which the type is inferred."""
        series = _format_uniformly(self._context.source.get_cells(chunk, self.name))
        missing_values = self._context.options.missing
        if missing_values and series.dtype == pl.String:
            return mask_missing_values(series, tuple(str(value).strip() for value in missing_values))
        return series

    def _start_reading(self, column_type: InferredType | None) -> None:
        if column_type in ("text", "distinct") and self._row_count:
            self.needs_reread = True  # earlier cells that looked missing, such as "-", may be categories
        elif column_type is not None:
            self._reader = self._context.create_reader(self.name, column_type)
            if self._row_count:
                self._values.extend(np.full(self._row_count, np.nan))


def _format_uniformly(cells: Cells) -> pl.Series:
    """Return `cells` as a series. Where typed numbers are mixed with text, both get the text's decimal separator."""
    series = cells.to_series()
    if series.dtype != pl.String:
        return series
    values, text, _ = cells.split_typed("number")
    if values is None or text is None or np.isnan(values).all() or infer_decimal_separator(text) != ",":
        return series
    return text.zip_with(text.is_not_null(), series.str.replace(".", ",", literal=True))
