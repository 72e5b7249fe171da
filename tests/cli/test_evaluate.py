"""`tautnet evaluate`, against scikit-learn and against `tn.evaluate`."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import tautnet as tn


def predict_frame(run_cli, *arguments):
    return pd.read_csv(io.StringIO(run_cli("predict", *arguments).stdout))


def assert_same_evaluation(evaluation, document):
    """Compare the result of `tn.evaluate` with the command's JSON."""
    assert evaluation.task == document["task"]
    assert evaluation.row_count == document["rows"]
    assert evaluation.counts.to_json() == document["counts"]
    assert evaluation.scores.keys() == document["scores"].keys()
    for model_name, scores in evaluation.scores.items():
        assert {name: score._asdict() for name, score in scores.items()} == document["scores"][model_name]
    expected_by_class = {label: tuple(scores.values()) for label, scores in document.get("by_class", {}).items()}
    assert {str(label): scores for label, scores in evaluation.by_class.items()} == expected_by_class
    np.testing.assert_array_equal(evaluation.confusion, document.get("confusion"))


def test_scores_match_scikit_learn(run_cli, runs, write_csv, make_sales, monkeypatch):
    monkeypatch.setattr("tautnet.model.prediction.MAX_TABLE_BLOCK_SIZE", 100)
    weights = np.arange(90) % 4
    data_path = write_csv("new.csv", make_sales(90, seed=1) | {"w": weights})
    frame = predict_frame(run_cli, runs["sold"], data_path, "--keep", "sold")
    y_true = frame["sold"]
    y_pred = frame["prediction"]
    result = run_cli("evaluate", runs["sold"], data_path, "--weight", "w", "--json").json
    expected_values = {
        "accuracy": metrics.accuracy_score(y_true, y_pred, sample_weight=weights),
        "auc": metrics.roc_auc_score(y_true, frame["p_yes"], sample_weight=weights),
    }
    for name, expected in expected_values.items():
        score = result["scores"]["network"][name]
        assert score["low"] <= score["value"] == pytest.approx(expected)
    assert result["confusion"] == metrics.confusion_matrix(y_true, y_pred).tolist()
    precision, recall, *_ = metrics.precision_recall_fscore_support(y_true, y_pred, average=None, sample_weight=weights)
    assert result["by_class"]["no"]["precision"] == pytest.approx(precision[0])
    assert result["by_class"]["no"]["recall"] == pytest.approx(recall[0])

    frame = predict_frame(run_cli, runs["price"], data_path, "--keep", "price")
    scores = run_cli("evaluate", runs["price"], data_path, "--json").json["scores"]["network"]
    assert scores["r2"]["value"] == pytest.approx(metrics.r2_score(frame["price"], frame["prediction"]))


@pytest.mark.parametrize(("target", "threshold"), [("sold", None), ("sold", 0.2), ("price", None)])
def test_library_gives_what_the_command_gives_for_a_table(run_cli, runs, write_csv, make_sales, target, threshold):
    columns = make_sales(90, seed=1) | {"w": np.arange(90) % 4, "store": np.arange(90) // 10}
    columns["age"][3] = ""
    data_path = write_csv("new.csv", columns)
    options = ["--weight", "w", "--group", "store", "--json"]
    if threshold is not None:
        options += ["--threshold", threshold]
    document = run_cli("evaluate", runs[target], data_path, *options).json

    frame = pd.read_csv(data_path)
    model = tn.load(runs[target] / "model.safetensors")
    evaluation = tn.evaluate(
        model, frame, frame[target], sample_weight=frame["w"], groups=frame["store"], threshold=threshold
    )
    assert list(evaluation.scores) == ["network", "constant"]
    assert document["counts"]["blanks"] == {"age": 1}
    assert_same_evaluation(evaluation, document)


def test_library_gives_what_the_command_gives_for_sequences(run_cli):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 6, 2))
    y = (X[..., 0] > 0).astype(int)
    lengths = rng.integers(2, 7, 40)
    sequences = [row[:length] for row, length in zip(X, lengths, strict=True)]
    labels = [row[:length] for row, length in zip(y, lengths, strict=True)]
    network = tn.Network(tn.RNN(3, sequences=True), tn.Dense(2), loss="cross_entropy")
    model = tn.train(network, sequences, labels, epochs=5, lr=0.03, threads=1)
    model.save("model.safetensors")
    np.savez("labeled.npz", X=X, y=y, lengths=lengths)
    document = run_cli("evaluate", ".", "labeled.npz", "--json").json
    assert_same_evaluation(tn.evaluate(model, sequences, labels), document)


def test_missing_targets_are_counted_and_unknown_labels_count_as_wrong(run_cli, runs, write_csv, make_sales):
    data_path = write_csv("missing.csv", make_sales(3) | {"sold": ["yes", "", "YES"]})
    run = run_cli("evaluate", runs["sold"], data_path)
    assert "On 2 rows" in run.stdout
    assert "Dropped 1 row" in run.stderr
    data_path = write_csv("unknown.csv", make_sales(2) | {"sold": ["yes", "maybe"]})
    result = run_cli("evaluate", runs["sold"], data_path, "--json").json
    assert result["rows"] == 2
    assert result["scores"]["network"]["accuracy"]["value"] <= 0.5
    assert [diagnostic["examples"] for diagnostic in result["diagnostics"]] == [["maybe"]]


@pytest.mark.parametrize(("file_name", "expects_warning"), [("sales.csv", True), ("new.csv", False)])
def test_file_named_like_the_training_data_gives_a_warning(
    run_cli, runs, write_csv, make_sales, file_name, expects_warning
):
    run = run_cli("evaluate", runs["sold"], write_csv(file_name, make_sales(20)))
    assert ("trained on a file of this name" in run.stderr) == expects_warning


def test_feature_may_also_be_the_sample_weight(run_cli, runs, write_csv, make_sales):
    columns = make_sales(90, seed=1) | {"size": np.linspace(0, 2, 90).round(3)}
    data_path = write_csv("new.csv", columns)
    y_pred = predict_frame(run_cli, runs["price"], data_path)["prediction"]
    scores = run_cli("evaluate", runs["price"], data_path, "--weight", "size", "--json").json["scores"]["network"]
    expected = metrics.mean_absolute_error(columns["price"], y_pred, sample_weight=columns["size"])
    assert scores["mae"]["value"] == pytest.approx(expected)


def test_row_of_weight_zero_is_not_scored(run_cli, runs, write_csv, make_sales):
    def evaluate_rmse(columns):
        run = run_cli("evaluate", runs["price"], write_csv("new.csv", columns), "--weight", "w", "--json")
        return run.json["scores"]["network"]["rmse"]

    columns = make_sales(20, seed=1) | {"w": [0] + [1] * 19}
    columns["price"][0] = 1e200
    without_first_row = {name: values[1:] for name, values in columns.items()}
    assert evaluate_rmse(columns) == pytest.approx(evaluate_rmse(without_first_row))
