"""Permutation importance: the increase in the loss when one input is shuffled between held-out rows.

An input is a source column, a channel or a patch of an image. The time is bounded: an expensive model gets fewer rows,
and a large number of inputs is first screened in blocks.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tautnet.backends.dataset import Dataset, RowIndices, SparseMatrix
from tautnet.inspection.encoded_data import EncodedData
from tautnet.inspection.holdout import SECONDS_PER_OUTPUT, HoldoutSet, compute_row_budget
from tautnet.metrics.registry import get_metric
from tautnet.metrics.scores import Z95, Array, Metric
from tautnet.metrics.summaries import Importance

type FeatureIndices = NDArray[np.intp]  # into a row's flattened features

BUDGET_SECONDS = 0.2  # estimated, for an effort of 1
MAX_OVERRUN_FACTOR = 3  # how many budgets `MIN_ROWS` may cost
SECONDS_PER_FEATURE = 1e-9  # to copy one
MIN_ROWS = 48
MAX_ROWS = 4_000
MAX_UNSCREENED_INPUTS = 200
SCREENING_BLOCK_COUNT = 96
KEPT_BLOCK_COUNT = 32
SCREENING_ROW_DIVISOR = 3  # screening uses this many times fewer rows than the measurement
MIN_SCREENING_ROWS = 8
MIN_PATCHES_PER_SIDE = 3
MAX_PATCHES_PER_SIDE = 8
MAX_BATCH_ELEMENTS = 1 << 20


class _Inputs(NamedTuple):
    unit: str  # "column", "channel" or "patch"
    feature_indices: dict[str, FeatureIndices]  # by the input's name
    patch_grid_shape: tuple[int, int] | None = None


def compute_permutation_importance(holdout: HoldoutSet, effort: float = 1) -> Importance | None:
    """Return None if there is only one row, or if even `MIN_ROWS` would far exceed the budget of `effort`."""
    dataset = holdout.data.dataset
    feature_count = math.prod(dataset.features.shape[1:])
    output_count = holdout.y_score[0].size
    row_seconds = holdout.row_seconds + SECONDS_PER_FEATURE * feature_count + SECONDS_PER_OUTPUT * output_count
    row_budget = compute_row_budget(effort * BUDGET_SECONDS, row_seconds)
    max_predicted_rows = row_budget * MAX_OVERRUN_FACTOR
    available_row_count = len(holdout.row_indices)
    if available_row_count < 2:
        return None
    # This is checked early, because a sparse matrix can have too many columns even to name.
    if dataset.is_sparse and max_predicted_rows < MIN_ROWS * min(feature_count, SCREENING_BLOCK_COUNT):
        return None

    inputs = _list_inputs(holdout.data, max_patch_count=row_budget / MIN_ROWS / 2)
    input_count = len(inputs.feature_indices)
    needs_screening = input_count > MAX_UNSCREENED_INPUTS
    pass_count: float = input_count
    if needs_screening:
        reduction_per_round = SCREENING_BLOCK_COUNT / KEPT_BLOCK_COUNT
        round_count = math.ceil(math.log(input_count / SCREENING_BLOCK_COUNT, reduction_per_round))
        pass_count = (1 + round_count / SCREENING_ROW_DIVISOR) * SCREENING_BLOCK_COUNT
    if pass_count * min(MIN_ROWS, available_row_count) > max_predicted_rows:
        return None

    rows_per_pass = int(min(max(row_budget / pass_count, MIN_ROWS), MAX_ROWS * effort))
    row_count = min(max(rows_per_pass, 2), available_row_count)
    repeat_count = min(max(rows_per_pass // row_count, 1), row_count - 1)
    measured = inputs.feature_indices
    screening_row_count = max(row_count // SCREENING_ROW_DIVISOR, min(row_count, MIN_SCREENING_ROWS))
    while needs_screening and len(measured) > SCREENING_BLOCK_COUNT:
        measured = _screen_inputs(holdout, measured, screening_row_count)

    metric = get_metric(None, holdout.data.preprocessor.target)
    values, half_widths = _measure_loss_increases(holdout, metric, list(measured.values()), row_count, repeat_count)
    names = list(measured)
    order = np.argsort(-values, kind="stable")
    return Importance(
        names=[names[index] for index in order],
        values=values[order],
        half_widths=half_widths[order],
        label=metric.label,
        unit=inputs.unit,
        input_count=input_count,
        row_count=row_count,
        patch_map=values.reshape(inputs.patch_grid_shape) if inputs.patch_grid_shape else None,
    )


def _list_inputs(data: EncodedData, max_patch_count: float) -> _Inputs:
    encoding = data.preprocessor.encoding
    if encoding is not None:
        columns = {name: np.array(indices, np.intp) for name, indices in encoding.feature_indices.items()}
        return _Inputs("column", columns)

    shape = data.dataset.features.shape[1:]
    indices = np.arange(math.prod(shape)).reshape(shape)
    if len(shape) == 1:
        return _Inputs("column", {f"x{column}": indices[column : column + 1] for column in range(len(indices))})
    if len(shape) != 3:
        channels = {f"channel {channel}": indices[..., channel].ravel() for channel in range(shape[-1])}
        return _Inputs("channel", channels)

    patches_per_side = min(max(math.isqrt(int(max_patch_count)), MIN_PATCHES_PER_SIDE), MAX_PATCHES_PER_SIDE)
    row_bands, column_bands = (np.array_split(np.arange(size), min(patches_per_side, size)) for size in shape[:2])
    patches = {}
    for row_band in row_bands:
        for column_band in column_bands:
            name = f"{_format_range('row', row_band)}, {_format_range('column', column_band)}"
            patches[name] = indices[np.ix_(row_band, column_band)].ravel()
    return _Inputs("patch", patches, (len(row_bands), len(column_bands)))


def _format_range(noun: str, indices: Array) -> str:
    return f"{noun} {indices[0]}" if len(indices) == 1 else f"{noun}s {indices[0]} to {indices[-1]}"


def _screen_inputs(holdout: HoldoutSet, inputs: dict[str, FeatureIndices], row_count: int) -> dict[str, FeatureIndices]:
    """Return the inputs of the blocks that change the predictions most, which takes far fewer rows than the loss."""
    names = list(inputs)
    blocks = [names[start::SCREENING_BLOCK_COUNT] for start in range(SCREENING_BLOCK_COUNT)]
    block_features = [np.concatenate([inputs[name] for name in block]) for block in blocks]
    changes = [
        np.square(y_score - holdout.y_score[:row_count]).mean()
        for y_score in _predict_permuted(holdout, block_features, row_count, repeat_count=1)
    ]
    kept_blocks = [blocks[index] for index in np.argsort(changes)[::-1][:KEPT_BLOCK_COUNT]]
    return {name: inputs[name] for block in kept_blocks for name in block}


def _measure_loss_increases(
    holdout: HoldoutSet, metric: Metric, inputs: Sequence[FeatureIndices], row_count: int, repeat_count: int
) -> tuple[Array, Array]:
    """Return each input's increase in the loss, and the half-width of its 95% confidence interval."""
    row_indices = holdout.row_indices[:row_count]
    evaluation_set = holdout.data.get_evaluation_set(row_indices)
    repeated_set = holdout.data.get_evaluation_set(np.tile(row_indices, repeat_count))
    original_losses = metric.compute_influence_values(holdout.y_score[:row_count], evaluation_set)
    original_score = metric.aggregate(original_losses, evaluation_set)

    increases = []
    half_widths = []
    for y_score in _predict_permuted(holdout, inputs, row_count, repeat_count):
        losses = metric.compute_influence_values(y_score, repeated_set).reshape(repeat_count, row_count).mean(axis=0)
        mean = evaluation_set.mean(losses)
        margin = Z95 * evaluation_set.compute_standard_error(losses - original_losses)
        low, score, high = (metric.transform(max(loss, 0)) for loss in (mean - margin, mean, mean + margin))
        increases.append(score - original_score)
        half_widths.append(max(score - low, high - score))
    return np.array(increases), np.array(half_widths)


def _predict_permuted(
    holdout: HoldoutSet, inputs: Sequence[FeatureIndices], row_count: int, repeat_count: int
) -> Iterator[Array]:
    """Yield, for each input, `y_score` of the first `row_count` rows under `repeat_count` permutations of it."""
    features = _take_dense_rows(holdout.data.dataset.features, holdout.row_indices[:row_count])
    features = features.astype(holdout.model.config.dtype, copy=False)
    # The rows are in a random order, so a rotation is a random permutation in which no row keeps its own value.
    source_rows = np.concatenate([np.roll(np.arange(row_count), shift + 1) for shift in range(repeat_count)])
    original = np.tile(features.reshape(row_count, -1), (repeat_count, 1))
    elements_per_input = len(original) * max(original.shape[1], holdout.y_score[0].size)
    batch_size = max(1, MAX_BATCH_ELEMENTS // elements_per_input)
    buffers = np.tile(original, (min(batch_size, len(inputs)), 1, 1))

    for start in range(0, len(inputs), batch_size):
        batch = list(zip(buffers, inputs[start : start + batch_size], strict=False))
        for buffer, feature_indices in batch:
            values = original[:, feature_indices]
            permuted = values[source_rows]
            buffer[:, feature_indices] = np.where(np.isnan(values + permuted), values, permuted)  # NaN is padding
        dataset = Dataset(buffers[: len(batch)].reshape(-1, *features.shape[1:]))
        yield from np.split(holdout.model.predict_scores(dataset, threads=1), len(batch))
        for buffer, feature_indices in batch:
            buffer[:, feature_indices] = original[:, feature_indices]


def _take_dense_rows(features: Array | SparseMatrix, row_indices: RowIndices) -> Array:
    if isinstance(features, np.ndarray):
        return features[row_indices]
    dense = np.zeros((len(row_indices), features.shape[1]), features.data.dtype)
    for row, start, end in zip(dense, features.indptr[row_indices], features.indptr[row_indices + 1], strict=True):
        np.add.at(row, features.indices[start:end], features.data[start:end])
    return dense
