"""`train_jobs`: jobs in one call are independent of each other, and share their graphs where they can."""

import numpy as np
import pytest

import tautnet as tn
from tautnet.backends.dataset import Dataset
from tautnet.data.targets import infer_target
from tautnet.layers.spec import get_network_spec
from tautnet.training.config import TrainingConfig
from tautnet.training.initialization import initialize_parameters
from tautnet.training.run import TrainingRun
from tautnet.training.trainer import Subset, TrainingJob, train_jobs

MLP = tn.Network(tn.Dense(8, "tanh"), tn.Dense(1))
LINEAR = tn.Network(tn.Dense(1))


def make_job(device, network, data_shape, validation_count=0, **keywords):
    """Return a job on random features of `data_shape`, whose first `validation_count` rows are held out."""
    config = TrainingConfig(**keywords)
    rng = np.random.default_rng(data_shape)
    X = rng.normal(size=data_shape).astype(config.dtype)
    y = X.reshape(len(X), -1)[:, 0] + rng.normal(size=len(X))
    if network.loss.target_kind == "classes":
        y = np.digitize(y, [-0.5, 0.5])
    spec = get_network_spec(network, data_shape[1:], config.dtype)
    target = infer_target(y, spec.signature.output_shape, network.loss)
    dataset = Dataset(X, target.encode(target.validate(y), config.dtype))
    training = Subset(dataset, np.arange(validation_count, len(X)))
    validation = Subset(dataset, np.arange(validation_count)) if validation_count else None
    run = TrainingRun(initialize_parameters(spec, config, *training), config, device)
    return TrainingJob(run, target, training, validation)


def make_mixed_jobs(device):
    classifier = tn.Network(tn.Dense(5, "relu"), tn.BatchNorm(), tn.Dense(3), loss="cross_entropy")
    return [
        make_job(device, MLP, (90, 4), epochs=12, dropout=0.2),
        make_job(device, MLP, (90, 4), epochs=1, seed=1, dtype="float64"),
        make_job(device, classifier, (200, 7), 40, epochs=6, class_weight="balanced", schedule="cosine"),
        make_job(device, MLP, (60, 9), 20, epochs=200, lr=0.05, early_stopping=True, patience=3),
        make_job(device, tn.Network(tn.GRU(4), tn.Dense(1)), (50, 5, 2), epochs=4, optimizer="muon"),
        make_job(device, LINEAR, (6000, 3), epochs=5, batch_size=3000, optimizer="sgd"),
    ]


def assert_runs_equal(actual, expected):
    assert actual.history == expected.history
    assert actual.step_count == expected.step_count
    assert actual.divergence == expected.divergence
    np.testing.assert_equal(actual.device_network.buffer.read(), expected.device_network.buffer.read())


def test_jobs_trained_together_equal_jobs_trained_one_by_one(device):
    jobs = make_mixed_jobs(device)
    train_jobs(jobs, thread_count=2)
    for job, reference in zip(jobs, make_mixed_jobs(device), strict=True):
        train_jobs([reference], thread_count=1)
        assert_runs_equal(job.run, reference.run)
        assert job.run.divergence is None

    best_epoch = jobs[3].run.history.best_epoch
    assert [len(job.run.history.training) for job in jobs] == [12, 1, 6, best_epoch + 3, 4, 5]


@pytest.mark.parametrize(("lr", "overflows"), [(1e12, True), (3.0, False)])
def test_a_job_that_diverges_stops_alone(device, lr, overflows):
    diverging = make_job(device, LINEAR, (90, 4), epochs=50, optimizer="sgd", lr=lr)
    before, after = make_mixed_jobs(device)[::5]
    train_jobs([before, diverging, after], thread_count=1)

    epoch, loss = diverging.run.divergence
    assert epoch == len(diverging.run.history.training) < 10
    assert np.isfinite(loss) != overflows
    with pytest.raises(tn.DivergenceError, match=f"epoch {epoch}"):
        diverging.run.raise_if_diverged()
    for job, reference in zip([before, after], make_mixed_jobs(device)[::5], strict=True):
        train_jobs([reference], thread_count=1)
        assert job.run.divergence is None
        assert_runs_equal(job.run, reference.run)


def test_a_last_step_that_diverges_is_detected(device):
    job = make_job(device, LINEAR, (30, 4), epochs=1, optimizer="sgd", lr=1e6)
    train_jobs([job], thread_count=1)
    assert job.run.history.training[0] < 10  # the only loss of training is measured before the only step
    assert job.run.divergence.epoch == 1


def test_different_dropout_rates_share_one_graph(backend, monkeypatch):
    step_graphs = []
    compile_job = backend.compile_job

    def record_graph(spec):
        step_graphs.append(spec.graphs.step)
        return compile_job(spec)

    monkeypatch.setattr(backend, "compile_job", record_graph)
    jobs = [make_job(backend.device, MLP, (90, 4), epochs=2, dropout=rate) for rate in (0.1, 0.5, 0.0)]
    train_jobs(jobs, thread_count=1)
    assert step_graphs[0] is step_graphs[1]
    assert step_graphs[0] is not step_graphs[2]  # without dropout, no random numbers are drawn
    assert len({job.run.history.training[-1] for job in jobs}) == 3
