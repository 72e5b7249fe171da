"""The loop nest of a kernel call: the size of each loop, and each operand's stride in it."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tautnet.backends.cpu.abi import OperandRef
from tautnet.backends.cpu.strided_tensor import StridedTensor
from tautnet.ir.tensor import BatchDim, Shape


class Loop(NamedTuple):
    size: int
    strides: tuple[int, ...]  # one for each operand


def make_unit_loop(operand_count: int) -> Loop:
    """Return a loop of one iteration, for a kernel that needs a loop where the operands have no axis."""
    return Loop(1, (0,) * operand_count)


def _get_broadcast_stride(x: StridedTensor, axis: int, rank: int) -> int:
    """Return the stride of `x` along `axis`, after broadcasting it to `rank` axes."""
    tensor_axis = axis - rank + len(x.shape)
    return x.strides[tensor_axis] if tensor_axis >= 0 and x.shape[tensor_axis] > 1 else 0


def make_axis_loop(shape: Shape, axis: int | None, operands: Sequence[StridedTensor]) -> Loop:
    """Return the loop along `axis` of `operands`, which are broadcast to `shape`."""
    if axis is None:
        return make_unit_loop(len(operands))
    return Loop(shape[axis], tuple(_get_broadcast_stride(x, axis, len(shape)) for x in operands))


def _can_coalesce(outer: Loop, inner: Loop) -> bool:
    if isinstance(outer.size, BatchDim) or isinstance(inner.size, BatchDim):
        return False  # the size is known only at run time
    return outer.strides == tuple(inner.size * stride for stride in inner.strides)


def coalesce_loops(loops: Iterable[Loop], sort_operand: int = -1) -> list[Loop]:
    """Return the fewest equivalent loops, with the smallest stride of the operand at `sort_operand` innermost."""
    ordered = [loop for loop in loops if loop.size > 1]
    ordered.sort(key=lambda loop: -abs(loop.strides[sort_operand]))
    coalesced: list[Loop] = []
    for loop in ordered:
        if coalesced and _can_coalesce(coalesced[-1], loop):
            coalesced[-1] = Loop(coalesced[-1].size * loop.size, loop.strides)
        else:
            coalesced.append(loop)
    return coalesced


def get_sizes(loops: Iterable[Loop]) -> tuple[int, ...]:
    return tuple(loop.size for loop in loops)


def count_iterations(loops: Iterable[Loop]) -> int:
    return math.prod(get_sizes(loops))


def bind_operand(x: StridedTensor, loops: Iterable[Loop], operand_index: int) -> OperandRef:
    """Return `x` as a kernel's operand, with the strides that `loops` hold at `operand_index`."""
    return OperandRef(x.buffer, x.offset, tuple(loop.strides[operand_index] for loop in loops))
