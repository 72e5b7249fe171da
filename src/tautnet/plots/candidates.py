"""The candidates of an automatic search: their losses and their ensemble weights."""

from collections.abc import Sequence

import numpy as np

from tautnet.plots.chart import Chart, create_panel, layout_panels
from tautnet.plots.style import BLUE, GRAY, apply_style
from tautnet.plots.ticks import MAX_BARS, set_bar_ticks

type Candidate = tuple[str, float, float]  # name, loss, ensemble weight


@apply_style()
def draw_candidate_losses(candidates: Sequence[Candidate], loss_label: str) -> Chart:
    """Draw each candidate's loss, in blue if it is in the ensemble."""
    names, losses, ensemble_weights = zip(*candidates[:MAX_BARS], strict=True)
    axes = create_panel()
    axes.scatter(losses, range(len(names)), s=30, c=[BLUE if weight else GRAY for weight in ensemble_weights])
    axes.margins(x=0.08)
    plot_height = set_bar_ticks(axes, names)
    axes.grid(axis="y")
    return layout_panels([axes], [f"Each candidate's {loss_label}"], plot_height=plot_height)


@apply_style()
def draw_ensemble_weights(candidates: Sequence[Candidate]) -> Chart:
    names, _, ensemble_weights = zip(*candidates[:MAX_BARS], strict=True)
    axes = create_panel()
    axes.barh(np.arange(len(names)), ensemble_weights, height=0.7, color=BLUE)
    axes.set_xlim(0, min(1.05 * max(ensemble_weights), 1) or 1)
    plot_height = set_bar_ticks(axes, names, percent=True)
    return layout_panels([axes], ["Ensemble weights"], plot_height=plot_height)
