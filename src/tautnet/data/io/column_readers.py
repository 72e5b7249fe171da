"""Parses one column chunk by chunk. Each part of its format is resolved when a cell first needs it.

An option takes precedence, then the column's own cells, then the format that it had in training, then other columns.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from tautnet.common.diagnostics import Diagnostic, OptionFormatter, format_keyword, select_examples
from tautnet.common.errors import InputError
from tautnet.data.io.cells import Cells, TypedCells, as_text
from tautnet.data.io.options import ReadOptions
from tautnet.data.io.source import Chunk, FormatDetector, Source, format_count
from tautnet.data.schema.columns import (
    CategoricalColumn,
    ColumnFormat,
    ColumnSpec,
    ColumnType,
    FloatArray,
    HashedColumn,
    NumericColumn,
    ValidColumn,
    get_column_type,
)
from tautnet.data.schema.dates import (
    DEFAULT_LATEST_YEAR,
    compute_latest_year,
    infer_date_order,
    infer_latest_year,
    parse_dates,
)
from tautnet.data.schema.inference import InferredType, is_free_text
from tautnet.data.schema.names import normalize_text
from tautnet.data.schema.numbers import (
    infer_decimal_separator,
    is_symbol,
    normalize_cells,
    parse_numbers,
    suggests_thousands_separator,
)
from tautnet.data.schema.time_zones import compute_utc_offsets, format_utc_offset

MAX_UNREADABLE_FRACTION = 0.1  # of a column's values; more suggest that it has another type or format

_FORMAT_SAMPLE_SIZE = 200  # cells; nearly always enough to detect a format
_MAX_MISSING_MARKER_BYTES = 7
_MAX_QUOTED_LENGTH = 60  # of a cell in an error message
_MAX_EXAMPLE_CANDIDATES = 50
_INVALID_CELL_REMEDY = (
    "Correct such cells or leave them blank. If they mean a missing value, list them in --missing; "
    "when training, --categorical or --drop also takes an input column."
)


@dataclass(frozen=True, kw_only=True)
class UnreadableCells(Diagnostic):
    kind = "unreadable_cells"

    column_type: ColumnType
    first_location: str  # such as "line 7"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return (
            f"Column {self.column!r} has {format_count(self.count, 'cell')} that cannot be read as a "
            f"{self.column_type} like the others{self.format_examples()} (first in {self.first_location}). "
            "Each is treated as a missing value."
        )


@dataclass(frozen=True, kw_only=True)
class InfiniteCells(Diagnostic):
    kind = "infinite_cells"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        cells = format_count(self.count, "infinite value")
        return f"Column {self.column!r} has {cells}. Each is treated as a missing value."


@dataclass(frozen=True, kw_only=True)
class ConflictingFormat(Diagnostic):
    """Ambiguous cells were read in one format, although there is evidence for the other."""

    kind = "conflicting_format"

    option: str  # "decimal" or "dates"
    used: str
    is_as_in_training: bool

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        used = f"with the decimal mark {self.used!r}" if self.option == "decimal" else self.used
        if self.is_as_in_training:
            reason = "as in training, although other columns are written the other way"
        else:
            reason = "as some of its cells require, although it was written the other way in training"
        return (
            f"Column {self.column!r} is read {used}, {reason}. This decides the value of ambiguous "
            f"cells{self.format_examples()}. To choose, pass {format_option(self.option)}."
        )


@dataclass(frozen=True, kw_only=True)
class IgnoredTimeZone(Diagnostic):
    kind = "ignored_time_zone"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return (
            f"Column {self.column!r} has a time zone, but had none in training, so its wall-clock times are used. "
            "If the training times were in another zone, convert the column to that zone."
        )


@dataclass(frozen=True)
class ReadContext:
    """What the readers of one pass share."""

    source: Source
    options: ReadOptions
    specs: Mapping[str, ColumnSpec | None]  # the columns that are read; None infers a type

    def create_reader(self, name: str, column_type: InferredType) -> ColumnReader:
        return _READER_CLASSES[column_type](self, name)


class ColumnReader(ABC):
    """Parses the column `name`, with one format for all chunks."""

    unreadable_count = 0

    def __init__(self, context: ReadContext, name: str) -> None:
        self._context = context
        self._name = name
        spec = context.specs[name]
        self._expected = spec if isinstance(spec, ColumnFormat) else None
        self._missing_values = self._expected.missing_values if self._expected else ()
        if context.options.missing:
            requested = (normalize_text(str(value)) for value in context.options.missing)
            self._missing_values = tuple(dict.fromkeys([*self._missing_values, *requested]))

    @abstractmethod
    def read(self, chunk: Chunk[Any]) -> np.ndarray:
        """Return the chunk's cells as floats, codes or hashes."""

    @abstractmethod
    def build_column(self, values: np.ndarray) -> ValidColumn:
        """Build a column from `values`, which are the results of all calls to `read` since the last such call."""

    def get_diagnostics(self) -> list[Diagnostic]:
        return []

    def find_error(self, fraction_read: float = 1.0) -> InputError | None:
        """Return an error if too many cells are unreadable, after `fraction_read` of the source's rows."""
        return None

    def _get_cells(self, chunk: Chunk[Any]) -> Cells:
        return self._context.source.get_cells(chunk, self._name)


class _CategoryReader(ColumnReader):
    def __init__(self, context: ReadContext, name: str) -> None:
        super().__init__(context, name)
        self._codes: dict[str, int] = {}  # by raw value

    def read(self, chunk: Chunk[Any]) -> NDArray[np.int32]:
        indices, raw_values = self._get_cells(chunk).encode_categories()
        if self._missing_values:
            raw_values = ["" if _is_listed(raw_value, self._missing_values) else raw_value for raw_value in raw_values]
        known_codes = self._codes
        codes = [known_codes.setdefault(raw_value, len(known_codes)) for raw_value in raw_values]
        cell_codes: NDArray[np.int32] = np.array(codes, np.int32).take(indices)
        return cell_codes

    def build_column(self, values: np.ndarray) -> ValidColumn:
        raw_values = tuple(self._codes)
        self._codes = {}  # otherwise the memory of a stream grows with the file
        return CategoricalColumn(values, raw_values, _create_format("text", missing_values=self._missing_values))


class _HashReader(ColumnReader):
    _is_free_text: bool | None = None

    def read(self, chunk: Chunk[Any]) -> NDArray[np.uint64]:
        text = mask_missing_values(as_text(self._get_cells(chunk).to_series()), self._missing_values)
        if self._is_free_text is None:
            self._is_free_text = is_free_text(text)
        # Normalizing only a prefix keeps long cells cheap.
        is_short = text.str.len_bytes() <= _MAX_MISSING_MARKER_BYTES
        is_missing = is_short & normalize_cells(text.str.head(_MAX_MISSING_MARKER_BYTES + 1)).is_null()
        return np.where(is_missing.fill_null(True).to_numpy(), np.uint64(0), text.hash().to_numpy())

    def build_column(self, values: np.ndarray) -> ValidColumn:
        return HashedColumn(values, bool(self._is_free_text))


class _FloatReader(ColumnReader):
    """Reads numbers or dates. An unreadable cell becomes NaN, and is counted."""

    _column_type: ColumnType
    _readable_count = 0
    _first_error: InputError | None = None

    def __init__(self, context: ReadContext, name: str) -> None:
        super().__init__(context, name)
        self._diagnostics: dict[str, Diagnostic] = {}  # by kind

    def get_diagnostics(self) -> list[Diagnostic]:
        return list(self._diagnostics.values())

    def find_error(self, fraction_read: float = 1.0) -> InputError | None:
        if self._first_error is None:
            return None
        value_count = self.unreadable_count + self._readable_count
        is_single_stray = self.unreadable_count == 1 and self._readable_count > 1
        if is_single_stray or self.unreadable_count * fraction_read <= MAX_UNREADABLE_FRACTION * value_count:
            return None
        problem = self._first_error.problem
        if self.unreadable_count > 1:
            problem += f" {self.unreadable_count:,} of the column's {value_count:,} values are unreadable."
        return InputError(problem, remedy=self._first_error.remedy)

    def _split_cells(self, cells: Cells) -> TypedCells:
        typed = cells.split_typed(self._column_type)
        if typed.text is None or not self._missing_values:
            return typed
        return typed._replace(text=mask_missing_values(typed.text, self._missing_values))

    def _report(self, diagnostic: Diagnostic) -> None:
        """Record `diagnostic`, or add its count and examples to those of an earlier chunk."""
        if earlier := self._diagnostics.get(diagnostic.kind):
            examples = select_examples(earlier.examples + diagnostic.examples)
            diagnostic = replace(earlier, count=earlier.count + diagnostic.count, examples=examples)
        self._diagnostics[diagnostic.kind] = diagnostic

    def _reject_cells(self, chunk: Chunk[Any], rows: NDArray[np.intp], problem: str, remedy: str) -> None:
        """Count `rows` as unreadable. `problem` and `remedy` make the error if there turn out to be too many."""
        if not len(rows):
            return
        self.unreadable_count += len(rows)
        if self._first_error is None:
            self._first_error = self._build_error(chunk, int(rows[0]), problem, remedy)
        diagnostic = UnreadableCells(
            column=self._name,
            count=len(rows),
            examples=select_examples(self._get_cells(chunk).to_series().gather(rows[:_MAX_EXAMPLE_CANDIDATES])),
            column_type=self._column_type,
            first_location=f"{self._context.source.row_noun} {chunk.line_numbers[rows[0]]}",
        )
        self._report(diagnostic)

    def _detect_in_column(self, detect: FormatDetector, current_chunk: Chunk[Any]) -> str | None:
        """Return this column's format in `current_chunk`, or else in the first chunk that is unambiguous."""
        for chunk in chain([current_chunk], self._context.source.chunks()):
            text = self._split_cells(self._get_cells(chunk)).text
            if text is not None and (detected := detect(text)):
                return detected
        return None

    def _detect_in_other_columns(self, detect: FormatDetector, chunk: Chunk[Any]) -> str | None:
        """Return the format on which all unambiguous columns agree. Of new rows, only the model's columns count."""
        source = self._context.source
        names = source.names
        if self._expected:
            specs = self._context.specs
            names = tuple(name for name, spec in specs.items() if spec and get_column_type(spec) == self._column_type)
        if (detect, names) not in source.detected_formats:
            samples = (source.get_cells(chunk, name).slice(slice(_FORMAT_SAMPLE_SIZE)) for name in names)
            texts = (sample.split_typed(self._column_type).text for sample in samples)
            formats = {detect(text) for text in texts if text is not None} - {None}
            source.detected_formats[detect, names] = formats.pop() if len(formats) == 1 else None
        return source.detected_formats[detect, names]

    def _choose_format(
        self, option: str, own: str | None, detect: FormatDetector, chunk: Chunk[Any], ambiguous_cell: str
    ) -> str | None:
        """Return the decimal separator or date order for `ambiguous_cell`. `own` is what the column's cells show."""

        def get_trained(spec: ColumnSpec | None) -> str | None:
            if not isinstance(spec, ColumnFormat):
                return None
            return spec.decimal if option == "decimal" else spec.date_order

        trained = get_trained(self._expected)
        evidence = own or self._detect_in_other_columns(detect, chunk)
        if trained is None:
            trained_formats = set(map(get_trained, self._context.specs.values())) - {None}
            return evidence or (trained_formats.pop() if len(trained_formats) == 1 else None)
        used = own or trained
        if evidence not in (None, trained):
            examples = select_examples([ambiguous_cell])
            self._report(
                ConflictingFormat(
                    column=self._name, examples=examples, option=option, used=used, is_as_in_training=own is None
                )
            )
        return used

    def _build_error(self, chunk: Chunk[Any], row: int, problem: str, remedy: str) -> InputError:
        """Return an error that locates and quotes a cell. `problem` is the rest of the sentence."""
        cell = str(self._get_cells(chunk).to_series()[row])
        if len(cell) > _MAX_QUOTED_LENGTH:
            cell = cell[: _MAX_QUOTED_LENGTH - 3] + "..."
        location = self._context.source.format_location(chunk.line_numbers[row], self._name)
        return InputError(f"{location}: {cell!r} {problem}.", remedy=remedy)


class _NumberReader(_FloatReader):
    _column_type = "number"
    _unit = ""
    _has_unitless_numbers = False

    def __init__(self, context: ReadContext, name: str) -> None:
        super().__init__(context, name)
        self._decimal_separator = context.options.decimal

    def read(self, chunk: Chunk[Any]) -> FloatArray:
        cells = self._get_cells(chunk)
        if self._expected and not self._unit:
            cells = cells.convert_plain_text("number", self._decimal_separator or self._expected.decimal)
        values, text, _ = self._split_cells(cells)
        if text is not None:
            values = self._parse_text(text, values, chunk)
        assert values is not None
        if self._missing_values:
            values = np.where(np.isin(values, _parse_missing_codes(self._missing_values)), np.nan, values)

        finite_count = int(np.count_nonzero(np.isfinite(values)))
        self._readable_count += finite_count
        if finite_count < len(values) and (is_infinite := np.isinf(values)).any():
            examples = select_examples(values[is_infinite][:_MAX_EXAMPLE_CANDIDATES].tolist())
            self._report(InfiniteCells(column=self._name, count=int(is_infinite.sum()), examples=examples))
            values = np.where(is_infinite, np.nan, values)
        return values

    def build_column(self, values: np.ndarray) -> ValidColumn:
        column_format = _create_format(
            "number", decimal=self._decimal_separator, unit=self._unit, missing_values=self._missing_values
        )
        return NumericColumn(values, column_format, unit_is_symbol=bool(self._unit) and is_symbol(self._unit))

    def _parse_text(self, text: pl.Series, typed_values: FloatArray | None, chunk: Chunk[Any]) -> FloatArray:
        if self._decimal_separator is None:
            integers = text.cast(pl.Int64, strict=False)
            if integers.null_count() == text.null_count():
                text = integers  # so that the text is parsed only once
            else:
                self._decimal_separator = self._resolve_decimal_separator(text, chunk)

        values, invalid_rows, rows_by_unit = parse_numbers(text, self._decimal_separator or ".")
        if len(invalid_rows):
            words = text.gather(invalid_rows).str.strip_chars().str.to_lowercase()
            if words.is_in(["true", "false"]).all() and np.isnan(values).all():
                values[invalid_rows] = (words == "true").to_numpy()
            else:
                self._reject_cells(chunk, invalid_rows, "is not a number", _INVALID_CELL_REMEDY)
        if typed_values is not None:
            values = np.where(np.isnan(typed_values), values, typed_values)
        if rows_by_unit or self._unit:
            return self._apply_unit(values.copy(), rows_by_unit, chunk)
        self._has_unitless_numbers = self._has_unitless_numbers or bool((np.abs(values) > 0).any())
        return values

    def _apply_unit(
        self, values: FloatArray, rows_by_unit: dict[str, NDArray[np.intp]], chunk: Chunk[Any]
    ) -> FloatArray:
        """Reject the cells that lack the column's unit. A currency sign may be omitted, but 5 is neither 5% nor 5k."""
        unit = self._unit or max(rows_by_unit, key=lambda unit: len(rows_by_unit[unit]))
        is_percent = unit == "%"
        # Zero needs no unit, and neither does a fraction among percentages.
        lacks_unit = np.abs(values) > (1 if is_percent else 0)
        for rows in rows_by_unit.values():
            lacks_unit[rows] = False
        is_trained_unit = self._expected is not None and unit == self._expected.unit
        if not is_percent and (is_trained_unit or is_symbol(unit)):
            lacks_unit[:] = False
        elif not self._unit and (self._has_unitless_numbers or lacks_unit.sum() > len(rows_by_unit[unit])):
            unit = ""  # the cells with a unit are the strays
            lacks_unit[:] = False
            self._has_unitless_numbers = True
        self._unit = unit

        has_other_unit = np.zeros(len(values), bool)
        for other_unit, rows in rows_by_unit.items():
            has_other_unit[rows] = other_unit != unit
        other_rows = np.flatnonzero(has_other_unit)
        if unit:
            self._reject_cells(chunk, other_rows, f"is not in {unit!r} like the others", "Use one unit throughout.")
        else:
            self._reject_cells(chunk, other_rows, "is not a number like the others", _INVALID_CELL_REMEDY)
        self._reject_cells(chunk, np.flatnonzero(lacks_unit), f"lacks the {unit!r} of the others", "Add it.")
        values[has_other_unit | lacks_unit] = np.nan
        return values

    def _resolve_decimal_separator(self, text: pl.Series, chunk: Chunk[Any]) -> str | None:
        """Return the column's decimal separator, or None if no cell of this chunk depends on it."""
        trained = self._expected.decimal if self._expected else None
        own = infer_decimal_separator(text.head(_FORMAT_SAMPLE_SIZE))
        if own and trained in (None, own):
            return own
        if not text.str.contains("[0-9][.,][0-9]|[０-９]").any():
            return own
        with_period = parse_numbers(text, ".").values
        with_comma = parse_numbers(text, ",").values
        ambiguous_rows = np.flatnonzero((with_period < with_comma) | (with_period > with_comma))
        if not len(ambiguous_rows):
            is_independent = np.array_equal(with_period, with_comma, equal_nan=True)
            return own or infer_decimal_separator(text) or (None if is_independent else ".")

        # 1.234 normally has a decimal point, except in the locales whose CSV separator is a semicolon.
        source = self._context.source
        has_comma = text.str.contains(",", literal=True).any()
        may_be_grouped = not has_comma and suggests_thousands_separator(text)
        defaults_to_period = source.separator != ";" and not has_comma and not may_be_grouped and trained != ","
        if defaults_to_period:
            own = own or infer_decimal_separator(text)
        else:
            own = own or self._detect_in_column(infer_decimal_separator, chunk)
        row = int(ambiguous_rows[0])
        if chosen := self._choose_format("decimal", own, _infer_decimal_separator_if_numeric, chunk, text[row]):
            return chosen
        if defaults_to_period or (source.separator == "," and not may_be_grouped):
            return "."
        remedy = "Say --decimal '.' or --decimal ','." if source.is_file else "Convert the column to numbers first."
        raise self._build_error(chunk, row, "may have a decimal or a thousands mark", remedy)


class _DateReader(_FloatReader):
    _column_type = "date"
    _time_zone: str | None = None
    _min_timestamp = np.inf
    _max_timestamp = -np.inf

    def __init__(self, context: ReadContext, name: str) -> None:
        super().__init__(context, name)
        self._date_order = context.options.dates
        self._latest_year = self._expected.latest_year if self._expected else None
        if context.specs[name] == "date":  # a model that stores no formats was trained with this century
            self._latest_year = DEFAULT_LATEST_YEAR

    def read(self, chunk: Chunk[Any]) -> FloatArray:
        cells = self._get_cells(chunk)
        if self._expected and not self._missing_values:
            cells = cells.convert_plain_text("date", None)
        timestamps, text, time_zone = self._split_cells(cells)
        utc_offsets = None
        if text is not None:
            timestamps, utc_offsets = self._parse_text(text, chunk)
            if utc_offsets is not None and not self._time_zone:
                offsets, counts = np.unique(utc_offsets[~np.isnan(utc_offsets)], return_counts=True)
                time_zone = format_utc_offset(offsets[counts.argmax()])
        assert timestamps is not None
        readable_count = int(np.count_nonzero(~np.isnan(timestamps)))
        if not readable_count:
            return timestamps
        self._readable_count += readable_count
        self._time_zone = self._time_zone or time_zone
        if self._expected is None:
            self._min_timestamp = min(self._min_timestamp, np.nanmin(timestamps))
            self._max_timestamp = max(self._max_timestamp, np.nanmax(timestamps))
            return timestamps
        return self._convert_to_trained_zone(timestamps, time_zone if text is None else "", utc_offsets)

    def build_column(self, values: np.ndarray) -> ValidColumn:
        column_format = _create_format(
            "date",
            date_order=self._date_order,
            time_zone=self._time_zone,
            latest_year=compute_latest_year(self._min_timestamp, self._max_timestamp) or self._latest_year,
            missing_values=self._missing_values,
        )
        return NumericColumn(values, column_format)

    def _parse_text(self, text: pl.Series, chunk: Chunk[Any]) -> tuple[FloatArray, FloatArray | None]:
        """Return the timestamps and their UTC offsets."""
        parsed = parse_dates(text, self._latest_year or DEFAULT_LATEST_YEAR)
        if parsed.two_digit_years and self._latest_year is None:
            self._latest_year = infer_latest_year(self._collect_two_digit_years())
            if self._latest_year != DEFAULT_LATEST_YEAR:
                parsed = parse_dates(text, self._latest_year)
        day_first, month_first, is_missing, utc_offsets, _ = parsed
        is_invalid = np.isnan(day_first) & np.isnan(month_first) & ~is_missing
        self._reject_cells(chunk, np.flatnonzero(is_invalid), "is not a date such as 2024-01-31", _INVALID_CELL_REMEDY)

        is_valid = ~is_missing & ~is_invalid
        if self._date_order is None and ((day_first != month_first) & is_valid).any():
            self._date_order = self._resolve_date_order(text, np.abs(day_first - month_first) > 0, chunk)
        timestamps = month_first if self._date_order == "month-first" else day_first
        rows_in_other_order = np.flatnonzero(np.isnan(timestamps) & is_valid)
        remedy = "Write all the dates one way, or check --dates."
        self._reject_cells(chunk, rows_in_other_order, f"is not a {self._date_order} date", remedy)
        return timestamps, utc_offsets

    def _collect_two_digit_years(self) -> set[int]:
        years: set[int] = set()
        for chunk in self._context.source.chunks():
            text = self._split_cells(self._get_cells(chunk)).text
            if text is not None:
                years |= parse_dates(text.unique()).two_digit_years
        return years

    def _resolve_date_order(self, text: pl.Series, is_ambiguous: NDArray[np.bool_], chunk: Chunk[Any]) -> str:
        own = self._detect_in_column(infer_date_order, chunk)
        if own and not is_ambiguous.any():
            return own
        row = int(is_ambiguous.argmax())
        if chosen := self._choose_format("dates", own, infer_date_order, chunk, text[row]):
            return chosen
        if self._context.source.is_file:
            remedy = "Say --dates day-first or --dates month-first."
        else:
            remedy = "Convert the column to dates first."
        raise self._build_error(chunk, row, "may have the day or the month first", remedy)

    def _convert_to_trained_zone(
        self, timestamps: FloatArray, time_zone: str, utc_offsets: FloatArray | None
    ) -> FloatArray:
        """Read naive times in the training zone, and aware times as wall-clock times if training had no zone.

        Aware times have either a `time_zone` for all cells, or `utc_offsets`.
        """
        trained_zone = self._expected.time_zone if self._expected else None
        if trained_zone and not time_zone:
            if utc_offsets is not None and not np.isnan(utc_offsets).any():
                return timestamps
            in_utc = timestamps - compute_utc_offsets(timestamps, trained_zone, is_wall_clock=True)
            return in_utc if utc_offsets is None else np.where(np.isnan(utc_offsets), in_utc, timestamps)
        if trained_zone != "":
            return timestamps
        if time_zone:
            utc_offsets = compute_utc_offsets(timestamps, time_zone, is_wall_clock=False)
        if utc_offsets is None:
            return timestamps
        if shifted_count := int(np.count_nonzero((np.abs(utc_offsets) > 0) & ~np.isnan(timestamps))):
            self._report(IgnoredTimeZone(column=self._name, count=shifted_count))
        return timestamps + np.nan_to_num(utc_offsets)


_READER_CLASSES: dict[InferredType, type[ColumnReader]] = {
    "number": _NumberReader,
    "date": _DateReader,
    "text": _CategoryReader,
    "distinct": _HashReader,
}
_create_format = lru_cache(ColumnFormat)  # creating one for each column would dominate the time to read one row


def mask_missing_values(text: pl.Series, missing_values: tuple[str, ...]) -> pl.Series:
    """Replace the cells of `text` that are among the user's `missing_values` with null, in any letter case."""
    if not missing_values:
        return text
    is_listed = text.str.strip_chars().str.to_lowercase().is_in([value.lower() for value in missing_values])
    return text.zip_with(~is_listed.fill_null(True), text.clear(len(text)))


def _is_listed(raw_value: str, missing_values: tuple[str, ...]) -> bool:
    if normalize_text(raw_value).lower() in map(str.lower, missing_values):
        return True
    try:
        return float(raw_value) in _parse_missing_codes(missing_values)
    except ValueError:
        return False


@lru_cache
def _parse_missing_codes(missing_values: tuple[str, ...]) -> tuple[float, ...]:
    """Return those of `missing_values` that are numbers, and their nearest float32 values, which a frame may hold."""
    codes = []
    for value in missing_values:
        with suppress(ValueError), np.errstate(over="ignore"):
            codes += [float(value), float(np.float32(value))]
    return tuple(codes)


def _infer_decimal_separator_if_numeric(cells: pl.Series) -> str | None:
    decimal_separator = infer_decimal_separator(cells)
    if decimal_separator is None or len(parse_numbers(cells, decimal_separator).invalid_rows):
        return None
    return decimal_separator
