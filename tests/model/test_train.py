"""The guarantees of `tn.train`, including cases that other libraries get wrong."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import r2_score, roc_auc_score

import tautnet as tn
from tautnet.backends.registry import get_backend
from tautnet.training.trainer import compute_batch_ends

REGRESSOR = tn.Network(tn.Dense(16, "tanh"), tn.Dense(1))
CLASSIFIER = tn.Network(tn.Dense(16, "relu"), tn.Dense(3), loss="cross_entropy")
UNTIL_CONVERGED = {"lr": 0.05, "schedule": "cosine", "epochs": 1500, "batch_size": 10_000, "dtype": "float64"}


def make_regression_data(row_count, seed=0):
    X = np.random.default_rng(seed).normal(size=(row_count, 4))
    return X, X @ [1, -2, 0.5, 0] + 0.3


def make_classification_data(row_count):
    X, score = make_regression_data(row_count)
    return X, np.digitize(score, [-1, 1])


def assert_same_weights(model, reference):
    for actual, expected in zip(model.weights, reference.weights, strict=True):
        np.testing.assert_array_equal(actual, expected)


def copy_by_pickle(model):
    return pickle.loads(pickle.dumps(model))


def test_l2_matches_ridge_regression_and_excludes_the_bias():
    X, y = make_regression_data(100)
    kernel, bias = tn.train(tn.Network(tn.Dense(1)), X, y + 5, l2=0.1, **UNTIL_CONVERGED).weights
    reference = Ridge(alpha=2 * 100 * 0.1).fit(X, y + 5)
    np.testing.assert_allclose(kernel[:, 0], reference.coef_, atol=1e-5)
    np.testing.assert_allclose(bias, reference.intercept_, atol=1e-5)


def test_sample_and_class_weights_match_logistic_regression():
    X, score = make_regression_data(200)
    random = np.random.default_rng(1)
    y = np.where(score + random.normal(size=200) > 1, "yes", "no")
    sample_weight = random.uniform(0, 2, 200)
    class_weight = {"yes": 3, "no": 1}
    network = tn.Network(tn.Dense(1), loss="binary_cross_entropy")
    model = tn.train(network, X, y, sample_weight=sample_weight, class_weight=class_weight, l2=0.01, **UNTIL_CONVERGED)

    combined_weight = sample_weight * np.where(y == "yes", 3, 1)
    reference = LogisticRegression(alpha=2 * 0.01 * combined_weight.sum(), tol=1e-10)
    reference.fit(X, y, sample_weight=combined_weight)
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-5)
    np.testing.assert_array_equal(model.predict(X), reference.predict(X))


def test_poisson_loss_matches_poisson_regression():
    X, score = make_regression_data(200)
    counts = np.random.default_rng(0).poisson(np.exp(score / 3))
    model = tn.train(tn.Network(tn.Dense(1), loss="poisson"), X, counts, l2=0.05, **UNTIL_CONVERGED)
    reference = PoissonRegressor(alpha=0.1, tol=1e-10).fit(X, counts)
    np.testing.assert_allclose(model.predict(X), reference.predict(X), rtol=1e-4)


def test_cost_and_gradients_match_the_documented_formulas():
    X, y = make_regression_data(30)
    model = tn.train(tn.Network(tn.Dense(1)), X, y, l2=0.2, l1=0.1, epochs=1, dtype="float64")
    W, b = model.weights
    error = X @ W + b - y[:, None]
    assert model.cost(X, y) == pytest.approx(0.5 * (error**2).mean() + 0.2 * (W**2).sum() + 0.1 * abs(W).sum())
    np.testing.assert_allclose(model.gradients(X, y)[0], X.T @ error / 30 + 0.4 * W + 0.1 * np.sign(W))
    np.testing.assert_allclose(model.gradients(X, y, l2=0, l1=0)[1], error.mean(axis=0))


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_one_row_beyond_the_batch_size_changes_little(optimizer):
    X, y = make_regression_data(201)
    keywords = {"optimizer": optimizer, "lr": 0.01, "l2": 0.02, "batch_size": 200, "epochs": 200}
    without_extra_row = tn.train(REGRESSOR, X[:200], y[:200], **keywords).predict(X)
    with_extra_row = tn.train(REGRESSOR, X, y, **keywords).predict(X)
    assert r2_score(y, without_extra_row) > 0.9
    assert r2_score(without_extra_row, with_extra_row) > 0.999


@pytest.mark.parametrize(
    "keywords",
    [{"lr": 10}, {"lr": 1e4, "epochs": 1, "batch_size": 500}, {"lr": 0.1, "l2": 100}, {"lr": 1e3, "optimizer": "adam"}],
)
def test_divergence_raises(keywords):
    network = tn.Network(tn.Dense(16, "relu"), tn.Dense(1))
    with pytest.raises(tn.DivergenceError, match="diverged in epoch"):
        tn.train(network, *make_regression_data(200), **{"optimizer": "sgd", **keywords})


def test_strong_penalty_leaves_no_subnormal_weights():
    # Each step shrinks the weights by 10%. Without flush-to-zero, they would stay at the smallest subnormal numbers.
    model = tn.train(REGRESSOR, np.zeros((200, 4)), np.ones(200), optimizer="sgd", lr=0.1, l2=0.5, epochs=200)
    magnitudes = abs(model.weights[0])
    assert ((magnitudes == 0) | (magnitudes >= np.finfo("float32").tiny)).all()
    assert magnitudes.max() < 1e-35


def test_early_stopping_monitors_the_loss_and_so_learns_a_rare_class():
    random = np.random.default_rng(0)
    y = random.random(6000) < 0.03
    X = random.normal(size=(6000, 10)) + 0.6 * y[:, None]
    network = tn.Network(tn.Dense(32, "relu"), tn.Dense(1), loss="binary_cross_entropy")
    model = tn.train(network, X[:2000], y[:2000], early_stopping=True, epochs=500)
    assert len(model.history.training) == model.history.best_epoch + 10 < 500
    assert roc_auc_score(y[2000:], model.predict_proba(X[2000:])[:, 1]) > 0.85


def test_early_stopping_restores_the_best_weights():
    X, y = make_regression_data(60)
    y += np.random.default_rng(1).normal(0, 3, 60)
    validation = make_regression_data(50, seed=2)
    model = tn.train(REGRESSOR, X, y, validation=validation, early_stopping=True, lr=0.03, epochs=500)
    assert model.cost(*validation) == pytest.approx(min(model.history.validation), rel=1e-5)
    assert model.history.validation[-1] > min(model.history.validation)


def test_batches_of_zero_weight_do_not_disturb_training():
    X, y = make_regression_data(200)
    y[:100] = 1e3
    model = tn.train(REGRESSOR, X, y, sample_weight=np.arange(200) >= 100, batch_size=10, shuffle=False, lr=0.01)
    assert r2_score(y[100:], model.predict(X[100:])) > 0.95


@pytest.mark.parametrize(
    "keywords",
    [
        {"dropout": 0.2},
        {"optimizer": "nesterov", "schedule": "inverse_scaling"},
        {"schedule": "cosine", "horizon": 9},
        {"early_stopping": True},
        {"batch_size": 500, "dropout": 0.1},
    ],
)
def test_resumed_training_equals_one_longer_run(keywords):
    X, y = make_classification_data(700)
    reference = tn.train(CLASSIFIER, X, y, epochs=9, **keywords)
    resumed = copy_by_pickle(tn.train(CLASSIFIER, X, y, epochs=4, **keywords)).train(X, y, epochs=5)
    assert_same_weights(resumed, reference)
    assert resumed.history == reference.history


def test_resumed_training_uses_a_new_lr_and_is_unchanged_by_a_failure():
    X, y = make_regression_data(100)
    model = tn.train(REGRESSOR, X, y, optimizer="sgd", epochs=2)
    original_predictions = model.predict(X)
    with pytest.raises(tn.DivergenceError):
        model.train(X, y, lr=1e6)
    np.testing.assert_allclose(model.train(X, y, lr=1e-9).predict(X), original_predictions, atol=1e-5)
    assert len(model.history.training) == 4


def test_resumed_training_accepts_a_single_class():
    X, y = make_classification_data(100)
    model = tn.train(CLASSIFIER, X, y, epochs=1)
    model.train(X[y == 2], y[y == 2], lr=0.1, epochs=20)
    assert (model.predict(X[y == 2]) == 2).all()


def test_weights_depend_on_the_seed_and_not_on_the_threads():
    X, y = make_classification_data(600)
    network = tn.Network(tn.Dense(200, "gelu"), tn.Dense(150, "relu"), tn.Dense(3), loss="cross_entropy")
    keywords = {"epochs": 2, "batch_size": 200, "dropout": 0.1}
    reference = tn.train(network, X, y, threads=1, **keywords)
    with ThreadPoolExecutor(3) as executor:
        for model in executor.map(lambda threads: tn.train(network, X, y, threads=threads, **keywords), (1, 2, 3)):
            assert_same_weights(model, reference)
    assert not np.array_equal(reference.weights[0], tn.train(network, X, y, seed=1, **keywords).weights[0])


def make_read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def make_unaligned(X):
    X = X.astype("float32")
    return np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


ARRAY_CONVERSIONS = {
    "fortran_order": np.asfortranarray,
    "read_only": make_read_only,
    "unaligned": make_unaligned,
    "list": np.ndarray.tolist,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "negative_stride": lambda X: X[::-1].copy()[::-1],
    "big_endian": lambda X: X.astype(">f8"),
    "object": lambda X: X.astype(object),
}


@pytest.mark.parametrize("convert", ARRAY_CONVERSIONS.values(), ids=ARRAY_CONVERSIONS.keys())
def test_memory_layout_does_not_change_the_weights(convert):
    X, y = make_classification_data(37)
    assert_same_weights(tn.train(CLASSIFIER, convert(X), y, epochs=2), tn.train(CLASSIFIER, X, y, epochs=2))


def test_sparse_input_trains_like_dense_input():
    X, y = make_classification_data(50)
    X[abs(X) < 1] = 0
    reference = tn.train(CLASSIFIER, X, y, epochs=3, dtype="float64")
    model = tn.train(CLASSIFIER, scipy.sparse.coo_array(X), y, epochs=3, dtype="float64")
    np.testing.assert_allclose(model.predict_proba(scipy.sparse.csr_array(X)), reference.predict_proba(X), atol=1e-12)


def test_multioutput_regression():
    X, y = make_regression_data(300)
    targets = np.column_stack([y, X[:, 3]])
    model = tn.train(tn.Network(tn.Dense(2), loss="huber"), X, targets, lr=0.02, schedule="cosine")
    np.testing.assert_allclose(model.predict(X), targets, atol=0.01)


def test_multilabel_classification():
    X, y = make_regression_data(300)
    labels = np.column_stack([y, X[:, 3]]) > 0
    model = tn.train(tn.Network(tn.Dense(2, "sigmoid"), loss="binary_cross_entropy"), X, labels, lr=0.1)
    assert (model.predict(X) == labels).mean() > 0.98
    assert model.predict_proba(X).min() < 0.01  # the sigmoid is applied once


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_scaling_makes_training_invariant_to_units(unit):
    X, y = make_regression_data(200)
    reference = tn.train(REGRESSOR, X, y, scale=True, epochs=20)
    model = tn.train(REGRESSOR, X * 1e3 + 1.7e9, (y + 100) * unit, scale=True, epochs=20)
    np.testing.assert_allclose(model.predict(X * 1e3 + 1.7e9) / unit - 100, reference.predict(X), atol=1e-3)


def test_custom_activation_trains_like_the_built_in_one():
    silu = tn.Activation(value=lambda z: z / (1 + np.exp(-z)), slope=lambda z, a: a + (1 - a) / (1 + tn.exp(-z)))
    X, y = make_regression_data(50)
    model = tn.train(tn.Network(tn.Dense(5, silu), tn.Dense(1)), X, y, dtype="float64")
    reference = tn.train(tn.Network(tn.Dense(5, "silu"), tn.Dense(1)), X, y, dtype="float64")
    np.testing.assert_allclose(copy_by_pickle(model).predict(X), reference.predict(X), atol=1e-10)


@pytest.mark.parametrize(
    ("init", "expected_std", "expected_bias"),
    [("glorot", (2 / 500) ** 0.5, 0), ("he", (2 / 300) ** 0.5, 0), ("lecture", 1, 0.01)],
)
def test_initializer_statistics(init, expected_std, expected_bias):
    network = tn.Network(tn.Dense(200), tn.Dense(1))
    kernel, bias, *_ = tn.train(network, np.zeros((2, 300)), [0, 1], init=init, lr=1e-30, epochs=1).weights
    assert kernel.std() == pytest.approx(expected_std, rel=0.02)
    np.testing.assert_allclose(bias, expected_bias, atol=1e-9)


@given(row_count=st.integers(1, 3000), batch_size=st.integers(1, 4000))
def test_batches_cover_the_rows_evenly(row_count, batch_size):
    sizes = np.diff(compute_batch_ends(row_count, batch_size), prepend=0)
    assert sizes.sum() == row_count
    assert np.ptp(sizes) <= 1
    assert len(sizes) == (1 if row_count < 1.125 * batch_size else np.ceil(row_count / batch_size))


@settings(max_examples=20)
@given(row_count=st.integers(1, 200), seed=st.integers(0, 2**70))
def test_permutation_has_every_row_and_depends_only_on_seed_and_epoch(row_count, seed):
    backend = get_backend("cpu")
    row_indices = np.arange(row_count) * 2
    permutations = backend.generate_permutations(row_indices, seed, range(6))
    assert (np.sort(permutations) == row_indices).all()
    np.testing.assert_array_equal(backend.generate_permutations(row_indices, seed, range(4, 6)), permutations[4:])


def test_permutations_are_uniformly_distributed():
    permutations = get_backend("cpu").generate_permutations(np.arange(4), 0, range(24_000))
    _, counts = np.unique(permutations, axis=0, return_counts=True)
    assert len(counts) == 24
    assert abs(counts - 1000).max() < 130


@pytest.mark.parametrize("row_count", [1, 5, 40])
def test_layers_wide_enough_for_a_blocked_matmul(row_count):
    random = np.random.default_rng(0)
    X = random.normal(size=(row_count, 777))
    y = random.normal(size=(row_count, 530))
    model = tn.train(tn.Network(tn.Dense(600), tn.Dense(530)), X, y, epochs=1, dtype="float64")
    W1, b1, W2, b2 = model.weights
    error = (X @ W1 + b1) @ W2 + b2 - y
    np.testing.assert_allclose(model.predict(X) - y, error, atol=1e-10)
    np.testing.assert_allclose(model.gradients(X, y)[0], X.T @ error @ W2.T / row_count, atol=1e-10)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("placeholder", [1e30, -1e300])
def test_rows_of_zero_weight_have_no_effect(placeholder, scale):
    def train_and_resume(X, y, weights):
        model = tn.train(REGRESSOR, X, y, sample_weight=weights, validation=0.2, scale=scale, epochs=3)
        return model.train(X, y, sample_weight=weights, validation=(X, y, weights), epochs=2)

    X, y = make_regression_data(200)
    weights = np.arange(200) % 4
    has_weight = weights > 0
    X[~has_weight] = 1e30
    y[~has_weight] = placeholder
    model = train_and_resume(X, y, weights)
    reference = train_and_resume(X[has_weight], y[has_weight], weights[has_weight])
    np.testing.assert_array_equal(model.predict(X[has_weight]), reference.predict(X[has_weight]))
    assert model.history == reference.history
