"""Cross-validation for every search: which candidate has finished which folds, and which one is the best."""

import collections
import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tautnet.metrics.registry import get_metric
from tautnet.metrics.scores import Array, Metric
from tautnet.search.executors import Executor
from tautnet.search.search_data import SearchData
from tautnet.search.trials import Trial, TrialResult, TrialStatus


@dataclass(eq=False)
class Candidate:
    """A network and its training, to be run as one trial for each fold."""

    template: Trial
    index: int = field(init=False, default=0)  # in its pool
    results: dict[int, TrialResult] = field(init=False, default_factory=dict)  # of finished trials, by fold
    # These outlast `results`, which a search clears to free memory.
    finished_folds: list[int] = field(init=False, default_factory=list)
    diverged: bool = field(init=False, default=False)  # on any fold
    epoch_count: int = field(init=False, default=0)  # over all trials
    seconds: float = field(init=False, default=0.0)  # over the finished trials

    def make_trial(self, fold: int, deadline: float) -> Trial:
        return self.template._replace(fold=fold, deadline=deadline)

    def record_result(self, fold: int, result: TrialResult) -> None:
        self.epoch_count += result.epoch_count
        if result.status is TrialStatus.DIVERGED:
            self.diverged = True
        elif result.status is TrialStatus.FINISHED:
            self.results[fold] = result
            self.finished_folds.append(fold)
            self.seconds += result.seconds

    def has_results(self, folds: Sequence[int]) -> bool:
        return not self.diverged and all(fold in self.results for fold in folds)

    def get_pending_folds(self, folds: Sequence[int]) -> list[int]:
        if self.diverged:
            return []
        return [fold for fold in folds if fold not in self.results]


class CandidatePool[C: Candidate]:
    """The candidates of a search. Their state does not depend on the order in which trials finish."""

    def __init__(self, search_data: SearchData, executor: Executor) -> None:
        self.search_data = search_data
        self.candidates: list[C] = []
        self.elapsed_seconds = 0.0  # in `run`
        self._executor = executor

    def add(self, candidate: C) -> C:
        candidate.index = len(self.candidates)
        self.candidates.append(candidate)
        return candidate

    def get_completed(self, folds: Sequence[int]) -> list[C]:
        return [candidate for candidate in self.candidates if candidate.has_results(folds)]

    def run(
        self,
        candidates: Sequence[C],
        folds: Sequence[int],
        *,
        deadline: float = math.inf,
        on_trial_end: Callable[[], None] | None = None,
        on_candidate_end: Callable[[C], object] | None = None,
    ) -> None:
        """Run the `folds` that `candidates` lack, in that order. `on_candidate_end` follows each one's last trial."""
        pending = [(candidate, fold) for candidate in candidates for fold in candidate.get_pending_folds(folds)]
        trials = [candidate.make_trial(fold, deadline) for candidate, fold in pending]
        remaining_counts = collections.Counter(candidate for candidate, _ in pending)
        start_time = time.time()
        with closing(self._executor.run(self.search_data, trials)) as results:
            for trial_index, result in results:
                candidate, fold = pending[trial_index]
                candidate.record_result(fold, result)
                remaining_counts[candidate] -= 1
                if on_candidate_end is not None and not remaining_counts[candidate]:
                    on_candidate_end(candidate)
                if on_trial_end is not None:
                    on_trial_end()
        self.elapsed_seconds += time.time() - start_time


class ValidationScore(NamedTuple):
    value: float
    row_losses: Array  # the metric's influence values, signed so that lower is better


class CandidateRanking[C: Candidate]:
    """Scores candidates on the validation rows of all folds, and keeps the best. Their trials return `y_score`."""

    def __init__(self, search_data: SearchData, metric: Metric) -> None:
        self.evaluation_set = search_data.get_evaluation_set(search_data.validation_indices)
        self.scores: dict[C, ValidationScore] = {}
        self.best: C | None = None
        self._folds = search_data.fold_indices
        self._metric = metric
        self._loss_metric = get_metric(None, search_data.preprocessor.target)
        self._best_rank: tuple[float, ...] = (math.inf,)

    def add(self, candidate: C) -> ValidationScore | None:
        """Score a candidate that has run all folds. Return None if it diverged."""
        if candidate.diverged:
            return None
        evaluation_set = self.evaluation_set
        y_score = np.concatenate([np.asarray(candidate.results[fold].y_score) for fold in self._folds])
        influence_values = self._metric.compute_influence_values(y_score, evaluation_set)
        score = ValidationScore(
            value=self._metric.aggregate(influence_values, evaluation_set),
            row_losses=-influence_values if self._metric.higher_is_better else influence_values,
        )
        self.scores[candidate] = score

        rank: tuple[float, ...]
        if self._metric is self._loss_metric:
            rank = (0, evaluation_set.mean(influence_values), candidate.index)
        else:  # equal accuracies are common, and the loss breaks the tie
            loss = evaluation_set.mean(self._loss_metric.compute_influence_values(y_score, evaluation_set))
            rank = (round(evaluation_set.mean(score.row_losses), 14), loss, candidate.index)
        if rank < self._best_rank:
            self._best_rank = rank
            self.best = candidate
        return score
