"""The one test for divergence, which tells it from a loss that is merely large."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tautnet.backends.dataset import Dataset, RowIndices
from tautnet.training.parameters import DeviceNetwork

DIVERGENCE_FACTOR = 100  # times the reference loss
DIVERGENCE_EPOCHS = 3
FINAL_CHECK_ROWS = 256


class Divergence(NamedTuple):
    epoch: int  # in which it was detected, from 1
    loss: float


class DivergenceMonitor:
    """Compares losses with a reference, such as the loss at the start of training.

    `get_reference_loss(exact)` may return a cheap underestimate unless `exact`. Divergence is reported only
    after a call with `exact=True`.
    """

    def __init__(self, get_reference_loss: Callable[[bool], float]) -> None:
        self._get_reference_loss = get_reference_loss

    def _get_limit(self, exact: bool) -> float:
        return DIVERGENCE_FACTOR * self._get_reference_loss(exact)

    def has_diverged(self, epoch_losses: Sequence[float]) -> bool:
        """Return whether the latest loss overflowed, or the last few stay above the limit without falling fast."""
        return _exceeds(epoch_losses, self._get_limit(False)) and _exceeds(epoch_losses, self._get_limit(True))

    def find_diverged_final_loss(
        self,
        network: DeviceNetwork,
        dataset: Dataset,
        row_indices: RowIndices,
        sample_indices: RowIndices,
        thread_count: int = 1,
    ) -> float | None:
        """Return the final mean loss if it is above the limit. `sample_indices` are a few of the rows, or none.

        Each loss of training is measured before its step, so none of them shows a last step that ruins the network.
        """
        if len(sample_indices) and network.compute_mean_loss(dataset, sample_indices) <= self._get_limit(False):
            return None
        loss = network.compute_mean_loss(dataset, row_indices, thread_count)
        return None if loss <= self._get_limit(True) else loss


def _exceeds(epoch_losses: Sequence[float], limit: float) -> bool:
    if epoch_losses[-1] <= limit:
        return False
    latest = epoch_losses[-DIVERGENCE_EPOCHS:]
    is_stuck = len(latest) == DIVERGENCE_EPOCHS and min(latest) > limit and latest[-1] > latest[0] / 2
    return is_stuck or not math.isfinite(latest[-1])
