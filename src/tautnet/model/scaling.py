"""Whether `train` and `sweep` scale an array when `scale` is not specified."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.common.errors import ArgumentError
from tautnet.data.raw_dataset import RawDataset

# The range of root mean squares that the default initialization and learning rates suit. The digits' pixels reach 13.
MIN_MAGNITUDE = 0.02
MAX_MAGNITUDE = 20.0
MAX_OFFSET = 10.0  # of the mean, in standard deviations; beyond it, the signal is lost beside the bias

_MAX_SAMPLE_SIZE = 1 << 16  # numbers
_MIN_SAMPLE_ROWS = 64


def resolve_scale(scale: object, dataset: RawDataset, has_initial_weights: bool) -> bool:
    """Return `scale`, or if it is None, whether the inputs or a regression target are far from unit scale.

    Initial weights belong to the data's own units, and scaling would make a sparse matrix dense.
    """
    if isinstance(scale, bool | np.bool_):
        return bool(scale)
    if scale is not None:
        raise ArgumentError("scale", f"must be True, False or None, but is {scale!r:.60}.")
    if has_initial_weights or not isinstance(dataset.X, np.ndarray) or dataset.X.ndim < 2 or not dataset.X.size:
        return False
    row_indices = dataset.get_weighted_indices()
    inputs = _sample_columns(dataset.X, row_indices)
    if (inputs == inputs[0]).all():  # nothing to estimate a scale from
        return False
    if _is_far_from_unit_scale(inputs):
        return True
    if dataset.task != "regression":
        return False
    return _is_far_from_unit_scale(_sample_columns(dataset.y.reshape(len(dataset), -1), row_indices))


def _sample_columns(array: NDArray[Any], row_indices: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return a sample of `array` with a column for each feature or channel. What is not a finite number becomes 0."""
    if array.dtype.kind not in "fiub":
        return np.zeros((1, 1))
    sample_row_count = max(_MIN_SAMPLE_ROWS, _MAX_SAMPLE_SIZE // array[0].size)
    sample = array[row_indices[:: len(row_indices) // sample_row_count + 1]].reshape(-1, array.shape[-1])
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.where(np.isfinite(sample), sample, 0), np.float64)


def _is_far_from_unit_scale(values: NDArray[np.float64]) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        magnitudes = np.sqrt((values * values).mean(axis=0))
        is_offset = (np.abs(values.mean(axis=0)) > MAX_OFFSET * values.std(axis=0)) & (values != values[0]).any(axis=0)
    is_dense = 2 * np.count_nonzero(values, axis=0) > len(values)  # a column that is mostly 0 is small at any scale
    return bool(((magnitudes > MAX_MAGNITUDE) | (is_dense & (magnitudes < MIN_MAGNITUDE)) | is_offset).any())
