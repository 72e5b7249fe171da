"""A loaded model equals the saved one, and a model that could not be loaded is not saved."""

import copy
import dataclasses
import hashlib
import importlib
import inspect
import json
import pkgutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_kinds import (
    KINDS,
    make_rows,
    predict_by_method,
    train_model,
    train_multilabel_classifier,
    train_table_classifier,
)
from safetensors import safe_open

import tautnet as tn
import tautnet.layers
from tautnet.backends.cpu import target
from tautnet.layers.layer import Layer
from tautnet.layers.registry import LAYER_REGISTRY
from tautnet.layers.sequential import Sequential
from tautnet.model.serialization.codec import dump_record, parse_record
from tautnet.model.serialization.convert_layers import deserialize_layer, serialize_layer
from tautnet.model.serialization.schema import DenseRecord


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def save_and_load(model, path):
    model.save(path)
    return tn.load(path)


@pytest.mark.parametrize("kind", KINDS)
def test_loaded_model_equals_the_saved_one(kind, path):
    model, X, _ = KINDS[kind]()
    loaded = save_and_load(model, path)
    np.testing.assert_equal(predict_by_method(loaded, X), predict_by_method(model, X))
    assert [member.spec.network for member in loaded.members] == [member.spec.network for member in model.members]
    assert dataclasses.asdict(loaded.config) == dataclasses.asdict(model.config)
    assert loaded.history == model.history
    first_content = path.read_bytes()
    model.save(path)
    assert path.read_bytes() == first_content


def test_every_concrete_layer_is_registered():
    layer_types = set()
    for module_info in pkgutil.iter_modules(tautnet.layers.__path__):
        module = importlib.import_module(f"tautnet.layers.{module_info.name}")
        for _, cls in inspect.getmembers(module, inspect.isclass):
            if issubclass(cls, Layer) and not inspect.isabstract(cls) and not cls.__subclasses__():
                layer_types.add(cls)
    assert tn.GRU in layer_types
    # The file format has no nested layers: see test_unregistered_layer_is_not_saved.
    assert layer_types - {Sequential} <= LAYER_REGISTRY.keys()


def test_model_loads_on_another_vector_unit(path, monkeypatch):
    model, X, _ = train_multilabel_classifier()
    model.save(path)
    expected = model.predict_proba(X)
    other_unit = next(unit for unit in target.VECTOR_UNITS if unit != target.get_vector_unit())
    monkeypatch.setattr(target, "get_vector_unit", lambda: other_unit)
    loaded = tn.load(path)
    assert loaded.members[0].to_device().buffer.layout.target != model.members[0].to_device().buffer.layout.target
    np.testing.assert_allclose(loaded.predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["007", "7", "=ä\n"]),
        np.array(["b", "a", "c"], "T"),
        np.array([-3, 5, 2**62]),
        np.array([7, 8, 255], np.uint8),
        np.array([5.0, 7.0, 9.0], np.float32),
        np.array([False, True]),
    ],
    ids=lambda labels: labels.dtype.kind,
)
def test_labels_keep_their_dtype(labels, path):
    X = make_rows(5)
    model, _, _ = train_model([tn.Dense(len(labels))], "cross_entropy", X, np.resize(labels, len(X)), epochs=1)
    np.testing.assert_array_equal(save_and_load(model, path).predict(X), model.predict(X), strict=True)


def test_loaded_model_resumes_like_the_original(path):
    X = make_rows(5)
    model, _, y = train_model([tn.Dense(3, "tanh"), tn.Dense(1)], "squared", X, X[:, 0], optimizer="sgd")
    loaded = save_and_load(model, path)
    model.train(X, y, threads=1)
    loaded.train(X, y, threads=1)
    np.testing.assert_equal(loaded.weights, model.weights)
    assert len(loaded.history.training) == 6


def test_nan_in_history_and_explicit_initial_weights(path):
    X = make_rows(5)
    model, _, y = train_model([tn.Dense(1)], "squared", X, X[:, 0], init=[np.ones((5, 1)), np.zeros(1)])
    model.train(X, y, validation=0.2, threads=1)
    loaded = save_and_load(model, path)
    assert np.isnan(loaded.history.validation[0])
    np.testing.assert_equal(loaded.history.validation, model.history.validation)
    assert loaded.train(X, y, threads=1).config.init == ()


def test_about_is_saved_as_plain_json(path):
    model = copy.copy(train_multilabel_classifier()[0])
    model.about = {"target": "pris €", "scores": {"r2": np.float32(0.5), "auc": float("nan")}, "rows": np.arange(2)}
    assert save_and_load(model, path).about == {"target": "pris €", "scores": {"r2": 0.5, "auc": None}, "rows": [0, 1]}


def assert_not_saved(model, path, message):
    """Check that saving fails with `message`, and leaves an earlier file unchanged."""
    train_multilabel_classifier()[0].save(path)
    earlier_content = path.read_bytes()
    with pytest.raises(tn.InputError, match=f"cannot be saved: .*{message}"):
        model.save(path)
    assert path.read_bytes() == earlier_content


def test_about_that_is_not_json_is_not_saved(path):
    model = copy.copy(train_multilabel_classifier()[0])
    model.about = {"when": object()}
    assert_not_saved(model, path, "`about` may hold only")


def test_non_finite_weights_are_not_saved(path):
    model = copy.copy(train_multilabel_classifier()[0])
    kernel = model.weights[0]
    kernel[0, 0] = np.nan
    model.members = (model.members[0].with_arrays({"0.kernel": kernel}),)
    assert_not_saved(model, path, "not finite")


@dataclasses.dataclass(frozen=True)
class CustomDropout(tn.Dropout):
    pass


@pytest.mark.parametrize("layer", [CustomDropout(0.0), Sequential(tn.Dense(3, "tanh"), tn.Dense(2))], ids=str)
def test_unregistered_layer_is_not_saved(layer, path):
    X = make_rows(5)
    model, _, _ = train_model([layer, tn.Dense(1)], "squared", X, X[:, 0])
    assert_not_saved(model, path, f"does not support the layer type {type(layer).__name__}")


def test_file_matches_the_documented_format(path):
    model = train_table_classifier()[0]
    model.save(path)
    with safe_open(path, framework="numpy") as file:
        text = file.metadata()["tautnet"]
        arrays = file.get_tensors()
    checksum = arrays.pop("checksum").tobytes()
    sorted_arrays = [arrays[name] for name in sorted(arrays)]
    assert checksum == hashlib.sha256(text.encode() + b"".join(array.tobytes() for array in sorted_arrays)).digest()
    assert json.loads(text)["version"] == 3
    assert sorted(arrays) == ["0.0.0.kernel", "0.0.1.bias", "0.1.0.kernel", "0.1.1.bias"]
    np.testing.assert_equal(sorted_arrays, model.weights)


UNARY_OPERATIONS = [tn.exp, tn.tanh, tn.erf, abs, lambda x: x**3, lambda x: 1 * x, lambda x: x * 1]
BINARY_OPERATIONS = [tn.maximum, lambda a, b: a / b, lambda a, b: a != b, lambda a, b: tn.where(a, b, 2)]
LEAF_FUNCTIONS = st.just(lambda z: z) | st.floats(-1e9, 1e9).map(lambda constant: lambda z: constant + z)


def compose(operation, *operands):
    return lambda z: operation(*(operand(z) for operand in operands))


def extend_functions(functions):
    unary = st.builds(compose, st.sampled_from(UNARY_OPERATIONS), functions)
    binary = st.builds(compose, st.sampled_from(BINARY_OPERATIONS), functions, functions)
    return unary | binary


@settings(max_examples=60)
@given(st.recursive(LEAF_FUNCTIONS, extend_functions, max_leaves=8))
def test_any_custom_activation_round_trips(function):
    activation = tn.Activation(value=function, slope=lambda z, a: function(a) * z)
    text = json.dumps(dump_record(serialize_layer(tn.Dense(1, activation))))
    assert deserialize_layer(parse_record(json.loads(text), DenseRecord, "layer")).activation == activation
