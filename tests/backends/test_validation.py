"""A back end rejects every array, index and buffer that its kernels would misread."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from finite_differences import make_problem
from training_steps import run_steps

from tautnet.backends.dataset import Dataset, SparseMatrix
from tautnet.common.errors import InputError
from tautnet.layers.dense import Dense
from tautnet.layers.network import Network
from tautnet.layers.spec import get_network_spec
from tautnet.optim.optimizers import OPTIMIZERS
from tautnet.optim.update import StepConfig, StepHyperparameters
from tautnet.training.parameters import DeviceNetwork
from tautnet.training.state import ObjectiveFunction, TrainState

NETWORK = Network(Dense(3))
OTHER_SIGNATURES = {
    "more units": get_network_spec(Network(Dense(4)), (4,), "float64").signature,
    "fewer features": get_network_spec(NETWORK, (3,), "float64").signature,
    "more layers": get_network_spec(Network(Dense(3), Dense(3)), (4,), "float64").signature,
    "another dtype": get_network_spec(NETWORK, (4,), "float32").signature,
}


@pytest.fixture
def problem(device):
    return make_problem(device, NETWORK, (4,), 6, weighted=True)


def run_sgd_epoch(network, dataset, row_order, batch_ends=(2,)):
    hyperparameters = StepHyperparameters(coefficients=[0.1])
    return run_steps(network, dataset, StepConfig(OPTIMIZERS["sgd"]), batch_ends, row_order[None], hyperparameters)


def misalign(array):
    return np.ndarray(array.shape, array.dtype, b"\0" + array.tobytes(), 1)


CORRUPTIONS = {
    "float16": lambda array: array.astype(np.float16),
    "int64": lambda array: array.astype(np.int64),
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "reversed": lambda array: array[::-1],
    "broadcast": lambda array: np.broadcast_to(array[0], array.shape),
    "truncated": lambda array: array[..., 1:].copy(),
    "misaligned": misalign,
}


@pytest.mark.parametrize(("field", "name"), [("features", "X"), ("targets", "y"), ("sample_weight", "sample_weight")])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_an_array_that_kernels_would_misread_is_rejected(problem, field, name, corruption):
    network, dataset = problem
    dataset = replace(dataset, **{field: CORRUPTIONS[corruption](getattr(dataset, field))})
    for function in (DeviceNetwork.compute_mean_loss, ObjectiveFunction):
        with pytest.raises(InputError, match=f"^{name} "):
            function(network, dataset)


@pytest.mark.parametrize("row_index", [-1, 6, 2**40])
def test_a_row_index_out_of_range_is_rejected(problem, row_index):
    for function in (DeviceNetwork.predict, DeviceNetwork.compute_mean_loss, ObjectiveFunction, run_sgd_epoch):
        with pytest.raises(InputError, match=str(row_index)):
            function(*problem, np.array([0, row_index]))


def test_a_row_order_that_is_shorter_than_the_batches_is_rejected(problem):
    with pytest.raises(ValueError, match="5 rows"):
        run_sgd_epoch(*problem, np.arange(5), batch_ends=[3, 6])


@pytest.mark.parametrize(
    ("indices", "indptr"),
    [
        ([0, 4], [0, 1, 2]),
        ([0, -1], [0, 1, 2]),
        ([0, 1], [0, 1, 3]),
        ([0, 1], [-1, 1, 2]),
        ([0, 1], [0, 2**63 - 1, -2]),
    ],
)
def test_a_corrupt_sparse_matrix_is_rejected(indices, indptr):
    with pytest.raises(InputError, match="damaged"):
        SparseMatrix(np.ones(2), np.array(indices, np.int32), np.array(indptr), (2, 4))


def test_zero_rows_give_zero_predictions(problem):
    network, _ = problem
    assert network.predict(Dataset(np.empty((0, 4)))).shape == (0, 3)


def test_zero_features_are_rejected():
    with pytest.raises(InputError, match=r"\(0,\)"):
        get_network_spec(NETWORK, (0,), "float32")


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("non_finite", [np.nan, -np.inf, 1e39])
@pytest.mark.parametrize("width", [2, 7, 33])
def test_a_saturating_activation_cannot_mask_a_non_finite_feature(device_variant, width, non_finite, order):
    layers = Dense(9, "tanh"), Dense(1)
    network, dataset = make_problem(device_variant, Network(*layers), (width,), 600, dtype="float32")
    for index in [(0, 0), (300, width // 2), (599, width - 1)]:
        features = dataset.features.astype(np.float64, order=order)
        assert np.isfinite(network.predict(Dataset(features))).all()
        features[index] = non_finite
        assert np.isnan(network.predict(Dataset(features))).all()


@pytest.mark.parametrize("difference", OTHER_SIGNATURES)
@pytest.mark.parametrize(
    "function",
    [DeviceNetwork.predict, DeviceNetwork.compute_mean_loss, functools.partial(run_sgd_epoch, row_order=np.arange(2))],
    ids=["predict", "compute_loss", "train"],
)
def test_a_parameter_buffer_of_another_signature_is_rejected(backend, problem, difference, function):
    network, dataset = problem
    function(network, dataset)  # a cached program must not bypass the check
    network.buffer = backend.allocate(OTHER_SIGNATURES[difference])
    with pytest.raises(ValueError, match="shapes"):
        function(network, dataset)


@pytest.mark.parametrize("difference", [*OTHER_SIGNATURES, "fewer slots"])
def test_optimizer_state_of_another_signature_is_rejected(backend, problem, difference):
    network, dataset = problem
    if difference == "fewer slots":
        optimizer_state = backend.allocate(network.spec.signature, slot_count=1)
    else:
        optimizer_state = backend.allocate(OTHER_SIGNATURES[difference], slot_count=2)
    with pytest.raises(ValueError, match="optimizer state"):
        TrainState(network, StepConfig(OPTIMIZERS["adam"]), optimizer_state).compile_job(dataset, np.array([6]))


@pytest.mark.parametrize("difference", OTHER_SIGNATURES)
def test_copying_from_a_buffer_of_another_signature_is_rejected(backend, problem, difference):
    network, _ = problem
    with pytest.raises(ValueError, match="shapes"):
        network.buffer.copy_from(backend.allocate(OTHER_SIGNATURES[difference]))


@pytest.mark.parametrize("shape", [(3, 4), (3,), (1, 3), ()])
def test_writing_an_array_of_another_shape_is_rejected_even_if_it_broadcasts(problem, shape):
    network, _ = problem
    with pytest.raises(ValueError, match=r"0\.kernel"):
        network.buffer.write({"0.kernel": np.ones(shape)})
