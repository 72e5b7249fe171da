"""The lowering of an einsum to the matmul kernel, tile shape and cache blocking that the cost model prefers."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from tautnet.backends.cpu.abi import SCRATCH_BYTES
from tautnet.backends.cpu.allocation import CACHE_LINE_BYTES
from tautnet.backends.cpu.kernels.matmul import BroadcastMatmul, DotMatmul
from tautnet.backends.cpu.layout import LARGE_BYTES, find_contiguous_axis, supports_vector_stores
from tautnet.backends.cpu.lowering.elementwise import CallList
from tautnet.backends.cpu.lowering.loops import (
    Loop,
    bind_operand,
    coalesce_loops,
    count_iterations,
    get_sizes,
    make_unit_loop,
)
from tautnet.backends.cpu.program import KernelCall
from tautnet.backends.cpu.strided_tensor import StridedTensor
from tautnet.backends.cpu.target import CpuTarget
from tautnet.ir.tensor import BatchDim, Shape

STRIP_BYTES = 128 << 10  # of the left operand, which stay in the L2 cache while the right operand streams through
K_BLOCK_BYTES = 1024  # a long k axis is split into blocks of this size, so that the right operand stays in L2 too
MAX_PACKED_DEPTH = (SCRATCH_BYTES - STRIP_BYTES) // (2 * CACHE_LINE_BYTES)  # each k adds up to two vectors of padding

# The cost model.
_FMAS_PER_CYCLE = 2
_MIN_ACCUMULATORS = 8  # to keep the FMA pipelines full
_DOT_CYCLES_PER_OUTPUT = 5  # for the horizontal sum
_DOT_COST_FACTOR = 1.2
_MEMORY_BYTES_PER_CYCLE = 6  # from beyond the L2 cache, weighted for how much a second core's cache helps
_MAX_TRANSPOSED_COST_RATIO = 0.93  # a transposed output must win by this margin, since it may need further kernels

_A, _B, _C = range(3)  # indices into `Loop.strides`
_UNIT_LOOP = make_unit_loop(3)


class EinsumOperand(NamedTuple):
    letters: str  # one for each axis
    tensor: StridedTensor

    def get_stride(self, letter: str) -> int:
        return self.tensor.strides[self.letters.index(letter)] if letter in self.letters else 0

    def add_offset(self, offset: int) -> EinsumOperand:
        return EinsumOperand(self.letters, replace(self.tensor, offset=self.tensor.offset + offset))

    @property
    def contiguous_letter(self) -> str:
        """The letter of the contiguous axis, or "" if there is none."""
        axis = find_contiguous_axis(self.tensor)
        return "" if axis is None else self.letters[axis]


class _MatmulLoops(NamedTuple):
    batch: list[Loop]
    m: Loop
    n: Loop
    k: list[Loop]


class _Strategy(NamedTuple):
    cycles: float
    append_calls: Callable[[str, float], None]  # takes the vector letter and the cycles
    vector_letter: str


def _pop_longest_loop(loops: list[Loop], invariant_operand: int) -> Loop:
    """Remove and return the longest of `loops` in which `invariant_operand` has stride 0, or return a unit loop."""
    candidates = [loop for loop in loops if loop.strides[invariant_operand] == 0]
    if not candidates:
        return _UNIT_LOOP
    longest = max(candidates, key=lambda loop: loop.size)
    loops.remove(longest)
    return longest


def _select_broadcast_tile(target: CpuTarget, m: int, n: int) -> tuple[int, tuple[int, ...]]:
    """Return `tile_height` and `tile_widths` for `BroadcastMatmul`."""
    vector_count = target.count_vectors(n)
    max_width = target.register_count // (4 if m <= 2 else 8)
    panel_count = -(-vector_count // max_width)
    width = -(-vector_count // panel_count)

    def estimate_cost(height: int) -> int:
        # Each k is bound by its FMAs, its loads or the FMA latency, and each tile has some overhead.
        tile_count = -(-m // height)
        return tile_count * (max(height * width, height + width, _MIN_ACCUMULATORS) + 1)

    heights = [height for height in (1, 2, 4, 5, 6, 8) if height * width + width < target.register_count]
    return min(heights, key=estimate_cost), tuple(sorted({vector_count // panel_count, width}))


def _select_dot_tile(target: CpuTarget, m: int, n: int) -> tuple[int, int]:
    """Return `tile_height` and `tile_width` for `DotMatmul`."""

    def estimate_cost(tile_shape: tuple[int, int]) -> float:
        height, width = tile_shape
        tile_count = -(-m // height) * -(-n // width)
        return tile_count * (max(height * width, _MIN_ACCUMULATORS) + (height + width) / 2)

    sizes = (1, 2, 3, 4, 5, 8)
    tile_shapes = [
        (height, width)
        for height, width in itertools.product(sizes, sizes)
        if height * width + width + 1 < target.register_count
    ]
    return min(tile_shapes, key=estimate_cost)


class MatmulPlan:
    """The cheapest way to compute c = a · b, or c += a · b with `accumulate`."""

    def __init__(self, calls: CallList, a: EinsumOperand, b: EinsumOperand, c: EinsumOperand, accumulate: bool) -> None:
        self._calls = calls
        self._target = calls.target
        self._accumulate = accumulate
        self.a = a
        self.b = b
        self.c = c
        self._sizes = dict(zip(a.letters + b.letters, a.tensor.shape + b.tensor.shape, strict=True))
        self._summed_letters = [letter for letter in self._sizes if letter not in c.letters]

    @functools.cached_property
    def _best_strategy(self) -> _Strategy | None:
        a, b, c = self.a, self.b, self.c
        strategies = []
        n_letter = c.contiguous_letter
        is_in_one_input = (n_letter in a.letters) != (n_letter in b.letters)
        if n_letter and is_in_one_input and supports_vector_stores(c.tensor, c.letters.index(n_letter)):
            cycles = self._estimate_compute_cycles(n_letter, cycles_per_output=0)
            strategies.append(_Strategy(cycles, self._append_broadcast_calls, n_letter))
        contracted_letters = set(self._summed_letters).intersection(a.letters, b.letters)
        for k_letter in sorted({a.contiguous_letter, b.contiguous_letter} & contracted_letters):
            cycles = _DOT_COST_FACTOR * self._estimate_compute_cycles(k_letter, _DOT_CYCLES_PER_OUTPUT)
            strategies.append(_Strategy(cycles, self._append_dot_call, k_letter))
        return min(strategies, key=lambda strategy: strategy.cycles, default=None)

    @property
    def cycles(self) -> float:
        """The estimated cost, which is infinite if neither kernel supports these operands."""
        return self._best_strategy.cycles if self._best_strategy else math.inf

    def append_calls(self) -> None:
        strategy = self._best_strategy
        assert strategy is not None
        strategy.append_calls(strategy.vector_letter, max(strategy.cycles, self._estimate_memory_cycles()))

    def _estimate_compute_cycles(self, vector_letter: str, cycles_per_output: float) -> float:
        """Return the cycles of a kernel that is vectorized along `vector_letter`, with any transposes that it needs."""
        fma_count = 1
        output_count = 1
        for letter, size in self._sizes.items():
            fma_count *= self._target.count_vectors(size) if letter == vector_letter else size
            if letter in self.c.letters:
                output_count *= size
        copy_cycles = sum(
            self._calls.estimate_copy_cycles(x.tensor, x.letters.index(vector_letter))
            for x in (self.a, self.b)
            if vector_letter in x.letters
        )
        return fma_count / _FMAS_PER_CYCLE + output_count * cycles_per_output + copy_cycles

    def _estimate_memory_cycles(self) -> float:
        """Return the cycles to read an operand that does not fit in the L2 cache, which dominate for few rows."""
        element_count = max(min(math.prod(x.tensor.shape), x.tensor.buffer.size) for x in (self.a, self.b))
        byte_count = element_count * self._target.itemsize
        return byte_count / _MEMORY_BYTES_PER_CYCLE if byte_count > LARGE_BYTES else 0

    def _make_contiguous(self, x: EinsumOperand, letter: str) -> EinsumOperand:
        return EinsumOperand(x.letters, self._calls.make_contiguous(x.tensor, x.letters.index(letter)))

    def _make_loops(self, letters: Iterable[str], a: EinsumOperand, b: EinsumOperand) -> list[Loop]:
        return [
            Loop(self._sizes[letter], (a.get_stride(letter), b.get_stride(letter), self.c.get_stride(letter)))
            for letter in letters
        ]

    def _append_broadcast_calls(self, n_letter: str, cycles: float) -> None:
        """Append one `BroadcastMatmul` for each block of k."""
        a, b = (self.a, self.b) if n_letter in self.b.letters else (self.b, self.a)
        b = self._make_contiguous(b, n_letter)
        batch_loops = coalesce_loops(self._make_loops(self.c.letters.replace(n_letter, ""), a, b))
        m = _pop_longest_loop(batch_loops, invariant_operand=_B)
        (n,) = self._make_loops(n_letter, a, b)
        k_loops = coalesce_loops(self._make_loops(self._summed_letters, a, b), sort_operand=_B) or [_UNIT_LOOP]
        k = k_loops[0]
        tile_height, tile_widths = _select_broadcast_tile(self._target, m.size, n.size)

        itemsize = self._target.itemsize
        is_large = len(k_loops) == 1 and m.size * k.size * itemsize > LARGE_BYTES
        block_count = 1
        if is_large and not isinstance(k.size, BatchDim):
            block_count = max(k.size * itemsize // K_BLOCK_BYTES, 1)
        for block_index in range(block_count):
            start = k.size * block_index // block_count
            stop = k.size * (block_index + 1) // block_count
            kernel = BroadcastMatmul(
                self._target,
                tile_height,
                tile_widths,
                accumulate=self._accumulate or start > 0,
                packs_left=is_large and m.strides[_A] == 1 and stop - start <= MAX_PACKED_DEPTH,
            )
            block_k_loops = k_loops if block_count == 1 else [Loop(stop - start, k.strides)]
            a_block = a.add_offset(start * k.strides[_A])
            b_block = b.add_offset(start * k.strides[_B])
            loops = _MatmulLoops(batch_loops, m, n, block_k_loops)
            self._append_call(kernel, a_block, b_block, loops, cycles / block_count)

    def _append_dot_call(self, k_letter: str, cycles: float) -> None:
        a = self._make_contiguous(self.a, k_letter)
        b = self._make_contiguous(self.b, k_letter)
        batch_loops = coalesce_loops(self._make_loops(self.c.letters, a, b))
        m = _pop_longest_loop(batch_loops, invariant_operand=_B)
        n = _pop_longest_loop(batch_loops, invariant_operand=_A)
        outer_k_letters = [letter for letter in self._summed_letters if letter != k_letter]
        k_loops = coalesce_loops(self._make_loops(outer_k_letters, a, b), sort_operand=_B)
        k_loops += self._make_loops(k_letter, a, b)
        tile_height, tile_width = _select_dot_tile(self._target, m.size, n.size)
        kernel = DotMatmul(self._target, tile_height, tile_width, self._accumulate)
        self._append_call(kernel, a, b, _MatmulLoops(batch_loops, m, n, k_loops), cycles)

    def _append_call(
        self,
        kernel: BroadcastMatmul | DotMatmul,
        a: EinsumOperand,
        b: EinsumOperand,
        loops: _MatmulLoops,
        cycles: float,
    ) -> None:
        c = self.c
        sizes = [loops.m.size, loops.n.size]
        if isinstance(kernel, DotMatmul):
            n_loops = [loops.n]
        else:
            n_loops = []  # n is the vector axis, whose stride is 1
            sizes.append(self._target.count_vectors(loops.n.size))
        operand_refs = (
            bind_operand(a.tensor, [*loops.batch, loops.m, *loops.k], _A),
            bind_operand(b.tensor, [*loops.batch, *n_loops, *loops.k], _B),
            bind_operand(c.tensor, [*loops.batch, loops.m, *n_loops], _C),
        )
        a_tile_bytes = kernel.tile_height * count_iterations(loops.k) * self._target.itemsize
        strip_length = max(1, STRIP_BYTES // a_tile_bytes)
        arguments = (get_sizes(loops.batch), tuple(sizes), get_sizes(loops.k), strip_length, operand_refs)
        reads = [a.tensor.buffer, b.tensor.buffer]
        if kernel.accumulate:
            reads.append(c.tensor.buffer)
        self._calls.append(KernelCall(kernel, arguments, reads, writes=[c.tensor.buffer], cycles=cycles))


def select_matmul_plan(calls: CallList, a: EinsumOperand, b: EinsumOperand, letters: str, shape: Shape) -> MatmulPlan:
    """Return the plan for a new output with `letters` and `shape`, in the default layout or the transposed one.

    With many inputs and few outputs, transposing the output is cheaper than transposing an operand.
    """

    def make_plan(minor_axis: int | None) -> MatmulPlan:
        output = EinsumOperand(letters, calls.layout.allocate(shape, minor_axis))
        return MatmulPlan(calls, a, b, output, accumulate=False)

    default_axis = calls.layout.select_minor_axis(shape)
    default_plan = make_plan(default_axis)
    if len(shape) != 2 or default_axis is None or shape[1 - default_axis] == 1:
        return default_plan
    transposed_plan = make_plan(1 - default_axis)
    transposed_cycles = transposed_plan.cycles + calls.estimate_copy_cycles(transposed_plan.c.tensor, default_axis)
    return transposed_plan if transposed_cycles < _MAX_TRANSPOSED_COST_RATIO * default_plan.cycles else default_plan
