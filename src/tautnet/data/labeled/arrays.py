"""The targets of an .npz file, and their task."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.data.io.npz import NpzFile
from tautnet.data.labeled.tasks import TaskDecision, infer_numeric_task
from tautnet.data.sequences import forward_fill_padding, get_sequence_mask


def read_targets(file: NpzFile, name: str, X: NDArray[Any], per_step: bool, part: str = "train") -> NDArray[Any]:
    """Read the targets of `X`. Values at padded steps are overwritten, so that they do not count as classes."""
    y = file.read(name, part, len(X))
    sequence_mask = get_sequence_mask(X)
    if per_step and sequence_mask is not None and y.shape[:2] == sequence_mask.shape:
        y = forward_fill_padding(y, sequence_mask)
    return y[..., 0] if y.shape[_count_leading_axes(per_step) :] == (1,) else y


def is_one_hot(y: NDArray[Any], per_step: bool) -> bool:
    if y.ndim != _count_leading_axes(per_step) + 1 or y.dtype.kind not in "fiub":
        return False
    return bool(np.isin(y, (0, 1)).all() and (y.sum(-1) == 1).all())


@np.errstate(invalid="ignore")  # signaling NaNs would warn; every NaN is rejected later
def infer_array_task(y: NDArray[Any], name: str, per_step: bool) -> TaskDecision:
    if y.dtype.kind not in "fiu":
        return TaskDecision("classification", f"{name!r} holds labels")
    if is_one_hot(y, per_step):
        return TaskDecision("classification", f"{name!r} has one 1 in every row")
    if y.ndim > _count_leading_axes(per_step):
        return TaskDecision("regression", f"{name!r} holds several numbers for each row")
    # Unlike a table, an image dataset often has dozens of numbered classes.
    return infer_numeric_task(np.unique(y).astype(np.float64), y.size, name, max_classes=math.inf)


def _count_leading_axes(per_step: bool) -> int:
    """Return the number of axes that index a single target: rows, and also steps if `per_step`."""
    return 2 if per_step else 1
