"""The real onnxruntime gives the model's predictions."""

import copy
import dataclasses
import json
import sys

import numpy as np
import onnx
import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from model_kinds import (
    KINDS,
    make_random_model,
    make_rows,
    make_table,
    predict_by_method,
    train_model,
    train_multilabel_classifier,
)

import tautnet as tn
from tautnet.data import Encoding
from tautnet.ir.ops import identity
from tautnet.layers.activations import ACTIVATIONS
from tautnet.layers.embedding import Embedding
from tautnet.layers.layer import Layer
from tautnet.layers.sequential import Sequential
from tautnet.model.postprocessing import ConformalIntervals, Postprocessor

CONSTANT_ACTIVATION = tn.Activation(value=lambda z: 2, slope=lambda z, a: 0)


def make_inputs(X, graph):
    """Return the graph's inputs in the form that docs/export.md describes."""
    dtypes = {}
    for graph_input in graph.input:
        dtypes[graph_input.name] = onnx.helper.tensor_dtype_to_np_dtype(graph_input.type.tensor_type.elem_type)
    if not isinstance(X, pl.DataFrame):
        return {"X": X.astype(dtypes["X"])}
    X = X.with_columns(pl.col(pl.Datetime).dt.epoch("s"), pl.col(pl.String).fill_null(""))
    return {name: X[name].to_numpy().astype(str if dtype.kind == "O" else dtype) for name, dtype in dtypes.items()}


def export_and_run(peer, model, X, **keywords):
    directory = peer.create_job_directory()
    path = directory / "model.onnx"
    tn.to_onnx(model, path, **keywords)
    onnx.checker.check_model(path, full_check=True)
    return peer.run_job("onnx", directory, make_inputs(X, onnx.load(path).graph))


def assert_onnx_matches(peer, model, X, tolerance=1e-5):
    outputs = export_and_run(peer, model, X)
    for actual, expected in zip(outputs.values(), predict_by_method(model, X).values(), strict=True):
        if expected.dtype == object:  # each sequence without its padding
            actual = np.concatenate([padded[: len(row)] for padded, row in zip(actual, expected, strict=True)])
            expected = np.concatenate(expected)
        assert (actual.shape, actual.dtype.kind) == (expected.shape, expected.dtype.kind)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(actual, expected)


def make_regressor(layers, X, **keywords):
    return make_random_model(layers, "squared", X, **keywords)[0]


def make_padded_sequences(max_length):
    """Return one sequence of each length from 1 to `max_length`, padded with NaN."""
    X = make_rows(max_length, 2)[:max_length]
    X[np.triu_indices(max_length, 1)] = np.nan
    return X


@pytest.mark.parametrize("kind", KINDS)
def test_model_kinds(peer, kind):
    model, X, _ = KINDS[kind]()
    assert_onnx_matches(peer, model, X)
    assert_onnx_matches(peer, model, X[:1])


@pytest.mark.parametrize("kind", ["table_classifier", "table_regressor", "embedding", "blend_of_amounts"])
def test_missing_values_unseen_categories_spelling_variants_and_outliers(peer, kind):
    model, X, _ = KINDS[kind]()
    X = X[:8].with_columns(
        pl.Series("size", [None, 0, -1e9, 1e300, 40, 7.5, None, 1.0], pl.Float64),
        pl.Series("member", [None, "YES", "maybe", "No", "true", "N/A", " yes", "0"]),
        pl.Series("town", ["Bern", None, "ZÜRICH", "Town A0", "town b1 ", "?", "-", "zürich"]),
        pl.col("joined").dt.offset_by("-70y"),
    )
    assert_onnx_matches(peer, model, X)


def test_heavy_tails_beyond_the_training_range(peer):
    X = np.random.default_rng(0).lognormal(0, 2, (400, 2)) * [1, -1]
    model = tn.fit(X, X.sum(axis=1) + np.sin(np.log(X[:, 0])), folds=2, threads=1).best
    extreme_rows = [factor * np.diag(np.ptp(X, axis=0)) for factor in (20, -20, 1e12)]
    assert_onnx_matches(peer, model, np.vstack([X[:5], *extreme_rows]), tolerance=1e-4)


@pytest.mark.parametrize("knots", [[510.0], [490.0, 505.0, 505.0, 530.0]])
def test_bounds_and_intervals(peer, knots):
    shared_model, X, _ = KINDS["blend_of_amounts"]()
    model = copy.copy(shared_model)
    widths = np.array([3.0, 1, 1, 4])[: len(knots)]
    intervals = ConformalIntervals(np.array(knots), widths, np.linspace(-1, 2, 99))
    model.postprocessor = Postprocessor(bounds=(480, 540), intervals=intervals)
    outputs = export_and_run(peer, model, X, interval=0.8)
    assert (outputs["prediction"].min(), outputs["prediction"].max()) == (480, 540)
    np.testing.assert_allclose(outputs["interval"], model.predict_interval(X, 0.8), rtol=1e-6)


@pytest.mark.filterwarnings("ignore::tautnet.DataWarning")
def test_intervals_with_a_floor_and_extrapolation(peer):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (200, 2))
    model = tn.fit(X, abs(X[:, 0] + rng.normal(size=200)), threads=1).best
    X = rng.uniform(-20, 30, (100, 2))
    outputs = export_and_run(peer, model, X, interval=0.8)
    np.testing.assert_allclose(outputs["interval"], model.predict_interval(X, 0.8), rtol=1e-4, atol=1e-4)


def test_column_names_that_collide_with_graph_names(peer):
    frame, y = make_table()
    X = frame.rename({"size": "prediction", "town": "constant_0", "member": "X / 北"})
    model, _, _ = train_model([tn.Dense(1)], "squared", X, y)
    assert list(export_and_run(peer, model, X)) == ["prediction_"]
    assert_onnx_matches(peer, model, X)


def test_array_with_missing_values_and_a_categorical_column(peer):
    X = np.column_stack([make_rows(2) * [1, 1e3] + [0, 1.7e9], np.arange(240) % 3 * 1.5, np.ones(240)])
    X[::9, [0, 2]] = np.nan
    scaled_model, _, _ = train_model([tn.Dense(1)], "squared", X, X[:, 1], scale=True)
    encoding = Encoding.learn(X, categorical=[2])
    preprocessor = dataclasses.replace(scaled_model.coding, encoding=encoding, input_shape=(encoding.width,))
    members = make_regressor([tn.Dense(1)], make_rows(encoding.width)).members
    X[1, 2] = 7  # an unseen category
    assert_onnx_matches(peer, tn.Model(preprocessor, members, scaled_model.config, scaled_model.history), X)


@pytest.mark.parametrize("missing", [None, [-999, 9999, 0.3]])
def test_missing_value_codes_infinity_and_unknown_binary_categories(peer, missing):
    X = np.column_stack([make_rows(2), np.where(np.arange(240) % 4, 0.1, 0.2), np.arange(240) % 3 / 10 + 0.1]).round(3)
    X[::9, 0] = -999
    X[1::9, 0] = 9999
    scaled_model, _, _ = train_model([tn.Dense(1)], "squared", X, X[:, 1], scale=True)
    encoding = Encoding.learn(X, categorical=[2, 3], missing=missing)
    assert encoding.encoders[0].missing_values[:2] == (-999, 9999)
    preprocessor = dataclasses.replace(scaled_model.coding, encoding=encoding, input_shape=(encoding.width,))
    members = make_regressor([tn.Dense(1)], make_rows(encoding.width)).members
    X[2:5, 1:3] = [[np.inf, 7], [-np.inf, np.nan], [0, np.float32(0.2)]]
    assert_onnx_matches(peer, tn.Model(preprocessor, members, scaled_model.config, scaled_model.history), X)


def test_embedding_codes_out_of_range(peer):
    X = np.array([[0.5, code, 1] for code in (-1, 0, 2, 2.7, 3, 1e6)])
    assert_onnx_matches(peer, make_regressor([Embedding((3, 2), 2), tn.Dense(2)], X), X)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_activation_and_operation(peer, dtype):
    remaining_operations = tn.Activation(
        value=lambda z: tn.where(z <= 0, tn.cos(z), tn.log1p(abs(z))) + tn.minimum(tn.sqrt(z * z), 1) * (z != 0.5),
        slope=lambda z, a: 0,
    )
    X = make_rows(3)
    for activations in ([*ACTIVATIONS, remaining_operations], [CONSTANT_ACTIVATION]):
        layers = [*(tn.Dense(5, activation) for activation in activations), tn.Dense(2)]
        assert_onnx_matches(peer, make_regressor(layers, X, dtype=dtype), X)


def test_float64_keeps_its_precision(peer):
    X = make_rows(3)
    model = make_regressor([tn.Dense(3, "tanh"), tn.Dense(1)], X, dtype="float64")
    assert_onnx_matches(peer, model, X, tolerance=1e-12)


class SkipConnection(Sequential):
    """A block with its own forward pass, which adds its input to the output of its children."""

    def forward(self, ops, x, parameters):
        output, backward = super().forward(ops, x, parameters)
        return ops.map(lambda x, output: x + output, x, output), backward  # no test here trains it


SEQUENCE_NETWORKS = {
    "last_state": [tn.GRU(3, sequences=True), tn.BatchNorm(), tn.LSTM(4), tn.Dense(2)],
    "per_step": [tn.LSTM(3, sequences=True), tn.RNN(3, "relu", sequences=True), tn.Dense(2)],
    "scan": [tn.RNN(3, "elu", sequences=True), tn.RNN(2, "gelu")],
    "global_average": [tn.Dense(3), tn.Conv1D(3, 4, padding="same"), tn.AveragePool(2), tn.GlobalAveragePool()],
    "global_max": [tn.Conv1D(3, 3, stride=2), tn.GlobalMaxPool()],
    "all_steps_masked": [tn.Conv1D(3, 3), tn.GRU(2, sequences=True), tn.LSTM(2)],
    "constant_dense": [tn.Dense(3, CONSTANT_ACTIVATION), tn.GRU(2, sequences=True)],
    "constant_convolution": [tn.Conv1D(3, 2, CONSTANT_ACTIVATION), tn.GRU(2)],
    "constant_after_convolution": [tn.Conv1D(3, 2), tn.BatchNorm(CONSTANT_ACTIVATION), tn.GRU(2)],
    "constant_recurrent": [tn.RNN(3, CONSTANT_ACTIVATION, sequences=True), tn.GRU(2)],
    "nested_dense": [Sequential(tn.Dense(3, "tanh"), tn.Dense(3)), Sequential(tn.GlobalAveragePool(), tn.Dense(2))],
    "nested_recurrent": [Sequential(tn.GRU(3, sequences=True), Sequential(tn.LSTM(2), tn.Dense(3))), tn.Dense(2)],
    "nested_convolution": [Sequential(tn.Conv1D(3, 3, padding="same"), tn.MaxPool(2)), tn.GlobalAveragePool()],
    "block_of_dense": [SkipConnection(tn.Dense(4, "tanh"), tn.Dense(2)), tn.GRU(2)],
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", SEQUENCE_NETWORKS)
def test_sequences_of_other_and_unequal_lengths(peer, name, dtype):
    model = make_regressor(SEQUENCE_NETWORKS[name], make_rows(6, 2), dtype=dtype)
    assert_onnx_matches(peer, model, make_padded_sequences(9))


class Negation(Sequential):
    """A block whose children may change the shape."""

    def forward(self, ops, x, parameters):
        output, backward = super().forward(ops, x, parameters)
        return ops.map(lambda output: -output, output), backward


@pytest.mark.parametrize(
    "layers",
    [
        [tn.MaxPool(3, 1, "same"), tn.GlobalAveragePool(), tn.Dense(1)],
        [Sequential(tn.MaxPool(3, 1, "same"), tn.GlobalAveragePool()), tn.Dense(1)],
        [tn.MaxPool(3, 1, "same"), Negation(tn.GlobalAveragePool(), tn.Dense(1))],
    ],
    ids=["flat", "nested", "block"],
)
def test_other_length_for_a_network_that_supports_no_mask(peer, layers):
    assert_onnx_matches(peer, make_regressor(layers, make_rows(6, 2)), make_rows(11, 2))


def test_nested_dense_layers(peer):
    X = make_rows(3)
    inner = Sequential(tn.BatchNorm("relu"), SkipConnection(tn.Dense(5, "gelu"), tn.Dense(4)))
    layers = [Sequential(tn.Dense(4, "tanh"), inner, tn.Dropout(0.5)), Sequential(tn.Dense(3))]
    assert_onnx_matches(peer, make_random_model(layers, "cross_entropy", X)[0], X)


@pytest.mark.parametrize(
    ("child", "X"),
    [(tn.Conv1D(2, 3, padding="same"), make_padded_sequences(6)), (tn.MaxPool(3, 1, "same"), make_rows(6, 2))],
    ids=["convolution", "pool"],
)
def test_block_that_contains_a_window_has_a_fixed_length(peer, child, X, tmp_path):
    model = make_regressor([SkipConnection(child), tn.GlobalAveragePool()], make_rows(6, 2))
    assert_onnx_matches(peer, model, X)
    tn.to_onnx(model, tmp_path / "model.onnx")
    [graph_input] = onnx.load(tmp_path / "model.onnx").graph.input
    assert graph_input.type.tensor_type.shape.dim[1].dim_value == 6


@settings(max_examples=25)
@given(st.data(), st.sampled_from([1, 2]), st.sampled_from(["conv", "max", "average"]), st.booleans())
def test_any_window(peer, data, dimension_count, operation, is_padded):
    def draw_extent(max_value):
        return data.draw(st.tuples(*[st.integers(1, max_value)] * dimension_count))

    lengths = draw_extent(7)
    size = draw_extent(4)
    stride = draw_extent(3)
    assume(is_padded or all(np.greater_equal(lengths, size)))
    padding = "same" if is_padded else "valid"
    if operation == "conv":
        convolution_type = tn.Conv1D if dimension_count == 1 else tn.Conv2D
        layer = convolution_type(3, size, stride=stride, padding=padding)
    else:
        pool_type = tn.MaxPool if operation == "max" else tn.AveragePool
        layer = pool_type(size, stride, padding)
    X = make_rows(*lengths, 2)[:5]
    assert_onnx_matches(peer, make_regressor([layer, tn.Flatten(), tn.Dense(2)], X), X)


class ViewWriter(Layer):
    """A custom layer with the views and writes that no built-in one needs for prediction."""

    def output_shape(self, shape):
        return (3, 3)

    def forward(self, ops, x, parameters):
        out = ops.empty((x.shape[0], 3, 3))
        windows = x.windows(1, 3, 2)
        ops.map_many(lambda w: (w * w, -w), windows[:, 1], out=[out[:, 0], out[:, 2, ::-1]])
        ops.map(identity, ops.constant([1, 2, 3]), out=out[:, 1])
        ops.product("rwk,rwl->rkl", windows, windows, out=out.transpose(0, 2, 1), accumulate=True)
        return out, None


def test_custom_layer_is_exported_from_its_forward_pass(peer):
    X = make_rows(6)
    assert_onnx_matches(peer, make_regressor([ViewWriter(), tn.Flatten(), tn.Dense(2)], X), X)


class UnbatchedBuffer(Layer):
    def forward(self, ops, x, parameters):
        offsets = ops.map(lambda: 1, out=ops.empty(x.shape[1:]))
        return ops.map(lambda x, offset: x + offset, x, offsets), None


class InPlaceOverwrite(Layer):
    def forward(self, ops, x, parameters):
        squares = ops.map(lambda x: x * x, x)
        ops.map(lambda x: -x, x[:, :2], out=squares[:, :2])
        return squares, None


class RandomNoise(Layer):
    def forward(self, ops, x, parameters):
        return ops.map(lambda x, noise: x + noise, x, ops.uniform(x.shape)), None


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (UnbatchedBuffer(), r"its buffer of the shape \(3,\) has no batch dimension"),
        (InPlaceOverwrite(), r"it overwrites a tensor of the shape \(rows, 2\) in place"),
        (RandomNoise(), "random numbers"),
    ],
    ids=["unbatched_buffer", "in_place_overwrite", "random_numbers"],
)
def test_unsupported_layer_is_rejected_with_its_name_and_the_reason(layer, reason, is_nested, tmp_path):
    layers = [tn.Dense(3), Sequential(layer) if is_nested else layer, tn.Dense(1)]
    model = make_regressor(layers, make_rows(3))
    with pytest.raises(tn.InputError, match=rf"Layer 2, {layer}, cannot be exported to ONNX: .*{reason}"):
        tn.to_onnx(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_block_that_contains_a_recurrent_layer_is_rejected(tmp_path):
    model = make_regressor([SkipConnection(tn.GRU(2, sequences=True))], make_rows(6, 2))
    with pytest.raises(tn.InputError, match=r"Layer 1, SkipConnection\(GRU.* cannot be exported to ONNX"):
        tn.to_onnx(model, tmp_path / "model.onnx")


def test_file_names_its_inputs_outputs_and_classes(tmp_path):
    tn.to_onnx(KINDS["table_classifier"]()[0], tmp_path / "model.onnx")
    onnx_model = onnx.load(tmp_path / "model.onnx")
    assert [value.name for value in onnx_model.graph.input] == ["size", "age (years)", "member", "joined", "town"]
    assert [value.name for value in onnx_model.graph.output] == ["prediction", "probabilities"]
    metadata = {entry.key: json.loads(entry.value) for entry in onnx_model.metadata_props}
    assert metadata == {"classes": ["hög", "low", "mid"]}


def test_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(tn.InputError, match=r'pip install "\.\[onnx\]"'):
        tn.to_onnx(train_multilabel_classifier()[0], tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
