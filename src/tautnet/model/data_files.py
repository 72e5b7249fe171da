"""Predicting and evaluating the rows of a data file: a table, or the arrays of an .npz file."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from tautnet.common.diagnostics import Diagnostic
from tautnet.common.errors import InputError
from tautnet.data.arrays import as_finite_array
from tautnet.data.io.npz import NpzFile, is_npz
from tautnet.data.io.options import ReadOptions
from tautnet.data.preprocessing.counts import Counts
from tautnet.model.model import Model
from tautnet.model.prediction import (
    get_class_names,
    get_output_count,
    predict_finite_scores,
    predict_score_blocks,
)
lazy from tautnet.data.labeled.arrays import read_targets
lazy from tautnet.data.labeled.tables import read_scored
lazy from tautnet.data.preprocessing.streaming import EncodedStream

MAX_SCORES_PER_BLOCK = 1_000_000  # a model may have 1,000 classes

type PredictionBlock = tuple[NDArray[Any], list[Any]]  # the scores, and the columns of `kept_names`
type PredictionStream = TablePredictionStream | ArrayPredictionStream


class _NpzRows:
    """The rows of an .npz file that `model` is applied to."""

    def __init__(self, model: Model, path: str) -> None:
        self.file = NpzFile(path)
        # A file with both parts is what `sweep` was given, and its test rows are those that the model never saw.
        test_name = self.file.find("X", "test")
        self.part = "test" if test_name else "train"
        self.notes = (f"The rows are those of {test_name}.",) if test_name else ()
        self.X = self.file.read_features(self.part)
        input_shape = model.coding.input_shape
        if self.X.ndim == len(input_shape) and input_shape[-1] == 1:
            self.X = self.X[..., None]  # the channel axis

    def read_column(self, name: str) -> NDArray[Any]:
        column = self.file.read(name, self.part, len(self.X))
        if column.ndim > 1 or column.dtype.kind == "M":
            raise InputError(f"{self.file.path}: {name} needs one number or text for each row.")
        return column


class TablePredictionStream:
    """Yields the predictions of a table in blocks, so that memory does not grow with the file.

    `row_count`, `counts` and `diagnostics` are complete after the last block.
    """

    notes: tuple[str, ...] = ()

    def __init__(
        self,
        model: Model,
        path: str,
        options: ReadOptions,
        keep: Sequence[str],
        threads: int | None,
        interval_level: float | None,
    ) -> None:
        self._model = model
        self._interval_level = interval_level
        self._threads = threads
        self._stream = EncodedStream(model.coding.get_table_encoder(), path, options, keep=keep)
        self.kept_names = self._stream.kept_names

    @property
    def row_count(self) -> int:
        return self._stream.rows

    @property
    def counts(self) -> Counts:
        return self._stream.counts

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return self.counts.diagnostics

    def __iter__(self) -> Iterator[PredictionBlock]:
        block_size = max(1, MAX_SCORES_PER_BLOCK // get_output_count(self._model))
        for encoded, kept_columns in self._stream:
            features = as_finite_array("X", encoded, self._model.config.dtype)
            for start in range(0, len(features), block_size):
                block = slice(start, start + block_size)
                y_score = predict_finite_scores(self._model, features[block], self._threads)
                y_score = _append_interval(self._model, y_score, features[block], self._interval_level)
                yield y_score, [column[block] for column in kept_columns]


class ArrayPredictionStream:
    """Yields the predictions of an .npz file in blocks, like `TablePredictionStream`.

    A model with an output at every step gives a prediction for each unpadded step, with the columns `row` and `step`.
    """

    def __init__(
        self, model: Model, path: str, keep: Sequence[str], threads: int | None, interval_level: float | None
    ) -> None:
        self._model = model
        self._interval_level = interval_level
        self._threads = threads
        self._rows = _NpzRows(model, path)
        self._kept_columns = [self._rows.read_column(name) for name in keep]
        self.kept_names = [*keep, "row", "step"] if model.coding.target.is_per_step else list(keep)
        self.row_count = 0
        self.counts = Counts()
        self.notes = self._rows.notes

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return self.counts.diagnostics

    def __iter__(self) -> Iterator[PredictionBlock]:
        model = self._model
        features = np.asarray(model.coding.transform(self._rows.X, model.config.dtype, self.counts))
        for y_score, indices in predict_score_blocks(model, features, self._threads):
            self.row_count += len(y_score)
            kept_columns: list[Any] = [pl.Series(column[indices[0]]) for column in self._kept_columns]
            if model.coding.target.is_per_step:
                kept_columns.extend(indices)
            if self._interval_level is not None:
                y_score = _append_interval(model, y_score, features[indices[0]], self._interval_level)
            yield y_score, kept_columns


def _append_interval(model: Model, y_score: NDArray[Any], features: NDArray[Any], level: float | None) -> NDArray[Any]:
    """Return `y_score` with the interval's lower and upper bounds as two more columns, unless `level` is None."""
    intervals = model.postprocessor.intervals
    if level is None or intervals is None:
        return y_score
    return np.hstack([y_score, intervals.predict_interval(y_score[:, 0], level, features)])


def open_prediction_stream(
    model: Model,
    path: str,
    options: ReadOptions,
    *,
    keep: Sequence[str] = (),
    threads: int | None = None,
    interval_level: float | None = None,
) -> PredictionStream:
    """Open `path` for prediction. Each item of `keep` names columns to copy, with commas between them.

    With `interval_level`, the last two columns of the scores are the bounds of the prediction interval.
    """
    if is_npz(path):
        array_names = ",".join(keep).split(",") if keep else []
        return ArrayPredictionStream(model, path, array_names, threads, interval_level)
    return TablePredictionStream(model, path, options, keep, threads, interval_level)


class EvaluationData(NamedTuple):
    """The arguments of `evaluate` that a file provides, and what reading it found."""

    X: Any
    y: NDArray[Any]
    sample_weight: NDArray[Any] | None
    groups: NDArray[Any] | None
    target_name: str
    notes: tuple[str, ...] = ()  # on which arrays were read
    diagnostics: tuple[Diagnostic, ...] = ()  # of the target and group columns; evaluation finds those of X
    missing_target_count: int = 0  # rows that were left out


def read_evaluation_data(
    model: Model,
    path: str,
    options: ReadOptions,
    *,
    target: str | None = None,
    weight: str | None = None,
    group: str | None = None,
) -> EvaluationData:
    """Read labeled rows for `model`. `target` and `group` default to the names that it was trained with."""
    if is_npz(path):
        return _read_labeled_arrays(model, path, target, weight, group)

    metadata = model.metadata
    is_single_output = model.coding.target.is_regression and get_output_count(model) == 1
    if model.classes is None and not is_single_output:
        raise InputError("The model does not predict one class or number for each row. Score it with tn.evaluate.")
    target = target or metadata.target_name
    if target is None:
        raise InputError("The model does not record its target's name. Give the column with --target.")
    data = read_scored(
        path,
        target,
        get_class_names(model),
        options,
        weight=weight,
        group=group,
        usual_group=metadata.group_name,
        encoding=model.coding.get_table_encoder(),
        missing=metadata.missing_target_values,
        keep_unseen_labels=True,
    )
    return EvaluationData(
        X=data.table,
        y=data.y,
        sample_weight=data.sample_weight,
        groups=data.groups,
        target_name=data.target,
        diagnostics=data.target_diagnostics,
        missing_target_count=data.missing_target_count,
    )


def _read_labeled_arrays(
    model: Model, path: str, target: str | None, weight: str | None, group: str | None
) -> EvaluationData:
    rows = _NpzRows(model, path)
    metadata = model.metadata
    if not target:
        target = metadata.target_name if metadata.target_name and rows.file.find(metadata.target_name) else "y"
    if not group and metadata.group_name and rows.file.find(metadata.group_name, rows.part):
        group = metadata.group_name
    return EvaluationData(
        X=rows.X,
        y=read_targets(rows.file, target, rows.X, model.coding.target.is_per_step, rows.part),
        sample_weight=rows.read_column(weight) if weight else None,
        groups=rows.read_column(group) if group else None,
        target_name=target,
        notes=rows.notes,
    )
