"""`tautnet export`."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from model_kinds import KINDS

from tautnet.cli.main import main


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = KINDS["table_classifier"]()[0]
    model.save("model.safetensors")
    return model


def test_onnx_export_from_an_output_directory(capsys):
    assert main(["export", ".", "--out", "model.ONNX"]) == 0
    onnx.checker.check_model(Path("model.ONNX").read_bytes())
    assert capsys.readouterr().out == ""


def test_stdout_holds_only_the_keras_script(model, capsys):
    assert main(["export", "model.safetensors", "--out", "w.npz"]) == 0
    script = capsys.readouterr().out
    assert "model.set_weights(list(np.load('w.npz').values()))" in script
    compile(script, "script", "exec")
    np.testing.assert_equal(list(np.load("w.npz").values()), model.weights)
    assert main(["export", "model.safetensors", "--out", "w.npz", "--overwrite", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"format": "keras", "out": "w.npz", "lines": script}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.safetensors --out model.h5", "End it in .onnx"),
        ("model.safetensors --out earlier.onnx", "add --overwrite"),
        ("model.safetensors --out alias.onnx --overwrite", "also an input"),
        ("model.safetensors --out no/model.onnx", "cannot be written"),
        ("model.safetensors --out model.onnx --interval 0.9", "Only a regression model from `fit`"),
        ("model.safetensors --out model.npz --interval 0.9", "Keras has no place for intervals"),
        ("earlier.onnx --out model.onnx", "not a tautnet model"),
    ],
)
def test_rejected_export_changes_no_file(arguments, message, capsys):
    Path("earlier.onnx").write_text("earlier")
    os.link("model.safetensors", "alias.onnx")
    original_contents = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(["export", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == original_contents
