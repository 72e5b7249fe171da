"""Targets: the conversion between the user's y and the network's outputs.

`y_true` is the validated y: class indices, or float64 values in the user's units with the output's shape.
`y_score` is a prediction in the same terms: a probability for each class or label, or regression values.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from tautnet.common.errors import ArgumentError, InputError
from tautnet.common.limits import check_limit
from tautnet.data.arrays import as_finite_array, format_first_invalid
from tautnet.data.labels import as_target_array, check_label_types, make_label_array, select_positive_index
from tautnet.ir.tensor import Shape
from tautnet.layers.losses import Loss
lazy from tautnet.data.labeled.tasks import Task

type Array = NDArray[Any]
# Annotations use this closed union, so that a `match` over the targets is checked for exhaustiveness.
type Target = ClassTarget | MultilabelTarget | RegressionTarget

_BASELINE_SAMPLE_ROWS = 4096


class BaseTarget(ABC):
    """The interface of all targets. The defaults suit a target with one number for each output unit."""

    task: ClassVar[Task]
    shape: Shape  # of the network's output for one row

    @property
    def is_regression(self) -> bool:
        return self.task == "regression"

    @property
    def is_per_step(self) -> bool:
        """Whether there is a target at every step of a sequence."""
        return len(self.shape) == 2

    @property
    def is_single_label(self) -> bool:
        """Whether each row, rather than each step of a sequence, has exactly one class."""
        return False

    @property
    def positive_index(self) -> int | None:
        """The class that F1, decision thresholds and calibration refer to. None unless there are two classes."""
        return None

    @abstractmethod
    def validate(self, y: object) -> Array:
        """Return `y` as `y_true`, or raise InputError."""

    @abstractmethod
    def encode(self, y_true: Array, dtype: str) -> Array:
        """Return the targets that the loss receives."""

    @abstractmethod
    def decode(self, outputs: Array) -> Array:
        """Return `y_score` for the network's `outputs`."""

    @abstractmethod
    def predict(self, y_score: Array) -> Array:
        """Return the predictions in the format of the user's y."""

    @abstractmethod
    def estimate_baseline_loss(self, encoded: Array) -> float:
        """Return the approximate loss of an untrained network on the `encoded` targets."""

    def get_strata(self, y: object) -> Array | None:
        """Return each row's class index, or None if a split cannot be stratified."""
        return self.validate(y) if self.is_single_label else None

    def fit_scaling(self, y_true: Array) -> Self:
        """Return a target that standardizes `y_true`. Only regression targets are scaled."""
        return self

    def compute_constant_score(self, y_true: Array, weights: Array) -> Array:
        """Return the constant baseline's `y_score`, of shape (units,). `weights` has the shape of `y_true`."""
        return np.asarray(np.average(y_true, tuple(range(y_true.ndim - 1)), weights))

    def compute_constant_outputs(self, encoded: Array, sample_weight: Array | None) -> NDArray[np.float64]:
        """Return the constant baseline's last-layer outputs, for `encoded` targets of shape (rows, width)."""
        return np.asarray(np.average(encoded.astype(np.float64), 0, sample_weight))


@dataclass(frozen=True, eq=False)
class ClassTarget(BaseTarget):
    """One class for each row, or for each step of a sequence."""

    task: ClassVar[Task] = "classification"
    labels: Array
    shape: Shape  # one unit for each class, or a single unit for two classes
    is_first_class_positive: bool = False

    @property
    def positive_index(self) -> int | None:
        if len(self.labels) != 2:
            return None
        return 0 if self.is_first_class_positive else 1

    @property
    def is_single_label(self) -> bool:
        return len(self.shape) == 1

    def validate(self, y: object) -> Array:
        provided = _validate_labels(y, self.shape)
        class_count = len(self.labels)
        are_indices = provided.dtype.kind == "i" and np.array_equal(self.labels, np.arange(class_count))
        if are_indices and provided.size and 0 <= provided.min() <= provided.max() < class_count:  # skips the search
            return provided.astype(np.intp)

        class_indices = self.find_class_indices(provided)
        is_unknown = class_indices < 0
        if is_unknown.any():
            invalid = format_first_invalid("y", provided, is_unknown)
            raise InputError(f"{invalid}, which is not among the classes {self.labels.tolist()}.")
        return class_indices

    def find_class_indices(self, labels: Array) -> NDArray[np.intp]:
        """Return the class index of each of `labels`, or -1 if it is not a class."""
        if labels.dtype.kind in "fiub" and self.labels.dtype.kind in "fiub":
            order = np.argsort(self.labels)
            positions = np.searchsorted(self.labels, labels, sorter=order)
            class_indices = order[np.minimum(positions, len(order) - 1)]
            return np.where(self.labels[class_indices] == labels, class_indices, -1)
        indices_by_label = {label: index for index, label in enumerate(self.labels.tolist())}
        indices = [indices_by_label.get(label, -1) for label in labels.ravel().tolist()]
        return np.array(indices, np.intp).reshape(labels.shape)

    def encode(self, y_true: Array, dtype: str) -> Array:
        return y_true[..., None].astype(dtype, order="C")

    def decode(self, outputs: Array) -> Array:
        return np.concatenate([1 - outputs, outputs], axis=-1) if self.shape[-1] == 1 else outputs

    def predict(self, y_score: Array) -> Array:
        return np.asarray(self.labels[y_score.argmax(axis=-1)])

    def estimate_baseline_loss(self, encoded: Array) -> float:
        return math.prod(self.shape[:-1]) * math.log(len(self.labels))

    def compute_constant_score(self, y_true: Array, weights: Array) -> Array:
        weights = weights.ravel()
        return np.asarray(np.bincount(y_true.ravel(), weights, minlength=len(self.labels)) / weights.sum())

    def compute_constant_outputs(self, encoded: Array, sample_weight: Array | None) -> NDArray[np.float64]:
        counts = np.bincount(encoded[:, 0].astype(np.intp), sample_weight, minlength=len(self.labels))
        logits = np.log(counts + 0.5)  # smoothed, because a class may be absent
        return np.asarray(logits - logits.mean())


@dataclass(frozen=True, eq=False)
class MultilabelTarget(BaseTarget):
    """An independent binary target, or a probability, for each output unit."""

    task: ClassVar[Task] = "classification"
    labels: ClassVar[None] = None
    shape: Shape

    def validate(self, y: object) -> Array:
        values = as_finite_array("y", y, "float64")
        is_out_of_range = (values < 0) | (values > 1)
        if is_out_of_range.any():
            invalid = format_first_invalid("y", values, is_out_of_range)
            raise InputError(f"{invalid}, but binary_cross_entropy needs targets from 0 to 1.")
        return _reshape_rows(values, self.shape)

    def encode(self, y_true: Array, dtype: str) -> Array:
        return y_true.astype(dtype, copy=False)

    def decode(self, outputs: Array) -> Array:
        return outputs

    def predict(self, y_score: Array) -> Array:
        return (y_score > 0.5).astype(int)

    def estimate_baseline_loss(self, encoded: Array) -> float:
        return math.prod(self.shape[:-1])


@dataclass(frozen=True, eq=False)
class RegressionTarget(BaseTarget):
    """A real number, or a count, for each output unit."""

    task: ClassVar[Task] = "regression"
    labels: ClassVar[None] = None
    shape: Shape
    is_flat: bool  # whether y had no trailing axis of length 1; predictions then have none either
    is_count: bool = False
    center: Array | None = None  # the network learns (y − center) / scale
    scale: Array | None = None

    def validate(self, y: object) -> Array:
        values = as_finite_array("y", y, "float64")
        if self.is_count and (values < 0).any():
            invalid = format_first_invalid("y", values, values < 0)
            raise InputError(f"{invalid}, but the Poisson loss needs targets of 0 or more.")
        return _reshape_rows(values, self.shape)

    def fit_scaling(self, y_true: Array) -> Self:
        rows = y_true.reshape(-1, self.shape[-1])
        magnitude = np.maximum(np.abs(rows).max(axis=0), np.finfo(float).tiny)
        normalized = rows / magnitude  # so that the squares do not overflow
        mean = normalized.mean(axis=0) * magnitude
        if self.is_count:  # not centered, so that counts stay non-negative
            center = np.zeros_like(mean)
            scale = mean
        else:
            center = mean
            scale = normalized.std(axis=0) * magnitude
        return replace(self, center=center, scale=np.where(scale > 0, scale, 1))

    def encode(self, y_true: Array, dtype: str) -> Array:
        scaled = y_true if self.scale is None else (y_true - self.center) / self.scale
        return as_finite_array("y", scaled, dtype)

    def decode(self, outputs: Array) -> Array:
        if self.scale is None:
            return outputs
        with np.errstate(over="ignore"):  # callers reject non-finite values
            return np.asarray(outputs * self.scale + self.center)

    def predict(self, y_score: Array) -> Array:
        return y_score[..., 0] if self.is_flat else y_score

    def estimate_baseline_loss(self, encoded: Array) -> float:
        sample = encoded[:: len(encoded) // _BASELINE_SAMPLE_ROWS + 1]
        magnitude = float(np.abs(sample).mean(dtype=np.float64))
        return math.prod(self.shape) * max(magnitude, 0.5 * magnitude * magnitude)


def infer_target(
    y: object, shape: Shape, loss: Loss, classes: Sequence[object] = (), positive: object = None
) -> Target:
    """Return the target for `y`, given the network's output `shape` and `loss`.

    `classes` fixes the label order, and `positive` is the label of the positive class.
    """
    values = as_target_array(y)
    if not values.size:
        raise InputError(f"y has the shape {values.shape}, so there is nothing to learn from.")
    target: Target
    if loss.target_kind in ("numbers", "counts"):
        target = RegressionTarget(shape, is_flat=values.ndim == len(shape), is_count=loss.target_kind == "counts")
    elif loss.target_kind == "flags" and (shape[-1] > 1 or _has_fractions(values)):
        target = MultilabelTarget(shape)
    else:
        labels = _infer_labels(values, shape, loss, classes)
        return ClassTarget(labels, shape, is_first_class_positive=select_positive_index(labels, values, positive) == 0)
    if positive is not None:
        raise ArgumentError("positive", "needs a target with two classes, but this one holds numbers.")
    return target


def _has_fractions(values: Array) -> bool:
    return values.dtype.kind == "f" and bool((values != np.rint(values)).any())


def _find_labels(y: Array, shape: Shape) -> Array:
    """Return the sorted distinct labels of `y`."""
    labels = _validate_labels(y, shape)
    if labels.dtype == object:
        return make_label_array(sorted(set(labels.ravel().tolist())))
    if _has_fractions(labels):
        invalid = format_first_invalid("y", labels, labels != np.rint(labels))
        raise InputError(f"{invalid}, which is not a class.", remedy="For regression, use loss='squared'.")
    # return_counts keeps np.unique from importing numpy.ma, which takes 10 ms.
    return np.unique(labels, return_counts=True)[0]


def _infer_labels(y: Array, shape: Shape, loss: Loss, classes: Sequence[object]) -> Array:
    labels = make_label_array(classes) if len(classes) else _find_labels(y, shape)
    if labels.dtype.kind in "iuf" and y.dtype.kind in "iuf" and len(classes):
        labels = labels.astype(y.dtype)
    check_limit("classes", len(labels), "y")
    if len(labels) < 2:
        raise InputError(f"y is {labels.item(0)!r} in every row, so there is nothing to learn.")

    unit_count = shape[-1]
    is_multiclass = loss.target_kind == "classes"
    are_indices = labels.dtype.kind in "iuf" and 0 <= labels.min() <= labels.max() < unit_count
    if is_multiclass and are_indices and len(labels) < unit_count:  # some class indices do not occur in y
        labels = np.arange(unit_count).astype(np.result_type(labels, np.min_scalar_type(unit_count)))
    if len(labels) != (unit_count if is_multiclass else 2):
        raise InputError(
            f"y has {len(labels)} classes, but the last layer has {unit_count} unit(s) and the loss is {loss.name!r}.",
            remedy=f"End the network with Dense({len(labels)}) and use loss='cross_entropy'.",
        )
    return labels


def _match_sequence_length(y: Array, shape: Shape) -> Shape:
    """Return `shape` with the step count of `y`: a network with per-step outputs accepts sequences of any length."""
    return (y.shape[1], shape[1]) if len(shape) == 2 and y.ndim > 1 else shape


def _reshape_rows(y: Array, shape: Shape) -> Array:
    """Return `y` with rows of `shape`. A trailing axis of length 1 is optional in `y`."""
    shape = _match_sequence_length(y, shape)
    if y.ndim > 0 and shape in (y.shape[1:], (*y.shape[1:], 1)):
        return y.reshape(len(y), *shape)
    remedy = ""
    if y.ndim < len(shape):
        remedy = "For one output per row, use Flatten, a global pool or the last state."
    elif y.ndim == len(shape) and shape[-1] > 1:
        remedy = "For classes, give the network loss='cross_entropy'."
    raise InputError(
        f"y has the shape {y.shape}, but the network's output for each row has the shape {shape}.", remedy=remedy
    )


def _validate_labels(y: object, shape: Shape) -> Array:
    """Return one label for each row, or for each step of a sequence. One-hot rows become class indices."""
    labels = as_target_array(y)
    if labels.shape[1:] == _match_sequence_length(labels, shape) and shape[-1] > 1:
        return _decode_one_hot(labels)
    labels = _reshape_rows(labels, (*shape[:-1], 1))[..., 0]
    if labels.dtype == object:
        check_label_types(labels)
        is_string = np.vectorize(lambda label: isinstance(label, str), otypes=[bool])(labels)
        if is_string.any() and not is_string.all():
            invalid = format_first_invalid("y", labels, ~is_string)
            raise InputError(f"{invalid}, but other labels are text.", remedy="Every row needs a label.")
        if is_string.any():
            return labels
        labels = np.array(labels.tolist())
    if labels.dtype.kind not in "UTiub":
        as_finite_array("y", labels, "float64")
    return labels


def _decode_one_hot(y: Array) -> Array:
    values = as_finite_array("y", y, "float64")
    is_invalid = ((values != 0) & (values != 1)).any(axis=-1) | (values.sum(axis=-1) != 1)
    if is_invalid.any():
        row_index = np.argwhere(is_invalid)[0, 0]
        raise InputError(
            f"y has a column for each class, but row {row_index} does not hold one 1 among 0s.",
            remedy="Give one label for each row, or use loss='binary_cross_entropy' for several.",
        )
    return np.asarray(values.argmax(axis=-1))
