"""The constant baseline: for each metric, the best prediction that ignores the inputs."""

from typing import NamedTuple, Self

import numpy as np

from tautnet.data.targets import Target
from tautnet.metrics.registry import compute_score, get_supported_metrics
from tautnet.metrics.scores import Array, EvaluationSet, Metric, Score


class ConstantBaseline(NamedTuple):
    """Statistics of the training targets, each of the shape (outputs,)."""

    mean: Array  # the class priors, or the mean target
    median: Array | None = None  # of a regression target. If None, the median of the scored rows stands in.

    @classmethod
    def fit(cls, training_set: EvaluationSet, target: Target) -> Self:
        y_true = training_set.y_true
        mean = target.compute_constant_score(y_true, training_set.broadcast_weights(y_true.shape))
        return cls(mean, training_set.compute_target_median() if target.is_regression else None)

    def predict_scores(self, metric: Metric, evaluation_set: EvaluationSet, target: Target) -> Array:
        """Return the `y_score` for `evaluation_set` that is the best constant in `metric`."""
        constant = self.mean
        if metric.name == "mae":
            constant = evaluation_set.compute_target_median() if self.median is None else self.median
        elif metric.name == "f1" and target.positive_index is not None:
            constant = np.eye(2)[target.positive_index]
        leading_shape = evaluation_set.y_true.shape[: len(target.shape)]
        return np.broadcast_to(constant, (*leading_shape, len(constant)))


def compute_constant_scores(
    baseline: ConstantBaseline, evaluation_set: EvaluationSet, target: Target
) -> dict[str, Score]:
    """Return the score of the best constant in every metric that applies to `target`."""
    return {
        name: compute_score(metric, baseline.predict_scores(metric, evaluation_set, target), evaluation_set)
        for name, metric in get_supported_metrics(target).items()
    }
