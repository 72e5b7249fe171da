"""The executor for a Dask cluster."""

import asyncio
import contextlib
import importlib.metadata
import logging
import pickle
import queue
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Generator, Sequence
from typing import Any

import distributed
from distributed.comm.core import CommClosedError

from tautnet.common.errors import ArgumentError, InputError
from tautnet.common.threads import Cancelled, limit_threads, set_cancel_event
from tautnet.search.search_data import SearchData
from tautnet.search.trials import Trial, TrialResult, run_trials, split_into_batches

CONNECT_TIMEOUT_SECONDS = 4  # for the scheduler to respond, and again for its first worker to join
WORKER_TIMEOUT_SECONDS = 60  # for a worker to join after the last one is lost
WORKER_POLL_SECONDS = 1
RESULT_POLL_SECONDS = 0.02  # a blocking wait would delay Ctrl-C


def _create_dataset_plugin(search_data: SearchData) -> Any:
    """Return the plugin that holds `search_data` on a worker. Scattered data would be lost with its workers.

    The scheduler sends a plugin once to each worker, also to one that joins later.
    """

    class DatasetPlugin(distributed.WorkerPlugin):  # nested, so that it is pickled by value
        def __init__(self, pickled_data: bytes) -> None:
            self.pickled_data = pickled_data

        def setup(self, worker: Any) -> None:
            self.cancel_events: defaultdict[str, threading.Event] = defaultdict(threading.Event)  # by run ID
            with contextlib.suppress(ImportError):  # a worker without tautnet must still start, for other clients
                self.search_data = pickle.loads(self.pickled_data)
            del self.pickled_data

        def teardown(self, worker: Any) -> None:
            for event in self.cancel_events.values():
                event.set()

    return DatasetPlugin(pickle.dumps(search_data, protocol=5))


class CleanupPlugin(distributed.SchedulerPlugin):
    """Removes the dataset plugin of the same name when its client disconnects, which a killed client cannot do."""

    def __init__(self, name: str, client_id: str) -> None:
        self.name = name
        self.client_id = client_id

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client != self.client_id:
            return
        scheduler.remove_plugin(self.name)
        if self.name in scheduler.worker_plugins:
            scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self.name)


def _run_batch(plugin_name: str, run_id: str, pickled_trials: bytes) -> list[TrialResult]:
    """Run a batch on a worker. A cancelled batch has no results."""
    plugin: Any = distributed.get_worker().plugins[plugin_name]
    trials = pickle.loads(pickled_trials)
    set_cancel_event(plugin.cancel_events[run_id])
    try:
        with limit_threads(1):  # Dask gives each worker thread its own task
            return run_trials(plugin.search_data, trials, thread_count=1)
    except Cancelled:
        return []
    finally:
        set_cancel_event(None)


def _cancel_running_batches(plugin_name: str, run_id: str, dask_worker: Any) -> None:
    """Signal a worker's running batches, because Dask cannot stop a task that has started."""
    if plugin_name in dask_worker.plugins:
        dask_worker.plugins[plugin_name].cancel_events[run_id].set()


class DaskExecutor:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._address = client.scheduler.address
        self._plugin_name = f"tautnet-{uuid.uuid4().hex}"
        self._registered_data: SearchData | None = None

    def run(self, search_data: SearchData, trials: Sequence[Trial]) -> Generator[tuple[int, TrialResult]]:
        client = self._client
        if search_data is not self._registered_data:
            if self._registered_data is None:
                client.register_plugin(CleanupPlugin(self._plugin_name, client.id), name=self._plugin_name)
            self._registered_data = search_data
            client.register_plugin(_create_dataset_plugin(search_data), name=self._plugin_name)

        def run_batch(*arguments: Any) -> Any:  # pickled by value: a worker exits if it cannot unpickle a task
            from importlib import import_module

            return import_module("tautnet.search.dask_executor")._run_batch(*arguments)

        run_id = uuid.uuid4().hex
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        pending: dict[Any, range] = {}  # from a future to the indices of its trials
        try:
            for batch_index, indices in enumerate(split_into_batches(len(trials))):
                pickled_trials = pickle.dumps([trials[index] for index in indices])
                future = client.submit(
                    run_batch,
                    self._plugin_name,
                    run_id,
                    pickled_trials,
                    key=f"tautnet-{run_id}-{batch_index}",
                    priority=-batch_index,
                )
                pending[future] = indices
                future.add_done_callback(finished.put)
            while pending:
                future = self._wait_for_future(finished)
                results = future.result()
                future.release()
                yield from zip(pending.pop(future), results, strict=True)
        except (distributed.KilledWorker, distributed.client.FutureCancelledError, CommClosedError) as error:
            if client.status != "running" or isinstance(error, CommClosedError):
                raise InputError(
                    f"The scheduler at {self._address} stopped answering.",
                    remedy="Restart it, and run the search again.",
                ) from error
            raise InputError(f"The cluster could not finish the search: {error}") from error
        except ImportError:
            _check_versions(client)  # names a worker that joined without tautnet
            raise
        finally:
            if pending and client.status == "running":
                client.cancel(list(pending))
                client.run(_cancel_running_batches, self._plugin_name, run_id, on_error="ignore")

    def _wait_for_future(self, finished: queue.SimpleQueue[Any]) -> Any:
        """Return the next finished future. Dask itself has no timeout for a cluster that has lost all its workers."""
        last_poll_time = time.monotonic()
        last_worker_time = last_poll_time
        while True:
            with contextlib.suppress(queue.Empty):
                return finished.get(timeout=RESULT_POLL_SECONDS)
            if time.monotonic() <= last_poll_time + WORKER_POLL_SECONDS or self._client.status != "running":
                continue
            last_poll_time = time.monotonic()
            if self._client.nthreads():
                last_worker_time = last_poll_time
            elif last_poll_time > last_worker_time + WORKER_TIMEOUT_SECONDS:
                raise InputError(
                    f"The scheduler at {self._address} lost its workers, "
                    f"and none came back in {WORKER_TIMEOUT_SECONDS} s.",
                    remedy="Start `dask worker`, and run the search again.",
                )

    def close(self) -> None:
        if self._registered_data is not None and self._client.status == "running":
            self._client.unregister_worker_plugin(self._plugin_name)
            self._client.unregister_scheduler_plugin(self._plugin_name)


@contextlib.contextmanager
def connect_cluster(scheduler: object) -> Generator[DaskExecutor]:
    """Yield an executor for `scheduler`: an address, or the user's own client, which stays open."""
    with contextlib.ExitStack() as stack:
        if isinstance(scheduler, str):
            logger = logging.getLogger("distributed.client")
            logger.addFilter(_should_log)
            stack.callback(logger.removeFilter, _should_log)
            client = stack.enter_context(_create_client(scheduler))
        elif isinstance(scheduler, distributed.Client):
            client = scheduler
        else:
            raise ArgumentError("scheduler", f"must be an address or a Dask Client, but is {scheduler!r:.60}.")
        _wait_for_workers(client)
        _check_versions(client)
        yield stack.enter_context(contextlib.closing(DaskExecutor(client)))


def _should_log(record: logging.LogRecord) -> bool:
    """Drop the traceback that Dask logs when closing a client cancels its reconnection to a lost scheduler."""
    return not (record.exc_info and record.exc_info[0] is asyncio.CancelledError)


def _create_client(address: str) -> Any:
    try:
        return distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address!r} ({error}).",
            remedy="Give the address that `dask scheduler` printed.",
        ) from None
    except TypeError as error:  # Dask raises this for tls:// without certificates
        raise InputError(
            f"Dask cannot connect to {address!r} ({error}).",
            remedy="Name your certificates in Dask's settings, under distributed.comm.tls.",
        ) from None


def _wait_for_workers(client: Any) -> None:
    deadline = time.monotonic() + CONNECT_TIMEOUT_SECONDS
    while not client.nthreads():
        if time.monotonic() > deadline:
            raise InputError(
                f"The scheduler at {client.scheduler.address} has no workers.", remedy="Start `dask worker`."
            )
        time.sleep(0.1)


def _check_versions(client: Any) -> None:
    """Raise InputError unless the scheduler and all workers have this version of tautnet."""

    def get_version() -> str | None:  # nested, so that it is pickled by value and runs where tautnet is missing
        try:
            from importlib import import_module, metadata

            import_module("tautnet.search.dask_executor")
            return metadata.version("tautnet")
        except ImportError:
            return None

    worker_versions = client.run(get_version)
    versions = {"The scheduler": client.run_on_scheduler(get_version)}
    for address, version in worker_versions.items():
        versions[f"The worker at {address}"] = version
    expected = importlib.metadata.version("tautnet")
    for node_name, actual in versions.items():
        if actual != expected:
            problem = f"has tautnet {actual}" if actual else "cannot import tautnet"
            raise InputError(
                f"{node_name} {problem}.",
                remedy=f"Install tautnet {expected} wherever the cluster runs, and restart it.",
            )
