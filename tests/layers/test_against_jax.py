"""Outputs and gradients equal JAX's at the same parameters."""

import jax
import numpy as np
import pytest
from finite_differences import evaluate_objective, make_problem
from jax_layers import apply_network

import tautnet as tn

# The input shape, and then the layers.
CASES = {
    "small CNN": ((8, 8, 1), tn.Conv2D(10, 3, "relu"), tn.MaxPool(2), tn.Flatten(), tn.Dense(5, "relu"), tn.Dense(3)),
    "strided": (
        (9, 8, 2),
        tn.Conv2D(3, 2, "tanh", padding="same"),
        tn.MaxPool(3, 2, "same"),
        tn.Conv2D(4, (3, 2), stride=(2, 1), padding="same"),
        tn.BatchNorm("tanh"),
        tn.AveragePool(2, 1, "same"),
        tn.GlobalAveragePool(),
    ),
    "signal": ((17, 3), tn.Dense(4), tn.Conv1D(5, 4, "tanh", 2), tn.AveragePool(2), tn.GlobalMaxPool(), tn.BatchNorm()),
    "stacked": ((5, 3), tn.RNN(4, sequences=True), tn.GRU(5, sequences=True), tn.LSTM(6)),
    "sequence output": ((4, 1), tn.LSTM(3, sequences=True), tn.GRU(17, sequences=True), tn.Dense(2)),
    "radial basis": ((3,), tn.Dense(4, "tanh"), tn.RBF(7), tn.Dense(2)),
}


def evaluate_in_jax(network, dataset, training=False):
    """Return the mean squared loss, the outputs, and the gradients by path."""

    def compute_loss(arrays):
        z = apply_network(network.spec, arrays, dataset.features, training)
        return 0.5 * ((z - dataset.targets) ** 2).sum() / len(z), z

    with jax.enable_x64(network.spec.dtype == "float64"):
        (loss, outputs), gradients = jax.jit(jax.value_and_grad(compute_loss, has_aux=True))(network.buffer.read())
    return float(loss), np.array(outputs), {path: np.array(gradient) for path, gradient in gradients.items()}


@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients(device, case):
    input_shape, *layers = CASES[case]
    network, dataset = make_problem(device, tn.Network(*layers), input_shape, row_count=21)
    training_modes = [False, True] if any(layer.uses_batch_statistics for layer in layers) else [False]
    for training in training_modes:
        expected_loss, expected_outputs, expected_gradients = evaluate_in_jax(network, dataset, training)
        if not training:
            for row_count in (1, 3, 21):  # each has a different layout on the CPU
                outputs = network.predict(dataset, np.arange(row_count))
                np.testing.assert_allclose(outputs, expected_outputs[:row_count], atol=1e-12)
        loss, gradients = evaluate_objective(network, dataset, training=training)
        assert loss == pytest.approx(expected_loss, rel=1e-12)
        for path, parameter in network.spec.parameters.items():
            if parameter.trainable:
                np.testing.assert_allclose(gradients[path], expected_gradients[path], atol=1e-11, err_msg=path)


def test_large_images_in_float32_on_two_threads(device):
    """The sizes are large enough for microbatches, cache blocking of sums, and partitioning of every kernel call."""
    layers = tn.Conv2D(24, 3, "tanh"), tn.Conv2D(40, 3, "tanh", padding="same"), tn.AveragePool(2), tn.Flatten()
    network, dataset = make_problem(device, tn.Network(*layers, tn.Dense(3)), (18, 18, 1), 150, dtype="float32")
    _, serial_gradients = evaluate_objective(network, dataset)
    _, parallel_gradients = evaluate_objective(network, dataset, thread_count=2)
    for path, expected in evaluate_in_jax(network, dataset)[2].items():
        np.testing.assert_array_equal(serial_gradients[path], parallel_gradients[path])
        np.testing.assert_allclose(serial_gradients[path], expected, atol=1e-4 * abs(expected).max())


def test_max_pooling_routes_the_gradient_to_the_first_of_tied_values(device):
    layers = tn.Conv2D(1, 1), tn.MaxPool(2), tn.Conv2D(1, 1), tn.MaxPool(2, 1), tn.Flatten()
    network, dataset = make_problem(device, tn.Network(*layers), (6, 6, 2))
    # Every pixel now equals the bias, but the kernel's gradient shows which one was selected.
    network.buffer.write({"0.kernel": np.zeros(network.spec.parameters["0.kernel"].shape)})
    _, gradients = evaluate_objective(network, dataset)
    for path, expected in evaluate_in_jax(network, dataset)[2].items():
        np.testing.assert_allclose(gradients[path], expected, atol=1e-12)
