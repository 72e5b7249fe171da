"""The tails of a numeric column: how far out a value is clipped as an outlier, and how the rest are compressed.

The formulas take arrays or symbols, so that NumPy and the ONNX export share them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.data.preprocessing.column_encoders import LINEAR_THRESHOLD
from tautnet.data.schema.columns import FloatArray

TAIL_FRACTION = 0.1
WINSORIZED_COUNT = 2  # the most extreme values are winsorized, because they may be outliers themselves
NORMAL_TAIL_INDEX = 0.27  # slightly above the estimate for a normal distribution, whose true index is 0
EXTRAPOLATION_FACTOR = 1e5  # the row count to extrapolate to, as a multiple of the training row count
MAX_TAIL_FACTOR = 1e4


def clip_outliers(
    x: Any, floor: Any, ceiling: Any, lower_limit: Any, upper_limit: Any, where: Callable[..., Any]
) -> Any:
    """Return `x`, with `floor` in place of a value below `lower_limit`, and `ceiling` for one above `upper_limit`."""
    return where(x < lower_limit, floor, where(x > upper_limit, ceiling, x))


def compress_magnitude(magnitude: Any, clip_limit: Any) -> Any:
    """Return the transform of a scaled `magnitude` of at least LINEAR_THRESHOLD."""
    return LINEAR_THRESHOLD + np.log1p(np.minimum(magnitude, clip_limit) - LINEAR_THRESHOLD)


def expand_tails(encoded: FloatArray) -> FloatArray:
    """Return the scaled values of `encoded`, undoing `compress_magnitude`. In a network, `InverseSymlog` does so."""
    magnitudes = np.abs(encoded)
    tails = np.sign(encoded) * (LINEAR_THRESHOLD + np.expm1(magnitudes - LINEAR_THRESHOLD))
    return np.where(magnitudes > LINEAR_THRESHOLD, tails, encoded)


def estimate_tail_factors(
    distances: FloatArray, zero_counts: NDArray[np.intp], valid_counts: NDArray[np.intp]
) -> FloatArray:
    """Return the factor by which each column's extreme value would grow in a much longer table: 1 if it is normal.

    `distances` from the median have the shape (columns, rows), and each column is sorted: `zero_counts` zeros, other
    numbers up to `valid_counts`, then NaNs. With r times as many rows, the extreme is r ** tail_index times as far
    from the median. The tail index is Hill's estimate plus its standard error.
    """
    column_indices = np.arange(len(distances))[:, None]
    tail_sizes = (TAIL_FRACTION * (valid_counts - zero_counts)).astype(np.intp)
    ranks = np.maximum(np.arange(tail_sizes.max() + 1), WINSORIZED_COUNT)  # rank 0 is the largest distance
    ranks = np.minimum(ranks, tail_sizes[:, None])
    tails = distances[column_indices, valid_counts[:, None] - 1 - ranks]
    log_tails = np.log(tails, out=np.zeros_like(tails), where=tails > 0)
    tail_sizes = np.maximum(tail_sizes, 1)
    hill_estimate = (log_tails - log_tails[:, -1:]).sum(axis=1) / tail_sizes
    tail_index = hill_estimate * (1 + tail_sizes**-0.5)
    return np.asarray(
        np.minimum(EXTRAPOLATION_FACTOR ** np.clip(tail_index - NORMAL_TAIL_INDEX, 0, 1), MAX_TAIL_FACTOR)
    )
