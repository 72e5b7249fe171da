"""Learning curves and regularization paths."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from tautnet.metrics.summaries import PenaltyPath
from tautnet.plots.chart import Chart, create_panel, layout_panels
from tautnet.plots.style import BLUE, DASHED, GRAY, LINE_HEIGHT, ORANGE, PANEL_WIDTH, apply_style
from tautnet.plots.ticks import select_y_scale, set_category_ticks, set_numeric_ticks

CURVE_PLOT_HEIGHT = 160.0  # in points
MAX_EPOCHS_WITH_MARKERS = 11


def _draw_vertical_line(axes: Axes, x: float, label: str) -> None:
    axes.axvline(x, color=ORANGE, lw=1, ls=DASHED, label=label, zorder=1.5)


def _draw_loss_curve(axes: Axes, losses: Sequence[float], label: str, color: str) -> None:
    if losses:
        line_format = "o-" if len(losses) <= MAX_EPOCHS_WITH_MARKERS else "-"
        axes.plot(np.arange(1, len(losses) + 1), losses, line_format, color=color, label=label)


@apply_style()
def draw_curves(
    training_losses: Sequence[float], validation_losses: Sequence[float], best_epoch: int | None = None
) -> Chart:
    """Draw the loss in each epoch. `best_epoch`, counted from 1, is the one whose weights early stopping restored."""
    axes = create_panel()
    _draw_loss_curve(axes, training_losses, "training", GRAY)
    _draw_loss_curve(axes, validation_losses, "validation", BLUE)
    if best_epoch:
        _draw_vertical_line(axes, best_epoch, "best epoch")
    select_y_scale(axes, [*training_losses, *validation_losses])
    set_numeric_ticks(axes.xaxis, integer=True)
    set_numeric_ticks(axes.yaxis)
    return layout_panels(
        [axes], ["Learning curves"], x_label="epoch", y_label="loss", plot_height=CURVE_PLOT_HEIGHT, legend=True
    )


def _layout_penalty_path(axes: Axes, path: PenaltyPath, title: str, y_label: str) -> Chart:
    _draw_vertical_line(axes, path.best_index, "best")
    axes.set_xlim(-0.4, len(path.ticks) - 0.6)
    set_category_ticks(axes.xaxis, path.ticks, PANEL_WIDTH - 4 * LINE_HEIGHT)
    set_numeric_ticks(axes.yaxis)
    return layout_panels(
        [axes], [title], x_label=path.name, y_label=y_label, plot_height=CURVE_PLOT_HEIGHT, legend=True
    )


@apply_style()
def draw_weight_norms(path: PenaltyPath) -> Chart:
    axes = create_panel()
    axes.plot(path.weight_norms, "o-", color=BLUE)
    axes.set_ylim(0, 1.05 * max(filter(math.isfinite, path.weight_norms)) or 1)
    return _layout_penalty_path(axes, path, "Weight norm", "√(sum of squared weights)")


@apply_style()
def draw_overfitting(path: PenaltyPath) -> Chart:
    axes = create_panel()
    axes.fill_between(range(len(path.ticks)), path.training, path.validation, color=BLUE, alpha=0.1, lw=0)
    axes.plot(path.training, "o-", color=GRAY, label="training")
    axes.plot(path.validation, "o-", color=BLUE, label="validation")
    select_y_scale(axes, [*path.training, *path.validation])
    return _layout_penalty_path(axes, path, "Overfitting", path.label)
