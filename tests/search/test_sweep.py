"""`tn.sweep`, through its public interface."""

import pickle
import threading

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

import tautnet as tn
from tautnet.search.grid.result import SweepInterrupted

NETWORK = tn.Network(tn.Dense(16, "tanh"), tn.Dense(1))
SMALL_GRID = {"epochs": 10, "lr": [0.003, 0.03], "l2": [0, 1e-3]}


def make_quadratic_data(row_count=300, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(row_count, 3))
    return X, X[:, 0] + X[:, 1] ** 2 + random.normal(0, 0.1, row_count)


def test_the_best_model_outperforms_baselines_that_match_their_references():
    X, y = make_quadratic_data()
    X = X * [1, 1, 1e-3] + [0, 0, 5]
    result = tn.sweep(NETWORK, X, y, **SMALL_GRID | {"epochs": 60})
    train_indices = result.search_data.train_indices
    test_indices = result.search_data.test_indices
    ridge = RidgeCV().fit(X[train_indices], y[train_indices])
    rmse = {name: scores["rmse"].value for name, scores in result.scores.items()}

    def compute_test_rmse(y_pred):
        return np.sqrt(np.mean((y_pred - y[test_indices]) ** 2))

    assert rmse["network"] == pytest.approx(compute_test_rmse(result.best.predict(X[test_indices])), rel=1e-5)
    assert rmse["linear"] == pytest.approx(compute_test_rmse(ridge.predict(X[test_indices])), rel=0.04)
    assert rmse["constant"] == pytest.approx(compute_test_rmse(y[train_indices].mean()))
    assert rmse["network"] < rmse["linear"] / 2
    assert len(result.history.validation) == 60


def test_test_rows_affect_neither_selection_nor_training():
    X, y = make_quadratic_data()
    first = tn.sweep(NETWORK, X, y, scale=True, **SMALL_GRID)
    X[first.search_data.test_indices] *= 50
    y[first.search_data.test_indices] += 1000
    second = tn.sweep(NETWORK, X, y, scale=True, **SMALL_GRID)
    assert [point.validation for point in first.cells] == [point.validation for point in second.cells]
    np.testing.assert_array_equal(first.best.predict(X), second.best.predict(X))
    assert second.score.value > 900


def test_a_grid_point_matches_train():
    X, y = make_quadratic_data()
    X_val, y_val = make_quadratic_data(50, seed=1)
    result = tn.sweep(NETWORK, X, y, validation=(X_val, y_val), test=0, **SMALL_GRID)
    for point in result.cells:
        model = tn.train(NETWORK, X, y, epochs=10, **point.settings)
        assert point.validation == pytest.approx(np.sqrt(np.mean((model.predict(X_val) - y_val) ** 2)))
    assert result.score is None


def test_the_result_does_not_depend_on_the_thread_count():
    def summarize_sweep(thread_count):
        result = tn.sweep(NETWORK, *make_quadratic_data(), threads=thread_count, dropout=0.1, **SMALL_GRID)
        return result.scores, [(point.settings, point.validation, point.tied) for point in result.cells]

    assert summarize_sweep(1) == summarize_sweep(3)


def test_a_diverged_point_stops_early_and_is_never_the_best():
    result = tn.sweep(NETWORK, *make_quadratic_data(), optimizer="sgd", lr=[0.01, 50], l2=0, epochs=40)
    stable, diverged = result.cells
    assert (diverged.diverged, stable.diverged, result.winner) == (True, False, stable)
    assert diverged.epochs <= 3
    assert np.isnan(diverged.validation)
    with pytest.raises(tn.DivergenceError, match="All 2 cell"):
        tn.sweep(NETWORK, *make_quadratic_data(), optimizer="sgd", lr=[50, 100], l2=0)


def test_on_noise_points_tie_and_the_score_is_at_chance():
    random = np.random.default_rng(0)
    network = tn.Network(tn.Dense(8, "relu"), tn.Dense(2), loss="cross_entropy")
    X = random.normal(size=(600, 5))
    y = random.integers(2, size=600)
    result = tn.sweep(network, X, y, seed=range(30), epochs=5, metric="accuracy")
    assert sum(point.tied for point in result.cells) >= 15
    assert result.score.low < 0.5 < result.score.high


def test_a_significantly_worse_point_does_not_tie():
    result = tn.sweep(NETWORK, *make_quadratic_data(), lr=0.03, l2=[0, 1e-12, 10], epochs=30)
    assert [point.tied or point is result.winner for point in result.cells] == [True, True, False]


def test_the_default_grid_expands_until_the_best_point_is_interior():
    X, y = make_quadratic_data()
    result = tn.sweep(tn.Network(tn.Dense(1)), X * 1000, y, optimizer="sgd", epochs=5, folds=1, scale=False)
    learning_rates = result.axes["lr"]
    assert learning_rates[0] < result.winner.settings["lr"] < 1e-5
    assert len(result.cells) == len(learning_rates) * len(result.axes["l2"])


def test_any_keyword_is_an_axis_and_the_plot_shows_real_values():
    networks = [NETWORK, tn.Network(tn.Dense(4, "relu"), tn.Dense(1))]
    axes = {"optimizer": ["sgd", "adam"], "batch_size": np.array([7, 1000]), "dtype": ["float32", "float64"]}
    result = pickle.loads(pickle.dumps(tn.sweep(networks, *make_quadratic_data(), epochs=2, folds=1, **axes)))
    assert len(result.cells) == 16
    assert len({point.validation for point in result.cells}) == 16
    assert np.isfinite(result.heatmap().validation).all()
    training, validation = result.plot("optimizer", "batch_size").axes[:2]
    assert [label.get_text() for label in validation.get_xticklabels()] == ["7", "1000"]
    assert [label.get_text() for label in training.get_yticklabels()] == ["sgd", "adam"]


def test_a_class_with_one_row_trains():
    X, y = make_quadratic_data(60)
    labels = np.where(y > 1, "high", "low")
    labels[0] = "odd"
    result = tn.sweep(tn.Network(tn.Dense(3), loss="cross_entropy"), X, labels, **SMALL_GRID)
    assert list(result.best.classes) == ["high", "low", "odd"]
    assert 0 in result.search_data.train_indices


@pytest.mark.parametrize("thread_count", [1, 2])
def test_ctrl_c_stops_running_points_and_keeps_the_finished_ones(thread_count, send_interrupt):
    def schedule_interrupt(stage, done, total):
        if done == 1:
            threading.Timer(0.05, send_interrupt).start()

    initial_thread_count = threading.active_count()
    with pytest.raises(SweepInterrupted) as caught:
        tn.sweep(
            NETWORK,
            *make_quadratic_data(),
            epochs=[1, 10**8, 10**8 + 1],
            folds=1,
            threads=thread_count,
            progress=schedule_interrupt,
        )
    assert [point.settings for point in caught.value.result.cells] == [{"epochs": 1}]
    assert caught.value.result.best.predict(make_quadratic_data()[0]).shape == (300,)
    assert threading.active_count() <= initial_thread_count + 1  # the timer


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"lr": []}, "lr is empty"),
        ({"lr": [0.1, 0.1]}, "0.1 twice"),
        ({"l2": [0, -1]}, "l2 .* -1"),
        ({"metric": "auc"}, "'auc'.*'rmse'"),
        ({"groups": [1, 2]}, r"\(2,\)"),
        ({"test": 1}, "test .* 1"),
        ({"test": (np.ones((5, 2)), np.ones(5))}, r"\(5, 2\)"),
    ],
)
def test_an_invalid_argument_is_named(keywords, message):
    with pytest.raises(tn.InputError, match=message):
        tn.sweep(NETWORK, *make_quadratic_data(), **keywords)


@pytest.mark.parametrize("scale", [False, True])
def test_a_leaky_column_is_reported(scale):
    X, y = make_quadratic_data()
    result = tn.sweep(NETWORK, np.column_stack([X, np.tanh(y / 4)]), y, scale=scale, epochs=1, lr=0.01, l2=0)
    assert list(result.give_aways) == ["x3"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_linear_baseline_follows_long_tails(dtype):
    random = np.random.default_rng(0)
    X = random.lognormal(0, 2, (600, 3))
    result = tn.sweep(NETWORK, X, X.sum(axis=1) + random.normal(size=600), scale=True, dtype=dtype, **SMALL_GRID)
    assert result.scores["linear"]["rmse"].value < 1.2
