"""The data behind the figures. Computing it does not import matplotlib."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]


@dataclass(frozen=True)
class PenaltyPath:
    """A regularization path: a sweep's results along one penalty, weakest first.

    The other hyperparameters are fixed at their best values. The arrays hold NaN where training diverged.
    """

    name: str  # of the penalty, for display
    ticks: list[str]  # the penalty's strengths, formatted
    best_index: int
    label: str  # of the metric
    weight_norms: FloatArray
    training: FloatArray
    validation: FloatArray


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix."""

    labels: list[str]
    counts: FloatArray  # (actual, predicted); sums of sample weights, which have a mean of 1

    def get_top_errors(self, max_count: int) -> list[tuple[int, int]]:
        """Return the class indices (actual, predicted) of the most frequent errors, in descending order."""
        error_counts = self.counts - np.diag(self.counts.diagonal())
        has_errors = error_counts > 0
        order = np.argsort(-error_counts[has_errors], kind="stable")[:max_count]
        return [(int(actual), int(predicted)) for actual, predicted in np.argwhere(has_errors)[order]]

    def merge_rare_classes(self, max_classes: int) -> Confusion:
        """Return a matrix of at most `max_classes`: those in the most frequent errors, and one for all the others."""
        if len(self.labels) <= max_classes:
            return self
        by_priority: list[int] = []
        for class_pair in self.get_top_errors(max_classes * max_classes):
            by_priority.extend(class_pair)
        by_priority.extend(np.argsort(-self.counts.sum(axis=1), kind="stable").tolist())
        unique_indices = list(dict.fromkeys(by_priority))
        kept_indices = sorted(unique_indices[: max_classes - 1])

        selection = np.eye(len(self.labels))[kept_indices]
        membership = np.vstack([selection, 1 - selection.sum(axis=0)])  # (merged classes, original classes)
        labels = [self.labels[index] for index in kept_indices]
        labels.append(f"{len(self.labels) - len(kept_indices):,} others")
        return Confusion(labels, membership @ self.counts @ membership.T)


@dataclass(frozen=True)
class Calibration:
    """A calibration curve: the mean predicted and observed value in each bin of rows."""

    predicted: FloatArray
    observed: FloatArray
    low: FloatArray  # with `high`, the 95% confidence interval of `observed`
    high: FloatArray
    row_fractions: FloatArray
    positive_label: str | None = None  # the class whose probability is binned; None for each row's predicted class

    @property
    def expected_error(self) -> float:
        """The expected calibration error (ECE)."""
        return float(self.row_fractions @ abs(self.observed - self.predicted))

    @property
    def miscalibrated_bin_count(self) -> int:
        """The number of bins whose confidence interval excludes the predicted value."""
        return int(((self.predicted < self.low - 1e-6) | (self.predicted > self.high + 1e-6)).sum())


@dataclass(frozen=True)
class Importance:
    """Permutation importance: the increase in the loss when one input is shuffled between rows, largest first."""

    names: list[str]
    values: FloatArray
    half_widths: FloatArray  # of the 95% confidence intervals
    label: str  # of the loss
    unit: str  # the kind of input: "column", "channel" or "patch"
    input_count: int  # exceeds len(names) if the inputs were screened first
    row_count: int
    patch_map: NDArray[Any] | None = None  # for images: the values, arranged as the patches are
