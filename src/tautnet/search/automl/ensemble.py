"""From the trained candidates to the final model, and to scores that its own selection has not biased."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tautnet.metrics.registry import get_metric
from tautnet.metrics.scores import Array, EvaluationSet, Metric
from tautnet.model.model import Model
from tautnet.model.postprocessing import MAX_SLOPE_ROWS, ConformalIntervals, Postprocessor, fit_extrapolation
from tautnet.search.automl.bounds import fit_bounds, get_interval_bounds
from tautnet.search.automl.candidates import AutoMLCandidate
from tautnet.search.automl.outliers import restore_outliers
from tautnet.search.automl.result import CandidateSummary, Coverage, FitResult
from tautnet.search.automl.stacker import Stacker
from tautnet.search.automl.stacking import StackingWeights
from tautnet.search.baselines import UNTUNED_LINEAR_NAME, score_against_baselines
from tautnet.search.output_layer import rescale_outputs
from tautnet.search.search_data import ALL_ROWS
from tautnet.training.parameters import NetworkParameters

COVERAGE_LEVELS = (0.5, 0.8, 0.9, 0.95)
MAX_CONFORMAL_ROWS = 50_000
NEARLY_LINEAR_MIN_GAIN = 0.01  # as a fraction of the loss
MIN_ACCURACY_GAIN = 3.0  # in standard errors; with 2, chance passes about one table of 30 rows in 15

_COVERAGE_METRIC = Metric(
    "coverage", "coverage", lambda is_covered, _: 1.0 * is_covered, higher_is_better=True, bounds=(0, 1)
)


class FittedEnsemble:
    """Some candidates, stacked on some folds. `y_score` has its cross-fitted predictions for `row_indices`."""

    def __init__(self, stacker: Stacker, candidates: Sequence[AutoMLCandidate], folds: Sequence[int]) -> None:
        search_data = stacker.search_data
        target = search_data.preprocessor.target
        self._search_data = search_data
        self._constant_outputs = stacker.constant_outputs
        self._candidates = candidates
        self._folds = folds
        self._partitions = stacker.get_partitions(folds)
        self.row_indices = search_data.get_validation_indices(folds)

        out_of_fold = stacker.collect_predictions(candidates, folds)
        is_ridge = all(candidate.is_ridge for candidate in candidates)
        # Ridge regression has tuned its own penalty. A stacking weight would rescale all its coefficients again, by a
        # factor that one extreme row can dominate.
        if is_ridge or all(candidate.name == UNTUNED_LINEAR_NAME for candidate in candidates):
            self._stacking = StackingWeights.make_uniform(len(candidates), len(stacker.constant_outputs))
            predictions = out_of_fold.predict(self._stacking)
        else:
            self._stacking = out_of_fold.fit_weights(stacker.prior_precision)
            predictions, _ = out_of_fold.cross_fit(self._partitions, stacker.prior_precision, self._stacking)
        self.y_score: Array = target.decode(predictions.T)
        self._bounds: tuple[float, float] | None = None
        if target.is_regression:
            self.y_score, self._bounds = fit_bounds(search_data, folds, self.y_score, is_ridge)

    @property
    def ensemble_weights(self) -> dict[AutoMLCandidate, float]:
        return dict(zip(self._candidates, self._stacking.normalized_weights.tolist(), strict=True))

    def outperforms(self, simpler: FittedEnsemble, min_gain: float) -> bool:
        """Return whether the loss is lower by one standard error, or by the fraction `min_gain`."""
        metric = get_metric(None, self._search_data.preprocessor.target)
        evaluation_set = self._search_data.get_evaluation_set(self.row_indices)
        simpler_losses = metric.compute_influence_values(simpler.y_score, evaluation_set)
        gains = simpler_losses - metric.compute_influence_values(self.y_score, evaluation_set)
        threshold = min(evaluation_set.compute_standard_error(gains), min_gain * evaluation_set.mean(simpler_losses))
        return evaluation_set.mean(gains) >= threshold

    def is_more_accurate(self, other: FittedEnsemble) -> bool:
        """Return whether the accuracy exceeds that of `other` by `MIN_ACCURACY_GAIN` standard errors."""
        accuracy = get_metric("accuracy", self._search_data.preprocessor.target)
        evaluation_set = self._search_data.get_evaluation_set(self.row_indices)
        gains = accuracy.compute_influence_values(self.y_score, evaluation_set)
        gains -= accuracy.compute_influence_values(other.y_score, evaluation_set)
        return evaluation_set.mean(gains) > MIN_ACCURACY_GAIN * evaluation_set.compute_standard_error(gains)

    def rescore_outlier_rows(self) -> None:
        """Predict the rows with imputed outliers again from their original values, as new rows are not imputed."""
        search_data = self._search_data
        has_outlier = np.isin(self.row_indices, [outlier.row_index for outlier in search_data.outliers])
        if not has_outlier.any():
            return
        for fold in self._folds:
            is_rescored = has_outlier & np.isin(self.row_indices, search_data.get_validation_indices([fold]))
            if is_rescored.any():
                dataset = restore_outliers(search_data, self.row_indices[is_rescored])
                self.y_score[is_rescored] = self.build_model(only_fold=fold).predict_scores(dataset, threads=1)

    def build_model(self, only_fold: int | None = None) -> Model:
        """Return the ensemble as a model, with the networks of all folds or of `only_fold`."""
        weighted = [(candidate, weight) for candidate, weight in self.ensemble_weights.items() if weight]
        weighted.sort(key=lambda pair: -pair[1])
        if not weighted:  # the rescaling below turns any candidate into the constant baseline
            weighted = [(self._candidates[0], 1.0)]

        # The total weight and the offsets go into each network's last layer, so that the model's weights sum to 1.
        total_weight = float(self._stacking.weights.sum())
        offsets = (1 - total_weight) * self._constant_outputs + self._stacking.offsets
        members = []
        member_weights = []
        for candidate, weight in weighted:
            candidate_members = _get_members(candidate, only_fold)
            for member in candidate_members:
                members.append(rescale_outputs(member, total_weight, offsets))
                member_weights.append(weight / len(candidate_members))

        if self._bounds is None:
            postprocessor = Postprocessor(averages_logits=True)
        else:
            intervals = self._fit_intervals(np.ones(len(self.row_indices), bool))
            intervals = replace(intervals, extrapolation=self._extrapolation)
            postprocessor = Postprocessor(bounds=self._bounds, intervals=intervals)
        top_candidate, _ = weighted[0]
        history = top_candidate.results[self._folds[0]].history
        assert history is not None
        return Model(
            preprocessor=self._search_data.preprocessor,
            members=members,
            config=top_candidate.resolved.training_config,
            history=history,
            ensemble_weights=member_weights,
            postprocessor=postprocessor,
        )

    def cross_fit_intervals(self) -> Array:
        """Return (levels, rows, 2): each partition's prediction intervals, as fitted to the other partitions."""
        bounds = np.empty((len(COVERAGE_LEVELS), len(self.row_indices), 2))
        for partition in np.unique(self._partitions):
            is_held_out = self._partitions == partition
            intervals = self._fit_intervals(~is_held_out)
            y_pred = self.y_score[is_held_out, 0]
            bounds[:, is_held_out] = [intervals.predict_interval(y_pred, level) for level in COVERAGE_LEVELS]
        return bounds

    def _fit_intervals(self, row_mask: Array) -> ConformalIntervals:
        """Fit to the rows in `row_mask`, or to all rows if none of those has any sample weight."""
        evaluation_set = self._search_data.get_evaluation_set(self.row_indices)
        sample_weight = evaluation_set.sample_weight
        indices = np.flatnonzero(row_mask & (sample_weight > 0))
        stride = len(indices) // MAX_CONFORMAL_ROWS + 1
        indices = indices[::stride] if len(indices) else np.flatnonzero(sample_weight)
        y_true = evaluation_set.y_true[indices, 0]
        intervals = ConformalIntervals.fit(self.y_score[indices, 0], y_true, sample_weight[indices])
        assert self._bounds is not None
        return replace(intervals, bounds=get_interval_bounds(self._search_data, self._bounds))

    @cached_property
    def _extrapolation(self) -> Array:
        """The parameters by which the prediction intervals widen beyond the range of the training rows."""
        search_data = self._search_data
        features = np.asarray(search_data.dataset.features)
        is_training_row = np.zeros(len(features), bool)
        is_training_row[search_data.train_indices] = True
        training_features = features if is_training_row.all() else features[is_training_row]
        stride = len(self.row_indices) // MAX_SLOPE_ROWS + 1
        sample_indices = self.row_indices[::stride]
        y_true = search_data.y_true[sample_indices, 0]
        return fit_extrapolation(training_features, features[sample_indices], self.y_score[::stride, 0], y_true)


def _get_members(candidate: AutoMLCandidate, only_fold: int | None) -> list[NetworkParameters]:
    if only_fold is not None:
        folds = [only_fold]
    elif ALL_ROWS in candidate.results:
        folds = [ALL_ROWS]
    else:
        folds = sorted(candidate.results)
    return [member for fold in folds for member in candidate.results[fold].members]


def fit_ensembles(
    stacker: Stacker, candidates: Sequence[AutoMLCandidate], folds: Sequence[int]
) -> tuple[FittedEnsemble, FittedEnsemble | None]:
    """Return the best ensemble, and the best of the linear candidates alone.

    A larger set of candidates is used only if it lowers the out-of-fold loss. On a nearly linear table it must do so
    by a margin, because networks do not extrapolate linearly. With very few class labels, a low loss is often luck,
    so the untuned linear model is kept unless the ensemble is also clearly more accurate.
    """
    untuned_candidates = [candidate for candidate in candidates if candidate.name == UNTUNED_LINEAR_NAME]
    if untuned_candidates:
        untuned = FittedEnsemble(stacker, untuned_candidates, folds)
        stacked = FittedEnsemble(stacker, candidates, folds)
        return stacked if stacked.is_more_accurate(untuned) and stacked.outperforms(untuned, 0) else untuned, untuned

    is_nearly_linear = stacker.is_nearly_linear()
    min_gain = NEARLY_LINEAR_MIN_GAIN if is_nearly_linear else 0

    def extend_if_better(simpler: FittedEnsemble | None, members: Sequence[AutoMLCandidate]) -> FittedEnsemble:
        extended = FittedEnsemble(stacker, members, folds)
        return extended if simpler is None or extended.outperforms(simpler, min_gain) else simpler

    linear_ensemble = None
    ridge_candidates = [candidate for candidate in candidates if candidate.is_ridge]
    if ridge_candidates and is_nearly_linear:
        linear_ensemble = FittedEnsemble(stacker, ridge_candidates, folds)
    linear_candidates = [candidate for candidate in candidates if candidate.config.is_linear]
    if linear_candidates:
        linear_ensemble = extend_if_better(linear_ensemble, linear_candidates)
    return extend_if_better(linear_ensemble, candidates), linear_ensemble


def build_fit_result(stacker: Stacker, required_folds: Sequence[int], metric: Metric, thread_count: int) -> FitResult:
    """Stack the candidates that have finished `required_folds`, and score the result."""
    search_data = stacker.search_data
    folds = [fold for fold in required_folds if fold != ALL_ROWS]
    ensemble, linear_ensemble = fit_ensembles(stacker, stacker.pool.get_completed(required_folds), folds)
    ensemble.rescore_outlier_rows()
    if linear_ensemble is not None:
        linear_ensemble.rescore_outlier_rows()
    model = ensemble.build_model()

    has_test_rows = len(search_data.test_indices) > 0
    linear_y_score = None
    if has_test_rows:
        row_indices = search_data.test_indices
        y_score = model.predict_scores(search_data.dataset, row_indices, thread_count)
        if linear_ensemble is not None:
            linear_model = linear_ensemble.build_model()
            linear_y_score = linear_model.predict_scores(search_data.dataset, row_indices, thread_count)
    else:
        row_indices = ensemble.row_indices
        y_score = ensemble.y_score
        if linear_ensemble is not None:
            linear_y_score = linear_ensemble.y_score
    scores, comparisons = score_against_baselines(search_data, row_indices, metric, y_score, linear_y_score)

    coverage = []
    intervals = model.postprocessor.intervals
    if intervals is not None:
        if has_test_rows:
            features = np.asarray(search_data.dataset.features)[row_indices]
            bounds = np.array([intervals.predict_interval(y_score[:, 0], level, features) for level in COVERAGE_LEVELS])
        else:
            bounds = ensemble.cross_fit_intervals()
        coverage = _measure_coverage(bounds, search_data.get_evaluation_set(row_indices))

    out_of_fold = np.full((len(search_data.y_true), ensemble.y_score.shape[1]), np.nan)
    out_of_fold[ensemble.row_indices] = ensemble.y_score
    return FitResult(
        best=model,
        metric=metric,
        search_data=search_data,
        first_fold_model=ensemble.build_model(only_fold=folds[0]),
        scores=scores,
        comparisons=comparisons,
        scored_on="test" if has_test_rows else "folds",
        candidates=_summarize_candidates(stacker, ensemble),
        out_of_fold_indices=np.sort(ensemble.row_indices),
        out_of_fold=out_of_fold,
        coverage=coverage,
    )


def _measure_coverage(bounds: Array, evaluation_set: EvaluationSet) -> list[Coverage]:
    """Return the coverage at each of `COVERAGE_LEVELS`. `bounds` has the shape (levels, rows, 2)."""
    y_true = evaluation_set.y_true[:, 0]
    coverage = []
    for level, level_bounds in zip(COVERAGE_LEVELS, bounds, strict=True):
        low, high = level_bounds.T
        covered = _COVERAGE_METRIC.score((low <= y_true) & (y_true <= high), evaluation_set)
        coverage.append(Coverage(level, covered, width=evaluation_set.mean(high - low)))
    return coverage


def _summarize_candidates(stacker: Stacker, ensemble: FittedEnsemble) -> list[CandidateSummary]:
    ensemble_weights = ensemble.ensemble_weights
    summaries = []
    for candidate in stacker.pool.candidates:
        if not candidate.fold_count and not candidate.diverged:
            continue
        stacker.record_losses(candidate)
        summary = CandidateSummary(
            name=candidate.name,
            description=candidate.config.describe(candidate.resolved),
            config=candidate.config,
            fold_count=candidate.fold_count,
            screening=candidate.screening_loss,
            validation=candidate.validation_loss,
            ensemble_weight=ensemble_weights.get(candidate, 0.0),
            seconds=candidate.seconds,
            diverged=candidate.diverged,
        )
        summaries.append(summary)
    return summaries
