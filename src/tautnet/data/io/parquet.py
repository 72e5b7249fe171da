"""Reads Parquet files, one slice of rows at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
lazy import polars as pl

from tautnet.common.errors import InputError
from tautnet.data.io.cells import Cells
from tautnet.data.io.frames import UnsupportedColumnType, convert_polars_column, create_unsupported_column
from tautnet.data.io.source import Chunk, Source, get_chunk_size
from tautnet.data.schema.names import parse_column_names

_MAX_DECIMAL_PRECISION = 38  # that Polars can read
_TIME_ZONE_VARIABLE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"


class ParquetFile(Source):
    def __init__(self, path: Path, name: str) -> None:
        super().__init__(name)
        with self._translate_errors():
            schema = _scan_file(path).collect_schema()
            self._scan = _scan_file(path, _get_readable_schema(schema))
            self.estimated_row_count = _scan_file(path).select(pl.len()).collect().item()
        self.names = parse_column_names(schema.names(), name)
        if not self.names:
            raise InputError(f"{name} has no columns.")
        self._stored_names = dict(zip(self.names, schema.names(), strict=True))
        self._dtypes = dict(zip(self.names, schema.dtypes(), strict=True))

    def chunks(self) -> Iterator[Chunk]:
        chunk_size = 4 * get_chunk_size(len(self.names))
        for offset in range(0, self.estimated_row_count, chunk_size):
            with self._translate_errors():
                frame = self._scan.slice(offset, chunk_size).collect()
            if frame.height:
                yield Chunk(frame, np.arange(offset + 1, offset + 1 + frame.height))

    def get_cells(self, chunk: Chunk, name: str) -> Cells:
        if _is_readable(self._dtypes[name]):
            column = convert_polars_column(chunk.cells.get_column(self._stored_names[name]))
        else:
            column = create_unsupported_column(len(chunk.line_numbers), "256-bit decimal")
        if column.unsupported_type:
            self.report(UnsupportedColumnType(column=name, type_name=column.unsupported_type))
        return column.cells

    def is_categorical(self, name: str) -> bool:
        return self._dtypes[name] in (pl.Categorical, pl.Enum)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with _allow_any_time_zone():
                yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            cause = str(error).splitlines()[0]
            problem = f"{self.name} is not a readable Parquet file ({cause})."
            raise InputError(problem, remedy="Write it again.") from None


def _scan_file(path: Path, schema: dict[str, pl.DataType] | None = None) -> pl.LazyFrame:
    return pl.scan_parquet(
        path.absolute(),
        glob=False,
        hive_partitioning=False,
        schema=schema,
        extra_columns="ignore",
        cast_options=pl.ScanCastOptions(datetime_cast="nanosecond-downcast"),
    )


def _get_readable_schema(schema: pl.Schema) -> dict[str, pl.DataType]:
    """Return the columns that Polars can read, with times in microseconds: as nanoseconds, INT96 dates end in 2262."""
    return {
        name: pl.Datetime("us") if dtype == pl.Datetime("ns") else dtype
        for name, dtype in schema.items()
        if _is_readable(dtype)
    }


def _is_readable(dtype: pl.DataType) -> bool:
    return not isinstance(dtype, pl.Decimal) or (dtype.precision or 0) <= _MAX_DECIMAL_PRECISION


@contextmanager
def _allow_any_time_zone() -> Iterator[None]:
    """Keep Polars from rejecting a whole file for a column whose time zone is an offset such as +05:30."""
    was_set = _TIME_ZONE_VARIABLE in os.environ
    os.environ.setdefault(_TIME_ZONE_VARIABLE, "1")
    try:
        yield
    finally:
        if not was_set:
            os.environ.pop(_TIME_ZONE_VARIABLE, None)
