"""Confidence intervals where Student's interval is too narrow, and the constant baseline of each metric."""

from dataclasses import replace

import numpy as np
import pytest

from tautnet.data.targets import ClassTarget, RegressionTarget
from tautnet.metrics.constant_baseline import ConstantBaseline, compute_constant_scores
from tautnet.metrics.registry import compute_scores, get_metric
from tautnet.metrics.scores import EvaluationSet

BINARY = ClassTarget(np.array([0, 1]), (2,))
REGRESSION = RegressionTarget((1,), is_flat=True)


def score_errors(errors, metric_name="rmse", periods=None):
    evaluation_set = replace(EvaluationSet.create(errors[:, None]), periods=periods)
    return get_metric(metric_name, REGRESSION).score(np.zeros((len(errors), 1)), evaluation_set)


def test_normal_errors_get_students_interval():
    errors = np.random.default_rng(0).normal(size=500)
    half_width = 1.96 * np.std(errors**2, ddof=1) / np.sqrt(500)
    expected = np.sqrt(np.mean(errors**2) + np.array([0, -half_width, half_width]))
    assert score_errors(errors) == pytest.approx(expected)


def test_the_interval_covers_the_rmse_of_log_normal_errors():
    rng = np.random.default_rng(0)
    true_rmse = np.exp(1.2**2)
    scores = [score_errors(rng.lognormal(0, 1.2, 1_000)) for _ in range(300)]
    assert np.mean([score.low <= true_rmse <= score.high for score in scores]) >= 0.9


def test_the_interval_covers_the_error_of_a_new_period():
    rng = np.random.default_rng(0)
    periods = np.arange(2_000) // 400
    is_covered = []
    for _ in range(300):
        *errors_by_period, next_error = rng.normal(10, 2, 6)
        score = score_errors(np.array(errors_by_period)[periods] + rng.normal(size=2_000), "mae", periods)
        is_covered.append(score.low <= next_error <= score.high)
    assert 0.9 <= np.mean(is_covered) < 0.99


def test_a_gain_in_one_period_of_five_is_not_called_better():
    periods = np.arange(500) // 100
    evaluation_set = EvaluationSet.create(np.zeros((500, 1)))
    baseline = np.where(periods == 0, 10.0, 0.9)[:, None]
    mae = get_metric("mae", REGRESSION)
    assert mae.compare(np.ones((500, 1)), baseline, evaluation_set) == "better"
    assert mae.compare(np.ones((500, 1)), baseline, replace(evaluation_set, periods=periods)) == "level"


def test_equal_log_losses_still_have_an_interval():
    score = compute_scores(np.full((200, 2), 0.5), EvaluationSet.create(np.arange(200) % 2), BINARY)["log_loss"]
    assert score.high - score.value == pytest.approx(1.96 * 3 / 200)


def test_the_f1_interval_rests_on_the_positive_rows():
    y_true = (np.arange(2_000) < 116).astype(int)
    score = compute_scores(np.tile([0.9, 0.1], (2_000, 1)), EvaluationSet.create(y_true), BINARY)["f1"]
    assert score == pytest.approx((0, 0, 0.062), abs=1e-3)


def test_a_perfect_auc_on_few_positive_rows_is_uncertain():
    y_true = (np.arange(2_000) < 5).astype(int)
    score = compute_scores(np.eye(2)[y_true], EvaluationSet.create(y_true), BINARY)["auc"]
    assert score.value == pytest.approx(1)
    assert score.low < 0.9


def test_the_constant_baseline_is_the_mean_for_rmse_and_the_weighted_median_for_mae():
    y_true = np.array([[0.0], [1.0], [2.0], [17.0]])
    evaluation_set = EvaluationSet.create(y_true, np.array([1.0, 1, 3, 1]))
    baseline = ConstantBaseline.fit(evaluation_set, REGRESSION)
    assert (baseline.mean, baseline.median) == pytest.approx((4, 2))
    for candidate in (baseline, ConstantBaseline(baseline.mean)):
        scores = compute_constant_scores(candidate, evaluation_set, REGRESSION)
        assert scores["mae"].value == pytest.approx(18 / 6)
        assert scores["rmse"].value == pytest.approx(np.sqrt((16 + 9 + 12 + 169) / 6))


def test_the_constant_baseline_predicts_the_majority_for_accuracy_and_the_positive_class_for_f1():
    evaluation_set = EvaluationSet.create((np.arange(100) < 20).astype(int))
    scores = compute_constant_scores(ConstantBaseline.fit(evaluation_set, BINARY), evaluation_set, BINARY)
    assert scores["accuracy"].value == pytest.approx(0.8)
    assert scores["f1"].value == pytest.approx(2 * 20 / 120)
