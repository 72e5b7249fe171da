"""Row permutations for many epochs at once. For a small network, NumPy's shuffle would take 10% of training time."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tautnet.backends.cpu.runner import compile_function
from tautnet.backends.cpu.target import get_host_target
from tautnet.backends.llvm.builder import INDEX, POINTER, IRBuilder, Pointer, Value

_SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15 - 2**64


def _mix_bits(x: Value) -> Value:
    """Apply SplitMix64's output function."""
    x = (x ^ (x >> 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    x = (x ^ (x >> 27)) * (0x94D049BB133111EB - 2**64)
    return x ^ (x >> 31)


@functools.cache
def _compile_shuffle() -> Callable[..., int]:
    builder = IRBuilder(get_host_target(8), [POINTER, POINTER, INDEX, INDEX, INDEX, INDEX])
    permutations = Pointer(builder.parameters[0], INDEX)
    row_indices = Pointer(builder.parameters[1], INDEX)
    row_count, seed, first_epoch, epoch_count = builder.parameters[2:]
    for epoch in builder.for_range(0, epoch_count):
        permutation = permutations + epoch * row_count
        epoch_seed = _mix_bits(_mix_bits(seed + 1) + first_epoch + epoch)
        for i in builder.for_range(0, row_count):  # the inside-out Fisher–Yates shuffle
            random_bits = _mix_bits(epoch_seed + i * _SPLITMIX_INCREMENT) >> 32
            j = (random_bits * (i + 1)) >> 32
            (permutation + i).store((permutation + j).load())
            (permutation + j).store((row_indices + i).load())
    return compile_function(builder)


def generate_permutations(row_indices: NDArray[np.int64], seed: int, epochs: range) -> NDArray[np.int64]:
    """Return one permutation of `row_indices` for each of `epochs`, in shape (epochs, rows).

    A permutation depends only on `seed` and the epoch's index, so training can be resumed.
    """
    row_indices = np.ascontiguousarray(row_indices, np.int64)
    permutations = np.empty((len(epochs), row_indices.size), np.int64)
    shuffle = _compile_shuffle()
    seed %= 2**62
    shuffle(permutations.ctypes.data, row_indices.ctypes.data, row_indices.size, seed, epochs.start, len(epochs))
    return permutations
