"""Searches on a real Dask scheduler and worker processes, on the loopback interface."""

import contextlib
import importlib.util
import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from distributed import Client, LocalCluster

import tautnet as tn
from tautnet.backends.registry import get_backend
from tautnet.cli.main import main
from tautnet.search import dask_executor

NETWORK = tn.Network(tn.Dense(16, "tanh"), tn.Dense(1))
X = np.random.default_rng(0).normal(size=(300, 3))
Y = X[:, 0] + X[:, 1] ** 2
GRID = {"lr": [0.003, 0.01, 0.03], "l2": [0, 1e-4, 1e-2], "dropout": 0.1, "epochs": 20}
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}


@contextlib.contextmanager
def start_dask(*arguments, **environment):
    command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    command.append("--no-dashboard")
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=os.environ | environment) as process:
        try:
            yield process
        finally:
            process.kill()


def start_scheduler(address):
    return start_dask("scheduler", "--port", address.rpartition(":")[2])


def start_worker(address, **environment):
    return start_dask("worker", address, "--nthreads", "1", "--no-nanny", **environment)


def get_free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"tcp://127.0.0.1:{server.getsockname()[1]}"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module")
def client():
    address = get_free_address()
    with (
        start_scheduler(address),
        start_worker(address),
        start_worker(address),
        Client(address, timeout=60, set_as_default=False) as client,
    ):
        client.wait_for_workers(2, timeout=60)
        yield client


@contextlib.contextmanager
def add_third_worker(client, **environment):
    with start_worker(client.scheduler.address, **environment) as process:
        client.wait_for_workers(3, timeout=60)
        yield process
    wait_until(lambda: len(client.nthreads()) == 2)


def summarize_points(result):
    return [(point.settings, point.validation, point.tied) for point in result.cells]


def assert_same_sweep(actual, expected):
    assert summarize_points(actual) == summarize_points(expected)
    assert actual.scores == expected.scores
    np.testing.assert_array_equal(actual.best.predict(X), expected.best.predict(X))


def get_plugin_names(client):
    """Return the names of tautnet's plugins on the scheduler and on all workers."""
    names = client.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.plugins, *dask_scheduler.worker_plugins])
    for worker_names in client.run(lambda dask_worker: list(dask_worker.plugins)).values():
        names += worker_names
    return [name for name in names if name.startswith("tautnet")]


def count_running_tasks(client):
    return sum(client.run(lambda dask_worker: len(dask_worker.active_keys)).values())


@contextlib.contextmanager
def start_endless_sweep(client):
    """Yield another process, once its sweep occupies both workers."""
    script = """
import sys, tautnet as tn
network = tn.Network(tn.Dense(10), loss="cross_entropy")
tn.sweep(network, *tn.load_digits(), lr=0.001, l2=0, epochs=10**9, folds=2, scheduler=sys.argv[1])
"""
    with subprocess.Popen([sys.executable, "-c", script, client.scheduler.address]) as process:
        try:
            wait_until(lambda: count_running_tasks(client) == 2)
            yield process
        finally:
            process.kill()


def test_a_sweep_equals_the_local_one_and_sends_the_data_once(client, monkeypatch):
    registrations = []
    register_plugin = client.register_plugin

    def record_and_register(plugin, name):
        registrations.append(register_plugin(plugin, name=name))

    monkeypatch.setattr(client, "register_plugin", record_and_register)
    default_grid = {"epochs": 3, "folds": 2}
    assert_same_sweep(
        tn.sweep(NETWORK, X, Y, scheduler=client, **default_grid), tn.sweep(NETWORK, X, Y, **default_grid)
    )
    assert [len(workers) for workers in registrations if workers] == [2]
    assert not get_plugin_names(client)


def test_a_sweep_in_batches_equals_the_local_one(client, monkeypatch):
    grid = GRID | {"optimizer": "sgd", "lr": [0.01, 0.03, 50], "folds": 2, "refit": False}
    expected = tn.sweep(NETWORK, X, Y, **grid)
    task_keys = []
    submit = client.submit

    def record_and_submit(*arguments, key, **options):
        task_keys.append(key)
        return submit(*arguments, key=key, **options)

    monkeypatch.setattr(client, "submit", record_and_submit)
    monkeypatch.setattr(get_backend(), "max_concurrent_jobs", 4)
    actual = tn.sweep(NETWORK, X, Y, scheduler=client, **grid)
    assert len(task_keys) == 5  # for 18 trials
    assert sum(point.diverged for point in actual.cells) == 3
    np.testing.assert_equal(summarize_points(actual), summarize_points(expected))
    assert actual.scores == expected.scores


def test_fit_equals_the_local_one(client):
    remote, local = (tn.fit(X[:80], Y[:80], scheduler=scheduler) for scheduler in (client, None))
    np.testing.assert_array_equal(remote.best.predict(X), local.best.predict(X))


def test_the_command_takes_an_address(client, tmp_path, capsys):
    path = tmp_path / "rows.csv"
    np.savetxt(path, np.column_stack([X, Y]), delimiter=",", header="a,b,c,y", comments="")
    argv = ["sweep", str(path), "--target", "y", "--lr", "0.01,0.1", "--l2", "0", "--epochs", "3", "--json"]
    cells = []
    for name, extra_arguments in (("local", []), ("remote", ["--scheduler", client.scheduler.address])):
        assert main([*argv, "--out", str(tmp_path / name), *extra_arguments]) == 0
        cells.append(json.loads(capsys.readouterr().out)["cells"])
    assert cells[0] == cells[1]


def test_killing_a_worker_during_a_search_does_not_change_the_result(client):
    grid = GRID | {"epochs": 1500}
    with add_third_worker(client) as process:

        def kill_process(stage, done, total):
            if done == 10:
                process.kill()

        result = tn.sweep(NETWORK, X, Y, scheduler=client, progress=kill_process, **grid)
        assert process.poll() is not None
    assert_same_sweep(result, tn.sweep(NETWORK, X, Y, **grid))


def test_ctrl_c_cancels_the_running_tasks(client, send_interrupt):
    def interrupt():
        wait_until(lambda: count_running_tasks(client) == 2)
        send_interrupt()

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        tn.sweep(NETWORK, X, Y, scheduler=client, **GRID | {"epochs": 10**9})
    wait_until(lambda: not count_running_tasks(client) and not any(client.processing().values()))
    assert not get_plugin_names(client)


def test_a_killed_client_leaves_no_data_and_no_running_task(client):
    with start_endless_sweep(client):
        Client(client.scheduler.address, set_as_default=False).close()  # another client's exit removes nothing
        assert len(get_plugin_names(client)) == 4
    wait_until(lambda: not get_plugin_names(client) and not count_running_tasks(client))


def test_a_worker_without_tautnet_starts_during_a_search(client, tmp_path):
    (tmp_path / "tautnet.py").write_text("raise ModuleNotFoundError('tautnet')")
    with start_endless_sweep(client), add_third_worker(client, PYTHONPATH=str(tmp_path)):
        assert client.submit(abs, -3).result(timeout=60) == 3  # the other two are busy
    wait_until(lambda: not get_plugin_names(client) and not count_running_tasks(client))


def test_a_worker_that_joins_without_tautnet_and_gets_a_task_is_named(client, tmp_path):
    (tmp_path / "tautnet.py").write_text("raise ModuleNotFoundError('tautnet')")
    with contextlib.ExitStack() as stack:

        def add_worker(stage, done, total):
            if len(client.nthreads()) == 2:  # after the check of versions, and before the first task
                stack.enter_context(add_third_worker(client, PYTHONPATH=str(tmp_path)))

        with pytest.raises(tn.InputError, match=r"worker at tcp://127.0.0.1:\d+ cannot import tautnet"):
            tn.sweep(NETWORK, X, Y, scheduler=client, progress=add_worker, **GRID)


def test_a_worker_without_tautnet_is_named(client, tmp_path):
    (tmp_path / "tautnet.py").write_text("raise ModuleNotFoundError('tautnet')")
    with (
        add_third_worker(client, PYTHONPATH=str(tmp_path)),
        pytest.raises(tn.InputError, match=r"worker at tcp://127.0.0.1:\d+ cannot import tautnet"),
    ):
        tn.sweep(NETWORK, X, Y, scheduler=client, **GRID)


def test_an_unreachable_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_SECONDS", 0.5)
    with pytest.raises(tn.InputError, match=r"No Dask scheduler answers at 'tcp://127\.0\.0\.1"):
        tn.sweep(NETWORK, X, Y, scheduler=get_free_address())


def test_tls_without_certificates_is_explained():
    with pytest.raises(tn.InputError, match="certificates"):
        tn.sweep(NETWORK, X, Y, scheduler=get_free_address().replace("tcp", "tls"))


@pytest.mark.parametrize(
    ("killed_role", "message"), [("scheduler", "stopped answering"), ("worker", "lost its workers")]
)
def test_losing_the_scheduler_or_the_last_worker_raises_input_error(killed_role, message, monkeypatch, caplog):
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_SECONDS", 60)
    monkeypatch.setattr(dask_executor, "WORKER_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(logging.getLogger("distributed.client"), "handlers", [caplog.handler])
    address = get_free_address()
    with start_scheduler(address) as scheduler, start_worker(address) as worker:
        processes = {"scheduler": scheduler, "worker": worker}

        def kill_process(stage, done, total):
            if done == 2:
                processes[killed_role].kill()

        with pytest.raises(tn.InputError, match=f"{address} {message}"):
            tn.sweep(NETWORK, X, Y, scheduler=address, progress=kill_process, **GRID | {"epochs": 1500})
    assert "CancelledError" not in caplog.text


def test_a_cluster_in_this_process():
    cluster = LocalCluster(n_workers=1, threads_per_worker=2, processes=False, protocol="tcp://", **LOOPBACK)
    with cluster, Client(cluster, set_as_default=False) as client:
        assert_same_sweep(tn.sweep(NETWORK, X, Y, scheduler=client, **GRID), tn.sweep(NETWORK, X, Y, **GRID))


def test_a_missing_dask_gives_installation_instructions(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(tn.InputError, match=r'pip install "\.\[dask\]"'):
        tn.sweep(NETWORK, X, Y, scheduler="tcp://127.0.0.1:1")
