"""The range that a regression model's predictions are clipped to, and the range of its prediction intervals."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tautnet.data.preprocessing.column_encoders import NumericEncoder
from tautnet.data.preprocessing.fitting import fit_array_encoders
from tautnet.metrics.registry import get_metric
from tautnet.metrics.scores import Array
from tautnet.search.search_data import SearchData


def fit_bounds(
    search_data: SearchData, folds: Sequence[int], y_score: Array, is_ridge: bool
) -> tuple[Array, tuple[float, float]]:
    """Return the out-of-fold `y_score` of `folds` clipped to the bounds, and the bounds.

    Each bound is the training targets' extreme if that is significantly better, and otherwise a loose limit.
    """
    splits = [search_data.folds[fold] for fold in folds]
    y_train = search_data.y_true[search_data.train_indices]
    evaluation_set = search_data.get_evaluation_set(search_data.get_validation_indices(folds))
    metric = get_metric(None, search_data.preprocessor.target)
    loose_low, loose_high = _compute_loose_limits(search_data, is_ridge)

    bounds = []
    for get_extreme, clip, loose_limit in ((np.min, np.maximum, loose_low), (np.max, np.minimum, loose_high)):
        # Each row is clipped by what its own fold trained on.
        fold_extremes = [
            np.full((len(validation_indices), 1), get_extreme(search_data.y_true[train_indices]))
            for train_indices, validation_indices in splits
        ]
        row_extremes = np.concatenate(fold_extremes)
        tightly_clipped = clip(y_score, row_extremes)
        loosely_clipped = clip(y_score, row_extremes + loose_limit - get_extreme(y_train))
        if metric.compare(tightly_clipped, loosely_clipped, evaluation_set) == "better":
            y_score = tightly_clipped
            bounds.append(float(get_extreme(y_train)))
        else:
            y_score = loosely_clipped
            bounds.append(float(loose_limit))
    low, high = bounds
    return y_score, (low, high)


def get_interval_bounds(search_data: SearchData, bounds: tuple[float, float]) -> tuple[float, float]:
    """Return the limits of the target itself: those of the predictions' `bounds` that are its training extremes.

    Otherwise a target that is never negative has the floor 0. A loose limit says nothing about the target.
    """
    y_train = search_data.y_true[search_data.train_indices]
    low, high = bounds
    if low < y_train.min():
        low = 0.0 if y_train.min() >= 0 else -math.inf
    if high > y_train.max():
        high = math.inf
    return low, high


def _compute_loose_limits(search_data: SearchData, is_ridge: bool) -> tuple[float, float]:
    """Return the limits that an encoder would give the target as an input column."""
    encoding = search_data.preprocessor.encoding
    assert encoding is not None
    y_train = search_data.y_true[search_data.train_indices]
    [encoder] = fit_array_encoders(y_train, ["y"], (), ())
    if not isinstance(encoder, NumericEncoder):
        return y_train.min(), y_train.max()
    if is_ridge:  # a linear model's predictions have tails as long as its inputs'
        tail_factor = max(max(other.tail_factors) for other in (encoder, *encoding.writer.numeric_encoders))
        encoder = replace(encoder, tail_factors=(tail_factor, tail_factor))
    return encoder.lower_limit, encoder.upper_limit
