"""The report's eight figures from pyplot and scikit-learn, with one shuffle of each column and no page around them.

Importing both libraries is timed, as the report's own imports are.
"""

import io

import numpy as np
lazy import matplotlib.pyplot as plt
lazy from sklearn.calibration import CalibrationDisplay
lazy from sklearn.inspection import permutation_importance
lazy from sklearn.metrics import ConfusionMatrixDisplay, PredictionErrorDisplay, log_loss, root_mean_squared_error

import tautnet as tn
from benchmarks.runners.common import Figures, Job, Strategy
from benchmarks.runners.tautnet_runner import run_report_sweep


def draw_search(result: tn.SweepResult, axes: list[plt.Axes]) -> None:
    """Draw two heatmaps, the learning curve, and the weight norms and scores along the penalty."""
    learning_rates = list(result.axes["lr"])
    penalties = list(result.axes["l2"])
    values = np.full((3, len(learning_rates), len(penalties)), np.nan)
    for cell in result.cells:
        row = learning_rates.index(cell.settings["lr"])
        column = penalties.index(cell.settings["l2"])
        values[:, row, column] = cell.training, cell.validation, cell.weight_norm
    for heatmap, scores in zip(axes[:2], values[:2], strict=True):
        heatmap.imshow(scores)
        for (row, column), score in np.ndenumerate(scores):
            heatmap.text(column, row, f"{score:.3f}")
    best_row = learning_rates.index(result.winner.settings["lr"])
    axes[2].plot(result.best.history.training)
    axes[3].plot(values[2, best_row])
    axes[4].plot(values[:2, best_row].T)


def draw_errors(model: tn.Model, X: np.ndarray, y: np.ndarray, axes: list[plt.Axes]) -> None:
    """Draw the errors, the calibration and the permutation importance."""
    y_pred = model.predict(X)
    if model.classes is None:
        PredictionErrorDisplay.from_predictions(y, y_pred, kind="actual_vs_predicted", ax=axes[0])
        PredictionErrorDisplay.from_predictions(y, y_pred, ax=axes[1])
    else:
        ConfusionMatrixDisplay.from_predictions(y, y_pred, include_values=len(model.classes) <= 12, ax=axes[0])
        confidence = model.predict_proba(X).max(axis=1)
        CalibrationDisplay.from_predictions(y == y_pred, confidence, n_bins=10, strategy="quantile", ax=axes[1])

    def score(_: object, X: np.ndarray, y: np.ndarray) -> float:
        if model.classes is None:
            return -root_mean_squared_error(y, model.predict(X))
        return -log_loss(y, model.predict_proba(X), labels=model.classes)

    importances = permutation_importance(tn.MLPRegressor(), X, y, scoring=score, n_repeats=1).importances_mean
    axes[2].barh(range(12), np.sort(importances)[-12:])


def prepare_report(job: Job) -> list[Strategy]:
    data = job.load_data()
    result = run_report_sweep(job, data)

    def draw() -> Figures:
        plt.switch_backend("svg")
        plt.rcParams["svg.fonttype"] = "none"
        all_axes = [plt.subplots(layout="constrained")[1] for _ in range(8)]
        draw_search(result, all_axes[:5])
        draw_errors(result.best, data.X_test, data.y_test, all_axes[5:])
        for axes in all_axes:
            axes.figure.savefig(io.StringIO(), format="svg")
        return {}

    return [draw]


TASKS = {"report": prepare_report}
