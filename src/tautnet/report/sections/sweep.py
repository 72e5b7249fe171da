"""The sections of a sweep: its grid, its best network and the effect of regularization."""

import math

import numpy as np

from tautnet.data.targets import RegressionTarget
from tautnet.plots.grid import draw_heatmaps
from tautnet.plots.heatmap import format_axis_value, format_setting_value, format_settings, get_axis_title
from tautnet.report.sections.blocks import MAX_RANKING_ROWS, CodeBlock, FigureBlock, Section, TableBlock, TableCell
from tautnet.report.text import capitalize_first, format_count, format_number
from tautnet.search.grid.result import SweepResult

LISTED_SETTINGS = ("optimizer", "lr", "l2", "l1", "weight_decay", "dropout", "schedule", "epochs", "batch_size")


def build_sweep_sections(result: SweepResult, choice: str) -> list[Section]:
    """Return the sections on the search and its model. `choice` is the summary's sentence on what was selected."""
    sections = [_build_grid_section(result, choice), _build_best_network_section(result)]
    regularization_section = _build_regularization_section(result)
    if regularization_section is not None:
        sections.append(regularization_section)
    return sections


def _build_grid_table(result: SweepResult) -> TableBlock:
    heatmap = result.heatmap()
    sign = -1 if result.metric.higher_is_better else 1
    ranked_points = sorted(
        result.cells,
        key=lambda point: (point is not result.winner, math.inf if point.diverged else sign * point.validation),
    )
    rows = []
    for point in ranked_points[:MAX_RANKING_ROWS]:
        row: list[TableCell] = [format_setting_value(value) for value in point.settings.values()]
        if point.diverged:
            row += ["", "diverged"]
        else:
            note = ""
            if point is result.winner:
                note = "best"
            elif point.tied:
                note = "within noise"
            row += [heatmap.format_score(point.training), (heatmap.format_score(point.validation), note)]
        rows.append(row)
    axis_titles = [capitalize_first(get_axis_title(name)) for name in result.axes]
    return TableBlock(
        [*axis_titles, "Training", "Validation"],
        rows,
        title="Every setting, best first" if len(rows) == len(ranked_points) else f"The best {len(rows):,} settings",
        text_column_count=len(axis_titles),
        collapsed=True,
    )


def _build_grid_section(result: SweepResult, choice: str) -> Section:
    title = "Grid search"
    if len(result.cells) == 1:
        return Section(title, [choice])
    heatmap = result.heatmap()
    training_caption = "On the rows that each network was trained on. In each heatmap, darker is better."
    validation_caption = "On held-out rows."
    if heatmap.fixed_values:
        validation_caption += f" Both heatmaps are at {format_settings(heatmap.fixed_values)}."
    if heatmap.has_unfinished_cells:
        validation_caption += " Empty cells were not finished."
    figures = [
        FigureBlock(draw_heatmaps(heatmap, ["training"]), training_caption),
        FigureBlock(draw_heatmaps(heatmap, ["validation"]), validation_caption),
    ]
    return Section(title, [choice], two_column_blocks=figures, full_width_blocks=[_build_grid_table(result)])


def _describe_learning_curves(result: SweepResult) -> str:
    caption = "The best network's loss after each epoch, without the penalty."
    preprocessor = result.search_data.preprocessor
    match preprocessor.target:
        case RegressionTarget(scale=scale) if scale is not None and preprocessor.encoding is not None:
            caption += " It is measured on the scaled target."

    losses = result.history.validation
    if result.history.best_epoch:
        caption += f" Early stopping kept the weights of epoch {result.history.best_epoch:,}."
    elif losses:
        best_index = int(np.argmin(losses))
        earlier_losses = losses[: len(losses) * 4 // 5]
        if losses[-1] > 1.05 * losses[best_index]:
            best_epochs = format_count(best_index + 1, "epoch")
            caption += f" The validation loss was lowest after {best_epochs} of {len(losses):,}."
        elif losses[-1] < 0.97 * min(earlier_losses, default=0):
            caption += " The validation loss was still falling, so more epochs may help."
    return caption


def _build_best_network_section(result: SweepResult) -> Section:
    model = result.best
    rows = []
    for name in LISTED_SETTINGS:
        value = getattr(model.config, name)
        if value:
            rows.append([capitalize_first(get_axis_title(name)), format_axis_value(value)])
    rows.append(["Seed", str(model.config.seed)])
    curves = FigureBlock(result.plot_curves(), _describe_learning_curves(result))
    return Section(
        "The best network",
        two_column_blocks=[curves, TableBlock(["Setting", "Value"], rows)],
        full_width_blocks=[CodeBlock(str(model).splitlines())],
    )


def _build_regularization_section(result: SweepResult) -> Section | None:
    """Return None unless at least two strengths of the first penalty axis gave a trained network."""
    if not result.penalties:
        return None
    axis_name = result.penalties[0]
    path = result.penalty_path(axis_name)
    finite_indices = np.flatnonzero(np.isfinite(path.weight_norms))
    if len(finite_indices) < 2:
        return None

    first, last = finite_indices[[0, -1]]
    norm_caption = (
        f"From {path.name} {path.ticks[first]} to {path.ticks[last]}, the norm of the weights goes "
        f"from {format_number(path.weight_norms[first])} to {format_number(path.weight_norms[last])}."
    )
    overfitting_caption = "Where training is ahead, the gap is what the network learned that holds for those rows only."
    figures = [
        FigureBlock(result.plot_weights(axis_name), norm_caption),
        FigureBlock(result.plot_overfitting(axis_name), overfitting_caption),
    ]
    other_settings = {name: value for name, value in result.winner.settings.items() if name != axis_name}
    paragraphs = [f"At the best network's {format_settings(other_settings)}."] if other_settings else []
    return Section(f"Regularization: {path.name}", paragraphs, two_column_blocks=figures)
