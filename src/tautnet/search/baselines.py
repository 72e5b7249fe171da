"""The baselines that a search compares its model with: a constant prediction, and a tuned linear model.

Both searches cross-validate their linear models as ordinary candidates, with the hyperparameters that are defined here.
`sweep` selects one of its own. `fit` stacks its own, which are also members of its portfolio.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tautnet.backends.dataset import RowIndices, SparseMatrix
from tautnet.layers.dense import Dense
from tautnet.layers.losses import Loss
from tautnet.layers.network import Network
from tautnet.metrics.constant_baseline import ConstantBaseline, compute_constant_scores
from tautnet.metrics.registry import compute_scores
from tautnet.metrics.scores import Array, Comparison, Metric, Score
from tautnet.search.candidates import Candidate, CandidatePool, CandidateRanking
from tautnet.search.executors import ThreadExecutor
from tautnet.search.periods import get_evaluation_set_with_periods
from tautnet.search.ridge import build_ridge_network, supports_ridge
from tautnet.search.search_data import SearchData
from tautnet.search.trials import Solver, Trial, TrialOutput, TrialStatus, run_trials
from tautnet.training.config import TrainingConfig
from tautnet.training.trainer import Subset

LINEAR_OPTIMIZER = "adam"
LINEAR_LR = 0.05

SWEEP_L2_PENALTIES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
SWEEP_STEP_COUNT = 1_500  # with a decaying learning rate, enough to converge on a convex problem with scaled inputs
SWEEP_BATCH_SIZE = 128
# With more inputs and fewer rows than these, a smaller batch and learning rate are as accurate, and faster.
WIDE_INPUT_COUNT = 1_000
SMALL_ROW_COUNT = 10_000
SCALING_SAMPLE_ROWS = 10_000


class LinearConfig(NamedTuple):
    """A linear model of `fit`. The fields are those of `ModelConfig`."""

    ridge: float = 0.0
    lasso: float = 0.0
    inverts_symlog: bool = False
    lr: float = LINEAR_LR
    step_count: int = 250


FIT_LINEAR_CONFIGS = {
    "linear": LinearConfig(ridge=0.3, inverts_symlog=True),
    "linear, strong penalty": LinearConfig(ridge=10),
    "linear, sparse": LinearConfig(lasso=0.2, lr=0.02),
}
# Logistic regression with about the penalty of scikit-learn's default, C=1. It needs no tuning, so it suits few rows.
UNTUNED_LINEAR_NAME = "linear, moderate penalty"
UNTUNED_LINEAR_CONFIG = LinearConfig(ridge=1.2, lr=0.1)


def score_against_baselines(
    search_data: SearchData, row_indices: RowIndices, metric: Metric, y_score: Array, linear_y_score: Array | None
) -> tuple[dict[str, dict[str, Score]], dict[str, Comparison]]:
    """Return all scores of "network", "linear" and "constant" on `row_indices`, and how the network compares."""
    evaluation_set = get_evaluation_set_with_periods(search_data, row_indices)
    target = search_data.preprocessor.target
    scores = {"network": compute_scores(y_score, evaluation_set, target)}
    comparisons = {}
    if linear_y_score is not None:
        scores["linear"] = compute_scores(linear_y_score, evaluation_set, target)
        comparisons["linear"] = metric.compare(y_score, linear_y_score, evaluation_set)
    constant = ConstantBaseline.fit(search_data.get_evaluation_set(search_data.train_indices), target)
    scores["constant"] = compute_constant_scores(constant, evaluation_set, target)
    constant_y_score = constant.predict_scores(metric, evaluation_set, target)
    comparisons["constant"] = metric.compare(y_score, constant_y_score, evaluation_set)
    return scores, comparisons


def predict_linear_baseline(
    search_data: SearchData,
    loss: Loss,
    best_config: TrainingConfig,
    metric: Metric,
    thread_count: int,
    on_trial_end: Callable[[], None],
) -> Array | None:
    """Return `y_score` of a sweep's linear baseline for the test rows. None for sequence targets, or if it diverges.

    It takes the class weights, seed and dtype of `best_config`. `on_trial_end` is called for each penalty and fold.
    """
    if len(search_data.preprocessor.target.shape) > 1:
        return None
    search_data = _flatten_and_standardize(search_data)
    # This is too little work to justify sending the standardized rows to a cluster.
    pool = CandidatePool[Candidate](search_data, ThreadExecutor(thread_count))
    ranking = CandidateRanking[Candidate](search_data, metric)

    def score_and_free(candidate: Candidate) -> None:
        ranking.add(candidate)
        candidate.results.clear()

    candidates = [pool.add(Candidate(trial)) for trial in _make_gradient_trials(search_data, loss, best_config)]
    pool.run(candidates, search_data.fold_indices, on_trial_end=on_trial_end, on_candidate_end=score_and_free)
    best = ranking.best
    if best is None:
        return None

    # The candidates above see long tails compressed, so unlike ridge regression they cannot be linear along them.
    if supports_ridge(search_data.preprocessor, loss, len(search_data.train_indices)):
        network = build_ridge_network(search_data.preprocessor)
        ridge = pool.add(Candidate(Trial(network, TrainingConfig(), TrialOutput.Y_SCORE, solver=Solver.RIDGE)))
        pool.run([ridge], search_data.fold_indices)
        ridge_score = ranking.add(ridge)
        if ridge_score is not None and (ridge_score.value > ranking.scores[best].value) == metric.higher_is_better:
            best = ridge

    [result] = run_trials(search_data, [best.template._replace(outputs=TrialOutput.MEMBERS)], thread_count)
    if result.status is not TrialStatus.FINISHED:
        return None
    [member] = result.members
    return search_data.predict_test_scores(member.to_device(), thread_count)


def _make_gradient_trials(search_data: SearchData, loss: Loss, best_config: TrainingConfig) -> list[Trial]:
    """Return a trial for each of `SWEEP_L2_PENALTIES`."""
    preprocessor = search_data.preprocessor
    row_count = len(search_data.train_indices)
    input_count = 1 if search_data.dataset.is_sparse else preprocessor.input_shape[0]
    size_factor = min(max(WIDE_INPUT_COUNT / input_count, row_count / SMALL_ROW_COUNT, 0.25), 1)
    batch_size = 16 * round(size_factor * SWEEP_BATCH_SIZE / 16)
    epochs = math.ceil(SWEEP_STEP_COUNT / math.ceil(row_count / batch_size))
    config = TrainingConfig(
        optimizer=LINEAR_OPTIMIZER,
        lr=size_factor * LINEAR_LR,
        schedule="cosine",
        epochs=max(epochs, 2),
        batch_size=batch_size,
        class_weight=best_config.class_weight,
        seed=best_config.seed,
        dtype=best_config.dtype,
    )
    network = Network(Dense(preprocessor.target.shape[0]), loss=loss)
    return [Trial(network, replace(config, l2=l2), TrialOutput.Y_SCORE) for l2 in SWEEP_L2_PENALTIES]


def _flatten_and_standardize(search_data: SearchData) -> SearchData:
    """Return flat rows with standardized features and targets, so that the user's units do not limit a linear model."""
    preprocessor = search_data.preprocessor
    dataset = search_data.dataset
    train_indices = search_data.train_indices
    assert dataset.targets is not None
    dtype = dataset.targets.dtype.name

    features = dataset.features
    if not isinstance(features, SparseMatrix):
        if dataset.is_padded:
            features = np.nan_to_num(features)
        features = features.reshape(len(features), -1)
        if preprocessor.encoding is None:
            stride = len(train_indices) // SCALING_SAMPLE_ROWS + 1
            sample = features[train_indices[::stride]]
            std = sample.std(axis=0, dtype=np.float64)
            features = features - sample.mean(axis=0, dtype=np.float64).astype(dtype)
            features /= np.where(std > 0, std, np.inf).astype(dtype)

    target = preprocessor.target
    if target.is_regression:
        weighted_indices = Subset(dataset, train_indices).get_nonzero_weight_indices("training")
        target = target.fit_scaling(search_data.y_true[weighted_indices])
    return replace(
        search_data,
        preprocessor=replace(preprocessor, input_shape=features.shape[1:], target=target),
        dataset=replace(dataset, features=features, targets=target.encode(search_data.y_true, dtype)),
    )
