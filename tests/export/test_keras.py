"""The real Keras runs the exported script, and gives the model's predictions and objective."""

import ast
import copy
import subprocess
import sys

import numpy as np
import pytest
from model_kinds import KINDS, make_random_model, make_rows, predict_by_method, train_model, train_multilabel_classifier

import tautnet as tn
from tautnet.layers.activations import ACTIVATIONS
from tautnet.layers.embedding import Embedding
from tautnet.layers.sequential import Sequential
from tautnet.model.postprocessing import Postprocessor

UNSUPPORTED_KINDS = {
    "blend_of_amounts": "an ensemble of",
    "blend_of_classes": "an ensemble of",
    "custom_activation": r"Dense\(5, 'custom'\) cannot be exported: .* custom activation",
    "perceptron": "the loss 'perceptron'",
    "radial_basis": r"RBF\(5\) cannot be exported: Keras has no such layer",
}


def assert_keras_matches(peer, model, X, y):
    directory = peer.create_job_directory()
    (directory / "script.py").write_text(tn.to_keras(model, directory / "weights.npz"), encoding="utf-8")
    target = model.coding.target
    inputs = {"X": model.encode(X), "y": target.encode(target.validate(y), model.config.dtype)}
    outputs = peer.run_job("keras", directory, inputs)

    expected = predict_by_method(model, X)["predict" if target.is_regression else "predict_proba"]
    if target.labels is not None and target.shape[-1] == 1:
        expected = expected[..., 1]
    np.testing.assert_allclose(outputs["predictions"].reshape(expected.shape), expected, rtol=1e-5, atol=1e-5)

    unweighted_model = copy.copy(model)
    unweighted_model.config = model.config.with_overrides({"class_weight": None})  # in Keras, an argument of fit
    assert outputs["objective"] == pytest.approx(unweighted_model.cost(X, y), rel=1e-5)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in UNSUPPORTED_KINDS])
def test_supported_model_kinds(peer, kind):
    assert_keras_matches(peer, *KINDS[kind]())


@pytest.mark.parametrize(("kind", "message"), UNSUPPORTED_KINDS.items())
def test_unsupported_model_kinds_are_rejected(kind, message, tmp_path):
    with pytest.raises(tn.InputError, match=f"{message}.*ONNX instead"):
        tn.to_keras(KINDS[kind]()[0], tmp_path / "weights.npz")
    assert not list(tmp_path.iterdir())


def test_nested_layers_are_rejected(tmp_path):
    model, _, _ = make_random_model([Sequential(tn.Dense(2)), tn.Dense(1)], "squared", make_rows(3))
    with pytest.raises(tn.InputError, match=r"Sequential\(Dense\(2\)\) cannot be exported.*ONNX instead"):
        tn.to_keras(model, tmp_path / "weights.npz")


# The layers, the loss and the shape of a row.
NETWORKS = {
    "activations": ([*(tn.Dense(4, name) for name in ACTIVATIONS), tn.Dense(2)], "absolute", (3,)),
    "strides": (
        [
            tn.Conv2D(2, (3, 2), stride=(2, 1), padding="same"),
            tn.AveragePool(3, 2, "same"),
            tn.MaxPool((1, 2), padding="same"),
            tn.GlobalMaxPool(),
        ],
        "huber",
        (8, 7, 2),
    ),
    "image_average": ([tn.Conv2D(2, 2), tn.BatchNorm(epsilon=0.1), tn.GlobalAveragePool()], "poisson", (4, 4, 1)),
    "per_step_classification": ([tn.GRU(3, sequences=True), tn.Dense(3)], "cross_entropy", (4, 2)),
    "per_step_regression": ([tn.RNN(3, "identity", sequences=True), tn.AveragePool(2)], "squared", (4, 2)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_layer_options(peer, name):
    layers, loss, row_shape = NETWORKS[name]
    keywords = {"l1": 0.01, "l2": 0.02, "dropout": 0.2, "optimizer": "nesterov"}
    assert_keras_matches(peer, *make_random_model(layers, loss, make_rows(*row_shape), **keywords))


@pytest.mark.parametrize("numeric_count", [0, 2])
def test_embeddings_keep_their_order(peer, numeric_count):
    codes = np.random.default_rng(0).integers(0, 4, (240, 12))
    X = np.column_stack([make_rows(2)[:, :numeric_count], codes])
    layers = [Embedding((4,) * 12, 2), tn.Dense(2)]
    assert_keras_matches(peer, *make_random_model(layers, "squared", X, l2=0.01, dtype="float64"))


def test_loss_of_confident_errors_is_not_clipped(peer):
    assert_keras_matches(peer, *make_random_model([tn.Dense(3)], "cross_entropy", 30 * make_rows(3)))


def test_prediction_bounds_are_exported(peer):
    model, X, y = make_random_model([tn.Dense(1)], "squared", make_rows(3))
    model.postprocessor = Postprocessor(bounds=(0.0, np.inf))
    assert model.predict(X).min() == 0
    assert_keras_matches(peer, model, X, y)


def test_labels_and_paths_are_escaped_as_string_literals(tmp_path):
    labels = ["a\nimport os", "b'\"\x1b[2J\u202e"]
    X = make_rows(2)
    model, _, _ = train_model([tn.Dense(2)], "cross_entropy", X, np.resize(labels, len(X)))
    path = tmp_path / "it's.npz"
    script = tn.to_keras(model, path)
    assert script.replace("\n", "").isprintable()
    literals = {node.value for node in ast.walk(ast.parse(script)) if isinstance(node, ast.Constant)}
    assert {*labels, str(path)} <= literals


def test_export_needs_neither_keras_nor_onnx(tmp_path):
    model, _, _ = train_multilabel_classifier()
    model.save(tmp_path / "model.safetensors")
    script = """import sys
sys.modules.update(keras=None, onnx=None)
import tautnet as tn
tn.to_keras(tn.load("model.safetensors"), "weights.npz")"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_equal(list(np.load(tmp_path / "weights.npz").values()), model.weights)
