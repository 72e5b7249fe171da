"""Concatenation of the user's rows with the provided validation and test rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.backends.dataset import Dataset, SparseMatrix
from tautnet.common.errors import InputError
from tautnet.data.sequences import concatenate_padded
from tautnet.data.targets import Target


def concatenate_datasets(datasets: Sequence[Dataset], target: Target) -> Dataset:
    if len(datasets) == 1:
        return datasets[0]
    features = _concatenate_features([dataset.features for dataset in datasets])
    targets = concatenate_targets([dataset.targets for dataset in datasets if dataset.targets is not None], target)
    if all(dataset.sample_weight is None for dataset in datasets):
        return Dataset(features, targets)
    sample_weights = [
        np.ones(len(dataset), targets.dtype) if dataset.sample_weight is None else dataset.sample_weight
        for dataset in datasets
    ]
    return Dataset(features, targets, np.concatenate(sample_weights))


def concatenate_targets(arrays: Sequence[NDArray[Any]], target: Target) -> NDArray[Any]:
    return concatenate_padded(arrays, 0) if target.is_per_step else np.concatenate(arrays)


def _concatenate_features(matrices: Sequence[Any]) -> NDArray[Any] | SparseMatrix:
    first = matrices[0]
    is_sparse = isinstance(first, SparseMatrix)
    is_sequence = len(first.shape) == 3
    fixed_axes = slice(2 if is_sequence else 1, None)  # sequences may differ in length
    for matrix in matrices:
        if matrix.shape[fixed_axes] != first.shape[fixed_axes] or isinstance(matrix, SparseMatrix) != is_sparse:
            raise InputError(
                f"The held-out X, of shape {matrix.shape}, does not match the training X, of shape {first.shape}.",
                remedy="Their rows need the same shape, and both must be sparse or both dense.",
            )
    if is_sparse:
        return _concatenate_sparse(matrices)
    if is_sequence:
        return concatenate_padded(matrices, np.nan)
    return np.concatenate(matrices)


def _concatenate_sparse(matrices: Sequence[SparseMatrix]) -> SparseMatrix:
    row_lengths = [np.diff(matrix.indptr) for matrix in matrices]
    indptr = np.cumsum(np.concatenate([[0], *row_lengths]))
    data = np.concatenate([matrix.data[matrix.indptr[0] : matrix.indptr[-1]] for matrix in matrices])
    indices = np.concatenate([matrix.indices[matrix.indptr[0] : matrix.indptr[-1]] for matrix in matrices])
    return SparseMatrix(data, indices, indptr, (len(indptr) - 1, matrices[0].shape[1]))
