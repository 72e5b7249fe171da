"""How `n_jobs` becomes a thread count, given the limits of BLAS and joblib."""

import threading

import joblib
import numpy as np
import pytest
from iris_estimators import X, y
from threadpoolctl import threadpool_limits

import tautnet as tn
from tautnet.backends.cpu.thread_pool import stop_workers
from tautnet.estimators import threads
from tautnet.estimators.threads import limit_blas_to_one_thread, resolve_n_jobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

LONG_SECONDS = 1.0  # far above the duration from which threads are used


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(threads, "resolve_thread_count", lambda threads: 8)


@pytest.fixture
def controllable_blas():
    if not threads._get_blas_libraries():
        pytest.skip("this BLAS has no thread limit to set")


@pytest.mark.parametrize(("n_jobs", "expected"), [(1, 1), (3, 3), (99, 8), (-1, 8), (-2, 7), (-99, 1)])
def test_explicit_n_jobs(n_jobs, expected):
    assert resolve_n_jobs(n_jobs, LONG_SECONDS) == expected


def test_serial_joblib_call_gets_all_cores():
    assert joblib.Parallel()([joblib.delayed(resolve_n_jobs)(-1, LONG_SECONDS)]) == [8]


@pytest.mark.usefixtures("controllable_blas")
@pytest.mark.parametrize("limit", [1, 2])
def test_default_is_the_blas_limit(limit):
    with threadpool_limits(limit):
        assert resolve_n_jobs(None, LONG_SECONDS) == limit


@pytest.mark.usefixtures("controllable_blas")
def test_blas_limit_is_restored_when_the_last_overlapping_fit_ends():
    first = limit_blas_to_one_thread()
    second = limit_blas_to_one_thread()
    with threadpool_limits(2):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert resolve_n_jobs(None, LONG_SECONDS) == 1
        second.__exit__(None, None, None)
        assert resolve_n_jobs(None, LONG_SECONDS) == 2


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_joblib_workers_do_not_oversubscribe_the_cores(backend, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    calls = [joblib.delayed(resolve_n_jobs)(n_jobs, LONG_SECONDS) for n_jobs in (None, -1)]
    assert sum(joblib.Parallel(2, backend)(calls)) <= max(2, joblib.cpu_count())


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_thread_count_does_not_change_the_model(solver, monkeypatch):
    stop_workers()  # otherwise an earlier test's workers would be reused, and none would start
    started_threads = []
    start_thread = threading.Thread.start

    def record_and_start(thread):
        started_threads.append(thread)
        start_thread(thread)

    monkeypatch.setattr(threading.Thread, "start", record_and_start)
    kernels = []
    for n_jobs in (1, 2):
        mlp = tn.MLPClassifier((300, 300), solver=solver, max_iter=1, random_state=0, n_jobs=n_jobs)
        kernels.append(mlp.fit(np.tile(X, (20, 1)), np.tile(y, 20)).coefs_[0])
        assert bool(started_threads) == (n_jobs > 1)
    np.testing.assert_array_equal(*kernels)
