"""The measuring protocol, shared by `run` and the comparison of two source trees."""

import hashlib
import math
import pickle
import subprocess
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.libraries import LIBRARIES, ROOT, find_python
from benchmarks.machine import get_core_count
from benchmarks.processes import Contender, WorkerProcess, build_environment
from benchmarks.runners.common import Figures, Job
from benchmarks.workloads import EMPTY_CACHE_METRICS, EXTERNAL_SOURCES, TIME_METRICS, DataSpec, Workload

SOURCE_DIRECTORY = ROOT / "src"
TURN_COUNT = 4
SLOW_PROCESS_SECONDS = 8  # a contender gets no further process once one has taken this long
SLOW_CALL_SECONDS = 3  # likewise for warm turns


@dataclass
class Session:
    """What the measurements of one invocation share."""

    temporary_directory: Path
    dataset_directory: Path
    external_paths: Mapping[str, Path]  # by source
    interpreters: Mapping[str, Path]  # by library
    versions: dict[str, str] = field(default_factory=dict)  # of the packages of each library that has run

    def make_directory(self) -> Path:
        return Path(mkdtemp(dir=self.temporary_directory))

    def get_data_path(self, spec: DataSpec) -> Path:
        if spec.source in EXTERNAL_SOURCES:
            return self.external_paths[spec.source]
        # The generators' source is part of the key, so that a kept dataset is never stale.
        key = repr(spec).encode() + (ROOT / "benchmarks" / "datasets.py").read_bytes()
        return self.dataset_directory / f"{spec.source}-{hashlib.sha256(key).hexdigest()[:16]}"

    def write_datasets(self, workloads: Iterable[Workload]) -> None:
        """Generate the datasets of `workloads` that are not on disk yet."""
        paths = {workload.data: self.get_data_path(workload.data) for workload in workloads}
        missing = {spec: path for spec, path in paths.items() if not path.exists()}
        if missing:
            command = [sys.executable, "-m", "benchmarks.datasets"]
            environment = build_environment(SOURCE_DIRECTORY, get_core_count())
            subprocess.run(command, input=pickle.dumps(missing), cwd=ROOT, env=environment, check=True)

    def create_contender(
        self,
        name: str,
        workload: Workload,
        core_count: int,
        work_directory: Path,
        source_directory: Path = SOURCE_DIRECTORY,
    ) -> Contender:
        """Return the contender `name`, a library with an optional variant, after writing the model that it loads."""
        library_name, _, variant = name.partition(":")
        library = LIBRARIES[library_name]
        job = Job(workload, library_name, variant, core_count, self.get_data_path(workload.data), work_directory)
        contender = Contender(job, self.interpreters.get(library_name) or find_python(library), source_directory)
        if workload.task in library.model_tasks:
            with contender.start(self.get_shared_cache(source_directory)) as worker:
                worker.request("set_up")
        return contender

    def get_shared_cache(self, source_directory: Path) -> Path:
        """Return the kernel cache that lasts for the whole session, one for each source tree."""
        return self.temporary_directory / f"cache-{hashlib.sha256(bytes(source_directory)).hexdigest()[:16]}"


def compile_bytecode(source_directory: Path) -> None:
    """Write the bytecode of tautnet and of the runners, so that no timed import has to."""
    command = [sys.executable, "-m", "compileall", "-q", source_directory, ROOT / "benchmarks"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def resolve_core_counts(workload: Workload) -> list[int]:
    return sorted({count or get_core_count() for count in workload.core_counts})


def keep_minimum(figures: Figures, metric: str, seconds: float) -> None:
    figures[metric] = min(seconds, figures.get(metric, math.inf))


def time_first_call(worker: WorkerProcess, workload: Workload, figures: Figures, *, empty_cache: bool) -> float:
    """Add a new process's first call to `figures`, and return the seconds since the process started."""
    answer = worker.request("run_first_call")
    call_seconds = answer.pop("seconds")
    process_seconds = answer.pop("end_time") - worker.start_time
    # For a command the worker is only a launcher, and the call is a whole process.
    keep_minimum(figures, "first" if empty_cache else "fresh", call_seconds if workload.is_command else process_seconds)
    keep_minimum(figures, "first_call" if empty_cache else "call", call_seconds)
    figures.update(answer)
    return process_seconds


def time_warm_calls(
    workers: Sequence[WorkerProcess], all_figures: Sequence[Figures], budget_seconds: float, turn_count: int
) -> None:
    """Add each worker's fastest warm call to its figures. They take turns, as a shared machine's speed drifts."""
    active = list(zip(workers, all_figures, strict=True))
    for _ in range(turn_count):
        for worker, figures in active:
            keep_minimum(figures, "warm", worker.request("time_warm_calls", budget_seconds / turn_count))
        active = [(worker, figures) for worker, figures in active if figures["warm"] < SLOW_CALL_SECONDS]


def time_processes(session: Session, contender: Contender, figures: Figures, stack: ExitStack) -> WorkerProcess:
    """Add the times of new processes to `figures`. Return the last process, which `stack` closes."""
    workload = contender.job.workload
    has_cache = LIBRARIES[contender.job.library].cache_variable is not None
    needs_empty = any(metric in EMPTY_CACHE_METRICS for metric in workload.metrics)
    needs_filled = any(metric in ("fresh", "call") for metric in workload.metrics)

    phases = []  # whether the cache is empty, and the maximum number of processes
    if has_cache and needs_empty:
        phases.append((True, workload.process_count))
    elif has_cache and needs_filled and workload.prime_cache:
        phases.append((True, 1))
    if needs_filled or not phases:
        phases.append((False, workload.process_count))

    worker = None
    cache_directory = session.make_directory()
    for empty_cache, process_count in phases:
        for _ in range(process_count):
            if worker is not None:
                worker.close()
            if empty_cache:
                cache_directory = session.make_directory()
            worker = stack.enter_context(contender.start(cache_directory))
            if time_first_call(worker, workload, figures, empty_cache=empty_cache) > SLOW_PROCESS_SECONDS:
                break
    if not has_cache:  # it compiles nothing, so one measurement stands for both states of the cache
        figures["first"] = figures["fresh"]
        figures["first_call"] = figures["call"]
    return worker


def measure_workload(
    session: Session, workload: Workload, core_count: int, libraries: Collection[str]
) -> dict[str, Figures]:
    """Return the figures of tautnet, and of the workload's peers that are among `libraries`, by contender."""
    names = ["tautnet", *(peer for peer in workload.peers if peer.partition(":")[0] in libraries)]
    measurements: dict[str, Figures] = {name: {} for name in names}
    work_directory = session.make_directory()
    with ExitStack() as stack:
        workers = []
        for name in names:
            contender = session.create_contender(name, workload, core_count, work_directory)
            workers.append(time_processes(session, contender, measurements[name], stack))
            packages = LIBRARIES[contender.job.library].packages
            if not session.versions.keys() >= set(packages):
                session.versions |= workers[-1].request("get_versions", packages)
        if "warm" in workload.metrics:
            turn_count = TURN_COUNT if workload.warm_seconds else 1
            time_warm_calls(workers, list(measurements.values()), workload.warm_seconds, turn_count)
    for figures in measurements.values():
        for metric in set(TIME_METRICS) - set(workload.metrics):
            figures.pop(metric, None)
    return measurements
