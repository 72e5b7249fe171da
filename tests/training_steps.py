"""Training steps that go straight to the back end, without the trainer."""

import numpy as np

from tautnet.backends.base import EpochChunk
from tautnet.optim.optimizers import ADAM, OptimizerHyperparameters
from tautnet.optim.update import StepConfig, StepHyperparameters
from tautnet.training.state import TrainState


def make_batch_ends(row_count, batch_size):
    """Return the ends of full batches and of a short last one."""
    return np.minimum(np.arange(batch_size, row_count + batch_size, batch_size), row_count)


def run_steps(network, dataset, config, batch_ends, row_orders, hyperparameters, thread_count=1):
    """Train `network` in place, and return the loss and the penalty of each step: (epochs, steps, 2)."""
    job = TrainState(network, config).compile_job(dataset, np.asarray(batch_ends))
    [result] = network.backend.train([EpochChunk(job, row_orders, hyperparameters.flatten())], thread_count)
    return result.step_results


def train_with_all_options(network, dataset, batch_size, thread_count=1, epoch_count=2):
    """Train with every option of a step enabled. Return the step results and then the parameters, as one array."""
    config = StepConfig(ADAM, uses_dropout=True, clips_gradient=True, reports_penalty=True)
    batch_ends = make_batch_ends(len(dataset), batch_size)
    steps = np.arange(1, epoch_count * len(batch_ends) + 1).reshape(epoch_count, -1)
    adam = OptimizerHyperparameters(lr=0.01, step=steps, momentum=0.9, beta1=0.9, beta2=0.999, epsilon=1e-8)
    hyperparameters = StepHyperparameters(
        loss_scale=1 / np.diff(batch_ends, prepend=0),
        seed=steps / 977,
        l2=1e-3,
        l1=1e-4,
        weight_decay=1e-4,
        clip_norm=0.5,
        dropout_rate=0.2,
        coefficients=ADAM.compute_coefficients(adam),
    )
    row_orders = network.backend.generate_permutations(np.arange(len(dataset)), 0, range(epoch_count))
    step_results = run_steps(network, dataset, config, batch_ends, row_orders, hyperparameters, thread_count)
    result = np.concatenate([array.ravel() for array in (step_results, *network.buffer.read().values())])
    assert np.isfinite(result).all()
    return result
