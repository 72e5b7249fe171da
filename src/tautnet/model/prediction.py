"""Prediction in blocks of bounded size, and decision thresholds."""

import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tautnet.backends.dataset import Dataset, SparseMatrix
from tautnet.common.errors import ArgumentError, InputError
from tautnet.common.limits import check_memory
from tautnet.data.preprocessing.counts import Counts
from tautnet.data.sequences import get_sequence_mask
from tautnet.model.model import Model
lazy from tautnet.data.io.table import Table

MAX_ARRAY_BLOCK_SIZE = 4_000_000  # inputs and scores
MAX_TABLE_BLOCK_SIZE = 16_000_000  # inputs
BYTES_PER_SCORE = 16


class ScoreBlock(NamedTuple):
    """One prediction for each row, or for each unpadded step if the model has an output at every step."""

    y_score: NDArray[Any]  # (predictions, outputs): probabilities, or regression values
    indices: tuple[NDArray[np.intp], ...]  # each prediction's row index, followed by its step index if it has one


def get_class_names(model: Model) -> list[str]:
    """Return the class labels as text, or an empty list if `model` does not predict one class."""
    if model.classes is None:
        return []
    return [str(label) for label in model.classes.tolist()]


def get_output_count(model: Model) -> int:
    """Return the number of scores in one prediction. Two classes have two, even if the network has one unit."""
    return model.coding.target.shape[-1] if model.classes is None else len(model.classes)


def validate_threshold(model: Model, threshold: object) -> float | None:
    """Return `threshold`, which must be None unless `model` is a binary classifier."""
    if threshold is None:
        return None
    if isinstance(threshold, bool) or not isinstance(threshold, numbers.Real) or not 0 <= float(threshold) <= 1:
        raise ArgumentError("threshold", f"must be a probability from 0 to 1, but is {threshold!r}.")
    if model.classes is None or len(model.classes) != 2:
        actual = "predicts numbers" if model.classes is None else f"has {len(model.classes):,}"
        raise ArgumentError("threshold", f"needs a model with two classes, but this model {actual}. Leave it out.")
    return float(threshold)


def predict_class_indices(
    y_score: NDArray[Any], threshold: float | None, positive_index: int | None
) -> NDArray[np.intp]:
    """Return the most probable class, or with `threshold`, the positive one where it has at least that probability."""
    if threshold is None or positive_index is None:
        return np.asarray(y_score.argmax(axis=1))
    # A Python float would be rounded to the scores' float32.
    is_positive = y_score[:, positive_index] >= np.float64(threshold)
    return np.where(is_positive, positive_index, 1 - positive_index)


def predict_finite_scores(model: Model, features: NDArray[Any] | SparseMatrix, threads: int | None) -> NDArray[Any]:
    """Return the scores of `features`, which are already encoded. Raise InputError if one is not finite."""
    y_score = model.predict_scores(Dataset(features), None, threads)
    if not np.isfinite(y_score).all():
        raise InputError(f"The network overflows in {model.config.dtype} on these rows. Look for huge values in them.")
    return y_score


def predict_score_blocks(model: Model, features: NDArray[Any], threads: int | None) -> Iterator[ScoreBlock]:
    """Yield the scores of `features`, which are already encoded, for consecutive blocks of rows."""
    scores_per_row = get_output_count(model)
    sequence_mask = None
    if model.coding.target.is_per_step:
        scores_per_row *= features.shape[1]
        sequence_mask = get_sequence_mask(features)
    block_size = max(1, MAX_ARRAY_BLOCK_SIZE // (features[0].size + scores_per_row))

    for start in range(0, len(features), block_size):
        block = slice(start, start + block_size)
        y_score = predict_finite_scores(model, features[block], threads)
        mask = np.ones(y_score.shape[:-1], bool) if sequence_mask is None else sequence_mask[block]
        row_indices, *step_indices = np.nonzero(mask)
        yield ScoreBlock(y_score[mask], (start + row_indices, *step_indices))


def predict_table_scores(model: Model, table: Table, counts: Counts, threads: int | None) -> NDArray[Any]:
    """Return the scores of `table`. It is encoded in blocks, since its features can be many times its size."""
    required_bytes = BYTES_PER_SCORE * len(table) * get_output_count(model)
    check_memory(required_bytes, f"Scoring {len(table):,} rows", "Score a sample of them.")
    block_size = max(1, MAX_TABLE_BLOCK_SIZE // model.coding.input_shape[0])
    blocks = []
    for start in range(0, len(table), block_size):
        features = model.coding.transform(table.take(slice(start, start + block_size)), model.config.dtype, counts)
        blocks.append(predict_finite_scores(model, features, threads))
    return np.concatenate(blocks)
