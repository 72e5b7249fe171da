"""CPU and memory limits, read from mock control groups."""

import os

import joblib
import psutil
import pytest

import tautnet as tn
from tautnet.common import resources
from tautnet.common.limits import check_memory
from tautnet.common.threads import resolve_thread_count

MB = 1_000_000


@pytest.fixture
def mock_cgroups(tmp_path, monkeypatch):
    def write(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(resources, "CGROUP_ROOT", str(tmp_path))
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP_PATH", str(tmp_path / "membership"))
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    resources._read_cpu_quota.cache_clear()
    yield write
    resources._read_cpu_quota.cache_clear()


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/pod/task", {"pod/cpu.max": "400000 100000", "pod/task/cpu.max": "max 100000"}, 4),
        ("3:cpu,cpuacct:/docker/a", {"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000}, 1),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_default_thread_count_follows_the_cpu_quota(mock_cgroups, membership, files, expected):
    mock_cgroups(membership, files)
    assert resolve_thread_count(None) == expected


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 500 * MB, "memory.current": 300 * MB, "memory.stat": f"inactive_file {100 * MB}"}),
        (
            "4:memory:/a",
            {
                "memory/a/memory.limit_in_bytes": 500 * MB,
                "memory/a/memory.usage_in_bytes": 300 * MB,
                "memory/a/memory.stat": f"inactive_file 0\ntotal_inactive_file {100 * MB}",
            },
        ),
    ],
)
def test_memory_check_follows_the_limit_and_counts_the_cache_as_free(mock_cgroups, membership, files):
    mock_cgroups(membership, files)
    assert resources.get_available_memory() == 300 * MB
    with pytest.raises(tn.InputError, match=r"needs 0\.4 GB of memory, and 0\.3 GB is free"):
        check_memory(400 * MB, "The table", "")


@pytest.mark.usefixtures("mock_cgroups")
def test_without_control_groups_the_host_counts():
    assert resolve_thread_count(None) == 64
    assert resources.get_available_memory() == pytest.approx(psutil.virtual_memory().available, rel=0.5)


def test_no_more_cpus_than_joblib_finds():
    assert 1 <= resources.count_available_cpus() <= joblib.cpu_count()
