"""Executors decide where trials run. No result depends on the executor, or on the order in which trials finish."""

from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from typing import Protocol

from tautnet.common.extras import require_extra
from tautnet.common.threads import limit_threads, map_unordered
from tautnet.search.search_data import SearchData
from tautnet.search.trials import Trial, TrialResult, run_trials, split_into_batches
lazy from tautnet.search.dask_executor import connect_cluster

type ProgressCallback = Callable[[str, int, int], None]  # receives a stage's `name`, `done` and `total`


@dataclass
class ProgressStage:
    """Counts the trials of one stage of a search. `total` grows when the search adds trials."""

    name: str
    callback: ProgressCallback | None
    total: int = 0
    done: int = 0

    def add_trials(self, trial_count: int) -> None:
        self.total += trial_count
        self.advance(0)

    def advance(self, trial_count: int = 1) -> None:
        self.done += trial_count
        if self.callback:
            self.callback(self.name, self.done, self.total)


class Executor(Protocol):
    def run(self, search_data: SearchData, trials: Sequence[Trial]) -> Generator[tuple[int, TrialResult]]:
        """Yield each trial's index and result, in any order. Closing the generator cancels the remaining trials."""


@dataclass(frozen=True)
class ThreadExecutor:
    """Runs trials on this machine. With fewer batches than threads, each batch uses several threads."""

    thread_count: int

    def run(self, search_data: SearchData, trials: Sequence[Trial]) -> Generator[tuple[int, TrialResult]]:
        batches = split_into_batches(len(trials))
        worker_count = max(1, min(self.thread_count, len(batches)))
        threads_per_worker = self.thread_count // worker_count

        def run_batch(indices: range) -> tuple[range, list[TrialResult]]:
            with limit_threads(threads_per_worker):
                return indices, run_trials(search_data, [trials[index] for index in indices], threads_per_worker)

        with closing(map_unordered(run_batch, batches, worker_count)) as finished_batches:
            for indices, results in finished_batches:
                yield from zip(indices, results, strict=True)


def open_executor(scheduler: object, thread_count: int) -> AbstractContextManager[Executor]:
    """Return a Dask executor if `scheduler` is a cluster's address or client, and a thread executor if it is None."""
    if scheduler is None:
        return nullcontext(ThreadExecutor(thread_count))
    require_extra("dask", "distributed", "Searching on a cluster")
    return connect_cluster(scheduler)
