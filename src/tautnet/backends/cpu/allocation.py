"""Host memory for the kernels."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

CACHE_LINE_BYTES = 64
PAGE_BYTES = 4096
PREFAULT_CHUNK_BYTES = 32 << 20


def allocate_aligned(byte_count: int) -> NDArray[np.uint8]:
    """Return `byte_count` zero bytes that start on a cache line. Arenas, parameters and constants are allocated so."""
    unaligned = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -unaligned.ctypes.data % CACHE_LINE_BYTES
    return unaligned[start : start + byte_count]


def prefault_pages(memory: NDArray[np.uint8]) -> None:
    """Trigger the page faults of a large new allocation now. Inside native code, they would delay Ctrl-C."""
    for start in range(0, memory.size - PREFAULT_CHUNK_BYTES, PREFAULT_CHUNK_BYTES):
        memory[start : start + PREFAULT_CHUNK_BYTES : PAGE_BYTES] = 0


def get_address(array: NDArray[Any]) -> int:
    """Return `array.ctypes.data`, faster: that attribute would take 25% of the time of predicting one row."""
    if array.size and array.flags.carray:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    return array.ctypes.data
