"""Stacking against SciPy's optimizer, conformal intervals against their level, and ridge against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special
from sklearn.linear_model import RidgeCV

from tautnet.model.postprocessing import ConformalIntervals
from tautnet.search.automl.stacking import OFFSET_PRIOR_PRECISION, OutOfFoldPredictions
from tautnet.search.ridge import PENALTIES, Ridge

PRIOR_PRECISION = 3.0
ROW_COUNT = 120


def make_predictions(seed, candidate_count, output_count):
    random = np.random.default_rng(seed)
    signal = random.normal(0, 2, (output_count, ROW_COUNT))
    outputs = signal * random.uniform(-1, 3, (candidate_count, 1, 1))
    outputs += random.normal(size=outputs.shape)
    noisy_signal = signal + random.gumbel(size=signal.shape)
    targets = noisy_signal.argmax(axis=0) if output_count > 1 else noisy_signal[0]
    sample_weight = random.uniform(0, 2, ROW_COUNT)
    return OutOfFoldPredictions(outputs, np.zeros(output_count), targets, sample_weight / sample_weight.mean())


@settings(max_examples=25)
@given(st.integers(0, 99), st.integers(1, 6), st.integers(1, 4))
def test_scipy_finds_no_better_stacking_weights(seed, candidate_count, output_count):
    predictions = make_predictions(seed, candidate_count, output_count)
    noise_variance = min(
        np.average((outputs[0] - predictions.targets) ** 2, weights=predictions.sample_weight)
        for outputs in predictions.outputs
    )
    precisions = np.repeat([PRIOR_PRECISION, OFFSET_PRIOR_PRECISION], [candidate_count, output_count])

    def compute_objective(x):
        z = np.tensordot(x[:candidate_count], predictions.outputs, 1) + x[candidate_count:, None]
        if output_count == 1:
            losses = (z[0] - predictions.targets) ** 2 / (2 * noise_variance)
        else:
            losses = -np.choose(predictions.targets, special.log_softmax(z, axis=0))
        return predictions.sample_weight @ losses + (precisions @ x**2) / 2

    bounds = [(0, None)] * candidate_count + [(None, None)] * output_count
    expected = optimize.minimize(compute_objective, np.zeros(len(bounds)), bounds=bounds).fun
    stacking = predictions.fit_weights(PRIOR_PRECISION)
    assert stacking.weights.min() >= 0
    assert compute_objective(np.concatenate(stacking)) < expected + 1e-2


def test_a_cross_fitted_prediction_does_not_depend_on_its_own_target():
    predictions = make_predictions(seed=0, candidate_count=4, output_count=1)
    partitions = np.arange(ROW_COUNT) % 3

    def cross_fit():
        return predictions.cross_fit(partitions, PRIOR_PRECISION, predictions.fit_weights(PRIOR_PRECISION))[0]

    before = cross_fit()
    predictions.targets[partitions == 0] *= -1
    after = cross_fit()
    np.testing.assert_allclose(after[0, partitions == 0], before[0, partitions == 0], atol=1e-9)
    assert not np.allclose(after[0, partitions == 1], before[0, partitions == 1])


@pytest.mark.parametrize(("row_count", "level"), [(19, 0.9), (50, 0.8), (50, 0.99), (1500, 0.95)])
def test_mean_coverage_equals_the_level_with_few_rows_and_a_long_tail(row_count, level):
    random = np.random.default_rng(0)
    coverages = []
    for _ in range(20_000 // row_count):
        y_true = random.exponential(size=row_count) - 1
        intervals = ConformalIntervals.fit(np.zeros(row_count), y_true, np.ones(row_count))
        low, high = np.maximum(intervals.predict_interval(np.zeros(1), level)[0] + 1, 0)
        coverages.append(np.exp(-low) - np.exp(-high))
    assert np.mean(coverages) == pytest.approx(level, abs=0.012)


@pytest.mark.parametrize(("row_count", "column_count"), [(80, 6), (20, 50)])
def test_ridge_matches_scikit_learn(row_count, column_count):
    random = np.random.default_rng(0)
    X = random.normal(2, 1, (row_count, column_count)) + 3 * random.normal(size=(row_count, 1))
    sample_weight = random.uniform(0.2, 2, row_count)
    sample_weight /= sample_weight.mean()
    y = X[:, :3].sum(axis=1) + 2 * random.normal(size=row_count)
    coefficients, intercept = Ridge(X, sample_weight).fit(y)
    expected = RidgeCV(PENALTIES).fit(X, y, sample_weight=sample_weight)
    np.testing.assert_allclose([*coefficients, intercept], [*expected.coef_, expected.intercept_], atol=1e-7)
