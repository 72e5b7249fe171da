"""The validation rows of early stopping, and their score."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.model_selection import train_test_split

from tautnet.backends.dataset import RowIndices
from tautnet.common.errors import InputError
from tautnet.estimators.inputs import TrainingData
from tautnet.training.parameters import DeviceNetwork


def split_validation_rows(data: TrainingData, fraction: float, random: np.random.RandomState) -> list[RowIndices]:
    """Return the training and the validation rows. scikit-learn stratifies two classes, but not more."""
    is_binary = data.target.is_single_label and data.target.shape == (1,)
    strata = np.where(data.y_true, "True", "False") if is_binary else None
    row_indices = np.arange(len(data.dataset))
    return list(train_test_split(row_indices, random_state=random, test_size=fraction, stratify=strata))


def predict_class_indices(probabilities: NDArray[Any], class_count: int) -> NDArray[np.intp]:
    if class_count > 2:
        return np.asarray(probabilities.argmax(axis=1))
    return np.asarray((probabilities[:, 0] > 0.5) * (class_count - 1))


def _compute_r2(y_true: NDArray[Any], y_pred: NDArray[Any], weights: NDArray[Any] | None) -> float:
    """Return R², averaged over the outputs. A constant output counts as 1 if it is met exactly, and otherwise as 0."""
    with np.errstate(all="ignore"):
        error = np.average((y_true - y_pred) ** 2, 0, weights)
        variance = np.average((y_true - np.average(y_true, 0, weights)) ** 2, 0, weights)
        return float(np.where(variance != 0, 1 - error / variance, error == 0).mean())


@dataclass(frozen=True, eq=False)
class ValidationSet:
    data: TrainingData
    row_indices: RowIndices
    scores_by_loss: bool

    def __post_init__(self) -> None:
        if len(self.row_indices) < 2:
            raise InputError(
                f"The validation set is too small: it has {len(self.row_indices)} row, and needs 2. "
                "Raise validation_fraction, or give more rows."
            )
        if not self.data.sum_weights(self.row_indices):
            raise InputError("The weights of the validation rows add up to zero. Give more rows a weight above zero.")

    def compute_score(self, network: DeviceNetwork, thread_count: int) -> float:
        """Return the accuracy, R² or the negated loss, so that higher is better."""
        data = self.data
        if self.scores_by_loss:
            return -network.compute_mean_loss(data.dataset, self.row_indices, thread_count)
        y_score = network.predict(data.dataset, self.row_indices, thread_count)
        y_true = data.y_true[self.row_indices]
        weights = None if data.sample_weight is None else data.sample_weight[self.row_indices]
        if data.target.is_regression:
            return _compute_r2(y_true, y_score, weights)
        if data.target.labels is None:
            is_correct = (data.target.predict(y_score) == y_true).all(axis=1)
        else:
            is_correct = predict_class_indices(y_score, len(data.target.labels)) == y_true
        return float(np.average(is_correct, weights=weights))
