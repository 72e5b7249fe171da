"""`tn.fit`: the validation of its arguments, and the preparation of its search."""

import math
import time as time_module  # `time` is a parameter of `fit`
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tautnet.common.diagnostics import emit_warnings
from tautnet.common.errors import InputError
from tautnet.common.limits import check_limit, check_memory
from tautnet.common.threads import limit_threads, resolve_thread_count
from tautnet.common.validation import validate_positive
from tautnet.data.arrays import is_sparse
from tautnet.data.labeled.datasets import make_dataset, make_holdout
from tautnet.data.raw_dataset import RawDataset, is_table
from tautnet.layers.dense import Dense
from tautnet.layers.network import Network
from tautnet.metrics.registry import get_metric
from tautnet.metrics.scores import Metric
from tautnet.model.metadata import ModelMetadata
from tautnet.model.splits import HoldoutSpec
from tautnet.search.automl.outliers import impute_outliers
from tautnet.search.automl.portfolio import DEFAULT_FOLD_COUNT, LARGE_TABLE_FOLD_COUNT, LARGE_TABLE_ROWS
from tautnet.search.automl.result import FitInterrupted, FitResult
from tautnet.search.automl.search import AutoMLSearch
from tautnet.search.executors import Executor, ProgressCallback, open_executor
from tautnet.search.identifiers import diagnose_identifier
from tautnet.search.preparation import prepare_search_data
from tautnet.search.search_data import SearchData, SplitConfig
from tautnet.training.config import TrainingConfig

DENSE_BYTES_PER_ELEMENT = 12  # a float64 matrix and its float32 encoding
SEARCH_TIME_FRACTION = 0.7  # of the time budget, if the ensemble must then be scored on new identifiers


def fit(
    X: object,
    y: object,
    *,
    task: str | None = None,
    time: float | None = None,
    sample_weight: object = None,
    test: HoldoutSpec = None,
    folds: int | None = None,
    groups: object = None,
    order: object = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    positive: object = None,
    missing: object = None,
    metric: str | None = None,
    seed: int = 0,
    threads: int | None = None,
    scheduler: object = None,
    progress: ProgressCallback | None = None,
) -> FitResult:
    """Search for the best model of a data frame or a 2-D array: a stacked ensemble of cross-validated networks.

    `task` is "classification" or "regression", and by default is inferred from y. `time` is a budget in seconds.
    Without it, the work depends on the table's size, and the same `seed` gives the same model. `metric` is the one
    that is reported first; it changes no choice. `positive` is the label that F1 and thresholds refer to, and `missing`
    lists the codes of missing values in place of those that are detected. Each diagnostic is emitted as a DataWarning.
    """
    deadline = math.inf if time is None else time_module.time() + validate_positive("time", time)
    thread_count = resolve_thread_count(threads)
    with limit_threads(threads), open_executor(scheduler, thread_count) as executor:
        raw_dataset = make_dataset(
            X, y, sample_weight, task=task, positive=positive, missing=missing, groups=groups, order=order
        )
        test = make_holdout("test", test, raw_dataset)
        split_config = SplitConfig(
            test=test, folds=folds, groups=groups, order=order, drop=drop, categorical=categorical
        )
        search = prepare_automl_search(raw_dataset, task, split_config, metric, seed, executor)
        diagnostics = search.search_data.diagnostics
        emit_warnings(diagnostics)
        result = search.run(thread_count, deadline, progress)
    emit_warnings(result.diagnostics[len(diagnostics) :])
    return result


def densify(X: Any) -> Any:
    """Return a sparse matrix as an array, and any other X unchanged."""
    if not is_sparse(X):
        return X
    byte_count = DENSE_BYTES_PER_ELEMENT * math.prod(X.shape)
    check_memory(byte_count, "The sparse matrix, made dense,", "Use tn.sweep, which keeps it sparse.")
    return X.toarray()


def prepare_automl_search(
    raw_dataset: RawDataset,
    task: str | None,
    split_config: SplitConfig,
    metric_name: str | None,
    seed: int,
    executor: Executor,
) -> AutoMLSearch:
    """Validate, split and encode the rows, and impute their outliers."""
    if is_sparse(raw_dataset.X):
        raw_dataset = replace(raw_dataset, X=densify(raw_dataset.X))
    X = raw_dataset.X
    if not is_table(X) and X.ndim != 2:
        raise InputError(f"X has the shape {X.shape}, but fit needs (rows, columns).", remedy="For others, use sweep.")
    if raw_dataset.y.shape[1:] not in ((), (1,)):
        raise InputError(f"y has the shape {raw_dataset.y.shape}, but fit needs one value for each row.")
    head = _build_head(raw_dataset, task)
    training_config = TrainingConfig(seed=seed)

    split_config = replace(split_config, scale=True)
    if split_config.folds is None and split_config.validation is None:
        fold_count = DEFAULT_FOLD_COUNT if len(raw_dataset) < LARGE_TABLE_ROWS else LARGE_TABLE_FOLD_COUNT
        split_config = replace(split_config, folds=fold_count)
    search_data = prepare_search_data(head, raw_dataset, split_config, training_config)
    search_data = impute_outliers(search_data, [raw_dataset, *split_config.get_provided_sets().values()])
    metric = get_metric(metric_name, search_data.preprocessor.target)
    metadata = ModelMetadata.from_training(raw_dataset, search_data.preprocessor.target, search_data.train_indices)
    return _FitSearch(search_data, head, metric, training_config.seed, executor, metadata)


class _FitSearch(AutoMLSearch):
    """A search that gives its model `metadata`, and also scores it on new values of `search_data.identifier`."""

    def __init__(
        self,
        search_data: SearchData,
        head: Network,
        metric: Metric,
        seed: int,
        executor: Executor,
        metadata: ModelMetadata,
    ) -> None:
        super().__init__(search_data, head, metric, seed, executor)
        self._identifier_executor = executor
        self._metadata = metadata

    def run(self, thread_count: int, deadline: float = math.inf, progress: ProgressCallback | None = None) -> FitResult:
        search_deadline = deadline
        if self.search_data.identifier is not None:
            start_time = time_module.time()
            search_deadline = start_time + SEARCH_TIME_FRACTION * (deadline - start_time)
        try:
            result = super().run(thread_count, search_deadline, progress)
        except FitInterrupted as interruption:
            interruption.result.best.metadata = self._metadata
            raise
        result.best.metadata = self._metadata
        if self.search_data.identifier is None or not result.blended:  # a constant is as good for new identifiers
            return result

        templates = {candidate.name: candidate.template for candidate in self._pool.candidates}
        weighted_trials = [(templates[member.name], member.ensemble_weight) for member in result.blended]
        try:
            result.search_data = diagnose_identifier(
                result.search_data, weighted_trials, result.metric, result.score, self._identifier_executor, deadline
            )
        except KeyboardInterrupt:
            raise FitInterrupted(replace(result, interrupted=True)) from None
        return result


def _build_head(raw_dataset: RawDataset, task: str | None) -> Network:
    """Return the last layer and the loss for `task`, which by default is that of `raw_dataset`."""
    if (task or raw_dataset.task) != "classification":
        return Network(Dense(1))
    class_count = len(raw_dataset.classes) or len(np.unique(raw_dataset.y))
    check_limit("classes", class_count, "y")
    return Network(Dense(max(class_count, 2)), loss="cross_entropy")
