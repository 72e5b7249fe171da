"""What a training step changes: the parameters and the optimizer's state."""

import numpy as np
from numpy.typing import NDArray

from tautnet.backends.base import CompiledJob, EpochChunk, JobSpec, LossQuery, ParameterBuffer
from tautnet.backends.dataset import Dataset, RowIndices
from tautnet.optim.optimizers import Optimizer
from tautnet.optim.update import StepConfig, StepHyperparameters
from tautnet.training.graphs import get_step_graphs
from tautnet.training.parameters import DeviceNetwork


class TrainState:
    """The optimizer's state starts at zero, unless `optimizer_state` continues an earlier one."""

    def __init__(
        self, network: DeviceNetwork, config: StepConfig, optimizer_state: ParameterBuffer | None = None
    ) -> None:
        self.device_network = network
        self.config = config
        if optimizer_state is None:
            optimizer_state = network.backend.allocate(network.spec.signature, config.optimizer.state_count)
        self.optimizer_state = optimizer_state

    def compile_job(
        self, dataset: Dataset, batch_ends: NDArray[np.int64], validation: LossQuery | None = None
    ) -> CompiledJob:
        """Return the job that trains this state on `dataset`, in batches that end at `batch_ends`."""
        network = self.device_network
        spec = network.spec.with_input_shape(dataset.features.shape[1:])
        graphs = get_step_graphs(spec, self.config, dataset.input_format, dataset.sample_weight is not None)
        job_spec = JobSpec(graphs, network.buffer, self.optimizer_state, dataset, batch_ends, validation)
        return network.backend.compile_job(job_spec)


# It changes no parameter, and keeps the gradient, penalties included, as its state.
_GRADIENT_RECORDER = Optimizer(1, lambda gradient, _state: (0, gradient), lambda hyperparameters: ())  # type: ignore[arg-type,return-value]


class ObjectiveFunction:
    """The mean loss plus the penalties, and its gradient, at whatever parameters `network` holds when it is called."""

    def __init__(
        self, network: DeviceNetwork, dataset: Dataset, row_indices: RowIndices | None = None, training: bool = False
    ) -> None:
        self._row_order = dataset.validate_row_indices(row_indices)[None]
        self._state = TrainState(network, StepConfig(_GRADIENT_RECORDER, training=training, reports_penalty=True))
        self._job = self._state.compile_job(dataset, np.array([self._row_order.size]))
        self._loss_scale = 1 / np.float64(dataset.sum_weights(self._row_order))

    @property
    def gradients(self) -> ParameterBuffer:
        """The gradient at the last call. It is 0 for a parameter that is not trainable."""
        return self._state.optimizer_state

    def __call__(self, l2: float = 0.0, l1: float = 0.0, thread_count: int = 1) -> float:
        hyperparameters = StepHyperparameters(loss_scale=self._loss_scale, l2=l2, l1=l1)
        chunk = EpochChunk(self._job, self._row_order, hyperparameters.flatten())
        [result] = self._state.device_network.backend.train([chunk], thread_count)
        return float(result.step_results.sum(dtype=np.float64))
