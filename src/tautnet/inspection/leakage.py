"""Target leakage: columns that alone predict the target almost perfectly, and are often unknown at prediction time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tautnet.backends.dataset import RowIndices
from tautnet.common.diagnostics import Diagnostic, OptionFormatter, format_keyword
from tautnet.data.preprocessing.preprocessor import OptionalEncoding
from tautnet.inspection.encoded_data import EncodedData
from tautnet.metrics.scores import Array

MIN_EXPLAINED_FRACTION = 0.95
SAMPLE_ROWS = 2_000
MIN_SAMPLE_ROWS_PER_CLASS = 20  # so that a rare class is represented
MIN_RANDOM_VARIATION = 5  # below it, a column could explain the target by chance
INDICATOR_OFFSET = 100.0  # exceeds the range of a scaled value


@dataclass(frozen=True, kw_only=True)
class TargetLeakage(Diagnostic):
    kind = "target_leakage"

    explained_fraction: float

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return (
            f"Possible target leakage: {self.column!r} alone predicts the target almost perfectly. If it is not known "
            "when a prediction is needed, the scores are too good: drop it and run again."
        )


def find_leaky_columns(data: EncodedData, row_indices: RowIndices, order: Array | None = None) -> dict[str, float]:
    """Return each leaky column with the fraction of the target's variation that it explains, the largest first.

    When the rows are sorted by such a column, neighbors have the same target, whatever the form of the relation.
    The column that `order` comes from is exempt, since a row's time is known when its prediction is needed.
    Images, sequences, sparse rows and multiple targets are not examined.
    """
    features = data.dataset.features
    if not isinstance(features, np.ndarray) or features.ndim != 2 or data.y_true.size > len(data.y_true):
        return {}
    has_classes = data.preprocessor.target.labels is not None
    row_indices = _sample_rows(data.y_true, row_indices, has_classes)
    y = data.y_true[row_indices].ravel()

    # The variation of an order of the rows is its number of class changes, or its sum of squared differences in rank.
    if has_classes:
        counts = np.bincount(y)
        min_variation = int(np.count_nonzero(counts)) - 1  # even a perfect order changes from each class to the next
        random_variation = len(y) - (counts * counts).sum() / len(y) - min_variation
    else:
        _, inverse, counts = np.unique(y, return_inverse=True, return_counts=True)
        y = (np.cumsum(counts) - counts / 2)[inverse]  # ranks, so that a few huge values do not dominate
        min_variation = 0
        random_variation = 2 * len(y) * y.var()
    if random_variation <= MIN_RANDOM_VARIATION:
        return {}

    leaky_columns = {}
    feature_columns = np.ascontiguousarray(features[row_indices].T)
    for name, sort_key in _iter_sort_keys(data.preprocessor.encoding, feature_columns):
        differences = np.diff(y[np.argsort(sort_key)])  # the rows are shuffled, so ties may come in any order
        variation = np.count_nonzero(differences) if has_classes else (differences * differences).sum()
        explained_fraction = 1 - (variation - min_variation) / random_variation
        if explained_fraction < MIN_EXPLAINED_FRACTION:
            continue
        if order is None or not _is_order_column(sort_key, order[row_indices]):
            leaky_columns[name] = float(explained_fraction)
    return dict(sorted(leaky_columns.items(), key=lambda item: -item[1]))


def _is_order_column(values: Array, times: Array) -> bool:
    """Return whether `values` never fall as `times` rise."""
    return bool((np.diff(values[np.argsort(times)]) >= 0).all())


def _sample_rows(y_true: Array, row_indices: RowIndices, has_classes: bool) -> RowIndices:
    """Return about `SAMPLE_ROWS` of the rows, shuffled."""
    probabilities: Array | float = SAMPLE_ROWS / len(row_indices)
    if has_classes:
        classes = y_true[row_indices]
        class_sizes = np.maximum(np.bincount(classes), 1)
        probabilities = np.maximum(probabilities, MIN_SAMPLE_ROWS_PER_CLASS / class_sizes)[classes]
    random = np.random.default_rng(0)
    return random.permutation(row_indices[random.random(len(row_indices)) < probabilities])


def _iter_sort_keys(encoding: OptionalEncoding, feature_columns: Array) -> Iterator[tuple[str, Array]]:
    """Yield each source column's name, and one number per row that combines its value and its indicator features."""
    if encoding is None:
        for index, values in enumerate(feature_columns):
            yield f"x{index}", values
        return
    for name, (first_index, *other_indices) in encoding.feature_indices.items():
        indicator_indices = [index for index in other_indices if encoding.features[index].is_indicator]
        offsets = sum(
            INDICATOR_OFFSET * position * feature_columns[index] for position, index in enumerate(indicator_indices, 1)
        )
        yield name, feature_columns[first_index] + offsets
