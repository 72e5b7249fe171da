"""Encoded rows as plain arrays: the data that a back end trains and predicts on."""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tautnet.common.errors import InputError
from tautnet.ir.graph import FEATURES, SAMPLE_WEIGHT, TARGETS

type RowIndices = NDArray[np.int64]

FLOAT_DTYPES = np.dtype(np.float32), np.dtype(np.float64)


@dataclass(frozen=True)
class SparseMatrix:
    """A CSR matrix with validated indices. The fields are SciPy's."""

    data: NDArray[Any]
    indices: NDArray[np.int32]
    indptr: NDArray[np.int64]
    shape: tuple[int, int]

    def __post_init__(self) -> None:
        offsets = np.concatenate([[0], self.indptr, [len(self.data)]])
        are_columns_valid = not self.indices.size or 0 <= self.indices.min() <= self.indices.max() < self.shape[1]
        if np.any(offsets[1:] < offsets[:-1]) or not are_columns_valid:
            raise InputError(f"The sparse matrix is damaged: its indices lie outside its shape, {self.shape}.")


class InputFormat(NamedTuple):
    """How the features are stored."""

    itemsize: int
    sparse: bool = False
    padded: bool = False
    column_major: bool = False  # as in a data frame. Such features can only be predicted, in their stored order


_DENSE_FORMATS = InputFormat(4), InputFormat(8)  # made once, for the sake of one-row predictions


@dataclass(eq=False)
class Dataset:
    """Targets have the features' dtype, and the network's output shape or one class index on the last axis.

    Treat it as immutable: a back end may cache a device's copy by its identity. It is not frozen only because that
    would add a twentieth to the time of a one-row prediction.
    """

    features: NDArray[Any] | SparseMatrix
    targets: NDArray[Any] | None = None
    sample_weight: NDArray[Any] | None = None

    def __len__(self) -> int:
        return int(self.features.shape[0])

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.features, SparseMatrix)

    @functools.cached_property
    def is_padded(self) -> bool:
        """Whether some rows are shorter sequences, which end in steps of NaN."""
        x = self.features
        return isinstance(x, np.ndarray) and x.ndim == 3 and x.size > 0 and bool(np.isnan(x[:, -1, 0]).any())

    @property
    def input_format(self) -> InputFormat:
        x = self.features
        if isinstance(x, SparseMatrix):
            return InputFormat(x.data.itemsize, sparse=True)
        if x.ndim == 2 and x.flags.fnc:
            return InputFormat(x.itemsize, column_major=True)
        if x.ndim == 3 and self.is_padded:
            return InputFormat(x.itemsize, padded=True)
        return _DENSE_FORMATS[x.itemsize == 8]

    @property
    def input_names(self) -> tuple[str, ...]:
        """The names by which a graph refers to the arrays that are present."""
        arrays = {FEATURES: self.features, TARGETS: self.targets, SAMPLE_WEIGHT: self.sample_weight}
        return tuple([name for name, array in arrays.items() if array is not None])

    def sum_weights(self, row_indices: RowIndices) -> float:
        """Return the rows' total weight. Without sample weights, each row counts 1."""
        if self.sample_weight is None:
            return row_indices.size
        return float(self.sample_weight[row_indices].sum(dtype=np.float64))

    def astype(self, dtype: str) -> Dataset:
        """Return the dataset in `dtype`, without a copy if its features already have it."""
        x = self.features
        if (x.data if isinstance(x, SparseMatrix) else x).dtype == dtype:
            return self
        return Dataset(
            features=replace(x, data=x.data.astype(dtype)) if isinstance(x, SparseMatrix) else x.astype(dtype),
            targets=None if self.targets is None else self.targets.astype(dtype),
            sample_weight=None if self.sample_weight is None else self.sample_weight.astype(dtype),
        )

    def validate_row_indices(self, row_indices: RowIndices | None) -> RowIndices:
        """Return `row_indices`, or all rows, as a contiguous array that native code can safely index with."""
        if self.input_format.column_major:
            raise InputError("X must be a contiguous array of rows, but is stored by columns.")
        if row_indices is None:
            return np.arange(len(self), dtype=np.int64)
        indices = np.ascontiguousarray(row_indices, np.int64)
        if indices.size and indices.view(np.uint64).max() >= len(self):  # a negative index becomes huge
            raise InputError(
                f"Row indices run from {indices.min()} to {indices.max()}, but there are {len(self)} rows."
            )
        return indices
