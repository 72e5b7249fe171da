"""The candidates of `fit`: from a `ModelConfig` to the trials that train it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tautnet.layers.network import Network
from tautnet.layers.piecewise_linear import PiecewiseLinearEmbedding
from tautnet.layers.spec import get_network_spec
from tautnet.search.automl.model_config import ModelConfig, ResolvedConfig
from tautnet.search.candidates import Candidate
from tautnet.search.output_layer import BaselineInitialization
from tautnet.search.search_data import ALL_ROWS, SearchData
from tautnet.search.trials import Solver, Trial, TrialOutput
from tautnet.training.initialization import draw_parameters, fit_data_dependent


@dataclass(eq=False)
class AutoMLCandidate(Candidate):
    name: str
    config: ModelConfig
    resolved: ResolvedConfig
    search_seed: int
    # The candidate's own losses, which are recorded before its results are freed.
    screening_loss: float = math.nan
    validation_loss: float = math.nan

    @property
    def is_ridge(self) -> bool:
        return self.resolved.solver is Solver.RIDGE

    @property
    def fold_count(self) -> int:
        """The number of cross-validation folds that it has finished."""
        return sum(fold != ALL_ROWS for fold in self.finished_folds)

    def make_trial(self, fold: int, deadline: float) -> Trial:
        """Give each fold its own seed, so that averaging the folds' networks also averages over initializations."""
        seed = int(np.random.SeedSequence([self.search_seed, self.index, fold + 1]).generate_state(1)[0])
        return self.template._replace(fold=fold, deadline=deadline, config=replace(self.template.config, seed=seed))


class CandidateFactory:
    """Adapts configurations to a table. `head` has the last layer and the loss of every candidate."""

    def __init__(self, search_data: SearchData, head: Network, seed: int) -> None:
        self._search_data = search_data
        self._head = head
        self._seed = seed
        self._row_count = max(len(train_indices) for train_indices, _ in search_data.folds)
        self._initializations: dict[object, BaselineInitialization] = {}

    def resolve(self, config: ModelConfig, budget_fraction: float = 1.0) -> ResolvedConfig:
        return config.resolve(self._search_data.preprocessor, self._head, self._row_count, budget_fraction)

    def create(self, name: str, config: ModelConfig, budget_fraction: float) -> AutoMLCandidate:
        resolved = self.resolve(config, budget_fraction)
        template = Trial(
            network=resolved.network,
            config=resolved.training_config,
            outputs=TrialOutput.RAW_OUTPUTS | TrialOutput.MEMBERS | TrialOutput.HISTORY,
            solver=resolved.solver,
            initialization=self._get_initialization(resolved.network),
            max_train_rows=resolved.max_train_rows,
            skips_zero_weights=True,
        )
        return AutoMLCandidate(template, name=name, config=config, resolved=resolved, search_seed=self._seed)

    def _get_initialization(self, network: Network) -> BaselineInitialization:
        """Fit the bins of the piecewise-linear embedding once for all networks that have the same ones."""
        key = tuple(
            (layer.numeric_count, layer.bin_count)
            for layer in network.layers
            if isinstance(layer, PiecewiseLinearEmbedding)
        )
        if key not in self._initializations:
            search_data = self._search_data
            spec = get_network_spec(network, search_data.preprocessor.input_shape, "float32")
            drawn = draw_parameters(spec, "glorot", seed=0)
            fitted = fit_data_dependent(spec, drawn, search_data.dataset, search_data.train_indices, self._seed)
            self._initializations[key] = BaselineInitialization(fitted)
        return self._initializations[key]
