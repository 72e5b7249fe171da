"""Conversion of a table's column encoders to and from their records."""

import math
from typing import assert_never

from tautnet.common.limits import LIMITS
from tautnet.data.preprocessing.column_encoders import (
    MAX_ONE_HOT_CATEGORIES,
    TAIL_FRACTIONS,
    CategoricalEncoder,
    ColumnEncoder,
    DroppedColumn,
    NumericEncoder,
)
from tautnet.data.preprocessing.encoding import Encoding
from tautnet.data.preprocessing.sentinels import MAX_MISSING_VALUES
from tautnet.data.preprocessing.tails import MAX_TAIL_FACTOR
from tautnet.data.schema.columns import ColumnFormat, ColumnType
from tautnet.model.serialization import encoding_schema as schema
from tautnet.model.serialization.errors import require

MAX_DATE_PERIODS = 8


def serialize_encoding(encoding: Encoding) -> schema.EncodingRecord:
    columns = [_serialize_column(encoder) for encoder in encoding.encoders]
    return schema.EncodingRecord(named=encoding.has_column_names, columns=columns)


def deserialize_encoding(record: schema.EncodingRecord) -> Encoding:
    columns = record.columns
    require(len(columns) <= LIMITS["columns"], f"its encoding has over {LIMITS['columns']:,} columns")
    require(len({column.name for column in columns}) == len(columns), "two columns have the same name")
    require(not all(isinstance(column, schema.DroppedColumnRecord) for column in columns), "it uses no column")
    return Encoding(encoders=tuple(map(_deserialize_column, columns)), has_column_names=record.named)


def _serialize_column(encoder: ColumnEncoder) -> schema.ColumnRecord:
    match encoder:
        case NumericEncoder():
            return schema.NumericColumnRecord(
                name=encoder.name,
                center=encoder.center,
                scale=encoder.scale,
                floor=encoder.floor,
                ceiling=encoder.ceiling,
                fill=encoder.fill_value,
                blanks=encoder.missing_count,
                continuous=encoder.continuous,
                unit=encoder.unit,
                is_date=encoder.is_date,
                periods=encoder.periods,
                tails=encoder.tail_factors,
                missing_values=encoder.missing_values,
                format=_serialize_format(encoder.format),
                row_count=encoder.row_count,
                quantiles=encoder.quantiles,
            )
        case CategoricalEncoder():
            return schema.CategoricalColumnRecord(
                name=encoder.name,
                levels=encoder.categories,
                embedded=encoder.embedded,
                blanks=encoder.missing_count,
                merged=encoder.merged_count,
                rare=encoder.rare_count,
                format=_serialize_format(encoder.format),
                row_count=encoder.row_count,
                missing_values=encoder.missing_values,
                unknown_value=encoder.unknown_value,
                matches_float32=encoder.matches_float32,
            )
        case DroppedColumn():
            return schema.DroppedColumnRecord(name=encoder.name, reason=encoder.reason)
        case _:
            assert_never(encoder)


def _serialize_format(column_format: ColumnFormat | None) -> schema.ColumnFormatRecord | None:
    if column_format is None:
        return None
    return schema.ColumnFormatRecord(
        decimal=column_format.decimal,
        date_order=column_format.date_order,
        time_zone=column_format.time_zone,
        latest_year=column_format.latest_year,
        missing_values=column_format.missing_values,
    )


def _deserialize_format(
    record: schema.ColumnFormatRecord | None, column_type: ColumnType, unit: str = ""
) -> ColumnFormat | None:
    if record is None:
        return None
    return ColumnFormat(
        kind=column_type,
        decimal=record.decimal,
        date_order=record.date_order,
        time_zone=record.time_zone,
        unit=unit,
        latest_year=record.latest_year,
        missing_values=record.missing_values,
    )


def _deserialize_column(record: schema.ColumnRecord) -> ColumnEncoder:
    match record:
        case schema.NumericColumnRecord():
            return _deserialize_numeric_column(record)
        case schema.CategoricalColumnRecord():
            return _deserialize_categorical_column(record)
        case schema.DroppedColumnRecord():
            return DroppedColumn(name=record.name, reason=record.reason)
        case _:
            assert_never(record)


def _deserialize_numeric_column(record: schema.NumericColumnRecord) -> NumericEncoder:
    encoder = NumericEncoder(
        name=record.name,
        center=record.center,
        scale=record.scale,
        floor=record.floor,
        ceiling=record.ceiling,
        fill_value=record.fill,
        missing_count=record.blanks,
        continuous=record.continuous,
        unit=record.unit,
        is_date=record.is_date,
        periods=record.periods,
        tail_factors=record.tails,
        missing_values=record.missing_values,
        format=_deserialize_format(record.format, "date" if record.is_date else "number", record.unit),
        row_count=record.row_count,
        quantiles=record.quantiles,
    )
    column = f"column {record.name!r:.60}"
    is_ordered = record.floor <= record.center <= record.ceiling and record.floor <= record.fill <= record.ceiling
    require(is_ordered and record.scale > 0, f"the scale of {column} is invalid")
    require(math.isfinite((record.ceiling - record.floor) / record.scale), f"the range of {column} overflows")
    has_valid_tails = (
        len(record.tails) == 2
        and all(1 <= factor <= MAX_TAIL_FACTOR for factor in record.tails)
        and math.isfinite((encoder.upper_limit - encoder.lower_limit) / record.scale)
    )
    require(has_valid_tails, f"the tails of {column} are invalid")
    max_periods = MAX_DATE_PERIODS if record.is_date else 0
    has_valid_periods = len(record.periods) <= max_periods and all(period >= 1 for period in record.periods)
    require(has_valid_periods, f"the periods of {column} are invalid")
    has_valid_codes = len(record.missing_values) <= MAX_MISSING_VALUES and all(
        abs(code) < 1e308 for code in record.missing_values
    )
    require(has_valid_codes, f"the missing values of {column} are invalid")
    if record.quantiles or record.row_count:
        has_valid_summary = (
            len(record.quantiles) == 2 * len(TAIL_FRACTIONS)
            and list(record.quantiles) == sorted(record.quantiles)
            and record.blanks < record.row_count
        )
        require(has_valid_summary, f"the summary of {column} is invalid")
    return encoder


def _deserialize_categorical_column(record: schema.CategoricalColumnRecord) -> CategoricalEncoder:
    category_count = len(record.levels)
    distinct_categories = set(record.levels) - {""}  # "" stands for a missing value
    are_distinct = category_count > 0 and len(distinct_categories) == category_count
    min_one_hot_count = 1 if record.blanks or record.rare else 2
    has_valid_count = record.embedded or min_one_hot_count <= category_count <= MAX_ONE_HOT_CATEGORIES
    require(are_distinct and has_valid_count, f"the levels of column {record.name!r:.60} are invalid")
    has_valid_row_count = not record.row_count or record.blanks + record.rare < record.row_count
    require(
        has_valid_row_count and 0 <= record.unknown_value <= 1, f"the summary of column {record.name!r:.60} is invalid"
    )
    return CategoricalEncoder(
        name=record.name,
        categories=record.levels,
        embedded=record.embedded,
        missing_count=record.blanks,
        merged_count=record.merged,
        rare_count=record.rare,
        format=_deserialize_format(record.format, "text"),
        row_count=record.row_count,
        missing_values=record.missing_values,
        unknown_value=record.unknown_value,
        matches_float32=record.matches_float32,
    )
