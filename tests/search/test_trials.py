"""Trials give the same results alone, in a batch, and after pickling."""

import pickle
import time

import numpy as np
import pytest

import tautnet as tn
from tautnet.backends.registry import get_backend
from tautnet.data.raw_dataset import RawDataset
from tautnet.search import executors, trials
from tautnet.search.executors import ThreadExecutor
from tautnet.search.output_layer import BaselineInitialization
from tautnet.search.preparation import prepare_search_data
from tautnet.search.ridge import build_ridge_network
from tautnet.search.search_data import SplitConfig
from tautnet.search.trials import Solver, Trial, TrialOutput, TrialStatus, run_trials
from tautnet.training.config import TrainingConfig

SHALLOW = tn.Network(tn.Dense(16, "tanh"), tn.Dense(1))
DEEP = tn.Network(tn.Dense(40, "relu"), tn.Dense(7, "silu"), tn.Dense(1))
OUTPUTS = ~TrialOutput.RUN
X = np.random.default_rng(0).normal(size=(300, 3))
Y = X[:, 0] + X[:, 1] ** 2


@pytest.fixture(scope="module")
def search_data():
    return prepare_search_data(SHALLOW, RawDataset(X, Y), SplitConfig(folds=3, scale=True), TrainingConfig())


@pytest.fixture(scope="module")
def mixed_trials(search_data):
    """They differ in shape, length, dtype and solver. The second one diverges."""
    return [
        Trial(SHALLOW, TrainingConfig(epochs=12, dropout=0.1), OUTPUTS, fold=0, training_metric="rmse"),
        Trial(DEEP, TrainingConfig(optimizer="sgd", lr=50, epochs=40), OUTPUTS, fold=1),
        Trial(DEEP, TrainingConfig(epochs=30, early_stopping=True, patience=1, dtype="float64"), OUTPUTS, fold=2),
        Trial(build_ridge_network(search_data.preprocessor), TrainingConfig(), OUTPUTS, fold=1, solver=Solver.RIDGE),
        Trial(
            DEEP,
            TrainingConfig(optimizer="muon", epochs=5, batch_size=20),
            OUTPUTS,
            fold=0,
            solver=Solver.RIDGE_RESIDUALS,
            initialization=BaselineInitialization({}),
            max_train_rows=100,
        ),
        Trial(SHALLOW, TrainingConfig(epochs=3), TrialOutput.MEMBERS),
    ]


@pytest.fixture(scope="module")
def expected_results(search_data, mixed_trials):
    return [run_trials(search_data, [trial], 1)[0] for trial in mixed_trials]


def assert_same_results(actual_results, expected_results):
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert (actual.status, actual.epoch_count) == (expected.status, expected.epoch_count)
        assert actual.history == expected.history
        for name in ("y_score", "raw_outputs", "training_score", "weight_norm"):
            np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))
        for actual_member, expected_member in zip(actual.members, expected.members, strict=True):
            np.testing.assert_equal(dict(actual_member.arrays), dict(expected_member.arrays))


def test_divergence_is_a_status(expected_results):
    statuses = [result.status for result in expected_results]
    assert statuses == [TrialStatus.FINISHED, TrialStatus.DIVERGED, *[TrialStatus.FINISHED] * 4]
    assert 1 <= expected_results[1].epoch_count <= 3
    assert [len(result.members) for result in expected_results] == [1, 0, 1, 1, 2, 1]


def test_a_batch_is_trained_together_and_equals_its_trials_run_singly(
    search_data, mixed_trials, expected_results, monkeypatch
):
    job_counts = []
    train_jobs = trials.train_jobs

    def count_and_train(jobs, thread_count):
        job_counts.append(len(jobs))
        train_jobs(jobs, thread_count)

    monkeypatch.setattr(trials, "train_jobs", count_and_train)
    assert_same_results(run_trials(search_data, mixed_trials, 2), expected_results)
    assert job_counts == [5]  # ridge regression needs no job


def test_trials_and_results_survive_pickling(search_data, mixed_trials, expected_results):
    results = run_trials(search_data, pickle.loads(pickle.dumps(mixed_trials)), 1)
    assert_same_results(pickle.loads(pickle.dumps(results)), expected_results)


def test_a_result_has_only_the_requested_outputs(search_data):
    [result] = run_trials(search_data, [Trial(SHALLOW, TrainingConfig(epochs=1), TrialOutput.Y_SCORE, fold=0)], 1)
    assert result.y_score.shape == (80, 1)
    assert (result.raw_outputs, result.members, result.history, result.run) == (None, (), None, None)


@pytest.mark.parametrize(("max_concurrent_jobs", "expected_sizes"), [(1, [1] * 6), (4, [2, 4])])
@pytest.mark.parametrize("thread_count", [1, 2])
def test_a_worker_gets_as_many_trials_as_the_back_end_runs_at_once(
    search_data, mixed_trials, expected_results, monkeypatch, thread_count, max_concurrent_jobs, expected_sizes
):
    batch_sizes = []

    def record_and_run(search_data, batch, thread_count):
        batch_sizes.append(len(batch))
        return run_trials(search_data, batch, thread_count)

    monkeypatch.setattr(get_backend(), "max_concurrent_jobs", max_concurrent_jobs)
    monkeypatch.setattr(executors, "run_trials", record_and_run)
    results = dict(ThreadExecutor(thread_count).run(search_data, mixed_trials))
    assert sorted(batch_sizes) == expected_sizes
    assert_same_results([results[index] for index in range(len(mixed_trials))], expected_results)


def test_batching_changes_neither_search(monkeypatch):
    def run_searches():
        sweep = tn.sweep(SHALLOW, X, Y, optimizer="sgd", lr=[0.01, 0.03, 50], l2=0, epochs=5, scale=True, threads=1)
        fit = tn.fit(X[:80], Y[:80], threads=1)
        return sweep.scores, [point.epochs for point in sweep.cells], fit.best.predict(X).tolist()

    expected = run_searches()
    monkeypatch.setattr(get_backend(), "max_concurrent_jobs", 7)
    assert run_searches() == expected


def test_a_trial_past_its_deadline_does_not_start_or_stop_the_others(search_data, mixed_trials, expected_results):
    expired, unlimited = run_trials(search_data, [mixed_trials[0]._replace(deadline=0), mixed_trials[0]], 1)
    assert (expired.status, expired.seconds) == (TrialStatus.DEADLINE_EXCEEDED, 0)
    assert_same_results([unlimited], expected_results[:1])


def test_a_deadline_stops_a_trial_in_training(search_data):
    trial = Trial(SHALLOW, TrainingConfig(epochs=10**8), OUTPUTS, fold=0, deadline=time.time() + 0.2)
    [result] = run_trials(search_data, [trial], 1)
    assert result.status is TrialStatus.DEADLINE_EXCEEDED
    assert result.seconds > 0.1
