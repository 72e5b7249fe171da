"""Standardization of images and sequences: one center and scale for each channel, over all positions or steps."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.common.errors import InputError
from tautnet.data.arrays import as_features

# The arithmetic is in float64, because float32 cannot hold a Unix time. Chunks bound the memory that this takes.
_CHUNK_ELEMENTS = 1 << 20


@dataclass(frozen=True, eq=False)
class ChannelScaler:
    """Computes (x − center) / scale along the last axis."""

    center: NDArray[Any]
    scale: NDArray[Any]

    def __post_init__(self) -> None:
        has_valid_shape = self.center.ndim == 1 and self.center.shape == self.scale.shape
        is_float = self.center.dtype.kind == self.scale.dtype.kind == "f"
        if not (
            has_valid_shape and is_float and np.isfinite(self.center + self.scale).all() and (self.scale > 0).all()
        ):
            raise InputError("Every channel needs a finite center, and a finite scale above 0.")

    @classmethod
    def fit(cls, X: NDArray[Any], row_indices: NDArray[np.int64]) -> ChannelScaler:
        """Fit on the rows `row_indices` of `X`. NaN marks padding, and is ignored."""

        def iterate_values() -> Iterator[NDArray[np.float64]]:
            for chunk in _iterate_chunks(X, len(row_indices)):
                yield X[row_indices[chunk]].astype(np.float64).reshape(-1, X.shape[-1])

        _check_features(X)
        count = sum((~np.isnan(values[:, 0])).sum() for values in iterate_values())
        mean = np.sum([np.nansum(values / count, axis=0) for values in iterate_values()], axis=0)
        sum_of_squares = np.sum([np.nansum((values - mean) ** 2, axis=0) for values in iterate_values()], axis=0)
        deviation = np.sqrt(sum_of_squares / count)
        return cls(mean, np.where(deviation > 1e-12 * abs(mean), deviation, 1))

    def transform(self, X: NDArray[Any], dtype: str) -> NDArray[Any]:
        _check_features(X)
        scaled = np.empty(X.shape, dtype)
        with np.errstate(over="ignore"):  # the caller rejects non-finite values
            for chunk in _iterate_chunks(X, len(X)):
                scaled[chunk] = (X[chunk] - self.center) / self.scale
        return scaled


def _check_features(X: NDArray[Any]) -> None:
    """Raise InputError for invalid values before scaling, so that the message shows the user's value."""
    as_features(X, X.dtype.name if X.dtype.kind in "fiub" else "float64")


def _iterate_chunks(X: NDArray[Any], row_count: int) -> Iterator[slice]:
    chunk_rows = max(1, _CHUNK_ELEMENTS * len(X) // max(X.size, 1))
    return (slice(start, start + chunk_rows) for start in range(0, row_count, chunk_rows))
