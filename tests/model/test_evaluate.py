"""`tn.evaluate`, against scikit-learn's metrics. tests/cli/test_evaluate.py compares it with the command."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from model_kinds import KINDS
from scipy import sparse
from sklearn import metrics

import tautnet as tn
from tautnet.model.metadata import ModelMetadata

ROW_COUNT = 120
X = np.random.default_rng(0).normal(size=(ROW_COUNT, 3))
SIGNAL = X[:, 0] + np.random.default_rng(1).normal(size=ROW_COUNT)
BINARY_LABELS = (SIGNAL > 0).astype(int)
WEIGHTS = np.arange(ROW_COUNT) % 4


def train_linear_model(X, y, units=2, loss="cross_entropy", **keywords):
    return tn.train(tn.Network(tn.Dense(units), loss=loss), X, y, epochs=10, lr=0.05, threads=1, **keywords)


def get_values(evaluation, model_name="network"):
    return {name: score.value for name, score in evaluation.scores[model_name].items()}


def compute_classification_metrics(y_true, y_pred, y_score, sample_weight=None):
    is_binary = y_score.shape[1] == 2
    options = {"sample_weight": sample_weight}
    return {
        "log_loss": metrics.log_loss(y_true, y_score, **options),
        "accuracy": metrics.accuracy_score(y_true, y_pred, **options),
        "balanced_accuracy": metrics.balanced_accuracy_score(y_true, y_pred, **options),
        "auc": metrics.roc_auc_score(y_true, y_score[:, 1] if is_binary else y_score, multi_class="ovr", **options),
        "f1": metrics.f1_score(y_true, y_pred, average="binary" if is_binary else "macro", **options),
    }


@pytest.fixture(scope="module")
def classifier():
    return train_linear_model(X, BINARY_LABELS)


@pytest.mark.parametrize("sample_weight", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(
    ("y", "units", "loss"),
    [
        (BINARY_LABELS, 2, "cross_entropy"),
        (BINARY_LABELS, 1, "binary_cross_entropy"),
        (np.array(["low", "mid", "high"])[np.digitize(SIGNAL, [-0.7, 0.7])], 3, "cross_entropy"),
    ],
    ids=["binary", "one_unit", "multiclass"],
)
def test_classification_matches_scikit_learn(y, units, loss, sample_weight):
    model = train_linear_model(X, y, units, loss)
    evaluation = tn.evaluate(model, X, y, sample_weight=sample_weight)
    y_pred = model.predict(X)
    expected = compute_classification_metrics(y, y_pred, model.predict_proba(X), sample_weight)
    assert get_values(evaluation) == pytest.approx(expected, rel=1e-5)
    assert all(score.low < score.value < score.high for score in evaluation.scores["network"].values())

    confusion = metrics.confusion_matrix(y, y_pred)
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        y, y_pred, average=None, sample_weight=sample_weight
    )
    np.testing.assert_array_equal(evaluation.confusion, confusion)
    assert list(evaluation.by_class) == model.classes.tolist()
    expected_by_class = np.column_stack([confusion.sum(axis=1), confusion.sum(axis=0), recall, precision])
    np.testing.assert_allclose(list(evaluation.by_class.values()), expected_by_class)


@pytest.mark.parametrize("sample_weight", [None, WEIGHTS], ids=["unweighted", "weighted"])
def test_regression_matches_scikit_learn(sample_weight):
    model = train_linear_model(X, SIGNAL, 1, "squared", scale=True)
    evaluation = tn.evaluate(model, X, SIGNAL, sample_weight=sample_weight)
    y_pred = model.predict(X)
    expected = {
        "rmse": metrics.root_mean_squared_error(SIGNAL, y_pred, sample_weight=sample_weight),
        "mae": metrics.mean_absolute_error(SIGNAL, y_pred, sample_weight=sample_weight),
        "r2": metrics.r2_score(SIGNAL, y_pred, sample_weight=sample_weight),
    }
    assert get_values(evaluation) == pytest.approx(expected)
    assert (evaluation.task, evaluation.by_class, evaluation.confusion) == ("regression", {}, None)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_is_scored_on_its_own_predictions(kind):
    model, X, y = KINDS[kind]()
    evaluation = tn.evaluate(model, X, y, threads=1)
    y_pred = model.predict(X)
    assert evaluation.row_count == len(y)
    if evaluation.task == "regression":
        assert get_values(evaluation)["mae"] == pytest.approx(metrics.mean_absolute_error(y, y_pred), rel=1e-5)
    else:
        assert get_values(evaluation)["accuracy"] == pytest.approx(np.mean(y_pred == y))


def test_best_model_of_a_sweep_reproduces_its_test_scores():
    network = tn.Network(tn.Dense(2), loss="cross_entropy")
    test = (X[80:], BINARY_LABELS[80:])
    result = tn.sweep(network, X[:80], BINARY_LABELS[:80], test=test, lr=0.05, l2=0, epochs=5, folds=1, threads=1)
    assert tn.evaluate(result.best, *test).scores["network"] == result.scores["network"]
    with pytest.raises(tn.InputError, match=r"model must be a tn\.Model, but has the type SweepResult.*`best`"):
        tn.evaluate(result, *test)


@pytest.mark.parametrize("convert", [np.ndarray.tolist, sparse.csr_array, pd.DataFrame, pl.DataFrame])
def test_input_formats_give_the_same_scores(classifier, convert):
    expected = get_values(tn.evaluate(classifier, X, BINARY_LABELS))
    assert get_values(tn.evaluate(classifier, convert(X), BINARY_LABELS.tolist())) == pytest.approx(expected, rel=1e-5)


def test_block_size_does_not_change_the_result(classifier, monkeypatch):
    expected = get_values(tn.evaluate(classifier, X, BINARY_LABELS, sample_weight=WEIGHTS))
    monkeypatch.setattr("tautnet.model.prediction.MAX_ARRAY_BLOCK_SIZE", 37)
    assert get_values(tn.evaluate(classifier, X, BINARY_LABELS, sample_weight=WEIGHTS)) == pytest.approx(expected)


@pytest.mark.parametrize("training_labels", [BINARY_LABELS, BINARY_LABELS.astype(str)], ids=["integers", "text"])
def test_labels_may_be_text_or_numbers(training_labels):
    model = train_linear_model(X, training_labels)
    expected = tn.evaluate(model, X, training_labels).scores
    for y in (BINARY_LABELS, BINARY_LABELS.astype(str), pd.Series(BINARY_LABELS).astype(str)):
        assert tn.evaluate(model, X, y).scores == expected


def test_targets_may_be_one_hot(classifier):
    expected = tn.evaluate(classifier, X, BINARY_LABELS).scores
    assert tn.evaluate(classifier, X, np.eye(2)[BINARY_LABELS]).scores == expected


def test_threshold_changes_only_the_metrics_of_predicted_labels(classifier):
    y_score = classifier.predict_proba(X)
    y_pred = (y_score[:, 1] >= 0.2).astype(int)
    assert (y_pred != classifier.predict(X)).any()
    evaluation = tn.evaluate(classifier, X, BINARY_LABELS, threshold=0.2)
    expected = compute_classification_metrics(BINARY_LABELS, y_pred, y_score)
    assert get_values(evaluation) == pytest.approx(expected, rel=1e-5)
    np.testing.assert_array_equal(evaluation.confusion, metrics.confusion_matrix(BINARY_LABELS, y_pred))


def test_repeats_within_a_group_do_not_narrow_the_interval(classifier):
    expected = tn.evaluate(classifier, X, BINARY_LABELS).scores["network"]["log_loss"]
    indices = np.arange(ROW_COUNT).repeat(4)
    ungrouped = tn.evaluate(classifier, X[indices], BINARY_LABELS[indices])
    grouped = tn.evaluate(classifier, X[indices], BINARY_LABELS[indices], groups=pd.Series(indices).astype(str))
    assert (ungrouped.group_count, grouped.group_count) == (None, ROW_COUNT)
    assert grouped.scores["network"]["log_loss"] == pytest.approx(expected)
    assert ungrouped.scores["network"]["log_loss"].high < expected.high


def test_steps_of_a_sequence_split_its_weight():
    rng = np.random.default_rng(0)
    lengths = rng.integers(2, 7, 30)
    sequences = [rng.normal(size=(length, 2)) for length in lengths]
    targets = [sequence[:, 0].cumsum() for sequence in sequences]
    model = tn.train(tn.Network(tn.RNN(3, sequences=True), tn.Dense(1)), sequences, targets, epochs=3, threads=1)
    sample_weight = rng.uniform(1, 3, 30)
    evaluation = tn.evaluate(model, sequences, targets, sample_weight=sample_weight)
    errors = [abs(y_pred - y_true).mean() for y_pred, y_true in zip(model.predict(sequences), targets, strict=True)]
    assert get_values(evaluation)["mae"] == pytest.approx(np.average(errors, weights=sample_weight))
    assert (evaluation.row_count, evaluation.group_count) == (lengths.sum(), 30)
    with pytest.raises(tn.InputError, match="y has 2 steps, but needs a value for every step"):
        tn.evaluate(model, sequences, np.zeros((30, 2)))


def test_constant_baseline_is_scored_if_the_model_records_it():
    model = train_linear_model(X, BINARY_LABELS)
    assert list(tn.evaluate(model, X, BINARY_LABELS).scores) == ["network", "constant"]
    for baseline in (None, np.array([0.2, 0.3, 0.5])):  # the second is for another number of classes
        model.metadata = ModelMetadata(constant_baseline=baseline)
        assert list(tn.evaluate(model, X, BINARY_LABELS).scores) == ["network"]
    model.metadata = ModelMetadata(constant_baseline=np.array([0.25, 0.75]))
    y_score = np.tile([0.25, 0.75], (ROW_COUNT, 1))
    expected = compute_classification_metrics(BINARY_LABELS, np.ones(ROW_COUNT, int), y_score)
    assert get_values(tn.evaluate(model, X, BINARY_LABELS), "constant") == pytest.approx(expected)


def test_repr_shows_the_scores_and_classes():
    model = train_linear_model(X, np.where(BINARY_LABELS, "yes", "no"))
    evaluation = tn.evaluate(model, X, model.classes[BINARY_LABELS], groups=np.arange(ROW_COUNT) // 2, threshold=0.4)
    title, *lines = repr(evaluation).splitlines()
    assert title == "Evaluation on 120 rows in 60 groups, with threshold=0.4"
    cells_by_name = {line.split()[0]: line.split()[1:] for line in lines if line}
    value, low, _, high, constant = cells_by_name["auc"]
    expected = [*evaluation.scores["network"]["auc"], 0.5]
    assert [float(cell) for cell in (value, low, high, constant)] == pytest.approx(expected, abs=1e-3)
    assert [float(cell) for cell in cells_by_name["'yes'"]] == pytest.approx(evaluation.by_class["yes"], abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": BINARY_LABELS[1:]}, r"y has the shape \(119,\), but X has 120 rows"),
        ({"y": "label"}, r"y must be the target's values, such as X\['label'\]"),
        ({"y": BINARY_LABELS + 2}, "120 row.* not among the classes"),
        ({"X": X[:0], "y": []}, "X has no rows"),
        ({"X": X[:, :2]}, r"the shape \(2,\)"),
        ({"groups": [1, 2]}, r"groups has the shape \(2,\)"),
        ({"sample_weight": -WEIGHTS}, r"sample_weight\[1\] is -1"),
        ({"threshold": 1.5}, "threshold must be a probability from 0 to 1, but is 1.5"),
        ({"threads": 0}, "threads must"),
    ],
)
def test_invalid_argument_is_named(classifier, arguments, message):
    with pytest.raises(tn.InputError, match=message):
        tn.evaluate(classifier, **({"X": X, "y": BINARY_LABELS} | arguments))
