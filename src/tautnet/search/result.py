"""What the results of `sweep` and `fit` have in common: the inspection of the model on held-out rows."""

from abc import ABC, abstractmethod
from functools import cached_property

from tautnet.common.diagnostics import Diagnostic
from tautnet.common.errors import InputError
from tautnet.common.validation import validate_positive
from tautnet.inspection.holdout import HoldoutSet
from tautnet.inspection.importance import compute_permutation_importance
from tautnet.inspection.predictions import HoldoutPredictions
from tautnet.metrics.scores import Metric
from tautnet.metrics.summaries import Importance
from tautnet.model.model import Model
from tautnet.search.periods import PeriodScore, score_periods
from tautnet.search.search_data import SearchData
lazy from tautnet.plots.chart import Chart
lazy from tautnet.plots.errors import draw_bias, draw_calibration, draw_confusion, draw_predictions
lazy from tautnet.plots.importance import draw_importance


class SearchResult(ABC):
    """Each `plot_` method returns a matplotlib Figure. A notebook shows it; elsewhere, use its `savefig`."""

    best: Model
    first_fold_model: Model
    metric: Metric
    search_data: SearchData

    @property
    @abstractmethod
    def _is_scored_on_test_rows(self) -> bool: ...

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """What reading, encoding and splitting the rows dropped, replaced or doubted."""
        return self.search_data.diagnostics

    @property
    def give_aways(self) -> dict[str, float]:
        """Possible target leakage: the columns that alone explain nearly all of the target, with that fraction."""
        return self.search_data.leaky_columns

    @cached_property
    def periods(self) -> list[PeriodScore]:
        """The score in `metric` for each period of the scored rows. Empty unless the rows have an `order`."""
        return [] if self.search_data.splitter.order is None else self._score_periods()

    def _score_periods(self) -> list[PeriodScore]:
        if not self._is_scored_on_test_rows:
            return []
        search_data = self.search_data
        dataset = search_data.dataset.astype(self.best.config.dtype)
        y_score = self.best.predict_scores(dataset, search_data.test_indices, threads=1)
        return score_periods(search_data, search_data.test_indices, self.metric, y_score)

    @cached_property
    def holdout(self) -> HoldoutSet:
        """The model and the test rows. Without test scores, the first fold's model and validation rows."""
        search_data = self.search_data
        if self._is_scored_on_test_rows:
            return HoldoutSet(self.best, search_data, search_data.test_indices, "test")
        return HoldoutSet(self.first_fold_model, search_data, search_data.get_validation_indices([0]), "validation")

    @cached_property
    def answers(self) -> HoldoutPredictions:
        """The predictions for held-out rows: the data behind `plot_errors` and `plot_calibration`."""
        return self._predict_holdout()

    def _predict_holdout(self) -> HoldoutPredictions:
        holdout = self.holdout
        return HoldoutPredictions(
            data=holdout.data,
            row_indices=holdout.row_indices,
            y_score=holdout.y_score,
            role=holdout.role,
            total_row_count=len(holdout.all_row_indices),
        )

    def importance(self, effort: float = 1) -> Importance:
        """Return the permutation importance. An `effort` of 10 takes about ten times as long, and uses more rows."""
        importance = compute_permutation_importance(self.holdout, validate_positive("effort", effort))
        if importance is None:
            raise InputError(
                "Permutation importance needs two held-out rows or more, "
                f"and for a model of this size, more than effort={effort}."
            )
        return importance

    def plot_errors(self) -> Chart:
        """Plot the confusion matrix, or for regression the predicted against the actual values."""
        if self.search_data.preprocessor.target.is_regression:
            return draw_predictions(*self.answers.predictions())
        return draw_confusion(self.answers.confusion())

    def plot_calibration(self) -> Chart:
        """Plot the calibration curve, or for regression the bias along the predicted value."""
        if self.search_data.preprocessor.target.is_regression:
            return draw_bias(self.answers.calibration())
        return draw_calibration(self.answers.calibration())

    def plot_importance(self, effort: float = 1) -> Chart:
        """Plot the permutation importance."""
        return draw_importance(self.importance(effort))
