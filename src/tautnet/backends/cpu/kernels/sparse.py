"""Matrix multiplication with a sparse left operand: a CSR matrix, or category codes read as one-hot rows."""

from collections.abc import Iterator
from dataclasses import dataclass

from tautnet.backends.cpu.abi import ContextField, KernelBuilder, StridedPointer
from tautnet.backends.cpu.kernels.rows import make_row_lookup
from tautnet.backends.cpu.target import CpuTarget
from tautnet.backends.llvm.builder import INDEX, Value


def _for_each_nonzero(
    builder: KernelBuilder, row: Value, feature_count: Value, codes: tuple[StridedPointer, ...]
) -> Iterator[tuple[Value, Value]]:
    """Yield the feature index and the broadcast value of each stored entry of `row`.

    `codes` holds one operand for one-hot rows, and none for the CSR features. A code out of range is read as 0.
    """
    if codes:
        code = builder.call(INDEX, "@llvm.fptosi.sat", codes[0].subview(row).pointer.load())
        yield ((code >= 0) & (code < feature_count)).select(code, 0), builder.make_vector(1)
        return
    indptr = builder.load_pointer(ContextField.SPARSE_INDPTR, INDEX)
    look_up_row = make_row_lookup(builder)
    row_bounds = indptr + look_up_row(row)
    indices = builder.load_pointer(ContextField.SPARSE_INDICES, "i32")
    data = builder.load_pointer(ContextField.FEATURES)
    for entry in builder.for_range(row_bounds.load(), (row_bounds + 1).load()):
        yield (indices + entry).load().cast("sext", INDEX), (data + entry).load().splat()


@dataclass(frozen=True)
class SparseMatmul:
    """block[r, :] += x[r, i] · table[i, :], or with `scatter`, table[i, :] += x[r, i] · block[r, :]"""

    target: CpuTarget
    scatter: bool

    def emit(
        self,
        builder: KernelBuilder,
        feature_count: Value,
        width: Value,
        codes: tuple[StridedPointer, ...],
        table: StridedPointer,
        block: StridedPointer,
    ) -> None:
        row_count = builder.load_field(ContextField.ROW_COUNT)
        # The output's rows are partitioned, so that no two threads add to the same one.
        start, stop = builder.get_partition_range(feature_count if self.scatter else row_count)
        row_range = (0, row_count) if self.scatter else (start, stop)
        for row in builder.for_range(*row_range):
            for feature, value in _for_each_nonzero(builder, row, feature_count, codes):
                block_row = block.subview(row)
                table_row = table.subview(feature)
                input_row, output_row = (block_row, table_row) if self.scatter else (table_row, block_row)
                output_index = feature if self.scatter else row
                with builder.if_then((output_index >= start) & (output_index < stop)):
                    for column in builder.for_range(0, width, self.target.lane_count):
                        output = output_row.subview(column).pointer
                        output.store(value * input_row.subview(column).pointer.load_vector() + output.load_vector())
