"""The parts of the report that evaluate the model on held-out rows: scores, errors and permutation importance."""

import itertools
import math

import numpy as np

from tautnet.inspection.importance import compute_permutation_importance
from tautnet.inspection.predictions import HoldoutPredictions
from tautnet.metrics.scores import Score
from tautnet.metrics.summaries import Calibration, Confusion, Importance
from tautnet.plots.errors import MAX_ANNOTATED_CLASSES, MAX_CLASSES, MAX_POINTS
from tautnet.plots.importance import draw_importance
from tautnet.plots.ticks import MAX_BARS
from tautnet.report.context import ReportContext, Result
from tautnet.report.periods import build_period_table
from tautnet.report.sections.blocks import FigureBlock, Section, TableBlock, TableCell, TextBlock
from tautnet.report.summary import build_score_table
from tautnet.report.text import (
    STACKED_LINEAR_NOTE,
    capitalize_first,
    format_count,
    format_list,
    format_number,
    format_percentage,
    format_score,
    quote_name,
)
from tautnet.search.grid.result import SweepResult

MAX_LISTED_ERRORS = 8
MAX_EXPANDED_CLASSES = 6
MIN_CALIBRATION_BINS = 3
MAX_CHANCE_MISCALIBRATED_BINS = 2  # one 95% interval in twenty misses by chance
_UNIT_PLURALS = {"column": "columns", "channel": "channels", "patch": "patches"}
_METRIC_EXPLANATIONS = {
    "log_loss": "error of the probabilities; lower is better",
    "accuracy": "fraction predicted correctly",
    "balanced_accuracy": "with every class counting equally",
    "auc": "how well it ranks; 0.5 is chance, 1 is perfect",
    "f1": "recall and precision together; 1 is perfect",
    "rmse": "typical error, with large ones counting more",
    "mae": "average error",
    "r2": "fraction of the variance explained",
}
_CALIBRATION_LEGEND = "Each dot is a bin of rows, with its 95% interval."


def build_scores_block(result: Result) -> TableBlock:
    """Return the table that opens the report. `result.scores` must not be empty."""
    explanations = dict(_METRIC_EXPLANATIONS)
    positive_class = result.best.positive_class
    if positive_class is not None:
        explanations["f1"] = f"recall and precision of {quote_name(str(positive_class))} together; 1 is perfect"
    table = build_score_table(result)
    rows: list[list[TableCell]] = [
        [(capitalize_first(metric.label), explanations.get(metric.name, "")), *scores] for metric, scores in table.rows
    ]
    if len(result.search_data.test_indices):
        caption = "Scores on the test rows, with 95% confidence intervals."
    else:
        caption = "Out-of-fold scores, with 95% confidence intervals."
    if "linear" in result.scores and not isinstance(result, SweepResult):
        caption += f" {STACKED_LINEAR_NOTE}"
    caption += " The constant baseline ignores the inputs: it is the best constant for each metric"
    if result.search_data.preprocessor.target.is_regression:
        caption += ", such as the median for MAE."
    else:
        caption += "." if positive_class is None else ", such as the positive class for F1."
    return TableBlock(["", *table.model_titles], rows, caption=caption)


def build_period_section(result: Result, context: ReportContext) -> Section:
    text = (
        "The held-out rows in time order, in periods of about equal size. "
        "Expect the score of a future period to vary at least as much as these do."
    )
    return Section("Scores by period", [text], full_width_blocks=[TableBlock(*build_period_table(result, context))])


def _describe_row_sample(sample_size: int, total_row_count: int, split_name: str) -> str:
    description = f"the {format_count(total_row_count, f'{split_name} row')}"
    if split_name == "validation":
        description += " of the first fold"
    return description if sample_size == total_row_count else f"{sample_size:,} of {description}"


def _describe_evaluated_rows(predictions: HoldoutPredictions) -> str:
    rows = _describe_row_sample(len(predictions.row_indices), predictions.total_row_count, predictions.role)
    if predictions.role == "test":
        sentences = [f"Measured on {rows}."]
    else:
        sentences = [f"Measured on {rows}, each predicted by networks that were trained without it."]
    if predictions.data.dataset.sample_weight is not None:
        sentences.append("Rows count by their sample weights.")
    target = predictions.data.preprocessor.target
    if len(target.shape) > 1:
        sentences.append("Every step of a sequence counts.")
    output_count = target.shape[-1]
    if output_count > 1:
        if target.is_regression:
            sentences.append(f"The first of the {output_count:,} targets is shown.")
        elif target.labels is None:
            sentences.append(f"Each of the {output_count:,} targets counts.")
    return " ".join(sentences)


def _describe_calibration(calibration: Calibration) -> str:
    caption = f"{_CALIBRATION_LEGEND} On the dashed line, predicted probabilities match observed frequencies."
    if len(calibration.row_fractions) < MIN_CALIBRATION_BINS:
        return f"{caption} These rows are too few, or their predictions too certain, to judge that."
    caption += f" The expected calibration error is {100 * calibration.expected_error:.1f} percentage points,"
    if calibration.miscalibrated_bin_count > MAX_CHANCE_MISCALIBRATED_BINS:
        return f"{caption} more than chance explains."
    return f"{caption} which chance could explain."


def _describe_confusion(confusion: Confusion) -> str:
    top_errors = confusion.get_top_errors(1)
    if not top_errors:
        return "Every one of these rows is predicted correctly."
    actual, predicted = top_errors[0]
    error_rate = format_percentage(confusion.counts[actual, predicted], confusion.counts[actual].sum())
    caption = (
        f"Blue is right, orange is wrong. In the most frequent error, {error_rate} of the class "
        f"{quote_name(confusion.labels[actual])} is predicted as {quote_name(confusion.labels[predicted])}."
    )
    if len(confusion.labels) > MAX_CLASSES:
        caption += f" The {MAX_CLASSES - 1} most confused classes are shown."
    return caption


def _build_top_error_table(confusion: Confusion) -> TableBlock:
    rows = []
    for actual, predicted in confusion.get_top_errors(MAX_LISTED_ERRORS):
        count = confusion.counts[actual, predicted]
        error_rate = format_percentage(count, confusion.counts[actual].sum())
        rows.append([confusion.labels[actual], confusion.labels[predicted], f"{count:,.0f}", error_rate])
    header = ["Actual", "Predicted", "Rows", "Of the class"]
    return TableBlock(header, rows, title="The most frequent errors", text_column_count=2)


def _build_class_table(confusion: Confusion) -> TableBlock:
    actual_counts = confusion.counts.sum(axis=1)
    predicted_counts = confusion.counts.sum(axis=0)
    rows = []
    for index, label in enumerate(confusion.labels):
        true_positives = confusion.counts[index, index]
        recall = format_percentage(true_positives, actual_counts[index])
        precision = format_percentage(true_positives, predicted_counts[index])
        rows.append([label, f"{actual_counts[index]:,.0f}", recall, precision])
    return TableBlock(
        ["Class", "Rows", "Recall", "Precision"],
        rows,
        title="Recall and precision by class",
        caption="Recall is the fraction of a class that is found. Precision is how often a prediction of it is right.",
        collapsed=len(rows) > MAX_EXPANDED_CLASSES,
    )


def _describe_residuals(predictions: HoldoutPredictions) -> str:
    y_true, _ = predictions.predictions()
    legend = f"Each dot is one of {MAX_POINTS:,} rows." if len(y_true) > MAX_POINTS else "Each dot is a row."
    median, ninetieth_percentile = map(format_number, predictions.compute_error_quantiles([0.5, 0.9]))
    return (
        f"{legend} Half of the predictions are within {median} of the actual value, "
        f"and nine in ten within {ninetieth_percentile}."
    )


def build_error_section(result: Result) -> Section:
    title = "Errors and calibration"
    predictions = result.answers
    if not np.isfinite(predictions.y_score).all():
        return Section(title, [f"Some {predictions.role} rows hold values so large that the model overflows."])
    tables = []
    if result.search_data.preprocessor.target.is_regression:
        error_caption = _describe_residuals(predictions)
        calibration_caption = f"{_CALIBRATION_LEGEND} On the dashed line, predictions are right on average."
    else:
        confusion = predictions.confusion()
        error_caption = _describe_confusion(confusion)
        calibration_caption = _describe_calibration(predictions.calibration())
        if result.best.positive_class is not None:
            calibration_caption = f"For the class {quote_name(str(result.best.positive_class))}. {calibration_caption}"
        if len(confusion.labels) > MAX_ANNOTATED_CLASSES:  # the figure then shows no counts
            top_error_table = _build_top_error_table(confusion)
            if top_error_table.rows:
                tables.append(top_error_table)
        tables.append(_build_class_table(confusion))
    figures = [
        FigureBlock(result.plot_errors(), error_caption),
        FigureBlock(result.plot_calibration(), calibration_caption),
    ]
    return Section(title, [_describe_evaluated_rows(predictions)], two_column_blocks=figures, full_width_blocks=tables)


def _describe_top_inputs(importance: Importance) -> str:
    """Name the inputs whose importance is significant, and more than 5% of the largest."""
    is_important = importance.values > np.maximum(importance.half_widths, importance.values[0] / 20)
    names = list(itertools.compress(importance.names, is_important))
    if not names:
        return f"No single {importance.unit} clearly matters to the model."
    if importance.unit == "patch":
        return f"The model relies most on {names[0]} of the image."
    return f"The model relies most on {format_list([quote_name(name) for name in names[:3]])}."


def _describe_importance_method(importance: Importance, total_row_count: int, split_name: str) -> list[str]:
    units = _UNIT_PLURALS[importance.unit]
    rows = _describe_row_sample(importance.row_count, total_row_count, split_name)
    paragraphs = [
        f"This is permutation importance: each {importance.unit} in turn was shuffled between {rows}. The more the "
        f"{importance.label} increases, the more the model relies on it. That does not show a cause, and {units} "
        "that carry the same information share the credit."
    ]
    if len(importance.names) < importance.input_count:
        paragraphs.append(
            f"The {importance.input_count:,} {units} were first screened in blocks, and the "
            f"{len(importance.names):,} most promising were measured individually."
        )
    return paragraphs


def _build_importance_table(importance: Importance) -> TableBlock:
    largest = float(abs(importance.values).max()) or 1
    reference = Score(largest, largest, largest)  # gives every row the same precision
    rows = []
    for name, value, half_width in zip(importance.names, importance.values, importance.half_widths, strict=True):
        score = Score(value, value - half_width, value + half_width)
        rows.append([name, *format_score("importance", score, reference)])
    return TableBlock(
        [importance.unit.capitalize(), f"Increase in {importance.label}", "95% interval"],
        rows,
        title=f"All {len(rows):,} measured {_UNIT_PLURALS[importance.unit]}",
        collapsed=True,
    )


def build_importance_section(result: Result) -> Section:
    title = "Feature importance"
    holdout = result.holdout
    importance = compute_permutation_importance(holdout) if np.isfinite(holdout.y_score).all() else None
    if importance is None or not math.isfinite(importance.values.sum()):
        if len(holdout.row_indices) > 1:
            reason = "It would take too long for so large a model. In Python, try result.importance(effort=100)."
        else:
            reason = "There are too few usable held-out rows for that."
        return Section(title, [f"This was not measured. {reason}"])

    tables = []
    if importance.patch_map is not None:
        caption = "The image, in patches. Darker matters more."
    else:
        caption = "Lines are 95% intervals. A gray bar could be chance."
        if len(importance.names) > MAX_BARS:
            tables.append(_build_importance_table(importance))
    figure = FigureBlock(draw_importance(importance), caption)
    method = TextBlock(_describe_importance_method(importance, len(holdout.all_row_indices), holdout.role))
    return Section(
        title, [_describe_top_inputs(importance)], two_column_blocks=[figure, method], full_width_blocks=tables
    )
