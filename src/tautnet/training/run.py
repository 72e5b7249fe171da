"""The state of one network's training, with all that is needed to resume it."""

import copy
import math
from dataclasses import dataclass, field

from tautnet.backends.registry import DEFAULT_DEVICE
from tautnet.common.errors import DivergenceError
from tautnet.optim.optimizers import OPTIMIZERS
from tautnet.optim.update import StepConfig
from tautnet.training.config import TrainingConfig
from tautnet.training.divergence import Divergence
from tautnet.training.parameters import DeviceNetwork, NetworkParameters
from tautnet.training.state import TrainState


@dataclass
class History:
    """Each epoch's mean loss, without the penalty. The training loss is averaged while the parameters change."""

    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)
    best_epoch: int | None = None  # with early stopping: the epoch, from 1, whose parameters the model has


def _make_step_config(config: TrainingConfig) -> StepConfig:
    optimizer = OPTIMIZERS[config.optimizer]
    return StepConfig(optimizer, uses_dropout=config.dropout > 0, clips_gradient=config.clip_norm is not None)


class TrainingRun:
    """A run is trained once. To train it further, `resume` it, which leaves this one and its results unchanged."""

    def __init__(self, parameters: NetworkParameters, config: TrainingConfig, device: str = DEFAULT_DEVICE) -> None:
        self.config = config
        self.state = TrainState(parameters.copy_to_device(device), _make_step_config(config))
        self.history = History()
        self.step_count = 0
        self.best_network: DeviceNetwork | None = None  # with early stopping
        self.reference_loss = 0.0  # for the test of divergence
        self.divergence: Divergence | None = None  # set if training stopped for that reason

    @property
    def device_network(self) -> DeviceNetwork:
        """The result of training: the best epoch's parameters with early stopping, and otherwise the last."""
        return self.best_network or self.state.device_network

    def resume(self, config: TrainingConfig) -> TrainingRun:
        """Return a copy that continues with `config`. With another optimizer, the optimizer's state starts at zero."""
        run = copy.deepcopy(self)
        run.config = config
        network = run.state.device_network
        if not config.early_stopping:
            network = run.device_network
            run.best_network = None
            run.history.best_epoch = None

        step_config = _make_step_config(config)
        if step_config.optimizer == self.state.config.optimizer:
            run.state = TrainState(network, step_config, run.state.optimizer_state)
        else:
            run.state = TrainState(network, step_config)
            run.step_count = 0
        return run

    def raise_if_diverged(self) -> None:
        if self.divergence is None:
            return
        epoch, loss = self.divergence
        outcome = f"rose to {loss:.3g}" if math.isfinite(loss) else "overflowed"
        lr = self.config.resolve_default("lr")
        error = DivergenceError(
            f"Training diverged in epoch {epoch}: the loss {outcome}, with lr={lr:g} and l2={self.config.l2:g}.",
            remedy="Lower the learning rate, or scale the data (scale=True).",
        )
        error.epoch = epoch
        raise error
