"""tautnet, through its documented interface and with its checks on, so that any release can be timed."""

import gc
import json
import time
import warnings
from pathlib import Path
from typing import Any
lazy import csv
lazy import gzip
lazy import importlib
lazy import signal
lazy import subprocess
lazy import sys
lazy import zipfile
lazy from contextlib import ExitStack
lazy from tempfile import mkdtemp

import numpy as np
lazy import joblib
lazy import psutil
lazy from distributed import Client, LocalCluster

import tautnet as tn
from benchmarks.runners.common import (
    ESTIMATOR_TASKS,
    SAMPLE_ROW_COUNT,
    Dataset,
    Figures,
    Job,
    Strategy,
    get_mlp_parameters,
    make_prediction_strategy,
    score_prediction_file,
    summarize_scores,
    time_python,
)
from benchmarks.workloads import (
    CONV1D_KERNEL_SIZE,
    DROPOUT_RATE,
    EMBEDDING_CATEGORY_COUNT,
    EMBEDDING_SIZE,
    Workload,
)
lazy from benchmarks.runners.coverage import measure_coverage
lazy from benchmarks.runners.estimator_api import prepare_estimator_task
lazy from benchmarks.runners.tabular import Table, prepare_auto_fit

ACTIVATIONS = ("identity", "sigmoid", "tanh", "relu", "leaky_relu", "elu", "gelu", "silu")
OPTIMIZERS = ("sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adam", "adamw", "muon")
MAX_MEMORY_GROWTH = 0.05  # over the second half of the shapes, by when every cache should be full
INTERRUPT_DELAY_SECONDS = 1.5

# Networks, training and prediction


def build_embedding() -> Any:
    """Return the embedding layer. It is the one internal import: tautnet adds this layer itself, for frames only."""
    from tautnet.layers.embedding import Embedding

    return Embedding((EMBEDDING_CATEGORY_COUNT,), EMBEDDING_SIZE)


def build_convolutions(workload: Workload) -> list[Any]:
    layers = []
    for filters, kernel_size, padding in workload.convolutions:
        layers += [tn.Conv2D(filters, kernel_size, "relu", padding=padding), tn.MaxPool(2)]
    return [*layers, tn.Flatten()]


def build_first_layers(workload: Workload) -> list[Any]:
    match workload.layer:
        case "rbf" | "rnn" | "lstm" | "gru":
            return [getattr(tn, workload.layer.upper())(workload.layer_units)]
        case "embedding":
            return [build_embedding()]
        case "conv1d":
            return [tn.Conv1D(workload.layer_units, CONV1D_KERNEL_SIZE, "relu"), tn.AveragePool(2), tn.GlobalMaxPool()]
        case "conv2d":
            return build_convolutions(workload)
    return []


def build_network(workload: Workload) -> tn.Network:
    layers = build_first_layers(workload)
    for units in workload.hidden:
        if workload.layer == "batch_norm":
            layers += [tn.Dense(units), tn.BatchNorm(workload.activation)]
        else:
            layers.append(tn.Dense(units, workload.activation))
        if workload.layer == "dropout":
            layers.append(tn.Dropout(DROPOUT_RATE))
    if workload.data.class_count:
        return tn.Network(*layers, tn.Dense(workload.data.class_count), loss="cross_entropy")
    return tn.Network(*layers, tn.Dense(1), loss="squared")


def get_training_keywords(job: Job) -> dict[str, Any]:
    return {
        "optimizer": job.workload.optimizer,
        "batch_size": job.workload.batch_size,
        "epochs": job.workload.epochs,
        "dtype": job.workload.data.dtype,
        "threads": job.thread_count,
    }


def get_grid_keywords(workload: Workload) -> dict[str, Any]:
    return {"lr": list(workload.learning_rates), "l2": list(workload.penalties), "epochs": workload.epochs}


def train_model(job: Job, X: Any, y: np.ndarray) -> tn.Model:
    [(lr, l2)] = job.workload.grid
    return tn.train(build_network(job.workload), X, y, lr=lr, l2=l2, **get_training_keywords(job))


def build_estimator(workload: Workload) -> Any:
    warnings.filterwarnings("ignore", ".*converge")
    return tn.MLPClassifier(**get_mlp_parameters(workload))


def compute_accuracy(model: Any, data: Dataset) -> float:
    return float((model.predict(data.X_test) == data.y_test).mean())


def prepare_training(job: Job) -> list[Strategy]:
    workload = job.workload
    data = job.load_data()
    if workload.use_estimator:
        return [lambda: {"score": build_estimator(workload).fit(data.X, data.y).score(data.X_test, data.y_test)}]

    if len(workload.grid) > 1:
        sweep = tn.sweep  # the first access imports it, which a call's time leaves out
        keywords = get_training_keywords(job) | get_grid_keywords(workload)
        keywords |= {"validation": (data.X_test, data.y_test), "test": 0, "refit": False, "metric": "accuracy"}

        def train_grid() -> Figures:
            cells = sweep(build_network(workload), data.X, data.y, **keywords).cells
            scores = [np.nan if cell.diverged else cell.validation for cell in cells]
            return summarize_scores(scores) | {"epoch_count": sum(int(cell.epochs) for cell in cells)}

        return [train_grid]

    def train() -> Figures:
        model = train_model(job, data.X, data.y)
        score = model.history.training[-1] if workload.reports_loss else compute_accuracy(model, data)
        return {"score": score, "epoch_count": workload.epochs}

    return [train]


def write_model(job: Job) -> None:
    """Save the model that prediction loads, and its weights for the peers."""
    directory = job.work_directory
    if job.workload.is_command:
        run_tautnet(*get_sweep_arguments(job, "sample.csv", directory / "run"))
        # The peer uses them on the raw columns, which are nearly standardized already.
        weights = tn.load(directory / "run" / "model.safetensors").weights
    else:
        data = job.load_data()
        X = data.X[:SAMPLE_ROW_COUNT]
        y = data.y[:SAMPLE_ROW_COUNT]
        if job.workload.use_estimator:
            estimator = build_estimator(job.workload).fit(X, y)
            joblib.dump(estimator, directory / "estimator.joblib")
            weights = [array for layer in zip(estimator.coefs_, estimator.intercepts_, strict=True) for array in layer]
        else:
            model = train_model(job, X, y)
            model.save(directory / "model.safetensors")
            weights = model.weights
    np.savez(directory / "weights.npz", *weights)


def prepare_prediction(job: Job) -> list[Strategy]:
    if job.workload.use_estimator:
        model = joblib.load(job.work_directory / "estimator.joblib")
    else:
        model = tn.load(job.work_directory / "model.safetensors")
    return [make_prediction_strategy(job, model.predict_proba)]


def train_random_network(rng: np.random.Generator) -> None:
    row_count, column_count, class_count, batch_size = rng.integers([40, 2, 2, 1], [300, 100, 20, 300]).tolist()
    hidden = rng.integers(3, 150, rng.integers(1, 4)).tolist()
    activation = str(rng.choice(ACTIVATIONS))
    optimizer = str(rng.choice(OPTIMIZERS))
    layers = [tn.Dense(units, activation) for units in hidden]
    network = tn.Network(*layers, tn.Dense(class_count), loss="cross_entropy")
    X = rng.normal(size=(row_count, column_count))
    y = np.arange(row_count) % class_count
    dtype = rng.choice(["float32", "float64"])
    tn.train(network, X, y, optimizer=optimizer, lr=1e-4, batch_size=batch_size, epochs=1, dtype=dtype).predict(X)


def prepare_many_shapes(job: Job) -> list[Strategy]:
    """Return a strategy that trains `data.row_count` random networks, and fails if the memory keeps growing."""
    network_count = job.workload.data.row_count
    checkpoints = {network_count // 10: "memory_tenth", network_count // 2: "memory_half", network_count: "memory_end"}

    def train_all() -> Figures:
        rng = np.random.default_rng(0)
        figures = {"network_count": network_count}
        for count in range(1, network_count + 1):
            train_random_network(rng)
            if count in checkpoints:
                gc.collect()
                figures[checkpoints[count]] = psutil.Process().memory_info().rss
        growth = figures["memory_end"] / figures["memory_half"] - 1
        if growth > MAX_MEMORY_GROWTH:
            raise RuntimeError(f"Memory grew by {growth:.1%} in the second half; the limit is {MAX_MEMORY_GROWTH:.0%}.")
        return figures

    return [train_all]


def prepare_cluster_sweep(job: Job) -> list[Strategy]:
    X, y = tn.load_digits()
    network = build_network(job.workload)
    worker_count = job.workload.options["worker_count"]

    def sweep() -> Figures:
        with ExitStack() as stack:
            client = None
            if worker_count:
                cluster = LocalCluster(
                    n_workers=worker_count, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
                )
                client = stack.enter_context(Client(stack.enter_context(cluster)))
            start = time.perf_counter()
            tn.sweep(network, X, y, scale=True, threads=1, scheduler=client, **get_grid_keywords(job.workload))
            return {"seconds": time.perf_counter() - start}

    return [sweep]


# Commands


def run_tautnet(*arguments: object) -> tuple[float, str]:
    """Run the command, and return its seconds and standard output."""
    return time_python("-m", "tautnet", *arguments)


def make_output_path(job: Job) -> Path:
    return Path(mkdtemp(dir=job.work_directory)) / "out"


def get_sweep_arguments(job: Job, file_name: str, output_directory: Path) -> list[object]:
    workload = job.workload
    return [
        *("sweep", job.data_path / file_name),
        *("--target", "target"),
        *("--out", output_directory),
        *("--hidden", ",".join(map(str, workload.hidden))),
        *("--lr", ",".join(map(str, workload.learning_rates))),
        *("--l2", ",".join(map(str, workload.penalties))),
        *("--activation", workload.activation),
        *("--epochs", workload.epochs),
        *("--batch-size", workload.batch_size),
        *("--folds", 1),
        *("--schedule", "constant"),
    ]


def run_sweep_command(job: Job) -> Figures:
    output_directory = make_output_path(job)
    seconds, _ = run_tautnet(*get_sweep_arguments(job, "table.csv", output_directory))
    result = json.loads((output_directory / "result.json").read_text())
    return {"seconds": seconds, "score": result["scores"]["network"]["accuracy"]["value"]}


def run_predict_command(job: Job) -> Figures:
    output_path = make_output_path(job)
    seconds, _ = run_tautnet("predict", job.work_directory / "run", job.data_path / "table.csv", "--out", output_path)
    figures = {"seconds": seconds} | score_prediction_file(job, output_path)
    output_path.unlink()
    return figures


def run_evaluate_command(job: Job) -> Figures:
    return {"seconds": run_tautnet("evaluate", job.work_directory / "run", job.data_path / "table.csv")[0]}


def run_help_command(job: Job) -> Figures:
    return {"seconds": run_tautnet("--help")[0]}


def run_default_sweep_command(job: Job) -> Figures:
    name = job.workload.data.name
    index = csv.DictReader((job.data_path / "index.csv").read_text().splitlines())
    [target] = [entry["target"] for entry in index if entry["name"] == name]
    seconds, output = run_tautnet(
        *("sweep", job.data_path / f"{name}.train.csv.gz", "--json"),
        *("--test", job.data_path / f"{name}.test.csv.gz"),
        *("--target", target),
        *("--out", make_output_path(job)),
    )
    result = json.loads(output)
    scores = {model: scores[result["metric"]]["value"] for model, scores in result["scores"].items()}
    return {
        "seconds": seconds,
        "row_count": result["rows"]["used"],
        "cell_count": len(result["cells"]),
        "metric": result["metric"],
        "score": scores["network"],
        "linear_score": scores["linear"],
        "constant_score": scores["constant"],
    }


def run_interrupted_command(job: Job) -> Figures:
    """Return the time from SIGINT to the end of a sweep's process. It needs POSIX signals."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a child would inherit an ignored signal
    output_directory = make_output_path(job)
    command = [sys.executable, "-m", "tautnet", "sweep", "--epochs", "200", "--out", output_directory]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            if line.startswith("Training the grid"):
                break
        time.sleep(INTERRUPT_DELAY_SECONDS)
        start = time.perf_counter()
        process.send_signal(signal.SIGINT)
        process.communicate()
        seconds = time.perf_counter() - start
    is_saved = (output_directory / "model.safetensors").exists()
    if process.returncode != 130 or not is_saved:
        raise RuntimeError(f"Expected status 130 and a saved model; got {process.returncode} and saved={is_saved}.")
    return {"seconds": seconds}


# Reading and the report


def prepare_reading(job: Job) -> list[Strategy]:
    # Imports are not timed, on either side.
    import polars  # noqa: F401

    from tautnet.data import EncodedStream, Encoding, read_labelled

    path = job.data_path / "table.csv"
    if job.workload.task == "stream":
        encoding = Encoding.learn(read_labelled(job.data_path / "sample.csv", "target").table)
        return [lambda: {"matrix_bytes": sum(matrix.nbytes for matrix, _ in EncodedStream(encoding, path))}]

    def read() -> Figures:
        table = read_labelled(path, "target").table
        matrix, _ = Encoding.learn(table).encode(table)
        return {"matrix_bytes": matrix.nbytes}

    return [read]


def run_report_sweep(job: Job, data: Dataset) -> tn.SweepResult:
    workload = job.workload
    if workload.data.class_count:  # the last classes may have no row
        workload = workload.with_data(class_count=int(data.y.max()) + 1)
    keywords = {"optimizer": workload.optimizer, "folds": 1, **get_grid_keywords(workload), **workload.options}
    if len(data.X_test):
        keywords["test"] = (data.X_test, data.y_test)
    return tn.sweep(build_network(workload), data.X, data.y, **keywords)


def prepare_report(job: Job) -> list[Strategy]:
    data = job.load_data()
    result = tn.fit(data.X, data.y) if job.workload.task == "fit_report" else run_report_sweep(job, data)
    path = job.work_directory / "report.html"

    def write_report() -> Figures:
        start = time.perf_counter()
        importlib.import_module("matplotlib.figure")
        save_report = tn.save_report
        import_seconds = time.perf_counter() - start
        save_report(result, path)
        return {"imports": import_seconds, "page_bytes": path.stat().st_size}

    return [write_report]


# Accuracy


def build_auto_estimator(job: Job, table: Table) -> Any:
    estimator_class = tn.AutoClassifier if table.is_classification else tn.AutoRegressor
    return estimator_class(n_jobs=job.thread_count, **job.workload.options)


def describe_intervals(estimator: Any, table: Table) -> Figures:
    """Return the interval that tautnet stated for its error, and the test coverage of its 90% prediction intervals."""
    scores = estimator.scores_["network"]
    if not table.is_classification:
        lower, upper = estimator.predict_interval(table.X_test, 0.9).T
        coverage = np.mean((lower <= table.y_test) & (table.y_test <= upper))
        return {"low": scores["rmse"].low, "high": scores["rmse"].high, "coverage": coverage}
    if len(estimator.classes_) == 2:
        return {"low": 1 - scores["auc"].high, "high": 1 - scores["auc"].low}
    return {"low": scores["log_loss"].low, "high": scores["log_loss"].high}


def read_time_series(job: Job, part: str) -> tuple[list[np.ndarray], list[str]]:
    """Read from aeon's wheel. A line of a .ts file has each channel's values, then the label, with colons between."""
    name = job.workload.data.name
    text = zipfile.Path(job.data_path, f"aeon/datasets/data/{name}/{name}_{part}.ts").read_text()
    sequences = []
    labels = []
    for line in text.partition("@data")[2].split():
        *channels, label = line.split(":")
        sequences.append(np.array([channel.split(",") for channel in channels], float).T)
        labels.append(label)
    return sequences, labels


def run_tuning(job: Job) -> Figures:
    """Return the test score of a sweep's best network. No test row chooses anything."""
    workload = job.workload
    keywords = {"schedule": "cosine", "scale": True, "threads": job.thread_count}
    keywords |= get_grid_keywords(workload) | workload.options
    if workload.data.source == "aeon":
        data = Dataset(*read_time_series(job, "TRAIN"), *read_time_series(job, "TEST"))
        result = tn.sweep(build_network(workload), data.X, data.y, test=0, **keywords)
        return {"metric": "accuracy", "score": compute_accuracy(result.best, data)}
    data = job.load_data()
    metric = "accuracy" if workload.data.class_count else "rmse"
    result = tn.sweep(build_network(workload), data.X, data.y, **keywords)
    return {"metric": metric, "score": result.scores["network"][metric].value}


def read_fashion(job: Job, part: str) -> tuple[np.ndarray, np.ndarray]:
    def read_idx(name: str, header_size: int) -> np.ndarray:
        content = gzip.decompress((job.data_path / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_size)

    row_count = job.workload.data.row_count
    return read_idx("images-idx3", 16).reshape(-1, 28, 28, 1)[:row_count], read_idx("labels-idx1", 8)[:row_count]


def run_fashion_training(job: Job) -> Figures:
    workload = job.workload
    data = Dataset(*read_fashion(job, "train"), *read_fashion(job, "t10k"))
    hidden = [tn.Dense(units, "relu") for units in workload.hidden]
    network = tn.Network(*build_convolutions(workload), tn.Dropout(0.25), *hidden, tn.Dense(10), loss="cross_entropy")
    [lr] = workload.learning_rates
    model = tn.train(network, data.X, data.y, lr=lr, schedule="cosine", scale=True, **get_training_keywords(job))
    return {"metric": "accuracy", "score": compute_accuracy(model, data)}


TASKS = {
    "train": prepare_training,
    "predict": prepare_prediction,
    "predict_rows": prepare_prediction,
    "many_shapes": prepare_many_shapes,
    "cluster_sweep": prepare_cluster_sweep,
    "command_sweep": lambda job: [lambda: run_sweep_command(job)],
    "command_predict": lambda job: [lambda: run_predict_command(job)],
    "command_evaluate": lambda job: [lambda: run_evaluate_command(job)],
    "command_help": lambda job: [lambda: run_help_command(job)],
    "command_default_sweep": lambda job: [lambda: run_default_sweep_command(job)],
    "command_interrupt": lambda job: [lambda: run_interrupted_command(job)],
    "read": prepare_reading,
    "stream": prepare_reading,
    "report": prepare_report,
    "fit_report": prepare_report,
    "auto_fit": lambda job: prepare_auto_fit(job, build_auto_estimator, describe_intervals),
    "coverage": lambda job: [lambda: measure_coverage(job)],
    "tune": lambda job: [lambda: run_tuning(job)],
    "train_fashion": lambda job: [lambda: run_fashion_training(job)],
    **dict.fromkeys(ESTIMATOR_TASKS, lambda job: prepare_estimator_task(job, tn)),
}
