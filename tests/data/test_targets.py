import math

import numpy as np
import pytest

from tautnet.data.targets import ClassTarget, MultilabelTarget, RegressionTarget

CLASSES = ClassTarget(np.array(["b", "a", "c"]), (3,))
PER_STEP_CLASSES = ClassTarget(np.arange(3), (2, 3))
MULTILABEL = MultilabelTarget((2,))
REGRESSION = RegressionTarget((2,), is_flat=False)


@pytest.mark.parametrize(
    ("target", "task", "has_labels", "is_single_label"),
    [
        (CLASSES, "classification", True, True),
        (PER_STEP_CLASSES, "classification", True, False),
        (MULTILABEL, "classification", False, False),
        (REGRESSION, "regression", False, False),
    ],
)
def test_target_attributes(target, task, has_labels, is_single_label):
    assert target.task == task
    assert target.is_regression == (task == "regression")
    assert (target.labels is not None) == has_labels
    assert target.is_single_label == is_single_label


def test_only_single_label_targets_have_strata():
    assert CLASSES.get_strata(["a", "c", "b"]).tolist() == [1, 2, 0]
    for target in (PER_STEP_CLASSES, MULTILABEL, REGRESSION):
        assert target.get_strata(np.eye(2)) is None


def test_only_regression_targets_are_scaled():
    y_true = np.array([[1.0, 5.0], [5.0, 5.0]])
    scaled = REGRESSION.fit_scaling(y_true)
    np.testing.assert_allclose(scaled.encode(y_true, "float64"), [[-1, 0], [1, 0]])
    np.testing.assert_allclose(scaled.decode(scaled.encode(y_true, "float64")), y_true)
    assert MULTILABEL.fit_scaling(np.eye(2)) is MULTILABEL


def test_constant_baseline_of_classes_is_their_weighted_frequency():
    y_true = np.array([0, 1, 1])
    weights = np.array([2.0, 1.0, 5.0])
    assert CLASSES.compute_constant_score(y_true, weights).tolist() == [0.25, 0.75, 0]
    logits = CLASSES.compute_constant_outputs(CLASSES.encode(y_true, "float32"), weights)
    np.testing.assert_allclose(np.exp(logits) / np.exp(logits).sum(), np.array([2.5, 6.5, 0.5]) / 9.5)


@pytest.mark.parametrize("target", [MULTILABEL, REGRESSION])
def test_constant_baseline_of_other_targets_is_their_weighted_mean(target):
    y_true = np.eye(2)
    weights = np.array([1.0, 3.0])
    assert target.compute_constant_score(y_true, np.broadcast_to(weights[:, None], (2, 2))).tolist() == [0.25, 0.75]
    assert target.compute_constant_outputs(target.encode(y_true, "float32"), weights).tolist() == [0.25, 0.75]


def test_baseline_loss_is_that_of_an_uninformed_prediction():
    assert PER_STEP_CLASSES.estimate_baseline_loss(np.zeros((4, 2, 1))) == 2 * math.log(3)
    assert REGRESSION.estimate_baseline_loss(np.full((4, 2), 10.0)) == 2 * 0.5 * 10**2
