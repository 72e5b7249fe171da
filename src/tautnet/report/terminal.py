"""Results in the terminal. No information depends on color, and the user's text is never parsed as markup."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from tautnet.common.text import escape_control_characters
from tautnet.data.targets import Target
from tautnet.metrics.registry import get_metric, get_supported_metrics
from tautnet.metrics.scores import Score
from tautnet.plots.heatmap import Heatmap, SplitName, format_setting_value, format_settings, get_axis_title, is_dark
from tautnet.report.context import ReportContext, Result
from tautnet.report.text import (
    STACKED_LINEAR_NOTE,
    capitalize_first,
    format_count,
    format_number,
    format_percentage,
    format_score,
)

# `tautnet evaluate` needs none of these, which import the search.
lazy from tautnet.report.periods import build_period_table
lazy from tautnet.report.summary import build_score_table, build_summary
lazy from tautnet.search.automl.result import CandidateSummary, FitResult
lazy from tautnet.search.grid.result import SweepResult

# In terminal columns.
PIPE_WIDTH = 80
MAX_TEXT_WIDTH = 110
COLUMN_GAP = 2
HEATMAP_GAP = 4

MAX_LISTED_CANDIDATES = 12
MAX_LISTED_CLASSES = 30

BEST_MARKER = "*"
TIED_MARKER = "~"
DIVERGED_MARKER = "div"
UNFINISHED_MARKER = "."


class Terminal:
    """Standard output. Sentences are wrapped in a terminal; in a pipe, each stays on one line."""

    def __init__(self) -> None:
        self._console = Console(highlight=False)
        self.width = self._console.width if sys.stdout.isatty() else PIPE_WIDTH

    def print_line(self, text: Text | None = None) -> None:
        with self._console.capture() as capture:
            self._console.print(text or "", soft_wrap=True)
        sys.stdout.write(capture.get())  # Rich would exit the process on a broken pipe

    def print_sentence(self, sentence: str, style: str = "") -> None:
        text = Text(escape_control_characters(sentence), style)
        if not sys.stdout.isatty():
            self.print_line(text)
            return
        for line in text.wrap(self._console, min(self.width, MAX_TEXT_WIDTH)):
            self.print_line(line)

    def print_table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """Print a table whose first column labels the rows. Columns that do not fit continue in a table below."""
        label_column, *value_columns = zip(header, *rows, strict=True)
        labels = _align_column(label_column, align_right=False)
        blocks = [labels]  # each is a list of lines
        for index, column in enumerate(value_columns):
            cells = _align_column(column, align_right=True)
            if index > 0 and cell_len(blocks[-1][0] + cells[0]) + COLUMN_GAP > self.width:
                blocks.append(labels)
            blocks[-1] = [line + " " * COLUMN_GAP + cell for line, cell in zip(blocks[-1], cells, strict=True)]
        for header_line, *lines in blocks:
            self.print_line(Text(header_line, "bold"))
            for line in lines:
                self.print_line(Text(line))
            self.print_line()


def _align_column(column: Sequence[str], *, align_right: bool) -> list[str]:
    """Escape the cells, and pad them to the same display width."""
    cells = [escape_control_characters(cell) for cell in column]
    width = max(map(cell_len, cells))
    aligned = []
    for cell in cells:
        padding = " " * (width - cell_len(cell))
        aligned.append(padding + cell if align_right else cell + padding)
    return aligned


def _print_summary(terminal: Terminal, result: Result, context: ReportContext) -> None:
    summary = build_summary(result, context)
    terminal.print_sentence(summary.choice)
    terminal.print_line()
    if result.scores:
        table = build_score_table(result)
        title = "On the test rows" if len(result.search_data.test_indices) else "Out of fold"
        model_title, *baseline_titles = table.model_titles
        rows = []
        for metric, (model_score, *baseline_scores) in table.rows:
            baseline_values = [score.value for score in baseline_scores]
            rows.append([capitalize_first(metric.label), model_score.value, model_score.interval, *baseline_values])
        terminal.print_table([title, model_title, "95% interval", *baseline_titles], rows)
        if "linear" in result.scores and not isinstance(result, SweepResult):
            terminal.print_sentence(STACKED_LINEAR_NOTE, "dim")
            terminal.print_line()
    if result.periods:
        terminal.print_table(*build_period_table(result, context))
    terminal.print_sentence(summary.headline, "bold")
    if summary.verdict:
        terminal.print_sentence(summary.verdict)
    for warning in summary.warnings:
        terminal.print_sentence(warning)


def print_sweep_result(terminal: Terminal, result: SweepResult, context: ReportContext) -> None:
    """Print the heatmaps, the scores and the summary."""
    terminal.print_line()
    if result.axes:
        heatmap = result.heatmap()
        _print_heatmaps(terminal, heatmap)
        for axis_name in heatmap.fixed_values:
            _print_best_per_value(terminal, result, heatmap, axis_name)
    _print_summary(terminal, result, context)


def _print_heatmaps(terminal: Terminal, heatmap: Heatmap) -> None:
    """Print the validation heatmap, with the training heatmap beside it if both fit."""
    lines = _render_heatmap(heatmap, "validation")
    training_lines = _render_heatmap(heatmap, "training")
    training_offset = max(map(len, lines)) + HEATMAP_GAP
    if training_offset + max(map(len, training_lines)) <= terminal.width:
        for line, training_line in zip(lines, training_lines, strict=True):
            line.append(" " * (training_offset - len(line)))
            line.append(training_line)
    for line in lines:
        terminal.print_line(line)

    legend = [f"{BEST_MARKER} best"]
    if heatmap.tied.any():
        legend.append(f"{TIED_MARKER} within noise of it")
    if heatmap.diverged.any():
        legend.append(f"{DIVERGED_MARKER} diverged")
    if heatmap.has_unfinished_cells:
        legend.append(f"{UNFINISHED_MARKER} not finished")
    if heatmap.fixed_values:
        legend.append(f"at {format_settings(heatmap.fixed_values)}")
    terminal.print_sentence("   ".join(legend), "dim")
    terminal.print_line()


def _get_rank_marker(*, is_best: bool, is_tied: bool) -> str:
    if is_best:
        return BEST_MARKER
    return TIED_MARKER if is_tied else " "


def _format_heatmap_cell(heatmap: Heatmap, split: SplitName, row: int, column: int) -> str:
    """Return the cell's text. Its last character is a marker or a space, so that the digits align."""
    score = heatmap.get_scores(split)[row, column]
    if not math.isfinite(score):
        return f"{DIVERGED_MARKER if heatmap.diverged[row, column] else UNFINISHED_MARKER} "
    is_tied = split == "validation" and heatmap.tied[row, column]
    return heatmap.format_score(score) + _get_rank_marker(is_best=heatmap.winner[row, column], is_tied=is_tied)


def _render_heatmap(heatmap: Heatmap, split: SplitName) -> list[Text]:
    y_title, x_title = heatmap.titles
    row_labels = heatmap.tick_labels[0]
    column_labels = [f"{label} " for label in heatmap.tick_labels[1]]
    colors = heatmap.compute_colors(heatmap.get_scores(split))
    cells = {
        (row, column): _format_heatmap_cell(heatmap, split, row, column)
        for row in range(len(row_labels))
        for column in range(len(column_labels))
    }
    cell_width = 1 + max(map(len, [*column_labels, *cells.values()]))
    label_width = max(map(len, [y_title, *row_labels]))

    direction = "higher" if heatmap.higher_is_better else "lower"
    lines = [
        Text.assemble((f"{split.capitalize()} {heatmap.label}", "bold"), f" ({direction} is better)"),
        Text(f"{'':{label_width}}  {x_title}"),
        Text(f"{y_title:>{label_width}} " + "".join(label.rjust(cell_width) for label in column_labels)),
    ]
    for row, row_label in enumerate(row_labels):
        line = Text(f"{row_label:>{label_width}} ")
        for column, background in enumerate(colors[row]):
            foreground = "#ffffff" if is_dark(background) else "#000000"
            style = f"{foreground} on #{background.tobytes().hex()}"
            if heatmap.winner[row, column]:
                style = f"bold {style}"
            line.append(cells[row, column].rjust(cell_width), style)
        lines.append(line)
    return lines


def _print_best_per_value(terminal: Terminal, result: SweepResult, heatmap: Heatmap, axis_name: str) -> None:
    """Print the best grid point for each value of an axis that the heatmap does not show."""
    sign = 1 if heatmap.higher_is_better else -1
    other_axes = [name for name in result.axes if name != axis_name]
    rows = []
    for value in result.axes[axis_name]:
        points = [point for point in result.cells if point.settings[axis_name] is value]
        converged_points = [point for point in points if not point.diverged]
        if converged_points:
            best = max(converged_points, key=lambda point: (point is result.winner, sign * point.validation))
            marker = _get_rank_marker(is_best=best is result.winner, is_tied=best.tied)
            score = heatmap.format_score(best.validation) + marker
            other_values = [format_setting_value(best.settings[name]) for name in other_axes]
        else:
            score = f"{DIVERGED_MARKER if points else UNFINISHED_MARKER} "
            other_values = [""] * len(other_axes)
        rows.append([format_setting_value(value), score, *other_values])
    header = [capitalize_first(get_axis_title(axis_name)), f"best {heatmap.label}", *map(get_axis_title, other_axes)]
    terminal.print_table(header, rows)


def print_fit_result(terminal: Terminal, result: FitResult, context: ReportContext) -> None:
    """Print the best candidates, the scores and the summary."""
    loss_label = get_metric(None, result.search_data.preprocessor.target).label
    header = ["Candidate", f"{capitalize_first(loss_label)}, first folds", "all folds", "Ensemble weight"]
    terminal.print_line()
    candidates = result.ranked[:MAX_LISTED_CANDIDATES]
    terminal.print_table(header, map(_format_candidate_row, candidates))
    if len(candidates) < len(result.candidates):
        terminal.print_sentence(f"These are the best {len(candidates)} candidates. result.json has all of them.")
    _print_summary(terminal, result, context)
    for coverage in result.coverage:
        if coverage.level == 0.9:
            covered = format_score("accuracy", coverage.covered).value
            terminal.print_sentence(
                f"Its 90% prediction intervals contained the actual value {covered} of the time, "
                f"and are {format_number(coverage.width)} wide on average."
            )


def _format_candidate_row(candidate: CandidateSummary) -> list[str]:
    row = [capitalize_first(candidate.name)]
    for loss in (candidate.screening, candidate.validation):
        row.append(format_number(loss) if math.isfinite(loss) else "-")
    if candidate.diverged:
        row.append("diverged")
    else:
        row.append(f"{candidate.ensemble_weight:.0%}" if candidate.ensemble_weight else "-")
    return row


def print_scores(terminal: Terminal, row_count: int, scores: Mapping[str, Mapping[str, Score]], target: Target) -> None:
    """Print a saved model's scores on new rows. `scores` has the key "network", and optionally "constant"."""
    header = [f"On {format_count(row_count, 'row')}", "Model", "95% interval"]
    baseline_scores = scores.get("constant")
    if baseline_scores:
        header.append("Constant baseline")
    rows = []
    for name, metric in get_supported_metrics(target).items():
        score = scores["network"][name]
        row = [capitalize_first(metric.label), *format_score(name, score)]
        if baseline_scores:
            row.append(format_score(name, baseline_scores[name], reference=score).value)
        rows.append(row)
    terminal.print_table(header, rows)


def print_class_metrics(terminal: Terminal, title: str, metrics_by_label: Mapping[str, Mapping[str, Any]]) -> None:
    """Print the most frequent classes. Each value has the keys "rows", "predicted", "recall" and "precision"."""
    labels_by_frequency = sorted(metrics_by_label, key=lambda label: -metrics_by_label[label]["rows"])
    listed_labels = set(labels_by_frequency[:MAX_LISTED_CLASSES])
    rows = []
    for label, metrics in metrics_by_label.items():
        if label in listed_labels:
            recall = format_percentage(metrics["recall"])
            precision = format_percentage(metrics["precision"])
            rows.append([label, f"{metrics['rows']:,}", f"{metrics['predicted']:,}", recall, precision])
    terminal.print_table([title, "Rows", "Predicted", "Recall", "Precision"], rows)
    if len(metrics_by_label) > len(rows):
        terminal.print_sentence(
            f"These are the {len(rows)} most frequent classes. --json has all {len(metrics_by_label):,}."
        )
