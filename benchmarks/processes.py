"""Starts timed processes, and talks to them."""

import json
import os
import pickle
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.libraries import LIBRARIES, ROOT, BenchmarkError
from benchmarks.machine import pin_to_cores
from benchmarks.runners.common import Job

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "POLARS_MAX_THREADS")
EXIT_TIMEOUT_SECONDS = 20


def build_environment(source_directory: Path, core_count: int) -> dict[str, str]:
    """Return the variables of a child process that imports tautnet from `source_directory`."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    # An installed library has its bytecode. Without it, every import would be timed with a compilation.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    environment["PYTHONPATH"] = os.pathsep.join([str(source_directory), str(ROOT)])
    return environment | dict.fromkeys(THREAD_VARIABLES, str(core_count))


@dataclass(frozen=True)
class Contender:
    """A job, with the interpreter and the tautnet source tree that it runs under."""

    job: Job
    python: Path
    source_directory: Path

    def start(self, cache_directory: Path) -> WorkerProcess:
        library = LIBRARIES[self.job.library]
        environment = build_environment(self.source_directory, self.job.thread_count)
        # Every runner gets this one, since a peer may train its model with tautnet.
        environment["TAUTNET_CACHE"] = str(cache_directory)
        if library.cache_variable:
            environment[library.cache_variable] = str(cache_directory)
        job_path = self.job.work_directory / f"{self.job.library}-{self.job.variant}-{self.job.thread_count}.pickle"
        job_path.write_bytes(pickle.dumps(self.job))
        command = [self.python, "-m", "benchmarks.worker", f"benchmarks.runners.{library.runner}", job_path]
        return WorkerProcess(library.label, command, environment, self.job.thread_count)


class WorkerProcess:
    """A running `benchmarks.worker`. It is suspended between requests, so that its threads cannot spin."""

    def __init__(self, label: str, command: list[Any], environment: Mapping[str, str], core_count: int) -> None:
        self._label = label
        with pin_to_cores(core_count):
            self.start_time = time.time()
            self._process = psutil.Popen(
                command, cwd=ROOT, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )

    def request(self, method: str, *arguments: object) -> Any:
        """Return the result of the worker's `method`."""
        self._process.resume()
        with suppress(BrokenPipeError):  # reported below
            print(json.dumps([method, *arguments]), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            raise BenchmarkError(f"The {self._label} worker exited with status {self._process.wait()} in {method}.")
        self._process.suspend()
        return json.loads(answer)

    def close(self) -> None:
        """End the process. It exits by itself at the end of its input, which lets it shut down its pools."""
        with suppress(psutil.NoSuchProcess):
            self._process.resume()
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        try:
            self._process.wait(EXIT_TIMEOUT_SECONDS)
        except psutil.TimeoutExpired:
            self._process.kill()
        self._process.stdout.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
