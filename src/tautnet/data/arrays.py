"""Validating users' arrays, and converting them from any dtype and layout to those that a back end accepts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.backends.dataset import FLOAT_DTYPES, SparseMatrix
from tautnet.common.errors import InputError
from tautnet.common.limits import LIMITS, check_limit
from tautnet.data.sequences import get_sequence_mask, is_ragged, pad_sequences

ELEMENTS_PER_CHUNK = 1 << 17
_TILE_SIZE = 256


def as_array(name: str, values: object) -> NDArray[Any]:
    """Return `values` as an array. `name` is the parameter's name, for error messages."""
    # The type tests come first, because accessing np.ma imports it.
    if isinstance(values, np.ndarray) and type(values) is not np.ndarray and np.ma.is_masked(values):
        raise InputError(f"{name} has masked values.", remedy="Fill them in, or remove their rows.")
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError(
            f"The rows of {name} differ in length.", remedy="Give each the same number of values."
        ) from None


def format_first_invalid(name: str, array: NDArray[Any], is_invalid: NDArray[np.bool_]) -> str:
    """Return the index and value of the first invalid element, as in "X[3, 1] is nan"."""
    index = np.unravel_index(int(is_invalid.argmax()), is_invalid.shape)
    return f"{name}[{', '.join(map(str, index))}] is {array.item(index)!r}"


def split_into_chunks(array: NDArray[Any]) -> list[NDArray[Any]]:
    """Return views of consecutive rows, each small enough for its temporaries to stay in the cache."""
    chunk_rows = max(1, ELEMENTS_PER_CHUNK * len(array) // array.size)
    return [array[start : start + chunk_rows] for start in range(0, len(array), chunk_rows)]


def all_finite(array: NDArray[Any]) -> bool:
    """Return whether every element is finite, in one pass and without a large temporary."""
    if array.size <= ELEMENTS_PER_CHUNK:
        return int(np.count_nonzero(np.isfinite(array))) == array.size  # on one row, `all` takes three times as long
    return all(np.isfinite(chunk).all() for chunk in split_into_chunks(array))


def as_finite_array(name: str, values: object, dtype: str) -> NDArray[Any]:
    """Return `values` as a finite, aligned, C-contiguous array of `dtype`. It is a copy only if necessary."""
    provided = as_array(name, values)
    if provided.dtype.kind not in "fiub" and provided.size:
        is_invalid = ~np.vectorize(_is_real_number, otypes=[bool])(provided) | (provided.dtype.kind != "O")
        if is_invalid.any():
            raise InputError(f"{name} must hold real numbers, but {format_first_invalid(name, provided, is_invalid)}.")
    array = provided
    if array.dtype != dtype or not (array.flags.c_contiguous and array.flags.aligned):
        with np.errstate(over="ignore"):
            array = _copy_in_c_order(array, dtype)
    if not all_finite(array):
        raise InputError(
            f"{format_first_invalid(name, provided, ~np.isfinite(array))}, which is not a finite number in {dtype}.",
            remedy="Correct that value, or remove its row.",
        )
    return array


def as_rows(X: Any) -> NDArray[Any]:
    """Return `X` as one array. Sequences of unequal length are padded."""
    if is_ragged(X):
        return pad_sequences([as_finite_array(f"X[{index}]", row, "float64") for index, row in enumerate(X)])
    return as_array("X", X)


def is_sparse(X: object) -> bool:
    return hasattr(X, "tocsr")


def is_native_array(X: object) -> bool:
    """Return whether a back end can predict on `X` without a copy. Sequences cannot: they may contain padding."""
    if type(X) is not np.ndarray or X.ndim not in (2, 4) or len(X) > LIMITS["rows"]:
        return False
    flags = X.flags
    return X.dtype in FLOAT_DTYPES and flags.aligned and (flags.c_contiguous or (flags.f_contiguous and X.ndim == 2))


def as_features(X: Any, dtype: str) -> NDArray[Any] | SparseMatrix:
    """Return `X` as network inputs of `dtype`, which are finite except for the NaNs that pad sequences."""
    if is_sparse(X) and X.ndim == 2:
        return _as_sparse_matrix(X.tocsr(), dtype)
    array = as_rows(X)
    if array.ndim < 2 or 0 in array.shape[1:]:
        raise InputError(
            f"X has the shape {array.shape}, but needs (rows, features).",
            remedy="Use X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row.",
        )
    check_limit("rows", len(array), "X")
    sequence_mask = get_sequence_mask(array)
    if sequence_mask is None:
        return as_finite_array("X", array, dtype)
    features = as_finite_array("X", np.where(sequence_mask[..., None], array, 0), dtype)
    features[~sequence_mask] = np.nan
    return features


def as_sample_weight(values: object, row_count: int) -> NDArray[np.float64]:
    weights = as_finite_array("sample_weight", values, "float64")
    if weights.shape != (row_count,):
        raise InputError(f"sample_weight has the shape {weights.shape}, but there are {row_count} rows.")
    if (weights < 0).any():
        invalid = format_first_invalid("sample_weight", weights, weights < 0)
        raise InputError(f"{invalid}, but weights cannot be negative.")
    if not weights.any():
        raise InputError("Every sample_weight is 0, so there is nothing to learn from.")
    return weights


def _is_real_number(value: object) -> bool:
    return isinstance(value, int | float | np.integer | np.floating | np.bool_)


def _copy_in_c_order(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Return a copy. A wide column-major array is copied in tiles: NumPy's row-by-row copy would thrash the cache."""
    if array.ndim != 2 or array.shape[1] <= _TILE_SIZE or array.strides[1] == array.itemsize:
        return np.array(array, dtype, order="C")
    copy = np.empty(array.shape, dtype)
    for row in range(0, array.shape[0], _TILE_SIZE):
        for column in range(0, array.shape[1], _TILE_SIZE):
            tile = (slice(row, row + _TILE_SIZE), slice(column, column + _TILE_SIZE))
            copy[tile] = array[tile]
    return copy


def _as_sparse_matrix(csr: Any, dtype: str) -> SparseMatrix:
    values = as_finite_array("X.data", csr.data, dtype)
    column_count = csr.shape[1]
    if column_count >= 2**31 or (values.size and csr.indices.max() >= column_count):
        raise InputError(f"The sparse matrix has the shape {csr.shape}, and column indices up to {csr.indices.max()}.")
    column_indices = np.require(csr.indices, np.int32, ["C", "A"])
    row_offsets = np.require(csr.indptr, np.int64, ["C", "A"])
    return SparseMatrix(values, column_indices, row_offsets, csr.shape)
