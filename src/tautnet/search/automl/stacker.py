"""Stacking applied to a pool: which folds the candidates need, what each adds to the ensemble, and which can go."""

import math
from collections.abc import Sequence

import numpy as np

from tautnet.common.errors import DivergenceError
from tautnet.metrics.registry import get_metric
from tautnet.metrics.scores import Array
from tautnet.search.automl.candidates import AutoMLCandidate
from tautnet.search.automl.portfolio import (
    MIN_STACKING_LABELS,
    NEARLY_LINEAR_R2,
    SCREENING_ROWS,
    WEIGHT_PRIOR_PRECISION,
)
from tautnet.search.automl.stacking import OutOfFoldPredictions, StackingWeights
from tautnet.search.candidates import CandidatePool
from tautnet.search.output_layer import compute_constant_outputs
from tautnet.search.search_data import ALL_ROWS

SINGLE_FOLD_PARTITION_COUNT = 5


class Stacker:
    def __init__(self, pool: CandidatePool[AutoMLCandidate]) -> None:
        search_data = pool.search_data
        self.pool = pool
        self.search_data = search_data
        self.constant_outputs = compute_constant_outputs(
            search_data.preprocessor.target, search_data.dataset, search_data.train_indices
        )
        cumulative_row_counts = np.cumsum([len(validation_indices) for _, validation_indices in search_data.folds])
        screening_fold_count = np.searchsorted(cumulative_row_counts, SCREENING_ROWS) + 1
        self.screening_folds = search_data.fold_indices[:screening_fold_count]

        # The folds' networks form the model, unless some training rows are in no fold's training set.
        self.final_folds = search_data.fold_indices
        is_trained_on = np.zeros(len(search_data.y_true), bool)
        for train_indices, _ in search_data.folds:
            is_trained_on[train_indices] = True
        if not is_trained_on[search_data.train_indices].all():
            self.final_folds.append(ALL_ROWS)

    @property
    def has_too_few_labels(self) -> bool:
        """Whether the table has classes, and too few rows to calibrate their probabilities by stacking."""
        search_data = self.search_data
        return search_data.preprocessor.target.is_single_label and len(search_data.train_indices) < MIN_STACKING_LABELS

    @property
    def prior_precision(self) -> float:
        """Of each stacking weight. The more candidates there are, the less is expected of each."""
        return WEIGHT_PRIOR_PRECISION * math.sqrt(max(len(self.pool.candidates) / 10, 1))

    def get_partitions(self, folds: Sequence[int]) -> Array:
        """Return each validation row's partition for cross-fitting: its fold, or a part of the only fold."""
        search_data = self.search_data
        if len(folds) > 1:
            return np.repeat(folds, [len(search_data.get_validation_indices([fold])) for fold in folds])
        row_indices = search_data.get_validation_indices(folds)
        if search_data.groups is None:
            cluster_indices = np.arange(len(row_indices))
        else:
            cluster_indices = np.unique_inverse(search_data.groups[row_indices]).inverse_indices
        return cluster_indices % SINGLE_FOLD_PARTITION_COUNT

    def collect_predictions(self, candidates: Sequence[AutoMLCandidate], folds: Sequence[int]) -> OutOfFoldPredictions:
        search_data = self.search_data
        row_indices = search_data.get_validation_indices(folds)
        shape = (len(candidates), len(self.constant_outputs), len(row_indices))
        outputs: Array
        if search_data.preprocessor.target.is_regression:
            assert search_data.dataset.targets is not None
            outputs = np.empty(shape, np.float64)
            targets = search_data.dataset.targets[row_indices, 0]
        else:
            outputs = np.empty(shape, np.float32)  # logits are many, and need few digits
            targets = search_data.y_true[row_indices]
        for candidate, candidate_outputs in zip(candidates, outputs, strict=True):
            fold_outputs = [np.asarray(candidate.results[fold].raw_outputs) for fold in folds]
            np.concatenate(fold_outputs, axis=1, out=candidate_outputs)
        outputs -= self.constant_outputs[:, None]
        sample_weight = search_data.get_evaluation_set(row_indices).sample_weight
        return OutOfFoldPredictions(outputs, self.constant_outputs, targets, sample_weight)

    def is_nearly_linear(self) -> bool:
        """Return whether ridge regression explains `NEARLY_LINEAR_R2` of the target on the screening folds."""
        ridges = [candidate for candidate in self.pool.get_completed(self.screening_folds) if candidate.is_ridge]
        if not ridges:
            return False
        predictions = self.collect_predictions(ridges[:1], self.screening_folds)
        ridge_loss = predictions.compute_loss(predictions.predict(StackingWeights.make_uniform(1, 1, total=1)))
        constant_loss = predictions.compute_loss(predictions.predict(StackingWeights.make_uniform(1, 1, total=0)))
        return ridge_loss <= (1 - NEARLY_LINEAR_R2) * constant_loss

    def compute_screening_loss(self, candidates: Sequence[AutoMLCandidate]) -> float:
        """Return the loss of the ensemble of `candidates` on the screening folds."""
        predictions = self.collect_predictions(candidates, self.screening_folds)
        return predictions.compute_loss(predictions.predict(predictions.fit_weights(self.prior_precision)))

    def _stack_completed(self, folds: Sequence[int]) -> tuple[list[AutoMLCandidate], StackingWeights]:
        candidates = self.pool.get_completed(folds)
        if not candidates:
            raise DivergenceError(
                "Every network diverged.", remedy="Look for extreme values in the target and the sample weights."
            )
        predictions = self.collect_predictions(candidates, [fold for fold in folds if fold != ALL_ROWS])
        return candidates, predictions.fit_weights(self.prior_precision)

    def compute_ensemble_weights(self, folds: Sequence[int]) -> dict[AutoMLCandidate, float]:
        """Stack all the candidates that have finished `folds`, and return their normalized weights."""
        candidates, stacking = self._stack_completed(folds)
        return dict(zip(candidates, stacking.normalized_weights.tolist(), strict=True))

    def record_losses(self, candidate: AutoMLCandidate) -> None:
        """Set the candidate's own losses, unless its results are already freed."""
        if candidate.results:
            candidate.screening_loss = self._compute_candidate_loss(candidate, self.screening_folds)
            candidate.validation_loss = self._compute_candidate_loss(candidate, self.search_data.fold_indices)

    def _compute_candidate_loss(self, candidate: AutoMLCandidate, folds: Sequence[int]) -> float:
        if not candidate.has_results(folds):
            return math.nan
        search_data = self.search_data
        target = search_data.preprocessor.target
        identity = StackingWeights.make_uniform(1, len(self.constant_outputs))
        y_score = target.decode(self.collect_predictions([candidate], folds).predict(identity).T)
        return search_data.compute_metric(get_metric(None, target), y_score, search_data.get_validation_indices(folds))

    def prune(self) -> None:
        """Free the networks that have no weight in the ensemble.

        Those with a weight in any cross-fitted ensemble stay too: otherwise its out-of-fold score would be optimistic.
        """
        folds = self.search_data.fold_indices
        candidates, stacking = self._stack_completed(self.final_folds)
        predictions = self.collect_predictions(candidates, folds)
        _, partition_stackings = predictions.cross_fit(self.get_partitions(folds), self.prior_precision, stacking)
        total_weights = sum(other.weights for other in partition_stackings) + stacking.weights
        for candidate, total_weight in zip(candidates, total_weights, strict=True):
            if not total_weight and not candidate.config.is_linear:
                self.record_losses(candidate)
                candidate.results.clear()
