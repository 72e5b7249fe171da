"""The CPU's vector unit, for which kernels are generated and buffers are padded."""

import functools
from dataclasses import dataclass, replace

from tautnet.backends.llvm.builder import VectorFormat
from tautnet.backends.llvm.compiler import get_host_features

# The bytes per vector and the number of vector registers. LLVM can lower each of these for any processor.
VECTOR_UNITS = {"avx512": (64, 32), "avx2": (32, 16), "neon": (16, 32), "sse": (16, 16)}


@dataclass(frozen=True)
class CpuTarget(VectorFormat):
    register_count: int  # vector registers

    @functools.cached_property
    def dtype(self) -> str:
        return f"float{8 * self.itemsize}"

    @functools.cached_property
    def scalar(self) -> CpuTarget:
        """The same target with one lane."""
        return replace(self, lane_count=1)

    def count_vectors(self, element_count: int) -> int:
        return -(-element_count // self.lane_count)

    def pad_to_vectors(self, element_count: int) -> int:
        return self.count_vectors(element_count) * self.lane_count


def get_vector_unit() -> str:
    """Return the key in `VECTOR_UNITS` of the host's widest vector unit."""
    features = get_host_features()
    if "+avx512f" in features:
        return "avx512"
    if "+avx2" in features:
        return "avx2"
    return "sse" if "+sse2" in features else "neon"


@functools.cache
def _get_target(itemsize: int, vector_unit: str) -> CpuTarget:
    vector_bytes, register_count = VECTOR_UNITS[vector_unit]
    return CpuTarget(itemsize, vector_bytes // itemsize, register_count)


def get_host_target(itemsize: int) -> CpuTarget:
    return _get_target(itemsize, get_vector_unit())
