"""The Muon optimizer's update."""

import numpy as np
import pytest

import tautnet as tn
from tautnet.optim.muon import UPDATE_SCALE


@pytest.mark.parametrize(("feature_count", "units"), [(9, 4), (4, 9), (6, 6), (1, 5)])
@pytest.mark.parametrize("gradient_scale", [1, 1e-12])
def test_muon_steps_along_the_gradients_singular_vectors(feature_count, units, gradient_scale):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(64, feature_count))
    y = rng.normal(size=(64, 12))
    network = tn.Network(tn.Dense(units, "tanh"), tn.Dense(12))
    initial_weights = [rng.normal(size=shape) for shape in ((feature_count, units), units, (units, 12), 12)]
    initial_weights[2] *= gradient_scale
    model = tn.train(network, X, y, optimizer="muon", lr=0.01, epochs=1, batch_size=64, init=initial_weights)
    step_size = 0.01 * UPDATE_SCALE * max(1, units / feature_count) ** 0.5
    direction = (initial_weights[0] - model.weights[0]) / step_size

    model.weights = initial_weights
    left, singular_values, right = np.linalg.svd(model.gradients(X, y)[0], full_matrices=False)
    projected = left.T @ direction @ right.T
    np.testing.assert_allclose(projected, np.diag(np.diag(projected)), atol=2e-3)
    np.testing.assert_allclose(np.diag(projected)[singular_values > 0.07 * singular_values[0]], 1, atol=0.25)


def test_muon_updates_the_last_layer_with_adam():
    X = np.random.default_rng(0).normal(size=(50, 3))

    def train_kernel(optimizer):
        return tn.train(tn.Network(tn.Dense(1)), X, X[:, 0], optimizer=optimizer, lr=0.01, epochs=3).weights[0]

    np.testing.assert_array_equal(train_kernel("muon"), train_kernel("adam"))
