"""The contents of result.json, and the JSON of `tautnet evaluate`. See docs/commands.md.

The keys and their order are a released interface. Each is a literal, so that no internal name reaches the file; the
keys of `settings` are the public keywords of `train`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from tautnet.cli.messages import serialize_diagnostics, serialize_notes
from tautnet.data.preprocessing.column_encoders import CategoricalEncoder, ColumnEncoder, DroppedColumn, NumericEncoder

# Each command loads only the modules that it needs.
lazy from tautnet.cli.training_data import TrainingData
lazy from tautnet.data.preprocessing.counts import Counts
lazy from tautnet.data.targets import Target
lazy from tautnet.metrics.scores import Score
lazy from tautnet.model.data_files import EvaluationData
lazy from tautnet.model.evaluation import ClassScores, Evaluation
lazy from tautnet.report.context import OrderType
lazy from tautnet.report.periods import convert_order_value
lazy from tautnet.report.summary import Summary
lazy from tautnet.search.automl.model_config import ModelConfig
lazy from tautnet.search.automl.result import CandidateSummary, Coverage, FitResult
lazy from tautnet.search.grid.evaluator import GridPoint
lazy from tautnet.search.grid.result import SweepResult
lazy from tautnet.search.periods import PeriodScore
lazy from tautnet.search.search_data import SearchData
lazy from tautnet.training.config import KEYWORDS, TrainingConfig

type JsonObject = dict[str, Any]


def get_positive_class(target: Target) -> Any:
    """Return the label of the positive class, or None unless there are two classes."""
    if target.labels is None or target.positive_index is None:
        return None
    return target.labels.item(target.positive_index)


def serialize_summary(summary: Summary) -> JsonObject:
    return {
        "headline": summary.headline,
        "verdict": summary.verdict,
        "choice": summary.choice,
        "cautions": summary.warnings,
    }


def serialize_data(data: TrainingData, search_data: SearchData, test_counts: Counts) -> JsonObject:
    """Return the keys that describe the data, which `sweep` and `fit` have in common."""
    encoding = search_data.preprocessor.encoding
    reading_diagnostics = [
        diagnostic for diagnostic in data.dataset.diagnostics if diagnostic in search_data.diagnostics
    ]
    return {
        "data": data.name,
        "credit": data.credit or None,
        "target": data.target_name,
        "task": data.task,
        "reason": data.task_decision.reason,
        "classes": list(data.dataset.classes) or None,
        "positive": get_positive_class(search_data.preprocessor.target),
        "rows": {
            "used": len(data.dataset),
            "blank_target": data.missing_target_count,
            "training": len(search_data.train_indices),
            "validation": len(search_data.validation_indices),
            "test": len(search_data.test_indices),
        },
        "folds": len(search_data.folds),
        "columns": {encoder.name: _serialize_column(encoder) for encoder in encoding.encoders} if encoding else {},
        "test_counts": test_counts.to_json(),
        "notes": serialize_notes(data.notes, reading_diagnostics),
        "diagnostics": serialize_diagnostics(search_data.diagnostics),
    }


def serialize_periods(periods: Sequence[PeriodScore], order_type: OrderType | None) -> list[JsonObject]:
    return [
        {
            "start": convert_order_value(period.start, order_type),
            "end": convert_order_value(period.end, order_type),
            "rows": period.row_count,
            "score": _serialize_score(period.score),
        }
        for period in periods
    ]


def serialize_sweep_result(result: SweepResult, fixed_settings: Mapping[str, Any]) -> JsonObject:
    """Return the keys of a sweep. `fixed_settings` holds the keywords that were not axes of the grid."""
    return {
        "metric": result.metric.name,
        "higher_is_better": result.metric.higher_is_better,
        "score": None if result.score is None else _serialize_score(result.score),
        "scores": _serialize_scores(result.scores),
        "against": result.comparisons,
        "interrupted": result.interrupted,
        "give_aways": result.give_aways,
        "settings": {**fixed_settings, **_serialize_training_config(result.winner.config), **result.winner.settings},
        "network": repr(result.best.network),
        "parameters": result.best.parameter_count,
        "axes": result.axes,
        "winner": _serialize_grid_point(result.winner),
        "cells": [_serialize_grid_point(point) for point in result.cells],
    }


def serialize_fit_result(result: FitResult) -> JsonObject:
    return {
        "metric": result.metric.name,
        "higher_is_better": result.metric.higher_is_better,
        "score": _serialize_score(result.score),
        "scores": _serialize_scores(result.scores),
        "scored_on": result.scored_on,
        "against": result.comparisons,
        "interrupted": result.interrupted,
        "networks": len(result.best.ensemble_weights),
        "parameters": result.best.parameter_count,
        "tried": [_serialize_candidate(candidate) for candidate in result.candidates],
        "coverage": [_serialize_coverage(coverage) for coverage in result.coverage],
        "give_aways": result.give_aways,
        "mended": [{"row": row, "column": column} for row, column in result.mended],
    }


def serialize_evaluation(evaluation: Evaluation, data: EvaluationData) -> JsonObject:
    document: JsonObject = {
        "target": data.target_name,
        "task": evaluation.task,
        "rows": evaluation.row_count,
        "blank_target": data.missing_target_count,
        "threshold": evaluation.threshold,
        "positive": get_positive_class(evaluation.target),
        "scores": _serialize_scores(evaluation.scores),
    }
    if evaluation.by_class:
        document["by_class"] = serialize_class_scores(evaluation.by_class)
        document["confusion"] = evaluation.confusion
    document["counts"] = evaluation.counts.to_json()
    document["notes"] = serialize_notes(data.notes, [*data.diagnostics, *evaluation.counts.reading_diagnostics])
    document["diagnostics"] = serialize_diagnostics([*data.diagnostics, *evaluation.diagnostics])
    return document


def serialize_class_scores(by_class: Mapping[Any, ClassScores]) -> JsonObject:
    return {
        str(label): {
            "rows": scores.row_count,
            "predicted": scores.predicted_count,
            "recall": scores.recall,
            "precision": scores.precision,
        }
        for label, scores in by_class.items()
    }


def _serialize_scores(scores: Mapping[str, Mapping[str, Score]]) -> JsonObject:
    """Return `scores`, which is keyed by model and then by metric."""
    return {
        model_name: {metric_name: _serialize_score(score) for metric_name, score in model_scores.items()}
        for model_name, model_scores in scores.items()
    }


def _serialize_score(score: Score) -> JsonObject:
    return {"value": score.value, "low": score.low, "high": score.high}


def _serialize_column(encoder: ColumnEncoder) -> JsonObject:
    column: JsonObject = {"used": not isinstance(encoder, DroppedColumn), "treatment": encoder.describe()}
    if isinstance(encoder, NumericEncoder):
        column["blanks"] = encoder.missing_count
    elif isinstance(encoder, CategoricalEncoder):
        column["blanks"] = encoder.missing_count
        column["merged"] = encoder.merged_count
        column["rare"] = encoder.rare_count
    return column


def _serialize_training_config(config: TrainingConfig) -> JsonObject:
    """Return `config`, with the optimizer's defaults resolved."""
    settings = {name: getattr(config, name) for name in KEYWORDS}
    for name in ("lr", "weight_decay", "beta2"):
        settings[name] = config.resolve_default(name)
    return settings


def _serialize_grid_point(point: GridPoint) -> JsonObject:
    return {
        "settings": point.settings,
        "training": point.training,
        "validation": point.validation,
        "weight_norm": point.weight_norm,
        "epochs": point.epochs,
        "diverged": point.diverged,
        "tied": point.tied,
    }


def _serialize_candidate(candidate: CandidateSummary) -> JsonObject:
    return {
        "name": candidate.name,
        "description": candidate.description,
        "recipe": _serialize_model_config(candidate.config),
        "folds": candidate.fold_count,
        "screening": candidate.screening,
        "validation": candidate.validation,
        "share": candidate.ensemble_weight,
        "seconds": candidate.seconds,
        "diverged": candidate.diverged,
    }


def _serialize_model_config(config: ModelConfig) -> JsonObject:
    return {
        "width": config.width,
        "depth": config.depth,
        "activation": config.activation,
        "curves": config.embedding_size,
        "pieces": config.bin_count,
        "pace": config.scale_lr_multiplier,
        "optimizer": config.optimizer,
        "lr": config.lr,
        "decay": config.weight_decay,
        "dropout": config.dropout,
        "ridge": config.ridge,
        "lasso": config.lasso,
        "stretch": config.inverts_symlog,
        "steps": config.step_count,
        "batch": config.batch_size,
        "on_line": config.fit_residuals,
    }


def _serialize_coverage(coverage: Coverage) -> JsonObject:
    return {"level": coverage.level, "covered": _serialize_score(coverage.covered), "width": coverage.width}
