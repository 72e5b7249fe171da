"""The same parameters and seed give the model that scikit-learn gives. Its estimator is the `reference`."""

import inspect
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning

import tautnet as tn

CLASSIFICATION_TASKS = ["binary", "multiclass", "text_labels", "multilabel"]
REGRESSION_TASKS = ["regression", "multioutput", "poisson"]
FLOAT_ATTRIBUTES = ["loss_", "loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_"]

ignore_convergence_warning = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def make_data(task, row_count, feature_count, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(row_count, feature_count)) * (random.random((row_count, feature_count)) < 0.7)
    signal = X @ random.normal(size=(feature_count, 3)) / feature_count**0.5 + 0.3 * random.normal(size=(row_count, 3))
    rank = signal[:, 0].argsort().argsort()
    targets = {
        "binary": np.array([-3, 8])[rank * 2 // row_count],
        "multiclass": rank * 4 // row_count,
        "text_labels": np.array(["elm", "ash", "oak"])[rank * 3 // row_count],
        "multilabel": (signal > 0).astype(int),
        "regression": signal[:, 0],
        "multioutput": signal,
        "poisson": random.poisson(np.exp(signal[:, 0] / 2)),
    }
    return X, targets[task]


def make_pair(task, **parameters):
    """Return tautnet's estimator for `task`, and scikit-learn's."""
    class_name = "MLPRegressor" if task in REGRESSION_TASKS else "MLPClassifier"
    if task == "poisson":
        parameters["loss"] = "poisson"
    return getattr(tn, class_name)(**parameters), getattr(neural_network, class_name)(**parameters)


def fit_pair(task, X, y, max_iter):
    mlp, reference = make_pair(task, max_iter=max_iter, random_state=0)
    return mlp.fit(X, y), reference.fit(X, y)


def record_warnings(function, *arguments, **keywords):
    """Call `function`, and return the category and the first line of each warning."""
    with warnings.catch_warnings(record=True) as recorded:
        warnings.simplefilter("always")
        function(*arguments, **keywords)
    return [(warning.category, str(warning.message).partition("\n")[0]) for warning in recorded]


def get_fitted_attribute_names(mlp):
    return {name for name in vars(mlp) if name.endswith("_") and not name.startswith("_")}


def assert_same_model(mlp, reference, X, tolerance=1e-8):
    def assert_close(actual, expected):
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)

    assert get_fitted_attribute_names(mlp) == get_fitted_attribute_names(reference)
    for name in get_fitted_attribute_names(reference):
        actual = getattr(mlp, name)
        expected = getattr(reference, name)
        if name in ("coefs_", "intercepts_"):
            for actual_array, expected_array in zip(actual, expected, strict=True):
                assert_close(actual_array, expected_array)
        elif name in FLOAT_ATTRIBUTES and expected is not None:
            assert_close(actual, expected)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)

    for method in ("predict", "predict_proba", "predict_log_proba"):
        if not hasattr(reference, method):
            continue
        actual = getattr(mlp, method)(X)
        expected = getattr(reference, method)(X)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind == "f":
            assert_close(actual, expected)
        else:
            np.testing.assert_array_equal(actual, expected)


PARAMETERS = st.fixed_dictionaries(
    {
        "hidden_layer_sizes": st.lists(st.integers(1, 20), max_size=3),
        "activation": st.sampled_from(["identity", "logistic", "tanh", "relu"]),
        "alpha": st.sampled_from([1e-4, 0.0, 0.3]),
        "batch_size": st.one_of(st.just("auto"), st.integers(5, 500)),
        "learning_rate": st.sampled_from(["constant", "invscaling", "adaptive"]),
        "learning_rate_init": st.sampled_from([1e-3, 5e-3]),
        "power_t": st.sampled_from([0.5, 0.1]),
        "max_iter": st.integers(1, 9),
        "shuffle": st.booleans(),
        "random_state": st.integers(0, 99),
        "tol": st.sampled_from([1e-4, 0.01, 0.5]),
        "momentum": st.sampled_from([0.9, 0.0, 0.5]),
        "nesterovs_momentum": st.booleans(),
        "validation_fraction": st.sampled_from([0.1, 0.3]),
        "beta_1": st.sampled_from([0.9, 0.0]),
        "beta_2": st.sampled_from([0.999, 0.8]),
        "epsilon": st.sampled_from([1e-8, 1e-3]),
        "n_iter_no_change": st.sampled_from([1, 2, 10, np.inf]),
    }
)


@st.composite
def draw_dataset(draw):
    task = draw(st.sampled_from(CLASSIFICATION_TASKS + REGRESSION_TASKS))
    row_count = draw(st.integers(30, 450))
    seed = draw(st.integers(0, 99))
    X, y = make_data(task, row_count, draw(st.integers(1, 20)), seed)
    weights = np.random.default_rng(seed).uniform(0.2, 3, row_count) if draw(st.booleans()) else None
    convert = draw(st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array]))
    return task, convert(X), y, weights


@settings(max_examples=150)
@given(draw_dataset(), PARAMETERS, st.sampled_from(["adam", "sgd", "lbfgs"]), st.booleans(), st.booleans())
def test_fit(dataset, parameters, solver, early_stopping, warm_start):
    task, X, y, weights = dataset
    if solver == "lbfgs":
        parameters["max_iter"] = min(parameters["max_iter"], 4)
    mlp, reference = make_pair(task, solver=solver, early_stopping=early_stopping, warm_start=warm_start, **parameters)
    for _ in range(2 if warm_start else 1):
        expected_warnings = record_warnings(reference.fit, X, y, weights)
        assume(reference.loss_ < 50)
        assert record_warnings(mlp.fit, X, y, weights) == expected_warnings
        assert_same_model(mlp, reference, X)


@settings(max_examples=25)
@given(
    draw_dataset(), PARAMETERS, st.sampled_from(["adam", "sgd"]), st.lists(st.integers(1, 30), min_size=1, max_size=5)
)
def test_partial_fit(dataset, parameters, solver, batch_sizes):
    task, X, y, weights = dataset
    mlp, reference = make_pair(task, solver=solver, **parameters)
    keywords = {}
    if task in CLASSIFICATION_TASKS:
        keywords["classes"] = np.arange(3) if task == "multilabel" else np.unique(y)
    for start, batch_size in enumerate([20, *batch_sizes, 1]):
        rows = slice(start, start + batch_size)
        batch = X[rows], y[rows], None if weights is None else weights[rows]
        expected_warnings = record_warnings(reference.partial_fit, *batch, **keywords)
        assert record_warnings(mlp.partial_fit, *batch, **keywords) == expected_warnings
    assert_same_model(mlp, reference, X)


def describe_parameters(function):
    parameters = inspect.signature(function).parameters
    return {name: (parameter.kind, parameter.default) for name, parameter in parameters.items()}


@pytest.mark.parametrize("class_name", ["MLPClassifier", "MLPRegressor"])
def test_signatures(class_name):
    mlp_type = getattr(tn, class_name)
    reference_type = getattr(neural_network, class_name)
    for method in ("__init__", "fit", "partial_fit", "predict", "score"):
        actual = describe_parameters(getattr(mlp_type, method))
        expected = describe_parameters(getattr(reference_type, method))
        assert [(name, value) for name, value in actual.items() if name in expected] == list(expected.items())
    assert {name for name in dir(reference_type()) if not name.startswith("_")} <= set(dir(mlp_type()))


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_warning_filter_for_the_sklearn_module_applies(solver):
    with warnings.catch_warnings(action="ignore"):
        warnings.filterwarnings("error", module="sklearn")
        with pytest.raises(ConvergenceWarning):
            tn.MLPRegressor(solver=solver, max_iter=1).fit(*make_data("regression", 30, 2))


@ignore_convergence_warning
@pytest.mark.parametrize("task", ["multiclass", "regression"])
@pytest.mark.parametrize("training_dtype", ["float32", "float64"])
def test_dtypes(task, training_dtype):
    X, y = make_data(task, 100, 6)
    mlp, reference = fit_pair(task, X.astype(training_dtype), y, max_iter=5)
    assert mlp.coefs_[0].dtype == training_dtype
    for input_dtype in ("float16", "float32", "float64", "int8", "int64", "bool"):
        assert_same_model(mlp, reference, X.astype(input_dtype), tolerance=1e-5)


@ignore_convergence_warning
@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_loss_of_confident_errors_is_clipped(task):
    X, y = make_data(task, 100, 6)
    mlp, reference = fit_pair(task, X * 300, y, max_iter=2)
    assert reference.loss_ > 5
    np.testing.assert_allclose(mlp.loss_curve_, reference.loss_curve_, rtol=1e-8)


@ignore_convergence_warning
def test_data_frames_and_feature_name_warnings():
    X, y = make_data("text_labels", 60, 3)
    frame = pd.DataFrame(X, columns=list("abc"))
    mlp, reference = fit_pair("text_labels", frame, pd.Series(y, dtype="category"), max_iter=3)
    assert_same_model(mlp, reference, frame)
    assert record_warnings(mlp.predict, X) == record_warnings(reference.predict, X) != []
    with pytest.raises(ValueError, match="same order"):
        mlp.predict(frame[list("bac")])


@ignore_convergence_warning
def test_sparse_labels_give_sparse_predictions():
    X, y = make_data("multilabel", 60, 3)
    mlp, reference = fit_pair("multilabel", X, sparse.csr_array(y), max_iter=3)
    actual = mlp.predict(X)
    expected = reference.predict(X)
    assert type(actual) is type(expected)
    np.testing.assert_array_equal(actual.toarray(), expected.toarray())


@ignore_convergence_warning
def test_single_class():
    X, _ = make_data("binary", 20, 3)
    mlp, reference = fit_pair("binary", X, ["elm"] * 20, max_iter=3)
    assert_same_model(mlp, reference, X)


@ignore_convergence_warning
def test_random_state_instance_ends_in_the_same_state():
    X, y = make_data("regression", 50, 3)
    mlp, reference = make_pair("regression", tol=0.05, n_iter_no_change=4)
    for estimator in (mlp, reference):
        estimator.set_params(random_state=np.random.RandomState(0)).fit(X, y)
    assert mlp.n_iter_ == reference.n_iter_ < 200
    assert mlp.random_state.uniform() == reference.random_state.uniform()


@ignore_convergence_warning
@pytest.mark.parametrize("early_stopping", [False, True])
def test_verbose_output(capsys, early_stopping):
    X, y = make_data("multiclass", 50, 3)
    parameters = {"solver": "sgd", "learning_rate": "adaptive", "tol": 1, "n_iter_no_change": 2, "verbose": True}
    mlp, reference = make_pair("multiclass", early_stopping=early_stopping, random_state=0, **parameters)
    reference.fit(X, y)
    expected_output = capsys.readouterr().out
    mlp.fit(X, y)
    assert capsys.readouterr().out == expected_output
    assert "too small" in expected_output
