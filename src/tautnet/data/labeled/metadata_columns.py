"""The columns that hold a table's sample weights, groups and time order."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tautnet.common.diagnostics import Diagnostic, OptionFormatter, format_keyword
from tautnet.common.errors import InputError
from tautnet.data.io.source import Source
from tautnet.data.io.table import Table
from tautnet.data.schema.categories import CategoryMatcher, count_categories
from tautnet.data.schema.columns import FloatArray, NumericColumn
from tautnet.data.schema.names import find_name


@dataclass(frozen=True, kw_only=True)
class MissingGroups(Diagnostic):
    kind: ClassVar[str] = "missing_groups"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return f"Each of {self.count:,} row(s) whose {self.column!r} is missing forms a separate group."


@dataclass(frozen=True, kw_only=True)
class MergedGroups(Diagnostic):
    kind: ClassVar[str] = "merged_groups"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return f"Merged {self.count:,} spelling variant(s) of a group in {self.column!r}."


class MetadataColumns(NamedTuple):
    weight: str | None
    group: str | None
    order_by: str | None

    def resolve_names(self, source: Source, target: str) -> MetadataColumns:
        """Return the names as they are spelled in `source`."""
        names = [None if name is None else find_name(name, source.names, source.name) for name in self]
        if target in names:
            raise InputError(f"{target!r} is the target, so it cannot also be the weight, group or order column.")
        return MetadataColumns(*names)


def read_weights(table: Table, name: str) -> FloatArray:
    weights = table.get_numeric(name).values
    is_invalid = ~(weights >= 0)  # negative or NaN
    if is_invalid.any():
        row_index = int(is_invalid.argmax())
        value = "blank" if np.isnan(weights[row_index]) else f"{weights[row_index]:g}"
        raise InputError(
            f"{table.format_location(row_index, name)}: the weight is {value}.",
            remedy="Give every row a weight of 0 or more.",
        )
    if not weights.any():
        raise InputError(f"{table.name}: every weight in {name!r} is 0.", remedy="Give some rows a weight above 0.")
    return weights


def read_groups(table: Table, name: str, diagnostics: list[Diagnostic]) -> tuple[NDArray[np.intp], tuple[str, ...]]:
    """Return each row's group index and the group names. Missing and merged values go to `diagnostics`."""
    column = table.get_categorical(name)
    group_sizes, missing_count, merged_count = count_categories(column)
    raw_value_groups, _ = CategoryMatcher(list(group_sizes)).match(column.raw_values)
    groups = raw_value_groups[column.codes].astype(np.intp)
    is_ungrouped = groups < 0
    groups[is_ungrouped] = len(group_sizes) + np.arange(np.count_nonzero(is_ungrouped))
    if missing_count:
        diagnostics.append(MissingGroups(column=name, count=missing_count))
    if merged_count:
        diagnostics.append(MergedGroups(column=name, count=merged_count))
    return groups, tuple(group_sizes)


def read_order(table: Table, name: str) -> FloatArray:
    column = table.get_column(name)
    if not isinstance(column, NumericColumn):
        try:
            column = table.get_numeric(name)
        except InputError:
            raise InputError(f"{table.name}: {name!r} holds text, but --order-by needs dates or numbers.") from None
    is_missing = np.isnan(column.values)
    if is_missing.any():
        location = table.format_location(int(is_missing.argmax()), name)
        raise InputError(f"{location} is blank, so the row cannot be ordered.", remedy="Fill it in, or remove the row.")
    return column.values
