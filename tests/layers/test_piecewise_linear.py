"""The layers that transform numeric features: PiecewiseLinearEmbedding and InverseSymlog."""

import numpy as np
import pytest
from finite_differences import check_gradients, make_problem
from hypothesis import given, settings
from hypothesis import strategies as st

import tautnet as tn
from tautnet.data.preprocessing.column_encoders import LINEAR_THRESHOLD
from tautnet.layers.inverse_symlog import InverseSymlog
from tautnet.layers.piecewise_linear import PiecewiseLinearEmbedding


@settings(max_examples=12)
@given(st.integers(0, 5), st.integers(1, 3), st.integers(1, 18), st.sampled_from([1, 3, 17, 40]))
def test_gradients(device, numeric_count, size, segment_count, row_count):
    network = tn.Network(tn.Dense(5), PiecewiseLinearEmbedding(numeric_count, size, segment_count), tn.Dense(2))
    check_gradients(*make_problem(device, network, (3,), row_count), l2=0.01)


def test_the_embedding_interpolates_linearly_between_its_knots():
    X = np.random.default_rng(0).lognormal(size=(300, 3))
    model = tn.train(tn.Network(PiecewiseLinearEmbedding(2, 2, 5)), X, np.ones((300, 7)), epochs=2, dtype="float64")
    scale, center, increments, knots, inverse_widths, segment_means = model.weights
    expected = list(((X - center) * scale).T)
    for output_increments in increments:
        for column, column_increments in enumerate(output_increments.T):
            boundaries = [*knots[column], knots[column, -1] + 1 / inverse_widths[column, -1]]
            interpolated = np.interp(X[:, column], boundaries, [0, *np.cumsum(column_increments)])
            expected.append(scale[column] * (interpolated - column_increments @ segment_means[column]))
    np.testing.assert_allclose(model.predict(X), np.transpose(expected), atol=1e-9)
    np.testing.assert_allclose(model.predict(X).mean(axis=0), 0, atol=1e-9)


def test_a_column_of_mostly_zeros_keeps_knots_for_its_tail():
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(2000, 1)) * (rng.random((2000, 1)) < 0.05)
    _, knots, inverse_widths, _ = PiecewiseLinearEmbedding(1, 1, 8).initialize_from_data(X, rng)
    assert np.count_nonzero(inverse_widths) == len(np.unique(knots)) == 8


def test_lr_multiplier_scales_the_update_of_the_scales():
    X = np.random.default_rng(0).normal(size=(50, 3))

    def compute_update(lr_multiplier):
        network = tn.Network(PiecewiseLinearEmbedding(lr_multiplier=lr_multiplier), tn.Dense(1))
        return tn.train(network, X, X[:, 0], optimizer="sgd", epochs=1, batch_size=50).weights[0] - 1

    update = compute_update(1.0)
    assert update.all()
    np.testing.assert_allclose(compute_update(4.0), 4 * update, rtol=1e-2)


def test_inverse_symlog_inverts_the_tail_transform_of_the_encoding(device):
    check_gradients(*make_problem(device, tn.Network(tn.Dense(5), InverseSymlog(0.5), tn.Dense(2)), (3,)))
    X = np.random.default_rng(0).standard_t(2, size=(500, 1))
    model = tn.train(tn.Network(InverseSymlog(LINEAR_THRESHOLD), tn.Dense(1)), X, X, epochs=1, scale=True)
    assert np.corrcoef(model.encode(X).T, X.T)[0, 1] < 0.99
    assert abs(np.corrcoef(model.predict(X).T, X.T)[0, 1]) == pytest.approx(1, abs=1e-9)
