"""Random tables of several kinds, and how often the 95% interval that `tn.fit` states holds its error on fresh rows."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
lazy import polars as pl

import tautnet as tn
from benchmarks.runners.common import Figures, Job

FRESH_ROW_COUNT = 10_000
MIN_PROBABILITY = 1e-7  # as in tautnet's log loss
COPY_COUNT = 4  # of each row of "duplicates"
GROUP_SIZE = 8
FUTURE_FRACTION = 0.1  # the fresh rows of "time-series" span this fraction of the training period, like one fold


class Draw(NamedTuple):
    """Training rows followed by `FRESH_ROW_COUNT` fresh rows. Integer targets are classes."""

    X: Any
    y: np.ndarray
    keywords: dict[str, Any] | None = None  # of `tn.fit`


def draw_features(rng: np.random.Generator, row_count: int, column_count: int = 6) -> np.ndarray:
    return rng.normal(size=(row_count + FRESH_ROW_COUNT, column_count))


def compute_linear_signal(X: np.ndarray) -> np.ndarray:
    return X[:, 0] - X[:, 1] + 0.5 * X[:, 2]


def compute_nonlinear_signal(X: np.ndarray) -> np.ndarray:
    return X[:, 0] + np.sin(2 * X[:, 1]) + 0.5 * X[:, 2] * X[:, 3]


def draw_labels(rng: np.random.Generator, logits: np.ndarray) -> np.ndarray:
    return (rng.logistic(size=len(logits)) < logits).astype(int)


def draw_ordinary_regression(rng: np.random.Generator, row_count: int) -> Draw:
    X = draw_features(rng, row_count)
    return Draw(X, compute_nonlinear_signal(X) + rng.normal(size=len(X)))


def draw_ordinary_classes(rng: np.random.Generator, row_count: int) -> Draw:
    X = draw_features(rng, row_count)
    return Draw(X, draw_labels(rng, 1.5 * compute_nonlinear_signal(X)))


def draw_noise(rng: np.random.Generator, row_count: int) -> Draw:
    X = draw_features(rng, row_count)
    return Draw(X, rng.integers(2, size=len(X)))


def draw_few_rows(rng: np.random.Generator, row_count: int) -> Draw:
    X = draw_features(rng, row_count, column_count=4)
    return Draw(X, draw_labels(rng, 1.5 * compute_linear_signal(X)))


def draw_rare_class(rng: np.random.Generator, row_count: int) -> Draw:
    """Return a table with about 4% positive rows."""
    X = draw_features(rng, row_count)
    return Draw(X, draw_labels(rng, compute_linear_signal(X) - 4.1))


def draw_heavy_tail(rng: np.random.Generator, row_count: int) -> Draw:
    """Return a log-normal target, whose logarithm has a standard deviation of 1.5."""
    X = draw_features(rng, row_count)
    return Draw(X, np.exp(0.6 * compute_linear_signal(X) + 1.2 * rng.normal(size=len(X))))


def draw_rare_categories(rng: np.random.Generator, row_count: int) -> Draw:
    """Return a table with an informative categorical column that has 1.2 training rows for each category."""
    X = draw_features(rng, row_count, column_count=1)
    category_count = round(row_count / 1.2)
    categories = rng.integers(category_count, size=len(X))
    y = X[:, 0] + rng.normal(size=category_count)[categories] + 0.3 * rng.normal(size=len(X))
    return Draw(pl.DataFrame({"x": X[:, 0], "shop": [f"shop {index}" for index in categories]}), y)


def draw_duplicates(rng: np.random.Generator, row_count: int) -> Draw:
    distinct_count = row_count // COPY_COUNT
    X, y, _ = draw_ordinary_classes(rng, distinct_count)
    training_indices = rng.permutation(row_count) % distinct_count
    row_indices = np.concatenate([training_indices, np.arange(distinct_count, len(y))])
    return Draw(X[row_indices], y[row_indices])


def draw_groups(rng: np.random.Generator, row_count: int) -> Draw:
    """Return groups whose rows share most of their inputs and noise. The fresh rows are in other groups."""
    X = draw_features(rng, row_count)
    groups = np.arange(len(X)) // GROUP_SIZE
    X = 0.5 * X + rng.normal(size=X.shape)[groups]
    y = compute_linear_signal(X) + rng.normal(size=len(X))[groups] + 0.5 * rng.normal(size=len(X))
    return Draw(X, y, {"groups": groups[:row_count]})


def draw_time_series(rng: np.random.Generator, row_count: int) -> Draw:
    """Return rows whose level and noise follow an AR(1) process over 20 months. The fresh rows come next."""
    X = draw_features(rng, row_count)
    times = np.concatenate([np.sort(rng.random(row_count)), 1 + FUTURE_FRACTION * rng.random(FRESH_ROW_COUNT)])
    months = (20 * times).astype(int)
    states = rng.normal(size=(months.max() + 1, 2))
    for month in range(1, len(states)):
        states[month] = 0.6 * states[month - 1] + 0.8 * states[month]
    levels, log_scales = states[months].T
    y = compute_linear_signal(X) + 0.5 * levels + np.exp(0.25 * log_scales) * rng.normal(size=len(X))
    return Draw(X, y, {"order": times[:row_count]})


GENERATORS: dict[str, Callable[[np.random.Generator, int], Draw]] = {
    "ordinary-regression": draw_ordinary_regression,
    "ordinary-classes": draw_ordinary_classes,
    "noise": draw_noise,
    "few-rows": draw_few_rows,
    "rare-class": draw_rare_class,
    "heavy-tail": draw_heavy_tail,
    "rare-categories": draw_rare_categories,
    "duplicates": draw_duplicates,
    "groups": draw_groups,
    "time-series": draw_time_series,
}


def fit_draw(draw: Draw, row_count: int) -> tn.FitResult:
    task = "classification" if draw.y.dtype.kind == "i" else "regression"
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # such as the one about duplicates
        return tn.fit(draw.X[:row_count], draw.y[:row_count], task=task, threads=1, **(draw.keywords or {}))


def compute_fresh_error(model: tn.Model, draw: Draw, row_count: int) -> float:
    """Return the RMSE or the log loss of `model` on the fresh rows, without tautnet's own metrics."""
    X = draw.X[row_count:]
    y = draw.y[row_count:]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # such as the one about unseen categories
        if model.classes is None:
            return float(np.sqrt(np.mean((model.predict(X, threads=1) - y) ** 2)))
        probabilities = model.predict_proba(X, threads=1)[np.arange(len(y)), y]
    return float(-np.log(np.maximum(probabilities, MIN_PROBABILITY, dtype=np.float64)).mean())


def measure_coverage(job: Job) -> Figures:
    """Fit one table for each seed in the option "seeds", and count the fresh errors on each side of the interval."""
    spec = job.workload.data
    outcomes = []
    for seed in job.workload.options["seeds"]:
        draw = GENERATORS[spec.name](np.random.default_rng(seed), spec.row_count)
        result = fit_draw(draw, spec.row_count)
        outcomes.append((*result.score, compute_fresh_error(result.best, draw, spec.row_count)))
    stated, low, high, fresh = np.array(outcomes).T
    return {
        "row_count": spec.row_count,
        "metric": result.metric.name,
        "draw_count": len(outcomes),
        "coverage": float(np.mean((low <= fresh) & (fresh <= high))),
        "below_count": int(np.sum(fresh < low)),
        "above_count": int(np.sum(fresh > high)),
        "stated_error": float(stated.mean()),
        "fresh_error": float(fresh.mean()),
        "width": float(np.mean(high - low)),
    }
