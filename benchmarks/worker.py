"""The timed process. It reads one request a line from standard input, and answers each with a line of JSON.

It runs under each library's own interpreter, so it needs only NumPy and Python 3.14.
"""

import importlib
import json
import math
import os
import pickle
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.runners.common import Figures, Job, Strategy

MAX_REPEATS = 200
MAX_SLOWDOWN = 2  # a strategy this many times slower than the fastest gets no further repeats


def time_call(strategy: Strategy) -> Figures:
    """Return the figures of one call. A strategy that times only a part of itself returns its own "seconds"."""
    start = time.perf_counter()
    figures = strategy()
    return {"seconds": time.perf_counter() - start} | figures


def time_fastest_call(strategy: Strategy, budget_seconds: float) -> float:
    """Return the minimum time of at least one call. Other load only adds time, so the minimum is the steadiest."""
    deadline = time.perf_counter() + budget_seconds
    fastest = math.inf
    for _ in range(MAX_REPEATS):
        fastest = min(fastest, time_call(strategy)["seconds"])
        if time.perf_counter() >= deadline:
            break
    return fastest


def get_peak_memory(of_children: bool) -> int:
    """Return the peak resident bytes of this process, or of its largest child (0 on Windows)."""
    if sys.platform == "win32":
        import psutil

        return 0 if of_children else psutil.Process().memory_info().peak_wset
    if sys.platform == "linux" and not of_children:
        # Unlike ru_maxrss, VmHWM does not start from the parent's size.
        status = Path("/proc/self/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])
    import resource

    usage = resource.getrusage(resource.RUSAGE_CHILDREN if of_children else resource.RUSAGE_SELF)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Worker:
    """The requests that the measuring process can make, as methods."""

    def __init__(self, module_name: str, job: Job) -> None:
        self.runner = importlib.import_module(module_name)
        self.job = job
        self.strategies: list[Strategy] = []
        self.warm_times: dict[Strategy, float] = {}

    def set_up(self) -> None:
        """Write the model files that the task loads."""
        self.runner.write_model(self.job)

    def run_first_call(self) -> Figures:
        self.strategies = self.runner.TASKS[self.job.workload.task](self.job)
        figures = time_call(self.strategies[0])
        return figures | {"end_time": time.time(), "memory": get_peak_memory(self.job.workload.is_command)}

    def time_warm_calls(self, budget_seconds: float) -> float:
        """Return the fastest call so far of any strategy, after repeats for `budget_seconds`."""
        if not self.warm_times:
            for strategy in self.strategies[1:]:
                strategy()  # its first call compiles
            self.warm_times = dict.fromkeys(self.strategies, math.inf)
        limit = MAX_SLOWDOWN * min(self.warm_times.values())
        candidates = [strategy for strategy, seconds in self.warm_times.items() if seconds <= limit]
        for strategy in candidates:
            seconds = time_fastest_call(strategy, budget_seconds / len(candidates))
            self.warm_times[strategy] = min(self.warm_times[strategy], seconds)
        return min(self.warm_times.values())

    def get_versions(self, packages: list[str]) -> dict[str, str]:
        from importlib.metadata import version

        return {package: version(package) for package in packages}


def main() -> None:
    # Whatever a library prints goes to standard error, so that it cannot be taken for an answer.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    module_name, job_path = sys.argv[1:]
    worker = Worker(module_name, pickle.loads(Path(job_path).read_bytes()))
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        answer: Any = getattr(worker, method)(*arguments)
        print(json.dumps(answer, default=float), file=answers, flush=True)


if __name__ == "__main__":
    main()
