"""In-memory tables as a source: pandas and Polars frames, PyArrow tables and lists of dicts."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from tautnet.common.diagnostics import Diagnostic, OptionFormatter, format_keyword
from tautnet.common.errors import InputError
from tautnet.data.io.cells import Cells, DateCells, NumberCells, ObjectCells, SeriesCells, avoids_polars
from tautnet.data.io.fork_safety import check_polars_usable
from tautnet.data.io.source import Chunk, Source, get_chunk_size
from tautnet.data.schema.names import parse_column_names
from tautnet.data.schema.time_zones import get_time_zone_name

_MAX_YEARS_FROM_1970 = 200_000
_TICKS_PER_YEAR = {"day": 365, "ms": 3e10, "us": 3e13, "ns": 3e16}  # approximate
_ONE_SECOND = np.timedelta64(1, "s")
_PERIOD_UNITS = {"Y-DEC": "Y", "Q-DEC": "3M", "M": "M", "D": "D", "h": "h", "min": "m", "s": "s"}  # pandas to NumPy
_PANDAS_NULL_TYPES = ("NAType", "NaTType")


@dataclass(frozen=True, kw_only=True)
class UnsupportedColumnType(Diagnostic):
    kind = "unsupported_column_type"

    type_name: str

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return f"Column {self.column!r} holds {self.type_name} values, which are treated as missing."


class StoredColumn(NamedTuple):
    cells: Cells
    is_categorical: bool = False
    unsupported_type: str | None = None  # its name; the cells are then all missing


class Frame(NamedTuple):
    """A table of any library. A column is converted only if it is used."""

    names: Sequence[str]
    row_count: int
    convert_column: Callable[[int], StoredColumn]  # by index


class DataFrameSource(Source):
    is_file = False

    def __init__(self, data: object) -> None:
        super().__init__("The table")
        self._frame = _wrap_frame(data)
        self._columns: dict[str, StoredColumn] = {}
        self.names = parse_column_names(self._frame.names, self.name)
        if not self.names:
            raise InputError(f"{self.name} has no columns.")
        self.estimated_row_count = self._frame.row_count

    def chunks(self) -> Iterator[Chunk[slice]]:
        return iter_row_slices(self._frame.row_count, get_chunk_size(len(self.names)))

    def get_cells(self, chunk: Chunk[slice], name: str) -> Cells:
        cells = self._get_column(name).cells
        return cells if len(chunk.line_numbers) == self._frame.row_count else cells.slice(chunk.cells)

    def is_categorical(self, name: str) -> bool:
        return self._get_column(name).is_categorical

    def _get_column(self, name: str) -> StoredColumn:
        column = self._columns.get(name)
        if column is None:
            column = self._frame.convert_column(self._column_indices[name])
            self._columns[name] = column
            if column.unsupported_type:
                self.report(UnsupportedColumnType(column=name, type_name=column.unsupported_type))
        return column

    def __getstate__(self) -> dict[str, Any]:
        """Convert every column, because the frame's converter cannot be pickled."""
        columns = [self._get_column(name) for name in self.names]
        return vars(self) | {"_frame": self._frame._replace(convert_column=columns.__getitem__)}


def iter_row_slices(row_count: int, chunk_size: int) -> Iterator[Chunk[slice]]:
    for start in range(0, row_count, chunk_size):
        stop = min(start + chunk_size, row_count)
        yield Chunk(slice(start, stop), np.arange(start + 1, stop + 1))


def array_to_frame(array: np.ndarray, names: Iterable[str]) -> Frame:
    """Wrap a 2-D array of strings or mixed objects for `read_table`."""
    return Frame(list(names), len(array), lambda index: StoredColumn(_convert_objects(array[:, index].tolist())))


def convert_polars_column(column: pl.Series) -> StoredColumn:
    dtype = column.dtype
    if isinstance(dtype, pl.Float64):  # the commonest type skips the tests below, which dominate the time for one row
        return StoredColumn(NumberCells(column.to_numpy()))
    if isinstance(dtype, pl.BaseExtension):
        return _convert_extension_column(column, dtype)
    if dtype.is_nested() or isinstance(dtype, pl.Binary | pl.Object):
        return create_unsupported_column(len(column), str(dtype.base_type()))
    is_categorical = isinstance(dtype, pl.Categorical | pl.Enum)
    if isinstance(dtype, pl.Duration):
        return StoredColumn(_convert_array(column.to_numpy()))
    time_zone = getattr(dtype, "time_zone", None) or ""
    if not avoids_polars(len(column)) and not time_zone.startswith(("+", "-")):  # Polars supports no such offset
        return StoredColumn(SeriesCells(_cast_to_supported_type(column)), is_categorical)
    if isinstance(dtype, pl.Date | pl.Datetime):
        return StoredColumn(DateCells(column.to_numpy(), time_zone))
    is_complete_integer = (
        dtype.is_integer() and not isinstance(dtype, pl.Int128 | pl.UInt128) and not column.null_count()
    )
    if dtype.is_float() or is_complete_integer:
        return StoredColumn(_convert_array(column.to_numpy()))
    return StoredColumn(_convert_typed_list(column.to_list()), is_categorical)


def _convert_extension_column(column: pl.Series, dtype: pl.BaseExtension) -> StoredColumn:
    """Convert pandas' periods to the dates on which they start. Other extension types are unsupported."""
    if dtype.ext_name() == "pandas.period":
        unit = _PERIOD_UNITS.get(json.loads(dtype.ext_metadata() or "{}").get("freq"))
        if unit:
            ordinals = column.ext.storage().fill_null(np.iinfo(np.int64).min).to_numpy()  # the minimum is NaT
            return StoredColumn(DateCells(ordinals.view(f"M8[{unit}]")))
    return create_unsupported_column(len(column), dtype.ext_name())


def _wrap_frame(data: Any) -> Frame:
    if isinstance(data, Frame):
        return data
    # Duck typing, because importing one of these libraries takes longer than reading a table.
    if hasattr(data, "iloc") and data.ndim == 2:
        arrays = _list_pandas_arrays(data)
        names = list(map(str, data.columns.tolist()))
        return Frame(names, len(data), lambda index: _convert_pandas_array(arrays[index]))
    if hasattr(data, "column_names") and hasattr(data, "num_rows") and hasattr(data, "column"):
        return Frame(data.column_names, data.num_rows, lambda index: _convert_arrow_array(data.column(index)))
    if isinstance(data, list | tuple) and data and all(isinstance(record, Mapping) for record in data):
        keys = list(dict.fromkeys(chain.from_iterable(data)))

        def convert_column(index: int) -> StoredColumn:
            return StoredColumn(_convert_objects([record.get(keys[index]) for record in data]))

        return Frame(list(map(str, keys)), len(data), convert_column)
    if isinstance(data, pl.LazyFrame):
        check_polars_usable("Collecting a LazyFrame")
        data = data.collect()
    if isinstance(data, pl.DataFrame):
        columns = data.get_columns()
        return Frame(data.columns, data.height, lambda index: convert_polars_column(columns[index]))
    raise InputError(
        f"A {type(data).__name__} is not a table.",
        remedy="Give a path, a pandas or Polars frame, a PyArrow table or a list of dicts.",
    )


def _list_pandas_arrays(frame: Any) -> list[Any]:
    """Return each column's NumPy or extension array."""
    if hasattr(frame, "_iter_column_arrays"):  # private, but many times faster than building a Series for each
        return list(frame._iter_column_arrays())
    return [column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array for _, column in frame.items()]


def _convert_pandas_array(array: Any) -> StoredColumn:
    """Convert `array` without Polars' converter, which needs PyArrow and rejects mixed objects."""
    dtype = array.dtype
    if isinstance(dtype, np.dtype):
        return StoredColumn(_convert_array(np.asarray(array)))
    if getattr(dtype, "storage", None) == "pyarrow":
        return _convert_arrow_array(array.__arrow_array__())
    if getattr(dtype, "tz", None) is not None:
        return StoredColumn(DateCells(array.to_numpy(f"M8[{dtype.unit}]"), get_time_zone_name(dtype.tz)))
    if dtype.name.startswith("period"):
        return StoredColumn(DateCells(np.asarray(array.to_timestamp())))
    if dtype.kind in "iub" and not array.isna().any():
        return StoredColumn(NumberCells(array.to_numpy(getattr(dtype, "numpy_dtype", None))))
    if dtype.kind == "f":
        return StoredColumn(_convert_array(array.to_numpy(getattr(dtype, "numpy_dtype", float), na_value=np.nan)))
    if dtype.name == "category":
        categories = dtype.categories
        is_float32 = categories.dtype == np.float32  # `tolist` would widen 0.1 to 0.10000000149
        values = [*(categories.to_numpy() if is_float32 else categories.tolist()), None]  # the code -1 is missing
        return StoredColumn(ObjectCells(list(map(values.__getitem__, array.codes.tolist()))), is_categorical=True)
    return StoredColumn(ObjectCells(array.to_numpy(object, na_value=None).tolist()))


def _convert_arrow_array(array: Any) -> StoredColumn:
    type_name = str(array.type)
    if type_name in ("string", "large_string", "string_view"):
        if avoids_polars(len(array)):
            return StoredColumn(ObjectCells(array.to_pylist()))
        return StoredColumn(SeriesCells(pl.Series(array)))
    if array.type.num_fields or "binary" in type_name or type_name.startswith("extension"):
        return create_unsupported_column(len(array), type_name)
    if type_name.startswith(("timestamp", "date")):
        return StoredColumn(DateCells(array.to_numpy(zero_copy_only=False), getattr(array.type, "tz", None) or ""))
    is_complete_integer = type_name.startswith(("int", "uint")) and not array.null_count
    if is_complete_integer or type_name.startswith(("halffloat", "float", "double", "duration")):
        return StoredColumn(_convert_array(array.to_numpy(zero_copy_only=False)))
    return StoredColumn(_convert_typed_list(array.to_pylist()), is_categorical=type_name.startswith("dictionary"))


def _convert_array(array: NDArray[Any]) -> Cells:
    kind = array.dtype.kind
    if kind == "f" and array.itemsize not in (4, 8):
        return NumberCells(array.astype(np.float64))
    if kind in "fiub":
        return NumberCells(array if array.dtype.isnative else array.astype(array.dtype.newbyteorder()))
    if kind == "M":
        return DateCells(array)
    if kind == "m":
        return NumberCells(array / _ONE_SECOND)
    return _convert_objects(array.tolist())


def _convert_objects(objects: list[Any]) -> Cells:
    cell_types = set(map(type, objects))
    null_types = {cell_type for cell_type in cell_types if cell_type.__name__ in _PANDAS_NULL_TYPES}
    if null_types or float in cell_types:
        objects = [None if _is_null(value, null_types) else value for value in objects]
    return ObjectCells(objects)


def _is_null(value: object, null_types: set[type]) -> bool:
    return type(value) in null_types or (isinstance(value, float) and value != value)


def _convert_typed_list(objects: list[Any]) -> Cells:
    """Convert the values of a Polars or PyArrow column, whose booleans are lowercase as text."""
    if isinstance(next((value for value in objects if value is not None), None), bool):
        if None not in objects:
            return NumberCells(np.array(objects))
        objects = [None if value is None else str(value).lower() for value in objects]
    return ObjectCells(objects)


def create_unsupported_column(row_count: int, type_name: str) -> StoredColumn:
    return StoredColumn(ObjectCells([None] * row_count), unsupported_type=type_name)


def _cast_to_supported_type(column: pl.Series) -> pl.Series:
    """Return `column` as numbers, dates or text."""
    column = column.alias("")  # Polars would interpret a name such as "^a$" as a pattern
    if column.dtype in (pl.Date, pl.Datetime):
        return _mask_out_of_range_dates(column)
    if column.dtype.is_numeric():
        return column
    return column.cast(pl.String)


def _mask_out_of_range_dates(dates: pl.Series) -> pl.Series:
    """Replace sentinels with null: databases store "never" as the maximum date, which Polars cannot format."""
    ticks_per_year = _TICKS_PER_YEAR[getattr(dates.dtype, "time_unit", "day")]
    is_out_of_range = dates.to_physical().cast(pl.Float64).abs() > _MAX_YEARS_FROM_1970 * ticks_per_year
    if not is_out_of_range.any():
        return dates
    return pl.select(pl.when(~is_out_of_range).then(dates)).to_series()
