"""Kernels that copy a block of rows between the caller's arrays, which have no padding, and the arena."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from tautnet.backends.cpu.abi import ContextField, KernelBuilder, StridedPointer
from tautnet.backends.cpu.target import CpuTarget
from tautnet.backends.llvm.builder import FLOAT_TYPES, INDEX, Pointer, Value, Variable

PREFETCH_BYTES = 2048  # enough to keep as many loads in flight as a core allows
MAX_PREFETCH_DISTANCE = 24  # in segments


def make_row_lookup(builder: KernelBuilder) -> Callable[[Value], Value]:
    """Return a function that maps a row's index in the block to its index in the dataset."""
    first_row = builder.load_field(ContextField.FIRST_ROW)
    row_indices = builder.load_pointer(ContextField.ROW_INDICES, INDEX)
    has_row_indices = builder.load_field(ContextField.ROW_INDICES).not_equal(0)

    def look_up_row(block_row: Value) -> Value:
        dataset_row = Variable(first_row + block_row)
        with builder.if_then(has_row_indices):
            dataset_row.set((row_indices + dataset_row.get()).load())
        return dataset_row.get()

    return look_up_row


@dataclass(frozen=True)
class GatherRows:
    """block[r, :] = source[row_indices[r], :], converted to the target's float type.

    A `column_major` source takes no row indices, and fills block[column, r]. NaN or infinity sets NON_FINITE_FLAG.
    """

    target: CpuTarget
    source: ContextField
    source_itemsize: int
    column_major: bool = False

    def _get_segments(self, builder: KernelBuilder, width: Value) -> tuple[Value, Value, Callable[[Value], Value]]:
        """Return the number of contiguous segments to read, their length, and a function that gives their offsets."""
        if self.column_major:
            first_row = builder.load_field(ContextField.FIRST_ROW)
            column_stride = builder.load_field(ContextField.TOTAL_ROW_COUNT)
            return width, builder.load_field(ContextField.ROW_COUNT), lambda column: column * column_stride + first_row
        look_up_row = make_row_lookup(builder)
        return builder.load_field(ContextField.ROW_COUNT), width, lambda row: look_up_row(row) * width

    def emit(self, builder: KernelBuilder, width: Value, block: StridedPointer) -> None:
        lane_count = self.target.lane_count
        integer_type = f"i{8 * self.target.itemsize}"
        conversion = "fptrunc" if self.source_itemsize > self.target.itemsize else "fpext"
        segment_count, length, get_offset = self._get_segments(builder, width)
        data = builder.load_pointer(self.source, FLOAT_TYPES[self.source_itemsize])
        remainder_start = length - length % lane_count
        prefetch_length = builder.make_index(PREFETCH_BYTES // self.source_itemsize)
        prefetch_distance = (prefetch_length // length + 1).minimum(MAX_PREFETCH_DISTANCE)
        non_finite_bits = Variable(builder.make_vector(0).cast("bitcast", integer_type))

        def convert_and_store(vector: Value, destination: Pointer) -> None:
            vector = vector.cast(conversion, builder.float_type)
            # x − x is zero unless x is NaN or infinite.
            non_finite_bits.set(non_finite_bits.get() | (vector - vector).cast("bitcast", integer_type))
            destination.store(vector)

        for segment in builder.for_range(*builder.get_partition_range(segment_count)):
            source = data + get_offset(segment)
            block_row = block.subview(segment)
            prefetch_source = data + get_offset((segment + prefetch_distance).minimum(segment_count - 1))
            for offset in builder.for_range(0, remainder_start, lane_count):
                (prefetch_source + offset).prefetch()
                convert_and_store((source + offset).load_vector(), block_row.subview(offset).pointer)
            with builder.if_then(remainder_start < length):
                (prefetch_source + remainder_start).prefetch()
                remainder = (source + remainder_start).masked_load(builder.make_prefix_mask(length - remainder_start))
                convert_and_store(remainder, block_row.subview(remainder_start).pointer)
        has_non_finite = non_finite_bits.get().reduce_lanes(operator.or_).not_equal(0)
        has_flag = builder.load_field(ContextField.NON_FINITE_FLAG).not_equal(0)
        with builder.if_then(has_non_finite & has_flag):
            builder.load_pointer(ContextField.NON_FINITE_FLAG, INDEX).store_release(builder.make_index(1))


@dataclass(frozen=True)
class StoreRows:
    """output[first_row + r, :] = block[r, :]"""

    target: CpuTarget

    def emit(self, builder: KernelBuilder, width: Value, block: StridedPointer) -> None:
        lane_count = self.target.lane_count
        output = builder.load_pointer(ContextField.OUTPUT) + builder.load_field(ContextField.FIRST_ROW) * width
        row_start, row_stop = builder.get_partition_range(builder.load_field(ContextField.ROW_COUNT))
        for row in builder.for_range(row_start, row_stop):
            block_row = block.subview(row)
            for column in builder.for_range(0, width, lane_count):
                offset = row * width + column
                vector = block_row.subview(column).pointer.load_vector()
                # Masked stores are slow, so a vector may overrun into this partition's later rows, which overwrite it.
                with builder.if_then(offset + lane_count <= row_stop * width):
                    (output + offset).store(vector)
                with builder.if_then(offset + lane_count > row_stop * width):
                    (output + offset).masked_store(vector, builder.make_prefix_mask(width - column))
