"""The result of `tn.fit`."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from tautnet.backends.dataset import RowIndices
from tautnet.inspection.holdout import sample_rows
from tautnet.inspection.predictions import HoldoutPredictions
from tautnet.metrics.registry import get_metric
from tautnet.metrics.scores import Array, Comparison, Metric, Score
from tautnet.model.model import Model
from tautnet.search.automl.model_config import ModelConfig
from tautnet.search.periods import PeriodScore, score_periods
from tautnet.search.result import SearchResult
from tautnet.search.search_data import SearchData
lazy from tautnet.plots.candidates import draw_candidate_losses, draw_ensemble_weights
lazy from tautnet.plots.chart import Chart
lazy from tautnet.plots.training import draw_curves


class CandidateSummary(NamedTuple):
    """One candidate. Its scores are its own log loss or RMSE, before stacking, and NaN for folds that it lacks."""

    name: str
    description: str
    config: ModelConfig
    fold_count: int  # that it was trained on
    screening: float  # on the first folds, which every candidate gets
    validation: float  # on all folds, which only the promising candidates get
    ensemble_weight: float
    seconds: float  # summed over its folds
    diverged: bool


class Coverage(NamedTuple):
    """The empirical coverage of prediction intervals, on rows that they were not fitted to."""

    level: float
    covered: Score  # the fraction of the rows that are inside their interval
    width: float  # the mean, in the target's units


@dataclass(eq=False)
class FitResult(SearchResult):
    best: Model  # the stacked ensemble
    metric: Metric
    search_data: SearchData = field(repr=False)
    first_fold_model: Model = field(repr=False)  # the same ensemble, with only the first fold's networks
    scores: dict[str, dict[str, Score]]  # by "network" (the ensemble), "linear" or "constant", and then by metric
    comparisons: dict[str, Comparison]  # of the ensemble with "linear" and "constant"
    # "folds": out of fold, each fold with stacking weights that were fitted to the others. "test": on the test rows.
    scored_on: Literal["folds", "test"]
    candidates: list[CandidateSummary]
    out_of_fold_indices: RowIndices  # the rows that have an out-of-fold prediction, in ascending order
    # For every row: each class's probability, or the predicted value. NaN for a row that was never held out.
    out_of_fold: Array = field(repr=False)
    coverage: list[Coverage]  # empty for classification
    seconds: float = 0.0
    interrupted: bool = False

    @property
    def _is_scored_on_test_rows(self) -> bool:
        return self.scored_on == "test"

    def _score_periods(self) -> list[PeriodScore]:
        if self._is_scored_on_test_rows:
            return super()._score_periods()
        row_indices = self.out_of_fold_indices
        return score_periods(self.search_data, row_indices, self.metric, self.out_of_fold[row_indices])

    def _predict_holdout(self) -> HoldoutPredictions:
        if self._is_scored_on_test_rows:
            return super()._predict_holdout()
        row_indices = sample_rows(self.search_data, self.out_of_fold_indices)
        return HoldoutPredictions(
            data=self.search_data,
            row_indices=row_indices,
            y_score=self.out_of_fold[row_indices],
            role="out-of-fold",
            total_row_count=len(self.out_of_fold_indices),
        )

    @property
    def score(self) -> Score:
        """The ensemble's score in `metric`, on the rows that `scored_on` names."""
        return self.scores["network"][self.metric.name]

    @property
    def mended(self) -> list[tuple[int, str]]:
        """The row number, from 1, and the column of each outlier that training imputed."""
        return [(outlier.row, outlier.column) for outlier in self.search_data.outliers]

    @property
    def blended(self) -> list[CandidateSummary]:
        """The candidates in the ensemble, the largest weight first. Empty if the model is the constant baseline."""
        members = [candidate for candidate in self.candidates if candidate.ensemble_weight]
        return sorted(members, key=lambda candidate: -candidate.ensemble_weight)

    @property
    def ranked(self) -> list[CandidateSummary]:
        """All candidates, by descending ensemble weight and then by ascending screening loss."""

        def get_rank(candidate: CandidateSummary) -> tuple[float, float]:
            return -candidate.ensemble_weight, float(np.nan_to_num(candidate.screening, nan=np.inf))

        return sorted(self.candidates, key=get_rank)

    def _list_plot_rows(self) -> list[tuple[str, float, float]]:
        return [(candidate.name, candidate.screening, candidate.ensemble_weight) for candidate in self.ranked]

    def plot_recipes(self) -> Chart:
        """Plot each candidate's own loss on the screening folds."""
        loss_label = get_metric(None, self.search_data.preprocessor.target).label
        return draw_candidate_losses(self._list_plot_rows(), loss_label)

    def plot_blend(self) -> Chart:
        """Plot each candidate's ensemble weight."""
        return draw_ensemble_weights(self._list_plot_rows())

    def plot_curves(self) -> Chart:
        """Plot the first fold's learning curve of the candidate with the largest ensemble weight."""
        return draw_curves(self.best.history.training, self.best.history.validation)

    def __repr__(self) -> str:
        value, low, high = self.score
        return (
            f"FitResult({len(self.candidates)} candidates, {len(self.blended)} in the ensemble: "
            f"{self.metric.label} {value:.4g}, {low:.4g} to {high:.4g})"
        )


class FitInterrupted(KeyboardInterrupt):
    """Ctrl-C. `result` has the best ensemble of the networks that had finished."""

    def __init__(self, result: FitResult) -> None:
        super().__init__()
        self.result = result
