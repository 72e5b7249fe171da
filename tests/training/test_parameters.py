"""Parameter flags, and the read-only arrays that a model holds."""

import operator
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from finite_differences import make_problem

import tautnet as tn
from tautnet.layers.layer import Layer, Parameter
from tautnet.training.parameters import NetworkParameters

INITIAL_OFFSET = 2.0
X = np.random.default_rng(0).normal(size=(20, 1))


@dataclass(frozen=True)
class Offset(Layer):
    """a = x + offset. It returns the offset's gradient whatever its flags."""

    role: str = "weight"
    trainable: bool = True
    regularized: bool | None = None

    def parameters(self, shape):
        flags = {"trainable": self.trainable, "regularized": self.regularized}
        return [Parameter("offset", shape, self.role, start=INITIAL_OFFSET, **flags)]

    def forward(self, ops, x, parameters):
        return ops.map(operator.add, x, *parameters), lambda da: (da, [ops.sum(lambda da: da, da, axis=0)])


@pytest.mark.parametrize(
    ("layer", "is_regularized"),
    [
        (Offset("weight"), True),
        (Offset("bias"), False),
        (Offset("weight", regularized=False), False),
        (Offset("bias", regularized=True), True),
    ],
    ids=str,
)
def test_penalties_and_weight_decay_apply_only_to_regularized_parameters(layer, is_regularized):
    lr = 0.1
    penalties = {"l2": 0.3, "l1": 0.2, "weight_decay": 0.5}
    model = tn.train(tn.Network(layer), X, X, optimizer="sgd", lr=lr, epochs=1, dtype="float64", **penalties)
    gradient = INITIAL_OFFSET  # of (x + offset − x)² / 2
    if is_regularized:
        gradient += 2 * 0.3 * INITIAL_OFFSET + 0.2 + 0.5 * INITIAL_OFFSET
    [[offset]] = model.weights
    assert offset == pytest.approx(INITIAL_OFFSET - lr * gradient, rel=1e-12)
    assert model.cost(X, X) == pytest.approx(offset**2 / 2 + is_regularized * (0.3 * offset**2 + 0.2 * offset))


@pytest.mark.parametrize("batch_size", [10, 5000])
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_parameter_that_is_not_trainable_never_changes(optimizer, batch_size):
    features = np.tile(X, (250, 1))
    network = tn.Network(Offset(), Offset(trainable=False))
    keywords = {"l2": 0.1, "weight_decay": 0.1, "clip_norm": 1.0, "epochs": 1}
    model = tn.train(network, features, features, optimizer=optimizer, batch_size=batch_size, **keywords)
    [trained], [frozen] = model.weights
    assert trained < INITIAL_OFFSET
    assert frozen == INITIAL_OFFSET


@pytest.fixture
def problem(device):
    network, dataset = make_problem(device, tn.Network(tn.Dense(4, "tanh"), tn.Dense(2)), (3,))
    return network.into_parameters(), dataset


@pytest.mark.parametrize("is_unpickled", [False, True])
def test_network_parameters_are_read_only(problem, is_unpickled):
    parameters, _ = problem
    if is_unpickled:
        parameters = pickle.loads(pickle.dumps(parameters))
    for path, array in parameters.arrays.items():
        with pytest.raises(ValueError, match="read-only"):
            array[...] = 0
        with pytest.raises(TypeError, match="item assignment"):
            parameters.arrays[path] = np.zeros_like(array)


def test_unpickled_parameters_share_the_spec_and_predict_the_same(device, problem):
    parameters, dataset = problem
    expected = parameters.to_device(device).predict(dataset)
    pickled = pickle.dumps(parameters)
    loaded = pickle.loads(pickled)
    assert b"tautnet.backends" not in pickled  # the device's copy is a cache, and is not pickled
    assert loaded.spec is parameters.spec
    np.testing.assert_array_equal(loaded.to_device(device).predict(dataset), expected)


def test_derived_parameters_and_device_copies_leave_the_original_unchanged(device, problem):
    parameters, dataset = problem
    expected = parameters.to_device(device).predict(dataset)
    replacement = {"1.bias": parameters.arrays["1.bias"] + 1}
    np.testing.assert_allclose(parameters.with_arrays(replacement).to_device(device).predict(dataset), expected + 1)
    parameters.copy_to_device(device).buffer.write(replacement)
    np.testing.assert_array_equal(parameters.to_device(device).predict(dataset), expected)


def test_from_list_copies_the_callers_arrays(problem):
    spec = problem[0].spec
    arrays = [np.ones(shape) for shape in spec.signature.parameter_shapes.values()]
    parameters = NetworkParameters.from_list(spec, arrays)
    arrays[0][...] = 0
    assert parameters.arrays["0.kernel"].all()


@pytest.mark.parametrize("replacement", [{"1.bias": np.zeros(3)}, {"2.bias": np.zeros(2)}])
def test_arrays_of_another_shape_or_path_are_rejected(problem, replacement):
    with pytest.raises(ValueError, match="needs the parameters"):
        problem[0].with_arrays(replacement)
