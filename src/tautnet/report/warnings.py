"""Warnings about how far a result's scores can be trusted."""

from tautnet.metrics.scores import MIN_LARGE_SAMPLE_SIZE
from tautnet.report.context import Result
from tautnet.report.text import format_count, format_list, format_score, quote_name
from tautnet.search.grid.result import SweepResult
from tautnet.search.search_data import SearchData

MIN_RELIABLE_ROW_COUNT = 100


def count_scored_rows(result: Result) -> int:
    """Return the number of rows behind `result.scores`: the test rows, or else a fit's out-of-fold rows."""
    test_row_count = len(result.search_data.test_indices)
    if test_row_count or isinstance(result, SweepResult):
        return test_row_count
    return len(result.out_of_fold_indices)


def beats_constant_accuracy(result: Result) -> bool:
    """Return whether the accuracy's confidence interval lies above the constant baseline's accuracy."""
    return result.scores["network"]["accuracy"].low > result.scores["constant"]["accuracy"].value


def _get_interruption_warnings(result: Result) -> list[str]:
    if not result.interrupted:
        return []
    if isinstance(result, SweepResult):
        return ["The run was interrupted. The model is the best that was finished, trained on one fold's rows."]
    return ["The run was interrupted. The model is the best ensemble of the networks that were finished."]


def _get_sample_size_warnings(result: Result) -> list[str]:
    row_count = count_scored_rows(result)
    if row_count < MIN_RELIABLE_ROW_COUNT:
        return [f"With only {format_count(row_count, 'row')} to score on, the scores and their intervals are rough."]
    search_data = result.search_data
    if len(search_data.test_indices):
        cluster_count = search_data.get_evaluation_set(search_data.test_indices).cluster_count
        if cluster_count < MIN_LARGE_SAMPLE_SIZE:
            return [f"The test rows form only {format_count(cluster_count, 'group')}, so the scores are rough."]
    return []


def _get_test_set_warnings(search_data: SearchData) -> list[str]:
    if not len(search_data.test_indices):
        return []
    warnings = []
    target = search_data.preprocessor.target
    if target.is_single_label and target.labels is not None:
        tested_classes = set(search_data.y_true[search_data.test_indices].tolist())
        untested_labels = [
            quote_name(str(label)) for index, label in enumerate(target.labels.tolist()) if index not in tested_classes
        ]
        if untested_labels:
            warnings.append(f"The scores say nothing about {format_list(untested_labels)}, which no test row has.")
    return warnings


def _get_class_imbalance_warnings(result: Result) -> list[str]:
    """Warn if the model beats the constant baseline in the search's metric, but not in accuracy."""
    if "accuracy" not in result.scores["network"] or result.comparisons["constant"] != "better":
        return []
    if beats_constant_accuracy(result):
        return []
    accuracy = format_score("accuracy", result.scores["constant"]["accuracy"]).value
    return [f"Always predicting the majority class is right {accuracy} of the time, so accuracy says little."]


def _get_selection_bias_warnings(result: Result) -> list[str]:
    if isinstance(result, SweepResult) and len(result.cells) > 1:
        return ["The validation rows selected the best setting, so its score on them is likely to be optimistic."]
    return []


def get_warnings(result: Result) -> list[str]:
    """Return every warning on the scores of `result`. Those on its data are diagnostics."""
    warnings = _get_interruption_warnings(result)
    if result.scores:
        warnings += _get_sample_size_warnings(result)
        warnings += _get_test_set_warnings(result.search_data)
        warnings += _get_class_imbalance_warnings(result)
    else:
        warnings += _get_selection_bias_warnings(result)
    return warnings
