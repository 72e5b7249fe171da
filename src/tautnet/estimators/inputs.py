"""Validation of X, y and sample weights, and their conversion for the back end.

scikit-learn's checks take far longer than a step on one row, so input that is plainly valid skips them. All other
input goes to scikit-learn, which then gives its own conversions, warnings and errors.
"""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.validation import validate_data

from tautnet.backends.dataset import Dataset, RowIndices
from tautnet.common.diagnostics import emit_warnings
from tautnet.common.errors import InputError
from tautnet.data.arrays import as_features, is_native_array
from tautnet.data.targets import Target
lazy from tautnet.data.labeled.datasets import find_reordered_indices

MAX_FAST_PATH_SIZE = 1 << 14  # elements; with more, scikit-learn's checks cost little in comparison
_SPARSE_FORMATS = ["csr", "csc"]


class TrainingData(NamedTuple):
    """`y_true` and `sample_weight` are as the user gave them. The dataset's weights are divided by `weight_unit`."""

    target: Target
    y_true: NDArray[Any]
    sample_weight: NDArray[np.float64] | None
    weight_unit: float  # the largest weight, so that the others fit in float32
    dataset: Dataset

    @classmethod
    def create(
        cls, X: Any, target: Target, y_true: NDArray[Any], sample_weight: NDArray[Any] | None, dtype: str
    ) -> TrainingData:
        """`X` has been validated, and is copied only if the back end cannot read it as it is."""
        if not (type(X) is np.ndarray and X.dtype == dtype and X.flags.c_contiguous and X.flags.aligned):
            X = as_features(X, dtype)
        targets = target.encode(y_true, dtype)
        if sample_weight is None:
            return cls(target, y_true, None, 1.0, Dataset(X, targets))
        unit = float(np.abs(sample_weight).max())
        return cls(target, y_true, sample_weight, unit, Dataset(X, targets, (sample_weight / unit).astype(dtype)))

    def sum_weights(self, row_indices: RowIndices) -> float:
        return len(row_indices) if self.sample_weight is None else float(self.sample_weight[row_indices].sum())


def _as_small_finite_array(values: Any, dtype_kinds: str) -> NDArray[Any] | None:
    """Return None unless `values` are small, finite, and of one of `dtype_kinds`."""
    if isinstance(values, list):
        size = len(values)
    elif type(values) is np.ndarray or hasattr(values, "to_numpy"):
        size = math.prod(values.shape)
    else:
        return None
    if size > MAX_FAST_PATH_SIZE:
        return None
    try:
        array = np.asarray(values)
    except ValueError:
        return None
    kind = array.dtype.kind
    is_valid = kind in dtype_kinds and (kind != "f" or np.count_nonzero(np.isfinite(array)) == array.size)
    return array if is_valid else None


def _validate_features_quickly(estimator: Any, X: Any, checks_finite: bool = True) -> Any:
    """Return X as an array or a CSR matrix, or None if scikit-learn has to check it."""
    expected_names = getattr(estimator, "feature_names_in_", None)
    names = getattr(X, "columns", None)
    if names is None or expected_names is None:
        if names is not expected_names:
            return None
    elif list(names) != list(expected_names):
        return None
    if type(X) in (sparse.csr_array, sparse.csr_matrix):
        X = None if _as_small_finite_array(X.data, "fiu") is None else X
    elif checks_finite or not is_native_array(X):
        X = _as_small_finite_array(X, "fiu")
    is_valid = X is not None and X.shape[1:] == (getattr(estimator, "n_features_in_", None),) and X.shape[0]
    return X if is_valid else None


def validate_features(estimator: Any, X: Any, checks_finite: bool) -> Any:
    """Return a fitted estimator's X as an array or a sparse matrix. Unless `checks_finite`, an array may hold NaN."""
    features = _validate_features_quickly(estimator, X, checks_finite)
    if features is not None:
        return features
    X = validate_data(estimator, X, accept_sparse=_SPARSE_FORMATS, reset=False, ensure_all_finite=False)
    if checks_finite or not is_native_array(X):
        assert_all_finite(X, estimator_name=type(estimator).__name__, input_name="X")
    return X


def validate_X_y(estimator: Any, X: Any, y: Any, reset: bool, y_numeric: bool) -> tuple[Any, Any]:
    if hasattr(y, "iloc"):  # a warning and not an error, since scikit-learn accepts it
        emit_warnings(find_reordered_indices(X, y=y))
    features = None if reset else _validate_features_quickly(estimator, X)
    if features is not None:
        targets = _as_small_finite_array(y, "fiub" if y_numeric else "fiubU")
        shape = () if targets is None else targets.shape
        if shape[:1] == features.shape[:1] and (len(shape) == 1 or (len(shape) == 2 and shape[1] > 1)):
            return features, targets
    X, y = validate_data(
        estimator,
        X,
        y,
        reset=reset,
        accept_sparse=_SPARSE_FORMATS,
        dtype=(np.float64, np.float32),
        multi_output=True,
        y_numeric=y_numeric,
    )
    return X, column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y


def validate_sample_weight(name: str, weights: Any, row_count: int) -> NDArray[np.float64] | None:
    if weights is None:
        return None
    if isinstance(weights, numbers.Real):
        weights = np.full(row_count, weights)
    array = _as_small_finite_array(weights, "fiub")
    if array is None:
        array = check_array(weights, ensure_2d=False, dtype=np.float64, input_name=name)
    if array.shape != (row_count,):
        raise InputError(f"{name} has the shape {array.shape}, but needs one number for each of the {row_count} rows.")
    if not array.any():
        raise InputError(f"Every {name} is zero. Give at least one row a weight that is not zero.")
    return array.astype(np.float64, copy=False)
