"""What the runners share. It imports only NumPy, since every timed process pays for it, some under Python 3.14."""

import subprocess
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workloads import Workload

type Figures = dict[str, Any]
type Strategy = Callable[[], Figures]

SCORED_ROW_COUNT = 1_000  # prediction scores only so many rows, as scoring is timed too; also the one-row calls
SAMPLE_ROW_COUNT = 960  # the training rows of a model whose prediction is timed
ESTIMATOR_TASKS = ("estimator_fit", "estimator_default_fit", "estimator_search", "estimator_rows", "estimator_predict")


class Dataset(NamedTuple):
    X: Any
    y: Any
    X_test: Any
    y_test: Any


class Job(NamedTuple):
    """What one timed process does."""

    workload: Workload
    library: str
    variant: str
    thread_count: int
    data_path: Path
    work_directory: Path  # shared by the contenders of a row, for models and outputs

    def load_data(self) -> Dataset:
        return Dataset(*(load_array(self.data_path / name) for name in Dataset._fields))

    def load_weights(self) -> list[np.ndarray]:
        """Return the kernels and biases of the model that tautnet trained, which every library predicts with."""
        return list(np.load(self.work_directory / "weights.npz").values())


def load_array(stem: Path) -> Any:
    if stem.with_suffix(".npy").exists():
        return np.load(stem.with_suffix(".npy"))
    from scipy import sparse

    return sparse.load_npz(stem.with_suffix(".npz"))


def initialize_dense_layers(workload: Workload) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return Glorot kernels (inputs, outputs) and zero biases, for peers that leave initialization to their user."""
    rng = np.random.default_rng(0)
    layers = []
    for shape in pairwise(workload.dense_sizes):
        kernel = rng.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape))
        layers.append((kernel.astype(workload.data.dtype), np.zeros(shape[1], workload.data.dtype)))
    return layers


def generate_permutations(workload: Workload) -> np.ndarray:
    """Return a row order for each epoch: (epochs, rows)."""
    rng = np.random.default_rng(0)
    return np.stack([rng.permutation(workload.data.row_count) for _ in range(workload.epochs)])


def summarize_scores(scores: Any) -> Figures:
    """Return the best of the scores of a grid's networks, in which NaN marks one that diverged."""
    finite_scores = [float(score) for score in scores if np.isfinite(score)]
    if not finite_scores:
        raise RuntimeError(f"All {len(scores)} networks diverged.")
    return {"score": max(finite_scores)}


def make_prediction_strategy(job: Job, predict_proba: Callable[[np.ndarray], np.ndarray]) -> Strategy:
    """Return a strategy that predicts all rows at once, or for the task "predict_rows" one after another."""
    X, y, _, _ = job.load_data()

    def predict() -> Figures:
        if job.workload.task == "predict":
            probabilities = predict_proba(X)[:SCORED_ROW_COUNT]
        else:
            probabilities = np.concatenate([predict_proba(row) for row in X[:SCORED_ROW_COUNT, None]])
        return {"score": float((probabilities.argmax(1) == y[:SCORED_ROW_COUNT]).mean())}

    return predict


def get_mlp_parameters(workload: Workload) -> dict[str, Any]:
    """Return the workload's parameters for scikit-learn's MLPClassifier or tautnet's. No run stops early."""
    return {
        "hidden_layer_sizes": workload.hidden,
        "activation": {"sigmoid": "logistic"}.get(workload.activation, workload.activation),
        "solver": {"momentum": "sgd", "nesterov": "sgd"}.get(workload.optimizer, workload.optimizer),
        "momentum": 0 if workload.optimizer == "sgd" else 0.9,
        "nesterovs_momentum": workload.optimizer == "nesterov",
        "learning_rate_init": workload.learning_rates[0],
        "alpha": 2 * workload.batch_size * workload.penalties[0],
        "batch_size": workload.batch_size,
        "max_iter": workload.epochs,
        "n_iter_no_change": workload.epochs,
        "tol": 0,
        "random_state": 0,
    }


def time_python(*arguments: object) -> tuple[float, str]:
    """Run Python with `arguments`, and return the seconds that the whole process took, and its standard output."""
    command = [sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if process.returncode:
        raise RuntimeError(f"{command} exited with status {process.returncode}:\n{process.stderr}")
    return seconds, process.stdout


def score_prediction_file(job: Job, path: Path) -> Figures:
    """Return the accuracy of the first rows of a CSV file whose first column is the predicted class, if y is known."""
    if job.workload.data.source != "patterns_csv":
        return {}
    y_pred = np.loadtxt(path, delimiter=",", skiprows=1, usecols=0, max_rows=SCORED_ROW_COUNT)
    return {"score": float((y_pred == np.load(job.data_path / "y.npy")[:SCORED_ROW_COUNT]).mean())}
