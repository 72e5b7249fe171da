"""Fitting an encoder for each column on the training rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched

import numpy as np

from tautnet.backends.base import GOLDEN_RATIO_CONJUGATE
from tautnet.common.diagnostics import Diagnostic
from tautnet.data.preprocessing.column_encoders import (
    DAY,
    LINEAR_THRESHOLD,
    MAX_ONE_HOT_CATEGORIES,
    TAIL_FRACTIONS,
    WEEK,
    YEAR,
    CategoricalEncoder,
    ColumnEncoder,
    DroppedColumn,
    NumericEncoder,
    match_missing_text,
    round_to_float32,
)
from tautnet.data.preprocessing.diagnostics import InfiniteValues, UnusableColumn
from tautnet.data.preprocessing.sentinels import (
    SentinelValues,
    can_be_sentinel,
    find_sentinels,
    format_number,
    match_codes,
)
from tautnet.data.preprocessing.tails import estimate_tail_factors
from tautnet.data.schema.categories import count_categories
from tautnet.data.schema.columns import CategoricalColumn, ColumnFormat, FloatArray, HashedColumn, NumericColumn
lazy from tautnet.data.io.table import Table

_BATCH_CELLS = 200_000  # numeric columns are fitted in batches of about this size
_MAX_SAMPLE_ROWS = 50_000  # enough to estimate a median and a scale
_MAX_MAGNITUDE = 1e150  # sums of smaller numbers cannot overflow
_MAX_CATEGORIES = 100_000
_MAX_PROBED_CATEGORIES = 100  # enough to tell whether a column's categories are decimal numbers
_ONE_SIGMA_QUANTILE = 0.68
_HOUR = 3600
_ARRAY_FORMAT = ColumnFormat("number")

# Values of `DroppedColumn.reason`, which the model file stores.
_REASON_REQUESTED = "as asked"
_REASON_EMPTY = "it is empty"
_REASON_CONSTANT = "it is constant"
_REASON_FREE_TEXT = "it is free text"
_REASON_ID = "it is an ID: hardly a value repeats"
_REASON_ALL_DISTINCT = "no value occurs twice"


@dataclass
class EncoderFitter:
    """Fits the encoders of one table or array, and collects the diagnostics."""

    drop: Collection[str] = ()
    categorical: Collection[str] = ()  # overrides the inferred type
    missing_numbers: tuple[float, ...] | None = ()  # None: detect each column's sentinels
    missing_texts: tuple[str, ...] = ()
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def fit_table(self, table: Table) -> list[ColumnEncoder]:
        """Return an encoder for each column of `table`."""
        encoders: dict[str, ColumnEncoder] = {name: DroppedColumn(name, _REASON_REQUESTED) for name in self.drop}
        inferred_names = [name for name in table.names if name not in self.drop and name not in self.categorical]
        table.check_readable(inferred_names)
        for names in batched(inferred_names, _get_column_batch_size(len(table)), strict=False):
            numeric_columns = {}
            for name in names:
                column = table.get_column(name)
                if isinstance(column, NumericColumn):
                    numeric_columns[name] = column
                elif isinstance(column, HashedColumn) and (reason := _get_drop_reason(column)):
                    encoders[name] = DroppedColumn(name, reason)
            if numeric_columns:
                encoders |= self._fit_numeric_columns(numeric_columns)

        categorical_names = [name for name in table.names if name not in encoders]
        table.load_columns(dict.fromkeys(categorical_names, "text"))  # reads them all in one pass over the file
        for name in categorical_names:
            encoders[name] = self._fit_categorical_encoder(name, table.get_categorical(name))
        self._report_dropped_columns(encoders.values(), len(table), routine_reasons=(_REASON_REQUESTED, _REASON_ID))
        return [encoders[name] for name in table.names]

    def fit_array(self, array: np.ndarray, names: Sequence[str]) -> list[ColumnEncoder]:
        """Return an encoder for each column of the numeric `array`, in which NaN is a missing value."""
        encoders: list[ColumnEncoder] = []
        batch_size = max(8, _get_column_batch_size(len(array)))
        for start in range(0, len(names), batch_size):
            batch = slice(start, start + batch_size)
            values = np.ascontiguousarray(array[:, batch].T, np.float64)
            encoders += self._fit_numeric_encoders(names[batch], values, [_ARRAY_FORMAT] * len(values))
        for index, name in enumerate(names):
            if name in self.drop:
                encoders[index] = DroppedColumn(name, _REASON_REQUESTED)
            elif name in self.categorical:
                column = CategoricalColumn.from_numbers(array[:, index].astype(np.float64))
                encoders[index] = self._fit_categorical_encoder(name, column)
        self.diagnostics = [
            diagnostic
            for diagnostic in self.diagnostics
            if diagnostic.column not in self.drop and diagnostic.column not in self.categorical
        ]
        # Clean arrays often have constant columns, such as the border pixels of images.
        self._report_dropped_columns(encoders, len(array), routine_reasons=(_REASON_REQUESTED, _REASON_CONSTANT))
        return encoders

    def _report_dropped_columns(
        self, encoders: Iterable[ColumnEncoder], row_count: int, routine_reasons: Collection[str]
    ) -> None:
        for encoder in encoders:
            if isinstance(encoder, DroppedColumn) and encoder.reason not in routine_reasons:
                self.diagnostics.append(UnusableColumn(column=encoder.name, count=row_count, reason=encoder.reason))

    def _fit_categorical_encoder(self, name: str, column: CategoricalColumn) -> ColumnEncoder:
        if self.missing_texts:
            is_missing = match_missing_text(column.raw_values, self.missing_texts)
            raw_values = ("" if is_missing[index] else value for index, value in enumerate(column.raw_values))
            column = replace(column, raw_values=tuple(raw_values))
        category_counts, missing_count, merged_count = count_categories(column)
        if not category_counts:
            return DroppedColumn(name, _REASON_EMPTY)
        if len(category_counts) == 1 and not missing_count:
            return DroppedColumn(name, _REASON_CONSTANT)

        # A category that occurs once may identify a person, so it is not stored. It is encoded like an unseen one,
        # whose inputs thereby get trained.
        categories = [category for category, count in category_counts.items() if count > 1][:_MAX_CATEGORIES]
        if not categories:
            return DroppedColumn(name, _REASON_ALL_DISTINCT)
        row_count = len(column.codes)
        encoder = CategoricalEncoder(
            name=name,
            categories=tuple(categories),
            embedded=len(category_counts) > MAX_ONE_HOT_CATEGORIES,
            missing_count=missing_count,
            merged_count=merged_count,
            rare_count=row_count - missing_count - sum(category_counts[category] for category in categories),
            row_count=row_count,
            format=column.format,
            missing_values=self.missing_texts,
            matches_float32=any(
                round_to_float32(category) is not None for category in categories[:_MAX_PROBED_CATEGORIES]
            ),
        )
        if encoder.is_binary:
            return replace(encoder, unknown_value=1 - category_counts[categories[0]] / row_count)
        return encoder

    def _fit_numeric_columns(self, columns: Mapping[str, NumericColumn]) -> dict[str, ColumnEncoder]:
        """Fit a table's numeric columns, which may have a unit or hold dates."""
        values = np.array([column.values for column in columns.values()])
        formats = [column.format for column in columns.values()]
        return {encoder.name: encoder for encoder in self._fit_numeric_encoders(list(columns), values, formats)}

    def _fit_numeric_encoders(
        self, names: Sequence[str], values: FloatArray, formats: Sequence[ColumnFormat]
    ) -> list[ColumnEncoder]:
        """Fit the columns `values`, of the shape (columns, rows), without their infinite values and sentinels."""
        is_infinite = np.isinf(values)
        if is_infinite.any():
            values = np.where(is_infinite, np.nan, values)
            for name, count in zip(names, np.count_nonzero(is_infinite, axis=1).tolist(), strict=True):
                if count:
                    self.diagnostics.append(InfiniteValues(column=name, count=count))

        sample = _sort_sample(values)
        codes_by_index = {}
        if self.missing_numbers is None:
            extremes = np.stack([sample[:, 0], np.fmax.reduce(sample, axis=1)])
            for index in can_be_sentinel(extremes).any(axis=0).nonzero()[0].tolist():
                if formats[index].kind == "number":
                    codes_by_index[index] = find_sentinels(values[index], sample[index])
        elif self.missing_numbers:
            for index, column_format in enumerate(formats):
                if column_format.kind == "number":
                    codes_by_index[index] = self.missing_numbers

        if any(codes_by_index.values()):
            values = values.copy()  # it may be a view of the user's array
            for index, codes in codes_by_index.items():
                is_code = match_codes(values[index], codes)
                values[index, is_code] = np.nan
                if codes and self.missing_numbers is None:
                    examples = tuple(map(format_number, codes))
                    count = int(np.count_nonzero(is_code))
                    self.diagnostics.append(SentinelValues(column=names[index], count=count, examples=examples))
            sample = _sort_sample(values)
        return _fit_scalers(names, formats, values, sample, codes_by_index)


def fit_array_encoders(
    array: np.ndarray, names: Sequence[str], drop: Collection[str], categorical: Collection[str]
) -> list[ColumnEncoder]:
    """Return an encoder for each column of the numeric `array`, taking no finite value for a missing one."""
    return EncoderFitter(drop, categorical).fit_array(array, names)


def _get_column_batch_size(row_count: int) -> int:
    return _BATCH_CELLS // max(row_count, 1) + 1


def _get_drop_reason(column: HashedColumn) -> str | None:
    """Return why `column` is not categorical, or None if its values repeat often enough."""
    hashes = np.sort(column.hashes[column.hashes != 0])
    if len(hashes) < 2:
        return None
    distinct_fraction = (np.count_nonzero(hashes[1:] != hashes[:-1]) + 1) / len(hashes)
    if column.is_free_text and distinct_fraction > 0.5 and len(hashes) * distinct_fraction > 12:
        return _REASON_FREE_TEXT
    if distinct_fraction > 0.9:
        return _REASON_FREE_TEXT if column.is_free_text else _REASON_ID
    return None


def _sort_sample(values: FloatArray) -> FloatArray:
    """Return a sorted sample of each column, with its minimum and maximum. Both have the shape (columns, rows)."""
    row_count = values.shape[1]
    if row_count > _MAX_SAMPLE_ROWS:
        # A low-discrepancy sequence covers the rows evenly, and cannot alias with a periodic pattern in the file.
        positions = np.arange(_MAX_SAMPLE_ROWS) * GOLDEN_RATIO_CONJUGATE % 1
        sample_indices = np.sort((positions * row_count).astype(np.intp))
        extremes = [np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)]
        values = np.column_stack([values[:, sample_indices], *extremes])
    return np.sort(np.clip(values, -_MAX_MAGNITUDE, _MAX_MAGNITUDE), axis=1)  # NaNs sort last


def _fit_scalers(
    names: Sequence[str],
    formats: Sequence[ColumnFormat],
    values: FloatArray,
    sample: FloatArray,
    codes_by_index: Mapping[int, tuple[float, ...]],
) -> list[ColumnEncoder]:
    """Fit a robust scaler for each of `names`. `sample` is the `_sort_sample` of `values`."""
    row_count = values.shape[1]
    missing_counts = np.count_nonzero(np.isnan(values), axis=1)
    valid_counts = np.count_nonzero(~np.isnan(sample), axis=1)
    column_indices = np.arange(len(names))
    median = sample[column_indices, (valid_counts - 1) // 2]
    tail_ranks = (np.array(TAIL_FRACTIONS) * valid_counts[:, None]).astype(np.intp)
    ranks = np.hstack([tail_ranks, valid_counts[:, None] - 1 - tail_ranks[:, ::-1]])
    quantiles = sample[column_indices[:, None], ranks]
    minimum = quantiles[:, 0]
    maximum = quantiles[:, -1]

    # For a normal distribution, `deviation` is the standard deviation. It ignores values equal to the median, so that
    # a column of mostly zeros is scaled by the magnitude of its other values.
    distances = np.sort(np.abs(sample - median[:, None]), axis=1)
    zero_counts = np.count_nonzero(distances == 0, axis=1)
    quantile_ranks = zero_counts + (_ONE_SIGMA_QUANTILE * (valid_counts - zero_counts)).astype(np.intp)
    deviation = distances[column_indices, np.minimum(quantile_ranks, valid_counts - 1)]

    # A column with two distinct values is mapped to 0 and 1.
    is_continuous = ((sample > minimum[:, None]) & (sample < maximum[:, None])).any(axis=1)
    value_range = maximum - minimum
    center = np.where(is_continuous, median, minimum)
    scale = np.maximum(np.where(is_continuous, deviation, value_range), 1 / _MAX_MAGNITUDE)
    scale = np.where(value_range > 0, scale, 1.0)
    margin = np.where(value_range > 0, np.maximum(LINEAR_THRESHOLD * scale, value_range / 2), 0.0)
    floor = minimum - margin
    ceiling = maximum + margin

    tail_factors = estimate_tail_factors(distances, zero_counts, valid_counts)
    lower_factors = np.where(np.abs(minimum - median) > LINEAR_THRESHOLD * scale, tail_factors, 1.0)
    upper_factors = np.where(np.abs(maximum - median) > LINEAR_THRESHOLD * scale, tail_factors, 1.0)

    encoders: list[ColumnEncoder] = []
    for index, name in enumerate(names):
        encoder = NumericEncoder(
            name=name,
            center=center.item(index),
            scale=scale.item(index),
            floor=floor.item(index),
            ceiling=ceiling.item(index),
            fill_value=median.item(index),
            missing_count=missing_counts.item(index),
            continuous=is_continuous.item(index),
            unit=formats[index].unit,
            is_date=formats[index].kind == "date",
            tail_factors=(lower_factors.item(index), upper_factors.item(index)),
            missing_values=codes_by_index.get(index, ()),
            format=formats[index],
            row_count=row_count,
            quantiles=tuple(quantiles[index].tolist()),
        )
        if encoder.missing_count == row_count:
            encoders.append(DroppedColumn(name, _REASON_EMPTY))
        elif encoder.floor == encoder.ceiling and not encoder.missing_count:
            encoders.append(DroppedColumn(name, _REASON_CONSTANT))
        elif encoder.is_date:
            encoders.append(replace(encoder, periods=_find_periods(values[index])))
        else:
            encoders.append(encoder)
    return encoders


def _find_periods(timestamps: FloatArray) -> tuple[float, ...]:
    """Return the periods, in seconds, that `timestamps` span and in which their phase varies."""
    timestamps = timestamps[~np.isnan(timestamps)]
    duration = np.ptp(timestamps)
    days = timestamps // DAY
    datetimes = timestamps.astype("M8[s]")
    days_of_year = (datetimes.astype("M8[D]") - datetimes.astype("M8[Y]")).astype(np.int64)

    # The tolerances of one hour and one day allow for daylight saving time and leap years.
    periods = []
    if duration > DAY and np.ptp((timestamps - timestamps[0] + DAY / 2) % DAY) > _HOUR:
        periods.append(DAY)
    if duration > WEEK and np.ptp(days % 7) > 0 and np.diff(np.unique(days)).min() < 28:  # not monthly data
        periods.append(WEEK)
    if duration > 0.75 * YEAR and np.ptp(days_of_year) > 1:
        periods.append(YEAR)
    return tuple(periods)
