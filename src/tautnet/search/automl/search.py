"""The search of `fit`: train the portfolio on the first folds, add related configurations, cross-validate the best."""

import functools
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tautnet.layers.network import Network
from tautnet.metrics.scores import Metric
from tautnet.search.automl.candidates import AutoMLCandidate, CandidateFactory
from tautnet.search.automl.ensemble import build_fit_result
from tautnet.search.automl.model_config import ModelConfig
from tautnet.search.automl.mutation import mutate_config
from tautnet.search.automl.portfolio import (
    MIN_PREREQUISITE_WEIGHT,
    MIN_PROMOTION_WEIGHT,
    PORTFOLIO,
    UNTUNED_LINEAR,
    PortfolioEntry,
)
from tautnet.search.automl.result import FitInterrupted, FitResult
from tautnet.search.automl.stacker import Stacker
from tautnet.search.baselines import UNTUNED_LINEAR_NAME
from tautnet.search.candidates import CandidatePool
from tautnet.search.executors import Executor, ProgressCallback, ProgressStage
from tautnet.search.search_data import ALL_ROWS, SearchData

PRIOR_THREAD_SPEED = 3e10  # the assumed speed before any trial has run, in `ResolvedConfig.cost` per second
PRIOR_SPEED_SECONDS = 0.2  # the prior counts as much as a measurement of this length
MIN_BUDGET_FRACTION = 0.4  # of its steps; trained for fewer, a larger network does no better than a smaller one
SCORING_SECONDS_PER_OUTPUT = 4e-7
CANDIDATES_PER_MUTATION_ROUND = 4
MAX_UNPRUNED_CANDIDATES = 24
UNFINISHED_LOSS_RATIO = 0.97  # see `_select_result_folds`


class AutoMLSearch:
    """`head` has the last layer and the loss. Without a deadline, the result does not depend on the clock."""

    def __init__(self, search_data: SearchData, head: Network, metric: Metric, seed: int, executor: Executor) -> None:
        self.search_data = search_data
        self._metric = metric
        self._factory = CandidateFactory(search_data, head, seed)
        self._pool = CandidatePool[AutoMLCandidate](search_data, executor)
        self._stacker = Stacker(self._pool)
        self._random = np.random.default_rng(seed)
        self._stage = ProgressStage("Training networks", None)
        self._thread_count = 1
        self._deadline = math.inf
        self._training_deadline = math.inf  # leaves time to build the result
        self._has_finished_portfolio = False

    def run(self, thread_count: int, deadline: float = math.inf, progress: ProgressCallback | None = None) -> FitResult:
        """Search until done or until `deadline`, in terms of `time.time`. The first linear model is always trained.

        After Ctrl-C, raise FitInterrupted if some candidate has finished the screening folds.
        """
        start_time = time.time()
        self._thread_count = thread_count
        self._deadline = deadline
        self._stage.callback = progress

        def build_result(interrupted: bool) -> FitResult:
            result = build_fit_result(self._stacker, self._select_result_folds(), self._metric, thread_count)
            return replace(result, seconds=time.time() - start_time, interrupted=interrupted)

        try:
            self._run_portfolio()
            while self._has_deadline and not self._is_out_of_time():
                self._run_mutation_round()
            return build_result(interrupted=False)
        except KeyboardInterrupt:
            if not self._pool.get_completed(self._stacker.screening_folds):
                raise
            raise FitInterrupted(build_result(interrupted=True)) from None

    @property
    def _has_deadline(self) -> bool:
        return math.isfinite(self._deadline)

    def _is_out_of_time(self) -> bool:
        return time.time() >= self._training_deadline

    def _run_portfolio(self) -> None:
        stacker = self._stacker
        configs = self._select_first_configs()
        budget_fraction = self._compute_budget_fraction(configs.values(), time_fraction=0.8)
        linear_configs = {name: config for name, config in configs.items() if config.is_linear}
        linear_candidates = self._add_candidates(linear_configs, budget_fraction)
        if self._has_deadline:
            self._train(linear_candidates[:1], stacker.final_folds)
            self._stack_and_update_deadline()

        configs = {name: config for name, config in configs.items() if not config.is_linear}
        while True:
            new_candidates = self._add_candidates(configs, budget_fraction)
            self._train([*linear_candidates, *new_candidates], stacker.screening_folds)
            weights = stacker.compute_ensemble_weights(stacker.screening_folds)
            configs = self._select_next_configs(weights)
            if not configs or self._is_out_of_time():
                break
            budget_fraction = self._compute_budget_fraction(configs.values(), time_fraction=0.7)
            if budget_fraction < MIN_BUDGET_FRACTION:
                break

        promoted = [
            candidate
            for candidate, weight in weights.items()
            if weight >= MIN_PROMOTION_WEIGHT or candidate.config.is_linear
        ]
        promoted.sort(key=lambda candidate: (not candidate.config.is_linear, -weights[candidate]))
        self._train(promoted, stacker.final_folds)
        # A linear model gains nothing from being averaged over folds, and something from fitting all rows at once.
        self._train(linear_candidates, [ALL_ROWS])
        self._has_finished_portfolio = not self._is_out_of_time()

    def _select_first_configs(self) -> dict[str, ModelConfig]:
        preprocessor = self.search_data.preprocessor
        [input_count] = preprocessor.input_shape
        category_count = sum(preprocessor.encoding.cardinalities) if preprocessor.encoding else 0
        configs = {UNTUNED_LINEAR_NAME: UNTUNED_LINEAR} if self._stacker.has_too_few_labels else {}
        for name, entry in PORTFOLIO.items():
            if entry.is_in_first_round(input_count, category_count):
                configs[name] = entry.config
        return configs

    def _get_untried_entries(self) -> dict[str, PortfolioEntry]:
        tried_names = {candidate.name for candidate in self._pool.candidates}
        return {name: entry for name, entry in PORTFOLIO.items() if name not in tried_names}

    def _select_next_configs(self, weights: Mapping[AutoMLCandidate, float]) -> dict[str, ModelConfig]:
        """Return the untried entries whose conditions the screened candidates and their ensemble `weights` meet."""
        compute_loss = functools.cache(self._stacker.compute_screening_loss)

        def meets_conditions(entry: PortfolioEntry) -> bool:
            if entry.config.fit_residuals:
                return self._stacker.is_nearly_linear()
            total_weight = sum(weight for candidate, weight in weights.items() if candidate.name in entry.prerequisites)
            if total_weight < MIN_PREREQUISITE_WEIGHT:
                return False
            others = tuple(candidate for candidate in weights if candidate.name not in entry.prerequisites)
            if not entry.min_gain or not others:
                return True
            return compute_loss(others) >= (1 + entry.min_gain) * compute_loss(tuple(weights))

        return {name: entry.config for name, entry in self._get_untried_entries().items() if meets_conditions(entry)}

    def _run_mutation_round(self) -> None:
        """Train the next untried entry of the portfolio, and mutations of the candidates in the ensemble."""
        pool = self._pool
        final_folds = self._stacker.final_folds
        if len(pool.get_completed(final_folds)) > MAX_UNPRUNED_CANDIDATES:
            self._stacker.prune()
        weights = self._stack_and_update_deadline()
        parents = [candidate for candidate in pool.candidates if candidate.results and not candidate.config.is_linear]
        if not parents:
            parents = pool.candidates
        probabilities = np.array([weights.get(parent, 0) + 0.1 / len(parents) for parent in parents])
        probabilities /= probabilities.sum()

        configs = {}
        for name, entry in self._get_untried_entries().items():
            if not entry.config.fit_residuals:
                configs[name] = entry.config
                break
        while len(configs) < CANDIDATES_PER_MUTATION_ROUND:
            parent = parents[self._random.choice(len(parents), p=probabilities)]
            name = f"variation {len(pool.candidates) + len(configs) + 1}"
            configs[name] = mutate_config(parent.config, self._random)

        new_candidates = []
        for name, config in configs.items():
            budget_fraction = self._compute_budget_fraction([config], time_fraction=1 / 3)
            new_candidates += self._add_candidates({name: config}, budget_fraction)
        self._train(new_candidates, final_folds)

    def _add_candidates(self, configs: Mapping[str, ModelConfig], budget_fraction: float) -> list[AutoMLCandidate]:
        return [self._pool.add(self._factory.create(name, config, budget_fraction)) for name, config in configs.items()]

    def _train(self, candidates: Sequence[AutoMLCandidate], folds: Sequence[int]) -> None:
        if not self._has_deadline:  # the most expensive go first, so that the threads finish together
            candidates = sorted(candidates, key=lambda candidate: -candidate.resolved.cost)
        self._stage.add_trials(sum(len(candidate.get_pending_folds(folds)) for candidate in candidates))
        self._pool.run(candidates, folds, deadline=self._training_deadline, on_trial_end=self._stage.advance)

    def _compute_budget_fraction(self, configs: Iterable[ModelConfig], time_fraction: float) -> float:
        """Return the fraction of their steps, at most 1, with which `configs` take `time_fraction` of the time left."""
        pool = self._pool
        finished_cost = sum(candidate.resolved.cost * len(candidate.finished_folds) for candidate in pool.candidates)
        prior_cost = PRIOR_SPEED_SECONDS * PRIOR_THREAD_SPEED * self._thread_count
        speed = (finished_cost + prior_cost) / (pool.elapsed_seconds + PRIOR_SPEED_SECONDS)
        full_cost = len(self._stacker.final_folds) * sum(self._factory.resolve(config).cost for config in configs)
        available_seconds = time_fraction * (self._deadline - time.time())
        return min(max(available_seconds * speed / full_cost, 0.0), 1.0)

    def _stack_and_update_deadline(self) -> dict[AutoMLCandidate, float]:
        """Return the ensemble weights, and reserve time for the result: about six stackings, and scoring every row."""
        stacker = self._stacker
        start_time = time.time()
        weights = stacker.compute_ensemble_weights(stacker.final_folds)
        stacking_seconds = time.time() - start_time
        scoring_seconds = len(self.search_data.y_true) * len(stacker.constant_outputs) * SCORING_SECONDS_PER_OUTPUT
        self._training_deadline = self._deadline - 6 * stacking_seconds - scoring_seconds
        return weights

    def _select_result_folds(self) -> list[int]:
        """Return the folds to stack on: all of them, unless the search stopped before the best candidates had them.

        That is the case if the screened candidates' loss is below `UNFINISHED_LOSS_RATIO` times the finished ones'.
        """
        stacker = self._stacker
        finished = self._pool.get_completed(stacker.final_folds)
        if not finished:
            return stacker.screening_folds
        if not self._has_finished_portfolio:
            screened_loss = stacker.compute_screening_loss(self._pool.get_completed(stacker.screening_folds))
            if screened_loss < UNFINISHED_LOSS_RATIO * stacker.compute_screening_loss(finished):
                return stacker.screening_folds
        return stacker.final_folds
