"""Converting and saving a fitted estimator, and using it inside scikit-learn's meta-estimators."""

import joblib
import numpy as np
import pandas as pd
import pytest
from iris_estimators import SMALL_MLP, X, assert_same_probabilities, make_classifier, make_sklearn_classifier, y
from scipy import sparse
from sklearn import config_context, neural_network
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import tautnet as tn
from tautnet.backends.cpu.lowering.programs import build_train_step
from tautnet.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("parameters", [{}, {"solver": "lbfgs"}, {"early_stopping": True}])
def test_from_sklearn(parameters):
    reference = make_sklearn_classifier(**parameters, warm_start=True).fit(X, y)
    mlp = tn.MLPClassifier.from_sklearn(reference)
    assert mlp.get_params().items() >= reference.get_params().items()
    assert_same_probabilities(mlp, reference)
    assert_same_probabilities(mlp.fit(X, y), reference.fit(X, y))


def test_from_sklearn_rejects_other_and_unfitted_estimators():
    with pytest.raises(tn.InputError, match="cannot become"):
        tn.MLPRegressor.from_sklearn(make_sklearn_classifier().fit(X, y))
    with pytest.raises(tn.InputError, match="StandardScaler"):
        tn.MLPRegressor.from_sklearn(StandardScaler())
    with pytest.raises(NotFittedError):
        tn.MLPRegressor.from_sklearn(neural_network.MLPRegressor())


@pytest.mark.parametrize(
    ("mlp", "targets"),
    [
        (make_classifier(), pd.Series(np.array(["a", "b", "c"])[y])),
        (make_classifier(), y > 0),
        (make_classifier(), np.column_stack([y > 0, y < 2])),
        (tn.MLPRegressor(**SMALL_MLP), X[:, :2]),
        (tn.MLPRegressor("poisson", **SMALL_MLP), y),
    ],
    ids=["text_labels", "binary", "multilabel", "multioutput", "poisson"],
)
def test_saved_model_gives_the_same_predictions(mlp, targets, tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd"))
    mlp.fit(frame, targets).save(tmp_path / "model.safetensors")
    model = tn.load(tmp_path / "model.safetensors")
    for features in (X, frame, frame[list("dcba")]):
        np.testing.assert_array_equal(model.predict(features), mlp.predict(frame))
        if hasattr(mlp, "predict_proba"):
            np.testing.assert_array_equal(model.predict_proba(features), mlp.predict_proba(frame))


def test_commands_match_the_columns_of_a_saved_estimator_by_name(tmp_path, capsys):
    model_path = str(tmp_path / "model.safetensors")
    data_path = str(tmp_path / "rows.csv")
    frame = pd.DataFrame(X, columns=list("abcd"))
    mlp = tn.MLPRegressor(**SMALL_MLP).fit(frame, X[:, 0])
    mlp.save(model_path)
    frame[list("dcba")].assign(y=mlp.predict(frame)).to_csv(data_path, index=False)
    assert main(["predict", model_path, data_path]) == 0
    _, *predictions = capsys.readouterr().out.split()
    np.testing.assert_allclose(np.array(predictions, float), mlp.predict(frame))
    assert main(["evaluate", model_path, data_path, "--target", "y"]) == 0


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_grid_search(backend):
    def compute_scores(mlp, n_jobs):
        pipeline = Pipeline([("scale", StandardScaler()), ("mlp", mlp)])
        search = GridSearchCV(pipeline, {"mlp__alpha": [0, 9]}, cv=2, scoring="neg_log_loss", n_jobs=n_jobs)
        with joblib.parallel_config(backend):
            return search.fit(X, y).cv_results_["mean_test_score"]

    np.testing.assert_allclose(compute_scores(make_classifier(), 2), compute_scores(make_sklearn_classifier(), 1))


def test_grid_search_compiles_once_for_each_shape():
    initial_misses = build_train_step.cache_info().misses
    grid = {"alpha": [0, 1], "learning_rate_init": [0.01, 0.1], "l1": [0, 1]}
    GridSearchCV(tn.MLPClassifier(23, max_iter=2), grid, cv=3, refit=False).fit(X, y)
    assert build_train_step.cache_info().misses == initial_misses + 1


def test_calibration():
    calibrated = CalibratedClassifierCV(make_classifier(), cv=2).fit(X, y)
    reference = CalibratedClassifierCV(make_sklearn_classifier(), cv=2).fit(X, y)
    np.testing.assert_allclose(calibrated.predict_proba(X), reference.predict_proba(X), atol=1e-5)


def test_metadata_routing():
    weights = 1.0 + y
    with config_context(enable_metadata_routing=True):
        mlp = make_classifier(early_stopping=True).set_fit_request(sample_weight=True, X_val=True, y_val=True)
        steps = [("scale", StandardScaler().set_fit_request(sample_weight=False)), ("mlp", mlp)]
        pipeline = Pipeline(steps, transform_input=["X_val"])
        pipeline.fit(X, y, sample_weight=weights, X_val=X[::3], y_val=y[::3])
    scaler = StandardScaler().fit(X)
    reference = make_classifier(early_stopping=True)
    reference.fit(scaler.transform(X), y, weights, X_val=scaler.transform(X[::3]), y_val=y[::3])
    assert_same_probabilities(pipeline[-1], reference)


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, pd.DataFrame, sparse.csr_array])
@pytest.mark.parametrize("repeat_count", [1, 200])
def test_predict_rejects_nan(convert, repeat_count):
    mlp = make_classifier().fit(X, y)
    features = np.tile(X, (repeat_count, 1))
    np.testing.assert_allclose(mlp.predict_proba(convert(features))[-len(X) :], mlp.predict_proba(X), atol=1e-12)
    features[-1, 1] = np.nan
    with pytest.raises(ValueError, match="contains NaN"):
        mlp.predict(convert(features))
    if repeat_count > 1:
        with config_context(assume_finite=True), pytest.raises(ValueError, match="is nan"):
            mlp.predict(convert(features))
