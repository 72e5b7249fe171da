"""The CPU's worker threads: no result depends on them, and they survive forks, cancellation and Ctrl-C."""

import functools
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from finite_differences import make_problem
from sparse_rows import to_sparse
from training_steps import train_with_all_options

from tautnet.backends.cpu import abi, execute, inference, thread_pool
from tautnet.backends.cpu.lowering import programs
from tautnet.backends.dataset import Dataset
from tautnet.common.threads import Cancelled, map_unordered
from tautnet.layers.dense import Dense
from tautnet.layers.embedding import Embedding
from tautnet.layers.network import Network
from tautnet.training import graphs
from tautnet.training.state import ObjectiveFunction

WIDE_NETWORK = Network(Dense(129, "relu"), Dense(67, "relu"), Dense(7), loss="cross_entropy")


def make_wide_problem(seed=0, network=WIDE_NETWORK):
    return make_problem("cpu", network, (65,), 700, weighted=True, dtype="float32", seed=seed)


def clear_program_caches():
    graphs.get_step_graphs.cache_clear()
    graphs.get_prediction_graph.cache_clear()
    inference._get_prediction_plan.cache_clear()
    programs.build_train_step.cache_clear()
    programs.build_program.cache_clear()
    abi._generate_ir.cache_clear()


@pytest.fixture
def worker_starts(monkeypatch):
    """Make every program use all the threads. Return a list that gets an entry for each worker that starts."""
    starts = []
    get_worker_loop = thread_pool.get_worker_loop

    def record_start(target):
        starts.append(target)
        return get_worker_loop(target)

    monkeypatch.setattr(thread_pool, "MIN_CYCLES_PER_THREAD", 1)
    monkeypatch.setattr(thread_pool, "MIN_CYCLES_TO_START_WORKERS", 0)
    thread_pool.stop_workers()
    monkeypatch.setattr(thread_pool, "get_worker_loop", record_start)
    return starts


@pytest.mark.parametrize("batch_size", [250, 600])
@pytest.mark.parametrize("input_kind", ["dense", "sparse", "embedding"])
def test_training_is_bitwise_equal_at_any_thread_count(input_kind, batch_size, worker_starts):
    description = WIDE_NETWORK
    if input_kind == "embedding":
        description = Network(Embedding((3, 50), 17), *WIDE_NETWORK.layers, loss=WIDE_NETWORK.loss)

    def train(thread_count):
        network, dataset = make_wide_problem(network=description)
        dataset.features[:, -2:] = np.arange(700)[:, None] % (3, 50)
        if input_kind == "sparse":
            dataset = Dataset(to_sparse(np.maximum(dataset.features, 0)), dataset.targets)
        return train_with_all_options(network, dataset, batch_size, thread_count).tobytes()

    assert train(1) == train(2) == train(3)
    assert len(worker_starts) >= 2


@pytest.mark.parametrize("row_count", [1, 20, 300, 700, 5_000])
@pytest.mark.parametrize("large_block_cycles", [1, 10**9], ids=["partitioned calls", "whole blocks"])
def test_predictions_and_loss_are_equal_at_any_thread_count(row_count, large_block_cycles, monkeypatch, worker_starts):
    monkeypatch.setattr(inference, "LARGE_BLOCK_CYCLES", large_block_cycles)
    monkeypatch.setattr(inference, "TASK_CYCLES_PER_THREAD", 1)
    inference._get_prediction_plan.cache_clear()
    network, dataset = make_wide_problem()
    row_indices = np.arange(row_count) * 3 % 700
    results = set()
    for thread_count in (1, 2, 3, 7):
        predictions = network.predict(dataset, row_indices, thread_count)
        results.add((predictions.tobytes(), network.compute_mean_loss(dataset, row_indices, thread_count)))
    assert len(results) == 1
    assert worker_starts


def test_threads_can_compile_train_and_share_a_network_concurrently():
    shared_network, shared_dataset = make_wide_problem()

    def train_and_predict(seed):
        if seed % 3 == 0:
            clear_program_caches()  # as when a long search evicts a program that another thread is running
        trained = train_with_all_options(*make_wide_problem(seed), 250, thread_count=1 + seed % 2)
        return trained.tobytes(), shared_network.predict(shared_dataset).tobytes()

    with ThreadPoolExecutor(4) as pool:
        concurrent_results = list(pool.map(train_and_predict, range(8)))
    assert concurrent_results == [train_and_predict(seed) for seed in range(8)]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_while_other_threads_link_and_train_can_do_both(worker_starts):
    expected = train_with_all_options(*make_wide_problem(), 250)
    stop_requested = threading.Event()

    def train_until_stopped():
        while not stop_requested.is_set():
            clear_program_caches()
            train_with_all_options(*make_wide_problem(), 250, thread_count=2, epoch_count=1)

    def train_in_child():
        clear_program_caches()
        actual = train_with_all_options(*make_wide_problem(), 250, thread_count=2)
        sys.exit(0 if np.array_equal(actual, expected) else 1)

    with ThreadPoolExecutor(1) as pool:
        background_training = pool.submit(train_until_stopped)
        try:
            for _ in range(4):
                child = multiprocessing.get_context("fork").Process(target=train_in_child)
                child.start()
                child.join(30)
                exit_code = child.exitcode
                child.kill()
                assert exit_code == 0
        finally:
            stop_requested.set()
        background_training.result()


def test_idle_workers_exit_and_are_restarted(worker_starts):
    initial_threads = set(threading.enumerate())
    objective = ObjectiveFunction(*make_wide_problem())
    for min_start_count in (2, 4):
        assert objective(thread_count=3) == objective()
        assert len(worker_starts) >= min_start_count
        for thread in set(threading.enumerate()) - initial_threads:
            thread.join(60)
        assert set(threading.enumerate()) <= initial_threads


def test_occasional_short_predictions_start_no_worker(monkeypatch):
    network, dataset = make_wide_problem()
    thread_pool.stop_workers()
    monkeypatch.setattr(thread_pool, "get_worker_loop", lambda target: pytest.fail("a worker was started"))
    monkeypatch.setattr(thread_pool, "MAX_BURST_GAP_SECONDS", 0)
    assert all(np.isfinite(network.predict(dataset, thread_count=2)).all() for _ in range(20))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_process_can_fork_or_exit_while_workers_are_running():
    script = textwrap.dedent("""
        import os, threading, numpy as np, tautnet as tn
        X = np.ones((600, 300))
        model = tn.train(tn.Network(tn.Dense(300), tn.Dense(1)), X, X[:, 0], epochs=1, lr=1e-6, threads=3)
        expected = model.predict(X, threads=3)
        os.register_at_fork(after_in_parent=lambda: print(threading.active_count()))
        if not os.fork():
            os._exit(int((model.predict(X, threads=3) != expected).any()))
        print(os.wait()[1])
        model.predict(X, threads=3)
    """)
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert process.stdout.split() == ["1", "0"]


def test_an_error_in_one_task_cancels_the_running_tasks():
    network, dataset = make_wide_problem()
    is_running = threading.Event()
    was_cancelled = threading.Event()

    def run_task(should_fail):
        if should_fail:
            is_running.wait(30)
            raise ZeroDivisionError
        is_running.set()
        try:
            for _ in range(100_000):
                network.predict(dataset)
        except Cancelled:
            was_cancelled.set()

    with pytest.raises(ZeroDivisionError):
        list(map_unordered(run_task, [False, True], 2))
    assert was_cancelled.is_set()


@pytest.mark.parametrize(("slowdown", "min_fraction", "max_fraction"), [(0.8, 0.95, 1), (1.7, 0.01, 0.2)])
def test_workers_are_suspended_while_they_slow_the_steps_down(
    slowdown, min_fraction, max_fraction, worker_starts, monkeypatch
):
    def train(thread_count):
        problem = make_wide_problem(network=Network(Dense(8), Dense(3), loss=WIDE_NETWORK.loss))
        return train_with_all_options(*problem, 10, thread_count, epoch_count=100)

    expected = train(1)
    fake_time = SimpleNamespace(now=0.0, perf_counter=lambda: fake_time.now)
    is_parallel_by_task = []
    get_runner = execute.get_runner

    def run_and_advance_time(target, *arguments):
        start, stop, control_block = arguments[-3:]
        is_parallel = control_block != thread_pool.SINGLE_THREAD_CONTROL_BLOCK
        is_parallel_by_task.extend([is_parallel] * (stop - start))
        fake_time.now += (stop - start) * 2e-4 * (slowdown if is_parallel else 1)
        return get_runner(target)(*arguments)

    monkeypatch.setattr(execute, "get_runner", lambda target: functools.partial(run_and_advance_time, target))
    monkeypatch.setattr(execute, "FIRST_SLICE_CYCLES", 100_000)
    monkeypatch.setattr(execute, "time", fake_time)
    monkeypatch.setattr(thread_pool, "time", fake_time)
    monkeypatch.setattr(thread_pool, "_local", threading.local())
    np.testing.assert_array_equal(train(2), expected)
    assert min_fraction <= np.mean(is_parallel_by_task) <= max_fraction


def test_ctrl_c_ends_a_long_run_between_time_slices(monkeypatch):
    network, dataset = make_wide_problem()
    slice_numbers = itertools.count(1)

    def interrupt_third_slice():
        if next(slice_numbers) == 3:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(execute, "raise_if_cancelled", interrupt_third_slice)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            train_with_all_options(network, dataset, 250, thread_count=2, epoch_count=500)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
