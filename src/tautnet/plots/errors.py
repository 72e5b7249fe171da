"""Predictions against actual values: the confusion matrix, the scatter plot and calibration."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tautnet.metrics.summaries import Calibration, Confusion, FloatArray
from tautnet.plots.chart import Chart, create_panel, draw_cells, layout_panels, measure_width, truncate_to_width
from tautnet.plots.style import (
    BLUE,
    DASHED,
    GRAY,
    ORANGE,
    PANEL_WIDTH,
    PLOT_HEIGHT,
    SURFACE_COLOR,
    apply_style,
    compute_tints,
    get_contrasting_color,
)
from tautnet.plots.ticks import set_category_ticks, set_numeric_ticks

MAX_CLASSES = 30
MAX_ANNOTATED_CLASSES = 12  # with more, the cells are too small for their counts
MAX_POINTS = 1_000
MAX_CLASS_LABEL_WIDTH = 70.0  # in points
_REFERENCE_LINE_STYLE: dict[str, Any] = {"color": GRAY, "lw": 1, "ls": DASHED, "zorder": 1.5}


def _compute_confusion_colors(counts: FloatArray, *, has_merged_class: bool) -> FloatArray:
    """Color each cell by its fraction of the actual class. Errors use a square-root scale, so that rare ones show."""
    class_count = len(counts)
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    is_diagonal = np.eye(class_count, dtype=bool)
    error_scale = 1.5 if class_count <= MAX_ANNOTATED_CLASSES else max(fractions[~is_diagonal].max(), 0.1)
    error_colors = compute_tints(ORANGE, np.sqrt(fractions / error_scale))
    colors = np.where(is_diagonal[..., None], compute_tints(BLUE, fractions), error_colors)
    if has_merged_class:  # its diagonal cell holds both correct and incorrect predictions
        colors[-1, -1] = compute_tints(GRAY, fractions[-1, -1])
    return colors


def _annotate_counts(axes: Axes, counts: FloatArray, colors: FloatArray, plot_width: float, plot_height: float) -> None:
    class_count = len(counts)
    width_in_ems = measure_width(f"{counts.max():,.0f}", font_size=1)
    font_size = min(11, (plot_width / class_count - 4) / width_in_ems, plot_height / class_count / 2.4)
    shows_zeros = class_count <= 4
    for row, column in np.argwhere((counts > 0) | shows_zeros).tolist():
        count = counts[row, column]
        text = "<1" if 0 < count < 0.5 else f"{count:,.0f}"
        color = get_contrasting_color(colors[row, column])
        axes.text(column, row, text, ha="center", va="center", color=color, size=font_size)


@apply_style()
def draw_confusion(confusion: Confusion) -> Chart:
    merged = confusion.merge_rare_classes(MAX_CLASSES)
    class_count = len(merged.labels)
    is_annotated = class_count <= MAX_ANNOTATED_CLASSES
    colors = _compute_confusion_colors(merged.counts, has_merged_class=len(confusion.labels) > class_count)
    axes = create_panel()
    draw_cells(axes, colors, mask=(merged.counts > 0) | is_annotated)
    axes.set_facecolor(SURFACE_COLOR)

    y_label_width = measure_width(*(truncate_to_width(label, MAX_CLASS_LABEL_WIDTH) for label in merged.labels))
    plot_width = PANEL_WIDTH - 25 - min(y_label_width, MAX_CLASS_LABEL_WIDTH)
    plot_height = PLOT_HEIGHT if class_count <= 20 else 250
    max_x_label_width = MAX_CLASS_LABEL_WIDTH if class_count > 3 else plot_width / class_count * 0.85
    set_category_ticks(axes.xaxis, merged.labels, plot_width, max_x_label_width)
    set_category_ticks(axes.yaxis, merged.labels, plot_height, MAX_CLASS_LABEL_WIDTH)
    if is_annotated:
        _annotate_counts(axes, merged.counts, colors, plot_width, plot_height)
    return layout_panels([axes], ["Confusion matrix"], x_label="predicted", y_label="actual", plot_height=plot_height)


def _draw_identity_line(axes: Axes, low: float, high: float, *, percent: bool = False) -> None:
    """Draw y = x, and give both axes the same limits and ticks."""
    margin = 0.03 * ((high - low) or abs(high) or 1)
    limits = (low - margin, high + margin)
    axes.plot(limits, limits, **_REFERENCE_LINE_STYLE)
    axes.set(xlim=limits, ylim=limits)
    set_numeric_ticks(axes.xaxis, percent=percent)
    set_numeric_ticks(axes.yaxis, percent=percent)


@apply_style()
def draw_predictions(y_true: FloatArray, y_pred: FloatArray) -> Chart:
    """Draw a scatter plot of up to MAX_POINTS evenly spaced rows."""
    row_indices = np.linspace(0, len(y_true) - 1, min(len(y_true), MAX_POINTS)).astype(int)
    points = np.array([y_pred[row_indices], y_true[row_indices]])
    axes = create_panel()
    alpha = 0.35 if len(row_indices) > 150 else 0.7
    axes.plot(*points, "o", color=BLUE, alpha=alpha, markersize=3.5, markeredgewidth=0)
    _draw_identity_line(axes, points.min(), points.max())
    return layout_panels([axes], ["Predicted against actual"], x_label="predicted", y_label="actual")


def _draw_error_bars(axes: Axes, x: FloatArray, y: FloatArray, low: FloatArray, high: FloatArray) -> None:
    axes.vlines(x, low, high, color=BLUE, alpha=0.45, lw=1.5)
    axes.plot(x, y, "o", color=BLUE)


@apply_style()
def draw_calibration(calibration: Calibration) -> Chart:
    """Draw a classifier's reliability diagram."""
    axes = create_panel()
    _draw_error_bars(axes, calibration.predicted, calibration.observed, calibration.low, calibration.high)
    upper_limit = min(1, max(0.05, 1.1 * calibration.predicted.max(), 1.1 * calibration.high.max()))
    _draw_identity_line(axes, 0, upper_limit, percent=True)
    if calibration.positive_label is None:
        x_label = "probability of the predicted class"
        y_label = "observed accuracy"
    else:
        x_label = f"predicted probability of “{calibration.positive_label}”"
        y_label = "observed frequency"
    return layout_panels([axes], ["Calibration"], x_label=x_label, y_label=y_label)


@apply_style()
def draw_bias(calibration: Calibration) -> Chart:
    """Draw a regressor's calibration: the mean residual in each bin of predictions."""
    y_pred = calibration.predicted
    axes = create_panel()
    _draw_error_bars(axes, y_pred, calibration.observed - y_pred, calibration.low - y_pred, calibration.high - y_pred)
    axes.axhline(0, **_REFERENCE_LINE_STYLE)
    y_limit = max(map(abs, axes.get_ylim()))
    axes.set_ylim(-y_limit, y_limit)
    set_numeric_ticks(axes.xaxis)
    set_numeric_ticks(axes.yaxis)
    return layout_panels([axes], ["Calibration"], x_label="predicted", y_label="mean residual (actual − predicted)")
