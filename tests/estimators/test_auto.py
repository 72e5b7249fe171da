"""`tn.AutoClassifier` and `tn.AutoRegressor`."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import tautnet as tn
from tautnet.search.automl import search


@pytest.fixture
def short_portfolio(monkeypatch):
    """Keep one linear and one nonlinear entry: the checks fit about 200 times, and need little accuracy."""
    portfolio = {}
    for name in ("linear", "small"):
        entry = search.PORTFOLIO[name]
        portfolio[name] = entry._replace(config=replace(entry.config, step_count=80))
    monkeypatch.setattr(search, "PORTFOLIO", portfolio)


@pytest.mark.usefixtures("short_portfolio")
@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([tn.AutoClassifier(n_jobs=1), tn.AutoRegressor(n_jobs=1)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.usefixtures("short_portfolio")
@pytest.mark.parametrize("estimator_type", [tn.AutoClassifier, tn.AutoRegressor])
def test_column_names_are_checked(estimator_type):
    check_dataframe_column_names_consistency(estimator_type.__name__, estimator_type(n_jobs=1))


def make_raw_frame(row_count=400):
    random = np.random.default_rng(0)
    shop = random.integers(40, size=row_count)
    size = random.normal(size=row_count)
    frame = pd.DataFrame(
        {
            "shop": [f"shop {index}" for index in shop],
            "size": np.where(random.random(row_count) < 0.05, np.nan, size),
            "color": pd.Categorical(random.choice(["red", "blue", None], row_count)),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(500, size=row_count), "D"),
        }
    )
    return frame, size + 2 * (shop % 2)


def test_classifier_fits_a_raw_frame(tmp_path):
    X, score = make_raw_frame()
    y = pd.Series(np.where(score > 1, "high", "low"), dtype="category")
    fitted = tn.AutoClassifier(n_jobs=1).fit(X[:300], y[:300])
    assert fitted.score(X[300:], y[300:]) > 0.88
    assert np.mean(fitted.classes_[fitted.oof_proba_.argmax(axis=1)] == y[:300]) > 0.85
    fitted.model_.save(tmp_path / "model")
    assert tn.load(tmp_path / "model").predict(X).tolist() == pickle.loads(pickle.dumps(fitted)).predict(X).tolist()


@pytest.mark.usefixtures("short_portfolio")
def test_out_of_fold_predictions_align_with_rows_of_any_weight():
    X = np.random.default_rng(0).normal(size=(120, 2))
    weights = np.arange(120) % 3
    fitted = tn.AutoRegressor(n_jobs=1).fit(X, X[:, 0], sample_weight=weights)
    np.testing.assert_allclose(fitted.oof_prediction_, np.where(weights, X[:, 0], np.nan), atol=0.2)
    lower, upper = fitted.predict_interval(X).T
    assert (lower < upper).all()
