import functools

import numpy as np
import pytest
from sklearn import metrics

from tautnet.data.targets import ClassTarget, RegressionTarget
from tautnet.metrics.registry import compute_scores
from tautnet.metrics.scores import EvaluationSet

REGRESSION_TARGET = RegressionTarget((1,), is_flat=True)


def make_classification_predictions(rng, row_count, class_count):
    """Return y_score, y_true and the target. The probabilities have ties."""
    y_true = rng.integers(class_count, size=row_count)
    logits = rng.normal(size=(row_count, class_count)) + 1.5 * np.eye(class_count)[y_true]
    unnormalized = np.round(np.exp(logits), 1) + 0.1
    y_score = unnormalized / unnormalized.sum(axis=1, keepdims=True)
    return y_score, y_true, ClassTarget(np.arange(class_count), (class_count,))


def make_regression_predictions(rng, row_count):
    """Return y_score, y_true and the target."""
    y_true = rng.normal(size=(row_count, 1))
    return y_true + rng.normal(0, 0.5, size=y_true.shape), y_true, REGRESSION_TARGET


def compute_values(y_score, y_true, target, sample_weight):
    scores = compute_scores(y_score, EvaluationSet.create(y_true, sample_weight), target)
    return {name: score.value for name, score in scores.items()}


@pytest.mark.parametrize("class_count", [2, 4])
def test_classification_metrics_match_scikit_learn(class_count):
    rng = np.random.default_rng(0)
    y_score, y_true, target = make_classification_predictions(rng, 300, class_count)
    weights = rng.uniform(0, 3, 300)
    y_pred = y_score.argmax(axis=1)
    is_binary = class_count == 2
    auc_input = y_score[:, 1] if is_binary else y_score
    expected = {
        "log_loss": metrics.log_loss(y_true, y_score, sample_weight=weights),
        "accuracy": metrics.accuracy_score(y_true, y_pred, sample_weight=weights),
        "balanced_accuracy": metrics.balanced_accuracy_score(y_true, y_pred, sample_weight=weights),
        "auc": metrics.roc_auc_score(y_true, auc_input, multi_class="ovr", sample_weight=weights),
        "f1": metrics.f1_score(y_true, y_pred, average="binary" if is_binary else "macro", sample_weight=weights),
    }
    assert compute_values(y_score, y_true, target, weights) == pytest.approx(expected)


def test_regression_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    y_score, y_true, target = make_regression_predictions(rng, 300)
    weights = rng.uniform(0, 3, 300)
    expected = {
        "rmse": metrics.root_mean_squared_error(y_true, y_score, sample_weight=weights),
        "mae": metrics.mean_absolute_error(y_true, y_score, sample_weight=weights),
        "r2": metrics.r2_score(y_true, y_score, sample_weight=weights),
    }
    assert compute_values(y_score, y_true, target, weights) == pytest.approx(expected)


@pytest.mark.parametrize(
    "make_predictions",
    [
        pytest.param(functools.partial(make_classification_predictions, class_count=2), id="binary"),
        pytest.param(functools.partial(make_classification_predictions, class_count=3), id="multiclass"),
        pytest.param(make_regression_predictions, id="regression"),
    ],
)
def test_confidence_intervals_have_95_percent_coverage(make_predictions):
    rng = np.random.default_rng(0)

    def sample_scores(row_count):
        y_score, y_true, target = make_predictions(rng, row_count)
        return compute_scores(y_score, EvaluationSet.create(y_true), target)

    population_scores = sample_scores(200_000)
    samples = [sample_scores(300) for _ in range(400)]
    for name, population_score in population_scores.items():
        is_covered = [scores[name].low <= population_score.value <= scores[name].high for scores in samples]
        assert 0.91 <= np.mean(is_covered) <= 0.985, name


def test_duplicates_within_a_group_do_not_narrow_the_interval():
    y_score, y_true, target = make_regression_predictions(np.random.default_rng(0), 100)
    row_indices = np.repeat(np.arange(100), 5)
    expected = compute_scores(y_score, EvaluationSet.create(y_true), target)
    actual = compute_scores(y_score[row_indices], EvaluationSet.create(y_true[row_indices], groups=row_indices), target)
    assert actual["rmse"] == pytest.approx(expected["rmse"])


def test_perfect_accuracy_on_few_rows_has_a_wide_interval():
    y_true = np.arange(20) % 2
    scores = compute_scores(np.eye(2)[y_true], EvaluationSet.create(y_true), ClassTarget(np.arange(2), (2,)))
    assert scores["accuracy"] == pytest.approx((1, 0.839, 1), abs=1e-3)


@pytest.mark.filterwarnings("error")
def test_squared_error_overflows_to_infinity_without_a_warning():
    y_score = np.array([[1e300], [0.0]])
    scores = compute_scores(y_score, EvaluationSet.create(np.array([[1.0], [2.0]])), REGRESSION_TARGET)
    assert scores["rmse"].value == np.inf
    assert scores["mae"].value == 5e299
