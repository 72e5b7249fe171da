"""Worker threads that run partitions of a program's calls. Each calling thread has its own pool; idle workers exit."""

import atexit
import ctypes
import functools
import os
import sys
import threading
import time
from collections.abc import Callable

import numpy as np

from tautnet.backends.cpu.runner import CONTROL_LINE_WORDS, ControlBlock, get_worker_loop
from tautnet.backends.cpu.target import CpuTarget

MIN_CYCLES_PER_THREAD = 75_000  # in one program; with fewer, moving data between cores costs more than it saves
MIN_CYCLES_TO_START_WORKERS = 1_500_000  # in one run or one burst of runs; starting a worker takes 10% of that
MAX_BURST_GAP_SECONDS = 0.001  # between two runs of one burst
SUSPENSION_FACTOR = 20  # workers that slowed a run down are suspended for this multiple of the time lost
MAX_SUSPENSION_SECONDS = 0.1


@functools.cache
def _get_yield_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class WorkerPool:
    """A control block for up to `max_thread_count` threads, including the main thread, and the workers that poll it."""

    def __init__(self, max_thread_count: int) -> None:
        self.max_thread_count = max_thread_count
        self._workers: dict[int, threading.Thread] = {}  # by partition index
        words = np.zeros((max_thread_count + 1) * CONTROL_LINE_WORDS, np.int64)
        alignment_offset = -words.ctypes.data // words.itemsize % CONTROL_LINE_WORDS
        self._control_block = words[alignment_offset:]
        self._control_block[ControlBlock.THREAD_COUNT] = 1
        self.address: int = self._control_block.ctypes.data
        self._burst_cycles = 0.0
        self._last_run_time = 0.0
        self.suspended_until = 0.0
        self.max_suspended_cycles = 0.0  # larger programs use the workers even during a suspension

    def _should_start_workers(self, total_cycles: float) -> bool:
        """Add a run of `total_cycles` to the current burst, and return whether starting workers pays off."""
        now = time.perf_counter()
        if now - self._last_run_time >= MAX_BURST_GAP_SECONDS:
            self._burst_cycles = 0.0
        self._burst_cycles += total_cycles
        self._last_run_time = now
        if total_cycles >= MIN_CYCLES_TO_START_WORKERS:
            return True
        if self._burst_cycles < MIN_CYCLES_TO_START_WORKERS:
            return False
        # Concurrent bursts of short runs, as in a server, already occupy the cores.
        return all(pool is self for pool in _pools_by_worker.copy().values())

    def start_workers(self, target: CpuTarget, thread_count: int, total_cycles: float) -> bool:
        """Start the missing workers if that pays off, and return whether `thread_count` threads are available."""
        workers = self._workers
        missing = [index for index in range(1, thread_count) if not (index in workers and workers[index].is_alive())]
        if missing and not self._should_start_workers(total_cycles):
            return False
        for partition_index in missing:
            self._control_block[ControlBlock.YIELD] = _get_yield_address()
            self._control_block[ControlBlock.STOP_REQUESTED] = 0
            arguments = (get_worker_loop(target), partition_index)
            workers[partition_index] = threading.Thread(target=self._run_worker, args=arguments, daemon=True)
            workers[partition_index].start()
        self._control_block[ControlBlock.THREAD_COUNT] = thread_count
        return True

    def _run_worker(self, worker_loop: Callable[..., int], partition_index: int) -> None:
        _pools_by_worker[threading.current_thread()] = self  # keeps the control block alive
        worker_loop(self.address, partition_index)
        del _pools_by_worker[threading.current_thread()]

    def stop_workers(self) -> None:
        self._control_block[ControlBlock.STOP_REQUESTED] = 1
        for worker in list(self._workers.values()):
            if worker.is_alive():
                worker.join()


_SINGLE_THREAD_POOL = WorkerPool(1)
SINGLE_THREAD_CONTROL_BLOCK = _SINGLE_THREAD_POOL.address
_pools_by_worker: dict[threading.Thread, WorkerPool] = {}
_local = threading.local()


def get_control_block(target: CpuTarget, thread_count: int, program_cycles: float, total_cycles: float) -> int:
    """Return the address of the control block for a run on up to `thread_count` threads, starting workers if needed.

    `program_cycles` is the estimated cost of one task, and `total_cycles` that of all remaining tasks.
    """
    if thread_count < 2 or program_cycles < 2 * MIN_CYCLES_PER_THREAD:
        return SINGLE_THREAD_CONTROL_BLOCK
    pool: WorkerPool = getattr(_local, "pool", _SINGLE_THREAD_POOL)
    thread_count = min(thread_count, int(program_cycles // MIN_CYCLES_PER_THREAD))
    if pool.max_thread_count < thread_count:
        pool = _local.pool = WorkerPool(thread_count)
    if program_cycles <= pool.max_suspended_cycles and time.perf_counter() < pool.suspended_until:
        return SINGLE_THREAD_CONTROL_BLOCK
    return pool.address if pool.start_workers(target, thread_count, total_cycles) else SINGLE_THREAD_CONTROL_BLOCK


def suspend_workers(program_cycles: float, seconds_lost: float) -> None:
    """Make the calling thread run programs of up to `program_cycles` alone, for a multiple of `seconds_lost`."""
    pool: WorkerPool = _local.pool
    pool.suspended_until = time.perf_counter() + min(SUSPENSION_FACTOR * seconds_lost, MAX_SUSPENSION_SECONDS)
    pool.max_suspended_cycles = program_cycles


def stop_workers() -> None:
    """Stop the calling thread's workers, and wait for them to exit."""
    getattr(_local, "pool", _SINGLE_THREAD_POOL).stop_workers()


@atexit.register
def _stop_all_workers() -> None:
    """Stop every pool's workers, which would otherwise read their control block after Python frees it."""
    for pool in set(_pools_by_worker.copy().values()):
        pool.stop_workers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=stop_workers, after_in_child=_pools_by_worker.clear)
