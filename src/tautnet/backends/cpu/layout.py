"""The memory layout of tensors. The *minor* axis is contiguous and padded to whole vectors; padding is undefined."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.backends.cpu.abi import Buffer, OperandRef
from tautnet.backends.cpu.allocation import CACHE_LINE_BYTES
from tautnet.backends.cpu.strided_tensor import StridedTensor
from tautnet.backends.cpu.target import CpuTarget
from tautnet.ir.tensor import BatchDim, Shape

LARGE_BYTES = 512 << 10  # a tensor of this size does not stay in the L2 cache
MAX_COLUMN_MAJOR_ROWS = 2048  # a taller matrix may be read row by row, in a sparse product
# The forward pass reads the weights unit by unit. In a wide layer, it is 20% faster if they are column-major.
MIN_WIDE_MATRIX_SIZE = 64
MAX_WIDE_PADDING_RATIO = 1.03


@dataclass(frozen=True)
class Layout:
    """The layout policy for one target."""

    target: CpuTarget

    def select_minor_axis(self, shape: Shape) -> int | None:
        """Return the default minor axis for `shape`, or None if it has one element."""
        axes = [axis for axis, size in enumerate(shape) if size > 1]
        if not axes:
            return None
        for axis in axes:
            if isinstance(shape[axis], BatchDim):
                return axis if shape[axis] > self.target.lane_count // 2 else axes[-1]
        if len(axes) == len(shape) == 2 and shape[0] <= MAX_COLUMN_MAJOR_ROWS:
            row_count, column_count = shape
            column_major_size = self.target.pad_to_vectors(row_count) * column_count
            row_major_size = row_count * self.target.pad_to_vectors(column_count)
            max_ratio = MAX_WIDE_PADDING_RATIO if min(shape) >= MIN_WIDE_MATRIX_SIZE else 1
            return 0 if column_major_size < row_major_size * max_ratio else 1
        return axes[-1]

    def allocate(self, shape: Shape, minor_axis: int | None, source_minor_axis: int | None = None) -> StridedTensor:
        """Return a new tensor in the arena. The destination of a transpose is padded along `source_minor_axis` too."""
        padded_shape = [int(size) for size in shape]
        padded_axes = [axis for axis in (source_minor_axis, minor_axis) if axis is not None]
        for axis in padded_axes:
            padded_shape[axis] = self.target.pad_to_vectors(padded_shape[axis])
        if minor_axis is not None:
            padded_shape[minor_axis] = self._pad_leading_dimension(padded_shape[minor_axis])

        outer_axes = [axis for axis in range(len(shape)) if axis not in padded_axes]
        strides = [0] * len(shape)
        element_count = 1
        for axis in reversed(outer_axes + padded_axes):
            strides[axis] = element_count
            element_count *= padded_shape[axis]
        buffer = Buffer(element_count, minor_size=0 if minor_axis is None else int(shape[minor_axis]))
        return StridedTensor(buffer, shape, tuple(strides))

    def _pad_leading_dimension(self, element_count: int) -> int:
        """Round a long minor axis up to whole cache lines."""
        byte_count = element_count * self.target.itemsize
        if byte_count < 4 * CACHE_LINE_BYTES:
            return element_count
        cache_line_count = -(-byte_count // CACHE_LINE_BYTES)
        if cache_line_count % 8 == 0:  # rows a large power of two apart would map to the same few cache sets
            cache_line_count += 1
        return cache_line_count * CACHE_LINE_BYTES // self.target.itemsize

    def allocate_default(self, shape: Shape) -> StridedTensor:
        return self.allocate(shape, self.select_minor_axis(shape))

    def count_bytes(self, buffer: Buffer) -> int:
        """Return the bytes to reserve for `buffer`, with one extra cache line: a vector load may overrun a slice."""
        cache_line_count = -(-buffer.size * self.target.itemsize // CACHE_LINE_BYTES)
        return (cache_line_count + 1) * CACHE_LINE_BYTES


def view_as_array(
    tensor: StridedTensor, memory: NDArray[np.uint8], target: CpuTarget, byte_offset: int = 0
) -> NDArray[Any]:
    """Return a NumPy view of `memory` with the shape and strides of `tensor`."""
    byte_strides = [stride * target.itemsize for stride in tensor.strides]
    return np.ndarray(tensor.shape, target.dtype, memory, byte_offset, byte_strides)


def get_operand_ref(x: StridedTensor) -> OperandRef:
    """Return `x` as the operand of a kernel whose loops are the tensor's axes."""
    return OperandRef(x.buffer, x.offset, x.strides)


def find_contiguous_axis(x: StridedTensor) -> int | None:
    return next((axis for axis, size in enumerate(x.shape) if size > 1 and x.strides[axis] == 1), None)


def supports_vector_stores(x: StridedTensor, axis: int | None) -> bool:
    """Return whether whole vectors stored along `axis` overrun only into padding."""
    return axis is not None and x.strides[axis] == 1 and x.shape[axis] == x.buffer.minor_size


def try_reshape_view(x: StridedTensor, shape: Shape) -> StridedTensor | None:
    """Return a view of `x` in `shape`, which has the same first axis, or None if that needs a copy."""
    runs: list[tuple[int, int]] = []  # the length and stride of each run of evenly spaced elements, innermost first
    for size, stride in zip(reversed(x.shape[1:]), reversed(x.strides[1:]), strict=True):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            run_length, run_stride = runs[-1]
            runs[-1] = (run_length * size, run_stride)
        elif size > 1:
            runs.append((size, stride))

    strides = []  # innermost first
    for size in reversed(shape[1:]):
        if size <= 1:
            strides.append(0)
            continue
        run_length, run_stride = runs.pop(0)
        if run_length % size:
            return None
        strides.append(run_stride)
        if run_length > size:
            runs.insert(0, (run_length // size, run_stride * size))
    return StridedTensor(x.buffer, shape, (x.strides[0], *reversed(strides)), x.offset)
