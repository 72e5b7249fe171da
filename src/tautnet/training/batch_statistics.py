"""Sets the statistics that `BatchNorm` predicts with to those of the current weights.

Moving averages lag behind the weights, and in a short run they also keep much of their initial values.
"""

import numpy as np

from tautnet.backends.dataset import Dataset, RowIndices
from tautnet.layers.batch_norm import BatchNorm
from tautnet.training.parameters import DeviceNetwork
from tautnet.training.state import ObjectiveFunction

MAX_SAMPLE_ROWS = 4096
MAX_SAMPLE_ACTIVATIONS = 1 << 24  # bounds the memory, since the sample is one batch


class BatchStatisticsEstimator:
    """Estimates the statistics by one pass in training mode, on a copy of `network`, over a sample of the rows."""

    def __init__(self, network: DeviceNetwork, dataset: Dataset, row_indices: RowIndices, batch_size: int) -> None:
        self._momentum_by_path = {
            path: leaf.layer.momentum
            for leaf in network.spec.leaves
            if isinstance(leaf.layer, BatchNorm)
            for path, parameter in leaf.parameters.items()
            if not parameter.trainable
        }
        row_limit = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_ACTIVATIONS // network.spec.signature.activations_per_row)
        row_count = min(len(row_indices), max(row_limit, batch_size))
        sample_indices = np.sort(np.random.default_rng(0).choice(row_indices, row_count, replace=False))
        self._copy = network.copy()
        self._run_training_pass = ObjectiveFunction(self._copy, dataset, sample_indices, training=True)

    def update(self, network: DeviceNetwork, thread_count: int) -> None:
        arrays = dict(network.buffer.read())
        self._copy.buffer.write(arrays | {path: np.zeros_like(arrays[path]) for path in self._momentum_by_path})
        self._run_training_pass(thread_count=thread_count)
        averages = self._copy.buffer.read()
        with np.errstate(over="ignore"):  # the trainer rejects parameters that are not finite
            for path, momentum in self._momentum_by_path.items():
                arrays[path] = averages[path] / (1 - momentum)  # one update from 0 gives that fraction of the statistic
        network.buffer.write(arrays)
