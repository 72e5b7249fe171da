"""What a model records about its training data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tautnet.data.raw_dataset import RawDataset
from tautnet.data.sequences import get_sequence_mask
from tautnet.data.targets import Target


@dataclass(frozen=True, eq=False)
class ModelMetadata:
    """A field is None if the model does not record it."""

    target_name: str | None = None
    group_name: str | None = None  # of the column or array that grouped the rows
    data_name: str | None = None  # of the training file, without its directory
    constant_baseline: NDArray[np.float64] | None = None  # class frequencies or target means, shaped as one output
    median_baseline: NDArray[np.float64] | None = None  # a regression target's medians, the best constant for MAE
    missing_target_values: tuple[float | str, ...] = ()  # the codes that stand for a missing target

    @classmethod
    def from_training(cls, dataset: RawDataset, target: Target, row_indices: NDArray[np.int64]) -> Self:
        """Return the metadata of a model that was trained on the rows `row_indices` of `dataset`."""
        y_true = target.validate(dataset.y)[row_indices]
        weights: NDArray[np.float64] = np.ones(len(y_true))
        if dataset.sample_weight is not None:
            weights = dataset.sample_weight[row_indices] / dataset.sample_weight.max()
        if target.is_per_step:  # the steps of a row split its weight
            mask = get_sequence_mask(dataset.X)
            mask = np.ones(y_true.shape[:2], bool) if mask is None else mask[row_indices]
            step_counts = mask.sum(axis=1)
            y_true = y_true[mask]
            weights = np.repeat(weights / step_counts, step_counts)
        is_uniform = weights.min() == weights.max()
        weights = np.broadcast_to(weights.reshape(-1, *(1,) * (y_true.ndim - 1)), y_true.shape)
        with np.errstate(over="ignore", invalid="ignore"):
            constant = target.compute_constant_score(y_true, weights)
        median = None
        if target.is_regression and is_uniform:
            middle = (len(y_true) - 1) // 2
            median = np.partition(y_true, middle, axis=0)[middle].copy()  # linear time, unlike the weighted quantile
        elif target.is_regression:
            median = np.quantile(y_true, 0.5, axis=0, weights=weights, method="inverted_cdf")
        return cls(
            target_name=dataset.target_name,
            constant_baseline=constant if np.isfinite(constant).all() else None,
            median_baseline=median,
            missing_target_values=dataset.missing_target_values,
        )

    @classmethod
    def from_about(cls, about: Mapping[str, Any]) -> Self:
        """Read the keys that formats 1 and 2 kept in `about`. A value of another type is the user's, and is ignored."""
        return cls(
            target_name=_read_string(about.get("target")),
            group_name=_read_string(about.get("group")),
            data_name=_read_string(about.get("data")),
            constant_baseline=_read_float_array(about.get("constant_guess")),
        )


def _read_string(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _read_float_array(value: object) -> NDArray[np.float64] | None:
    """Return `value` as an array if it is a list of floats, or nested lists of floats with equal lengths."""
    if not isinstance(value, list):
        return None
    try:
        elements = np.array(value, dtype=object)
    except ValueError:  # nested too deeply
        return None
    if not all(isinstance(element, float) for element in elements.ravel()):
        return None
    return elements.astype(np.float64)
