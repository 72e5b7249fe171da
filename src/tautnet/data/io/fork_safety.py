"""Prevents a deadlock: a forked process inherits Polars' thread pool without its threads, and would wait forever."""

import os
import re
import sys
from pathlib import Path

from tautnet.common.errors import InputError

_POOL_THREAD_NAME = re.compile(rb"polars-[0-9]|async-executor")

_had_pool_at_fork = False
_is_pool_broken = False


def is_polars_usable() -> bool:
    return not _is_pool_broken


def check_polars_usable(action: str) -> None:
    """Raise an error if this process cannot call Polars, which `action`, such as "Reading a.csv", needs."""
    if _is_pool_broken:
        raise InputError(
            f"{action} needs Polars, which hangs in a process that was forked after its parent used Polars.",
            remedy="Start workers with 'spawn' or 'forkserver', or fork before reading any table. To predict in a "
            "forked worker, pass a data frame whose numbers and dates are typed, not formatted as text.",
        )


def _has_polars_threads() -> bool:
    if "polars" not in sys.modules:
        return False
    try:
        thread_ids = os.listdir("/proc/self/task")
    except OSError:  # not Linux, so assume the worst
        return True
    for thread_id in thread_ids:
        try:
            if _POOL_THREAD_NAME.match(Path(f"/proc/self/task/{thread_id}/comm").read_bytes()):
                return True
        except OSError:  # the thread has exited
            continue
    return False


def _record_pool_before_fork() -> None:
    global _had_pool_at_fork
    _had_pool_at_fork = _has_polars_threads()


def _mark_pool_in_child() -> None:
    global _is_pool_broken
    _is_pool_broken = _is_pool_broken or _had_pool_at_fork


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_record_pool_before_fork, after_in_child=_mark_pool_in_child)
