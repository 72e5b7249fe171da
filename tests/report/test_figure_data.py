"""The data behind a result's figures, compared with scikit-learn's."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.inspection import permutation_importance
from sklearn.metrics import confusion_matrix, log_loss

import tautnet as tn
from tautnet.inspection import holdout, importance
from tautnet.model.model import Model

SWEEP_DEFAULTS = {"lr": 0.02, "l2": 0, "epochs": 15, "folds": 1, "threads": 1}


def sweep_linear_classifier(X, y, **kwargs):
    return tn.sweep(tn.Network(tn.Dense(2), loss="cross_entropy"), X, y, **(SWEEP_DEFAULTS | kwargs))


def sweep_linear_regressor(X, y, **kwargs):
    return tn.sweep(tn.Network(tn.Dense(1), loss="squared"), X, y, **(SWEEP_DEFAULTS | kwargs))


def make_logistic_data(row_count):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(row_count, 4)).astype(np.float32)
    return X, (rng.logistic(size=row_count) < X @ [2, 1, 0.5, 0]).astype(int)


def test_weighted_confusion_matrix_matches_scikit_learn():
    X, y = make_logistic_data(1_000)
    weights = np.arange(1_000) % 4
    result = sweep_linear_classifier(X, y, sample_weight=weights)
    test_indices = result.search_data.test_indices
    y_pred = result.best.predict(X[test_indices])
    expected = confusion_matrix(y[test_indices], y_pred, sample_weight=weights[test_indices], normalize="all")

    counts = result.answers.confusion().counts
    assert counts / counts.sum() == pytest.approx(expected)
    assert counts.trace() / counts.sum() == pytest.approx(result.scores["network"]["accuracy"].value)


def test_calibration_follows_scikit_learn_and_detects_biased_probabilities():
    X, y = make_logistic_data(20_000)
    result = sweep_linear_classifier(X, y, epochs=3, schedule="cosine")
    test_indices = result.search_data.test_indices
    y_score = result.best.predict_proba(X[test_indices])[:, 1]
    observed, predicted = calibration_curve(y[test_indices], y_score, n_bins=10, strategy="uniform")

    calibration = result.answers.calibration()
    assert calibration.observed == pytest.approx(np.interp(calibration.predicted, predicted, observed), abs=0.06)
    assert calibration.row_fractions @ calibration.observed == pytest.approx(y[test_indices].mean())
    assert calibration.miscalibrated_bin_count <= 2

    biased = sweep_linear_classifier(X, y, epochs=3, class_weight={1: 4}).answers.calibration()
    assert biased.miscalibrated_bin_count > 5
    assert biased.expected_error > 0.1 > 5 * calibration.expected_error


def test_permutation_importance_matches_scikit_learn():
    X, y = make_logistic_data(3_000)
    result = sweep_linear_classifier(X, y)
    test_indices = result.search_data.test_indices

    def compute_negative_log_loss(_, X, y):
        return -log_loss(y, result.best.predict_proba(X))

    expected = permutation_importance(
        tn.MLPClassifier(),
        X[test_indices],
        y[test_indices],
        scoring=compute_negative_log_loss,
        n_repeats=20,
        random_state=0,
    )
    actual = result.importance()
    assert actual.names == ["x0", "x1", "x2", "x3"]
    assert actual.values == pytest.approx(expected.importances_mean, rel=0.12, abs=0.003)
    assert (actual.values > actual.half_widths).tolist() == [True, True, True, False]


def test_screening_finds_the_important_columns_among_thousands_at_bounded_cost(monkeypatch):
    X = np.random.default_rng(0).standard_normal((500, 3_000), np.float32)
    kernel = np.random.default_rng(1).normal(0, 0.005, (3_000, 1))
    kernel[[7, 1_500, 2_999], 0] = 3, 2, 1
    result = sweep_linear_regressor(X, X @ kernel[:, 0], init=[kernel, np.zeros(1)], lr=1e-9, epochs=1, test=None)
    predicted_row_counts = []
    predict_scores = Model.predict_scores

    def record_and_predict(model, dataset, *args, **kwargs):
        predicted_row_counts.append(len(dataset))
        return predict_scores(model, dataset, *args, **kwargs)

    monkeypatch.setattr(Model, "predict_scores", record_and_predict)
    actual = result.importance()
    assert actual.names[:3] == ["x7", "x1500", "x2999"]
    assert len(actual.names) <= importance.SCREENING_BLOCK_COUNT < actual.input_count == 3_000
    assert 0 < sum(predicted_row_counts) < 3_000 * actual.row_count / 4


def test_a_large_test_set_is_subsampled(monkeypatch):
    monkeypatch.setattr(holdout, "MAX_SAMPLE_ROWS", 300)
    result = sweep_linear_classifier(*make_logistic_data(5_000), epochs=1)
    assert result.answers.confusion().counts.sum() == pytest.approx(300)
    assert set(result.answers.row_indices) < set(result.search_data.test_indices)


def test_without_test_rows_figures_do_not_use_training_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 300))
    y = rng.integers(2, size=200)
    result = sweep_linear_classifier(X, y, test=None)
    assert (result.best.predict(X) == y).mean() > 0.95  # it has memorized the random labels
    counts = result.answers.confusion().counts
    assert counts.trace() / counts.sum() < 0.7


def test_fit_figures_use_the_predictions_that_were_scored(get_result):
    result = get_result("fit_regression")
    y_true, y_pred = result.answers.predictions()
    assert abs(y_true - y_pred).mean() == pytest.approx(result.scores["network"]["mae"].value)


def test_confusion_matrix_excludes_padded_steps(get_result):
    result = get_result("sequences")
    step_count = sum(3 + index % 4 for index in result.search_data.test_indices)
    assert result.answers.confusion().counts.sum() == pytest.approx(step_count)


@pytest.mark.parametrize("case_name", ["binary", "fit_regression"])
def test_every_plot_method_returns_a_figure_that_can_be_saved(get_result, case_name, tmp_path):
    result = get_result(case_name)
    method_names = [name for name in dir(result) if name.startswith("plot")]
    assert len(method_names) >= 6
    for name in method_names:
        figure = getattr(result, name)()
        assert isinstance(figure, Figure)
        figure.savefig(tmp_path / "figure.png", dpi=30)


def test_an_inapplicable_figure_raises_an_error_with_the_reason(get_result):
    with pytest.raises(tn.InputError, match="tried one penalty"):
        get_result("one_axis").plot_weights()
    with pytest.raises(tn.InputError, match="'l1'"):
        get_result("regression").plot_overfitting("l1")
    with pytest.raises(tn.InputError, match="regression model, so it has no classes"):
        get_result("regression").answers.confusion()
    with pytest.raises(tn.InputError, match="more than effort=1e-09"):
        get_result("regression").importance(1e-9)
