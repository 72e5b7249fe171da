"""Sequences of unequal length. In an array, the shorter ones are padded with steps that are NaN in every channel."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.common.errors import InputError
from tautnet.common.limits import check_memory


def is_ragged(values: object) -> bool:
    """Return whether `values` is a collection of arrays or lists that differ in length."""
    is_object_vector = isinstance(values, np.ndarray) and values.dtype.kind == "O" and values.ndim == 1
    if not is_object_vector and not isinstance(values, list | tuple):
        return False
    rows: Any = values
    are_sequences = all(isinstance(row, list | tuple) or getattr(row, "ndim", 0) > 0 for row in rows)
    return are_sequences and len(set(map(len, rows))) > 1


def pad_sequences(sequences: list[NDArray[Any]]) -> NDArray[Any]:
    """Stack finite `sequences` of shape (steps, channels) into one padded array."""
    first = sequences[0]
    max_steps = max(map(len, sequences))
    for index, sequence in enumerate(sequences):
        if sequence.ndim != 2 or not len(sequence) or sequence.shape[1:] != first.shape[1:]:
            raise InputError(
                f"The rows of X differ in length, and X[{index}] has the shape {sequence.shape}.",
                remedy="Give each row the same number of values, or for sequences, the shape (steps, channels) with "
                "the same channels.",
            )
    shape = (len(sequences), max_steps, first.shape[1])
    check_memory(math.prod(shape) * first.itemsize, "Padding the sequences", "Truncate the longest ones.")
    padded = np.full(shape, np.nan, first.dtype)
    for row, sequence in zip(padded, sequences, strict=True):
        row[: len(sequence)] = sequence
    return padded


def get_sequence_mask(X: object) -> NDArray[np.bool_] | None:
    """Return a mask of shape (rows, steps) that is False for padding, or None if `X` has no padding."""
    if not isinstance(X, np.ndarray) or X.ndim != 3 or X.dtype.kind != "f" or not X.size:
        return None
    if not np.isnan(X[:, -1, 0]).any():
        return None
    has_values = ~np.isnan(X).all(axis=2)
    mask: NDArray[np.bool_] = np.logical_or.accumulate(has_values[:, ::-1], axis=1)[:, ::-1]  # only trailing NaNs pad
    mask[:, 0] = True  # a sequence has at least one step
    return mask


def forward_fill_padding(y: NDArray[Any], sequence_mask: NDArray[np.bool_]) -> NDArray[Any]:
    """Return the per-step targets `y` with each row's last valid one repeated at the padded steps, which are masked."""
    return np.asarray(y[np.arange(len(y))[:, None], _get_last_valid_steps(sequence_mask)])


def pad_targets(y: Any, sequence_mask: NDArray[np.bool_]) -> Any:
    """Return `y` as one forward-filled array if it is ragged or NaN-padded like X, and otherwise unchanged."""
    if is_ragged(y):
        lengths = sequence_mask.sum(axis=1)
        if [len(row) for row in y] != lengths.tolist():
            raise InputError(
                "The rows of y differ in length, but not as those of X do.", remedy="Give every step a target."
            )
        row_offsets = np.cumsum(lengths) - lengths
        return np.concatenate(list(y))[row_offsets[:, None] + _get_last_valid_steps(sequence_mask)]
    is_per_step = isinstance(y, np.ndarray) and y.shape[:2] == sequence_mask.shape and y.dtype.kind == "f"
    if is_per_step and np.isnan(y[~sequence_mask]).all():
        return forward_fill_padding(y, sequence_mask)
    return y


def concatenate_padded(arrays: Sequence[NDArray[Any]], fill_value: float) -> NDArray[Any]:
    """Concatenate the rows of `arrays`, padding them with `fill_value` to the largest step count."""
    first = arrays[0]
    row_count = sum(map(len, arrays))
    max_steps = max(array.shape[1] for array in arrays)
    padded = np.full((row_count, max_steps, *first.shape[2:]), fill_value, first.dtype)
    start = 0
    for array in arrays:
        padded[start : start + len(array), : array.shape[1]] = array
        start += len(array)
    return padded


def _get_last_valid_steps(sequence_mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return, for each step, the index of the last unpadded step at or before it."""
    return np.asarray(sequence_mask.cumsum(axis=1) - 1)
