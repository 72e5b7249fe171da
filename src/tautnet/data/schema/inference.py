"""Infers a column's type from its name and one chunk of its cells."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from tautnet.data.schema.columns import ColumnType, FloatArray
from tautnet.data.schema.dates import parse_dates
from tautnet.data.schema.names import is_code_name, is_id_name, is_serial_number_name
from tautnet.data.schema.numbers import infer_decimal_separator, is_symbol, normalize_cells, parse_numbers

# "distinct" is text whose values seldom repeat, which is stored as a HashedColumn.
type InferredType = ColumnType | Literal["distinct"]

_MAX_LOW_CARDINALITY = 12  # this many unique values may be an enumeration, such as 1, 2, 3 and "4+"
_MIN_AMOUNT_COUNT = 3  # unique values with one unit, such as 4GB, 8GB and 16GB, that make a column numeric
_SAMPLE_SIZE = 1000


def infer_column_type(name: str, cells: pl.Series, *, is_target: bool = False) -> InferredType | None:
    """Return the type of `cells`, or None if all are missing.

    Numbers or dates with a few invalid cells keep their type, so that parsing them reports those cells. In a
    target, a few amounts with a unit, such as "1 star" to "5 star", are labels.
    """
    if cells.dtype.is_temporal():
        return "date"
    floats = cells.cast(pl.Float64, strict=False)
    if floats.null_count() == cells.null_count():
        return _infer_type_of_numbers(name, cells, floats.to_numpy())

    value_counts = cells.alias("cell").value_counts()
    value_counts = value_counts.with_columns(normalize_cells(value_counts["cell"]).alias("cell")).drop_nulls()
    if value_counts.is_empty():
        return None
    unique_cells = value_counts["cell"]
    counts = value_counts["count"].to_numpy().astype(np.intp)

    if unique_cells.str.contains("[0-9]").any():
        decimal_separator = infer_decimal_separator(unique_cells) or "."
        is_number = _find_numbers(unique_cells, decimal_separator, is_target)
        if is_number.all():
            return _infer_type_of_numbers(name, cells, parse_numbers(cells, decimal_separator).values)
        if _is_mostly_valid(is_number, counts) and not is_id_name(name):
            return "number"
        dates = parse_dates(unique_cells)
        is_date = ~np.isnan(dates.day_first) | ~np.isnan(dates.month_first)
        if _is_mostly_valid(is_date, counts):
            return "date"
    return "distinct" if 2 * len(counts) > counts.sum() else "text"


def should_reread_as_text(name: str, parsed_values: FloatArray, cells: pl.Series) -> bool:
    """Return whether `parsed_values` were the numeric items of an enumeration, whose other items are in `cells`."""
    for values in (parsed_values[:_SAMPLE_SIZE], parsed_values):  # a sample usually decides
        if len(np.unique(values)) > _MAX_LOW_CARDINALITY:
            return False
    return infer_column_type(name, cells) == "text"


def is_free_text(cells: pl.Series) -> bool:
    """Return whether `cells` average three words or more, or any has over 40 characters."""
    sample = cells.head(_SAMPLE_SIZE)
    space_counts = sample.str.count_matches(" ", literal=True).drop_nulls().to_numpy()
    return bool(space_counts.sum() >= 2 * len(space_counts) or sample.str.len_chars().gt(40).any())


def _find_numbers(unique_cells: pl.Series, decimal_separator: str, is_target: bool) -> NDArray[np.bool_]:
    """Return a mask of the numbers. A unit such as "kg" counts if all of a few have it, or most of many."""
    parsed = parse_numbers(unique_cells, decimal_separator)
    is_number = ~np.isnan(parsed.values)
    nonzero_count = int(np.count_nonzero(parsed.values[is_number]))
    for unit, rows in parsed.rows_by_unit.items():
        is_dominant_unit = len(unique_cells) > _MAX_LOW_CARDINALITY and 2 * len(rows) > len(unique_cells)
        is_only_unit = len(rows) >= max(_MIN_AMOUNT_COUNT, nonzero_count) and not is_target
        if not (is_symbol(unit) or is_dominant_unit or is_only_unit):
            is_number[rows] = False
    return is_number


def _is_mostly_valid(is_valid: NDArray[np.bool_], counts: NDArray[np.intp]) -> bool:
    """Return whether the invalid values look like errors rather than categories. Each unique value has one entry."""
    cell_count = int(counts.sum())
    invalid_counts = counts[~is_valid]
    is_low_cardinality = len(counts) <= _MAX_LOW_CARDINALITY
    if is_low_cardinality and len(invalid_counts) and invalid_counts.min() >= max(3, 0.02 * cell_count):
        return False
    has_few_invalid_cells = invalid_counts.sum() <= max(0.2 * cell_count, min(1, cell_count - 2))
    has_many_valid_values = is_valid.sum() > max(_MAX_LOW_CARDINALITY, 10 * len(invalid_counts))
    return bool(has_few_invalid_cells or has_many_valid_values)


def _infer_type_of_numbers(name: str, cells: pl.Series, values: FloatArray) -> InferredType | None:
    """Return the type of cells that all parse as numbers.

    Integers may be IDs or codes. Only the column's name or leading zeros decide that, never the order of the rows.
    """
    sample = values[:_SAMPLE_SIZE]
    if (np.floor(sample) < sample).any():  # a fraction, which spares the passes over all values below
        return "number"
    values = values[~np.isnan(values)]
    if not len(values):
        return None
    if not np.isfinite(values).all() or (values != np.rint(values)).any():
        return "number"

    has_id_name = is_id_name(name)
    if not has_id_name and _are_compact_dates(values):
        return "date"
    has_serial_number_name = is_serial_number_name(name)
    is_zero_padded = cells.dtype == pl.String and cells.str.contains(r"^\s*0[0-9]+\s*$").any()
    is_code = is_zero_padded or is_code_name(name)
    if not (has_id_name or has_serial_number_name or is_code):
        return "number"

    unique_count = len(np.unique(values))
    has_repeats = 2 * unique_count <= len(values)
    if has_id_name:
        return "text" if has_repeats else "distinct"
    if has_serial_number_name and unique_count == len(values):
        is_dense = np.ptp(values) < 2 * unique_count
        if is_dense or " " in name or is_zero_padded:
            return "distinct"
    if is_code and (has_repeats or unique_count <= _MAX_LOW_CARDINALITY):
        return "text"
    return "number"


def _are_compact_dates(integers: FloatArray) -> bool:
    """Return whether all are dates such as 20240131. Serial numbers in that range soon reach an invalid day."""
    if not 19000101 <= integers.min() <= integers.max() - 100 < 21000000:
        return False
    if len(np.unique(integers)) <= _MAX_LOW_CARDINALITY:
        return False
    cells = pl.Series(integers.astype(np.int64)).cast(pl.String)
    return not np.isnan(parse_dates(cells).day_first).any()
