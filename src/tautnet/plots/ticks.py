"""Axis ticks. They are set once, as plain text, so that their widths are known before the figure is rendered."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import LogLocator, MaxNLocator

from tautnet.plots.chart import measure_width, truncate_to_width
from tautnet.plots.heatmap import format_axis_value
from tautnet.plots.style import FONT_SIZE, PANEL_WIDTH, TEXT_COLOR

# In points.
MAX_LABEL_WIDTH = 100.0
MAX_BAR_LABEL_WIDTH = 125.0
MIN_FONT_SIZE = 6.5
BAR_SPACING = 16.0

MAX_BARS = 12
MIN_LOG_SCALE_RATIO = 30  # of the largest value to the smallest
_SI_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


def _select_si_prefix(magnitude: float, step: float) -> tuple[float, str]:
    """Return the factor and symbol of the largest prefix that leaves at most one decimal."""
    for factor, symbol in _SI_PREFIXES:
        if magnitude >= max(factor, 2e4) and step >= factor / 10:
            return factor, symbol
    return 1, ""


def _format_ticks(ticks: Sequence[float], unit: str) -> list[str]:
    """Return labels with the fewest digits that distinguish `ticks`."""
    magnitude = max(map(abs, ticks), default=0)
    step = min(np.diff(ticks), default=0)
    if not step or not 1e-4 <= magnitude < 1e15:
        digits = 2 + max(0, math.ceil(math.log10(magnitude / step))) if step else 3
        return [f"{tick:z.{digits}g}{unit}" for tick in ticks]
    factor, symbol = _select_si_prefix(magnitude, step)
    decimals = max(0, -math.floor(math.log10(step / factor) + 1e-6))
    return [f"{tick / factor:z,.{decimals}f}{symbol}{unit}" if tick else f"0{unit}" for tick in ticks]


def set_numeric_ticks(
    axis: Axis, *, percent: bool = False, integer: bool = False, axis_length: float = 0.8 * PANEL_WIDTH
) -> None:
    """Set ticks that span the limits of `axis`. Call this after plotting, when the limits are final."""
    is_horizontal = isinstance(axis, XAxis)
    low, high = sorted(axis.axes.get_xlim() if is_horizontal else axis.axes.get_ylim())
    if axis.get_scale() == "log":
        multiples = (1.0,) if high / low > 300 else (1.0, 3.0)
        ticks = [tick for tick in LogLocator(subs=multiples, numticks=8).tick_values(low, high) if low <= tick <= high]
        labels = [format_axis_value(float(tick)) for tick in ticks]
    else:
        locator = MaxNLocator(6, steps=[1, 2, 5, 10], integer=integer, min_n_ticks=1 if integer else 2)
        tolerance = (high - low) * 1e-9
        ticks = [tick for tick in locator.tick_values(low, high) if low - tolerance <= tick <= high + tolerance]
        labels = _format_ticks([tick * 100 for tick in ticks], "%") if percent else _format_ticks(ticks, "")
    stride = 1
    if is_horizontal:
        stride = max(1, math.ceil(measure_width(*labels) * len(labels) / (0.8 * axis_length)))
    axis.set_ticks(ticks[::stride], [label.replace("-", "−") for label in labels[::stride]])
    axis.grid(not is_horizontal)


def set_category_ticks(
    axis: Axis, names: Sequence[str], axis_length: float, max_label_width: float = MAX_LABEL_WIDTH
) -> None:
    """Label 0, 1, 2, ... with `names`. Crowded labels are shrunk, then rotated, and as a last resort skipped."""
    stride = math.ceil(len(names) * MIN_FONT_SIZE * 1.1 / axis_length)
    spacing = axis_length / len(names) * stride
    font_size = min(FONT_SIZE, spacing / 1.1)
    labels = [truncate_to_width(name, max_label_width, font_size) for name in names[::stride]]
    is_rotated = False
    if isinstance(axis, XAxis):
        label_width = measure_width(*labels, font_size=font_size)
        if label_width > 0.9 * spacing:
            reduced_font_size = font_size * 0.9 * spacing / label_width
            if reduced_font_size >= MIN_FONT_SIZE:
                font_size = reduced_font_size
            else:
                is_rotated = True
    axis.set_ticks(range(0, len(names), stride), labels, size=font_size)
    if is_rotated:
        for label in axis.get_ticklabels():
            label.set(rotation=90, rotation_mode="anchor", ha="right", va="center")


def set_bar_ticks(axes: Axes, names: Sequence[str], *, percent: bool = False) -> float:
    """Set the ticks of a horizontal bar chart, with `names` from the top down. Return the plot height they need."""
    plot_height = BAR_SPACING * max(len(names), 2)
    axes.set_ylim(len(names) - 0.4, -0.6)
    set_category_ticks(axes.yaxis, names, plot_height, MAX_BAR_LABEL_WIDTH)
    plot_width = PANEL_WIDTH - min(measure_width(*names), MAX_BAR_LABEL_WIDTH)
    set_numeric_ticks(axes.xaxis, percent=percent, axis_length=plot_width)
    axes.tick_params("y", labelcolor=TEXT_COLOR)
    axes.grid(axis="x")
    return plot_height


def select_y_scale(axes: Axes, values: Sequence[float]) -> None:
    """Use a logarithmic y axis if the finite `values` are positive and span a wide range."""
    finite_values = [value for value in values if math.isfinite(value)]
    if finite_values and 0 < min(finite_values) < max(finite_values) / MIN_LOG_SCALE_RATIO:
        axes.set_yscale("log")
        axes.minorticks_off()
