"""The metrics, and which of them apply to a target.

Each `_compute_<metric>` function returns one influence value for each row (see `scores`).
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from tautnet.common.errors import get_by_name
from tautnet.data.targets import Target
from tautnet.metrics.scores import Array, EvaluationSet, Metric, Score

MIN_PROBABILITY = 1e-7  # keeps the log loss finite
# In nats. The losses of n rows can be nearly equal, on noise or on separable classes, while the true log loss is
# uncertain by some multiple of 1 / n: from the fitted parameters, and from errors too rare to have occurred.
LOG_LOSS_RESOLUTION = 3.0


def _has_class_indices(y_score: Array, evaluation_set: EvaluationSet) -> bool:
    """Return whether `y_true` holds class indices, as opposed to multilabel indicators."""
    return evaluation_set.y_true.ndim < y_score.ndim


def _compute_ratio(numerators: Array, denominators: Array, evaluation_set: EvaluationSet) -> Array:
    """Return the influence values of mean(numerators) / mean(denominators), by the delta method."""
    denominator = evaluation_set.mean(denominators)
    if not denominator:
        return np.zeros(len(numerators))
    ratio = evaluation_set.mean(numerators) / denominator
    return np.asarray(ratio + (numerators - ratio * denominators) / denominator)


def _get_present_classes(evaluation_set: EvaluationSet) -> list[int]:
    """Return the indices of the classes that occur with a positive weight."""
    return list(np.unique(evaluation_set.y_true[evaluation_set.sample_weight > 0]).tolist())


def _get_positive_classes(evaluation_set: EvaluationSet, positive_index: int | None) -> list[int]:
    """Return the classes to score one-vs-rest: the positive one of two, or else all that occur."""
    return _get_present_classes(evaluation_set) if positive_index is None else [positive_index]


def _compute_balanced_fraction(y_score: Array, evaluation_set: EvaluationSet) -> float:
    """Return the effective fraction of the rows in an average over the classes: 1 if they are balanced."""
    class_weights = np.bincount(evaluation_set.y_true, evaluation_set.sample_weight)
    class_fractions = class_weights[class_weights > 0] / class_weights.sum()
    return float(len(class_fractions) ** 2 / (1 / class_fractions).sum())


def _compute_f1_fraction(y_score: Array, evaluation_set: EvaluationSet, positive_index: int | None) -> float:
    """Return the effective fraction of the rows in F1, which ignores true negatives."""
    if positive_index is None:
        return _compute_balanced_fraction(y_score, evaluation_set)
    predicted_fraction = evaluation_set.mean(y_score.argmax(axis=1) == positive_index)
    return (predicted_fraction + evaluation_set.mean(evaluation_set.y_true == positive_index)) / 2


def _macro_average(compute_for_class: Callable[[int], Array], class_indices: list[int]) -> Array:
    return np.asarray(sum(map(compute_for_class, class_indices)) / len(class_indices))


def _compute_negative_log(probabilities: Array) -> Array:
    return np.asarray(-np.log(np.maximum(probabilities, MIN_PROBABILITY, dtype=np.float64)))


def _compute_log_loss(y_score: Array, evaluation_set: EvaluationSet) -> Array:
    y_true = evaluation_set.y_true
    if _has_class_indices(y_score, evaluation_set):
        losses = _compute_negative_log(np.take_along_axis(y_score, y_true[..., None], axis=-1))
    else:
        losses = y_true * _compute_negative_log(y_score) + (1 - y_true) * _compute_negative_log(1 - y_score)
    return evaluation_set.average_per_row(losses)


def _compute_accuracy(y_score: Array, evaluation_set: EvaluationSet) -> Array:
    y_true = evaluation_set.y_true
    if _has_class_indices(y_score, evaluation_set):
        return evaluation_set.average_per_row(y_score.argmax(axis=-1) == y_true)
    return evaluation_set.average_per_row((y_score > 0.5) == (y_true > 0.5))


def _compute_balanced_accuracy(y_score: Array, evaluation_set: EvaluationSet) -> Array:
    is_correct = _compute_accuracy(y_score, evaluation_set)

    def compute_recall(class_index: int) -> Array:
        is_actual = evaluation_set.y_true == class_index
        return _compute_ratio(is_correct * is_actual, 1.0 * is_actual, evaluation_set)

    return _macro_average(compute_recall, _get_present_classes(evaluation_set))


def _compute_f1(y_score: Array, evaluation_set: EvaluationSet, positive_index: int | None) -> Array:
    y_pred = y_score.argmax(axis=1)

    def compute_class_f1(class_index: int) -> Array:
        is_predicted = y_pred == class_index
        is_actual = evaluation_set.y_true == class_index
        return _compute_ratio(2.0 * is_predicted * is_actual, 1.0 * is_predicted + is_actual, evaluation_set)

    return _macro_average(compute_class_f1, _get_positive_classes(evaluation_set, positive_index))


def _compute_fraction_below(ranks: Array, weights: Array) -> Array:
    """Return, for each row, the fraction of `weights` at lower ranks. A tie counts as half."""
    weight_by_rank = np.bincount(ranks, weights)
    return np.asarray((np.cumsum(weight_by_rank) - weight_by_rank / 2)[ranks] / weight_by_rank.sum())


def _compute_auc(y_score: Array, evaluation_set: EvaluationSet, positive_index: int | None) -> Array:
    """Return the influence values of the one-vs-rest AUC, from DeLong's placement values."""

    def compute_class_auc(class_index: int) -> Array:
        is_positive = evaluation_set.y_true == class_index
        if not 0 < evaluation_set.mean(is_positive) < 1 - 1e-12:
            return np.full(len(is_positive), 0.5)
        is_negative = ~is_positive
        ranks = np.unique(y_score[:, class_index], return_inverse=True)[1]
        negatives_below = _compute_fraction_below(ranks, evaluation_set.sample_weight * is_negative)
        positives_above = 1 - _compute_fraction_below(ranks, evaluation_set.sample_weight * is_positive)
        from_positives = _compute_ratio(negatives_below * is_positive, 1.0 * is_positive, evaluation_set)
        from_negatives = _compute_ratio(positives_above * is_negative, 1.0 * is_negative, evaluation_set)
        # Each of the two has the AUC as its mean.
        return np.asarray(from_positives + from_negatives - evaluation_set.mean(from_positives))

    return _macro_average(compute_class_auc, _get_positive_classes(evaluation_set, positive_index))


def _compute_squared_error(y_score: Array, evaluation_set: EvaluationSet) -> Array:
    return evaluation_set.average_per_row((y_score - evaluation_set.y_true) ** 2)


def _compute_absolute_error(y_score: Array, evaluation_set: EvaluationSet) -> Array:
    return evaluation_set.average_per_row(abs(y_score - evaluation_set.y_true))


def _compute_r2(y_score: Array, evaluation_set: EvaluationSet) -> Array:
    total_squares = _compute_squared_error(evaluation_set.compute_target_mean(), evaluation_set)
    residual_squares = _compute_squared_error(y_score, evaluation_set)
    return _compute_ratio(total_squares - residual_squares, total_squares, evaluation_set)


def _index_by_name(*metrics: Metric) -> dict[str, Metric]:
    return {metric.name: metric for metric in metrics}


# For any target that is predicted by probabilities, including multilabel targets and a label for each step.
_PROBABILITY_METRICS = _index_by_name(
    Metric("log_loss", "log loss", _compute_log_loss, higher_is_better=False, resolution=LOG_LOSS_RESOLUTION),
    Metric("accuracy", "accuracy", _compute_accuracy, higher_is_better=True, bounds=(0, 1)),
)
_REGRESSION_METRICS = _index_by_name(
    Metric("rmse", "RMSE", _compute_squared_error, higher_is_better=False, transform=math.sqrt),
    Metric("mae", "MAE", _compute_absolute_error, higher_is_better=False),
    Metric("r2", "R²", _compute_r2, higher_is_better=True, bounds=(-math.inf, 1)),
)


@functools.cache
def _get_single_label_metrics(positive_index: int | None) -> dict[str, Metric]:
    """Return the metrics for one class in each row. `positive_index` is None for more than two classes."""
    define_metric = functools.partial(Metric, higher_is_better=True, bounds=(0, 1))
    compute_auc = functools.partial(_compute_auc, positive_index=positive_index)
    compute_f1 = functools.partial(_compute_f1, positive_index=positive_index)
    compute_f1_fraction = functools.partial(_compute_f1_fraction, positive_index=positive_index)
    return _PROBABILITY_METRICS | _index_by_name(
        define_metric(
            "balanced_accuracy",
            "balanced accuracy",
            _compute_balanced_accuracy,
            compute_effective_fraction=_compute_balanced_fraction,
        ),
        define_metric("auc", "AUC", compute_auc, compute_effective_fraction=_compute_balanced_fraction),
        define_metric("f1", "F1", compute_f1, compute_effective_fraction=compute_f1_fraction),
    )


def get_supported_metrics(target: Target) -> dict[str, Metric]:
    """Return the metrics that apply to `target`, by name. The first is the default."""
    if target.is_regression:
        return _REGRESSION_METRICS
    if target.is_single_label:
        return _get_single_label_metrics(target.positive_index)
    return _PROBABILITY_METRICS


def get_metric(name: str | None, target: Target) -> Metric:
    """Return the metric called `name`, or the default for `target` if `name` is None."""
    metrics = get_supported_metrics(target)
    if name is None:
        return next(iter(metrics.values()))
    return get_by_name("metric", name, metrics)


@np.errstate(over="ignore", invalid="ignore")  # an error too large to square gives an infinite score
def compute_score(metric: Metric, y_score: Array, evaluation_set: EvaluationSet) -> Score:
    """Return the score of `y_score` in `metric`, or NaN if that is undefined on `evaluation_set`."""
    if metric.name == "auc" and not np.ptp(evaluation_set.y_true[evaluation_set.sample_weight > 0]):
        return Score(math.nan, math.nan, math.nan)  # only one class occurs
    return metric.score(y_score, evaluation_set)


def compute_scores(y_score: Array, evaluation_set: EvaluationSet, target: Target) -> dict[str, Score]:
    """Return the score of `y_score` in every metric that applies to `target`."""
    metrics = get_supported_metrics(target)
    return {name: compute_score(metric, y_score, evaluation_set) for name, metric in metrics.items()}
