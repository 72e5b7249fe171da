"""Where the MLP estimators deliberately differ from scikit-learn's, and the options that they add."""

import tracemalloc

import numpy as np
import pytest
from iris_estimators import SMALL_MLP, X, make_classifier, make_sklearn_classifier, y
from scipy import sparse
from sklearn import neural_network
from sklearn.datasets import make_classification, make_regression
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.utils.class_weight import compute_sample_weight

import tautnet as tn
from tautnet.backends.cpu.backend import CpuBackend
from tautnet.training.state import ObjectiveFunction

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


class TestDivergence:
    @pytest.mark.parametrize("max_iter", [1, 2, 3, 200])
    @pytest.mark.parametrize("early_stopping", [False, True])
    def test_raises_and_leaves_the_estimator_unfitted(self, max_iter, early_stopping):
        mlp = tn.MLPRegressor(activation="identity", solver="sgd", learning_rate_init=1, random_state=0)
        with pytest.raises(tn.DivergenceError, match="learning_rate_init"):
            mlp.set_params(max_iter=max_iter, early_stopping=early_stopping).fit(X, y)
        with pytest.raises(NotFittedError):
            mlp.predict(X)

    def test_is_detected_across_partial_fit_calls(self):
        mlp = tn.MLPRegressor(hidden_layer_sizes=(), solver="sgd", learning_rate_init=0.04, momentum=0, random_state=0)

        def fit_incrementally():
            for _ in range(100):
                mlp.partial_fit(X, y)

        with pytest.raises(tn.DivergenceError, match="rose to"):
            fit_incrementally()

    def test_outlier_is_not_divergence(self):
        features, targets = make_regression(2000, 4, random_state=0)
        features[1234] = 1e6
        mlp = tn.MLPRegressor(**SMALL_MLP).fit(features, targets)
        reference = neural_network.MLPRegressor(**SMALL_MLP).fit(features, targets)
        np.testing.assert_allclose(mlp.loss_curve_, reference.loss_curve_)


@pytest.mark.parametrize("parameters", [{}, {"early_stopping": True}, {"solver": "lbfgs"}])
def test_interrupt_stops_a_grid_search_and_keeps_the_weights(parameters, monkeypatch):
    call_count = 0
    train = CpuBackend.train

    def interrupt_eighth_call(*arguments):
        nonlocal call_count
        call_count += 1
        if call_count == 8:
            raise KeyboardInterrupt
        return train(*arguments)

    monkeypatch.setattr(CpuBackend, "train", interrupt_eighth_call)
    mlp = make_classifier(max_iter=500, learning_rate_init=0.01, **parameters)
    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(mlp, {"alpha": [0, 1]}).fit(X, y)
    assert call_count == 8

    call_count = 0
    with pytest.raises(KeyboardInterrupt):
        mlp.fit(X, y)
    reference = make_classifier(max_iter=mlp.n_iter_, learning_rate_init=0.01, **parameters).fit(X, y)
    np.testing.assert_array_equal(mlp.predict_proba(X), reference.predict_proba(X))


def test_interrupt_in_lbfgs_keeps_the_last_iterate_and_its_loss(monkeypatch):
    reference = make_classifier(solver="lbfgs", max_iter=4).fit(X, y)
    mlp = make_classifier(solver="lbfgs", max_iter=500)
    evaluate = ObjectiveFunction.__call__

    def interrupt_after_four_iterations(*arguments):
        if mlp.n_iter_ == 4:
            raise KeyboardInterrupt
        return evaluate(*arguments)

    monkeypatch.setattr(ObjectiveFunction, "__call__", interrupt_after_four_iterations)
    with pytest.raises(KeyboardInterrupt):
        mlp.fit(X, y)
    assert mlp.loss_ == reference.loss_
    np.testing.assert_array_equal(mlp.coefs_[0], reference.coefs_[0])


def test_batch_of_zero_weight_has_no_effect():
    parameters = {"solver": "sgd", "momentum": 0, "shuffle": False, "batch_size": 50}
    mlp = make_classifier(**parameters).fit(X, y % 2, sample_weight=np.arange(150) < 100)
    reference = make_classifier(**parameters).fit(X[:100], y[:100])
    np.testing.assert_allclose(mlp.coefs_[0], reference.coefs_[0])
    np.testing.assert_allclose(mlp.loss_curve_, reference.loss_curve_)


def test_poisson_error_names_the_negative_target():
    with pytest.raises(tn.InputError, match=r"y\[2\] is -4"):
        tn.MLPRegressor("poisson").fit(X[:3], [1, 0, -4])


def test_partial_fit_with_warm_start_and_one_class():
    mlp = make_classifier(warm_start=True).fit(X, y).partial_fit(X[:5], y[:5])
    reference = make_classifier(warm_start=False).fit(X, y).partial_fit(X[:5], y[:5])
    np.testing.assert_array_equal(mlp.coefs_[0], reference.coefs_[0])


@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("schedule", ["constant", "invscaling", "adaptive"])
def test_partial_fit_uses_a_changed_learning_rate(solver, schedule):
    def compute_update(learning_rate):
        mlp = make_classifier(solver=solver, learning_rate=schedule, momentum=0).fit(X, y)
        initial_kernel = mlp.coefs_[0].copy()
        mlp.set_params(learning_rate_init=learning_rate).partial_fit(X, y)
        return mlp.coefs_[0] - initial_kernel

    update = compute_update(0.001)
    assert update.any()
    np.testing.assert_allclose(3 * update, compute_update(0.003), atol=1e-14)


def test_warm_start_may_change_the_solver_and_the_stopping_rule():
    mlp = make_classifier(solver="lbfgs", warm_start=True).fit(X, y)
    assert len(mlp.set_params(solver="adam").fit(X, y).loss_curve_) == 5
    assert len(mlp.set_params(early_stopping=True).fit(X, y).validation_scores_) == 5
    assert max(mlp.set_params(scoring="loss").fit(X, y).validation_scores_) == mlp.best_validation_score_ < 0
    assert mlp.set_params(early_stopping=False, solver="sgd").partial_fit(X, y).best_loss_ == mlp.loss_


def test_dropout_is_seeded_and_applies_only_in_training():
    mlp = make_classifier(dropout=0.5).fit(X, y)
    without_dropout = make_classifier(dropout=0).fit(X, y)
    assert not np.allclose(without_dropout.coefs_[0], mlp.coefs_[0])
    np.testing.assert_array_equal(mlp.predict_proba(X), make_classifier(dropout=0.5).fit(X, y).predict_proba(X))
    without_dropout.coefs_ = mlp.coefs_
    without_dropout.intercepts_ = mlp.intercepts_
    np.testing.assert_array_equal(without_dropout.predict_proba(X), mlp.predict_proba(X))


def test_l1_has_the_scale_of_alpha():
    one_step = {"solver": "sgd", "momentum": 0, "max_iter": 1}
    initial_kernels = make_classifier(**one_step, learning_rate_init=1e-30).fit(X, y).coefs_
    unpenalized = make_classifier(**one_step, l1=0).fit(X, y)
    penalized = make_classifier(**one_step, l1=3).fit(X, y)
    expected_shrinkage = 0.001 * 3 * np.sign(initial_kernels[0]) / len(X)
    np.testing.assert_allclose(unpenalized.coefs_[0] - penalized.coefs_[0], expected_shrinkage)
    l1_norm = sum(np.abs(kernel).sum() for kernel in initial_kernels)
    assert penalized.loss_ - unpenalized.loss_ == pytest.approx(3 * l1_norm / len(X))


@pytest.mark.parametrize("class_weight", ["balanced", {0: 5, 2: 0.5}])
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_class_weight_equals_sample_weight(class_weight, solver):
    features, labels = X[40:], y[40:]
    mlp = make_classifier(solver=solver, class_weight=class_weight).fit(features, labels)
    reference = make_sklearn_classifier(solver=solver)
    reference.fit(features, labels, compute_sample_weight(class_weight, labels))
    np.testing.assert_allclose(mlp.predict_proba(X), reference.predict_proba(X), atol=1e-8)


@pytest.mark.parametrize("scoring", [None, "loss"])
def test_explicit_validation_set(scoring):
    X_val, y_val = X[1::2], y[1::2]
    weights = 1.0 + y_val
    mlp = make_classifier(early_stopping=True, scoring=scoring, max_iter=60, learning_rate_init=0.1)
    mlp.fit(X[::2], y[::2], X_val=X_val, y_val=y_val, sample_weight_val=weights)
    if scoring == "loss":
        expected_score = -log_loss(y_val, mlp.predict_proba(X_val), sample_weight=weights)
    else:
        expected_score = mlp.score(X_val, y_val, weights)
    assert mlp.best_validation_score_ == pytest.approx(expected_score)
    assert mlp.t_ == 75 * mlp.n_iter_


def test_early_stopping_on_the_loss_learns_a_rare_class():
    features, labels = make_classification(6000, weights=[0.97], flip_y=0, class_sep=1.5, random_state=0)

    def compute_test_auc(scoring):
        mlp = tn.MLPClassifier(early_stopping=True, scoring=scoring, random_state=0).fit(features[:2000], labels[:2000])
        return roc_auc_score(labels[2000:], mlp.predict_proba(features[2000:])[:, 1])

    assert compute_test_auc("loss") > max(0.9, compute_test_auc(None) + 0.05)


def test_additional_activations():
    custom_tanh = tn.Activation(value=tn.tanh, slope=lambda z, a: 1 - a**2)
    for activation, equivalent in (("sigmoid", "logistic"), (custom_tanh, "tanh")):
        mlp = make_classifier(activation=activation).fit(X, y)
        reference = make_classifier(activation=equivalent).fit(X, y)
        np.testing.assert_allclose(mlp.predict_proba(X), reference.predict_proba(X))
    assert make_classifier(activation="gelu", solver="lbfgs", max_iter=100).fit(X, y).score(X, y) > 0.95


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "labels", [y, y > 0, np.column_stack([y > 0, y > 1])], ids=["multiclass", "binary", "multilabel"]
)
def test_log_probabilities_do_not_underflow(labels, dtype):
    mlp = make_classifier().fit(X.astype(dtype), labels)
    extreme_rows = np.vstack([1e5 * X, -1e5 * X]).astype(dtype)
    hidden = np.maximum(extreme_rows.astype(float) @ mlp.coefs_[0] + mlp.intercepts_[0], 0)
    logits = hidden @ mlp.coefs_[1] + mlp.intercepts_[1]
    if logits.shape[1] == 1:
        logits = np.hstack([np.zeros_like(logits), logits])
    if labels.ndim == 2:
        expected = logits - np.logaddexp(0, logits)
    else:
        expected = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    assert expected.min() < -1000
    np.testing.assert_allclose(mlp.predict_log_proba(extreme_rows), expected, rtol=1e-3, atol=0.1)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_sparse_input_is_never_densified(solver):
    features = sparse.random_array((3000, 20_000), density=2e-4, format="csc", rng=0)
    dense_bytes = 3000 * 20_000 * 8
    mlp = make_classifier(hidden_layer_sizes=2, max_iter=2, solver=solver)
    tracemalloc.start()
    try:
        mlp.fit(features, np.arange(3000) % 2).predict(features)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < dense_bytes / 10


@pytest.mark.parametrize("name", tn.MLPClassifier().get_params() | tn.MLPRegressor().get_params())
def test_every_parameter_is_validated(name):
    mlp = tn.MLPRegressor() if name == "loss" else tn.MLPClassifier()
    for invalid_value in ("invalid", -0.5, object()):
        with pytest.raises(tn.InputError, match=name):
            mlp.set_params(**{name: invalid_value}).fit(X, y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make_classifier().fit(X, y, X_val=X, y_val=y), "early_stopping=True"),
        (lambda: make_classifier(early_stopping=True).fit(X, y, X_val=X), "both X_val and y_val"),
        (lambda: make_classifier(early_stopping=True).fit(X, y, X_val=X, y_val=y + 1), "classes not in"),
        (lambda: make_classifier(early_stopping=True).fit(X, y, X_val=X[:, :2], y_val=y), "2 features"),
        (lambda: make_classifier(dropout=0.1, solver="lbfgs").fit(X, y), "dropout"),
        (lambda: make_classifier(class_weight="balanced").partial_fit(X, y, classes=[0, 1, 2]), "all the rows"),
        (lambda: make_classifier(class_weight="balanced").fit(X, np.eye(3)[y]), "one class for each row"),
        (lambda: make_classifier().fit(X, y).set_params(alpha=-1).partial_fit(X, y), "alpha"),
        (lambda: make_classifier().fit(X, y).partial_fit(X[:1], ["0"]), "classes not in"),
        (lambda: make_classifier().fit(X, y).partial_fit(X[:1], [0.5]), "Unknown label type"),
        (lambda: make_classifier().fit(X, y).partial_fit(X[:1], [0, 1]), "inconsistent numbers"),
        (lambda: make_classifier().fit(X, y).partial_fit([[1, 2, 3, np.inf]], [0]), "infinity"),
        (lambda: make_classifier().fit(X, y).predict([[1, 2, 3, np.nan]]), "NaN"),
        (lambda: make_classifier().fit(X, y).predict([1, 2, 3, 4]), "2D array"),
        (lambda: make_classifier().fit(X, y).predict(X[:0]), "0 sample"),
        (lambda: make_classifier().fit(X, y * 0).to_model(), "two classes"),
    ],
)
def test_invalid_call_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
