"""A model's predictions for held-out rows, compared with their targets: errors, confusion matrix and calibration."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tautnet.backends.dataset import RowIndices
from tautnet.common.errors import InputError
from tautnet.inspection.encoded_data import EncodedData
from tautnet.metrics.scores import Array, EvaluationSet, Metric
from tautnet.metrics.summaries import Calibration, Confusion, FloatArray

MIN_BINS = 4  # if there are enough rows
MAX_BINS = 10
ROWS_PER_BIN = 15
MAX_PROBABILITY_GAP = 0.3  # within a bin


@dataclass(frozen=True, eq=False)
class HoldoutPredictions:
    data: EncodedData
    row_indices: RowIndices  # none has the sample weight 0
    y_score: Array
    role: str  # of the rows: "test", "validation" or "out-of-fold"
    total_row_count: int  # of which `row_indices` are a sample

    @cached_property
    def _flattened(self) -> tuple[Array, EvaluationSet]:
        """`y_score` and targets, with a row for each step and label. Of several regression targets, the first."""
        target = self.data.preprocessor.target
        evaluation_set = self.data.get_evaluation_set(self.row_indices)
        y_score = self.y_score
        y_true = evaluation_set.y_true
        if target.is_regression:
            y_score = y_score[..., 0]
            y_true = y_true[..., 0]
        elif target.labels is None:  # multilabel
            y_score = np.stack([1 - y_score, y_score], axis=-1)
            y_true = (y_true > 0.5).astype(int)
        weights = evaluation_set.broadcast_weights(y_true.shape)
        indices = np.nonzero(weights)
        source_rows = indices[0]
        groups = source_rows if evaluation_set.groups is None else evaluation_set.groups[source_rows]
        return y_score[indices], EvaluationSet.create(y_true[indices], weights[indices], groups)

    def _get_labels(self) -> list[str]:
        target = self.data.preprocessor.target
        if target.is_regression:
            raise InputError(
                "This is a regression model, so it has no classes.", remedy="Use plot_errors, or predictions."
            )
        if target.labels is None:
            return ["no", "yes"]
        return [str(label) for label in target.labels.tolist()]

    def predictions(self) -> tuple[FloatArray, FloatArray]:
        """Return the actual and the predicted values of a regression model."""
        if not self.data.preprocessor.target.is_regression:
            raise InputError(
                "This is a classification model, so it predicts no numeric values.",
                remedy="Use plot_errors, or confusion.",
            )
        y_score, evaluation_set = self._flattened
        return evaluation_set.y_true, y_score.astype(np.float64)

    def compute_error_quantiles(self, levels: list[float]) -> FloatArray:
        """Return the weighted quantiles of the absolute error."""
        y_true, y_pred = self.predictions()
        _, evaluation_set = self._flattened
        return np.quantile(abs(y_pred - y_true), levels, weights=evaluation_set.sample_weight, method="inverted_cdf")

    def confusion(self) -> Confusion:
        """Return the confusion matrix."""
        labels = self._get_labels()
        y_score, evaluation_set = self._flattened
        flat_indices = evaluation_set.y_true * len(labels) + y_score.argmax(axis=1)
        counts = np.bincount(flat_indices, evaluation_set.sample_weight, len(labels) ** 2).astype(np.float64)
        return Confusion(labels, counts.reshape(len(labels), -1))

    def calibration(self) -> Calibration:
        """Return the calibration curve: of the values, of the positive class of two, or of the predicted class."""
        y_score, evaluation_set = self._flattened
        y_true = evaluation_set.y_true
        if self.data.preprocessor.target.is_regression:
            return _compute_calibration(y_score, y_true, evaluation_set)
        labels = self._get_labels()
        if len(labels) == 2:
            index = self.data.preprocessor.target.positive_index
            if index is None:  # multilabel
                index = 1
            return _compute_calibration(y_score[:, index], y_true == index, evaluation_set, labels[index])
        return _compute_calibration(y_score.max(axis=1), y_score.argmax(axis=1) == y_true, evaluation_set)


def _compute_calibration(
    predicted: Array, observed: Array, evaluation_set: EvaluationSet, positive_label: str | None = None
) -> Calibration:
    """Return the means in each bin. `predicted` holds probabilities if `observed` is Boolean."""
    predicted = predicted.astype(np.float64)
    is_probability = observed.dtype == bool
    bounds = (0, 1) if is_probability else (-math.inf, math.inf)
    mean_metric = Metric("mean", "mean", lambda values, _: values, higher_is_better=True, bounds=bounds)
    bin_indices = _assign_bins(predicted, is_probability)

    bin_statistics = []
    for bin_index in np.unique(bin_indices):
        is_in_bin = bin_indices == bin_index
        groups = None if evaluation_set.groups is None else evaluation_set.groups[is_in_bin]
        sample_weight = evaluation_set.sample_weight[is_in_bin]
        bin_set = EvaluationSet.create(observed[is_in_bin].astype(np.float64), sample_weight, groups)
        mean_predicted = bin_set.mean(predicted[is_in_bin])
        # For regression, the interval is that of the error, so that the bin's own width does not count as noise.
        offsets = 0 if is_probability else predicted[is_in_bin] - mean_predicted
        score = mean_metric.score(bin_set.y_true - offsets, bin_set)
        bin_statistics.append((mean_predicted, score.value, score.low, score.high, evaluation_set.mean(is_in_bin)))
    predicted_means, observed_means, low, high, row_fractions = np.array(bin_statistics).T
    return Calibration(predicted_means, observed_means, low, high, row_fractions, positive_label)


def _assign_bins(predicted: Array, is_probability: bool) -> Array:
    """Return each row's bin index. Rows with equal predictions share a bin."""
    information = np.ones(len(predicted))
    if is_probability:  # one near 0 or 1 carries little information, so a bin holds more of those
        information = 0.02 + 2 * np.sqrt(abs(predicted * (1 - predicted)))
    min_bin_count = max(min(len(predicted) // ROWS_PER_BIN, MIN_BINS), 1)
    bin_count = min(max(int(information.sum()) // ROWS_PER_BIN, min_bin_count), MAX_BINS)
    edges = np.quantile(predicted, np.arange(1, bin_count) / bin_count, weights=information, method="inverted_cdf")
    if is_probability:  # the mean of a bin that spans a wide gap would represent none of its rows
        ordered = np.sort(predicted)
        edges = np.union1d(edges, ordered[:-1][np.diff(ordered) > MAX_PROBABILITY_GAP])
    return np.searchsorted(edges, predicted)
