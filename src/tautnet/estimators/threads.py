"""How many threads an estimator may use, given the limits of BLAS and joblib."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

from tautnet.common.threads import resolve_thread_count

MIN_PARALLEL_SECONDS = 5e-5  # shorter work gains nothing from threads, so it is not worth asking for their limits

_lock = threading.Lock()
_saved_limits: list[list[int]] = []  # as each caller of `limit_blas_to_one_thread` found them


@functools.cache
def _get_blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def limit_blas_to_one_thread() -> Iterator[None]:
    """The limit holds until the last caller exits. Idle BLAS threads would otherwise spin on the back end's cores."""
    with _lock:
        _saved_limits.append([library.num_threads for library in _get_blas_libraries()])
        for library in _get_blas_libraries():
            library.set_num_threads(1)
    try:
        yield
    finally:
        with _lock:
            for library, limit in zip(_get_blas_libraries(), _saved_limits.pop(), strict=True):
                library.set_num_threads(limit)


def resolve_n_jobs(n_jobs: int | None, estimated_seconds: float) -> int:
    """Return the thread count. None gives as many as scikit-learn's MLP would get, which is the limit for BLAS."""
    if n_jobs == 1 or estimated_seconds < MIN_PARALLEL_SECONDS:
        return 1
    core_count = resolve_thread_count(None)
    if n_jobs is None:
        n_jobs = min((library.num_threads for library in _get_blas_libraries()), default=core_count)
    if get_active_backend()[0].nesting_level:
        # This is a joblib worker. joblib tells a worker process how many cores it may use, but not a worker thread.
        process_limit = os.environ.get("OMP_NUM_THREADS", "")
        is_process = threading.current_thread() is threading.main_thread()
        core_count = min(core_count, int(process_limit)) if is_process and process_limit.isdecimal() else 1
    return max(1, min(n_jobs if n_jobs > 0 else core_count + 1 + n_jobs, core_count))


def resolve_n_jobs_for_rows(n_jobs: int | None, row_count: int, parameter_count: int) -> int:
    """Return the thread count for a pass over `row_count` rows, from a low estimate of its duration."""
    return resolve_n_jobs(n_jobs, row_count * parameter_count * 2e-12)
