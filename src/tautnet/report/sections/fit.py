"""The sections of a fit: its candidates, its ensemble and its prediction intervals."""

import math
from collections.abc import Sequence

from tautnet.metrics.registry import get_metric
from tautnet.metrics.scores import Score
from tautnet.plots.ticks import MAX_BARS
from tautnet.report.sections.blocks import MAX_RANKING_ROWS, FigureBlock, Section, TableBlock, TableCell
from tautnet.report.text import capitalize_first, format_ensemble_weight, format_list, format_number, format_score
lazy from tautnet.search.automl.result import Coverage, FitResult


def build_fit_sections(result: FitResult, choice: str) -> list[Section]:
    """Return the sections on the search and its model. `choice` is the summary's sentence on what was selected."""
    sections = [_build_candidate_section(result, choice)]
    if result.blended:
        sections.append(_build_ensemble_section(result))
    return sections


def _build_candidate_table(result: FitResult) -> TableBlock:
    metric = get_metric(None, result.search_data.preprocessor.target)
    reference = result.scores["network"][metric.name]

    def format_loss(loss: float) -> str:
        return format_score(metric.name, Score(loss, loss, loss), reference).value if math.isfinite(loss) else "–"

    rows: list[list[TableCell]] = [
        [
            (capitalize_first(candidate.name), candidate.description),
            format_loss(candidate.screening),
            "diverged" if candidate.diverged else format_loss(candidate.validation),
            format_ensemble_weight(candidate.ensemble_weight) if candidate.ensemble_weight else "–",
        ]
        for candidate in result.ranked[:MAX_RANKING_ROWS]
    ]
    return TableBlock(
        ["Candidate", "First folds", "All folds", "Ensemble weight"],
        rows,
        title="Every candidate" if len(rows) == len(result.candidates) else f"The best {len(rows):,} candidates",
        caption=f"Each candidate's {metric.label}, before stacking. Only promising ones are trained on all the folds.",
        collapsed=len(rows) > MAX_BARS,
    )


def _build_candidate_section(result: FitResult, choice: str) -> Section:
    loss_caption = "On held-out rows. Lower is better; blue ones are in the ensemble."
    if len(result.candidates) > MAX_BARS:
        loss_caption += f" The first {MAX_BARS} are shown."
    figures = [FigureBlock(result.plot_recipes(), loss_caption)]
    if result.blended:
        weight_caption = "A weaker candidate can get a weight if its errors differ from the others'."
        figures.append(FigureBlock(result.plot_blend(), weight_caption))
    definitions = (
        "A candidate is a network together with its training settings. "
        "Stacking combines the candidates, with weights that are fitted to their out-of-fold predictions."
    )
    return Section(
        "Candidates and stacking",
        [f"{choice} {definitions}"],
        two_column_blocks=figures,
        full_width_blocks=[_build_candidate_table(result)],
    )


def _build_ensemble_section(result: FitResult) -> Section:
    model = result.best
    rows = [
        ["Candidates", f"{len(result.blended):,}"],
        ["Networks", f"{len(model.members):,}"],
        ["Parameters", f"{model.parameter_count:,}"],
        ["Search time", f"{result.seconds:,.1f} s"],
    ]
    table = TableBlock(["The saved model", ""], rows)
    epoch_count = len(model.history.training)
    if epoch_count == 1:  # a closed-form solution, such as ridge regression, has no learning curve
        return Section("The ensemble", two_column_blocks=[table])
    name = result.blended[0].name
    caption = f"The candidate with the largest weight, “{name}”, over its {epoch_count:,} epochs on one fold."
    return Section("The ensemble", two_column_blocks=[FigureBlock(result.plot_curves(), caption), table])


def build_interval_section(coverages: Sequence[Coverage]) -> Section:
    text = "Each prediction can come with an interval. Their coverage was checked on rows that did not set their width."
    undercovered_levels = [f"{coverage.level:.0%}" for coverage in coverages if coverage.covered.high < coverage.level]
    if undercovered_levels:
        text += (
            f" At {format_list(undercovered_levels)}, they contained the actual value clearly less often than "
            "they should, so they are too narrow."
        )
    else:
        text += " They contained the actual value as often as they should, or within chance of that."
    rows = [
        [f"{coverage.level:.0%}", *format_score("accuracy", coverage.covered), format_number(coverage.width)]
        for coverage in coverages
    ]
    table = TableBlock(
        ["Nominal coverage", "Observed coverage", "95% interval", "Mean width"],
        rows,
        caption="To get intervals, use tautnet predict --interval 0.9.",
    )
    return Section("Prediction intervals", [text], full_width_blocks=[table])
