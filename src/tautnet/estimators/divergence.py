"""An estimator's reference loss for the test of divergence, and the error that it raises."""

import math

from tautnet.backends.dataset import RowIndices
from tautnet.common.errors import DivergenceError
from tautnet.estimators.hyperparameters import MLPAttributes
from tautnet.estimators.inputs import TrainingData
from tautnet.training.parameters import DeviceNetwork

LATER_CALL_FACTOR = 1e4  # a later call may bring rows with a far greater loss than those of the first


def make_divergence_error(mlp: MLPAttributes, loss: float) -> DivergenceError:
    if math.isfinite(loss):
        outcome = f"The loss rose to {loss:.3g}, from about {getattr(mlp, '_reference_loss', math.nan):.3g}."
    else:  # programs match scikit-learn's message
        outcome = (
            "Solver produced non-finite parameter weights. "
            "The input data may contain large values and need to be preprocessed."
        )
    remedy = "Scale X and y."
    if mlp.solver != "lbfgs":
        remedy = f"Scale X and y, or lower learning_rate_init from {mlp.learning_rate_init:g}."
    return DivergenceError(f"Training diverged in iteration {max(mlp.n_iter_, 1)}. {outcome}", remedy=remedy)


def check_finite(mlp: MLPAttributes, network: DeviceNetwork) -> None:
    if not network.buffer.is_finite():
        raise make_divergence_error(mlp, math.nan)


class ReferenceLoss:
    """The loss at which training began, for one `fit` or `partial_fit`. The estimator keeps it between calls."""

    def __init__(self, mlp: MLPAttributes, network: DeviceNetwork, data: TrainingData, row_indices: RowIndices) -> None:
        self._mlp = mlp
        self._data = data
        self._row_indices = row_indices
        self._is_first_call = not hasattr(mlp, "_reference_loss")
        self._initial_network = None
        if self._is_first_call:
            mlp._reference_loss = 0.0
            self._initial_network = network.copy()

    def record_first_step(self, loss: float) -> None:
        if self._is_first_call and math.isfinite(loss):
            self._mlp._reference_loss = loss

    def get(self, exact: bool) -> float:
        """The first batch's loss is cheap, but misses outliers. The `exact` reference counts every row."""
        mlp = self._mlp
        if exact:
            dataset = self._data.dataset
            assert dataset.targets is not None
            mlp._reference_loss = max(mlp._reference_loss, self._data.target.estimate_baseline_loss(dataset.targets))
            if self._initial_network is not None:
                mlp._reference_loss += self._initial_network.compute_mean_loss(dataset, self._row_indices)
                self._initial_network = None
        return mlp._reference_loss * (1 if self._is_first_call else LATER_CALL_FACTOR)
