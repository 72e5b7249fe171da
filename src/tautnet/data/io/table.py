"""An in-memory table of typed columns."""

from collections.abc import Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tautnet.common.diagnostics import Diagnostic, OptionFormatter, format_keyword
from tautnet.common.errors import InputError
from tautnet.data.io.column_builder import ColumnResult, check_table_size, combine_errors, read_columns
from tautnet.data.io.open import open_source
from tautnet.data.io.options import ReadOptions
from tautnet.data.io.source import Source, format_count
from tautnet.data.schema.columns import (
    CategoricalColumn,
    ColumnSpec,
    InvalidColumn,
    NumericColumn,
    RowSelector,
    ValidColumn,
)
from tautnet.data.schema.names import find_name, get_default_name, match_names

_DEFAULT_OPTIONS = ReadOptions()


@dataclass(frozen=True, kw_only=True)
class SkippedEmptyColumns(Diagnostic):
    kind = "skipped_empty_columns"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return f"Skipped {format_count(self.count, 'empty column')} with no name."


class Table:
    """Typed columns by name. `take` and `drop` return views that share the stored columns.

    The columns in `column_types` are read at once, and None infers a type. Requesting another column, type or
    format rereads the source. A `target` of inferred type with few unique values is stored as text too, to avoid that.
    """

    def __init__(
        self,
        source: Source,
        options: ReadOptions,
        column_types: Mapping[str, ColumnSpec | None],
        target: str | None = None,
    ) -> None:
        self._source = source
        self._options = options
        self._row_indices: NDArray[np.intp] | None = None  # into the stored columns; None selects all rows

        check_table_size(source, len(column_types))
        label_name = target if target is not None and column_types[target] is None else None
        self._columns, self._line_numbers, labels = read_columns(source, options, column_types, label_name)
        self._specs = dict(column_types)
        self._retyped_columns: dict[tuple[str, ColumnSpec], ColumnResult] = {}
        if label_name is not None and labels is not None:
            self._retyped_columns[label_name, "text"] = labels

        self.names = source.names
        self._drop_empty_unnamed_columns()

    def __len__(self) -> int:
        return len(self._line_numbers if self._row_indices is None else self._row_indices)

    @property
    def name(self) -> str:
        """The source's name, for messages."""
        return self._source.name

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """What reading skipped, replaced or doubted: in the whole source, and in this view's columns as first read."""
        return self._collect_diagnostics({name: self._columns.get(name) for name in self.names})

    def get_diagnostics(self, specs: Mapping[str, ColumnSpec]) -> tuple[Diagnostic, ...]:
        """Return the diagnostics of the whole source, and of the columns `specs`."""
        return self._collect_diagnostics(self._read_as(specs))

    def take(self, rows: ArrayLike | slice) -> Self:
        """Return a view of `rows`: indices, a boolean mask or a slice."""
        row_indices = np.arange(len(self)) if self._row_indices is None else self._row_indices
        view = copy(self)
        view._row_indices = row_indices[rows if isinstance(rows, slice) else np.asarray(rows)]
        return view

    def drop(self, names: Collection[str | None]) -> Self:
        """Return a view without the columns `names`."""
        view = copy(self)
        view.names = tuple(name for name in self.names if name not in names)
        return view

    def format_location(self, row_index: int, column_name: str) -> str:
        """Return the file, line and column of a cell, for messages."""
        stored_index = row_index if self._row_indices is None else self._row_indices[row_index]
        return self._source.format_location(self._line_numbers[stored_index], column_name)

    def get_column(self, name: str) -> ValidColumn:
        """Return a column as the type that it was first read as."""
        return _require_valid(self._read_inferred([name]))[name].take(self.get_stored_indices(slice(None)))

    def check_readable(self, names: Iterable[str]) -> None:
        """Raise one error for all of the columns `names` that `get_column` would reject."""
        _require_valid(self._read_inferred(list(names)))

    def get_numeric(self, name: str) -> NumericColumn:
        column = self.load_columns({name: "number"})[name]
        assert isinstance(column, NumericColumn)
        return column.take(self.get_stored_indices(slice(None)))

    def get_categorical(self, name: str) -> CategoricalColumn:
        column = self.load_columns({name: "text"})[name]
        assert isinstance(column, CategoricalColumn)
        return column.take(self.get_stored_indices(slice(None)))

    def load_columns(self, specs: Mapping[str, ColumnSpec]) -> dict[str, ValidColumn]:
        """Return columns as `specs`, with all the source's rows. `get_stored_indices` selects this view's."""
        return _require_valid(self._read_as(specs))

    def get_stored_indices(self, rows: slice) -> RowSelector:
        """Translate a slice of this view's rows into indices of the stored columns."""
        return rows if self._row_indices is None else self._row_indices[rows]

    def _read_inferred(self, names: list[str]) -> dict[str, ColumnResult]:
        if unread_specs := dict.fromkeys(name for name in names if name not in self._columns):
            self._columns |= self._read_again(unread_specs)
        return {name: self._columns[name] for name in names}

    def _read_as(self, specs: Mapping[str, ColumnSpec]) -> dict[str, ColumnResult]:
        results = {name: self._find_stored(name, spec) for name, spec in specs.items()}
        unread_specs = {name: specs[name] for name, result in results.items() if result is None}
        new_results = self._read_again(unread_specs) if unread_specs else {}
        for name, new_result in new_results.items():
            self._retyped_columns[name, specs[name]] = new_result
        return {name: result or new_results[name] for name, result in results.items()}

    def _find_stored(self, name: str, spec: ColumnSpec) -> ColumnResult | None:
        """Return the column if it has been read as `spec`, or has turned out to have that type or format."""
        result = self._columns.get(name)
        if result is not None and (spec is self._specs.get(name) or _satisfies(result, spec, self._specs.get(name))):
            return result
        result = self._retyped_columns.get((name, spec))
        if result is None and not isinstance(spec, str):
            result = self._retyped_columns.get((name, spec.kind))
            return result if result and _satisfies(result, spec, None) else None
        return result

    def _read_again(self, specs: Mapping[str, ColumnSpec | None]) -> dict[str, ColumnResult]:
        result = read_columns(self._source, self._options, specs)
        if len(result.line_numbers) != len(self._line_numbers):
            raise InputError(f"{self.name} changed while it was being read.", remedy="Try again.")
        return result.columns

    def _collect_diagnostics(self, results: Mapping[str, ColumnResult | None]) -> tuple[Diagnostic, ...]:
        diagnostics = self._source.get_diagnostics(results)
        for result in results.values():
            if result is not None:
                diagnostics += result.diagnostics
        return tuple(diagnostics)

    def _drop_empty_unnamed_columns(self) -> None:
        dropped = set()
        for index, name in enumerate(self.names):
            is_inferred = name in self._specs and self._specs[name] is None
            if is_inferred and name == get_default_name(index) and _is_all_missing(self._columns[name]):
                dropped.add(name)
        if dropped:
            self._source.report(SkippedEmptyColumns(count=len(dropped)))
            self.names = tuple(name for name in self.names if name not in dropped)


def read_table(
    data: object,
    options: ReadOptions | None = None,
    *,
    kinds: Mapping[str, ColumnSpec] | None = None,
    categorical: Iterable[str] = (),
    keep_all_rows: bool = False,
    is_positional: bool = False,
) -> Table:
    """Read a path ("-" is standard input), a pandas or Polars frame, a PyArrow table or a list of dicts.

    With `kinds`, only those columns are read now, as those types or formats. The `categorical` columns are read as
    text on the first pass. `keep_all_rows` keeps rows of empty cells and totals, so that predictions line up with the
    records. `is_positional` says that columns are matched by position, so that a first row of numbers is data.
    """
    options = options or _DEFAULT_OPTIONS
    categorical = list(categorical)
    expected_names = [*(kinds or ()), *categorical]
    source = open_source(data, options, expected_names, keep_all_rows=keep_all_rows, is_positional=is_positional)
    specs = match_column_types(source, kinds)
    for name in categorical:
        specs[find_name(name, source.names, source.name)] = "text"
    return Table(source, options, specs)


def match_column_types(source: Source, specs: Mapping[str, ColumnSpec] | None) -> dict[str, ColumnSpec | None]:
    """Return the `specs` that `source` has, under its names. None selects every column, with inferred types."""
    if specs is None:
        return dict.fromkeys(source.names)
    matches = match_names(specs, source.names)
    return {matched_name: specs[name] for name, matched_name in matches.items()}


def _satisfies(result: ColumnResult, spec: ColumnSpec, read_spec: ColumnSpec | None) -> bool:
    """Return whether reading a column as `spec` would give `result`, which was read as `read_spec`."""
    column = result.column
    if spec == read_spec or spec == column.kind:
        return True
    return isinstance(column, NumericColumn | CategoricalColumn) and spec == column.format


def _is_all_missing(result: ColumnResult) -> bool:
    return isinstance(result.column, NumericColumn) and bool(np.isnan(result.column.values).all())


def _require_valid(results: Mapping[str, ColumnResult]) -> dict[str, ValidColumn]:
    columns = {}
    errors = {}
    for name, (column, _) in results.items():
        if isinstance(column, InvalidColumn):
            errors[name] = column.error
        else:
            columns[name] = column
    if errors:
        raise combine_errors(errors)  # a copy, so that a stored error never holds a traceback
    return columns
