"""Kernels that evaluate an expression at every element of their operands, and store or reduce the results."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from tautnet.backends.cpu.abi import KernelBuilder, StridedPointer
from tautnet.backends.cpu.target import CpuTarget
from tautnet.backends.llvm.builder import Pointer, Value, Variable
from tautnet.backends.llvm.math import emit_expression
from tautnet.ir.expression import Expression
from tautnet.ir.graph import ReduceOp

# Whether an input varies along the vector axis, only along the outer axes, or not at all.
type BroadcastMode = Literal["vector", "row_scalar", "scalar"]
type Operands = Sequence[StridedPointer | Value]  # a `Value` is an input that is already loaded

# The identity element and the binary operation of each reduction.
_REDUCTIONS: dict[ReduceOp, tuple[float, Callable[[Value, Value], Value]]] = {
    "sum": (0.0, operator.add),
    "max": (-math.inf, lambda x, y: ((x > y) | x.not_equal(x)).select(x, y)),  # NaN in either operand propagates
}


def _index_vector_axis(builder: KernelBuilder, row: StridedPointer, column: Value) -> Pointer:
    """Return the pointer to `column` on the vector axis, which is last. Only scalar kernels use its stride."""
    offset = column * row.strides[-1] if builder.format.lane_count == 1 else column
    return row.pointer + offset


def _hoist_loads(inputs: Operands, modes: Sequence[BroadcastMode], hoisted_mode: BroadcastMode) -> Operands:
    """Load and broadcast the inputs whose mode is `hoisted_mode`."""
    return [
        operand.pointer.load().splat() if mode == hoisted_mode and isinstance(operand, StridedPointer) else operand
        for operand, mode in zip(inputs, modes, strict=True)
    ]


def _get_subviews(inputs: Operands, indices: Sequence[Value]) -> Operands:
    return [operand.subview(*indices) if isinstance(operand, StridedPointer) else operand for operand in inputs]


def _load_vectors(builder: KernelBuilder, inputs: Operands, column: Value) -> list[Value]:
    return [
        _index_vector_axis(builder, operand, column).load_vector() if isinstance(operand, StridedPointer) else operand
        for operand in inputs
    ]


@dataclass(frozen=True)
class Map:
    """outputs[..., v] = expression(inputs[..., v]), vectorized along v."""

    target: CpuTarget
    expression: Expression
    broadcast_modes: tuple[BroadcastMode, ...]

    def emit(
        self,
        builder: KernelBuilder,
        sizes: Sequence[Value],
        inputs: Sequence[StridedPointer],
        outputs: Sequence[StridedPointer],
    ) -> None:
        operands = _hoist_loads(inputs, self.broadcast_modes, "scalar")
        for indices in builder.for_partitioned(sizes[:-1]):
            input_rows = _hoist_loads(_get_subviews(operands, indices), self.broadcast_modes, "row_scalar")
            output_rows = [output.subview(*indices) for output in outputs]
            for column in builder.for_range(0, sizes[-1], self.target.lane_count):
                results = emit_expression(builder, self.expression, _load_vectors(builder, input_rows, column))
                for output_row, result in zip(output_rows, results, strict=True):
                    _index_vector_axis(builder, output_row, column).store(result)


@dataclass(frozen=True)
class Reduce:
    """output[kept..., v] = the reduction of expression(inputs[kept..., reduced..., v]), vectorized along v.

    With `across_lanes`, v is reduced too. Otherwise the output is computed in tiles of `tile_height` rows of the last
    kept axis by `unroll_factor` vectors: independent accumulators hide the latency of each accumulation.
    """

    target: CpuTarget
    expression: Expression
    broadcast_modes: tuple[BroadcastMode, ...]
    reduce_op: ReduceOp
    across_lanes: bool
    unroll_factor: int = 1
    tile_height: int = 1
    varies_in_tile: tuple[bool, ...] = ()  # whether each input differs between a tile's rows; if not, it is loaded once

    def emit(
        self,
        builder: KernelBuilder,
        kept_sizes: Sequence[Value],
        reduced_sizes: Sequence[Value],
        column_count: Value,
        inputs: Sequence[StridedPointer],
        output: StridedPointer,
    ) -> None:
        operands = _hoist_loads(inputs, self.broadcast_modes, "scalar")
        *outer_sizes, row_count = kept_sizes
        tile_count = row_count.ceil_divide(self.tile_height)
        for *outer_indices, tile in builder.for_partitioned([*outer_sizes, tile_count]):
            # Indices past the end are clamped, so an edge tile repeats the last row.
            rows = [(tile * self.tile_height + offset).minimum(row_count - 1) for offset in range(self.tile_height)]
            tile_inputs = self._get_tile_inputs(operands, outer_indices, rows)
            tile_outputs = [output.subview(*outer_indices, row) for row in rows]
            emit_tile = self._emit_horizontal if self.across_lanes else self._emit_vertical
            emit_tile(builder, tile_inputs, reduced_sizes, column_count, tile_outputs)

    def _get_tile_inputs(self, operands: Operands, outer_indices: list[Value], rows: list[Value]) -> list[Operands]:
        """Return the inputs of each of `rows`. Invariant inputs reuse the first row's pointer, so LLVM merges loads."""
        first_inputs = _get_subviews(operands, [*outer_indices, rows[0]])
        tile_inputs = [first_inputs]
        for row in rows[1:]:
            row_inputs = _get_subviews(operands, [*outer_indices, row])
            choices = zip(self.varies_in_tile, row_inputs, first_inputs, strict=True)
            tile_inputs.append([current if varies else first for varies, current, first in choices])
        return tile_inputs

    def _emit_term(self, builder: KernelBuilder, inputs: Operands, column: Value) -> Value:
        vectors = _load_vectors(builder, _hoist_loads(inputs, self.broadcast_modes, "row_scalar"), column)
        return emit_expression(builder, self.expression, vectors)[0]

    def _emit_horizontal(
        self,
        builder: KernelBuilder,
        tile_inputs: list[Operands],
        reduced_sizes: Sequence[Value],
        column_count: Value,
        tile_outputs: list[StridedPointer],
    ) -> None:
        """Reduce the vector axis too, to one scalar. The tile has one row."""
        identity, combine = _REDUCTIONS[self.reduce_op]
        (inputs,) = tile_inputs
        (output,) = tile_outputs
        accumulator = Variable(builder.make_vector(identity))
        for reduced_indices in builder.for_nested(reduced_sizes):
            term_inputs = _get_subviews(inputs, reduced_indices)
            for column in builder.for_range(0, column_count, self.target.lane_count):
                mask = builder.make_prefix_mask(column_count - column)
                term = mask.select(self._emit_term(builder, term_inputs, column), identity)
                accumulator.set(combine(accumulator.get(), term))
        output.pointer.store(accumulator.get().reduce_lanes(combine))

    def _emit_vertical(
        self,
        builder: KernelBuilder,
        tile_inputs: list[Operands],
        reduced_sizes: Sequence[Value],
        column_count: Value,
        tile_outputs: list[StridedPointer],
    ) -> None:
        """Reduce each lane separately."""
        identity, combine = _REDUCTIONS[self.reduce_op]
        lane_count = self.target.lane_count
        last_column = (column_count - 1) // lane_count * lane_count  # an edge tile repeats the vector that starts here
        for first_column in builder.for_range(0, column_count, lane_count * self.unroll_factor):
            columns = [first_column]
            for vector_index in range(1, self.unroll_factor):
                columns.append((first_column + lane_count * vector_index).minimum(last_column))
            accumulators = [[Variable(builder.make_vector(identity)) for _ in columns] for _ in tile_inputs]
            for reduced_indices in builder.for_nested(reduced_sizes):
                for inputs, row_accumulators in zip(tile_inputs, accumulators, strict=True):
                    term_inputs = _get_subviews(inputs, reduced_indices)
                    for column, accumulator in zip(columns, row_accumulators, strict=True):
                        accumulator.set(combine(accumulator.get(), self._emit_term(builder, term_inputs, column)))
            for output, row_accumulators in zip(tile_outputs, accumulators, strict=True):
                for column, accumulator in zip(columns, row_accumulators, strict=True):
                    _index_vector_axis(builder, output, column).store(accumulator.get())
