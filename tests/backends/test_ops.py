"""Every operation of `Ops` against NumPy, on every back end. The values are small integers, so results are exact."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from op_cases import MATMUL_SUBSCRIPTS, SIZES, check_product, op_cases
from op_harness import run_ops

from tautnet.ir.expression import sign
from tautnet.ir.ops import identity
from tautnet.ir.tensor import BATCH

OTHER_SUBSCRIPTS = [
    "rabi,bio->rao",
    "rai,rbi->rab",
    "rai,aio->rao",
    "ri,ri->r",
    "ri,ri->i",
    "ri,ri->",
    "ri,o->rio",
    "ri,i->r",
    "ri,ro->o",
    "ab,bi->ai",
]


@settings(max_examples=25)
@given(op_cases)
def test_map_broadcasts(device_variant, case):
    shape = (case.row_count, *case.draw_row_shape())
    broadcast_shape = [size if case.draw(st.booleans()) else 1 for size in shape[1:]]
    is_batched = case.draw(st.booleans())
    if is_batched:
        broadcast_shape.insert(0, case.row_count)

    def trace(harness):
        x, a = case.draw_operand(harness, shape)
        y, b = case.draw_operand(harness, broadcast_shape, is_batched)
        first, second = harness.ops.map_many(lambda x, y, z: (x * y + z, x - y), x, y, harness.ops.constant(3))
        return [(first, a * b + 3), (second, a - b)]

    case.check(device_variant, trace)


@settings(max_examples=25)
@given(op_cases, st.booleans())
def test_map_into_a_view_changes_nothing_else(device_variant, case, is_batched):
    shape = (case.row_count if is_batched else case.draw(SIZES), *case.draw_row_shape())

    def trace(harness):
        x, a = case.draw_operand(harness, shape, is_batched)
        (y, b), base = case.draw_destination(harness, shape, is_batched)
        harness.ops.map(lambda x, y: x - y, x, y, out=y)
        b[...] = a - b
        return [base]

    case.check(device_variant, trace)


@settings(max_examples=25)
@given(op_cases, st.sampled_from(["sum", "max"]))
def test_reductions(device_variant, case, reduce_op):
    shape = (case.row_count, *case.draw_row_shape())
    axis = case.draw(st.none() | st.sets(st.integers(0, len(shape) - 1), min_size=1).map(tuple))

    def trace(harness):
        x, a = case.draw_operand(harness, shape)
        y, b = case.draw_operand(harness, shape[1:], is_batched=False)
        # All values are negative, so a zero in the padding would change the maximum.
        result = getattr(harness.ops, reduce_op)(lambda x, y: x * y - 20, x, y, axis=axis)
        return [(result, getattr(np, reduce_op)(a * b - 20, axis))]

    case.check(device_variant, trace)


@settings(max_examples=3)
@pytest.mark.parametrize("subscripts", MATMUL_SUBSCRIPTS + OTHER_SUBSCRIPTS)
@given(op_cases)
def test_products(device_variant, subscripts, case):
    check_product(device_variant, case, subscripts)


@settings(max_examples=25)
@given(op_cases)
def test_reshape(device_variant, case):
    row_shape = case.draw_row_shape()
    size = math.prod(row_shape)
    divisor = case.draw(st.sampled_from([n for n in range(1, size + 1) if size % n == 0]))
    new_row_shape = case.draw(st.sampled_from([(size,), (divisor, size // divisor), (1, divisor, size // divisor)]))

    def trace(harness):
        x, a = case.draw_operand(harness, (case.row_count, *row_shape))
        return [(harness.ops.reshape(x, (BATCH, *new_row_shape)), a.reshape(case.row_count, *new_row_shape))]

    case.check(device_variant, trace)


@settings(max_examples=10)
@given(op_cases, SIZES, SIZES)
def test_one_hot_products(device_variant, case, cardinality, width):
    codes = case.rng.integers(cardinality, size=(case.row_count, 2))
    dense_one_hot = np.eye(cardinality)[codes[:, 1]]

    def trace(harness):
        one_hot = harness.ops.one_hot(harness.add_operand(codes, is_batched=True)[:, 1], cardinality)
        table = case.draw_operand(harness, (cardinality, width), is_batched=False)
        rows = case.draw_operand(harness, (case.row_count, width))
        return [
            (harness.ops.product("rl,ls->rs", one_hot, table.tensor), dense_one_hot @ table.array),
            (harness.ops.product("rl,rs->ls", one_hot, rows.tensor), dense_one_hot.T @ rows.array),
        ]

    case.check(device_variant, trace)


CHAIN_STEPS = st.tuples(
    st.sampled_from(["map", "map in place", "product", "product into weights", "map with two outputs"]),
    st.integers(0, 20),
    st.integers(0, 20),
)


@settings(max_examples=25)
@given(op_cases, st.lists(CHAIN_STEPS, min_size=8, max_size=20))
def test_chains_of_operations_preserve_every_live_tensor(device_variant, case, steps):
    """Buffer reuse, in-place maps and cached transposes must not change any value."""

    def trace(harness):
        ops = harness.ops
        operands = [case.draw_destination(harness, (case.row_count, 7))[0] for _ in range(2)]
        (w, weights), _ = case.draw_destination(harness, (7, 7), is_batched=False)
        for operation, first_index, second_index in steps:
            x, a = operands[first_index % len(operands)]
            y, b = operands[second_index % len(operands)]
            match operation:
                case "map":
                    operands.append((ops.map(lambda x, y: x - y, x, y), a - b))
                case "map in place":
                    ops.map(lambda x, y: 1 - y, x, y, out=x)
                    a[...] = 1 - b
                case "product":
                    operands.append((ops.map(sign, ops.product("ro,io->ri", x, w)), np.sign(a @ weights.T)))
                case "product into weights":
                    ops.map(sign, ops.product("ri,ro->io", x, y), out=w)
                    weights[...] = np.sign(a.T @ b)
                case "map with two outputs":
                    operands.append((ops.map_many(lambda x: (x + 1, -x), x, out=[None, x])[0], a + 1))
                    a[...] = -a
        return [operands[-1], operands[len(operands) // 2], (w, weights)]

    case.check(device_variant, trace)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_max_propagates_nan(device_variant, axis):
    array = np.arange(17.0 * 5).reshape(17, 5)
    array[3, 2] = np.nan

    def trace(harness):
        return [harness.ops.max(identity, harness.add_operand(array, is_batched=True), axis=axis)]

    np.testing.assert_array_equal(run_ops(device_variant, trace, row_count=17)[0], array.max(axis))


def test_a_sum_of_ones_counts_only_the_rows_of_a_short_block(device):
    def trace(harness):
        return [harness.ops.sum(lambda x: 1, harness.add_operand(np.zeros((5, 3)), is_batched=True), axis=0)]

    assert run_ops(device, trace, row_count=5, max_rows=64)[0].tolist() == [5, 5, 5]


def test_a_slice_can_be_read_up_to_the_end_of_its_buffer(device_variant):
    array = np.arange(16.0)
    [result] = run_ops(device_variant, lambda harness: [harness.ops.map(lambda x: -x, harness.ops.constant(array)[1:])])
    np.testing.assert_array_equal(result, -array[1:])


def test_a_large_sum_on_several_threads(device):
    array = np.random.default_rng(0).integers(-4, 5, (301, 299))
    [total] = run_ops(device, lambda harness: [harness.ops.sum(identity, harness.ops.constant(array))], thread_count=3)
    assert total == array.sum()


def test_codes_out_of_range_count_as_zero(device):
    codes = np.array([2, -1, 3, 1e30, np.nan, -np.inf])
    table = np.arange(6.0).reshape(3, 2)

    def trace(harness):
        one_hot = harness.ops.one_hot(harness.add_operand(codes, is_batched=True), 3)
        return [harness.ops.product("rl,ls->rs", one_hot, harness.ops.constant(table))]

    np.testing.assert_array_equal(run_ops(device, trace, row_count=6)[0], table[[2, 0, 0, 0, 0, 0]])
