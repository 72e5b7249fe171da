"""`tn.evaluate`: a model's metrics on labeled rows, with confidence intervals."""

import os
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tautnet.backends.dataset import SparseMatrix
from tautnet.common.diagnostics import Diagnostic, emit_warnings, select_examples
from tautnet.common.errors import ArgumentError
from tautnet.common.threads import limit_threads, resolve_thread_count
from tautnet.data.arrays import as_array, as_sample_weight
from tautnet.data.labeled.datasets import DEFAULT_TARGET_NAME, check_aligned, has_one_column, is_text, read_target_array
from tautnet.data.labeled.target_column import UnseenLabels, find_unseen_labels
from tautnet.data.labels import as_target_array, make_label_array
from tautnet.data.preprocessing.counts import Counts
from tautnet.data.raw_dataset import is_table
from tautnet.data.sequences import forward_fill_padding, get_sequence_mask, pad_targets
from tautnet.data.targets import ClassTarget, RegressionTarget, Target
from tautnet.metrics.constant_baseline import ConstantBaseline, compute_constant_scores
from tautnet.metrics.registry import compute_scores, get_supported_metrics
from tautnet.metrics.scores import EvaluationSet, Score
from tautnet.model.model import Model
from tautnet.model.prediction import (
    ScoreBlock,
    get_class_names,
    predict_class_indices,
    predict_finite_scores,
    predict_score_blocks,
    predict_table_scores,
    validate_threshold,
)
lazy from tautnet.data.io.table import Table

THRESHOLD_METRICS = ("accuracy", "balanced_accuracy", "f1")  # those that depend on the predicted class
MAX_REPR_CLASSES = 30


class ClassScores(NamedTuple):
    """The figures of one class. The counts ignore `sample_weight`, and a ratio with no rows is NaN."""

    row_count: int  # the support
    predicted_count: int
    recall: float
    precision: float


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What `evaluate` returns. For a model with an output at every step, each unpadded step counts as a row."""

    scores: dict[str, dict[str, Score]]  # by metric, under "network" and, if the model records it, "constant"
    by_class: dict[Any, ClassScores]  # by label; empty unless the model predicts one class
    confusion: NDArray[np.intp] | None  # (actual class, predicted class): unweighted counts of rows with a known label
    row_count: int
    group_count: int | None  # None if the rows are independent
    threshold: float | None
    counts: Counts  # the missing, unseen and out-of-range values in X, by column
    target: Target  # of one row or step
    diagnostics: tuple[Diagnostic, ...] = ()  # of X and y

    @property
    def task(self) -> str:
        return self.target.task

    def __repr__(self) -> str:
        title = f"Evaluation on {self.row_count:,} {'row' if self.row_count == 1 else 'rows'}"
        if self.group_count is not None:
            title += f" in {self.group_count:,} {'group' if self.group_count == 1 else 'groups'}"
        if self.threshold is not None:
            title += f", with threshold={self.threshold:g}"
        sections = [title, _format_scores(self.scores)]
        if self.by_class:
            sections.append(_format_classes(self.by_class))
        return "\n\n".join(sections)


def evaluate(
    model: Model,
    X: object,
    y: object,
    *,
    sample_weight: object = None,
    groups: object = None,
    threshold: float | None = None,
    threads: int | None = None,
) -> Evaluation:
    """Return every metric of `model` on `X` and `y` with its 95% interval, and each class's recall and precision.

    `X` is anything that `model.predict` takes. Rows with the same value in `groups` count as one sample in the
    intervals. With `threshold`, a binary classifier predicts its positive class where that has at least this
    probability. Rows without a target are left out, and a label that training never had counts as a wrong prediction.
    """
    with limit_threads(threads):
        evaluation = compute_evaluation(
            model, X, y, sample_weight=sample_weight, groups=groups, threshold=threshold, threads=threads
        )
    emit_warnings(evaluation.diagnostics)
    return evaluation


def compute_evaluation(
    model: Model,
    X: object,
    y: object,
    *,
    sample_weight: object = None,
    groups: object = None,
    threshold: float | None = None,
    threads: int | None = None,
) -> Evaluation:
    """Return the result of `evaluate`, without emitting its diagnostics."""
    if not isinstance(model, Model):
        is_path = isinstance(model, str | os.PathLike)
        remedy = "Read the file with tn.load." if is_path else "Of a search's result, pass its `best`."
        raise ArgumentError("model", f"must be a tn.Model, but has the type {type(model).__name__}. {remedy}")
    if isinstance(y, str):
        raise ArgumentError("y", f"must be the target's values, such as X[{y!r:.60}], but is a string.")
    check_aligned(X, y=y, sample_weight=sample_weight, groups=groups)
    threshold = validate_threshold(model, threshold)
    counts = Counts()
    predictions, sequence_mask = _predict_rows(model, X, counts, resolve_thread_count(threads))
    row_count = int(predictions.indices[0][-1]) + 1
    y_true, is_missing, target_diagnostics = _read_targets(model, y, row_count, sequence_mask)
    if is_missing is not None:
        predictions = ScoreBlock(predictions.y_score[~is_missing], (np.flatnonzero(~is_missing),))
    evaluation_set = _build_evaluation_set(
        predictions,
        y_true,
        None if sample_weight is None else as_sample_weight(sample_weight, row_count),
        None if groups is None else _validate_groups(groups, row_count),
    )

    y_score = predictions.y_score
    target = replace(model.coding.target, shape=model.coding.target.shape[-1:])
    weighted_scores, weighted_set = _drop_unweighted_rows(y_score, evaluation_set)
    scores = {"network": _compute_metrics(weighted_scores, weighted_set, target, threshold)}
    mean = model.metadata.constant_baseline
    median = model.metadata.median_baseline
    if mean is not None and mean.shape == y_score.shape[1:] and (median is None or median.shape == mean.shape):
        baseline_set = _assign_unseen_labels(weighted_set, mean[None], target)
        scores["constant"] = compute_constant_scores(ConstantBaseline(mean, median), baseline_set, target)

    by_class: dict[Any, ClassScores] = {}
    confusion = None
    if model.classes is not None:
        y_pred = predict_class_indices(y_score, threshold, target.positive_index)
        by_class, confusion = _compute_class_scores(model.classes.tolist(), y_pred, evaluation_set)
    return Evaluation(
        scores=scores,
        by_class=by_class,
        confusion=confusion,
        row_count=len(y_score),
        group_count=None if evaluation_set.groups is None else evaluation_set.cluster_count,
        threshold=threshold,
        counts=counts,
        target=target,
        diagnostics=(*target_diagnostics, *counts.diagnostics),
    )


def _predict_rows(model: Model, X: object, counts: Counts, threads: int) -> tuple[ScoreBlock, NDArray[np.bool_] | None]:
    """Return the scores of all of `X`, and its sequence mask if it has padding."""
    if is_table(X) and isinstance(X, Table):  # the first test spares arrays the import of Table
        y_score = predict_table_scores(model, X, counts, threads)
        return ScoreBlock(y_score, (np.arange(len(y_score)),)), None

    features = model.coding.transform(X, model.config.dtype, counts)
    if not features.shape[0]:
        raise ArgumentError("X", "has no rows.")
    if isinstance(features, SparseMatrix):
        y_score = predict_finite_scores(model, features, threads)
        return ScoreBlock(y_score, (np.arange(len(y_score)),)), None

    blocks = list(predict_score_blocks(model, features, threads))
    y_score = np.concatenate([block.y_score for block in blocks])
    indices = np.concatenate([block.indices for block in blocks], axis=1)
    return ScoreBlock(y_score, tuple(indices)), get_sequence_mask(features)


def _read_targets(
    model: Model, y: object, row_count: int, sequence_mask: NDArray[np.bool_] | None
) -> tuple[NDArray[Any], NDArray[np.bool_] | None, tuple[Diagnostic, ...]]:
    """Return `y_true`, the mask of the rows without a target if there are any, and the diagnostics.

    The class index of a label that training never had is -1.
    """
    values = as_target_array(y if sequence_mask is None else pad_targets(y, sequence_mask))
    if values.shape[:1] != (row_count,):
        raise ArgumentError("y", f"has the shape {values.shape}, but X has {row_count:,} rows.")
    if model.coding.target.is_per_step and sequence_mask is not None and values.shape[:2] == sequence_mask.shape:
        values = forward_fill_padding(values, sequence_mask)  # a padded step may hold anything

    target = model.coding.target
    if target.is_regression:
        target = RegressionTarget(target.shape, is_flat=False)  # unlike the Poisson loss, the metrics allow y < 0
    elif target.labels is not None and values.ndim == len(target.shape) and is_text(values) != is_text(target.labels):
        # A file's labels are text and a frame's may be numbers, and the model may have been trained on either.
        target = ClassTarget(make_label_array(get_class_names(model)), target.shape)
        values = values if is_text(values) else values.astype(str)
    if model.coding.target.is_per_step or not has_one_column(values):
        return target.validate(values), None, ()

    name = model.metadata.target_name or DEFAULT_TARGET_NAME
    classes = () if target.labels is None else tuple(target.labels.tolist())
    column = read_target_array(name, values.ravel(), target.task, model.metadata.missing_target_values, classes)
    if column.is_missing.all():
        raise ArgumentError("y", "is missing in every row.")
    is_missing = column.is_missing if column.is_missing.any() else None
    if not isinstance(target, ClassTarget):
        return target.validate(np.where(column.is_missing, 0, column.values)), is_missing, column.diagnostics

    diagnostics = column.diagnostics
    is_unseen = find_unseen_labels(column._replace(classes=classes))
    if is_unseen.any():
        examples = select_examples(column.values[is_unseen])
        diagnostics += (UnseenLabels(column=name, count=int(is_unseen.sum()), examples=examples),)
    return target.find_class_indices(column.values), is_missing, diagnostics


def _validate_groups(groups: object, row_count: int) -> NDArray[Any]:
    values = as_array("groups", groups)
    if values.shape != (row_count,):
        raise ArgumentError("groups", f"has the shape {values.shape}, but X has {row_count:,} rows.")
    return values.astype(str) if values.dtype == object else values


def _build_evaluation_set(
    predictions: ScoreBlock, y_true: NDArray[Any], sample_weight: NDArray[Any] | None, groups: NDArray[Any] | None
) -> EvaluationSet:
    """Return one entry for each prediction. The steps of a row split its weight, and form one group."""
    row_indices, *step_indices = predictions.indices
    if not step_indices:
        weights = None if sample_weight is None else as_sample_weight(sample_weight[row_indices], len(row_indices))
        return EvaluationSet.create(y_true[row_indices], weights, None if groups is None else groups[row_indices])
    step_count = step_indices[0].max() + 1
    if y_true.shape[1] < step_count:
        raise ArgumentError("y", f"has {y_true.shape[1]:,} steps, but needs a value for every step of {step_count:,}.")
    row_weights = 1 if sample_weight is None else sample_weight[row_indices]
    step_weights = row_weights / np.bincount(row_indices)[row_indices]
    step_groups = row_indices if groups is None else groups[row_indices]
    return EvaluationSet.create(y_true[predictions.indices], step_weights, step_groups)


def _drop_unweighted_rows(y_score: NDArray[Any], evaluation_set: EvaluationSet) -> tuple[NDArray[Any], EvaluationSet]:
    """Drop the rows of weight 0: their errors may overflow, and they must not narrow the intervals."""
    has_weight = evaluation_set.sample_weight > 0
    if has_weight.all():
        return y_score, evaluation_set
    groups = None if evaluation_set.groups is None else evaluation_set.groups[has_weight]
    weights = evaluation_set.sample_weight[has_weight]
    return y_score[has_weight], EvaluationSet.create(evaluation_set.y_true[has_weight], weights, groups)


def _compute_metrics(
    y_score: NDArray[Any], evaluation_set: EvaluationSet, target: Target, threshold: float | None
) -> dict[str, Score]:
    scores = compute_scores(y_score, _assign_unseen_labels(evaluation_set, y_score, target), target)
    if threshold is not None:
        one_hot_predictions = np.eye(2)[predict_class_indices(y_score, threshold, target.positive_index)]
        evaluation_set = _assign_unseen_labels(evaluation_set, one_hot_predictions, target)
        metrics = get_supported_metrics(target)
        for name in THRESHOLD_METRICS:
            scores[name] = metrics[name].score(one_hot_predictions, evaluation_set)
    return scores


def _assign_unseen_labels(evaluation_set: EvaluationSet, y_score: NDArray[Any], target: Target) -> EvaluationSet:
    """Give each row whose label training never had its least probable class, so that every metric counts it wrong."""
    y_true = evaluation_set.y_true
    if target.labels is None or y_true.min() >= 0:
        return evaluation_set
    least_probable = y_score.shape[1] - 1 - y_score[:, ::-1].argmin(axis=1)  # the last of a tie; argmax is the first
    return replace(evaluation_set, y_true=np.where(y_true < 0, least_probable, y_true))


def _compute_class_scores(
    labels: list[Any], y_pred: NDArray[np.intp], evaluation_set: EvaluationSet
) -> tuple[dict[Any, ClassScores], NDArray[np.intp]]:
    """Return the figures of each class, and the unweighted confusion matrix."""
    class_count = len(labels)
    shape = (class_count, class_count)
    is_known = evaluation_set.y_true >= 0
    flat_indices = (evaluation_set.y_true * class_count + y_pred)[is_known]
    weights = evaluation_set.sample_weight[is_known]
    confusion = np.bincount(flat_indices, minlength=class_count**2).reshape(shape)
    weighted_confusion = np.bincount(flat_indices, weights, class_count**2).reshape(shape)
    with np.errstate(invalid="ignore"):
        recall = weighted_confusion.diagonal() / weighted_confusion.sum(axis=1)
        precision = weighted_confusion.diagonal() / weighted_confusion.sum(axis=0)

    by_class = {}
    for index, label in enumerate(labels):
        by_class[label] = ClassScores(
            row_count=int(confusion[index].sum()),
            predicted_count=int(confusion[:, index].sum()),
            recall=float(recall[index]),
            precision=float(precision[index]),
        )
    return by_class, confusion


def _format_scores(scores: dict[str, dict[str, Score]]) -> str:
    rows = [["metric", "value", "95% interval"]]
    for name, score in scores["network"].items():
        rows.append([name, f"{score.value:#.4g}", f"{score.low:#.4g} to {score.high:#.4g}"])
    if "constant" in scores:
        column = ["constant", *(f"{score.value:#.4g}" for score in scores["constant"].values())]
        for row, cell in zip(rows, column, strict=True):
            row.append(cell)
    return _format_table(rows)


def _format_classes(by_class: dict[Any, ClassScores]) -> str:
    rows = [["class", "rows", "predicted", "recall", "precision"]]
    for label, scores in list(by_class.items())[:MAX_REPR_CLASSES]:
        row_counts = [f"{scores.row_count:,}", f"{scores.predicted_count:,}"]
        rows.append([repr(label), *row_counts, f"{scores.recall:.3f}", f"{scores.precision:.3f}"])
    text = _format_table(rows)
    if len(by_class) > MAX_REPR_CLASSES:
        text += f"\nand {len(by_class) - MAX_REPR_CLASSES:,} more in by_class"
    return text


def _format_table(rows: list[list[str]]) -> str:
    """Return `rows` with the first column aligned left and the others right."""
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = []
    for name, *cells in rows:
        lines.append("  ".join([name.ljust(name_width), *map(str.rjust, cells, widths, strict=True)]))
    return "\n".join(lines)
