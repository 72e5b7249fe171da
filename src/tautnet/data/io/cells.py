"""The unparsed cells of one column, in Polars, in NumPy or as Python objects.

Only text is ever parsed. A typed cell keeps its value, and cells outside Polars give their typed values and their
categories without calling it, which is faster for a few rows, and safe after a fork.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from tautnet.data.io.fork_safety import check_polars_usable, is_polars_usable
from tautnet.data.schema.categories import MISSING_MARKERS
from tautnet.data.schema.columns import ColumnType, FloatArray
from tautnet.data.schema.dates import ISO_8601, convert_to_timestamps
from tautnet.data.schema.numbers import AMBIGUOUS_PERIOD
from tautnet.data.schema.time_zones import EPOCH, get_time_zone_name

_MAX_SMALL_ROW_COUNT = 256  # up to here, a Python loop costs less than the overhead of calling Polars
_MAX_TIMESTAMP = 6e12  # 190,000 years. Databases store "never" as the maximum date, which Polars cannot format.
_SECONDS_PER_UNIT = {
    "Y": 3.2e7,
    "M": 2.7e6,
    "W": 604800,
    "D": 86400,
    "h": 3600,
    "m": 60,
    "s": 1,
    "ms": 1e-3,
    "us": 1e-6,
}
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_NUMBER_TYPES = (Real, Decimal, np.bool_)


class TypedCells(NamedTuple):
    """A column's cells, split into those that are stored as the requested type and the others."""

    values: FloatArray | None  # numbers or timestamps, and NaN for the others; None if no cell is typed
    text: pl.Series | None = None  # the others, and null for the typed cells; None if there are no others
    time_zone: str = ""  # of `values`, which are in UTC unless this is empty


class Categories(NamedTuple):
    indices: NDArray[np.integer]  # into `raw_values`, for each cell
    raw_values: Sequence[str]  # "" for a missing value


def avoids_polars(row_count: int) -> bool:
    return row_count <= _MAX_SMALL_ROW_COUNT or not is_polars_usable()


def as_text(cells: pl.Series) -> pl.Series:
    """Cast `cells` to strings, so that 1.0 becomes "1" and NaN becomes null."""
    dtype = cells.dtype
    if isinstance(dtype, pl.String):
        return cells
    if dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return cells.cast(pl.String)


class Cells(ABC):
    @abstractmethod
    def slice(self, rows: slice) -> Cells: ...

    @abstractmethod
    def to_series(self) -> pl.Series:
        """Return the cells as numbers, dates or text."""

    def split_typed(self, column_type: ColumnType) -> TypedCells:
        return TypedCells(None, as_text(self.to_series()))

    def convert_plain_text(self, column_type: ColumnType, decimal_separator: str | None) -> Cells:
        """Return typed cells in place of a few strings that the standard library reads, such as "1.5" and ISO dates."""
        return self

    def encode_categories(self) -> Categories:
        text = as_text(self.to_series()).fill_null("")
        raw_values = text.unique(maintain_order=True)
        return Categories(text.cast(pl.Enum(raw_values)).to_physical().to_numpy(), raw_values.to_list())


class SeriesCells(Cells):
    """A Polars series of numbers, dates or text. `numbers` has the values of text cells that are typed numbers."""

    def __init__(self, series: pl.Series, numbers: FloatArray | None = None) -> None:
        self._series = series
        self._numbers = numbers

    def slice(self, rows: slice) -> Cells:
        return SeriesCells(self._series[rows], None if self._numbers is None else self._numbers[rows])

    def to_series(self) -> pl.Series:
        return self._series

    def split_typed(self, column_type: ColumnType) -> TypedCells:
        series = self._series
        if column_type == "number" and self._numbers is not None:
            text = series.zip_with(pl.Series(np.isnan(self._numbers)), series.clear(len(series)))
            return TypedCells(self._numbers, text if text.null_count() < len(text) else None)
        if column_type == "number" and series.dtype.is_numeric():
            return TypedCells(series.cast(pl.Float64).to_numpy())
        if column_type == "date" and series.dtype.is_temporal():
            return TypedCells(convert_to_timestamps(series), time_zone=getattr(series.dtype, "time_zone", None) or "")
        return super().split_typed(column_type)


class NumberCells(Cells):
    """A NumPy array of floats, integers or booleans."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    def slice(self, rows: slice) -> Cells:
        return NumberCells(self._array[rows])

    def to_series(self) -> pl.Series:
        check_polars_usable("Converting a column of numbers")
        series = pl.Series(self._array)
        return series.cast(pl.String) if series.dtype == pl.Boolean else series

    def split_typed(self, column_type: ColumnType) -> TypedCells:
        if column_type == "number":
            return TypedCells(self._array.astype(np.float64, copy=False))
        return super().split_typed(column_type)

    def encode_categories(self) -> Categories:
        if len(self._array) == 1:
            return Categories(np.zeros(1, np.intp), [_format_number(self._array[0])])
        unique_values, indices = np.unique(self._array, return_inverse=True)
        if self._array.dtype.kind in "iu":
            return Categories(indices, list(map(str, unique_values.tolist())))
        return Categories(indices, list(map(_format_number, unique_values)))


class DateCells(Cells):
    """A NumPy array of datetime64, which is in UTC if there is a `time_zone`."""

    def __init__(self, array: NDArray[np.datetime64], time_zone: str = "") -> None:
        self._array = array
        self._time_zone = time_zone

    def slice(self, rows: slice) -> Cells:
        return DateCells(self._array[rows], self._time_zone)

    def to_series(self) -> pl.Series:
        check_polars_usable("Converting a column of dates")
        is_day = self._array.dtype == np.dtype("M8[D]")
        dates = self._mask_out_of_range()
        return pl.Series(dates if is_day else dates.astype("M8[us]"))

    def split_typed(self, column_type: ColumnType) -> TypedCells:
        if column_type != "date":
            return super().split_typed(column_type)
        dates = self._mask_out_of_range().astype("M8[us]")
        return TypedCells(np.where(np.isnat(dates), np.nan, dates.view(np.int64) / 1e6), time_zone=self._time_zone)

    def _mask_out_of_range(self) -> NDArray[np.datetime64]:
        unit, unit_count = np.datetime_data(self._array.dtype)
        max_ticks = _MAX_TIMESTAMP / (_SECONDS_PER_UNIT.get(unit, 1e-9) * unit_count)
        is_out_of_range = np.abs(self._array.view(np.int64)) > max_ticks
        if not is_out_of_range.any():
            return self._array
        dates = self._array.copy()
        dates[is_out_of_range] = "NaT"
        return dates


class ObjectCells(Cells):
    """A list of Python objects of any types, with None for a missing value."""

    def __init__(self, objects: list[Any]) -> None:
        self._objects = objects

    def slice(self, rows: slice) -> Cells:
        return ObjectCells(self._objects[rows])

    def to_series(self) -> pl.Series:
        return self._series

    def split_typed(self, column_type: ColumnType) -> TypedCells:
        if not self._types:
            return TypedCells(np.full(len(self._objects), np.nan))
        if self._types == {str}:
            return TypedCells(None, self._series)
        if column_type == "date":
            return self._split_dates()
        numbers = list(map(_convert_to_number, self._objects))
        others = [value if number is None else None for value, number in zip(self._objects, numbers, strict=True)]
        has_others = any(value is not None for value in others)
        return TypedCells(np.array(numbers, np.float64), ObjectCells(others).to_series() if has_others else None)

    def convert_plain_text(self, column_type: ColumnType, decimal_separator: str | None) -> Cells:
        if str not in self._types or not avoids_polars(len(self._objects)):
            return self
        converted = []
        for value in self._objects:
            if not isinstance(value, str):
                converted.append(value)
            elif value.lower() in MISSING_MARKERS:
                converted.append(None)
            elif column_type == "number" and _is_plain_number(value, decimal_separator):
                converted.append(float(value))
            elif column_type == "date" and re.fullmatch(ISO_8601, value):
                try:
                    converted.append(datetime.fromisoformat(value))
                except ValueError:  # a day that does not exist
                    return self
            else:
                return self
        return ObjectCells(converted)

    def encode_categories(self) -> Categories:
        unique_strings = dict.fromkeys(self._strings)
        indices = {string: index for index, string in enumerate(unique_strings)}
        cell_indices = np.fromiter(map(indices.__getitem__, self._strings), np.intp, len(self._strings))
        return Categories(cell_indices, [string or "" for string in unique_strings])

    @cached_property
    def _types(self) -> set[type]:
        return set(map(type, self._objects)) - {type(None)}

    @cached_property
    def _strings(self) -> list[str | None]:
        return self._objects if self._types <= {str} else list(map(_format_object, self._objects))

    @cached_property
    def _series(self) -> pl.Series:
        check_polars_usable("Parsing numbers or dates from text")
        return pl.Series(self._strings, dtype=pl.String)

    def _split_dates(self) -> TypedCells:
        """Return the cells as typed if all are dates, and either all or none are naive. Others are ISO 8601 text."""
        if not all(issubclass(cell_type, date | time) for cell_type in self._types):
            return TypedCells(None, self._series)
        datetimes = [None if value is None else _convert_to_datetime(value) for value in self._objects]
        zones = [value.tzinfo for value in datetimes if value is not None]
        if 0 < zones.count(None) < len(zones):
            return TypedCells(None, self._series)
        epoch = EPOCH if zones[0] is None else EPOCH.replace(tzinfo=UTC)
        timestamps = np.array(
            [None if value is None else (value - epoch).total_seconds() for value in datetimes], float
        )
        if zones[0] is None:
            return TypedCells(timestamps)
        zone_names = {get_time_zone_name(zone) for zone in {id(zone): zone for zone in zones}.values() if zone}
        if len(zone_names) > 1:
            return TypedCells(None, self._series)
        return TypedCells(timestamps, time_zone=zone_names.pop())


def _is_plain_number(text: str, decimal_separator: str | None) -> bool:
    if not _PLAIN_NUMBER.fullmatch(text):
        return False
    if decimal_separator is None:
        return not AMBIGUOUS_PERIOD.fullmatch(text)
    return decimal_separator == "." or "." not in text


def _convert_to_number(value: object) -> float | None:
    """Return `value` as a float, a duration in seconds, or None if it is not a number."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    if not isinstance(value, _NUMBER_TYPES):
        return None
    try:
        return float(value)
    except OverflowError:
        return math.inf
    except ValueError:  # a signaling NaN
        return math.nan


def _convert_to_datetime(value: date | time) -> datetime:
    if isinstance(value, datetime):
        return value
    return datetime.combine(EPOCH, value) if isinstance(value, time) else datetime.combine(value, time())


def _format_object(value: object) -> str | None:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    return str(_convert_to_number(value) if isinstance(value, timedelta | np.timedelta64) else value)


def _format_number(value: Any) -> str:
    """Format a NumPy scalar as `as_text` does, with the fewest digits that identify it in its own precision."""
    if not isinstance(value, np.floating):
        return str(value).lower()
    if math.isnan(value):
        return ""
    lower_limit, upper_limit = (1e-6, 1e13) if isinstance(value, np.float32) else (1e-5, 1e16)
    if value == 0 or lower_limit <= abs(value) < upper_limit:
        return np.format_float_positional(value, trim="-")
    return np.format_float_scientific(value, trim="-", exp_digits=1)
