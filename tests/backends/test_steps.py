"""How a back end applies the batches and hyperparameters of a chunk of epochs."""

import numpy as np
import pytest
from finite_differences import evaluate_objective, make_problem
from training_steps import make_batch_ends, run_steps

from tautnet.backends.base import EpochChunk
from tautnet.backends.dataset import Dataset
from tautnet.layers.dense import Dense
from tautnet.layers.dropout import Dropout
from tautnet.layers.network import Network
from tautnet.layers.spec import get_network_spec
from tautnet.optim.optimizers import OPTIMIZERS
from tautnet.optim.update import StepConfig, StepHyperparameters
from tautnet.training.parameters import DeviceNetwork
from tautnet.training.state import TrainState

NETWORK = Network(Dense(7, "tanh"), Dense(3))
SGD = OPTIMIZERS["sgd"]


@pytest.mark.parametrize("clips_gradient", [False, True])
@pytest.mark.parametrize(("row_count", "batch_size"), [(5, 1), (17, 7), (17, 100), (1100, 513)])
def test_steps_follow_the_gradient_of_each_batch(device, row_count, batch_size, clips_gradient):
    network, dataset = make_problem(device, NETWORK, (5,), row_count)
    reference = network.copy()
    batch_ends = make_batch_ends(row_count, batch_size)
    rng = np.random.default_rng(0)
    row_orders = np.array([rng.permutation(row_count) for _ in range(2)])
    learning_rates = rng.uniform(0.05, 0.2, (2, len(batch_ends)))
    config = StepConfig(SGD, clips_gradient=clips_gradient, reports_penalty=True)
    hyperparameters = StepHyperparameters(
        loss_scale=1 / np.diff(batch_ends, prepend=0),
        l2=0.01,
        l1=0.02,
        weight_decay=0.03,
        clip_norm=0.5,
        coefficients=[learning_rates],
    )
    step_results = run_steps(network, dataset, config, batch_ends, row_orders, hyperparameters)

    for epoch, step in np.ndindex(learning_rates.shape):
        batch_indices = np.split(row_orders[epoch], batch_ends)[step]
        value, gradients = evaluate_objective(reference, dataset, batch_indices, l2=0.01, l1=0.02)
        assert step_results[epoch, step].sum() == pytest.approx(value, rel=1e-12)
        gradient_norm = sum((gradient**2).sum() for gradient in gradients.values()) ** 0.5
        clip_scale = min(1, 0.5 / gradient_norm) if clips_gradient else 1
        for path, array in reference.buffer.read().items():
            decay = 0.03 * array if path.endswith("kernel") else 0
            reference.buffer.write({path: array - decay - learning_rates[epoch, step] * clip_scale * gradients[path]})
    actual = network.buffer.read()
    for path, expected in reference.buffer.read().items():
        np.testing.assert_allclose(actual[path], expected, atol=1e-13)


@pytest.mark.parametrize("batch_size", [10, 300])
@pytest.mark.parametrize("non_finite", [np.nan, np.inf])
def test_a_non_finite_loss_stops_only_its_own_job(backend, batch_size, non_finite):
    row_count = 4 * batch_size
    row_orders = np.tile(np.arange(row_count), (2, 1))
    hyperparameters = StepHyperparameters(loss_scale=1 / batch_size, coefficients=[0.1])
    problems = [make_problem(backend.device, NETWORK, (5,), row_count) for _ in range(2)]
    problems[0][1].targets[2 * batch_size + 1] = non_finite
    chunks = []
    for network, dataset in problems:
        job = TrainState(network, StepConfig(SGD)).compile_job(dataset, make_batch_ends(row_count, batch_size))
        chunks.append(EpochChunk(job, row_orders, hyperparameters.flatten()))

    stopped, completed = backend.train(chunks, thread_count=1)
    assert np.isnan(stopped.step_results[..., 0]).ravel().tolist() == [False] * 2 + [True] * 6
    assert np.isfinite(completed.step_results).all()


def test_dropout_has_its_rate_and_a_new_mask_for_each_row_block_and_seed(device):
    """The features are the identity matrix, so the kernel's gradient is the mask."""
    row_count = 600
    units = 40
    spec = get_network_spec(Network(Dense(units), Dropout(0.25)), (row_count,), "float64")
    dataset = Dataset(np.eye(row_count), np.ones((row_count, units)))

    def draw_mask(seed):
        network = DeviceNetwork(spec, device)
        hyperparameters = StepHyperparameters(seed=seed, coefficients=[1])
        run_steps(network, dataset, StepConfig(SGD), [row_count], np.arange(row_count)[None], hyperparameters)
        return network.buffer.read()["0.kernel"]

    mask = draw_mask(0.25)
    np.testing.assert_array_equal(mask, draw_mask(0.25))
    np.testing.assert_allclose(np.unique(mask), [0, 1 / 0.75])
    assert mask.mean() == pytest.approx(1, abs=0.015)
    assert len(np.unique(np.vstack([mask, draw_mask(0.5)]), axis=0)) > 2 * row_count - 3


def test_evaluating_the_objective_leaves_the_parameters_unchanged(device):
    network, dataset = make_problem(device, NETWORK, (5,))
    expected = network.predict(dataset)
    evaluate_objective(network, dataset, l2=0.1, l1=0.1)
    np.testing.assert_array_equal(network.predict(dataset), expected)
