"""Typed columns, stored in NumPy arrays."""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from tautnet.common.errors import InputError, UnknownNameError

type ColumnType = Literal["number", "date", "text"]
type RowSelector = NDArray[np.intp] | slice
type FloatArray = NDArray[np.float64]
type ColumnSpec = ColumnType | ColumnFormat  # how to read a column; with only a type, its format is detected

DATE_ORDERS = ("day-first", "month-first")
DECIMAL_SEPARATORS = (".", ",")
_COLUMN_TYPES = ("number", "date", "text")
_TIME_ZONE = re.compile(r"|[+-]([01][0-9]|2[0-3]):[0-5][0-9]|[A-Za-z][\w/+-]{0,63}")


@dataclass(frozen=True)
class ColumnFormat:
    """How a column's cells are written. A model stores it, to read new rows alike. None is what no cell showed."""

    kind: ColumnType
    decimal: str | None = None
    date_order: str | None = None
    time_zone: str | None = None  # an IANA name, an offset such as "+09:00", or "" for naive times
    unit: str = ""  # the cells' prefix or suffix, such as "$"; percentages are divided by 100
    latest_year: int | None = None  # a two-digit year is within the 100 years that end with this one
    missing_values: tuple[str, ...] = ()  # from `ReadOptions.missing`

    def __post_init__(self) -> None:
        if self.kind not in _COLUMN_TYPES:
            raise UnknownNameError("column type", self.kind, _COLUMN_TYPES)
        if self.decimal is not None and self.decimal not in DECIMAL_SEPARATORS:
            raise UnknownNameError("decimal mark", self.decimal, DECIMAL_SEPARATORS)
        if self.date_order is not None and self.date_order not in DATE_ORDERS:
            raise UnknownNameError("date order", self.date_order, DATE_ORDERS)
        if self.time_zone is not None and not _TIME_ZONE.fullmatch(self.time_zone):
            raise InputError(f"{self.time_zone!r} is not a time zone.")
        if self.latest_year is not None and not 0 < self.latest_year < 10_000:
            raise InputError(f"latest_year must be from 1 to 9999, not {self.latest_year}.")


def get_column_type(spec: ColumnSpec) -> ColumnType:
    return spec.kind if isinstance(spec, ColumnFormat) else spec


@dataclass(frozen=True, eq=False)
class NumericColumn:
    """Numbers, or dates as seconds since 1970 in UTC. A missing value is NaN."""

    values: FloatArray
    format: ColumnFormat = ColumnFormat("number")
    unit_is_symbol: bool = False  # whether the unit is a currency or percent sign

    @property
    def kind(self) -> ColumnType:
        return self.format.kind

    @property
    def unit(self) -> str:
        return self.format.unit

    def take(self, rows: RowSelector) -> Self:
        return replace(self, values=self.values[rows])


@dataclass(frozen=True, eq=False)
class CategoricalColumn:
    """Dictionary-encoded text: `codes` index `raw_values`, which are not normalized. An empty cell is ""."""

    codes: NDArray[np.int32]
    raw_values: tuple[str, ...]
    format: ColumnFormat = ColumnFormat("text")

    @property
    def kind(self) -> ColumnType:
        return "text"

    @classmethod
    def from_numbers(cls, values: FloatArray) -> Self:
        unique_values, codes = np.unique(values, return_inverse=True)
        return cls(codes.astype(np.int32), tuple(map(_format_number, unique_values.tolist())))

    def take(self, rows: RowSelector) -> Self:
        return replace(self, codes=self.codes[rows])

    def count_raw_values(self) -> NDArray[np.intp]:
        return np.bincount(self.codes, minlength=len(self.raw_values))


@dataclass(frozen=True, eq=False)
class HashedColumn:
    """High-cardinality text, such as IDs or comments. Hashes are enough to count its unique values."""

    hashes: NDArray[np.uint64]  # 0 for a missing value
    is_free_text: bool
    kind: None = None

    def take(self, rows: RowSelector) -> Self:
        return replace(self, hashes=self.hashes[rows])


@dataclass(frozen=True, eq=False)
class InvalidColumn:
    """A column that failed to parse. `error` is raised only on use, so `--drop` and `--categorical` can avoid it."""

    error: InputError
    kind: None = None


type ValidColumn = NumericColumn | CategoricalColumn | HashedColumn
type Column = ValidColumn | InvalidColumn


def _format_number(value: float) -> str:
    return "" if math.isnan(value) else repr(value).removesuffix(".0")
