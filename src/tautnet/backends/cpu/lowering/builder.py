"""Operations on strided tensors, appended to a program as kernel calls."""

import math
import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from tautnet.backends.cpu import allocation, layout
from tautnet.backends.cpu.abi import Buffer, ContextField
from tautnet.backends.cpu.kernels.rows import GatherRows, StoreRows
from tautnet.backends.cpu.layout import Layout, get_operand_ref, try_reshape_view
from tautnet.backends.cpu.lowering.elementwise import CallList
from tautnet.backends.cpu.lowering.matmul import EinsumOperand, MatmulPlan, select_matmul_plan
from tautnet.backends.cpu.program import MIN_PARALLEL_CYCLES, KernelCall, Program
from tautnet.backends.cpu.strided_tensor import StridedTensor
from tautnet.backends.cpu.target import CpuTarget
from tautnet.backends.dataset import InputFormat
from tautnet.ir.expression import Expression, hash_uniform
from tautnet.ir.graph import STREAM_SPACING, ReduceOp
from tautnet.ir.ops import ScalarFunction, identity
from tautnet.ir.tensor import Shape, broadcast_shapes
from tautnet.ir.tracer import COPY, trace_elementwise
lazy from tautnet.backends.cpu.kernels.parallel_for import ParallelFor
lazy from tautnet.backends.cpu.kernels.sparse import SparseMatmul

MAX_SCALAR_COLUMNS = 3  # up to here, moving elements one by one beats moving vectors and transposing them


@dataclass(frozen=True, slots=True)
class SparseRows(StridedTensor):
    """Rows that are never materialized: the one-hot rows of `codes`, or else those of the dataset's CSR matrix."""

    codes: StridedTensor | None = None


class ProgramBuilder:
    def __init__(self, target: CpuTarget) -> None:
        self.target = target
        self.layout = Layout(target)
        self._calls = CallList(self.layout)
        self._referenced: list[object] = []  # objects whose addresses appear in the calls

    def build(self) -> Program:
        return Program(self._calls.calls, self.layout, self._referenced)

    def constant(self, values: ArrayLike) -> StridedTensor:
        tensor = self.layout.allocate_default(np.shape(values))
        memory = allocation.allocate_aligned(self.layout.count_bytes(tensor.buffer))
        layout.view_as_array(tensor, memory, self.target)[...] = values
        tensor.buffer.base = ContextField.ABSOLUTE
        tensor.buffer.byte_offset = memory.ctypes.data
        self._referenced.append(memory)
        return tensor

    def map(
        self, expression: Expression, inputs: Sequence[StridedTensor], shape: Shape, out: Sequence[StridedTensor | None]
    ) -> list[StridedTensor]:
        """Allocate each output for which `out` has None."""
        outputs = [self.layout.allocate_default(shape) if tensor is None else tensor for tensor in out]
        self._calls.append_map(expression, inputs, outputs, allow_in_place=out[0] is None)
        return outputs

    def apply(
        self, function: ScalarFunction, *operands: StridedTensor, out: StridedTensor | None = None
    ) -> StridedTensor:
        """Append a map that is not in the graph, such as a copy."""
        expression, inputs = trace_elementwise(function, operands)
        shape = broadcast_shapes(operand.shape for operand in operands) if out is None else out.shape
        return self.map(expression, inputs, shape, [out])[0]

    def reduce(
        self, op: ReduceOp, expression: Expression, inputs: Sequence[StridedTensor], shape: Shape, axes: Collection[int]
    ) -> StridedTensor:
        minor_axis = self.layout.select_minor_axis(shape)
        outer_axes = [axis for axis, size in enumerate(shape) if size > 1 and axis != minor_axis]
        is_large = math.prod(shape) > MIN_PARALLEL_CYCLES * self.target.lane_count
        if len(axes) == len(shape) > 1 and outer_axes and is_large:
            # Threads cannot partition a single sum, but they can partition the partial sums along one axis.
            partial = self._calls.append_reduce(op, expression, inputs, shape, set(axes) - {outer_axes[0]})
            return self.reduce(op, COPY, [partial], partial.shape, {0})
        return self._calls.append_reduce(op, expression, inputs, shape, set(axes))

    def einsum(
        self,
        a: EinsumOperand,
        b: EinsumOperand,
        letters: str,
        shape: Shape,
        out: StridedTensor | None,
        accumulate: bool,
    ) -> StridedTensor:
        """Append the product whose output has `letters` and `shape`."""
        if isinstance(a.tensor, SparseRows):
            product = self._multiply_sparse(a.tensor, b.tensor, shape, scatter=a.letters[0] not in letters)
        else:
            if out is None:
                plan = select_matmul_plan(self._calls, a, b, letters, shape)
            else:
                plan = MatmulPlan(self._calls, a, b, EinsumOperand(letters, out), accumulate)
            if plan.cycles < math.inf:
                plan.append_calls()
                return plan.c.tensor
            product = self._multiply_by_reduction(a, b, letters)
        if out is None:
            return product
        if accumulate:
            return self.apply(operator.add, out, product, out=out)
        return self.apply(identity, product, out=out)

    def _multiply_by_reduction(self, a: EinsumOperand, b: EinsumOperand, output_letters: str) -> StridedTensor:
        """Append an einsum that neither matmul kernel supports, as a sum of broadcast products."""
        letters = list(dict.fromkeys(output_letters + a.letters + b.letters))
        factors = []
        for operand in (a, b):
            axes = [operand.letters.index(letter) for letter in letters if letter in operand.letters]
            key = tuple(slice(None) if letter in operand.letters else None for letter in letters)
            factors.append(operand.tensor.transpose(*axes)[key])
        expression, inputs = trace_elementwise(operator.mul, factors)
        shape = broadcast_shapes(factor.shape for factor in factors)
        return self.reduce("sum", expression, inputs, shape, range(len(output_letters), len(letters)))

    def _multiply_sparse(self, x: SparseRows, dense: StridedTensor, shape: Shape, scatter: bool) -> StridedTensor:
        width = shape[1]
        dense = self._calls.make_contiguous(dense, 1)
        result = self.layout.allocate(shape, 1) if width > 1 else self.layout.allocate_default(shape)
        self.apply(lambda: 0, out=result)

        table, block = (result, dense) if scatter else (dense, result)
        codes = () if x.codes is None else (get_operand_ref(x.codes),)
        arguments = (x.shape[1], width, codes, get_operand_ref(table), get_operand_ref(block))
        kernel = SparseMatmul(self.target if width > 1 else self.target.scalar, scatter)
        assumed_entries_per_row = 100 if x.codes is None else 1
        cycles = x.shape[0] * assumed_entries_per_row * (20 + 2 * self.target.count_vectors(width))
        reads = [x.buffer, dense.buffer, result.buffer]
        self._calls.append(KernelCall(kernel, arguments, reads, writes=[result.buffer], cycles=cycles))
        return result

    def reshape(self, x: StridedTensor, shape: Shape) -> StridedTensor:
        if shape == x.shape:
            return x
        view = try_reshape_view(x, shape)
        if view is not None:
            return view
        # With the rows as the minor axis, or no padding at all, the other axes are evenly spaced.
        minor_axis = 0 if self.layout.select_minor_axis(x.shape) == 0 else None
        return self.reshape(self.apply(identity, x, out=self.layout.allocate(x.shape, minor_axis)), shape)

    def draw_uniform(self, seed: StridedTensor, stream: int, shape: Shape) -> StridedTensor:
        row_counters = replace(self.constant(np.arange(shape[0]) + stream * STREAM_SPACING), shape=shape[:1])
        row_seeds = self.apply(hash_uniform, seed, row_counters)[(..., *[None] * (len(shape) - 1))]
        element_counters = self.constant(np.arange(math.prod(shape[1:])).reshape(shape[1:]))
        return self.apply(hash_uniform, row_seeds, element_counters)

    def gather_rows(self, source: ContextField, shape: Shape, input_format: InputFormat) -> StridedTensor:
        """Load the block's rows of one of the dataset's arrays."""
        if input_format.sparse:
            return SparseRows(Buffer(0, source), shape, (0, 0))
        row_count = shape[0]
        width = math.prod(shape[1:])
        if input_format.column_major:
            uses_vectors = row_count > self.target.lane_count // 2
            block = self.layout.allocate_default((row_count, width))
            destination = block.transpose(1, 0)
        else:
            uses_vectors = width > MAX_SCALAR_COLUMNS
            minor_axis = 1 if uses_vectors else self.layout.select_minor_axis((row_count, width))
            block = self.layout.allocate((row_count, width), minor_axis)
            destination = block

        target = self.target if uses_vectors else self.target.scalar
        kernel = GatherRows(target, source, input_format.itemsize, input_format.column_major)
        cycles = row_count * (5 + 4 * self.target.count_vectors(width))
        arguments = (width, get_operand_ref(destination))
        self._calls.append(KernelCall(kernel, arguments, reads=[], writes=[block.buffer], cycles=cycles))
        if len(shape) > 2 and self.layout.select_minor_axis(block.shape) == 0:
            block = self._calls.make_contiguous(block, 0)  # now, before sliding windows multiply its size
        return self.reshape(block, shape)

    def store_rows(self, x: StridedTensor) -> None:
        """Write the block's rows to the output array."""
        row_count = x.shape[0]
        width = math.prod(x.shape[1:])
        block = self.reshape(x, (row_count, width))
        if width > MAX_SCALAR_COLUMNS:
            block = self._calls.make_contiguous(block, 1)
        kernel = StoreRows(self.target if width > MAX_SCALAR_COLUMNS else self.target.scalar)
        cycles = row_count * 3 * self.target.count_vectors(width)
        arguments = (width, get_operand_ref(block))
        self._calls.append(KernelCall(kernel, arguments, reads=[block.buffer], writes=[], cycles=cycles))

    def run_microbatches(
        self, program: Program, microbatch_rows: int, results: StridedTensor, thread_count: int, zero_count: int = 0
    ) -> None:
        """Run `program` on each `microbatch_rows` of the block, with one row of `results` as its ContextField.RESULTS.

        In a row of `results` for which a short block has no microbatch, the first `zero_count` elements become 0.
        """
        microbatch_count = results.shape[0]
        arenas = self.layout.allocate((thread_count, program.arena_bytes // self.target.itemsize), 1)
        counter = self.apply(lambda: 0)
        sizes = (microbatch_count, microbatch_rows, zero_count, thread_count)
        self._referenced.append(program)
        call = KernelCall(
            ParallelFor(self.target),
            (program.address, sizes, get_operand_ref(counter), get_operand_ref(results), get_operand_ref(arenas)),
            reads=[results.buffer, counter.buffer],
            writes=[results.buffer, arenas.buffer],
            cycles=microbatch_count * program.cycles,
        )
        self._calls.append(call)
