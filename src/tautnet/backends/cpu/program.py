"""From a list of kernel calls to a program: allocate their buffers, compile and link."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tautnet.backends.cpu.abi import Argument, Buffer, ContextField, Kernel, compile_kernels, pack_arguments
from tautnet.backends.cpu.layout import Layout
from tautnet.backends.cpu.runner import CALL_HEADER_WORDS

MIN_PARALLEL_CYCLES = 3_000  # handing a partition to another thread takes several hundred cycles
CALL_OVERHEAD_CYCLES = 50


@dataclass
class KernelCall:
    kernel: Kernel
    arguments: tuple[Argument, ...]
    reads: Sequence[Buffer]
    writes: Sequence[Buffer]
    cycles: float  # the cost model's estimate
    in_place_candidates: Sequence[Buffer] = ()  # inputs whose memory a new first output may reuse


def allocate_buffers(calls: Sequence[KernelCall], layout: Layout) -> int:
    """Assign the `byte_offset` of each buffer in the arena, by liveness, and return the arena's size in bytes."""
    last_use: dict[Buffer, KernelCall] = {}
    for call in calls:
        for buffer in (*call.reads, *call.writes):
            if buffer.base == ContextField.ARENA:
                last_use[buffer] = call

    # A stack for each size, since the memory that was freed last is still in cache.
    free_offsets: defaultdict[int, list[int]] = defaultdict(list)
    live_buffers: set[Buffer] = set()
    arena_bytes = 0
    for call in calls:
        for buffer in call.writes:
            if buffer not in last_use or buffer in live_buffers:
                continue
            byte_count = layout.count_bytes(buffer)
            reusable = [x for x in call.in_place_candidates if x in live_buffers and last_use[x] is call]
            if reusable and buffer is call.writes[0]:
                buffer.byte_offset = reusable[0].byte_offset
                live_buffers.remove(reusable[0])
            elif free_offsets[byte_count]:
                buffer.byte_offset = free_offsets[byte_count].pop()
            else:
                buffer.byte_offset = arena_bytes
                arena_bytes += byte_count
            live_buffers.add(buffer)
        for buffer in (*call.writes, *call.reads):
            if buffer in live_buffers and last_use[buffer] is call:
                live_buffers.remove(buffer)
                free_offsets[layout.count_bytes(buffer)].append(buffer.byte_offset)
    return arena_bytes


class Program:
    """Kernel calls in the runner's format. They hold no arena address, so threads can run one program concurrently.

    `referenced` holds the objects whose addresses appear in the calls, which the program keeps alive.
    """

    def __init__(self, calls: Sequence[KernelCall], layout: Layout, referenced: Sequence[object]) -> None:
        self.arena_bytes = allocate_buffers(calls, layout)
        self.cycles = sum(call.cycles + CALL_OVERHEAD_CYCLES for call in calls)
        functions = compile_kernels([(call.kernel, call.arguments) for call in calls])
        words = []
        for call, function in zip(calls, functions, strict=True):
            arguments = pack_arguments(call.arguments, layout.target.itemsize)
            is_parallel = call.cycles > MIN_PARALLEL_CYCLES
            words += [function.address, CALL_HEADER_WORDS + len(arguments), is_parallel, *arguments]
        self._words = np.array([*words, 0], np.int64)
        self.address = self._words.ctypes.data
        self._referenced = (set(functions), referenced)
