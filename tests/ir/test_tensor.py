"""Logical views and broadcasting against NumPy."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from numpy.lib.stride_tricks import sliding_window_view
from op_harness import run_ops

from tautnet.ir.tensor import BATCH, BatchDim, Storage, Tensor, broadcast_shapes

SHAPES = array_shapes(min_dims=1, max_dims=3, max_side=6)


def draw_view(data, tensor, array):
    """Return the same random view of `tensor` and of `array`. An empty view must be rejected, and is skipped."""
    view_kind = data.draw(st.sampled_from(["index", "transpose", "windows"])) if array.ndim else "index"
    if view_kind == "transpose":
        axes = data.draw(st.permutations(range(array.ndim)), label="axes")
        return tensor.transpose(*axes), array.transpose(axes)

    if view_kind == "windows":
        axis = data.draw(st.integers(0, array.ndim - 1), label="axis")
        size = data.draw(st.integers(1, array.shape[axis]), label="size")
        step = data.draw(st.integers(1, 3), label="step")
        windows = sliding_window_view(array, size, axis)
        return tensor.windows(axis, size, step), windows.take(range(0, windows.shape[axis], step), axis)

    key = data.draw(basic_indices(array.shape, allow_newaxis=True, max_dims=array.ndim + 1), label="key")
    selected = np.asarray(array[key])
    if selected.size:
        return tensor[key], selected
    with pytest.raises(ValueError, match="needs an element"):
        tensor[key]
    return tensor, array


@settings(max_examples=200)
@given(st.data(), SHAPES)
def test_views_have_the_shapes_of_numpys(data, shape):
    storage = Storage(shape)
    tensor = Tensor(storage, shape)
    array = np.zeros(shape)
    for _ in range(3):
        tensor, array = draw_view(data, tensor, array)
        assert tensor.shape == array.shape
        assert tensor.storage is storage


@settings(max_examples=100)
@given(st.data(), SHAPES)
def test_views_select_the_elements_of_numpys(device, data, shape):
    expected_arrays = []

    def trace(harness):
        array = np.arange(math.prod(shape), dtype=float).reshape(shape)
        tensor = harness.ops.constant(array)
        for _ in range(3):
            tensor, array = draw_view(data, tensor, array)
            expected_arrays.append(array)
            yield tensor

    for actual, expected in zip(run_ops(device, trace), expected_arrays, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@given(st.lists(array_shapes(min_dims=0, max_dims=3, max_side=3), max_size=3))
def test_broadcasting_matches_numpy(shapes):
    try:
        expected = np.broadcast_shapes(*shapes)
    except ValueError:
        with pytest.raises(ValueError, match="do not broadcast"):
            broadcast_shapes(shapes)
    else:
        assert broadcast_shapes(shapes) == expected


def test_the_batch_axis_keeps_its_type_in_views_and_broadcasts():
    x = Tensor(Storage((BATCH, 5)), (BATCH, 5))
    view = x[None, ..., 1:].windows(2, 2).transpose(2, 0, 3, 1)
    assert [isinstance(size, BatchDim) for size in view.shape] == [False, False, False, True]
    assert isinstance(broadcast_shapes([(1, 5), (BATCH, 1), (int(BATCH), 5)])[0], BatchDim)
