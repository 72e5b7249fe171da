"""The tracer rejects invalid operations, and its graphs contain no dead code."""

import operator

import pytest

from tautnet.common.errors import InputError
from tautnet.ir import graph
from tautnet.ir.graph import FEATURES, PREDICTION, Signature
from tautnet.ir.ops import identity
from tautnet.ir.tensor import BATCH, Binding
from tautnet.ir.tracer import Tracer

SIGNATURE = Signature(
    dtype="float32",
    input_shape=(6,),
    output_shape=(6,),
    target_shape=(6,),
    parameter_shapes={"w": (6, 6)},
    macs_per_row=36,
    activations_per_row=12,
)


@pytest.fixture
def ops():
    return Tracer(SIGNATURE, ("lr",))


@pytest.fixture
def x(ops):
    return ops.input(FEATURES, (6,))


def add_sparse_input(ops):
    return ops.input(FEATURES, (6,), is_sparse=True)


def get_node_types(ops):
    return [type(node) for node in ops.finish().nodes]


@pytest.mark.parametrize(
    ("trace", "error_type", "message"),
    [
        (lambda ops, x: ops.map(operator.add, x, x[:, :5]), ValueError, "broadcast"),
        (lambda ops, x: ops.map(identity, x, out=ops.empty((6,))), ValueError, "cannot store"),
        (lambda ops, x: ops.product("ri,io->ro", x, x), ValueError, "does not fit"),
        (lambda ops, x: ops.product("ri,ro->io", x, x, out=x), ValueError, "cannot store"),
        (lambda ops, x: ops.product("ri,ro->io", x, x, accumulate=True), ValueError, "needs out"),
        (lambda ops, x: ops.reshape(x, (BATCH, 5)), ValueError, "cannot reshape"),
        (lambda ops, x: ops.reshape(x, (2 * BATCH, 3)), ValueError, "first axis"),
        (lambda ops, x: x[:, 2:2], ValueError, "needs an element"),
        (lambda ops, x: x.windows(1, 7), ValueError, "needs an element"),
        (lambda ops, x: x[0], ValueError, "batch axis"),
        (lambda ops, x: x[1:], ValueError, "batch axis"),
        (lambda ops, x: x[:, 6], IndexError, "out of range"),
        (lambda ops, x: x[:, -7], IndexError, "out of range"),
        (lambda ops, x: x[:, 0, 0], IndexError, "too many indices"),
        (lambda ops, x: ops.hyperparameter("momentum"), ValueError, "'momentum' is not among"),
        (lambda ops, x: ops.uniform(x.shape), InputError, "only in training"),
        (lambda ops, x: ops.product("ri,oi->ro", add_sparse_input(ops), x), ValueError, "sparse"),
        (lambda ops, x: ops.product("ro,ri->io", x, add_sparse_input(ops)), ValueError, "sparse"),
        (lambda ops, x: add_sparse_input(ops)[:, :2], InputError, "Dense"),
        (lambda ops, x: ops.reshape(add_sparse_input(ops), (BATCH, 2, 3)), InputError, "Dense"),
        (lambda ops, x: ops.sum(identity, add_sparse_input(ops)), InputError, "Dense"),
        (lambda ops, x: ops.map(operator.neg, ops.one_hot(x[:, 0], 3)), InputError, "Dense"),
        (lambda ops, x: ops.output(PREDICTION, add_sparse_input(ops)), InputError, "Dense"),
    ],
)
def test_an_invalid_operation_is_rejected_while_tracing(ops, x, trace, error_type, message):
    with pytest.raises(error_type, match=message):
        trace(ops, x)


def test_nodes_that_no_output_depends_on_are_eliminated(ops, x):
    ops.sum(identity, ops.product("ri,io->ro", x, ops.bind(Binding("parameter", "w"))))
    result = ops.map(operator.neg, x)
    ops.max(identity, result)
    ops.output(PREDICTION, result)
    assert get_node_types(ops) == [graph.Input, graph.Map, graph.Output]


def test_an_operand_that_the_function_ignores_is_eliminated(ops, x):
    ops.output(PREDICTION, ops.map(lambda ignored, x: -x, ops.sum(identity, x), x))
    assert get_node_types(ops) == [graph.Input, graph.Map, graph.Output]


def test_a_write_to_bound_storage_is_live_without_an_output(ops, x):
    w = ops.bind(Binding("parameter", "w"))
    ops.map(operator.sub, w, ops.product("ri,ro->io", x, x), out=w)
    assert get_node_types(ops) == [graph.Input, graph.Einsum, graph.Map]


def test_writes_to_views_of_live_storage_are_kept_until_its_last_read(ops, x):
    result = ops.empty(x.shape)
    ops.map(operator.neg, x[:, :3], out=result[:, :3])
    ops.map(abs, x[:, 3:], out=result[:, 3:])
    ops.output(PREDICTION, result)
    ops.product("ri,io->ro", x, ops.bind(Binding("parameter", "w")), out=result)
    assert get_node_types(ops) == [graph.Input, graph.Empty, graph.Map, graph.Map, graph.Output]


def test_a_map_is_kept_if_any_of_its_outputs_is_live(ops, x):
    _, second = ops.map_many(lambda x: (x + 1, x - 1), x)
    ops.output(PREDICTION, second)
    assert get_node_types(ops) == [graph.Input, graph.Map, graph.Output]


def test_an_identity_map_and_an_unchanged_shape_add_no_node(ops, x):
    assert ops.map(identity, x) is x
    assert ops.reshape(x, x.shape) is x
