"""Kernel paths and floating-point modes that only the CPU back end has."""

import sys

import numpy as np
import pytest
from finite_differences import evaluate_objective, make_problem
from hypothesis import given, settings
from hypothesis import strategies as st
from op_cases import MATMUL_SUBSCRIPTS, check_product, op_cases
from op_harness import run_map, run_ops

import tautnet as tn
from tautnet.backends.cpu.lowering import matmul


@settings(max_examples=25)
@given(op_cases, st.sampled_from(MATMUL_SUBSCRIPTS))
def test_products_with_the_k_blocks_and_packed_strips_of_large_ones(vector_unit, case, subscripts):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matmul, "LARGE_BYTES", 0)
        patch.setattr(matmul, "K_BLOCK_BYTES", 24)
        patch.setattr(matmul, "STRIP_BYTES", 400)
        check_product("cpu", case, subscripts)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("row_count", [200, matmul.MAX_PACKED_DEPTH, matmul.MAX_PACKED_DEPTH + 1])
def test_a_packed_strip_fits_the_scratch_space(vector_unit, row_count, dtype):
    a = np.random.default_rng(0).integers(-4, 5, (row_count, 2100))
    b = np.random.default_rng(0).integers(-4, 5, (row_count, 16))

    def trace(harness):
        row_major = harness.look_up_rows(a)
        y = harness.add_operand(b, is_batched=True)
        return [harness.ops.product("ri,ro->io", row_major, y, out=harness.ops.empty((2100, 16)))]

    for thread_count in (1, 3):
        np.testing.assert_array_equal(run_ops("cpu", trace, dtype, row_count, thread_count=thread_count)[0], a.T @ b)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_subnormals_are_flushed_in_kernels_and_only_there(dtype):
    smallest_normal = np.full(40, np.finfo(dtype).tiny)
    assert not run_map("cpu", lambda x: x * 0.25, smallest_normal, dtype=dtype).any()
    assert (smallest_normal / 4 * 4 == smallest_normal).all()


def test_the_callers_floating_point_mode_is_restored_after_divergence():
    network, dataset = make_problem("cpu", tn.Network(tn.Dense(129, "relu"), tn.Dense(7)), (65,), 700, dtype="float32")
    dataset.features[0] = np.nan
    assert np.isnan(evaluate_objective(network, dataset)[0])
    assert sys.float_info.min / 4 * 4 == sys.float_info.min
