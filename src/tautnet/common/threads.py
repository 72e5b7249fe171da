"""Task parallelism on threads, and cooperative cancellation of their native work."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Collection, Generator
lazy import queue
lazy from concurrent.futures import Future, ThreadPoolExecutor

from tautnet.common.resources import count_available_cpus
from tautnet.common.validation import validate_integer

_POLL_INTERVAL_SECONDS = 0.02

# Each library reads its variable once, when it is imported: Polars, and the BLAS builds that NumPy and SciPy may use.
_LIBRARY_THREAD_VARIABLES = (
    "POLARS_MAX_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "OMP_NUM_THREADS",
)


class _CancellationState(threading.local):
    cancel_event: threading.Event | None = None
    deadline = math.inf


class _ThreadLimit(threading.local):
    thread_count: int | None = None


_cancellation = _CancellationState()
_thread_limit = _ThreadLimit()


class Cancelled(BaseException):
    """Raised in a task whose result is no longer needed."""


class DeadlineExceeded(Exception):
    """Raised inside `set_deadline` after the deadline."""


@contextlib.contextmanager
def set_deadline(deadline: float) -> Generator[None]:
    """Make this thread's native work in the block raise DeadlineExceeded once `time.time()` exceeds `deadline`."""
    _cancellation.deadline = deadline
    try:
        yield
    finally:
        _cancellation.deadline = math.inf


def set_cancel_event(event: threading.Event | None) -> None:
    """Make this thread's native work raise Cancelled once `event` is set."""
    _cancellation.cancel_event = event


def raise_if_cancelled() -> None:
    """Raise Cancelled or DeadlineExceeded if this thread must stop. Back ends call it between native calls."""
    cancel_event = _cancellation.cancel_event
    if cancel_event is not None and cancel_event.is_set():
        raise Cancelled
    if time.time() > _cancellation.deadline:
        raise DeadlineExceeded


def resolve_thread_count(threads: int | None) -> int:
    """Return the validated `threads`. None gives the count of `limit_threads`, or else of the available CPUs."""
    if threads is None:
        return _thread_limit.thread_count or count_available_cpus()
    return validate_integer("threads", threads)


@contextlib.contextmanager
def limit_threads(threads: int | None) -> Generator[None]:
    """Make `threads` the default thread count of this thread, for code that takes none, such as encoding."""
    previous_count = _thread_limit.thread_count
    if threads is not None:
        _thread_limit.thread_count = validate_integer("threads", threads)
    try:
        yield
    finally:
        _thread_limit.thread_count = previous_count


def limit_library_threads(thread_count: int) -> None:
    """Bound the thread pools of the libraries that are not imported yet, for the whole process. A lower limit stays."""
    for name in _LIBRARY_THREAD_VARIABLES:
        current_limit = os.environ.get(name, "")
        if not (current_limit.isdecimal() and 0 < int(current_limit) < thread_count):
            os.environ[name] = str(thread_count)


def wait_for_item[T](items: queue.SimpleQueue[T]) -> T:
    """Return the next item. Poll, because a blocking wait misses a Ctrl-C on another thread or from a notebook."""
    while True:
        with contextlib.suppress(queue.Empty):
            return items.get(timeout=_POLL_INTERVAL_SECONDS)


def map_unordered[T, R](function: Callable[[T], R], tasks: Collection[T], thread_count: int) -> Generator[R]:
    """Yield `function(task)` for each task, in order of completion.

    Ctrl-C, an exception or closing the generator also cancels the tasks that are running.
    """
    if thread_count == 1:
        yield from map(function, tasks)
        return
    cancel_event = threading.Event()
    completed: queue.SimpleQueue[Future[R]] = queue.SimpleQueue()
    with ThreadPoolExecutor(thread_count, initializer=set_cancel_event, initargs=(cancel_event,)) as pool:
        try:
            for task in tasks:
                pool.submit(function, task).add_done_callback(completed.put)
            for _ in tasks:
                yield wait_for_item(completed).result()
        finally:
            cancel_event.set()
            pool.shutdown(cancel_futures=True)
