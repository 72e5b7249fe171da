"""Layers in training: the perceptron rule, initialization, moving statistics, channel scaling and microbatches."""

import tracemalloc

import numpy as np
import pytest

import tautnet as tn
from tautnet.backends.cpu.blocking import choose_blocking
from tautnet.backends.cpu.parameters import get_parameter_layout
from tautnet.layers.spec import get_network_spec
from tautnet.training.initialization import draw_parameters

NO_UPDATE = {"optimizer": "sgd", "lr": 1e-30, "epochs": 1, "threads": 1}  # keeps the initial parameters


def draw_normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def test_the_step_activation_follows_the_perceptron_rule():
    X = draw_normal(30, 3)
    y = (X[:, 0] * X[:, 1] + X[:, 2] > 0).astype(int)
    w = np.array([0.1, -0.2, 0.3])
    b = 0.05
    keywords = {"optimizer": "sgd", "lr": 0.5, "batch_size": 1, "epochs": 3, "shuffle": False, "dtype": "float64"}
    model = tn.train(tn.Network(tn.Dense(1, "step")), X, y, init=[w[:, None], [b]], **keywords)
    for _ in range(3):
        for x, label in zip(X, y, strict=True):
            error = label - (x @ w + b > 0)
            w = w + 0.5 * error * x
            b = b + 0.5 * error
    np.testing.assert_allclose(np.append(*model.weights), [*w, b], atol=1e-12)
    np.testing.assert_array_equal(model.predict(X), X @ w + b > 0)


def test_a_hidden_step_activation_is_rejected():
    with pytest.raises(tn.InputError, match="derivative of 'step' is 0"):
        tn.Network(tn.Dense(2, "step"), tn.Dense(1))


def test_an_lstm_starts_with_an_orthogonal_recurrent_kernel_and_a_forget_bias_of_one():
    spec = get_network_spec(tn.Network(tn.LSTM(20)), (5, 2), "float64")
    _, U, b = draw_parameters(spec, "glorot", seed=0).values()
    np.testing.assert_allclose(U @ U.T, np.eye(20), atol=1e-12)
    assert b.tolist() == [0] * 20 + [1] * 20 + [0] * 40


def test_rbf_centers_are_initialized_once_from_the_training_rows():
    cluster_means = np.array([[1000, 0], [1000, 50], [1100, 0]])
    X = np.tile(cluster_means, (40, 1)) + draw_normal(120, 2)
    network = tn.Network(tn.RBF(3), tn.Dense(1))
    validation = X[:10] - 500, np.zeros(10)
    swept = tn.sweep(
        network, X, X[:, 1], validation=validation, test=0, refit=False, l2=[0], scale=False, **NO_UPDATE
    ).best
    for model in (tn.train(network, X, X[:, 1], validation=validation, scale=False, **NO_UPDATE), swept):
        centers = model.weights[0]
        assert np.linalg.norm(centers.T[:, None] - cluster_means, axis=2).min(axis=0).max() < 1
        np.testing.assert_array_equal(model.train(X + 9, X[:, 1]).weights[0], centers)


def test_rbf_centers_are_initialized_from_the_output_of_earlier_layers():
    X = draw_normal(4, 2)
    network = tn.Network(tn.Dense(2, "tanh"), tn.RBF(4), tn.Dense(1))
    W, b, centers, *_ = tn.train(network, X, X[:, 0], **NO_UPDATE).weights
    np.testing.assert_allclose(np.sort(centers.T, axis=0), np.sort(np.tanh(X @ W + b), axis=0), atol=1e-6)


@pytest.mark.parametrize("distinct_row_count", [1, 2])
def test_more_rbf_centers_than_distinct_rows(distinct_row_count):
    X = np.tile(draw_normal(distinct_row_count, 2), (3, 1))
    model = tn.train(tn.Network(tn.RBF(8), tn.Dense(1)), X, X[:, 0], lr=0.02, epochs=300)
    np.testing.assert_allclose(model.predict(X), X[:, 0], atol=0.01)


def test_prediction_uses_the_statistics_of_the_training_rows():
    X = 3 + 2 * draw_normal(600, 3, 2)
    network = tn.Network(tn.BatchNorm(momentum=0.9), tn.Flatten(), tn.Dense(1))
    model = tn.train(network, X, X[:, 0, 0], **NO_UPDATE | {"epochs": 3, "batch_size": 100, "l2": 1.0})
    model.gradients(2 * X, X[:, 0, 0])  # must not update them
    mean, variance = model.weights[2:4]
    np.testing.assert_allclose(mean, X.mean(axis=(0, 1)), rtol=1e-5)
    np.testing.assert_allclose(variance, X.var(axis=(0, 1)), rtol=1e-5)


@pytest.mark.parametrize("epochs", [2, 20])
def test_batch_norm_predicts_as_well_as_it_trains_after_few_steps(epochs):
    X = 5 + draw_normal(300, 5)
    y = 2 * X[:, 0]
    network = tn.Network(tn.Dense(16), tn.BatchNorm("relu"), tn.Dense(1))
    model = tn.train(network, X, y, validation=(X, y), epochs=epochs, lr=0.03)
    prediction_loss = ((model.predict(X) - y) ** 2).mean() / 2
    assert model.history.validation[-1] == pytest.approx(prediction_loss, rel=1e-4)
    model.train(X, y, epochs=1, batch_size=300, lr=1e-9)  # one batch of all the rows, in training mode
    assert model.history.training[-1] == pytest.approx(prediction_loss, rel=1e-3)


def test_channel_scaling_is_fitted_on_the_training_rows_and_saved(tmp_path):
    network = tn.Network(tn.Conv2D(2, 3, "tanh"), tn.GlobalMaxPool(), tn.Dense(1))
    X = draw_normal(40, 4, 4, 3) * [1, 0, 1]
    X_shifted = X * [1e-6, 1, 1e3] + [0, 0.1, 1.7e9]
    y = X[:, 0, 0, 0]
    model = tn.train(network, X, y, validation=(X * 3, y), epochs=2, scale=True)
    shifted_model = tn.train(network, X_shifted, y, validation=(X_shifted * 3, y), epochs=2, scale=True)
    np.testing.assert_allclose(shifted_model.coding.scaler.center, X_shifted.mean(axis=(0, 1, 2)))
    shifted_model.save(tmp_path / "model")
    np.testing.assert_allclose(tn.load(tmp_path / "model").predict(X_shifted), model.predict(X), atol=1e-4)


def test_microbatch_gradients_sum_to_the_batch_gradient_at_any_thread_count():
    """Of four microbatches, the last is empty in the batch of 96 rows, and has one row in the batch of 97."""
    network = tn.Network(tn.GRU(24), tn.Dense(1))
    signature = get_network_spec(network, (20, 2), "float64").signature
    assert choose_blocking(signature, get_parameter_layout(signature)).max_microbatches >= 4
    X = draw_normal(193, 20, 2)
    y = X[:, -1, 0]
    keywords = {"optimizer": "sgd", "epochs": 1, "batch_size": 110, "shuffle": False, "dtype": "float64"}
    serial = tn.train(network, X, y, lr=0.5, threads=1, **keywords)
    parallel = tn.train(network, X, y, lr=0.5, threads=2, **keywords)

    reference = tn.train(network, X, y, **keywords | NO_UPDATE)
    for batch_indices in (range(96), range(96, 193)):
        row_gradients = [reference.gradients(X[[index]], y[[index]]) for index in batch_indices]
        mean_gradients = [np.mean(gradients, axis=0) for gradients in zip(*row_gradients, strict=True)]
        reference.weights = [w - 0.5 * gradient for w, gradient in zip(reference.weights, mean_gradients, strict=True)]
    for actual, actual_parallel, expected in zip(serial.weights, parallel.weights, reference.weights, strict=True):
        np.testing.assert_array_equal(actual, actual_parallel)
        np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_each_microbatch_has_a_different_dropout_mask():
    """All rows are equal, so with equal masks two microbatches and four would have the same mean loss."""
    network = tn.Network(tn.GRU(24), tn.Dropout(0.5), tn.Dense(1))

    def compute_losses(row_count):
        X = np.tile(draw_normal(1, 20, 2), (row_count, 1, 1))
        return tn.train(network, X, np.ones(row_count), batch_size=row_count, **NO_UPDATE).history.training

    assert compute_losses(64) != pytest.approx(compute_losses(128), rel=1e-4)


def test_memory_use_depends_on_the_batch_size_and_not_on_the_row_count():
    network = tn.Network(tn.Conv2D(4, 5, "relu"), tn.GlobalMaxPool(), tn.Dense(1))
    X = draw_normal(2000, 28, 28, 1).astype(np.float32)
    tn.train(network, X[:128], X[:128, 0, 0], batch_size=64, **NO_UPDATE)  # compiles, and allocates the arena
    tracemalloc.start()
    try:
        tn.train(network, X, X[:, 0, 0], batch_size=64, **NO_UPDATE)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 4
    finally:
        tracemalloc.stop()
