"""Permutation importance."""

import numpy as np

from tautnet.metrics.summaries import FloatArray, Importance
from tautnet.plots.chart import Chart, create_panel, draw_cells, layout_panels
from tautnet.plots.style import BLUE, GRAY, TEXT_COLOR, apply_style, compute_tints
from tautnet.plots.ticks import MAX_BARS, set_bar_ticks


def _draw_patch_map(patch_map: FloatArray, title: str) -> Chart:
    axes = create_panel()
    draw_cells(axes, compute_tints(BLUE, patch_map / max(patch_map.max(), 1e-300)))
    axes.set(xticks=[], yticks=[], aspect="equal", anchor="W")
    return layout_panels([axes], [title])


def _draw_bars(importance: Importance, title: str) -> Chart:
    values = importance.values[:MAX_BARS]
    half_widths = importance.half_widths[:MAX_BARS]
    positions = np.arange(len(values))
    axes = create_panel()
    axes.barh(positions, values, height=0.7, color=np.where(values > half_widths, BLUE, GRAY).tolist())
    axes.hlines(positions, values - half_widths, values + half_widths, color=TEXT_COLOR, lw=0.8)
    low = min(0, (values - half_widths).min())
    high = max(0, (values + half_widths).max())
    axes.set_xlim(low * 1.03, high * 1.03 if high > low else 1)
    plot_height = set_bar_ticks(axes, importance.names[:MAX_BARS])
    return layout_panels([axes], [title], plot_height=plot_height)


@apply_style()
def draw_importance(importance: Importance) -> Chart:
    """Draw bars for the most important inputs, in gray if not significant. For images, draw a map of the patches."""
    title = f"Increase in {importance.label} when shuffled"
    if importance.patch_map is not None:
        return _draw_patch_map(importance.patch_map, title)
    return _draw_bars(importance, title)
