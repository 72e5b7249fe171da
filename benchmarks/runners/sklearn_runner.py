"""scikit-learn.

Training, prediction and the commands run with its checks off, with BLAS on all cores or on one, and with a process pool
over the points of a grid. The estimators suite and the linear model of the fit suite run at its defaults.
"""

import json
import warnings
from functools import partial
lazy import multiprocessing
lazy from concurrent.futures import ProcessPoolExecutor

import numpy as np
lazy import joblib
lazy import sklearn
lazy from sklearn import neural_network
lazy from sklearn.compose import make_column_transformer
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.impute import SimpleImputer
lazy from sklearn.linear_model import LogisticRegression, RidgeCV
lazy from sklearn.pipeline import Pipeline, make_pipeline
lazy from sklearn.preprocessing import OneHotEncoder, StandardScaler
lazy from threadpoolctl import ThreadpoolController, threadpool_limits

from benchmarks.runners.common import (
    ESTIMATOR_TASKS,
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
from benchmarks.workloads import Workload
lazy from benchmarks.runners.estimator_api import prepare_estimator_task
lazy from benchmarks.runners.tabular import Table, prepare_auto_fit

# The peers of the commands are scripts, so that they import only what they use.
READ_SCRIPT = """
import json, sys, warnings
import joblib, polars as pl, sklearn
warnings.simplefilter("ignore")
sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
frame = pl.read_csv(sys.argv[1])
X = frame.drop("target").cast(pl.Float32).to_numpy(order="c")
"""
# The splits, grid and refit of `tautnet sweep`, but not its baselines, intervals or report.
SWEEP_SCRIPT = """
from sklearn.model_selection import GridSearchCV, ShuffleSplit, train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
parameters, grid = json.loads(sys.argv[3])
X, X_test, y, y_test = train_test_split(X, frame["target"].to_numpy(), test_size=0.2, random_state=0)
split = ShuffleSplit(1, test_size=0.2, random_state=0)
scaler = StandardScaler()
search = GridSearchCV(MLPClassifier(**parameters), grid, scoring="neg_log_loss", cv=split)
model = search.fit(scaler.fit_transform(X), y).best_estimator_
joblib.dump((scaler, model), sys.argv[2])
print(model.score(scaler.transform(X_test), y_test))
"""
PREDICT_SCRIPT = """
probabilities = joblib.load(sys.argv[2]).predict_proba(X)
labels = pl.Series("prediction", probabilities.argmax(1))
pl.DataFrame(probabilities, orient="row").insert_column(0, labels).write_csv(sys.argv[3])
"""


def disable_checks() -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)


def add_single_thread_strategy(job: Job, strategy: Strategy) -> list[Strategy]:
    if job.thread_count > 1 and job.workload.has_small_steps:
        return [strategy, ThreadpoolController().wrap(limits=1)(strategy)]
    return [strategy]


def train_network(workload: Workload, data: Dataset, point: tuple[float, float]) -> float:
    """Return the test accuracy at one learning rate and penalty."""
    lr, l2 = point
    parameters = get_mlp_parameters(workload) | {"learning_rate_init": lr, "alpha": 2 * workload.batch_size * l2}
    return neural_network.MLPClassifier(**parameters).fit(data.X, data.y).score(data.X_test, data.y_test)


def initialize_pool_process() -> None:
    disable_checks()
    threadpool_limits(1)


def prepare_training(job: Job) -> list[Strategy]:
    disable_checks()
    grid = job.workload.grid
    train_point = partial(train_network, job.workload, job.load_data())
    if len(grid) == 1 or job.thread_count == 1:
        return add_single_thread_strategy(job, lambda: summarize_scores([train_point(point) for point in grid]))
    # A forked process need not import scikit-learn again.
    neural_network.MLPClassifier()
    start_method = "fork" if "fork" in multiprocessing.get_all_start_methods() else "spawn"
    pool = ProcessPoolExecutor(job.thread_count, multiprocessing.get_context(start_method), initialize_pool_process)
    return [lambda: summarize_scores(list(pool.map(train_point, grid)))]


def write_model(job: Job) -> None:
    """Save an MLPClassifier with the weights that tautnet trained."""
    spec = job.workload.data
    weights = job.load_weights()
    model = neural_network.MLPClassifier(**get_mlp_parameters(job.workload) | {"batch_size": "auto"})
    model.partial_fit(np.zeros((1, *spec.shape), spec.dtype), [0], classes=np.arange(spec.class_count))
    model.coefs_ = weights[::2]
    model.intercepts_ = weights[1::2]
    del model._optimizer  # which prediction need not load
    joblib.dump(model, job.work_directory / "sklearn.joblib")


def prepare_prediction(job: Job) -> list[Strategy]:
    disable_checks()
    model = joblib.load(job.work_directory / "sklearn.joblib")
    return add_single_thread_strategy(job, make_prediction_strategy(job, model.predict_proba))


def prepare_sweep_command(job: Job) -> list[Strategy]:
    workload = job.workload
    alphas = [2 * workload.batch_size * l2 for l2 in workload.penalties]
    grid = {"learning_rate_init": workload.learning_rates, "alpha": alphas}
    settings = json.dumps([get_mlp_parameters(workload), grid])

    def sweep() -> Figures:
        arguments = job.data_path / "table.csv", job.work_directory / "swept.joblib", settings
        seconds, output = time_python("-c", READ_SCRIPT + SWEEP_SCRIPT, *arguments)
        return {"seconds": seconds, "score": float(output)}

    return [sweep]


def prepare_predict_command(job: Job) -> list[Strategy]:
    output_path = job.work_directory / "sklearn.csv"

    def predict() -> Figures:
        arguments = job.data_path / "table.csv", job.work_directory / "sklearn.joblib", output_path
        seconds, _ = time_python("-c", READ_SCRIPT + PREDICT_SCRIPT, *arguments)
        return {"seconds": seconds} | score_prediction_file(job, output_path)

    return [predict]


def build_linear_model(job: Job, table: Table) -> Pipeline:
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), table.categorical_columns),
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), table.numeric_columns),
    )
    model = LogisticRegression(max_iter=1000) if table.is_classification else RidgeCV(np.logspace(-3, 4, 15))
    return make_pipeline(columns, model)


TASKS = {
    "train": prepare_training,
    "predict": prepare_prediction,
    "predict_rows": prepare_prediction,
    "command_sweep": prepare_sweep_command,
    "command_predict": prepare_predict_command,
    "auto_fit": lambda job: prepare_auto_fit(job, build_linear_model),
    **dict.fromkeys(ESTIMATOR_TASKS, lambda job: prepare_estimator_task(job, neural_network)),
}
