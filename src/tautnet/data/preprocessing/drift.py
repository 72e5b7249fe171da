"""Drift detection: whether new rows clearly differ from the training rows, judged by a few stored quantiles."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tautnet.common.diagnostics import select_examples
from tautnet.data.preprocessing.column_encoders import TAIL_FRACTIONS, NumericEncoder
from tautnet.data.preprocessing.diagnostics import Drift
from tautnet.data.schema.columns import FloatArray

# A service runs the test for every column of every request, so chance alone must almost never pass it.
_MAX_LOG_PROBABILITY = math.log(1e-8)
# Many rows make any difference significant, so it must also be large.
_MIN_FRACTION = 0.25
_MIN_FRACTION_RATIO = 10
_ROUNDING_TOLERANCE = 1e-6  # relative: a bound may arrive rounded to float32
_MIN_UNIT_RATIO = 2

_MAX_SAMPLE_ROWS = 550
_MAX_SCREENING_ROWS = 48  # enough to rule out nearly every column that has not drifted
_STRIDE_FACTOR = 11  # a prime that is no usual period of a table's rows


def is_significant_excess(count: int, total: int, training_count: int, training_total: int) -> bool:
    """Return whether count / total exceeds the fraction in training by more than chance, as in Fisher's exact test."""
    if count * training_total <= training_count * total:
        return False
    log_probability = (
        _compute_log_binomial(total, count)
        + _compute_log_binomial(training_total, training_count)
        - _compute_log_binomial(total + training_total, count + training_count)
    )
    return log_probability < _MAX_LOG_PROBABILITY


def _compute_log_binomial(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


class RowSample:
    """Every `stride`-th row of a stream of blocks. It has a bounded size, and does not depend on the blocks' sizes."""

    def __init__(self) -> None:
        self.row_count = 0
        self._stride = 1
        self._blocks: dict[int, FloatArray] = {}  # by the index of their first row

    def reserve_rows(self, row_count: int) -> int:
        """Lengthen the stream by `row_count` rows, and return the index of the first."""
        start = self.row_count
        self.row_count += row_count
        while self.row_count > _MAX_SAMPLE_ROWS * self._stride:
            blocks = self._blocks
            self._blocks = {}
            old_stride = self._stride
            self._stride *= _STRIDE_FACTOR
            for block_start, rows in blocks.items():
                offset = -block_start % self._stride
                self._store_rows(block_start + offset, rows[offset // old_stride :: _STRIDE_FACTOR])
        return start

    def add_block(self, start: int, rows: FloatArray) -> None:
        """Sample the reserved `rows`, whose first has the index `start`. Threads may add blocks at the same time."""
        offset = -start % self._stride
        self._store_rows(start + offset, rows[offset :: self._stride])

    def _store_rows(self, start: int, rows: FloatArray) -> None:
        if len(rows):
            # A view of all of a small block retains no more memory than a copy.
            self._blocks[start] = rows if self._stride == 1 else rows.copy()

    def get_rows(self) -> FloatArray | None:
        if len(self._blocks) <= 1:
            return next(iter(self._blocks.values()), None)
        return np.concatenate([self._blocks[start] for start in sorted(self._blocks)])


class DriftDetector:
    """Compares all numeric columns with their training quantiles. Dates are exempt, since new ones are always later."""

    def __init__(self, encoders: Sequence[NumericEncoder]) -> None:
        self._encoders = encoders
        self._outer_bounds = np.full((2, len(encoders)), np.nan)
        self._inner_bounds = np.full((2, len(encoders)), np.nan)
        self._unit_bounds = np.full(len(encoders), np.nan)
        self._min_fractions = np.ones(len(encoders))  # of all rows, including those with a missing value
        for index, encoder in enumerate(encoders):
            if encoder.quantiles and not encoder.is_date:
                self._min_fractions[index] = _MIN_FRACTION * (1 - encoder.missing_count / encoder.row_count)
                self._outer_bounds[:, index] = _get_tail_bounds(encoder, tail_index=1)
                self._inner_bounds[:, index] = _get_tail_bounds(encoder, tail_index=2)
                self._unit_bounds[index] = _get_unit_bound(encoder)
        training_row_count = max((encoder.row_count for encoder in encoders), default=0)
        self._min_row_count = 1
        while self._min_row_count < 10 and not is_significant_excess(
            self._min_row_count, self._min_row_count, 0, training_row_count
        ):
            self._min_row_count += 1

    def find_drift(self, sample: RowSample) -> list[Drift]:
        rows = sample.get_rows()
        if rows is None:
            return []
        drifts = []
        for index in self._screen_columns(rows).nonzero()[0].tolist():
            drift = find_column_drift(self._encoders[index], rows[:, index], sample.row_count)
            if drift is not None:
                drifts.append(drift)
        return drifts

    def _screen_columns(self, rows: FloatArray) -> NDArray[np.bool_]:
        """Return the mask of the columns that may pass `find_column_drift`, which is too slow to run on them all."""
        if len(rows) < self._min_row_count:  # too few to be significant
            return np.asarray(rows[0] < self._unit_bounds)
        rows = rows[:: math.ceil(len(rows) / _MAX_SCREENING_ROWS)]
        min_counts = np.maximum(len(rows) * self._min_fractions, self._min_row_count)
        inner_counts = _count_outside(rows, self._inner_bounds)
        is_candidate = inner_counts >= min_counts
        if np.count_nonzero(is_candidate):
            is_candidate &= (inner_counts >= 2 * min_counts) | (_count_outside(rows, self._outer_bounds) >= min_counts)
        return np.asarray(is_candidate)


def _count_outside(rows: FloatArray, bounds: FloatArray) -> NDArray[np.uint8]:
    """Count each column's values outside its (lower, upper) `bounds`, in at most 255 `rows`."""
    is_outside = rows < bounds[0]
    is_outside |= rows > bounds[1]
    return np.asarray(np.add.reduce(is_outside.view(np.uint8), axis=0, dtype=np.uint8))


def find_column_drift(encoder: NumericEncoder, sample: FloatArray, row_count: int) -> Drift | None:
    """Return the drift of a column with `quantiles`, from a `sample` of its `row_count` new values."""
    values = sample[~np.isnan(sample)]
    training_total = encoder.row_count - encoder.missing_count
    is_other_unit = len(values) > 0 and values.min() > 0 and values.max() < _get_unit_bound(encoder)
    for tail_index, training_fraction in enumerate(TAIL_FRACTIONS):
        lower_bound, upper_bound = _get_tail_bounds(encoder, tail_index)
        min_count = len(values) * max(_MIN_FRACTION, _MIN_FRACTION_RATIO * training_fraction)
        training_count = int(training_fraction * training_total)
        for is_below, is_beyond in ((True, values < lower_bound), (False, values > upper_bound)):
            count = int(np.count_nonzero(is_beyond))
            if count < min_count:
                continue
            if is_other_unit or is_significant_excess(count, len(values), training_count, training_total):
                return Drift(
                    column=encoder.name,
                    count=round(count * row_count / len(sample)),
                    examples=select_examples(map(encoder.format_value, values[is_beyond].tolist())),
                    fraction=count / len(values),
                    training_fraction=training_fraction,
                    bound=encoder.format_value(encoder.quantiles[tail_index if is_below else -1 - tail_index]),
                    is_below=is_below,
                )
    return None


def _get_tail_bounds(encoder: NumericEncoder, tail_index: int) -> tuple[float, float]:
    lower = encoder.quantiles[tail_index]
    upper = encoder.quantiles[-1 - tail_index]
    return lower - _ROUNDING_TOLERANCE * abs(lower), upper + _ROUNDING_TOLERANCE * abs(upper)


def _get_unit_bound(encoder: NumericEncoder) -> float:
    """Return the bound below which even one positive value suggests a larger unit, or NaN if there is none.

    On a logarithmic scale, it is at least as far below the minimum as the maximum is above it.
    """
    minimum = encoder.quantiles[0]
    maximum = encoder.quantiles[-1]
    if minimum <= 0 or not encoder.continuous:
        return math.nan
    return minimum / max(maximum / minimum, _MIN_UNIT_RATIO)
