"""Scoring rows in time order by period. A model's error varies between periods by more than its rows suggest."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tautnet.backends.dataset import RowIndices
from tautnet.metrics.registry import compute_score
from tautnet.metrics.scores import Array, EvaluationSet, Metric, Score
from tautnet.search.search_data import SearchData

MAX_PERIOD_COUNT = 5
MIN_ROWS_PER_PERIOD = 10  # on average


class PeriodScore(NamedTuple):
    start: float  # with `end`, the first and last value of `order`; a date is in seconds since 1970
    end: float
    row_count: int
    score: Score


def _assign_periods(search_data: SearchData, row_indices: RowIndices) -> Array | None:
    """Return each row's period, of about equal row counts, or None unless there are several. Equal times share one."""
    if search_data.splitter.order is None:
        return None
    times = search_data.splitter.order[row_indices]
    sample_weight = search_data.dataset.sample_weight
    # Only rows with some weight start a period, so that every period has a score.
    sorted_times = np.sort(times if sample_weight is None else times[sample_weight[row_indices] > 0])
    period_count = min(len(sorted_times) // MIN_ROWS_PER_PERIOD, MAX_PERIOD_COUNT)
    starts = np.unique(sorted_times[[index * len(sorted_times) // period_count for index in range(period_count)]])
    return np.searchsorted(starts[1:], times, side="right") if len(starts) > 1 else None


def get_evaluation_set_with_periods(search_data: SearchData, row_indices: RowIndices) -> EvaluationSet:
    """Return the evaluation set whose intervals include the variation between periods, if the rows have an order."""
    return replace(search_data.get_evaluation_set(row_indices), periods=_assign_periods(search_data, row_indices))


def score_periods(
    search_data: SearchData, row_indices: RowIndices, metric: Metric, y_score: Array
) -> list[PeriodScore]:
    """Return the score of `y_score` in each period of `row_indices`, the earliest first."""
    periods = _assign_periods(search_data, row_indices)
    order = search_data.splitter.order
    if periods is None or order is None:
        return []
    period_scores = []
    for period in range(periods.max() + 1):
        is_in_period = periods == period
        period_indices = row_indices[is_in_period]
        score = compute_score(metric, y_score[is_in_period], search_data.get_evaluation_set(period_indices))
        times = order[period_indices]
        period_scores.append(PeriodScore(float(times.min()), float(times.max()), len(period_indices), score))
    return period_scores
