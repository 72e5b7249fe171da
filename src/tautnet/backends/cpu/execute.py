"""Running tasks on the native runner, in time slices that are short enough for Ctrl-C."""

import ctypes
import functools
import math
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tautnet.backends.cpu import allocation
from tautnet.backends.cpu.abi import SCRATCH_BYTES, ContextField
from tautnet.backends.cpu.program import Program
from tautnet.backends.cpu.runner import RESULT_COUNT, get_runner
from tautnet.backends.cpu.target import CpuTarget
from tautnet.backends.cpu.thread_pool import SINGLE_THREAD_CONTROL_BLOCK, get_control_block, suspend_workers
from tautnet.common.limits import check_memory
from tautnet.common.threads import raise_if_cancelled

SLICE_SECONDS = 0.01
# Later slices are sized by measured time, since the cost model is far too low for sparse rows with many entries.
FIRST_SLICE_CYCLES = 1_000_000
MAX_SLICE_GROWTH = 16
MAX_CACHED_ARENA_BYTES = 64 << 20

_Context = ctypes.c_int64 * len(ContextField)
_local = threading.local()


def _get_arena(byte_count: int) -> tuple[NDArray[np.uint8], int]:
    """Return this thread's arena and its address. No data in it outlives a task, so all programs reuse it."""
    arena: tuple[NDArray[np.uint8], int] | None = getattr(_local, "arena", None)
    if arena is None or arena[0].size < byte_count:
        check_memory(byte_count, "A block of rows in this network", "Use smaller layers or a smaller batch.")
        memory = allocation.allocate_aligned(byte_count)
        allocation.prefault_pages(memory)
        arena = (memory, memory.ctypes.data)
        _local.arena = arena if byte_count <= MAX_CACHED_ARENA_BYTES else None
    return arena


class TaskList:
    """Tasks that one thread at a time can run repeatedly. A task is one of `programs` on one block of rows.

    `tasks` has the columns of `TaskField`. Each task has one row of `hyperparameters`, and `microbatch_count` rows
    of results.
    """

    def __init__(
        self,
        target: CpuTarget,
        programs: Sequence[Program],
        tasks: NDArray[np.int64],
        hyperparameters: NDArray[Any] | None = None,
        microbatch_count: int = 1,
    ) -> None:
        self._target = target
        self._task_count = len(tasks)
        self._microbatch_count = microbatch_count
        self._referenced = (programs, tasks, hyperparameters)  # native code holds their addresses
        self._task_cycles = max([program.cycles for program in programs])
        self._arena_bytes = max([program.arena_bytes for program in programs])
        self._results = np.zeros((len(tasks) * microbatch_count, RESULT_COUNT), target.dtype)
        self._context = _Context()
        self._context[ContextField.RESULTS] = allocation.get_address(self._results)
        hyperparameter_stride = 0
        if hyperparameters is not None:
            self._context[ContextField.HYPERPARAMETERS] = allocation.get_address(hyperparameters)
            hyperparameter_stride = hyperparameters.shape[1]
        result_stride = microbatch_count * RESULT_COUNT
        self._run_slice = functools.partial(
            get_runner(target),
            ctypes.addressof(self._context),
            allocation.get_address(tasks),
            hyperparameter_stride,
            result_stride,
        )

    def run(self, addresses: Mapping[ContextField, int], thread_count: int = 1) -> NDArray[Any]:
        """Return the loss and penalty of each microbatch. From the first task whose loss is not finite, all are NaN."""
        context = self._context
        for field, address in addresses.items():
            context[field] = address
        _arena_memory, arena_address = _get_arena(self._arena_bytes + thread_count * SCRATCH_BYTES)
        context[ContextField.ARENA] = arena_address
        context[ContextField.SCRATCH] = arena_address + self._arena_bytes

        task_count = self._task_count
        task_cycles = self._task_cycles
        slice_length = int(FIRST_SLICE_CYCLES // task_cycles) + 1
        # Short tasks can be slower on two cores than on one, as when the cores share no cache. To detect that, a long
        # run times its first slice on one thread.
        measures_speedup = slice_length > 2 and task_count > 10 * slice_length
        serial_task_seconds = math.inf
        start = 0
        while True:
            raise_if_cancelled()
            slice_thread_count = 1 if measures_speedup and start == 0 else thread_count
            remaining_cycles = task_cycles * (task_count - start)
            control_block = get_control_block(self._target, slice_thread_count, task_cycles, remaining_cycles)
            stop = min(start + slice_length, task_count)
            start_time = time.perf_counter()
            completed_count = self._run_slice(start, stop, control_block)
            seconds = time.perf_counter() - start_time

            if measures_speedup:
                seconds_lost = seconds - serial_task_seconds * (stop - start)
                if control_block == SINGLE_THREAD_CONTROL_BLOCK:
                    serial_task_seconds = seconds / (stop - start)
                elif seconds_lost > 0:
                    suspend_workers(task_cycles, seconds_lost)
            if completed_count < stop:
                self._results[completed_count * self._microbatch_count :] = np.nan
                return self._results
            if stop == task_count:
                return self._results
            start = stop
            slice_length = int(slice_length * SLICE_SECONDS / max(seconds, SLICE_SECONDS / MAX_SLICE_GROWTH)) or 1
