"""Applying the column encoders: from typed columns to the network's float32 input matrix, with NumPy only."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple
lazy from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from tautnet.common.limits import check_memory
from tautnet.common.threads import resolve_thread_count
from tautnet.data.preprocessing.column_encoders import (
    LINEAR_THRESHOLD,
    CategoricalEncoder,
    ColumnEncoder,
    DroppedColumn,
    NumericEncoder,
    get_period_name,
)
from tautnet.data.preprocessing.counts import Counts
from tautnet.data.preprocessing.drift import DriftDetector
from tautnet.data.preprocessing.sentinels import CODE_TOLERANCE
from tautnet.data.preprocessing.tails import clip_outliers, compress_magnitude
from tautnet.data.preprocessing.units import convert_unit
from tautnet.data.schema.categories import MISSING, UNSEEN
from tautnet.data.schema.columns import CategoricalColumn, Column, FloatArray, NumericColumn, RowSelector

type Matrix = NDArray[np.float32]

ARRAY_SOURCE_NAME = "The array"  # stands in for a file name in error messages

_CELLS_PER_BLOCK = 200_000  # so that a block stays in the cache
_MIN_BLOCK_ROWS = 256
_CELLS_PER_JOB = 3_200_000
_MAX_THREADS = 4
_MAX_EXAMPLE_CELLS = 20


@dataclass(frozen=True)
class Feature:
    """One column of the matrix."""

    source: str  # the name of the table's column
    role: Literal["number", "sine", "cosine", "blank", "level", "code"]
    label: str
    continuous: bool = False

    @property
    def is_indicator(self) -> bool:
        """Whether this is a missing indicator or a one-hot input."""
        return self.role in ("blank", "level")


class TypedRows(NamedTuple):
    """The rows to encode."""

    columns: Mapping[str, Column]  # by their names in the training data
    row_count: int
    source_name: str = ARRAY_SOURCE_NAME
    format_location: Callable[[int, str], str] = "Row {}, column {!r}".format  # of a cell, for error messages
    # Maps a slice of the matrix's rows to rows of `columns`, which may store more than `row_count`.
    get_stored_indices: Callable[[slice], RowSelector] = lambda block: block


class MatrixWriter:
    """Builds the matrix: scaled numbers, periodic date features, missing indicators, one-hot inputs, then codes."""

    def __init__(self, encoders: Sequence[ColumnEncoder]) -> None:
        numeric = [encoder for encoder in encoders if isinstance(encoder, NumericEncoder)]
        categorical = [encoder for encoder in encoders if isinstance(encoder, CategoricalEncoder)]
        self.numeric_encoders = numeric
        self.categorical_encoders = sorted(categorical, key=lambda encoder: encoder.embedded)

        self._center = np.array([encoder.center for encoder in numeric], np.float64)
        self._scale = np.array([encoder.scale for encoder in numeric], np.float64)
        self._floor = np.array([encoder.floor for encoder in numeric], np.float64)
        self._ceiling = np.array([encoder.ceiling for encoder in numeric], np.float64)
        self._fill_value = np.array([encoder.fill_value for encoder in numeric], np.float64)
        self._clip_limit = np.array([encoder.clip_limit for encoder in numeric], np.float64)
        self._missing_codes = tabulate_missing_codes(numeric)
        self._encoders_by_name = {
            encoder.name: encoder for encoder in encoders if not isinstance(encoder, DroppedColumn)
        }
        self._drift_detector = DriftDetector(numeric)

        features = [Feature(encoder.name, "number", encoder.name, encoder.continuous) for encoder in numeric]

        self._periodic_features = []  # (index of the numeric encoder, period, matrix column of the sine)
        for index, encoder in enumerate(numeric):
            for period in encoder.periods:
                self._periodic_features.append((index, period, len(features)))
                period_name = get_period_name(period)
                features.append(Feature(encoder.name, "sine", f"{encoder.name}: sine of {period_name}"))
                features.append(Feature(encoder.name, "cosine", f"{encoder.name}: cosine of {period_name}"))

        self._indices_with_missing = np.flatnonzero([encoder.missing_count for encoder in numeric])
        self._missing_indicator_columns = slice(len(features), len(features) + len(self._indices_with_missing))
        for index in self._indices_with_missing.tolist():
            name = numeric[index].name
            features.append(Feature(name, "blank", f"{name} is missing"))

        self._categorical_offsets = []
        for categorical_encoder in self.categorical_encoders:
            self._categorical_offsets.append(len(features))
            features += _list_categorical_features(categorical_encoder)
        self.features = tuple(features)

    def encode_rows(self, rows: TypedRows, counts: Counts, threads: int | None = None) -> Matrix:
        """Return the matrix for `rows`, which has every column that is used."""
        numeric_columns = []
        for encoder in self.numeric_encoders:
            column = rows.columns[encoder.name]
            assert isinstance(column, NumericColumn)
            numeric_columns.append(convert_unit(encoder, column, rows.source_name, counts.percent_factors))

        def get_numeric_values(block: slice) -> FloatArray:
            stored_indices = rows.get_stored_indices(block)
            return np.array([values[stored_indices] for values in numeric_columns]).T

        return self.write_matrix(rows, get_numeric_values, counts, threads)

    def write_matrix(
        self, rows: TypedRows, get_numeric_values: Callable[[slice], FloatArray], counts: Counts, threads: int | None
    ) -> Matrix:
        """Return the matrix for `rows`, which needs only the categorical columns.

        `get_numeric_values` returns an array of shape (rows, numeric encoders) for a slice of the rows.
        """
        row_count = rows.row_count
        width = len(self.features)
        description = f"A matrix of {row_count:,} × {width:,} inputs"
        check_memory(4 * row_count * width, description, "Use fewer rows, or --drop columns.")
        matrix = np.zeros((row_count, width), np.float32)
        categorical_writers = [
            _CategoricalWriter(encoder, rows.columns[encoder.name], offset)
            for encoder, offset in zip(self.categorical_encoders, self._categorical_offsets, strict=True)
        ]
        block_rows = max(_MIN_BLOCK_ROWS, _CELLS_PER_BLOCK // width)
        counts.encoders = self._encoders_by_name
        counts.drift_detector = self._drift_detector
        first_row_index = counts.sample.reserve_rows(row_count)

        def write_blocks(starts: range, job_counts: Counts) -> Counts:
            for start in starts:
                block = slice(start, start + block_rows)
                if self.numeric_encoders:
                    values = self._write_numeric_block(get_numeric_values(block), matrix[block], job_counts)
                    counts.sample.add_block(first_row_index + start, values)
                for writer in categorical_writers:
                    writer.write_block(rows.get_stored_indices(block), matrix[block])
            return job_counts

        block_starts = range(0, row_count, block_rows)
        blocks_per_job = max(1, _CELLS_PER_JOB // (block_rows * width))
        thread_count = 1
        if len(block_starts) > 2 * blocks_per_job:
            thread_count = min(_MAX_THREADS, resolve_thread_count(threads))
        if thread_count == 1:
            write_blocks(block_starts, counts)
        else:
            job_offsets = range(0, len(block_starts), blocks_per_job)
            jobs = [block_starts[offset : offset + blocks_per_job] for offset in job_offsets]
            with ThreadPoolExecutor(thread_count) as pool:
                for job_counts in pool.map(lambda job: write_blocks(job, Counts()), jobs):
                    counts.add(job_counts)
        for writer in categorical_writers:
            writer.update_counts(rows.get_stored_indices, counts)
        return matrix

    def _write_numeric_block(self, values: FloatArray, out: Matrix, counts: Counts) -> FloatArray:
        """Apply the formula of `NumericEncoder` to all numeric columns. Return `values`, with NaN for missing ones."""
        for lower_bounds, upper_bounds in self._missing_codes:
            values = np.where((lower_bounds <= values) & (values <= upper_bounds), np.nan, values)
        z = np.maximum(values, self._floor)
        np.minimum(z, self._ceiling, out=z)
        is_irregular = z != values  # clipped or missing, because NaN != NaN
        if np.count_nonzero(is_irregular):
            is_missing = np.isnan(values)
            is_outside = is_irregular ^ is_missing
            if np.count_nonzero(is_outside):
                is_infinite = np.isinf(values)
                if is_infinite.any():
                    self._count_cells(is_infinite, counts.infinite)
                    values = np.where(is_infinite, np.nan, values)
                    is_missing |= is_infinite
                    is_outside ^= is_infinite
                self._write_outside_values(values, is_outside, z, counts)
            np.copyto(z, self._fill_value, where=is_missing)
            out[:, self._missing_indicator_columns] = is_missing[:, self._indices_with_missing]
            self._count_cells(is_missing, counts.missing)
        z -= self._center
        z /= self._scale
        self._compress_tails(z)
        out[:, : len(self.numeric_encoders)] = z
        for index, period, sine_column in self._periodic_features:
            angle = values[:, index] % period * (2 * np.pi / period)
            is_present = ~np.isnan(angle)  # `out` starts as 0
            np.copyto(out[:, sine_column], np.sin(angle), where=is_present)
            np.copyto(out[:, sine_column + 1], np.cos(angle), where=is_present)
        return values

    def _write_outside_values(
        self, values: FloatArray, is_outside: NDArray[np.bool_], out: FloatArray, counts: Counts
    ) -> None:
        """Write and count the values beyond a floor or ceiling. Those in a heavy tail are not clipped."""
        for index in is_outside.any(axis=0).nonzero()[0].tolist():
            encoder = self.numeric_encoders[index]
            x = values[is_outside[:, index], index]
            result = clip_outliers(
                x, encoder.floor, encoder.ceiling, encoder.lower_limit, encoder.upper_limit, np.where
            )
            out[is_outside[:, index], index] = result
            counts.outside[encoder.name] += len(x)
            lower, upper = encoder.expected_range
            clipped_values = x[(x < lower) | (x > upper)]
            if len(clipped_values):
                counts.clipped[encoder.name] = counts.clipped.get(encoder.name, 0) + len(clipped_values)
                counts.add_examples(
                    encoder.name, map(encoder.format_value, clipped_values[:_MAX_EXAMPLE_CELLS].tolist())
                )

    def _compress_tails(self, z: FloatArray) -> None:
        """Clip `z` and make it logarithmic beyond LINEAR_THRESHOLD, in place."""
        flat = z.ravel("K")  # a view, in both C and Fortran order
        tail_indices = (np.abs(flat) > LINEAR_THRESHOLD).nonzero()[0]
        if len(tail_indices):
            tails = flat[tail_indices]
            column_indices = tail_indices % z.shape[1] if z.flags.c_contiguous else tail_indices // len(z)
            flat[tail_indices] = np.copysign(compress_magnitude(np.abs(tails), self._clip_limit[column_indices]), tails)

    def _count_cells(self, mask: NDArray[np.bool_], counter: dict[str, int]) -> None:
        for index in mask.any(axis=0).nonzero()[0].tolist():
            name = self.numeric_encoders[index].name
            counter[name] = counter.get(name, 0) + int(np.count_nonzero(mask[:, index]))


class _CategoricalWriter:
    """Writes one categorical column through a lookup table with a row of inputs for each distinct raw value."""

    def __init__(self, encoder: CategoricalEncoder, column: Column, offset: int) -> None:
        assert isinstance(column, CategoricalColumn)
        self._name = encoder.name
        self._column = column
        self._category_indices, self._is_respelled = encoder.match(column.raw_values)
        self._lookup_table = encoder.lookup_table.take(self._category_indices, axis=0)
        self._matrix_columns = slice(offset, offset + self._lookup_table.shape[1])

    def write_block(self, stored_indices: RowSelector, out: Matrix) -> None:
        out[:, self._matrix_columns] = self._lookup_table.take(self._column.codes[stored_indices], axis=0)

    def update_counts(self, get_stored_indices: Callable[[slice], RowSelector], counts: Counts) -> None:
        if min(self._category_indices.tolist(), default=0) >= 0 and not np.count_nonzero(self._is_respelled):
            return
        raw_values = self._column.raw_values
        raw_value_counts = np.bincount(self._column.codes[get_stored_indices(slice(None))], minlength=len(raw_values))
        is_unseen = self._category_indices == UNSEEN
        for counter, mask in (
            (counts.missing, self._category_indices == MISSING),
            (counts.unseen, is_unseen),
            (counts.respelled, self._is_respelled),
        ):
            cell_count = int(raw_value_counts[mask].sum())
            if cell_count:
                counter[self._name] += cell_count
        unseen_indices = (is_unseen & (raw_value_counts > 0)).nonzero()[0]
        if len(unseen_indices):
            counts.add_examples(self._name, (raw_values[index] for index in unseen_indices))


def tabulate_missing_codes(encoders: Sequence[NumericEncoder]) -> list[tuple[FloatArray, FloatArray]]:
    """Return the bounds of every column's first missing-value code, then of its second, and so on. NaN is no code."""
    codes = np.full((max((len(encoder.missing_values) for encoder in encoders), default=0), len(encoders)), np.nan)
    for index, encoder in enumerate(encoders):
        if encoder.missing_values:
            codes[: len(encoder.missing_values), index] = encoder.missing_values
    tolerances = CODE_TOLERANCE * np.abs(codes)
    return list(zip(codes - tolerances, codes + tolerances, strict=True))


def _list_categorical_features(encoder: CategoricalEncoder) -> list[Feature]:
    name = encoder.name
    if encoder.embedded:
        return [Feature(name, "code", name)]
    return [Feature(name, "level", f"{name} is {category or 'missing'}") for category in encoder.indicators]
