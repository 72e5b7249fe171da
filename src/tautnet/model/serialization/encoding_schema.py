"""The part of the schema that describes a table's columns. The rules in the docstring of `schema` apply here too."""

from tautnet.model.serialization.records import BoundedFloat, Count, Record


class ColumnFormatRecord(Record, omit_defaults=True):
    """How a column's cells were written. Its type and unit are fields of the column."""

    decimal: str | None = None
    date_order: str | None = None
    time_zone: str | None = None
    latest_year: int | None = None
    missing_values: tuple[str, ...] = ()


class NumericColumnRecord(Record, tag_field="rule", tag="number"):
    name: str
    center: BoundedFloat
    scale: BoundedFloat
    floor: BoundedFloat
    ceiling: BoundedFloat
    fill: BoundedFloat
    blanks: Count  # missing values in training
    continuous: bool
    unit: str
    is_date: bool
    periods: tuple[BoundedFloat, ...]
    tails: tuple[BoundedFloat, ...]
    missing_values: tuple[float, ...] = ()
    format: ColumnFormatRecord | None = None
    row_count: Count = 0  # in training
    quantiles: tuple[BoundedFloat, ...] = ()


class CategoricalColumnRecord(Record, tag_field="rule", tag="category"):
    name: str
    levels: tuple[str, ...]  # the categories
    embedded: bool
    blanks: Count  # missing values in training
    merged: Count
    rare: Count
    format: ColumnFormatRecord | None = None
    row_count: Count = 0  # in training
    missing_values: tuple[str, ...] = ()
    unknown_value: float = 0.0
    matches_float32: bool = False


class DroppedColumnRecord(Record, tag_field="rule", tag="left out"):
    name: str
    reason: str


type ColumnRecord = NumericColumnRecord | CategoricalColumnRecord | DroppedColumnRecord


class EncodingRecord(Record):
    named: bool
    columns: list[ColumnRecord]
