"""Labeled rows in a model's encoding: the data that models are inspected on."""

from dataclasses import dataclass, replace

from tautnet.backends.dataset import Dataset, RowIndices
from tautnet.data.preprocessing.preprocessor import Preprocessor
from tautnet.data.sequences import get_sequence_mask
from tautnet.metrics.scores import Array, EvaluationSet, Metric


@dataclass(frozen=True, eq=False)
class EncodedData:
    preprocessor: Preprocessor
    dataset: Dataset
    y_true: Array
    groups: Array | None  # each row's group, whose rows are not independent samples

    def get_evaluation_set(self, row_indices: RowIndices) -> EvaluationSet:
        sample_weight = self.dataset.sample_weight
        evaluation_set = EvaluationSet.create(
            self.y_true[row_indices],
            None if sample_weight is None else sample_weight[row_indices],
            None if self.groups is None else self.groups[row_indices],
        )
        mask = get_sequence_mask(self.dataset.features) if self.preprocessor.target.is_per_step else None
        if mask is None:
            return evaluation_set
        return replace(evaluation_set, sequence_mask=mask[row_indices])

    def compute_metric(self, metric: Metric, y_score: Array, row_indices: RowIndices) -> float:
        """Return the value of `metric` for the predictions `y_score` of `row_indices`."""
        evaluation_set = self.get_evaluation_set(row_indices)
        return metric.aggregate(metric.compute_influence_values(y_score, evaluation_set), evaluation_set)
