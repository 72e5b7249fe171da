"""`tn.sweep`: a cross-validated grid search."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from tautnet.common.diagnostics import emit_warnings
from tautnet.common.errors import DivergenceError, InputError
from tautnet.common.threads import limit_threads, resolve_thread_count
from tautnet.data.labeled.datasets import make_dataset, make_holdout
from tautnet.data.raw_dataset import RawDataset, infer_network_target
from tautnet.layers.network import Network
from tautnet.metrics.registry import get_metric
from tautnet.model.metadata import ModelMetadata
from tautnet.model.model import Model
from tautnet.model.scaling import resolve_scale
from tautnet.model.splits import HoldoutSpec
from tautnet.search.baselines import SWEEP_L2_PENALTIES, predict_linear_baseline, score_against_baselines
from tautnet.search.executors import Executor, ProgressCallback, ProgressStage, open_executor
from tautnet.search.grid.evaluator import GridEvaluator, GridPoint
from tautnet.search.grid.grid import Grid
from tautnet.search.grid.result import SweepInterrupted, SweepResult
from tautnet.search.identifiers import diagnose_identifier
from tautnet.search.preparation import prepare_search_data
from tautnet.search.search_data import ALL_ROWS, SplitConfig
from tautnet.search.trials import Trial, TrialOutput


def sweep(
    network: Network | Sequence[Network],
    X: object,
    y: object,
    *,
    sample_weight: object = None,
    test: HoldoutSpec = 0.2,
    validation: HoldoutSpec = None,
    folds: int | None = None,
    groups: object = None,
    order: object = None,
    metric: str | None = None,
    scale: bool | None = None,
    positive: object = None,
    missing: object = None,
    refit: bool = True,
    threads: int | None = None,
    scheduler: object = None,
    progress: ProgressCallback | None = None,
    **keywords: Any,
) -> SweepResult:
    """Train `network` with every combination of the keywords that are lists, and select one on validation rows.

    The keywords are those of `train`; a list of networks is an axis too. Without other axes, `lr` and `l2` default to
    a grid that expands while the best point lies on its edge. With `refit`, that point is trained again on all but the
    `test` rows. It is scored once on those. `test` and `validation` are each a fraction of the rows, or `(X, y)`.
    `scheduler` is the address or a client of a Dask cluster to train on. Each diagnostic is emitted as a DataWarning.
    """
    grid = Grid(network, keywords)
    points = grid.list_points()
    thread_count = resolve_thread_count(threads)
    with limit_threads(threads), open_executor(scheduler, thread_count) as executor:
        loss = points[0].network.loss
        raw_dataset = make_dataset(
            X, y, sample_weight, loss=loss, positive=positive, missing=missing, groups=groups, order=order
        )
        has_initial_weights = any(not isinstance(point.config.init, str) for point in points)
        split_config = SplitConfig(
            test=make_holdout("test", test, raw_dataset),
            validation=make_holdout("validation", validation, raw_dataset),
            folds=folds,
            groups=groups,
            order=order,
            scale=resolve_scale(scale, raw_dataset, has_initial_weights),
        )
        search = GridSearch(grid, raw_dataset, split_config, metric, executor)
        diagnostics = search.search_data.diagnostics
        emit_warnings(diagnostics)
        result = search.run(refit, thread_count, progress)
    emit_warnings(result.diagnostics[len(diagnostics) :])
    return result


class GridSearch:
    """A sweep whose arguments are validated and whose rows are split and encoded."""

    def __init__(
        self,
        grid: Grid,
        raw_dataset: RawDataset,
        split_config: SplitConfig,
        metric_name: str | None,
        executor: Executor,
    ) -> None:
        points = grid.list_points()
        _check_same_target(points, raw_dataset)
        widest_dtype = max(point.config.dtype for point in points)  # "float64" sorts after "float32"
        training_config = replace(points[0].config, dtype=widest_dtype)
        self.search_data = prepare_search_data(points[0].network, raw_dataset, split_config, training_config)
        target = self.search_data.preprocessor.target
        metric = get_metric(metric_name, target)
        self._metadata = ModelMetadata.from_training(raw_dataset, target, self.search_data.train_indices)
        self._grid = grid
        self._executor = executor
        self._evaluator = GridEvaluator(self.search_data, metric, executor)

    def run(self, refit: bool, thread_count: int, progress: ProgressCallback | None = None) -> SweepResult:
        """Return the result. After Ctrl-C, raise SweepInterrupted if some grid point has finished."""
        try:
            self._evaluate_grid(ProgressStage("Training the grid", progress))
            result = self._build_result()
            self._refit_and_score(result, refit, thread_count, ProgressStage("Scoring the best model", progress))
            if self.search_data.identifier is not None and result.score is not None:
                trial = Trial(result.winner.network, result.winner.config, TrialOutput.Y_SCORE)
                result.search_data = diagnose_identifier(
                    self.search_data, [(trial, 1.0)], result.metric, result.score, self._executor
                )
        except KeyboardInterrupt:
            if self._evaluator.best is None:
                raise
            raise SweepInterrupted(replace(self._build_result(), interrupted=True)) from None
        return result

    def _evaluate_grid(self, stage: ProgressStage) -> None:
        row_count = len(self.search_data.train_indices)
        points = self._grid.list_points()
        while points:
            for point in points:  # the default batch size must not change between the folds and the refit
                point.config = replace(point.config, batch_size=point.config.resolve_batch_size(row_count))
            self._evaluator.evaluate(points, stage)
            best = self._evaluator.best
            points = self._grid.expand(None if best is None else best.candidate.point)

    def _build_result(self) -> SweepResult:
        """Return the result of cross-validation alone, in which the model is that of the first fold."""
        evaluator = self._evaluator
        if evaluator.best is None:
            raise DivergenceError(
                f"All {len(evaluator.points)} cell(s) diverged.",
                remedy="Try lower learning rates, or scale=True.",
                code="all_points_diverged",
            )
        candidate, run = evaluator.best
        evaluator.mark_ties(candidate)
        model = Model.from_run(self.search_data.preprocessor, run)
        model.metadata = self._metadata
        return SweepResult(
            axes=self._grid.axes,
            cells=sorted(evaluator.points, key=self._grid.get_coordinates),
            winner=candidate.point,
            best=model,
            metric=evaluator.metric,
            search_data=self.search_data,
            first_fold_model=model,
            history=run.history,
        )

    def _refit_and_score(self, result: SweepResult, refit: bool, thread_count: int, stage: ProgressStage) -> None:
        search_data = self.search_data
        point = result.winner
        trials = []
        if refit:
            trials = [
                Trial(point.network, point.config, TrialOutput.RUN, fold=ALL_ROWS),
                # The grid's trials skip the validation curve, which costs a pass in every epoch.
                Trial(point.network, point.config, TrialOutput.HISTORY, fold=0, records_validation_loss=True),
            ]
        has_test_rows = len(search_data.test_indices) > 0
        stage.total = len(trials)
        if has_test_rows:
            stage.total += len(SWEEP_L2_PENALTIES) * len(search_data.folds)

        with closing(self._executor.run(search_data, trials)) as trial_results:
            for _, trial_result in trial_results:
                # A marginally stable point can diverge on more rows. The first fold's model then remains.
                if trial_result.run is not None:
                    result.best = Model.from_run(search_data.preprocessor, trial_result.run)
                    result.best.metadata = self._metadata
                if trial_result.history is not None:
                    result.history = trial_result.history
                stage.advance()
        if not has_test_rows:
            return

        [member] = result.best.members
        y_score = search_data.predict_test_scores(member.to_device(), thread_count)
        linear_y_score = predict_linear_baseline(
            search_data, point.network.loss, point.config, result.metric, thread_count, on_trial_end=stage.advance
        )
        result.scores, result.comparisons = score_against_baselines(
            search_data, search_data.test_indices, result.metric, y_score, linear_y_score
        )


def _check_same_target(points: Sequence[GridPoint], raw_dataset: RawDataset) -> None:
    target_kinds = set()
    for network in dict.fromkeys(point.network for point in points):
        target = infer_network_target(network, raw_dataset)
        target_kinds.add((type(target), target.shape, network.loss.target_kind == "counts"))
    if len(target_kinds) > 1:
        raise InputError("The networks of one sweep need the same output shape and the same kind of loss.")
