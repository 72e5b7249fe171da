"""Scores with confidence intervals.

Each metric computes an *influence value* for every row. Their weighted mean is the statistic, and their spread is its
sampling error: for a metric that is not a plain mean, the value is the statistic plus the row's influence on it. So
the same code computes confidence intervals, and compares two models on the same rows.

An interval is Student's, with three corrections for where that is too narrow: a skewed mean extends one end, rows in
time order add the variation between periods, and a metric's `resolution` sets a least standard error.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Comparison = Literal["better", "level", "worse"]  # "level": no significant difference. Written to result.json.

Z95 = 1.96
MIN_LARGE_SAMPLE_SIZE = 30  # in clusters; below it, the normal approximation is poor
MAX_NORMAL_SKEWNESS = 0.25  # of a mean: about that of 130 squared normal errors
# A sample that lacks a long tail's largest values underestimates both the mean and its standard error. So beyond
# MAX_NORMAL_SKEWNESS, the end on the tail's side moves out in proportion. Both are in standard errors, and were
# calibrated by simulation.
EXTENSION_PER_SKEWNESS = 30.0
MAX_SKEW_EXTENSION = 9.0


class Score(NamedTuple):
    """A metric's value, and the ends of its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class EvaluationSet:
    """The targets to score against. The rows of one group form a cluster, which counts as one independent sample."""

    y_true: Array
    sample_weight: Array  # normalized to a mean of 1
    groups: Array | None = None  # consecutive integers from 0
    sequence_mask: Array | None = None  # (rows, steps), if the targets are sequences of unequal length
    periods: Array | None = None  # consecutive integers from 0, if the rows are in time order. Each has some weight.

    @classmethod
    def create(cls, y_true: Array, sample_weight: Array | None = None, groups: Array | None = None) -> EvaluationSet:
        """Return a set with `sample_weight` normalized and `groups` renumbered."""
        if sample_weight is None:
            sample_weight = np.ones(len(y_true))
        else:
            sample_weight = sample_weight / sample_weight.mean(dtype=np.float64)
        if groups is not None:
            groups = np.unique(groups, return_inverse=True)[1]
        return cls(y_true, sample_weight, groups)

    @property
    def cluster_count(self) -> int:
        return len(self.sample_weight) if self.groups is None else int(self.groups.max()) + 1

    def mean(self, row_values: Array) -> float:
        """Return the weighted mean of `row_values`."""
        return float((self.sample_weight * row_values).mean())

    def average_per_row(self, values: Array) -> Array:
        """Return the mean of `values` over each row's outputs, ignoring padded steps."""
        mask = self.sequence_mask
        if mask is None:
            return np.asarray(values.reshape(len(values), -1).mean(axis=1, dtype=np.float64))
        return np.asarray(values.reshape(*mask.shape, -1).mean(axis=(1, 2), dtype=np.float64, where=mask[..., None]))

    def broadcast_weights(self, shape: tuple[int, ...]) -> Array:
        """Return the weight of each row, or of each step, broadcast to `shape`, whose first axis is the rows."""
        weights = self.sample_weight
        if self.sequence_mask is not None:
            step_weights = weights / self.sequence_mask.sum(axis=1)
            weights = self.sequence_mask * step_weights[:, None]
        trailing_axes = (1,) * (len(shape) - weights.ndim)
        return np.broadcast_to(weights.reshape(weights.shape + trailing_axes), shape)

    def compute_target_mean(self) -> Array:
        """Return the weighted mean of each target, over the rows and steps."""
        leading_axes = tuple(range(self.y_true.ndim - 1))
        return np.asarray(np.average(self.y_true, leading_axes, self.broadcast_weights(self.y_true.shape)))

    def compute_target_median(self) -> Array:
        """Return the weighted median of each target, over the rows and steps."""
        rows = self.y_true.reshape(-1, self.y_true.shape[-1])
        weights = self.broadcast_weights(self.y_true.shape[:-1]).ravel()
        if weights.min() == weights.max():  # a partition is faster than the sort that weights need
            return np.asarray(np.quantile(rows, 0.5, axis=0, method="inverted_cdf"))
        return np.asarray(np.quantile(rows, 0.5, axis=0, weights=weights, method="inverted_cdf"))

    def compute_period_means(self, row_values: Array) -> Array:
        """Return the weighted mean of `row_values` in each period. Without `periods`, all rows form one."""
        if self.periods is None:
            return np.array([self.mean(row_values)])
        totals = np.bincount(self.periods, self.sample_weight * row_values)
        return np.asarray(totals / np.bincount(self.periods, self.sample_weight))

    def _compute_cluster_residuals(self, row_values: Array) -> Array:
        residuals = self.sample_weight * (row_values - self.mean(row_values))
        return np.asarray(residuals if self.groups is None else np.bincount(self.groups, residuals))

    def compute_standard_error(self, row_values: Array) -> float:
        """Return the cluster-robust standard error of `mean(row_values)`."""
        residuals = self._compute_cluster_residuals(row_values)
        cluster_count = len(residuals)
        return math.sqrt((residuals * residuals).sum() * cluster_count / max(cluster_count - 1, 1)) / len(row_values)

    def compute_half_width(self, row_values: Array, resolution: float = 0.0) -> float:
        """Return half the width of the 95% confidence interval of `mean(row_values)`, by Student's t.

        The standard error is at least `resolution` over the effective sample size.
        """
        degrees_of_freedom = self.cluster_count - 1
        if not degrees_of_freedom:
            return math.inf
        standard_error = self.compute_standard_error(row_values)
        if resolution:
            standard_error = max(standard_error, resolution / self._estimate_sample_size(row_values, standard_error))
        return _compute_critical_value(degrees_of_freedom) * standard_error

    def _estimate_sample_size(self, row_values: Array, standard_error: float) -> float:
        """Return the number of independent rows with `standard_error`, between the cluster count and the row count."""
        if self.groups is None or standard_error < 1e-12:
            return self.cluster_count
        variance = self.mean((row_values - self.mean(row_values)) ** 2)
        return min(max(variance / standard_error**2, self.cluster_count), len(row_values))

    def compute_skew_extension(self, row_values: Array) -> float:
        """Return how far the skewness of `mean(row_values)` moves the upper end, or if negative the lower end."""
        residuals = self._compute_cluster_residuals(row_values)
        magnitude = abs(residuals).max()
        if not 0 < magnitude < math.inf:
            return 0.0
        residuals = residuals / magnitude  # so that the cubes do not overflow
        squares = residuals * residuals
        skewness = float((squares * residuals).sum() / squares.sum() ** 1.5)
        if abs(skewness) <= MAX_NORMAL_SKEWNESS:
            return 0.0
        factor = min(EXTENSION_PER_SKEWNESS * (abs(skewness) - MAX_NORMAL_SKEWNESS), MAX_SKEW_EXTENSION)
        return math.copysign(factor * self.compute_standard_error(row_values), skewness)


def _compute_critical_value(degrees_of_freedom: int) -> float:
    """Return the 97.5% quantile of Student's t by the Cornish-Fisher expansion, or the normal's for a large sample."""
    n = degrees_of_freedom
    if n >= MIN_LARGE_SAMPLE_SIZE:
        return Z95
    return Z95 + (2.372 / n + 2.823 / n**2 + 2.556 / n**3 + 1.590 / n**4)


def _compute_wilson_interval(proportion: float, standard_error: float, sample_size: float) -> tuple[float, float]:
    """Return the ends of the Wilson interval. `sample_size` keeps its width positive where `standard_error` is 0."""
    if 1e-12 < standard_error < math.inf and 0 < proportion < 1:
        sample_size = proportion * (1 - proportion) / standard_error**2
    shrinkage = Z95**2 / sample_size
    center = (proportion + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(max(shrinkage * proportion * (1 - proportion), 0) + shrinkage**2 / 4) / (1 + shrinkage)
    return center - half_width, center + half_width


@dataclass(frozen=True)
class Metric:
    name: str  # in arguments and in result.json
    label: str  # for display
    compute_influence_values: Callable[[Array, EvaluationSet], Array]  # of y_score; one value for each row
    higher_is_better: bool
    bounds: tuple[float, float] = (0.0, math.inf)  # of the mean influence value
    transform: Callable[[float], float] = float  # from the mean influence value to the score
    resolution: float = 0.0  # the least standard error, times the sample size
    # Of y_score: the fraction of the rows that a proportion rests on, such as the positives. None stands for all.
    compute_effective_fraction: Callable[[Array, EvaluationSet], float] | None = None

    def aggregate(self, influence_values: Array, evaluation_set: EvaluationSet) -> float:
        """Return the metric's value, without a confidence interval."""
        return self.transform(evaluation_set.mean(influence_values))

    def score(self, y_score: Array, evaluation_set: EvaluationSet) -> Score:
        """Return the metric's value for the predictions `y_score`, with its 95% confidence interval."""
        influence_values = self.compute_influence_values(y_score, evaluation_set)
        mean = evaluation_set.mean(influence_values)
        half_width = evaluation_set.compute_half_width(influence_values, self.resolution)
        if self.bounds == (0, 1):
            if evaluation_set.groups is None:
                standard_error = evaluation_set.compute_standard_error(influence_values)
            else:
                standard_error = half_width / Z95  # keeps the correction for a small number of clusters
            sample_size: float = evaluation_set.cluster_count
            if self.compute_effective_fraction is not None:
                effective_row_count = len(influence_values) * self.compute_effective_fraction(y_score, evaluation_set)
                sample_size = min(sample_size, max(effective_row_count, 1))
            low, high = _compute_wilson_interval(mean, standard_error, sample_size)
        else:
            extension = evaluation_set.compute_skew_extension(influence_values)
            low = mean - half_width + min(extension, 0)
            high = mean + half_width + max(extension, 0)
        score = Score(*map(self._clip_and_transform, (mean, low, high)))
        if evaluation_set.periods is None:
            return score
        return self._widen_for_new_period(score, evaluation_set.compute_period_means(influence_values))

    def _widen_for_new_period(self, score: Score, period_means: Array) -> Score:
        """Return `score` with an interval that includes the 95% prediction interval for one more period's score."""
        period_count = len(period_means)
        period_values = [self._clip_and_transform(mean) for mean in period_means]
        critical_value = _compute_critical_value(max(period_count - 1, 2))  # with 1, the interval would be useless
        half_width = critical_value * float(np.std(period_values, ddof=1)) * math.sqrt(1 + 1 / period_count)
        lower_bound, upper_bound = map(self.transform, self.bounds)
        return score._replace(
            low=max(min(score.low, score.value - half_width), lower_bound),
            high=min(max(score.high, score.value + half_width), upper_bound),
        )

    def compare(self, y_score: Array, baseline_y_score: Array, evaluation_set: EvaluationSet) -> Comparison:
        """Compare two models on the same rows. Return "level" if the 95% interval of the difference includes 0.

        A difference must also hold in most of the periods, if there are any.
        """
        model_values = self.compute_influence_values(y_score, evaluation_set)
        baseline_values = self.compute_influence_values(baseline_y_score, evaluation_set)
        improvement = model_values - baseline_values
        if not self.higher_is_better:
            improvement = -improvement
        mean = evaluation_set.mean(improvement)
        half_width = evaluation_set.compute_half_width(improvement, self.resolution)
        period_majority = np.sign(evaluation_set.compute_period_means(improvement)).sum()
        if mean > half_width and period_majority > 0:
            return "better"
        if mean < -half_width and period_majority < 0:
            return "worse"
        return "level"

    def _clip_and_transform(self, mean: float) -> float:
        lower_bound, upper_bound = self.bounds
        return self.transform(min(max(mean, lower_bound), upper_bound))
