"""The task of the fit suite: any estimator at its defaults on a public table. Some peers run it under Python 3.14."""

import time
import timeit
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics

from benchmarks.runners.common import Figures, Job, Strategy


class Table(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray
    is_classification: bool

    @property
    def categorical_columns(self) -> list[str]:
        return list(self.X.select_dtypes("category"))

    @property
    def numeric_columns(self) -> list[str]:
        return list(self.X.select_dtypes("number"))


def load_table(job: Job) -> Table:
    """Return the frames that every model gets: text as categories, with one for missing values, and integer classes."""
    name = job.workload.data.name
    entry = pd.read_csv(job.data_path / "index.csv", index_col="name").loc[name]
    is_classification = entry["task"] == "classification"
    X = pd.concat({part: pd.read_csv(job.data_path / f"{name}.{part}.csv.gz") for part in ("train", "test")})
    y = X.pop(entry["target"])
    if is_classification:
        y = pd.Series(pd.factorize(y, sort=True)[0], y.index)
    text = X.select_dtypes(exclude="number").fillna("missing").astype(str).astype(object)
    X[list(text)] = text.astype("category")
    return Table(X.loc["train"], y.loc["train"].to_numpy(), X.loc["test"], y.loc["test"].to_numpy(), is_classification)


def compute_error(y_score: np.ndarray, y_true: np.ndarray) -> float:
    """Return the RMSE for regression, 1 − AUC for two classes, and the log loss for more."""
    if y_score.ndim == 1:
        return metrics.root_mean_squared_error(y_true, y_score)
    if y_score.shape[1] == 2:
        return 1 - metrics.roc_auc_score(y_true, y_score[:, 1])
    return float(-np.log(y_score[np.arange(len(y_true)), y_true].clip(1e-7)).mean())


def prepare_auto_fit(
    job: Job,
    build_estimator: Callable[[Job, Table], Any],
    describe_fit: Callable[[Any, Table], Figures] | None = None,
) -> list[Strategy]:
    """Return a strategy that times `fit`. Its score is the test error, and `describe_fit` gives further figures."""
    warnings.simplefilter("ignore")
    table = load_table(job)
    estimator = build_estimator(job, table)

    def fit() -> Figures:
        start = time.perf_counter()
        estimator.fit(table.X, table.y)
        figures = {"seconds": time.perf_counter() - start, "row_count": len(table.X)}
        predict = estimator.predict_proba if table.is_classification else estimator.predict
        figures["score"] = compute_error(np.asarray(predict(table.X_test), float), table.y_test)
        figures["predict"] = min(timeit.repeat(lambda: predict(table.X_test), number=1, repeat=2))
        if describe_fit is not None:
            figures |= describe_fit(estimator, table)
        return figures

    return [fit]
