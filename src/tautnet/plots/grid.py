"""Heatmaps of a sweep's training and validation scores."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from tautnet.plots.chart import Chart, create_panels, draw_cells, layout_panels, measure_width
from tautnet.plots.heatmap import Heatmap, SplitName, format_settings
from tautnet.plots.style import FONT_SIZE, MUTED_TEXT_COLOR, ORANGE, PANEL_WIDTH, apply_style, get_contrasting_color
from tautnet.plots.ticks import set_category_ticks

MAX_ANNOTATED_CELLS = 150  # each annotation takes a millisecond to draw
# In points.
MIN_ANNOTATION_FONT_SIZE = 5.5
MAX_ROW_LABEL_WIDTH = 80

type CellSize = tuple[float, float]  # width and height, in points


def _outline_cells(axes: Axes, mask: NDArray[np.bool_], cell_size: CellSize, label: str, **line_style: Any) -> None:
    x_inset, y_inset = (min(1.5 / side, 0.1) for side in cell_size)
    for index, (row, column) in enumerate(np.argwhere(mask)):
        corner = (column - 0.5 + x_inset, row - 0.5 + y_inset)
        outline = Rectangle(corner, 1 - 2 * x_inset, 1 - 2 * y_inset, fill=False, color=ORANGE)
        outline.set(label=label if index == 0 else "_nolegend_", **line_style)
        axes.add_artist(outline)


def _annotate_scores(
    axes: Axes, heatmap: Heatmap, scores: NDArray[np.float64], colors: NDArray[np.uint8], cell_size: CellSize
) -> None:
    """Write each finite score in its cell, unless the cells are too small or too many."""
    cell_width, cell_height = cell_size
    texts = {index: heatmap.format_score(score) for index, score in np.ndenumerate(scores) if math.isfinite(score)}
    width_in_ems = measure_width(*texts.values(), font_size=1) or 1
    font_size = min(FONT_SIZE, (cell_width - 5) / width_in_ems, cell_height - 4)
    if font_size < MIN_ANNOTATION_FONT_SIZE or scores.size > MAX_ANNOTATED_CELLS:
        return
    for (row, column), text in texts.items():
        color = get_contrasting_color(colors[row, column])
        axes.text(column, row, text, ha="center", va="center", color=color, size=font_size)


def _draw_heatmap(axes: Axes, heatmap: Heatmap, split: SplitName, plot_height: float) -> None:
    scores = heatmap.get_scores(split)
    colors = heatmap.compute_colors(scores)
    draw_cells(axes, colors)

    row_labels, column_labels = heatmap.tick_labels
    plot_width = PANEL_WIDTH - 30 - min(measure_width(*row_labels), MAX_ROW_LABEL_WIDTH)
    set_category_ticks(axes.yaxis, row_labels, plot_height, MAX_ROW_LABEL_WIDTH)
    set_category_ticks(axes.xaxis, column_labels, plot_width)

    row_count, column_count = scores.shape
    cell_size = (plot_width / column_count, plot_height / row_count)
    _annotate_scores(axes, heatmap, scores, colors, cell_size)
    if heatmap.diverged.any():
        rows, columns = np.nonzero(heatmap.diverged)
        axes.plot(columns, rows, "x", color=MUTED_TEXT_COLOR, label="diverged")
    _outline_cells(axes, heatmap.winner, cell_size, "best", lw=2.2)
    if split == "validation":
        _outline_cells(axes, heatmap.tied, cell_size, "within noise of it", lw=1.2, ls=(0, (1.5, 1.2)))


@apply_style()
def draw_heatmaps(heatmap: Heatmap, splits: Sequence[SplitName] = ("training", "validation")) -> Chart:
    """Draw one panel for each of `splits`."""
    panels = create_panels(len(splits))
    plot_height = min(max(28.0 * len(heatmap.validation), 40), 250)
    for axes, split in zip(panels, splits, strict=True):
        _draw_heatmap(axes, heatmap, split, plot_height)
    suffix = f", at {format_settings(heatmap.fixed_values)}" if heatmap.fixed_values else ""
    titles = [f"{split.capitalize()} {heatmap.label}{suffix}" for split in splits]
    y_label, x_label = heatmap.titles
    return layout_panels(panels, titles, x_label=x_label, y_label=y_label, plot_height=plot_height, legend=True)
