"""Images and sequences in .npz files, and --layers."""

from pathlib import Path

import numpy as np
import pytest

import tautnet as tn

OPTIONS = ("--lr", 0.01, "--l2", "0,1e-4", "--epochs", 8, "--folds", 1, "--threads", 1, "--out", "run", "--json")


def test_images_from_sweep_to_predict_and_evaluate(run_cli):
    X, y = tn.load_digits()
    X = X.reshape(-1, 8, 8).astype(np.uint8)
    np.savez("digits.npz", x_train=X[:1500], y_train=y[:1500], x_test=X[1500:], y_test=y[1500:])
    np.savez("new.npz", X=X[:3], name=["a", "=b", "c"])
    result = run_cli("sweep", "digits.npz", *OPTIONS).json
    accuracy = result["scores"]["network"]["accuracy"]["value"]
    assert accuracy > 0.88
    assert result["rows"]["test"] == 297
    assert "Conv2D(10, 3" in Path("run/report.html").read_text(encoding="utf-8")
    assert run_cli("evaluate", "run", "digits.npz", "--json").json["scores"]["network"]["accuracy"]["value"] == accuracy
    rows = run_cli("predict", "run", "new.npz", "--keep", "name").rows
    assert [(row["name"], row["prediction"]) for row in rows] == [("a", "0"), ("'=b", "1"), ("c", "2")]
    np.savez("wide.npz", X=np.ones((2, 8, 9)))
    assert "(8, 9, 1), but the network needs (8, 8, 1)" in run_cli("predict", "run", "wide.npz").error_message


def test_label_for_every_step_of_variable_length_sequences(run_cli):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 6, 2))
    lengths = rng.integers(2, 7, 120)
    y = np.where(np.arange(6) < lengths[:, None], X[..., 0] > 0, -1)
    np.savez("train.npz", X=X[:100], y=y[:100], lengths=lengths[:100])
    np.savez("test.npz", X=X[100:], y=y[100:], lengths=lengths[100:])
    sweep = ("sweep", "train.npz", "--test", "test.npz", "--layers", "gru:4:sequences", *OPTIONS)
    error_message = run_cli(*sweep, "--class-weight", "balanced").error_message
    assert error_message == "Error: --class-weight needs one class for each row. Use --weight instead."

    result = run_cli(*sweep).json
    assert result["classes"] == [0, 1]
    scores = run_cli("evaluate", "run", "test.npz", "--json").json["scores"]["network"]
    assert scores["log_loss"]["value"] == pytest.approx(result["scores"]["network"]["log_loss"]["value"])
    indices = [(int(row["row"]), int(row["step"])) for row in run_cli("predict", "run", "test.npz").rows]
    assert indices == [(row, step) for row, length in enumerate(lengths[100:]) for step in range(length)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--layers", "lstn:4"], "Did you mean 'lstm'"),
        (["--layers", "conv2d:4:9,flatten"], "(8, 8, 1), but it needs at least (9, 9, 1)"),
        (["--layers", "gru:4", "--hidden", "5"], "leave out --hidden"),
        (["missing.npz"], "missing.npz cannot be read"),
    ],
)
def test_invalid_arguments_are_rejected(run_cli, arguments, message):
    assert message in run_cli("sweep", *arguments).error_message
