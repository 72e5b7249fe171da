"""Cross-validation of a sweep's grid points, which are all compared on the same validation rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tautnet.layers.network import Network
from tautnet.metrics.scores import Metric
from tautnet.search.candidates import Candidate, CandidatePool, CandidateRanking
from tautnet.search.executors import Executor, ProgressStage
from tautnet.search.search_data import SearchData
from tautnet.search.trials import Trial, TrialOutput
from tautnet.training.config import TrainingConfig
from tautnet.training.run import TrainingRun

TIE_STANDARD_ERRORS = 2  # of the paired difference between two grid points
NEGLIGIBLE_STANDARD_ERRORS = 0.25  # of the best score: a smaller difference is a tie, even if it is significant

_FOLD_OUTPUTS = TrialOutput.Y_SCORE | TrialOutput.WEIGHT_NORM
_FIRST_FOLD_OUTPUTS = _FOLD_OUTPUTS | TrialOutput.RUN


@dataclass(eq=False)
class GridPoint:
    """One combination of hyperparameters. Its scores are in the sweep's metric, and NaN if any fold diverged."""

    settings: dict[str, Any]  # its value on each axis
    network: Network = field(repr=False)
    config: TrainingConfig = field(repr=False)
    training: float = math.nan
    validation: float = math.nan
    weight_norm: float = math.nan  # √Σw²
    epochs: float = 0  # the number that ran, averaged over the folds
    diverged: bool = False
    tied: bool = False  # not significantly worse than the best point, for which this is False


@dataclass(eq=False)
class GridCandidate(Candidate):
    point: GridPoint

    def make_trial(self, fold: int, deadline: float) -> Trial:
        outputs = _FIRST_FOLD_OUTPUTS if fold == 0 else _FOLD_OUTPUTS
        return self.template._replace(fold=fold, deadline=deadline, outputs=outputs)


class BestPoint(NamedTuple):
    candidate: GridCandidate
    first_fold_run: TrainingRun


class GridEvaluator:
    """The finished grid points, and the best of them."""

    def __init__(self, search_data: SearchData, metric: Metric, executor: Executor) -> None:
        self.metric = metric
        self.points: list[GridPoint] = []  # in the order in which they finished
        self.best: BestPoint | None = None
        self._folds = search_data.fold_indices
        self._pool = CandidatePool[GridCandidate](search_data, executor)
        self._ranking = CandidateRanking[GridCandidate](search_data, metric)

    def evaluate(self, points: Sequence[GridPoint], stage: ProgressStage) -> None:
        """Train `points` on every fold, and fill in their scores."""
        candidates = []
        for point in points:
            template = Trial(point.network, point.config, _FOLD_OUTPUTS, training_metric=self.metric.name)
            candidates.append(self._pool.add(GridCandidate(template, point)))
        stage.add_trials(len(candidates) * len(self._folds))
        self._pool.run(candidates, self._folds, on_trial_end=stage.advance, on_candidate_end=self._score_candidate)

    def _score_candidate(self, candidate: GridCandidate) -> None:
        point = candidate.point
        fold_count = len(self._folds)
        point.epochs = candidate.epoch_count / fold_count
        point.diverged = candidate.diverged
        score = self._ranking.add(candidate)
        if score is not None:
            results = [candidate.results[fold] for fold in self._folds]
            point.validation = score.value
            point.training = sum(result.training_score for result in results) / fold_count
            point.weight_norm = sum(result.weight_norm for result in results) / fold_count
            if self._ranking.best is candidate:
                assert results[0].run is not None
                self.best = BestPoint(candidate, results[0].run)
        candidate.results.clear()
        self.points.append(point)

    def mark_ties(self, best: GridCandidate) -> None:
        """Set `tied` on the points whose difference from `best` is within the sampling error."""
        evaluation_set = self._ranking.evaluation_set
        best_losses = self._ranking.scores[best].row_losses
        negligible_difference = NEGLIGIBLE_STANDARD_ERRORS * evaluation_set.compute_standard_error(best_losses)
        for candidate, score in self._ranking.scores.items():
            differences = score.row_losses - best_losses
            sampling_error = TIE_STANDARD_ERRORS * evaluation_set.compute_standard_error(differences)
            tolerance = max(sampling_error, negligible_difference)
            candidate.point.tied = candidate is not best and evaluation_set.mean(differences) <= tolerance
