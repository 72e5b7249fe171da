"""Reading a table with a target column, for training or for evaluation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tautnet.common.diagnostics import Diagnostic, select_examples
from tautnet.common.errors import InputError
from tautnet.data.io.column_readers import InfiniteCells, UnreadableCells
from tautnet.data.io.open import open_source
from tautnet.data.io.options import ReadOptions
from tautnet.data.io.table import Table, match_column_types
from tautnet.data.labeled.metadata_columns import MetadataColumns, read_groups, read_order, read_weights
from tautnet.data.labeled.target_column import (
    MissingTarget,
    MissingValues,
    TargetColumn,
    drop_unseen_labels,
    find_classes,
    read_class_target,
    read_numeric_target,
    validate_missing_values,
)
from tautnet.data.labeled.tasks import Task, TaskDecision, infer_numeric_task, validate_task
from tautnet.data.preprocessing.table_encoder import TableEncoder
from tautnet.data.raw_dataset import RawDataset
from tautnet.data.schema.categories import CategoryMatcher
from tautnet.data.schema.columns import ColumnType, FloatArray, NumericColumn
from tautnet.data.schema.names import find_name, match_names

_TARGET_COLUMN_TYPES: dict[Task, ColumnType] = {"classification": "text", "regression": "number"}


@dataclass(frozen=True, eq=False)
class LabeledTable:
    """The rows of a table that have a target. Every array has one element for each row of `table`."""

    table: Table  # without the target, weight and group columns
    target: str  # the column's name, as it is spelled in the file
    task: Task
    reason: str  # for display only: completes "Classification, because ..."
    is_task_inferred: bool
    y: np.ndarray  # labels as strings, or float64 values
    classes: tuple[str, ...]  # sorted; empty for regression
    sample_weight: FloatArray | None
    groups: NDArray[np.intp] | None  # each row's group index
    group_names: tuple[str, ...]  # by group index; a greater index is a singleton group for a missing value
    order: FloatArray | None  # greater for later rows
    missing_target_count: int  # rows that were dropped
    missing_target_values: MissingValues  # the codes that apply to the target, whether specified or detected
    target_diagnostics: tuple[Diagnostic, ...]  # of the target and group columns
    positive: object = None  # the label that the user specified as the positive class
    missing: MissingValues | None = None  # the missing-value codes that the user specified

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return (*self.table.diagnostics, *self.target_diagnostics)

    def to_dataset(self) -> RawDataset:
        return RawDataset(
            self.table,
            self.y,
            self.sample_weight,
            self.classes,
            task_decision=TaskDecision(self.task, self.reason, self.is_task_inferred),
            target_name=self.target,
            positive=self.positive,
            missing=self.missing,
            missing_target_values=self.missing_target_values,
            target_diagnostics=self.target_diagnostics,
        )

    def concatenate_groups(self, other: LabeledTable) -> NDArray[np.intp] | None:
        """Return the group indices of these rows and then of `other`'s. A group that both have gets one index."""
        if self.groups is None or other.groups is None:
            return self.groups
        new_indices = self.groups.max() + 1 + np.arange(other.groups.max() + 1)
        matches, _ = CategoryMatcher(self.group_names).match(other.group_names)
        shared_groups = np.flatnonzero(matches >= 0)
        new_indices[shared_groups] = matches[shared_groups]
        return np.concatenate([self.groups, new_indices[other.groups]])


def read_labelled(
    data: object,
    target: str,
    options: ReadOptions | None = None,
    *,
    task: Task | None = None,
    weight: str | None = None,
    group: str | None = None,
    order_by: str | None = None,
    categorical: Iterable[str] = (),
    positive: object = None,
    missing: object = None,
) -> LabeledTable:
    """Read training data from a path, "-" (standard input) or a data frame.

    `task` is inferred from the column `target` by default. `weight`, `group` and `order_by` are column names. Passing
    the `categorical` columns here, as well as to `Encoding.learn`, saves a second pass over the file.
    """
    task = validate_task(task)
    options = options or ReadOptions()
    missing_values = validate_missing_values(options.missing if missing is None else missing)
    options = replace(options, missing=missing_values)
    source = open_source(data, options, [target])
    target = find_name(target, source.names, source.name)
    metadata = MetadataColumns(weight, group, order_by).resolve_names(source, target)

    text_names = {metadata.group, *(find_name(name, source.names, source.name) for name in categorical)}
    if target in text_names and task is None:
        task = "classification"
    column_types: dict[str, ColumnType | None] = {name: "text" if name in text_names else None for name in source.names}
    if task:
        column_types[target] = _TARGET_COLUMN_TYPES[task]
    table = Table(source, options, column_types, target)
    _check_has_rows(table)

    column, decision = _read_training_target(table, target, task, missing_values)
    labeled = _make_labeled_table(table, column, metadata, decision)
    if len(column.classes) == 1 or (not column.classes and labeled.y.min() == labeled.y.max()):
        raise InputError(
            f"{table.name}: the target {target!r} is {labeled.y.item(0)!r} in every row, so there is nothing to learn.",
            remedy="Add rows with other values, or choose another --target.",
        )
    features = labeled.table.drop({metadata.weight, metadata.group})
    return replace(labeled, table=features, positive=positive, missing=missing_values)


def read_scored(
    data: object,
    target: str,
    classes: Sequence[object],
    options: ReadOptions | None = None,
    *,
    weight: str | None = None,
    group: str | None = None,
    usual_group: str | None = None,
    order_by: str | None = None,
    encoding: TableEncoder | None = None,
    missing: object = (),
    keep_unseen_labels: bool = False,
) -> LabeledTable:
    """Read evaluation data, and match its labels to the training `classes`, which are empty for regression.

    Rows whose label is not in `classes` are dropped, unless `keep_unseen_labels`. `missing` lists the target's
    missing-value codes. With `encoding`, only the columns that it uses are read.
    `usual_group` is the default for `group`, and is ignored if the file has no such column.
    """
    options = options or ReadOptions()
    class_names = tuple(map(str, classes))
    input_types = encoding.column_specs if encoding else None
    source = open_source(data, options, [target, *(input_types or ())])
    target = find_name(target, source.names, source.name)
    if group is None and usual_group:
        other_names = [name for name in source.names if name != target]
        group = match_names([usual_group], other_names).get(usual_group)
    metadata = MetadataColumns(weight, group, order_by).resolve_names(source, target)

    task: Task = "classification" if class_names else "regression"
    column_types = match_column_types(source, input_types)
    column_types[target] = _TARGET_COLUMN_TYPES[task]
    table = Table(source, options, column_types)
    _check_has_rows(table)

    missing_values = validate_missing_values(missing) or ()
    if class_names:
        column = read_class_target(target, table.get_categorical(target), class_names, missing_values)
        if not keep_unseen_labels:
            column = drop_unseen_labels(column)
    else:
        column = read_numeric_target(target, table.get_numeric(target).values, missing_values)
    decision = TaskDecision(task, "the model was trained for that", is_inferred=False)
    labeled = _make_labeled_table(table, column, metadata, decision)
    if encoding:
        excluded_names = encoding.get_excluded_columns(labeled.table.names, {metadata.weight, metadata.group})
    else:
        excluded_names = {metadata.weight}
    return replace(labeled, table=labeled.table.drop(excluded_names))


def _read_training_target(
    table: Table, name: str, task: Task | None, missing: MissingValues | None
) -> tuple[TargetColumn, TaskDecision]:
    decision = TaskDecision.from_request(task) if task else TaskDecision("classification", f"{name!r} holds labels")
    if task == "regression":
        return read_numeric_target(name, table.get_numeric(name).values, missing), decision
    column = table.get_column(name)
    if task is None and isinstance(column, NumericColumn):
        if column.kind == "date":
            raise InputError(
                f"{table.name}: the target {name!r} holds dates.", remedy="Predict a number of days instead."
            )
        numeric_target = read_numeric_target(name, column.values, missing)
        values = column.values[~numeric_target.is_missing]
        distinct_values = np.unique(values)
        if column.unit and len(distinct_values) != 2:
            return numeric_target, TaskDecision("regression", f"{name!r} holds measured numbers")
        decision = infer_numeric_task(distinct_values, len(values), name)
        if decision.task == "regression":
            return numeric_target, decision
        missing = numeric_target.missing_values

    labels = table.get_categorical(name)
    classes = find_classes(labels, f"{table.name}: the target {name!r}", missing or ())
    return read_class_target(name, labels, _sort_labels(classes), missing or ()), decision


def _sort_labels(labels: list[str]) -> list[str]:
    """Sort numerically if every label is a number, and otherwise lexicographically."""
    try:
        return sorted(labels, key=lambda label: (float(label), label))
    except ValueError:
        return sorted(labels)


def _check_has_rows(table: Table) -> None:
    if not len(table):
        raise InputError(f"{table.name} has a header but no rows of data.")


def _merge_target_diagnostics(table: Table, target: TargetColumn) -> list[Diagnostic]:
    """Return the diagnostics of `target`. The reader's unreadable and infinite cells are examples of dropped rows."""
    diagnostics = []
    examples: list[str] = []
    for diagnostic in table.diagnostics:
        if diagnostic.column == target.name and isinstance(diagnostic, UnreadableCells | InfiniteCells):
            examples.extend(diagnostic.examples)
        elif diagnostic.column == target.name:
            diagnostics.append(diagnostic)
    for diagnostic in target.diagnostics:
        if isinstance(diagnostic, MissingTarget):
            diagnostic = replace(diagnostic, examples=select_examples([*examples, *diagnostic.examples]))
        diagnostics.append(diagnostic)
    return diagnostics


def _make_labeled_table(
    table: Table, target: TargetColumn, metadata: MetadataColumns, decision: TaskDecision
) -> LabeledTable:
    """Drop the rows whose target is missing, and read the metadata columns of the others."""
    if target.is_missing.all():
        raise InputError(
            f"{table.name}: the target {target.name!r} is blank in every row.", remedy="Fill it in, or choose another."
        )
    diagnostics = _merge_target_diagnostics(table, target)
    y = target.values
    missing_count = int(target.is_missing.sum())
    if missing_count:
        table = table.take(~target.is_missing)
        y = y[~target.is_missing]
    sample_weight = read_weights(table, metadata.weight) if metadata.weight else None
    groups, group_names = read_groups(table, metadata.group, diagnostics) if metadata.group else (None, ())
    order = read_order(table, metadata.order_by) if metadata.order_by else None
    return LabeledTable(
        table=table.drop({target.name}),
        target=target.name,
        task=decision.task,
        reason=decision.reason,
        is_task_inferred=decision.is_inferred,
        y=y,
        classes=target.classes,
        sample_weight=sample_weight,
        groups=groups,
        group_names=group_names,
        order=order,
        missing_target_count=missing_count,
        missing_target_values=target.missing_values,
        target_diagnostics=tuple(diagnostics),
    )
