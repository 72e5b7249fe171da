"""Conversion of a dense matrix to the back ends' CSR matrix."""

import numpy as np

from tautnet.backends.dataset import SparseMatrix


def to_sparse(matrix, copy_array=np.ascontiguousarray):
    """Return `matrix` in CSR format. `copy_array` allocates each of its three arrays."""
    row_indices, column_indices = matrix.nonzero()
    return SparseMatrix(
        data=copy_array(matrix[row_indices, column_indices]),
        indices=copy_array(column_indices.astype(np.int32)),
        indptr=copy_array(np.searchsorted(row_indices, np.arange(len(matrix) + 1))),
        shape=matrix.shape,
    )
