"""Regression targets that are provided as strings, such as "$513,700.00"."""

from typing import Any

from numpy.typing import NDArray
lazy import polars as pl

from tautnet.data.labeled.tasks import MAX_NUMERIC_CLASSES
from tautnet.data.schema.columns import FloatArray
lazy from tautnet.data.io.table import read_table
lazy from tautnet.data.schema.inference import infer_column_type

_MIN_MEAN_ROWS_PER_CLASS = 5
_NUMBER_FORMATTING = r"[\p{Sc}%,]"  # a currency sign, a percent sign or a comma


def has_numeric_strings(y: NDArray[Any]) -> bool:
    """Return whether `y` holds regression targets as strings.

    Numeric strings are often class labels, so this needs many distinct values that are formatted or seldom repeat.
    """
    if y.dtype.kind not in "OUT" or not any(isinstance(value, str) for value in y.flat):
        return False
    distinct_count = len(set(map(str, y.ravel().tolist())))  # without Polars, so that a few labels do not import it
    if distinct_count <= MAX_NUMERIC_CLASSES:
        return False
    series = _to_string_series(y)
    if infer_column_type("y", series) != "number":
        return False
    return _MIN_MEAN_ROWS_PER_CLASS * distinct_count > len(series) or series.str.contains(_NUMBER_FORMATTING).any()


def parse_numeric_strings(y: NDArray[Any]) -> FloatArray:
    """Parse `y` like a numeric column of a table. Missing values become NaN."""
    table = read_table(_to_string_series(y).to_frame(), kinds={"y": "number"})
    return table.get_numeric("y").values.reshape(y.shape)


def _to_string_series(y: NDArray[Any]) -> pl.Series:
    return pl.Series("y", y.ravel().tolist(), pl.String, strict=False)
