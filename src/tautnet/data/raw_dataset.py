"""Features, targets and sample weights as the user provides them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.common.diagnostics import Diagnostic
from tautnet.common.errors import ArgumentError, InputError
from tautnet.data.arrays import as_features, as_rows, as_sample_weight, is_sparse
from tautnet.data.labeled.tasks import Task, TaskDecision
from tautnet.data.labels import as_target_array
from tautnet.data.sequences import get_sequence_mask, pad_targets
from tautnet.data.targets import Target, infer_target
from tautnet.layers.network import Network
lazy from tautnet.data.io.options import ReadOptions
lazy from tautnet.data.io.table import Table, read_table
lazy from tautnet.layers.embedding import Embedding


def is_typed_table(X: object) -> bool:
    """Return whether `X` is a `Table`. Unlike `isinstance`, this does not import the table code."""
    return hasattr(X, "get_stored_indices")


def is_table(X: object) -> bool:
    """Return whether `X` is a `Table`, a pandas, Polars or PyArrow table, or a list of dicts."""
    if isinstance(X, np.ndarray):
        return False
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], Mapping)
    # On an instance, `columns` may be costly: a Polars LazyFrame resolves its schema.
    return hasattr(type(X), "columns") or is_typed_table(X)


def get_series_name(y: Any) -> str | None:
    """Return the name of a series, or of the only column of a data frame."""
    names = [getattr(y, "name", None)]
    if is_table(y):
        names = list(getattr(y, "column_names", None) or getattr(y, "columns", ()))
    return names[0] if len(names) == 1 and isinstance(names[0], str) and names[0] else None


def check_target_not_in_features(X: Any, y: Any) -> None:
    """Reject a call like `train(network, frame, frame["price"])`, which would learn to copy the column."""
    name = get_series_name(y)
    if name is None or not hasattr(y, "equals") or not hasattr(X, "equals") or name not in getattr(X, "columns", ()):
        return
    if (y[name] if is_table(y) else y).equals(X[name]):
        raise InputError(
            f"The target {name!r} is also a column of X, which is target leakage.", remedy="Drop it from X."
        )


@dataclass(frozen=True, eq=False)
class RawDataset:
    """Rows and their targets before preprocessing. `classes` fixes the order of the labels.

    The constructor converts `X` to a `Table` or an array, unless it is sparse, and `y` and `sample_weight` to arrays.
    """

    X: Any
    y: Any
    sample_weight: Any = None
    classes: Sequence[object] = ()
    _: KW_ONLY
    task_decision: TaskDecision | None = None
    target_name: str | None = None
    positive: object = None  # the label that the user specified as the positive class
    missing: tuple[float | str, ...] | None = None  # the missing-value codes that the user specified
    missing_target_values: tuple[float | str, ...] = ()  # those that apply to y, whether specified or detected
    target_diagnostics: tuple[Diagnostic, ...] = ()

    def __post_init__(self) -> None:
        if isinstance(self.y, str):
            raise InputError(
                f"y is the text {self.y!r:.60}.", remedy="Give the target's values, and leave its column out of X."
            )
        X = self.X
        if is_table(X):
            X = X if isinstance(X, Table) else read_table(X, ReadOptions(missing=self.missing))
        elif not is_sparse(X):
            X = as_rows(X)
        sequence_mask = get_sequence_mask(X)
        y = as_target_array(self.y if sequence_mask is None else pad_targets(self.y, sequence_mask))
        x_shape = (len(X),) if is_table(X) else X.shape
        if x_shape[:1] != y.shape[:1] or not y.size or not y.ndim:
            raise InputError(
                f"X has the shape {x_shape} and y has {y.shape}, but they need the same number of rows, at least 1."
            )
        object.__setattr__(self, "X", X)
        object.__setattr__(self, "y", y)
        if self.sample_weight is not None:
            object.__setattr__(self, "sample_weight", as_sample_weight(self.sample_weight, len(y)))

    @classmethod
    def from_argument(
        cls, parameter: str, argument: object, missing: tuple[float | str, ...] | None = None
    ) -> RawDataset:
        """Convert the `argument` for `parameter`, such as `validation`, after the caller has ruled out a fraction."""
        if isinstance(argument, RawDataset):
            return argument
        if not isinstance(argument, tuple | list) or len(argument) not in (2, 3):
            raise ArgumentError(
                parameter, f"must be a fraction of the rows, (X, y) or (X, y, sample_weight), but is {argument!r:.60}."
            )
        return cls(*argument, missing=missing)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def task(self) -> Task | None:
        return None if self.task_decision is None else self.task_decision.task

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """What reading X and y dropped, replaced or doubted."""
        table_diagnostics = self.X.diagnostics if is_table(self.X) else ()
        return (*table_diagnostics, *self.target_diagnostics)

    def get_weighted_indices(self) -> NDArray[np.int64]:
        """Return the indices of rows with a nonzero weight. Other rows may hold anything, and are never used."""
        return np.arange(len(self)) if self.sample_weight is None else np.flatnonzero(self.sample_weight)

    def get_y_true(self, target: Target) -> NDArray[Any]:
        """Return the validated targets. Rows of weight 0 get another row's, because a placeholder could overflow."""
        y_true = target.validate(self.y)
        if self.sample_weight is None or self.sample_weight.all():
            return y_true
        row_indices = np.where(self.sample_weight > 0, np.arange(len(self)), self.sample_weight.argmax())
        return np.asarray(y_true[row_indices])

    def get_row_numbers(self) -> NDArray[np.int64]:
        """Return each row's number for messages: 1-based, and counting a file's rows that have no target."""
        stored_indices = self.X.get_stored_indices(slice(None)) if is_table(self.X) else slice(None)
        return 1 + (np.arange(len(self)) if isinstance(stored_indices, slice) else stored_indices)


def infer_network_target(network: Network, dataset: RawDataset) -> Target:
    """Return the target that matches the output shape and loss of `network` on `dataset`."""
    X = dataset.X
    if is_table(X):
        # The encoded width is not known yet, and only an Embedding restricts it.
        input_shape = (len(X.names) if isinstance(network.layers[0], Embedding) else 1,)
    else:
        if X.ndim < 2 or 0 in X.shape:
            as_features(X, "float64")  # raises the error that explains the invalid shape
        input_shape = tuple(X.shape[1:])
    output_shape = network.infer_shapes(input_shape)[-1]
    y = dataset.y
    if dataset.target_diagnostics:  # a row without a target holds a copy of another's, which must not be counted
        y = y[dataset.get_weighted_indices()]
    return infer_target(y, output_shape, network.loss, dataset.classes, dataset.positive)
