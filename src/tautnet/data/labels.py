"""Class labels: their storage, and which of two is the positive class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.common.errors import ArgumentError, InputError, UnknownNameError
from tautnet.data.arrays import as_array, format_first_invalid
lazy from tautnet.data.schema.categories import CategoryMatcher

MAX_FIXED_WIDTH_LENGTH = 32  # NumPy stores every string of an array at the longest length, in UTF-32

_POSITIVE_LABELS = frozenset(("yes", "y", "true", "positive", "pos"))


def make_label_array(labels: Sequence[object]) -> NDArray[Any]:
    """Return `labels` as an array. Long strings are stored as objects, so that indexing it does not copy them."""
    has_long_string = any(isinstance(label, str) and len(label) > MAX_FIXED_WIDTH_LENGTH for label in labels)
    return np.array(labels, object if has_long_string else None)


def as_target_array(y: Any) -> NDArray[Any]:
    """Return `y` as an array. Strings become objects: NumPy would pad them all, and convert numbers among them."""
    if isinstance(y, list | tuple):
        if any(isinstance(value, str) for value in y):
            return np.fromiter(y, object, len(y))
    elif hasattr(y, "null_count") and hasattr(y, "to_list"):  # a Polars series
        return np.asarray(y.to_numpy())
    return as_array("y", y)


def is_missing_object(value: object) -> bool:
    """Return whether `value` is None, NaN, or pandas' NA or NaT."""
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def check_label_types(labels: NDArray[Any]) -> None:
    """Reject an object array that holds both strings and other values, since 1 and "1" may or may not be one class."""
    values = labels.ravel().tolist()
    if len(set(map(type, values))) == 1:
        return
    is_string = np.reshape([isinstance(value, str) for value in values], labels.shape)
    is_other = ~is_string & ~np.reshape([is_missing_object(value) for value in values], labels.shape)
    if not is_string.any() or not is_other.any():
        return
    other_type = type(values[is_other.argmax()]).__name__
    raise InputError(
        f"y mixes the types {other_type} and str: {format_first_invalid('y', labels, is_other)}, "
        f"but {format_first_invalid('y', labels, is_string)}.",
        remedy="Convert every label to one type, such as with y.astype(str).",
    )


def find_label(labels: Sequence[object], label: object) -> int | None:
    """Return the index of `label`. A file's labels and the command's options are text, so "1" also matches 1."""
    if label in labels:
        return labels.index(label)
    index = int(CategoryMatcher([str(known) for known in labels]).match([str(label)])[0][0])
    return index if index >= 0 else None


def select_positive_index(labels: NDArray[Any], y: NDArray[Any], positive: object = None) -> int:
    """Return the index in `labels` of the class that F1, decision thresholds and calibration refer to.

    It is `positive` if that is not None. Of two words, it is one such as "yes", or else a clear minority in `y`, such
    as "fraud" beside "ok". Otherwise it is the second label.
    """
    values = labels.tolist()
    if positive is not None:
        if len(values) != 2:
            raise ArgumentError("positive", f"needs a target with two classes, but this one has {len(values):,}.")
        index = find_label(values, positive)
        if index is None:
            raise UnknownNameError("positive class", positive, map(str, values))
        return index
    if len(values) != 2 or not isinstance(values[0], str) or not any(map(str.isalpha, "".join(values))):
        return 1
    for index, label in enumerate(values):
        if label.lower() in _POSITIVE_LABELS:
            return index
    first_count, second_count = (np.count_nonzero(y == labels[index : index + 1]) for index in (0, 1))
    return 0 if 2 * first_count <= second_count else 1
