"""Layers that users write: blocks around child layers, and mistakes that must not reach native code."""

import operator
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import sparse

import tautnet as tn
from tautnet.backends.base import LossQuery
from tautnet.backends.dataset import Dataset, InputFormat
from tautnet.data.arrays import as_features
from tautnet.ir.ops import identity
from tautnet.layers.layer import Layer, Parameter
from tautnet.layers.sequential import Sequential
from tautnet.training.graphs import get_loss_graph

X = np.random.default_rng(0).normal(50, 1, (64, 3)).astype(np.float32)
y = X[:, 0] - 50


def train(*layers):
    return tn.train(tn.Network(*layers), X, y, epochs=1, lr=1e-9, scale=False)


class Skip(Sequential):
    def forward(self, ops, x, parameters):
        output, backward_children = super().forward(ops, x, parameters)

        def backward(da):
            dx, gradients = backward_children(da)
            return ops.map(operator.add, dx, da), gradients

        return ops.map(operator.add, x, output), backward


@pytest.mark.parametrize("nest", [lambda layer: layer, lambda layer: Sequential(tn.Dropout(0), layer)])
def test_initialization_from_data_sees_the_whole_output_of_a_block(nest):
    model = train(Skip(tn.Dense(3, "sigmoid")), nest(tn.RBF(4)), tn.Dense(1))
    centers = model.weights[2]
    assert 47 < centers.min() < centers.max() < 55


def test_a_last_block_sets_the_output_shape():
    class Twice(Sequential):
        def output_shape(self, shape):
            return (2,)

        def forward(self, ops, x, parameters):
            output, backward = super().forward(ops, x, parameters)
            doubled = ops.map(identity, output, out=ops.empty((x.shape[0], 2)))
            return doubled, lambda da: backward(ops.sum(identity, da, axis=1)[:, None])

    model = tn.train(tn.Network(Twice(tn.Dense(1))), X, X[:, :2], epochs=1, scale=False)
    kernel, bias = model.weights
    np.testing.assert_allclose(model.predict(X), np.tile(X @ kernel + bias, 2), rtol=1e-4, atol=1e-4)


def test_a_block_with_a_parameter_of_its_own_is_refused():
    class Gated(Sequential):
        def parameters(self, shape):
            return [*super().parameters(shape), Parameter("gate", shape)]

    with pytest.raises(tn.InputError, match="exactly their parameters"):
        train(Gated(tn.Dense(3)), tn.Dense(1))


@dataclass(frozen=True)
class Apply(Layer):
    function: object

    def forward(self, ops, x, parameters):
        return self.function(ops, x), lambda da: (da, ())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda ops, x: x[:, :2], r"gives rows of the shape \(2,\), but its output_shape is \(3,\)"),
        (lambda ops, x: x.windows(0, 2), "along the batch axis"),
        (lambda ops, x: ops.constant(np.broadcast_to(1, x.shape)), "known only at run time"),
        (lambda ops, x: ops.empty((int(x.shape[0]), 3)), "known only at run time"),
    ],
)
def test_a_wrong_forward_pass_is_refused(function, message):
    with pytest.raises(tn.InputError, match=message):
        train(Apply(function), tn.Dense(1))


@pytest.mark.parametrize(
    ("features", "is_weighted", "name"),
    [(X, True, "sample_weight"), (as_features(sparse.csr_array(X), "float32"), False, "features")],
)
def test_a_graph_for_another_dataset_is_refused(features, is_weighted, name):
    network = train(tn.Dense(1)).members[0].to_device()
    graph = get_loss_graph(network.spec, InputFormat(4), is_weighted)
    query = LossQuery(graph, Dataset(features, y[:, None].copy()), np.arange(len(X)))
    with pytest.raises(ValueError, match=f"the graph's input '{name}'"):
        network.backend.compute_loss(query, network.buffer, 1)
