"""The unit of work of every search: one network, fitted to one fold. Trials and their results are picklable data."""

import contextlib
import enum
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tautnet.backends.dataset import Dataset, RowIndices
from tautnet.backends.registry import get_backend
from tautnet.common.threads import DeadlineExceeded, set_deadline
from tautnet.layers.network import Network
from tautnet.layers.spec import get_network_spec
from tautnet.metrics.registry import get_metric
from tautnet.metrics.scores import Array
from tautnet.search.output_layer import BaselineInitialization, compute_constant_outputs, rescale_outputs
from tautnet.search.ridge import build_ridge_network, solve_ridge
from tautnet.search.search_data import ALL_ROWS, SearchData
from tautnet.training.config import TrainingConfig
from tautnet.training.initialization import initialize_parameters
from tautnet.training.parameters import DeviceNetwork, NetworkParameters
from tautnet.training.run import History, TrainingRun
from tautnet.training.trainer import EARLY_STOPPING_FRACTION, Subset, TrainingJob, train_jobs

TRAINING_SCORE_ROWS = 20_000  # the most rows that a training score is computed on


class Solver(enum.Enum):
    GRADIENT = enum.auto()  # gradient descent, as in `tn.train`
    RIDGE = enum.auto()  # in closed form; the network is that of `build_ridge_network`
    # Ridge regression, then gradient descent on its residuals. The linear part extrapolates trends and long tails
    # beyond the training rows, where a network's piecewise-linear embeddings are flat.
    RIDGE_RESIDUALS = enum.auto()


class TrialOutput(enum.Flag):
    """The optional fields of `TrialResult`. Each costs a computation or a transfer, so a trial asks for its own."""

    Y_SCORE = enum.auto()
    RAW_OUTPUTS = enum.auto()
    WEIGHT_NORM = enum.auto()
    MEMBERS = enum.auto()
    HISTORY = enum.auto()
    RUN = enum.auto()


class Trial(NamedTuple):
    """The fold's validation rows never influence the fit: early stopping holds out some of its training rows."""

    network: Network
    config: TrainingConfig
    outputs: TrialOutput
    fold: int = ALL_ROWS
    solver: Solver = Solver.GRADIENT
    initialization: BaselineInitialization | None = None  # None follows `config.init`
    max_train_rows: int | None = None  # the size of a random subsample to train on
    skips_zero_weights: bool = False  # leaves out the rows whose sample weight underflowed to 0
    records_validation_loss: bool = False  # in the history, for each epoch
    training_metric: str | None = None  # asks for `TrialResult.training_score`
    deadline: float = math.inf  # in terms of `time.time`


class TrialStatus(enum.Enum):
    FINISHED = enum.auto()
    DIVERGED = enum.auto()  # in training, or by overflowing on the validation rows
    DEADLINE_EXCEEDED = enum.auto()


@dataclass(eq=False)
class TrialResult:
    """The fields after `seconds` are set only if the trial finished and asked for them."""

    status: TrialStatus
    epoch_count: int = 0
    seconds: float = 0.0  # an equal part of its batch's time
    y_score: Array | None = None  # for the validation rows
    raw_outputs: Array | None = None  # the last layer's, for the validation rows: (outputs, rows)
    training_score: float = math.nan
    weight_norm: float = math.nan  # √Σw², over the regularized parameters
    members: tuple[NetworkParameters, ...] = ()  # the model is the mean of their outputs
    history: History | None = None
    run: TrainingRun | None = None  # stays on its device, with the optimizer's state


def split_into_batches(trial_count: int) -> list[range]:
    """Return the indices of the trials that a worker gets together: as many as the back end runs at once."""
    batch_size = get_backend().max_concurrent_jobs
    indices = range(trial_count)
    return [indices[start : start + batch_size] for start in indices[::batch_size]]


def run_trials(search_data: SearchData, trials: Sequence[Trial], thread_count: int) -> list[TrialResult]:
    """Run a batch of trials through one call of `train_jobs`, and return their results in the same order.

    A trial whose deadline has passed does not start. Those that start are stopped together, at their latest deadline.
    """
    start_time = time.time()
    results = [TrialResult(TrialStatus.DEADLINE_EXCEEDED) for _ in trials]
    started = {index: trial for index, trial in enumerate(trials) if start_time <= trial.deadline}
    if not started:
        return results

    deadline = max(trial.deadline for trial in started.values())
    with contextlib.suppress(DeadlineExceeded), set_deadline(deadline):
        states = {index: _TrialState(search_data, trial, thread_count) for index, trial in started.items()}
        train_jobs([state.job for state in states.values() if state.job is not None], thread_count)
        for index, state in states.items():
            results[index] = state.build_result()

    seconds_per_trial = (time.time() - start_time) / len(started)
    for index in started:
        results[index].seconds = seconds_per_trial
    return results


class _TrialState:
    """A trial in progress. The constructor solves its closed-form part, and prepares `job` for any other part."""

    def __init__(self, search_data: SearchData, trial: Trial, thread_count: int) -> None:
        self._search_data = search_data
        self._trial = trial
        self._thread_count = thread_count
        self._dataset = search_data.dataset.astype(trial.config.dtype)
        self._train_indices, self._validation_indices = search_data.get_split(trial.fold)
        if trial.skips_zero_weights:
            self._train_indices = Subset(self._dataset, self._train_indices).get_nonzero_weight_indices("training")
        self._ridge: NetworkParameters | None = None
        self._residual_scale = 1.0
        self.job: TrainingJob | None = None

        match trial.solver:
            case Solver.GRADIENT:
                self.job = self._make_job(self._dataset, self._train_indices)
            case Solver.RIDGE:
                self._train_indices = self._subsample(self._train_indices)
                self._ridge = solve_ridge(trial.network, self._dataset, self._train_indices)
            case Solver.RIDGE_RESIDUALS:
                self._train_indices = self._subsample(self._train_indices)
                ridge_network = build_ridge_network(search_data.preprocessor)
                self._ridge = solve_ridge(ridge_network, self._dataset, self._train_indices)
                self.job = self._make_residual_job(self._ridge)

    def _subsample(self, row_indices: RowIndices) -> RowIndices:
        trial = self._trial
        if trial.max_train_rows is None:
            return row_indices
        return np.random.default_rng(trial.config.seed).permutation(row_indices)[: trial.max_train_rows]

    def _make_job(self, dataset: Dataset, train_indices: RowIndices) -> TrainingJob:
        trial = self._trial
        preprocessor = self._search_data.preprocessor
        validation = None
        if trial.config.early_stopping:
            train_indices, holdout_indices = self._search_data.splitter.hold_out(train_indices, EARLY_STOPPING_FRACTION)
            validation = Subset(dataset, holdout_indices)
        elif trial.records_validation_loss:
            validation = Subset(dataset, self._validation_indices)

        network = preprocessor.prepend_embedding(trial.network)
        spec = get_network_spec(network, preprocessor.input_shape, trial.config.dtype)
        if trial.initialization is None:
            parameters = initialize_parameters(spec, trial.config, dataset, train_indices)
        else:
            constant_outputs = compute_constant_outputs(preprocessor.target, dataset, train_indices)
            parameters = trial.initialization.initialize(spec, trial.config, constant_outputs)
        training = Subset(dataset, self._subsample(train_indices))
        return TrainingJob(TrainingRun(parameters, trial.config), preprocessor.target, training, validation)

    def _make_residual_job(self, ridge: NetworkParameters) -> TrainingJob:
        """Return a job whose targets are the residuals of `ridge`, scaled to a standard deviation of 1."""
        dataset = self._dataset
        row_indices = self._train_indices
        assert dataset.targets is not None
        predictions = ridge.to_device().predict(dataset, row_indices, self._thread_count)
        residuals = np.zeros_like(dataset.targets)
        residuals[row_indices] = dataset.targets[row_indices] - predictions
        self._residual_scale = float(residuals[row_indices].std()) or 1.0
        return self._make_job(replace(dataset, targets=residuals / self._residual_scale), row_indices)

    def build_result(self) -> TrialResult:
        """Compute what the trial asks for. Call this once `job` is trained."""
        trial = self._trial
        run = None if self.job is None else self.job.run
        epoch_count = 0 if run is None else len(run.history.training)
        if run is not None and run.divergence is not None:
            return TrialResult(TrialStatus.DIVERGED, epoch_count)

        result = TrialResult(TrialStatus.FINISHED, epoch_count)
        if run is None or self._ridge is not None or TrialOutput.MEMBERS in trial.outputs:
            members = self._get_members(run)
            networks = [member.to_device() for member in members]
            if TrialOutput.MEMBERS in trial.outputs:
                result.members = members
        else:
            networks = [run.device_network]  # its parameters need not leave the device

        validation = Subset(*self._search_data.get_validation_rows(trial.fold, self._dataset))
        if TrialOutput.Y_SCORE in trial.outputs:
            result.y_score = self._predict_scores(networks, validation)
        if TrialOutput.RAW_OUTPUTS in trial.outputs:
            result.raw_outputs = np.ascontiguousarray(self._predict(networks, validation, raw=True).T)
        for predictions in (result.y_score, result.raw_outputs):
            if predictions is not None and not np.isfinite(predictions).all():
                return TrialResult(TrialStatus.DIVERGED, epoch_count)

        if trial.training_metric is not None:
            result.training_score = self._compute_training_score(networks, trial.training_metric)
        if TrialOutput.WEIGHT_NORM in trial.outputs:
            result.weight_norm = _compute_weight_norm(networks)
        if TrialOutput.HISTORY in trial.outputs:
            result.history = self._get_history(run, networks)
        if TrialOutput.RUN in trial.outputs:
            result.run = run
        return result

    def _get_members(self, run: TrainingRun | None) -> tuple[NetworkParameters, ...]:
        if run is None:
            assert self._ridge is not None
            return (self._ridge,)
        trained = run.device_network.into_parameters()
        if self._ridge is None:
            return (trained,)
        # Members are averaged, so doubling both gives their sum.
        return rescale_outputs(self._ridge, 2), rescale_outputs(trained, 2 * self._residual_scale)

    def _get_history(self, run: TrainingRun | None, networks: Sequence[DeviceNetwork]) -> History:
        if run is None:
            [network] = networks
            return History([network.compute_mean_loss(self._dataset, self._train_indices, self._thread_count)])
        if self._ridge is None:
            return run.history
        return History([loss * self._residual_scale**2 for loss in run.history.training])

    def _predict(self, networks: Sequence[DeviceNetwork], rows: Subset, raw: bool) -> Array:
        outputs = [network.predict(rows.dataset, rows.row_indices, self._thread_count, raw) for network in networks]
        return outputs[0] if len(outputs) == 1 else np.asarray(np.mean(outputs, axis=0))

    def _predict_scores(self, networks: Sequence[DeviceNetwork], rows: Subset) -> Array:
        return self._search_data.preprocessor.target.decode(self._predict(networks, rows, raw=False))

    def _compute_training_score(self, networks: Sequence[DeviceNetwork], metric_name: str) -> float:
        stride = len(self._train_indices) // TRAINING_SCORE_ROWS + 1
        row_indices = self._train_indices[::stride]
        metric = get_metric(metric_name, self._search_data.preprocessor.target)
        y_score = self._predict_scores(networks, Subset(self._dataset, row_indices))
        return self._search_data.compute_metric(metric, y_score, row_indices)


def _compute_weight_norm(networks: Sequence[DeviceNetwork]) -> float:
    sum_of_squares = 0.0
    for network in networks:
        arrays = network.buffer.read()
        for path, parameter in network.spec.parameters.items():
            if parameter.regularized:
                sum_of_squares += np.square(arrays[path]).sum(dtype=np.float64)
    return math.sqrt(sum_of_squares)
