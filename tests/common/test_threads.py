"""The default thread count."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tautnet.common.errors import ArgumentError
from tautnet.common.threads import limit_threads, resolve_thread_count


def test_limit_is_the_default_of_one_thread_within_its_block(monkeypatch):
    monkeypatch.setattr("tautnet.common.threads.count_available_cpus", lambda: 16)
    with limit_threads(3):
        with limit_threads(None):
            assert resolve_thread_count(None) == 3
        with limit_threads(1):
            assert resolve_thread_count(None) == 1
        assert resolve_thread_count(None) == 3
        assert resolve_thread_count(5) == 5
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(resolve_thread_count, None).result() == 16
    assert resolve_thread_count(None) == 16


def test_invalid_limit_is_rejected():
    with pytest.raises(ArgumentError, match="threads must be"), limit_threads(0):
        pass
