"""Class weights, applied as sample weights."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.backends.dataset import Dataset, RowIndices
from tautnet.common.errors import InputError, UnknownNameError
from tautnet.common.validation import validate_non_negative
from tautnet.data.targets import Target
from tautnet.training.config import ClassWeight


def compute_class_weights(
    target: Target, class_weight: ClassWeight, dataset: Dataset, row_indices: RowIndices
) -> NDArray[Any]:
    """Return each class's weight. "balanced" gives every class the same total weight over `row_indices`."""
    if not target.is_single_label or target.labels is None or dataset.targets is None:
        raise InputError(
            "class_weight needs one class for each row.",
            remedy="Use sample_weight instead.",
            code="class_weight_needs_labels",
        )
    labels = target.labels.tolist()
    if isinstance(class_weight, Mapping):
        for label in class_weight:
            if label not in labels:
                raise UnknownNameError("class", label, map(str, labels))
        weights = [validate_non_negative(f"class_weight[{label!r}]", class_weight.get(label, 1)) for label in labels]
        return np.array(weights)
    sample_weight = None if dataset.sample_weight is None else dataset.sample_weight[row_indices]
    totals = np.bincount(dataset.targets[row_indices, 0].astype(int), sample_weight, minlength=len(labels))
    return np.asarray(totals.sum() / len(labels) / np.where(totals > 0, totals, totals.sum()))


def apply_class_weights(dataset: Dataset, class_weights: NDArray[Any]) -> Dataset:
    """Return the dataset with each row's weight multiplied by that of its class, and the largest scaled to 1."""
    assert dataset.targets is not None
    weights = class_weights[dataset.targets[:, 0].astype(int)]
    if dataset.sample_weight is not None:
        weights = weights * dataset.sample_weight
    return replace(dataset, sample_weight=(weights / (weights.max() or 1)).astype(dataset.targets.dtype))
