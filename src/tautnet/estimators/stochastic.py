"""The solvers "adam" and "sgd": scikit-learn's row order, penalty, rates and stopping rule, as a `TrainingPolicy`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from tautnet.backends.base import GOLDEN_RATIO_CONJUGATE, ChunkResult, ParameterBuffer
from tautnet.backends.dataset import RowIndices
from tautnet.common.errors import InputError
from tautnet.estimators.compat import get_solver_optimizer, warn_as_sklearn
from tautnet.estimators.divergence import ReferenceLoss, check_finite, make_divergence_error
from tautnet.estimators.early_stopping import ValidationSet
from tautnet.estimators.hyperparameters import MLPAttributes
from tautnet.estimators.inputs import TrainingData
from tautnet.estimators.threads import resolve_n_jobs
from tautnet.optim.optimizers import OptimizerHyperparameters
from tautnet.optim.update import StepConfig, StepHyperparameters
from tautnet.training.divergence import FINAL_CHECK_ROWS, DivergenceMonitor
from tautnet.training.loop import run_training_loop
from tautnet.training.parameters import DeviceNetwork
from tautnet.training.state import TrainState

DEFAULT_BATCH_SIZE = 200
MIN_ADAPTIVE_LR = 1e-6
ADAPTIVE_LR_DIVISOR = 5


class SolverState:
    """What lasts from one `partial_fit` to the next. `fit` always starts a new one, even with `warm_start`."""

    def __init__(self, mlp: MLPAttributes) -> None:
        self.solver = mlp.solver
        self.step_count = 0
        self.learning_rate = self._initial_lr = float(mlp.learning_rate_init)
        self._optimizer_state: ParameterBuffer | None = None
        self._optimizer_state_key: object = None

    def create_train_state(self, mlp: MLPAttributes, network: DeviceNetwork) -> TrainState:
        """Follow any parameter that was set since the last call. The optimizer's state is kept while it fits."""
        if self._initial_lr != mlp.learning_rate_init:
            self.learning_rate = self._initial_lr = float(mlp.learning_rate_init)
            if self.step_count and _uses_inverse_scaling(mlp):
                self.learning_rate = _compute_inverse_scaling_lr(mlp, mlp.t_)

        optimizer = get_solver_optimizer(mlp.solver, mlp.nesterovs_momentum)
        config = StepConfig(optimizer, uses_dropout=mlp.dropout > 0, reports_penalty=True)
        key = (network.spec.dtype, network.spec.signature.parameter_shapes)
        if key == self._optimizer_state_key:
            return TrainState(network, config, self._optimizer_state)
        state = TrainState(network, config)
        self._optimizer_state = state.optimizer_state
        self._optimizer_state_key = key
        self.step_count = 0
        return state


def _uses_inverse_scaling(mlp: MLPAttributes) -> bool:
    return mlp.solver == "sgd" and mlp.learning_rate == "invscaling"


def _compute_inverse_scaling_lr(mlp: MLPAttributes, seen_row_count: int) -> float:
    return float(mlp.learning_rate_init / (seen_row_count + 1) ** mlp.power_t)


def _compute_batches(mlp: MLPAttributes, row_count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return each batch's start and end. Only the last batch may be short."""
    batch_size = DEFAULT_BATCH_SIZE if isinstance(mlp.batch_size, str) else int(mlp.batch_size)
    if batch_size > row_count and not isinstance(mlp.batch_size, str):
        warn_as_sklearn("Got `batch_size` less than 1 or larger than sample size. It is going to be clipped")
    batch_size = min(batch_size, row_count)
    starts = np.arange(0, row_count, batch_size)
    return starts, np.minimum(starts + batch_size, row_count)


def _prepare_history(mlp: MLPAttributes) -> None:
    """Continue the history of earlier calls, and start the parts that another solver or stopping rule did not keep."""
    attributes = vars(mlp)
    mlp.n_iter_ = 0
    attributes.setdefault("t_", 0)
    attributes.setdefault("loss_curve_", [])
    attributes.setdefault("_no_improvement_count", 0)
    if mlp.early_stopping:
        if attributes.get("validation_scores_") is None or attributes.get("_scored_by", mlp.scoring) != mlp.scoring:
            mlp.best_loss_ = None
            mlp.validation_scores_ = []
            mlp.best_validation_score_ = -math.inf
            mlp._no_improvement_count = 0
        attributes["_scored_by"] = mlp.scoring
    elif attributes.get("best_loss_") is None:
        mlp.best_loss_ = math.inf
        mlp.validation_scores_ = None
        mlp.best_validation_score_ = None
        mlp._no_improvement_count = 0


class StochasticSolver:
    """One call of `fit` or `partial_fit`. It keeps the estimator's history up to date as it goes."""

    def __init__(
        self,
        mlp: MLPAttributes,
        state: SolverState,
        network: DeviceNetwork,
        data: TrainingData,
        *,
        row_indices: RowIndices,
        validation: ValidationSet | None,
        get_random: Callable[[], np.random.RandomState],
    ) -> None:
        if not data.sum_weights(row_indices):
            raise InputError("The weights of the training rows add up to zero. Give more rows a weight above zero.")
        self._mlp = mlp
        self._state = state
        self._network = network
        self._data = data
        self._row_indices = row_indices
        self._validation = validation
        _prepare_history(mlp)

        train_state = state.create_train_state(mlp, network)
        self._optimizer = train_state.config.optimizer
        self._batch_starts, batch_ends = _compute_batches(mlp, len(row_indices))
        self.compiled_job = train_state.compile_job(data.dataset, batch_ends)
        self.epochs = range(1)
        self.batch_sizes = batch_ends - self._batch_starts
        self.needs_every_epoch = validation is not None
        self._thread_count = resolve_n_jobs(mlp.n_jobs, self.compiled_job.estimated_step_seconds)

        self._reference_loss = ReferenceLoss(mlp, network, data, row_indices)
        self._monitor = DivergenceMonitor(self._reference_loss.get)
        self._row_order = row_indices.copy()
        self._shuffle = get_random().shuffle if mlp.shuffle and len(row_indices) > 1 else None
        self._dropout_seed = get_random().uniform() if mlp.dropout else 0.0
        self._batch_weights = self.batch_sizes / len(row_indices)  # in the mean loss of an epoch
        self._best_network: DeviceNetwork | None = None
        self._has_converged = False

    def train_one_epoch(self) -> None:
        run_training_loop(self._network.backend, [self], self._thread_count)
        check_finite(self._mlp, self._network)

    def train_until_converged(self) -> None:
        self.epochs = range(self._mlp.max_iter)
        try:
            run_training_loop(self._network.backend, [self], self._thread_count)
        finally:
            if self._best_network is not None:
                self._network.buffer.copy_from(self._best_network.buffer)
        check_finite(self._mlp, self._network)
        if self._data.target.is_regression:  # a clipped log loss cannot grow enough to count as diverged
            self._check_final_loss()
        if not self._has_converged:
            warn_as_sklearn(
                f"Stochastic Optimizer: Maximum iterations ({self._mlp.max_iter}) reached "
                "and the optimization hasn't converged yet.",
                ConvergenceWarning,
            )

    def _check_final_loss(self) -> None:
        row_indices = self._row_indices
        sample_indices = row_indices[:: len(row_indices) // FINAL_CHECK_ROWS + 1]
        if not self._data.sum_weights(sample_indices):
            sample_indices = row_indices[:0]
        loss = self._monitor.find_diverged_final_loss(self._network, self._data.dataset, row_indices, sample_indices)
        if loss is not None:
            raise make_divergence_error(self._mlp, loss)

    def prepare_epochs(self, epochs: range) -> tuple[RowIndices, StepHyperparameters]:
        mlp = self._mlp
        # Training cannot stop before the last of these epochs, so none is prepared in vain.
        epoch_count = int(max(1, min(len(epochs), mlp.n_iter_no_change + 1 - mlp._no_improvement_count)))
        row_orders = np.empty((epoch_count, len(self._row_order)), np.int64)
        for row_order in row_orders:
            if self._shuffle:
                self._shuffle(self._row_order)
            row_order[:] = self._row_order
        inverse_batch_weight = self._weigh_batches(row_orders)

        lr: Any = self._state.learning_rate
        if epoch_count > 1 and _uses_inverse_scaling(mlp):
            seen_row_counts = (mlp.t_ + epoch * len(self._row_order) for epoch in range(1, epoch_count))
            lr = np.array([lr, *(_compute_inverse_scaling_lr(mlp, count) for count in seen_row_counts)])[:, None]
        step: Any = self._state.step_count + 1.0
        step_count = epoch_count * len(self.batch_sizes)
        if step_count > 1:  # for a single step, scalars are faster
            step += np.arange(step_count).reshape(epoch_count, -1)

        optimizer_hyperparameters = OptimizerHyperparameters(
            lr, step, mlp.momentum, mlp.beta_1, mlp.beta_2, mlp.epsilon
        )
        return row_orders, StepHyperparameters(
            loss_scale=inverse_batch_weight * self._data.weight_unit,
            seed=(self._dropout_seed + step * GOLDEN_RATIO_CONJUGATE) % 1 if mlp.dropout else 0.0,
            l2=0.5 * mlp.alpha * inverse_batch_weight,
            l1=mlp.l1 * inverse_batch_weight,
            dropout_rate=mlp.dropout,
            coefficients=self._optimizer.compute_coefficients(optimizer_hyperparameters),
        )

    def _weigh_batches(self, row_orders: RowIndices) -> NDArray[np.float64]:
        """Return 1 over each batch's total sample weight, or 0 for a batch without weight, which has no loss."""
        if self._data.sample_weight is None:
            return 1 / self.batch_sizes
        totals = np.add.reduceat(self._data.sample_weight[row_orders], self._batch_starts, axis=1)
        counted_sizes = self.batch_sizes * (totals != 0)
        self._batch_weights = counted_sizes / counted_sizes.sum(axis=1, keepdims=True)
        return np.asarray(np.divide(1, totals, out=np.zeros_like(totals), where=totals != 0))

    def on_epochs_end(self, epochs: range, result: ChunkResult) -> bool:
        mlp = self._mlp
        objectives = np.add(result.step_results[..., 0], result.step_results[..., 1], dtype=np.float64)
        if epochs.start == 0:
            self._reference_loss.record_first_step(float(objectives[0, 0]))
        self._state.step_count += objectives.size
        for loss in np.vecdot(objectives, self._batch_weights):
            mlp.n_iter_ += 1
            mlp.t_ += len(self._row_order)
            mlp.loss_ = loss
            mlp.loss_curve_.append(loss)
            if mlp.verbose:
                print(f"Iteration {mlp.n_iter_}, loss = {loss:.8f}")
            if self._monitor.has_diverged(mlp.loss_curve_):
                raise make_divergence_error(mlp, loss)
            has_stalled = self._update_best_loss() if self._validation is None else self._update_best_score()
            mlp._no_improvement_count = mlp._no_improvement_count + 1 if has_stalled else 0
        if _uses_inverse_scaling(mlp):
            self._state.learning_rate = _compute_inverse_scaling_lr(mlp, mlp.t_)
        self._has_converged = mlp._no_improvement_count > mlp.n_iter_no_change and self._handle_plateau()
        return self._has_converged

    def _update_best_loss(self) -> bool:
        """Return whether the training loss failed to improve by `tol`."""
        mlp = self._mlp
        best_loss = mlp.best_loss_
        assert best_loss is not None
        mlp.best_loss_ = min(best_loss, mlp.loss_)
        return mlp.loss_ > best_loss - mlp.tol

    def _update_best_score(self) -> bool:
        """Return whether the validation score failed to improve by `tol`."""
        mlp = self._mlp
        best_score = mlp.best_validation_score_
        assert self._validation is not None
        assert best_score is not None
        assert mlp.validation_scores_ is not None
        score = self._validation.compute_score(self._network, self._thread_count)
        mlp.validation_scores_.append(score)
        if mlp.verbose:
            print(f"Validation score: {score:f}")
        if score > best_score:
            mlp.best_validation_score_ = score
            self._best_network = self._network.copy(out=self._best_network)
        return score < best_score + mlp.tol

    def _handle_plateau(self) -> bool:
        """Lower an adaptive learning rate while that is possible. Otherwise return True, to stop."""
        mlp = self._mlp
        is_adaptive = mlp.solver == "sgd" and mlp.learning_rate == "adaptive"
        should_stop = not is_adaptive or self._state.learning_rate <= MIN_ADAPTIVE_LR
        if should_stop:
            action = "Learning rate too small. Stopping." if is_adaptive else "Stopping."
        else:
            self._state.learning_rate /= ADAPTIVE_LR_DIVISOR
            mlp._no_improvement_count = 0
            action = f"Setting learning rate to {self._state.learning_rate:f}"
        if mlp.verbose:
            monitored = "Training loss" if self._validation is None else "Validation score"
            duration = f"{mlp.n_iter_no_change} consecutive epochs"
            print(f"{monitored} did not improve more than tol={mlp.tol:f} for {duration}. {action}")
        return should_stop
