"""Matrix transposition, in square tiles of one vector per row."""

from collections.abc import Sequence
from dataclasses import dataclass

from tautnet.backends.cpu.abi import KernelBuilder, StridedPointer
from tautnet.backends.cpu.target import CpuTarget
from tautnet.backends.llvm.builder import Value


def _transpose_tile(rows: list[Value]) -> None:
    """Transpose `rows` in place: swap the tile's off-diagonal quadrants, then those of each quadrant, and so on."""
    lane_count = len(rows)
    distance = lane_count // 2
    while distance:
        upper_lanes = [lane_count + lane - distance if lane & distance else lane for lane in range(lane_count)]
        lower_lanes = [lane_count + lane if lane & distance else lane + distance for lane in range(lane_count)]
        for index in range(lane_count):
            if not index & distance:
                upper, lower = rows[index], rows[index + distance]
                # The fence compiles to nothing. It stops LLVM's slow search for a way to merge the shuffles.
                rows[index] = upper.shuffle(lower, upper_lanes).call_intrinsic("arithmetic.fence")
                rows[index + distance] = upper.shuffle(lower, lower_lanes).call_intrinsic("arithmetic.fence")
        distance //= 2


@dataclass(frozen=True)
class Transpose:
    """destination[batch..., j, i] = source[batch..., i, j]. `destination` must be padded to whole tiles."""

    target: CpuTarget

    def emit(
        self,
        builder: KernelBuilder,
        batch_sizes: Sequence[Value],
        row_count: Value,
        column_count: Value,
        source: StridedPointer,
        destination: StridedPointer,
    ) -> None:
        lane_count = self.target.lane_count
        for *batch_indices, row_tile in builder.for_partitioned([*batch_sizes, row_count.ceil_divide(lane_count)]):
            matrix = source.subview(*batch_indices)
            transposed = destination.subview(*batch_indices)
            i = row_tile * lane_count
            rows = [matrix.subview((i + offset).minimum(row_count - 1)).pointer for offset in range(lane_count)]
            for j in builder.for_range(0, column_count, lane_count):
                output = transposed.subview(j).pointer + i
                vectors = [(row + j).load_vector() for row in rows]
                _transpose_tile(vectors)
                for vector in vectors:
                    output.store(vector)
                    output += transposed.strides[0]
