"""From Python's X and y to a `RawDataset`, by the rules that apply to a file's target column.

A row without a usable target gets the weight 0. It is not removed, so that the user's other arrays still line up.
"""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.common.diagnostics import Diagnostic, OptionFormatter, format_keyword
from tautnet.common.errors import InputError
from tautnet.data.arrays import format_first_invalid
from tautnet.data.labeled.target_column import (
    MissingValues,
    TargetColumn,
    drop_unseen_labels,
    find_classes,
    is_missing_code,
    read_class_target,
    read_numeric_target,
    validate_missing_values,
)
from tautnet.data.labeled.tasks import MAX_NUMERIC_CLASSES, Task, TaskDecision, infer_numeric_task, validate_task
from tautnet.data.labels import check_label_types, is_missing_object
from tautnet.data.raw_dataset import RawDataset, check_target_not_in_features, get_series_name
from tautnet.data.targets import Target
from tautnet.layers.losses import Loss
lazy from tautnet.data.labeled.numeric_strings import has_numeric_strings, parse_numeric_strings
lazy from tautnet.data.schema.columns import CategoricalColumn
lazy from tautnet.data.schema.names import normalize_text

DEFAULT_TARGET_NAME = "y"


@dataclass(frozen=True, kw_only=True)
class ReorderedIndex(Diagnostic):
    kind = "reordered_index"
    parameter: str

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        name = self.parameter
        return (
            f"{name} has the same pandas index as X in another order, but rows are paired by position. "
            f"Pass {name}.loc[X.index], or {name}.to_numpy() if the positions are right."
        )


def make_dataset(
    X: object,
    y: object,
    sample_weight: object = None,
    *,
    task: str | None = None,
    loss: Loss | None = None,
    positive: object = None,
    missing: object = None,
    groups: object = None,
    order: object = None,
    target_name: str | None = None,
) -> RawDataset:
    """Return the training rows with their task, classes, target name and diagnostics.

    The task is `task`, or that of a network's `loss`, or else inferred from `y`. With `loss`, every distinct string
    is a class, since the output layer has a unit for each. `groups` and `order` are only checked for alignment with X.
    """
    check_target_not_in_features(X, y)
    check_aligned(X, y=y, sample_weight=sample_weight, groups=groups, order=order)
    requested_task = validate_task(task) if loss is None else get_loss_task(loss)
    dataset = RawDataset(
        X,
        y,
        sample_weight,
        target_name=target_name or get_series_name(y),
        positive=positive,
        missing=validate_missing_values(missing),
    )
    name = dataset.target_name or DEFAULT_TARGET_NAME
    decision = None if requested_task is None else TaskDecision.from_request(requested_task)
    if not has_one_column(dataset.y):
        return replace(dataset, task_decision=decision)

    values = dataset.y.ravel()
    classes: tuple[Any, ...] = ()
    if loss is not None and requested_task == "classification":
        classes = _list_text_labels(values, dataset.missing or ())
    target = read_target_array(name, values, requested_task, dataset.missing, classes)
    dataset = _apply_target(dataset, target)
    if loss is not None:
        return replace(dataset, task_decision=decision)
    decision = decision or _infer_task(target)
    classes = target.classes
    if decision.task == "classification" and not classes:
        classes = _find_numeric_classes(target)
    return replace(dataset, task_decision=decision, classes=classes)


def make_holdout(parameter: str, argument: Any, training: RawDataset) -> Any:
    """Convert the `argument` for `parameter`, such as `test`, by the rules of `training`. A fraction is unchanged."""
    if argument is None or isinstance(argument, numbers.Real | RawDataset):
        return argument
    dataset = RawDataset.from_argument(parameter, argument, training.missing)
    check_aligned(argument[0], **dict(zip(("y", "sample_weight"), argument[1:], strict=False)))
    if not has_one_column(dataset.y):
        return dataset
    classes = training.classes or _list_text_labels(training.y.ravel(), ())
    name = training.target_name or DEFAULT_TARGET_NAME
    target = read_target_array(name, dataset.y.ravel(), training.task, training.missing_target_values, classes)
    if classes and is_text(dataset.y) == is_text(training.y):
        target = drop_unseen_labels(target._replace(classes=tuple(classes)))
    return _apply_target(dataset, target)


def make_new_dataset(
    X: object, y: object, sample_weight: object, target: Target, name: str | None, missing: MissingValues
) -> RawDataset:
    """Return further training rows for a model with this `target`, and the target's `name` and `missing` codes."""
    check_aligned(X, y=y, sample_weight=sample_weight)
    dataset = RawDataset(X, y, sample_weight, task_decision=TaskDecision.from_request(target.task), target_name=name)
    if not has_one_column(dataset.y):
        return dataset
    values = dataset.y.ravel()
    classes = _list_text_labels(values, missing)
    return _apply_target(dataset, read_target_array(name or DEFAULT_TARGET_NAME, values, target.task, missing, classes))


def read_target_array(
    name: str, y: NDArray[Any], task: Task | None, missing: MissingValues | None, classes: Sequence[object] = ()
) -> TargetColumn:
    """Read the vector `y`. Text labels are matched to `classes`, or to classes that are found if it is empty."""
    if y.dtype.kind in "mM":
        raise InputError(f"The target {name!r} holds dates or durations.", remedy="Predict a number of days instead.")
    if is_text(y):
        if task == "classification" or (task is None and not has_numeric_strings(y)):
            return _read_text_labels(name, y, missing or (), classes)
        y = parse_numeric_strings(y)
    if y.dtype == object:
        return _read_number_objects(name, y, task, missing)
    if y.dtype.kind not in "fiub":
        raise InputError(f"y must hold labels or real numbers, but has the type {y.dtype}.")
    return read_numeric_target(name, y, (missing or ()) if task == "classification" else missing)


def find_reordered_indices(X: Any, **arguments: Any) -> list[Diagnostic]:
    """Return a diagnostic for each pandas argument whose index is that of `X` in another order."""
    diagnostics: list[Diagnostic] = []
    for parameter, argument in arguments.items():
        if not hasattr(X, "iloc") or not hasattr(argument, "iloc") or len(argument) != len(X):
            continue
        index = argument.index
        if not X.index.equals(index) and X.index.isin(index).all() and index.isin(X.index).all():
            diagnostics.append(ReorderedIndex(parameter=parameter, count=len(X)))
    return diagnostics


def check_aligned(X: Any, **arguments: Any) -> None:
    """Raise InputError for the first diagnostic of `find_reordered_indices`."""
    diagnostics = find_reordered_indices(X, **arguments)
    if diagnostics:
        raise InputError(str(diagnostics[0]))


def get_loss_task(loss: Loss) -> Task:
    return "regression" if loss.target_kind in ("numbers", "counts") else "classification"


def has_one_column(y: NDArray[Any]) -> bool:
    return y.shape[1:] in ((), (1,))


def is_text(y: NDArray[Any]) -> bool:
    if y.dtype == object:
        return any(isinstance(value, str) for value in y.flat)
    return y.dtype.kind in "UT"


def _read_number_objects(name: str, y: NDArray[Any], task: Task | None, missing: MissingValues | None) -> TargetColumn:
    """Read an object array without strings. Integer and boolean labels keep their type beside missing values."""
    is_present = ~np.fromiter(map(is_missing_object, y), bool, len(y))
    is_invalid = is_present & ~np.fromiter((hasattr(value, "__float__") for value in y), bool, len(y))
    if is_invalid.any():
        raise InputError(f"y must hold strings or real numbers, but {format_first_invalid('y', y, is_invalid)}.")
    floats = np.full(len(y), np.nan)
    floats[is_present] = y[is_present]
    target = read_target_array(name, floats, task, missing)
    present_values = np.array(y[is_present].tolist())
    if present_values.dtype.kind not in "iub":
        return target
    values = np.zeros(len(y), present_values.dtype)
    values[is_present] = present_values
    return target._replace(values=values)


def _list_text_labels(y: NDArray[Any], missing: MissingValues) -> tuple[str, ...]:
    """Return the sorted distinct strings of `y`, apart from those in `missing`."""
    if not is_text(y):
        return ()
    labels = {str(label) for label in y.tolist() if isinstance(label, str)}
    return tuple(sorted(label for label in labels if not is_missing_code(label, missing)))


def _read_text_labels(name: str, y: NDArray[Any], missing: MissingValues, classes: Sequence[object]) -> TargetColumn:
    if y.dtype == object:
        check_label_types(y)
    labels = [label if isinstance(label, str) else "" for label in y.tolist()]
    raw_value_codes = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    codes = np.fromiter(map(raw_value_codes.__getitem__, labels), np.int32, len(labels))
    column = CategoricalColumn(codes, tuple(map(str, raw_value_codes)))
    class_names = list(map(str, classes))
    if not class_names:
        # Predictions are labels as they were given, so each class takes its most frequent raw spelling.
        by_count = (column.raw_values[code] for code in np.argsort(column.count_raw_values(), kind="stable"))
        raw_spellings = {normalize_text(raw_value): raw_value for raw_value in by_count}
        class_names = sorted(raw_spellings[label] for label in find_classes(column, f"The target {name!r}", missing))
    return read_class_target(name, column, class_names, missing)


def _infer_task(target: TargetColumn) -> TaskDecision:
    if target.classes or target.values.dtype.kind == "b":
        return TaskDecision("classification", f"{target.name!r} holds labels")
    values = target.values[~target.is_missing]
    return infer_numeric_task(np.unique(values).astype(np.float64), len(values), target.name)


def _find_numeric_classes(target: TargetColumn) -> tuple[Any, ...]:
    classes = np.unique(target.values[~target.is_missing])
    if classes.dtype.kind == "f" and len(classes) > MAX_NUMERIC_CLASSES:
        is_fractional = ~target.is_missing & (target.values != np.rint(target.values))
        if is_fractional.any():
            invalid = format_first_invalid("y", target.values, is_fractional)
            raise InputError(f"{invalid}, which is not a class.", remedy="For regression, use task='regression'.")
    return tuple(classes.tolist())


def _apply_target(dataset: RawDataset, target: TargetColumn) -> RawDataset:
    """Return `dataset` with the values of `target`. A row that has none gets another row's, and the weight 0."""
    y = target.values
    sample_weight = dataset.sample_weight
    if target.is_missing.all():
        raise InputError(f"The target {target.name!r} is missing in every row.", remedy="Fill it in.")
    if target.is_missing.any():
        y = y[np.where(target.is_missing, target.is_missing.argmin(), np.arange(len(y)))]
        sample_weight = np.where(target.is_missing, 0.0, 1.0 if sample_weight is None else sample_weight)
    return replace(
        dataset,
        y=y.reshape(dataset.y.shape),
        sample_weight=sample_weight,
        missing_target_values=target.missing_values,
        target_diagnostics=target.diagnostics,
    )
