"""The summary of a result in plain language, for the HTML report, the terminal and result.json."""

import math
from typing import NamedTuple

from tautnet.metrics.registry import get_supported_metrics
from tautnet.metrics.scores import Metric
from tautnet.plots.heatmap import format_settings
from tautnet.report.context import ReportContext, Result
from tautnet.report.text import (
    NO_INTERVAL,
    FormattedScore,
    capitalize_first,
    format_count,
    format_ensemble_weight,
    format_list,
    format_score,
    quote_name,
)
from tautnet.report.warnings import beats_constant_accuracy, count_scored_rows, get_warnings
from tautnet.search.grid.result import SweepResult
lazy from tautnet.search.automl.result import FitResult

MAX_HEADLINE_MAJORITY = 0.9  # if the majority class is at least this fraction of the rows, accuracy says little

# For a model that beats the constant baseline, by its comparison with the linear baseline, if there is one.
_VERDICTS = {
    None: "It clearly beats a constant baseline.",
    "better": "It clearly beats both a linear model and a constant baseline.",
    "level": "It beats a constant baseline, but these rows cannot tell it from a linear model, which is simpler.",
    "worse": "It beats a constant baseline, but a linear model does better here.",
}


class Summary(NamedTuple):
    headline: str  # the model's score on unseen rows
    verdict: str  # the comparison with the baselines; "" if the result has no scores
    choice: str  # what was tried, and what was selected
    warnings: list[str]


class ScoreTable(NamedTuple):
    model_titles: list[str]  # the model, and then its baselines
    rows: list[tuple[Metric, list[FormattedScore]]]  # the search's metric first; one score for each of `model_titles`


def build_summary(result: Result, context: ReportContext) -> Summary:
    target_name = quote_name(context.target) if context.target else "the target"
    warnings = get_warnings(result)
    if not isinstance(result, SweepResult):
        choice = _describe_ensemble(result)
    else:
        choice = _describe_best_setting(result)
        if not result.scores:
            return Summary(_describe_validation_score(result), "", choice, warnings)
    return Summary(_describe_score(result, target_name), _build_verdict(result), choice, warnings)


def build_score_table(result: Result) -> ScoreTable:
    """Return the scores of the model and its baselines on unseen rows. `result.scores` must not be empty."""
    titles = {
        "network": capitalize_first(_get_model_noun(result)),
        "linear": "Linear model",
        "constant": "Constant baseline",
    }
    metrics = {result.metric.name: result.metric} | get_supported_metrics(result.search_data.preprocessor.target)
    rows = []
    for metric in metrics.values():
        scores = [_format_model_score(result, model_name, metric.name) for model_name in result.scores]
        rows.append((metric, scores))
    return ScoreTable([titles[model_name] for model_name in result.scores], rows)


def _get_model_noun(result: Result) -> str:
    return "network" if isinstance(result, SweepResult) else "model"


def _format_model_score(result: Result, model_name: str, metric_name: str) -> FormattedScore:
    """Format a score at the precision of the network's, so that the two can be compared."""
    reference = result.scores["network"][metric_name]
    return format_score(metric_name, result.scores[model_name][metric_name], reference)


def _describe_validation_score(result: SweepResult) -> str:
    value = result.heatmap().format_score(result.winner.validation)
    return (
        f"The best network's {result.metric.label} is {value} on the validation rows. It was not tested on unseen rows."
    )


def _describe_score(result: Result, target_name: str) -> str:
    row_count = count_scored_rows(result)
    if len(result.search_data.test_indices):
        opening = f"On {format_count(row_count, 'unseen row')}"
    else:
        opening = f"Cross-validated on {row_count:,} rows"

    target = result.search_data.preprocessor.target
    metric_name = _select_headline_metric(result)
    score = format_score(metric_name, result.scores["network"][metric_name])
    predicates = {
        "mae": f"predicts {target_name} with a mean absolute error (MAE) of {score.value}",
        "rmse": f"predicts {target_name} with a root mean squared error (RMSE) of {score.value}",
        "accuracy": f"gets {target_name if target.is_single_label else 'each label'} right {score.value} of the time",
        "auc": f"predicts {target_name} with an AUC of {score.value}",
        "log_loss": f"predicts {target_name} with a log loss of {score.value}",
    }
    text = f"{opening}, the {_get_model_noun(result)} {predicates[metric_name]}"
    if row_count > 1 and score.interval != NO_INTERVAL:
        text += f" (95% interval: {score.interval})"
    text += ", where 0.5 is chance and 1 is perfect." if metric_name == "auc" else "."
    if target.is_single_label and target.labels is not None and target.positive_index is not None:
        text += f" The positive class is {quote_name(str(target.labels[target.positive_index]))}."
    return text


def _select_headline_metric(result: Result) -> str:
    """Return the MAE or the accuracy, which are the easiest to read, unless a constant would score about as well."""
    scores = result.scores["network"]
    constant_scores = result.scores["constant"]
    if "mae" in scores:
        beats_constant = scores["mae"].value < constant_scores["mae"].value
        return "mae" if beats_constant or result.metric.name == "mae" else "rmse"
    if beats_constant_accuracy(result) and constant_scores["accuracy"].value < MAX_HEADLINE_MAJORITY:
        return "accuracy"
    return "auc" if "auc" in scores and not math.isnan(scores["auc"].value) else "log_loss"


def _build_verdict(result: Result) -> str:
    metric = result.metric
    values = {model_name: _format_model_score(result, model_name, metric.name).value for model_name in result.scores}
    baselines = f"{values['constant']} for a constant baseline"
    if "linear" in result.comparisons:
        baselines = f"{values['linear']} for a linear model and {baselines}"
    direction = "higher" if metric.higher_is_better else "lower"
    comparison = _compare_with_baselines(result, matches_linear=values.get("linear") == values["network"])
    sentences = [
        comparison,
        _describe_untrained_networks(result),
        f"Its {metric.label} is {values['network']}, against {baselines} ({direction} is better).",
        _describe_periods(result),
    ]
    return " ".join(filter(None, sentences))


def _describe_untrained_networks(result: Result) -> str:
    """Say why no network was compared with the linear model. Return "" if one was."""
    if isinstance(result, SweepResult):
        return ""
    networks = [candidate for candidate in result.candidates if not candidate.config.is_linear]
    if any(not math.isnan(network.screening) for network in networks):
        return ""
    if result.interrupted:
        reason = "No network was trained before the interruption"
    elif networks and all(network.diverged for network in networks):
        reason = "Every network diverged"
    else:
        reason = "No network was trained within the time limit"
    return f"{reason}, so only linear models were compared."


def _describe_periods(result: Result) -> str:
    scores = sorted(period.score for period in result.periods if not math.isnan(period.score.value))
    if len(scores) < 2:
        return ""
    reference = result.scores["network"][result.metric.name]
    lowest = format_score(result.metric.name, scores[0], reference).value
    highest = format_score(result.metric.name, scores[-1], reference).value
    return f"Over {len(scores)} periods it ranges from {lowest} to {highest}, and the intervals include that variation."


def _compare_with_baselines(result: Result, *, matches_linear: bool) -> str:
    """Say which model is best. `matches_linear` is true if the formatted score equals the linear baseline's."""
    test_indices = result.search_data.test_indices
    if len(test_indices) > 1 and result.search_data.get_evaluation_set(test_indices).cluster_count == 1:
        return "A single group of test rows cannot show which model is better in general."
    if result.comparisons["constant"] != "better":
        return _describe_failure_to_beat_constant(result)
    if not isinstance(result, SweepResult) and all(candidate.config.is_linear for candidate in result.blended):
        if _describe_untrained_networks(result):
            return "It beats a constant baseline."
        return "It beats a constant baseline. No network did better than a linear model beyond chance, so it is linear."
    against_linear = result.comparisons.get("linear")
    if against_linear and matches_linear:  # a difference too small to display is no reason to choose
        against_linear = "level"
    return _VERDICTS[against_linear]


def _describe_failure_to_beat_constant(result: Result) -> str:
    relation = "worse than" if result.comparisons["constant"] == "worse" else "not clearly better than"
    if result.metric.name == "log_loss" and beats_constant_accuracy(result):
        text = f"But its probabilities are {relation} a constant baseline, so do not rely on them."
    else:
        text = f"It is {relation} a constant baseline, so do not rely on it."
    if result.comparisons.get("linear") == "worse":
        text += " The linear model does better."
    return text


def _describe_best_setting(result: SweepResult) -> str:
    grid_points = result.cells
    settings = format_settings(result.winner.settings)
    if len(grid_points) == 1:
        return f"One setting was tried: {settings}." if settings else "One setting was tried."
    text = f"The best of {len(grid_points):,} settings by validation {result.metric.label}: {settings}."
    tied_count = sum(point.tied for point in grid_points)
    if tied_count == 1:
        text += " One other is within noise of it."
    elif tied_count:
        text += f" Another {tied_count:,} are within noise of it."
    diverged_count = sum(point.diverged for point in grid_points)
    if diverged_count:
        text += f" Training diverged for {diverged_count:,}."
    return text


def _describe_ensemble(result: FitResult) -> str:
    opening = f"Of {format_count(len(result.candidates), 'candidate')} tried"
    members = result.blended
    if not members:
        return f"{opening}, none helped, so the model predicts a constant."
    if len(members) == 1:
        return f"{opening}, the model uses {quote_name(members[0].name)} alone."
    names = [f"{quote_name(member.name)} ({format_ensemble_weight(member.ensemble_weight)})" for member in members]
    return f"{opening}, the model is an ensemble of {format_list(names)}."
