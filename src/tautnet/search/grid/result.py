"""The result of `tn.sweep`."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tautnet.common.errors import InputError, UnknownNameError
from tautnet.metrics.scores import Array, Comparison, Metric, Score
from tautnet.metrics.summaries import PenaltyPath
from tautnet.model.model import Model
from tautnet.plots.heatmap import Heatmap, format_axis_value, get_axis_title
from tautnet.search.grid.evaluator import GridPoint
from tautnet.search.result import SearchResult
from tautnet.search.search_data import SearchData
from tautnet.training.run import History
lazy from tautnet.plots.chart import Chart
lazy from tautnet.plots.grid import draw_heatmaps
lazy from tautnet.plots.training import draw_curves, draw_overfitting, draw_weight_norms

PENALTY_KEYWORDS = ("l2", "l1", "weight_decay", "dropout")


@dataclass(eq=False)
class SweepResult(SearchResult):
    axes: dict[str, list[Any]]
    cells: list[GridPoint]  # the grid points, in the order of the axes, with the last axis varying fastest
    winner: GridPoint  # the point with the best validation score
    best: Model  # `winner`, refitted to all but the test rows
    metric: Metric
    search_data: SearchData = field(repr=False)
    first_fold_model: Model = field(repr=False)  # `winner`, as trained on the first fold
    history: History = field(repr=False)  # of `winner`, on the first fold
    # On the test rows, by "network", "linear" or "constant" and then by metric. Empty without test rows.
    scores: dict[str, dict[str, Score]] = field(default_factory=dict)
    comparisons: dict[str, Comparison] = field(default_factory=dict)  # of the network with "linear" and "constant"
    interrupted: bool = False

    @property
    def _is_scored_on_test_rows(self) -> bool:
        return bool(self.scores)

    @property
    def score(self) -> Score | None:
        """The test score of `best`. The test rows influence no choice, so it is unbiased."""
        return self.scores["network"][self.metric.name] if self.scores else None

    @property
    def penalties(self) -> list[str]:
        """The axes that have two or more strengths of a penalty."""
        return [name for name in PENALTY_KEYWORDS if len(self.axes.get(name, ())) > 1]

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={format_axis_value(value)}" for name, value in self.winner.settings.items())
        scores = f"validation {self.metric.label} {self.winner.validation:.4g}"
        if self.score is not None:
            scores += f", test {self.score.value:.4g} ({self.score.low:.4g} to {self.score.high:.4g})"
        return f"SweepResult({len(self.cells)} cells; best {settings or 'and only'}: {scores})"

    def _get_fixed_settings(self, free_axes: Collection[str]) -> dict[str, Any]:
        return {name: value for name, value in self.winner.settings.items() if name not in free_axes}

    def _slice_grid(self, free_axes: Collection[str]) -> list[GridPoint]:
        """Return the points that have the best point's values on all but `free_axes`."""
        fixed = self._get_fixed_settings(free_axes)
        return [point for point in self.cells if all(point.settings[name] is value for name, value in fixed.items())]

    def _resolve_heatmap_axes(self, y: str | None, x: str | None) -> tuple[str, str]:
        """Return the names of the vertical and horizontal axes. "" stands for no axis, and a sole one is horizontal."""
        for name in (y, x):
            if name is not None and name not in self.axes:
                raise UnknownNameError("axis", name, self.axes)
        if len(self.axes) <= 1:
            return "", next(iter(self.axes), "")
        unused_names = iter([name for name in self.axes if name not in (x, y)])
        if y is None:
            y = next(unused_names)
        if x is None:
            x = next(unused_names)
        return y, x

    def heatmap(self, y: str | None = None, x: str | None = None) -> Heatmap:
        """Return the scores over two axes, by default the first two, with the others at the best point's values."""
        y, x = self._resolve_heatmap_axes(y, x)
        y_values = self.axes.get(y, [None])
        x_values = self.axes.get(x, [None])
        # By identity, because initial weights are not hashable.
        points = {(id(point.settings.get(y)), id(point.settings.get(x))): point for point in self._slice_grid((y, x))}
        table = []  # with None for a point that an interrupt left unfinished
        for y_value in y_values:
            table.append([points.get((id(y_value), id(x_value))) for x_value in x_values])

        def collect_field(name: str, default: float) -> Array:
            return np.array([[getattr(point, name) if point else default for point in row] for row in table])

        return Heatmap(
            names=(y, x),
            ticks=([format_axis_value(value) for value in y_values], [format_axis_value(value) for value in x_values]),
            fixed_values={name: format_axis_value(value) for name, value in self._get_fixed_settings((y, x)).items()},
            label=self.metric.label,
            higher_is_better=self.metric.higher_is_better,
            training=collect_field("training", math.nan),
            validation=collect_field("validation", math.nan),
            diverged=collect_field("diverged", False),
            tied=collect_field("tied", False),
            winner=np.array([[point is self.winner for point in row] for row in table]),
        )

    def penalty_path(self, axis: str | None = None) -> PenaltyPath:
        """Return the regularization path along `axis`, by default the first of `penalties`."""
        if not self.penalties:
            raise InputError(
                "This sweep tried one penalty.", remedy=f"Give a list for one of {', '.join(PENALTY_KEYWORDS)}."
            )
        name = axis or self.penalties[0]
        if name not in self.penalties:
            raise UnknownNameError("penalty", name, self.penalties)
        points = sorted(self._slice_grid([name]), key=lambda point: point.settings[name] or 0)
        return PenaltyPath(
            name=get_axis_title(name),
            ticks=[format_axis_value(point.settings[name]) or "default" for point in points],
            best_index=points.index(self.winner),
            label=self.metric.label,
            weight_norms=np.array([point.weight_norm for point in points]),
            training=np.array([point.training for point in points]),
            validation=np.array([point.validation for point in points]),
        )

    def plot(self, y: str | None = None, x: str | None = None) -> Chart:
        """Plot the training and validation heatmaps over the axes `y` and `x`."""
        return draw_heatmaps(self.heatmap(y, x))

    def plot_curves(self) -> Chart:
        """Plot the best point's learning curves on the first fold."""
        return draw_curves(self.history.training, self.history.validation, self.history.best_epoch)

    def plot_weights(self, axis: str | None = None) -> Chart:
        """Plot the norm of the weights along a penalty, with the other axes at the best point's values."""
        return draw_weight_norms(self.penalty_path(axis))

    def plot_overfitting(self, axis: str | None = None) -> Chart:
        """Plot the training and validation scores along a penalty."""
        return draw_overfitting(self.penalty_path(axis))


class SweepInterrupted(KeyboardInterrupt):
    """Ctrl-C. `result` has the finished grid points and the best one's first-fold model, but no test scores."""

    def __init__(self, result: SweepResult) -> None:
        super().__init__()
        self.result = result
