"""The processor that the benchmarks run on, and pinning to some of its cores."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
lazy from llvmlite import binding

# macOS has no affinity: there, only each library's own thread setting limits it.
CAN_PIN = hasattr(psutil.Process, "cpu_affinity")
PROCESSOR_NAMES = {"znver2": "AMD Zen 2", "znver3": "AMD Zen 3", "znver4": "AMD Zen 4", "znver5": "AMD Zen 5"}


def get_core_count() -> int:
    """Return the number of logical cores that this process may use."""
    return os.process_cpu_count() or 1


def get_vector_bits() -> int:
    """Return the width of the widest vector registers."""
    features = binding.get_host_cpu_features()
    if features.get("avx512f"):
        return 512
    return 256 if features.get("avx") else 128


def describe_machine() -> str:
    """Return the processor, its vector width and core count, and the operating system."""
    name = binding.get_host_cpu_name()
    cores = f"{get_core_count()} cores" if CAN_PIN else f"{get_core_count()} cores (not pinned)"
    return f"{PROCESSOR_NAMES.get(name, name)} ({get_vector_bits()}-bit vectors), {cores}, {platform.system()}"


@contextmanager
def pin_to_cores(core_count: int) -> Iterator[None]:
    """Pin this thread, and so every process and thread that it starts meanwhile, to its first `core_count` cores."""
    if not CAN_PIN:
        yield
        return
    process = psutil.Process()
    allowed_cores = process.cpu_affinity()
    process.cpu_affinity(allowed_cores[:core_count])
    try:
        yield
    finally:
        process.cpu_affinity(allowed_cores)
