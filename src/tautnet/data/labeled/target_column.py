"""The rules for a target's cells, in a file or from Python: its task, its classes, and the rows that have none."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tautnet.common.diagnostics import Diagnostic, OptionFormatter, format_keyword, select_examples
from tautnet.common.errors import ArgumentError, InputError, UnknownNameError
from tautnet.common.limits import check_limit
from tautnet.data.labeled.tasks import MAX_NUMERIC_CLASSES
from tautnet.data.labels import make_label_array
lazy from tautnet.data.preprocessing.sentinels import (
    find_target_sentinels,
    format_number,
    match_codes,
    split_missing_values,
)
lazy from tautnet.data.schema.categories import MISSING, UNSEEN, CategoryMatcher, count_categories
lazy from tautnet.data.schema.columns import CategoricalColumn
lazy from tautnet.data.schema.names import normalize_text

type MissingValues = tuple[float | str, ...]

MAX_UNSEEN_FRACTION = 0.5  # of the rows; with more, the labels are probably from another column


@dataclass(frozen=True, kw_only=True)
class MissingTarget(Diagnostic):
    kind: ClassVar[str] = "missing_target"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return f"Dropped {self.count:,} row(s) whose {self.column!r} is missing{self.format_examples()}."


@dataclass(frozen=True, kw_only=True)
class TargetSentinel(Diagnostic):
    kind: ClassVar[str] = "target_sentinel"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return (
            f"Dropped {self.count:,} row(s) whose {self.column!r} is {' or '.join(self.examples)}, which repeats far "
            f"outside the other values, like a code for a missing value. {format_option('missing')} sets the codes."
        )


@dataclass(frozen=True, kw_only=True)
class RespelledLabels(Diagnostic):
    kind: ClassVar[str] = "respelled_labels"

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        return (
            f"Matched {self.count:,} label(s) in {self.column!r} to a class with a different spelling"
            f"{self.format_examples()}."
        )


@dataclass(frozen=True, kw_only=True)
class UnseenLabels(Diagnostic):
    kind: ClassVar[str] = "unseen_labels"
    is_dropped: bool = False

    def format(self, format_option: OptionFormatter = format_keyword) -> str:
        outcome = "They are left out of the scores" if self.is_dropped else "They count as wrong predictions"
        return (
            f"{self.column!r} has {self.count:,} label(s) that training never had{self.format_examples()}. {outcome}."
        )


class TargetColumn(NamedTuple):
    name: str
    classes: tuple[Any, ...]  # sorted; empty for regression
    values: NDArray[Any]  # each row's label or number, which is arbitrary where `is_missing`
    is_missing: NDArray[np.bool_]
    diagnostics: tuple[Diagnostic, ...] = ()
    missing_values: MissingValues = ()  # the codes that were applied, whether specified or detected


def validate_missing_values(missing: object) -> MissingValues | None:
    """Return the argument `missing` as a tuple. None means that codes are detected."""
    if missing is None:
        return None
    values: list[Any] = list(missing) if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
    if not all(isinstance(value, str | int | float | np.integer | np.floating) for value in values):
        raise ArgumentError("missing", f"must be a list of numbers or strings, but is {missing!r:.60}.")
    values = [value for value in values if isinstance(value, str) or np.isfinite(value)]  # the rest always are missing
    return tuple(value if isinstance(value, str) else float(value) for value in values)


def read_numeric_target(name: str, values: NDArray[Any], missing: MissingValues | None) -> TargetColumn:
    """Mark the `values` that are not finite, or are among `missing`. If that is None, sentinels are detected."""
    is_missing = ~np.isfinite(values)
    sentinels = find_target_sentinels(values) if missing is None else ()
    if missing:
        is_missing |= match_codes(values, split_missing_values(missing)[0])
    diagnostics = _diagnose_missing(name, is_missing, values[is_missing & ~np.isnan(values)])
    if sentinels:
        is_sentinel = match_codes(values, sentinels)
        is_missing |= is_sentinel
        examples = tuple(map(format_number, sentinels))
        diagnostics.append(TargetSentinel(column=name, count=int(is_sentinel.sum()), examples=examples))
    return TargetColumn(name, (), values, is_missing, tuple(diagnostics), missing or sentinels)


def find_classes(column: CategoricalColumn, description: str, missing: MissingValues = ()) -> list[str]:
    """Return the classes of `column`, without missing values and rare spelling variants."""
    class_counts, _, _ = count_categories(column)
    class_counts = {label: count for label, count in class_counts.items() if not is_missing_code(label, missing)}
    remedy = "Choose another target, or set the task to regression if it holds numbers."
    try:
        check_limit("classes", len(class_counts), description)
    except InputError as error:
        raise InputError(str(error), remedy=remedy) from None
    if len(class_counts) > MAX_NUMERIC_CLASSES and max(class_counts.values()) == 1:
        raise InputError(f"{description} has a different label in every row, like an ID.", remedy=remedy)
    return list(class_counts)


def read_class_target(
    name: str, column: CategoricalColumn, classes: Sequence[str], missing: MissingValues = ()
) -> TargetColumn:
    """Match the cells of `column` to `classes`. A label that matches none keeps its own text."""
    raw_value_classes, is_respelled = CategoryMatcher(classes).match(column.raw_values)
    raw_value_labels = []
    for index, raw_value in enumerate(column.raw_values):
        if is_missing_code(raw_value, missing):
            raw_value_classes[index] = MISSING
        class_index = raw_value_classes[index]
        raw_value_labels.append(normalize_text(raw_value) if class_index in (MISSING, UNSEEN) else classes[class_index])

    raw_values = np.array(column.raw_values, object)
    raw_value_counts = column.count_raw_values()
    is_missing_value = (raw_value_classes == MISSING) & (raw_value_counts > 0)
    is_missing = is_missing_value[column.codes]
    diagnostics = _diagnose_missing(
        name, is_missing, (value for value in raw_values[is_missing_value] if value.strip())
    )
    is_respelled &= raw_value_counts > 0
    if is_respelled.any():
        count = int(raw_value_counts[is_respelled].sum())
        examples = select_examples(raw_values[is_respelled])
        diagnostics.append(RespelledLabels(column=name, count=count, examples=examples))
    values = make_label_array(raw_value_labels)[column.codes]
    return TargetColumn(name, tuple(classes), values, is_missing, tuple(diagnostics), missing)


def find_unseen_labels(target: TargetColumn) -> NDArray[np.bool_]:
    """Return a mask of the rows whose label is not among the classes. Raise InputError if most rows have one."""
    known_labels = set(target.classes)
    is_unseen = np.fromiter((label not in known_labels for label in target.values.tolist()), bool, len(target.values))
    is_unseen &= ~target.is_missing
    unseen_count = int(is_unseen.sum())
    if unseen_count > MAX_UNSEEN_FRACTION * np.count_nonzero(~target.is_missing):
        error = UnknownNameError("label", target.values.item(is_unseen.argmax()), map(str, target.classes))
        raise InputError(f"{target.name!r} has {unseen_count:,} row(s) whose label is not among the classes. {error}")
    return is_unseen


def drop_unseen_labels(target: TargetColumn) -> TargetColumn:
    """Mark the rows whose label is not among the classes as missing: a network cannot compute a loss for them."""
    is_unseen = find_unseen_labels(target)
    if not is_unseen.any():
        return target
    examples = select_examples(target.values[is_unseen])
    diagnostic = UnseenLabels(column=target.name, count=int(is_unseen.sum()), examples=examples, is_dropped=True)
    return target._replace(is_missing=target.is_missing | is_unseen, diagnostics=(*target.diagnostics, diagnostic))


def _diagnose_missing(name: str, is_missing: NDArray[np.bool_], examples: Iterable[object]) -> list[Diagnostic]:
    if not is_missing.any():
        return []
    return [MissingTarget(column=name, count=int(is_missing.sum()), examples=select_examples(examples))]


def is_missing_code(label: str, missing: MissingValues) -> bool:
    if not missing:
        return False
    numbers, texts = split_missing_values(missing)
    return normalize_text(label) in texts or not set(split_missing_values(label)[0]).isdisjoint(numbers)
