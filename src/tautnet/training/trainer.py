"""Runs training jobs: shuffling, the learning-rate schedule, early stopping and divergence detection.

A `TrainState` is what a step changes. A `TrainingRun` adds the configuration and history, and a `TrainingJob` the rows.
For each job, a `Trainer` tells the training loop which steps to take and when to stop.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tautnet.backends.base import GOLDEN_RATIO_CONJUGATE, ChunkResult
from tautnet.backends.dataset import Dataset, RowIndices
from tautnet.common.errors import InputError
from tautnet.data.targets import Target
from tautnet.optim.optimizers import OptimizerHyperparameters
from tautnet.optim.schedules import SCHEDULES
from tautnet.optim.update import StepHyperparameters
from tautnet.training.divergence import FINAL_CHECK_ROWS, Divergence, DivergenceMonitor
from tautnet.training.loop import run_training_loop
from tautnet.training.run import TrainingRun
lazy from tautnet.training.batch_statistics import BatchStatisticsEstimator
lazy from tautnet.training.class_weights import apply_class_weights, compute_class_weights

EARLY_STOPPING_FRACTION = 0.1  # of the rows, held out for early stopping unless validation rows are provided


class Subset(NamedTuple):
    dataset: Dataset
    row_indices: RowIndices

    def get_nonzero_weight_indices(self, role: str) -> RowIndices:
        """`role` names the rows in the error that is raised if there are none."""
        indices = self.row_indices
        if self.dataset.sample_weight is not None:
            indices = indices[self.dataset.sample_weight[indices] > 0]
        if not len(indices):
            raise InputError(f"Every {role} row has the weight 0. Give more rows a weight above 0.")
        return indices


class TrainingJob(NamedTuple):
    """A run with its rows, to train for `run.config.epochs` epochs. Early stopping needs `validation`."""

    run: TrainingRun
    target: Target
    training: Subset
    validation: Subset | None = None


def train_jobs(jobs: Sequence[TrainingJob], thread_count: int) -> None:
    """Train each job's run in place. All must be on one device. One that diverges sets `run.divergence` and stops."""
    if not jobs:
        return
    trainers = [Trainer(job, thread_count) for job in jobs]
    run_training_loop(jobs[0].run.device_network.backend, trainers, thread_count)
    for trainer in trainers:
        trainer.check_final_parameters()


def compute_batch_ends(row_count: int, batch_size: int) -> NDArray[np.int64]:
    """Make the batches equal in size: a full step on a short last batch would end every epoch with extra noise.

    Up to an eighth more rows than `batch_size` stay one batch, so that they do not double the number of steps.
    """
    batch_count = 1 if 8 * row_count < 9 * batch_size else -(-row_count // batch_size)
    return np.arange(1, batch_count + 1) * row_count // batch_count


def _apply_class_weight_keyword(job: TrainingJob) -> tuple[Subset, Subset | None]:
    class_weight = job.run.config.class_weight
    if class_weight is None:
        return job.training, job.validation
    class_weights = compute_class_weights(job.target, class_weight, *job.training)

    def reweight(subset: Subset) -> Subset:
        return Subset(apply_class_weights(subset.dataset, class_weights), subset.row_indices)

    return reweight(job.training), None if job.validation is None else reweight(job.validation)


class Trainer:
    """The `TrainingPolicy` of one job: its shuffling, schedule, history, early stopping and test of divergence."""

    def __init__(self, job: TrainingJob, thread_count: int) -> None:
        run = self._run = job.run
        self._thread_count = thread_count
        self._training, validation = _apply_class_weight_keyword(job)
        self._validation = validation
        dataset, row_indices = self._training
        row_count = len(row_indices)
        stride = row_count // FINAL_CHECK_ROWS + 1
        weighted_indices = self._training.get_nonzero_weight_indices("training")
        self._final_check_indices = weighted_indices[::stride].copy()
        assert dataset.targets is not None
        run.reference_loss = max(run.reference_loss, job.target.estimate_baseline_loss(dataset.targets))
        self._monitor = DivergenceMonitor(lambda exact: run.reference_loss)

        validation_query = None
        self._best_loss = math.inf
        if validation is not None:
            validation.get_nonzero_weight_indices("validation")
            validation_query = run.device_network.make_loss_query(*validation)
            if run.best_network is not None:  # it may have been chosen on other rows
                self._best_loss = run.best_network.compute_mean_loss(*validation, thread_count)

        batch_ends = compute_batch_ends(row_count, run.config.resolve_batch_size(row_count))
        first_epoch = len(run.history.training)
        self.compiled_job = run.state.compile_job(dataset, batch_ends, validation_query)
        self.epochs = range(first_epoch, first_epoch + run.config.epochs)
        self.batch_sizes = np.diff(batch_ends, prepend=0)
        self.needs_every_epoch = validation is not None
        self._batch_statistics = None
        if any(leaf.layer.uses_batch_statistics for leaf in run.device_network.spec.leaves):
            batch_size = int(self.batch_sizes.max())
            self._batch_statistics = BatchStatisticsEstimator(run.device_network, dataset, weighted_indices, batch_size)
        mean_weight = dataset.sum_weights(row_indices) / row_count
        self._loss_scale = 1 / (self.batch_sizes * mean_weight)

    def prepare_epochs(self, epochs: range) -> tuple[RowIndices, StepHyperparameters]:
        run = self._run
        config = run.config
        steps_per_epoch = len(self.batch_sizes)
        step_offsets = np.arange(len(epochs) * steps_per_epoch).reshape(-1, steps_per_epoch)
        epochs_done = (epochs.start * steps_per_epoch + step_offsets) / steps_per_epoch
        lr = config.resolve_default("lr") * SCHEDULES[config.schedule](epochs_done, config.horizon or self.epochs.stop)
        step = run.step_count + 1.0 + step_offsets
        optimizer_hyperparameters = OptimizerHyperparameters(
            lr=lr,
            step=step,
            momentum=config.momentum,
            beta1=config.beta1,
            beta2=config.resolve_default("beta2"),
            epsilon=config.epsilon,
        )
        hyperparameters = StepHyperparameters(
            loss_scale=self._loss_scale,
            seed=(step + config.seed % 2**24 * math.pi) * GOLDEN_RATIO_CONJUGATE % 1,
            l2=config.l2,
            l1=config.l1,
            weight_decay=lr * config.resolve_default("weight_decay"),
            clip_norm=config.clip_norm or 0.0,
            dropout_rate=config.dropout,
            coefficients=run.state.config.optimizer.compute_coefficients(optimizer_hyperparameters),
        )

        row_indices = self._training.row_indices
        if config.shuffle:
            return run.device_network.backend.generate_permutations(row_indices, config.seed, epochs), hyperparameters
        return np.tile(row_indices, (len(epochs), 1)), hyperparameters

    def on_epochs_end(self, epochs: range, result: ChunkResult) -> bool:
        run = self._run
        history = run.history
        step_losses = result.step_results[..., 0]
        if not history.training and math.isfinite(step_losses[0, 0]):
            run.reference_loss = max(run.reference_loss, float(step_losses[0, 0]))
        run.step_count += step_losses.size
        for loss in (step_losses * (self.batch_sizes / self.batch_sizes.sum())).sum(axis=1).tolist():
            history.training.append(loss)
            if self._monitor.has_diverged(history.training):
                run.divergence = Divergence(len(history.training), loss)
                return True

        validation_loss = result.validation_loss
        if self._batch_statistics is not None and (self._validation is not None or epochs.stop == self.epochs.stop):
            network = run.state.device_network
            self._batch_statistics.update(network, self._thread_count)
            if self._validation is not None:
                validation_loss = network.compute_mean_loss(*self._validation, self._thread_count)
        if validation_loss is None:
            return False
        history.validation += [math.nan] * (epochs.start - len(history.validation))  # earlier epochs without one
        history.validation.append(validation_loss)
        return run.config.early_stopping and self._should_stop_early(epochs.stop, validation_loss)

    def _should_stop_early(self, epoch: int, validation_loss: float) -> bool:
        run = self._run
        if validation_loss < self._best_loss:
            self._best_loss = validation_loss
            run.history.best_epoch = epoch
            run.best_network = run.state.device_network.copy(out=run.best_network)
        return epoch - (run.history.best_epoch or 0) >= run.config.patience

    def check_final_parameters(self) -> None:
        run = self._run
        if run.divergence is not None:
            return
        dataset, row_indices = self._training
        loss = self._monitor.find_diverged_final_loss(
            run.device_network, dataset, row_indices, self._final_check_indices, self._thread_count
        )
        if loss is None and not run.device_network.buffer.is_finite():
            loss = math.nan
        if loss is not None:
            run.divergence = Divergence(len(run.history.training), loss)
