"""Task inference: whether a target calls for classification or regression."""

from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tautnet.common.errors import get_by_name

type Task = Literal["classification", "regression"]

MAX_NUMERIC_CLASSES = 10


class TaskDecision(NamedTuple):
    task: Task
    reason: str  # for display only: completes "Classification, because ..."
    is_inferred: bool = True  # False if the user or a trained model specified the task

    @classmethod
    def from_request(cls, task: Task) -> Self:
        return cls(task, "that was asked for", is_inferred=False)


def validate_task(task: object) -> Task | None:
    tasks: dict[str, Task] = {"classification": "classification", "regression": "regression"}
    return None if task is None else get_by_name("task", task, tasks)


def infer_numeric_task(
    distinct_values: NDArray[np.float64], row_count: int, name: str, max_classes: float = MAX_NUMERIC_CLASSES
) -> TaskDecision:
    """Infer the task from the sorted `distinct_values` of the target column `name`."""
    if len(distinct_values) == 2 and np.isfinite(distinct_values).all():
        return TaskDecision("classification", f"{name!r} has just two values")
    if (distinct_values != np.rint(distinct_values)).any():
        return TaskDecision("regression", f"{name!r} holds measured numbers")
    if _are_class_indices(distinct_values, row_count, max_classes):
        value_range = f"{distinct_values[0]:.0f} to {distinct_values[-1]:.0f}"
        return TaskDecision("classification", f"{name!r} holds just the whole numbers {value_range}")
    return TaskDecision("regression", f"{name!r} holds {len(distinct_values):,} different numbers")


def _are_class_indices(distinct_values: NDArray[np.float64], row_count: int, max_classes: float) -> bool:
    """Return whether the values count up from -1, 0 or 1, unlike scores from 3 to 9 or prices of 100 and 250."""
    class_count = len(distinct_values)
    are_consecutive = 0 < class_count <= max_classes and bool((np.diff(distinct_values) == 1).all())
    return are_consecutive and distinct_values[0] in (-1, 0, 1) and row_count >= 2 * class_count
