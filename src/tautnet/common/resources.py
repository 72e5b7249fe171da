"""The CPUs and memory that this process may use. In a container, those are its control group's and not the host's.

`joblib.cpu_count` reads a CPU quota too, but importing joblib takes longer than training a small network.
"""

import contextlib
import functools
import math
import os
from collections.abc import Iterator

lazy import psutil

CGROUP_ROOT = "/sys/fs/cgroup"
CGROUP_MEMBERSHIP_PATH = "/proc/self/cgroup"

# For cgroups v2 and v1: the files of the limit and of the usage, and the key in memory.stat of the reclaimable cache.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def count_available_cpus() -> int:
    return int(min(os.process_cpu_count() or 1, _read_cpu_quota()))


def get_available_memory() -> int:
    """Return the number of bytes that can be allocated without swapping or exceeding a control group's limit."""
    available_bytes: int = psutil.virtual_memory().available
    for directory in _iter_cgroup_directories("memory"):
        for limit_file, usage_file, cache_key in _MEMORY_FILES:
            with contextlib.suppress(OSError, ValueError):  # the file is absent, or the limit is "max"
                limit = int(_read_text(directory, limit_file))
                usage = int(_read_text(directory, usage_file))
                statistics = dict(line.split() for line in _read_text(directory, "memory.stat").splitlines())
                available_bytes = min(available_bytes, max(limit - usage + int(statistics.get(cache_key, 0)), 0))
    return available_bytes


@functools.cache
def _read_cpu_quota() -> float:
    """Return the lowest quota in whole CPUs, rounded up, or infinity."""
    cpu_count = math.inf
    for directory in _iter_cgroup_directories("cpu"):
        for files in (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")):
            with contextlib.suppress(OSError, ValueError):  # the file is absent, or the quota is "max"
                quota, period = (int(word) for file in files for word in _read_text(directory, file).split())
                if quota > 0:
                    cpu_count = min(cpu_count, math.ceil(quota / period))
    return cpu_count


def _iter_cgroup_directories(controller: str) -> Iterator[str]:
    """Yield the directories of this process's group and of its ancestors, since the limits of all of them apply.

    A container may see its own group at the root, and then the deeper directories do not exist.
    """
    try:
        memberships = _read_text(CGROUP_MEMBERSHIP_PATH).splitlines()
    except OSError:  # not Linux
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount = os.path.join(CGROUP_ROOT, controller) if controllers else CGROUP_ROOT
        names = [name for name in path.split("/") if name]
        for depth in range(len(names) + 1):
            yield os.path.join(mount, *names[:depth])


def _read_text(*path: str) -> str:
    with open(os.path.join(*path), "rb") as file:
        return os.fsdecode(file.read())
