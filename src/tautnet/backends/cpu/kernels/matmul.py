"""Matrix multiplication, in tiles of the output whose accumulators stay in registers.

A *strip* is a run of row tiles whose part of `a` fits in the L2 cache. A *panel* is one column of tiles.
"""

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tautnet.backends.cpu.abi import KernelBuilder, StridedPointer
from tautnet.backends.cpu.target import CpuTarget
from tautnet.backends.llvm.builder import Pointer, Value, Variable

type Range = tuple[Value, Value]  # start and stop


def _get_clamped_rows(matrix: StridedPointer, start: Value, count: int, row_count: Value) -> list[StridedPointer]:
    """Return `count` rows from `start`. The last row repeats past `row_count`, so edge tiles need no special code."""
    return [matrix.subview((start + offset).minimum(row_count - 1)) for offset in range(count)]


def _for_each_strip(
    builder: KernelBuilder, batch_sizes: Sequence[Value], tile_count: Value, strip_length: Value, panel_count: Value
) -> Iterator[tuple[list[Value], Range, Range]]:
    """Loop over this partition's work: yield batch indices, at most `strip_length` row tiles, and a range of panels.

    The row tiles of all batches are split among the partitions if each gets two or more. Otherwise the panels are.
    """
    total_tile_count = functools.reduce(operator.mul, batch_sizes, tile_count)
    splits_tiles = total_tile_count >= 2 * builder.partition_count
    tile_start, tile_stop = builder.get_partition_range(total_tile_count)
    panel_start, panel_stop = builder.get_partition_range(panel_count)
    flat_index = Variable(splits_tiles.select(tile_start, 0))
    flat_stop = splits_tiles.select(tile_stop, total_tile_count)
    panel_start = splits_tiles.select(builder.make_index(0), panel_start)
    panel_stop = splits_tiles.select(panel_count, panel_stop)
    for _ in builder.while_loop(lambda: flat_index.get() < flat_stop):
        flat_batch_index = flat_index.get() // tile_count
        first_tile = flat_index.get() % tile_count
        length = (tile_count - first_tile).minimum(strip_length).minimum(flat_stop - flat_index.get())
        batch_indices: list[Value] = []
        for size in reversed(batch_sizes):
            flat_batch_index, batch_index = flat_batch_index // size, flat_batch_index % size
            batch_indices.insert(0, batch_index)
        yield batch_indices, (first_tile, first_tile + length), (panel_start, panel_stop)
        flat_index.set(flat_index.get() + length)


def _pack_strip(builder: KernelBuilder, a: StridedPointer, row_range: Range, k_size: Value) -> StridedPointer:
    """Copy `row_range` of the column-major a[m, k] to the scratch space. In `a`, each k may lie on another page."""
    start, stop = row_range
    lane_count = builder.format.lane_count
    scratch = builder.get_scratch()
    # An odd number of vectors spreads the columns over the cache sets.
    k_stride = ((stop - start).ceil_divide(lane_count) | 1) * lane_count
    for source_offset, packed_offset in builder.for_strided(k_size, a.strides[1], k_stride):
        for row in builder.for_range(0, stop - start, lane_count):
            (scratch + packed_offset + row).store((a.pointer + source_offset + start + row).load_vector())
    return StridedPointer(scratch + (0 - start), (builder.make_index(1), k_stride))


@dataclass(frozen=True)
class BroadcastMatmul:
    """c[batch..., m, n] = Σ a[batch..., m, k...] · b[batch..., k..., n], vectorized along n."""

    target: CpuTarget
    tile_height: int  # rows per tile
    tile_widths: tuple[int, ...]  # vectors per tile row, ascending: one width, or two if the panels are uneven
    accumulate: bool  # whether the product is added to `c`
    packs_left: bool  # whether each strip of `a`, which must then be column-major, is copied to the scratch space

    def emit(
        self,
        builder: KernelBuilder,
        batch_sizes: Sequence[Value],
        sizes: tuple[Value, Value, Value],
        k_sizes: Sequence[Value],
        strip_length: Value,
        operands: tuple[StridedPointer, StridedPointer, StridedPointer],
    ) -> None:
        # `max_vector_count` covers the largest n. A short block of rows uses fewer panels, of the same widths.
        m, n, max_vector_count = sizes
        lane_count = self.target.lane_count
        max_panel_count = max_vector_count.ceil_divide(self.tile_widths[-1])
        panel_count = (n.ceil_divide(lane_count) * max_panel_count).ceil_divide(max_vector_count)
        strips = _for_each_strip(builder, batch_sizes, m.ceil_divide(self.tile_height), strip_length, panel_count)
        for batch_indices, (tile_start, tile_stop), panel_range in strips:
            a, b, c = (operand.subview(*batch_indices) for operand in operands)
            if self.packs_left:
                row_range = (tile_start * self.tile_height, (tile_stop * self.tile_height).minimum(m))
                a = _pack_strip(builder, a, row_range, *k_sizes)
            for panel in builder.for_range(*panel_range):
                # Widths are balanced, wider panels first: a narrow panel would be bound by its accumulators' latency.
                start, stop = ((edge * max_vector_count).ceil_divide(max_panel_count) for edge in (panel, panel + 1))
                b_panel = StridedPointer(b.pointer + start * lane_count, b.strides)
                c_panel = StridedPointer(c.pointer + start * lane_count, c.strides)
                for tile_width in self.tile_widths:
                    with builder.if_then((stop - start).equal(tile_width)):
                        for tile in builder.for_range(tile_start, tile_stop):
                            a_rows = _get_clamped_rows(a, tile * self.tile_height, self.tile_height, m)
                            c_rows = _get_clamped_rows(c_panel, tile * self.tile_height, self.tile_height, m)
                            self._emit_microkernel(builder, a_rows, b_panel, c_rows, k_sizes, tile_width)

    def _emit_microkernel(
        self,
        builder: KernelBuilder,
        a_rows: list[StridedPointer],
        b_panel: StridedPointer,
        c_rows: list[StridedPointer],
        k_sizes: Sequence[Value],
        tile_width: int,
    ) -> None:
        """Compute one tile as a sum of outer products."""
        columns = range(0, tile_width * self.target.lane_count, self.target.lane_count)

        def make_accumulator(c_row: StridedPointer, column: int) -> Variable:
            return Variable((c_row.pointer + column).load_vector() if self.accumulate else builder.make_vector(0))

        accumulators = [[make_accumulator(c_row, column) for column in columns] for c_row in c_rows]
        for outer_k in builder.for_nested(k_sizes[:-1]):
            a_pointers = [a_row.subview(*outer_k).pointer for a_row in a_rows]
            b_pointer = b_panel.subview(*outer_k).pointer
            for a_offset, b_offset in builder.for_strided(k_sizes[-1], a_rows[0].strides[-1], b_panel.strides[-1]):
                b_vectors = [(b_pointer + b_offset + column).load_vector() for column in columns]
                for a_pointer, row_accumulators in zip(a_pointers, accumulators, strict=True):
                    a_broadcast = (a_pointer + a_offset).load().splat()
                    for b_vector, accumulator in zip(b_vectors, row_accumulators, strict=True):
                        accumulator.set(a_broadcast * b_vector + accumulator.get())
        for c_row, row_accumulators in zip(c_rows, accumulators, strict=True):
            for column, accumulator in zip(columns, row_accumulators, strict=True):
                (c_row.pointer + column).store(accumulator.get())


@dataclass(frozen=True)
class DotMatmul:
    """c[batch..., m, n] = Σ a[batch..., m, k...] · b[batch..., n, k...], vectorized along the last k."""

    target: CpuTarget
    tile_height: int  # rows per tile
    tile_width: int  # elements per tile row
    accumulate: bool  # whether the product is added to `c`

    def emit(
        self,
        builder: KernelBuilder,
        batch_sizes: Sequence[Value],
        sizes: tuple[Value, Value],
        k_sizes: Sequence[Value],
        strip_length: Value,
        operands: tuple[StridedPointer, StridedPointer, StridedPointer],
    ) -> None:
        m, n = sizes
        tile_count = m.ceil_divide(self.tile_height)
        panel_count = n.ceil_divide(self.tile_width)
        strips = _for_each_strip(builder, batch_sizes, tile_count, strip_length, panel_count)
        for batch_indices, tile_range, panel_range in strips:
            a, b, c = (operand.subview(*batch_indices) for operand in operands)
            for panel in builder.for_range(*panel_range):
                b_rows = _get_clamped_rows(b, panel * self.tile_width, self.tile_width, n)
                for tile in builder.for_range(*tile_range):
                    a_rows = _get_clamped_rows(a, tile * self.tile_height, self.tile_height, m)
                    dots = self._emit_microkernel(builder, a_rows, b_rows, k_sizes)
                    c_pointers: list[Pointer] = []
                    for c_row in _get_clamped_rows(c, tile * self.tile_height, self.tile_height, m):
                        elements = _get_clamped_rows(c_row, panel * self.tile_width, self.tile_width, n)
                        c_pointers += [element.pointer for element in elements]
                    if self.accumulate:  # all loads precede the stores, since an edge tile repeats elements
                        dots = [dot + c_pointer.load() for dot, c_pointer in zip(dots, c_pointers, strict=True)]
                    for dot, c_pointer in zip(dots, c_pointers, strict=True):
                        c_pointer.store(dot)

    def _emit_microkernel(
        self,
        builder: KernelBuilder,
        a_rows: list[StridedPointer],
        b_rows: list[StridedPointer],
        k_sizes: Sequence[Value],
    ) -> list[Value]:
        """Return the dot product of each of `a_rows` with each of `b_rows`, in row-major order."""
        accumulators = [[Variable(builder.make_vector(0)) for _ in b_rows] for _ in a_rows]
        remainder = k_sizes[-1] % self.target.lane_count
        remainder_start = k_sizes[-1] - remainder

        def accumulate_products(outer_k: Sequence[Value], k: Value, mask: Value | None = None) -> None:
            def load_vector(row: StridedPointer) -> Value:
                vector = (row.subview(*outer_k).pointer + k).load_vector()
                return vector if mask is None else mask.select(vector, 0)

            b_vectors = [load_vector(b_row) for b_row in b_rows]
            for a_row, row_accumulators in zip(a_rows, accumulators, strict=True):
                a_vector = load_vector(a_row)
                for b_vector, accumulator in zip(b_vectors, row_accumulators, strict=True):
                    accumulator.set(a_vector * b_vector + accumulator.get())

        for outer_k in builder.for_nested(k_sizes[:-1]):
            for k in builder.for_range(0, remainder_start, self.target.lane_count):
                accumulate_products(outer_k, k)
        with builder.if_then(remainder > 0):
            mask = builder.make_prefix_mask(remainder)
            for outer_k in builder.for_nested(k_sizes[:-1]):
                accumulate_products(outer_k, remainder_start, mask)
        return [accumulator.get().reduce_lanes(operator.add) for row in accumulators for accumulator in row]
