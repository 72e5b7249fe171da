"""The lowering of maps, reductions and transposes to kernel calls."""

import math
from collections.abc import Sequence

from tautnet.backends.cpu.abi import Buffer
from tautnet.backends.cpu.kernels.elementwise import BroadcastMode, Map, Reduce
from tautnet.backends.cpu.kernels.transpose import Transpose
from tautnet.backends.cpu.layout import LARGE_BYTES, Layout, find_contiguous_axis, supports_vector_stores
from tautnet.backends.cpu.lowering.loops import (
    Loop,
    bind_operand,
    coalesce_loops,
    count_iterations,
    get_sizes,
    make_axis_loop,
    make_unit_loop,
)
from tautnet.backends.cpu.program import KernelCall
from tautnet.backends.cpu.strided_tensor import StridedTensor
from tautnet.ir.expression import Expression
from tautnet.ir.graph import ReduceOp
from tautnet.ir.tensor import Shape
from tautnet.ir.tracer import COPY

HIGH_REUSE_FACTOR = 6  # terms of a reduction per element of its largest input
MIN_UNROLLED_TERMS = 24  # with fewer terms, out-of-order execution overlaps consecutive reductions
MAX_UNROLL_FACTOR = 3

# The cost model, in cycles per vector unless the name says otherwise.
_OPERATION_CYCLES = {
    "input": 1,
    "constant": 0,
    "divide": 4,
    "sqrt": 5,
    "exp": 8,
    "expm1": 8,
    "log": 12,
    "log1p": 18,
    "tanh": 12,
    "erf": 18,
    "sin": 10,
    "cos": 10,
    "noise": 6,
}
_DEFAULT_OPERATION_CYCLES = 0.4
_CACHED_TRANSPOSE_CYCLES = 3
_UNCACHED_TRANSPOSE_CYCLES = 9
_STRIDED_COPY_CYCLES_PER_ELEMENT = 2
_MAP_CYCLES_PER_ROW = 3
_REDUCE_CYCLES_PER_ROW = 8


def _estimate_vector_cycles(expression: Expression) -> float:
    """Return the cycles to evaluate `expression` on one vector and to store its outputs."""
    operations = (instruction[0] for instruction in expression.instructions)
    return sum(_OPERATION_CYCLES.get(name, _DEFAULT_OPERATION_CYCLES) for name in operations) + len(expression.outputs)


def _get_broadcast_modes(inputs: Sequence[StridedTensor], vector_loop: Loop) -> tuple[BroadcastMode, ...]:
    modes: list[BroadcastMode] = []
    for x, stride in zip(inputs, vector_loop.strides, strict=False):
        if stride:
            modes.append("vector")
        elif math.prod(x.shape) > 1:
            modes.append("row_scalar")
        else:
            modes.append("scalar")
    return tuple(modes)


def _find_in_place_candidates(inputs: Sequence[StridedTensor], outputs: Sequence[StridedTensor]) -> list[Buffer]:
    """Return the input buffers that have the first output's layout, and that the map accesses in no other way."""
    first_output = outputs[0]
    output_layout = (first_output.shape, first_output.strides, 0, first_output.buffer.size)
    candidates = []
    for x in inputs:
        if (x.shape, x.strides, x.offset, x.buffer.size) != output_layout:
            continue
        is_aliased = any(other.buffer is x.buffer and other != x for other in inputs)
        is_written = any(output.buffer is x.buffer for output in outputs)
        if not is_aliased and not is_written:
            candidates.append(x.buffer)
    return candidates


class CallList:
    """The kernel calls of a program that is being built."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.target = layout.target
        self.calls: list[KernelCall] = []
        # For each buffer, the copies of its views by (view, contiguous axis). A write invalidates them.
        self._copies: dict[Buffer, dict[tuple[StridedTensor, int], StridedTensor]] = {}

    def append(self, call: KernelCall) -> None:
        for buffer in call.writes:
            self._copies.pop(buffer, None)
        self.calls.append(call)

    def estimate_copy_cycles(self, x: StridedTensor, axis: int) -> float:
        """Return the cost of `make_contiguous(x, axis)`."""
        if x.strides[axis] == 1 or (x, axis) in self._copies.get(x.buffer, ()):
            return 0
        element_count = math.prod(x.shape)
        if find_contiguous_axis(x) is None:
            return element_count * _STRIDED_COPY_CYCLES_PER_ELEMENT
        is_cached = element_count * self.target.itemsize < LARGE_BYTES
        vector_cycles = _CACHED_TRANSPOSE_CYCLES if is_cached else _UNCACHED_TRANSPOSE_CYCLES
        return element_count * (vector_cycles / self.target.lane_count)

    def make_contiguous(self, x: StridedTensor, axis: int) -> StridedTensor:
        """Return `x` if `axis` is contiguous or broadcast (negative, or of size 1), or else a copy in which it is."""
        if axis < 0 or x.shape[axis] == 1 or x.strides[axis] == 1:
            return x
        copies = self._copies.setdefault(x.buffer, {})
        if (x, axis) not in copies:
            source_axis = find_contiguous_axis(x)
            copy = self.layout.allocate(x.shape, axis, source_minor_axis=source_axis)
            if source_axis is None:
                self.append_map(COPY, [x], [copy], allow_in_place=False, vectorize=False)
            else:
                self._append_transpose(x, source_axis, copy, axis)
            copies[x, axis] = copy
        return copies[x, axis]

    def _make_all_contiguous(self, inputs: Sequence[StridedTensor], axis: int, rank: int) -> list[StridedTensor]:
        """Make `axis` contiguous in each of `inputs`, which are broadcast to `rank` axes."""
        return [self.make_contiguous(x, axis - rank + len(x.shape)) for x in inputs]

    def _append_transpose(
        self, source: StridedTensor, source_axis: int, destination: StridedTensor, destination_axis: int
    ) -> None:
        """Copy `source`, in which `source_axis` is contiguous, to `destination`, in which `destination_axis` is."""
        shape = source.shape
        operands = (source, destination)
        batch_axes = [axis for axis in range(len(shape)) if axis not in (source_axis, destination_axis)]
        batch_loops = coalesce_loops(make_axis_loop(shape, axis, operands) for axis in batch_axes)
        row_loop = make_axis_loop(shape, destination_axis, operands)
        column_loop = make_axis_loop(shape, source_axis, operands)
        source_ref = bind_operand(source, [*batch_loops, row_loop], 0)
        destination_ref = bind_operand(destination, [*batch_loops, column_loop], 1)
        call = KernelCall(
            Transpose(self.target),
            (get_sizes(batch_loops), row_loop.size, column_loop.size, source_ref, destination_ref),
            reads=[source.buffer],
            writes=[destination.buffer],
            cycles=self.estimate_copy_cycles(source, destination_axis),
        )
        self.append(call)

    def append_map(
        self,
        expression: Expression,
        inputs: Sequence[StridedTensor],
        outputs: Sequence[StridedTensor],
        allow_in_place: bool,
        vectorize: bool = True,
    ) -> None:
        """Append outputs = expression(inputs).

        With `allow_in_place`, the first output must have no other writer, and may reuse an input that dies here.
        """
        shape = outputs[0].shape
        vector_axis = find_contiguous_axis(outputs[0])
        target = self.target.scalar
        if vectorize and vector_axis is not None and all(supports_vector_stores(x, vector_axis) for x in outputs):
            target = self.target
            inputs = self._make_all_contiguous(inputs, vector_axis, len(shape))

        operands = [*inputs, *outputs]
        outer_axes = [axis for axis in range(len(shape)) if axis != vector_axis]
        outer_loops = coalesce_loops(make_axis_loop(shape, axis, operands) for axis in outer_axes)
        outer_loops = outer_loops or [make_unit_loop(len(operands))]
        vector_loop = make_axis_loop(shape, vector_axis, operands)
        loops = [*outer_loops, vector_loop]
        operand_refs = tuple(bind_operand(x, loops, index) for index, x in enumerate(operands))
        row_cycles = _MAP_CYCLES_PER_ROW + target.count_vectors(vector_loop.size) * _estimate_vector_cycles(expression)
        call = KernelCall(
            Map(target, expression, _get_broadcast_modes(inputs, vector_loop)),
            (get_sizes(loops), operand_refs[: len(inputs)], operand_refs[len(inputs) :]),
            reads=[x.buffer for x in inputs],
            writes=[output.buffer for output in outputs],
            cycles=count_iterations(outer_loops) * row_cycles,
            in_place_candidates=_find_in_place_candidates(inputs, outputs) if allow_in_place else (),
        )
        self.append(call)

    def _select_reduce_vector_axis(
        self, inputs: Sequence[StridedTensor], shape: Shape, kept_axes: list[int]
    ) -> tuple[int | None, bool]:
        """Return the axis of `shape` to vectorize, if any, and whether each input element is used many times."""
        if not inputs:
            return None, False
        largest_input = max(inputs, key=lambda x: math.prod(x.shape))
        has_high_reuse = math.prod(shape) > HIGH_REUSE_FACTOR * math.prod(largest_input.shape)
        if has_high_reuse:
            # As in a matrix product, transposing the inputs is then cheap, so the output gets its default layout.
            output_axis = self.layout.select_minor_axis(tuple(shape[axis] for axis in kept_axes))
            if output_axis is not None:
                return kept_axes[output_axis], has_high_reuse
        input_axis = find_contiguous_axis(largest_input)
        if input_axis is None:
            return None, has_high_reuse
        return input_axis + len(shape) - len(largest_input.shape), has_high_reuse

    def append_reduce(
        self, reduce_op: ReduceOp, expression: Expression, inputs: Sequence[StridedTensor], shape: Shape, axes: set[int]
    ) -> StridedTensor:
        """Append the reduction over `axes` of expression(inputs), which has `shape`. Return the new output."""
        kept_axes = [axis for axis in range(len(shape)) if axis not in axes]
        output_shape = tuple(shape[axis] for axis in kept_axes)
        vector_axis, has_high_reuse = self._select_reduce_vector_axis(inputs, shape, kept_axes)
        target = self.target.scalar
        if vector_axis is not None:
            target = self.target
            inputs = self._make_all_contiguous(inputs, vector_axis, len(shape))
        if vector_axis is not None and vector_axis in kept_axes:
            output = self.layout.allocate(output_shape, kept_axes.index(vector_axis))
        else:
            output = self.layout.allocate_default(output_shape)

        broadcast_output = output[tuple(None if axis in axes else slice(None) for axis in range(len(shape)))]
        operands = [*inputs, broadcast_output]
        kept_loops = coalesce_loops(make_axis_loop(shape, axis, operands) for axis in kept_axes if axis != vector_axis)
        kept_loops = kept_loops or [make_unit_loop(len(operands))]
        reduced_loops = [make_axis_loop(shape, axis, operands) for axis in sorted(axes) if axis != vector_axis]
        reduced_loops = coalesce_loops(reduced_loops, sort_operand=0)
        vector_loop = make_axis_loop(shape, vector_axis, operands)
        vector_count = target.count_vectors(vector_loop.size)
        term_count = count_iterations(reduced_loops)

        is_vertical = vector_axis in kept_axes
        tiles_rows = is_vertical and has_high_reuse and kept_loops[-1].size > 1
        unrolls = tiles_rows or (is_vertical and term_count >= MIN_UNROLLED_TERMS)
        kernel = Reduce(
            target,
            expression,
            _get_broadcast_modes(inputs, vector_loop),
            reduce_op,
            across_lanes=vector_axis in axes,
            unroll_factor=min(vector_count, MAX_UNROLL_FACTOR) if unrolls else 1,
            tile_height=target.register_count // 8 if tiles_rows else 1,
            varies_in_tile=tuple(stride != 0 for stride in kept_loops[-1].strides[:-1]) if tiles_rows else (),
        )
        input_loops = [*kept_loops, *reduced_loops, vector_loop]
        input_refs = tuple(bind_operand(x, input_loops, index) for index, x in enumerate(inputs))
        output_ref = bind_operand(output, [*kept_loops, vector_loop], -1)
        row_cycles = _REDUCE_CYCLES_PER_ROW + term_count * vector_count * _estimate_vector_cycles(expression)
        call = KernelCall(
            kernel,
            (get_sizes(kept_loops), get_sizes(reduced_loops), vector_loop.size, input_refs, output_ref),
            reads=[x.buffer for x in inputs],
            writes=[output.buffer],
            cycles=count_iterations(kept_loops) * row_cycles,
        )
        self.append(call)
        return output
