"""Host memory that detects out-of-bounds access: a protected page on one side, and canary bytes on the other."""

import contextlib
import ctypes
import functools
import mmap
import sys

import numpy as np
import pytest

from tautnet.backends.cpu import allocation, execute

NAN_BYTE = 0xFF  # repeated, it is a NaN in both float32 and float64
PAGE_BYTES = mmap.PAGESIZE
WINDOWS_PAGE_NOACCESS = 1


def _protect_page(address):
    pointer = ctypes.c_void_p(address)
    if sys.platform == "win32":
        old_protection = ctypes.byref(ctypes.c_uint32())
        assert ctypes.windll.kernel32.VirtualProtect(pointer, PAGE_BYTES, WINDOWS_PAGE_NOACCESS, old_protection)
    else:
        assert ctypes.CDLL(None).mprotect(pointer, ctypes.c_size_t(PAGE_BYTES), 0) == 0


class GuardedAllocator:
    def __init__(self):
        self.canaries = []

    def allocate(self, byte_count, fill_byte=0, at_end=True):
        """Return `byte_count` bytes between two protected pages, adjacent to the second if `at_end`, else the first."""
        usable_bytes = -(-byte_count // PAGE_BYTES) * PAGE_BYTES
        pages = np.frombuffer(mmap.mmap(-1, usable_bytes + 2 * PAGE_BYTES), np.uint8)
        _protect_page(pages.ctypes.data)
        _protect_page(pages.ctypes.data + PAGE_BYTES + usable_bytes)
        usable = pages[PAGE_BYTES : PAGE_BYTES + usable_bytes]
        if at_end:
            canary, memory = np.split(usable, [usable_bytes - byte_count])
        else:
            memory, canary = np.split(usable, [byte_count])
        memory[:] = fill_byte
        canary[:] = NAN_BYTE
        self.canaries.append(canary)
        return memory

    def copy(self, array, at_end=True):
        """Return a read-only copy of `array` in guarded memory."""
        guarded_copy = self.allocate(array.nbytes, at_end=at_end).view(array.dtype).reshape(array.shape)
        guarded_copy[...] = array
        guarded_copy.flags.writeable = False
        return guarded_copy

    def allocate_arena(self, byte_count):
        memory = self.allocate(byte_count, NAN_BYTE)
        return memory, memory.ctypes.data


@contextlib.contextmanager
def guard_allocations(fill_byte=0):
    """Guard the CPU back end's allocations, and give each run a new arena of the exact size, filled with NaN.

    Parameter buffers and constants start as `fill_byte`.
    """
    allocator = GuardedAllocator()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(allocation, "allocate_aligned", functools.partial(allocator.allocate, fill_byte=fill_byte))
        patch.setattr(execute, "_get_arena", allocator.allocate_arena)
        yield allocator
    assert all((canary == NAN_BYTE).all() for canary in allocator.canaries), "a kernel wrote outside its memory"


def poison_padding(buffer):
    """Fill the padding of a `CpuParameterBuffer` with NaN."""
    arrays = buffer.read()
    buffer.memory[:] = NAN_BYTE
    buffer.write(arrays)
