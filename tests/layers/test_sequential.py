"""Nested layers behave exactly as the same layers in a flat network."""

import numpy as np
import pytest
from finite_differences import check_gradients, make_problem

import tautnet as tn
from tautnet.layers.sequential import Sequential
from tautnet.layers.spec import get_network_spec

VECTOR_LAYERS = tn.Dense(6, "tanh"), tn.BatchNorm(), tn.Dense(5, "tanh"), tn.Dropout(0.3), tn.Dense(4), tn.Dense(1)
RBF_LAYERS = tn.Dense(4, "tanh"), tn.Dense(3, "tanh"), tn.RBF(5), tn.RBF(4), tn.Dense(3, "tanh"), tn.Dense(1)
SEQUENCE_LAYERS = (
    tn.Conv1D(3, 2, "tanh"),
    tn.BatchNorm(),
    tn.MaxPool(2),
    tn.GRU(4, sequences=True),
    tn.GlobalAveragePool(),
    tn.Dense(1),
)
NESTINGS = {
    "all": lambda a, b, c, d, e, f: [Sequential(a, b, c, d, e, f)],
    "pairs": lambda a, b, c, d, e, f: [Sequential(a, b), Sequential(c, d), Sequential(e, f)],
    "deep": lambda a, b, c, d, e, f: [Sequential(a), Sequential(Sequential(b, c), d, Sequential(e)), f],
}


def test_a_path_has_the_index_of_each_parent():
    block = Sequential(tn.Dense(4), Sequential(tn.Dropout(0.1), tn.Dense(5)))
    spec = get_network_spec(tn.Network(tn.Dense(3), block, tn.Dense(1)), (2,), "float32")
    assert list(spec.signature.parameter_shapes.items()) == [
        ("0.kernel", (2, 3)),
        ("0.bias", (3,)),
        ("1.0.kernel", (3, 4)),
        ("1.0.bias", (4,)),
        ("1.1.1.kernel", (4, 5)),
        ("1.1.1.bias", (5,)),
        ("2.kernel", (5, 1)),
        ("2.bias", (1,)),
    ]
    assert [parameter.name for parameter in block.parameters((3,))] == ["0.kernel", "0.bias", "1.1.kernel", "1.1.bias"]


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize(
    ("layers", "input_shape"),
    [(VECTOR_LAYERS, (3,)), (RBF_LAYERS, (3,)), (SEQUENCE_LAYERS, (7, 2))],
    ids=["vector", "rbf", "sequence"],
)
def test_gradients(device, layers, input_shape, nesting):
    network = tn.Network(*NESTINGS[nesting](*layers))
    check_gradients(*make_problem(device, network, input_shape), training=True, probe_count=2, l2=0.01)


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize(
    ("layers", "keywords"),
    [
        pytest.param(VECTOR_LAYERS, {"l2": 0.01, "clip_norm": 0.5}, id="batch norm"),
        pytest.param(VECTOR_LAYERS, {"dropout": 0.2}, id="dropout"),
        pytest.param(VECTOR_LAYERS, {"optimizer": "muon"}, id="muon"),
        pytest.param(RBF_LAYERS, {"l2": 0.01}, id="rbf"),
        pytest.param(SEQUENCE_LAYERS, {"dropout": 0.2}, id="masks"),
    ],
)
def test_training_is_bitwise_equal_to_the_flat_network(layers, keywords, nesting):
    rng = np.random.default_rng(0)
    if layers is SEQUENCE_LAYERS:
        X = [rng.normal(size=(length, 2)) for length in rng.integers(4, 10, 70)]
    else:
        X = rng.normal(size=(70, 3))
    y = rng.normal(size=70)
    expected = tn.train(tn.Network(*layers), X, y, epochs=3, lr=0.02, **keywords)
    actual = tn.train(tn.Network(*NESTINGS[nesting](*layers)), X, y, epochs=3, lr=0.02, **keywords)

    assert actual.history.training == expected.history.training
    for actual_array, expected_array in zip(actual.weights, expected.weights, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)
    np.testing.assert_array_equal(actual.predict(X), expected.predict(X))


def test_nested_batch_norm_uses_the_statistics_of_a_whole_large_batch():
    X = np.random.default_rng(0).normal(3, 2, (5000, 2))
    network = tn.Network(Sequential(tn.BatchNorm(momentum=0.5), tn.Dense(1)))
    model = tn.train(network, X, X[:, 0], epochs=1, batch_size=len(X), dtype="float64")
    np.testing.assert_allclose(model.weights[2], X.mean(axis=0), rtol=1e-10)


@pytest.mark.parametrize("arguments", [(), ([tn.Dense(1)],), (tn.Dense(1), "relu")])
def test_arguments_that_are_not_layers_are_rejected(arguments):
    with pytest.raises(tn.InputError, match="Sequential needs one or more layers"):
        Sequential(*arguments)


def test_a_nested_step_activation_is_rejected():
    with pytest.raises(tn.InputError, match="derivative of 'step' is 0"):
        tn.Network(Sequential(Sequential(tn.Dense(2, "step"))), tn.Dense(1))
