"""Layers as text: summaries, the `--layers` parser, and error messages."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tautnet as tn
from tautnet.layers.parsing import parse_layers
from tautnet.layers.registry import PARSABLE_LAYERS

CNN = tn.Network(tn.Conv2D(10, 3, "relu"), tn.MaxPool(2), tn.Flatten(), tn.Dense(50, "relu"), tn.Dense(10))


def parse_summary(text):
    """Return the cells of each row, without the title and the header."""
    rows = []
    for line in text.splitlines()[2:]:
        rows.append([cell.strip() for cell in line.split("  ") if cell])
    return rows


def test_summary_lists_output_shapes_and_parameter_counts():
    assert parse_summary(CNN.summary((8, 8, 1))) == [
        ["input", "(8, 8, 1)"],
        ["Conv2D(10, 3, 'relu')", "(6, 6, 10)", "100"],
        ["MaxPool(2)", "(3, 3, 10)", "0"],
        ["Flatten()", "(90,)", "0"],
        ["Dense(50, 'relu')", "(50,)", "4,550"],
        ["Dense(10)", "(10,)", "510"],
        ["total", "5,160"],
    ]


def test_network_summary_marks_input_dependent_sizes():
    network = tn.Network(tn.GRU(8, sequences=True), tn.LSTM(4))
    assert parse_summary(str(network))[1:3] == [["GRU(8, sequences=True)", "(?, 8)", "?"], ["LSTM(4)", "(4,)", "208"]]


def test_model_summary_has_all_sizes():
    model = tn.train(tn.Network(tn.Dense(1)), np.eye(3), [1, 2, 3], epochs=1)
    assert parse_summary(str(model))[1] == ["Dense(1)", "(1,)", "4"]


@pytest.mark.parametrize(
    ("layers", "shape", "message"),
    [
        (CNN.layers, (64,), r"Layer 1, Conv2D\(10, 3, 'relu'\), .* \(64,\), .* \(height, width, channels\)"),
        (CNN.layers, (3, 9, 1), r"Layer 2, MaxPool\(2\), .* \(1, 7, 10\), but it needs at least \(2, 2, 10\)"),
        ([tn.Conv2D(2, 3), tn.Dense(4)], (5, 5, 1), r"Layer 2, Dense\(4\), .* \(3, 3, 2\), .*Flatten"),
        ([tn.GRU(4), tn.LSTM(2)], (5, 1), r"Layer 2, LSTM\(2\), .* \(4,\), .* \(steps, features\).*sequences=True"),
        ([tn.Conv1D(2, (3, 3))], (5, 1), r"Layer 1, .* need 1 number"),
    ],
)
def test_shape_mismatch_names_the_layer_and_both_shapes(layers, shape, message):
    with pytest.raises(tn.InputError, match=message):
        tn.train(tn.Network(*layers), np.zeros((2, *shape)), [0, 1])


def test_flatten_rejects_another_sequence_length_even_if_the_weights_fit():
    model = tn.train(tn.Network(tn.MaxPool(2), tn.Flatten(), tn.Dense(1)), np.ones((2, 4, 1)), [0, 1], epochs=1)
    with pytest.raises(tn.InputError, match=r"\(5, 1\), but the network needs \(4, 1\) for layer 1, MaxPool"):
        model.predict(np.ones((2, 5, 1)))


def test_parse_layers_accepts_positional_keyword_and_shorthand_arguments():
    text = "Conv2D:8:3x2:relu:same:stride=2, batchnorm:momentum=.9,averagepool,dropout:0.25,rnn:4:sequences:relu,rbf:3"
    assert parse_layers(text) == [
        tn.Conv2D(8, (3, 2), "relu", 2, "same"),
        tn.BatchNorm(momentum=0.9),
        tn.AveragePool(2),
        tn.Dropout(0.25),
        tn.RNN(4, "relu", sequences=True),
        tn.RBF(3),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("flatten,conv2:3:3", "Layer 2, 'conv2:3:3': Unknown layer 'conv2'. Did you mean 'conv2d'"),
        ("conv2d:3", "size is missing. Write conv2d:FILTERS:SIZE"),
        ("dense:3:relu:4", "too many arguments"),
        ("dense:3:units=4", "units is specified twice"),
        ("dense:3:same", "Unknown parameter 'padding'"),
        ("dense:0", "units must be an integer"),
        ("dense:2.5", "units must be an integer"),
        ("lstm:4:tanh", "sequences must be True or False"),
        ("dense:3,", "Layer 2"),
        ("flatten," * 500, "the limit is 200"),
    ],
)
def test_parse_layers_rejects_invalid_text(text, message):
    with pytest.raises(tn.InputError, match=message):
        parse_layers(text)


ARGUMENT_TEXTS = (
    st.sampled_from(["3", "2x2", "0.5", "relu", "same", "true", "size=", "stride=1", "epsilon=1x1"]) | st.text()
)


@given(st.sampled_from(list(PARSABLE_LAYERS)), st.lists(ARGUMENT_TEXTS, max_size=6))
def test_parsed_layer_prints_as_equivalent_python(name, arguments):
    try:
        layer = parse_layers(":".join([name, *arguments]))[0]
    except tn.InputError:
        return
    namespace = {layer_type.__name__: layer_type for layer_type in PARSABLE_LAYERS.values()}
    assert eval(str(layer), namespace) == layer


@pytest.mark.parametrize("text", ["maxpool:3000:1:same", "averagepool:999999999:same", "conv2d:1:3000:same"])
def test_large_window_of_mostly_padding_is_rejected(text):
    with pytest.raises(tn.InputError, match="mostly padding"):
        tn.Network(*parse_layers(text)).infer_shapes((6, 5, 2))


def test_window_may_exceed_a_small_input_or_cover_a_large_one():
    assert tn.Conv2D(1, 11, padding="same").output_shape((1, 1, 2)) == (1, 1, 1)
    assert tn.MaxPool(199, 1, "same").output_shape((100, 100, 2)) == (100, 100, 2)


def test_stride_too_large_to_export_is_rejected():
    with pytest.raises(tn.InputError, match="stride must be at most"):
        tn.MaxPool(2, (1, 2**63))


def test_rbf_initialization_checks_available_memory():
    with pytest.raises(tn.InputError, match=r"Initializing 1,000,000 RBF centers needs .* GB"):
        tn.train(tn.Network(tn.RBF(10**6), tn.Dense(1), loss="squared"), np.eye(2), [0.0, 1.0], threads=1)
