"""Fuzz `--layers` text, from the parser to one epoch of training."""

import inspect

import numpy as np
from fuzzing import allow_refusal, corrupt_bytes, fuzzed, record_success

import tautnet as tn
from tautnet.layers.parsing import parse_layers
from tautnet.layers.registry import PARSABLE_LAYERS
from tautnet.layers.spec import get_network_spec

VALID_TEXT_BY_SHAPE = {
    (6, 5, 2): "conv2d:3:2:relu:same,batchnorm,maxpool:2:1:same,averagepool:2:2:same,flatten,dropout:0.1",
    (7, 2): "conv1d:3:2,maxpool:2:1:same,gru:3:sequences,lstm:2:sequences,rnn:2:tanh:sequences,globalmaxpool",
    (4,): "dense:3:relu,batchnorm,rbf:3",
}
SIZE_VALUES = ["0", "1", "2", "3", "9", "60", "3000", "999999999", "9999999999", "1x1"]
ALL_VALUES = [
    *SIZE_VALUES,
    *("2x3", "0x1", "1x999999999", "1x2x3", "-1", "٣"),
    *("0.0", "0.5", "1.0", "1e99", "1e-99", "0.99999999999999999999", "nan", "true", "false", "none", "", "=", "\0"),
    *("relu", "step", "softmax", "same", "valid", "sequences", "z" * 5000),
]
SYNTAX_FRAGMENTS = [b",", b":", b"=", b"x", b" ", b"999"]
MAX_MACS = 10**6  # larger networks are valid, but too slow to train here
ROW_COUNT = 6


def mutate_layer(random, layer_text):
    """Return `layer_text`, or sometimes another layer's name, with an argument replaced or added."""
    if random.random() < 0.25:
        layer_text = random.choice(list(PARSABLE_LAYERS))
    name, *arguments = layer_text.split(":")
    if arguments and random.random() < 0.5:
        values = random.choice([SIZE_VALUES, ALL_VALUES])
        arguments[random.randrange(len(arguments))] = random.choice(values)
    else:
        keyword = random.choice([*inspect.signature(PARSABLE_LAYERS[name]).parameters, None])
        if keyword is None:
            arguments += random.choices(ALL_VALUES, k=random.randrange(3))
        else:
            arguments.append(f"{keyword}={random.choice(ALL_VALUES)}")
    return ":".join([name, *arguments])


def mutate_text(random, text):
    """Return `text` with one or two layers mutated or inserted, and sometimes with corrupted bytes."""
    layer_texts = text.split(",")
    for _ in range(random.choice([1, 1, 2])):
        index = random.randrange(len(layer_texts))
        mutated = mutate_layer(random, layer_texts[index])
        if random.random() < 1 / 3:
            layer_texts.insert(index, mutated)
        else:
            layer_texts[index] = mutated
    text = ",".join(layer_texts)
    if random.random() < 0.2:
        return corrupt_bytes(random, text.encode(), SYNTAX_FRAGMENTS).decode(errors="surrogateescape")
    return text


@fuzzed(200, min_success={"parsed": 0.04, "trained": 0.02})
def test_mutated_text_trains_or_raises_input_error(random):
    shape = random.choice(list(VALID_TEXT_BY_SHAPE))
    text = mutate_text(random, VALID_TEXT_BY_SHAPE[shape])
    X = np.random.default_rng(0).normal(size=(ROW_COUNT, *shape))
    y = X.reshape(ROW_COUNT, -1)[:, 0]
    with allow_refusal():
        network = tn.Network(*parse_layers(text), tn.Dense(1), loss="squared")
        record_success("parsed")
        if get_network_spec(network, shape, "float32").signature.macs_per_row < MAX_MACS:
            model = tn.train(network, X, y, epochs=1, threads=1)
            assert np.isfinite(model.predict(X, threads=1)).all()
            record_success("trained")
