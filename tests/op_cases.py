"""Hypothesis examples for the operations: block sizes, dtypes, thread counts, and operands that are views."""

from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from op_harness import run_ops

SIZES = st.sampled_from([7, 17, 1, 2, 3, 4, 16, 33])
SMALL_SIZES = st.sampled_from([3, 1, 2, 5])
MATMUL_SUBSCRIPTS = ["ri,io->ro", "ro,io->ri", "ri,ro->io", "ri,oi->or", "rai,io->rao", "rai,rao->io"]


class Operand(NamedTuple):
    """A tensor, and the array of its expected values."""

    tensor: Any
    array: np.ndarray


class OpCase:
    """One example. On the CPU, the batch is the minor axis only if `max_rows` is more than half a vector."""

    def __init__(self, data):
        self.draw = data.draw
        self.max_rows = self.draw(st.sampled_from([17, 2, 1, 4, 8, 64]), label="max_rows")
        self.row_count = self.max_rows - self.draw(st.integers(0, self.max_rows - 1), label="unused rows")
        self.dtype = self.draw(st.sampled_from(["float32", "float64"]), label="dtype")
        self.thread_count = self.draw(st.sampled_from([1, 3]), label="thread_count")
        self.rng = np.random.default_rng(0)

    def draw_row_shape(self):
        return (*self.draw(st.lists(SMALL_SIZES, max_size=2)), *self.draw(st.lists(SIZES, max_size=1)))

    def draw_operand(self, harness, shape, is_batched=True):
        """Return an operand of `shape`, which may be any view of a larger tensor."""
        view_kind = self.draw(st.sampled_from(["whole", "transposed", "sliced", "windows"]), label="view")
        if view_kind != "windows" or len(shape) - int(is_batched) < 2:
            return self._draw_view(harness, shape, is_batched, view_kind)[0]
        *outer_sizes, window_count, window_size = shape
        step = self.draw(st.integers(1, 2))
        base = self._create_operand(harness, (*outer_sizes, (window_count - 1) * step + window_size), is_batched)
        windows = sliding_window_view(base.array, window_size, axis=-1)[..., ::step, :]
        return Operand(base.tensor.windows(len(outer_sizes), window_size, step), windows)

    def draw_destination(self, harness, shape, is_batched=True):
        """Return a writable view of `shape`, and the whole operand that it is a view of."""
        view_kind = self.draw(st.sampled_from(["whole", "transposed", "sliced"]), label="view")
        return self._draw_view(harness, shape, is_batched, view_kind)

    def _create_operand(self, harness, shape, is_batched):
        array = self.rng.integers(-4, 5, shape).astype(float)
        return Operand(harness.add_operand(array, is_batched), array)

    def _draw_view(self, harness, shape, is_batched, view_kind):
        free_axes = range(int(is_batched), len(shape))  # the batch axis can be neither sliced nor moved here
        if view_kind == "transposed":
            axes = (*range(free_axes.start), *self.draw(st.permutations(free_axes)))
            base = self._create_operand(harness, [shape[axis] for axis in np.argsort(axes)], is_batched)
            return Operand(base.tensor.transpose(*axes), base.array.transpose(axes)), base

        key = [slice(None)] * len(shape)
        base_shape = list(shape)
        if view_kind == "sliced":
            for axis in free_axes:
                start, step = self.draw(st.sampled_from([(1, 1), (0, 1), (3, 2), (0, -1)]))
                if step > 0:
                    base_shape[axis] = start + shape[axis] * step + 1
                    key[axis] = slice(start, -1, step)
                else:
                    key[axis] = slice(None, None, -1)
        base = self._create_operand(harness, base_shape, is_batched)
        return Operand(base.tensor[tuple(key)], base.array[(*key, ...)]), base

    def check(self, device, trace):
        """Run `trace(harness)`, which returns pairs of a tensor and the array that it must equal."""
        expected_arrays = []

        def trace_tensors(harness):
            tensors, arrays = zip(*trace(harness), strict=True)
            expected_arrays.extend(arrays)
            return tensors

        results = run_ops(device, trace_tensors, self.dtype, self.row_count, self.max_rows, self.thread_count)
        for actual, expected in zip(results, expected_arrays, strict=True):
            np.testing.assert_array_equal(actual, np.asarray(expected, self.dtype), strict=True)


op_cases = st.builds(OpCase, st.data())


def check_product(device, case, subscripts):
    """Check an einsum whose letter "r" is the batch. It creates its output, overwrites a view or adds to one."""
    sizes = {letter: case.draw(SIZES if letter in "io" else SMALL_SIZES) for letter in "ioab"}
    sizes["r"] = case.row_count
    left, right, result = subscripts.replace("->", ",").split(",")
    output_mode = "create" if "r" in result[1:] else case.draw(st.sampled_from(["create", "overwrite", "accumulate"]))

    def get_shape(letters):
        return [sizes[letter] for letter in letters]

    def trace(harness):
        x, a = case.draw_operand(harness, get_shape(left), left.startswith("r"))
        y, b = case.draw_operand(harness, get_shape(right), right.startswith("r"))
        expected = np.einsum(subscripts, a, b)
        if output_mode == "create":
            return [(harness.ops.product(subscripts, x, y), expected)]
        (z, c), base = case.draw_destination(harness, get_shape(result), result.startswith("r"))
        accumulate = output_mode == "accumulate"
        harness.ops.product(subscripts, x, y, out=z, accumulate=accumulate)
        c[...] = c + expected if accumulate else expected
        return [base]

    case.check(device, trace)
