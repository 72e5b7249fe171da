"""The tasks of the estimators suite, which run the same code on scikit-learn's classes and on tautnet's."""

import time
import warnings
from types import ModuleType
from typing import Any

import numpy as np
from sklearn.model_selection import GridSearchCV

from benchmarks.runners.common import Dataset, Figures, Job, Strategy


def time_fit(estimator: Any, data: Dataset) -> Figures:
    start = time.perf_counter()
    estimator.fit(data.X, data.y)
    return {"seconds": time.perf_counter() - start, "score": estimator.score(data.X_test, data.y_test)}


def prepare_fit(job: Job, module: ModuleType) -> Strategy:
    workload = job.workload
    data = job.load_data()
    estimator = module.MLPClassifier(
        workload.hidden,
        batch_size=workload.batch_size,
        max_iter=workload.epochs,
        n_iter_no_change=np.inf,
        random_state=0,
        **workload.options,
    )
    return lambda: time_fit(estimator, data)


def prepare_default_fit(job: Job, module: ModuleType) -> Strategy:
    data = job.load_data()
    estimator = module.MLPClassifier(random_state=0)
    return lambda: time_fit(estimator, data)


def prepare_search(job: Job, module: ModuleType) -> Strategy:
    workload = job.workload
    data = job.load_data()
    estimator = module.MLPClassifier(
        workload.hidden,
        "logistic",
        solver="sgd",
        batch_size=workload.batch_size,
        max_iter=workload.epochs,
        random_state=0,
    )
    # A short search starts the worker processes, which both libraries need.
    GridSearchCV(estimator, {"max_iter": [1] * job.thread_count}, cv=3, n_jobs=job.thread_count).fit(data.X, data.y)
    grid = {"learning_rate_init": workload.learning_rates, "alpha": workload.penalties}
    search = GridSearchCV(estimator, grid, cv=3, n_jobs=job.thread_count)
    return lambda: time_fit(search, data)


def prepare_row_calls(job: Job, module: ModuleType) -> Strategy:
    """Return a strategy that calls one method `unit_count` times, each time with one row."""
    workload = job.workload
    X, y, X_test, y_test = job.load_data()
    estimator = getattr(module, workload.options["estimator"])(random_state=0, max_iter=workload.epochs).fit(X, y)
    method = getattr(estimator, workload.options["method"])
    arrays = (X, y) if workload.options["method"] == "partial_fit" else (X,)
    row_indices = np.arange(workload.unit_count) % len(X)
    calls = [[array[index : index + 1] for array in arrays] for index in row_indices]

    def call_with_each_row() -> Figures:
        start = time.perf_counter()
        for arguments in calls:
            method(*arguments)
        return {"seconds": time.perf_counter() - start, "score": estimator.score(X_test, y_test)}

    return call_with_each_row


def prepare_predict(job: Job, module: ModuleType) -> Strategy:
    X, y, _, _ = job.load_data()
    estimator = module.MLPClassifier(job.workload.hidden, random_state=0, max_iter=1).fit(X[:1000], y[:1000])

    def predict() -> Figures:
        start = time.perf_counter()
        probabilities = estimator.predict_proba(X)
        return {"seconds": time.perf_counter() - start, "score": (probabilities.argmax(1) == y).mean()}

    return predict


def prepare_estimator_task(job: Job, module: ModuleType) -> list[Strategy]:
    """Return the strategies of the job's task for the MLPClassifier and MLPRegressor in `module`."""
    warnings.simplefilter("ignore")
    prepare = {
        "estimator_fit": prepare_fit,
        "estimator_default_fit": prepare_default_fit,
        "estimator_search": prepare_search,
        "estimator_rows": prepare_row_calls,
        "estimator_predict": prepare_predict,
    }[job.workload.task]
    return [prepare(job, module)]
