"""Code paths that only very large inputs or single rows reach."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tautnet as tn
from tautnet.data.arrays import ELEMENTS_PER_CHUNK
from tautnet.layers.kmeans import find_cluster_centers
from tautnet.layers.spec import get_network_spec
from tautnet.training.initialization import draw_parameters


@pytest.mark.parametrize("row_index", [0, ELEMENTS_PER_CHUNK // 3, ELEMENTS_PER_CHUNK - 1])
@pytest.mark.parametrize("non_finite", [np.nan, -np.inf])
def test_a_non_finite_value_is_found_anywhere_in_a_large_array(row_index, non_finite):
    X = np.zeros((ELEMENTS_PER_CHUNK, 3), np.float32)
    X[row_index, 2] = non_finite
    with pytest.raises(tn.InputError, match=rf"X\[{row_index}, 2\]"):
        tn.train(tn.Network(tn.Dense(1)), X, np.zeros(len(X)))


def test_a_large_layer_is_initialized_from_one_random_stream():
    spec = get_network_spec(tn.Network(tn.Dense(500)), (700,), "float64")
    limit = (6 / 1200) ** 0.5
    expected = np.random.default_rng(0).uniform(-limit, limit, (700, 500))
    np.testing.assert_array_equal(draw_parameters(spec, "glorot", seed=0)["0.kernel"], expected)


@pytest.mark.parametrize("row_count", [1, 200, 600])
def test_threads_that_partition_a_few_large_blocks_predict_the_same(row_count):
    X = np.random.default_rng(0).normal(size=(600, 2900)).astype(np.float32)
    model = tn.train(tn.Network(tn.Dense(2900, "relu"), tn.Dense(1)), X[:8], X[:8, 0], epochs=1, lr=1e-9)
    W1, b1, W2, b2 = model.weights
    X = X[:row_count]
    predictions = model.predict(X, threads=3)
    np.testing.assert_array_equal(predictions, model.predict(X, threads=1))
    np.testing.assert_allclose(predictions, (np.maximum(X @ W1 + b1, 0) @ W2 + b2)[:, 0], atol=1e-3)


def test_centers_are_the_means_of_well_separated_clusters():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=90)
    points = 100.0 * labels[:, None] + rng.normal(size=(90, 2))
    means = [points[labels == label].mean(axis=0) for label in range(3)]
    np.testing.assert_allclose(np.sort(find_cluster_centers(points, 3, rng), axis=0), means)


def test_threads_can_predict_single_rows_concurrently_with_models_of_one_shape():
    X = np.random.default_rng(0).normal(size=(300, 5)).astype(np.float32)
    network = tn.Network(tn.Dense(7, "tanh"), tn.Dense(1))
    models = [tn.train(network, X, X[:, 0], epochs=1, seed=seed) for seed in range(4)]

    def predict_row_by_row(model):
        return np.concatenate([model.predict(row) for row in X[:, None]])

    with ThreadPoolExecutor(4) as pool:
        predictions = list(pool.map(predict_row_by_row, models))
    np.testing.assert_allclose(predictions, [model.predict(X) for model in models], atol=1e-5)
