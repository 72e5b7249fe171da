"""Objectives against NumPy, and their gradients against finite differences, on every back end."""

import math
from dataclasses import replace

import numpy as np
import pytest
from finite_differences import check_gradients, evaluate_objective, make_problem
from sparse_rows import to_sparse

from tautnet.backends.dataset import Dataset
from tautnet.common.errors import InputError
from tautnet.ir.expression import cos, sin
from tautnet.layers.activations import ACTIVATIONS, Activation
from tautnet.layers.dense import Dense
from tautnet.layers.dropout import Dropout
from tautnet.layers.embedding import Embedding
from tautnet.layers.losses import LOSSES
from tautnet.layers.network import Network
from tautnet.training.state import ObjectiveFunction

SMALL_NETWORK = Network(Dense(7, "tanh"), Dense(3))


def sigmoid(z):
    return np.exp(-np.logaddexp(0, -z))


def log_softmax(z):
    return z - np.logaddexp.reduce(z, axis=1, keepdims=True)


REFERENCE_ACTIVATIONS = {
    "identity": lambda z: z,
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.maximum(z, 0.01 * z),
    "elu": lambda z: np.maximum(z, 0) + np.expm1(np.minimum(z, 0)),
    "gelu": lambda z: z * np.vectorize(math.erfc)(-z / 2**0.5) / 2,
    "silu": lambda z: z * sigmoid(z),
}
REFERENCE_LOSSES = {
    "squared": lambda z, y: (z - y) ** 2 / 2,
    "absolute": lambda z, y: abs(z - y),
    "huber": lambda z, y: np.where(abs(z - y) < 1, (z - y) ** 2 / 2, abs(z - y) - 0.5),
    "poisson": lambda z, y: np.exp(z) - y + y * (np.log(np.maximum(y, 1)) - z),
    "binary_cross_entropy": lambda z, y: y * np.logaddexp(0, -z) + (1 - y) * np.logaddexp(0, z),
    "perceptron": lambda z, y: np.maximum(0, (1 - 2 * y) * z),
    "cross_entropy": lambda z, y: -np.take_along_axis(log_softmax(z), y.astype(int), axis=1),
}
REFERENCE_INVERSE_LINKS = {
    "perceptron": lambda z: z > 0,
    "poisson": np.exp,
    "binary_cross_entropy": sigmoid,
    "cross_entropy": lambda z: np.exp(log_softmax(z)),
}


def check_against_numpy(network, dataset, l2=0.0, l1=0.0, tolerance=1e-12):
    """Check the prediction, loss and objective of a network of Dense layers."""
    arrays = network.buffer.read()
    z = dataset.features.astype(float)
    penalty = 0.0
    for index, layer in enumerate(network.spec.network.layers):
        kernel = arrays[f"{index}.kernel"]
        z = REFERENCE_ACTIVATIONS[layer.activation.name](z @ kernel + arrays[f"{index}.bias"])
        penalty += l2 * (kernel**2).sum() + l1 * abs(kernel).sum()
    loss_name = network.spec.network.loss.name
    loss = np.average(REFERENCE_LOSSES[loss_name](z, dataset.targets).sum(axis=1), weights=dataset.sample_weight)
    prediction = REFERENCE_INVERSE_LINKS.get(loss_name, lambda z: z)(z)

    np.testing.assert_allclose(network.predict(dataset), prediction, rtol=tolerance, atol=tolerance)
    assert network.compute_mean_loss(dataset) == pytest.approx(loss, rel=tolerance)
    assert ObjectiveFunction(network, dataset)(l2, l1) == pytest.approx(loss + penalty, rel=tolerance)


def check_values_and_gradients(network, dataset, **penalties):
    check_against_numpy(network, dataset, **penalties)
    check_gradients(network, dataset, **penalties)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(device, activation):
    check_values_and_gradients(*make_problem(device, Network(Dense(7, activation), Dense(3, activation)), (5,)))


def test_a_custom_activation(device):
    snake = Activation(value=lambda z: z + sin(z) ** 2, slope=lambda z, a: 1 + 2 * sin(z) * cos(z))
    check_gradients(*make_problem(device, Network(Dense(7, snake), Dense(3)), (5,)))


def test_the_gradient_check_detects_a_slightly_wrong_derivative(device):
    wrong = Activation(value=sin, slope=lambda z, a: 1.001 * cos(z))
    with pytest.raises(AssertionError, match="kernel"):
        check_gradients(*make_problem(device, Network(Dense(7, wrong), Dense(3)), (5,)))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("row_count", "output_count", "weighted"), [(17, 7, False), (17, 7, True), (17, 1, True), (1, 7, False)]
)
def test_losses(device, loss, row_count, output_count, weighted):
    network = Network(Dense(7, "tanh"), Dense(output_count), loss=loss)
    check_values_and_gradients(*make_problem(device, network, (5,), row_count, weighted=weighted))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_no_loss_overflows(device, loss, dtype):
    network, dataset = make_problem(device, Network(Dense(7), loss=loss), (5,), dtype=dtype)
    network.buffer.write({"0.kernel": network.buffer.read()["0.kernel"] * 1e6})
    value, gradients = evaluate_objective(network, dataset)
    assert 1e4 < value < math.inf
    assert all(np.isfinite(array).all() for array in (*gradients.values(), network.predict(dataset)))


@pytest.mark.parametrize("row_count", [17, 531])
@pytest.mark.parametrize(("l2", "l1"), [(0.3, 0), (0, 0.2), (0.3, 0.2)])
def test_penalties(device, l2, l1, row_count):
    check_values_and_gradients(*make_problem(device, SMALL_NETWORK, (5,), row_count), l2=l2, l1=l1)


@pytest.mark.parametrize(
    ("row_count", "feature_count", "hidden_units", "class_count"),
    [(1, 17, 7, 17), (2, 7, 17, 7), (7, 1, 1, 2), (513, 17, 33, 7)],
)
def test_odd_sizes(device_variant, row_count, feature_count, hidden_units, class_count):
    network = Network(Dense(hidden_units, "tanh"), Dense(class_count), loss="cross_entropy")
    problem = make_problem(device_variant, network, (feature_count,), row_count, weighted=True)
    check_values_and_gradients(*problem, l2=0.1)


@pytest.mark.parametrize("row_count", [3, 513])
def test_float32_is_close_to_float64(device_variant, row_count):
    network = Network(Dense(17, "tanh"), Dense(7), loss="cross_entropy")
    problem_32 = make_problem(device_variant, network, (17,), row_count, dtype="float32")
    problem_64 = make_problem(device_variant, network, (17,), row_count, dtype="float64")
    check_against_numpy(*problem_32, tolerance=1e-5)
    _, gradients_32 = evaluate_objective(*problem_32)
    for path, expected in evaluate_objective(*problem_64)[1].items():
        np.testing.assert_allclose(gradients_32[path], expected, atol=1e-6)


def test_a_sample_weight_is_equivalent_to_repeating_the_row(device):
    network, dataset = make_problem(device, SMALL_NETWORK, (5,))
    counts = np.arange(17) % 4
    value, gradients = evaluate_objective(network, replace(dataset, sample_weight=counts.astype(float)))
    expected_value, expected_gradients = evaluate_objective(network, dataset, np.repeat(np.arange(17), counts))
    np.testing.assert_allclose(value, expected_value, atol=1e-14)
    for path, expected in expected_gradients.items():
        np.testing.assert_allclose(gradients[path], expected, atol=1e-14)


@pytest.mark.parametrize("row_count", [1, 17, 531])
def test_dropout(device, row_count):
    layers = Dropout(0.2), Dense(7, "tanh"), Dropout(0.5), Dense(3)
    network, dataset = make_problem(device, Network(*layers), (5,), row_count)
    check_gradients(network, dataset, training=True)
    assert ObjectiveFunction(network, dataset, training=True)() != pytest.approx(network.compute_mean_loss(dataset))
    without_dropout, _ = make_problem(device, SMALL_NETWORK, (5,))
    np.testing.assert_array_equal(network.predict(dataset), without_dropout.predict(dataset))


@pytest.mark.parametrize(("row_count", "numeric_count", "size"), [(1, 2, 7), (17, 0, 1), (17, 3, 17), (531, 1, 2)])
def test_embedding(device, row_count, numeric_count, size):
    cardinalities = (1, 7, 17)
    layers = Embedding(cardinalities, size), Dense(3, "tanh")
    network, dataset = make_problem(device, Network(*layers), (numeric_count + 3,), row_count)
    codes = np.random.default_rng(0).integers(cardinalities, size=(row_count, 3))
    dataset.features[:, numeric_count:] = codes

    *tables, kernel, bias = network.buffer.read().values()
    vectors = [table[column] for table, column in zip(tables, codes.T, strict=True)]
    embedded = np.hstack([dataset.features[:, :numeric_count], *vectors])
    np.testing.assert_allclose(network.predict(dataset), np.tanh(embedded @ kernel + bias), atol=1e-13)
    check_gradients(network, dataset, l2=0.1)


@pytest.mark.parametrize(("row_count", "column_count", "units"), [(1, 7, 17), (17, 17, 1), (17, 2100, 3), (531, 32, 7)])
def test_sparse_input(device, row_count, column_count, units):
    network, dense = make_problem(device, Network(Dense(units, "tanh"), Dense(2)), (column_count,), row_count)
    dense.features[abs(dense.features) < 1] = 0
    dense.features[1::5] = 0
    sparse = Dataset(to_sparse(dense.features), dense.targets)
    row_indices = np.arange(row_count)[::-1]
    np.testing.assert_allclose(network.predict(sparse, row_indices), network.predict(dense)[row_indices], atol=1e-13)
    check_gradients(network, sparse, l2=0.1)


@pytest.mark.parametrize("first_layer", [Embedding((3,)), Dropout(0.5)])
def test_sparse_input_to_another_layer_is_rejected(device, first_layer):
    network, dataset = make_problem(device, Network(first_layer, Dense(2)), (4,))
    with pytest.raises(InputError, match="straight into a Dense"):
        ObjectiveFunction(network, Dataset(to_sparse(dataset.features), dataset.targets), training=True)
