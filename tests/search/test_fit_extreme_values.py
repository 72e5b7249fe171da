"""`tn.fit` on long tails, trends and outliers. The noise has a standard deviation of 1, which is the lowest RMSE."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import RidgeCV

import tautnet as tn

TRAIN_ROWS = 800
SAMPLERS = {
    "normal": lambda random, shape: random.normal(size=shape),
    "log-normal": lambda random, shape: random.lognormal(0, 2, shape),
    "student": lambda random, shape: random.standard_t(2, shape),
    "cauchy": lambda random, shape: random.standard_cauchy(shape),
    "pareto": lambda random, shape: random.pareto(1.5, shape),
}


def make_linear_data(distribution):
    random = np.random.default_rng(0)
    X = SAMPLERS[distribution](random, (3 * TRAIN_ROWS, 4))
    return X, X @ [2, -1, 0.5, 1] + random.normal(size=len(X))


def fit_training_rows(X, y):
    return tn.fit(X[:TRAIN_ROWS], y[:TRAIN_ROWS], threads=1)


def compute_test_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X[TRAIN_ROWS:]) - y[TRAIN_ROWS:]) ** 2))


@pytest.mark.parametrize("distribution", SAMPLERS)
def test_a_linear_relation_is_extrapolated_along_any_tail(distribution):
    X, y = make_linear_data(distribution)
    assert compute_test_rmse(fit_training_rows(X, y).best, X, y) < 1.02 * compute_test_rmse(
        RidgeCV().fit(X[:TRAIN_ROWS], y[:TRAIN_ROWS]), X, y
    )


def test_a_nonlinearity_is_learned_beside_a_long_tail_and_is_saved(tmp_path):
    X, y = make_linear_data("log-normal")
    y += 4 * np.sin(np.log(X[:, 0]))
    model = fit_training_rows(X, y).best
    assert compute_test_rmse(model, X, y) < 1.3
    X[0] = 20 * X.max(axis=0)
    X[1, 0] = 1e15
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(tn.load(tmp_path / "model").predict(X), model.predict(X))


def test_a_high_cardinality_column_is_part_of_the_linear_model():
    X, y = make_linear_data("log-normal")
    random = np.random.default_rng(1)
    shops = random.integers(50, size=len(y))
    table = pl.DataFrame(X).with_columns(shop=np.char.add("s", shops.astype(str)))
    y += random.normal(0, 5, 50)[shops]
    result = fit_training_rows(table, y)
    assert result.scores["linear"]["rmse"].value < 1.15
    assert compute_test_rmse(result.best, table, y) < 1.15


@pytest.mark.parametrize(("amplitude", "max_rmse"), [(0, 1.1), (6, 3.5)])
def test_a_trend_is_extrapolated(amplitude, max_rmse):
    """Repeating the last value would give an RMSE of 7, and with the sine wave a linear model gives over 4."""
    X, y = (array[:1000] for array in make_linear_data("normal"))
    y = y + amplitude * np.sin(2 * X[:, 0]) + np.arange(1000) * 0.06
    X = np.column_stack([X, np.arange(1000)])
    assert compute_test_rmse(fit_training_rows(X, y).best, X, y) < max_rmse


@pytest.mark.parametrize("distribution", ["normal", "log-normal"])
def test_an_outlier_in_training_has_little_effect(distribution):
    X, y = make_linear_data(distribution)
    X[7, 0] = 1e9
    result = fit_training_rows(X, y)
    assert compute_test_rmse(result.best, X, y) < 1.05
    assert np.delete(result.out_of_fold[:, 0] - y[:TRAIN_ROWS], 7).std() < 1.15
    assert abs(result.best.predict(X[7:8])) < 2 * abs(y[:TRAIN_ROWS]).max()


def test_imputed_rows_are_scored_with_their_original_values():
    X, y = make_linear_data("normal")
    outliers = 1e9 + np.arange(len(X[7::400]))  # distinct, since a repeated one would be a missing-value code
    X[7::400, 0] = outliers
    X[8::400, 1] = outliers
    result = fit_training_rows(X, y)
    assert result.mended == [(8, "x0"), (9, "x1"), (408, "x0"), (409, "x1")]
    row_indices = [7, 8, 407, 408]
    np.testing.assert_allclose(
        result.out_of_fold[row_indices, 0], result.best.predict(X[row_indices]), rtol=0.05, atol=0.3
    )
    assert result.score.value == pytest.approx(np.sqrt(np.mean((result.out_of_fold[:, 0] - y[:TRAIN_ROWS]) ** 2)))


def test_an_extreme_value_with_an_extreme_target_is_not_imputed():
    X, y = make_linear_data("normal")
    X[7, 0] += 500
    y[7] += 1000
    assert compute_test_rmse(fit_training_rows(X, y).best, X, y) < 1.05


@pytest.mark.parametrize("distribution", ["normal", "log-normal"])
def test_an_outlier_in_a_new_row_gives_a_bounded_prediction(distribution):
    X, y = make_linear_data(distribution)
    model = fit_training_rows(X, y).best
    X[:2, 0] = [1e12, -1e12]
    assert abs(model.predict(X[:2])).max() < 2 * abs(y[:TRAIN_ROWS]).max()


def test_the_targets_of_zero_weight_rows_are_ignored():
    X, y = (array[:TRAIN_ROWS] for array in make_linear_data("normal"))
    sample_weight = np.ones(TRAIN_ROWS)
    sample_weight[:9] = 0
    y[:9] = 1e300
    result = tn.fit(X, y, sample_weight=sample_weight, threads=1)
    expected = tn.fit(X[9:], y[9:], threads=1)
    assert result.score == pytest.approx(expected.score, rel=1e-5)
    assert result.best.postprocessor.bounds == expected.best.postprocessor.bounds
    result = tn.sweep(tn.Network(tn.Dense(1)), X, y, sample_weight=sample_weight, scale=True, lr=[0.01], l2=0)
    assert max(result.scores[model]["rmse"].value for model in ("network", "linear")) < 1.2


def test_skewed_prices():
    X, _ = make_linear_data("normal")
    median_price = 1e5 * np.exp(X @ [0.5, -0.3, 0.2, 0.3])
    y = median_price * np.random.default_rng(1).lognormal(0, 0.2, len(X))
    assert compute_test_rmse(fit_training_rows(X, y).best, X, y) < 1.25 * np.sqrt(
        np.mean((median_price - y)[TRAIN_ROWS:] ** 2)
    )
